/* The small model's random weights, plain and in each weight code. */
#include "cli/doctor/logits/small_model.h"

#include <math.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/base/file.h"
#include "common/base/random.h"
#include "worker/model/layout.h"

#define GROUP_SIZE 32

struct code_sample {
    struct weight_format format;
    bool is_scattered;
    uint8_t mask; /* of a random byte of codes */
    double size;  /* the RMS of such codes' values */
};

static const struct code_sample samples[] = {
    {{WEIGHT_INT4, WEIGHT_SCALE_F16, .has_zeros = true}, true, 0xFF, 4.7},
    {{WEIGHT_FP8, WEIGHT_SCALE_F32, .has_zeros = false}, false, 0xBF, 0.6},
    {{WEIGHT_INT8, WEIGHT_SCALE_BF16, .has_zeros = false}, false, 0xFF, 74},
    {{WEIGHT_FP4, WEIGHT_SCALE_E8M0, .has_zeros = false}, false, 0xFF, 2.9},
    {{WEIGHT_FP4, WEIGHT_SCALE_E4M3, .has_row_scales = true}, false, 0xFF, 2.9},
};

struct writer {
    const struct model_spec *spec;
    struct buffer file;
    struct random random;
};

/* Weights are drawn evenly from mean - reach to mean + reach. */
struct spread {
    double mean;
    double reach;
};

static double draw(struct writer *writer, struct spread spread)
{
    return spread.mean + spread.reach * (2 * random_unit(random_next(&writer->random)) - 1);
}

/* Large enough that attention is sharp and the logits are peaked, so that a fault shows in them. */
static struct spread spread_of(enum model_part part, struct model_shape shape)
{
    switch (part) {
    case MODEL_EMBEDDING:
        return (struct spread){0, 2};
    case MODEL_OUTPUT_HEAD:
        return (struct spread){0, 5.5 / sqrt(shape.columns)};
    case MODEL_QUERY_NORM:
        return (struct spread){1.6, 0.8};
    case MODEL_SINKS:
        return (struct spread){4, 1};
    case MODEL_DELTA_LOG_RATES:
        return (struct spread){-3, 1};
    default:
        if (part == MODEL_DELTA_NORM || model_part_facts(part)->kind == PART_NORM)
            return (struct spread){1, 0.5};
        return (struct spread){0, model_part_is_matrix(part) ? 2 / sqrt(shape.columns) : 0.5};
    }
}

/*
 * Where two experts nearly tie, rounding would make a sound GPU choose otherwise than the CPU. So a
 * token's first channel is far from zero, and its sign sends it to the even experts or the odd
 * ones.
 */
static double value_at(struct writer *writer, enum model_part part, struct spread spread,
                       size_t row, size_t column)
{
    if (column == 0 && (part == MODEL_EMBEDDING || part == MODEL_ROUTER))
        return (row % 2 ? -1 : 1) * (part == MODEL_EMBEDDING ? 12 : 3);
    return draw(writer, spread);
}

/* Describes an array whose elements are appended next. */
static struct model_array begin_array(const struct writer *writer, uint32_t lines, uint32_t width,
                                      size_t element_size)
{
    return (struct model_array){.offset = writer->file.length,
                                .lines = lines,
                                .width = width,
                                .element_size = (uint8_t)element_size};
}

static void append_number(struct writer *writer, enum element_type type, double number)
{
    float value = (float)number;
    element_convert(buffer_extend(&writer->file, element_size(type)), type, &value, ELEMENT_F32, 1);
}

static void append_random_bytes(struct writer *writer, struct model_array array, uint8_t mask)
{
    for (size_t i = 0; i < (size_t)array.lines * array.width; i++)
        buffer_append_byte(&writer->file, (char)(random_next(&writer->random) & mask));
}

