/* A back end with a plan, for tests. Only cpu_buffer_row() looks behind the table's types. */
#pragma once

#include <math.h>
#include <stdlib.h>

#include "common/base/memory.h"
#include "common/base/random.h"
#include "kernels/cpu/device.h"
#include "tests/support/unit.h"

#define assert_near(actual, expected, tolerance)                                                   \
    rig_assert_near(actual, expected, tolerance, __FILE__, __LINE__)

static const struct backend_ops *const ops = &cpu_backend;

static const struct plan_limits rig_limits = {.tokens = 1024,
                                              .sequences = 16,
                                              .outputs = 256,
                                              .page_entries = 1024,
                                              .repeats = 64,
                                              .adjustments = 64,
                                              .mask_words = 8192,
                                              .places = 1024};

/* All of these must give the same bits. An empty path is the fastest that the machine has. */
static const struct variant {
    const char *path;
    uint32_t thread_count;
} variants[] = {{"", 1}, {"", 2}, {"", 5}, {"portable", 2}};

struct rig {
    struct progress_record progress;
    struct backend *backend;
    struct plan plan;
    struct error error;
};

static inline void rig_assert_near(double actual, double expected, double tolerance,
                                   const char *file, int line)
{
    if (fabs(actual - expected) <= tolerance)
        return;
    print_error("%.9g is not within %.3g of %.9g\n", actual, tolerance, expected);
    _fail(file, line);
}

/* The limits are rig_limits, unless the config has its own. */
static inline void rig_open_with(struct rig *rig, const char *path, struct backend_config config)
{
    if (config.limits.tokens == 0)
        config.limits = rig_limits;
    void *plan = memory_alloc(1, plan_size(&config.limits));
    *rig = (struct rig){.plan = plan_view(plan, &config.limits)};
    config.progress = &rig->progress;
    setenv("LOCKSTEP_CPU_PATH", path, 1);
    rig->backend = ops->open(&config, &rig->error);
}

static inline void rig_open(struct rig *rig, struct variant variant, enum element_type weight_type)
{
    rig_open_with(rig, variant.path,
                  (struct backend_config){.rank_count = 1,
                                          .thread_count = variant.thread_count,
                                          .weight_type = weight_type});
    assert_non_null(rig->backend);
}

static inline void rig_close(struct rig *rig)
{
    ops->close(rig->backend);
    free(rig->plan.header);
}

static inline void rig_add_sequence(struct rig *rig, uint32_t first_position, uint32_t row_count,
                                    uint32_t first_page_entry)
{
    struct plan_header *header = rig->plan.header;
    rig->plan.sequences[header->sequence_count++] = (struct plan_sequence){
        .first_row = header->token_count,
        .row_count = row_count,
        .first_position = first_position,
        .first_page_entry = first_page_entry,
        .first_window_entry = (int32_t)first_page_entry,
    };
    header->token_count += row_count;
}

static inline void rig_run(struct rig *rig, backend_forward *forward, void *context,
                           struct plan_result *results)
{
    assert_true(ops->run(rig->backend, &rig->plan, forward, context, results, &rig->error));
}

static inline void rig_write(struct backend_buffer *buffer, uint32_t first_row, uint32_t rows,
                             const float *values)
{
    for (size_t row = 0; row < rows; row++) {
        memcpy(cpu_buffer_row(buffer, first_row + row), values + row * buffer->width,
               buffer->width * sizeof(float));
    }
}

static inline void rig_read(const struct backend_buffer *buffer, uint32_t first_row, uint32_t rows,
                            float *values)
{
    for (size_t row = 0; row < rows; row++) {
        memcpy(values + row * buffer->width, cpu_buffer_row(buffer, first_row + row),
               buffer->width * sizeof(float));
    }
}

/* Whatever `values` does not fill is NaN, the padding too. `values` may be NULL. */
static inline struct backend_buffer *rig_buffer(struct rig *rig, enum buffer_kind kind,
                                                uint32_t rows, uint32_t width, const float *values)
{
    struct backend_buffer *buffer =
        ops->buffer_create(rig->backend, kind, rows, width, &rig->error);
    assert_non_null(buffer);
    memset(buffer->values, 0xFF, rows * buffer->stride * sizeof(float));
    if (values)
        rig_write(buffer, 0, rows, values);
    return buffer;
}

/* An array of floats or of uint32_t. */
static inline struct backend_constant *rig_constant(struct rig *rig, const void *values,
                                                    size_t count)
{
    struct backend_constant *constant =
        ops->constant_create(rig->backend, values, count * 4, &rig->error);
    assert_non_null(constant);
    return constant;
}

/* Uniform in [-size, size]. The caller frees them. */
static inline float *rig_random(uint64_t seed, size_t count, double size)
{
    float *values = memory_alloc(count, sizeof(*values));
    struct random random = {.seed = seed};
    for (size_t i = 0; i < count; i++)
        values[i] = (float)((2 * random_unit(random_next(&random)) - 1) * size);
    return values;
}

static inline float rig_round(float value, enum element_type type)
{
    uint32_t narrow;
    element_convert(&narrow, type, &value, ELEMENT_F32, 1);
    element_convert(&value, ELEMENT_F32, &narrow, type, 1);
    return value;
}
