/* Follows references and multiplies unions out, until only the value's own keywords are left. */
#include <stdlib.h>

#include "worker/text/grammar/schema/compiler.h"

#define COPY_WORK 8

static void add_to_each(struct schema_compiler *compiler, const struct schema_list *terms,
                        json_object *schema, struct schema_list *result)
{
    struct schema_list term;
    for (struct schema_list rest = *terms;
         schema_next_term(&rest, &term) && schema_spend(compiler, COPY_WORK * (term.count + 2));)
        schema_add_term(result, &term, schema);
}

static void replace(struct schema_list *terms, struct schema_list others)
{
    free(terms->at);
    *terms = others;
}

void schema_add_constrained(struct schema_compiler *compiler, const struct schema_list *terms,
                            json_object *schema, uint32_t depth, struct schema_list *result)
{
    struct schema_list copy = {0};
    add_to_each(compiler, terms, NULL, &copy);
    schema_constrain(compiler, &copy, schema, depth);
    schema_list_extend(result, &copy);
    free(copy.at);
}

/* Pydantic leaves a tag that has a default out of `required`, and yet cannot parse without it. */
static json_object *tag_requirement(struct schema_compiler *compiler, const json_object *schema)
{
    struct str name =
        json_to_str(json_member(json_member(schema, "discriminator"), "propertyName"));
    if (!name.data)
        return NULL;
    json_object *names = json_object_new_array();
    json_object *requirement = json_object_new_object();
    json_object_array_add(names, json_object_new_string(name.data));
    json_object_object_add(requirement, "required", names);
    return schema_own(compiler, requirement);
}

static void apply_union(struct schema_compiler *compiler, struct schema_list *terms,
                        json_object *schema, enum keyword keyword, uint32_t depth)
{
    const json_object *options = keyword_get(schema, keyword);
    if (!options)
        return;
    /* Many a tool says oneOf for anyOf, and to hold it to that would rule out its ordinary calls.
     */
    if (keyword == KEYWORD_ONE_OF && !compiler->part->lenient &&
        !schema_is_exclusive(compiler, schema)) {
        schema_constrain(compiler, terms, tag_requirement(compiler, schema), depth);
        schema_choose_one(compiler, terms, schema, depth);
        return;
    }
    struct schema_list ways = {0};
    for (size_t i = 0; i < json_count(options) && !compiler->failed; i++)
        schema_add_constrained(compiler, terms, json_object_array_get_idx(options, i), depth,
                               &ways);
    replace(terms, ways);
    schema_constrain(compiler, terms, tag_requirement(compiler, schema), depth);
}

void schema_constrain(struct schema_compiler *compiler, struct schema_list *terms,
                      json_object *schema, uint32_t depth)
{
    if (!schema || terms->count == 0)
        return;
    if (!schema_check_depth(compiler, depth) || keyword_is_false(schema))
        terms->count = 0;
    if (schema_negated(schema))
        schema_exclude(compiler, terms, schema_negated(schema), depth);
    if (terms->count == 0 || schema_negated(schema) ||
        !json_object_is_type(schema, json_type_object))
        return;

    struct schema_list nulls = {0};
    if (keyword_is_true(keyword_get(schema, KEYWORD_NULLABLE)))
        add_to_each(compiler, terms, compiler->only_null, &nulls);
    if (schema_check_keywords(compiler, schema)) {
        struct schema_list longer = {0};
        add_to_each(compiler, terms, schema, &longer);
        replace(terms, longer);
    }
    schema_constrain(compiler, terms, schema_follow(compiler, schema), depth + 1);
    const json_object *all = keyword_get(schema, KEYWORD_ALL_OF);
    for (size_t i = 0; i < json_count(all); i++)
        schema_constrain(compiler, terms, json_object_array_get_idx(all, i), depth + 1);
    apply_union(compiler, terms, schema, KEYWORD_ANY_OF, depth + 1);
    apply_union(compiler, terms, schema, KEYWORD_ONE_OF, depth + 1);
    schema_apply_conditions(compiler, terms, schema, depth + 1);
    schema_list_extend(terms, &nulls);
    free(nulls.at);
}

struct schema_list schema_terms(struct schema_compiler *compiler, const struct schema_list *schemas)
{
    struct schema_list terms = {0};
    schema_add_term(&terms, &(struct schema_list){0}, NULL);
    for (size_t i = 0; i < schemas->count; i++)
        schema_constrain(compiler, &terms, schemas->at[i], 0);
    return terms;
}
