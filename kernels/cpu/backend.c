/* The CPU back end's table, its life cycle, and the frame of a step. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/memory.h"
#include "kernels/cpu/device.h"
#include "kernels/cpu/experts.h"

static void close_backend(struct backend *backend)
{
    if (!backend)
        return;
    cpu_pool_free(backend->pool);
    cpu_arena_free(&backend->weights);
    cpu_arena_free(&backend->caches.arena);
    cpu_arena_free(&backend->window_caches.arena);
    cpu_arena_free(&backend->memory);
    free(backend->sequence_of_row);
    free(backend->slices.all);
    free(backend);
}

static bool start(struct backend *backend, struct error *error)
{
    const struct backend_config *config = &backend->config;
    if (config->rank_count > BACKEND_MAX_RANKS || config->rank >= config->rank_count) {
        return error_set(error, "there is no rank %u of %u: a group has from 1 to %d ranks",
                         config->rank, config->rank_count, BACKEND_MAX_RANKS);
    }
    if (config->rank_count > 1 && !config->exchange)
        return error_set(error, "a group of %u ranks needs shared memory", config->rank_count);
    backend->path = cpu_path_choose(error);
    if (!backend->path)
        return false;
    backend->pool = cpu_pool_create(config->thread_count, config->progress, error);
    if (!backend->pool)
        return false;
    snprintf(backend->description, sizeof(backend->description), "cpu (%s, %u thread%s)",
             backend->path->name, config->thread_count, config->thread_count == 1 ? "" : "s");
    backend->sequence_of_row = memory_alloc(config->limits.tokens, sizeof(uint32_t));
    backend->attention = cpu_attention_create(backend, error);
    if (backend->attention)
        backend->whole_attention = cpu_whole_attention_create(backend, error);
    return backend->whole_attention != NULL;
}

static struct backend *open_backend(const struct backend_config *config, struct error *error)
{
    struct backend *backend = memory_alloc(1, sizeof(*backend));
    backend->config = *config;
    backend->weights.huge_pages = true;
    if (start(backend, error))
        return backend;
    close_backend(backend);
    return NULL;
}

static const char *describe(const struct backend *backend)
{
    return backend->description;
}

static struct backend_constant *constant_create(struct backend *backend, const void *values,
                                                size_t bytes, struct error *error)
{
    const char *purpose = "a table of constants";
    struct backend_constant *constant =
        cpu_take_read_only(backend, &backend->memory, 1, sizeof(*constant), purpose, error);
    /* A vector may be read from any element, as from the start of an expert's biases. */
    size_t padded = bytes + CPU_LANES * sizeof(float);
    void *copy =
        constant ? cpu_take_read_only(backend, &backend->memory, padded, 1, purpose, error) : NULL;
    if (!copy)
        return NULL;
    if (bytes > 0)
        memcpy(copy, values, bytes);
    *constant = (struct backend_constant){copy, bytes};
    return constant;
}

static struct backend_buffer *buffer_create(struct backend *backend, enum buffer_kind kind,
                                            uint32_t rows, uint32_t width, struct error *error)
{
    const char *purpose = kind == BUFFER_LOGITS ? "logits" : "activations";
    struct backend_buffer *buffer =
        cpu_arena_take(&backend->memory, 1, sizeof(*buffer), purpose, error);
    if (!buffer)
        return NULL;
    /* With an odd number of cache lines in a row, a column spreads over all the cache's sets. */
    size_t stride = (DIVIDE_UP((size_t)width, CPU_LANES) | 1) * CPU_LANES;
    *buffer = (struct backend_buffer){.stride = stride, .rows = rows, .width = width};
    buffer->values = cpu_arena_take(&backend->memory, rows, stride * sizeof(float), purpose, error);
    if (!buffer->values)
        return NULL;
    if (kind == BUFFER_LOGITS) {
        buffer->sampler_scratch = cpu_sampler_scratch_create(backend, width, error);
        if (!buffer->sampler_scratch)
            return NULL;
    }
    return buffer;
}

static bool index_rows(struct backend *backend, const struct plan *plan, struct error *error)
{
    uint32_t token_count = plan->header->token_count;
    if (token_count > backend->config.limits.tokens) {
        return error_set(error, "the plan has %u tokens, but the limit is %u", token_count,
                         backend->config.limits.tokens);
    }
    uint32_t row = 0;
    for (uint32_t i = 0; i < plan->header->sequence_count; i++) {
        const struct plan_sequence *sequence = &plan->sequences[i];
        if (sequence->first_row != row || sequence->row_count > token_count - row)
            return error_set(error, "sequence %u of the plan does not fit its rows", i);
        while (row < sequence->first_row + sequence->row_count)
            backend->sequence_of_row[row++] = i;
    }
    if (row < token_count)
        return error_set(error, "row %u of the plan belongs to no sequence", row);
    return true;
}

static bool run(struct backend *backend, const struct plan *plan, backend_forward *forward,
                void *context, struct plan_result *results, struct error *error)
{
    PROGRESS_STORE(backend->config.progress->collectives_left, 0);
    PROGRESS_STORE(backend->config.progress->trail, 0);
    if (!index_rows(backend, plan, error))
        return false;
    backend->run_count++;
    backend->plan = plan;
    backend->results = results;
    forward(context, (struct step_shape){plan->header->token_count, plan->header->output_count});
    backend->plan = NULL;
    backend->results = NULL;
    return true;
}

static void mark(struct backend *backend, int32_t layer, enum progress_phase phase)
{
    PROGRESS_STORE(backend->config.progress->layer, layer);
    PROGRESS_STORE(backend->config.progress->phase, phase);
}

const struct backend_ops cpu_backend = {
    .open = open_backend,
    .close = close_backend,
    .describe = describe,
    .matrix_create = cpu_matrix_create,
    .matrix_write = cpu_matrix_write,
    .quantised_create = cpu_quantised_create,
    .quantised_write = cpu_quantised_write,
    .experts_create = cpu_experts_create,
    .routes_create = cpu_routes_create,
    .constant_create = constant_create,
    .rotations_create = cpu_rotations_create,
    .buffer_create = buffer_create,
    .cache_create = cpu_cache_create,
    .state_create = cpu_state_create,
    .slices = cpu_slices,
    .hash_slice = cpu_hash_slice,
    .hash_buffer = cpu_hash_buffer,
    .run = run,
    .mark = mark,
    .embed = cpu_embed,
    .add_norm = cpu_add_norm,
    .matmul = cpu_matmul,
    .rope_store = cpu_rope_store,
    .attend = cpu_attend,
    .delta_rule = cpu_delta_rule,
    .activate = cpu_activate,
    .gate = cpu_gate,
    .add_scale = cpu_add_scale,
    .copy_columns = cpu_copy_columns,
    .soft_cap = cpu_soft_cap,
    .select_outputs = cpu_select_outputs,
    .sample = cpu_sample,
    .add_places = cpu_add_places,
    .add_layer_norm = cpu_add_layer_norm,
    .attend_whole = cpu_attend_whole,
    .activate_plain = cpu_activate_plain,
    .pool = cpu_pool_outputs,
    .emit = cpu_emit,
    .route = cpu_route,
    .expert_matmul = cpu_expert_matmul,
    .combine = cpu_combine,
    .all_reduce = cpu_all_reduce,
    .gather = cpu_gather,
};
