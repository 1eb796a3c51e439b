#include "worker/generation/constraint/format.h"

#include <stdio.h>

/* Takes over `value`. */
static bool set(struct format *format, const struct fields *fields, const char *name,
                enum format_kind kind, json_object *value)
{
    if (format->kind != FORMAT_TEXT) {
        json_object_put(value);
        return fields_refuse(fields, name, "cannot be combined with `%s`", format->param);
    }
    format->kind = kind;
    format->value = value;
    snprintf(format->param, sizeof(format->param), "%s%s", fields->prefix, name);
    return true;
}

/* vLLM and SGLang take a schema's text too. */
static bool read_schema(struct format *format, const struct fields *fields, const char *name)
{
    json_object *member = json_member(fields->object, name);
    struct str text = json_to_str(member);
    if (!member || (text.data && text.length == 0))
        return true;
    if (fields_json_cost(text) > FIELDS_MAX_JSON_COST)
        return fields_refuse(fields, name, "has too many parts");
    struct error error;
    json_object *schema = text.data ? json_parse(text, &error) : json_object_get(member);
    if (!schema)
        return fields_refuse(fields, name, "is not a JSON schema: %s", error.message);
    bool is_object = json_object_is_type(schema, json_type_object);
    return set(format, fields, name, FORMAT_SCHEMA, schema) &&
           (is_object || fields_refuse(fields, name, "must be an object"));
}

static bool read_choices(struct format *format, const struct fields *fields, const char *name)
{
    json_object *choices = NULL;
    if (!fields_typed(fields, name, json_type_array, &choices))
        return false;
    size_t bytes = 0;
    for (size_t i = 0; i < json_count(choices); i++) {
        struct str text = json_to_str(json_object_array_get_idx(choices, i));
        bytes += text.length;
        if (text.length == 0 || i == FORMAT_MAX_CHOICES || bytes > FORMAT_MAX_CHOICE_BYTES)
            return fields_refuse(fields, name,
                                 "must hold at most %d strings, none empty, of %zu bytes in all",
                                 FORMAT_MAX_CHOICES, FORMAT_MAX_CHOICE_BYTES);
    }
    return bytes == 0 || set(format, fields, name, FORMAT_CHOICE, json_object_get(choices));
}

static bool read_source(struct format *format, const struct fields *fields, const char *name,
                        enum format_kind kind)
{
    struct str source = {0};
    return fields_string(fields, name, &source) &&
           (source.length == 0 ||
            set(format, fields, name, kind, json_object_get(json_member(fields->object, name))));
}

static bool has_only_nulls(const json_object *object)
{
    json_object_object_foreach (object, name, member) {
        (void)name;
        if (member)
            return false;
    }
    return true;
}

static bool read_response_format(struct format *format, const struct fields *fields)
{
    struct fields outer = {NULL, "response_format.", fields->problem};
    struct fields inner = {NULL, "response_format.json_schema.", fields->problem};
    if (!fields_typed(fields, "response_format", json_type_object, &outer.object))
        return false;
    struct str type = json_to_str(json_member(outer.object, "type"));
    if (!outer.object || has_only_nulls(outer.object) || str_is(type, "text"))
        return true;
    if (!str_is(type, "json_object") && !str_is(type, "json_schema"))
        return fields_refuse(&outer, "type", "must be text, json_object or json_schema");

    /* SGLang and llama.cpp also take the schema beside the type. */
    if (!fields_typed(&outer, "json_schema", json_type_object, &inner.object) ||
        !read_schema(format, &inner, "schema") || !read_schema(format, &outer, "schema"))
        return false;
    if (format->kind == FORMAT_TEXT && str_is(type, "json_schema"))
        return fields_refuse(&inner, "schema", "is required");
    return format->kind != FORMAT_TEXT ||
           set(format, fields, "response_format", FORMAT_OBJECT, NULL);
}

static bool read_structured_outputs(struct format *format, const struct fields *fields)
{
    struct fields outputs = {NULL, "structured_outputs.", fields->problem};
    bool any_object = false;
    return fields_typed(fields, "structured_outputs", json_type_object, &outputs.object) &&
           read_schema(format, &outputs, "json") && read_choices(format, &outputs, "choice") &&
           read_source(format, &outputs, "regex", FORMAT_REGEX) &&
           read_source(format, &outputs, "grammar", FORMAT_EBNF) &&
           fields_bool(&outputs, "json_object", &any_object) &&
           (!any_object || set(format, &outputs, "json_object", FORMAT_OBJECT, NULL));
}

bool format_read(struct format *format, const struct fields *fields)
{
    *format = (struct format){0};
    return read_response_format(format, fields) && read_structured_outputs(format, fields) &&
           read_schema(format, fields, "guided_json") &&
           read_choices(format, fields, "guided_choice") &&
           read_source(format, fields, "guided_regex", FORMAT_REGEX) &&
           read_source(format, fields, "guided_grammar", FORMAT_EBNF) &&
           read_schema(format, fields, "json_schema") &&
           read_source(format, fields, "regex", FORMAT_REGEX) &&
           read_source(format, fields, "ebnf", FORMAT_EBNF);
}

void format_free(struct format *format)
{
    json_object_put(format->value);
}
