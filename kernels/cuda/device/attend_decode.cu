/*
 * Attention for sequences of one row, which is bound by reading the cache.
 *
 * A block takes one KV head and one split of a sequence's pages, and serves up to 8 query heads
 * with each read. Its warps take pages in turn. A page goes from memory straight into tensor-core
 * operands, in 16-byte loads: a dot product does not care in what order it meets its elements, so
 * each lane keeps those that lie together. Scores are Q K', whose result is laid out just as the
 * second operand of V' P' must be; that product wastes no accumulators on absent heads.
 *
 * The grid has a fixed number of slots, which deal_splits.cu shares out among the sequences. The
 * last block of a sequence to finish merges its splits.
 */
#include "kernels/cuda/device/splits.cuh"

namespace
{

constexpr uint32_t WARPS = DECODE_WARPS;
constexpr uint32_t THREADS = WARPS * WARP;
constexpr uint32_t HEADS = 8;
constexpr uint32_t MERGE_BATCH = 8; /* splits whose loads are in flight together */

struct decode_job {
    uint16_t *out;
    const uint16_t *qkv;
    cuda_attention layer;
    uint32_t rows;
    const cuda_split *splits;
    float4 *split_sums;  /* [slot][query head][head_size / 4] */
    float2 *split_norms; /* [slot][query head]: the best score, and the total weight */
    uint32_t *arrivals;  /* [sequence][kv head] */
};

/* A block's share of the work. */
struct split : cuda_split {
    const uint32_t *pages;
    uint32_t first_visible;
};

struct head_range {
    uint32_t first;
    uint32_t count;
};

/* The lane's share of head g's query, or of one part of it. */
template <int SIZE> struct query_runs {
    const uint16_t *head; /* NULL if there is no head g */
    uint4 runs[PART_SIZE<SIZE> / 32];
};

/* A warp's softmax so far. With g = lane / 4 and t = lane % 4: */
template <int SIZE> struct warp_softmax {
    float best;  /* head g's, as a power of two */
    float total; /* this lane's part of head g's weight */
    /* [j][w] is elements 64j + 8g + 2w and the next, each for heads 2t and 2t + 1. */
    float sums[SIZE / 64][4][4];
};

/* A weighted sum of four elements of the values, and what is needed to merge it with others. */
struct partial {
    float4 sum;
    float best;
    float total;
};

template <int SIZE> struct warp_results {
    float4 sums[WARPS][HEADS][SIZE / 4 + 1];
    float2 norms[WARPS][HEADS];
};

DEVICE head_range find_query_heads(const cuda_attention &layer)
{
    head_range heads = {0, 0};
    for (uint32_t first = 0; first < layer.query_heads; first += WARP) {
        uint32_t head = first + threadIdx.x % WARP;
        uint32_t kv_head = head < layer.query_heads ? layer.kv_head_of[head] : UINT32_MAX;
        heads.first += __popc(__ballot_sync(ALL_LANES, kv_head < blockIdx.x));
        heads.count += __popc(__ballot_sync(ALL_LANES, kv_head == blockIdx.x));
    }
    return heads;
}

/* Loads every STRIDE-th run of 8 elements from `column` on; zeros past the head or if unwanted. */
template <int STRIDE, int COUNT>
DEVICE void load_runs(uint4 (&runs)[COUNT], const uint16_t *head, uint32_t column, uint32_t size,
                      bool wanted)
{
#pragma unroll
    for (int j = 0; j < COUNT; j++) {
        runs[j] = {};
        if (wanted && column + j * STRIDE < size)
            runs[j] = ((const uint4 *)(head + column))[j * STRIDE / 8];
    }
}

DEVICE uint32_t word_of(uint4 words, int index)
{
    return index == 0 ? words.x : index == 1 ? words.y : index == 2 ? words.z : words.w;
}

/* The slot of a page that a lane's i-th score and i-th value belong to. */
DEVICE uint32_t slot_of(int i)
{
    return i / 2 * 8 + threadIdx.x % 4 * 2 + i % 2;
}

/* Turns scores into weights, and rescales what came before to the new best score. */
template <int SIZE> DEVICE void weigh(warp_softmax<SIZE> &softmax, float (&scores)[4])
{
    float best = fmaxf(fmaxf(scores[0], scores[1]), fmaxf(scores[2], scores[3]));
    best = fmaxf(softmax.best, lanes_reduce(best, 4, larger()));
    float shrink = fast_exp2(softmax.best - best);
    softmax.best = best;
    softmax.total *= shrink;
#pragma unroll
    for (int i = 0; i < 4; i++) {
        scores[i] = fast_exp2(scores[i] - best);
        softmax.total += scores[i];
    }
    float of_head[] = {__shfl_sync(ALL_LANES, shrink, threadIdx.x % 4 * 8),
                       __shfl_sync(ALL_LANES, shrink, threadIdx.x % 4 * 8 + 4)};
#pragma unroll
    for (int i = 0; i < SIZE / 4; i++)
        softmax.sums[i / 16][i / 4 % 4][i % 4] *= of_head[i % 2];
}

template <int SIZE>
DEVICE void load_query(query_runs<SIZE> &query, const cuda_attention &layer, uint32_t column)
{
    load_runs<32>(query.runs, query.head, column + threadIdx.x % 4 * 8, layer.head_size,
                  query.head != nullptr);
}

template <typename T, int RUNS>
DEVICE void multiply_keys(float (&products)[2][4], const uint4 (&queries)[RUNS],
                          const uint4 (&keys)[2][RUNS])
{
#pragma unroll
    for (int j = 0; j < RUNS; j++) {
#pragma unroll
        for (int h = 0; h < 2; h++) {
            uint4 query = queries[j];
            multiply_tiles<T>(products[h], {query.x, 0, query.y, 0}, keys[h][j].x, keys[h][j].y);
            multiply_tiles<T>(products[h], {query.z, 0, query.w, 0}, keys[h][j].z, keys[h][j].w);
        }
    }
}

/* Sums the part of the values that starts at `column`. */
template <typename T, int SIZE, int PART>
DEVICE void attend_page(warp_softmax<PART> &softmax, query_runs<SIZE> &query,
                        const cuda_attention &layer, const split &own, uint32_t index,
                        uint32_t page, uint32_t column)
{
    uint32_t g = threadIdx.x % WARP / 4;
    uint32_t size = layer.head_size;
    const uint16_t *key_slots = cache_slots(layer, page, blockIdx.x, CACHE_KEYS);
    const uint16_t *value_slots = key_slots + PLAN_PAGE_TOKENS * size;
    /* Other slots may hold anything, and a weight of 0 would not cancel a NaN. */
    auto is_visible = [&](uint32_t slot) {
        uint32_t position = index * PLAN_PAGE_TOKENS + slot;
        return position >= own.first_visible && position <= own.position;
    };
    uint4 values[4][PART / 64];
    auto load_values = [&] {
#pragma unroll
        for (int i = 0; i < 4; i++)
            load_runs<64>(values[i], value_slots + slot_of(i) * size, column + 8 * g, size,
                          is_visible(slot_of(i)));
    };

    float products[2][4] = {};
#pragma unroll 1
    for (uint32_t first = 0; first < SIZE; first += PART) {
        uint4 keys[2][PART / 32];
#pragma unroll
        for (int h = 0; h < 2; h++)
            load_runs<32>(keys[h], key_slots + (8 * h + g) * size, first + threadIdx.x % 4 * 8,
                          size, is_visible(8 * h + g));
        if constexpr (SIZE > PART)
            load_query(query, layer, first);
        /* Have the whole page in flight at once, if there are registers for it. */
        if constexpr (SIZE <= 128) {
            load_values();
            __syncwarp(); /* or the compiler starts these loads only when the keys have arrived */
        }
        multiply_keys<T>(products, query.runs, keys);
    }
    if constexpr (SIZE > 128)
        load_values();

    float scores[4];
#pragma unroll
    for (int i = 0; i < 4; i++)
        scores[i] =
            is_visible(slot_of(i)) ? products[i / 2][i % 2] * (layer.scale * LOG2_E) : -INFINITY;
    weigh(softmax, scores);
    uint32_t early = pack<T>(scores[0], scores[1]);
    uint32_t late = pack<T>(scores[2], scores[3]);
#pragma unroll
    for (int i = 0; i < PART / 16; i++) {
        constexpr uint32_t LOW_HALVES = 0x5410;
        constexpr uint32_t HIGH_HALVES = 0x7632;
        auto word = [&](int slot) { return word_of(values[slot][i / 4], i % 4); };
        uint4 transposed = {
            __byte_perm(word(0), word(1), LOW_HALVES), __byte_perm(word(0), word(1), HIGH_HALVES),
            __byte_perm(word(2), word(3), LOW_HALVES), __byte_perm(word(2), word(3), HIGH_HALVES)};
        multiply_tiles<T>(softmax.sums[i / 4][i % 4], transposed, early, late);
    }
}

template <typename T, int SIZE, int PART>
DEVICE void attend_pages(warp_results<PART> &results, const decode_job &job, const split &own,
                         head_range heads, uint32_t column)
{
    uint32_t warp = threadIdx.x / WARP;
    uint32_t g = threadIdx.x % WARP / 4;
    uint32_t t = threadIdx.x % 4;
    query_runs<SIZE> query;
    query.head =
        g < heads.count ? job.qkv + qkv_index(job.layer, own.row, heads.first + g) : nullptr;
    if constexpr (SIZE == PART)
        load_query(query, job.layer, 0);

    warp_softmax<PART> softmax = {-INFINITY, 0, {}};
    uint32_t index = own.first_page + warp;
    uint32_t page = own.pages[min(index, own.end_page - 1)];
    for (; index < own.end_page; index += WARPS) {
        uint32_t next = own.pages[min(index + WARPS, own.end_page - 1)];
        attend_page<T>(softmax, query, job.layer, own, index, page, column);
        page = next;
    }

    float total = lanes_reduce(softmax.total, 4, add());
    if (t == 0)
        results.norms[warp][g] = {softmax.best, total};
#pragma unroll
    for (int i = 0; i < PART / 32; i++) {
        const float(&first)[4] = softmax.sums[i / 2][i % 2 * 2];
        const float(&second)[4] = softmax.sums[i / 2][i % 2 * 2 + 1];
        uint32_t quad = i / 2 * 16 + 2 * g + i % 2;
        results.sums[warp][2 * t][quad] = {first[0], first[2], second[0], second[2]};
        results.sums[warp][2 * t + 1][quad] = {first[1], first[3], second[1], second[3]};
    }
}

/* At least one of the two has seen a position. */
DEVICE void merge(partial &into, float4 sum, float2 norm)
{
    float best = fmaxf(into.best, norm.x);
    float own = fast_exp2(into.best - best);
    float other = fast_exp2(norm.x - best);
    into = {{into.sum.x * own + sum.x * other, into.sum.y * own + sum.y * other,
             into.sum.z * own + sum.z * other, into.sum.w * own + sum.w * other},
            best,
            into.total * own + norm.y * other};
}

template <typename T>
DEVICE void finish(const decode_job &job, uint32_t row, uint32_t head, uint32_t quad, partial all)
{
    float scale = __fdividef(1, all.total + sink_weight(job.layer, head, all.best));
    store_piece<T, 4>(job.out + out_index(job.layer, row, head) + 4 * quad,
                      {all.sum.x * scale, all.sum.y * scale, all.sum.z * scale, all.sum.w * scale});
}

template <typename T, int PART>
DEVICE void merge_warps(const warp_results<PART> &results, const decode_job &job, const split &own,
                        head_range heads, uint32_t column)
{
    uint32_t quads = job.layer.head_size / 4;
    uint32_t part_quads = min(job.layer.head_size - column, (uint32_t)PART) / 4;
    for (uint32_t item = threadIdx.x; item < heads.count * part_quads; item += THREADS) {
        uint32_t head = item / part_quads;
        uint32_t in_part = item % part_quads;
        uint32_t quad = column / 4 + in_part;
        float2 norm = results.norms[0][head];
        partial all = {results.sums[0][head][in_part], norm.x, norm.y};
#pragma unroll
        for (uint32_t warp = 1; warp < WARPS; warp++)
            merge(all, results.sums[warp][head][in_part], results.norms[warp][head]);
        if (own.count == 1) {
            finish<T>(job, own.row, heads.first + head, quad, all);
            continue;
        }
        size_t index = (size_t)blockIdx.y * job.layer.query_heads + heads.first + head;
        job.split_sums[index * quads + quad] = all.sum;
        if (quad == 0)
            job.split_norms[index] = {all.best, all.total};
    }
}

template <typename T>
DEVICE void merge_splits(const decode_job &job, const split &own, head_range heads)
{
    uint32_t quads = job.layer.head_size / 4;
    for (uint32_t item = threadIdx.x; item < heads.count * quads; item += THREADS) {
        uint32_t head = heads.first + item / quads;
        uint32_t quad = item % quads;
        partial all = {{}, -INFINITY, 0};
        for (uint32_t first = 0; first < own.count; first += MERGE_BATCH) {
            float4 sums[MERGE_BATCH];
            float2 norms[MERGE_BATCH];
#pragma unroll
            for (uint32_t i = 0; i < MERGE_BATCH; i++) {
                size_t slot = own.first_slot + min(first + i, own.count - 1);
                size_t index = slot * job.layer.query_heads + head;
                sums[i] = __ldcg(job.split_sums + index * quads + quad);
                norms[i] = __ldcg(job.split_norms + index);
            }
#pragma unroll
            for (uint32_t i = 0; i < MERGE_BATCH; i++)
                merge(all, sums[i], {first + i < own.count ? norms[i].x : -INFINITY, norms[i].y});
        }
        finish<T>(job, own.row, head, quad, all);
    }
}

DEVICE void clear_padded_rows(const cuda_step &step, const decode_job &job)
{
    uint32_t width = job.layer.query_heads * job.layer.head_size;
    for (uint32_t row = step.plan.header->token_count + blockIdx.y; row < job.rows;
         row += gridDim.y)
        copy_row(job.out + (size_t)row * width, nullptr, width);
}

/* The grid is KV heads x slots. */
template <typename T, int SIZE>
__global__ void __launch_bounds__(THREADS, SIZE <= 64 ? 3 : 2)
    attend_decode(cuda_step step, decode_job job)
{
    __shared__ warp_results<PART_SIZE<SIZE>> results;
    send_signal(step);
    if (blockIdx.x == 0)
        clear_padded_rows(step, job);
    cuda_split dealt = job.splits[blockIdx.y];
    head_range group = find_query_heads(job.layer);
    if (dealt.count == 0)
        return;
    split own = {dealt, step.plan.page_entries + dealt.first_page_entry,
                 first_visible(job.layer, dealt.position)};

    for (uint32_t done = 0; done < group.count; done += HEADS) {
        head_range heads = {group.first + done, min(group.count - done, HEADS)};
#pragma unroll 1
        for (uint32_t column = 0; column < SIZE; column += PART_SIZE<SIZE>) {
            attend_pages<T, SIZE>(results, job, own, heads, column);
            __syncthreads();
            merge_warps<T>(results, job, own, heads, column);
            __syncthreads();
        }
    }
    report_walk(step, (own.end_page - own.first_page) * PLAN_PAGE_TOKENS);
    uint32_t *arrivals = job.arrivals + own.sequence * gridDim.x + blockIdx.x;
    if (own.count > 1 && is_last_to_arrive(arrivals, own.count))
        merge_splits<T>(job, own, group);
}

/* Where the scratch's arrays start, in bytes. The splits come first. */
struct scratch_layout {
    size_t sums;
    size_t norms;
    size_t arrivals;
    size_t end;
};

scratch_layout lay_out(uint32_t sequences, uint32_t multiprocessors, uint32_t query_heads,
                       uint32_t kv_heads, uint32_t head_size)
{
    size_t slots = slot_count(sequences, multiprocessors, kv_heads);
    size_t heads = slots * query_heads;
    size_t sums = slots * sizeof(cuda_split);
    size_t norms = sums + heads * head_size * sizeof(float);
    size_t arrivals = norms + heads * sizeof(float2);
    return {sums, norms, arrivals, arrivals + (size_t)sequences * kv_heads * sizeof(uint32_t)};
}

} // namespace

