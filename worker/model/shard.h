/* Which part of a model each rank of a tensor-parallel group holds. */
#pragma once

#include "worker/model/weights.h"

/* Kernels work on panels of 16 rows, and tensor cores on tiles of 16. */
#define MODEL_SHARD_ALIGNMENT 16

struct model_range {
    uint32_t first;
    uint32_t count; /* never 0 */
};

/*
 * Query heads, intermediate and vocab each belong to one rank, in rank order. Query head h reads
 * KV head h / (query_heads / kv_heads), and a rank holds every KV head that its query heads read,
 * so neighbours may hold the same one.
 */
struct model_shard {
    struct model_range query_heads;
    struct model_range kv_heads;
    struct model_range intermediate; /* starts on a multiple of 16, unless the model is too small */
    struct model_range vocab;        /* the same */
};

/* Any rank count from 1 to the number of query heads works. */
bool model_shard_check(const struct model_config *config, uint32_t rank_count, struct error *error);
/* `rank_count` must have passed model_shard_check(). */
struct model_shard model_shard_of(const struct model_config *config, uint32_t rank,
                                  uint32_t rank_count);
/*
 * The rows of a part that the shard's rank reads. That is all of them for a vector, and for a
 * matrix that is cut by columns.
 */
struct model_range model_shard_rows(const struct model_config *config,
                                    const struct model_shard *shard, enum model_part part);
/* Whether those rows start on a multiple of MODEL_SHARD_ALIGNMENT, whatever the rank count. */
bool model_shard_rows_are_aligned(const struct model_config *config, enum model_part part);
