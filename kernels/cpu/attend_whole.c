/*
 * An encoder's attention, where every row of a run sees all the others. A tile is a band of one
 * run's queries in one head (inner/band.h). It takes the keys in order, a few at a time, so its
 * memory does not grow with the run, and a query's sums depend on its own run alone.
 */
#include <assert.h>
#include <math.h>
#include <string.h>

#include "kernels/cpu/device.h"

/* Of a score's exp, in multiply-adds. */
#define WEIGHT_COST 32
#define KEYS_PER_REPORT (16 * CPU_BAND_KEYS)

typedef float four_floats __attribute__((vector_size(16)));

struct cpu_whole_attention {
    struct cpu_band *bands; /* for each thread */
    uint32_t *first_tiles;  /* for each run of the plan */
};

struct whole_job {
    const struct backend *backend;
    const struct backend_buffer *out;
    const struct backend_buffer *qkv;
    const struct attention_layer *layer;
};

struct cpu_whole_attention *cpu_whole_attention_create(struct backend *backend, struct error *error)
{
    const char *purpose = "attention";
    const struct backend_config *config = &backend->config;
    struct cpu_arena *arena = &backend->memory;
    struct cpu_whole_attention *whole = cpu_arena_take(arena, 1, sizeof(*whole), purpose, error);
    if (!whole)
        return NULL;
    whole->bands =
        cpu_arena_take(arena, config->thread_count, sizeof(struct cpu_band), purpose, error);
    whole->first_tiles =
        cpu_arena_take(arena, config->limits.sequences, sizeof(uint32_t), purpose, error);
    return whole->bands && whole->first_tiles ? whole : NULL;
}

static uint32_t run_of_tile(const struct backend *backend, uint32_t tile)
{
    uint32_t run = 0;
    for (uint32_t count = backend->plan->header->sequence_count; count > 1; count -= count / 2) {
        if (backend->whole_attention->first_tiles[run + count / 2] <= tile)
            run += count / 2;
    }
    return run;
}

/* One head of some rows. They lie too far apart for the processor to see the next one coming. */
static void prefetch(const float *head, size_t stride, size_t rows, size_t head_size)
{
    for (size_t row = 0; row < rows; row++) {
        for (size_t i = 0; i < head_size; i += CPU_LANES)
            __builtin_prefetch(head + row * stride + i, 0, 2);
    }
}

/* Two perfect shuffles of four rows transpose them. */
static void transpose_four(float *to, size_t to_stride, const float *from, size_t from_stride,
                           float factor)
{
    four_floats rows[4];
#pragma GCC unroll 4
    for (size_t i = 0; i < 4; i++)
        memcpy(&rows[i], from + i * from_stride, sizeof(rows[i]));
#pragma GCC unroll 2
    for (int round = 0; round < 2; round++) {
        four_floats mixed[] = {__builtin_shufflevector(rows[0], rows[2], 0, 4, 1, 5),
                               __builtin_shufflevector(rows[0], rows[2], 2, 6, 3, 7),
                               __builtin_shufflevector(rows[1], rows[3], 0, 4, 1, 5),
                               __builtin_shufflevector(rows[1], rows[3], 2, 6, 3, 7)};
        memcpy(rows, mixed, sizeof(rows));
    }
#pragma GCC unroll 4
    for (size_t i = 0; i < 4; i++) {
        four_floats scaled = rows[i] * factor;
        memcpy(to + i * to_stride, &scaled, sizeof(scaled));
    }
}

/* to[column][row] = from[row][column] * factor. */
static void transpose(float *to, size_t to_stride, const float *from, size_t from_stride,
                      size_t rows, size_t columns, float factor)
{
    for (size_t row = 0; row + 4 <= rows; row += 4) {
        for (size_t column = 0; column + 4 <= columns; column += 4) {
            transpose_four(to + column * to_stride + row, to_stride,
                           from + row * from_stride + column, from_stride, factor);
        }
    }
    for (size_t row = 0; row < rows; row++) {
        for (size_t column = row < rows - rows % 4 ? columns - columns % 4 : 0; column < columns;
             column++)
            to[column * to_stride + row] = from[row * from_stride + column] * factor;
    }
}

static void start_band(struct cpu_band *band, const float *queries, size_t stride, float scale)
{
    size_t lane_count = ROUND_UP(band->query_count, CPU_LANES);
    for (size_t query = 0; query < lane_count; query++) {
        band->best[query] = -INFINITY;
        band->totals[query] = 0;
    }
    /* What an earlier tile left in the spare lanes may be slow to multiply. */
    for (size_t i = 0; i < band->head_size; i++)
        memset(&band->queries[i][lane_count - CPU_LANES], 0, CPU_LANES * sizeof(float));
    transpose(band->queries[0], CPU_BAND_QUERIES, queries, stride, band->query_count,
              band->head_size, scale);
}

