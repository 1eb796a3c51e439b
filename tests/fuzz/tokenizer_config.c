/* The files that a chat template and further tokens come from, one in each part. */
#include <stdlib.h>

#include "common/base/memory.h"
#include "tests/fuzz/support/fuzz.h"
#include "worker/text/chat_template.h"
#include "worker/text/tokenizer.h"

#define TOKENIZER                                                                                  \
    "{\"added_tokens\": [{\"content\": \"<s>\", \"special\": true}],"                              \
    " \"model\": {\"vocab\": {\"a\": 0, \"b\": 1, \"ab\": 2}, \"merges\": [\"a b\"]}}"

static void load_tokenizer(void)
{
    fuzz_write_file("tokenizer.json", STR(TOKENIZER));
    char *path = memory_format("%s/tokenizer.json", fuzz_folder());
    struct error error = {0};
    struct tokenizer *tokenizer = tokenizer_load(path, &error);
    if (tokenizer)
        assert(tokenizer_find(tokenizer, STR("<s>")) == 3);
    else
        fuzz_check_error(&error);
    tokenizer_free(tokenizer);
    free(path);
}

void fuzz_one(struct str input)
{
    fuzz_write_file("tokenizer_config.json", fuzz_take_part(&input));
    fuzz_write_file("special_tokens_map.json", fuzz_take_part(&input));
    fuzz_write_file("chat_template.json", fuzz_take_part(&input));
    fuzz_write_file("chat_template.jinja", fuzz_take_part(&input));
    fuzz_write_file("added_tokens.json", input);
    load_tokenizer();
    struct error error = {0};
    struct chat_template *chat = chat_template_load(fuzz_folder(), NULL, &error);
    if (chat)
        fuzz_check_utf8(chat_template_special_token(chat, "eos_token"));
    else
        fuzz_check_error(&error);
    chat_template_free(chat);
}
