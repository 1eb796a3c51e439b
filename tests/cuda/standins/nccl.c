/*
 * NCCL between processes, through a memfd that the unique id names. As with the real one, a missing
 * peer or a call of another size raises no error and just waits, and a sum is rounded at each hop.
 * The calls of a group run in order and not at once, which is stricter.
 */
#include <fcntl.h>
#include <limits.h>
#include <nccl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/error.h"
#include "common/base/memory.h"
#include "common/base/str.h"
#include "kernels/element.h"
#include "tests/cuda/standins/standin.h"

#define CHUNK_BYTES (2 * MIB)
#define BLOCK 1024
#define MAX_GROUP 64
/* Small messages get through, so a trial of only those would trust the transport. */
#define CORRUPTS_FROM_BYTES (32 * KIB)

/* Carries chunks from one rank to another, one at a time. */
struct pipe {
    _Atomic uint64_t written;
    _Atomic uint64_t read;
    size_t call_bytes;
    bool is_captured;
    char chunk[CHUNK_BYTES];
};

struct member {
    _Atomic bool joined;
    int device;
    char host[64];
};

struct board {
    struct member members[STANDIN_MAX_GPUS];
    /* [kind][from][to], for all-reduces and for sends. Only the pages in use take memory. */
    struct pipe pipes[2][STANDIN_MAX_GPUS][STANDIN_MAX_GPUS];
};

struct ncclComm {
    struct board *board;
    int rank;
    int rank_count;
    bool hangs;
    bool corrupts;
    long bytes_per_ns; /* of its slowest connection */
    ncclResult_t asynchronous_error;
};

struct call {
    standin_work *work;
    ncclComm_t comm;
    cudaStream_t stream;
    const char *source;
    char *destination;
    enum element_type type;
    size_t bytes;
    int peer;
    bool is_captured;
    bool is_spared; /* by STANDIN_ONLY */
    size_t sent_bytes;
    size_t received_bytes;
};

static struct error last_warning;
static struct {
    int depth;
    int count;
    struct call calls[MAX_GROUP];
} group;

#define FAIL(result, ...) (error_format(&last_warning, __VA_ARGS__), result)

ncclResult_t ncclGetVersion(int *version)
{
    *version = (int)standin_number("STANDIN_NCCL", NCCL_VERSION_CODE);
    return ncclSuccess;
}

const char *ncclGetErrorString(ncclResult_t result)
{
    return result == ncclUnhandledCudaError ? "unhandled cuda error"
           : result == ncclSystemError      ? "unhandled system error"
           : result == ncclInvalidArgument  ? "invalid argument (see NCCL's log)"
           : result == ncclInvalidUsage     ? "invalid usage (see NCCL's log)"
                                            : "unknown result code";
}

const char *ncclGetLastError(ncclComm_t comm)
{
    (void)comm;
    return last_warning.message;
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *uniqueId)
{
    int fd = memfd_create("nccl-stand-in", MFD_CLOEXEC);
    if (fd < 0 || ftruncate(fd, sizeof(struct board)) != 0)
        return FAIL(ncclSystemError, "cannot make the stand-in's memory");
    snprintf(uniqueId->internal, sizeof(uniqueId->internal), "/proc/%d/fd/%d", getpid(), fd);
    return ncclSuccess;
}

static ncclResult_t refuse_peer(void)
{
    return FAIL(ncclUnhandledCudaError,
                "Cuda failure 217 'peer access is not supported between these two devices'");
}

/* Behaves as `variable` says that a transport does. `failure` is what it says if it fails. */
static ncclResult_t use_transport(ncclComm_t comm, const char *variable, const char *failure)
{
    struct str state = str_from(getenv(variable));
    if (str_is(state, "fails"))
        return FAIL(ncclSystemError, "%s", failure);
    long speed = strcmp(variable, "STANDIN_SHM") == 0 ? 10
                 : strcmp(variable, "STANDIN_SOCKET") == 0
                     ? 1
                     : standin_number("STANDIN_PEER_GB_S", 200);
    comm->bytes_per_ns = MIN_OF(comm->bytes_per_ns, speed);
    comm->hangs |= str_is(state, "hangs");
    comm->corrupts |= str_is(state, "corrupts");
    return ncclSuccess;
}

static bool allows_peers(void)
{
    const char *level = standin_text("NCCL_P2P_LEVEL", "PXB");
    return !standin_number("NCCL_P2P_DISABLE", 0) && strcmp(level, "LOC") != 0 &&
           (!standin_number("STANDIN_FAR_APART", 0) || strcmp(level, "SYS") == 0);
}

