/*
 * A list of token ids. It grows by small blocks of one size: thousands of lists grow side by side,
 * and arrays that were reallocated would leave holes that stay resident.
 */
#pragma once

#include "common/base/buffer.h"

#define FOREIGN_BLOCK_IDS 128

/* Zeroed is empty. Lowering `count` drops the last ids. */
struct foreign_ids {
    size_t count;

    /* private */
    uint32_t **blocks;
    size_t block_count;
    size_t block_capacity;
};

static inline uint32_t foreign_ids_at(const struct foreign_ids *ids, size_t index)
{
    return ids->blocks[index / FOREIGN_BLOCK_IDS][index % FOREIGN_BLOCK_IDS];
}

void foreign_ids_add(struct foreign_ids *ids, uint32_t id);
/* Adds those of a JSON list. Returns false if it holds anything else. */
bool foreign_ids_read(struct foreign_ids *ids, struct str list);
/* Appends ids `from` up to `to`, with a comma before each unless `out` ends in a bracket. */
void foreign_ids_write(struct buffer *out, const struct foreign_ids *ids, size_t from, size_t to);
void foreign_ids_free(struct foreign_ids *ids);
