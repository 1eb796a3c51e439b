#include "kernels/cuda/context.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/futex.h"
#include "common/base/memory.h"
#include "kernels/cuda/inventory.h"

#define MIN_CAPABILITY 80
/* What cuBLAS recommends for Hopper, and more than it does for earlier devices. */
#define WORKSPACE_BYTES (32 * MIB)
#define HEARTBEAT_MS 50
#define MIN_NAP_NS 5000
#define MAX_NAP_NS NS_PER_MS
/* No nap of ours ends this late. */
#define MIN_ABSENCE_NS (2 * MAX_NAP_NS)

/* The start of backend_config.exchange. */
struct rendezvous {
    _Atomic uint32_t published;
    ncclUniqueId id;
};

static bool choose_device(struct cuda_context *context, struct error *error)
{
    uint32_t index = context->config.device;
    int count;
    if (!CUDA_OK(cudaGetDeviceCount(&count), error))
        return false;
    if (index >= (uint32_t)count)
        return error_set(error, "there is no GPU %u, since only %d can be seen", index, count);
    struct gpu_device *device = &context->device;
    if (!cuda_describe_device(index, device, error))
        return false;
    if (device->capability < MIN_CAPABILITY)
        return error_set(error,
                         "GPU %u (%s) has compute capability %u.%u, and Lockstep needs 8.0 "
                         "(Ampere) or later",
                         index, device->name, device->capability / 10, device->capability % 10);
    return CUDA_OK(cudaSetDevice((int)index), error) &&
           CUDA_OK(cudaStreamCreateWithFlags(&context->stream, cudaStreamNonBlocking), error);
}

static bool start_cublas(struct cuda_context *context, struct error *error)
{
    /* Without a workspace of ours, cuBLAS would put allocations into every graph. */
    void *workspace = cuda_context_allocate(context, WORKSPACE_BYTES, "cuBLAS", error);
    /* By default, the parts of a split sum may be rounded to 16 bits before they are added. */
    cublasMath_t mode = CUBLAS_DEFAULT_MATH | CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION;
    /* Setting the stream resets the workspace, so it comes first. */
    return workspace && CUBLAS_OK(cublasCreate(&context->cublas), error) &&
           CUBLAS_OK(cublasSetStream(context->cublas, context->stream), error) &&
           CUBLAS_OK(cublasSetWorkspace(context->cublas, workspace, WORKSPACE_BYTES), error) &&
           CUBLAS_OK(cublasSetMathMode(context->cublas, mode), error);
}

bool cuda_context_open(struct cuda_context *context, const struct backend_config *config,
                       struct error *error)
{
    *context = (struct cuda_context){.config = *config};
    if (config->rank_count > GPU_MAX_DEVICES || config->rank >= config->rank_count)
        return error_set(error, "there is no rank %u of %u: a group has from 1 to %d GPUs",
                         config->rank, config->rank_count, GPU_MAX_DEVICES);
    if (config->rank_count > 1 && !config->exchange)
        return error_set(error, "a group of %u ranks needs shared memory", config->rank_count);
    /* The default would add 50 us to every nap. If this is refused, steps just end later. */
    (void)prctl(PR_SET_TIMERSLACK, 1000UL);

    if (!choose_device(context, error))
        return false;
    PROGRESS_ADVANCE(config->progress->work);
    if (!start_cublas(context, error))
        return false;
    PROGRESS_ADVANCE(config->progress->work);
    return true;
}

bool cuda_context_connect(struct cuda_context *context, struct error *error)
{
    const struct backend_config *config = &context->config;
    if (config->rank_count == 1)
        return true;
    struct rendezvous *rendezvous = config->exchange;
    if (config->rank == 0) {
        if (!NCCL_OK(ncclGetUniqueId(&rendezvous->id), error))
            return false;
        futex_signal(&rendezvous->published);
    }
    while (!atomic_load(&rendezvous->published)) {
        PROGRESS_ADVANCE(config->progress->heartbeat);
        futex_wait(&rendezvous->published, 0, HEARTBEAT_MS);
    }
    ncclComm_t communicator;
    if (!NCCL_OK(ncclCommInitRank(&communicator, (int)config->rank_count, rendezvous->id,
                                  (int)config->rank),
                 error))
        return false;
    context->communicator = communicator;
    PROGRESS_ADVANCE(config->progress->work);
    return true;
}

/* A release that fails leaves nothing to be done, so these results alone go unread. */
void cuda_context_close(struct cuda_context *context)
{
    if (context->communicator)
        (void)ncclCommAbort(context->communicator);
    if (context->cublas)
        (void)cublasDestroy(context->cublas);
    for (size_t i = 0; i < context->allocation_count; i++) {
        const struct cuda_allocation *allocation = &context->allocations[i];
        (void)(allocation->on_host ? cudaFreeHost : cudaFree)(allocation->address);
    }
    if (context->stream)
        (void)cudaStreamDestroy(context->stream);
    if (context->registered_page)
        (void)cudaHostUnregister(context->registered_page);
    free(context->allocations);
}

static void *keep(struct cuda_context *context, struct cuda_allocation allocation)
{
    context->allocations = memory_grow(context->allocations, &context->allocation_capacity,
                                       context->allocation_count + 1, sizeof(allocation));
    context->allocations[context->allocation_count++] = allocation;
    return allocation.address;
}

void *cuda_context_allocate(struct cuda_context *context, size_t bytes, const char *purpose,
                            struct error *error)
{
    void *address;
    if (CUDA_OK(cudaMalloc(&address, MAX_OF(bytes, 1)), error))
        return keep(context, (struct cuda_allocation){address, false});

