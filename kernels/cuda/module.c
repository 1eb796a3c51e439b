/* The CUDA back end's table and life cycle, and the one symbol that its module exports. */
#include <stdio.h>
#include <stdlib.h>

#include "common/base/memory.h"
#include "kernels/cuda/inventory.h"
#include "kernels/cuda/state.h"
#include "kernels/cuda/trial.h"

/* As in cuda_context_close(), a release that fails leaves nothing to be done. */
static void close_backend(struct backend *backend)
{
    if (!backend)
        return;
    for (uint32_t i = 0; i < backend->graph_count; i++)
        (void)cudaGraphExecDestroy(backend->graphs[i].executable);
    for (size_t i = 0; i < COUNT_OF(backend->staging.slabs); i++) {
        if (backend->staging.slabs[i].copied)
            (void)cudaEventDestroy(backend->staging.slabs[i].copied);
    }
    for (size_t i = 0; i < COUNT_OF(backend->milestones); i++) {
        if (backend->milestones[i])
            (void)cudaEventDestroy(backend->milestones[i]);
    }
    cuda_context_close(&backend->context);
    for (size_t i = 0; i < backend->handle_count; i++)
        free(backend->handles[i]);
    free(backend->handles);
    free(backend->attention_kinds);
    free(backend->products);
    free(backend->summed);
    free(backend->slices.all);
    free(backend);
}

static struct backend *open_backend(const struct backend_config *config, struct error *error)
{
    if (config->weight_type == ELEMENT_F32) {
        error_set(error, "a GPU computes in bfloat16 or float16, not float32; change --dtype");
        return NULL;
    }
    struct backend *backend = memory_alloc(1, sizeof(*backend));
    /* Connecting comes last, so that no failure has a communicator to close, which can hang. */
    if (!cuda_context_open(&backend->context, config, error) || !cuda_step_open(backend, error) ||
        !cuda_staging_open(backend, error) || !cuda_context_connect(&backend->context, error)) {
        close_backend(backend);
        return NULL;
    }
    const struct gpu_device *device = &backend->context.device;
    snprintf(backend->description, sizeof(backend->description), "cuda:%u (%s, %s, %s)",
             config->device, device->name, device->uuid, device->pci_address);
    return backend;
}

static const char *describe(const struct backend *backend)
{
    return backend->description;
}

static const struct backend_ops ops = {
    .open = open_backend,
    .close = close_backend,
    .describe = describe,
    .reserve_matrices = cuda_reserve_matrices,
    .matrix_create = cuda_matrix_create,
    .matrix_write = cuda_matrix_write,
    .quantised_create = cuda_quantised_create,
    .quantised_write = cuda_quantised_write,
    .experts_create = cuda_experts_create,
    .routes_create = cuda_routes_create,
    .constant_create = cuda_constant_create,
    .rotations_create = cuda_rotations_create,
    .buffer_create = cuda_buffer_create,
    .cache_create = cuda_cache_create,
    .state_create = cuda_state_create,
    .prepare = cuda_prepare,
    .slices = cuda_slices,
    .hash_slice = cuda_hash_slice,
    .hash_buffer = cuda_hash_buffer,
    .run = cuda_run,
    .mark = cuda_mark,
    .embed = cuda_embed,
    .add_norm = cuda_add_norm,
    .matmul = cuda_matmul,
    .rope_store = cuda_rope_store,
    .attend = cuda_attend,
    .delta_rule = cuda_delta_rule,
    .activate = cuda_activate,
    .gate = cuda_gate,
    .add_scale = cuda_add_scale,
    .copy_columns = cuda_copy_columns,
    .soft_cap = cuda_soft_cap,
    .select_outputs = cuda_select_outputs,
    .sample = cuda_sample,
    .add_places = cuda_add_places,
    .add_layer_norm = cuda_add_layer_norm,
    .attend_whole = cuda_attend_whole,
    .activate_plain = cuda_activate_plain,
    .pool = cuda_pool,
    .emit = cuda_emit,
    .route = cuda_route,
    .expert_matmul = cuda_expert_matmul,
    .combine = cuda_combine,
    .all_reduce = cuda_all_reduce,
    .gather = cuda_gather,
};

const struct gpu_module lockstep_gpu_module = {
    .version = LOCKSTEP_VERSION,
    .ops = &ops,
    .inventory = cuda_take_inventory,
    .find_device = cuda_find_device,
    .trial = cuda_run_trial,
    .measure_bandwidth = cuda_measure_bandwidth,
    .measure_matrix_rate = cuda_measure_matrix_rate,
};
