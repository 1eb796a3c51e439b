#include "worker/text/grammar/masks.h"

#include <stdlib.h>
#include <xxhash.h>

#include "common/base/memory.h"
#include "worker/text/grammar/limits.h"

#define ENTRY_BYTES 128 /* at most, with the room that an index has to spare */

struct shared_mask *masks_find(struct masks *masks, struct machine_hash state)
{
    uint32_t index = intern_find(&masks->by_state, INTERN_KEY(state));
    if (index == INTERN_NONE)
        return NULL;
    struct shared_mask *mask = masks->by_state.entries[index].pointer;
    atomic_fetch_add(&mask->holders, 1);
    return mask;
}

struct shared_mask *masks_make(const uint32_t *words, uint32_t word_count)
{
    struct shared_mask *shared = memory_alloc(1, sizeof(*shared) + word_count * sizeof(*words));
    shared->holders = 1;
    shared->mask = (struct grammar_mask){shared->words, .word_count = word_count};
    for (uint32_t i = 0; i < word_count; i++) {
        shared->words[i] = words[i];
        shared->mask.allowed_count += words[i] ? (uint32_t)__builtin_popcount(words[i]) : 0;
    }
    return shared;
}

struct shared_mask *masks_add(struct masks *masks, struct machine_hash state, const uint32_t *words,
                              uint32_t word_count)
{
    /* A mask is cheap to make again, so a full cache simply starts afresh. */
    size_t mask_bytes = word_count * sizeof(*words);
    if (masks->bytes + mask_bytes + 2 * ENTRY_BYTES > GRAMMAR_MASK_CACHE_BYTES)
        masks_clear(masks);

    XXH128_hash_t content = XXH3_128bits(words, mask_bytes);
    uint32_t index = intern_add(&masks->by_content, INTERN_KEY(content));
    struct intern_entry *entry = &masks->by_content.entries[index];
    if (!entry->pointer) {
        entry->pointer = masks_make(words, word_count);
        masks->bytes += ENTRY_BYTES + mask_bytes;
    }
    index = intern_add(&masks->by_state, INTERN_KEY(state));
    masks->by_state.entries[index].pointer = entry->pointer;
    masks->bytes += ENTRY_BYTES;
    return masks_find(masks, state);
}

void masks_release(struct shared_mask *mask)
{
    if (mask && atomic_fetch_sub(&mask->holders, 1) == 1)
        free(mask);
}

void masks_clear(struct masks *masks)
{
    for (uint32_t i = 0; i < masks->by_content.count; i++)
        masks_release(masks->by_content.entries[i].pointer);
    intern_free(&masks->by_state);
    intern_free(&masks->by_content);
    masks->bytes = 0;
}
