/*
 * An array that must have several items, and no two alike, would be a dead end if its items had too
 * few values. This counts values that the rules can surely write, and so may find too few.
 */
#include <stdlib.h>

#include "common/base/random.h"
#include "worker/text/grammar/schema/compiler.h"

#define MAX_DEPTH 4
/* One spelling for each of the numbers that doubles tell apart with room to spare. */
#define PLAIN_NUMBER "^(0|-?[1-9]\\d{0,14}|-?(0|[1-9]\\d{0,5})\\.\\d{0,8}[1-9])$"

struct census {
    struct schema_compiler *compiler;
    uint32_t wanted; /* no count goes further */
    uint32_t depth;
};

struct variety {
    uint32_t sure;
    uint32_t if_any; /* whether arrays and objects can be written is known only after pruning */
    bool is_exact;
};

static struct variety count_values(struct census census, const struct schema_list *schemas);

static uint32_t capped(struct census census, uint64_t count)
{
    return (uint32_t)MIN_OF(count, census.wanted);
}

static uint64_t hash_text(struct census census, struct str text, uint64_t hash)
{
    schema_spend(census.compiler, 16 + text.length);
    for (size_t i = 0; i < text.length; i++)
        hash = random_at(hash, (uint8_t)text.data[i]);
    return hash;
}

/* Equal values have one hash, so a collision can only lower the count. */
static uint64_t hash_value(struct census census, const json_object *value)
{
    double number;
    uint64_t hash = random_at(keyword_type_of(value), keyword_is_true(value));
    if (keyword_type_of(value) & (TYPE_INTEGER | TYPE_FRACTION)) {
        number = json_to_number(value, &number) ? number + 0.0 : 0;
        return hash_text(census, INTERN_KEY(number), 0);
    }
    for (size_t i = 0; i < json_count(value); i++)
        hash = random_at(hash, hash_value(census, json_object_array_get_idx(value, i)));
    if (json_object_is_type(value, json_type_object)) {
        json_object_object_foreach (value, name, member)
            hash += hash_text(census, str_from(name), random_at(hash_value(census, member), 0));
    }
    return hash_text(census, json_to_str(value), hash);
}

static void add_if_admitted(struct census census, const struct schema_list *term,
                            const json_object *lister, json_object *value, struct intern *values)
{
    if (!census.compiler->failed && schema_term_admits(census.compiler, term, lister, value)) {
        uint64_t hash = hash_value(census, value);
        intern_add(values, INTERN_KEY(hash));
    }
}

static uint32_t count_strings(struct census census, const struct schema_list *term)
{
    struct dfa texts = schema_texts(census.compiler, term);
    uint32_t count = dfa_count(&texts, schema_term_minimum(term, KEYWORD_MIN_LENGTH),
                               schema_term_maximum(term, KEYWORD_MAX_LENGTH), census.wanted,
                               &census.compiler->work);
    dfa_free(&texts);
    return count;
}

static uint32_t count_numbers(struct census census, const struct schema_list *term)
{
    int64_t *work = &census.compiler->work;
    struct dfa numbers = schema_numbers(census.compiler, term);
    const struct dfa *plain =
        schema_pattern(census.compiler, NULL, KEYWORD_TYPE, STR(PLAIN_NUMBER), REGEX_NARROW);
    if (plain)
        dfa_intersect(&numbers, plain, work);
    uint32_t count = dfa_count(&numbers, 0, PROGRAM_UNBOUNDED, census.wanted, work);
    dfa_free(&numbers);
    return count;
}

static uint32_t count_arrays(struct census census, const struct schema_list *term)
{
    if (schema_term_maximum(term, KEYWORD_MAX_ITEMS) == 0 ||
        schema_term_find(term, KEYWORD_CONTAINS))
        return 1;
    uint32_t min = schema_term_minimum(term, KEYWORD_MIN_ITEMS);
    uint64_t count = 1;
    struct schema_list schemas = {0};
    for (uint32_t index = 0; index < MAX_OF(min, 1) && count < census.wanted; index++) {
        schemas.count = 0;
        for (size_t i = 0; i < term->count; i++)
            schema_add_for_item(census.compiler, term->at[i], index, SCHEMA_NARROW, &schemas);
        struct variety items = count_values(census, &schemas);
        count = capped(census, count * (min > 0 ? items.if_any : items.sure + 1ull));
        if (census.compiler->failed || schema_term_find(term, KEYWORD_UNIQUE_ITEMS))
            break;
    }
    free(schemas.at);
    return (uint32_t)count;
}

static bool is_required(struct census census, const struct schema_list *term, const char *name)
{
    for (size_t i = 0; i < term->count; i++) {
        const json_object *required = keyword_get(term->at[i], KEYWORD_REQUIRED);
        for (size_t j = 0; j < json_count(required) && schema_spend(census.compiler, 4); j++) {
            if (str_is(json_to_str(json_object_array_get_idx(required, j)), name))
                return true;
        }
    }
    return false;
}

