/*
 * One process's hold on one device: a stream, cuBLAS, the group's communicator, and memory. All
 * work goes into the one stream, from the one thread that opened the context.
 */
#pragma once

#include "kernels/backend.h"
#include "kernels/cuda/check.h"
#include "kernels/gpu.h"

struct cuda_allocation {
    void *address;
    bool on_host;
};

struct cuda_context {
    struct backend_config config;
    struct gpu_device device;
    cudaStream_t stream;
    cublasHandle_t cublas;
    ncclComm_t communicator; /* NULL until connected, and in a group of one */
    void *registered_page;   /* the one that holds the progress record */
    struct cuda_allocation *allocations;
    size_t allocation_count;
    size_t allocation_capacity;
    int64_t off_core_ns; /* the monotonic clock less this thread's, when last noted */
};

/* Close it afterwards whatever the result, or else exit. */
bool cuda_context_open(struct cuda_context *context, const struct backend_config *config,
                       struct error *error);
/* Joins the other ranks, and so waits for them all. */
bool cuda_context_connect(struct cuda_context *context, struct error *error);
/* Graphs must be destroyed first, because NCCL waits for those that captured it. */
void cuda_context_close(struct cuda_context *context);

/* Uncleared device memory, which the context owns. `purpose` is for the error. */
void *cuda_context_allocate(struct cuda_context *context, size_t bytes, const char *purpose,
                            struct error *error);
/* Pinned host memory, which the context owns. Kernels can use the same address. */
void *cuda_context_pin(struct cuda_context *context, size_t bytes, struct error *error);
/* Lets kernels write the config's progress record, at the address that this gives. */
bool cuda_context_map_progress(struct cuda_context *context, struct progress_record **on_device,
                               struct error *error);

/* Waits for the stream to empty, advancing the heartbeat and watching NCCL for errors. */
bool cuda_context_wait(struct cuda_context *context, struct error *error);
/* The same, but only as far as the event's latest record, unless `event` is NULL. */
bool cuda_context_wait_for(struct cuda_context *context, cudaEvent_t event, struct error *error);

/* Records what `enqueue` puts in the stream, without running it. The caller destroys the graph. */
bool cuda_context_capture(struct cuda_context *context, bool (*enqueue)(void *, struct error *),
                          void *argument, cudaGraphExec_t *graph, struct error *error);
/*
 * Runs the work twice, from a graph unless the config is eager, and times the second run. The first
 * brings the ranks into step.
 */
bool cuda_context_time(struct cuda_context *context, bool (*enqueue)(void *, struct error *),
                       void *argument, double *seconds, struct error *error);

/* From now on, each wait counts the time for which the host has been kept from running. */
void cuda_context_begin_presence(struct cuda_context *context);
