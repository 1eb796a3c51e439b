/*
 * A device, as one table of operations. The forward pass (worker/rank/forward.c) is written once
 * against it.
 *
 * Memory is opaque, made at start-up, and freed by close(), so a step allocates nothing and its
 * operations can be captured and replayed. The operations of a step only enqueue work, in order.
 * They read tokens, positions and page tables from the plan that run() was given, and report
 * failure through run().
 */
#pragma once

#include "common/base/error.h"
#include "kernels/blocks.h"
#include "kernels/element.h"
#include "kernels/plan.h"
#include "kernels/progress.h"
#include "kernels/slices.h"
#include "kernels/weight_format.h"

#define BACKEND_MAX_RANKS 128
/* The shared memory that each rank adds to backend_config.exchange. */
#define BACKEND_EXCHANGE_BYTES_PER_RANK (4 * MIB)

struct backend;
struct backend_matrix;    /* weights, [rows][columns], in whatever layout suits the device */
struct backend_buffer;    /* activations, [rows][width] */
struct backend_constant;  /* a read-only array of float or uint32_t */
struct backend_rotations; /* the cosines and sines of positions */
struct backend_cache;     /* one layer's keys and values, in pages */
struct backend_state;     /* what one recurrent layer remembers, in slots */
struct backend_experts;   /* a matrix for each expert of a layer */
struct backend_routes;    /* the experts that each row of a step has chosen, and their weights */

struct backend_config {
    uint32_t rank;
    uint32_t rank_count;
    uint32_t thread_count;
    enum element_type weight_type;
    struct plan_limits limits;
    struct progress_record *progress;
    /* Zeroed, page-aligned memory that all ranks share, for the collectives to use as they like. */
    void *exchange;
    /* Host memory for `emit`: float[limits.outputs][limits.vector_width]. Only rank 0 needs it. */
    float *vectors;

    /* For GPUs. */
    uint32_t device; /* among those that CUDA_VISIBLE_DEVICES leaves */
    bool eager;      /* replay no graphs */
};

enum buffer_kind {
    BUFFER_ACTIVATIONS, /* in the precision that the device computes in */
    BUFFER_LOGITS,      /* always float32 */
};

/* The rows to enqueue work for. A device that replays graphs may round the plan's counts up. */
struct step_shape {
    uint32_t token_rows;
    uint32_t output_rows;
};

typedef void backend_forward(void *context, struct step_shape shape);

struct backend_ops {
    struct backend *(*open)(const struct backend_config *config, struct error *error);
    void (*close)(struct backend *backend);
    /* For people, such as "cpu (avx2, 2 threads)". */
    const char *(*describe)(const struct backend *backend);

    /* Start-up. */

    /*
     * Sets aside the memory for the matrices to come, so that they take one allocation and not one
     * each. `bytes` is the sum of their gpu_matrix_bytes(). NULL if the device has no use for it.
     */
    bool (*reserve_matrices)(struct backend *backend, uint64_t bytes, struct error *error);
    struct backend_matrix *(*matrix_create)(struct backend *backend, uint32_t rows,
                                            uint32_t columns, struct error *error);
    /* Fills rows from host rows `stride` elements apart, which the caller may reuse at once. */
    bool (*matrix_write)(struct backend *backend, struct backend_matrix *matrix, uint32_t first_row,
                         uint32_t row_count, const void *source, enum element_type source_type,
                         size_t stride, struct error *error);
    /* The matrix stays quantised. `matmul`, `embed` and `experts_create` take it as any other. */
    struct backend_matrix *(*quantised_create)(struct backend *backend,
                                               const struct weight_shape *shape,
                                               struct error *error);
    bool (*quantised_write)(struct backend *backend, struct backend_matrix *matrix,
                            uint32_t first_row, uint32_t row_count,
                            const struct weight_rows *source, struct error *error);
    /* The matrices have the same rows and columns. Their formats and groups may differ. */
    struct backend_experts *(*experts_create)(struct backend *backend,
                                              struct backend_matrix *const *matrices,
                                              uint32_t count, struct error *error);
    /* For limits.tokens rows, which each choose `chosen` of the experts. */
    struct backend_routes *(*routes_create)(struct backend *backend, uint32_t expert_count,
                                            uint32_t chosen, struct error *error);
    struct backend_constant *(*constant_create)(struct backend *backend, const void *values,
                                                size_t bytes, struct error *error);
    /* For the positions below `position_count`. It keeps no pointer to the frequencies. */
    struct backend_rotations *(*rotations_create)(struct backend *backend, struct rotation rotation,
                                                  uint32_t position_count, struct error *error);
    struct backend_buffer *(*buffer_create)(struct backend *backend, enum buffer_kind kind,
                                            uint32_t rows, uint32_t width, struct error *error);
    /*
     * Keys and values take 16 bits each. The cache is `windowed` if its layers have a window, and
     * so use the plan's window entries. Make all caches first: this may empty the others.
     */
    struct backend_cache *(*cache_create)(struct backend *backend, bool windowed,
                                          uint32_t page_count, uint32_t kv_heads,
                                          uint32_t head_size, struct error *error);
    /* Each slot has delta_state_floats() of the layer, whose sizes must be set. */
    struct backend_state *(*state_create)(struct backend *backend, uint32_t slot_count,
                                          const struct delta_layer *layer, struct error *error);
    /*
     * Does now, showing progress but no phase, all that a first step of any shape would do lazily,
     * and records and tries the graphs that run() replays. Until then run() calls `forward` every
     * time. All ranks call it, once all memory is made. It may write page 0 of the caches and
     * slot 0 of the states. NULL if the device has nothing to prepare.
     */
    bool (*prepare)(struct backend *backend, backend_forward *forward, void *context,
                    struct error *error);

