/* Streams, events, graphs and kernel launches. The default stream is not played. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/file.h"
#include "common/base/list.h"
#include "common/base/memory.h"
#include "tests/cuda/emulator/emulator.h"
#include "tests/cuda/standins/standin.h"

/* A query returns after this long, so that the host sees unfinished work as it would on a GPU. */
#define SLICE_NS (20 * NS_PER_MS)

struct node {
    struct list link;
    standin_work *work;
    size_t bytes;
    max_align_t arguments[];
};

struct CUstream_st {
    struct list nodes;
};

struct CUgraph_st {
    struct list nodes;
};

struct CUgraphExec_st {
    struct list nodes;
};

struct CUevent_st {
    cudaStream_t stream;
    unsigned int flags;
    uint32_t unfinished; /* records */
    int64_t time_ns;
};

static struct {
    cudaStream_t stream;
    cudaGraph_t graph;
    bool is_broken;
} capture;

/* Once a kernel has faulted, every call fails. */
static cudaError_t fault;
static uint32_t graphs_in_flight;
static int64_t modelled_ns;

static void append(struct list *nodes, standin_work *work, const void *arguments, size_t bytes)
{
    struct node *node = memory_alloc(1, sizeof(*node) + bytes);
    node->work = work;
    node->bytes = bytes;
    memcpy(node->arguments, arguments, bytes);
    list_append(nodes, &node->link);
}

static void append_all(struct list *nodes, struct list *more)
{
    LIST_FOR_EACH (link, more) {
        const struct node *node = CONTAINER_OF(link, struct node, link);
        append(nodes, node->work, node->arguments, node->bytes);
    }
}

static void free_nodes(struct list *nodes)
{
    LIST_FOR_EACH (link, nodes)
        free(CONTAINER_OF(link, struct node, link));
}

bool standin_is_capturing(cudaStream_t stream)
{
    return stream && capture.stream == stream;
}

bool standin_has_graph_in_flight(void)
{
    return graphs_in_flight > 0;
}

void standin_spend_ns(int64_t ns)
{
    modelled_ns += ns;
}

cudaError_t standin_refuse_in_capture(void)
{
    capture.is_broken = capture.stream != NULL;
    return capture.stream ? cudaErrorStreamCaptureUnsupported : fault;
}

cudaError_t standin_enqueue(cudaStream_t stream, standin_work *work, const void *arguments,
                            size_t bytes)
{
    standin_close_memory();
    if (!stream)
        return cudaErrorInvalidResourceHandle;
    if (standin_is_capturing(stream) && capture.is_broken)
        return cudaErrorStreamCaptureInvalidated;
    if (fault == cudaSuccess)
        append(standin_is_capturing(stream) ? &capture.graph->nodes : &stream->nodes, work,
               arguments, bytes);
    return fault;
}

/* Runs work until it blocks, the slice ends, or `until` (which may be NULL) is reached. */
static cudaError_t advance(cudaStream_t stream, const struct CUevent_st *until)
{
    int64_t end_ns = clock_now_ns() + SLICE_NS;
    LIST_FOR_EACH (link, &stream->nodes) {
        struct node *node = CONTAINER_OF(link, struct node, link);
        if (fault != cudaSuccess || (until && until->unfinished == 0) || clock_now_ns() > end_ns ||
            !node->work(node->arguments))
            break;
        standin_spend_ns(1000);
        list_remove(link);
        free(node);
    }
    /* A host that finds the work unfinished asks again, and closing in between would be slow. */
    if (fault != cudaSuccess || (until ? until->unfinished == 0 : list_is_empty(&stream->nodes)))
        standin_close_memory();
    return fault;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *pStream, unsigned int flags)
{
    (void)flags;
    *pStream = memory_alloc(1, sizeof(**pStream));
    list_init(&(*pStream)->nodes);
    return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream)
{
    free_nodes(&stream->nodes);
    free(stream);
    return cudaSuccess;
}

cudaError_t cudaStreamQuery(cudaStream_t stream)
{
    cudaError_t result = standin_refuse_in_capture();
    if (result == cudaSuccess)
        result = advance(stream, NULL);
    return result == cudaSuccess && !list_is_empty(&stream->nodes) ? cudaErrorNotReady : result;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned int flags)
{
    *event = memory_alloc(1, sizeof(**event));
    (*event)->flags = flags;
    return cudaSuccess;
}

static bool reach_event(void *arguments)
{
    cudaEvent_t event = *(cudaEvent_t *)arguments;
    event->unfinished--;
    event->time_ns = modelled_ns;
    return true;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream)
{
    if (standin_is_capturing(stream))
        return standin_refuse_in_capture();
    event->stream = stream;
    event->unfinished++;
    return standin_enqueue(stream, reach_event, &event, sizeof(event));
}

/* An event that was never recorded counts as reached. */
cudaError_t cudaEventQuery(cudaEvent_t event)
{
    cudaError_t result = standin_refuse_in_capture();
    if (result == cudaSuccess && event->unfinished > 0)
        result = advance(event->stream, event);
    return result == cudaSuccess && event->unfinished > 0 ? cudaErrorNotReady : result;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event)
{
    cudaError_t result = standin_refuse_in_capture();
    while (result == cudaSuccess && event->unfinished > 0)
        result = advance(event->stream, event);
    return result;
}

