/* What the CUDA back end's opaque types hold, and the functions that make up its table. */
#pragma once

#include "kernels/cuda/device/products.h"
#include "kernels/cuda/libraries.h"

/* Larger decode steps take long enough for their launches to hide behind the work. */
#define CUDA_MAX_GRAPH_ROWS 512
#define CUDA_MAX_GRAPHS 32
#define CUDA_SLAB_BYTES (8 * MIB)
/* A quantised matrix is widened in parts of a multiple of this, so their outputs stay aligned. */
#define CUDA_PART_ROWS 32
#define CUDA_MAX_QUANTISED_COLUMNS (GPU_WIDENED_BYTES / CUDA_PART_ROWS / sizeof(uint16_t))

struct backend_matrix {
    struct cuda_weights weights;
    uint32_t group_count;
};

static inline bool cuda_is_quantised(const struct backend_matrix *matrix)
{
    return matrix->weights.format.code != WEIGHT_PLAIN;
}

struct backend_buffer {
    struct cuda_array array;
};

struct backend_constant {
    struct cuda_array array;
};

struct backend_rotations {
    struct cuda_array array; /* a row for each position */
};

struct backend_cache {
    struct cuda_array array;
};

/* Its rows are the slots. All their states come first, then all their histories (launch.h). */
struct backend_state {
    struct cuda_array array;
};

/* Pinned memory that uploads pass through. */
struct cuda_staging {
    struct cuda_slab {
        char *bytes;
        struct cuda_copy *copies;
        cudaEvent_t copied;
    } slabs[2];
    uint32_t current;
    size_t used_bytes;
    uint32_t copy_count;
};

/* Memory whose size only an operation's arguments reveal. The first step makes it. */
struct cuda_scratch {
    void *memory;
    size_t bytes;
};

/* Layers with the same heads and window share their scratch, and the splits that are dealt in it.
 */
struct cuda_attention_kind {
    uint32_t query_heads;
    uint32_t kv_heads;
    uint32_t head_size;
    uint32_t window;
    struct cuda_scratch scratch;
    bool has_splits; /* for the step being enqueued */
};

struct cuda_graph {
    uint32_t rows;
    cudaGraphExec_t executable;
};

struct cuda_product {
    struct backend_buffer *out;
    const struct backend_buffer *in;
    const struct backend_matrix *weights;
};

struct backend {
    struct cuda_context context;
    char description[192];
    void **handles; /* all that the table's functions have created */
    size_t handle_count;
    size_t handle_capacity;
    struct cuda_staging staging;
    struct cuda_reserved {
        char *next;
        size_t bytes_left;
    } reserved;           /* for matrices */
    size_t widened_bytes; /* of the largest quantised matrix, up to GPU_WIDENED_BYTES */
    struct slice_list slices;
    uint64_t *pinned_hash;

    struct plan pinned_plan;
    void *pinned_outputs; /* their results, or their vectors */
    struct cuda_attention_kind *attention_kinds;
    size_t attention_kind_count;
    size_t attention_kind_capacity;
    struct cuda_scratch sample_scratch;
    struct cuda_scratch gather_scratch;
    struct cuda_scratch widened_scratch;
    struct cuda_graph graphs[CUDA_MAX_GRAPHS]; /* by rising rows */
    uint32_t graph_count;
    /* What the forward pass asks of the libraries, for warm-up to repeat in every bucket. */
    struct cuda_product *products; /* one of each shape, plain and quantised */
    size_t product_count;
    size_t product_capacity;
    struct backend_buffer **summed; /* one of each width */
    size_t summed_count;
    size_t summed_capacity;
    bool is_prepared;
    cudaEvent_t milestones[2]; /* of an eager step, used in turn */

    /* The step being enqueued. Its signal waits here for the next kernel to carry it. */
    struct cuda_step step;
    struct cuda_step_mode {
        bool has_prefill;
        bool is_captured;
    } mode;
    uint32_t operation_count;
    /* A product's bias waits here too, because the next kernel may add it for nothing. */
    struct cuda_pending_bias {
        const struct backend_buffer *buffer;
        const float *values;
        uint32_t rows;
    } bias;
    /* After the first failure, which is the cause, operations do nothing. */
    bool failed;
    struct error error;
};

/* upload.c */

bool cuda_staging_open(struct backend *backend, struct error *error);
/* Room for up to CUDA_SLAB_BYTES, which the caller fills at once. They reach `target` later. */
void *cuda_stage(struct backend *backend, void *target, size_t bytes, struct error *error);
bool cuda_upload(struct backend *backend, void *target, const void *source, size_t bytes,
                 struct error *error);
