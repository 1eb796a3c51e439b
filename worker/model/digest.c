#include "worker/model/digest.h"

#include <assert.h>
#include <endian.h>
#include <string.h>
#include <xxhash.h>

#include "worker/model/parts.h"

#define MAX_SHORT_ROW_BYTES (8 * KIB)

/*
 * XXH3_64bits() with the processor's widest vectors, and so about three times as fast. Only some
 * builds of the library have it.
 */
extern XXH64_hash_t XXH3_64bits_dispatch(const void *input, size_t length) __attribute__((weak));

/*
 * Debian 12's build of that function leaves the upper halves of the vector registers in use. The
 * SSE code that packs the rows next would then lose as much time as the hash itself takes.
 */
static void release_wide_vectors(void)
{
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx"))
        __asm__ volatile("vzeroupper");
#endif
}

static uint64_t hash_block(const void *bytes, size_t length, uint64_t tensor_hash, uint32_t row)
{
    uint64_t content =
        XXH3_64bits_dispatch ? XXH3_64bits_dispatch(bytes, length) : XXH3_64bits(bytes, length);
    release_wide_vectors();
    const uint64_t placed[] = {htole64(content), htole64(row)};
    return XXH3_64bits_withSeed(placed, sizeof(placed), tensor_hash);
}

static uint64_t hash_tensor(const struct model_rows *rows)
{
    char name[MODEL_PART_NAME_SIZE];
    const char *type = element_name(rows->type);
    model_part_name(rows->part, rows->layer, name);
    return XXH3_64bits_withSeed(name, strlen(name), XXH3_64bits(type, strlen(type)));
}

/* None for a rank that does not exist. */
static struct model_range rows_of(const struct model_config *config, enum model_part part,
                                  int64_t rank, uint32_t rank_count)
{
    if (rank < 0 || rank >= rank_count)
        return (struct model_range){0};
    struct model_shard shard = model_shard_of(config, (uint32_t)rank, rank_count);
    return model_shard_rows(config, &shard, part);
}

static bool holds(struct model_range range, uint32_t row)
{
    return row >= range.first && row - range.first < range.count;
}

void model_digest_add(struct model_digest *digest, const struct model_config *config, uint32_t rank,
                      uint32_t rank_count, const struct model_rows *rows)
{
    struct model_range previous = rows_of(config, rows->part, (int64_t)rank - 1, rank_count);
    struct model_range next = rows_of(config, rows->part, (int64_t)rank + 1, rank_count);
    size_t row_bytes = model_part_shape(config, rows->part).columns * element_size(rows->type);
    uint64_t tensor_hash = hash_tensor(rows);
    /* Hashing short rows one at a time would take twice as long. */
    bool in_blocks =
        row_bytes <= MAX_SHORT_ROW_BYTES && model_shard_rows_are_aligned(config, rows->part);
    uint32_t block = in_blocks ? MODEL_SHARD_ALIGNMENT : 1;
    assert(rows->range.first % block == 0);
    for (uint32_t i = 0; i < rows->range.count; i += block) {
        uint32_t row = rows->range.first + i;
        uint64_t hash =
            hash_block((const char *)rows->bytes + i * row_bytes,
                       MIN_OF(block, rows->range.count - i) * row_bytes, tensor_hash, row);
        digest->all += hash;
        digest->with_previous += holds(previous, row) ? hash : 0;
        digest->with_next += holds(next, row) ? hash : 0;
    }
}

bool model_digest_combine(const struct model_digest *digests, uint32_t rank_count, uint64_t *hash)
{
    *hash = 0;
    for (uint32_t rank = 0; rank < rank_count; rank++) {
        if (rank > 0 && digests[rank].with_previous != digests[rank - 1].with_next)
            return false;
        *hash += digests[rank].all - digests[rank].with_previous;
    }
    return true;
}
