/* What an encoder adds to a token's embedding: those of its type and of its position. */
#include <assert.h>

#include "kernels/cpu/device.h"

#define COST_PER_ELEMENT 16

struct places_job {
    const struct backend *backend;
    const struct backend_buffer *out;
    const struct backend_constant *positions;
    const struct backend_constant *types;
};

static const float *table_row(const struct backend_constant *table, size_t index, size_t width)
{
    assert((index + 1) * width * sizeof(float) <= table->bytes);
    return (const float *)table->values + index * width;
}

static void add_to_row(const void *context, uint32_t row)
{
    const struct places_job *job = context;
    const struct cpu_path *path = job->backend->path;
    struct plan_place place = job->backend->plan->places[row];
    float *out = cpu_buffer_row(job->out, row);
    uint32_t width = job->out->width;
    path->add(out, out, table_row(job->types, place.type, width), width);
    path->add(out, out, table_row(job->positions, place.position, width), width);
}

void cpu_add_places(struct backend *backend, struct backend_buffer *out,
                    const struct backend_constant *positions, const struct backend_constant *types,
                    uint32_t rows)
{
    assert(rows <= out->rows && rows <= backend->plan->header->place_count);
    struct places_job job = {backend, out, positions, types};
    cpu_each_row(backend, rows, (uint64_t)out->width * COST_PER_ELEMENT, add_to_row, &job);
}