cudaError_t cudaEventElapsedTime(float *ms, cudaEvent_t start, cudaEvent_t end)
{
    if (!start->stream || !end->stream || (start->flags | end->flags) & cudaEventDisableTiming)
        return cudaErrorInvalidResourceHandle;
    if (start->unfinished > 0 || end->unfinished > 0)
        return cudaErrorNotReady;
    *ms = (float)(end->time_ns - start->time_ns) / (float)NS_PER_MS;
    return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event)
{
    free(event);
    return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, enum cudaStreamCaptureMode mode)
{
    (void)mode;
    if (!stream || capture.stream)
        return cudaErrorIllegalState;
    capture.stream = stream;
    capture.is_broken = false;
    capture.graph = memory_alloc(1, sizeof(*capture.graph));
    list_init(&capture.graph->nodes);
    return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *pGraph)
{
    if (!standin_is_capturing(stream))
        return cudaErrorIllegalState;
    capture.stream = NULL;
    *pGraph = capture.is_broken ? NULL : capture.graph;
    if (!capture.is_broken)
        return cudaSuccess;
    cudaGraphDestroy(capture.graph);
    return cudaErrorStreamCaptureInvalidated;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph)
{
    free_nodes(&graph->nodes);
    free(graph);
    return cudaSuccess;
}

static bool raise_fault(void *arguments)
{
    fault = *(cudaError_t *)arguments;
    return true;
}

static bool end_graph(void *arguments)
{
    (void)arguments;
    graphs_in_flight--;
    return true;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *pGraphExec, cudaGraph_t graph,
                                          unsigned long long flags)
{
    if (!graph || flags != 0)
        return cudaErrorInvalidValue;
    *pGraphExec = memory_alloc(1, sizeof(**pGraphExec));
    list_init(&(*pGraphExec)->nodes);
    static long made;
    cudaError_t cause = cudaErrorIllegalAddress;
    if (++made == standin_number("STANDIN_BAD_GRAPH", 0))
        append(&(*pGraphExec)->nodes, raise_fault, &cause, sizeof(cause));
    append_all(&(*pGraphExec)->nodes, &graph->nodes);
    append(&(*pGraphExec)->nodes, end_graph, &cause, 0);
    return cudaSuccess;
}

cudaError_t cudaGraphUpload(cudaGraphExec_t graphExec, cudaStream_t stream)
{
    return graphExec && stream ? standin_refuse_in_capture() : cudaErrorInvalidValue;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graphExec, cudaStream_t stream)
{
    cudaError_t result = cudaGraphUpload(graphExec, stream);
    if (result != cudaSuccess)
        return result;
    if (standin_is_serving() && standin_number("STANDIN_TRACE", 0))
        fprintf(stderr, "stand-in: device %d replays graph %p\n", standin_physical_device(),
                (void *)graphExec);
    append_all(&stream->nodes, &graphExec->nodes);
    graphs_in_flight++;
    return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graphExec)
{
    free_nodes(&graphExec->nodes);
    free(graphExec);
    return cudaSuccess;
}

/* Whether the file that the variable names asks for the kernel in hand. */
static bool claim_request(const char *variable)
{
    const char *path = standin_text(variable, NULL);
    const struct progress_record *progress = standin_progress();
    if (!path || !progress || progress->phase != PHASE_ATTENTION || !file_exists(path))
        return false;
    char anywhere[16];
    char here[32];
    snprintf(anywhere, sizeof(anywhere), "%d", standin_physical_device());
    snprintf(here, sizeof(here), "%s %d", anywhere, progress->layer);
    struct buffer text = {0};
    struct error gone;
    bool is_asked =
        file_read(path, KIB, &text, &gone) && (str_is(str_trim(buffer_str(&text)), anywhere) ||
                                               str_is(str_trim(buffer_str(&text)), here));
    buffer_free(&text);
    return is_asked && unlink(path) == 0;
}

/* Counts kernels in the order in which serving first runs them. */
static bool is_skipped(const struct emulator_launch *launch)
{
    static void (*seen[256])(void);
    long skipped = standin_number("STANDIN_SKIP", 0);
    if (skipped == 0 || !standin_is_serving())
        return false;
    long index = 0;
    while (seen[index] && seen[index] != launch->kernel)
        index++;
    if (!seen[index] && index + 1 == skipped)
        fprintf(stderr, "stand-in: kernel %ld is skipped\n", skipped);
    seen[index] = launch->kernel;
    return index + 1 == skipped;
}

static bool run_kernel(void *arguments)
{
    static bool hangs;
    hangs = hangs || claim_request("STANDIN_HANG");
    if (claim_request("STANDIN_FAULT"))
        fault = cudaErrorIllegalAddress;
    if (hangs || fault != cudaSuccess)
        return false;
    if (is_skipped(arguments))
        return true;
    bool attends = standin_progress() && standin_progress()->phase == PHASE_ATTENTION;
    emulator_is_hasty = standin_is("STANDIN_HASTY", attends ? "attention" : "sampling");
    standin_open_memory();
    emulator_run(arguments);
    return true;
}

cudaError_t emulator_submit(const struct emulator_launch *launch, cudaStream_t stream)
{
    cudaError_t no_code = standin_code_error("STANDIN_CODE");
    if (no_code != cudaSuccess)
        return no_code;
    if (!standin_load("the kernel at %#jx", (uintmax_t)(uintptr_t)launch->kernel))
        return cudaErrorSharedObjectInitFailed;
    standin_usage.launches++;
    return standin_enqueue(stream, run_kernel, launch, sizeof(*launch));
}
