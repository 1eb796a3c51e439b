/*
 * tokenize TOKENIZER.JSON
 *
 * Prints one line of JSON about the tokenizer, then answers each line of standard input:
 *   {"text": "...", "special": true}  gives  {"ids": [...], "seconds": ...} or {"error": "..."}
 *   {"ids": [...], "special": true}   gives  {"text": "...", "streamed": "..."}
 *   {"first": "...", "second": "...", "max": 8, "left": true}  gives  {"ids": [...], "typed": 5}
 * In that last, all but "first" are optional, and special tokens in the texts stay text.
 * "special" adds special tokens, or keeps them. "streamed" is put together token by token.
 */
#include <stdio.h>
#include <stdlib.h>

#include "common/base/clock.h"
#include "common/base/json.h"
#include "common/base/memory.h"
#include "worker/text/tokenizer.h"

static double seconds_since(int64_t start_ns)
{
    return (double)(clock_now_ns() - start_ns) / NS_PER_S;
}

static void write_ids(const struct token_list *tokens, struct buffer *answer)
{
    buffer_append(answer, STR("\"ids\": ["));
    for (size_t i = 0; i < tokens->count; i++)
        buffer_format(answer, "%s%d", i ? "," : "", tokens->ids[i]);
    buffer_append_byte(answer, ']');
}

static void encode(const struct tokenizer *tokenizer, struct str text, bool special,
                   struct buffer *answer)
{
    struct token_list tokens = {0};
    struct error error;
    int64_t start_ns = clock_now_ns();
    if (tokenizer_encode(tokenizer, text, special, &tokens, &error)) {
        buffer_format(answer, "\"seconds\": %.9f, ", seconds_since(start_ns));
        write_ids(&tokens, answer);
    } else {
        buffer_append(answer, STR("\"error\": "));
        json_write_string(answer, str_from(error.message));
    }
    token_list_free(&tokens);
}

static void encode_as_text(const struct tokenizer *tokenizer, json_object *string,
                           struct token_list *out)
{
    char *needs = memory_alloc(tokenizer_size(tokenizer), 1);
    for (int32_t id = 0; (uint32_t)id < tokenizer_size(tokenizer); id++)
        needs[id] = tokenizer_is_special(tokenizer, id) ? TRUST_SERVER : TRUST_CLIENT;
    struct traced_text text = {0};
    struct error unused;
    traced_text_append(&text, json_to_str(string), TRUST_CLIENT);
    tokenizer_encode_traced(tokenizer, &text, needs, false, SIZE_MAX, out, &unused);
    traced_text_free(&text);
    free(needs);
}

static void frame(const struct tokenizer *tokenizer, const json_object *request,
                  struct buffer *answer)
{
    json_object *second = json_member(request, "second");
    if (second && !tokenizer_frames_pairs(tokenizer)) {
        buffer_append(answer, STR("\"error\": \"no pairs\""));
        return;
    }
    const json_object *most = json_member(request, "max");
    const json_object *left = json_member(request, "left");
    struct tokenizer_truncation truncation = {
        most ? json_object_get_uint64(most) : SIZE_MAX,
        left ? json_object_get_boolean(left) : tokenizer_truncates_left(tokenizer),
    };
    struct token_list lists[3] = {0};
    encode_as_text(tokenizer, json_member(request, "first"), &lists[0]);
    encode_as_text(tokenizer, second, &lists[1]);
    size_t typed =
        tokenizer_frame(tokenizer, &lists[0], second ? &lists[1] : NULL, truncation, &lists[2]);
    buffer_format(answer, "\"typed\": %zu, ", typed);
    write_ids(&lists[2], answer);
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        token_list_free(&lists[i]);
}

static void decode(const struct tokenizer *tokenizer, const json_object *ids, bool special,
                   struct buffer *answer)
{
    struct token_list tokens = {0};
    struct buffer streamed = {0};
    for (size_t i = 0; i < json_count(ids); i++) {
        int32_t id = json_object_get_int(json_object_array_get_idx(ids, i));
        token_list_append(&tokens, id);
        if (special || !tokenizer_is_special(tokenizer, id))
            buffer_append(&streamed, tokenizer_token_bytes(tokenizer, id));
    }
    if (tokenizer_strips_leading_space(tokenizer) && buffer_str(&streamed).data[0] == ' ')
        buffer_consume(&streamed, 1);
    struct buffer text = {0};
    tokenizer_decode(tokenizer, tokens.ids, tokens.count, !special, &text);

    buffer_append(answer, STR("\"text\": "));
    json_write_string(answer, buffer_str(&text));
    buffer_append(answer, STR(", \"streamed\": "));
    json_write_string(answer, buffer_str(&streamed));
    buffer_free(&text);
    buffer_free(&streamed);
    token_list_free(&tokens);
}

static bool answer_line(const struct tokenizer *tokenizer, struct str line, struct error *error)
{
    json_object *request = json_parse(line, error);
    if (!request)
        return false;
    struct buffer answer = {0};
    struct str text = json_to_str(json_member(request, "text"));
    bool special = json_object_get_boolean(json_member(request, "special"));
    if (text.data)
        encode(tokenizer, text, special, &answer);
    else if (json_member(request, "first"))
        frame(tokenizer, request, &answer);
    else
        decode(tokenizer, json_member(request, "ids"), special, &answer);
    printf("{%s}\n", buffer_str(&answer).data);
    buffer_free(&answer);
    json_object_put(request);
    return true;
}

int main(int argc, char **argv)
{
    if (argc != 2) {
        fprintf(stderr, "usage: tokenize TOKENIZER.JSON\n");
        return 2;
    }
    struct error error;
    int64_t start_ns = clock_now_ns();
    struct tokenizer *tokenizer = tokenizer_load(argv[1], &error);
    bool ok = tokenizer != NULL;
    if (ok)
        printf("{\"size\": %u, \"seconds\": %.9f}\n", tokenizer_size(tokenizer),
               seconds_since(start_ns));

    char *line = NULL;
    size_t capacity = 0;
    for (ssize_t length; ok && (length = getline(&line, &capacity, stdin)) > 0;)
        ok = answer_line(tokenizer, (struct str){line, (size_t)length}, &error);
    if (!ok)
        fprintf(stderr, "%s\n", error.message);
    free(line);
    tokenizer_free(tokenizer);
    return ok ? 0 : 1;
}
