/*
 * SGLang streams a completion's token ids, and takes ids as a prompt. But the ids can run ahead of
 * the text, and it loses a character whose first bytes are in the prompt. So the seam goes back to
 * a token that ends with a whole character which the client has seen.
 */
#include "common/base/json.h"
#include "router/engines/question.h"
#include "router/engines/sglang.h"
#include "router/request/skim.h"

/* As many as SGLang decodes before an answer, since a token's text depends on those before it. */
#define CONTEXT_TOKENS 5
#define REPLACEMENT STR("\xEF\xBF\xBD")

static enum foreign_study ask_text(const struct foreign_seam *seam,
                                   struct foreign_question *question)
{
    const struct foreign_ids *prompt = &seam->choice->prompt->ids;
    size_t from = prompt->count - MIN_OF(prompt->count, CONTEXT_TOKENS);
    struct str skips = router_skim_field(str_trim(seam->request->body), STR("skip_special_tokens"));
    foreign_question_open(question, "/detokenize", seam->request->model);
    if (skips.length > 0)
        buffer_format(&question->body, "\"skip_special_tokens\":%.*s,", STR_ARG(skips));
    buffer_append(&question->body, STR("\"tokens\":[["));
    foreign_ids_write(&question->body, prompt, from, prompt->count);
    buffer_append(&question->body, STR("],["));
    foreign_ids_write(&question->body, prompt, from, prompt->count);
    foreign_ids_write(&question->body, &seam->choice->ids, 0, seam->tokens);
    buffer_append(&question->body, STR("]]}"));
    return FOREIGN_ASK;
}

/* The text of the seam's tokens. Its data is NULL if there is none. */
static struct str read_text(const struct foreign_question *question, struct buffer *storage)
{
    struct str texts = router_skim_inside(foreign_question_member(question, STR("text")), '[');
    struct buffer context_storage = {0};
    struct str context = router_skim_string(router_skim_value(&texts), &context_storage);
    struct str text = router_skim_string(router_skim_value(&texts), storage);
    bool follows = context.data && text.data && str_starts_with(text, context);
    buffer_free(&context_storage);
    return follows ? str_skip(text, context.length) : (struct str){0};
}

/* Keeps the shown text in the seam's notes, if `text` begins with it. */
static bool find_shown(struct foreign_seam *seam, struct str text)
{
    const struct foreign_digest *shown = &seam->choice->shown.texts[FOREIGN_CONTENT];
    struct foreign_digest digest = {0};
    buffer_append(&seam->notes, str_take(text, shown->length));
    foreign_digest_add(&digest, buffer_str(&seam->notes));
    return digest.length == shown->length && digest.hash == shown->hash;
}

/* A sample would not write the rest of the shown text again, so that goes into the prompt. */
static enum foreign_study ask_ids(const struct foreign_seam *seam,
                                  struct foreign_question *question)
{
    foreign_question_open(question, "/tokenize", seam->request->model);
    buffer_append(&question->body, STR("\"add_special_tokens\":false,\"prompt\":"));
    json_write_string(&question->body, buffer_str(&seam->repeated));
    buffer_append_byte(&question->body, '}');
    return FOREIGN_ASK;
}

static enum foreign_study take_ids(struct foreign_seam *seam,
                                   const struct foreign_question *question)
{
    if (!foreign_ids_read(&seam->respelled, foreign_question_member(question, STR("tokens"))) ||
        seam->respelled.count == 0)
        return FOREIGN_UNCLEAR;
    buffer_truncate(&seam->repeated, 0);
    return FOREIGN_SETTLED;
}

static enum foreign_study place_seam(struct foreign_seam *seam, struct str text,
                                     struct foreign_question *question)
{
    if (!text.data || (question->round == 1 && !find_shown(seam, text)))
        return FOREIGN_UNCLEAR;
    struct str shown = buffer_str(&seam->notes);
    if (str_ends_with(text, REPLACEMENT) || text.length > shown.length) {
        if (seam->tokens == 0)
            return FOREIGN_UNCLEAR;
        /* One token is nearly always enough. Longer steps bound the number of questions. */
        uint32_t dropped = seam->choice->shown.tokens - seam->tokens;
        seam->tokens -= MIN_OF(seam->tokens, 1 + dropped / 4);
        return ask_text(seam, question);
    }
    if (!str_starts_with(shown, text))
        return FOREIGN_UNCLEAR;
    buffer_append(&seam->repeated, str_skip(shown, text.length));
    if (seam->repeated.length == 0 || foreign_seam_is_exact(seam))
        return FOREIGN_SETTLED;
    return seam->request->wants_ids ? FOREIGN_UNCLEAR : ask_ids(seam, question);
}

enum foreign_study foreign_sglang_study_completion(struct foreign_seam *seam,
                                                   struct foreign_question *question)
{
    if (question->round == 0)
        return ask_text(seam, question);
    struct buffer storage = {0};
    enum foreign_study study = seam->repeated.length > 0
                                   ? take_ids(seam, question)
                                   : place_seam(seam, read_text(question, &storage), question);
    buffer_free(&storage);
    seam->prompt_tokens = seam->choice->prompt->tokens + seam->tokens;
    return study;
}

void foreign_sglang_extend_completion(const struct foreign_seam *seam, struct foreign_edit *edit)
{
    const struct foreign_choice *choice = seam->choice;
    struct buffer *value = foreign_edit_value(edit, "prompt");
    buffer_append_byte(value, '[');
    foreign_ids_write(value, &choice->prompt->ids, 0, choice->prompt->ids.count);
    foreign_ids_write(value, &choice->ids, 0, seam->tokens);
    buffer_append_byte(value, ']');
}
