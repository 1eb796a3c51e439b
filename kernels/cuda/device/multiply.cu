/*
 * Products that decode their weights on the way to the tensor cores: of a quantised matrix with a
 * few rows, and of each expert with the rows that chose it.
 *
 * A warp multiplies 16 rows of weights with a tile of input rows, 32 columns at a time. A sum does
 * not mind which of its terms stands where, so each lane takes 8 neighbouring columns of both, and
 * hands them over as the 4 and 4 that two instructions want of it. Operands thus go from global
 * memory straight to registers.
 *
 * With few rows, the time goes into reading weights. The warps of a block then share the same 16
 * rows and split the columns, so that even a small matrix keeps every multiprocessor reading. With
 * many, each warp has 16 rows of its own, and the block shares the input rows through its cache.
 *
 * A result depends neither on the tile's other rows nor on its place among them.
 */
#include "kernels/cuda/device/block.cuh"
#include "kernels/cuda/device/step.cuh"
#include "kernels/cuda/device/weights.cuh"

namespace
{

constexpr uint32_t WARPS = 8;
constexpr uint32_t THREADS = WARPS * WARP;
constexpr uint32_t WARP_OUTPUTS = 16;
constexpr uint32_t WARP_COLUMNS = 4 * RUN;
constexpr uint32_t BAND_ROWS = 8; /* the input rows of one instruction */
constexpr uint32_t NO_ROW = UINT32_MAX;

struct multiply_job {
    void *out;
    const uint16_t *in;
    const float *biases;
    uint32_t width; /* of `out` */
    bool out_is_float;
    uint32_t tile_count;
    /* For one matrix. */
    cuda_weights weights;
    uint32_t rows;
    /* For experts, unless `matrices` is NULL. */
    const cuda_weights *matrices;
    const cuda_tile *tiles;
    const uint32_t *order;
    uint32_t choices_per_input;
};

template <uint32_t TILE_ROWS> struct block_shape {
    static constexpr uint32_t BANDS = TILE_ROWS / BAND_ROWS;
    static constexpr uint32_t SPLITS = TILE_ROWS == CUDA_FEW_ROWS ? WARPS : 1;
    static constexpr uint32_t OUTPUTS = WARPS / SPLITS * WARP_OUTPUTS;
    /* The runs of each row that a lane asks for before it decodes the first. */
    static constexpr uint32_t AHEAD = TILE_ROWS == CUDA_FEW_ROWS ? 4 : 2;
};

/* The row of `out` for a row of the tile. */
DEVICE uint32_t out_row_of(const multiply_job &job, cuda_tile tile, uint32_t index)
{
    return job.matrices ? job.order[tile.first + index] : index;
}

/* With g = lane / 4, `upper` and `lower` are of weight rows g and g + 8, and `inputs` of rows g. */
template <typename T, uint32_t BANDS>
DEVICE void multiply_runs(float (&sums)[BANDS][4], uint4 upper, uint4 lower, const uint16_t *in,
                          const uint32_t (&inputs)[BANDS], uint32_t input_count, uint32_t column,
                          uint32_t columns)
{
#pragma unroll
    for (uint32_t band = 0; band < BANDS; band++) {
        if (band * BAND_ROWS >= input_count)
            continue;
        uint4 run = {};
        if (inputs[band] != NO_ROW && column < columns)
            run = load_run(in + (size_t)inputs[band] * columns, column, columns);
        multiply_tiles<T>(sums[band], {upper.x, lower.x, upper.y, lower.y}, run.x, run.y);
        multiply_tiles<T>(sums[band], {upper.z, lower.z, upper.w, lower.w}, run.z, run.w);
    }
}

/* Rows past the matrix's end repeat its last, and their sums are never stored. */
template <typename T, typename Shape>
DEVICE void sum_columns(float (&sums)[Shape::BANDS][4], const multiply_job &job,
                        const cuda_weights &weights, cuda_tile tile, uint32_t first_output)
{
    constexpr uint32_t STRIDE = Shape::SPLITS * WARP_COLUMNS;
    uint32_t lane = threadIdx.x % WARP;
    uint32_t columns = weights.columns;
    const uint8_t *upper = row_of(weights, min(first_output + lane / 4, job.width - 1));
    const uint8_t *lower = row_of(weights, min(first_output + lane / 4 + 8, job.width - 1));
    uint32_t inputs[Shape::BANDS];
#pragma unroll
    for (uint32_t band = 0; band < Shape::BANDS; band++) {
        uint32_t index = band * BAND_ROWS + lane / 4;
        inputs[band] =
            index < tile.count ? out_row_of(job, tile, index) / job.choices_per_input : NO_ROW;
    }

    for (uint32_t base = threadIdx.x / WARP % Shape::SPLITS * WARP_COLUMNS; base < columns;
         base += Shape::AHEAD * STRIDE) {
        uint4 runs[Shape::AHEAD][2] = {};
#pragma unroll
        for (uint32_t i = 0; i < Shape::AHEAD; i++) {
            uint32_t column = base + i * STRIDE + lane % 4 * RUN;
            if (column < columns) {
                runs[i][0] = load_codes(weights, upper, column);
                runs[i][1] = load_codes(weights, lower, column);
            }
        }
#pragma unroll
        for (uint32_t i = 0; i < Shape::AHEAD; i++) {
            uint32_t column = base + i * STRIDE + lane % 4 * RUN;
            if (column < columns) {
                runs[i][0] = decode_run<T>(weights, upper, column, runs[i][0]);
                runs[i][1] = decode_run<T>(weights, lower, column, runs[i][1]);
            }
            if (base + i * STRIDE < columns)
                multiply_runs<T>(sums, runs[i][0], runs[i][1], job.in, inputs, tile.count, column,
                                 columns);
        }
    }
}

/* Leaves the block's totals with its first warp. */
template <uint32_t BANDS> DEVICE void add_splits(float (&sums)[BANDS][4], uint32_t input_count)
{
    __shared__ float4 of_warp[WARPS][BANDS][WARP];
    uint32_t warp = threadIdx.x / WARP;
    uint32_t lane = threadIdx.x % WARP;
#pragma unroll
    for (uint32_t band = 0; band < BANDS; band++)
        of_warp[warp][band][lane] = {sums[band][0], sums[band][1], sums[band][2], sums[band][3]};
    __syncthreads();
#pragma unroll
    for (uint32_t band = 0; band < BANDS; band++) {
        if (warp > 0 || band * BAND_ROWS >= input_count)
            continue;
        for (uint32_t other = 1; other < WARPS; other++) {
            float4 more = of_warp[other][band][lane];
            sums[band][0] += more.x;
            sums[band][1] += more.y;
            sums[band][2] += more.z;
            sums[band][3] += more.w;
        }
    }
}

template <typename T, uint32_t BANDS>
DEVICE void store_sums(const float (&sums)[BANDS][4], const multiply_job &job, cuda_tile tile,
                       uint32_t first_output)
{
    uint32_t lane = threadIdx.x % WARP;
#pragma unroll
    for (uint32_t i = 0; i < 4 * BANDS; i++) {
        uint32_t index = i / 4 * BAND_ROWS + lane % 4 * 2 + i % 2;
        uint32_t output = first_output + lane / 4 + i % 4 / 2 * 8;
        if (index >= tile.count || output >= job.width)
            continue;
        float sum = sums[i / 4][i % 4];
        if (job.biases)
            sum += job.biases[(size_t)tile.expert * job.width + output];
        size_t place = (size_t)out_row_of(job, tile, index) * job.width + output;
        if (job.out_is_float)
            ((float *)job.out)[place] = sum;
        else
            store_piece<T>((uint16_t *)job.out + place, piece<1>{{sum}});
    }
}

/* An expert's tiles are neighbours in the grid, so all but one find its weights in the cache. */
template <typename T, uint32_t TILE_ROWS>
__global__ void __launch_bounds__(THREADS, 2) multiply(cuda_step step, multiply_job job)
{
    using Shape = block_shape<TILE_ROWS>;
    if (is_signal_block(step))
        return;
    cuda_tile tile = {0, 0, job.rows};
    if (job.matrices)
        tile = job.tiles[working_block() % job.tile_count];
    uint32_t warp = threadIdx.x / WARP;
    uint32_t first_output =
        working_block() / job.tile_count * Shape::OUTPUTS + warp / Shape::SPLITS * WARP_OUTPUTS;
    if (tile.count == 0 || first_output >= job.width)
        return;
    cuda_weights weights = job.weights;
    if (job.matrices)
        weights = job.matrices[tile.expert];

    float sums[Shape::BANDS][4] = {};
    sum_columns<T, Shape>(sums, job, weights, tile, first_output);
    if constexpr (Shape::SPLITS > 1)
        add_splits(sums, tile.count);
    if (warp % Shape::SPLITS == 0)
        store_sums<T>(sums, job, tile, first_output);
}

template <uint32_t TILE_ROWS> cudaError_t launch_tiles(const cuda_step *step, multiply_job job)
{
    uint64_t blocks =
        (uint64_t)job.tile_count * DIVIDE_UP(job.width, block_shape<TILE_ROWS>::OUTPUTS);
    if (blocks >= INT32_MAX)
        return cudaErrorInvalidValue;
    return launch(FOR_TYPE(step, multiply, TILE_ROWS), behind_signal_block((uint32_t)blocks),
                  THREADS, *step, job);
}

} // namespace

