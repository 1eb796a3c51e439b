/* Outputs that are vectors: pooling rows into one, from first to last, and handing it over. */
#include <assert.h>
#include <math.h>
#include <string.h>

#include "kernels/cpu/device.h"

#define COST_PER_ELEMENT 8

struct pool_job {
    const struct backend *backend;
    const struct backend_buffer *out;
    const struct backend_buffer *in;
    enum pool_kind kind;
};

/* Keeps NaN from either side. */
static void keep_larger(float *best, const float *values, size_t count)
{
    for (size_t i = 0; i < count; i++)
        best[i] = values[i] > best[i] || isnan(values[i]) ? values[i] : best[i];
}

static void pool_output(const void *context, uint32_t index)
{
    const struct pool_job *job = context;
    const struct cpu_path *path = job->backend->path;
    const struct plan_output *output = &job->backend->plan->outputs[index];
    assert(output->pooled_rows > 0 && (uint64_t)output->row + output->pooled_rows <= job->in->rows);
    float *out = cpu_buffer_row(job->out, index);
    uint32_t width = job->out->width;
    memcpy(out, cpu_buffer_row(job->in, output->row), width * sizeof(float));
    for (uint32_t i = 1; i < output->pooled_rows; i++) {
        const float *row = cpu_buffer_row(job->in, output->row + i);
        if (job->kind == POOL_MAX)
            keep_larger(out, row, width);
        else
            path->add(out, out, row, width);
    }
    float count = (float)output->pooled_rows;
    if (job->kind != POOL_MAX)
        path->scale(out, out, 1 / (job->kind == POOL_MEAN ? count : sqrtf(count)), width);
}

void cpu_pool_outputs(struct backend *backend, struct backend_buffer *out,
                      const struct backend_buffer *in, enum pool_kind kind, uint32_t rows)
{
    const struct plan_header *header = backend->plan->header;
    assert(rows <= out->rows && rows <= header->output_count);
    assert(out != in && out->width == in->width);
    struct pool_job job = {backend, out, in, kind};
    uint64_t cost = (uint64_t)header->token_count * out->width * COST_PER_ELEMENT;
    cpu_each_row(backend, rows, cost / MAX_OF(rows, 1), pool_output, &job);
}

void cpu_emit(struct backend *backend, const struct backend_buffer *in, uint32_t rows)
{
    const struct backend_config *config = &backend->config;
    assert(rows <= in->rows && rows <= config->limits.outputs);
    assert(in->width == config->limits.vector_width);
    for (size_t row = 0; row < rows; row++) {
        memcpy(config->vectors + row * in->width, cpu_buffer_row(in, row),
               in->width * sizeof(float));
    }
}
