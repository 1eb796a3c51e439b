/* A mixture of experts. Which experts a step uses, and for how many rows, only the device knows. */
#include <assert.h>
#include <stdlib.h>

#include "common/base/memory.h"
#include "kernels/cuda/state.h"

struct backend_experts {
    struct cuda_weights *matrices; /* on the device */
    uint32_t count;
    uint32_t rows;
    uint32_t columns;
};

struct backend_routes {
    struct cuda_routes routes;
};

struct backend_experts *cuda_experts_create(struct backend *backend,
                                            struct backend_matrix *const *matrices, uint32_t count,
                                            struct error *error)
{
    assert(count > 0);
    const struct cuda_weights *first = &matrices[0]->weights;
    struct cuda_weights *table = memory_alloc(count, sizeof(*table));
    for (uint32_t i = 0; i < count; i++) {
        table[i] = matrices[i]->weights;
        assert(table[i].rows == first->rows && table[i].columns == first->columns);
    }
    const struct backend_constant *uploaded =
        cuda_constant_create(backend, table, count * sizeof(*table), error);
    free(table);
    if (!uploaded)
        return NULL;
    struct backend_experts experts = {uploaded->array.values, count, first->rows, first->columns};
    return cuda_keep_handle(backend, &experts, sizeof(experts));
}

struct backend_routes *cuda_routes_create(struct backend *backend, uint32_t expert_count,
                                          uint32_t chosen, struct error *error)
{
    assert(chosen > 0 && chosen <= MIN_OF(expert_count, BLOCK_MAX_CHOSEN));
    /* A tile in use has a choice, so cuda_most_tiles() is never more than the choices. */
    size_t choices = (size_t)backend->context.config.limits.tokens * chosen;
    uint32_t *words = cuda_context_allocate(
        &backend->context, choices * (3 * sizeof(*words) + sizeof(struct cuda_tile)),
        "the routes to experts", error);
    if (!words)
        return NULL;
    struct backend_routes routes = {{
        .expert_count = expert_count,
        .chosen = chosen,
        .experts = words,
        .weights = (float *)(words + choices),
        .order = words + 2 * choices,
        .tiles = (struct cuda_tile *)(words + 3 * choices),
    }};
    return cuda_keep_handle(backend, &routes, sizeof(routes));
}

void cuda_route(struct backend *backend, struct backend_routes *routes,
                const struct backend_buffer *logits, const struct expert_router *router,
                uint32_t rows)
{
    const struct cuda_array *array = &logits->array;
    assert(array->type == ELEMENT_F32 && array->width == routes->routes.expert_count);
    assert(rows <= MIN_OF(array->rows, backend->context.config.limits.tokens));
    if (cuda_begin_operation(backend))
        CUDA_LAUNCH(backend, route, &routes->routes, array->values, router->among_chosen,
                    router->scales ? router->scales->array.values : NULL, rows);
}

void cuda_expert_matmul(struct backend *backend, struct backend_buffer *out,
                        const struct backend_buffer *in, bool in_by_choice,
                        const struct backend_routes *routes, const struct backend_experts *experts,
                        const struct backend_constant *biases, uint32_t rows)
{
    assert(experts->count == routes->routes.expert_count && out->array.type != ELEMENT_F32);
    assert(out->array.width == experts->rows && in->array.width == experts->columns);
    assert(rows * routes->routes.chosen <= out->array.rows &&
           rows * (in_by_choice ? routes->routes.chosen : 1) <= in->array.rows);
    struct cuda_expert_product product = {
        .out = out->array.values,
        .in = in->array.values,
        .in_by_choice = in_by_choice,
        .matrices = experts->matrices,
        .biases = biases ? biases->array.values : NULL,
        .width = experts->rows,
    };
    if (cuda_begin_operation(backend))
        CUDA_LAUNCH(backend, multiply_experts, &product, &routes->routes, rows);
}

void cuda_combine(struct backend *backend, struct backend_buffer *out,
                  const struct backend_buffer *in, const struct backend_routes *routes,
                  uint32_t rows)
{
    assert(out->array.width == in->array.width && rows <= out->array.rows &&
           rows * routes->routes.chosen <= in->array.rows);
    if (cuda_begin_operation(backend))
        CUDA_LAUNCH(backend, combine, out->array.values, in->array.values, &routes->routes,
                    out->array.width, rows);
}
