#include "worker/dialects/responses/echo.h"

#include "common/base/utf8.h"

/* json-c leaves some line breaks as they are, at which clients would split an event. */
static void write_json(struct buffer *out, json_object *value)
{
    int flags = JSON_C_TO_STRING_PLAIN | JSON_C_TO_STRING_NOSLASHESCAPE;
    struct str rest = str_from(json_object_to_json_string_ext(value, flags));
    while (rest.length > 0) {
        int32_t character;
        size_t length = utf8_decode(rest, &character);
        if (character == 0x85 || character == 0x2028 || character == 0x2029)
            buffer_format(out, "\\u%04x", character);
        else
            buffer_append(out, str_take(rest, length));
        rest = str_skip(rest, length);
    }
}

/* Writes `before`, and then the member as it was sent, or else the JSON text `otherwise`. */
static void write_value(struct buffer *out, const char *before, const json_object *owner,
                        const char *name, const char *otherwise)
{
    json_object *value = json_member(owner, name);
    buffer_format(out, "%s\"%s\":%s", before, name, value ? "" : otherwise);
    if (value)
        write_json(out, value);
}

static void write_number(struct buffer *out, const struct fields *body, const char *name,
                         float otherwise)
{
    if (json_member(body->object, name))
        write_value(out, ",", body->object, name, "");
    else
        buffer_format(out, ",\"%s\":%g", name, (double)otherwise);
}

/* The Open Responses specification has these members in every function that a response lists. */
static void complete_functions(const json_object *tools)
{
    static const char *const names[] = {"description", "parameters", "strict"};
    for (size_t i = 0; i < json_count(tools); i++) {
        json_object *tool = json_object_array_get_idx(tools, i);
        bool is_function = str_is(json_to_str(json_member(tool, "type")), "function");
        for (size_t n = 0; is_function && n < COUNT_OF(names); n++) {
            if (!json_member(tool, names[n]))
                json_object_object_add(tool, names[n], NULL);
        }
    }
}

static void write_text(struct buffer *out, const json_object *text)
{
    json_object *format = json_member(text, "format");
    if (str_is(json_to_str(json_member(format, "type")), "json_schema") &&
        !json_member(format, "name"))
        fields_set_string(format, "name", STR("response"));
    write_value(out, ",\"text\":{", text, "format", "{\"type\":\"text\"}");
    write_value(out, ",", text, "verbosity", "\"medium\"");
    buffer_append_byte(out, '}');
}

static void write_reasoning(struct buffer *out, const json_object *reasoning)
{
    bool has_summary = !str_is(json_to_str(json_member(reasoning, "summary")), "none");
    write_value(out, ",\"reasoning\":{", reasoning, "effort", "null");
    write_value(out, ",", has_summary ? reasoning : NULL, "summary", "null");
    buffer_append_byte(out, '}');
}

static bool check_labels(const struct fields *body)
{
    struct fields text = {json_member(body->object, "text"), "text.", body->problem};
    json_object *metadata;
    struct str label;
    int64_t count;
    return fields_typed(body, "metadata", json_type_object, &metadata) &&
           fields_string(body, "user", &label) &&
           fields_string(body, "safety_identifier", &label) &&
           fields_string(body, "prompt_cache_key", &label) &&
           fields_string(&text, "verbosity", &label) &&
           fields_integer(body, "max_tool_calls", 0, INT64_MAX, &count);
}

bool echo_write(struct buffer *out, const struct request *request, const struct fields *body)
{
    /* `max_tool_calls` limits only hosted tools. */
    static const char *const members[][2] = {
        {"instructions", "null"},
        {"tools", "[]"},
        {"tool_choice", "\"auto\""},
        {"parallel_tool_calls", "true"},
        {"max_output_tokens", "null"},
        {"max_tool_calls", "null"},
        {"top_logprobs", "0"},
        {"truncation", "\"disabled\""},
        {"metadata", "{}"},
        {"user", "null"},
        {"safety_identifier", "null"},
        {"prompt_cache_key", "null"},
    };
    if (!check_labels(body))
        return false;
    buffer_append(out, STR(",\"model\":"));
    json_write_string(out, str_from(request->model->name));
    complete_functions(json_member(body->object, "tools"));
    for (size_t i = 0; i < COUNT_OF(members); i++)
        write_value(out, ",", body->object, members[i][0], members[i][1]);
    const struct model_sampling *defaults = &request->model->config->sampling;
    write_number(out, body, "temperature", defaults->temperature);
    write_number(out, body, "top_p", defaults->top_p);
    write_number(out, body, "presence_penalty", defaults->presence_penalty);
    write_number(out, body, "frequency_penalty", defaults->frequency_penalty);
    write_text(out, json_member(body->object, "text"));
    write_reasoning(out, json_member(body->object, "reasoning"));
    buffer_append(out, STR(",\"store\":false,\"background\":false,\"previous_response_id\":null,"
                           "\"service_tier\":\"default\""));
    return true;
}
