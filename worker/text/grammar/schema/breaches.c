/*
 * The ways for an object to break a negation: it lacks a property that the negation requires, or
 * has one whose name or value the negation does not admit.
 */
#include <stdlib.h>

#include "common/base/memory.h"
#include "worker/text/grammar/schema/object.h"

static uint32_t *standing_of(struct object *object, struct str name)
{
    schema_spend(object->compiler, 16 + name.length);
    uint32_t index = intern_add(&object->names, name);
    return &object->names.entries[index].number;
}

static bool is_invited(struct object *object, struct str name, struct schema_list *scratch)
{
    bool is_wanted = object->invites_any;
    for (size_t i = 0; i < object->family_count && schema_spend(object->compiler, name.length); i++)
        is_wanted |= dfa_matches(object->families[i].surely, name);
    return is_wanted && object_value_schemas(object, name, scratch);
}

static void add_name(struct object *object, struct str name, bool is_offered,
                     struct schema_list *scratch)
{
    uint32_t *standing = standing_of(object, name);
    if (*standing == OBJECT_HIDDEN && (is_offered || is_invited(object, name, scratch)))
        *standing = OBJECT_OPTIONAL;
}

/*
 * Names all that the parts speak of, so that none of it passes for another property. It is offered
 * if `offers_all`, if it could have been another property, or if its presence alone is what counts.
 */
static void add_names(struct object *object, const struct schema_list *parts, bool offers_all)
{
    struct schema_list scratch = {0};
    for (size_t i = 0; i < parts->count && !object->compiler->failed; i++) {
        const json_object *properties = keyword_get(parts->at[i], KEYWORD_PROPERTIES);
        const json_object *required = keyword_get(parts->at[i], KEYWORD_REQUIRED);
        for (size_t j = 0; j < json_count(required); j++) {
            struct str name = json_to_str(json_object_array_get_idx(required, j));
            if (name.data)
                add_name(object, name, false, &scratch);
        }
        if (!properties)
            continue;
        json_object_object_foreach (properties, name, schema)
            add_name(object, str_from(name), offers_all || keyword_is_false(schema), &scratch);
    }
    free(scratch.at);
}

static bool is_broken_by_size(const struct object *object, const struct schema_list *parts)
{
    return object->max < schema_term_minimum(parts, KEYWORD_MIN_PROPERTIES) ||
           MAX_OF(object->min, object->required_count) >
               schema_term_maximum(parts, KEYWORD_MAX_PROPERTIES);
}

static void add_breach(struct object *object, struct object_breach breach)
{
    struct object_negation *negation = &object->negations[breach.negation];
    object->breaches = memory_grow(object->breaches, &object->breach_capacity,
                                   object->breach_count + 1, sizeof(breach));
    object->breaches[object->breach_count++] = breach;
    negation->end = MAX_OF(negation->end, breach.name + 1);
    if (breach.is_by_absence)
        negation->absence_end = MAX_OF(negation->absence_end, breach.name + 1);
}

/* These two return whether every object that is written breaks the negation. */

static bool add_absences(struct object *object, uint32_t negation)
{
    const struct schema_list *parts = &object->negations[negation].parts;
    for (size_t i = 0; i < parts->count; i++) {
        const json_object *required = keyword_get(parts->at[i], KEYWORD_REQUIRED);
        for (size_t j = 0; j < json_count(required); j++) {
            struct str name = json_to_str(json_object_array_get_idx(required, j));
            uint32_t *standing = name.data ? standing_of(object, name) : NULL;
            if (standing && *standing < OBJECT_OPTIONAL) {
                *standing = OBJECT_BARRED;
                return true;
            }
            if (standing && *standing == OBJECT_OPTIONAL)
                add_breach(object, (struct object_breach){intern_find(&object->names, name),
                                                          negation, .is_by_absence = true});
        }
    }
    return false;
}

static bool is_name_refused(struct schema_compiler *compiler, const json_object *part,
                            struct str name)
{
    const json_object *naming = schema_binding(compiler, part, KEYWORD_PROPERTY_NAMES);
    json_object *text = naming ? json_object_new_string(name.data) : NULL;
    bool is_refused = naming && schema_judge(compiler, naming, text) == SCHEMA_INVALID;
    json_object_put(text);
    return is_refused;
}

