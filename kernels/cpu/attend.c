/*
 * Shares attention out. A tile is a band of one sequence's rows, for a group of query heads with
 * the same KV head, so that all its queries use keys and values that were fetched once. A band
 * that would keep one thread busy while the others wait, as a long decode does, is split into a
 * tile for each span (span.h); a second job then merges those.
 */
#include <assert.h>

#include "kernels/cpu/span.h"

#define MAX_QUERY_HEADS 1024
#define MAX_PARTIAL (BLOCK_MAX_HEAD_SIZE + CPU_LANES)
/* For the partials of split bands. A band that finds no room here stays whole. */
#define SPLIT_FLOATS (8 * MIB)
/* A band is split if one tile of it would be more than this part of a thread's share. */
#define TILES_PER_THREAD 8
/* Fetching a key from memory takes about as long as multiplying it with this many queries. */
#define FETCH_COST 8
#define SPANS_PER_REPORT 4

struct group {
    uint32_t first_head;
    uint32_t head_count;
};

struct band {
    uint32_t first_row;
    uint32_t row_count;
    uint32_t first_span;
    uint32_t span_count;
    uint32_t first_tile;
    uint64_t cost;   /* of one group */
    float *partials; /* [span][head][row] for whole groups; NULL unless the band is split */
};

struct scratch {
    float queries[CPU_TILE_QUERIES * BLOCK_MAX_HEAD_SIZE];
    float totals[CPU_TILE_QUERIES * MAX_PARTIAL];
    float partials[CPU_TILE_QUERIES * MAX_PARTIAL];
};

struct cpu_attention {
    struct scratch *scratch; /* for each thread */
    struct band *bands;
    float *split_partials;
    struct group groups[MAX_QUERY_HEADS];
};

struct attend_job {
    const struct backend *backend;
    const struct backend_buffer *out;
    const struct backend_buffer *qkv;
    const struct attention_layer *layer;
    struct group *groups;
    struct band *bands;
    uint32_t group_count;
    uint32_t band_count;
    uint32_t tile_count;
};

struct cpu_attention *cpu_attention_create(struct backend *backend, struct error *error)
{
    const char *purpose = "attention";
    const struct backend_config *config = &backend->config;
    struct cpu_arena *arena = &backend->memory;
    struct cpu_attention *attention = cpu_arena_take(arena, 1, sizeof(*attention), purpose, error);
    if (!attention)
        return NULL;
    attention->scratch =
        cpu_arena_take(arena, config->thread_count, sizeof(struct scratch), purpose, error);
    attention->bands =
        cpu_arena_take(arena, config->limits.tokens, sizeof(struct band), purpose, error);
    attention->split_partials = cpu_arena_take(arena, SPLIT_FLOATS, sizeof(float), purpose, error);
    return attention->scratch && attention->bands && attention->split_partials ? attention : NULL;
}

static const struct plan_sequence *sequence_of(const struct attend_job *job, uint32_t row)
{
    return &job->backend->plan->sequences[job->backend->sequence_of_row[row]];
}

/* Leaves `values` and `following` unset. */
static struct cpu_queries describe_queries(const struct attend_job *job, const struct band *band,
                                           struct group group)
{
    const struct plan_sequence *sequence = sequence_of(job, band->first_row);
    return (struct cpu_queries){
        .backend = job->backend,
        .layer = job->layer,
        .sequence = sequence,
        .kv_head = ((const uint32_t *)job->layer->kv_head_of->values)[group.first_head],
        .first_position = sequence->first_position + (band->first_row - sequence->first_row),
        .head_count = group.head_count,
        .count = band->row_count * group.head_count,
    };
}

/* Where a tile's query lies in `qkv`, or its result in `out`. */
static float *head_in(const struct attend_job *job, const struct backend_buffer *buffer,
                      const struct band *band, struct group group, uint32_t query)
{
    return cpu_buffer_row(buffer, band->first_row + query / group.head_count) +
           (group.first_head + query % group.head_count) * job->layer->head_size;
}

