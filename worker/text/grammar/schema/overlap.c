/*
 * Proofs that no answer satisfies two schemas, which spare the negation of one of them. They are
 * simple: they may fail for schemas that are in fact apart, but never the other way round.
 */
#include "worker/text/grammar/limits.h"
#include "worker/text/grammar/schema/compiler.h"

#define COMPARISON_WORK 100
#define MAX_PROPERTY_DEPTH 2

/* What is known of the answer. */
struct premise {
    unsigned types;
    const char *tag; /* a property that it has, if it is an object; or NULL */
    uint32_t depth;
    uint32_t property_depth;
    const struct schema_list *term; /* that it satisfies, with all taken apart already; or NULL */
};

static bool excludes(struct schema_compiler *compiler, const json_object *given,
                     const json_object *other, struct premise premise);

static bool lists_differ(struct schema_compiler *compiler, const json_object *given,
                         const json_object *other, unsigned types)
{
    bool has_list = schema_list_binds(compiler, other);
    if (!schema_list_binds(compiler, given)) {
        bool is_apart = has_list;
        size_t count = keyword_listed_count(other);
        for (size_t i = 0; is_apart && i < count; i++)
            is_apart =
                schema_spend(compiler, 8) && !(keyword_type_of(keyword_listed(other, i)) & types);
        return is_apart;
    }
    for (size_t i = 0; i < keyword_listed_count(given); i++) {
        json_object *value = keyword_listed(given, i);
        if (!schema_spend(compiler, 8) ||
            ((keyword_type_of(value) & types) &&
             (!has_list || keyword_lists(other, value, &compiler->work))))
            return false;
    }
    return true;
}

static bool property_differs(struct schema_compiler *compiler, const json_object *given,
                             const json_object *other, const char *name, struct premise premise)
{
    const json_object *ours = json_member(keyword_get(given, KEYWORD_PROPERTIES), name);
    const json_object *theirs = json_member(keyword_get(other, KEYWORD_PROPERTIES), name);
    if (!theirs && !keyword_get(other, KEYWORD_PATTERN_PROPERTIES))
        theirs = keyword_get(other, KEYWORD_ADDITIONAL_PROPERTIES);
    struct premise inner = {TYPE_ANY, NULL, premise.depth, premise.property_depth + 1, NULL};
    return schema_spend(compiler, 8) && theirs && excludes(compiler, ours, theirs, inner);
}

static bool objects_differ(struct schema_compiler *compiler, const json_object *given,
                           const json_object *other, struct premise premise)
{
    if (premise.property_depth == MAX_PROPERTY_DEPTH)
        return false;
    if (premise.tag && property_differs(compiler, given, other, premise.tag, premise))
        return true;
    /* An answer that satisfied both would have what either requires. */
    const json_object *both[] = {given, other};
    for (size_t side = 0; side < COUNT_OF(both); side++) {
        const json_object *required = keyword_get(both[side], KEYWORD_REQUIRED);
        for (size_t i = 0; i < json_count(required) && !compiler->failed; i++) {
            const char *name = json_to_str(json_object_array_get_idx(required, i)).data;
            if (name && property_differs(compiler, both[side], both[!side], name, premise))
                return true;
        }
    }
    for (size_t i = 0; premise.term && i < premise.term->count; i++) {
        const json_object *required = keyword_get(premise.term->at[i], KEYWORD_REQUIRED);
        for (size_t j = 0; j < json_count(required) && schema_spend(compiler, 8); j++) {
            const char *name = json_to_str(json_object_array_get_idx(required, j)).data;
            if (name && property_differs(compiler, given, other, name, premise))
                return true;
        }
    }
    return false;
}

static const char *tag_of(const json_object *schema)
{
    return json_to_str(json_member(json_member(schema, "discriminator"), "propertyName")).data;
}

/* Takes one side apart: any part that it must satisfy will do, or else all of a union's. */
static bool parts_exclude(struct schema_compiler *compiler, const json_object *whole,
                          const json_object *opposite, struct premise premise)
{
    if (premise.term && schema_list_holds(premise.term, whole))
        return false;
    const json_object *target = schema_follow(compiler, whole);
    if (target && excludes(compiler, target, opposite, premise))
        return true;
    for (enum keyword keyword = KEYWORD_ALL_OF; keyword <= KEYWORD_ONE_OF; keyword++) {
        const json_object *parts = keyword_get(whole, keyword);
        bool needs_all = keyword != KEYWORD_ALL_OF;
        bool is_proven = needs_all;
        for (size_t i = 0; i < json_count(parts) && is_proven == needs_all; i++)
            is_proven = excludes(compiler, json_object_array_get_idx(parts, i), opposite, premise);
        if (parts && is_proven)
            return true;
    }
    return false;
}

