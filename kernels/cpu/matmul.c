/*
 * A tile is a band of rows times a run of panels. It goes down k in stretches short enough for the
 * band's inputs to stay in the second-level cache. Between stretches the sums rest in the output,
 * which changes no bit: each output still has one accumulator, starting from its bias.
 *
 * With one block of rows, memory sets the pace, and a core reads fastest from several long streams.
 * So a tile then strides: it takes one panel from each half, third or quarter of the matrix, and
 * the next tile goes on where each of those ended.
 */
#include "kernels/cpu/matmul.h"

#include <assert.h>

#define MAX_BAND_ROWS 72
#define BAND_BYTES (256 * KIB)
/* A band's stretch, which is rounded up to whole vectors and then to an odd number of them. */
#define REORDERED_FLOATS (BAND_BYTES / sizeof(float) + 2 * CPU_LANES * MAX_BAND_ROWS)
/* Tiles are small so that threads finish together. */
#define TILES_PER_THREAD 16
#define MAX_TILE_PANELS 16
/* Fetching a weight from memory takes about as long as multiplying it with this many rows. */
#define FETCH_COST 6

/* A thread's copy of some inputs, in the order of a matrix's stored columns. */
struct cpu_reordered {
    _Alignas(CPU_CACHE_LINE) float values[REORDERED_FLOATS];
    /* What they are. The thread's next tile mostly needs the same. */
    const uint32_t *columns; /* NULL when a job begins */
    const float *in;
    const uint32_t *in_rows;
};

struct matmul_job {
    const struct backend *backend;
    const struct backend_buffer *out;
    const struct backend_buffer *in;
    const struct cpu_matmul_part *parts;
    uint32_t part_count;
    uint32_t panel_count; /* of each part's weights */
};

static const struct cpu_matmul_part *part_of(const struct matmul_job *job, uint32_t tile)
{
    const struct cpu_matmul_part *part = job->parts;
    for (uint32_t count = job->part_count; count > 1; count -= count / 2) {
        if (part[count / 2].first_tile <= tile)
            part += count / 2;
    }
    return part;
}

static uint32_t first_panel(const struct matmul_job *job, const struct cpu_matmul_part *part,
                            uint32_t index)
{
    return (uint32_t)((uint64_t)index * job->panel_count / part->band_tiles);
}

bool cpu_matmul_allow_reordering(struct backend *backend, struct error *error)
{
    if (!backend->reordered) {
        backend->reordered = cpu_arena_take(&backend->memory, backend->config.thread_count,
                                            sizeof(struct cpu_reordered), "activations", error);
    }
    return backend->reordered != NULL;
}

/* Gives the product a copy of the inputs' `columns`, in that order. */
static void reorder(struct cpu_product *product, const uint32_t *columns,
                    struct cpu_reordered *copy)
{
    size_t stride = (DIVIDE_UP((size_t)product->depth, CPU_LANES) | 1) * CPU_LANES;
    assert(product->rows * stride <= REORDERED_FLOATS);
    bool is_held =
        copy->columns == columns && copy->in == product->in && copy->in_rows == product->in_rows;
    for (size_t row = 0; !is_held && row < product->rows; row++) {
        const float *in =
            product->in + (product->in_rows ? product->in_rows[row] : row) * product->in_stride;
#pragma GCC unroll 4
        for (size_t k = 0; k < product->depth; k++)
            copy->values[row * stride + k] = in[columns[k]];
    }
    copy->columns = columns;
    copy->in = product->in;
    copy->in_rows = product->in_rows;
    product->in = copy->values;
    product->in_stride = stride;
    product->in_rows = NULL;
}

/* Here and below, `product` is set for the whole tile, but for its depth. */
static void multiply_plain(const struct backend *backend, const struct cpu_matmul_part *part,
                           struct cpu_product *product)
{
    enum element_type type = backend->config.weight_type;
    const char *next_tile = product->next;
    uint32_t left = part->weights->columns;
    do {
        product->depth = MIN_OF(part->stretch, left);
        const char *rest = product->panels + product->depth * CPU_LANES * element_size(type);
        product->next = product->depth < left ? rest : next_tile;
        backend->path->multiply[type](product);
        product->resumes = true;
        product->in += product->depth;
        product->panels = rest;
        left -= product->depth;
    } while (left > 0);
}

static void multiply_quantised(const struct backend *backend, const struct cpu_matmul_part *part,
                               const struct cpu_product *product, uint32_t thread)
{
    const struct cpu_coding *coding = part->weights->coding;
    uint32_t first = 0;
    do {
        struct cpu_product stretch = *product;
        stretch.depth = MIN_OF(part->stretch, part->weights->columns - first);
        stretch.resumes = first > 0;
        if (coding->order)
            reorder(&stretch, coding->order + first, &backend->reordered[thread]);
        else
            stretch.in += first;
        backend->path->multiply_codes(&stretch, coding, first);
        first += stretch.depth;
    } while (first < part->weights->columns);
}

