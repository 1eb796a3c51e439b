#include "worker/text/tokenizer/bpe.h"

#include <stdlib.h>

#include "common/base/memory.h"
#include "common/base/utf8.h"

/* In characters. The symbols and the heap of a window this long stay in the processor's cache. */
#define FIRST_WINDOW 4096

/* A token so far, in a doubly linked list. Merging keeps the left symbol and unlinks the right. */
struct tokenizer_bpe_symbol {
    int32_t id;
    uint32_t previous;
    uint32_t next;  /* symbol_count after the last */
    uint32_t rank;  /* of its merge with the next symbol, or 0; other ranks in the heap are stale */
    int32_t result; /* of that merge */
};

static void heap_push(struct tokenizer_bpe *bpe, uint64_t entry)
{
    if (bpe->heap_count == bpe->heap_capacity)
        bpe->heap = memory_grow(bpe->heap, &bpe->heap_capacity, bpe->heap_count + 1, sizeof(entry));
    size_t i = bpe->heap_count++;
    for (; i > 0 && bpe->heap[(i - 1) / 2] > entry; i = (i - 1) / 2)
        bpe->heap[i] = bpe->heap[(i - 1) / 2];
    bpe->heap[i] = entry;
}

static uint64_t heap_pop(struct tokenizer_bpe *bpe)
{
    uint64_t *heap = bpe->heap;
    uint64_t lowest = heap[0];
    size_t count = --bpe->heap_count;
    uint64_t last = heap[count];
    size_t i = 0;
    for (size_t child = 1; child < count; child = 2 * i + 1) {
        child += heap[child + 1] < heap[child]; /* at worst, this compares with `last` itself */
        if (heap[child] >= last)
            break;
        heap[i] = heap[child];
        i = child;
    }
    heap[i] = last;
    return lowest;
}

/*
 * A character becomes its own token, else its bytes' tokens, else the unknown token, else nothing.
 * As in `tokenizers`, an unknown token waits for the next known character, so bytes overtake it.
 * A character that is a control token becomes its bytes too, if the vocabulary has them.
 */
static bool add_characters(struct tokenizer_bpe *bpe, const struct tokenizer_model *model,
                           struct str word, struct error *error)
{
    bool unknown_waits = false;
    while (word.length > 0) {
        int32_t code_point;
        struct str character = str_take(word, utf8_decode(word, &code_point));
        word = str_skip(word, character.length);
        int32_t id = (size_t)code_point < COUNT_OF(model->character_ids)
                         ? model->character_ids[code_point]
                         : tokenizer_vocabulary_find(&model->vocabulary, character);
        /* Some models pad with "!", which is still how they read that character. */
        bool is_plain = code_point >= ' ' && code_point <= '~';
        if (id >= 0 && !is_plain && !tokenizer_guard_allows(bpe->guard, id) &&
            tokenizer_model_add_bytes(model, character, &bpe->characters))
            continue;
        if (id >= 0) {
            if (unknown_waits)
                token_list_append(&bpe->characters, model->unknown_id);
            unknown_waits = false;
            token_list_append(&bpe->characters, id);
        } else if (!tokenizer_model_add_bytes(model, character, &bpe->characters) &&
                   model->has_unknown) {
            if (model->unknown_id < 0)
                return error_set(error, "the vocabulary has neither U+%04X nor its \"unk_token\"",
                                 (unsigned)code_point);
            if (unknown_waits && !model->fuse_unknown)
                token_list_append(&bpe->characters, model->unknown_id);
            unknown_waits = true;
        }
    }
    if (unknown_waits)
        token_list_append(&bpe->characters, model->unknown_id);
    return true;
}

/* Looks up the merge of a symbol with the one that now follows it. */
static void consider(struct tokenizer_bpe *bpe, const struct tokenizer_model *model, uint32_t index)
{
    struct tokenizer_bpe_symbol *symbol = &bpe->symbols[index];
    symbol->rank = 0;
    if (symbol->next == bpe->symbol_count)
        return;
    const struct tokenizer_merge *merge =
        tokenizer_model_merge(model, symbol->id, bpe->symbols[symbol->next].id);
    if (merge->rank == 0 || !tokenizer_guard_allows(bpe->guard, merge->result))
        return;
    symbol->rank = merge->rank;
    symbol->result = merge->result;
    heap_push(bpe, (uint64_t)merge->rank << 32 | index);
}

