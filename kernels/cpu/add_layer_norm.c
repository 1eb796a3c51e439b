/* The residual addition and the LayerNorm after it, together while the row is in the cache. */
#include <assert.h>

#include "kernels/cpu/device.h"

#define COST_PER_ELEMENT 16

struct norm_job {
    const struct cpu_path *path;
    const struct backend_buffer *values;
    const struct backend_buffer *delta;
    const struct layer_norm *norm;
};

static void norm_row(const void *context, uint32_t row)
{
    const struct norm_job *job = context;
    const struct layer_norm *norm = job->norm;
    float *values = cpu_buffer_row(job->values, row);
    uint32_t width = job->values->width;
    if (job->delta)
        job->path->add(values, values, cpu_buffer_row(job->delta, row), width);
    job->path->layer_norm(values, values, norm->weight->values, norm->bias->values, norm->epsilon,
                          width);
}

void cpu_add_layer_norm(struct backend *backend, struct backend_buffer *values,
                        const struct backend_buffer *delta, const struct layer_norm *norm,
                        uint32_t rows)
{
    assert(rows <= values->rows);
    assert(!delta || (rows <= delta->rows && delta->width == values->width));
    assert(norm->weight->bytes == values->width * sizeof(float));
    assert(norm->bias->bytes == norm->weight->bytes);
    struct norm_job job = {backend->path, values, delta, norm};
    cpu_each_row(backend, rows, (uint64_t)values->width * COST_PER_ELEMENT, norm_row, &job);
}
