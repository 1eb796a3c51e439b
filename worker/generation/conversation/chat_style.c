#include "worker/generation/conversation/chat_style.h"

#include <assert.h>

/* The parts of the probes. A backtick stands for a double quote. */
#define TURN(role, content) "{`role`: `" role "`, `content`: `" content "`}"
#define QUESTION TURN("user", "Why?")
#define ANSWER "{`role`: `assistant`, `content`: `So.`, `reasoning_content`: `probe_thought`}"
#define ARGUMENTS "{`probe_key`:`v`}"
#define ARGUMENTS_TEXT "`{\\`probe_key\\`:\\`v\\`}`"
#define CALL(id, name, arguments)                                                                  \
    "{`id`: `" id "`, `type`: `function`, `function`: {`name`: `" name "`, "                       \
    "`arguments`: " arguments "}}"
#define CALLS(content, calls)                                                                      \
    "{`role`: `assistant`, `content`: `" content "`, `tool_calls`: [" calls "]}"
#define RESULT(id)                                                                                 \
    "{`role`: `tool`, `tool_call_id`: `" id "`, `name`: `probe_offered`, `content`: "              \
    "`probe_result`}"
#define ID "123456789"
#define OTHER_ID "987654321"
/* In these, %s stands for arguments in the form that the template takes. */
#define FIRST(id) CALL(id, "probe_called", "%s")
#define SECOND CALL(OTHER_ID, "probe_second", "%s")
#define EXCHANGE(id) QUESTION "," CALLS("", FIRST(id)) "," RESULT(id)
#define WITH_TEXT QUESTION "," CALLS("So.", FIRST(ID)) "," RESULT(ID)
#define AFTER_TEXT                                                                                 \
    QUESTION "," TURN("assistant", "probe_text") "," CALLS("", FIRST(ID)) "," RESULT(ID)
#define TWO_CALLS QUESTION "," CALLS("", FIRST(ID) "," SECOND) "," RESULT(ID) "," RESULT(OTHER_ID)
#define TOOLS                                                                                      \
    "`tools`: [{`type`: `function`, `function`: {`name`: `probe_offered`, `description`: `d`, "    \
    "`parameters`: {`type`: `object`, `properties`: {`p`: {`type`: `string`, "                     \
    "`description`: `d`}}, `required`: [`p`]}}}]"
#define NO_TOOLS "`tools`: null"
#define EMPTY_TOOLS "`tools`: []"

struct probe {
    const struct chat_template *chat;
    const char *system;    /* the text of a system message to begin with, or NULL */
    const char *arguments; /* JSON */
    const char *members;   /* of the request, beside its messages */
};

static json_object *make_request(const struct probe *probe, const char *turns)
{
    struct buffer text = {0};
    buffer_format(&text, "{%s, `messages`: [", probe->members);
    if (probe->system)
        buffer_format(&text, TURN("system", "%s") ",", probe->system);
    for (const char *gap; (gap = strstr(turns, "%s")); turns = gap + 2)
        buffer_format(&text, "%.*s%s", (int)(gap - turns), turns, probe->arguments);
    buffer_format(&text, "%s]}", turns);
    for (char *tick = text.data; (tick = strchr(tick, '`'));)
        *tick = '"';
    struct error unused;
    json_object *request = json_parse(buffer_str(&text), &unused);
    assert(request);
    buffer_free(&text);
    return request;
}

/* Drops white space, and turns double quotes into backticks. */
static void squeeze(struct buffer *text)
{
    size_t kept = 0;
    for (size_t i = 0; i < text->length; i++) {
        if (text->data[i] == '"')
            text->data[kept++] = '`';
        else if (!json_scan_is_space(text->data[i]))
            text->data[kept++] = text->data[i];
    }
    buffer_truncate(text, kept);
}

static bool render(struct probe probe, const char *turns, struct buffer *prompt)
{
    json_object *request = make_request(&probe, turns);
    struct chat_template_input input = {
        .messages = json_member(request, "messages"),
        .tools = json_member(request, "tools"),
        .variables = json_member(request, "variables"),
        .add_generation_prompt = true,
    };
    struct error unused;
    bool ok = chat_template_render(probe.chat, &input, prompt, &unused);
    json_object_put(request);
    return ok;
}

