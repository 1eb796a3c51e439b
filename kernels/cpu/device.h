/*
 * What the CPU back end's files share: its memory layouts and its operations, whose contracts are
 * in kernels/backend.h. An operation is complete when it returns. The plan and the shapes come
 * from Lockstep itself, so a misfit is a bug, which an assertion stops before it spoils memory.
 */
#pragma once

#include "kernels/backend.h"
#include "kernels/cpu/arena.h"
#include "kernels/cpu/event.h"
#include "kernels/cpu/path.h"
#include "kernels/cpu/pool.h"

/*
 * The caches of all layers that share page numbers, as [page][layer][KV head]. Pages come into use
 * in order, so the memory that has been touched is one run, and huge pages waste next to none.
 */
struct cpu_cache_memory {
    struct cpu_arena arena;
    char *start;
    size_t page_bytes;
    size_t stride; /* from one page to the next */
    uint32_t page_count;
};

struct backend {
    struct backend_config config;
    const struct cpu_path *path;
    struct cpu_pool *pool;
    struct cpu_arena weights;
    struct cpu_cache_memory caches;
    struct cpu_cache_memory window_caches;
    struct cpu_arena memory; /* everything else, in small pages: much of it may never be touched */
    struct slice_list slices;
    struct cpu_attention *attention;
    struct cpu_whole_attention *whole_attention;
    struct cpu_reordered *reordered; /* for each thread, once a matrix needs it (matmul.c) */
    struct cpu_patience peer_patience;
    bool outbox; /* which of its two boxes this rank fills next (exchange.h) */
    char description[48];

    /* The step that is running. */
    uint64_t run_count; /* this one included */
    const struct plan *plan;
    struct plan_result *results;
    uint32_t *sequence_of_row;
};

/* Every CPU_LANES rows form a panel (see path.h); zeros fill the last. */
struct backend_matrix {
    char *panels;
    size_t panel_bytes;
    const struct cpu_coding *coding; /* NULL unless it is quantised */
    uint32_t rows;
    uint32_t columns;
};

/* Rows are padded to whole vectors, and the padding may hold anything. */
struct backend_buffer {
    float *values;
    size_t stride;
    uint32_t rows;
    uint32_t width;
    void *sampler_scratch; /* only for logits */
};

/* Zeros pad it to whole vectors. */
struct backend_constant {
    const void *values;
    size_t bytes;
};

/*
 * In float16, one head of a page holds keys as [element][position], then values as
 * [element / CPU_LANES][position][element % CPU_LANES]: both are panels.
 */
struct backend_cache {
    const struct cpu_cache_memory *memory;
    size_t offset;    /* of this layer in a page */
    size_t key_bytes; /* in one page of one head */
    size_t page_bytes;
    uint32_t page_count;
    uint32_t kv_heads;
    uint32_t head_size;
    bool windowed;
};

static inline float *cpu_buffer_row(const struct backend_buffer *buffer, size_t row)
{
    return buffer->values + row * buffer->stride;
}

/* The keys of the page that holds `position`; its values follow them. */
char *cpu_cache_page(const struct backend_cache *cache, const struct plan *plan,
                     const struct plan_sequence *sequence, uint32_t kv_head, uint32_t position);

/* Calls `run_row` for each row, in parallel if that pays. `row_cost` is as a job's tile_cost. */
void cpu_each_row(struct backend *backend, uint32_t rows, uint64_t row_cost,
                  void (*run_row)(const void *context, uint32_t row), const void *context);

/* Adds memory that no step writes to the slices. */
void cpu_note_read_only(struct backend *backend, struct slice memory);
/* cpu_arena_take(), and then that. */
void *cpu_take_read_only(struct backend *backend, struct cpu_arena *arena, size_t count,
                         size_t size, const char *purpose, struct error *error);

/* Working memory, made at start-up so that a step allocates nothing. */
struct cpu_attention *cpu_attention_create(struct backend *backend, struct error *error);
struct cpu_whole_attention *cpu_whole_attention_create(struct backend *backend,
                                                       struct error *error);
void *cpu_sampler_scratch_create(struct backend *backend, uint32_t vocabulary, struct error *error);

struct backend_matrix *cpu_matrix_create(struct backend *backend, uint32_t rows, uint32_t columns,
                                         struct error *error);
bool cpu_matrix_write(struct backend *backend, struct backend_matrix *matrix, uint32_t first_row,
                      uint32_t row_count, const void *source, enum element_type source_type,
                      size_t stride, struct error *error);