/* Enqueues what has been staged. Every step starts with this. */
bool cuda_staging_send(struct backend *backend, struct error *error);

/* matrix.c */

bool cuda_reserve_matrices(struct backend *backend, uint64_t bytes, struct error *error);
struct backend_matrix *cuda_matrix_create(struct backend *backend, uint32_t rows, uint32_t columns,
                                          struct error *error);
bool cuda_matrix_write(struct backend *backend, struct backend_matrix *matrix, uint32_t first_row,
                       uint32_t row_count, const void *source, enum element_type source_type,
                       size_t stride, struct error *error);
struct backend_matrix *cuda_quantised_create(struct backend *backend,
                                             const struct weight_shape *shape, struct error *error);
bool cuda_quantised_write(struct backend *backend, struct backend_matrix *matrix,
                          uint32_t first_row, uint32_t row_count, const struct weight_rows *source,
                          struct error *error);

/* memory.c */

/* A copy of the handle, which lasts until the back end closes. */
void *cuda_keep_handle(struct backend *backend, const void *handle, size_t bytes);
struct backend_constant *cuda_constant_create(struct backend *backend, const void *values,
                                              size_t bytes, struct error *error);
struct backend_rotations *cuda_rotations_create(struct backend *backend, struct rotation rotation,
                                                uint32_t position_count, struct error *error);
struct backend_buffer *cuda_buffer_create(struct backend *backend, enum buffer_kind kind,
                                          uint32_t rows, uint32_t width, struct error *error);
bool cuda_check_head_size(uint32_t head_size, struct error *error);
struct backend_cache *cuda_cache_create(struct backend *backend, bool windowed, uint32_t page_count,
                                        uint32_t kv_heads, uint32_t head_size, struct error *error);
struct backend_state *cuda_state_create(struct backend *backend, uint32_t slot_count,
                                        const struct delta_layer *layer, struct error *error);
/* Makes zeroed scratch memory, unless it already has this size. */
bool cuda_scratch_reserve(struct backend *backend, struct cuda_scratch *scratch, size_t bytes,
                          const char *purpose, struct error *error);

/* hash.c */

/* Adds device memory that no step writes to the slices. A table of constants may hold addresses. */
void cuda_note_read_only(struct backend *backend, struct slice memory);
const struct slice_list *cuda_slices(const struct backend *backend);
bool cuda_hash_slice(struct backend *backend, struct slice slice, uint64_t *hash,
                     struct error *error);
bool cuda_hash_buffer(struct backend *backend, const struct backend_buffer *buffer, uint32_t rows,
                      uint64_t *hash, struct error *error);

/* step.c */

struct cuda_pass {
    struct backend *backend;
    backend_forward *forward;
    void *context;
    struct step_shape shape;
    struct cuda_step_mode mode;
};

bool cuda_step_open(struct backend *backend, struct error *error);
/* What a step does before it waits. `pass` is a struct cuda_pass. */
bool cuda_step_upload(struct backend *backend, const struct plan *plan, struct error *error);
bool cuda_step_enqueue(void *pass, struct error *error);
bool cuda_run(struct backend *backend, const struct plan *plan, backend_forward *forward,
              void *context, struct plan_result *results, struct error *error);
/* Counts an operation, and waits if the host has got too far ahead of the device. */
bool cuda_step_pace(struct backend *backend, struct error *error);

/* warm_up.c */

/*
 * Rounds rows up to 1, 2, 4 or a multiple of 8; from 64 on, to one of four buckets in each
 * doubling; from 512 on, to a multiple of 64; and from 2048 on, to one of sixteen in each doubling.
 */
uint32_t cuda_bucket_of(uint32_t rows);
void cuda_note_product(struct backend *backend, struct cuda_product product);
void cuda_note_sum(struct backend *backend, struct backend_buffer *buffer);
bool cuda_prepare(struct backend *backend, backend_forward *forward, void *context,
                  struct error *error);

/* operations.c */

