/*
 * SGLang streams no token ids in a chat, so a chat goes on from its text: that becomes a last
 * message, which SGLang tokenises and appends to the prompt. Its parser has taken the markers of a
 * thought out of the text, and they must be put back.
 *
 * A text can be spelled in tokens in several ways. The count of tokens tells whether SGLang will
 * spell it as the model did, which matters to an answer that must come out as it would have.
 */
#include "common/base/json.h"
#include "common/base/utf8.h"
#include "router/engines/question.h"
#include "router/engines/sglang.h"
#include "router/request/skim.h"

/* Enough for a marker and the white space after it, even at one token for each byte. */
#define PROMPT_END_TOKENS 16

/* In order. A chat that can have no thought needs only the last two. */
enum stage {
    TOKENIZE_PROMPT,
    READ_PROMPT_END,
    TOKENIZE_TEXT,
    PLACE_SEAM,
};

bool foreign_sglang_separates(const struct foreign_request *request, uint32_t abilities)
{
    struct str wish = router_skim_field(str_trim(request->body), STR("separate_reasoning"));
    return (abilities & SGLANG_PARSES_THOUGHTS) && !str_is(wish, "false");
}

bool foreign_sglang_binds_calls(const struct foreign_request *request)
{
    if (!request->has_tools)
        return false;
    struct str body = router_skim_object(request->body);
    struct str choice = router_skim_member(body, STR("tool_choice"));
    bool binds = choice.length > 0 && !router_skim_is(choice, STR("auto"));
    struct str tools = router_skim_inside(router_skim_member(body, STR("tools")), '[');
    for (struct str tool; (tool = router_skim_value(&tools)).length > 0;) {
        struct str function = router_skim_field(tool, STR("function"));
        binds |= str_is(router_skim_field(function, STR("strict")), "true");
    }
    return binds;
}

static enum foreign_study ask_prompt(const struct foreign_request *request,
                                     struct foreign_question *question)
{
    /* A chat ignores the last two, and /tokenize does not. */
    static const char *const dropped[] = {"stream", "stream_options", "prompt",
                                          "add_generation_prompt"};
    struct foreign_edit edit = {0};
    for (size_t i = 0; i < COUNT_OF(dropped); i++)
        foreign_edit_drop(&edit, dropped[i]);
    question->path = "/tokenize";
    buffer_append(&question->body, foreign_edit_apply(&edit, request->body, &question->body));
    foreign_edit_free(&edit);
    return FOREIGN_ASK;
}

static enum foreign_study ask_prompt_end(const struct foreign_request *request,
                                         struct foreign_question *question)
{
    struct foreign_ids ids = {0};
    bool has_ids =
        foreign_ids_read(&ids, foreign_question_member(question, STR("tokens"))) && ids.count > 0;
    foreign_question_open(question, "/detokenize", request->model);
    buffer_append(&question->body, STR("\"skip_special_tokens\":false,\"tokens\":["));
    foreign_ids_write(&question->body, &ids, ids.count - MIN_OF(ids.count, PROMPT_END_TOKENS),
                      ids.count);
    buffer_append(&question->body, STR("]}"));
    foreign_ids_free(&ids);
    return has_ids ? FOREIGN_ASK : FOREIGN_UNCLEAR;
}

/* Writes what the model wrote before its content into the seam's notes. */
static bool restore_thought(struct foreign_seam *seam, const struct foreign_question *question)
{
    const struct foreign_choice *choice = seam->choice;
    struct buffer storage = {0};
    struct str end = router_skim_string(foreign_question_member(question, STR("text")), &storage);
    bool is_known = end.data != NULL;
    bool is_opened = is_known && str_ends_with(str_trim(end), STR(SGLANG_THOUGHT_START));
    buffer_free(&storage);
    if (!is_opened && choice->texts[FOREIGN_THOUGHT].length + choice->shown.thought_tokens == 0)
        return is_known;
    buffer_append(&seam->notes, is_opened ? STR("") : STR(SGLANG_THOUGHT_START));
    buffer_append(&seam->notes, buffer_str(&choice->texts[FOREIGN_THOUGHT]));
    if (choice->texts[FOREIGN_CONTENT].length == 0)
        return is_known;
    buffer_append(&seam->notes, STR(SGLANG_THOUGHT_END));
    /* A grammar starts at the thought's end, and would wait for that in vain. */
    return is_known && !foreign_sglang_binds_calls(seam->request);
}

static bool is_ideograph(int32_t code_point)
{
    return (code_point >= 0x3400 && code_point <= 0x9FFF) ||
           (code_point >= 0xF900 && code_point <= 0xFAFF) ||
           (code_point >= 0x20000 && code_point <= 0x2FA1F);
}

