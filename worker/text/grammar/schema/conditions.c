/*
 * `not`, `if`, dependencies, and a oneOf whose alternatives may overlap, as terms with negations.
 *
 * A negation in a term says that the value breaks one of the own keywords of the negated schema's
 * parts. Each other way to break that schema, such as through its anyOf, makes terms of its own.
 */
#include <stdlib.h>

#include "worker/text/grammar/limits.h"
#include "worker/text/grammar/schema/compiler.h"

/* Adds the terms of the values that satisfy both, less those that plainly have none. */
static void add_case(struct schema_compiler *compiler, const struct schema_list *terms,
                     json_object *condition, json_object *consequence, uint32_t depth,
                     struct schema_list *cases)
{
    struct schema_list met = {0};
    struct schema_list term;
    for (struct schema_list rest = *terms;
         schema_next_term(&rest, &term) && schema_spend(compiler, 8 * term.count);) {
        if (!condition || !schema_term_rules_out(compiler, &term, condition))
            schema_add_term(&met, &term, NULL);
    }
    schema_constrain(compiler, &met, condition, depth);
    schema_constrain(compiler, &met, consequence, depth);
    for (struct schema_list rest = met; !compiler->failed && schema_next_term(&rest, &term);) {
        if (!schema_term_is_void(compiler, &term))
            schema_add_term(cases, &term, NULL);
    }
    free(met.at);
}

static json_object *negation_or_false(struct schema_compiler *compiler, json_object *schema)
{
    return schema ? schema_negation(compiler, schema)
                  : schema_own(compiler, json_object_new_boolean(false));
}

/* Negation */

static json_object *new_keyword(const char *name, json_object *value)
{
    json_object *schema = json_object_new_object();
    json_object_object_add(schema, name, value);
    return schema;
}

static json_object *new_listing(json_object *value)
{
    json_object *list = json_object_new_array();
    json_object_array_add(list, json_object_get(value));
    return new_keyword("enum", list);
}

/* An own schema that admits this array or object alone, by keywords for its members. */
static json_object *spell_out(struct schema_compiler *compiler, json_object *value)
{
    bool is_array = json_object_is_type(value, json_type_array);
    json_object *schema =
        new_keyword("type", json_object_new_string(is_array ? "array" : "object"));
    json_object *list = json_object_new_array();
    json_object_object_add(schema, is_array ? "items" : "required", list);
    if (is_array) {
        for (size_t i = 0; i < json_count(value); i++)
            json_object_array_add(list, new_listing(json_object_array_get_idx(value, i)));
        json_object_object_add(schema, "minItems", json_object_new_uint64(json_count(value)));
        json_object_object_add(schema, "maxItems", json_object_new_uint64(json_count(value)));
        return schema_own(compiler, schema);
    }
    json_object *properties = json_object_new_object();
    json_object_object_add(schema, "properties", properties);
    json_object_object_add(schema, "additionalProperties", json_object_new_boolean(false));
    json_object_object_foreach (value, name, member) {
        json_object_array_add(list, json_object_new_string(name));
        json_object_object_add(properties, name, new_listing(member));
    }
    return schema_own(compiler, schema);
}

/* The arrays, or the objects, that a part does not list, if it lists some. */
static void add_unlisted(struct schema_compiler *compiler, const struct schema_list *terms,
                         const json_object *part, const char *type, uint32_t depth,
                         struct schema_list *cases)
{
    json_object *typed = schema_own(compiler, new_keyword("type", json_object_new_string(type)));
    struct schema_list others = {0};
    bool lists_some = false;
    for (size_t i = 0; i < keyword_listed_count(part) && schema_spend(compiler, 8); i++) {
        json_object *value = keyword_listed(part, i);
        if (keyword_type_of(value) != keyword_types(typed))
            continue;
        if (!lists_some)
            add_case(compiler, terms, typed, NULL, depth, &others);
        lists_some = true;
        schema_exclude(compiler, &others, spell_out(compiler, value), depth);
    }
    schema_list_extend(cases, &others);
    free(others.at);
}

/* The objects with too few properties for a part, and those with too many. */
static void add_wrong_sizes(struct schema_compiler *compiler, const struct schema_list *terms,
                            json_object *part, uint32_t depth, struct schema_list *cases)
{
    const struct schema_list alone = {&part, .count = 1};
    uint32_t min = schema_term_minimum(&alone, KEYWORD_MIN_PROPERTIES);
    uint32_t max = schema_term_maximum(&alone, KEYWORD_MAX_PROPERTIES);
    if (min > 0)
        add_case(compiler, terms, compiler->only_object,
                 schema_own(compiler, new_keyword("maxProperties", json_object_new_int64(min - 1))),
                 depth, cases);
    if (max != PROGRAM_UNBOUNDED)
        add_case(compiler, terms, compiler->only_object,
                 schema_own(compiler, new_keyword("minProperties", json_object_new_int64(max + 1))),
                 depth, cases);
}

