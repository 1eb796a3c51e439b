/*
 * All that must happen before a rank is ready. CUDA loads a kernel when it is first used, which can
 * take seconds and shows no heartbeat, and cuBLAS and NCCL choose their kernels by shape. So every
 * kernel, shape and graph that serving can use runs here first.
 */
#include <assert.h>

#include "common/base/memory.h"
#include "kernels/cuda/state.h"

uint32_t cuda_bucket_of(uint32_t rows)
{
    uint32_t step = 1;
    while (step < 8 && step < rows)
        step *= 2;
    while (rows > (step < 64 ? 8 : 32) * step)
        step *= 2;
    return ROUND_UP(rows, step);
}

void cuda_note_product(struct backend *backend, struct cuda_product product)
{
    if (backend->is_prepared)
        return;
    /* The two buffers settle the weights' shape, so every layer's products count as the same. */
    for (size_t i = 0; i < backend->product_count; i++) {
        const struct cuda_product *known = &backend->products[i];
        if (known->out == product.out && known->in == product.in &&
            cuda_is_quantised(known->weights) == cuda_is_quantised(product.weights))
            return;
    }
    backend->products = memory_grow(backend->products, &backend->product_capacity,
                                    backend->product_count + 1, sizeof(product));
    backend->products[backend->product_count++] = product;
}

/* All ranks sum buffers of the same widths in the same order, so they all keep the same list. */
void cuda_note_sum(struct backend *backend, struct backend_buffer *buffer)
{
    if (backend->is_prepared)
        return;
    for (size_t i = 0; i < backend->summed_count; i++) {
        if (backend->summed[i]->array.width == buffer->array.width)
            return;
    }
    backend->summed = memory_grow(backend->summed, &backend->summed_capacity,
                                  backend->summed_count + 1, sizeof(struct backend_buffer *));
    backend->summed[backend->summed_count++] = buffer;
}

/* One token, at position 0 of page 0, in step 0. Warming up pads it to every shape. */
static bool upload_warm_up_plan(struct backend *backend, struct error *error)
{
    bool is_encoder = backend->context.config.limits.places > 0;
    struct plan plan = {
        .header = &(struct plan_header){.token_count = 1,
                                        .sequence_count = 1,
                                        .output_count = 1,
                                        .page_entry_count = !is_encoder,
                                        .place_count = is_encoder},
        .tokens = &(int32_t){0},
        .sequences = &(struct plan_sequence){.row_count = 1},
        .outputs = &(struct plan_output){.given_token = PLAN_NONE,
                                         .top_p = 1,
                                         .top_count = PLAN_NONE,
                                         .first_mask_word = PLAN_NONE,
                                         .pooled_rows = 1},
        .page_entries = &(uint32_t){0},
        .places = &(struct plan_place){0},
    };
    return cuda_step_upload(backend, &plan, error);
}

static bool rehearse(struct cuda_pass pass, uint32_t rows, struct error *error)
{
    const struct plan_limits *limits = &pass.backend->context.config.limits;
    pass.shape = (struct step_shape){rows, MIN_OF(rows, limits->outputs)};
    pass.mode.has_prefill = true;
    return (cuda_step_enqueue(&pass, error) && cuda_context_wait(&pass.backend->context, error)) ||
           error_prefix(error, "in a step of %u rows", rows);
}

/* Stands for the forward pass at one layer's cost. */
static void call_libraries(void *context, struct step_shape shape)
{
    struct backend *backend = context;
    for (size_t i = 0; i < backend->product_count; i++) {
        const struct cuda_product *product = &backend->products[i];
        uint32_t most = MIN_OF(product->out->array.rows, product->in->array.rows);
        if (shape.token_rows <= cuda_bucket_of(most))
            cuda_matmul(backend, product->out, product->in, product->weights, NULL,
                        MIN_OF(shape.token_rows, most));
    }
    for (size_t i = 0; i < backend->summed_count; i++)
        cuda_all_reduce(backend, backend->summed[i], shape.token_rows,
                        (struct collective_tag){-1, SITE_EMBEDDING});
}

/* All but the last, which is the limit itself. */
static bool rehearse_buckets(struct backend *backend, struct error *error)
{
    struct cuda_pass pass = {.backend = backend, .forward = call_libraries, .context = backend};
    uint32_t limit = backend->context.config.limits.tokens;
    for (uint32_t rows = 1; rows < limit; rows = cuda_bucket_of(rows + 1)) {
        if (!rehearse(pass, rows, error))
            return false;
    }
    return true;
}

/* A graph that fails only when it is replayed would otherwise be blamed on the first request. */
static bool record_graph(struct cuda_pass pass, uint32_t rows, struct error *error)
{
    struct backend *backend = pass.backend;
    assert(backend->graph_count < CUDA_MAX_GRAPHS);
    struct cuda_graph *graph = &backend->graphs[backend->graph_count];
    pass.shape = (struct step_shape){rows, rows};
    pass.mode.is_captured = true;
    if (!cuda_context_capture(&backend->context, cuda_step_enqueue, &pass, &graph->executable,
                              error))
        return false;
    graph->rows = rows;
    backend->graph_count++;
    return CUDA_OK(cudaGraphLaunch(graph->executable, backend->context.stream), error) &&
           cuda_context_wait(&backend->context, error);
}

static bool record_graphs(struct cuda_pass pass, struct error *error)
{
    const struct plan_limits *limits = &pass.backend->context.config.limits;
    uint32_t most = MIN_OF(limits->sequences, MIN_OF(limits->tokens, limits->outputs));
    most = MIN_OF(most, CUDA_MAX_GRAPH_ROWS);
    for (uint32_t rows = 0; rows < most;) {
        rows = MIN_OF(cuda_bucket_of(rows + 1), most);
        if (!record_graph(pass, rows, error))
            return error_prefix(
                error, "the graph for %u rows does not work (--enforce-eager uses none)", rows);
    }
    return true;
}

bool cuda_prepare(struct backend *backend, backend_forward *forward, void *context,
                  struct error *error)
{
    assert(!backend->is_prepared);
    const struct backend_config *config = &backend->context.config;
    struct cuda_pass pass = {.backend = backend, .forward = forward, .context = context};
    /* The largest step comes first, so that a lack of memory shows at once. */
    if (!upload_warm_up_plan(backend, error) || !rehearse(pass, config->limits.tokens, error))
        return false;
    backend->is_prepared = true;
    /* Graphs are for decoding, which a model whose outputs are vectors never does. */
    bool has_graphs = !config->eager && config->limits.vector_width == 0;
    /* An operation of ours has at most two sets of kernels: for many rows, and for few. */
    return rehearse(pass, 1, error) && rehearse_buckets(backend, error) &&
           (!has_graphs || record_graphs(pass, error));
}
