/*
 * Attention in tiles, as in FlashAttention-2, wherever the keys and values come from.
 *
 * A block takes one query head of a tile of 64 rows, 16 to a warp, and walks over the positions
 * that they see. Values are copied to shared memory while the scores are multiplied, and the next
 * keys while the values are. Scores never leave registers: the result of Q K' is laid out just as
 * the first operand of P V must be.
 */
#pragma once

#include "kernels/cuda/device/attention.cuh"

constexpr uint32_t WARP_ROWS = 16;
constexpr uint32_t TILE_THREADS = PREFILL_TILE_ROWS / WARP_ROWS * WARP;
/* Sequences end in partial tiles. If there are more of those than this, blocks take several. */
constexpr uint32_t SPARE_TILES = 16;

struct tiled_job {
    uint16_t *out;
    const uint16_t *qkv;
    cuda_attention layer;
};

/* Rows in runs of 8 elements, shuffled so that the same run of 8 rows lies in 8 different banks. */
template <int ROWS, int SIZE> struct shared_rows {
    static_assert(SIZE == 32 || SIZE % 64 == 0);
    uint4 runs[ROWS][SIZE / 8];

    __device__ __forceinline__ uint4 *at(uint32_t row, uint32_t run)
    {
        return &runs[row][run ^ (SIZE < 64 ? row / 2 % 4 : row % 8)];
    }
};

/* Up to heads of 256 this is 48 KiB, which leaves room for two blocks on every GPU. */
template <int SIZE> struct shared_tiles {
    static constexpr int POSITIONS = SIZE <= 128 ? 64 : 16;
    shared_rows<PREFILL_TILE_ROWS, SIZE> queries;
    shared_rows<POSITIONS, SIZE> keys;
    shared_rows<POSITIONS, PART_SIZE<SIZE>> values;
};

/* With g = lane / 4, index 0 is for the warp's row g and index 1 for its row g + 8. */
template <int SIZE> struct warp_softmax {
    float best[2];  /* as a power of two */
    float total[2]; /* this lane's part of the weight */
    float sums[SIZE / 8][4];
};

/* Of the block's part of the values. */
template <int PART> DEVICE uint32_t first_value_column()
{
    return blockIdx.z * PART;
}

template <int SIZE>
DEVICE void copy_queries(shared_tiles<SIZE> &shared, const tiled_job &job, prefill_tile tile)
{
    uint32_t run = threadIdx.x % (SIZE / 8);
    for (uint32_t row = threadIdx.x / (SIZE / 8); row < PREFILL_TILE_ROWS;
         row += TILE_THREADS / (SIZE / 8)) {
        bool wanted = row < tile.row_count && 8 * run < job.layer.head_size;
        size_t index = qkv_index(job.layer, tile.first_row + row, blockIdx.x) + 8 * run;
        copy_async(shared.queries.at(row, run), job.qkv + (wanted ? index : 0), wanted);
    }
}

template <typename T, int SIZE, int GROUPS>
DEVICE void multiply_keys(float (&scores)[GROUPS][4], shared_tiles<SIZE> &shared)
{
    uint32_t lane = threadIdx.x % WARP;
    uint32_t query_row = threadIdx.x / WARP * WARP_ROWS + lane % 16;
#pragma unroll
    for (int k = 0; k < SIZE / 16; k++) {
        uint4 queries = load_matrices(shared.queries.at(query_row, 2 * k + lane / 16));
#pragma unroll
        for (int n = 0; n < GROUPS; n += 2) {
            uint4 keys = load_matrices(
                shared.keys.at(8 * n + lane / 16 * 8 + lane % 8, 2 * k + lane / 8 % 2));
            multiply_tiles<T>(scores[n], queries, keys.x, keys.y);
            multiply_tiles<T>(scores[n + 1], queries, keys.z, keys.w);
        }
    }
}

