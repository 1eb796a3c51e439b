#include "worker/generation/choice.h"

#include "common/base/utf8.h"

/* Events */

static struct event event_of(const struct choice *choice, enum event_kind kind)
{
    return (struct event){kind, choice->index, .generated = (uint32_t)choice->tokens.count};
}

static void tell(const struct choice *choice, struct event event)
{
    choice->sink.take(choice->sink.context, &event);
}

static void tell_text(struct choice *choice)
{
    struct event event = event_of(choice, EVENT_TEXT);
    event.text = buffer_str(&choice->text);
    if (event.text.length > 0)
        tell(choice, event);
    buffer_truncate(&choice->text, 0);
}

static void tell_progress(const struct choice *choice)
{
    struct event event = event_of(choice, choice_is_finished(choice) ? EVENT_FINISH : EVENT_PAUSE);
    event.finish = choice->finish;
    tell(choice, event);
}

static void tell_score(const struct choice *choice, uint32_t position,
                       const struct plan_result *result, bool is_late)
{
    const struct token_list *prompt = &choice->prompt->tokens;
    struct event event = event_of(choice, EVENT_SCORE);
    event.score = (struct event_score){result, position, .in_prompt = position < prompt->count};
    if (event.score.in_prompt) {
        event.token = prompt->ids[position];
        if (choice->request->echo)
            event.score.text_offset = (uint32_t)choice->prompt_offsets.ids[position];
    } else {
        event.token = choice->tokens.ids[position - prompt->count];
        event.score.text_offset = (uint32_t)choice->offsets.ids[position - prompt->count];
        event.score.is_late = is_late;
    }
    tell(choice, event);
}

/* The prompt */

bool choice_scores_prompt(const struct choice *choice)
{
    const struct request *request = choice->request;
    return request->prompt_scoring == PROMPT_SCORED_EACH ||
           (request->prompt_scoring == PROMPT_SCORED_ONCE &&
            choice->index % request->choices_per_prompt == 0);
}

/* Follows the prompt's tokens through its text, which lacks those that the tokenizer added. */
static void find_prompt_offsets(struct choice *choice, const struct tokenizer *tokenizer)
{
    const struct token_list *tokens = &choice->prompt->tokens;
    struct str rest = buffer_str(&choice->text);
    size_t characters = 0;
    for (size_t i = 0; i < tokens->count; i++) {
        token_list_append(&choice->prompt_offsets, (int32_t)characters);
        struct str bytes = tokenizer_token_bytes(tokenizer, tokens->ids[i]);
        if (!str_starts_with(rest, bytes) && tokenizer_is_special(tokenizer, tokens->ids[i]))
            continue;
        if (!str_starts_with(rest, bytes) && str_starts_with(bytes, STR(" ")))
            bytes = str_skip(bytes, 1);
        characters += utf8_count(str_take(rest, bytes.length));
        rest = str_skip(rest, bytes.length);
    }
}

static void echo_prompt(struct choice *choice)
{
    const struct tokenizer *tokenizer = choice->request->model->tokenizer;
    const struct prompt *prompt = choice->prompt;
    if (prompt->text.data)
        buffer_append(&choice->text, buffer_str(&prompt->text));
    else
        tokenizer_decode(tokenizer, prompt->tokens.ids, prompt->tokens.count, false, &choice->text);
    choice->characters = (uint32_t)utf8_count(buffer_str(&choice->text));
    if (choice_scores_prompt(choice))
        find_prompt_offsets(choice, tokenizer);
}

void choice_start(struct choice *choice, const struct request *request, uint32_t index,
                  struct event_sink sink)
{
    const struct served_model *model = request->model;
    const struct prompt *prompt = request_prompt_of(request, index);
    uint32_t room = served_model_room(model);
    *choice = (struct choice){
        .request = request,
        .prompt = prompt,
        .index = index,
        .sink = sink,
        .token_limit = MIN_OF((uint32_t)prompt->tokens.count + request->max_tokens, room),
        .finish.reason = request->max_tokens == 0 ? FINISH_LENGTH : FINISH_NONE,
        .finish.stop_token = PLAN_NONE,
        .cached_tokens = CHOICE_NOT_RUN,
        .stream.stops = request->stops,
        .stream.stop_count = request->stop_count,
        .stream.keep_stop = request->keep_stop,
        /* A reply is a text of its own; a completion continues its prompt. */
        .stream.drop_leading_space =
            request->kind == REQUEST_REPLY && tokenizer_strips_leading_space(model->tokenizer),
        .reply.syntax = &request->syntax,
    };
    if (request->echo)
        echo_prompt(choice);
    if (choice_scores_prompt(choice))
        tell_score(choice, 0, NULL, false);
}

