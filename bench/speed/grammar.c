/*
 * bench-grammar TOKENIZER EOS_TOKEN SCHEMA_FILE ANSWER_FILE
 *
 * Compiles the schema, and follows the answer twice: with no masks known, and then with all.
 * In place of a schema, the file may have {"regex": SOURCE} or {"ebnf": SOURCE}.
 * Prints one JSON object of processor times and memory, for bench/structured.
 */
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/base/clock.h"
#include "common/base/file.h"
#include "common/base/memory.h"
#include "worker/text/grammar.h"

static double thread_time_us(void)
{
    return (double)clock_thread_ns() / 1e3;
}

static size_t allocated_bytes(void)
{
    struct mallinfo2 info = mallinfo2();
    return info.uordblks + info.hblkhd;
}

static void require(bool condition, const struct error *error)
{
    if (condition)
        return;
    fprintf(stderr, "%s\n", error->message);
    exit(1);
}

/* The mean for a token, with the copy that a plan takes. */
static double follow_us(struct grammar *grammar, const struct token_list *tokens, uint32_t *plan)
{
    struct error error = {"a mask forbids the answer"};
    double start_us = thread_time_us();
    struct grammar_matcher *matcher = grammar_matcher_create(grammar, 1, NULL, 0, &error);
    for (size_t i = 0; i < tokens->count; i++) {
        grammar_matcher_prepare(matcher, &(int64_t){INT64_MAX});
        const struct grammar_mask *mask = grammar_matcher_mask(matcher);
        memcpy(plan, mask->words, mask->word_count * sizeof(*plan));
        require(grammar_mask_allows(mask, tokens->ids[i]), &error);
        grammar_matcher_advance(matcher, tokens->ids[i]);
    }
    grammar_matcher_free(matcher);
    return (thread_time_us() - start_us) / (double)tokens->count;
}

int main(int argc, char **argv)
{
    struct error error = {"usage: bench-grammar TOKENIZER EOS_TOKEN SCHEMA_FILE ANSWER_FILE"};
    require(argc == 5, &error);
    struct tokenizer *tokenizer = tokenizer_load(argv[1], &error);
    struct grammar_part part = {.kind = GRAMMAR_JSON};
    struct buffer answer = {0};
    struct token_list tokens = {0};
    require(tokenizer && (part.schema = json_parse_file(argv[3], GIB, &error)) &&
                file_read(argv[4], GIB, &answer, &error) &&
                tokenizer_encode(tokenizer, buffer_str(&answer), false, &tokens, &error),
            &error);
    const json_object *regex = json_member(part.schema, "regex");
    part.text = json_to_str(regex ? regex : json_member(part.schema, "ebnf"));
    if (part.text.data)
        part.kind = regex ? GRAMMAR_REGEX : GRAMMAR_EBNF;
    int32_t eos = tokenizer_find(tokenizer, str_from(argv[2]));
    token_list_append(&tokens, eos);
    uint32_t size = tokenizer_size(tokenizer);
    struct grammar_library *library = grammar_library_create(tokenizer, size, &eos, 1);

    double start_us = thread_time_us();
    grammar_release(
        grammar_compile(library, &(struct grammar_part){.kind = GRAMMAR_SPACE}, &error));
    double index_us = thread_time_us() - start_us;
    size_t bytes = allocated_bytes();
    struct grammar *grammar = grammar_compile(library, &part, &error);
    double compile_us = thread_time_us() - start_us - index_us;
    bytes = allocated_bytes() - bytes;
    require(grammar, &error);

    uint32_t *plan = memory_alloc(DIVIDE_UP(size, 32), sizeof(*plan));
    double cold_us = follow_us(grammar, &tokens, plan);
    printf("{\"index_us\": %.0f, \"compile_us\": %.0f, \"bytes\": %zu, \"cold_us\": %.1f, "
           "\"warm_us\": %.1f}\n",
           index_us, compile_us, bytes, cold_us, follow_us(grammar, &tokens, plan));
    free(plan);
    grammar_release(grammar);
    grammar_library_free(library);
    json_object_put(part.schema);
    token_list_free(&tokens);
    buffer_free(&answer);
    tokenizer_free(tokenizer);
    return 0;
}