static ncclResult_t connect_to(ncclComm_t comm, const struct member *other)
{
    const struct member *own = &comm->board->members[comm->rank];
    bool is_local = strcmp(own->host, other->host) == 0;
    if (is_local && other->device == own->device)
        return FAIL(ncclInvalidUsage, "Duplicate GPU detected: ranks %d and %d", comm->rank,
                    (int)(other - comm->board->members));
    if (is_local && allows_peers() && !standin_pair_is("absent", own->device, other->device))
        return standin_pair_is("refused", own->device, other->device)
                   ? refuse_peer()
                   : use_transport(comm, "STANDIN_PEER", "cannot map a peer's memory");
    if (!is_local || standin_number("NCCL_SHM_DISABLE", 0))
        return use_transport(comm, "STANDIN_SOCKET", "cannot connect: Connection refused");
    if (standin_is("STANDIN_SHM", "needs_peers") && standin_number("NCCL_CUMEM_HOST_ENABLE", 1))
        return refuse_peer();
    return use_transport(comm, "STANDIN_SHM",
                         "cannot extend a file in /dev/shm: No space left on device");
}

static ncclResult_t choose_transport(ncclComm_t comm)
{
    ncclResult_t result = ncclSuccess;
    if (standin_number("NCCL_NVLS_ENABLE", 2))
        result = use_transport(comm, "STANDIN_NVLS", "cannot bind multicast memory");
    for (int rank = 0; result == ncclSuccess && rank < comm->rank_count; rank++) {
        if (rank != comm->rank)
            result = connect_to(comm, &comm->board->members[rank]);
    }
    return result;
}

