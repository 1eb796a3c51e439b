#include "worker/text/tokenizer/wordpiece.h"

#include "common/base/utf8.h"

/* Takes the longest token below `node` that `rest` starts with, and returns its id; or -1. */
static int32_t take_longest(const struct tokenizer_trie *trie, uint32_t node,
                            struct tokenizer_guard guard, struct str *rest)
{
    struct str text = *rest;
    int32_t longest = -1;
    for (size_t i = 0; i < text.length && node != TOKENIZER_TRIE_NONE; i++) {
        node = tokenizer_trie_step(trie, node, text.data[i]);
        int32_t id = node == TOKENIZER_TRIE_NONE ? -1 : trie->nodes[node].id;
        if (id >= 0 && tokenizer_guard_allows(guard, id)) {
            longest = id;
            *rest = str_skip(text, i + 1);
        }
    }
    return longest;
}

static bool add_pieces(const struct tokenizer_model *model, struct str word,
                       struct tokenizer_guard guard, struct token_list *out)
{
    for (uint32_t node = TOKENIZER_TRIE_ROOT; word.length > 0; node = model->continuation_node) {
        int32_t id = take_longest(&model->trie, node, guard, &word);
        if (id < 0)
            return false;
        token_list_append(out, id);
    }
    return true;
}

bool tokenizer_wordpiece_encode(const struct tokenizer_model *model, struct str word,
                                struct tokenizer_guard guard, struct token_list *out,
                                struct error *error)
{
    size_t count_before = out->count;
    if (utf8_count(word) <= model->max_word_characters && add_pieces(model, word, guard, out))
        return true;
    out->count = count_before;
    if (model->unknown_id < 0)
        return error_set(error, "the vocabulary has neither some word nor its \"unk_token\"");
    token_list_append(out, model->unknown_id);
    return true;
}
