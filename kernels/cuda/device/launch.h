/*
 * The kernels, as C functions that enqueue them. Each returns the result of its launches, or
 * cudaErrorInvalidValue for a shape that it cannot take. None allocates, copies or waits.
 *
 * A grid and its arguments depend only on `rows` and on what is fixed at start-up, so a graph can
 * replay them. `rows` may be more than the plan holds: the real counts, lengths and page tables are
 * read from the plan on the device, and rows past them touch neither the cache nor the results.
 *
 * Pointers are device addresses aligned to 16 bytes. Activations and embedding tables are dense
 * [rows][width] arrays of cuda_step.type, of any width; multiples of 8 are the fast ones.
 */
#pragma once

#include <cuda_runtime_api.h>
#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

#include "kernels/cuda/sizes.h"
#include "kernels/element.h"
#include "kernels/plan.h"
#include "kernels/progress.h"

#define CUDA_MAX_SHARDS 128
#define CUDA_SUM_UNIT_BYTES 65536

/* What a signal does to the progress record, in this order. Any of them also advances `work`. */
enum cuda_signal_action {
    CUDA_SIGNAL_BEGIN = 1, /* clears the trail and collectives_left, and shows the plan's step */
    CUDA_SIGNAL_LEAVE = 2, /* counts a collective as left, and the time spent in it */
    CUDA_SIGNAL_MARK = 4,  /* shows `layer` and `phase`, except in step 0, the warm-up */
    CUDA_SIGNAL_ENTER = 8, /* adds a collective to the trail */
    CUDA_SIGNAL_WORK = 16,
};

/*
 * A write to the progress record that rides on a kernel. One thread makes it as the kernel starts,
 * which is when all earlier work of the stream is complete.
 */
struct cuda_signal {
    uint32_t actions; /* 0 writes nothing */
    int32_t layer;
    uint32_t phase;
    /*
     * The collective entered. Its size is width * the lesser of `rows` and the plan's count (of
     * outputs at SITE_LOGITS, else of tokens), so padding does not show in the trail.
     */
    struct collective_tag tag;
    uint32_t rows;
    uint32_t width;
};

/* What every launch takes. Only `signal` changes from one to the next. */
struct cuda_step {
    cudaStream_t stream;
    enum element_type type; /* ELEMENT_BF16 or ELEMENT_F16 */
    uint32_t multiprocessors;
    struct plan plan;                 /* plan_view() of the copy on the device */
    void *tables;                     /* cuda_tables_bytes() of scratch */
    struct progress_record *progress; /* the device's address of the host-mapped record */
    struct cuda_signal signal;
};

/*
 * One layer's attention, as in struct attention_layer. The cache is an array of cuda_step.type,
 * [page][kv head][keys, values][PLAN_PAGE_TOKENS][head_size], and needs no clearing.
 */
struct cuda_attention {
    uint32_t query_heads;
    uint32_t kv_heads;
    uint32_t head_size;
    uint32_t turned_pairs;
    uint32_t pair_gap;
    uint32_t window;
    float scale;
    float norm_epsilon;
    bool borrows_cache;
    const uint32_t *kv_head_of;
    const float *rotations;
    const float *query_norm; /* any of these four may be NULL */
    const float *key_norm;
    const float *value_norm;
    const float *sinks;
    void *cache;
};

/* One layer of DeltaNet, as in struct delta_layer. Its slots need no clearing. */
struct cuda_delta {
    uint32_t key_heads;
    uint32_t value_heads;
    uint32_t key_size; /* a multiple of 4 */
    uint32_t value_size;
    uint32_t convolution_size;
    float norm_epsilon;
    const uint32_t *key_head_of;
    const float *convolution;
    const float *decay_rates;
    const float *decay_biases;
    const float *norm;
    float *states;    /* each S transposed: [slot][value head][value_size][key_size] */
    float *histories; /* the last inputs, oldest first: [slot][convolution_size - 1][channel] */
};

