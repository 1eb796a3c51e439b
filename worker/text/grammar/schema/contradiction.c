/*
 * Finds terms that no value satisfies. Pruning the program would remove them too, but only after
 * each further condition had doubled them: ten conditions on one tag have 11 cases, and not 1,024.
 */
#include <stdlib.h>

#include "common/base/memory.h"
#include "worker/text/grammar/schema/compiler.h"

#define MAX_PROPERTY_DEPTH 2
#define MANY 2

/* That an object has the property, with a value that `schema` admits; or else, that it lacks it. */
struct fact {
    struct str name;
    json_object *schema;
    bool is_absent;
};

struct inquiry {
    struct schema_compiler *compiler;
    const struct schema_list *term;
    unsigned types;
    uint32_t depth;
    bool is_expanded;    /* its negations are only of own keywords */
    struct intern names; /* of the properties that must be there */
};

static bool is_void(struct schema_compiler *compiler, const struct schema_list *term,
                    bool is_expanded, uint32_t depth);

static bool are_void(struct schema_compiler *compiler, const struct schema_list *schemas,
                     uint32_t depth)
{
    struct schema_list parts = {0};
    for (size_t i = 0; i < schemas->count; i++)
        schema_add_parts(compiler, schemas->at[i], SCHEMA_NARROW, &parts);
    bool has_false = false;
    for (size_t i = 0; i < parts.count; i++)
        has_false |= keyword_is_false(parts.at[i]);
    bool is_proven = !schema_term_find(&parts, KEYWORD_NULLABLE) &&
                     (has_false || is_void(compiler, &parts, false, depth));
    free(parts.at);
    return is_proven;
}

static bool is_held(const struct inquiry *inquiry, const json_object *part)
{
    for (size_t i = 0; i < inquiry->term->count; i++) {
        const json_object *member = inquiry->term->at[i];
        if (member == part || keyword_equal(member, part, &inquiry->compiler->work))
            return true;
    }
    return false;
}

static size_t count_object_breaches(struct inquiry *inquiry, const json_object *part,
                                    struct fact *last)
{
    size_t count = 0;
    const json_object *required = keyword_get(part, KEYWORD_REQUIRED);
    for (size_t i = 0; i < json_count(required) && count < MANY; i++) {
        struct str name = json_to_str(json_object_array_get_idx(required, i));
        schema_spend(inquiry->compiler, 16);
        if (name.data && intern_find(&inquiry->names, name) == INTERN_NONE) {
            *last = (struct fact){name, .is_absent = true};
            count++;
        }
    }
    const json_object *properties = keyword_get(part, KEYWORD_PROPERTIES);
    if (!properties)
        return count;
    json_object_object_foreach (properties, name, schema) {
        if (count++ >= MANY || !schema)
            return MANY;
        *last = (struct fact){str_from(name), .schema = schema_negation(inquiry->compiler, schema)};
    }
    return count;
}

/* The ways to break a negation, up to MANY. If there is one, `*last` says what it takes. */
static size_t count_breaches(struct inquiry *inquiry, const struct schema_list *parts,
                             struct fact *last)
{
    size_t count = inquiry->types & ~schema_term_types(parts) ? MANY : 0;
    for (size_t i = 0; i < parts->count && count < MANY; i++) {
        if (is_held(inquiry, parts->at[i]))
            continue;
        json_object_object_foreach (parts->at[i], name, value) {
            (void)value;
            enum keyword keyword = keyword_named(name);
            bool is_for_objects = keyword == KEYWORD_REQUIRED || keyword == KEYWORD_PROPERTIES;
            bool is_taken_apart = keyword < (inquiry->is_expanded ? KEYWORD_TYPE : KEYWORD_ANY_OF);
            schema_spend(inquiry->compiler, 40);
            if (!is_taken_apart && keyword != KEYWORD_TYPE && keyword != KEYWORD_COUNT &&
                !(is_for_objects && inquiry->types == TYPE_OBJECT))
                return MANY;
        }
        count += count_object_breaches(inquiry, parts->at[i], last);
    }
    return count;
}