/* Leaves the tokens of `count` characters in the symbols, each at the index of its first. */
static void merge_window(struct tokenizer_bpe *bpe, const struct tokenizer_model *model,
                         const int32_t *characters, size_t count)
{
    bpe->symbols = memory_grow(bpe->symbols, &bpe->symbol_capacity, count, sizeof(*bpe->symbols));
    bpe->symbol_count = count;
    for (uint32_t i = 0; i < count; i++)
        bpe->symbols[i] =
            (struct tokenizer_bpe_symbol){.id = characters[i], .previous = i - 1, .next = i + 1};
    for (uint32_t i = 0; i < count; i++)
        consider(bpe, model, i);
    while (bpe->heap_count > 0) {
        uint64_t entry = heap_pop(bpe);
        uint32_t index = (uint32_t)entry;
        struct tokenizer_bpe_symbol *left = &bpe->symbols[index];
        if (left->rank != entry >> 32)
            continue;

        struct tokenizer_bpe_symbol *right = &bpe->symbols[left->next];
        right->rank = 0;
        left->id = left->result;
        left->next = right->next;
        if (left->next < bpe->symbol_count)
            bpe->symbols[left->next].previous = index;
        consider(bpe, model, index);
        if (index > 0)
            consider(bpe, model, left->previous);
    }
}

/*
 * A run of tokens is a word's encoding exactly if each two neighbours are the encoding of their own
 * characters. So windows may be joined wherever they share a token. The last eighth of a window is
 * dropped, since it could not see what follows, and the next starts at the last token kept. Returns
 * false if it does not make that token again.
 */
static bool merge_in_windows(struct tokenizer_bpe *bpe, const struct tokenizer_model *model,
                             size_t window, size_t limit, struct token_list *out)
{
    uint32_t shared = 0; /* characters in the shared token */
    for (size_t start = 0; start < bpe->characters.count && out->count <= limit;) {
        size_t left = bpe->characters.count - start;
        merge_window(bpe, model, bpe->characters.ids + start, MIN_OF(left, window));
        if (shared > 0 && bpe->symbols[0].next != shared)
            return false;
        size_t kept = left <= window ? left : window - window / 8;
        uint32_t last = 0;
        for (uint32_t i = shared; i < kept; i = bpe->symbols[i].next) {
            token_list_append(out, bpe->symbols[i].id);
            last = i;
        }
        if (left <= window)
            break;
        if (last == 0)
            return false;
        shared = bpe->symbols[last].next - last;
        start += last;
    }
    return true;
}

bool tokenizer_bpe_encode(struct tokenizer_bpe *bpe, const struct tokenizer_model *model,
                          struct str word, struct tokenizer_guard guard, size_t limit,
                          struct token_list *out, struct error *error)
{
    bpe->guard = guard;
    int32_t whole = model->ignore_merges ? tokenizer_vocabulary_find(&model->vocabulary, word) : -1;
    if (whole >= 0 && tokenizer_guard_allows(bpe->guard, whole)) {
        token_list_append(out, whole);
        return true;
    }
    if (word.length >= UINT32_MAX)
        return error_set(error, "a word of %zu bytes is too long to tokenize", word.length);

    bpe->characters.count = 0;
    if (!add_characters(bpe, model, word, error))
        return false;
    size_t count_before = out->count;
    for (size_t window = FIRST_WINDOW; !merge_in_windows(bpe, model, window, limit, out);
         window *= 8)
        out->count = count_before;
    return true;
}

void tokenizer_bpe_free(struct tokenizer_bpe *bpe)
{
    token_list_free(&bpe->characters);
    free(bpe->symbols);
    free(bpe->heap);
}
