/*
 * The few calls of the CUDA runtime that the kernels' tests make, done at once and on the heap, so
 * that AddressSanitizer knows each array's exact bounds.
 */
#include <stdlib.h>
#include <string.h>

#include "tests/cuda/emulator/emulator.h"

cudaError_t emulator_submit(const struct emulator_launch *launch, cudaStream_t stream)
{
    (void)stream;
    emulator_run(launch);
    return cudaSuccess;
}

const char *cudaGetErrorName(cudaError_t error)
{
    return error == cudaSuccess ? "cudaSuccess" : "an error";
}

cudaError_t cudaGetDevice(int *device)
{
    *device = 0;
    return cudaSuccess;
}

/* One multiprocessor keeps grids small. A test that needs more asks for them. */
cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attr, int device)
{
    if (attr != cudaDevAttrMultiProcessorCount || device != 0)
        return cudaErrorInvalidValue;
    *value = 1;
    return cudaSuccess;
}

cudaError_t cudaMalloc(void **devPtr, size_t size)
{
    return posix_memalign(devPtr, 256, size) == 0 ? cudaSuccess : cudaErrorMemoryAllocation;
}

cudaError_t cudaFree(void *devPtr)
{
    free(devPtr);
    return cudaSuccess;
}

cudaError_t cudaMemcpy(void *dst, const void *src, size_t count, enum cudaMemcpyKind kind)
{
    (void)kind;
    memcpy(dst, src, count);
    return cudaSuccess;
}

cudaError_t cudaMemset(void *devPtr, int value, size_t count)
{
    memset(devPtr, value, count);
    return cudaSuccess;
}