/* The work of one slot of decode attention's grid: a run of one sequence's pages. */
struct cuda_split {
    uint32_t sequence;
    uint32_t row;
    uint32_t position;
    int32_t first_page_entry; /* of the layer's own table */
    uint32_t first_slot;      /* of the sequence's splits */
    uint32_t count;           /* of those; 0 in a slot with no work */
    uint32_t first_page;
    uint32_t end_page;
} __attribute__((aligned(16)));

static inline size_t cuda_cache_bytes(uint32_t page_count, uint32_t kv_heads, uint32_t head_size)
{
    return (size_t)page_count * kv_heads * 2 * PLAN_PAGE_TOKENS * head_size * sizeof(uint16_t);
}

/*
 * Scratch memory. Each kind is zeroed once, when it is made, and then left to the kernels. Layers
 * with the same heads and window share one attention scratch.
 */
size_t cuda_tables_bytes(const struct plan_limits *limits);
size_t cuda_attention_scratch_bytes(const struct plan_limits *limits, uint32_t multiprocessors,
                                    uint32_t query_heads, uint32_t kv_heads, uint32_t head_size);
size_t cuda_sample_scratch_bytes(const struct plan_limits *limits, uint32_t vocabulary);

/* The signal alone, for when no kernel of ours comes next, as before a collective. */
cudaError_t cuda_launch_signal(const struct cuda_step *step);

/* First in every step, after the plan's upload: works out each row's position and cache slot. */
cudaError_t cuda_launch_prepare(const struct cuda_step *step, uint32_t token_rows);

/* Padded rows, and tokens outside the table, become zeros. */
cudaError_t cuda_launch_embed(const struct cuda_step *step, void *out, const void *table,
                              uint32_t first_token, uint32_t table_rows, uint32_t width,
                              uint32_t rows);
/* `delta` may be NULL. */
cudaError_t cuda_launch_add_norm(const struct cuda_step *step, void *out, void *residual,
                                 const void *delta, const float *weight, float epsilon,
                                 uint32_t width, uint32_t rows);
/* `type` is cuda_step.type or ELEMENT_F32. */
cudaError_t cuda_launch_add_bias(const struct cuda_step *step, void *values, enum element_type type,
                                 const float *bias, uint32_t width, uint32_t rows);
/* `bias`, unless NULL, is the projection's, and is added first. Only queries are written back. */
cudaError_t cuda_launch_rope_store(const struct cuda_step *step, void *qkv, const float *bias,
                                   const struct cuda_attention *layer, uint32_t rows);
/*
 * Writes a cuda_split for each slot at the start of the attention scratch. They hold for the rest
 * of the step, in all layers that share the scratch.
 */
cudaError_t cuda_launch_deal_splits(const struct cuda_step *step,
                                    const struct cuda_attention *layer, void *scratch,
                                    uint32_t rows);
/* Attention for the sequences of one row, in the splits last dealt. Padded rows become zeros. */
cudaError_t cuda_launch_attend_decode(const struct cuda_step *step, void *out, const void *qkv,
                                      const struct cuda_attention *layer, void *scratch,
                                      uint32_t rows);
/* Attention for the longer sequences. A step that has none may leave it out. */
cudaError_t cuda_launch_attend_prefill(const struct cuda_step *step, void *out, const void *qkv,
                                       const struct cuda_attention *layer, uint32_t rows);
/* Padded rows become zeros, and touch no slot. */
cudaError_t cuda_launch_delta_rule(const struct cuda_step *step, void *out, const void *qkvz,
                                   const void *ba, const struct cuda_delta *layer, uint32_t rows);
/* `width` is that of `out`. */
cudaError_t cuda_launch_activate(const struct cuda_step *step, void *out, const void *gate_up,
                                 struct activation function, uint32_t width, uint32_t rows);
/* `gate_width` is `width` or 1. */
cudaError_t cuda_launch_gate(const struct cuda_step *step, void *values, const void *gates,
                             uint32_t gate_width, struct activation function, uint32_t width,
                             uint32_t rows);
/* `added` may be NULL. */
cudaError_t cuda_launch_add_scale(const struct cuda_step *step, void *out, const void *added,
                                  float scale, uint32_t width, uint32_t rows);
