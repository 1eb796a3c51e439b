/*
 * A transport is proven only by collectives that finish with the right values. Every rank draws
 * the same 64 bits for an element and sends 1 + its own two of them, so each can work out the whole
 * sum, which is exact in bfloat16 in any order. Each round has new values, so stale ones fail.
 */
#include "kernels/cuda/trial.h"

#include <string.h>

#include "common/base/random.h"
#include "kernels/cuda/libraries.h"

#define LARGEST_BYTES (16 * MIB)
#define STEP_BYTES (256 * KIB)
/* Values repeat after this many. It is a prime, so a piece that lands in the wrong place shows. */
#define PERIOD 8191

_Static_assert(LARGEST_BYTES / STEP_BYTES >= GPU_MAX_DEVICES, "the output has room for all sends");

/* From one decoded token to a prompt's chunk, since NCCL picks its protocol by size. */
static const struct size {
    size_t bytes;
    uint32_t repeats; /* in the graph, so that its launch does not weigh in the time */
} sizes[GPU_TRIAL_SIZES] = {{4 * KIB, 32}, {64 * KIB, 16}, {MIB, 4}, {LARGEST_BYTES, 1}};

struct trial {
    struct cuda_context context;
    uint16_t *host;
    void *input;
    void *output;
    struct size size;
    uint64_t round;
    bool saw_wrong_value;
};

/* The sums of what `count` ranks from `first` on send in this round. */
static void work_out(const struct trial *trial, uint32_t first, uint32_t count,
                     uint16_t values[PERIOD])
{
    float sums[PERIOD];
    for (size_t i = 0; i < PERIOD; i++) {
        uint64_t bits = random_at(trial->round << 32, i) >> 2 * first;
        uint32_t sum = count;
        for (uint32_t rank = 0; rank < count; rank++, bits >>= 2)
            sum += bits & 3;
        sums[i] = (float)sum;
    }
    element_convert(values, ELEMENT_BF16, sums, ELEMENT_F32, PERIOD);
}

static size_t element_count(const struct trial *trial)
{
    return trial->size.bytes / sizeof(*trial->host);
}

static bool start_round(struct trial *trial, struct error *error)
{
    uint16_t values[PERIOD];
    trial->round++;
    work_out(trial, trial->context.config.rank, 1, values);
    for (size_t i = 0; i < element_count(trial); i += PERIOD)
        memcpy(trial->host + i, values, MIN_OF(element_count(trial) - i, PERIOD) * sizeof(*values));
    return CUDA_OK(cudaMemcpyAsync(trial->input, trial->host, trial->size.bytes,
                                   cudaMemcpyHostToDevice, trial->context.stream),
                   error);
}

/* Waits for the stream, and compares `actual` with the sums of `count` ranks from `first` on. */
static bool check(struct trial *trial, const void *actual, const char *what, uint32_t first,
                  uint32_t count, struct error *error)
{
    if (!CUDA_OK(cudaMemcpyAsync(trial->host, actual, trial->size.bytes, cudaMemcpyDeviceToHost,
                                 trial->context.stream),
                 error) ||
        !cuda_context_wait(&trial->context, error))
        return error_prefix(error, "%s", what);
    uint16_t expected[PERIOD];
    work_out(trial, first, count, expected);
    for (size_t i = 0; i < element_count(trial); i += PERIOD) {
        size_t bytes = MIN_OF(element_count(trial) - i, PERIOD) * sizeof(*expected);
        if (memcmp(trial->host + i, expected, bytes) == 0)
            continue;
        while (trial->host[i] == expected[i % PERIOD])
            i++;
        float shown[2];
        element_convert(shown, ELEMENT_F32, (uint16_t[]){trial->host[i], expected[i % PERIOD]},
                        ELEMENT_BF16, 2);
        trial->saw_wrong_value = true;
        return error_set(error, "%s of %zu KiB gave a wrong value: element %zu is %g, not %g", what,
                         trial->size.bytes / KIB, i, shown[0], shown[1]);
    }
    PROGRESS_ADVANCE(trial->context.config.progress->work);
    return true;
}

static bool sum_into(struct trial *trial, void *out, struct error *error)
{
    return cuda_sum(&trial->context, out, trial->input, element_count(trial), ELEMENT_BF16, error);
}

/* Not in place, since sums of sums would not be exact. */
static bool enqueue_repeats(void *argument, struct error *error)
{
    struct trial *trial = argument;
    for (uint32_t i = 0; i < trial->size.repeats; i++) {
        if (!sum_into(trial, trial->output, error))
            return false;
    }
    return true;
}

