/* Copies between a buffer and a run of a wider one's columns. */
#include <assert.h>
#include <string.h>

#include "kernels/cpu/device.h"

#define COST_PER_ELEMENT 4

struct copy_job {
    const struct backend_buffer *out;
    const struct backend_buffer *in;
    uint32_t out_column;
    uint32_t in_column;
    uint32_t width;
};

static void copy_row(const void *context, uint32_t row)
{
    const struct copy_job *job = context;
    memcpy(cpu_buffer_row(job->out, row) + job->out_column,
           cpu_buffer_row(job->in, row) + job->in_column, job->width * sizeof(float));
}

void cpu_copy_columns(struct backend *backend, struct backend_buffer *out,
                      const struct backend_buffer *in, uint32_t first_column, uint32_t rows)
{
    uint32_t width = MIN_OF(out->width, in->width);
    assert(rows <= out->rows && rows <= in->rows && out != in);
    assert(first_column + width <= MAX_OF(out->width, in->width));
    struct copy_job job = {out, in, out->width > width ? first_column : 0,
                           in->width > width ? first_column : 0, width};
    cpu_each_row(backend, rows, (uint64_t)width * COST_PER_ELEMENT, copy_row, &job);
}
