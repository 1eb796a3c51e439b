#include "worker/generation/conversation/chat_markup.h"

#include <utf8proc.h>

#include "common/base/memory.h"
#include "common/base/utf8.h"
#include "worker/generation/conversation/tool_prompt.h"

#define SAYS(role, text) "{\"role\": \"" role "\", \"content\": \"" text "\"}"
#define TURN(role) SAYS(role, "x")
#define EXCHANGE TURN("user") ", " TURN("assistant")
/* The id has the nine characters that Mistral's templates insist on. */
#define CALL(arguments)                                                                            \
    TURN("user")                                                                                   \
    ", {\"role\": \"assistant\", \"content\": \"\", \"reasoning_content\": \"x\", "                \
    "\"tool_calls\": [{\"id\": \"123456789\", \"type\": \"function\", \"function\": "              \
    "{\"name\": \"f\", \"arguments\": " arguments "}}]}"
#define RESULT                                                                                     \
    "{\"role\": \"tool\", \"tool_call_id\": \"123456789\", \"name\": \"f\", \"content\": \"x\"}"
#define WITH_CALL(style, before, after)                                                            \
    ((style)->arguments_as_text ? "[" before CALL("\"{\\\"x\\\": \\\"x\\\"}\"") after "]"          \
                                : "[" before CALL("{\"x\": \"x\"}") after "]")
#define TOOLS                                                                                      \
    "[{\"type\": \"function\", \"function\": {\"name\": \"f\", \"description\": \"x\", "           \
    "\"parameters\": {\"type\": \"object\", \"properties\": {}, \"required\": []}}}]"
#define FIRST_WORD "probe_first"
#define LAST_WORD "probe_last"

/* Texts in which to look for a token. What the template did not write is blanked out. */
struct evidence {
    struct buffer markup; /* the template's constants, prompts with tools, and Lockstep's own */
    struct buffer turns;  /* conversations with every role, but with no thought and no call */
    struct buffer call;   /* one that ends with an assistant's thought and call */
    struct buffer joints; /* what stands between the texts of a user and an assistant */
};

struct probe {
    const char *messages; /* JSON */
    const char *tools;    /* JSON, or NULL for none */
    bool opens_answer;
};

static bool render(const struct served_model *model, struct probe probe, struct traced_text *prompt)
{
    struct error unused;
    const char *tools = !probe.tools && model->style.needs_tool_list ? "[]" : probe.tools;
    struct chat_template_input input = {
        .messages = json_parse(str_from(probe.messages), &unused),
        .tools = tools ? json_parse(str_from(tools), &unused) : NULL,
        .add_generation_prompt = probe.opens_answer,
    };
    bool ok = chat_template_trace(model->chat, &input, prompt, &unused);
    json_object_put(input.messages);
    json_object_put(input.tools);
    return ok;
}

/* A rendering shows the tokens that are put together from parts. One that fails shows nothing. */
static bool add_rendering(const struct served_model *model, struct probe probe, struct buffer *out)
{
    struct traced_text prompt = {0};
    bool ok = render(model, probe, &prompt);
    buffer_append_byte(out, '\0');
    for (size_t i = 0; i < prompt.text.length; i++)
        buffer_append_byte(out,
                           (char)(prompt.trust.data[i] == TRUST_SERVER ? prompt.text.data[i] : 0));
    traced_text_free(&prompt);
    return ok;
}

static void add_joints(const struct served_model *model, struct buffer *out)
{
    const char *messages =
        "[" SAYS("user", FIRST_WORD) ", " TURN("assistant") ", " SAYS("user", LAST_WORD) "]";
    struct traced_text prompt = {0};
    render(model, (struct probe){.messages = messages}, &prompt);
    struct str text = buffer_str(&prompt.text);
    size_t first = str_find(text, STR(FIRST_WORD));
    size_t last = str_find(text, STR(LAST_WORD));
    if (first < last && last != STR_NOT_FOUND)
        buffer_append(out, str_skip(str_take(text, last), first + strlen(FIRST_WORD)));
    traced_text_free(&prompt);
}

static void gather(const struct served_model *model, struct evidence *evidence)
{
    static const char *const others[] = {
        "[" EXCHANGE "]",
        "[" TURN("system") ", " TURN("user") "]",
        "[" TURN("developer") ", " TURN("user") "]",
        "[" EXCHANGE ", " TURN("function") "]",
        "[" EXCHANGE ", " RESULT "]",
    };
    const struct chat_style *style = &model->style;
    for (size_t i = 0; i < COUNT_OF(others); i++)
        add_rendering(model, (struct probe){.messages = others[i]}, &evidence->turns);
    if (add_rendering(model, (struct probe){.messages = "[" EXCHANGE ", " TURN("user") "]"},
                      &evidence->turns))
        add_rendering(model, (struct probe){.messages = WITH_CALL(style, "", "")}, &evidence->call);
    add_joints(model, &evidence->joints);

    const struct probe rest[] = {
        {"[" TURN("user") "]", NULL, true},
        {WITH_CALL(style, "", ", " RESULT), TOOLS, true},
        {WITH_CALL(style, TURN("system") ", ", ", " RESULT), TOOLS, true},
    };
    chat_template_list_constants(model->chat, &evidence->markup);
    for (size_t i = 0; i < COUNT_OF(rest); i++)
        add_rendering(model, rest[i], &evidence->markup);
    buffer_append(&evidence->markup, STR(" " TOOL_PROMPT_RESULT_OPEN " " TOOL_PROMPT_RESULT_CLOSE));
}

