#include "worker/text/tokenizer/trie.h"

#include <stdlib.h>

#include "common/base/memory.h"

/* A token on its way down the tree. */
struct entry {
    struct str rest; /* the bytes that no node stands for yet */
    int32_t id;
    uint32_t node;
};

static int compare_entries(const void *left, const void *right)
{
    struct str a = ((const struct entry *)left)->rest;
    struct str b = ((const struct entry *)right)->rest;
    int order = memcmp(a.data, b.data, MIN_OF(a.length, b.length));
    return order ? order : (a.length > b.length) - (a.length < b.length);
}

struct builder {
    struct tokenizer_trie *trie;
    size_t capacity;
    uint32_t placed; /* the nodes that know where their children begin */
};

/* Notes that the nodes before `end` that have had no children so far will have none before now. */
static void place_until(struct builder *builder, uint32_t end)
{
    struct tokenizer_trie *trie = builder->trie;
    while (builder->placed < end)
        trie->nodes[builder->placed++].first_child = (uint32_t)trie->labels.length;
}

static void add_node(struct builder *builder, char label)
{
    struct tokenizer_trie *trie = builder->trie;
    size_t node = trie->labels.length;
    /* One more marks where the children of the last end. */
    trie->nodes = memory_grow(trie->nodes, &builder->capacity, node + 2, sizeof(*trie->nodes));
    trie->nodes[node].id = -1;
    buffer_append_byte(&trie->labels, label);
}

/* Moves each of the sorted entries down by one byte. Returns how many go on, which it keeps. */
static size_t add_level(struct builder *builder, struct entry *entries, size_t count)
{
    struct tokenizer_trie *trie = builder->trie;
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        struct entry entry = entries[i];
        if (entry.rest.length == 0) {
            trie->nodes[entry.node].id = entry.id;
            continue;
        }
        bool is_first_child = builder->placed <= entry.node;
        place_until(builder, entry.node + 1);
        if (is_first_child || trie->labels.data[trie->labels.length - 1] != entry.rest.data[0])
            add_node(builder, entry.rest.data[0]);
        entries[kept++] =
            (struct entry){str_skip(entry.rest, 1), entry.id, (uint32_t)trie->labels.length - 1};
    }
    return kept;
}

void tokenizer_trie_build(struct tokenizer_trie *trie,
                          const struct tokenizer_vocabulary *vocabulary)
{
    struct entry *entries = memory_alloc(vocabulary->count, sizeof(*entries));
    size_t count = 0;
    for (int32_t id = 0; (uint32_t)id < vocabulary->size; id++) {
        struct str token = tokenizer_vocabulary_get(vocabulary, id);
        if (token.length > 0)
            entries[count++] = (struct entry){token, id, TOKENIZER_TRIE_ROOT};
    }
    qsort(entries, count, sizeof(*entries), compare_entries);

    struct builder builder = {.trie = trie};
    add_node(&builder, '\0');
    while (count > 0)
        count = add_level(&builder, entries, count);
    place_until(&builder, (uint32_t)trie->labels.length + 1);
    free(entries);
}

void tokenizer_trie_free(struct tokenizer_trie *trie)
{
    free(trie->nodes);
    buffer_free(&trie->labels);
}