/*
 * A token can end inside a character. SGLang then sends its text as far as a space or an ideograph.
 * Returns how many bytes of those end the shown text, since a token may go on after any of them.
 */
static size_t measure_doubt(const struct foreign_choice *choice)
{
    struct str text = buffer_str(&choice->texts[choice->shown.channel]);
    size_t start = text.length;
    for (size_t at = start; at-- > 0;) {
        if (((unsigned char)text.data[at] & 0xC0) == 0x80)
            continue;
        int32_t code_point = 0;
        utf8_decode(str_skip(text, at), &code_point);
        if (code_point != ' ' && !is_ideograph(code_point))
            break;
        start = at;
    }
    return text.length - start;
}

static enum foreign_study ask_counts(struct foreign_seam *seam, struct foreign_question *question)
{
    buffer_append(&seam->notes, buffer_str(&seam->choice->texts[FOREIGN_CONTENT]));
    struct str text = buffer_str(&seam->notes);
    foreign_question_open(question, "/tokenize", seam->request->model);
    buffer_append(&question->body, STR("\"add_special_tokens\":false,\"prompt\":["));
    json_write_string(&question->body, text);
    buffer_append_byte(&question->body, ',');
    json_write_string(&question->body, str_take(text, text.length - measure_doubt(seam->choice)));
    buffer_append(&question->body, STR("]}"));
    return FOREIGN_ASK;
}

static enum foreign_study place_seam(struct foreign_seam *seam,
                                     const struct foreign_question *question)
{
    struct str counts = router_skim_inside(foreign_question_member(question, STR("count")), '[');
    uint32_t count, shorter_count;
    if (!router_skim_count(router_skim_value(&counts), &count) ||
        !router_skim_count(router_skim_value(&counts), &shorter_count))
        return FOREIGN_UNCLEAR;
    const struct foreign_mark *shown = &seam->choice->shown;
    if (foreign_seam_is_exact(seam) && count != seam->tokens)
        return FOREIGN_UNCLEAR;
    if (foreign_seam_is_exact(seam) && shorter_count < count) {
        /* SGLang omits the logprobs of some tokens, so those to skip could not be counted. */
        if (shown->logprobs > 0 && shown->logprobs != count)
            return FOREIGN_UNCLEAR;
        size_t kept = seam->notes.length - measure_doubt(seam->choice);
        buffer_append(&seam->repeated, str_skip(buffer_str(&seam->notes), kept));
        buffer_truncate(&seam->notes, kept);
        seam->tokens = count = shorter_count;
    }
    /* The last event can count tokens after its text, such as a marker, and those come again. */
    if (count < seam->tokens && shown->last_tokens > 1 && shown->logprobs == 0)
        seam->tokens -= MIN_OF(seam->tokens - count, shown->last_tokens - 1);
    seam->prompt_tokens = seam->choice->prompt->tokens + count;
    seam->resumes_thought = true;
    seam->is_past_thought =
        str_find(buffer_str(&seam->notes), STR(SGLANG_THOUGHT_END)) != STR_NOT_FOUND;
    return FOREIGN_SETTLED;
}

enum foreign_study foreign_sglang_study_chat(struct foreign_seam *seam,
                                             struct foreign_question *question)
{
    const struct foreign_choice *choice = seam->choice;
    bool separates = foreign_sglang_separates(seam->request, seam->abilities);
    if (choice->prompt->tokens == 0 || (!separates && choice->texts[FOREIGN_THOUGHT].length > 0))
        return FOREIGN_UNCLEAR;
    switch (question->round + (separates ? TOKENIZE_PROMPT : TOKENIZE_TEXT)) {
    case TOKENIZE_PROMPT:
        return ask_prompt(seam->request, question);
    case READ_PROMPT_END:
        return ask_prompt_end(seam->request, question);
    case TOKENIZE_TEXT:
        if (separates && !restore_thought(seam, question))
            return FOREIGN_UNCLEAR;
        return ask_counts(seam, question);
    default:
        return place_seam(seam, question);
    }
}

void foreign_sglang_extend_chat(const struct foreign_seam *seam, struct foreign_edit *edit)
{
    struct str messages = seam->request->messages;
    struct buffer *value = foreign_edit_value(edit, "messages");
    buffer_append(value, str_take(messages, messages.length - strlen("]")));
    buffer_append(value, STR(",{\"role\":\"assistant\",\"content\":"));
    json_write_string(value, buffer_str(&seam->notes));
    buffer_append(value, STR("}]"));
    foreign_edit_set(edit, "continue_final_message", "true");
}
