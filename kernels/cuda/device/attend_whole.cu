/* An encoder's attention, in tiles that read all their run's keys and values from `qkv`. */
#include "kernels/cuda/device/attention_tiles.cuh"

namespace
{

/* Rows past the run become zeros: they may hold NaN, which no weight would cancel. */
template <int ROWS, int SIZE>
DEVICE void copy_rows(shared_rows<ROWS, SIZE> &target, const tiled_job &job, plan_sequence whole,
                      uint32_t base, cache_part part)
{
    constexpr uint32_t ROWS_AT_ONCE = TILE_THREADS / (SIZE / 8);
    uint32_t run = threadIdx.x % (SIZE / 8);
    uint32_t column = 8 * run + (part == CACHE_VALUES ? first_value_column<SIZE>() : 0);
    uint32_t head = (part == CACHE_VALUES ? 2 : 1) * job.layer.query_heads + blockIdx.x;
#pragma unroll
    for (uint32_t first = 0; first < ROWS; first += ROWS_AT_ONCE) {
        uint32_t row = first + threadIdx.x / (SIZE / 8);
        bool wanted = base + row < whole.row_count && column < job.layer.head_size;
        size_t index = qkv_index(job.layer, whole.first_row + base + row, head) + column;
        copy_async(target.at(row, run), job.qkv + (wanted ? index : 0), wanted);
    }
}

/* Keeps the first `count` scores of each row. */
template <int GROUPS> DEVICE void hide_rest(float (&scores)[GROUPS][4], uint32_t count)
{
    if (count >= 8 * GROUPS)
        return;
#pragma unroll
    for (int i = 0; i < 4 * GROUPS; i++) {
        if (i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2 >= count)
            scores[i / 4][i % 4] = -INFINITY;
    }
}

template <typename T, int SIZE>
DEVICE void attend_tile(shared_tiles<SIZE> &shared, const cuda_step &step, const tiled_job &job,
                        prefill_tile tile)
{
    constexpr uint32_t POSITIONS = shared_tiles<SIZE>::POSITIONS;
    plan_sequence whole = sequence_of_row(step.plan, tile.first_row);
    bool has_work = threadIdx.x / WARP * WARP_ROWS < tile.row_count;
    copy_queries(shared, job, tile);
    copy_rows(shared.keys, job, whole, 0, CACHE_KEYS);

    warp_softmax<PART_SIZE<SIZE>> softmax = {{-INFINITY, -INFINITY}, {}, {}};
    for (uint32_t base = 0; base < whole.row_count; base += POSITIONS) {
        float scores[POSITIONS / 8][4] = {};
        wait_for_copies();
        __syncthreads(); /* The keys are here, and nobody still reads the last values. */
        copy_rows(shared.values, job, whole, base, CACHE_VALUES);
        if (has_work)
            multiply_keys<T>(scores, shared);

        wait_for_copies();
        __syncthreads(); /* The values are here, and nobody still reads the keys. */
        if (base + POSITIONS < whole.row_count)
            copy_rows(shared.keys, job, whole, base + POSITIONS, CACHE_KEYS);
        if (has_work) {
            hide_rest(scores, whole.row_count - base);
            weigh(softmax, scores, job.layer.scale * LOG2_E);
            multiply_values<T>(softmax, scores, shared);
        }
    }
    if (has_work)
        write_rows<T>(softmax, shared, job, tile);
    report_walk(step, whole.row_count);
}

template <typename T, int SIZE>
__global__ void __launch_bounds__(TILE_THREADS, SIZE <= 64 ? 3 : 2)
    attend_whole(cuda_step step, tiled_job job)
{
    shared_tiles<SIZE> &shared = sized_shared<shared_tiles<SIZE>>();
    send_signal(step);
    for (uint32_t i = blockIdx.y; i < tables_of(step)->tile_count; i += gridDim.y) {
        attend_tile<T>(shared, step, job, tiles_of(step)[i]);
        __syncthreads();
    }
}

template <typename T, int SIZE>
cudaError_t launch_tiles(const cuda_step &step, tiled_job job, uint32_t rows)
{
    dim3 grid = tile_grid<SIZE>(job, rows, MIN_OF(rows, step.plan.limits.sequences));
    return launch<sizeof(shared_tiles<SIZE>)>(attend_whole<T, SIZE>, grid, TILE_THREADS, step, job);
}

} // namespace

cudaError_t cuda_launch_attend_whole(const cuda_step *step, void *out, const void *qkv,
                                     uint32_t heads, uint32_t head_size, float scale, uint32_t rows)
{
    if (!cuda_head_size_is_supported(head_size))
        return cudaErrorInvalidValue;
    tiled_job job = {(uint16_t *)out, (const uint16_t *)qkv, {}};
    job.layer.query_heads = job.layer.kv_heads = heads;
    job.layer.head_size = head_size;
    job.layer.scale = scale;
    /* Many encoders have heads of 32, which padding would make twice the work. */
    if (head_size <= 32)
        return FOR_TYPE(step, launch_tiles, 32)(*step, job, rows);
    return FOR_HEAD_SIZE(step, launch_tiles, head_size)(*step, job, rows);
}
