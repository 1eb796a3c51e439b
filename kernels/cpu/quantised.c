/* Making quantised matrices, and packing their rows into panels as coding.h lays them out. */
#include <stdlib.h>
#include <string.h>

#include "common/base/memory.h"
#include "kernels/cpu/matmul.h"

#define PURPOSE "quantised weights"
#define COST_PER_WEIGHT 8
/* Paths load 16-bit scales from aligned addresses. */
#define PANEL_ALIGNMENT 32

typedef uint8_t sixteen_bytes __attribute__((vector_size(CPU_LANES)));

struct pack_job {
    const struct backend_matrix *matrix;
    const struct weight_rows *source;
    const uint32_t *place_of; /* where each column is stored, or NULL if in its own place */
    uint32_t first_row;
    uint32_t end_row;
};

/* The part of a panel that a write covers. */
struct panel_write {
    char *panel;
    uint32_t first_lane;
    uint32_t end_lane;
    size_t source_row; /* of the first lane */
};

/* A counting sort, which keeps the order of the columns within a group. */
static bool sort_columns(struct backend *backend, struct cpu_coding *coding,
                         const struct weight_shape *shape, struct error *error)
{
    struct cpu_arena *arena = &backend->memory;
    uint32_t *ends =
        cpu_take_read_only(backend, arena, shape->group_count, sizeof(*ends), PURPOSE, error);
    if (!ends)
        return false;
    coding->group_ends = ends;
    bool is_sorted = true;
    for (uint32_t column = 0; column < shape->columns; column++) {
        uint32_t group = shape->group_of[column];
        if (group >= shape->group_count) {
            return error_set(error, "column %u is in group %u, but the matrix has %u groups",
                             column, group, shape->group_count);
        }
        is_sorted &= column == 0 || shape->group_of[column - 1] <= group;
        ends[group]++;
    }
    for (uint32_t group = 1; group < shape->group_count; group++)
        ends[group] += ends[group - 1];
    if (is_sorted)
        return true;

    uint32_t *order =
        cpu_take_read_only(backend, arena, shape->columns, sizeof(*order), PURPOSE, error);
    if (!order || !cpu_matmul_allow_reordering(backend, error))
        return false;
    coding->order = order;
    uint32_t *next = memory_alloc(shape->group_count, sizeof(*next));
    memcpy(next + 1, ends, (shape->group_count - 1) * sizeof(*next));
    for (uint32_t column = 0; column < shape->columns; column++)
        order[next[shape->group_of[column]]++] = column;
    free(next);
    return true;
}

struct backend_matrix *cpu_quantised_create(struct backend *backend,
                                            const struct weight_shape *shape, struct error *error)
{
    struct weight_format format = shape->format;
    if (format.code == WEIGHT_PLAIN || shape->group_count > WEIGHT_MAX_GROUPS) {
        error_format(error, "a quantised matrix needs codes, and at most %d groups",
                     WEIGHT_MAX_GROUPS);
        return NULL;
    }
    struct backend_matrix *matrix =
        cpu_take_read_only(backend, &backend->memory, 1, sizeof(*matrix), PURPOSE, error);
    struct cpu_coding *coding =
        matrix ? cpu_take_read_only(backend, &backend->memory, 1, sizeof(*coding), PURPOSE, error)
               : NULL;
    if (!coding || !sort_columns(backend, coding, shape, error))
        return NULL;
    coding->format = format;
    coding->group_count = shape->group_count;
    coding->scale_bytes = CPU_LANES * (uint32_t)weight_scale_size(format.scale);
    coding->scales_at = format.has_row_scales ? CPU_LANES * sizeof(float) : 0;
    coding->zeros_at = coding->scales_at + shape->group_count * coding->scale_bytes;
    coding->codes_at = coding->zeros_at + (format.has_zeros ? shape->group_count * CPU_LANES : 0);

    size_t row_bytes = DIVIDE_UP((size_t)shape->columns * weight_code_bits(format.code), 8);
    matrix->rows = shape->rows;
    matrix->columns = shape->columns;
    matrix->coding = coding;
    matrix->panel_bytes = ROUND_UP(coding->codes_at + row_bytes * CPU_LANES, PANEL_ALIGNMENT);
    matrix->panels =
        cpu_take_read_only(backend, &backend->weights, DIVIDE_UP((size_t)shape->rows, CPU_LANES),
                           matrix->panel_bytes, PURPOSE, error);
    return matrix->panels ? matrix : NULL;
}

/* Four perfect shuffles of sixteen rows transpose them. */
static inline void transpose_sixteen(sixteen_bytes rows[CPU_LANES])
{
#pragma GCC unroll 4
    for (int round = 0; round < 4; round++) {
        sixteen_bytes mixed[CPU_LANES];
#pragma GCC unroll 8
        for (size_t i = 0; i < 8; i++) {
            sixteen_bytes a = rows[i];
            sixteen_bytes b = rows[i + 8];
            mixed[2 * i] = __builtin_shufflevector(a, b, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21,
                                                   6, 22, 7, 23);
            mixed[2 * i + 1] = __builtin_shufflevector(a, b, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28,
                                                       13, 29, 14, 30, 15, 31);
        }
#pragma GCC unroll 16
        for (size_t i = 0; i < CPU_LANES; i++)
            rows[i] = mixed[i];
    }
}

