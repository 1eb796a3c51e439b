#include "worker/engine/score_tokens.h"

#include <stdlib.h>

#include "common/base/memory.h"
#include "worker/model/fields.h"
#include "worker/text/tokenizer.h"

static bool find_token(const struct tokenizer *tokenizer, const json_object *spelling,
                       uint32_t vocab_size, uint32_t *token, struct error *error)
{
    *token = (uint32_t)tokenizer_find(tokenizer, json_to_str(spelling));
    return *token < vocab_size ||
           error_set(error,
                     "classifier_from_token has %.60s, which is not one of the model's tokens",
                     model_value_text(spelling));
}

bool score_tokens_find(const char *folder, const struct model_overrides *overrides,
                       struct model_spec *spec, struct error *error)
{
    struct model_output *output = &spec->output;
    if (!output->token_head)
        return true;
    char *path = memory_format("%s/tokenizer.json", folder);
    struct tokenizer *tokenizer = tokenizer_load(path, error);
    json_object *tokens = model_overrides_score_tokens(overrides);
    bool ok = tokenizer &&
              find_token(tokenizer, json_object_array_get_idx(tokens, 0), spec->vocab_size,
                         &output->no_token, error) &&
              find_token(tokenizer, json_object_array_get_idx(tokens, 1), spec->vocab_size,
                         &output->yes_token, error) &&
              (output->no_token != output->yes_token ||
               error_set(error, "classifier_from_token has the same token twice"));
    json_object_put(tokens);
    tokenizer_free(tokenizer);
    free(path);
    return ok;
}