/* Whether a property that must be there can have no value, or must also be absent. */
static bool has_void_property(struct inquiry *inquiry, const struct fact *facts, size_t fact_count)
{
    struct schema_list schemas = {0};
    bool is_proven = false;
    for (uint32_t i = 0; i < inquiry->names.count && !is_proven && !inquiry->compiler->failed;
         i++) {
        struct str name = intern_key(&inquiry->names, i);
        schemas.count = 0;
        for (size_t j = 0; j < inquiry->term->count; j++)
            schema_add_for_property(inquiry->compiler, inquiry->term->at[j], name, SCHEMA_NARROW,
                                    &schemas);
        for (size_t j = 0; j < fact_count; j++) {
            if (str_equal(facts[j].name, name)) {
                is_proven |= facts[j].is_absent;
                schema_list_add(&schemas, facts[j].schema);
            }
        }
        is_proven = is_proven ||
                    (schemas.count > 1 ? are_void(inquiry->compiler, &schemas, inquiry->depth + 1)
                                       : schemas.count && keyword_is_false(*schemas.at));
    }
    free(schemas.at);
    return is_proven;
}

static bool has_void_negation_or_property(struct inquiry *inquiry)
{
    const struct schema_list *term = inquiry->term;
    struct fact *facts = memory_alloc(term->count, sizeof(*facts));
    size_t fact_count = 0;
    struct schema_list parts = {0};
    size_t ways = MANY;
    for (size_t i = 0; i < term->count && ways > 0; i++) {
        ways = schema_negated_parts(inquiry->compiler, term->at[i], inquiry->types, &parts)
                   ? count_breaches(inquiry, &parts, &facts[fact_count])
                   : MANY;
        if (ways == 1 && !facts[fact_count].is_absent)
            intern_add(&inquiry->names, facts[fact_count].name);
        fact_count += ways == 1;
    }
    bool is_proven =
        ways == 0 || (inquiry->types == TYPE_OBJECT && inquiry->depth < MAX_PROPERTY_DEPTH &&
                      has_void_property(inquiry, facts, fact_count));
    free(parts.at);
    free(facts);
    return is_proven;
}

static bool is_void(struct schema_compiler *compiler, const struct schema_list *term,
                    bool is_expanded, uint32_t depth)
{
    if (!schema_spend(compiler, 64 * (term->count + 1)))
        return false;
    const json_object *lister = schema_term_lister(term);
    for (size_t i = 0; i < keyword_listed_count(lister); i++) {
        if (compiler->failed ||
            schema_term_admits(compiler, term, lister, keyword_listed(lister, i)))
            return false;
    }
    struct inquiry inquiry = {compiler, term, schema_term_intended_types(term), depth,
                              .is_expanded = is_expanded};
    if (lister || inquiry.types == 0)
        return true;
    for (size_t i = 0; i < term->count; i++) {
        const json_object *required = keyword_get(term->at[i], KEYWORD_REQUIRED);
        for (size_t j = 0; j < json_count(required) && schema_spend(compiler, 16); j++) {
            struct str name = json_to_str(json_object_array_get_idx(required, j));
            if (name.data)
                intern_add(&inquiry.names, name);
        }
    }
    uint32_t fewest =
        MAX_OF(inquiry.names.count, schema_term_minimum(term, KEYWORD_MIN_PROPERTIES));
    bool is_proven = (inquiry.types == TYPE_OBJECT &&
                      fewest > schema_term_maximum(term, KEYWORD_MAX_PROPERTIES)) ||
                     has_void_negation_or_property(&inquiry);
    intern_free(&inquiry.names);
    return is_proven;
}

bool schema_term_is_void(struct schema_compiler *compiler, const struct schema_list *term)
{
    return is_void(compiler, term, true, 0);
}

bool schema_implies(struct schema_compiler *compiler, const struct schema_list *schemas,
                    json_object *other)
{
    for (size_t i = 0; i < schemas->count; i++) {
        if (schemas->at[i] == other || keyword_equal(schemas->at[i], other, &compiler->work))
            return true;
    }
    struct schema_list all = {0};
    schema_list_extend(&all, schemas);
    schema_list_add(&all, schema_negation(compiler, other));
    bool is_proven = are_void(compiler, &all, 1);
    free(all.at);
    return is_proven;
}