/* Scales of about this size, which differ from group to group. */
static void append_scales(struct writer *writer, struct model_stored *stored, uint32_t rows,
                          double size)
{
    enum weight_scale type = stored->format.scale;
    uint32_t groups = model_stored_group_count(stored);
    stored->scales = begin_array(writer, rows, groups, weight_scale_size(type));
    for (uint32_t i = 0; i < rows * groups; i++) {
        double scale = size * draw(writer, (struct spread){1, 0.5});
        if (type == WEIGHT_SCALE_E8M0)
            buffer_append_byte(&writer->file, (char)(127 + lround(log2(scale))));
        else if (type == WEIGHT_SCALE_E4M3) /* from 0.75 to 1.375; the factor has the size */
            buffer_append_byte(&writer->file, (char)(0x34 + random_next(&writer->random) % 8));
        else
            append_number(writer,
                          type == WEIGHT_SCALE_F32    ? ELEMENT_F32
                          : type == WEIGHT_SCALE_BF16 ? ELEMENT_BF16
                                                      : ELEMENT_F16,
                          scale);
    }
    if (stored->format.has_row_scales) {
        stored->factor = begin_array(writer, 1, 1, sizeof(float));
        append_number(writer, ELEMENT_F32, size);
    }
}

static void append_quantised(struct writer *writer, struct model_stored *stored, uint32_t rows,
                             const struct code_sample *sample, struct spread spread)
{
    stored->format = sample->format;
    stored->group_size = GROUP_SIZE;
    stored->is_scattered = sample->is_scattered;
    uint32_t groups = model_stored_group_count(stored);
    uint32_t row_bytes = DIVIDE_UP(stored->columns * weight_code_bits(sample->format.code), 8);
    stored->values = begin_array(writer, rows, row_bytes, 1);
    append_random_bytes(writer, stored->values, sample->mask);
    append_scales(writer, stored, rows, spread.reach / sqrt(3) / sample->size);
    if (sample->format.has_zeros) {
        stored->zeros = begin_array(writer, rows, groups, 1);
        stored->zeros.packing = PACKING_SIGNED_BYTES;
        append_random_bytes(writer, stored->zeros, 1);
    }
    if (sample->is_scattered) {
        stored->groups = begin_array(writer, 1, stored->columns, sizeof(int32_t));
        for (uint32_t column = 0; column < stored->columns; column++) {
            int32_t group = (int32_t)(random_unit(random_at(0, column)) * groups);
            buffer_append(&writer->file, (struct str){(const char *)&group, sizeof(group)});
        }
    }
}

/* NULL for what stays plain: the first layer, the last expert, and all that tools leave so. */
static const struct code_sample *sample_for(struct model_place place)
{
    if (place.part >= MODEL_FIRST_EXPERT_PART && model_part_is_matrix(place.part))
        return place.expert < COUNT_OF(samples) ? &samples[place.expert] : NULL;
    bool is_quantised = place.part == MODEL_INPUTS_EMBEDDING ||
                        (place.layer > 0 && model_part_facts(place.part)->kind == PART_MATRIX);
    return is_quantised ? &samples[place.part % COUNT_OF(samples)] : NULL;
}

static struct model_stored append_part(void *context, struct model_place place)
{
    struct writer *writer = context;
    struct model_shape shape = model_shape_of(writer->spec, place);
    struct spread spread = spread_of(place.part, shape);
    struct model_stored stored = {.type = ELEMENT_BF16,
                                  .rows = {0, shape.rows, shape.rows},
                                  .columns = shape.columns,
                                  .block_rows = 1};
    const struct code_sample *sample = sample_for(place);
    if (sample) {
        append_quantised(writer, &stored, shape.rows, sample, spread);
        return stored;
    }
    stored.values = begin_array(writer, shape.rows, shape.columns, element_size(stored.type));
    for (size_t i = 0; i < (size_t)shape.rows * shape.columns; i++)
        append_number(writer, stored.type,
                      value_at(writer, place.part, spread, i / shape.columns, i % shape.columns));
    return stored;
}

struct model_sources *small_model_make_weights(const struct model_spec *spec, struct error *error)
{
    struct writer writer = {.spec = spec, .random = {.seed = 2}};
    struct model_sources *sources = model_sources_make(spec, append_part, &writer);
    int fd = memfd_create("lockstep-doctor", MFD_CLOEXEC);
    char name[16];
    snprintf(name, sizeof(name), "%d", fd);
    bool ok = fd >= 0 && file_write_all(fd, buffer_str(&writer.file))
                  ? model_files_add(&sources->files, "/proc/self/fd", NULL, name, error)
                  : error_set_errno(error, "cannot hold a small model in memory");
    if (fd >= 0)
        close(fd);
    buffer_free(&writer.file);
    if (ok)
        return sources;
    model_sources_close(sources);
    return NULL;
}
