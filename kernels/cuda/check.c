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

#define NO_PTX "nor PTX that it can run; use the CUDA image"

/* Which of the first three comes depends on the call, and on CUDA's version. */
static const struct {
    cudaError_t result;
    const char *explanation;
} missing_code[] = {
    {cudaErrorNoKernelImageForDevice, NO_PTX},
    {cudaErrorInvalidDeviceFunction, NO_PTX},
    {cudaErrorSymbolNotFound, NO_PTX},
    {cudaErrorUnsupportedPtxVersion,
     "and its PTX is newer than the driver; install a driver for that CUDA or a later one"},
    {cudaErrorJitCompilerNotFound, "and the driver's PTX compiler is missing; put "
                                   "libnvidia-ptxjitcompiler.so.1 on the library path"},
    {cudaErrorJitCompilationDisabled,
     "and compiling its PTX is turned off; unset CUDA_DISABLE_PTX_JIT"},
};

const char *cuda_explain_missing_code(cudaError_t result)
{
    for (size_t i = 0; i < COUNT_OF(missing_code); i++) {
        if (missing_code[i].result == result)
            return missing_code[i].explanation;
    }
    return NULL;
}

static bool tells_of_missing_code(const char *words)
{
    for (size_t i = 0; i < COUNT_OF(missing_code); i++) {
        if (strstr(words, cudaGetErrorString(missing_code[i].result)))
            return true;
    }
    return false;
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
