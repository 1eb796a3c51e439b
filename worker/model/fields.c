#include "worker/model/fields.h"

#include <stdlib.h>

#include "common/base/file.h"
#include "common/base/memory.h"
#include "worker/model/folder.h"

void model_fields_fail(struct model_fields *fields, const char *key, const char *format, ...)
{
    if (fields->failed)
        return;
    struct buffer message = {0};
    va_list arguments;
    va_start(arguments, format);
    buffer_format_list(&message, format, arguments);
    va_end(arguments);
    error_set(fields->error, "%s", buffer_str(&message).data);
    buffer_free(&message);
    fields->failed = true;
    fields->failed_key = key;
}

bool model_fields_locate(const struct model_fields *fields, const char *folder, const char *name)
{
    /* json-c keeps no positions, so the file is read again. */
    char *path = memory_format("%s/%s", folder, name);
    struct buffer text = {0};
    struct error ignored;
    size_t line = 0;
    if (fields->failed_key && file_read_text(path, MODEL_MAX_JSON_BYTES, &text, &ignored))
        line = json_member_line(buffer_str(&text), fields->failed_key);
    if (line > 0)
        error_prefix(fields->error, "line %zu", line);
    error_prefix(fields->error, "%s", path);
    buffer_free(&text);
    free(path);
    return false;
}

struct model_fields model_fields_enter(struct model_fields *fields, const char *key)
{
    const json_object *object = json_member(fields->object, key);
    if (object && !json_object_is_type(object, json_type_object)) {
        model_fields_fail(fields, key, "%s must be an object", key);
        object = NULL;
    }
    return (struct model_fields){
        .object = object, .error = fields->error, .failed = fields->failed};
}

void model_fields_leave(struct model_fields *fields, const char *key,
                        const struct model_fields *inner)
{
    if (inner->failed)
        model_fields_fail(fields, key, "%s: %s", key, fields->error->message);
}

static const struct model_default *find_default(const struct model_fields *fields, const char *key)
{
    for (const struct model_default *entry = fields->defaults; entry && entry->key; entry++) {
        if (!strcmp(entry->key, key))
            return entry;
    }
    return NULL;
}

static double default_of(const struct model_fields *fields, const char *key, double fallback)
{
    const struct model_default *entry = find_default(fields, key);
    return entry ? entry->value : fallback;
}

bool model_field_has_default(const struct model_fields *fields, const char *key)
{
    return find_default(fields, key) != NULL;
}

bool model_field_is_null(const struct model_fields *fields, const char *key)
{
    json_object *value;
    return json_object_object_get_ex(fields->object, key, &value) && !value;
}

bool model_value_number(const json_object *value, double *number)
{
    struct str text = json_to_str(value);
    if (text.length == 0)
        return json_to_number(value, number);
    char *end;
    *number = strtod(text.data, &end);
    return end == text.data + text.length && isfinite(*number);
}

const char *model_value_text(const json_object *value)
{
    return json_object_to_json_string_ext((json_object *)value,
                                          JSON_C_TO_STRING_PLAIN | JSON_C_TO_STRING_NOSLASHESCAPE);
}

static double read_number(struct model_fields *fields, const char *key, double fallback, double low,
                          double high, bool whole)
{
    const json_object *value = json_member(fields->object, key);
    double number = default_of(fields, key, fallback);
    if (!value && isnan(number))
        model_fields_fail(fields, key, "%s is missing", key);
    if (value && (!model_value_number(value, &number) || number < low || number > high ||
                  (whole && number != floor(number))))
        model_fields_fail(fields, key, "%s is %.60s; it must be a %snumber from %.10g to %.10g",
                          key, model_value_text(value), whole ? "whole " : "", low, high);
    return fields->failed ? low : number;
}

double model_field_number(struct model_fields *fields, const char *key, double fallback, double low,
                          double high)
{
    return read_number(fields, key, fallback, low, high, false);
}

uint32_t model_field_count(struct model_fields *fields, const char *key, double fallback,
                           uint32_t low, uint32_t high)
{
    return (uint32_t)read_number(fields, key, fallback, low, high, true);
}

uint32_t model_field_size(struct model_fields *fields, const char *key, uint32_t high)
{
    return model_field_count(fields, key, MODEL_FIELD_REQUIRED, 1, high);
}

bool model_field_flag(struct model_fields *fields, const char *key, bool fallback)
{
    const json_object *value = json_member(fields->object, key);
    if (json_object_is_type(value, json_type_boolean))
        return json_object_get_boolean(value);
    if (value)
        model_fields_fail(fields, key, "%s is %.60s; it must be true or false", key,
                          model_value_text(value));
    return default_of(fields, key, fallback) != 0;
}

const char *model_field_text(struct model_fields *fields, const char *key, const char *fallback)
{
    const json_object *value = json_member(fields->object, key);
    struct str text = json_to_str(value);
    if (text.data && strlen(text.data) == text.length)
        return text.data;
    if (value)
        model_fields_fail(fields, key, "%s is %.60s; it must be a string", key,
                          model_value_text(value));
    return fallback;
}

void model_field_expect(struct model_fields *fields, const char *key, const char *only,
                        const char *synonym)
{
    const char *text = model_field_text(fields, key, only);
    if (strcmp(text, only) != 0 && (!synonym || strcmp(text, synonym) != 0))
        model_fields_fail(fields, key, "%s \"%.60s\" is not supported, only %s", key, text, only);
}

void model_field_expect_flag(struct model_fields *fields, const char *key, bool only)
{
    if (model_field_flag(fields, key, only) != only)
        model_fields_fail(fields, key, "%s: %s is not supported", key, only ? "false" : "true");
}
