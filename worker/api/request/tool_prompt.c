#include "worker/api/request/tool_prompt.h"

static struct str text_of(const json_object *message, const char *key)
{
    return json_to_str(json_member(message, key));
}

static struct str json_text(json_object *value)
{
    int flags = JSON_C_TO_STRING_PLAIN | JSON_C_TO_STRING_NOSLASHESCAPE;
    return str_from(json_object_to_json_string_ext(value, flags));
}

static void write_own(struct traced_text *out, const char *text)
{
    traced_text_append(out, str_from(text), TRUST_SERVER);
}

static void write_call(struct traced_text *out, const struct call_markup *markup, struct str name,
                       struct str arguments)
{
    write_own(out, markup->marker);
    write_own(out, markup->before_name);
    traced_text_append(out, name, TRUST_CLIENT);
    write_own(out, markup->before_arguments);
    traced_text_append(out, arguments, TRUST_CLIENT);
    write_own(out, markup->end);
    write_own(out, markup->end_marker);
}

static void write_offer(struct traced_text *out, const struct tools *tools,
                        const struct call_markup *markup)
{
    write_own(out, "You can call these functions:\n");
    for (size_t i = 0; i < json_count(tools->list); i++) {
        json_object *tool = json_object_array_get_idx(tools->list, i);
        traced_text_append(out, json_text(json_member(tool, "function")), TRUST_CLIENT);
        write_own(out, "\n");
    }
    write_own(out, "\nTo call one, write:\n");
    write_call(out, markup, STR("FUNCTION"), STR("{\"PARAMETER\": VALUE}"));
    write_own(out, "\n\n");
}

static void write_turn(struct traced_text *out, json_object *message,
                       const struct call_markup *markup)
{
    struct str role = text_of(message, "role");
    bool is_result = str_is(role, "tool");
    write_own(out, is_result ? TOOL_PROMPT_RESULT_OPEN "\n" : "");
    traced_text_append_json(out, json_member(message, "content"),
                            str_is(role, "assistant") ? TRUST_ASSISTANT : TRUST_CLIENT);
    write_own(out, is_result ? "\n" TOOL_PROMPT_RESULT_CLOSE : "");

    const json_object *calls = json_member(message, "tool_calls");
    for (size_t i = 0; i < json_count(calls); i++) {
        const json_object *function = json_member(json_object_array_get_idx(calls, i), "function");
        struct str arguments = text_of(function, "arguments");
        write_own(out, out->text.length > 0 ? "\n" : "");
        write_call(out, markup, text_of(function, "name"),
                   arguments.data ? arguments : json_text(json_member(function, "arguments")));
    }
    json_object_object_del(message, "tool_calls");
}

static bool is_result_at(const json_object *messages, size_t index)
{
    return str_is(text_of(json_object_array_get_idx(messages, index), "role"), "tool");
}

/* Some templates refuse a system turn, or two turns of one role, so no turn is added. */
json_object *tool_prompt_rewrite(json_object *messages, const struct tools *tools,
                                 enum reply_call_format calls)
{
    const struct call_markup *markup = chat_style_markup(calls);
    json_object *rewritten = json_object_new_array();
    struct traced_text text = {0};
    if (tools->callable_count > 0)
        write_offer(&text, tools, markup);
    for (size_t i = 0; i < json_count(messages); i++) {
        json_object *message = json_object_array_get_idx(messages, i);
        write_turn(&text, message, markup);
        if (is_result_at(messages, i) && is_result_at(messages, i + 1)) {
            write_own(&text, "\n");
            continue;
        }
        if (is_result_at(messages, i))
            fields_set_string(message, "role", STR("user"));
        json_object_object_add(message, "content", traced_text_to_json(&text));
        json_object_array_add(rewritten, json_object_get(message));
        traced_text_truncate(&text, 0);
    }
    traced_text_free(&text);
    return rewritten;
}