static void add_broken_dependencies(struct schema_compiler *compiler,
                                    const struct schema_list *terms, const json_object *map,
                                    uint32_t depth, struct schema_list *cases)
{
    json_object_object_foreach (map, name, needs) {
        if (keyword_is_schema(needs) && !compiler->failed)
            add_case(compiler, terms, schema_having(compiler, name, NULL),
                     schema_negation(compiler, needs), depth, cases);
        for (size_t i = 0; i < json_count(needs) && !compiler->failed; i++) {
            const char *needed = json_to_str(json_object_array_get_idx(needs, i)).data;
            if (needed)
                add_case(compiler, terms, schema_having(compiler, name, needed), NULL, depth,
                         cases);
        }
    }
}

/* The ways to break a part other than by its own keywords. None meets two of a oneOf's options. */
static void add_other_breaches(struct schema_compiler *compiler, const struct schema_list *terms,
                               json_object *part, uint32_t depth, struct schema_list *cases)
{
    add_wrong_sizes(compiler, terms, part, depth, cases);
    for (enum keyword keyword = KEYWORD_ANY_OF; keyword <= KEYWORD_ONE_OF; keyword++) {
        const json_object *options = keyword_get(part, keyword);
        if (!options)
            continue;
        struct schema_list none = {0};
        schema_add_constrained(compiler, terms, NULL, depth, &none);
        for (size_t i = 0; i < json_count(options); i++)
            schema_exclude(compiler, &none, json_object_array_get_idx(options, i), depth);
        schema_list_extend(cases, &none);
        free(none.at);
    }
    if (schema_list_binds(compiler, part) && !compiler->failed) {
        add_unlisted(compiler, terms, part, "array", depth, cases);
        add_unlisted(compiler, terms, part, "object", depth, cases);
    }
    if (keyword_get(part, KEYWORD_NOT))
        add_case(compiler, terms, keyword_get(part, KEYWORD_NOT), NULL, depth, cases);

    json_object *condition = schema_binding(compiler, part, KEYWORD_IF);
    if (condition) {
        add_case(compiler, terms, condition,
                 negation_or_false(compiler, keyword_get(part, KEYWORD_THEN)), depth, cases);
        add_case(compiler, terms, negation_or_false(compiler, keyword_get(part, KEYWORD_ELSE)),
                 schema_negation(compiler, condition), depth, cases);
    }
    for (enum keyword keyword = KEYWORD_DEPENDENCIES; keyword <= KEYWORD_DEPENDENT_SCHEMAS;
         keyword++) {
        const json_object *map = schema_binding(compiler, part, keyword);
        if (map)
            add_broken_dependencies(compiler, terms, map, depth, cases);
    }
}

void schema_exclude(struct schema_compiler *compiler, struct schema_list *terms,
                    json_object *schema, uint32_t depth)
{
    struct schema_list cases = {0};
    struct schema_list open = {0};
    struct schema_list term;
    for (struct schema_list rest = *terms;
         schema_next_term(&rest, &term) && schema_check_depth(compiler, depth);) {
        schema_spend(compiler, 8 * term.count);
        bool is_settled = schema_term_rules_out(compiler, &term, schema);
        schema_add_term(is_settled ? &cases : &open, &term, NULL);
    }

    struct schema_list parts = {0};
    struct schema_list negated = {0};
    if (open.count > 0)
        schema_add_parts(compiler, schema, SCHEMA_WIDE, &parts);
    for (struct schema_list rest = open; schema_next_term(&rest, &term);)
        schema_add_term(&negated, &term, schema_negation(compiler, schema));
    add_case(compiler, &negated, NULL, NULL, depth, &cases);

    for (size_t i = 0; i < parts.count; i++) {
        if (!keyword_is_false(parts.at[i]))
            schema_check_keywords(compiler, parts.at[i]);
        if (keyword_is_true(keyword_get(parts.at[i], KEYWORD_NULLABLE)))
            schema_exclude(compiler, &open, compiler->only_null, depth + 1);
    }
    for (size_t i = 0; i < parts.count && !compiler->failed; i++) {
        if (schema_binds(compiler, parts.at[i], KEYWORD_NOT))
            add_other_breaches(compiler, &open, parts.at[i], depth + 1, &cases);
    }
    free(parts.at);
    free(negated.at);
    free(open.at);
    free(terms->at);
    *terms = cases;
}

