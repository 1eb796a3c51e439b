#include "worker/generation/conversation/tool_prompt.h"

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

static void write_markup(struct traced_text *out, struct str text)
{
    traced_text_append(out, text, TRUST_SERVER);
}

static void write_clients(struct traced_text *out, struct str text)
{
    traced_text_append(out, text, TRUST_CLIENT);
}

static void write_xml(struct traced_text *out, json_object *arguments)
{
    json_object_object_foreach (arguments, key, value) {
        write_own(out, NOTATION_XML_OPEN);
        write_clients(out, str_from(key));
        write_own(out, ">\n");
        write_clients(out, json_to_str(value).data ? json_to_str(value) : json_text(value));
        write_own(out, "\n" NOTATION_XML_CLOSE "\n");
    }
}

static void write_gemma(struct traced_text *out, json_object *value)
{
    const char *before = "";
    if (json_object_is_type(value, json_type_object)) {
        write_own(out, "{");
        json_object_object_foreach (value, key, member) {
            write_own(out, before);
            write_clients(out, str_from(key));
            write_own(out, ":");
            write_gemma(out, member);
            before = ",";
        }
        write_own(out, "}");
    } else if (json_object_is_type(value, json_type_array)) {
        write_own(out, "[");
        for (size_t i = 0; i < json_count(value); i++, before = ",") {
            write_own(out, before);
            write_gemma(out, json_object_array_get_idx(value, i));
        }
        write_own(out, "]");
    } else if (json_to_str(value).data) {
        write_own(out, NOTATION_GEMMA_QUOTE);
        write_clients(out, json_to_str(value));
        write_own(out, NOTATION_GEMMA_QUOTE);
    } else {
        write_clients(out, json_text(value));
    }
}

/* `arguments` is an object, or a text that may be one. Any other text is written as it is. */
static void write_arguments(struct traced_text *out, enum notation notation, json_object *arguments)
{
    struct error unused;
    struct str text = json_to_str(arguments);
    json_object *parsed = text.data && notation != NOTATION_JSON ? json_parse(text, &unused) : NULL;
    json_object *object = parsed ? parsed : arguments;
    if (notation == NOTATION_JSON || !json_object_is_type(object, json_type_object))
        write_clients(out, text.data ? text : json_text(arguments));
    else
        (notation == NOTATION_XML ? write_xml : write_gemma)(out, object);
    json_object_put(parsed);
}

/* Writes one of a turn's `count` calls, with what stands before it. */
static void write_call(struct traced_text *out, enum reply_call_format calls, size_t index,
                       size_t count, struct str name, json_object *arguments)
{
    /* A format that is not known is enforced as Llama's, whose opener is optional. */
    bool is_bare = calls == REPLY_NO_CALLS || calls == REPLY_LLAMA;
    const struct call_format *format = &call_formats[is_bare ? REPLY_LLAMA : calls];
    if (index > 0)
        write_markup(out, format->separator);
    if (!is_bare && (index == 0 || !format->is_list))
        write_markup(out, format->opener);
    write_own(out, format->is_list && index == 0 ? "[" : "");
    write_markup(out, format->before_name);
    write_clients(out, name);
    write_markup(out, format->before_arguments);
    write_arguments(out, format->notation, arguments);
    write_markup(out, format->end);
    if (index + 1 == count || !format->is_list)
        write_markup(out, format->closer);
}

static void write_offer(struct traced_text *out, const struct tools *tools,
                        enum reply_call_format calls)
{
    write_own(out, "You can call these functions:\n");
    for (size_t i = 0; i < json_count(tools->list); i++) {
        json_object *tool = json_object_array_get_idx(tools->list, i);
        traced_text_append(out, json_text(json_member(tool, "function")), TRUST_CLIENT);
        write_own(out, "\n");
    }
    write_own(out, "\nTo call one, write:\n");
    json_object *example = json_object_new_string(call_formats[calls].notation == NOTATION_JSON
                                                      ? "{\"PARAMETER\": VALUE}"
                                                      : "{\"PARAMETER\": \"VALUE\"}");
    write_call(out, calls, 0, 1, STR("FUNCTION"), example);
    json_object_put(example);
    write_own(out, "\n\n");
}

static void write_turn(struct traced_text *out, json_object *message, enum reply_call_format format)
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
        write_own(out, i == 0 && out->text.length > 0 ? "\n" : "");
        write_call(out, format, i, json_count(calls), text_of(function, "name"),
                   json_member(function, "arguments"));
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
    json_object *rewritten = json_object_new_array();
    struct traced_text text = {0};
    if (tools->callable_count > 0)
        write_offer(&text, tools, calls);
    for (size_t i = 0; i < json_count(messages); i++) {
        json_object *message = json_object_array_get_idx(messages, i);
        write_turn(&text, message, calls);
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