static float *split_partials(const struct attend_job *job, const struct band *band,
                             struct group group, uint32_t span)
{
    size_t heads_before = (size_t)span * job->layer->query_heads + group.first_head;
    return band->partials +
           heads_before * band->row_count * cpu_partial_size(job->layer->head_size);
}

static void write_outputs(const struct attend_job *job, const struct band *band, struct group group,
                          const struct cpu_queries *queries, const float *totals)
{
    const float *sinks = job->layer->sinks ? job->layer->sinks->values : NULL;
    for (uint32_t i = 0; i < queries->count; i++) {
        cpu_span_finish(queries, head_in(job, job->out, band, group, i),
                        totals + i * cpu_partial_size(job->layer->head_size),
                        sinks ? sinks + group.first_head + i % group.head_count : NULL);
    }
}

static const struct band *band_of_tile(const struct attend_job *job, uint32_t tile)
{
    uint32_t low = 0;
    for (uint32_t high = job->band_count; high - low > 1;) {
        uint32_t middle = low + (high - low) / 2;
        if (job->bands[middle].first_tile <= tile)
            low = middle;
        else
            high = middle;
    }
    return &job->bands[low];
}

static struct group group_of_tile(const struct attend_job *job, const struct band *band,
                                  uint32_t tile)
{
    return job->groups[(tile - band->first_tile) / (band->partials ? band->span_count : 1)];
}

static void attend_tile(const void *context, uint32_t tile, uint32_t thread)
{
    const struct attend_job *job = context;
    const struct attention_layer *layer = job->layer;
    struct scratch *scratch = &job->backend->attention->scratch[thread];
    const struct band *band = band_of_tile(job, tile);
    struct group group = group_of_tile(job, band, tile);

    struct cpu_queries queries = describe_queries(job, band, group);
    struct cpu_queries following;
    if (tile + 1 < job->tile_count) {
        const struct band *next = band_of_tile(job, tile + 1);
        following = describe_queries(job, next, group_of_tile(job, next, tile + 1));
        queries.following = &following;
    }
    queries.values = scratch->queries;
    for (uint32_t i = 0; i < queries.count; i++) {
        job->backend->path->scale(scratch->queries + i * layer->head_size,
                                  head_in(job, job->qkv, band, group, i), layer->scale,
                                  layer->head_size);
    }
    if (band->partials) {
        uint32_t span = (tile - band->first_tile) % band->span_count;
        cpu_span_attend(&queries, band->first_span + span, split_partials(job, band, group, span));
        return;
    }

    cpu_span_attend(&queries, band->first_span, scratch->totals);
    for (uint32_t span = 1; span < band->span_count; span++) {
        cpu_span_attend(&queries, band->first_span + span, scratch->partials);
        cpu_span_merge(&queries, scratch->totals, scratch->partials);
        /* This tile grows with the context, so its parts count as progress too. */
        if (span % SPANS_PER_REPORT == 0)
            PROGRESS_ADVANCE(job->backend->config.progress->work);
    }
    write_outputs(job, band, group, &queries, scratch->totals);
}

static void merge_tile(const void *context, uint32_t tile, uint32_t thread)
{
    (void)thread;
    const struct attend_job *job = context;
    const struct band *band = &job->bands[tile / job->group_count];
    struct group group = job->groups[tile % job->group_count];
    if (!band->partials)
        return;
    struct cpu_queries queries = describe_queries(job, band, group);
    float *totals = split_partials(job, band, group, 0);
    for (uint32_t span = 1; span < band->span_count; span++)
        cpu_span_merge(&queries, totals, split_partials(job, band, group, span));
    write_outputs(job, band, group, &queries, totals);
}

