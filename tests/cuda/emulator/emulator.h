/*
 * Runs the shipped kernels on the CPU. Compiled as C++ behind device.h, a launch becomes a call of
 * emulator_submit(), which whatever stands in for the CUDA runtime defines.
 *
 * A block's threads are fibers, and blocks run one after another. This shows wrong arithmetic,
 * indexing and barriers. It cannot show faults of memory ordering, or speed.
 */
#pragma once

#include <cuda_runtime_api.h>
#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define EMULATOR_ARGUMENT_BYTES 1024

/* A launch with its arguments frozen. It may be copied, kept and run any number of times. */
struct emulator_launch {
    void (*enter)(const struct emulator_launch *launch);
    void (*kernel)(void);
    uint32_t grid[3];
    uint32_t threads;
    unsigned char arguments[EMULATOR_ARGUMENT_BYTES];
};

/* Defined by the runtime's stand-in. `launch` lives only for the call. */
cudaError_t emulator_submit(const struct emulator_launch *launch, cudaStream_t stream);

/*
 * Runs a launch to its end on the calling thread, after any that another thread runs. It aborts
 * with a message if the kernel deadlocks or breaks a primitive's rules.
 */
void emulator_run(const struct emulator_launch *launch);

/*
 * Runs blocks and threads from last to first. A missing barrier often shows in only one order.
 * Until this is called, the order is reversed if LOCKSTEP_EMULATOR_ORDER is "reverse".
 */
void emulator_set_reverse(bool reverse);

/*
 * Plays a fault of memory ordering. While it is set, atomicInc() counts backwards, so the block
 * that is to finish the others' work does that before they have written it.
 */
extern bool emulator_is_hasty;

#ifdef __cplusplus
}
#endif