struct backend_matrix *cpu_quantised_create(struct backend *backend,
                                            const struct weight_shape *shape, struct error *error);
bool cpu_quantised_write(struct backend *backend, struct backend_matrix *matrix, uint32_t first_row,
                         uint32_t row_count, const struct weight_rows *source, struct error *error);
struct backend_rotations *cpu_rotations_create(struct backend *backend, struct rotation rotation,
                                               uint32_t position_count, struct error *error);
struct backend_cache *cpu_cache_create(struct backend *backend, bool windowed, uint32_t page_count,
                                       uint32_t kv_heads, uint32_t head_size, struct error *error);
struct backend_state *cpu_state_create(struct backend *backend, uint32_t slot_count,
                                       const struct delta_layer *layer, struct error *error);

const struct slice_list *cpu_slices(const struct backend *backend);
bool cpu_hash_slice(struct backend *backend, struct slice slice, uint64_t *hash,
                    struct error *error);
bool cpu_hash_buffer(struct backend *backend, const struct backend_buffer *buffer, uint32_t rows,
                     uint64_t *hash, struct error *error);

void cpu_embed(struct backend *backend, struct backend_buffer *out,
               const struct backend_matrix *table, uint32_t first_token, uint32_t rows);
void cpu_add_norm(struct backend *backend, struct backend_buffer *out,
                  struct backend_buffer *residual, const struct backend_buffer *delta,
                  const struct backend_constant *weight, float epsilon, uint32_t rows);
void cpu_matmul(struct backend *backend, struct backend_buffer *out,
                const struct backend_buffer *in, const struct backend_matrix *weights,
                const struct backend_constant *bias, uint32_t rows);
void cpu_rope_store(struct backend *backend, struct backend_buffer *qkv,
                    const struct attention_layer *layer, uint32_t rows);
void cpu_attend(struct backend *backend, struct backend_buffer *out,
                const struct backend_buffer *qkv, const struct attention_layer *layer,
                uint32_t rows);
void cpu_delta_rule(struct backend *backend, struct backend_buffer *out,
                    const struct backend_buffer *qkvz, const struct backend_buffer *ba,
                    const struct delta_layer *layer, uint32_t rows);
void cpu_activate(struct backend *backend, struct backend_buffer *out,
                  const struct backend_buffer *gate_up, struct activation activation,
                  uint32_t rows);
void cpu_gate(struct backend *backend, struct backend_buffer *values,
              const struct backend_buffer *gates, struct activation activation, uint32_t rows);
void cpu_add_scale(struct backend *backend, struct backend_buffer *out,
                   const struct backend_buffer *added, float scale, uint32_t rows);
void cpu_copy_columns(struct backend *backend, struct backend_buffer *out,
                      const struct backend_buffer *in, uint32_t first_column, uint32_t rows);
void cpu_soft_cap(struct backend *backend, struct backend_buffer *logits, float cap, uint32_t rows);
void cpu_select_outputs(struct backend *backend, struct backend_buffer *out,
                        const struct backend_buffer *in, uint32_t rows);
void cpu_sample(struct backend *backend, struct backend_buffer *logits, uint32_t rows);
void cpu_add_places(struct backend *backend, struct backend_buffer *out,
                    const struct backend_constant *positions, const struct backend_constant *types,
                    uint32_t rows);
void cpu_add_layer_norm(struct backend *backend, struct backend_buffer *values,
                        const struct backend_buffer *delta, const struct layer_norm *norm,
                        uint32_t rows);
void cpu_attend_whole(struct backend *backend, struct backend_buffer *out,
                      const struct backend_buffer *qkv, const struct attention_layer *layer,
                      uint32_t rows);
void cpu_activate_plain(struct backend *backend, struct backend_buffer *values,
                        enum plain_activation activation, uint32_t rows);
void cpu_pool_outputs(struct backend *backend, struct backend_buffer *out,
                      const struct backend_buffer *in, enum pool_kind kind, uint32_t rows);
void cpu_emit(struct backend *backend, const struct backend_buffer *in, uint32_t rows);
void cpu_all_reduce(struct backend *backend, struct backend_buffer *buffer, uint32_t rows,
                    struct collective_tag tag);
void cpu_gather(struct backend *backend, struct backend_buffer *whole,
                const struct backend_buffer *part, const uint32_t *widths, uint32_t rows,
                struct collective_tag tag);