/* Whether the template takes these turns, and their prompt holds `part`, white space aside. */
static bool shows(struct probe probe, const char *turns, const char *part)
{
    struct buffer prompt = {0};
    bool ok = render(probe, turns, &prompt);
    squeeze(&prompt);
    ok = ok && (!part || str_find(buffer_str(&prompt), str_from(part)) != STR_NOT_FOUND);
    buffer_free(&prompt);
    return ok;
}

static bool takes(struct probe probe, const char *turns)
{
    return shows(probe, turns, NULL);
}

static bool needs_tool_list(const struct chat_template *chat, const char *system)
{
    return !takes((struct probe){chat, system, .members = NO_TOOLS}, QUESTION) &&
           takes((struct probe){chat, system, .members = EMPTY_TOOLS}, QUESTION);
}

/* Leaves `probe` with the system message that the tools need. */
static void probe_tools(struct chat_style *style, struct probe *probe)
{
    static const char *const systems[] = {NULL, "", "You can call functions."};
    for (size_t i = 0; i < COUNT_OF(systems) && !style->shows_tools; i++) {
        probe->system = systems[i];
        style->shows_tools = shows(*probe, QUESTION, "probe_offered");
    }
    style->system_for_tools = probe->system = style->shows_tools ? probe->system : NULL;
}

/* Given an object, such a template fails, leaves it out, or prints it as Python would. */
static bool wants_arguments_as_text(struct probe probe)
{
    if (shows(probe, EXCHANGE(ID), "probe_key") && !shows(probe, EXCHANGE(ID), "{'probe_key'"))
        return false;
    probe.arguments = ARGUMENTS_TEXT;
    return shows(probe, EXCHANGE(ID), ARGUMENTS);
}

static void probe_calls(struct chat_style *style, struct probe probe, struct probe without_tools)
{
    struct probe broken = probe;
    broken.arguments = "`{probe_broken`";
    without_tools.arguments = probe.arguments;
    style->shows_calls = shows(probe, EXCHANGE(ID), "probe_called");
    style->shows_calls_without_tools = shows(without_tools, EXCHANGE(ID), "probe_called");
    style->shows_results = shows(probe, EXCHANGE(ID), "probe_result");
    style->takes_text_beside_calls = shows(probe, WITH_TEXT, "probe_called");
    style->takes_text_before_calls =
        shows(probe, AFTER_TEXT, "probe_text") && shows(probe, AFTER_TEXT, "probe_called");
    style->takes_several_calls = shows(probe, TWO_CALLS, "probe_second");
    style->takes_broken_arguments = takes(broken, EXCHANGE(ID));
    if (takes(probe, EXCHANGE(ID))) {
        style->refuses_long_ids = !takes(probe, EXCHANGE("call_" ID ID));
        style->refuses_short_ids = !takes(probe, EXCHANGE("1"));
        style->needs_answer_after_calls = !takes(probe, EXCHANGE(ID) "," QUESTION);
    }
    /* Results that are written as text are a user's turn. */
    if (!style->shows_results)
        style->needs_answer_after_calls = !takes(without_tools, QUESTION "," QUESTION);
}

#define THOUGHT_AND_CALL(content)                                                                  \
    QUESTION ", {`role`: `assistant`, `content`: `" content "`, `reasoning_content`: "             \
             "`probe_thought`, `tool_calls`: [" FIRST(ID) "]}," RESULT(ID)

/* Both matter only if the text can go into the thought instead. */
static void probe_text_beside_calls(struct chat_style *style, struct probe probe)
{
    if (!shows(probe, THOUGHT_AND_CALL(""), "probe_thought"))
        return;
    style->refuses_text_and_thought =
        takes(probe, WITH_TEXT) && !takes(probe, THOUGHT_AND_CALL("So."));
    struct buffer prompt = {0};
    render(probe, WITH_TEXT, &prompt);
    struct str text = buffer_str(&prompt);
    size_t place = str_find(text, STR("So."));
    style->shows_text_after_results =
        place != STR_NOT_FOUND && str_find(text, STR("probe_result")) < place;
    buffer_free(&prompt);
}

