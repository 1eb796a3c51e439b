#include "kernels/cpu/span.h"

#include <string.h>

#define SPAN_PAGES (CPU_SPAN_TOKENS / PLAN_PAGE_TOKENS)

/* A partial is the weighted sum of values, padded to whole vectors, and then these. */
enum {
    WEIGHT_SUM, /* of exp(score - best score); 0 only if the partial is empty */
    BEST_SCORE,
};

/* Positions, counted from the start of the span. */
struct range {
    uint32_t first;
    uint32_t end;
};

struct span {
    const struct cpu_queries *queries;
    uint32_t start;
    const char *keys[SPAN_PAGES];
    const char *values[SPAN_PAGES];
    /* Of the span that comes next, to prefetch while these are read. */
    const char *next_keys[SPAN_PAGES];
    const char *next_values[SPAN_PAGES];
    _Alignas(CPU_CACHE_LINE) float scores[CPU_MAX_BLOCK_ROWS][CPU_SPAN_TOKENS];
};

static size_t padded_size(const struct cpu_queries *queries)
{
    return ROUND_UP(queries->layer->head_size, CPU_LANES);
}

static uint32_t position_of(const struct cpu_queries *queries, uint32_t query)
{
    return queries->first_position + query / queries->head_count;
}

static uint32_t clamp_to_span(const struct span *span, uint32_t position)
{
    return position < span->start ? 0 : MIN_OF(position - span->start, CPU_SPAN_TOKENS);
}

static struct range seen_by(const struct span *span, uint32_t query)
{
    uint32_t position = position_of(span->queries, query);
    return (struct range){clamp_to_span(span, cpu_window_start(span->queries->layer, position)),
                          clamp_to_span(span, position + 1)};
}

static const char *page_at(const struct cpu_queries *queries, uint32_t position)
{
    return cpu_cache_page(queries->layer->cache, queries->backend->plan, queries->sequence,
                          queries->kv_head, position);
}

static void find_pages(struct span *span)
{
    const struct cpu_queries *queries = span->queries;
    uint32_t last_position = position_of(queries, queries->count - 1);
    const struct cpu_queries *next = queries;
    uint32_t next_start = span->start + CPU_SPAN_TOKENS;
    if (next_start > last_position && queries->following) {
        next = queries->following;
        next_start = cpu_window_start(next->layer, next->first_position);
    }
    uint32_t next_last = position_of(next, next->count - 1);

    uint32_t end = DIVIDE_UP(clamp_to_span(span, last_position + 1), PLAN_PAGE_TOKENS);
    for (uint32_t i = seen_by(span, 0).first / PLAN_PAGE_TOKENS; i < end; i++) {
        uint32_t offset = i * PLAN_PAGE_TOKENS;
        span->keys[i] = page_at(queries, span->start + offset);
        span->values[i] = span->keys[i] + queries->layer->cache->key_bytes;
        span->next_keys[i] = span->next_values[i] = span->values[i];
        if (next_start + offset <= next_last) {
            span->next_keys[i] = page_at(next, next_start + offset);
            span->next_values[i] = span->next_keys[i] + queries->layer->cache->key_bytes;
        }
    }
}

/* Adds the values in `range` to the partials of `rows` queries, from row `row` of the block on. */
static void mix(const struct span *span, float *partials, uint32_t row, uint32_t rows,
                struct range range)
{
    if (range.first >= range.end)
        return;
    uint32_t head_size = span->queries->layer->head_size;
    span->queries->backend->path->mix_values(&(struct cpu_paged_product){
        .out = partials + row * cpu_partial_size(head_size),
        .out_stride = cpu_partial_size(head_size),
        .in = span->scores[row],
        .in_stride = CPU_SPAN_TOKENS,
        .pages = span->values,
        .ahead = span->next_values,
        .rows = rows,
        .head_size = head_size,
        .first = range.first,
        .end = range.end,
    });
}

/*
 * A value that a query does not see may be NaN, so a weight of zero would not hide it. The queries
 * go through the positions that all of them see together, and through the ragged ends alone.
 */
