/* Causal attention for sequences of several rows, in tiles that read the paged cache. */
#include "kernels/cuda/device/attention_tiles.cuh"

namespace
{

/* The positions that any row of a tile sees. */
struct context {
    const uint32_t *pages;
    uint32_t kv_head;
    uint32_t first;
    uint32_t end;
};

/* Slots outside the context become zeros: they may hold NaN, which no weight would cancel. */
template <int ROWS, int SIZE>
DEVICE void copy_pages(shared_rows<ROWS, SIZE> &target, const cuda_attention &layer,
                       const context &seen, uint32_t base, cache_part part)
{
    constexpr uint32_t ROWS_AT_ONCE = TILE_THREADS / (SIZE / 8);
    uint32_t run = threadIdx.x % (SIZE / 8);
    uint32_t column = 8 * run + (part == CACHE_VALUES ? first_value_column<SIZE>() : 0);
    bool is_in_head = column < layer.head_size;
    uint32_t pages[ROWS / PLAN_PAGE_TOKENS];
#pragma unroll
    for (uint32_t i = 0; i < ROWS / PLAN_PAGE_TOKENS; i++)
        pages[i] = seen.pages[min(base / PLAN_PAGE_TOKENS + i, (seen.end - 1) / PLAN_PAGE_TOKENS)];
#pragma unroll
    for (uint32_t first = 0; first < ROWS; first += ROWS_AT_ONCE) {
        uint32_t row = first + threadIdx.x / (SIZE / 8);
        const uint16_t *slots =
            cache_slots(layer, pages[first / PLAN_PAGE_TOKENS], seen.kv_head, part);
        uint32_t offset = row % PLAN_PAGE_TOKENS * layer.head_size + (is_in_head ? column : 0);
        copy_async(target.at(row, run), slots + offset,
                   is_in_head && base + row >= seen.first && base + row < seen.end);
    }
}

/* `position` is that of the warp's first row, and `base` that of the first score. */
template <int GROUPS>
DEVICE void hide_unseen(float (&scores)[GROUPS][4], const cuda_attention &layer, uint32_t position,
                        uint32_t base)
{
    if (base + 8 * GROUPS <= position + 1 && base >= first_visible(layer, position + WARP_ROWS - 1))
        return;
#pragma unroll
    for (int i = 0; i < 4 * GROUPS; i++) {
        uint32_t own = position + threadIdx.x % WARP / 4 + i / 2 % 2 * 8;
        uint32_t other = base + i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2;
        if (other > own || other < first_visible(layer, own))
            scores[i / 4][i % 4] = -INFINITY;
    }
}

template <typename T, int SIZE>
DEVICE void attend_tile(shared_tiles<SIZE> &shared, const cuda_step &step, const tiled_job &job,
                        prefill_tile tile)
{
    constexpr uint32_t POSITIONS = shared_tiles<SIZE>::POSITIONS;
    const cuda_attention &layer = job.layer;
    context seen = {step.plan.page_entries + first_entry(layer, tile), layer.kv_head_of[blockIdx.x],
                    first_visible(layer, tile.first_position),
                    tile.first_position + tile.row_count};
    uint32_t position = tile.first_position + threadIdx.x / WARP * WARP_ROWS;
    uint32_t base = seen.first / PLAN_PAGE_TOKENS * PLAN_PAGE_TOKENS;
    copy_queries(shared, job, tile);
    copy_pages(shared.keys, layer, seen, base, CACHE_KEYS);

    warp_softmax<PART_SIZE<SIZE>> softmax = {{-INFINITY, -INFINITY}, {}, {}};
    for (; base < seen.end; base += POSITIONS) {
        bool has_work = position < seen.end && base < position + WARP_ROWS;
        float scores[POSITIONS / 8][4] = {};
        wait_for_copies();
        __syncthreads(); /* The keys are here, and nobody still reads the last values. */
        copy_pages(shared.values, layer, seen, base, CACHE_VALUES);
        if (has_work)
            multiply_keys<T>(scores, shared);

        wait_for_copies();
        __syncthreads(); /* The values are here, and nobody still reads the keys. */
        if (base + POSITIONS < seen.end)
            copy_pages(shared.keys, layer, seen, base + POSITIONS, CACHE_KEYS);
        if (has_work) {
            hide_unseen(scores, layer, position, base);
            weigh(softmax, scores, layer.scale * LOG2_E);
            multiply_values<T>(softmax, scores, shared);
        }
    }
    if (position < seen.end)
        write_rows<T>(softmax, shared, job, tile);
    report_walk(step, seen.end - seen.first);
}

template <typename T, int SIZE>
__global__ void __launch_bounds__(TILE_THREADS, SIZE <= 64 ? 3 : 2)
    attend_prefill(cuda_step step, tiled_job job)
{
    shared_tiles<SIZE> &shared = sized_shared<shared_tiles<SIZE>>();
    send_signal(step);
    uint32_t count = tables_of(step)->tile_count;
    for (uint32_t i = blockIdx.y; i < count; i += gridDim.y) {
        /* Later tiles tend to see more positions, so they start first. */
        attend_tile<T>(shared, step, job, tiles_of(step)[count - 1 - i]);
        __syncthreads();
    }
}

template <typename T, int SIZE>
cudaError_t launch_tiles(const cuda_step &step, tiled_job job, uint32_t rows)
{
    uint32_t sequences = MIN_OF(DIVIDE_UP(rows, 2), step.plan.limits.sequences);
    return launch<sizeof(shared_tiles<SIZE>)>(
        attend_prefill<T, SIZE>, tile_grid<SIZE>(job, rows, sequences), TILE_THREADS, step, job);
}

} // namespace

cudaError_t cuda_launch_attend_prefill(const cuda_step *step, void *out, const void *qkv,
                                       const cuda_attention *layer, uint32_t rows)
{
    if (!cuda_head_size_is_supported(layer->head_size))
        return cudaErrorInvalidValue;
    return FOR_HEAD_SIZE(step, launch_tiles, layer->head_size)(
        *step, {(uint16_t *)out, (const uint16_t *)qkv, *layer}, rows);
}