size_t cuda_attention_scratch_bytes(const plan_limits *limits, uint32_t multiprocessors,
                                    uint32_t query_heads, uint32_t kv_heads, uint32_t head_size)
{
    return lay_out(limits->sequences, multiprocessors, query_heads, kv_heads, head_size).end;
}

cudaError_t cuda_launch_attend_decode(const cuda_step *step, void *out, const void *qkv,
                                      const cuda_attention *layer, void *scratch, uint32_t rows)
{
    if (!cuda_head_size_is_supported(layer->head_size))
        return cudaErrorInvalidValue;
    uint32_t sequences = step->plan.limits.sequences;
    scratch_layout layout = lay_out(sequences, step->multiprocessors, layer->query_heads,
                                    layer->kv_heads, layer->head_size);
    decode_job job = {(uint16_t *)out,
                      (const uint16_t *)qkv,
                      *layer,
                      rows,
                      (const cuda_split *)scratch,
                      (float4 *)((char *)scratch + layout.sums),
                      (float2 *)((char *)scratch + layout.norms),
                      (uint32_t *)((char *)scratch + layout.arrivals)};
    dim3 grid(layer->kv_heads, slots_for_rows(step, layer, rows));
    return launch(FOR_HEAD_SIZE(step, attend_decode, layer->head_size), grid, THREADS, *step, job);
}
