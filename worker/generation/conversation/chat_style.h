/*
 * How a model writes tool calls and reasoning, as its chat template shows or its flags say, and
 * what the template asks of a conversation.
 */
#pragma once

#include "worker/engine/settings.h"
#include "worker/text/chat_template.h"
#include "worker/text/reply.h"
#include "worker/text/tokenizer.h"

/* Every template takes a call's id of this many letters and digits; Mistral's take no other. */
#define CHAT_STYLE_ID_LENGTH 9
#define CHAT_STYLE_MAX_END_TOKENS (CALL_FORMAT_MAX_END_TOKENS + 1)

struct chat_style {
    enum reply_call_format calls; /* REPLY_NO_CALLS if the format is none that is known */
    enum reply_thinking thinking; /* after a prompt that neither opens nor closes a thought */
    enum reply_thought_format thought;
    bool thought_is_content; /* whatever a request says */
    /* These end an answer too, though a model's files may leave them out. Empty ones are none. */
    struct str end_tokens[CHAT_STYLE_MAX_END_TOKENS];
    bool shows_tools;       /* the template tells the model of `tools` */
    bool arguments_as_text; /* it takes earlier calls' arguments as JSON text, not objects */

    /* The rest follows from the template alone. */
    const char *system_for_tools; /* NULL, or a system message without which it shows no tools */
    const char *empty_answer;     /* the least that it takes as an assistant's text */
    bool needs_tool_list;         /* it fails on None, so it gets an empty list */
    bool takes_reasoning;         /* it has a place for an earlier thought */
    bool takes_thought_part;      /* it has none but a part of the type "thinking" */
    bool shows_calls;
    bool shows_calls_without_tools;
    bool shows_results;
    bool takes_text_beside_calls; /* and still shows them */
    bool takes_text_before_calls; /* in a turn of its own */
    bool takes_several_calls;     /* in one turn */
    bool refuses_long_ids;
    bool refuses_short_ids;
    bool takes_broken_arguments;   /* as text, where it would otherwise have an object */
    bool needs_answer_after_calls; /* before the user's next turn */

    bool refuses_text_and_thought; /* together, in a turn with calls */
    bool shows_text_after_results; /* and so ends the turn that the model is to go on with */
    bool drops_second_system;      /* straight after the first */
    bool drops_later_system;
    bool refuses_later_system;
};

/* Renders a few conversations and looks at the results, which holds however a template is spelled.
 */
struct chat_style chat_style_detect(const struct chat_template *chat,
                                    const struct engine_settings *settings);
/* Fails if the flags are at odds with each other, or the tokenizer lacks the format's tokens. */
bool chat_style_check(const struct chat_style *style, const struct tokenizer *tokenizer,
                      struct error *error);
/* Tells the template of a `reasoning_effort`, in the variables and words that it knows. */
void chat_style_set_effort(const struct chat_style *style, struct str effort,
                           json_object *variables);