static void multiply_tile(const void *context, uint32_t tile, uint32_t thread)
{
    const struct matmul_job *job = context;
    const struct cpu_matmul_part *part = part_of(job, tile);
    const struct backend_matrix *weights = part->weights;
    uint32_t row = (tile - part->first_tile) / part->band_tiles * part->band_rows;
    uint32_t index = (tile - part->first_tile) % part->band_tiles;
    uint32_t panel = part->is_strided ? index : first_panel(job, part, index);
    uint32_t gap = part->is_strided ? part->band_tiles : 1;
    uint32_t end = part->is_strided ? job->panel_count : first_panel(job, part, index + 1);
    struct cpu_product product = {
        .out = cpu_buffer_row(job->out, part->out_rows ? 0 : row) + panel * CPU_LANES,
        .out_stride = job->out->stride,
        .out_rows = part->out_rows ? part->out_rows + row : NULL,
        .bias = part->bias ? part->bias + panel * CPU_LANES : NULL,
        .in = cpu_buffer_row(job->in, part->in_rows ? 0 : row),
        .in_stride = job->in->stride,
        .in_rows = part->in_rows ? part->in_rows + row : NULL,
        .panels = weights->panels + panel * weights->panel_bytes,
        .next = weights->panels + end * weights->panel_bytes,
        .panel_bytes = gap * weights->panel_bytes,
        .panel_columns = gap * CPU_LANES,
        .panel_count = DIVIDE_UP(end - panel, gap),
        .rows = MIN_OF(part->band_rows, part->rows - row),
    };
    if (weights->coding)
        multiply_quantised(job->backend, part, &product, thread);
    else
        multiply_plain(job->backend, part, &product);
}

/* The size, a multiple of `step`, that cuts `total` into the fewest equal parts of about `most`. */
static uint32_t even_part(uint32_t total, uint32_t most, uint32_t step)
{
    uint32_t part_count = DIVIDE_UP(total, most);
    return ROUND_UP(DIVIDE_UP(total, part_count), step);
}

static uint32_t band_count(const struct cpu_matmul_part *part)
{
    return DIVIDE_UP(part->rows, part->band_rows);
}

static uint64_t panel_cost(const struct cpu_matmul_part *part)
{
    return (uint64_t)MAX_OF(part->band_rows, FETCH_COST) * CPU_LANES *
           MAX_OF(part->weights->columns, 1);
}

/* `job_bands` counts the bands of all the parts. */
static void size_tiles(const struct matmul_job *job, struct cpu_matmul_part *part,
                       uint32_t job_bands)
{
    const struct cpu_path *path = job->backend->path;
    uint32_t thread_count = job->backend->config.thread_count;
    uint32_t share = job_bands * job->panel_count / thread_count;
    uint32_t block_count = DIVIDE_UP(part->rows, path->block_rows);
    uint32_t width = path->block_panels(DIVIDE_UP(part->rows, block_count));
    part->is_strided = block_count == 1 && width > 1 && share >= width;
    uint32_t panels = width;
    if (!part->is_strided) {
        uint64_t affordable = MIN_OF(path->max_tile_cost / panel_cost(part), MAX_TILE_PANELS);
        uint32_t wanted = MIN_OF(share / TILES_PER_THREAD, (uint32_t)affordable);
        panels = wanted > width ? wanted - wanted % width : MAX_OF(MIN_OF(width, share), 1);
    }
    /* The same number for each thread, which may leave some tiles a panel short. */
    uint32_t count = DIVIDE_UP(job->panel_count, panels);
    part->band_tiles =
        MIN_OF(job_bands > 1 ? count : ROUND_UP(count, thread_count), job->panel_count);
}

void cpu_matmul_parts(struct backend *backend, struct backend_buffer *out,
                      const struct backend_buffer *in, struct cpu_matmul_part *parts,
                      uint32_t part_count)
{
    assert(out != in);
    struct matmul_job job = {backend, out, in, parts, part_count, DIVIDE_UP(out->width, CPU_LANES)};
    if (part_count == 0 || job.panel_count == 0)
        return;

    uint32_t job_bands = 0;
    for (struct cpu_matmul_part *part = parts; part < parts + part_count; part++) {
        assert(out->width == part->weights->rows && in->width == part->weights->columns);
        part->band_rows = even_part(part->rows, MAX_BAND_ROWS, backend->path->block_rows);
        part->stretch = even_part(MAX_OF(in->width, 1),
                                  BAND_BYTES / sizeof(float) / part->band_rows, CPU_LANES);
        job_bands += band_count(part);
    }
    uint32_t tile_count = 0;
    uint64_t cost = 0;
    for (struct cpu_matmul_part *part = parts; part < parts + part_count; part++) {
        size_tiles(&job, part, job_bands);
        part->first_tile = tile_count;
        tile_count += band_count(part) * part->band_tiles;
        cost += panel_cost(part) * band_count(part) * job.panel_count;
    }
    for (uint32_t i = 0; backend->reordered && i < backend->config.thread_count; i++)
        backend->reordered[i].columns = NULL;
    cpu_pool_run(backend->pool,
                 (struct cpu_job){multiply_tile, &job, tile_count, cost / MAX_OF(tile_count, 1)});
}

void cpu_matmul(struct backend *backend, struct backend_buffer *out,
                const struct backend_buffer *in, const struct backend_matrix *weights,
                const struct backend_constant *bias, uint32_t rows)
{
    assert(rows <= out->rows && rows <= in->rows);
    assert(!bias || bias->bytes == weights->rows * sizeof(float));
    struct cpu_matmul_part part = {
        .weights = weights, .bias = bias ? bias->values : NULL, .rows = rows};
    cpu_matmul_parts(backend, out, in, &part, rows > 0);
}
