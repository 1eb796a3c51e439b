#include "worker/dialects/responses/scores.h"

#include "worker/dialects/openai/logprobs.h"

void scores_take(struct scores *scores, const struct request *request, const struct event *event)
{
    if (event->kind == EVENT_TOKEN) {
        token_list_append(&scores->tokens, event->token);
        return;
    }
    struct logprobs_style style = {.tokenizer = request->model->tokenizer,
                                   .top_count = (uint32_t)request->sampling.top_count};
    token_list_append(&scores->starts, (int32_t)scores->entries.length);
    buffer_append_byte(&scores->entries, ',');
    logprobs_write_entry(&scores->entries, &style, event->score.result);
}

struct token_run scores_find(const struct scores *scores, const struct request *request,
                             size_t earliest, struct str text)
{
    struct token_run run = {scores->tokens.count, scores->tokens.count};
    size_t length = 0;
    bool is_inside_character = false;
    while (run.first > earliest && (length < text.length || is_inside_character)) {
        struct str bytes =
            tokenizer_token_bytes(request->model->tokenizer, scores->tokens.ids[--run.first]);
        length += bytes.length;
        is_inside_character = bytes.length > 0 && ((uint8_t)bytes.data[0] & 0xC0) == 0x80;
    }
    return run;
}

static size_t start_of(const struct scores *scores, size_t index)
{
    return index < scores->starts.count ? (size_t)scores->starts.ids[index]
                                        : scores->entries.length;
}

void scores_write(const struct scores *scores, struct token_run run, struct buffer *out)
{
    struct str before_end = str_take(buffer_str(&scores->entries), start_of(scores, run.end));
    buffer_append(out, STR(",\"logprobs\":["));
    buffer_append(out, str_skip(before_end, start_of(scores, run.first) + 1));
    buffer_append_byte(out, ']');
}

void scores_free(struct scores *scores)
{
    token_list_free(&scores->tokens);
    token_list_free(&scores->starts);
    buffer_free(&scores->entries);
}