/* Returns a mask of the rows that hold a NaN, if the codes are FP8. */
static sixteen_bytes pack_codes(const struct pack_job *job, struct panel_write write)
{
    const struct backend_matrix *matrix = job->matrix;
    const uint32_t *place_of = job->place_of;
    bool is_narrow = weight_code_bits(matrix->coding->format.code) == 4;
    sixteen_bytes *to = (sixteen_bytes *)(write.panel + matrix->coding->codes_at);
    sixteen_bytes written = {0};
    sixteen_bytes has_nan = {0};
    const uint8_t *rows[CPU_LANES];
    for (uint32_t lane = 0; lane < CPU_LANES; lane++) {
        bool is_written = lane >= write.first_lane && lane < write.end_lane;
        size_t row = write.source_row + (is_written ? lane - write.first_lane : 0);
        rows[lane] = job->source->codes + row * job->source->code_stride;
        written[lane] = is_written ? 0xFF : 0;
    }
    for (size_t column = 0; column < matrix->columns; column += CPU_LANES) {
        size_t count = MIN_OF(CPU_LANES, matrix->columns - column);
        sixteen_bytes block[CPU_LANES];
        for (size_t lane = 0; lane < CPU_LANES && count == CPU_LANES; lane++)
            memcpy(&block[lane], rows[lane] + column, CPU_LANES);
        for (size_t lane = 0; lane < CPU_LANES && count < CPU_LANES; lane++) {
            block[lane] = (sixteen_bytes){0};
            memcpy(&block[lane], rows[lane] + column, count);
        }
        transpose_sixteen(block);
        for (size_t i = 0; i < count; i++) {
            size_t place = place_of ? place_of[column + i] : column + i;
            if (is_narrow) {
                sixteen_bytes mask = written & (uint8_t)(place % 2 ? 0xF0 : 0x0F);
                sixteen_bytes both = (block[i] & 0x0F) | block[i] << 4;
                to[place / 2] = (to[place / 2] & ~mask) | (both & mask);
            } else {
                has_nan |= (sixteen_bytes)((block[i] | 0x80) == 0xFF);
                to[place] = (to[place] & ~written) | (block[i] & written);
            }
        }
    }
    return has_nan;
}

/* Copies one row's values to its slot in each group. */
static inline void spread(char *to, const char *from, size_t size, size_t group_count)
{
    for (size_t group = 0; group < group_count; group++)
        memcpy(to + group * CPU_LANES * size, from + group * size, size);
}

static void pack_terms(const struct pack_job *job, char *panel, uint32_t lane, size_t row,
                       bool has_nan)
{
    const struct cpu_coding *coding = job->matrix->coding;
    const struct weight_rows *source = job->source;
    size_t size = coding->scale_bytes / CPU_LANES;
    uint32_t slot =
        coding->format.scale == WEIGHT_SCALE_BF16 ? cpu_panel_slot(ELEMENT_BF16, lane) : lane;
    char *to = panel + coding->scales_at + slot * size;
    const char *from = (const char *)source->scales + row * source->group_stride * size;
    if (size == 1)
        spread(to, from, 1, coding->group_count);
    else if (size == 2)
        spread(to, from, 2, coding->group_count);
    else
        spread(to, from, 4, coding->group_count);
    /* Paths read a NaN code as a number, so the scales carry it. All ones is NaN in every type. */
    for (size_t group = 0; has_nan && group < coding->group_count; group++)
        memset(to + group * coding->scale_bytes, 0xFF, size);
    if (coding->format.has_zeros) {
        spread(panel + coding->zeros_at + lane,
               (const char *)source->zeros + row * source->group_stride, 1, coding->group_count);
    }
    if (coding->format.has_row_scales)
        memcpy(panel + lane * sizeof(float), &source->row_scales[row], sizeof(float));
}

static void pack_panel(const void *context, uint32_t tile, uint32_t thread)
{
    (void)thread;
    const struct pack_job *job = context;
    const struct backend_matrix *matrix = job->matrix;
    uint32_t panel = job->first_row / CPU_LANES + tile;
    uint32_t base = panel * CPU_LANES;
    struct panel_write write = {
        .panel = matrix->panels + panel * matrix->panel_bytes,
        .first_lane = MAX_OF(base, job->first_row) - base,
        .end_lane = MIN_OF(CPU_LANES, job->end_row - base),
        .source_row = MAX_OF(base, job->first_row) - job->first_row,
    };
    sixteen_bytes has_nan = pack_codes(job, write);
    for (uint32_t lane = write.first_lane; lane < write.end_lane; lane++) {
        pack_terms(job, write.panel, lane, write.source_row + lane - write.first_lane,
                   matrix->coding->format.code == WEIGHT_FP8 && has_nan[lane]);
    }
}

bool cpu_quantised_write(struct backend *backend, struct backend_matrix *matrix, uint32_t first_row,
                         uint32_t row_count, const struct weight_rows *source, struct error *error)
{
    if (!matrix->coding)
        return error_set(error, "cannot write codes to a matrix that is not quantised");
    if (first_row > matrix->rows || row_count > matrix->rows - first_row) {
        return error_set(error, "cannot write %u rows from row %u of a matrix that has %u",
                         row_count, first_row, matrix->rows);
    }
    if (row_count == 0)
        return true;
    const uint32_t *order = matrix->coding->order;
    uint32_t *place_of = order ? memory_alloc(matrix->columns, sizeof(*place_of)) : NULL;
    for (uint32_t place = 0; order && place < matrix->columns; place++)
        place_of[order[place]] = place;
    struct pack_job job = {matrix, source, place_of, first_row, first_row + row_count};
    uint32_t panel_count = DIVIDE_UP(job.end_row, CPU_LANES) - first_row / CPU_LANES;
    uint64_t cost = (uint64_t)matrix->columns * CPU_LANES * COST_PER_WEIGHT;
    cpu_pool_run(backend->pool, (struct cpu_job){pack_panel, &job, panel_count, cost});
    free(place_of);
    return true;
}
