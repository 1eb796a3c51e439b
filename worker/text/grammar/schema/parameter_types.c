/* The types that a tool's schema gives its parameters, through references and unions. */
#include <stdlib.h>

#include "worker/text/grammar/schema/compiler.h"

/* Every tool of a request gets this much, so it is in proportion to the schema. */
#define BASE_WORK 20000
#define WORK_PER_BYTE 100
#define MAX_WORK 1000000

/* Tools that were written for Gemini's API say STRING, and those made from Python say str. */
static bool misnames_string(const json_object *schema)
{
    struct str type = json_to_str(json_member(schema, "type"));
    return str_is(type, "STRING") || str_is(type, "String") || str_is(type, "str");
}

static unsigned types_of_term(struct schema_compiler *compiler, const struct schema_list *term)
{
    for (size_t i = 0; i < term->count; i++) {
        if (misnames_string(term->at[i]))
            return TYPE_STRING;
    }
    const json_object *lister = schema_term_lister(term);
    if (!lister)
        return schema_term_intended_types(term);
    unsigned admitted = schema_term_types(term);
    unsigned types = 0;
    for (size_t i = 0; i < keyword_listed_count(lister) && schema_spend(compiler, 8); i++) {
        const json_object *value = keyword_listed(lister, i);
        unsigned type = keyword_type_of(value) & admitted;
        /* 1.0 is an integer that is not spelled as one. */
        types |= type && json_object_is_type(value, json_type_double) ? TYPE_NUMBER : type;
    }
    return types;
}

/* Of a value that satisfies all of these. Empties the list. */
static unsigned types_of_value(struct schema_compiler *compiler, struct schema_list *schemas)
{
    struct schema_list terms = schema_terms(compiler, schemas);
    struct schema_list term;
    unsigned types = 0;
    for (struct schema_list rest = terms; schema_next_term(&rest, &term);)
        types |= types_of_term(compiler, &term);
    free(terms.at);
    schemas->count = 0;
    return types;
}

static void add_types(struct parameter_types *types, const char *name, unsigned more)
{
    uint32_t index = intern_add(&types->names, str_from(name));
    types->names.entries[index].number |= more;
}

/* Adds what one member of a term says of the properties. */
static void add_owner(struct schema_compiler *compiler, const struct schema_list *term,
                      const json_object *owner, struct parameter_types *types)
{
    struct schema_list schemas = {0};
    const json_object *properties = keyword_get(owner, KEYWORD_PROPERTIES);
    const json_object *patterns = keyword_get(owner, KEYWORD_PATTERN_PROPERTIES);
    struct json_object_iter member;
    if (properties) {
        json_object_object_foreachC (properties, member) {
            for (size_t i = 0; i < term->count && !compiler->failed; i++)
                schema_add_for_property(compiler, term->at[i], str_from(member.key), SCHEMA_NARROW,
                                        &schemas);
            add_types(types, member.key, types_of_value(compiler, &schemas));
        }
    }
    if (patterns) {
        json_object_object_foreachC (patterns, member) {
            schema_list_add(&schemas, member.val);
            types->others |= types_of_value(compiler, &schemas);
        }
    }
    schema_list_add(&schemas, keyword_get(owner, KEYWORD_ADDITIONAL_PROPERTIES));
    if (schemas.count > 0)
        types->others |= types_of_value(compiler, &schemas);
    free(schemas.at);
}

static bool follow_schema(json_object *schema, struct parameter_types *types)
{
    struct program program;
    struct schema_compiler compiler;
    struct error unused;
    size_t bytes = 0;
    json_object_to_json_string_length(schema, JSON_C_TO_STRING_PLAIN, &bytes);
    program_init(&program);
    schema_compiler_init(&compiler, &program, &unused);
    compiler.work = (int64_t)MIN_OF(BASE_WORK + WORK_PER_BYTE * bytes, MAX_WORK);

    struct grammar_part part = {.schema = schema, .object_only = true, .lenient = true};
    struct schema_list roots = schema_enter(&compiler, &part);
    struct schema_list terms = schema_terms(&compiler, &roots);
    struct schema_list term;
    for (struct schema_list rest = terms; schema_next_term(&rest, &term);) {
        for (size_t i = 0; i < term.count && !compiler.failed; i++)
            add_owner(&compiler, &term, term.at[i], types);
    }
    free(terms.at);
    free(roots.at);
    bool ok = schema_spend(&compiler, 0);
    schema_leave(&compiler);
    schema_compiler_free(&compiler);
    program_free(&program);
    return ok;
}

/* For a schema that is too complex to follow: what each property's own `type` says. */
static void skim_schema(const json_object *schema, struct parameter_types *types)
{
    const json_object *properties = keyword_get(schema, KEYWORD_PROPERTIES);
    if (!properties)
        return;
    json_object_object_foreach (properties, name, property)
        add_types(types, name, misnames_string(property) ? TYPE_STRING : keyword_types(property));
}

/* Where no string is expected, text that is JSON of the wrong type is still best read as that. */
static unsigned read_as_json(unsigned types)
{
    return (types & TYPE_STRING ? types : TYPE_ANY) & ~(unsigned)TYPE_STRING;
}

struct parameter_types parameter_types_find(json_object *schema)
{
    struct parameter_types types = {0};
    if (schema && !follow_schema(schema, &types)) {
        parameter_types_free(&types);
        skim_schema(schema, &types);
    }
    for (uint32_t i = 0; i < types.names.count; i++)
        types.names.entries[i].number = read_as_json(types.names.entries[i].number);
    types.others = read_as_json(types.others);
    return types;
}

unsigned parameter_types_of(const struct parameter_types *types, struct str name)
{
    uint32_t index = intern_find(&types->names, name);
    return index == INTERN_NONE ? types->others : types->names.entries[index].number;
}

void parameter_types_free(struct parameter_types *types)
{
    intern_free(&types->names);
    types->others = 0;
}
