#include "kernels/cuda/check.h"

#include <string.h>

/* The two arguments for "%.*s" that show a call without its arguments. */
#define FUNCTION_OF(call) (int)strcspn(call, "("), call

bool cuda_check_runtime(cudaError_t result, const char *call, struct error *error)
{
    return result == cudaSuccess || error_set(error, "%.*s failed: %s (%s)", FUNCTION_OF(call),
                                              cudaGetErrorString(result), cudaGetErrorName(result));
}

bool cuda_check_cublas(cublasStatus_t result, const char *call, struct error *error)
{
    return result == CUBLAS_STATUS_SUCCESS ||
           error_set(error, "%.*s failed: %s (%s)", FUNCTION_OF(call),
                     cublasGetStatusString(result), cublasGetStatusName(result));
}

static bool tells_of_missing_code(const char *words)
{
    return strstr(words, cudaGetErrorString(cudaErrorNoKernelImageForDevice)) ||
           strstr(words, cudaGetErrorString(cudaErrorUnsupportedPtxVersion));
}

bool cuda_check_nccl(ncclResult_t result, const char *call, struct error *error)
{
    if (result == ncclSuccess)
        return true;
    /* The result only names a class. The cause is in NCCL's last warning. */
    const char *warning = ncclGetLastError(NULL);
    return error_set(error, "%.*s failed: %s%s%s%s", FUNCTION_OF(call), ncclGetErrorString(result),
                     *warning ? ": " : "", warning,
                     tells_of_missing_code(warning) ? "; install an NCCL built for this GPU" : "");
}

/* By its words, since NCCL has one result for all of CUDA's errors, a refused peer included. */
bool cuda_error_is_local(const struct error *error)
{
    const char *const signs[] = {
        cudaGetErrorString(cudaErrorMemoryAllocation),
        "Failed to CUDA calloc",
        ncclGetErrorString(ncclInvalidUsage),
        ncclGetErrorString(ncclInvalidArgument),
    };
    for (size_t i = 0; i < COUNT_OF(signs); i++) {
        if (strstr(error->message, signs[i]))
            return true;
    }
    return tells_of_missing_code(error->message);
}