static bool shows_both(struct probe probe, const char *turns)
{
    return shows(probe, turns, "probe_one") && shows(probe, turns, "probe_two");
}

static void probe_systems(struct chat_style *style, struct probe probe)
{
    const char *second = TURN("system", "probe_two") "," QUESTION;
    const char *later = QUESTION "," ANSWER "," TURN("system", "probe_two") "," QUESTION;
    probe.system = "probe_one";
    if (!shows(probe, QUESTION, probe.system))
        return;
    style->drops_second_system = takes(probe, second) && !shows_both(probe, second);
    style->refuses_later_system = !takes(probe, later);
    style->drops_later_system = !style->refuses_later_system && !shows_both(probe, later);
}

#define PART(type, text) "{`type`: `" type "`, `" type "`: `" text "`, `probe_member`: 1}"
#define PARTS PART("thinking", "probe_one") "," PART("text", "probe_two")

/* A template that knows nothing of parts may print the whole list. */
static bool takes_thought_part(struct probe probe)
{
    const char *turns = QUESTION ", {`role`: `assistant`, `content`: [" PARTS "]}," QUESTION;
    return shows_both(probe, turns) && !shows(probe, turns, "probe_member");
}

static const char *find_empty_answer(struct probe probe)
{
    if (takes(probe, QUESTION "," TURN("assistant", "") "," QUESTION))
        return "";
    if (takes(probe, QUESTION "," TURN("assistant", " ") "," QUESTION))
        return " ";
    return takes(probe, QUESTION "," TURN("assistant", "...") "," QUESTION) ? "..." : "";
}

/* Whether the text is anywhere in the template's own strings. */
static bool has_text(const struct chat_template *chat, struct str text)
{
    struct buffer constants = {0};
    chat_template_list_constants(chat, &constants);
    bool is_found = text.length > 0 && str_find(buffer_str(&constants), text) != STR_NOT_FOUND;
    buffer_free(&constants);
    return is_found;
}

/* Whether the template starts an earlier call as the format does. */
static bool writes_calls_as(struct probe probe, const struct call_format *format)
{
    struct buffer start = {0};
    buffer_format(&start, "%.*s%s%.*sprobe_called%.*s", STR_ARG(format->opener),
                  format->is_list ? "[" : "", STR_ARG(format->before_name),
                  STR_ARG(format->has_bare_names ? STR("") : format->before_arguments));
    squeeze(&start);
    bool is_shown = shows(probe, EXCHANGE(ID), start.data);
    buffer_free(&start);
    return is_shown;
}

static enum reply_call_format find_call_format(struct probe probe, const struct chat_style *style)
{
    if (style->thought == REPLY_HARMONY_THOUGHT)
        return REPLY_HARMONY;
    if (!style->shows_tools || shows(probe, EXCHANGE(ID), "<tool_call>{`arguments`:" ARGUMENTS))
        return REPLY_HERMES;
    for (enum reply_call_format calls = REPLY_HERMES; calls < REPLY_HARMONY; calls++) {
        if (calls != REPLY_LLAMA && writes_calls_as(probe, &call_formats[calls]))
            return calls;
    }
    /* The format is then the one that its offer asks for, or that an offer in text will. */
    if (!style->shows_calls &&
        (style->system_for_tools || shows(probe, QUESTION, "<tool_call>{`name`:")))
        return REPLY_HERMES;
    if (!style->shows_calls && has_text(probe.chat, call_formats[REPLY_GRANITE].opener))
        return REPLY_GRANITE;
    bool is_bare = shows(probe, EXCHANGE(ID), "{`name`:`probe_called`,`parameters`:") &&
                   !shows(probe, EXCHANGE(ID), "[{`name`:`probe_called`");
    return is_bare ? REPLY_LLAMA : REPLY_NO_CALLS;
}

