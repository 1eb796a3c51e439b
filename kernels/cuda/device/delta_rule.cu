/*
 * Gated DeltaNet, in three kernels that need no scratch memory.
 *
 * `recur` takes a sequence through its rows one at a time, in prefill too. The columns of S do not
 * depend on each other, so a block keeps 32 columns of one head in registers, with eight lanes to a
 * column. It convolves a batch of rows into shared memory, goes through them, and writes each q S.
 * `gate_outputs` then normalises and gates those. `move_history` comes last, because many blocks
 * read the same history.
 */
#include "kernels/cuda/device/activation.cuh"
#include "kernels/cuda/device/block.cuh"
#include "kernels/cuda/device/step.cuh"

namespace
{

constexpr uint32_t THREADS = 256;
constexpr uint32_t WARPS = THREADS / WARP;
constexpr uint32_t COLUMNS = WARP; /* of S, in a block */
constexpr uint32_t COLUMN_LANES = THREADS / COLUMNS;
constexpr uint32_t RUN_STRIDE = 4 * COLUMN_LANES; /* between a lane's runs of four keys */
constexpr uint32_t BATCH_ROWS = 16;

struct delta_job {
    uint16_t *out;
    const uint16_t *qkvz;
    const uint16_t *ba;
    cuda_delta layer;
    uint32_t channels;
};

/* Zeros pad the queries and keys to KEYS elements. */
template <int KEYS> struct alignas(16) batch {
    float queries[BATCH_ROWS][KEYS];
    float keys[BATCH_ROWS][KEYS];
    float values[BATCH_ROWS][COLUMNS];
    float decays[BATCH_ROWS];
    float strengths[BATCH_ROWS];
};

/* A lane's part of its column of S. */
template <int KEYS> struct column_part {
    piece<4> runs[KEYS / RUN_STRIDE];
};

DEVICE uint32_t value_width(const delta_job &job)
{
    return job.layer.value_heads * job.layer.value_size;
}

DEVICE const uint16_t *qkvz_row(const delta_job &job, size_t row)
{
    return job.qkvz + row * (job.channels + value_width(job));
}

DEVICE float *history_row(const delta_job &job, size_t slot, uint32_t row)
{
    return job.layer.histories + (slot * (job.layer.convolution_size - 1) + row) * job.channels;
}

/* A channel's inputs, as one list: the history, and then the sequence's rows. */
template <typename T>
DEVICE float input_of(const delta_job &job, const plan_sequence &sequence, uint32_t index,
                      uint32_t channel)
{
    uint32_t history = job.layer.convolution_size - 1;
    if (index >= history)
        return widen<T>(qkvz_row(job, sequence.first_row + index - history)[channel]);
    return sequence.first_position > 0 ? history_row(job, sequence.state_from, index)[channel] : 0;
}

/* By a warp: `count` channels from `first` on, then zeros. Unless `length` is 0, it sets that. */
template <typename T, int SIZE>
DEVICE void convolve(float (&out)[SIZE], const delta_job &job, const plan_sequence &sequence,
                     uint32_t row, uint32_t first, uint32_t count, float length)
{
    uint32_t lane = threadIdx.x % WARP;
    uint32_t taps = job.layer.convolution_size;
    float sums[SIZE / WARP] = {};
    for (uint32_t tap = 0; tap < taps; tap++) {
#pragma unroll
        for (uint32_t j = 0; j < SIZE / WARP; j++) {
            uint32_t channel = first + j * WARP + lane;
            if (j * WARP + lane < count)
                sums[j] += input_of<T>(job, sequence, row + tap, channel) *
                           job.layer.convolution[channel * taps + tap];
        }
    }
    float squares = 0;
#pragma unroll
    for (uint32_t j = 0; j < SIZE / WARP; j++) {
        sums[j] = silu(sums[j]);
        squares += sums[j] * sums[j];
    }
    float scale = 1;
    if (length != 0)
        scale = length * rsqrtf(lanes_reduce(squares, WARP, add()) + DELTA_LENGTH_EPSILON);
#pragma unroll
    for (uint32_t j = 0; j < SIZE / WARP; j++)
        out[j * WARP + lane] = sums[j] * scale;
}

/* `first` counts from the sequence's first row. */
template <typename T, int KEYS>
DEVICE void fill_batch(batch<KEYS> &shared, const delta_job &job, const plan_sequence &sequence,
                       uint32_t first, uint32_t rows)
{
    const cuda_delta &layer = job.layer;
    uint32_t head = blockIdx.y;
    uint32_t size = layer.key_size;
    uint32_t first_query = layer.key_head_of[head] * size;
    uint32_t key_width = layer.key_heads * size;
    uint32_t column = blockIdx.x * COLUMNS;
    /* A row's queries, keys and values go to three warps, so that a single row is shared too. */
    for (uint32_t item = threadIdx.x / WARP; item < 3 * rows; item += WARPS) {
        uint32_t i = item / 3;
        if (item % 3 == 0)
            convolve<T>(shared.queries[i], job, sequence, first + i, first_query, size,
                        rsqrtf((float)size));
        else if (item % 3 == 1)
            convolve<T>(shared.keys[i], job, sequence, first + i, key_width + first_query, size, 1);
        else
            convolve<T>(shared.values[i], job, sequence, first + i,
                        2 * key_width + head * layer.value_size + column, layer.value_size - column,
                        0);
    }
    uint32_t i = THREADS - 1 - threadIdx.x; /* the last warp has the least to do */
    if (i < rows) {
        const uint16_t *b =
            job.ba + (size_t)(sequence.first_row + first + i) * 2 * layer.value_heads;
        float a = widen<T>(b[layer.value_heads + head]) + layer.decay_biases[head];
        float softplus = fmaxf(a, 0) + log1pf(expf(-fabsf(a)));
        shared.decays[i] = expf(-layer.decay_rates[head] * softplus);
        shared.strengths[i] = times_sigmoid(1, widen<T>(b[head]));
    }
}

DEVICE uint32_t own_column()
{
    return blockIdx.x * COLUMNS + threadIdx.x / COLUMN_LANES;
}

DEVICE uint32_t first_key_of(int run)
{
    return run * RUN_STRIDE + threadIdx.x % COLUMN_LANES * 4;
}

/* Where a run of this lane lies in a slot, or NULL if the head ends before it. */
DEVICE float *stored_run(const delta_job &job, size_t slot, int run)
{
    const cuda_delta &layer = job.layer;
    if (own_column() >= layer.value_size || first_key_of(run) >= layer.key_size)
        return nullptr;
    size_t column = (slot * layer.value_heads + blockIdx.y) * layer.value_size + own_column();
    return layer.states + column * layer.key_size + first_key_of(run);
}

template <int KEYS>
DEVICE void store_state(const column_part<KEYS> &state, const delta_job &job, uint32_t slot)
{
#pragma unroll
    for (int j = 0; j < (int)(KEYS / RUN_STRIDE); j++) {
        const float *at = state.runs[j].at;
        if (float *run = stored_run(job, slot, j))
            *(float4 *)run = {at[0], at[1], at[2], at[3]};
    }
}

/* The product of a row of the batch with the whole column, which all its lanes get. */
template <int KEYS> DEVICE float dot(const float *row, const column_part<KEYS> &state)
{
    float sums[4] = {};
#pragma unroll
    for (int j = 0; j < (int)(KEYS / RUN_STRIDE); j++) {
        piece<4> four = load_floats<4>(row + first_key_of(j));
#pragma unroll
        for (int i = 0; i < 4; i++)
            sums[i] += four.at[i] * state.runs[j].at[i];
    }
    return lanes_reduce((sums[0] + sums[1]) + (sums[2] + sums[3]), COLUMN_LANES, add());
}

/* Takes the column through one row of the batch, and returns its element of q S. */
template <int KEYS>
DEVICE float advance(column_part<KEYS> &state, const batch<KEYS> &shared, uint32_t row)
{
    float decay = shared.decays[row];
    float value = shared.values[row][threadIdx.x / COLUMN_LANES];
    float change = (value - decay * dot(shared.keys[row], state)) * shared.strengths[row];
#pragma unroll
    for (int j = 0; j < (int)(KEYS / RUN_STRIDE); j++) {
        piece<4> key = load_floats<4>(shared.keys[row] + first_key_of(j));
#pragma unroll
        for (int i = 0; i < 4; i++)
            state.runs[j].at[i] = state.runs[j].at[i] * decay + key.at[i] * change;
    }
    return dot(shared.queries[row], state);
}

/* The grid is groups of columns x value heads x sequences. */
template <typename T, int KEYS>
__global__ void __launch_bounds__(THREADS, KEYS <= 128 ? 2 : 1) recur(cuda_step step, delta_job job)
{
    __shared__ batch<KEYS> shared;
    send_signal(step);
    if (blockIdx.z >= step.plan.header->sequence_count)
        return;
    const plan_sequence sequence = step.plan.sequences[blockIdx.z];
    column_part<KEYS> state = {};
#pragma unroll
    for (int j = 0; j < (int)(KEYS / RUN_STRIDE); j++) {
        const float *run =
            sequence.first_position > 0 ? stored_run(job, sequence.state_from, j) : nullptr;
        if (run)
            state.runs[j] = load_floats<4>(run);
    }

    bool writes = threadIdx.x % COLUMN_LANES == 0 && own_column() < job.layer.value_size;
    uint32_t out_column = blockIdx.y * job.layer.value_size + own_column();
    for (uint32_t first = 0; first < sequence.row_count; first += BATCH_ROWS) {
        uint32_t rows = min(sequence.row_count - first, BATCH_ROWS);
        fill_batch<T>(shared, job, sequence, first, rows);
        __syncthreads();
        for (uint32_t i = 0; i < rows; i++) {
            float out = advance(state, shared, i);
            size_t row = sequence.first_row + first + i;
            if (writes)
                store_piece<T, 1>(job.out + row * value_width(job) + out_column, {out});
            if (first + i + 1 == sequence.snapshot_rows)
                store_state(state, job, sequence.snapshot_to);
        }
        __syncthreads();
    }
    store_state(state, job, sequence.state_to);
}

/* The grid is rows x groups of value heads, a warp to a head. */
template <typename T>
__global__ void __launch_bounds__(THREADS) gate_outputs(cuda_step step, delta_job job)
{
    const cuda_delta &layer = job.layer;
    uint32_t head = blockIdx.y * WARPS + threadIdx.x / WARP;
    if (head >= layer.value_heads)
        return;
    uint16_t *out = job.out + (size_t)blockIdx.x * value_width(job) + head * layer.value_size;
    if (blockIdx.x >= step.plan.header->token_count) {
        for (uint32_t i = threadIdx.x % WARP; i < layer.value_size; i += WARP)
            out[i] = 0;
        return;
    }
    const uint16_t *gates = qkvz_row(job, blockIdx.x) + job.channels + head * layer.value_size;
    float squares = 0;
    for (uint32_t i = threadIdx.x % WARP; i < layer.value_size; i += WARP)
        squares += sum_of_squares(load_piece<T, 1>(out + i));
    squares = lanes_reduce(squares, WARP, add());
    float scale = rsqrtf(squares / (float)layer.value_size + layer.norm_epsilon);
    for (uint32_t i = threadIdx.x % WARP; i < layer.value_size; i += WARP) {
        float normed = widen<T>(out[i]) * scale * layer.norm[i];
        store_piece<T, 1>(out + i, {normed * silu(widen<T>(gates[i]))});
    }
}

/* The grid is sequences x groups of channels. A thread reads all it needs before it writes. */
template <typename T>
__global__ void __launch_bounds__(THREADS) move_history(cuda_step step, delta_job job)
{
    uint32_t channel = blockIdx.y * THREADS + threadIdx.x;
    if (blockIdx.x >= step.plan.header->sequence_count || channel >= job.channels)
        return;
    const plan_sequence sequence = step.plan.sequences[blockIdx.x];
    float last[BLOCK_MAX_CONVOLUTION - 1] = {};
    float snapshot[BLOCK_MAX_CONVOLUTION - 1] = {};
#pragma unroll
    for (uint32_t i = 0; i < BLOCK_MAX_CONVOLUTION - 1; i++) {
        if (i + 1 < job.layer.convolution_size) {
            last[i] = input_of<T>(job, sequence, sequence.row_count + i, channel);
            if (sequence.snapshot_rows > 0)
                snapshot[i] = input_of<T>(job, sequence, sequence.snapshot_rows + i, channel);
        }
    }
#pragma unroll
    for (uint32_t i = 0; i < BLOCK_MAX_CONVOLUTION - 1; i++) {
        if (i + 1 < job.layer.convolution_size) {
            history_row(job, sequence.state_to, i)[channel] = last[i];
            if (sequence.snapshot_rows > 0)
                history_row(job, sequence.snapshot_to, i)[channel] = snapshot[i];
        }
    }
}

template <typename T> cudaError_t launch_all(const cuda_step &step, delta_job job, uint32_t rows)
{
    const cuda_delta &layer = job.layer;
    uint32_t sequences = MIN_OF(rows, step.plan.limits.sequences);
    dim3 grid(DIVIDE_UP(layer.value_size, COLUMNS), layer.value_heads, sequences);
    cudaError_t result =
        launch(layer.key_size <= 128 ? recur<T, 128> : recur<T, 256>, grid, THREADS, step, job);
    if (result == cudaSuccess)
        result = launch(gate_outputs<T>, dim3(rows, DIVIDE_UP(layer.value_heads, WARPS)), THREADS,
                        step, job);
    if (result == cudaSuccess)
        result = launch(move_history<T>, dim3(sequences, DIVIDE_UP(job.channels, THREADS)), THREADS,
                        step, job);
    return result;
}

} // namespace

cudaError_t cuda_launch_delta_rule(const cuda_step *step, void *out, const void *qkvz,
                                   const void *ba, const cuda_delta *layer, uint32_t rows)
{
    if (layer->key_size % CUDA_DELTA_KEY_MULTIPLE != 0 ||
        layer->key_size > BLOCK_MAX_DELTA_HEAD_SIZE || layer->convolution_size == 0 ||
        layer->convolution_size > BLOCK_MAX_CONVOLUTION)
        return cudaErrorInvalidValue;
    delta_job job = {(uint16_t *)out, (const uint16_t *)qkvz, (const uint16_t *)ba, *layer,
                     2 * layer->key_heads * layer->key_size +
                         layer->value_heads * layer->value_size};
    return step->type == ELEMENT_BF16 ? launch_all<__nv_bfloat16>(*step, job, rows)
                                      : launch_all<__half>(*step, job, rows);
}