    /* Hashes (kernels/hash.h). Those of different back ends cannot be compared. */

    /*
     * The memory of all matrices, experts, constants and rotations so far, in the order of their
     * making. The list lasts as long as the back end, and only grows.
     */
    const struct slice_list *(*slices)(const struct backend *backend);
    /* Between steps. Waits for the hash of what one of them holds, after all writes so far. */
    bool (*hash_slice)(struct backend *backend, struct slice slice, uint64_t *hash,
                       struct error *error);
    /*
     * Waits for all that is enqueued, and for the hash of the first rows of a buffer of either
     * kind. Call it between steps, or within a `forward` that prepare() is not recording.
     */
    bool (*hash_buffer)(struct backend *backend, const struct backend_buffer *buffer, uint32_t rows,
                        uint64_t *hash, struct error *error);

    /*
     * Runs one step: resets the progress record's trail, takes the plan, has `forward` enqueue the
     * operations (or replays what it enqueued for the same shape), and waits for them. On the
     * rank that samples, `results` then holds one entry for each of the plan's outputs. Where
     * outputs are vectors, config.vectors holds them instead, and `results` is left alone.
     */
    bool (*run)(struct backend *backend, const struct plan *plan, backend_forward *forward,
                void *context, struct plan_result *results, struct error *error);

    /* The operations of a step. */

    /* Shows a layer and phase in the progress record once the work before it is complete. */
    void (*mark)(struct backend *backend, int32_t layer, enum progress_phase phase);
    /* out[r] = table[token r - first_token], or zeros where another rank holds that token. */
    void (*embed)(struct backend *backend, struct backend_buffer *out,
                  const struct backend_matrix *table, uint32_t first_token, uint32_t rows);
    /* residual += delta, unless NULL; then out, which may be it, = RMSNorm(residual) * weight. */
    void (*add_norm)(struct backend *backend, struct backend_buffer *out,
                     struct backend_buffer *residual, const struct backend_buffer *delta,
                     const struct backend_constant *weight, float epsilon, uint32_t rows);
    /* out = in * transpose(weights) + bias, which may be NULL. */
    void (*matmul)(struct backend *backend, struct backend_buffer *out,
                   const struct backend_buffer *in, const struct backend_matrix *weights,
                   const struct backend_constant *bias, uint32_t rows);
    /* Normalises and turns queries (in place) and keys; writes keys and values to the cache. */
    void (*rope_store)(struct backend *backend, struct backend_buffer *qkv,
                       const struct attention_layer *layer, uint32_t rows);
    /* Causal attention of each row's queries over its sequence's cache. */
    void (*attend)(struct backend *backend, struct backend_buffer *out,
                   const struct backend_buffer *qkv, const struct attention_layer *layer,
                   uint32_t rows);
    /* Takes each sequence's state through its rows, from and to the slots that the plan names. */
    void (*delta_rule)(struct backend *backend, struct backend_buffer *out,
                       const struct backend_buffer *qkvz, const struct backend_buffer *ba,
                       const struct delta_layer *layer, uint32_t rows);
    /* The first half of each row holds gates, and the second what they let through to `out`. */
    void (*activate)(struct backend *backend, struct backend_buffer *out,
                     const struct backend_buffer *gate_up, struct activation activation,
                     uint32_t rows);
    /* The same in place, with the gates apart: one for each of a row's values, or one for all. */
    void (*gate)(struct backend *backend, struct backend_buffer *values,
                 const struct backend_buffer *gates, struct activation activation, uint32_t rows);
    /* out = (out + added) * scale. `added` may be NULL. */
    void (*add_scale)(struct backend *backend, struct backend_buffer *out,
                      const struct backend_buffer *added, float scale, uint32_t rows);
    /* Copies all of the narrower buffer to or from the wider one's columns from `first_column`. */
    void (*copy_columns)(struct backend *backend, struct backend_buffer *out,
                         const struct backend_buffer *in, uint32_t first_column, uint32_t rows);
    /* logits = cap * tanh(logits / cap). */
    void (*soft_cap)(struct backend *backend, struct backend_buffer *logits, float cap,
                     uint32_t rows);
    /* out[i] = in[the row of the plan's output i]. */
    void (*select_outputs)(struct backend *backend, struct backend_buffer *out,
                           const struct backend_buffer *in, uint32_t rows);
    /* Picks and scores a token for each of the plan's outputs. It may overwrite the logits. */
    void (*sample)(struct backend *backend, struct backend_buffer *logits, uint32_t rows);