static enum reply_call_format choose_call_format(enum reply_call_format found,
                                                 enum tool_call_parser parser)
{
    static const enum reply_call_format formats[] = {
        [TOOL_CALL_PARSER_HERMES] = REPLY_HERMES,
        [TOOL_CALL_PARSER_QWEN] = REPLY_HERMES,
        [TOOL_CALL_PARSER_QWEN25] = REPLY_HERMES,
        [TOOL_CALL_PARSER_LLAMA3_JSON] = REPLY_LLAMA,
        [TOOL_CALL_PARSER_LLAMA3] = REPLY_LLAMA,
        [TOOL_CALL_PARSER_QWEN3_CODER] = REPLY_QWEN_XML,
        [TOOL_CALL_PARSER_QWEN3_XML] = REPLY_QWEN_XML,
        [TOOL_CALL_PARSER_GEMMA4] = REPLY_GEMMA,
        [TOOL_CALL_PARSER_GRANITE] = REPLY_GRANITE,
        [TOOL_CALL_PARSER_GRANITE4] = REPLY_HERMES,
        [TOOL_CALL_PARSER_MISTRAL] = REPLY_MISTRAL_LIST,
        [TOOL_CALL_PARSER_OPENAI] = REPLY_HARMONY,
        [TOOL_CALL_PARSER_GPT_OSS] = REPLY_HARMONY,
    };
    bool is_mistrals_other = parser == TOOL_CALL_PARSER_MISTRAL && found == REPLY_MISTRAL_NAMED;
    return parser == TOOL_CALL_PARSER_AUTO || is_mistrals_other ? found : formats[parser];
}

static enum reply_thought_format find_thought_format(const struct chat_template *chat,
                                                     const struct engine_settings *settings)
{
    enum reply_thought_format found = REPLY_THOUGHT_FORMAT_COUNT - 1;
    while (found != REPLY_THINK_TAGS && !has_text(chat, thought_formats[found].sign))
        found--;
    switch (settings->reasoning_parser) {
    case REASONING_PARSER_AUTO:
    case REASONING_PARSER_NONE:
        return choose_call_format(REPLY_NO_CALLS, settings->tool_call_parser) == REPLY_HARMONY
                   ? REPLY_HARMONY_THOUGHT
                   : found;
    case REASONING_PARSER_GEMMA4:
        return REPLY_GEMMA_THOUGHT;
    case REASONING_PARSER_GRANITE:
        return found == REPLY_GRANITE_TAGS ? found : REPLY_GRANITE_PHRASES;
    case REASONING_PARSER_MISTRAL:
        return REPLY_MISTRAL_THOUGHT;
    case REASONING_PARSER_OPENAI_GPTOSS:
    case REASONING_PARSER_GPT_OSS:
        return REPLY_HARMONY_THOUGHT;
    default:
        return REPLY_THINK_TAGS;
    }
}

static enum reply_thinking find_thinking(struct probe probe, enum reply_thought_format thought,
                                         enum reasoning_parser parser)
{
    /* Harmony's messages must be told apart whatever becomes of the thought. */
    if (parser == REASONING_PARSER_NONE && thought != REPLY_HARMONY_THOUGHT)
        return REPLY_NO_THINKING;
    if (parser >= REASONING_PARSER_QWEN3_THINKING &&
        parser <= REASONING_PARSER_DEEPSEEK_R1_HYPHENATED)
        return REPLY_IS_THINKING;
    struct probe told_not_to = probe;
    told_not_to.members = "`variables`: {`enable_thinking`: false}";
    bool thinks = parser != REASONING_PARSER_AUTO || thought != REPLY_THINK_TAGS ||
                  chat_template_mentions(probe.chat, "</think>") ||
                  shows(probe, QUESTION, "<think>") || shows(told_not_to, QUESTION, "</think>");
    return thinks ? REPLY_MAY_THINK : REPLY_NO_THINKING;
}

