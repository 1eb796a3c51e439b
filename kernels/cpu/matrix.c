/* Packing weights into panels: a transposition of every 16 rows, a cache-sized piece at a time. */
#include <string.h>

#include "kernels/cpu/device.h"

#define PIECE_COLUMNS 512
#define COST_PER_WEIGHT 16

typedef uint16_t eight_words __attribute__((vector_size(16)));

struct pack_job {
    const struct backend_matrix *matrix;
    enum element_type type;
    const char *source;
    enum element_type source_type;
    size_t stride;
    uint32_t first_row;
    uint32_t end_row;
};

struct backend_matrix *cpu_matrix_create(struct backend *backend, uint32_t rows, uint32_t columns,
                                         struct error *error)
{
    const char *purpose = "weights";
    struct backend_matrix *matrix =
        cpu_take_read_only(backend, &backend->memory, 1, sizeof(*matrix), purpose, error);
    if (!matrix)
        return NULL;
    matrix->rows = rows;
    matrix->columns = columns;
    matrix->panel_bytes = element_size(backend->config.weight_type) * CPU_LANES * columns;
    matrix->panels =
        cpu_take_read_only(backend, &backend->weights, DIVIDE_UP((size_t)rows, CPU_LANES),
                           matrix->panel_bytes, purpose, error);
    return matrix->panels ? matrix : NULL;
}

/* Three perfect shuffles of eight rows transpose them. */
static void transpose_eight(uint16_t *to, const char *const *from, size_t column)
{
    eight_words rows[8];
#pragma GCC unroll 8
    for (size_t i = 0; i < 8; i++)
        memcpy(&rows[i], from[i] + column * sizeof(*to), sizeof(rows[i]));
#pragma GCC unroll 3
    for (int round = 0; round < 3; round++) {
        eight_words mixed[8];
#pragma GCC unroll 4
        for (size_t i = 0; i < 4; i++) {
            eight_words a = rows[i];
            eight_words b = rows[i + 4];
            mixed[2 * i] = __builtin_shufflevector(a, b, 0, 8, 1, 9, 2, 10, 3, 11);
            mixed[2 * i + 1] = __builtin_shufflevector(a, b, 4, 12, 5, 13, 6, 14, 7, 15);
        }
#pragma GCC unroll 8
        for (size_t i = 0; i < 8; i++)
            rows[i] = mixed[i];
    }
#pragma GCC unroll 8
    for (size_t i = 0; i < 8; i++)
        memcpy(to + i * CPU_LANES, &rows[i], sizeof(rows[i]));
}

/* Writes lanes [first, end) of `columns` columns, from each slot's row, which may be unaligned. */
static void transpose(void *to, const char *const rows[CPU_LANES], enum element_type type,
                      uint32_t first, uint32_t end, size_t columns)
{
    uint16_t *narrow = to;
    uint32_t *wide = to;
    size_t done = 0;
    for (; type != ELEMENT_F32 && end - first == CPU_LANES && done + 8 <= columns; done += 8) {
        transpose_eight(narrow + done * CPU_LANES, rows, done);
        transpose_eight(narrow + done * CPU_LANES + 8, rows + 8, done);
    }
    for (uint32_t lane = first; lane < end; lane++) {
        uint32_t slot = cpu_panel_slot(type, lane);
        const char *row = rows[slot];
        for (size_t k = done; k < columns; k++) {
            if (type == ELEMENT_F32)
                memcpy(&wide[k * CPU_LANES + slot], row + k * sizeof(*wide), sizeof(*wide));
            else
                memcpy(&narrow[k * CPU_LANES + slot], row + k * sizeof(*narrow), sizeof(*narrow));
        }
    }
}

static void pack_panel(const void *context, uint32_t tile, uint32_t thread)
{
    (void)thread;
    const struct pack_job *job = context;
    const struct backend_matrix *matrix = job->matrix;
    uint32_t panel = job->first_row / CPU_LANES + tile;
    uint32_t base = panel * CPU_LANES;
    uint32_t first = MAX_OF(base, job->first_row) - base;
    uint32_t end = MIN_OF(CPU_LANES, job->end_row - base);
    char *to = matrix->panels + panel * matrix->panel_bytes;
    char converted[CPU_LANES][PIECE_COLUMNS * sizeof(float)];
    const char *rows[CPU_LANES];
    for (uint32_t slot = 0; slot < CPU_LANES; slot++)
        rows[slot] = converted[slot];
    for (size_t column = 0; column < matrix->columns; column += PIECE_COLUMNS) {
        size_t count = MIN_OF(PIECE_COLUMNS, matrix->columns - column);
        for (uint32_t lane = first; lane < end; lane++) {
            size_t offset = (base + lane - job->first_row) * job->stride + column;
            uint32_t slot = cpu_panel_slot(job->type, lane);
            const char *source = job->source + offset * element_size(job->source_type);
            if (job->source_type == job->type)
                rows[slot] = source;
            else
                element_convert(converted[slot], job->type, source, job->source_type, count);
        }
        transpose(to + column * CPU_LANES * element_size(job->type), rows, job->type, first, end,
                  count);
    }
}

bool cpu_matrix_write(struct backend *backend, struct backend_matrix *matrix, uint32_t first_row,
                      uint32_t row_count, const void *source, enum element_type source_type,
                      size_t stride, struct error *error)
{
    if (matrix->coding)
        return error_set(error, "cannot write plain values to a quantised matrix");
    if (first_row > matrix->rows || row_count > matrix->rows - first_row) {
        return error_set(error, "cannot write %u rows from row %u of a matrix that has %u",
                         row_count, first_row, matrix->rows);
    }
    struct pack_job job = {.matrix = matrix,
                           .type = backend->config.weight_type,
                           .source = source,
                           .source_type = source_type,
                           .stride = stride,
                           .first_row = first_row,
                           .end_row = first_row + row_count};
    uint32_t panel_count = DIVIDE_UP(job.end_row, CPU_LANES) - first_row / CPU_LANES;
    uint64_t cost = (uint64_t)matrix->columns * CPU_LANES * COST_PER_WEIGHT;
    cpu_pool_run(backend->pool, (struct cpu_job){pack_panel, &job, panel_count, cost});
    return true;
}
