/*
 * CUDA C++ for a host compiler: include this first (with -include) and a .cu file compiles as C++.
 * It has the built-ins that the kernels use, and stands in for kernels/cuda/device/primitives.cuh.
 * The vector types and the 16-bit conversions are the toolkit's own.
 */
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <float.h>
#include <math.h>
#include <string.h>
#include <time.h>
#include <type_traits>

#include "kernels/cuda/device/launch.h"
#include "tests/cuda/emulator/fibers.h"
#include "tests/cuda/emulator/tensor_cores.h"

#undef __global__
#undef __device__
#undef __shared__
#undef __forceinline__
#undef __launch_bounds__
#define __global__
#define __device__
#define __shared__ static
#define __forceinline__ inline
#define __launch_bounds__(...)

/* Arithmetic. */

template <typename V> V min(V left, V right)
{
    return right < left ? right : left;
}

template <typename V> V max(V left, V right)
{
    return left < right ? right : left;
}

inline float __uint_as_float(uint32_t bits)
{
    return __builtin_bit_cast(float, bits);
}

inline uint32_t __float_as_uint(float value)
{
    return __builtin_bit_cast(uint32_t, value);
}

inline int __popc(uint32_t bits)
{
    return __builtin_popcount(bits);
}

inline uint32_t __byte_perm(uint32_t low, uint32_t high, uint32_t selectors)
{
    uint64_t bytes = (uint64_t)high << 32 | low;
    uint32_t result = 0;
    for (int i = 0; i < 4; i++)
        result |= (uint32_t)(bytes >> (selectors >> 4 * i & 7) * 8 & 0xFF) << 8 * i;
    return result;
}

inline float __fmul_rn(float left, float right)
{
    return left * right;
}

inline float __fdividef(float dividend, float divisor)
{
    return dividend * (fabsf(divisor) > 0x1p126F ? 0 : 1 / divisor);
}

/* Newer C libraries declare this name too. */
#define rsqrtf(value) (1 / sqrtf(value))

inline int64_t device_now_ns()
{
    timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

inline float fast_exp2(float x)
{
    float power = exp2f(x);
    return power < FLT_MIN ? 0 : power;
}

/* Memory. One thread runs at a time, so plain accesses are atomic and ordered. */

template <typename V> V __ldcg(const V *address)
{
    if ((uintptr_t)address % sizeof(V) != 0)
        emulator_fail("a load is not aligned to its size");
    return *address;
}

template <typename V> V atomicAdd(V *address, V value)
{
    V old = *address;
    *address = old + value;
    return old;
}

inline uint32_t atomicInc(uint32_t *address, uint32_t limit)
{
    uint32_t old = *address;
    *address = old >= limit ? 0 : old + 1;
    return emulator_is_hasty ? limit - old : old;
}

inline void __threadfence()
{
}

inline void __threadfence_system()
{
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
}

inline void copy_async(uint4 *shared, const void *global, bool wanted)
{
    emulator_start_copy(shared, wanted ? global : nullptr);
}

inline void wait_for_copies()
{
    emulator_finish_copies();
}

/* Barriers, and exchanges within a warp. */

inline void __syncthreads()
{
    emulator_barrier(false);
}

inline int __syncthreads_or(int vote)
{
    return emulator_barrier(vote != 0);
}

inline void __syncwarp()
{
    emulator_meet([](void *const *) {}, nullptr);
}

inline void emulator_check_mask(uint32_t mask)
{
    if (mask != 0xFFFFFFFF)
        emulator_fail("the emulator knows only operations of a whole warp");
}

template <typename V> V __shfl_sync(uint32_t mask, V value, uint32_t source)
{
    struct shuffle {
        V sent;
        V received;
        uint32_t source;
    } own = {value, value, source % EMULATOR_LANES};
    emulator_check_mask(mask);
    emulator_meet(
        [](void *const *operands) {
            for (unsigned lane = 0; lane < EMULATOR_LANES; lane++) {
                auto *to = (shuffle *)operands[lane];
                to->received = ((const shuffle *)operands[to->source])->sent;
            }
        },
        &own);
    return own.received;
}

template <typename V> V __shfl_xor_sync(uint32_t mask, V value, uint32_t bits)
{
    return __shfl_sync(mask, value, threadIdx.x ^ bits);
}

template <typename V> V __shfl_up_sync(uint32_t mask, V value, uint32_t distance)
{
    uint32_t lane = threadIdx.x % EMULATOR_LANES;
    return __shfl_sync(mask, value, lane >= distance ? lane - distance : lane);
}

inline uint32_t __ballot_sync(uint32_t mask, bool vote)
{
    uint32_t own = vote;
    emulator_check_mask(mask);
    emulator_meet(
        [](void *const *operands) {
            uint32_t ballot = 0;
            for (unsigned lane = 0; lane < EMULATOR_LANES; lane++)
                ballot |= *(const uint32_t *)operands[lane] << lane;
            for (unsigned lane = 0; lane < EMULATOR_LANES; lane++)
                *(uint32_t *)operands[lane] = ballot;
        },
        &own);
    return own;
}

/* Tensor cores. */

template <typename T> void multiply_tiles(float (&c)[4], uint4 a, uint32_t b0, uint32_t b1)
{
    emulator_mma own = {{a.x, a.y, a.z, a.w}, {b0, b1}, {c[0], c[1], c[2], c[3]}};
    emulator_meet(std::is_same_v<T, __half> ? emulator_mma_f16 : emulator_mma_bf16, &own);
    memcpy(c, own.c, sizeof(c));
}

inline uint4 emulator_load_matrices(emulator_operation *operation, const uint4 *row)
{
    emulator_ldmatrix own = {row, {}};
    emulator_meet(operation, &own);
    return {own.words[0], own.words[1], own.words[2], own.words[3]};
}

inline uint4 load_matrices(const uint4 *row)
{
    return emulator_load_matrices(emulator_ldmatrix_plain, row);
}

inline uint4 load_matrices_transposed(const uint4 *row)
{
    return emulator_load_matrices(emulator_ldmatrix_transposed, row);
}

/* Launching. */

inline size_t emulator_shared_bytes; /* that the running launch asked for */

template <typename Shared> Shared &sized_shared()
{
    static Shared shared;
    if (sizeof(shared) > emulator_shared_bytes)
        emulator_fail("a kernel uses more shared memory than its launch asked for");
    return shared;
}

template <size_t SHARED_BYTES = 0, typename Job>
cudaError_t launch(void (*kernel)(cuda_step, Job), dim3 grid, uint32_t threads, cuda_step step,
                   Job job)
{
    struct arguments {
        cuda_step step;
        Job job;
    } frozen = {step, job};
    static_assert(sizeof(frozen) <= EMULATOR_ARGUMENT_BYTES);
    if (threads == 0 || threads > 1024 || grid.x == 0 || grid.x > INT32_MAX || grid.y == 0 ||
        grid.y > UINT16_MAX || grid.z == 0 || grid.z > UINT16_MAX)
        return cudaErrorInvalidConfiguration;

    auto enter = [](const emulator_launch *running) {
        emulator_shared_bytes = SHARED_BYTES;
        arguments thawed;
        memcpy(&thawed, running->arguments, sizeof(thawed));
        ((void (*)(cuda_step, Job))running->kernel)(thawed.step, thawed.job);
    };
    emulator_launch packed = {enter, (void (*)())kernel, {grid.x, grid.y, grid.z}, threads, {}};
    memcpy(packed.arguments, &frozen, sizeof(frozen));
    return emulator_submit(&packed, step.stream);
}