/* Whether no answer satisfies both. */
static bool excludes(struct schema_compiler *compiler, const json_object *given,
                     const json_object *other, struct premise premise)
{
    if (keyword_is_false(given) || keyword_is_false(other))
        return true;
    if (premise.depth++ == GRAMMAR_MAX_DEPTH || !schema_spend(compiler, COMPARISON_WORK))
        return false;
    const json_object *null = compiler->only_null;
    if ((keyword_is_true(keyword_get(given, KEYWORD_NULLABLE)) &&
         (keyword_is_true(keyword_get(other, KEYWORD_NULLABLE)) ||
          !excludes(compiler, null, other, premise))) ||
        (keyword_is_true(keyword_get(other, KEYWORD_NULLABLE)) &&
         !excludes(compiler, given, null, premise)))
        return false;

    /* Early drafts ignore all that stands beside a $ref. */
    if (!schema_binds(compiler, given, KEYWORD_TYPE))
        return excludes(compiler, schema_follow(compiler, given), other, premise);
    if (!schema_binds(compiler, other, KEYWORD_TYPE))
        return excludes(compiler, given, schema_follow(compiler, other), premise);

    premise.types &= keyword_types(given) & keyword_types(other);
    return premise.types == 0 || lists_differ(compiler, given, other, premise.types) ||
           (premise.types == TYPE_OBJECT && objects_differ(compiler, given, other, premise)) ||
           parts_exclude(compiler, given, other, premise) ||
           ((premise.term || !keyword_get(given, KEYWORD_REF)) &&
            parts_exclude(compiler, other, given, premise));
}

static bool any_excludes(struct schema_compiler *compiler, const struct schema_list *schemas,
                         const json_object *other, struct premise premise)
{
    for (size_t i = 0; i < schemas->count; i++) {
        if (!schema_negated(schemas->at[i]) && excludes(compiler, schemas->at[i], other, premise))
            return true;
    }
    return keyword_is_false(other);
}

bool schema_rules_out(struct schema_compiler *compiler, const struct schema_list *schemas,
                      const json_object *other)
{
    return any_excludes(compiler, schemas, other, (struct premise){.types = TYPE_ANY});
}

bool schema_term_rules_out(struct schema_compiler *compiler, const struct schema_list *term,
                           const json_object *other)
{
    return any_excludes(compiler, term, other,
                        (struct premise){schema_term_types(term), .term = term});
}

/* Tagged unions can be large, so they are not compared pair by pair. */

static bool is_required(const json_object *schema, const char *name)
{
    const json_object *required = keyword_get(schema, KEYWORD_REQUIRED);
    for (size_t i = 0; i < json_count(required); i++) {
        if (str_is(json_to_str(json_object_array_get_idx(required, i)), name))
            return true;
    }
    return false;
}

/* The schema or what it refers to, either of which an answer satisfies; NULL if null also does. */
static const json_object *resolve(struct schema_compiler *compiler, const json_object *schema)
{
    const json_object *target = schema_follow(compiler, schema);
    if (keyword_get(schema, KEYWORD_NULLABLE) || keyword_get(target, KEYWORD_NULLABLE))
        return NULL;
    schema = target ? target : schema;
    return schema_binds(compiler, schema, KEYWORD_TYPE) ? schema : NULL;
}

/* Whether the alternatives list distinct strings: for property `name`, or else for themselves. */
static bool are_tagged(struct schema_compiler *compiler, const json_object *options,
                       const char *name, struct premise premise)
{
    struct intern seen = {0};
    bool is_proven = true;
    for (size_t i = 0; is_proven && i < json_count(options); i++) {
        const json_object *lister = resolve(compiler, json_object_array_get_idx(options, i));
        is_proven = schema_spend(compiler, COMPARISON_WORK +
                                               json_count(keyword_get(lister, KEYWORD_REQUIRED)));
        if (name) {
            is_proven &= (premise.types & keyword_types(lister)) == TYPE_OBJECT &&
                         (name == premise.tag || is_required(lister, name));
            lister = resolve(compiler, json_member(keyword_get(lister, KEYWORD_PROPERTIES), name));
        }
        is_proven &= schema_list_binds(compiler, lister);
        for (size_t j = 0; is_proven && j < keyword_listed_count(lister); j++) {
            struct str tag = json_to_str(keyword_listed(lister, j));
            uint32_t known = seen.count;
            is_proven = tag.data && schema_spend(compiler, 16 + tag.length) &&
                        intern_add(&seen, tag) == known;
        }
    }
    intern_free(&seen);
    return is_proven;
}

static bool has_tags(struct schema_compiler *compiler, const json_object *options,
                     struct premise premise)
{
    if (are_tagged(compiler, options, premise.tag, premise))
        return true;
    const json_object *first = resolve(compiler, json_object_array_get_idx(options, 0));
    const json_object *required = keyword_get(first, KEYWORD_REQUIRED);
    for (size_t i = 0; i < json_count(required) && !compiler->failed; i++) {
        const char *name = json_to_str(json_object_array_get_idx(required, i)).data;
        if (are_tagged(compiler, options, name, premise))
            return true;
    }
    return false;
}

bool schema_is_exclusive(struct schema_compiler *compiler, const json_object *schema)
{
    const json_object *options = keyword_get(schema, KEYWORD_ONE_OF);
    struct premise premise = {keyword_types(schema), .tag = tag_of(schema)};
    if (json_count(options) < 2 || has_tags(compiler, options, premise))
        return true;
    for (size_t i = 0; i < json_count(options); i++) {
        for (size_t j = 0; j < i; j++) {
            if (!excludes(compiler, json_object_array_get_idx(options, i),
                          json_object_array_get_idx(options, j), premise))
                return false;
        }
    }
    return true;
}
