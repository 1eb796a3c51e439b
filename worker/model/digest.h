/*
 * A hash of every byte of a model's weights, which its ranks make as they read their shards.
 *
 * Each row of each tensor, or each block of rows that no TP size cuts, is hashed with its place in
 * the model, and the hashes are added up. So the total depends on neither the number of ranks nor
 * the split into files. Where several ranks read a row, they are always neighbours. The first of
 * them counts it, and each shows that it read what the next did.
 */
#pragma once

#include "worker/model/shard.h"

/* Sums over the rows that one rank has read. */
struct model_digest {
    uint64_t all;
    uint64_t with_previous; /* those that the rank before it reads too */
    uint64_t with_next;
};

/* Rows of a tensor that have just been read, in its stored type. */
struct model_rows {
    enum model_part part;
    uint32_t layer;
    enum element_type type;
    struct model_range range;
    const void *bytes;
};

/*
 * A rank adds each of the rows that model_shard_rows() gives it, once. It may add them in runs:
 * each but the last must be a multiple of MODEL_SHARD_ALIGNMENT rows, unless a row is over 8 KiB.
 */
void model_digest_add(struct model_digest *digest, const struct model_config *config, uint32_t rank,
                      uint32_t rank_count, const struct model_rows *rows);
/* The whole model's hash, from its ranks' digests. False if two ranks read a row differently. */
bool model_digest_combine(const struct model_digest *digests, uint32_t rank_count, uint64_t *hash);