void choice_free(struct choice *choice)
{
    token_list_free(&choice->tokens);
    token_list_free(&choice->prompt_offsets);
    token_list_free(&choice->offsets);
    text_stream_free(&choice->stream);
    grammar_matcher_free(choice->matcher);
    buffer_free(&choice->text);
    reply_free(&choice->reply);
}

/* Tokens */

/*
 * Sorts the new text into the reply, and then a token of its structure unless that is empty. This
 * may end the choice or change the reason.
 */
static void add_to_reply(struct choice *choice, struct str structure)
{
    struct reply *reply = &choice->reply;
    bool was_thinking = reply_is_thinking(reply);
    reply_push(reply, buffer_str(&choice->text));
    buffer_truncate(&choice->text, 0);
    if (structure.length > 0)
        reply_push_token(reply, structure);
    choice->thought_tokens += was_thinking || reply_is_thinking(reply);
    if (!choice_is_finished(choice) && !reply->ended)
        return;
    bool is_cut = !reply->ended && choice->finish.reason == FINISH_LENGTH;
    reply_finish(reply, is_cut);
    if (!is_cut && reply_has_calls(reply))
        choice->finish.reason = FINISH_CALLS;
}

/* Makes the text of the last token, and decides whether that finishes the choice. */
static void read_token(struct choice *choice, int32_t token)
{
    const struct request *request = choice->request;
    const struct tokenizer *tokenizer = request->model->tokenizer;
    struct str bytes = tokenizer_token_bytes(tokenizer, token);
    bool is_stop_token = sampling_stops_at(&request->sampling, token);
    bool is_special = tokenizer_is_special(tokenizer, token);
    bool is_skipped = request->skip_special_tokens && is_special &&
                      !reply_syntax_has_marker(&request->syntax, bytes);
    struct str structure =
        is_special && reply_syntax_has_token(&request->syntax, bytes) ? bytes : STR("");
    if (is_skipped || structure.length > 0 || (is_stop_token && !request->keep_stop))
        bytes = STR("");
    if (request->scores_answer)
        token_list_append(&choice->offsets, (int32_t)choice->characters);
    choice->characters += (uint32_t)utf8_count(bytes);

    bool may_stop =
        choice->tokens.count > request->sampling.min_tokens && !reply_is_in_header(&choice->reply);
    if (text_stream_push(&choice->stream, bytes, may_stop, &choice->text) || is_stop_token) {
        choice->finish = (struct finish){FINISH_STOP, choice->stream.stopped_by,
                                         .stop_token = is_stop_token ? token : PLAN_NONE};
    } else if (choice_length(choice) == choice->token_limit) {
        choice->finish.reason = FINISH_LENGTH;
        choice->finish.fills_context = choice->tokens.count < request->max_tokens;
    }
    if (choice_is_finished(choice) || structure.length > 0)
        text_stream_flush(&choice->stream, &choice->text);
    if (request->kind == REQUEST_REPLY)
        add_to_reply(choice, structure);
}

void choice_add_token(struct choice *choice, int32_t token, const struct plan_result *score)
{
    token_list_append(&choice->tokens, token);
    read_token(choice, token);
    if (choice->tokens.count == 1)
        tell(choice, event_of(choice, EVENT_START));
    struct event event = event_of(choice, EVENT_TOKEN);
    event.token = token;
    tell(choice, event);
    if (score && choice->request->scores_answer)
        tell_score(choice, choice_length(choice) - 1, score, false);
    if (choice->request->kind == REQUEST_REPLY)
        pieces_tell(&choice->told, &choice->reply, choice->request->id, event, choice->sink);
    else
        tell_text(choice);
    tell_progress(choice);
}

void choice_add_score(struct choice *choice, uint32_t position, const struct plan_result *score)
{
    if (position < choice->prompt->tokens.count || choice->request->scores_answer)
        tell_score(choice, position, score, true);
}

void choice_end_empty(struct choice *choice)
{
    tell(choice, event_of(choice, EVENT_START));
    tell_text(choice);
    tell_progress(choice);
}
