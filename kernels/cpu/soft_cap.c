/* Bends logits smoothly into a range. */
#include <assert.h>

#include "kernels/cpu/device.h"

#define COST_PER_ELEMENT 32

struct cap_job {
    const struct cpu_path *path;
    const struct backend_buffer *logits;
    float cap;
};

static void cap_row(const void *context, uint32_t row)
{
    const struct cap_job *job = context;
    float *logits = cpu_buffer_row(job->logits, row);
    job->path->soft_cap(logits, logits, job->cap, job->logits->width);
}

void cpu_soft_cap(struct backend *backend, struct backend_buffer *logits, float cap, uint32_t rows)
{
    assert(rows <= logits->rows && cap > 0);
    struct cap_job job = {backend->path, logits, cap};
    cpu_each_row(backend, rows, (uint64_t)logits->width * COST_PER_ELEMENT, cap_row, &job);
}