/* Returns the size of the largest group. */
static uint32_t form_groups(struct attend_job *job)
{
    const uint32_t *kv_head_of = job->layer->kv_head_of->values;
    uint32_t largest = 1;
    for (uint32_t head = 0; head < job->layer->query_heads;) {
        uint32_t count = 1;
        while (count < CPU_TILE_QUERIES && head + count < job->layer->query_heads &&
               kv_head_of[head + count] == kv_head_of[head])
            count++;
        job->groups[job->group_count++] = (struct group){head, count};
        largest = MAX_OF(largest, count);
        head += count;
    }
    return largest;
}

/* Returns the cost of all the work. */
static uint64_t form_bands(struct attend_job *job, uint32_t rows, uint32_t group_size)
{
    uint64_t total_cost = 0;
    for (uint32_t row = 0; row < rows;) {
        const struct plan_sequence *sequence = sequence_of(job, row);
        uint32_t left = MIN_OF(sequence->first_row + sequence->row_count, rows) - row;
        uint32_t count = MIN_OF(left, CPU_TILE_QUERIES / group_size);
        uint32_t position = sequence->first_position + (row - sequence->first_row);
        uint32_t first = cpu_window_start(job->layer, position);
        uint32_t end = position + count;
        struct band *band = &job->bands[job->band_count++];
        *band = (struct band){
            .first_row = row,
            .row_count = count,
            .first_span = first / CPU_SPAN_TOKENS,
            .span_count = DIVIDE_UP(end, CPU_SPAN_TOKENS) - first / CPU_SPAN_TOKENS,
            .cost = (uint64_t)(end - first) * 2 * job->layer->head_size *
                    (count * group_size + FETCH_COST),
        };
        total_cost += band->cost * job->group_count;
        row += count;
    }
    return total_cost;
}

/* Numbers the tiles and returns their count. `split_floats` gets the room that partials take. */
static uint32_t split_bands(struct attend_job *job, uint64_t total_cost, size_t *split_floats)
{
    uint32_t thread_count = job->backend->config.thread_count;
    size_t row_floats = job->layer->query_heads * cpu_partial_size(job->layer->head_size);
    uint32_t tile_count = 0;
    for (uint32_t i = 0; i < job->band_count; i++) {
        struct band *band = &job->bands[i];
        size_t floats = row_floats * band->row_count * band->span_count;
        if (thread_count > 1 && band->span_count > 1 && floats <= SPLIT_FLOATS - *split_floats &&
            band->cost > total_cost / thread_count / TILES_PER_THREAD) {
            band->partials = job->backend->attention->split_partials + *split_floats;
            *split_floats += floats;
        }
        band->first_tile = tile_count;
        tile_count += job->group_count * (band->partials ? band->span_count : 1);
    }
    return tile_count;
}

void cpu_attend(struct backend *backend, struct backend_buffer *out,
                const struct backend_buffer *qkv, const struct attention_layer *layer,
                uint32_t rows)
{
    assert(rows <= out->rows && rows <= qkv->rows && rows <= backend->plan->header->token_count);
    assert(out->width == layer->query_heads * layer->head_size && qkv->width >= out->width);
    assert(layer->kv_head_of->bytes == layer->query_heads * sizeof(uint32_t));
    assert(layer->query_heads <= MAX_QUERY_HEADS && layer->head_size == layer->cache->head_size);

    struct attend_job job = {.backend = backend,
                             .out = out,
                             .qkv = qkv,
                             .layer = layer,
                             .groups = backend->attention->groups,
                             .bands = backend->attention->bands};
    uint64_t cost = form_bands(&job, rows, form_groups(&job));
    size_t split_floats = 0;
    uint32_t tile_count = split_bands(&job, cost, &split_floats);
    if (tile_count == 0)
        return;
    job.tile_count = tile_count;
    cpu_pool_run(backend->pool, (struct cpu_job){attend_tile, &job, tile_count, cost / tile_count});
    if (split_floats > 0) {
        tile_count = job.band_count * job.group_count;
        cost = split_floats * FETCH_COST / tile_count;
        cpu_pool_run(backend->pool, (struct cpu_job){merge_tile, &job, tile_count, cost});
    }
}
