/* A mixture of experts. The contracts are in kernels/backend.h. */
#pragma once

#include "kernels/backend.h"

struct backend_experts *cpu_experts_create(struct backend *backend,
                                           struct backend_matrix *const *matrices, uint32_t count,
                                           struct error *error);
struct backend_routes *cpu_routes_create(struct backend *backend, uint32_t expert_count,
                                         uint32_t chosen, struct error *error);
void cpu_route(struct backend *backend, struct backend_routes *routes,
               const struct backend_buffer *logits, const struct expert_router *router,
               uint32_t rows);
void cpu_expert_matmul(struct backend *backend, struct backend_buffer *out,
                       const struct backend_buffer *in, bool in_by_choice,
                       const struct backend_routes *routes, const struct backend_experts *experts,
                       const struct backend_constant *biases, uint32_t rows);
void cpu_combine(struct backend *backend, struct backend_buffer *out,
                 const struct backend_buffer *in, const struct backend_routes *routes,
                 uint32_t rows);