/* Keywords */

/* Takes the cases for the terms, unless there are too many. */
static void adopt(struct schema_compiler *compiler, struct schema_list *terms,
                  struct schema_list cases, const json_object *schema, enum keyword keyword)
{
    if (schema_count_terms(&cases) > MAX_OF(GRAMMAR_MAX_CASES, schema_count_terms(terms))) {
        schema_refuse(compiler, schema, keyword_name(keyword),
                      "is too complex: conditions and negations may split a value into %d cases",
                      GRAMMAR_MAX_CASES);
        free(cases.at);
        return;
    }
    free(terms->at);
    *terms = cases;
}

static void apply_negation(struct schema_compiler *compiler, struct schema_list *terms,
                           json_object *negated, const json_object *schema, enum keyword keyword,
                           uint32_t depth)
{
    struct schema_list cases = {0};
    schema_list_extend(&cases, terms);
    schema_exclude(compiler, &cases, negated, depth);
    adopt(compiler, terms, cases, schema, keyword);
}

void schema_choose_one(struct schema_compiler *compiler, struct schema_list *terms,
                       json_object *schema, uint32_t depth)
{
    const json_object *options = keyword_get(schema, KEYWORD_ONE_OF);
    struct schema_list cases = {0};
    for (size_t i = 0; i < json_count(options) && !compiler->failed; i++) {
        struct schema_list chosen = {0};
        add_case(compiler, terms, json_object_array_get_idx(options, i), NULL, depth, &chosen);
        for (size_t j = 0; j < json_count(options) && chosen.count > 0 && !compiler->failed; j++) {
            if (j != i)
                apply_negation(compiler, &chosen, json_object_array_get_idx(options, j), schema,
                               KEYWORD_ONE_OF, depth);
        }
        schema_list_extend(&cases, &chosen);
        free(chosen.at);
    }
    free(terms->at);
    *terms = cases;
}

static void apply_dependencies(struct schema_compiler *compiler, struct schema_list *terms,
                               const json_object *schema, enum keyword keyword, uint32_t depth)
{
    json_object_object_foreach (keyword_get(schema, keyword), name, needs) {
        for (size_t i = 0; i < json_count(needs) && !compiler->failed; i++) {
            const char *needed = json_to_str(json_object_array_get_idx(needs, i)).data;
            if (needed)
                apply_negation(compiler, terms, schema_having(compiler, name, needed), schema,
                               keyword, depth);
        }
        if (!keyword_is_schema(needs) || compiler->failed)
            continue;
        json_object *condition = schema_having(compiler, name, NULL);
        struct schema_list cases = {0};
        add_case(compiler, terms, condition, needs, depth, &cases);
        schema_add_constrained(compiler, terms, schema_negation(compiler, condition), depth,
                               &cases);
        adopt(compiler, terms, cases, schema, keyword);
    }
}

void schema_apply_conditions(struct schema_compiler *compiler, struct schema_list *terms,
                             json_object *schema, uint32_t depth)
{
    if (keyword_get(schema, KEYWORD_NOT))
        apply_negation(compiler, terms, keyword_get(schema, KEYWORD_NOT), schema, KEYWORD_NOT,
                       depth);

    /* Where the draft has no `if`, it may lack the keywords by which the condition could fail. */
    json_object *condition = keyword_get(schema, KEYWORD_IF);
    json_object *then = keyword_get(schema, KEYWORD_THEN);
    json_object *otherwise = keyword_get(schema, KEYWORD_ELSE);
    enum draft own_draft = schema_draft(compiler, schema);
    if (condition && (then || otherwise) && MAX_OF(own_draft, compiler->root_draft) >= DRAFT_7) {
        struct schema_list cases = {0};
        add_case(compiler, terms, condition, then, depth, &cases);
        json_object *failure = schema_negation(compiler, condition);
        if (otherwise)
            add_case(compiler, terms, otherwise, failure, depth, &cases);
        else
            schema_add_constrained(compiler, terms, failure, depth, &cases);
        adopt(compiler, terms, cases, schema, KEYWORD_IF);
    }
    for (enum keyword keyword = KEYWORD_DEPENDENCIES; keyword <= KEYWORD_DEPENDENT_SCHEMAS;
         keyword++) {
        if (keyword_get(schema, keyword))
            apply_dependencies(compiler, terms, schema, keyword, depth);
    }
}
