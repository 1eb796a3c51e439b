#include "worker/generation/fields.h"

#include <inttypes.h>
#include <stdio.h>

#include "worker/generation/served_model.h"

/* The most of a client's own text that a message repeats. */
#define QUOTED_BYTES 200

size_t fields_json_cost(struct str text)
{
    size_t cost = 0;
    bool in_string = false;
    for (size_t i = 0; i < text.length; i++) {
        char byte = text.data[i];
        if (in_string && byte == '\\')
            i++;
        else if (byte == '"')
            in_string = !in_string;
        else if (!in_string)
            cost += byte == '{' || byte == '[' ? 16 : byte == ',';
    }
    return cost;
}

bool fields_parse(struct fields *fields, struct str body, struct http_problem *problem)
{
    struct error error;
    *fields = (struct fields){NULL, "", problem};
    if (fields_json_cost(body) > FIELDS_MAX_JSON_COST)
        return http_problem_set(problem, 400, NULL, NULL,
                                "the request body has too many parts: the limit is %d values, with "
                                "each object or array counted as 16",
                                FIELDS_MAX_JSON_COST);
    fields->object = json_parse(body, &error);
    if (!fields->object)
        return http_problem_set(problem, 400, NULL, NULL, "the request body: %s", error.message);
    if (!json_object_is_type(fields->object, json_type_object))
        return http_problem_set(problem, 400, NULL, NULL, "the request body must be a JSON object");
    return true;
}

struct error *fields_format_refusal(const struct fields *fields, const char *name,
                                    const char *format, ...)
{
    char param[sizeof(fields->problem->param)];
    snprintf(param, sizeof(param), "%s%s", fields->prefix, name);
    struct buffer text = {0};
    va_list arguments;
    va_start(arguments, format);
    buffer_format_list(&text, format, arguments);
    va_end(arguments);
    http_problem_set(fields->problem, 400, NULL, param, "`%s` %s", param, text.data);
    buffer_free(&text);
    return &fields->problem->error;
}

bool fields_typed(const struct fields *fields, const char *name, json_type type,
                  json_object **value)
{
    json_object *member = json_member(fields->object, name);
    if (!member)
        return true;
    if (!json_object_is_type(member, type))
        return fields_refuse(fields, name, "must be %s %s",
                             type == json_type_object || type == json_type_array ? "an" : "a",
                             json_type_to_name(type));
    *value = member;
    return true;
}

bool fields_bool(const struct fields *fields, const char *name, bool *value)
{
    json_object *member = NULL;
    if (!fields_typed(fields, name, json_type_boolean, &member))
        return false;
    if (member)
        *value = json_object_get_boolean(member);
    return true;
}

bool fields_string(const struct fields *fields, const char *name, struct str *value)
{
    json_object *member = NULL;
    if (!fields_typed(fields, name, json_type_string, &member))
        return false;
    if (member)
        *value = json_to_str(member);
    return true;
}

bool fields_integer(const struct fields *fields, const char *name, int64_t minimum, int64_t maximum,
                    int64_t *value)
{
    const json_object *member = json_member(fields->object, name);
    int64_t integer;
    if (!member)
        return true;
    if (!json_to_integer(member, &integer) || integer < minimum || integer > maximum)
        return fields_refuse(fields, name, "must be a whole number from %" PRId64 " to %" PRId64,
                             minimum, maximum);
    *value = integer;
    return true;
}

bool fields_float(const struct fields *fields, const char *name, double minimum, double maximum,
                  float *value)
{
    const json_object *member = json_member(fields->object, name);
    double number;
    if (!member)
        return true;
    if (!json_to_number(member, &number) || number < minimum || number > maximum)
        return fields_refuse(fields, name, "must be a number from %g to %g", minimum, maximum);
    *value = (float)number;
    return true;
}

bool fields_token_ids(const struct fields *fields, const char *name, const json_object *array,
                      uint32_t vocab_size, int32_t *ids)
{
    for (size_t i = 0; i < json_count(array); i++) {
        int64_t id;
        if (!json_to_integer(json_object_array_get_idx(array, i), &id) || id < 0 ||
            id >= vocab_size)
            return fields_refuse(fields, name,
                                 "must hold token ids from 0 to %u, and element %zu is not one",
                                 vocab_size - 1, i);
        ids[i] = (int32_t)id;
    }
    return true;
}

bool fields_check_served_model(const struct fields *fields, const struct served_model *model)
{
    struct str name = {0};
    if (!fields_string(fields, "model", &name))
        return false;
    if (name.length > 0 && !served_model_has_name(model, name))
        return http_problem_set(fields->problem, 404, "model_not_found", "model",
                                "the model `%.*s` is not served here; `%s` is",
                                STR_ARG(str_take(name, QUOTED_BYTES)), model->name);
    return true;
}

void fields_rename_problem(struct http_problem *problem, const char *from, const char *to)
{
    struct http_problem old = *problem;
    size_t length = strlen(from);
    if (strncmp(old.param, from, length) != 0 || !strchr(".[", old.param[length]))
        return;
    snprintf(problem->param, sizeof(problem->param), "%s", to);
    struct str message = str_from(old.error.message);
    if (str_starts_with(message, STR("`")) &&
        str_starts_with(str_skip(message, 1), str_from(old.param)))
        error_set(&problem->error, "`%s%s", to, old.error.message + 1 + strlen(old.param));
}

void fields_set_string(json_object *object, const char *key, struct str text)
{
    json_object_object_add(object, key, json_object_new_string_len(text.data, (int)text.length));
}
