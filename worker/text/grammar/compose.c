#include "worker/text/grammar/compose.h"

#include <stdlib.h>

#include "common/base/memory.h"
#include "worker/text/grammar/automata/number.h"
#include "worker/text/grammar/ebnf/language.h"
#include "worker/text/grammar/lenient.h"
#include "worker/text/grammar/limits.h"
#include "worker/text/grammar/schema/compiler.h"

#define MAX_MARKER_BYTES 256 /* of all that one free text has */

struct description {
    struct buffer *out;
    struct intern schemas; /* those met so far, by address */
    size_t source_bytes;
    struct error *error;
};

static bool describe(struct description *description, const struct grammar_part *part)
{
    uintptr_t address = (uintptr_t)part->schema;
    uint32_t known = description->schemas.count;
    uint32_t number = intern_add(&description->schemas, INTERN_KEY(address));
    struct str schema = STR("");
    if (number == known && part->schema)
        schema.data = json_object_to_json_string_length(
            part->schema, JSON_C_TO_STRING_PLAIN | JSON_C_TO_STRING_NOSLASHESCAPE, &schema.length);
    description->source_bytes += schema.length + part->text.length;
    if (!schema.data || description->source_bytes > GRAMMAR_MAX_SOURCE_BYTES)
        return error_set(
            description->error,
            "%s: it is too large: a request's schemas and grammars may have %zu bytes in all",
            part->name ? part->name : "the schema", GRAMMAR_MAX_SOURCE_BYTES);

    const size_t head[] = {part->kind,        part->text.length, part->part_count,
                           part->object_only, part->lenient,     number,
                           schema.length,     part->notation,    part->argument.length};
    buffer_append(description->out, INTERN_KEY(head));
    buffer_append(description->out, part->text);
    /* A refusal is cached with its message, which has the name. */
    const char *name = part->name ? part->name : "";
    buffer_append(description->out, (struct str){name, strlen(name) + 1});
    buffer_append(description->out, part->argument);
    buffer_append(description->out, schema);
    for (size_t i = 0; i < part->part_count; i++) {
        if (!describe(description, &part->parts[i]))
            return false;
    }
    return true;
}

bool compose_describe(const struct grammar_part *root, struct buffer *out, struct error *error)
{
    struct description description = {.out = out, .error = error};
    buffer_append(out, INTERN_KEY(root->tenant));
    buffer_append(out, INTERN_KEY(root->keeps_leading_space));
    bool ok = describe(&description, root);
    intern_free(&description.schemas);
    return ok;
}

struct composer {
    struct program *program;
    const struct vocabulary *vocabulary;
    struct schema_compiler schemas;
    const struct lenient *lenient;
    struct grammar_part json; /* the one in hand, less a schema that was given up */
    struct intern languages;  /* the rules of regexes and EBNF, by the address of their text */
};

static uint32_t json_rule(struct composer *composer, const struct grammar_part *part)
{
    composer->json = *part;
    if (lenient_is_given_up(composer->lenient, part))
        composer->json.schema = NULL;
    return schema_compile(&composer->schemas, &composer->json);
}

static bool is_language(const struct grammar_part *part)
{
    return part->kind == GRAMMAR_REGEX || part->kind == GRAMMAR_EBNF;
}

static uint32_t language_rule(struct composer *composer, const struct grammar_part *part)
{
    const uintptr_t key[] = {(uintptr_t)part->text.data, part->text.length, part->kind,
                             (uintptr_t)part->argument.data, part->notation};
    uint32_t known = composer->languages.count;
    uint32_t index = intern_add(&composer->languages, INTERN_KEY(key));
    composer->schemas.part = part;
    if (index == known && !composer->schemas.failed)
        composer->languages.entries[index].number = language_compile(&composer->schemas, part);
    return composer->languages.entries[index].number;
}

static uint32_t commit(struct program *program, uint32_t next)
{
    return program_add(program, (struct program_node){PROGRAM_COMMIT, .next = next});
}

/* Of the special token that is spelled so; 0 if there is none. */
static uint32_t symbol_of(const struct vocabulary *vocabulary, struct str text)
{
    int32_t token = tokenizer_find(vocabulary->tokenizer, text);
    bool is_special = vocabulary_role(vocabulary, token) == VOCABULARY_SPECIAL;
    return is_special ? PROGRAM_FIRST_TOKEN + (uint32_t)token : 0;
}

static uint32_t special_token(const struct composer *composer, struct str text, uint32_t next)
{
    uint32_t symbol = symbol_of(composer->vocabulary, text);
    return symbol ? program_symbols(composer->program, symbol, symbol, next) : PROGRAM_FAIL;
}

struct marker {
    struct str text;
    uint32_t next;
};

/* The beginning of a marker, with which free text so far ends. */
struct prefix {
    struct str text;
    uint32_t node;
};

/* Fills `nodes`, by byte, with that of the longest prefix that the byte completes after `before`.
 */