    size_t free_bytes;
    size_t total_bytes;
    if (cudaMemGetInfo(&free_bytes, &total_bytes) == cudaSuccess)
        error_prefix(error, "%zu of its %zu MiB are free", free_bytes / MIB, total_bytes / MIB);
    error_prefix(error, "GPU %u cannot give %zu MiB for %s", context->config.device,
                 DIVIDE_UP(bytes, MIB), purpose);
    return NULL;
}

void *cuda_context_pin(struct cuda_context *context, size_t bytes, struct error *error)
{
    void *address;
    if (CUDA_OK(cudaHostAlloc(&address, MAX_OF(bytes, 1), cudaHostAllocMapped), error))
        return keep(context, (struct cuda_allocation){address, true});
    error_prefix(error, "cannot pin %zu MiB of host memory", DIVIDE_UP(bytes, MIB));
    return NULL;
}

bool cuda_context_map_progress(struct cuda_context *context, struct progress_record **on_device,
                               struct error *error)
{
    /* A record is as large as its alignment, so it lies within one page. */
    struct progress_record *record = context->config.progress;
    size_t page_bytes = (size_t)sysconf(_SC_PAGESIZE);
    char *page = (char *)record - (uintptr_t)record % page_bytes;
    if (!CUDA_OK(cudaHostRegister(page, page_bytes, cudaHostRegisterMapped), error))
        return error_prefix(error, "cannot let the GPU write its progress to shared memory");
    context->registered_page = page;
    return CUDA_OK(cudaHostGetDevicePointer((void **)on_device, record, 0), error);
}

static bool check_communicator(const struct cuda_context *context, struct error *error)
{
    ncclResult_t state = ncclSuccess;
    return !context->communicator ||
           (NCCL_OK(ncclCommGetAsyncError(context->communicator, &state), error) &&
            cuda_check_nccl(state, "a collective", error));
}

void cuda_context_begin_presence(struct cuda_context *context)
{
    context->off_core_ns = clock_now_ns() - clock_thread_ns();
}

/* A device stays in a collective until its host enqueues more, which a stopped host cannot. */
static void note_presence(struct cuda_context *context)
{
    int64_t before_ns = context->off_core_ns;
    cuda_context_begin_presence(context);
    if (before_ns != 0 && context->off_core_ns - before_ns >= MIN_ABSENCE_NS)
        PROGRESS_ADD(context->config.progress->absent_ns, context->off_core_ns - before_ns);
}

/*
 * Naps in proportion to the time already waited, which adds under 1% to a step. Spinning would
 * spend a pod's CPU quota, and the throttling that follows would cost far more.
 */
bool cuda_context_wait_for(struct cuda_context *context, cudaEvent_t event, struct error *error)
{
    int64_t start_ns = clock_now_ns();
    for (;;) {
        cudaError_t state = event ? cudaEventQuery(event) : cudaStreamQuery(context->stream);
        note_presence(context);
        if (state != cudaErrorNotReady)
            return cuda_check_runtime(state, "work on the GPU", error) &&
                   check_communicator(context, error);
        if (!check_communicator(context, error))
            return false;
        PROGRESS_ADVANCE(context->config.progress->heartbeat);
        int64_t nap_ns = MAX_OF((clock_now_ns() - start_ns) / 128, MIN_NAP_NS);
        nanosleep(&(struct timespec){.tv_nsec = MIN_OF(nap_ns, MAX_NAP_NS)}, NULL);
    }
}

bool cuda_context_wait(struct cuda_context *context, struct error *error)
{
    return cuda_context_wait_for(context, NULL, error);
}

bool cuda_context_capture(struct cuda_context *context, bool (*enqueue)(void *, struct error *),
                          void *argument, cudaGraphExec_t *graph, struct error *error)
{
    /* Thread-local, so that the calls of NCCL's own threads do not break it. */
    if (!CUDA_OK(cudaStreamBeginCapture(context->stream, cudaStreamCaptureModeThreadLocal), error))
        return false;
    bool ok = enqueue(argument, error);
    cudaGraph_t recording = NULL;
    struct error later;
    ok = CUDA_OK(cudaStreamEndCapture(context->stream, &recording), ok ? error : &later) && ok;
    ok = ok && CUDA_OK(cudaGraphInstantiateWithFlags(graph, recording, 0), error) &&
         CUDA_OK(cudaGraphUpload(*graph, context->stream), error);
    if (recording)
        ok = CUDA_OK(cudaGraphDestroy(recording), ok ? error : &later) && ok;
    return ok;
}

bool cuda_context_time(struct cuda_context *context, bool (*enqueue)(void *, struct error *),
                       void *argument, double *seconds, struct error *error)
{
    cudaGraphExec_t graph = NULL;
    cudaEvent_t ends[2];
    bool ok =
        context->config.eager || cuda_context_capture(context, enqueue, argument, &graph, error);
    for (size_t i = 0; ok && i < COUNT_OF(ends); i++) {
        ok = CUDA_OK(cudaEventCreateWithFlags(&ends[i], cudaEventDefault), error) &&
             (graph ? CUDA_OK(cudaGraphLaunch(graph, context->stream), error)
                    : enqueue(argument, error)) &&
             CUDA_OK(cudaEventRecord(ends[i], context->stream), error);
    }
    float elapsed_ms = 0;
    ok = ok && cuda_context_wait(context, error) &&
         CUDA_OK(cudaEventElapsedTime(&elapsed_ms, ends[0], ends[1]), error) &&
         CUDA_OK(cudaEventDestroy(ends[0]), error) && CUDA_OK(cudaEventDestroy(ends[1]), error) &&
         (!graph || CUDA_OK(cudaGraphExecDestroy(graph), error));
    *seconds = elapsed_ms / 1000.0;
    return ok;
}
