/*
 * An encoder's attention, where every row of a run sees all the others. A tile is a band of one
 * run's queries in one head (inner/band.h). It takes the keys in order, a few at a time, so its
 * memory does not grow with the run, and a query's sums depend on its own run alone.
 */
#include <assert.h>
#include <math.h>

#include "kernels/cpu/device.h"

/* Of a score's exp, in multiply-adds. */
#define WEIGHT_COST 32
#define KEYS_PER_REPORT (16 * CPU_BAND_KEYS)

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

/* Spare lanes get zeros, since what an earlier tile left there may be slow to multiply. */
static void start_band(struct cpu_band *band, const float *queries, size_t stride, float scale)
{
    for (size_t query = 0; query < ROUND_UP(band->query_count, CPU_LANES); query++) {
        band->best[query] = -INFINITY;
        band->totals[query] = 0;
        for (size_t i = 0; i < band->head_size; i++) {
            band->queries[i][query] =
                query < band->query_count ? queries[query * stride + i] * scale : 0;
        }
    }
}

static void finish_band(const struct cpu_band *band, float *out, size_t stride)
{
    for (size_t query = 0; query < band->query_count; query++) {
        float factor = 1 / band->totals[query];
        for (size_t i = 0; i < band->head_size; i++)
            out[query * stride + i] = band->sums[i][query] * factor;
    }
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

    struct cpu_band *band = &backend->whole_attention->bands[thread];
    band->query_count = MIN_OF(CPU_BAND_QUERIES, run->row_count - first_query);
    band->head_size = job->layer->head_size;
    start_band(band, cpu_buffer_row(job->qkv, run->first_row + first_query) + column,
               job->qkv->stride, job->layer->scale);
    size_t width = job->out->width;
    for (uint32_t first = 0; first < run->row_count; first += CPU_BAND_KEYS) {
        const float *head = cpu_buffer_row(job->qkv, run->first_row + first) + column;
        struct cpu_keys keys = {.keys = head + width,
                                .values = head + 2 * width,
                                .stride = job->qkv->stride,
                                .count = MIN_OF(CPU_BAND_KEYS, run->row_count - first),
                                .are_first = first == 0};
        backend->path->attend_band(band, &keys);
        /* This tile grows with the run, so its parts count as progress too. */
        if ((first + CPU_BAND_KEYS) % KEYS_PER_REPORT == 0)
            PROGRESS_ADVANCE(backend->config.progress->work);
    }
    finish_band(band, cpu_buffer_row(job->out, run->first_row + first_query) + column,
                job->out->stride);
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
