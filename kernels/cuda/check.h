/*
 * One macro for each foreign API. Each makes a call and is true if it succeeded; otherwise the
 * error names the function and gives the library's own words.
 */
#pragma once

#include <cublas_v2.h>
#include <cuda_runtime_api.h>
#include <nccl.h>

#include "common/base/error.h"

#define CUDA_MAJOR(version) ((version) / 1000)
#define CUDA_MINOR(version) ((version) % 1000 / 10)

#define CUDA_OK(call, error) cuda_check_runtime(call, #call, error)
#define CUBLAS_OK(call, error) cuda_check_cublas(call, #call, error)
#define NCCL_OK(call, error) cuda_check_nccl(call, #call, error)

bool cuda_check_runtime(cudaError_t result, const char *call, struct error *error);
bool cuda_check_cublas(cublasStatus_t result, const char *call, struct error *error);
bool cuda_check_nccl(ncclResult_t result, const char *call, struct error *error);

/* Whether an error from these tells of a lack of device memory or code, or of misusing NCCL. */
bool cuda_error_is_local(const struct error *error);
/*
 * If a launch's result means that there is no machine code for the GPU, why PTX did not serve and
 * what can be done other than building again. Otherwise NULL.
 */
const char *cuda_explain_missing_code(cudaError_t result);
