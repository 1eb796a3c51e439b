#include "worker/generation/conversation/fit.h"

#include "worker/generation/conversation/fit_system.h"
#include "worker/generation/conversation/fit_tools.h"
#include "worker/generation/conversation/fit_turns.h"
#include "worker/generation/conversation/tool_prompt.h"

/* Hands a new value over to the request. */
static json_object *keep(const struct fields *fields, const char *name, json_object *value)
{
    json_object_object_add(fields->object, name, value);
    return value;
}

static void pass_no_tools(const struct chat_style *style, const struct fields *fields,
                          struct chat_template_input *input)
{
    input->tools = style->needs_tool_list ? keep(fields, "tools", json_object_new_array()) : NULL;
}

/* Calls and results become the text of ordinary turns, after an offer of any `offered` tools. */
static void write_as_text(const struct chat_style *style, const struct fields *fields,
                          const struct tools *offered, struct chat_template_input *input)
{
    input->messages =
        keep(fields, "messages", tool_prompt_rewrite(input->messages, offered, style->calls));
}

/* The same for the calls alone. */
static void write_calls_as_text(const struct chat_style *style, const json_object *messages)
{
    for (size_t i = 0; i < json_count(messages); i++) {
        json_object *message = json_object_array_get_idx(messages, i);
        if (!json_member(message, "tool_calls"))
            continue;
        json_object *turn = json_object_new_array_ext(1);
        json_object_array_add(turn, json_object_get(message));
        json_object_put(tool_prompt_rewrite(turn, &(struct tools){0}, style->calls));
        json_object_put(turn);
    }
}

static bool merge_systems(const struct fields *fields, struct chat_template_input *input)
{
    json_object *merged = fit_system_merge(input);
    if (merged)
        input->messages = keep(fields, "messages", merged);
    return merged;
}

/* Without its calls, the template would not tell the model how to write one. */
static bool takes_tools(const struct chat_style *style, const json_object *messages)
{
    return style->shows_tools &&
           (!style->system_for_tools || style->shows_calls || fit_turns_has_system(messages));
}

void fit_conversation(const struct chat_style *style, const struct fields *fields,
                      const struct tools *tools, struct chat_template_input *input)
{
    if (fit_system_would_be_lost(style, input->messages))
        merge_systems(fields, input);
    bool tools_as_text = tools->list && !takes_tools(style, input->messages);
    if (tools->callable_count > 0 && !tools_as_text)
        input->tools = tools->list;
    else
        pass_no_tools(style, fields, input);

    bool shows_calls =
        json_count(input->tools) > 0 ? style->shows_calls : style->shows_calls_without_tools;
    bool calls_as_text = !shows_calls && fit_turns_has_calls(input->messages);
    bool would_lose_text = !style->takes_text_beside_calls && !style->takes_text_before_calls &&
                           fit_turns_has_text_beside_calls(input->messages);
    /* A template that knows nothing of tools gets a chat without them as it came. */
    bool knows_tools = style->shows_tools || style->shows_calls;
    if (tools_as_text)
        write_as_text(style, fields, tools, input);
    else if (calls_as_text && style->shows_tools && style->shows_results)
        write_calls_as_text(style, input->messages);
    else if (knows_tools && (calls_as_text || would_lose_text))
        write_as_text(style, fields, &(struct tools){0}, input);
    input->messages = keep(fields, "messages", fit_turns(style, input));
}

bool fit_further(const struct chat_style *style, const struct fields *fields,
                 const struct tools *tools, struct chat_template_input *input)
{
    if (style->refuses_later_system && merge_systems(fields, input)) {
        /* The turns on either side of a system message have become neighbours. */
        input->messages = keep(fields, "messages", fit_turns(style, input));
        return true;
    }
    json_object *completed = input->tools == tools->list ? fit_tools_complete(tools->list) : NULL;
    if (completed)
        input->tools = keep(fields, "tools", completed);
    if (fit_turns_name_results(input->messages) || completed)
        return true;
    json_object *spelled = fit_tools_spell_defaults(input->tools);
    if (spelled) {
        input->tools = keep(fields, "tools", spelled);
        return true;
    }
    if (fit_turns_has_calls(input->messages)) {
        write_as_text(style, fields, &(struct tools){0}, input);
        return true;
    }
    if (json_count(input->tools) == 0)
        return false;
    pass_no_tools(style, fields, input);
    write_as_text(style, fields, tools, input);
    return true;
}