static void find_successors(const struct prefix *prefixes, size_t count, struct str before,
                            uint32_t *nodes)
{
    size_t lengths[UINT8_MAX + 1] = {0};
    for (size_t byte = 0; byte <= UINT8_MAX; byte++)
        nodes[byte] = prefixes[0].node;
    for (size_t i = 1; i < count; i++) {
        struct str text = prefixes[i].text;
        uint8_t last = (uint8_t)text.data[text.length - 1];
        if (text.length > lengths[last] && str_ends_with(before, str_take(text, text.length - 1))) {
            lengths[last] = text.length;
            nodes[last] = prefixes[i].node;
        }
    }
}

/*
 * Any bytes. A marker leads to its `next`, and before one the text may also go on to `unmarked`. No
 * marker may be part of another.
 */
static uint32_t free_text(struct composer *composer, const struct marker *markers,
                          size_t marker_count, uint32_t unmarked)
{
    struct program *program = composer->program;
    struct prefix prefixes[MAX_MARKER_BYTES + 1] = {{STR(""), program_label(program)}};
    bool is_whole[MAX_MARKER_BYTES + 1] = {false};
    size_t count = 1;
    uint32_t exits = unmarked;
    for (const struct marker *marker = markers; marker < markers + marker_count; marker++) {
        if (marker->text.length == 0 || marker->text.length > COUNT_OF(prefixes) - count) {
            schema_fail(&composer->schemas, "a marker must have 1 to %d bytes", MAX_MARKER_BYTES);
            return PROGRAM_FAIL;
        }
        for (size_t length = 1; length < marker->text.length; length++)
            prefixes[count++] =
                (struct prefix){str_take(marker->text, length), program_label(program)};
        is_whole[count] = true;
        prefixes[count++] = (struct prefix){marker->text, marker->next};
        exits = program_fork(program, special_token(composer, marker->text, marker->next), exits);
    }
    for (size_t i = 0; i < count; i++) {
        if (is_whole[i])
            continue;
        uint32_t nodes[UINT8_MAX + 1];
        uint32_t ways = exits;
        find_successors(prefixes, count, prefixes[i].text, nodes);
        for (uint32_t low = 0, high = 0; low <= UINT8_MAX; low = ++high) {
            while (high < UINT8_MAX && nodes[high + 1] == nodes[low])
                high++;
            ways = program_fork(program, ways, program_symbols(program, low, high, nodes[low]));
        }
        program_define(program, prefixes[i].node, ways);
    }
    return prefixes[0].node;
}

static uint32_t space(struct program *program, uint32_t next)
{
    uint32_t start = next;
    for (int i = 0; i < GRAMMAR_MAX_SPACE; i++) {
        uint32_t line_feed = program_text(program, STR("\n"), start);
        start = program_fork(program, program_text(program, STR(" "), start), line_feed);
        start = program_fork(program, start, next);
    }
    return start;
}

static uint32_t compose(struct composer *composer, const struct grammar_part *part, uint32_t next);

static uint32_t sequence(struct composer *composer, const struct grammar_part *part, uint32_t next)
{
    for (size_t i = part->part_count; i-- > 0;)
        next = compose(composer, &part->parts[i], next);
    return next;
}

static uint32_t until(struct composer *composer, const struct grammar_part *part, uint32_t next)
{
    struct marker *markers = memory_alloc(part->part_count + 1, sizeof(*markers));
    for (size_t i = 0; i <= part->part_count; i++)
        markers[i] = (struct marker){i == 0 ? part->text : part->parts[i - 1].text, next};
    uint32_t start = free_text(composer, markers, part->part_count + 1, PROGRAM_FAIL);
    free(markers);
    return start;
}

static uint32_t triggers(struct composer *composer, const struct grammar_part *parts, size_t count,
                         uint32_t next)
{
    uint32_t again = program_label(composer->program);
    struct marker *markers = memory_alloc(count, sizeof(*markers));
    for (size_t i = 0; i < count; i++)
        markers[i] = (struct marker){parts[i].text, sequence(composer, &parts[i], again)};
    uint32_t start = free_text(composer, markers, count, next);
    program_define(composer->program, again, start);
    free(markers);
    return start;
}

