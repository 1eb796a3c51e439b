#include "worker/dialects/openai/logprobs.h"

#include <math.h>

#include "common/base/json.h"
#include "common/base/utf8.h"

/* What OpenAI reports for a token that has no probability. */
#define LOWEST_LOGPROB (-9999.0f)

/* Nine digits give back the same float. */
static void write_value(struct buffer *out, float logprob)
{
    buffer_format(out, "%.9g", (double)fmaxf(logprob, LOWEST_LOGPROB));
}

static void write_token(struct buffer *out, const struct logprobs_style *style, int32_t token)
{
    struct str bytes = tokenizer_token_bytes(style->tokenizer, token);
    if (style->tokens_as_ids) {
        buffer_format(out, "\"token_id:%d\"", token);
    } else if (!style->is_columnar || utf8_valid_length(bytes) == bytes.length) {
        json_write_string(out, bytes);
    } else {
        /* OpenAI's spelling of part of a character, which keeps such tokens apart as keys. */
        buffer_append(out, STR("\"bytes:"));
        for (size_t i = 0; i < bytes.length; i++)
            buffer_format(out, "\\\\x%02x", (uint8_t)bytes.data[i]);
        buffer_append_byte(out, '"');
    }
}

/* Leaves the object open. */
static void open_entry(struct buffer *out, const struct logprobs_style *style, int32_t token,
                       float logprob)
{
    struct str bytes = tokenizer_token_bytes(style->tokenizer, token);
    buffer_append(out, STR("{\"token\":"));
    write_token(out, style, token);
    buffer_append(out, STR(",\"logprob\":"));
    write_value(out, logprob);
    buffer_append(out, STR(",\"bytes\":["));
    for (size_t i = 0; i < bytes.length; i++)
        buffer_format(out, "%s%u", i > 0 ? "," : "", (uint8_t)bytes.data[i]);
    buffer_append_byte(out, ']');
}

void logprobs_write_entry(struct buffer *out, const struct logprobs_style *style,
                          const struct plan_result *result)
{
    open_entry(out, style, result->token, result->logprob);
    buffer_append(out, STR(",\"top_logprobs\":["));
    for (uint32_t i = 0; i < MIN_OF(result->top_count, style->top_count); i++) {
        buffer_append(out, i > 0 ? STR(",") : STR(""));
        open_entry(out, style, result->top_tokens[i], result->top_logprobs[i]);
        buffer_append_byte(out, '}');
    }
    buffer_append(out, STR("]}"));
}

static bool is_spelled_like_earlier(const struct logprobs_style *style,
                                    const struct plan_result *result, uint32_t count, int32_t token)
{
    for (uint32_t i = 0; i < count; i++) {
        if (result->top_tokens[i] == token ||
            (!style->tokens_as_ids &&
             str_equal(tokenizer_token_bytes(style->tokenizer, token),
                       tokenizer_token_bytes(style->tokenizer, result->top_tokens[i]))))
            return true;
    }
    return false;
}

/* The best tokens, and the chosen one if it is not among them. */
static void write_top(struct buffer *out, const struct logprobs_style *style,
                      const struct plan_result *result)
{
    uint32_t top_count = MIN_OF(result->top_count, style->top_count);
    for (uint32_t i = 0; i <= top_count; i++) {
        bool is_chosen = i == top_count;
        int32_t token = is_chosen ? result->token : result->top_tokens[i];
        if (is_spelled_like_earlier(style, result, i, token))
            continue;
        buffer_append_byte(out, i == 0 ? '{' : ',');
        write_token(out, style, token);
        buffer_append_byte(out, ':');
        write_value(out, is_chosen ? result->logprob : result->top_logprobs[i]);
    }
    buffer_append_byte(out, '}');
}

static struct buffer *next_element(struct buffer *array)
{
    if (array->length > 0)
        buffer_append_byte(array, ',');
    return array;
}

static size_t size_of(const struct logprobs *logprobs)
{
    return logprobs->entries.length + logprobs->tokens.length + logprobs->values.length +
           logprobs->tops.length + logprobs->offsets.length;
}

size_t logprobs_add(struct logprobs *logprobs, const struct logprobs_style *style,
                    const struct event *event)
{
    const struct plan_result *result = event->score.result;
    size_t before = size_of(logprobs);
    logprobs->count++;
    if (!style->is_columnar) {
        logprobs_write_entry(next_element(&logprobs->entries), style, result);
        return size_of(logprobs) - before;
    }
    write_token(next_element(&logprobs->tokens), style, event->token);
    buffer_format(next_element(&logprobs->offsets), "%u", event->score.text_offset);
    if (result) {
        write_value(next_element(&logprobs->values), result->logprob);
        write_top(next_element(&logprobs->tops), style, result);
    } else {
        buffer_append(next_element(&logprobs->values), STR("null"));
        buffer_append(next_element(&logprobs->tops), STR("null"));
    }
    return size_of(logprobs) - before;
}

static void write_ranked(struct buffer *out, const struct tokenizer *tokenizer, int32_t token,
                         float logprob, uint32_t rank)
{
    buffer_format(out, "\"%d\":{\"logprob\":", token);
    write_value(out, logprob);
    buffer_format(out, ",\"rank\":%u,\"decoded_token\":", rank);
    json_write_string(out, tokenizer_token_bytes(tokenizer, token));
    buffer_append_byte(out, '}');
}

/* Clients rely on the prompt's own token being the first. */
void logprobs_add_prompt(struct buffer *elements, const struct tokenizer *tokenizer,
                         uint32_t top_count, const struct event *event)
{
    const struct plan_result *result = event->score.result;
    buffer_append(next_element(elements), result ? STR("{") : STR("null"));
    if (!result)
        return;
    write_ranked(elements, tokenizer, result->token, result->logprob, result->rank);
    for (uint32_t i = 0; i < MIN_OF(result->top_count, top_count); i++) {
        if (result->top_tokens[i] == result->token)
            continue;
        buffer_append_byte(elements, ',');
        write_ranked(elements, tokenizer, result->top_tokens[i], result->top_logprobs[i], i + 1);
    }
    buffer_append_byte(elements, '}');
}

static void write_array(struct buffer *out, const char *opening, const struct buffer *elements)
{
    buffer_append(out, str_from(opening));
    buffer_append(out, buffer_str(elements));
    buffer_append_byte(out, ']');
}

void logprobs_write(struct logprobs *logprobs, const struct logprobs_style *style,
                    struct buffer *out)
{
    if (logprobs->count == 0) {
        buffer_append(out, STR("null"));
        return;
    }
    if (!style->is_columnar) {
        write_array(out, "{\"refusal\":null,\"content\":[", &logprobs->entries);
    } else {
        write_array(out, "{\"tokens\":[", &logprobs->tokens);
        write_array(out, ",\"token_logprobs\":[", &logprobs->values);
        write_array(out, ",\"top_logprobs\":[", &logprobs->tops);
        write_array(out, ",\"text_offset\":[", &logprobs->offsets);
    }
    buffer_append_byte(out, '}');
    logprobs_free(logprobs);
}

void logprobs_free(struct logprobs *logprobs)
{
    buffer_free(&logprobs->entries);
    buffer_free(&logprobs->tokens);
    buffer_free(&logprobs->values);
    buffer_free(&logprobs->tops);
    buffer_free(&logprobs->offsets);
    logprobs->count = 0;
}
