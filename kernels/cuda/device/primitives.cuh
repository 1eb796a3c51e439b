/*
 * All that the kernels need beyond CUDA C++: a launch, and a few PTX instructions of sm_80 and
 * later. The tests' emulator has its own versions, and everything else in this folder is shared.
 */
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <type_traits>

#include "kernels/cuda/device/launch.h"

#ifdef __CUDACC__

/* SHARED_BYTES is for sized_shared(). */
template <size_t SHARED_BYTES = 0, typename Job>
cudaError_t launch(void (*kernel)(cuda_step, Job), dim3 grid, uint32_t threads, cuda_step step,
                   Job job)
{
    static_assert(SHARED_BYTES <= 99 * 1024, "compute capability 8.6 gives a block no more");
    if constexpr (SHARED_BYTES > 48 * 1024) {
        cudaError_t result = cudaFuncSetAttribute(
            (const void *)kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, SHARED_BYTES);
        if (result != cudaSuccess)
            return result;
    }
    void *arguments[] = {&step, &job};
    return cudaLaunchKernel((const void *)kernel, grid, dim3(threads), arguments, SHARED_BYTES,
                            step.stream);
}

/* The shared memory that the launch asked for. Unlike a __shared__ variable, it may pass 48 KiB. */
template <typename Shared> __device__ __forceinline__ Shared &sized_shared()
{
    extern __shared__ uint4 sized_memory[];
    return *(Shared *)sized_memory;
}

/* The device's own clock. Unlike clock64(), it is the same on every multiprocessor, at any speed.
 */
__device__ __forceinline__ int64_t device_now_ns()
{
    int64_t now_ns;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now_ns));
    return now_ns;
}

/* 2^x, to 2 units in the last place. Results below FLT_MIN become 0. */
__device__ __forceinline__ float fast_exp2(float x)
{
    float power;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x));
    return power;
}

/*
 * c[16][8] += a[16][16] * b[16][8], by a whole warp. With g = lane / 4 and t = lane % 4, each word
 * holds two neighbours along k:
 *   a: (g, 2t), (g + 8, 2t), (g, 2t + 8), (g + 8, 2t + 8)
 *   b: (2t, g), (2t + 8, g)
 *   c: (g, 2t), (g, 2t + 1), (g + 8, 2t), (g + 8, 2t + 1)
 */
template <typename T>
__device__ __forceinline__ void multiply_tiles(float (&c)[4], uint4 a, uint32_t b0, uint32_t b1)
{
    if constexpr (std::is_same_v<T, __nv_bfloat16>) {
        asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
                     "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                     : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
                     : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
    } else {
        asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
                     "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                     : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
                     : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
    }
}

/*
 * Loads four 8 x 8 matrices from shared memory. Lane 8i + r names row r of matrix i, and word i of
 * the result holds that matrix's (g, 2t) and (g, 2t + 1).
 */
__device__ __forceinline__ uint4 load_matrices(const uint4 *row)
{
    uint4 words;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
                 : "r"((uint32_t)__cvta_generic_to_shared(row))
                 : "memory");
    return words;
}

/* The same, but word i holds (2t, g) and (2t + 1, g). */
__device__ __forceinline__ uint4 load_matrices_transposed(const uint4 *row)
{
    uint4 words;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
                 : "r"((uint32_t)__cvta_generic_to_shared(row))
                 : "memory");
    return words;
}

/* Starts a copy of 16 bytes to shared memory. Unless `wanted`, it reads nothing and writes zeros.
 */
__device__ __forceinline__ void copy_async(uint4 *shared, const void *global, bool wanted)
{
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                 :
                 : "r"((uint32_t)__cvta_generic_to_shared(shared)),
                   "l"(__cvta_generic_to_global(global)), "r"(wanted ? 16 : 0)
                 : "memory");
}

/* Waits for this thread's copies. Other threads see them after a barrier. */
__device__ __forceinline__ void wait_for_copies()
{
    asm volatile("cp.async.wait_all;" : : : "memory");
}

#endif
