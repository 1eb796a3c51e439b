/*
 * Whether one device can do its own part of a step: run a kernel of ours, write to the progress
 * record, multiply with cuBLAS, and do all three from a graph. Version numbers cannot tell.
 */
#include <string.h>

#include "common/base/random.h"
#include "kernels/cuda/device/launch.h"
#include "kernels/cuda/libraries.h"
#include "kernels/cuda/trial.h"

#define SIDE 64

/* The same on the host and on the device. */
struct arrays {
    uint16_t in[SIDE][SIDE];
    uint16_t weights[SIDE][SIDE];
    uint16_t out[SIDE][SIDE];
    struct plan_header header;
    _Alignas(16) char tables[256];
};
_Static_assert(sizeof(struct arrays) <= CUDA_DEVICE_TRIAL_BYTES, "the arrays fit their memory");

struct device_trial {
    struct cuda_context *context;
    struct arrays *host;
    struct arrays *device;
    struct cuda_step step;
};

/* -1, 0 or 1, so that every sum is exact in bfloat16. */
static float value_at(uint64_t matrix, uint32_t row, uint32_t column)
{
    return (float)(random_at(matrix << 32, row * SIDE + column) % 3) - 1;
}

static void fill(uint16_t (*values)[SIDE], uint64_t matrix)
{
    for (uint32_t row = 0; row < SIDE; row++) {
        float wide[SIDE];
        for (uint32_t column = 0; column < SIDE; column++)
            wide[column] = value_at(matrix, row, column);
        element_convert(values[row], ELEMENT_BF16, wide, ELEMENT_F32, SIDE);
    }
}

static bool launch_kernel(const struct device_trial *trial, struct error *error)
{
    cudaError_t result = cuda_launch_signal(&trial->step);
    const char *explanation = cuda_explain_missing_code(result);
    uint32_t capability = trial->context->device.capability;
    if (!explanation)
        return cuda_check_runtime(result, "the first kernel", error);
    return error_set(error,
                     "this lockstep (CUDA %d.%d) has no machine code for compute capability %u.%u, "
                     "%s, or build with -DCMAKE_CUDA_ARCHITECTURES=%u (%s)",
                     CUDA_MAJOR(CUDART_VERSION), CUDA_MINOR(CUDART_VERSION), capability / 10,
                     capability % 10, explanation, capability, cudaGetErrorName(result));
}

static bool enqueue(void *argument, struct error *error)
{
    const struct device_trial *trial = argument;
    const struct cuda_array in = {trial->device->in, SIDE, SIDE, ELEMENT_BF16};
    const struct cuda_array weights = {trial->device->weights, SIDE, SIDE, ELEMENT_BF16};
    const struct cuda_array out = {trial->device->out, SIDE, SIDE, ELEMENT_BF16};
    return launch_kernel(trial, error) &&
           (cuda_multiply(trial->context, &out, &in, &weights, SIDE, error) ||
            error_prefix(error, "cuBLAS cannot multiply on this GPU, and may be older than it"));
}

static bool check_product(const struct arrays *arrays, struct error *error)
{
    for (uint32_t row = 0; row < SIDE; row++) {
        float actual[SIDE];
        element_convert(actual, ELEMENT_F32, arrays->out[row], ELEMENT_BF16, SIDE);
        for (uint32_t column = 0; column < SIDE; column++) {
            float sum = 0;
            for (uint32_t i = 0; i < SIDE; i++)
                sum += value_at(0, row, i) * value_at(1, column, i);
            if (actual[column] != sum)
                return error_set(error, "a product gave %g in place of %g; do not use this GPU",
                                 actual[column], sum);
        }
    }
    return true;
}

/* Replays the graph, or is eager if that is NULL. */
static bool run_round(struct device_trial *trial, cudaGraphExec_t graph, struct error *error)
{
    struct cuda_context *context = trial->context;
    struct arrays *host = trial->host;
    uint64_t work = PROGRESS_LOAD(context->config.progress->work);
    memset(host->out, 0xFF, sizeof(host->out));
    if (!CUDA_OK(cudaMemcpyAsync(trial->device, host, sizeof(*host), cudaMemcpyHostToDevice,
                                 context->stream),
                 error) ||
        !(graph ? CUDA_OK(cudaGraphLaunch(graph, context->stream), error)
                : enqueue(trial, error)) ||
        !CUDA_OK(cudaMemcpyAsync(host->out, trial->device->out, sizeof(host->out),
                                 cudaMemcpyDeviceToHost, context->stream),
                 error) ||
        !cuda_context_wait(context, error))
        return false;
    if (PROGRESS_LOAD(context->config.progress->work) == work)
        return error_set(error, "what the GPU writes to host memory does not arrive; look for "
                                "IOMMU faults in the kernel's log");
    return check_product(host, error);
}

bool cuda_try_device(struct cuda_context *context, struct error *error)
{
    struct device_trial trial = {
        .context = context,
        .device = cuda_context_allocate(context, CUDA_DEVICE_TRIAL_BYTES, "the trial", error),
        .step = {.stream = context->stream, .signal.actions = CUDA_SIGNAL_BEGIN},
    };
    trial.host = trial.device ? cuda_context_pin(context, sizeof(*trial.host), error) : NULL;
    if (!trial.host || !cuda_context_map_progress(context, &trial.step.progress, error))
        return false;
    trial.step.plan.header = &trial.device->header;
    trial.step.tables = trial.device->tables;
    memset(trial.host, 0, sizeof(*trial.host));
    fill(trial.host->in, 0);
    fill(trial.host->weights, 1);
    if (!run_round(&trial, NULL, error))
        return false;

    cudaGraphExec_t graph;
    return context->config.eager ||
           (cuda_context_capture(context, enqueue, &trial, &graph, error) &&
            run_round(&trial, graph, error) && CUDA_OK(cudaGraphExecDestroy(graph), error)) ||
           error_prefix(error, "graphs do not work (--enforce-eager uses none)");
}
