/* The operations that read one matrix: looking tokens up in it, and multiplying by it. */
#include <assert.h>

#include "kernels/cuda/state.h"

void cuda_embed(struct backend *backend, struct backend_buffer *out,
                const struct backend_matrix *table, uint32_t first_token, uint32_t rows)
{
    const struct cuda_weights *weights = &table->weights;
    assert(rows <= out->array.rows && out->array.width == weights->columns);
    if (!cuda_begin_operation(backend))
        return;
    if (weights->format.code == WEIGHT_PLAIN)
        CUDA_LAUNCH(backend, embed, out->array.values, weights->values, first_token, weights->rows,
                    weights->columns, rows);
    else
        CUDA_LAUNCH(backend, embed_quantised, out->array.values, weights, first_token, rows);
}

/* Has cuBLAS make `count` outputs of each row, from a dense array of their weights. */
static void multiply_dense(struct backend *backend, const struct cuda_array *out,
                           const struct cuda_array *in, void *weights, uint32_t first_output,
                           uint32_t count, uint32_t rows)
{
    struct cuda_array part = *out;
    part.values = (char *)out->values + first_output * element_size(out->type);
    struct cuda_array dense = {weights, count, in->width, in->type};
    backend->failed = !cuda_begin_foreign_operation(backend) ||
                      !cuda_multiply(&backend->context, &part, in, &dense, rows, &backend->error);
}

/* Widens as much of the matrix at a time as the scratch memory holds. */
static void multiply_widened(struct backend *backend, const struct cuda_array *out,
                             const struct cuda_array *in, const struct cuda_weights *weights,
                             uint32_t rows)
{
    struct cuda_scratch *scratch = &backend->widened_scratch;
    size_t most = backend->widened_bytes / (weights->columns * sizeof(uint16_t));
    if (most < weights->rows)
        most -= most % CUDA_PART_ROWS;
    assert(most > 0);
    for (size_t first = 0; first < weights->rows; first += most) {
        uint32_t count = (uint32_t)MIN_OF(weights->rows - first, most);
        if (!cuda_begin_with_scratch(backend, scratch, backend->widened_bytes, "widened weights"))
            return;
        CUDA_LAUNCH(backend, dequantise, scratch->memory, weights, (uint32_t)first, count);
        multiply_dense(backend, out, in, scratch->memory, (uint32_t)first, count, rows);
    }
}

/*
 * Only a bucket's number of rows has been rehearsed, so only that goes to cuBLAS. The extra rows
 * may hold anything: no row of a product depends on another, and no other operation reads them.
 */
void cuda_matmul(struct backend *backend, struct backend_buffer *out,
                 const struct backend_buffer *in, const struct backend_matrix *weights,
                 const struct backend_constant *bias, uint32_t rows)
{
    const struct cuda_weights *matrix = &weights->weights;
    const float *bias_values = bias ? bias->array.values : NULL;
    uint32_t most = MIN_OF(out->array.rows, in->array.rows);
    assert(rows <= most && matrix->rows == out->array.width && matrix->columns == in->array.width);
    cuda_note_product(backend, (struct cuda_product){out, in, weights});
    if (cuda_is_quantised(weights) && rows <= CUDA_FEW_ROWS) {
        if (cuda_begin_operation(backend))
            CUDA_LAUNCH(backend, multiply, out->array.values, out->array.type, in->array.values,
                        matrix, bias_values, rows);
        return;
    }
    uint32_t padded = MIN_OF(cuda_bucket_of(rows), most);
    if (cuda_is_quantised(weights))
        multiply_widened(backend, &out->array, &in->array, matrix, padded);
    else
        multiply_dense(backend, &out->array, &in->array, matrix->values, 0, matrix->rows, padded);
    if (bias)
        backend->bias = (struct cuda_pending_bias){out, bias_values, rows};
}
