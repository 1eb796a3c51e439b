/*
 * The kernels for quantised weights and for experts, under the rules of launch.h.
 *
 * Every one of them rounds a quantised weight to cuda_step.type before it is used, and sums in
 * float32. So a model computes what its dequantised checkpoint would, whatever the number of rows.
 */
#pragma once

#include "kernels/cuda/device/launch.h"

#ifdef __cplusplus
extern "C" {
#endif

#include "kernels/blocks.h"
#include "kernels/gpu_weights.h"

/* Up to this many rows, a fused product reads and decodes each weight once. */
#define CUDA_FEW_ROWS 32
#define CUDA_TILE_ROWS 64

/* A matrix on the device. One that is WEIGHT_PLAIN is a dense array of cuda_step.type. */
struct cuda_weights {
    void *values;
    const uint16_t *group_of; /* padded to a multiple of 8 columns */
    struct weight_format format;
    struct gpu_row_layout layout;
    uint32_t rows;
    uint32_t columns;
};

/* Choices of one expert, which one block multiplies together: a run of cuda_routes.order. */
struct cuda_tile {
    uint32_t expert;
    uint32_t first;
    uint32_t count; /* 0 in a tile with no work */
};

/* Choice c of row r has the number r * chosen + c. Padded rows make no choices. */
struct cuda_routes {
    uint32_t expert_count;
    uint32_t chosen;
    uint32_t *experts; /* of each choice */
    float *weights;
    uint32_t *order;         /* the choices' numbers, by expert */
    struct cuda_tile *tiles; /* cuda_most_tiles() */
};

struct cuda_expert_product {
    void *out;
    const void *in;
    bool in_by_choice;
    const struct cuda_weights *matrices; /* on the device, one for each expert */
    const float *biases;                 /* or NULL */
    uint32_t width;                      /* of `out` */
};

/* Whether the experts of a step have so many choices each that larger tiles pay. */
static inline bool cuda_routes_are_crowded(const struct cuda_routes *routes, uint32_t rows)
{
    return (uint64_t)rows * routes->chosen > (uint64_t)routes->expert_count * (CUDA_FEW_ROWS / 2);
}

static inline uint32_t cuda_tile_rows(const struct cuda_routes *routes, uint32_t rows)
{
    return cuda_routes_are_crowded(routes, rows) ? CUDA_TILE_ROWS : CUDA_FEW_ROWS;
}

/* However the rows choose: each expert that is chosen ends with at most one tile that is not full.
 */
static inline uint32_t cuda_most_tiles(const struct cuda_routes *routes, uint32_t rows)
{
    uint32_t choices = rows * routes->chosen;
    uint32_t experts = choices < routes->expert_count ? choices : routes->expert_count;
    return experts + (choices - experts) / cuda_tile_rows(routes, rows);
}

/* Widens `row_count` rows of a quantised matrix into a dense array. */
cudaError_t cuda_launch_dequantise(const struct cuda_step *step, void *out,
                                   const struct cuda_weights *weights, uint32_t first_row,
                                   uint32_t row_count);
/* As cuda_launch_embed(). */
cudaError_t cuda_launch_embed_quantised(const struct cuda_step *step, void *out,
                                        const struct cuda_weights *table, uint32_t first_token,
                                        uint32_t rows);
/*
 * out = in * transpose(weights) + bias, for at most CUDA_FEW_ROWS rows. `out_type` is
 * cuda_step.type or ELEMENT_F32, and `bias` may be NULL.
 */
cudaError_t cuda_launch_multiply(const struct cuda_step *step, void *out,
                                 enum element_type out_type, const void *in,
                                 const struct cuda_weights *weights, const float *bias,
                                 uint32_t rows);

/* Fills in all of the routes, as struct expert_router says. `scales` may be NULL. */
cudaError_t cuda_launch_route(const struct cuda_step *step, const struct cuda_routes *routes,
                              const float *logits, bool among_chosen, const float *scales,
                              uint32_t rows);
/* `rows` is what the routes were made for. The choices of padded rows are left as they are. */
cudaError_t cuda_launch_multiply_experts(const struct cuda_step *step,
                                         const struct cuda_expert_product *product,
                                         const struct cuda_routes *routes, uint32_t rows);
/* Padded rows become zeros. */
cudaError_t cuda_launch_combine(const struct cuda_step *step, void *out, const void *in,
                                const struct cuda_routes *routes, uint32_t width, uint32_t rows);

#ifdef __cplusplus
}
#endif
