/* The two limits of a device's speed. Both probes grow with its number of multiprocessors. */
#include "common/base/random.h"
#include "kernels/cuda/device/launch.h"
#include "kernels/cuda/libraries.h"
#include "kernels/cuda/trial.h"

#define REPEATS 8
/* Several times the L2 cache of any device, so that reads go to memory. */
#define READ_BYTES_PER_MULTIPROCESSOR (8 * MIB)
#define SIDE_PER_MULTIPROCESSOR 128
#define MAX_SIDE 8192

struct probe {
    struct progress_record progress;
    struct cuda_context context;
    char *input;
    size_t bytes; /* of the input; the output follows it */
    uint32_t side;
};

static bool open_probe(struct probe *probe, uint32_t device, struct error *error)
{
    struct backend_config config = {
        .rank_count = 1, .device = device, .progress = &probe->progress};
    return cuda_context_open(&probe->context, &config, error);
}

static bool allocate(struct probe *probe, size_t bytes, size_t output_bytes, struct error *error)
{
    probe->bytes = bytes;
    probe->input =
        cuda_context_allocate(&probe->context, bytes + output_bytes, "a measurement", error);
    return probe->input != NULL;
}

/* The sum of zeros is never written. */
static bool make_zeros(struct probe *probe, struct error *error)
{
    struct cuda_context *context = &probe->context;
    size_t bytes = context->device.multiprocessors * READ_BYTES_PER_MULTIPROCESSOR;
    return allocate(probe, bytes, sizeof(uint32_t), error) &&
           CUDA_OK(cudaMemsetAsync(probe->input, 0, bytes, context->stream), error);
}

/* Decode only reads. A copy is slower, since the bus keeps turning round, and would flatter it. */
static bool enqueue_reads(void *argument, struct error *error)
{
    const struct probe *probe = argument;
    const struct cuda_step step = {.stream = probe->context.stream};
    uint32_t *total = (uint32_t *)(probe->input + probe->bytes);
    bool ok = true;
    for (int i = 0; ok && i < REPEATS; i++)
        ok = CUDA_OK(cuda_launch_sum_words(&step, total, probe->input, probe->bytes), error);
    return ok;
}

bool cuda_measure_bandwidth(uint32_t device, double *bytes_per_s, struct error *error)
{
    struct probe probe = {0};
    double seconds;
    /* The eager reads load the kernel before the capture. */
    bool ok = open_probe(&probe, device, error) && make_zeros(&probe, error) &&
              enqueue_reads(&probe, error) &&
              cuda_context_time(&probe.context, enqueue_reads, &probe, &seconds, error);
    if (ok)
        *bytes_per_s = REPEATS * (double)probe.bytes / seconds;
    cuda_context_close(&probe.context);
    return ok;
}

/* Zeros would draw less power, and so run at a clock that real weights never see. */
static bool make_random_matrix(struct probe *probe, struct error *error)
{
    struct cuda_context *context = &probe->context;
    probe->side = MIN_OF(context->device.multiprocessors * SIDE_PER_MULTIPROCESSOR, MAX_SIDE);
    size_t count = (size_t)probe->side * probe->side;
    uint16_t *values = cuda_context_pin(context, count * sizeof(*values), error);
    if (!values || !allocate(probe, count * sizeof(*values), count * sizeof(*values), error))
        return false;
    /* Either sign, and a size from 0.5 to 2. */
    for (size_t i = 0; i < count; i++)
        values[i] = (uint16_t)(0x3F00 | (random_at(0, i) & 0x80FF));
    return CUDA_OK(cudaMemcpyAsync(probe->input, values, probe->bytes, cudaMemcpyHostToDevice,
                                   context->stream),
                   error);
}

static bool enqueue_products(void *argument, struct error *error)
{
    const struct probe *probe = argument;
    const struct cuda_array in = {probe->input, probe->side, probe->side, ELEMENT_BF16};
    struct cuda_array out = in;
    out.values = probe->input + probe->bytes;
    bool ok = true;
    for (int i = 0; ok && i < REPEATS; i++)
        ok = cuda_multiply(&probe->context, &out, &in, &in, probe->side, error);
    return ok;
}

bool cuda_measure_matrix_rate(uint32_t device, double *flops_per_s, struct error *error)
{
    struct probe probe = {0};
    double seconds;
    /* The eager products load the kernel before the capture. */
    bool ok = open_probe(&probe, device, error) && make_random_matrix(&probe, error) &&
              enqueue_products(&probe, error) &&
              cuda_context_time(&probe.context, enqueue_products, &probe, &seconds, error);
    if (ok)
        *flops_per_s = 2.0 * REPEATS * probe.side * probe.side * probe.side / seconds;
    cuda_context_close(&probe.context);
    return ok;
}