/* Turns scores into weights, and rescales what came before to the new best scores. */
template <int SIZE, int GROUPS>
DEVICE void weigh(warp_softmax<SIZE> &softmax, float (&scores)[GROUPS][4], float scale)
{
#pragma unroll
    for (int r = 0; r < 2; r++) {
        float best = -INFINITY;
#pragma unroll
        for (int n = 0; n < GROUPS; n++)
            best = fmaxf(best, fmaxf(scores[n][2 * r], scores[n][2 * r + 1]));
        best = fmaxf(softmax.best[r], lanes_reduce(best, 4, larger()) * scale);
        /* A row whose window starts later has seen nothing yet. */
        float origin = best == -INFINITY ? 0 : best;
        float shrink = fast_exp2(softmax.best[r] - origin);
        softmax.best[r] = best;
        softmax.total[r] *= shrink;
#pragma unroll
        for (int i = 0; i < 2 * GROUPS; i++) {
            float &score = scores[i / 2][2 * r + i % 2];
            score = fast_exp2(score * scale - origin);
            softmax.total[r] += score;
        }
#pragma unroll
        for (int i = 0; i < SIZE / 4; i++)
            softmax.sums[i / 2][2 * r + i % 2] *= shrink;
    }
}

template <typename T, int SIZE, int PART, int GROUPS>
DEVICE void multiply_values(warp_softmax<PART> &softmax, const float (&weights)[GROUPS][4],
                            shared_tiles<SIZE> &shared)
{
    uint32_t lane = threadIdx.x % WARP;
#pragma unroll
    for (int k = 0; k < GROUPS; k += 2) {
        uint4 packed = {pack<T>(weights[k][0], weights[k][1]),
                        pack<T>(weights[k][2], weights[k][3]),
                        pack<T>(weights[k + 1][0], weights[k + 1][1]),
                        pack<T>(weights[k + 1][2], weights[k + 1][3])};
#pragma unroll
        for (int n = 0; n < PART / 8; n += 2) {
            uint4 values =
                load_matrices_transposed(shared.values.at(8 * k + lane % 16, n + lane / 16));
            multiply_tiles<T>(softmax.sums[n], packed, values.x, values.y);
            multiply_tiles<T>(softmax.sums[n + 1], packed, values.z, values.w);
        }
    }
}

/* Goes through the warp's own rows of the queries, to leave in 16-byte stores. */
template <typename T, int SIZE, int PART>
DEVICE void write_rows(const warp_softmax<PART> &softmax, shared_tiles<SIZE> &shared,
                       const tiled_job &job, prefill_tile tile)
{
    uint32_t lane = threadIdx.x % WARP;
    uint32_t first_row = threadIdx.x / WARP * WARP_ROWS;
#pragma unroll
    for (int r = 0; r < 2; r++) {
        float total = lanes_reduce(softmax.total[r], 4, add());
        float scale = __fdividef(1, total + sink_weight(job.layer, blockIdx.x, softmax.best[r]));
#pragma unroll
        for (int n = 0; n < PART / 8; n++) {
            uint32_t *words = (uint32_t *)shared.queries.at(first_row + 8 * r + lane / 4, n);
            words[lane % 4] =
                pack<T>(softmax.sums[n][2 * r] * scale, softmax.sums[n][2 * r + 1] * scale);
        }
    }
    __syncwarp();
    for (uint32_t i = lane; i < WARP_ROWS * PART / 8; i += WARP) {
        uint32_t row = first_row + i / (PART / 8);
        uint32_t run = i % (PART / 8);
        uint32_t column = first_value_column<PART>() + 8 * run;
        if (row < tile.row_count && column < job.layer.head_size) {
            uint16_t *out = job.out + out_index(job.layer, tile.first_row + row, blockIdx.x);
            *(uint4 *)(out + column) = *shared.queries.at(row, run);
        }
    }
}

/* Query heads x tiles x parts, so blocks that run together read the same keys. */
template <int SIZE>
static inline dim3 tile_grid(const tiled_job &job, uint32_t rows, uint32_t sequences)
{
    return dim3(job.layer.query_heads, rows / PREFILL_TILE_ROWS + MIN_OF(sequences, SPARE_TILES),
                SIZE / PART_SIZE<SIZE>);
}
