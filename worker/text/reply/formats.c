#include "worker/text/reply/formats.h"

/* STR() is no constant. */
#define TEXT(literal)                                                                              \
    {                                                                                              \
        "" literal, sizeof(literal) - 1                                                            \
    }

#define JSON_LIST                                                                                  \
    .before_name = TEXT("{\"name\": \""), .before_arguments = TEXT("\", \"arguments\": "),         \
    .end = TEXT("}"), .closer = TEXT("]"), .separator = TEXT(", "), .is_list = true

/* clang-format off */
const struct call_format call_formats[REPLY_CALL_FORMAT_COUNT] = {
    [REPLY_HERMES] = {
        .opener = TEXT("<tool_call>"),
        .before_name = TEXT("\n{\"name\": \""),
        .before_arguments = TEXT("\", \"arguments\": "),
        .end = TEXT("}\n"),
        .closer = TEXT("</tool_call>"),
        .separator = TEXT("\n"),
        .read = call_read_json,
    },
    /* A call that starts the answer needs no opener. */
    [REPLY_LLAMA] = {
        .opener = TEXT("<|python_tag|>"),
        .before_name = TEXT("{\"name\": \""),
        .before_arguments = TEXT("\", \"parameters\": "),
        .end = TEXT("}"),
        .separator = TEXT("\n"),
        .read = call_read_json,
    },
    /* Qwen3-Coder is apt to leave the opener out. */
    [REPLY_QWEN_XML] = {
        .opener = TEXT("<tool_call>"),
        .before_name = TEXT("\n<function="),
        .before_arguments = TEXT(">\n"),
        .end = TEXT("</function>\n"),
        .closer = TEXT("</tool_call>"),
        .separator = TEXT("\n"),
        .notation = NOTATION_XML,
        .read = call_read_xml,
        .other_opener = TEXT("<function="),
        .other_opens_name = true,
        .has_bare_names = true,
    },
    [REPLY_GEMMA] = {
        .opener = TEXT("<|tool_call>"),
        .before_name = TEXT("call:"),
        .closer = TEXT("<tool_call|>"),
        .notation = NOTATION_GEMMA,
        .read = call_read_gemma,
        .inner_markers = {TEXT(NOTATION_GEMMA_QUOTE)},
        .end_tokens = {TEXT("<|tool_response>")},
        .has_bare_names = true,
    },
    /* Granite 3.1 is told to write the first opener, and writes the second. */
    [REPLY_GRANITE] = {
        .opener = TEXT("<|tool_call|>"),
        JSON_LIST,
        .read = call_read_json,
        .other_opener = TEXT("<tool_call>"),
    },
    [REPLY_MISTRAL_LIST] = {
        .opener = TEXT("[TOOL_CALLS]"),
        JSON_LIST,
        .read = call_read_mistral,
        .inner_markers = {TEXT("[ARGS]"), TEXT("[CALL_ID]")},
        .has_short_ids = true,
    },
    [REPLY_MISTRAL_NAMED] = {
        .opener = TEXT("[TOOL_CALLS]"),
        .before_arguments = TEXT("[ARGS]"),
        .read = call_read_mistral,
        .inner_markers = {TEXT("[ARGS]"), TEXT("[CALL_ID]")},
        .has_bare_names = true,
        .has_short_ids = true,
    },
    /* This is how a call is shown in text. A reply has the name in a message's header. */
    [REPLY_HARMONY] = {
        .before_name = TEXT("to=" HARMONY_NAMESPACE),
        .before_arguments = TEXT(" "),
        .separator = TEXT("\n"),
        .read = call_read_arguments,
        .end_tokens = {TEXT(HARMONY_CALL), TEXT(HARMONY_RETURN)},
        .has_bare_names = true,
    },
};

const struct thought_format thought_formats[REPLY_THOUGHT_FORMAT_COUNT] = {
    [REPLY_THINK_TAGS] = {
        .opener = TEXT("<think>"),
        .closer = TEXT("</think>"),
        .gaps = "\n",
    },
    [REPLY_MISTRAL_THOUGHT] = {
        .opener = TEXT("[THINK]"),
        .closer = TEXT("[/THINK]"),
        .gaps = "\n",
        .sign = TEXT("[/THINK]"),
    },
    [REPLY_GEMMA_THOUGHT] = {
        .opener = TEXT("<|channel>"),
        .label = TEXT("thought"),
        .closer = TEXT("<channel|>"),
        .gaps = "\n",
        .sign = TEXT("<channel|>"),
        .may_reopen = true,
    },
    [REPLY_GRANITE_PHRASES] = {
        .opener = TEXT("Here is my thought process:"),
        .closer = TEXT("Here is my response:"),
        .other_opener = TEXT("Here's my thought process:"),
        .other_closer = TEXT("Here's my response:"),
        .gaps = "\n ",
        .sign = TEXT("Here is my response:"),
        .variable = "thinking",
    },
    [REPLY_GRANITE_TAGS] = {
        .opener = TEXT("<think>"),
        .closer = TEXT("</think>"),
        .answer_opener = TEXT("<response>"),
        .answer_closer = TEXT("</response>"),
        .gaps = "\n",
        .sign = TEXT("<response></response>"),
        .variable = "thinking",
    },
    [REPLY_HARMONY_THOUGHT] = {
        .gaps = "",
        .sign = TEXT(HARMONY_CHANNEL "final" HARMONY_MESSAGE),
    },
};
/* clang-format on */

static bool is_among(struct str text, const struct str *markers, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (text.length > 0 && str_equal(text, markers[i]))
            return true;
    }
    return false;
}

bool call_format_has_marker(const struct call_format *format, struct str text)
{
    const struct str markers[] = {format->opener, format->other_opener, format->closer,
                                  format->inner_markers[0], format->inner_markers[1]};
    return is_among(text, markers, COUNT_OF(markers));
}

bool thought_format_has_marker(const struct thought_format *format, struct str text)
{
    const struct str markers[] = {format->opener, format->closer, format->answer_opener,
                                  format->answer_closer};
    return is_among(text, markers, COUNT_OF(markers));
}