ncclResult_t ncclCommInitRank(ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank)
{
    if (rank < 0 || rank >= nranks || nranks > STANDIN_MAX_GPUS)
        return FAIL(ncclInvalidArgument, "there is no rank %d of %d", rank, nranks);
    int fd = open(commId.internal, O_RDWR | O_CLOEXEC);
    if (fd < 0)
        return FAIL(ncclSystemError, "cannot reach the rank that made the id");
    struct board *board = mmap(NULL, sizeof(*board), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    close(fd);
    if (board == MAP_FAILED)
        return FAIL(ncclSystemError, "cannot map the stand-in's memory");

    if (getenv("NCCL_DEBUG"))
        dprintf(STDOUT_FILENO, "NCCL INFO rank %d of %d\n", rank, nranks);
    struct member *own = &board->members[rank];
    own->device = standin_physical_device();
    snprintf(own->host, sizeof(own->host), "%s", standin_text("NCCL_HOSTID", ""));
    own->joined = true;
    for (int other = 0; other < nranks; other++) {
        while (!board->members[other].joined)
            clock_sleep_ms(1);
    }
    if (allows_peers())
        clock_sleep_ms(standin_number("STANDIN_CONNECT_MS", 0));
    struct ncclComm made = {
        .board = board, .rank = rank, .rank_count = nranks, .bytes_per_ns = LONG_MAX};
    ncclResult_t result = choose_transport(&made);
    if (result == ncclSuccess)
        *comm = memory_copy(&made, sizeof(made));
    return result;
}

ncclResult_t ncclCommAbort(ncclComm_t comm)
{
    munmap(comm->board, sizeof(*comm->board));
    free(comm);
    return ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *asyncError)
{
    *asyncError = comm->asynchronous_error;
    return ncclSuccess;
}

static size_t next_chunk_bytes(const struct call *call, size_t done_bytes)
{
    return MIN_OF(call->bytes - done_bytes, CHUNK_BYTES);
}

static bool can_write(const struct call *call, const struct pipe *pipe)
{
    return (!call->comm->hangs || call->is_spared) && pipe->read == pipe->written;
}

static void write_chunk(const struct call *call, struct pipe *pipe)
{
    size_t bytes = next_chunk_bytes(call, call->sent_bytes);
    standin_open_memory();
    memcpy(pipe->chunk, call->source + call->sent_bytes, bytes);
    standin_spend_ns((int64_t)bytes / call->comm->bytes_per_ns);
    if (call->comm->corrupts && !call->is_spared && bytes >= CORRUPTS_FROM_BYTES)
        memset(pipe->chunk + bytes - 64, 0, 64);
    pipe->call_bytes = call->bytes;
    pipe->is_captured = call->is_captured;
    pipe->written++;
}

static bool can_read(const struct call *call, const struct pipe *pipe)
{
    if (pipe->written == pipe->read || pipe->call_bytes != call->bytes)
        return false;
    if (pipe->is_captured != call->is_captured)
        call->comm->asynchronous_error =
            FAIL(ncclInvalidUsage, "a call was captured on some ranks and not on others");
    return pipe->is_captured == call->is_captured;
}

static bool run_send(void *arguments)
{
    struct call *call = arguments;
    struct pipe *pipe = &call->comm->board->pipes[1][call->comm->rank][call->peer];
    while (call->sent_bytes < call->bytes && can_write(call, pipe)) {
        write_chunk(call, pipe);
        call->sent_bytes += next_chunk_bytes(call, call->sent_bytes);
    }
    return call->sent_bytes == call->bytes;
}

static bool run_receive(void *arguments)
{
    struct call *call = arguments;
    struct pipe *pipe = &call->comm->board->pipes[1][call->peer][call->comm->rank];
    while (call->received_bytes < call->bytes && can_read(call, pipe)) {
        size_t bytes = next_chunk_bytes(call, call->received_bytes);
        standin_open_memory();
        memcpy(call->destination + call->received_bytes, pipe->chunk, bytes);
        call->received_bytes += bytes;
        pipe->read++;
    }
    return call->received_bytes == call->bytes;
}

static void add_into(char *sums, const char *more, enum element_type type, size_t bytes)
{
    size_t size = element_size(type);
    float a[BLOCK] = {0};
    float b[BLOCK] = {0};
    for (size_t done = 0; done < bytes; done += BLOCK * size) {
        size_t count = MIN_OF(BLOCK, (bytes - done) / size);
        element_convert(a, ELEMENT_F32, sums + done, type, count);
        element_convert(b, ELEMENT_F32, more + done, type, count);
        for (size_t i = 0; i < BLOCK; i++)
            a[i] += b[i];
        element_convert(sums + done, type, a, ELEMENT_F32, count);
    }
}

/* Each chunk goes to rank 0, which sums it and sends it back, so all ranks get the same bits. */
static bool reduce_chunk_at_root(struct call *call)
{
    struct pipe(*pipes)[STANDIN_MAX_GPUS] = call->comm->board->pipes[0];
    for (int peer = 1; peer < call->comm->rank_count; peer++) {
        if (!can_read(call, &pipes[peer][0]) || !can_write(call, &pipes[0][peer]))
            return false;
    }
    size_t bytes = next_chunk_bytes(call, call->received_bytes);
    char *sums = call->destination + call->received_bytes;
    standin_open_memory();
    memmove(sums, call->source + call->received_bytes, bytes);
    for (int peer = 1; peer < call->comm->rank_count; peer++) {
        add_into(sums, pipes[peer][0].chunk, call->type, bytes);
        pipes[peer][0].read++;
    }
    struct call reply = *call;
    reply.source = call->destination;
    reply.sent_bytes = call->received_bytes;
    for (int peer = 1; peer < call->comm->rank_count; peer++)
        write_chunk(&reply, &pipes[0][peer]);
    return true;
}

static bool reduce_chunk_at_leaf(struct call *call)
{
    struct pipe *up = &call->comm->board->pipes[0][call->comm->rank][0];
    struct pipe *down = &call->comm->board->pipes[0][0][call->comm->rank];
    size_t bytes = next_chunk_bytes(call, call->received_bytes);
    if (call->sent_bytes == call->received_bytes && can_write(call, up)) {
        write_chunk(call, up);
        call->sent_bytes += bytes;
    }
    if (!can_read(call, down))
        return false;
    standin_open_memory();
    memcpy(call->destination + call->received_bytes, down->chunk, bytes);
    down->read++;
    return true;
}

static bool run_all_reduce(void *arguments)
{
    struct call *call = arguments;
    while (call->received_bytes < call->bytes &&
           (call->comm->rank == 0 ? reduce_chunk_at_root : reduce_chunk_at_leaf)(call))
        call->received_bytes += next_chunk_bytes(call, call->received_bytes);
    return call->received_bytes == call->bytes;
}

/* NOLINTBEGIN(readability-redundant-declaration): those in nccl.h are not prototypes. */
ncclResult_t ncclGroupStart(void);
ncclResult_t ncclGroupEnd(void);
/* NOLINTEND(readability-redundant-declaration) */

ncclResult_t ncclGroupStart(void)
{
    group.depth++;
    return ncclSuccess;
}

ncclResult_t ncclGroupEnd(void)
{
    if (group.depth == 0)
        return FAIL(ncclInvalidUsage, "no group was started");
    if (--group.depth > 0)
        return ncclSuccess;
    int count = group.count;
    group.count = 0;
    for (const struct call *call = group.calls; call < group.calls + count; call++) {
        cudaError_t result = standin_enqueue(call->stream, call->work, call, sizeof(*call));
        if (result != cudaSuccess)
            return FAIL(ncclUnhandledCudaError, "Cuda failure '%s'", cudaGetErrorString(result));
    }
    return ncclSuccess;
}

static bool is_spared(const struct call *call)
{
    bool is_in_place = call->work == run_all_reduce && call->source == call->destination;
    if (standin_is("STANDIN_ONLY", "in_place"))
        return !is_in_place;
    if (standin_is("STANDIN_ONLY", "replayed_in_place"))
        return !(is_in_place && call->is_captured);
    return standin_is("STANDIN_ONLY", "replayed_send") &&
           !(call->work == run_send && call->is_captured);
}

/* A pair is connected by its first send. An algorithm, which goes by size, may be as lazy. */
static bool connect_for(const struct call *call)
{
    if (call->work != run_all_reduce)
        return standin_load("the connection to rank %d", call->peer);
    return !standin_number("NCCL_RUNTIME_CONNECT", 1) ||
           standin_load("the algorithm for 2^%d bytes", 63 - __builtin_clzll(call->bytes | 1));
}

static ncclResult_t submit(struct call call, size_t count, ncclDataType_t type)
{
    bool is_bytes = type == ncclUint8 && call.work != run_all_reduce;
    if (type != ncclBfloat16 && type != ncclFloat16 && type != ncclFloat32 && !is_bytes)
        return FAIL(ncclInvalidArgument, "type %d is not played", type);
    call.type = type == ncclBfloat16  ? ELEMENT_BF16
                : type == ncclFloat16 ? ELEMENT_F16
                                      : ELEMENT_F32;
    call.bytes = is_bytes ? count : count * element_size(call.type);
    call.is_captured = standin_is_capturing(call.stream);
    call.is_spared = is_spared(&call);
    if (!call.comm || call.peer < 0 || call.peer >= call.comm->rank_count)
        return FAIL(ncclInvalidArgument, "no such communicator or peer");
    if ((call.work != run_receive && !standin_is_on_device(call.source, call.bytes)) ||
        (call.work != run_send && !standin_is_on_device(call.destination, call.bytes)))
        return FAIL(ncclInvalidArgument, "a buffer is not %zu bytes of device memory", call.bytes);
    if (group.count == MAX_GROUP)
        return FAIL(ncclInvalidUsage, "too many calls in a group");
    /* The real one says nothing, and may hang. */
    if (!call.is_captured && standin_has_graph_in_flight() &&
        !standin_number("NCCL_GRAPH_MIXING_SUPPORT", 1))
        return FAIL(ncclInvalidUsage, "an eager call was made while a graph is in flight");
    cudaError_t no_code = standin_code_error("STANDIN_NCCL_CODE");
    if (no_code != cudaSuccess)
        return FAIL(ncclUnhandledCudaError, "Cuda failure '%s'", cudaGetErrorString(no_code));
    if (!connect_for(&call))
        return FAIL(ncclInvalidUsage, "a connection was first needed while serving");
    standin_usage.sent_bytes += call.work == run_send ? call.bytes : 0;
    ncclGroupStart();
    group.calls[group.count++] = call;
    return ncclGroupEnd();
}

ncclResult_t ncclAllReduce(const void *sendbuff, void *recvbuff, size_t count,
                           ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                           cudaStream_t stream)
{
    if (op != ncclSum)
        return FAIL(ncclInvalidArgument, "only sums are played");
    return submit((struct call){run_all_reduce, comm, stream, sendbuff, .destination = recvbuff},
                  count, datatype);
}

ncclResult_t ncclSend(const void *sendbuff, size_t count, ncclDataType_t datatype, int peer,
                      ncclComm_t comm, cudaStream_t stream)
{
    return submit((struct call){run_send, comm, stream, sendbuff, .peer = peer}, count, datatype);
}

ncclResult_t ncclRecv(void *recvbuff, size_t count, ncclDataType_t datatype, int peer,
                      ncclComm_t comm, cudaStream_t stream)
{
    return submit((struct call){run_receive, comm, stream, .destination = recvbuff, .peer = peer},
                  count, datatype);
}
