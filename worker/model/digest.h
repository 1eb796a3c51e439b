/*
 * A hash of every byte of a model's weights, which its ranks make as they read their shards.
 *
 * Each row of each tensor, or each block of rows that no TP size cuts, is hashed with its place in
 * the model, and the hashes are added up. So the total depends on neither the number of ranks nor
 * the split into files. Where several ranks read a row, they are always neighbours. The first of
 * them counts it, and each shows that it read what the next did. Quantised weights are hashed as
 * the device gets them.
 */
#pragma once

#include "common/base/str.h"
#include "worker/model/reader.h"

/* Sums over the rows that one rank has read. */
struct model_digest {
    uint64_t all;
    uint64_t with_previous; /* those that the rank before it reads too */
    uint64_t with_next;
};

/*
 * A rank adds each of a matrix's rows that model_shard_rows() gives it, once. It may add them in
 * runs: each but the last must be a multiple of MODEL_SHARD_ALIGNMENT rows.
 */
void model_digest_add_rows(struct model_digest *digest, struct model_shard shard,
                           struct model_place place, struct model_form form,
                           const struct model_rows *rows);
/* For what every rank reads whole: a part that is no matrix, or a matrix's groups. */
void model_digest_add_whole(struct model_digest *digest, struct model_shard shard,
                            struct model_place place, const char *type, struct str bytes);
/* The whole model's hash, from its ranks' digests. False if two ranks read a row differently. */
bool model_digest_combine(const struct model_digest *digests, uint32_t rank_count, uint64_t *hash);