cudaError_t cuda_launch_multiply(const cuda_step *step, void *out, element_type out_type,
                                 const void *in, const cuda_weights *weights, const float *bias,
                                 uint32_t rows)
{
    if (rows > CUDA_FEW_ROWS)
        return cudaErrorInvalidValue;
    multiply_job job = {};
    job.out = out;
    job.in = (const uint16_t *)in;
    job.biases = bias;
    job.width = weights->rows;
    job.out_is_float = out_type == ELEMENT_F32;
    job.tile_count = 1;
    job.weights = *weights;
    job.rows = rows;
    job.choices_per_input = 1;
    return launch_tiles<CUDA_FEW_ROWS>(step, job);
}

cudaError_t cuda_launch_multiply_experts(const cuda_step *step, const cuda_expert_product *product,
                                         const cuda_routes *routes, uint32_t rows)
{
    multiply_job job = {};
    job.out = product->out;
    job.in = (const uint16_t *)product->in;
    job.biases = product->biases;
    job.width = product->width;
    job.tile_count = cuda_most_tiles(routes, rows);
    job.matrices = product->matrices;
    job.tiles = routes->tiles;
    job.order = routes->order;
    job.choices_per_input = product->in_by_choice ? 1 : routes->chosen;
    return cuda_routes_are_crowded(routes, rows) ? launch_tiles<CUDA_TILE_ROWS>(step, job)
                                                 : launch_tiles<CUDA_FEW_ROWS>(step, job);
}
