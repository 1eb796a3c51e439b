/*
 * Stand-ins for the CUDA runtime, cuBLAS and NCCL, as far as the back end uses them. They keep the
 * documented contracts in the least forgiving way that those allow: work in a stream runs only
 * while the host waits for it, and device memory faults at any other time. They are for one thread.
 *
 * A kernel, a product's shape or a connection that is first used once the rank serves is refused,
 * where the real libraries would stop the step to load it. Events tell a modelled time.
 *
 * The environment says which machine they play:
 *
 *   STANDIN_GPUS        how many (8); CUDA_VISIBLE_DEVICES picks among them
 *   STANDIN_GPU_NAME    the name of each
 *   STANDIN_GPU_MIB     the memory of each (2048)
 *   STANDIN_CAPABILITY  such as 75 (90)
 *   STANDIN_DRIVER      none, or the newest CUDA that it runs, such as 11080
 *   STANDIN_CODE        why no kernel of ours runs: missing, no_function, no_symbol, newer_ptx,
 *                       no_jit or jit_off
 *   STANDIN_NCCL_CODE   the same, for NCCL's kernels
 *   STANDIN_MAPPING     refused, or lost: writes to registered host memory do not arrive
 *   STANDIN_CUBLAS      fails, or wrong: all products are, as STANDIN_WRONG_AS says
 *   STANDIN_BAD_GRAPH   N: the Nth graph that a process makes faults when it is replayed
 *   STANDIN_NCCL        the version that NCCL reports, such as 22501
 *   STANDIN_PEER        works, hangs, corrupts, refused (NCCL fails) or absent (NCCL silently uses
 *                       the next transport); refused:0-1 and absent:0-1 are for that pair
 *   STANDIN_FAR_APART   1: NCCL uses peer access only with NCCL_P2P_LEVEL=SYS
 *   STANDIN_PEER_GB_S   the speed of peer access (200); shared memory has 10, and sockets 1
 *   STANDIN_SOCKET      works, fails, hangs or corrupts
 *   STANDIN_SHM         the same, or needs_peers: it fails unless NCCL_CUMEM_HOST_ENABLE=0
 *   STANDIN_NVLS        works, fails or hangs, unless NCCL_NVLS_ENABLE=0
 *   STANDIN_ONLY        in_place, replayed_in_place or replayed_send: other calls are sound
 *   STANDIN_CONNECT_MS  how long NCCL takes to connect while peer access is allowed (0)
 *   STANDIN_STUCK       a device on which cuBLAS never starts
 *   STANDIN_WRONG       eager, graph or always: such products of a serving step are wrong;
 *                       graph:1 is for that device
 *   STANDIN_WRONG_AS    short (each sum lacks its last eighth), nan or zero
 *   STANDIN_HASTY       attention or sampling: there, blocks' results are merged before they exist
 *   STANDIN_SKIP        N: the Nth of the distinct kernels that serving runs does nothing
 *   STANDIN_HANG        a file; when it holds "DEVICE" or "DEVICE LAYER", the next kernel of the
 *                       attention phase there removes it and never ends
 *   STANDIN_FAULT       the same, for a kernel that dies of an illegal address
 *   STANDIN_LOST        a file; while it holds "DEVICE", questions about that one fail
 *   STANDIN_REMOVED     the same, but new processes do not count it, so later ones move down
 *   STANDIN_TRACE       1 logs each allocation, and each replay of a graph in serving
 */
#pragma once

#include <cuda_runtime_api.h>
#include <stdbool.h>
#include <stdint.h>

#include "common/base/macros.h"
#include "kernels/progress.h"

#define STANDIN_MAX_GPUS 32

/* machine.c */

const char *standin_text(const char *variable, const char *otherwise);
long standin_number(const char *variable, long otherwise);
bool standin_is(const char *variable, const char *text);
/* The error that a variable such as STANDIN_CODE names, or cudaSuccess. */
cudaError_t standin_code_error(const char *variable);
/* The current device's index in the machine, whatever CUDA_VISIBLE_DEVICES says. */
int standin_physical_device(void);
size_t standin_memory_bytes(void);
/* Whether STANDIN_PEER gives this state to all pairs, or to this one. */
bool standin_pair_is(const char *state, int physical, int other);

/* memory.c */

/* Whether the bytes lie within one allocation. */
bool standin_is_on_device(const void *address, size_t bytes);
/* Work calls this before it touches device memory. The end of the wait closes it again. */
void standin_open_memory(void);
void standin_close_memory(void);
/* The last address that cudaHostGetDevicePointer() gave, which is a rank's record; or NULL. */
const struct progress_record *standin_progress(void);

/* usage.c */

/* What this process has enqueued, for tests to read. */
extern struct standin_usage {
    uint64_t launches;
    uint64_t product_rows;
    uint64_t sent_bytes;
} standin_usage;

/* Whether the rank has been seen idle, which it is once it is ready. */
bool standin_is_serving(void);
/* Notes the use of something that loads lazily. False, with a log line, if that is too late. */
bool standin_load(const char *format, ...) PRINTF_LIKE(1, 2);
/* For when a rank closes, and a test may open another. */
void standin_unload(void);

/* stream.c */

/* Does some or all of a piece of work, in its own copy of the arguments. True once it is done. */
typedef bool standin_work(void *arguments);

/* Copies the arguments into the stream, or into the graph that it is capturing. */
cudaError_t standin_enqueue(cudaStream_t stream, standin_work *work, const void *arguments,
                            size_t bytes);
bool standin_is_capturing(cudaStream_t stream);
/* From its launch until its last node has run. */
bool standin_has_graph_in_flight(void);
/* Advances the time that events tell. Each piece of work also takes a microsecond. */
void standin_spend_ns(int64_t ns);
/* For calls that a capture forbids, and that break it. A faulted device's error also shows here. */
cudaError_t standin_refuse_in_capture(void);