static bool is_bracket_or_symbol(int32_t code_point)
{
    if (code_point < 0x80)
        return code_point > 0 && strchr("<>[]|#", code_point);
    utf8proc_category_t category = utf8proc_category(code_point);
    return category == UTF8PROC_CATEGORY_PS || category == UTF8PROC_CATEGORY_PE ||
           category == UTF8PROC_CATEGORY_SM || category == UTF8PROC_CATEGORY_SO;
}

/*
 * Templates also hold prose and JSON, so an added word, run of spaces or piece of punctuation may
 * turn up in one by chance. Markup looks like <tag>, [TAG], "### Answer", "USER:" or "END_TURN".
 */
static bool looks_like_markup(struct str token)
{
    token = str_trim(token);
    if (token.length > 2 && token.data[0] == '<' && token.data[token.length - 1] == '>')
        return true;
    bool has_letter = false;
    bool is_capitals = true;
    bool has_symbol = false;
    for (struct str rest = token; rest.length > 0;) {
        int32_t code_point;
        rest = str_skip(rest, utf8_decode(rest, &code_point));
        utf8proc_category_t category = utf8proc_category(code_point);
        bool is_letter = category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LO;
        has_letter |= is_letter;
        is_capitals &= !is_letter || category == UTF8PROC_CATEGORY_LU;
        has_symbol |= is_bracket_or_symbol(code_point);
    }
    bool has_joint = str_ends_with(token, STR(":")) || str_find(token, STR("_")) != STR_NOT_FOUND;
    return has_letter && (has_symbol || (is_capitals && has_joint));
}

/* A word, or one piece of punctuation. Anything else that stands between turns is markup. */
static bool is_plain(struct str token)
{
    token = str_trim(token);
    for (struct str rest = token; rest.length > 0;) {
        int32_t code_point;
        size_t length = utf8_decode(rest, &code_point);
        utf8proc_category_t category = utf8proc_category(code_point);
        bool is_punctuation = code_point < 0x80 || (category >= UTF8PROC_CATEGORY_PC &&
                                                    category <= UTF8PROC_CATEGORY_PO);
        if (category < UTF8PROC_CATEGORY_LU || category > UTF8PROC_CATEGORY_NO)
            return is_punctuation && length == token.length;
        rest = str_skip(rest, length);
    }
    return true;
}

static bool holds(const struct buffer *text, struct str token)
{
    return str_find(buffer_str(text), token) != STR_NOT_FOUND;
}

static bool ends_answer(const struct served_model *model, int32_t id)
{
    for (uint32_t i = 0; i < model->eos_count; i++) {
        if (model->eos_tokens[i] == id)
            return true;
    }
    return false;
}

/* Whether Lockstep reads it in this model's answers. */
static bool is_own_marker(const struct chat_style *style, struct str token)
{
    struct reply_syntax syntax = {
        .thinking = style->thinking, .thought = style->thought, .calls = style->calls};
    return reply_syntax_has_marker(&syntax, token);
}

/*
 * The markers of any format for thoughts and calls, which templates also write in a system turn,
 * and whatever else only a thought or call brings.
 */
static bool is_assistants(const struct evidence *evidence, struct str token)
{
    for (size_t i = 0; i < COUNT_OF(call_formats); i++) {
        if (call_format_has_marker(&call_formats[i], token))
            return true;
    }
    for (size_t i = 0; i < COUNT_OF(thought_formats); i++) {
        if (thought_format_has_marker(&thought_formats[i], token))
            return true;
    }
    bool ends_turn = str_ends_with(str_trim(buffer_str(&evidence->call)), str_trim(token));
    return holds(&evidence->call, token) && !holds(&evidence->turns, token) && !ends_turn;
}

static enum text_trust trust_needed(const struct served_model *model,
                                    const struct evidence *evidence, int32_t id)
{
    struct str token = tokenizer_added_content(model->tokenizer, id);
    if (str_trim(token).length == 0)
        return TRUST_CLIENT;
    if (ends_answer(model, id))
        return TRUST_SERVER;
    bool is_markup = tokenizer_is_special(model->tokenizer, id) ||
                     chat_template_names_token(model->chat, token) ||
                     (!is_plain(token) && holds(&evidence->joints, token)) ||
                     (looks_like_markup(token) &&
                      (is_own_marker(&model->style, token) || holds(&evidence->markup, token) ||
                       holds(&evidence->turns, token) || holds(&evidence->call, token)));
    if (!is_markup)
        return TRUST_CLIENT;
    return is_assistants(evidence, token) ? TRUST_ASSISTANT : TRUST_SERVER;
}

char *chat_markup_find(const struct served_model *model)
{
    struct evidence evidence = {0};
    gather(model, &evidence);
    uint32_t size = tokenizer_size(model->tokenizer);
    char *needs = memory_alloc(size, 1);
    for (uint32_t id = 0; id < size; id++)
        needs[id] = (char)trust_needed(model, &evidence, (int32_t)id);
    buffer_free(&evidence.markup);
    buffer_free(&evidence.turns);
    buffer_free(&evidence.call);
    buffer_free(&evidence.joints);
    return needs;
}