static bool try_all_reduces(struct trial *trial, struct gpu_trial *result, struct error *error)
{
    uint32_t rank_count = trial->context.config.rank_count;
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        trial->size = sizes[i];
        double seconds;
        if (!start_round(trial, error) || !sum_into(trial, trial->input, error) ||
            !check(trial, trial->input, "an all-reduce", 0, rank_count, error) ||
            !start_round(trial, error) ||
            !cuda_context_time(&trial->context, enqueue_repeats, trial, &seconds, error) ||
            !check(trial, trial->output, "a repeated all-reduce", 0, rank_count, error))
            return false;
        result->sizes[i].bytes = sizes[i].bytes;
        result->sizes[i].seconds = seconds / sizes[i].repeats;
    }
    return true;
}

/*
 * The collectives as serving makes them. Logits go straight to rank 0, between pairs of devices
 * that a ring may never join. The sum comes last, so that no rank ends with its send on the way.
 */
static bool enqueue_step(void *argument, struct error *error)
{
    struct trial *trial = argument;
    size_t bytes[GPU_MAX_DEVICES];
    for (size_t rank = 0; rank < COUNT_OF(bytes); rank++)
        bytes[rank] = STEP_BYTES;
    void *slots = trial->context.config.rank == 0 ? trial->output : trial->input;
    return cuda_collect(&trial->context, slots, STEP_BYTES, bytes, error) &&
           sum_into(trial, trial->input, error);
}

/* Replays the graph, or is eager if that is NULL. */
static bool try_step(struct trial *trial, cudaGraphExec_t graph, struct error *error)
{
    const struct backend_config *config = &trial->context.config;
    if (!start_round(trial, error) ||
        !(graph ? CUDA_OK(cudaGraphLaunch(graph, trial->context.stream), error)
                : enqueue_step(trial, error)))
        return false;
    for (uint32_t peer = 1; config->rank == 0 && peer < config->rank_count; peer++) {
        if (!check(trial, (char *)trial->output + (peer - 1) * STEP_BYTES,
                   graph ? "a replayed send" : "a send", peer, 1, error))
            return error_prefix(error, "from rank %u", peer);
    }
    return check(trial, trial->input, graph ? "a replayed all-reduce" : "an all-reduce", 0,
                 config->rank_count, error);
}

/* Serving replays a graph again and again, with eager steps in between. */
static bool try_steps(struct trial *trial, struct error *error)
{
    trial->size = (struct size){STEP_BYTES, 1};
    cudaGraphExec_t graph;
    if (!try_step(trial, NULL, error))
        return false;
    return trial->context.config.eager ||
           (cuda_context_capture(&trial->context, enqueue_step, trial, &graph, error) &&
            try_step(trial, graph, error) && try_step(trial, NULL, error) &&
            try_step(trial, graph, error) && CUDA_OK(cudaGraphExecDestroy(graph), error));
}

static bool allocate(struct trial *trial, struct error *error)
{
    struct cuda_context *context = &trial->context;
    trial->input = cuda_context_allocate(context, 2 * LARGEST_BYTES, "the trial", error);
    if (!trial->input)
        return false;
    trial->output = (char *)trial->input + LARGEST_BYTES;
    trial->host = cuda_context_pin(context, LARGEST_BYTES, error);
    return trial->host != NULL;
}

/* The phases tell the supervisor what a hang is to be blamed on, and how long to bear it. */
static bool connect_ranks(struct trial *trial, struct error *error)
{
    struct progress_record *progress = trial->context.config.progress;
    PROGRESS_ADVANCE(progress->work);
    PROGRESS_STORE(progress->phase, PHASE_CONNECT);
    if (!cuda_context_connect(&trial->context, error))
        return false;
    PROGRESS_STORE(progress->phase, PHASE_TRY_TRANSPORT);
    return true;
}

/* The context is left open: closing it can hang on a bad transport, and the process now exits. */
enum gpu_trial_outcome cuda_run_trial(const struct backend_config *config, struct gpu_trial *result,
                                      struct error *error)
{
    static struct trial trial;
    *result = (struct gpu_trial){0};
    bool has_peers = config->rank_count > 1;
    if (!cuda_context_open(&trial.context, config, error) ||
        !cuda_try_device(&trial.context, error) || (has_peers && !allocate(&trial, error)))
        return GPU_TRIAL_OTHER_ERROR;
    if (has_peers && !(connect_ranks(&trial, error) && try_all_reduces(&trial, result, error) &&
                       try_steps(&trial, error))) {
        return trial.saw_wrong_value        ? GPU_TRIAL_WRONG_VALUE
               : cuda_error_is_local(error) ? GPU_TRIAL_OTHER_ERROR
                                            : GPU_TRIAL_TRANSPORT_ERROR;
    }

    size_t free_bytes;
    size_t total_bytes;
    if (!CUDA_OK(cudaMemGetInfo(&free_bytes, &total_bytes), error))
        return GPU_TRIAL_OTHER_ERROR;
    result->free_bytes = free_bytes + CUDA_DEVICE_TRIAL_BYTES + (has_peers ? 2 * LARGEST_BYTES : 0);
    result->total_bytes = total_bytes;
    return GPU_TRIAL_PASSED;
}
