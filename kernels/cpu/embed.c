/* Embedding reads one lane of a panel, so that a tied output head can share the packed table. */
#include <assert.h>
#include <string.h>

#include "kernels/cpu/device.h"

#define PIECE_COLUMNS 256
#define COST_PER_ELEMENT 100

struct embed_job {
    const struct backend *backend;
    const struct backend_buffer *out;
    const struct backend_matrix *table;
    uint32_t first_token;
};

static void embed_codes(const struct cpu_path *path, float *out, const struct backend_matrix *table,
                        const char *panel, uint32_t lane)
{
    const uint32_t *order = table->coding->order;
    for (uint32_t first = 0; first < table->columns; first += PIECE_COLUMNS) {
        float piece[PIECE_COLUMNS * CPU_LANES];
        uint32_t count = MIN_OF(PIECE_COLUMNS, table->columns - first);
        path->unpack(piece, table->coding, panel, first, count);
        for (size_t k = 0; k < count; k++)
            out[order ? order[first + k] : first + k] = piece[k * CPU_LANES + lane];
    }
}

static void embed_row(const void *context, uint32_t row)
{
    const struct embed_job *job = context;
    const struct backend_matrix *table = job->table;
    float *out = cpu_buffer_row(job->out, row);
    uint32_t index = (uint32_t)job->backend->plan->tokens[row] - job->first_token;
    if (index >= table->rows) {
        memset(out, 0, table->columns * sizeof(*out));
        return;
    }

    const void *panel = table->panels + index / CPU_LANES * table->panel_bytes;
    if (table->coding) {
        embed_codes(job->backend->path, out, table, panel, index % CPU_LANES);
        return;
    }
    enum element_type type = job->backend->config.weight_type;
    uint32_t slot = cpu_panel_slot(type, index % CPU_LANES);
    if (type == ELEMENT_F32) {
        for (size_t k = 0; k < table->columns; k++)
            out[k] = ((const float *)panel)[k * CPU_LANES + slot];
        return;
    }
    for (size_t column = 0; column < table->columns; column += PIECE_COLUMNS) {
        uint16_t piece[PIECE_COLUMNS];
        size_t count = MIN_OF(PIECE_COLUMNS, table->columns - column);
        for (size_t k = 0; k < count; k++)
            piece[k] = ((const uint16_t *)panel)[(column + k) * CPU_LANES + slot];
        element_convert(out + column, ELEMENT_F32, piece, type, count);
    }
}

void cpu_embed(struct backend *backend, struct backend_buffer *out,
               const struct backend_matrix *table, uint32_t first_token, uint32_t rows)
{
    assert(rows <= out->rows && rows <= backend->plan->header->token_count);
    assert(out->width == table->columns);
    struct embed_job job = {backend, out, table, first_token};
    cpu_each_row(backend, rows, (uint64_t)out->width * COST_PER_ELEMENT, embed_row, &job);
}
