#include "worker/text/grammar/ebnf/rules.h"

#include <stdlib.h>

#include "common/base/memory.h"
#include "common/base/utf8.h"

/* Sizes are in nodes and ranges, with all that a rule names or repeats written out. */
#define MAX_INLINED_RULE 100
#define MAX_INLINED_ROOT 50000
#define MAX_INLINED_HEIGHT 512
#define ENDLESS UINT32_MAX
#define SHOWN_BYTES 24

uint32_t rules_mention(struct rules *rules, struct str name, size_t offset)
{
    uint32_t known = rules->names.count;
    uint32_t number = intern_add(&rules->names, name);
    if (number == known) {
        rules->at = memory_grow(rules->at, &rules->capacity, known + 1, sizeof(*rules->at));
        rules->at[number] = (struct rule){.first_mention = offset};
    }
    return number;
}

void rules_free(struct rules *rules)
{
    for (uint32_t i = 0; i < rules->names.count; i++)
        regex_node_free(rules->at[i].body);
    free(rules->at);
    intern_free(&rules->names);
}

bool rules_blame(struct error *error, struct str source, size_t offset)
{
    size_t line = 1;
    struct str before = str_take(source, offset);
    for (size_t at; (at = str_find(before, STR("\n"))) != STR_NOT_FOUND; line++)
        before = str_skip(before, at + 1);
    struct str rest = str_skip(source, offset);
    struct str shown = str_take(str_split(&rest, '\n'), SHOWN_BYTES);
    shown = str_take(shown, utf8_valid_length(shown));
    struct error cause = *error;
    return error_set(error, "%s, at line %zu, column %zu%s%.*s", cause.message, line,
                     utf8_count(before) + 1, shown.length > 0 ? ": " : "", STR_ARG(shown));
}

bool rules_read_regex(struct rules *rules, struct str source, int64_t *work, struct error *error)
{
    size_t place;
    rules->root = rules_mention(rules, STR(""), 0);
    rules->at[rules->root].body = regex_parse_python(source, 0, work, &place, error);
    return rules->at[rules->root].body || rules_blame(error, source, place);
}

/* Inlining */

struct extent {
    uint32_t size; /* 0 until it is measured */
    uint32_t height;
};

static uint32_t rule_of(const struct regex_node *reference)
{
    return reference->set.ranges->low - RULES_FIRST_SYMBOL;
}

static struct extent measure(const struct rules *rules, struct extent *extents,
                             const struct regex_node *node, uint32_t depth);

/* A rule is endless while it is being measured, so all that lead to a recursion stay so. */
static struct extent measure_rule(const struct rules *rules, struct extent *extents,
                                  uint32_t number, uint32_t depth)
{
    if (extents[number].size > 0)
        return extents[number];
    if (depth > MAX_INLINED_HEIGHT)
        return (struct extent){.size = ENDLESS};
    extents[number].size = ENDLESS;
    if (!rules->at[number].is_shortest)
        extents[number] = measure(rules, extents, rules->at[number].body, depth);
    return extents[number];
}

static struct extent measure(const struct rules *rules, struct extent *extents,
                             const struct regex_node *node, uint32_t depth)
{
    struct extent inner = {0};
    if (node->kind == REGEX_RULE)
        inner = measure_rule(rules, extents, rule_of(node), depth + 1);
    uint64_t size = inner.size;
    for (const struct regex_node *child = node->last; child; child = child->previous) {
        struct extent extent = measure(rules, extents, child, depth + 1);
        size += extent.size;
        inner.height = MAX_OF(inner.height, extent.height);
    }
    if (node->kind == REGEX_REPEAT)
        size *= node->max == REGEX_UNBOUNDED ? node->min + 1 : MAX_OF(node->max, 1);
    size = inner.height < MAX_INLINED_HEIGHT ? size + 1 + node->set.count : ENDLESS;
    return (struct extent){(uint32_t)MIN_OF(size, ENDLESS), inner.height + 1};
}

static void link_bodies(const struct rules *rules, const struct extent *extents, uint32_t most,
                        struct regex_node *node)
{
    if (node->kind == REGEX_RULE && extents[rule_of(node)].size <= most)
        node->body = rules->at[rule_of(node)].body;
    for (struct regex_node *child = node->last; child; child = child->previous)
        link_bodies(rules, extents, most, child);
}

void rules_inline(struct rules *rules)
{
    struct extent *extents = memory_alloc(rules->names.count, sizeof(*extents));
    bool all_fit = measure_rule(rules, extents, rules->root, 0).size <= MAX_INLINED_ROOT;
    for (uint32_t i = 0; i < rules->names.count; i++)
        measure_rule(rules, extents, i, 0);
    for (uint32_t i = 0; i < rules->names.count; i++) {
        /* Where a match first ends is known only if all of the rule is in sight. */
        bool takes_all = all_fit || rules->at[i].is_shortest;
        link_bodies(rules, extents, takes_all ? MAX_INLINED_ROOT : MAX_INLINED_RULE,
                    rules->at[i].body);
    }
    free(extents);
}