/* By the properties of one member of the term, or else by the names of a map. */
static uint32_t count_objects(struct census census, const struct schema_list *term)
{
    const json_object *owner = schema_term_find(term, KEYWORD_PROPERTIES);
    bool is_free = !schema_term_find(term, KEYWORD_PROPERTY_NAMES) &&
                   !schema_term_find(term, KEYWORD_MAX_PROPERTIES);
    struct schema_list schemas = {0};
    uint64_t count = 1;
    if (!owner) {
        for (size_t i = 0; i < term->count; i++)
            schema_list_add(&schemas, keyword_get(term->at[i], KEYWORD_ADDITIONAL_PROPERTIES));
        if (is_free && !schema_term_find(term, KEYWORD_PATTERN_PROPERTIES) &&
            count_values(census, &schemas).sure > 0)
            count = census.wanted;
        free(schemas.at);
        return (uint32_t)count;
    }
    is_free &= !schema_term_find(term, KEYWORD_MIN_PROPERTIES);
    json_object_object_foreach (keyword_get(owner, KEYWORD_PROPERTIES), name, schema) {
        (void)schema;
        if (count == census.wanted || census.compiler->failed)
            break;
        schemas.count = 0;
        for (size_t i = 0; i < term->count; i++)
            schema_add_for_property(census.compiler, term->at[i], str_from(name), SCHEMA_NARROW,
                                    &schemas);
        struct variety values = count_values(census, &schemas);
        count = capped(census, count * (is_required(census, term, name) ? values.if_any
                                        : is_free                       ? values.sure + 1ull
                                                                        : 1));
    }
    free(schemas.at);
    return (uint32_t)count;
}

/* Counts of what several terms admit. They may overlap, so only distinct types add up. */
struct tally {
    struct intern listed;
    uint32_t strings;
    uint32_t numbers;
    uint32_t unsure; /* the fewest of any term that may have values beyond those */
    bool has_unlisted;
};

static void tally_term(struct census census, const struct schema_list *term, struct tally *tally)
{
    const json_object *lister = schema_term_lister(term);
    for (size_t i = 0; i < keyword_listed_count(lister) && tally->listed.count < census.wanted; i++)
        add_if_admitted(census, term, lister, keyword_listed(lister, i), &tally->listed);
    unsigned types = lister ? 0 : schema_term_intended_types(term);
    tally->has_unlisted |= types & ~TYPE_NULL;
    if (types & TYPE_NULL)
        add_if_admitted(census, term, NULL, NULL, &tally->listed);
    for (int truth = 0; (types & TYPE_BOOLEAN) && truth <= 1; truth++) {
        json_object *value = json_object_new_boolean(truth);
        add_if_admitted(census, term, NULL, value, &tally->listed);
        json_object_put(value);
    }
    uint32_t strings = types & TYPE_STRING ? count_strings(census, term) : 0;
    tally->strings = MAX_OF(tally->strings, strings);
    if (tally->strings == census.wanted)
        return;
    uint32_t numbers = types & TYPE_INTEGER ? count_numbers(census, term) : 0;
    tally->numbers = MAX_OF(tally->numbers, numbers);
    if ((types & TYPE_INTEGER) || lister)
        tally->unsure = 1;

    bool is_plain = census.depth < MAX_DEPTH && !schema_term_has_negation(term);
    for (unsigned type = TYPE_ARRAY; type <= TYPE_OBJECT; type *= 2) {
        if (!(types & type))
            continue;
        uint32_t count = !is_plain            ? 1
                         : type == TYPE_ARRAY ? count_arrays(census, term)
                                              : count_objects(census, term);
        tally->unsure = MIN_OF(tally->unsure, count);
    }
}

static struct variety count_values(struct census census, const struct schema_list *schemas)
{
    struct schema_list terms = schema_terms(census.compiler, schemas);
    struct schema_list term;
    struct tally tally = {.unsure = census.wanted};
    census.depth++;
    for (struct schema_list rest = terms;
         schema_next_term(&rest, &term) && schema_spend(census.compiler, 400);)
        tally_term(census, &term, &tally);
    uint64_t scalars = (uint64_t)tally.strings + tally.numbers;
    uint32_t sure = capped(census, MAX_OF(scalars, tally.listed.count));
    intern_free(&tally.listed);
    free(terms.at);
    return (struct variety){sure, sure > 0 || !tally.has_unlisted ? sure : tally.unsure,
                            !tally.has_unlisted};
}

enum schema_variety schema_variety(struct schema_compiler *compiler,
                                   const struct schema_list *schemas, uint32_t wanted)
{
    struct variety values = count_values((struct census){compiler, wanted, 0}, schemas);
    return values.if_any >= wanted ? SCHEMA_ENOUGH
           : values.is_exact       ? SCHEMA_TOO_FEW
                                   : SCHEMA_MAYBE_TOO_FEW;
}