static void mix_block(const struct span *span, float *partials, const struct range *seen,
                      uint32_t rows)
{
    struct range shared = {seen[rows - 1].first, MAX_OF(seen[rows - 1].first, seen[0].end)};
    for (uint32_t i = 0; i < rows; i++)
        mix(span, partials, i, 1, (struct range){seen[i].first, MIN_OF(seen[i].end, shared.first)});
    mix(span, partials, 0, rows, shared);
    for (uint32_t i = 0; i < rows; i++)
        mix(span, partials, i, 1, (struct range){shared.end, seen[i].end});
}

static void attend_block(struct span *span, float *partials, uint32_t first_query, uint32_t rows)
{
    const struct cpu_queries *queries = span->queries;
    const struct cpu_path *path = queries->backend->path;
    uint32_t head_size = queries->layer->head_size;
    struct range seen[CPU_MAX_BLOCK_ROWS] = {0};
    for (uint32_t i = 0; i < rows; i++)
        seen[i] = seen_by(span, first_query + i);

    /* Each position has its own lane, and the scores of unseen ones are never read. */
    path->score_keys(&(struct cpu_paged_product){
        .out = span->scores[0],
        .out_stride = CPU_SPAN_TOKENS,
        .in = queries->values + first_query * head_size,
        .in_stride = head_size,
        .pages = span->keys,
        .ahead = span->next_keys,
        .rows = rows,
        .head_size = head_size,
        .first = seen[0].first,
        .end = seen[rows - 1].end,
    });
    for (uint32_t i = 0; i < rows; i++) {
        float *scores = span->scores[i] + seen[i].first;
        uint32_t count = seen[i].end - seen[i].first;
        float *tail = partials + i * cpu_partial_size(head_size) + padded_size(queries);
        tail[BEST_SCORE] = path->maximum(scores, count);
        tail[WEIGHT_SUM] = path->exponentiate(scores, scores, tail[BEST_SCORE], 1, count);
    }
    mix_block(span, partials, seen, rows);
}

void cpu_span_attend(const struct cpu_queries *queries, uint32_t span_index, float *partials)
{
    struct span span;
    span.queries = queries;
    span.start = span_index * CPU_SPAN_TOKENS;
    find_pages(&span);

    size_t size = cpu_partial_size(queries->layer->head_size);
    memset(partials, 0, queries->count * size * sizeof(*partials));
    uint32_t done = 0;
    uint32_t block_rows = queries->backend->path->block_rows;
    for (uint32_t blocks = DIVIDE_UP(queries->count, block_rows); blocks > 0; blocks--) {
        uint32_t rows = DIVIDE_UP(queries->count - done, blocks);
        attend_block(&span, partials + done * size, done, rows);
        done += rows;
    }
}

void cpu_span_merge(const struct cpu_queries *queries, float *totals, const float *partials)
{
    const struct cpu_path *path = queries->backend->path;
    size_t size = cpu_partial_size(queries->layer->head_size);
    size_t tail = padded_size(queries);
    for (uint32_t i = 0; i < queries->count; i++) {
        float *total = totals + i * size;
        const float *partial = partials + i * size;
        if (total[tail + WEIGHT_SUM] == 0) {
            memcpy(total, partial, size * sizeof(*total));
        } else if (partial[tail + WEIGHT_SUM] != 0) {
            float scales[CPU_LANES] = {total[tail + BEST_SCORE], partial[tail + BEST_SCORE]};
            float best = MAX_OF(scales[0], scales[1]);
            path->exponentiate(scales, scales, best, 1, CPU_LANES);
            path->blend(total, total, scales[0], partial, scales[1], size);
            total[tail + BEST_SCORE] = best;
        }
    }
}

void cpu_span_finish(const struct cpu_queries *queries, float *out, const float *total,
                     const float *sink)
{
    const struct cpu_path *path = queries->backend->path;
    const float *tail = total + padded_size(queries);
    float sink_weight = 0;
    if (sink)
        path->exponentiate(&sink_weight, sink, tail[BEST_SCORE], 1, 1);
    path->scale(out, total, 1 / (tail[WEIGHT_SUM] + sink_weight), queries->layer->head_size);
}