static void find_end_tokens(struct chat_style *style, const struct chat_template *chat)
{
    static const char *const gemmas[] = {"<end_of_turn>", "<turn|>"};
    const struct call_format *calls = &call_formats[style->calls];
    memcpy(style->end_tokens, calls->end_tokens, sizeof(calls->end_tokens));
    for (size_t i = 0; i < COUNT_OF(gemmas); i++) {
        if (has_text(chat, str_from(gemmas[i])))
            style->end_tokens[COUNT_OF(calls->end_tokens)] = str_from(gemmas[i]);
    }
}

struct chat_style chat_style_detect(const struct chat_template *chat,
                                    const struct engine_settings *settings)
{
    struct chat_style style = {
        .needs_tool_list = needs_tool_list(chat, NULL) || needs_tool_list(chat, "Be brief."),
    };
    struct probe plain = {chat, .members = style.needs_tool_list ? EMPTY_TOOLS : NO_TOOLS};
    style.thought = find_thought_format(chat, settings);
    style.thinking = find_thinking(plain, style.thought, settings->reasoning_parser);
    style.thought_is_content =
        style.thinking != REPLY_NO_THINKING && settings->reasoning_parser == REASONING_PARSER_NONE;
    style.takes_reasoning = shows(plain, QUESTION "," ANSWER, "probe_thought") ||
                            chat_template_mentions(chat, "</think>") ||
                            style.thought == REPLY_GEMMA_THOUGHT ||
                            style.thought == REPLY_HARMONY_THOUGHT;
    style.takes_thought_part = !style.takes_reasoning && takes_thought_part(plain);
    style.empty_answer = find_empty_answer(plain);

    struct probe with_tools = {chat, .arguments = ARGUMENTS, .members = TOOLS};
    probe_tools(&style, &with_tools);
    style.arguments_as_text = wants_arguments_as_text(with_tools);
    if (style.arguments_as_text)
        with_tools.arguments = ARGUMENTS_TEXT;
    probe_calls(&style, with_tools, plain);
    probe_text_beside_calls(&style, with_tools);
    probe_systems(&style, plain);
    style.calls =
        choose_call_format(find_call_format(with_tools, &style), settings->tool_call_parser);
    find_end_tokens(&style, chat);
    return style;
}

bool chat_style_check(const struct chat_style *style, const struct tokenizer *tokenizer,
                      struct error *error)
{
    static const char *const tokens[] = {HARMONY_START, HARMONY_CHANNEL, HARMONY_MESSAGE,
                                         HARMONY_END};
    bool is_harmony = style->thought == REPLY_HARMONY_THOUGHT;
    if (is_harmony != (style->calls == REPLY_HARMONY))
        return error_set(error,
                         "Harmony is a format for both calls and reasoning, so "
                         "--tool-call-parser and --reasoning-parser cannot give it only one");
    for (size_t i = 0; is_harmony && i < COUNT_OF(tokens); i++) {
        if (!tokenizer_is_special(tokenizer, tokenizer_find(tokenizer, str_from(tokens[i]))))
            return error_set(error,
                             "the chat template or the flags ask for the Harmony format, and "
                             "the tokenizer has no special token %s",
                             tokens[i]);
    }
    return true;
}

static void supply_switch(json_object *variables, const char *name, bool is_on)
{
    if (name && !json_member(variables, name))
        json_object_object_add(variables, name, json_object_new_boolean(is_on));
}

void chat_style_set_effort(const struct chat_style *style, struct str effort,
                           json_object *variables)
{
    bool thinks = !str_is(effort, "none");
    /* gpt-oss knows three levels, and its template would pass on any other word. */
    if (style->thought == REPLY_HARMONY_THOUGHT && (!thinks || str_is(effort, "minimal")))
        effort = STR("low");
    if (style->thought == REPLY_HARMONY_THOUGHT &&
        (str_is(effort, "xhigh") || str_is(effort, "max")))
        effort = STR("high");
    json_object_object_add(variables, "reasoning_effort",
                           json_object_new_string_len(effort.data, (int)effort.length));
    supply_switch(variables, "enable_thinking", thinks);
    supply_switch(variables, thought_formats[style->thought].variable, thinks);
}