static void finish_band(const struct cpu_path *path, const struct cpu_band *band, float *out,
                        size_t stride)
{
    transpose(out, stride, band->sums[0], CPU_BAND_QUERIES, band->head_size, band->query_count, 1);
    for (size_t query = 0; query < band->query_count; query++, out += stride)
        path->scale(out, out, 1 / band->totals[query], band->head_size);
}

/* Those of a run's rows from `first` on, which it also starts to fetch. */
static struct cpu_keys fetch_keys(const struct whole_job *job, const struct plan_sequence *run,
                                  size_t column, uint32_t first)
{
    const float *head = cpu_buffer_row(job->qkv, run->first_row + first) + column;
    struct cpu_keys keys = {.keys = head + job->out->width,
                            .values = head + 2 * (size_t)job->out->width,
                            .stride = job->qkv->stride,
                            .count = MIN_OF(CPU_BAND_KEYS, run->row_count - first),
                            .are_first = first == 0};
    prefetch(keys.keys, keys.stride, keys.count, job->layer->head_size);
    prefetch(keys.values, keys.stride, keys.count, job->layer->head_size);
    return keys;
}

static void attend_tile(const void *context, uint32_t tile, uint32_t thread)
{
    const struct whole_job *job = context;
    const struct backend *backend = job->backend;
    uint32_t run_index = run_of_tile(backend, tile);
    const struct plan_sequence *run = &backend->plan->sequences[run_index];
    /* A head's bands are neighbours, so that a thread finds the keys in its cache. */
    uint32_t index = tile - backend->whole_attention->first_tiles[run_index];
    uint32_t band_count = DIVIDE_UP(run->row_count, CPU_BAND_QUERIES);
    size_t column = (size_t)(index / band_count) * job->layer->head_size;
    uint32_t first_query = index % band_count * CPU_BAND_QUERIES;
    const float *queries = cpu_buffer_row(job->qkv, run->first_row + first_query) + column;
    float *out = cpu_buffer_row(job->out, run->first_row + first_query) + column;

    struct cpu_band *band = &backend->whole_attention->bands[thread];
    band->query_count = MIN_OF(CPU_BAND_QUERIES, run->row_count - first_query);
    band->head_size = job->layer->head_size;
    prefetch(queries, job->qkv->stride, band->query_count, band->head_size);
    struct cpu_keys keys = fetch_keys(job, run, column, 0);
    prefetch(out, job->out->stride, band->query_count, band->head_size);
    start_band(band, queries, job->qkv->stride, job->layer->scale);
    for (uint32_t next = CPU_BAND_KEYS; next < run->row_count; next += CPU_BAND_KEYS) {
        struct cpu_keys following = fetch_keys(job, run, column, next);
        backend->path->attend_band(band, &keys);
        keys = following;
        /* This tile grows with the run, so its parts count as progress too. */
        if (next % KEYS_PER_REPORT == 0)
            PROGRESS_ADVANCE(backend->config.progress->work);
    }
    backend->path->attend_band(band, &keys);
    finish_band(backend->path, band, out, job->out->stride);
}

void cpu_attend_whole(struct backend *backend, struct backend_buffer *out,
                      const struct backend_buffer *qkv, const struct attention_layer *layer,
                      uint32_t rows)
{
    const struct plan *plan = backend->plan;
    assert(rows <= out->rows && rows <= qkv->rows && rows == plan->header->token_count);
    assert(out->width == layer->query_heads * layer->head_size && qkv->width == 3 * out->width);
    assert(layer->head_size <= BLOCK_MAX_HEAD_SIZE);
    assert(plan->header->sequence_count <= backend->config.limits.sequences);

    uint32_t tile_count = 0;
    uint64_t score_count = 0;
    for (uint32_t i = 0; i < plan->header->sequence_count; i++) {
        uint32_t length = plan->sequences[i].row_count;
        backend->whole_attention->first_tiles[i] = tile_count;
        tile_count += layer->query_heads * DIVIDE_UP(length, CPU_BAND_QUERIES);
        score_count += (uint64_t)layer->query_heads * ROUND_UP(length, CPU_LANES) * length;
    }
    if (tile_count == 0)
        return;
    uint64_t cost = score_count * (2 * layer->head_size + WEIGHT_COST);
    struct whole_job job = {backend, out, qkv, layer};
    cpu_pool_run(backend->pool, (struct cpu_job){attend_tile, &job, tile_count, cost / tile_count});
}
