#include "worker/generation/conversation/messages.h"

#include <stdio.h>

#include "worker/generation/conversation/content.h"

/* The API carries a call's arguments as JSON text; most templates expect the object. */
static void normalize_arguments(json_object *function, bool as_text)
{
    json_object *arguments = json_member(function, "arguments");
    struct str text = json_to_str(arguments);
    if (!arguments || (text.data && str_trim(text).length == 0))
        text = STR("{}");
    else if (!text.data && as_text)
        text = str_from(json_object_to_json_string_ext(arguments, JSON_C_TO_STRING_NOSLASHESCAPE));

    struct error unused;
    json_object *parsed = text.data && !as_text ? json_parse(text, &unused) : NULL;
    if (parsed)
        json_object_object_add(function, "arguments", parsed);
    else if (text.data)
        fields_set_string(function, "arguments", text);
}

static bool normalize_tool_calls(const struct served_model *model, const struct fields *message,
                                 size_t *json_cost)
{
    json_object *calls = NULL;
    if (!fields_typed(message, "tool_calls", json_type_array, &calls))
        return false;
    for (size_t i = 0; i < json_count(calls); i++) {
        json_object *function = json_member(json_object_array_get_idx(calls, i), "function");
        *json_cost += fields_json_cost(json_to_str(json_member(function, "arguments")));
        if (*json_cost > FIELDS_MAX_JSON_COST)
            return fields_refuse(message, "tool_calls", "have too many parts in their arguments");
        if (!json_to_str(json_member(function, "name")).data)
            return fields_refuse(message, "tool_calls",
                                 "must each have a function with a name, and element %zu has not",
                                 i);
        normalize_arguments(function, model->style.arguments_as_text);
    }
    if (json_count(calls) == 0)
        json_object_object_del(message->object, "tool_calls");
    return true;
}

/* Rewrites a message, in place, into the shape that templates are written for. */
static bool normalize_message(const struct served_model *model, const struct fields *message)
{
    struct str role = json_to_str(json_member(message->object, "role"));
    bool is_usual = str_is(role, "assistant") || str_is(role, "system") || str_is(role, "user") ||
                    str_is(role, "tool") || str_is(role, "function");
    if (!is_usual && !(role.length > 0 && chat_template_mentions(model->chat, role.data))) {
        if (!str_is(role, "developer"))
            return fields_refuse(message, "role",
                                 "must be system, developer, user, assistant or tool");
        fields_set_string(message->object, "role", STR("system"));
    }
    return content_flatten(&model->style, message);
}

/* As in vLLM, the template is told the effort, and whether to think at all. */
static bool read_effort(const struct served_model *model, const struct fields *fields,
                        json_object *variables)
{
    static const char *const efforts[] = {"none", "minimal", "low", "medium",
                                          "high", "xhigh",   "max"};
    json_object *effort = json_member(fields->object, "reasoning_effort");
    if (!effort)
        return true;
    size_t level = 0;
    while (level < COUNT_OF(efforts) && !str_is(json_to_str(effort), efforts[level]))
        level++;
    if (level == COUNT_OF(efforts))
        return fields_refuse(fields, "reasoning_effort",
                             "must be none, minimal, low, medium, high, xhigh or max");
    chat_style_set_effort(&model->style, json_to_str(effort), variables);
    return true;
}

static bool read_variables(const struct served_model *model, const struct fields *fields,
                           struct chat_template_input *input)
{
    json_object *documents = NULL;
    if (!json_member(fields->object, "chat_template_kwargs"))
        json_object_object_add(fields->object, "chat_template_kwargs", json_object_new_object());
    if (!fields_typed(fields, "chat_template_kwargs", json_type_object, &input->variables) ||
        !fields_typed(fields, "documents", json_type_array, &documents))
        return false;
    if (documents)
        json_object_object_add(input->variables, "documents", json_object_get(documents));
    return read_effort(model, fields, input->variables);
}

bool messages_read(const struct served_model *model, const struct fields *fields,
                   struct chat_template_input *input)
{
    if (!fields_typed(fields, "messages", json_type_array, &input->messages))
        return false;
    if (json_count(input->messages) == 0)
        return fields_refuse(fields, "messages", "must hold at least one message");
    size_t json_cost = 0;
    for (size_t i = 0; i < json_count(input->messages); i++) {
        char prefix[48];
        snprintf(prefix, sizeof(prefix), "messages[%zu].", i);
        struct fields message = {json_object_array_get_idx(input->messages, i), prefix,
                                 fields->problem};
        if (!json_object_is_type(message.object, json_type_object))
            return fields_refuse(fields, "messages",
                                 "must hold objects, and element %zu is not one", i);
        if (!normalize_message(model, &message) ||
            !normalize_tool_calls(model, &message, &json_cost))
            return false;
    }

    if (!fields_bool(fields, "continue_final_message", &input->continue_final_message))
        return false;
    input->add_generation_prompt = !input->continue_final_message;
    if (!fields_bool(fields, "add_generation_prompt", &input->add_generation_prompt))
        return false;
    if (input->add_generation_prompt && input->continue_final_message)
        return fields_refuse(fields, "continue_final_message",
                             "cannot be combined with add_generation_prompt");
    return read_variables(model, fields, input);
}
