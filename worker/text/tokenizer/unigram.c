#include "worker/text/tokenizer/unigram.h"

#include <stdlib.h>

#include "common/base/memory.h"
#include "common/base/utf8.h"

/* The best way so far to reach a byte of the word. */
struct tokenizer_unigram_path {
    double score;
    int32_t id;      /* of its last token */
    uint32_t length; /* of that token; 0 if there is no way yet */
};

/*
 * A byte that no token spans is on every path, so the tokens before it are settled. They are handed
 * over at once. A text without spaces thus needs little memory, and can be given up early.
 */
struct search {
    struct tokenizer_unigram *memory;
    const struct tokenizer_model *model;
    struct tokenizer_guard guard;
    struct token_list *out;
    struct str rest;    /* of the word, from the last such byte, where the paths begin */
    size_t reach;       /* the farthest byte of that to which there is a path */
    struct str unknown; /* the run of unknown characters that ends where `rest` starts */
};

/* Of two paths with equal scores, the first stays. */
static void offer(struct search *search, size_t start, size_t length, int32_t id, double score)
{
    struct tokenizer_unigram *memory = search->memory;
    size_t end = start + length;
    if (end >= memory->capacity)
        memory->paths =
            memory_grow(memory->paths, &memory->capacity, end + 1, sizeof(*memory->paths));
    while (search->reach < end)
        memory->paths[++search->reach].length = 0;
    score += memory->paths[start].score;
    if (memory->paths[end].length == 0 || score > memory->paths[end].score)
        memory->paths[end] = (struct tokenizer_unigram_path){score, id, (uint32_t)length};
}

/* Offers each token that begins at `start`, and returns the length of the character there. */
static size_t extend_paths(struct search *search, size_t start)
{
    const struct tokenizer_model *model = search->model;
    struct str text = str_skip(search->rest, start);
    size_t character_length = utf8_decode(text, &(int32_t){0});
    bool is_known = false;
    uint32_t node = TOKENIZER_TRIE_ROOT;
    for (size_t length = 1; length <= text.length; length++) {
        node = tokenizer_trie_step(&model->trie, node, text.data[length - 1]);
        if (node == TOKENIZER_TRIE_NONE)
            break;
        int32_t id = model->trie.nodes[node].id;
        if (id >= 0 && tokenizer_guard_allows(search->guard, id)) {
            offer(search, start, length, id, model->scores[id]);
            is_known |= length == character_length;
        }
    }
    if (!is_known)
        offer(search, start, character_length, model->unknown_id, model->unknown_score);
    return character_length;
}

/* The whole run becomes the token that spells it, else its bytes' tokens, else one unknown token.
 */
static bool finish_unknown(struct search *search, struct error *error)
{
    const struct tokenizer_model *model = search->model;
    struct str run = search->unknown;
    search->unknown.length = 0;
    if (run.length == 0)
        return true;
    if (model->unknown_id < 0)
        return error_set(error, "the vocabulary has neither some character nor an \"unk_id\"");
    int32_t id = tokenizer_vocabulary_find(&model->vocabulary, run);
    if (id >= 0 && tokenizer_guard_allows(search->guard, id))
        token_list_append(search->out, id);
    else if (!tokenizer_model_add_bytes(model, run, search->out))
        token_list_append(search->out, model->unknown_id);
    return true;
}

/* Appends the tokens of the path to `reach`, and starts afresh from there. */
static bool settle(struct search *search, struct error *error)
{
    /* Going back, each token moves from where it ends to where it starts. */
    struct tokenizer_unigram_path *paths = search->memory->paths;
    size_t end = search->reach;
    struct tokenizer_unigram_path token = paths[end];
    for (size_t at = end; at > 0;) {
        at -= token.length;
        struct tokenizer_unigram_path before = paths[at];
        paths[at] = token;
        token = before;
    }

    for (size_t at = 0; at < end; at += paths[at].length) {
        if (paths[at].id == search->model->unknown_id) {
            search->unknown.data = search->rest.data + at - search->unknown.length;
            search->unknown.length += paths[at].length;
        } else if (finish_unknown(search, error)) {
            token_list_append(search->out, paths[at].id);
        } else {
            return false;
        }
    }
    /* The sum goes on, so that it is rounded as in `tokenizers`, where that decides ties. */
    paths[0].score = paths[end].score;
    search->rest = str_skip(search->rest, end);
    search->reach = 0;
    return true;
}

bool tokenizer_unigram_encode(struct tokenizer_unigram *unigram,
                              const struct tokenizer_model *model, struct str word,
                              struct tokenizer_guard guard, size_t limit, struct token_list *out,
                              struct error *error)
{
    struct search search = {
        .memory = unigram, .model = model, .guard = guard, .out = out, .rest = word};
    unigram->paths = memory_grow(unigram->paths, &unigram->capacity, 1, sizeof(*unigram->paths));
    unigram->paths[0] = (struct tokenizer_unigram_path){0};
    while (search.rest.length > 0 && out->count <= limit) {
        size_t at = 0;
        do
            at += extend_paths(&search, at);
        while (at < search.reach);
        if (!settle(&search, error))
            return false;
    }
    return finish_unknown(&search, error);
}

void tokenizer_unigram_free(struct tokenizer_unigram *unigram)
{
    free(unigram->paths);
}