static bool add_presences(struct object *object, uint32_t negation)
{
    struct schema_compiler *compiler = object->compiler;
    const struct schema_list *parts = &object->negations[negation].parts;
    struct schema_list ours = {0};
    struct schema_list theirs = {0};
    bool is_always = false;
    for (uint32_t i = 0; i < object->names.count && !is_always && schema_spend(compiler, 4); i++) {
        struct str name = intern_key(&object->names, i);
        if (object->names.entries[i].number < OBJECT_OPTIONAL)
            continue;
        bool is_enough = false;
        theirs.count = 0;
        for (size_t j = 0; j < parts->count; j++) {
            schema_add_for_property(compiler, parts->at[j], name, SCHEMA_WIDE, &theirs);
            is_enough |= is_name_refused(compiler, parts->at[j], name);
        }
        if ((!is_enough && theirs.count == 0) || !object_value_schemas(object, name, &ours))
            continue;
        for (size_t j = 0; j < theirs.count && !is_enough; j++)
            is_enough = schema_rules_out(compiler, &ours, theirs.at[j]);
        if (is_enough)
            add_breach(object, (struct object_breach){i, negation, .schema = NULL});
        for (size_t j = 0; j < theirs.count && !is_enough; j++) {
            if (!schema_implies(compiler, &ours, theirs.at[j]))
                add_breach(object,
                           (struct object_breach){
                               i, negation, .schema = schema_negation(compiler, theirs.at[j])});
        }
        is_always = is_enough && object->names.entries[i].number == OBJECT_REQUIRED;
    }
    free(ours.at);
    free(theirs.at);
    return is_always;
}

/* False if it is broken anyway. */
static bool add_breaches(struct object *object, uint32_t index)
{
    struct object_negation *negation = &object->negations[index];
    size_t first = object->breach_count;
    bool is_always = add_absences(object, index) || add_presences(object, index);
    /* As a last resort, a property of the negation's alone, with a value that it does not admit. */
    if (!is_always && object->breach_count == first) {
        add_names(object, &negation->parts, true);
        is_always = add_presences(object, index);
    }
    if (is_always)
        object->breach_count = first;
    if (schema_term_find(&negation->parts, KEYWORD_ADDITIONAL_PROPERTIES) ||
        schema_term_find(&negation->parts, KEYWORD_PATTERN_PROPERTIES))
        negation->end = object->takes_others ? UINT32_MAX : negation->end;
    return !is_always;
}

static int compare_breaches(const void *left, const void *right)
{
    const struct object_breach *a = left;
    const struct object_breach *b = right;
    if (a->name != b->name)
        return a->name < b->name ? -1 : 1;
    return (a->negation > b->negation) - (a->negation < b->negation);
}

void object_gather_breaches(struct object *object)
{
    const struct schema_list *term = object->term;
    struct schema_list *all = memory_alloc(term->count, sizeof(*all));
    size_t count = 0;
    for (size_t i = 0; i < term->count; i++) {
        if (schema_negated_parts(object->compiler, term->at[i], TYPE_OBJECT, &all[count]) &&
            !is_broken_by_size(object, &all[count]))
            add_names(object, &all[count++], false);
    }
    object->negations = memory_alloc(count, sizeof(*object->negations));
    for (size_t i = 0; i < term->count; i++) {
        if (i < count)
            object->negations[object->negation_count] = (struct object_negation){.parts = all[i]};
        if (i < count && !object->compiler->failed && add_breaches(object, object->negation_count))
            object->negation_count++;
        else
            free(all[i].at);
    }
    free(all);
    if (object->breach_count > 0)
        qsort(object->breaches, object->breach_count, sizeof(*object->breaches), compare_breaches);
}

void object_free_breaches(struct object *object)
{
    for (uint32_t i = 0; i < object->negation_count; i++)
        free(object->negations[i].parts.at);
    free(object->negations);
    free(object->breaches);
}

bool object_breach_by_other(struct object *object, const struct object_negation *negation,
                            const struct object_family *family, struct schema_list *schemas,
                            struct dfa *names)
{
    struct schema_compiler *compiler = object->compiler;
    for (size_t i = 0; i < negation->parts.count; i++) {
        const json_object *part = negation->parts.at[i];
        const json_object *patterns = keyword_get(part, KEYWORD_PATTERN_PROPERTIES);
        json_object *same = family ? json_member(patterns, family->pattern) : NULL;
        json_object *theirs = same ? same : keyword_get(part, KEYWORD_ADDITIONAL_PROPERTIES);
        if (!theirs || keyword_is_true(theirs))
            continue;
        if (schemas)
            schema_list_add(schemas, schema_negation(compiler, theirs));
        if (same || !patterns || !names)
            return true;
        json_object_object_foreach (patterns, pattern, schema) {
            (void)schema;
            const struct dfa *maybe = schema_pattern(compiler, part, KEYWORD_PATTERN_PROPERTIES,
                                                     str_from(pattern), REGEX_WIDE);
            if (maybe)
                dfa_subtract(names, maybe, &compiler->work);
        }
        return true;
    }
    return false;
}
