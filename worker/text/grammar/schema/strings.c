/* Strings: lists, patterns and formats become one automaton, and a counter sees to the length. */
#include <stdlib.h>

#include "common/base/memory.h"
#include "worker/text/grammar/limits.h"
#include "worker/text/grammar/schema/compiler.h"
#include "worker/text/grammar/schema/formats.h"

/* A negated length takes a state for each character, so no string is counted further for one. */
#define MAX_NEGATED_LENGTH 1024

const struct dfa *schema_pattern(struct schema_compiler *compiler, const json_object *schema,
                                 enum keyword keyword, struct str pattern,
                                 enum regex_reading reading)
{
    struct buffer key = {0};
    buffer_append_byte(&key, (char)reading);
    buffer_append(&key, pattern);
    uint32_t index = intern_add(&compiler->patterns, buffer_str(&key));
    buffer_free(&key);
    struct intern_entry *entry = &compiler->patterns.entries[index];
    if (!schema_spend(compiler, pattern.length) || entry->pointer)
        return entry->pointer;

    struct dfa dfa;
    struct error error;
    if (regex_compile(pattern, reading, &dfa, &compiler->work, &error))
        entry->pointer = memory_copy(&dfa, sizeof(dfa));
    else
        schema_refuse(compiler, schema, keyword_name(keyword), "cannot be enforced: %s",
                      error.message);
    if (compiler->work < 0)
        schema_refuse(compiler, schema, keyword_name(keyword),
                      "is too complex: it may have %d states, and compiling %d steps in all",
                      GRAMMAR_MAX_STATES, GRAMMAR_MAX_COMPILE_WORK);
    return entry->pointer;
}

static struct dfa listed_texts(struct schema_compiler *compiler, const json_object *schema)
{
    size_t listed = keyword_listed_count(schema);
    struct str *texts = memory_alloc(listed, sizeof(*texts));
    size_t count = 0;
    for (size_t i = 0; i < listed; i++) {
        json_object *value = keyword_listed(schema, i);
        texts[count] = json_to_str(value);
        /* A lone value may be a `const` that an `enum` beside it lacks. */
        count += texts[count].data && (listed > 1 || keyword_lists(schema, value, &compiler->work));
    }
    schema_spend(compiler, 16 * listed);
    struct dfa dfa = dfa_of_texts(texts, count, &compiler->work);
    free(texts);
    return dfa;
}

/* An automaton with no states stands for every text. */
static void narrow(struct schema_compiler *compiler, struct dfa *texts, const struct dfa *other)
{
    if (!texts->states)
        *texts = dfa_at_least(0, &compiler->work);
    if (other)
        dfa_intersect(texts, other, &compiler->work);
}

/* Those of `texts`, or of all if it is NULL, that have one of a format's forms. */
static struct dfa with_forms(struct schema_compiler *compiler, const struct dfa *texts,
                             const json_object *schema, const char *forms)
{
    struct dfa both = {0};
    narrow(compiler, &both, texts && texts->states ? texts : NULL);
    narrow(compiler, &both,
           schema_pattern(compiler, schema, KEYWORD_FORMAT, str_from(forms), REGEX_NARROW));
    return both;
}

static const struct dfa *own_pattern(struct schema_compiler *compiler, const json_object *schema)
{
    struct str pattern = json_to_str(keyword_get(schema, KEYWORD_PATTERN));
    return pattern.data ? schema_pattern(compiler, schema, KEYWORD_PATTERN, pattern, REGEX_NARROW)
                        : NULL;
}

/* Zod spells a format out in a pattern, which may be at odds with it, as a local time is. */
static bool pattern_overrules(struct schema_compiler *compiler, const json_object *schema,
                              const char *forms)
{
    struct dfa both = with_forms(compiler, own_pattern(compiler, schema), schema, forms);
    bool is_at_odds = both.states->distance == DFA_NONE;
    dfa_free(&both);
    return is_at_odds;
}

/* The rarer forms are for strings that the schema lists, or for patterns that leave no other. */
static void narrow_by_format(struct schema_compiler *compiler, struct dfa *texts,
                             const json_object *schema, bool is_listed)
{
    struct format_patterns format = formats_patterns(
        json_to_str(keyword_get(schema, KEYWORD_FORMAT)), schema_draft(compiler, schema));
    if (!format.common)
        return;
    struct dfa both = with_forms(compiler, texts, schema, is_listed ? format.valid : format.common);
    if (both.states->distance == DFA_NONE) {
        dfa_free(&both);
        if (pattern_overrules(compiler, schema, format.valid))
            return;
        both = with_forms(compiler, texts, schema, format.valid);
    }
    dfa_free(texts);
    *texts = both;
}

/* Keeps the texts of at least `length` characters, or else all the others. */
static void narrow_by_length(struct schema_compiler *compiler, struct dfa *texts, uint32_t length,
                             bool keeps_longer)
{
    struct dfa longer = dfa_at_least(length, &compiler->work);
    (keeps_longer ? dfa_intersect : dfa_subtract)(texts, &longer, &compiler->work);
    dfa_free(&longer);
}

