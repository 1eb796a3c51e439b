#include "worker/generation/choice.h"

#include "common/base/utf8.h"

/* Follows the prompt's tokens through its text, which lacks those that the tokenizer added. */
static void find_prompt_offsets(struct choice *choice, const struct tokenizer *tokenizer)
{
    const struct token_list *tokens = &choice->prompt->tokens;
    struct str rest = buffer_str(&choice->text);
    size_t characters = 0;
    for (size_t i = 0; i < tokens->count; i++) {
        token_list_append(&choice->offsets, (int32_t)characters);
        struct str bytes = tokenizer_token_bytes(tokenizer, tokens->ids[i]);
        if (!str_starts_with(rest, bytes) && tokenizer_is_special(tokenizer, tokens->ids[i]))
            continue;
        if (!str_starts_with(rest, bytes) && str_starts_with(bytes, STR(" ")))
            bytes = str_skip(bytes, 1);
        characters += utf8_count(str_take(rest, bytes.length));
        rest = str_skip(rest, bytes.length);
    }
}

static void echo_prompt(struct choice *choice, const struct request *request,
                        const struct tokenizer *tokenizer)
{
    const struct prompt *prompt = choice->prompt;
    if (prompt->text.data)
        buffer_append(&choice->text, buffer_str(&prompt->text));
    else
        tokenizer_decode(tokenizer, prompt->tokens.ids, prompt->tokens.count, false, &choice->text);
    choice->characters = (uint32_t)utf8_count(buffer_str(&choice->text));
    if (!request_wants_logprobs(request))
        return;
    choice->first_offset_position = 0;
    find_prompt_offsets(choice, tokenizer);
    logprobs_add(&choice->logprobs, request, tokenizer, prompt->tokens.ids[0], NULL, 0);
}

void choice_start(struct choice *choice, const struct request *request,
                  const struct served_model *model, const char *request_id, uint32_t index)
{
    const struct prompt *prompt = &request->prompts[index / request->choices_per_prompt];
    uint32_t prompt_count = (uint32_t)prompt->tokens.count;
    uint32_t room = MIN_OF(model->context_tokens, model->cache_tokens);
    *choice = (struct choice){
        .prompt = prompt,
        .token_limit = MIN_OF(prompt_count + request->max_tokens, room),
        .finish_reason = request->max_tokens == 0 ? "length" : NULL,
        .stream.stops = request->stops,
        .stream.stop_count = request->stop_count,
        .stream.keep_stop = request->keep_stop,
        /* A chat's answer is a text of its own; a completion continues its prompt. */
        .stream.drop_leading_space =
            request->endpoint == WIRE_CHAT && tokenizer_strips_leading_space(model->tokenizer),
        .cached_tokens = CHOICE_NOT_RUN,
        .message.reply.syntax = &request->syntax,
        .message.request_id = request_id,
        .message.choice = index,
        .message.shows_reasoning = request->include_reasoning,
        .first_offset_position = prompt_count,
    };
    if (request->echo)
        echo_prompt(choice, request, model->tokenizer);
}

void choice_free(struct choice *choice)
{
    token_list_free(&choice->tokens);
    token_list_free(&choice->offsets);
    text_stream_free(&choice->stream);
    grammar_matcher_free(choice->matcher);
    buffer_free(&choice->text);
    reply_free(&choice->message.reply);
    logprobs_free(&choice->logprobs);
}

/*
 * Sorts a chat's new text into its message, and then a token of its structure unless that is empty.
 * This may end the choice or change the reason.
 */
static void add_to_message(struct choice *choice, struct str structure)
{
    struct reply *reply = &choice->message.reply;
    bool was_thinking = reply_is_thinking(reply);
    reply_push(reply, buffer_str(&choice->text));
    buffer_truncate(&choice->text, 0);
    if (structure.length > 0)
        reply_push_token(reply, structure);
    choice->reasoning_tokens += was_thinking || reply_is_thinking(reply);
    if (!choice->finish_reason && !reply->ended)
        return;
    bool is_cut = !reply->ended && strcmp(choice->finish_reason, "length") == 0;
    reply_finish(reply, is_cut);
    if (!is_cut && reply_has_calls(reply))
        choice->finish_reason = "tool_calls";
}

void choice_add_token(struct choice *choice, const struct request *request,
                      const struct tokenizer *tokenizer, int32_t token)
{
    struct str bytes = tokenizer_token_bytes(tokenizer, token);
    bool is_stop_token = sampling_stops_at(&request->sampling, token);
    bool is_special = tokenizer_is_special(tokenizer, token);
    bool is_skipped = request->skip_special_tokens && is_special &&
                      !reply_syntax_has_marker(&request->syntax, bytes);
    struct str structure =
        is_special && reply_syntax_has_token(&request->syntax, bytes) ? bytes : STR("");
    if (is_skipped || structure.length > 0 || (is_stop_token && !request->keep_stop))
        bytes = STR("");
    token_list_append(&choice->tokens, token);
    if (request_wants_logprobs(request))
        token_list_append(&choice->offsets, (int32_t)choice->characters);
    choice->characters += (uint32_t)utf8_count(bytes);

    bool may_stop = choice->tokens.count > request->sampling.min_tokens &&
                    !reply_is_in_header(&choice->message.reply);
    if (text_stream_push(&choice->stream, bytes, may_stop, &choice->text) || is_stop_token)
        choice->finish_reason = "stop";
    else if (choice_length(choice) == choice->token_limit)
        choice->finish_reason = "length";
    if (choice->finish_reason || structure.length > 0)
        text_stream_flush(&choice->stream, &choice->text);
    if (request->endpoint == WIRE_CHAT)
        add_to_message(choice, structure);
}

size_t choice_add_logprobs(struct choice *choice, const struct request *request,
                           const struct tokenizer *tokenizer, uint32_t position,
                           const struct plan_result *result)
{
    uint32_t offset = (uint32_t)choice->offsets.ids[position - choice->first_offset_position];
    return logprobs_add(&choice->logprobs, request, tokenizer, result->token, result, offset);
}
