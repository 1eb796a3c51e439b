/* Activations: of the MLP, and of the outputs that some blocks pass through a gate. */
#include <assert.h>

#include "kernels/cpu/device.h"

#define COST_PER_ELEMENT 32

struct activate_job {
    const struct cpu_path *path;
    const struct backend_buffer *out;
    const struct backend_buffer *gates;
    struct activation activation;
};

static void activate_row(const void *context, uint32_t row)
{
    const struct activate_job *job = context;
    const float *gates = cpu_buffer_row(job->gates, row);
    uint32_t width = job->out->width;
    job->path->activate(cpu_buffer_row(job->out, row), gates, false, gates + width, job->activation,
                        width);
}

void cpu_activate(struct backend *backend, struct backend_buffer *out,
                  const struct backend_buffer *gate_up, struct activation activation, uint32_t rows)
{
    assert(rows <= out->rows && rows <= gate_up->rows && gate_up->width == 2 * out->width);
    struct activate_job job = {backend->path, out, gate_up, activation};
    cpu_each_row(backend, rows, (uint64_t)out->width * COST_PER_ELEMENT, activate_row, &job);
}

static void gate_row(const void *context, uint32_t row)
{
    const struct activate_job *job = context;
    float *values = cpu_buffer_row(job->out, row);
    job->path->activate(values, cpu_buffer_row(job->gates, row), job->gates->width == 1, values,
                        job->activation, job->out->width);
}

void cpu_gate(struct backend *backend, struct backend_buffer *values,
              const struct backend_buffer *gates, struct activation activation, uint32_t rows)
{
    assert(rows <= values->rows && rows <= gates->rows);
    assert(gates->width == values->width || gates->width == 1);
    struct activate_job job = {backend->path, values, gates, activation};
    cpu_each_row(backend, rows, (uint64_t)values->width * COST_PER_ELEMENT, gate_row, &job);
}

struct plain_job {
    const struct cpu_path *path;
    const struct backend_buffer *values;
    enum plain_activation activation;
};

static void activate_plain_row(const void *context, uint32_t row)
{
    const struct plain_job *job = context;
    job->path->activate_plain(cpu_buffer_row(job->values, row), job->activation,
                              job->values->width);
}

void cpu_activate_plain(struct backend *backend, struct backend_buffer *values,
                        enum plain_activation activation, uint32_t rows)
{
    assert(rows <= values->rows);
    struct plain_job job = {backend->path, values, activation};
    cpu_each_row(backend, rows, (uint64_t)values->width * COST_PER_ELEMENT, activate_plain_row,
                 &job);
}