/* Launches one of our kernels, which takes the waiting signal with it. */
#define CUDA_LAUNCH(backend, kernel, ...)                                                          \
    cuda_note_launch(backend, cuda_launch_##kernel(&(backend)->step, __VA_ARGS__),                 \
                     "the kernel " #kernel)
void cuda_note_launch(struct backend *backend, cudaError_t result, const char *what);
/* The bias that waits for these rows, which the caller must now add; or NULL. */
const float *cuda_take_bias(struct backend *backend, const struct backend_buffer *buffer,
                            uint32_t rows);
/* Starts an operation by adding any waiting bias. False if the step has failed. */
bool cuda_begin_operation(struct backend *backend);
/* The same before work that is not ours: it also sends a waiting signal on its own. */
bool cuda_begin_foreign_operation(struct backend *backend);
/* cuda_begin_operation(), and then cuda_scratch_reserve(). */
bool cuda_begin_with_scratch(struct backend *backend, struct cuda_scratch *scratch, size_t bytes,
                             const char *purpose);

void cuda_mark(struct backend *backend, int32_t layer, enum progress_phase phase);
void cuda_add_norm(struct backend *backend, struct backend_buffer *out,
                   struct backend_buffer *residual, const struct backend_buffer *delta,
                   const struct backend_constant *weight, float epsilon, uint32_t rows);
void cuda_activate(struct backend *backend, struct backend_buffer *out,
                   const struct backend_buffer *gate_up, struct activation activation,
                   uint32_t rows);
void cuda_gate(struct backend *backend, struct backend_buffer *values,
               const struct backend_buffer *gates, struct activation activation, uint32_t rows);
void cuda_add_scale(struct backend *backend, struct backend_buffer *out,
                    const struct backend_buffer *added, float scale, uint32_t rows);
void cuda_copy_columns(struct backend *backend, struct backend_buffer *out,
                       const struct backend_buffer *in, uint32_t first_column, uint32_t rows);
void cuda_soft_cap(struct backend *backend, struct backend_buffer *logits, float cap,
                   uint32_t rows);
void cuda_select_outputs(struct backend *backend, struct backend_buffer *out,
                         const struct backend_buffer *in, uint32_t rows);
void cuda_sample(struct backend *backend, struct backend_buffer *logits, uint32_t rows);

/* mixers.c */

void cuda_rope_store(struct backend *backend, struct backend_buffer *qkv,
                     const struct attention_layer *layer, uint32_t rows);
void cuda_attend(struct backend *backend, struct backend_buffer *out,
                 const struct backend_buffer *qkv, const struct attention_layer *layer,
                 uint32_t rows);
void cuda_delta_rule(struct backend *backend, struct backend_buffer *out,
                     const struct backend_buffer *qkvz, const struct backend_buffer *ba,
                     const struct delta_layer *layer, uint32_t rows);

/* encoder.c */

void cuda_add_places(struct backend *backend, struct backend_buffer *out,
                     const struct backend_constant *positions, const struct backend_constant *types,
                     uint32_t rows);
void cuda_add_layer_norm(struct backend *backend, struct backend_buffer *values,
                         const struct backend_buffer *delta, const struct layer_norm *norm,
                         uint32_t rows);
void cuda_attend_whole(struct backend *backend, struct backend_buffer *out,
                       const struct backend_buffer *qkv, const struct attention_layer *layer,
                       uint32_t rows);
void cuda_activate_plain(struct backend *backend, struct backend_buffer *values,
                         enum plain_activation activation, uint32_t rows);
void cuda_pool(struct backend *backend, struct backend_buffer *out, const struct backend_buffer *in,
               enum pool_kind kind, uint32_t rows);
void cuda_emit(struct backend *backend, const struct backend_buffer *in, uint32_t rows);

/* products.c */

void cuda_embed(struct backend *backend, struct backend_buffer *out,
                const struct backend_matrix *table, uint32_t first_token, uint32_t rows);
void cuda_matmul(struct backend *backend, struct backend_buffer *out,
                 const struct backend_buffer *in, const struct backend_matrix *weights,
                 const struct backend_constant *bias, uint32_t rows);

/* experts.c */

struct backend_experts *cuda_experts_create(struct backend *backend,
                                            struct backend_matrix *const *matrices, uint32_t count,
                                            struct error *error);
struct backend_routes *cuda_routes_create(struct backend *backend, uint32_t expert_count,
                                          uint32_t chosen, struct error *error);
void cuda_route(struct backend *backend, struct backend_routes *routes,
                const struct backend_buffer *logits, const struct expert_router *router,
                uint32_t rows);
void cuda_expert_matmul(struct backend *backend, struct backend_buffer *out,
                        const struct backend_buffer *in, bool in_by_choice,
                        const struct backend_routes *routes, const struct backend_experts *experts,
                        const struct backend_constant *biases, uint32_t rows);
void cuda_combine(struct backend *backend, struct backend_buffer *out,
                  const struct backend_buffer *in, const struct backend_routes *routes,
                  uint32_t rows);

/* collectives.c */

void cuda_all_reduce(struct backend *backend, struct backend_buffer *buffer, uint32_t rows,
                     struct collective_tag tag);
void cuda_gather(struct backend *backend, struct backend_buffer *whole,
                 const struct backend_buffer *part, const uint32_t *widths, uint32_t rows,
                 struct collective_tag tag);
