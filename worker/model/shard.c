#include "worker/model/shard.h"

#include <assert.h>

bool model_shard_check(const struct model_config *config, uint32_t rank_count, struct error *error)
{
    uint32_t limit =
        MIN_OF(config->query_heads, MIN_OF(config->intermediate_size, config->vocab_size));
    if (rank_count >= 1 && rank_count <= limit)
        return true;
    return error_set(error,
                     "the tensor-parallel size is %u, but must be from 1 to %u, the "
                     "model's %s",
                     rank_count, limit,
                     limit == config->query_heads  ? "number of attention heads"
                     : limit == config->vocab_size ? "vocabulary size"
                                                   : "intermediate size");
}

/* Deals out blocks; the first ranks take the spare ones, and the last block may be short. */
static struct model_range split(uint32_t total, uint32_t block_size, uint32_t rank,
                                uint32_t rank_count)
{
    if (total / block_size < rank_count)
        block_size = 1;
    uint32_t blocks = DIVIDE_UP(total, block_size);
    uint32_t each = blocks / rank_count;
    uint32_t spare = blocks % rank_count;
    uint32_t first = (rank * each + MIN_OF(rank, spare)) * block_size;
    uint32_t count = (each + (rank < spare)) * block_size;
    return (struct model_range){first, MIN_OF(count, total - first)};
}

struct model_shard model_shard_of(const struct model_config *config, uint32_t rank,
                                  uint32_t rank_count)
{
    assert(rank < rank_count && rank_count <= config->query_heads);
    struct model_range heads = split(config->query_heads, 1, rank, rank_count);
    uint32_t group_size = config->query_heads / config->kv_heads;
    uint32_t first_kv = heads.first / group_size;
    uint32_t last_kv = (heads.first + heads.count - 1) / group_size;
    return (struct model_shard){
        .query_heads = heads,
        .kv_heads = {first_kv, last_kv - first_kv + 1},
        .intermediate = split(config->intermediate_size, MODEL_SHARD_ALIGNMENT, rank, rank_count),
        .vocab = split(config->vocab_size, MODEL_SHARD_ALIGNMENT, rank, rank_count),
    };
}

struct model_range model_shard_rows(const struct model_config *config,
                                    const struct model_shard *shard, enum model_part part)
{
    uint32_t size = config->head_size;
    switch (part) {
    case MODEL_EMBEDDING:
    case MODEL_OUTPUT_HEAD:
        return shard->vocab;
    case MODEL_QUERY:
        return (struct model_range){shard->query_heads.first * size,
                                    shard->query_heads.count * size};
    case MODEL_KEY:
    case MODEL_VALUE:
        return (struct model_range){shard->kv_heads.first * size, shard->kv_heads.count * size};
    case MODEL_GATE:
    case MODEL_UP:
        return shard->intermediate;
    default:
        return (struct model_range){0, model_part_shape(config, part).rows};
    }
}

bool model_shard_rows_are_aligned(const struct model_config *config, enum model_part part)
{
    if (part == MODEL_QUERY || part == MODEL_KEY || part == MODEL_VALUE)
        return config->head_size % MODEL_SHARD_ALIGNMENT == 0;
    /* Then split() has a whole block for each rank. */
    return model_part_shape(config, part).rows / MODEL_SHARD_ALIGNMENT >= config->query_heads;
}
