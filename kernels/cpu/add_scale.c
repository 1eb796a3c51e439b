/* A sum of two buffers, times a constant. */
#include <assert.h>

#include "kernels/cpu/device.h"

#define COST_PER_ELEMENT 8

struct scale_job {
    const struct cpu_path *path;
    const struct backend_buffer *out;
    const struct backend_buffer *added;
    float scale;
};

static void scale_row(const void *context, uint32_t row)
{
    const struct scale_job *job = context;
    float *out = cpu_buffer_row(job->out, row);
    if (job->added)
        job->path->add(out, out, cpu_buffer_row(job->added, row), job->out->width);
    job->path->scale(out, out, job->scale, job->out->width);
}

void cpu_add_scale(struct backend *backend, struct backend_buffer *out,
                   const struct backend_buffer *added, float scale, uint32_t rows)
{
    assert(rows <= out->rows && (!added || (rows <= added->rows && added->width == out->width)));
    struct scale_job job = {backend->path, out, added, scale};
    cpu_each_row(backend, rows, (uint64_t)out->width * COST_PER_ELEMENT, scale_row, &job);
}
