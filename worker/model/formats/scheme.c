/* A config may list every expert of every layer, so full names are looked up, and not matched. */
#include "worker/model/formats/scheme.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <ctype.h>
#include <pcre2.h>
#include <stdlib.h>

#include "common/base/memory.h"

#define MAX_MATCH_STEPS 100000

struct scheme_rule {
    const struct scheme *scheme;
    enum scheme_match match;
    pcre2_code *pattern; /* NULL for a full name */
    char *needed;        /* text that every match holds, and is quicker to look for; or NULL */
};

void schemes_free(struct schemes *schemes)
{
    for (size_t i = 0; i < schemes->rule_count; i++) {
        pcre2_code_free(schemes->rules[i].pattern);
        free(schemes->rules[i].needed);
    }
    free(schemes->rules);
    json_object_put(schemes->by_name);
}

static bool are_equal(const struct scheme *a, const struct scheme *b)
{
    return a->format.code == b->format.code && a->format.scale == b->format.scale &&
           a->format.has_zeros == b->format.has_zeros &&
           a->format.has_row_scales == b->format.has_row_scales && a->group_size == b->group_size &&
           a->block_rows == b->block_rows && a->is_ordered == b->is_ordered;
}

const struct scheme *schemes_add(struct schemes *schemes, struct scheme scheme, struct error *error)
{
    for (size_t i = 0; i < schemes->count; i++) {
        if (are_equal(&schemes->distinct[i], &scheme))
            return &schemes->distinct[i];
    }
    if (schemes->count == SCHEMES_MAX) {
        error_set(error, "modules are quantised in more than %d ways", SCHEMES_MAX);
        return NULL;
    }
    schemes->distinct[schemes->count] = scheme;
    return &schemes->distinct[schemes->count++];
}

static struct str without_last_dot(const char *text)
{
    struct str glob = str_from(text);
    if (str_ends_with(glob, STR(".")))
        glob.length--;
    return glob;
}

static char *copy_before_star(struct str glob)
{
    struct str start = str_split(&glob, '*');
    return memory_format("%.*s", STR_ARG(start));
}

static void write_glob(struct buffer *regex, struct str glob)
{
    buffer_format(regex, "(?:.*\\.)?");
    for (size_t i = 0; i < glob.length; i++) {
        uint8_t byte = (uint8_t)glob.data[i];
        if (byte == '*')
            buffer_format(regex, ".*");
        else
            buffer_format(regex, isalnum(byte) ? "%c" : "\\x%02x", byte);
    }
    buffer_format(regex, "(?:\\.|$)");
}

static pcre2_code *compile(enum scheme_match match, const char *text, struct error *error)
{
    struct buffer regex = {0};
    buffer_format(&regex, "(*LIMIT_MATCH=%d)%s", MAX_MATCH_STEPS,
                  match == SCHEME_BY_REGEX ? text : "");
    if (match == SCHEME_BY_GLOB)
        write_glob(&regex, without_last_dot(text));
    int code;
    PCRE2_SIZE offset;
    pcre2_code *pattern = pcre2_compile((PCRE2_SPTR)buffer_str(&regex).data, PCRE2_ZERO_TERMINATED,
                                        PCRE2_ANCHORED, &code, &offset, NULL);
    buffer_free(&regex);
    if (!pattern) {
        PCRE2_UCHAR reason[128];
        pcre2_get_error_message(code, reason, sizeof(reason));
        error_set(error, "\"%.100s\" is not a valid pattern: %s", text, (const char *)reason);
    }
    return pattern;
}

static bool is_full_name(const char *text)
{
    struct str name = str_from(text);
    return (str_starts_with(name, STR("model.")) ||
            str_starts_with(name, STR("language_model."))) &&
           !strchr(text, '*') && !str_ends_with(name, STR("."));
}

bool schemes_add_rule(struct schemes *schemes, enum scheme_match match, const char *text,
                      struct scheme scheme, struct error *error)
{
    struct scheme_rule rule = {.scheme = schemes_add(schemes, scheme, error), .match = match};
    if (!rule.scheme)
        return false;
    if (match == SCHEME_BY_NAME || (match == SCHEME_BY_GLOB && is_full_name(text))) {
        if (!schemes->by_name)
            schemes->by_name = json_object_new_object();
        if (!json_member(schemes->by_name, text))
            json_object_object_add(schemes->by_name, text,
                                   json_object_new_uint64(schemes->rule_count));
    } else {
        if (schemes->pattern_count == SCHEMES_MAX_PATTERNS)
            return error_set(error, "more than %d patterns name modules", SCHEMES_MAX_PATTERNS);
        rule.pattern = compile(match, text, error);
        if (!rule.pattern)
            return false;
        if (match == SCHEME_BY_GLOB)
            rule.needed = copy_before_star(without_last_dot(text));
        schemes->patterns[schemes->pattern_count++] = (uint32_t)schemes->rule_count;
    }
    schemes->rules =
        memory_grow(schemes->rules, &schemes->rule_capacity, schemes->rule_count + 1, sizeof(rule));
    schemes->rules[schemes->rule_count++] = rule;
    return true;
}

/* The rule with this full name, or rule_count. */
static size_t find_by_name(const struct schemes *schemes, const char *name)
{
    const json_object *index = json_member(schemes->by_name, name);
    return index ? json_object_get_uint64(index) : schemes->rule_count;
}

/* The first glob that is the full name of a module that holds this one, or rule_count. */
static size_t find_by_holder(const struct schemes *schemes, const char *module)
{
    size_t first = schemes->rule_count;
    char *name = memory_format("%s", module);
    for (char *end; (end = strrchr(name, '.'));) {
        *end = '\0';
        size_t index = find_by_name(schemes, name);
        if (index < first && schemes->rules[index].match == SCHEME_BY_GLOB)
            first = index;
    }
    free(name);
    return first;
}

bool schemes_find(const struct schemes *schemes, const char *module, struct scheme_choice *choice,
                  struct error *error)
{
    size_t named = find_by_name(schemes, module);
    size_t first = find_by_holder(schemes, module);
    first = MIN_OF(first, named);
    pcre2_match_data *match = pcre2_match_data_create(1, NULL);
    int result = PCRE2_ERROR_NOMATCH;
    for (size_t i = 0; i < schemes->pattern_count && schemes->patterns[i] < first; i++) {
        const struct scheme_rule *rule = &schemes->rules[schemes->patterns[i]];
        if (rule->needed && !strstr(module, rule->needed))
            continue;
        result = pcre2_match(rule->pattern, (PCRE2_SPTR)module, PCRE2_ZERO_TERMINATED, 0, 0, match,
                             NULL);
        if (result != PCRE2_ERROR_NOMATCH)
            first = schemes->patterns[i];
    }
    pcre2_match_data_free(match);
    *choice = (struct scheme_choice){0};
    if (first < schemes->rule_count) {
        choice->scheme = schemes->rules[first].scheme;
        choice->is_loose = first != named && schemes->rules[first].match == SCHEME_BY_GLOB;
    }
    return result >= PCRE2_ERROR_NOMATCH ||
           error_set(error, "a pattern in the quantisation's config takes too long to match %s",
                     module);
}

bool schemes_have(const struct schemes *schemes, enum weight_code code)
{
    for (size_t i = 0; i < schemes->count; i++) {
        if (schemes->distinct[i].format.code == code)
            return true;
    }
    return false;
}