    /* Encoders, which have no cache. */

    /* out[r] += types[its type], then += positions[its position]: float[][out's width] each. */
    void (*add_places)(struct backend *backend, struct backend_buffer *out,
                       const struct backend_constant *positions,
                       const struct backend_constant *types, uint32_t rows);
    /* values = LayerNorm(values + delta). `delta` may be NULL. */
    void (*add_layer_norm)(struct backend *backend, struct backend_buffer *values,
                           const struct backend_buffer *delta, const struct layer_norm *norm,
                           uint32_t rows);
    /*
     * Attention of each row's queries over the keys and values of every row of its run, read from
     * `qkv`. Of the layer, only the heads, which are as many of each kind, their size and the scale
     * count.
     */
    void (*attend_whole)(struct backend *backend, struct backend_buffer *out,
                         const struct backend_buffer *qkv, const struct attention_layer *layer,
                         uint32_t rows);
    /* values = f(values). */
    void (*activate_plain)(struct backend *backend, struct backend_buffer *values,
                           enum plain_activation activation, uint32_t rows);

    /* Outputs that are vectors, of encoders and decoders. `rows` counts the outputs. */

    /* out[i] = the rows of `in` that the plan's output i names, pooled. `out` is of either kind. */
    void (*pool)(struct backend *backend, struct backend_buffer *out,
                 const struct backend_buffer *in, enum pool_kind kind, uint32_t rows);
    /* On rank 0, in place of `sample`: copies `in`, of either kind, to config.vectors. */
    void (*emit)(struct backend *backend, const struct backend_buffer *in, uint32_t rows);

    /*
     * A mixture of experts. Between its operations a buffer has a row for each choice: row
     * r * chosen + c for row r's choice c, best first. `rows` counts the step's rows.
     */

    /* `logits` is a BUFFER_LOGITS. Whatever they hold, NaN too, a row gets distinct experts. */
    void (*route)(struct backend *backend, struct backend_routes *routes,
                  const struct backend_buffer *logits, const struct expert_router *router,
                  uint32_t rows);
    /*
     * As matmul, with each choice's own matrix, and its row of `biases`, float[expert][output],
     * unless that is NULL. `in` has a row for each choice if `in_by_choice`, else the step's rows.
     */
    void (*expert_matmul)(struct backend *backend, struct backend_buffer *out,
                          const struct backend_buffer *in, bool in_by_choice,
                          const struct backend_routes *routes,
                          const struct backend_experts *experts,
                          const struct backend_constant *biases, uint32_t rows);
    /* out[r] = the sum, in order of choice, of each choice's weight times its row of `in`. */
    void (*combine)(struct backend *backend, struct backend_buffer *out,
                    const struct backend_buffer *in, const struct backend_routes *routes,
                    uint32_t rows);

    /*
     * Collectives; a group of one rank calls none. Each adds its tag and size to the progress
     * record's trail on entering, and counts collectives_left on leaving. They wait without a
     * deadline of their own: the supervisor holds it, and ends the wait by killing the ranks.
     */

    /* Sums over the ranks, in place. Its size is rows * the buffer's width. */
    void (*all_reduce)(struct backend *backend, struct backend_buffer *buffer, uint32_t rows,
                       struct collective_tag tag);
    /*
     * Joins each rank's columns, widths[rank] of them, into `whole` on rank 0. The other ranks
     * pass NULL for it. Its size is rows * the sum of the widths. It is for logits: a GPU sends
     * them in about 16 bits, which keep the best exact and those near it nearly so.
     */
    void (*gather)(struct backend *backend, struct backend_buffer *whole,
                   const struct backend_buffer *part, const uint32_t *widths, uint32_t rows,
                   struct collective_tag tag);
};

extern const struct backend_ops cpu_backend;
