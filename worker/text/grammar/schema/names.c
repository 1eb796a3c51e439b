/* The names that an object's properties may have, and what their values must satisfy. */
#include <stdlib.h>
#include <strings.h>

#include "common/base/memory.h"
#include "common/base/utf8.h"
#include "worker/text/grammar/schema/object.h"

static void gather_named(struct object *object)
{
    const struct schema_list *term = object->term;
    for (size_t i = 0; i < term->count; i++) {
        const json_object *properties = keyword_get(term->at[i], KEYWORD_PROPERTIES);
        if (!properties ||
            !schema_spend(object->compiler, 16 * (size_t)json_object_object_length(properties)))
            continue;
        json_object_object_foreach (properties, name, schema) {
            (void)schema;
            uint32_t index = intern_add(&object->names, str_from(name));
            object->names.entries[index].number = OBJECT_OPTIONAL;
        }
    }
    for (size_t i = 0; i < term->count; i++) {
        const json_object *required = keyword_get(term->at[i], KEYWORD_REQUIRED);
        for (size_t j = 0; j < json_count(required) && schema_spend(object->compiler, 16); j++) {
            struct str name = json_to_str(json_object_array_get_idx(required, j));
            if (!name.data)
                continue;
            uint32_t index = intern_add(&object->names, name);
            object->required_count += object->names.entries[index].number != OBJECT_REQUIRED;
            object->names.entries[index].number = OBJECT_REQUIRED;
        }
    }
}

static int compare_names(const void *left, const void *right, void *names)
{
    uint32_t a = *(const uint32_t *)left;
    uint32_t b = *(const uint32_t *)right;
    int order = strcasecmp(intern_key(names, a).data, intern_key(names, b).data);
    return order ? order : (a > b) - (a < b);
}

/* Gemma is shown a tool's properties in this order, and writes its arguments in it. */
static void sort_names(struct intern *names)
{
    uint32_t *order = memory_alloc(names->count, sizeof(*order));
    for (uint32_t i = 0; i < names->count; i++)
        order[i] = i;
    qsort_r(order, names->count, sizeof(*order), compare_names, names);
    struct intern sorted = {0};
    for (uint32_t i = 0; i < names->count; i++) {
        intern_add(&sorted, intern_key(names, order[i]));
        sorted.entries[i].number = names->entries[order[i]].number;
    }
    free(order);
    intern_free(names);
    *names = sorted;
}

static void gather_families(struct object *object)
{
    size_t capacity = 0;
    for (size_t i = 0; i < object->term->count; i++) {
        const json_object *owner = object->term->at[i];
        const json_object *patterns = keyword_get(owner, KEYWORD_PATTERN_PROPERTIES);
        if (!patterns)
            continue;
        json_object_object_foreach (patterns, pattern, schema) {
            struct object_family family = {owner, pattern, .schema = schema};
            family.surely = schema_pattern(object->compiler, owner, KEYWORD_PATTERN_PROPERTIES,
                                           str_from(pattern), REGEX_NARROW);
            family.maybe = schema_pattern(object->compiler, owner, KEYWORD_PATTERN_PROPERTIES,
                                          str_from(pattern), REGEX_WIDE);
            if (!family.surely || !family.maybe)
                continue;
            object->families =
                memory_grow(object->families, &capacity, object->family_count + 1, sizeof(family));
            object->families[object->family_count++] = family;
        }
    }
}

static void gather_namings(struct object *object)
{
    struct schema_list schemas = {0};
    for (size_t i = 0; i < object->term->count; i++)
        schema_list_add(&schemas, keyword_get(object->term->at[i], KEYWORD_PROPERTY_NAMES));
    object->naming_terms = schema_terms(object->compiler, &schemas);
    free(schemas.at);
    object->namings = memory_alloc(object->naming_terms.count, sizeof(*object->namings));
    struct schema_list term;
    for (struct schema_list rest = object->naming_terms;
         !object->compiler->failed && schema_next_term(&rest, &term);) {
        if (schema_term_types(&term) & TYPE_STRING)
            object->namings[object->naming_count++] =
                (struct object_naming){term, schema_texts(object->compiler, &term)};
    }
}

void object_gather_names(struct object *object)
{
    gather_named(object);
    if (object->compiler->writing.form == WRITING_GEMMA)
        sort_names(&object->names);
    gather_families(object);
    gather_namings(object);
    /* Whoever lists properties does not expect a model to invent more, unless the schema says so.
     */
    object->invites_any =
        schema_term_find(object->term, KEYWORD_ADDITIONAL_PROPERTIES) ||
        (!schema_term_find(object->term, KEYWORD_PROPERTIES) && object->family_count == 0);
    object->takes_others = object->invites_any;
    for (size_t i = 0; i < object->term->count; i++)
        object->takes_others &=
            !keyword_is_false(keyword_get(object->term->at[i], KEYWORD_ADDITIONAL_PROPERTIES));
    object->takes_others |= object->family_count > 0;
}

void object_free_names(struct object *object)
{
    for (size_t i = 0; i < object->naming_count; i++)
        dfa_free(&object->namings[i].texts);
    free(object->namings);
    free(object->naming_terms.at);
    free(object->families);
    intern_free(&object->names);
}

static bool is_allowed_name(const struct object *object, struct str name)
{
    for (size_t i = 0; i < object->naming_count; i++) {
        const struct object_naming *naming = &object->namings[i];
        if (dfa_matches(&naming->texts, name) &&
            utf8_count(name) >= schema_term_minimum(&naming->term, KEYWORD_MIN_LENGTH) &&
            utf8_count(name) <= schema_term_maximum(&naming->term, KEYWORD_MAX_LENGTH))
            return true;
    }
    return false;
}

bool object_value_schemas(struct object *object, struct str name, struct schema_list *schemas)
{
    schemas->count = 0;
    if (!schema_spend(object->compiler, object->naming_count * (name.length + 16)) ||
        !is_allowed_name(object, name))
        return false;
    for (size_t i = 0; i < object->term->count; i++)
        schema_add_for_property(object->compiler, object->term->at[i], name, SCHEMA_NARROW,
                                schemas);
    for (size_t i = 0; i < schemas->count; i++) {
        if (keyword_is_false(schemas->at[i]))
            return false;
    }
    return true;
}

struct dfa object_other_names(struct object *object, const struct object_naming *naming,
                              const struct object_family *family)
{
    struct schema_compiler *compiler = object->compiler;
    struct str *names = memory_alloc(object->names.count, sizeof(*names));
    for (uint32_t i = 0; i < object->names.count; i++)
        names[i] = intern_key(&object->names, i);
    struct dfa named = dfa_of_texts(names, object->names.count, &compiler->work);
    free(names);

    struct dfa others = dfa_at_least(0, &compiler->work);
    dfa_intersect(&others, &naming->texts, &compiler->work);
    dfa_subtract(&others, &named, &compiler->work);
    for (size_t i = 0; i < object->family_count && schema_spend(compiler, 64); i++) {
        if (family && &object->families[i] == family)
            dfa_intersect(&others, family->surely, &compiler->work);
        else
            dfa_subtract(&others, object->families[i].maybe, &compiler->work);
    }
    dfa_free(&named);
    return others;
}
