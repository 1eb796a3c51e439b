#include "kernels/cuda/libraries.h"

#include <assert.h>

/*
 * cuBLAS is column-major, so it sees each of our arrays transposed. What we want as
 * out = in * transpose(weights) is to it transpose(its weights) * its in.
 */
bool cuda_multiply(const struct cuda_context *context, const struct cuda_array *out,
                   const struct cuda_array *in, const struct cuda_array *weights, uint32_t rows,
                   struct error *error)
{
    static const cudaDataType types[] = {
        [ELEMENT_BF16] = CUDA_R_16BF,
        [ELEMENT_F16] = CUDA_R_16F,
        [ELEMENT_F32] = CUDA_R_32F,
    };
    assert(weights->width == in->width && weights->rows <= out->width);
    assert(rows <= in->rows && rows <= out->rows);
    const float one = 1;
    const float zero = 0;
    int depth = (int)in->width;
    int outputs = (int)weights->rows;
    return CUBLAS_OK(cublasGemmEx(context->cublas, CUBLAS_OP_T, CUBLAS_OP_N, outputs, (int)rows,
                                  depth, &one, weights->values, types[weights->type], depth,
                                  in->values, types[in->type], depth, &zero, out->values,
                                  types[out->type], (int)out->width, CUBLAS_COMPUTE_32F,
                                  CUBLAS_GEMM_DEFAULT),
                     error);
}

bool cuda_sum(const struct cuda_context *context, void *out, const void *in, size_t count,
              enum element_type type, struct error *error)
{
    static const ncclDataType_t types[] = {
        [ELEMENT_BF16] = ncclBfloat16,
        [ELEMENT_F16] = ncclFloat16,
        [ELEMENT_F32] = ncclFloat32,
    };
    return NCCL_OK(
        ncclAllReduce(in, out, count, types[type], ncclSum, context->communicator, context->stream),
        error);
}

bool cuda_collect(const struct cuda_context *context, void *slots, size_t stride_bytes,
                  const size_t *bytes, struct error *error)
{
    const struct backend_config *config = &context->config;
    if (config->rank > 0)
        return NCCL_OK(ncclSend(slots, bytes[config->rank], ncclUint8, 0, context->communicator,
                                context->stream),
                       error);
    if (!NCCL_OK(ncclGroupStart(), error))
        return false;
    bool ok = true;
    for (uint32_t peer = 1; ok && peer < config->rank_count; peer++)
        ok = NCCL_OK(ncclRecv((char *)slots + (peer - 1) * stride_bytes, bytes[peer], ncclUint8,
                              (int)peer, context->communicator, context->stream),
                     error);
    struct error later;
    return NCCL_OK(ncclGroupEnd(), ok ? error : &later) && ok;
}