/* Every string that might satisfy all of a negation's parts. */
static struct dfa possible_texts(struct schema_compiler *compiler, const struct schema_list *parts)
{
    struct dfa texts = dfa_at_least(0, &compiler->work);
    for (size_t i = 0; i < parts->count && schema_spend(compiler, 64); i++) {
        const json_object *part = parts->at[i];
        if (schema_list_binds(compiler, part)) {
            struct dfa listed = listed_texts(compiler, part);
            narrow(compiler, &texts, &listed);
            dfa_free(&listed);
        }
        struct str format = json_to_str(keyword_get(part, KEYWORD_FORMAT));
        const struct str patterns[] = {
            json_to_str(keyword_get(part, KEYWORD_PATTERN)),
            str_from(formats_patterns(format, schema_draft(compiler, part)).wide),
        };
        for (size_t j = 0; j < COUNT_OF(patterns); j++) {
            if (patterns[j].data)
                narrow(compiler, &texts,
                       schema_pattern(compiler, part, KEYWORD_PATTERN, patterns[j], REGEX_WIDE));
        }
    }
    uint32_t min = MIN_OF(schema_term_minimum(parts, KEYWORD_MIN_LENGTH), MAX_NEGATED_LENGTH);
    uint32_t max = schema_term_maximum(parts, KEYWORD_MAX_LENGTH);
    if (min > 0)
        narrow_by_length(compiler, &texts, min, true);
    if (max <= MAX_NEGATED_LENGTH)
        narrow_by_length(compiler, &texts, max + 1, false);
    return texts;
}

struct dfa schema_texts(struct schema_compiler *compiler, const struct schema_list *term)
{
    struct dfa texts = {0};
    for (size_t i = 0; i < term->count; i++) {
        if (keyword_has_list(term->at[i]) && !texts.states) {
            texts = listed_texts(compiler, term->at[i]);
        } else if (keyword_has_list(term->at[i])) {
            struct dfa listed = listed_texts(compiler, term->at[i]);
            narrow(compiler, &texts, &listed);
            dfa_free(&listed);
        }
        const struct dfa *pattern = own_pattern(compiler, term->at[i]);
        if (pattern)
            narrow(compiler, &texts, pattern);
    }
    bool is_listed = schema_term_lister(term);
    for (size_t i = 0; i < term->count; i++)
        narrow_by_format(compiler, &texts, term->at[i], is_listed);
    narrow(compiler, &texts, NULL);

    struct schema_list parts = {0};
    for (size_t i = 0; i < term->count && texts.states->distance != DFA_NONE; i++) {
        if (!schema_negated_parts(compiler, term->at[i], TYPE_STRING, &parts))
            continue;
        struct dfa possible = possible_texts(compiler, &parts);
        dfa_subtract(&texts, &possible, &compiler->work);
        dfa_free(&possible);
    }
    free(parts.at);
    return texts;
}

static bool may_always_end_or_go_on(const struct dfa *texts)
{
    for (const struct dfa_state *at = texts->states; at < texts->states + texts->state_count;
         at++) {
        if (at->distance != DFA_NONE && (at->distance > 0 || at->edge_count == 0))
            return false;
    }
    return true;
}

uint32_t schema_texts_rule(struct schema_compiler *compiler, const struct schema_list *term,
                           struct dfa texts, enum spelling_quotes quotes)
{
    uint32_t min = schema_term_minimum(term, KEYWORD_MIN_LENGTH);
    uint32_t max = schema_term_maximum(term, KEYWORD_MAX_LENGTH);
    /* A counter is enough where the text can go on, and end, at every length. */
    if (min <= texts.states->distance) {
        min = 0;
    } else if (!may_always_end_or_go_on(&texts)) {
        narrow_by_length(compiler, &texts, min, true);
        min = 0;
    }
    uint32_t rule = spelling_string_rule(&compiler->spelling, &texts, min, max, quotes);
    dfa_free(&texts);
    return rule;
}

uint32_t *schema_shared_rule(struct schema_compiler *compiler, const struct schema_list *term,
                             unsigned types, enum keyword first, enum keyword last)
{
    struct buffer key = {0};
    buffer_append_byte(&key, (char)types);
    if (types == TYPE_STRING)
        buffer_append(&key, INTERN_KEY(compiler->writing));
    for (size_t i = 0; i < term->count; i++) {
        if (schema_negated(term->at[i]))
            buffer_format(&key, "%p\n", (void *)term->at[i]);
        for (enum keyword keyword = first; keyword <= last; keyword++) {
            json_object *value = keyword_get(term->at[i], keyword);
            if (value)
                buffer_format(&key, "%zu %d %s\n", i, keyword, json_object_to_json_string(value));
        }
    }
    schema_spend(compiler, key.length);
    /* A lenient rule may lack what a strict schema must be refused for. */
    buffer_append_byte(&key, compiler->part->lenient ? 'l' : 's');
    uint32_t index = intern_add(&compiler->scalar_rules, buffer_str(&key));
    buffer_free(&key);
    return &compiler->scalar_rules.entries[index].number;
}

uint32_t schema_string_rule(struct schema_compiler *compiler, const struct schema_list *term)
{
    if (schema_term_lister(term))
        return notation_string_rule(compiler, term, schema_texts(compiler, term));
    uint32_t *shared =
        schema_shared_rule(compiler, term, TYPE_STRING, KEYWORD_MIN_LENGTH, KEYWORD_FORMAT);
    if (*shared == PROGRAM_FAIL)
        *shared = notation_string_rule(compiler, term, schema_texts(compiler, term));
    return *shared;
}