cudaError_t cuda_launch_copy_columns(const struct cuda_step *step, void *out, uint32_t out_width,
                                     const void *in, uint32_t in_width, uint32_t first_column,
                                     uint32_t rows);
cudaError_t cuda_launch_soft_cap(const struct cuda_step *step, float *logits, float cap,
                                 uint32_t width, uint32_t rows);
/* Padded rows become zeros. */
cudaError_t cuda_launch_select_outputs(const struct cuda_step *step, void *out, const void *in,
                                       uint32_t width, uint32_t rows);
/*
 * Packs [rows][width] logits into cuda_packed_shard_bytes(), a little over 16 bits each. A logit
 * that lies d below the best of its 256 neighbours comes back within d / 2048, up to a d of 65504.
 * One that is not finite comes back so.
 */
size_t cuda_packed_shard_bytes(uint32_t width, uint32_t rows);
cudaError_t cuda_launch_pack_shard(const struct cuda_step *step, void *packed, const float *logits,
                                   uint32_t width, uint32_t rows);
/*
 * Joins shards of [rows][widths[i]] side by side. The first is `own`. Each later one is packed, at
 * packed + (i - 1) * stride_bytes. `widths` is in host memory.
 */
cudaError_t cuda_launch_join_shards(const struct cuda_step *step, float *whole, const float *own,
                                    const void *packed, size_t stride_bytes, const uint32_t *widths,
                                    uint32_t shard_count, uint32_t rows);
/* `logits` is [rows][vocabulary]. `results` is only written, so it may be host-mapped. */
cudaError_t cuda_launch_sample(const struct cuda_step *step, struct plan_result *results,
                               const float *logits, void *scratch, uint32_t vocabulary,
                               uint32_t rows);

/* For encoders, whose plans have places. Padded rows are left alone. */
cudaError_t cuda_launch_add_places(const struct cuda_step *step, void *out, const float *positions,
                                   const float *types, uint32_t width, uint32_t rows);
cudaError_t cuda_launch_attend_whole(const struct cuda_step *step, void *out, const void *qkv,
                                     uint32_t heads, uint32_t head_size, float scale,
                                     uint32_t rows);
/* `delta` may be NULL. */
cudaError_t cuda_launch_add_layer_norm(const struct cuda_step *step, void *values,
                                       const void *delta, const float *weight, const float *bias,
                                       float epsilon, uint32_t width, uint32_t rows);
/* `bias`, unless NULL, is the projection's, and is added first. */
cudaError_t cuda_launch_activate_plain(const struct cuda_step *step, void *values,
                                       const float *bias, enum plain_activation function,
                                       uint32_t width, uint32_t rows);
/* `type` is that of `out`: cuda_step.type or ELEMENT_F32. Padded rows become zeros. */
cudaError_t cuda_launch_pool(const struct cuda_step *step, void *out, enum element_type type,
                             const void *in, enum pool_kind kind, uint32_t width, uint32_t rows);
/* `type` is that of `in`. `vectors` may be host-mapped, and gets no padded row. */
cudaError_t cuda_launch_emit(const struct cuda_step *step, float *vectors, const void *in,
                             enum element_type type, uint32_t width, uint32_t rows);

/* The hash of kernels/hash.h. `hash` is only written, so it may be host-mapped.
 */
cudaError_t cuda_launch_hash(const struct cuda_step *step, uint64_t *hash, const void *memory,
                             size_t bytes);

struct cuda_copy {
    void *target;
    const void *source;
    size_t bytes;
};

/* Copies of any alignment, whose list and sources may be host-mapped. It sends no signal. */
cudaError_t cuda_launch_copy(const struct cuda_step *step, const struct cuda_copy *copies,
                             uint32_t count);

/*
 * Adds the 32-bit words in a multiple of CUDA_SUM_UNIT_BYTES to `total`. It needs no plan, and over
 * zeros it writes nothing.
 */
cudaError_t cuda_launch_sum_words(const struct cuda_step *step, uint32_t *total, const void *words,
                                  size_t bytes);

#ifdef __cplusplus
}
#endif
