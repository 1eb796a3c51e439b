/* A tokenizer.json. One that loads must encode and decode a text without harm. */
#include <stdlib.h>

#include "common/base/memory.h"
#include "tests/fuzz/support/fuzz.h"
#include "worker/text/tokenizer.h"

static void use(const struct tokenizer *tokenizer, struct str text)
{
    struct token_list tokens = {0};
    struct error error = {0};
    if (!tokenizer_encode(tokenizer, text, true, &tokens, &error)) {
        fuzz_check_error(&error);
        assert(tokens.count == 0);
    }
    for (size_t i = 0; i < tokens.count; i++)
        assert(tokens.ids[i] >= 0 && (uint32_t)tokens.ids[i] < tokenizer_size(tokenizer));

    const struct token_list *second = tokenizer_frames_pairs(tokenizer) ? &tokens : NULL;
    struct token_list framed = {0};
    size_t most = tokenizer_frame_length(tokenizer, second != NULL) + 5;
    size_t typed = tokenizer_frame(tokenizer, &tokens, second,
                                   (struct tokenizer_truncation){most, true}, &framed);
    assert(typed <= framed.count && framed.count <= most);
    for (size_t i = 0; i < framed.count; i++)
        assert(framed.ids[i] >= 0 && (uint32_t)framed.ids[i] < tokenizer_size(tokenizer));
    token_list_free(&framed);

    for (int32_t id = -1; id < 16; id++)
        token_list_append(&tokens, id);
    struct buffer decoded = {0};
    tokenizer_decode(tokenizer, tokens.ids, tokens.count, false, &decoded);
    fuzz_check_utf8(buffer_str(&decoded));
    buffer_free(&decoded);
    token_list_free(&tokens);
}

void fuzz_one(struct str input)
{
    fuzz_write_file("tokenizer.json", input);
    char *path = memory_format("%s/tokenizer.json", fuzz_folder());
    struct error error = {0};
    struct tokenizer *tokenizer = tokenizer_load(path, &error);
    if (tokenizer)
        use(tokenizer, STR(" ab  ba<s> A\u00e9e\u0301 12\r\n<t>b\u2581\U0001F600"));
    else
        fuzz_check_error(&error);
    tokenizer_free(tokenizer);
    free(path);
}
