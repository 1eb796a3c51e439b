#include "worker/model/digest.h"

#include <assert.h>
#include <endian.h>
#include <string.h>
#include <xxhash.h>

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

static uint64_t hash_bytes(const void *bytes, size_t length)
{
    uint64_t hash =
        XXH3_64bits_dispatch ? XXH3_64bits_dispatch(bytes, length) : XXH3_64bits(bytes, length);
    release_wide_vectors();
    return hash;
}

static uint64_t hash_quantised_row(struct model_form form, const struct weight_rows *rows,
                                   size_t row, uint32_t columns)
{
    struct weight_format format = form.format;
    size_t first_group = row * rows->group_stride;
    size_t size = weight_scale_size(format.scale);
    const uint64_t hashes[] = {
        htole64(format.code),
        htole64(format.scale),
        htole64(hash_bytes(rows->codes + row * rows->code_stride, columns)),
        htole64(
            hash_bytes((const char *)rows->scales + first_group * size, form.group_count * size)),
        format.has_zeros ? htole64(hash_bytes(rows->zeros + first_group, form.group_count)) : 0,
        format.has_row_scales ? htole64(hash_bytes(&rows->row_scales[row], sizeof(float))) : 0,
    };
    return XXH3_64bits(hashes, sizeof(hashes));
}

/* A tensor that is being added, and the rows of it that the rank's neighbours read. */
struct tensor {
    uint64_t hash;
    struct model_range previous;
    struct model_range next;
};

static struct model_range rows_read_by(struct model_shard shard, int64_t rank,
                                       struct model_place place, bool whole)
{
    if (rank < 0 || rank >= shard.rank_count)
        return (struct model_range){0};
    shard.rank = (uint32_t)rank;
    return whole ? (struct model_range){0, 1} : model_shard_rows(shard, place);
}

static struct tensor tensor_of(struct model_shard shard, struct model_place place, const char *type,
                               bool whole)
{
    char label[MODEL_LABEL_SIZE];
    model_place_label(place, label);
    return (struct tensor){
        .hash = XXH3_64bits_withSeed(label, strlen(label), XXH3_64bits(type, strlen(type))),
        .previous = rows_read_by(shard, (int64_t)shard.rank - 1, place, whole),
        .next = rows_read_by(shard, (int64_t)shard.rank + 1, place, whole),
    };
}

static bool holds(struct model_range range, uint32_t row)
{
    return row >= range.first && row - range.first < range.count;
}

static void add(struct model_digest *digest, const struct tensor *tensor, uint32_t row,
                uint64_t content)
{
    const uint64_t placed[] = {htole64(content), htole64(row)};
    uint64_t hash = XXH3_64bits_withSeed(placed, sizeof(placed), tensor->hash);
    digest->all += hash;
    digest->with_previous += holds(tensor->previous, row) ? hash : 0;
    digest->with_next += holds(tensor->next, row) ? hash : 0;
}

void model_digest_add_rows(struct model_digest *digest, struct model_shard shard,
                           struct model_place place, struct model_form form,
                           const struct model_rows *rows)
{
    uint32_t columns = model_shape_of(shard.spec, place).columns;
    struct model_range range = rows->range;
    if (form.format.code != WEIGHT_PLAIN) {
        struct tensor tensor = tensor_of(shard, place, "quantised", false);
        for (uint32_t i = 0; i < range.count; i++)
            add(digest, &tensor, range.first + i,
                hash_quantised_row(form, &rows->quantised, i, columns));
        return;
    }
    struct tensor tensor = tensor_of(shard, place, element_name(rows->type), false);
    size_t row_bytes = columns * element_size(rows->type);
    /* Hashing short rows one at a time would take twice as long. */
    bool in_blocks = row_bytes <= MAX_SHORT_ROW_BYTES && model_rows_are_aligned(shard.spec, place);
    uint32_t block = in_blocks ? MODEL_SHARD_ALIGNMENT : 1;
    assert(range.first % block == 0);
    for (uint32_t i = 0; i < range.count; i += block)
        add(digest, &tensor, range.first + i,
            hash_bytes((const char *)rows->values + i * row_bytes,
                       MIN_OF(block, range.count - i) * row_bytes));
}

void model_digest_add_whole(struct model_digest *digest, struct model_shard shard,
                            struct model_place place, const char *type, struct str bytes)
{
    struct tensor tensor = tensor_of(shard, place, type, true);
    add(digest, &tensor, 0, hash_bytes(bytes.data, bytes.length));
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