static uint32_t compose(struct composer *composer, const struct grammar_part *part, uint32_t next)
{
    struct program *program = composer->program;
    uint32_t start = PROGRAM_FAIL;
    uint32_t again;
    switch (part->kind) {
    case GRAMMAR_TEXT:
        return program_text(program, part->text, next);
    case GRAMMAR_MARKER:
        start = program_text(program, part->text, next);
        return program_fork(program, start, special_token(composer, part->text, next));
    case GRAMMAR_TOKEN:
        return special_token(composer, part->text, next);
    case GRAMMAR_UNTIL:
        return until(composer, part, next);
    case GRAMMAR_TRIGGER:
        return triggers(composer, part, 1, next);
    case GRAMMAR_TRIGGERS:
        return triggers(composer, part->parts, part->part_count, next);
    case GRAMMAR_SPACE:
        return space(program, next);
    case GRAMMAR_JSON:
        return program_call(program, json_rule(composer, part), next);
    case GRAMMAR_REGEX:
    case GRAMMAR_EBNF:
        return program_call(program, language_rule(composer, part), next);
    case GRAMMAR_COMMIT:
        return commit(program, next);
    case GRAMMAR_SEQUENCE:
        return sequence(composer, part, next);
    case GRAMMAR_CHOICE:
        for (size_t i = 0; i < part->part_count; i++)
            start = program_fork(program, start, compose(composer, &part->parts[i], next));
        return start;
    case GRAMMAR_OPTIONAL:
        return program_fork(program, sequence(composer, part, next), next);
    case GRAMMAR_REPEAT:
        again = program_label(program);
        start = sequence(composer, part, program_fork(program, again, next));
        program_define(program, again, start);
        return start;
    }
    return PROGRAM_FAIL;
}

/* What may be to blame for a schema with negations that nothing satisfies. */
static const char *negation_hint(enum draft draft)
{
    if (draft <= DRAFT_4)
        return ". Its `$schema` names draft 4, where `const`, and keywords beside a `$ref`, "
               "tell no alternatives apart";
    if (draft <= DRAFT_7)
        return ". Its `$schema` names a draft where keywords beside a `$ref` tell no alternatives "
               "apart";
    return "";
}

/* Names the first schema that nothing satisfies, which is known only after pruning. */
static void refuse_impossible(struct composer *composer, const struct grammar_part *part)
{
    if (is_language(part) &&
        composer->program->nodes[language_rule(composer, part)].operation == PROGRAM_FAIL)
        schema_fail(&composer->schemas, "no text satisfies it%s",
                    part->kind == GRAMMAR_EBNF ? "; see that each recursion has a way out" : "");
    if (part->kind == GRAMMAR_JSON) {
        uint32_t rule = json_rule(composer, part);
        const char *noun = part->object_only ? "object" : "value";
        bool is_impossible = composer->program->nodes[rule].operation == PROGRAM_FAIL;
        if (is_impossible && composer->schemas.has_long_range)
            schema_fail(&composer->schemas,
                        "no %s satisfies it, since a number may have up to %d digits before its "
                        "point, unless `enum` or `const` lists it",
                        noun, NUMBER_MAX_DIGITS);
        else if (is_impossible && composer->schemas.negations.count == 0)
            schema_fail(&composer->schemas, "no %s satisfies it", noun);
        else if (is_impossible)
            schema_fail(&composer->schemas,
                        "no %s satisfies it, as far as its `oneOf`, `not` and conditions can be "
                        "enforced%s",
                        noun, negation_hint(keyword_draft(part->schema)));
    }
    for (size_t i = 0; i < part->part_count; i++)
        refuse_impossible(composer, &part->parts[i]);
}

static bool attempt(struct program *program, const struct vocabulary *vocabulary,
                    const struct grammar_part *root, const struct lenient *lenient,
                    struct error *error)
{
    struct composer composer = {.program = program, .vocabulary = vocabulary, .lenient = lenient};
    program_init(program);
    schema_compiler_init(&composer.schemas, program, error);
    composer.schemas.spelling.gemma_quote = symbol_of(vocabulary, STR(NOTATION_GEMMA_QUOTE));
    program->start = compose(&composer, root, PROGRAM_ACCEPT);
    /* Such a model starts its answer with a space, which decoding drops. */
    if (tokenizer_strips_leading_space(vocabulary->tokenizer) && !root->keeps_leading_space) {
        uint32_t spaced = program_text(program, STR(" "), commit(program, program->start));
        program->start = program_fork(program, program->start, spaced);
    }
    if (schema_spend(&composer.schemas, 0)) {
        bool is_possible = program_prune(program);
        refuse_impossible(&composer, root);
        if (!is_possible)
            schema_fail(&composer.schemas, "no text satisfies it");
    }
    schema_compiler_free(&composer.schemas);
    intern_free(&composer.languages);
    if (composer.schemas.failed)
        program_free(program);
    return !composer.schemas.failed;
}

/* Each attempt, and the trials together, may take GRAMMAR_MAX_COMPILE_WORK. */
bool compose_program(struct program *program, const struct vocabulary *vocabulary,
                     const struct grammar_part *root, struct error *error)
{
    struct lenient lenient = {0};
    bool ok =
        attempt(program, vocabulary, root, &lenient, error) ||
        (lenient_give_up_failing(&lenient, root) &&
         attempt(program, vocabulary, root, &lenient, error)) ||
        (lenient_give_up_rest(&lenient) && attempt(program, vocabulary, root, &lenient, error));
    lenient_free(&lenient);
    return ok;
}
