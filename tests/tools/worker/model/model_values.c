/*
 * model_values FOLDER [QUANTIZATION [dummy]]
 *
 * For each of a model's parts, a line with its label, rows, columns and the bytes that it takes,
 * and then its values as float32.
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/base/memory.h"
#include "worker/model/config.h"
#include "worker/model/reader.h"

/* It starts batches in the middle of words and of blocks. */
#define BATCH_ROWS 13

static void write_rows(struct model_form form, const struct model_rows *rows, uint32_t columns,
                       const uint16_t *group_of)
{
    size_t count = (size_t)rows->range.count * columns;
    float *values = memory_alloc(count, sizeof(*values));
    if (form.format.code == WEIGHT_PLAIN)
        element_convert(values, ELEMENT_F32, rows->values, rows->type, count);
    for (uint32_t i = 0; form.format.code != WEIGHT_PLAIN && i < count; i++)
        values[i] = weight_value(form.format, &rows->quantised, i / columns, i % columns,
                                 group_of[i % columns]);
    fwrite(values, sizeof(*values), count, stdout);
    free(values);
}

static bool write_part(struct model_reader *reader, const struct model_spec *spec,
                       struct model_place place, struct model_form form, struct error *error)
{
    struct model_shape shape = model_shape_of(spec, place);
    bool is_plain = form.format.code == WEIGHT_PLAIN;
    struct weight_shape held = {form.format, shape.rows, shape.columns, form.group_count, NULL};
    char label[MODEL_LABEL_SIZE];
    printf("%s %u %u %" PRIu64 "\n", model_place_label(place, label), shape.rows, shape.columns,
           is_plain ? (uint64_t)shape.rows * shape.columns * element_size(form.type)
                    : weight_shape_bytes(&held));
    uint16_t *group_of = memory_alloc(shape.columns, sizeof(*group_of));
    bool ok = is_plain || model_reader_groups(reader, place, group_of, error);
    for (uint32_t row = 0; ok && row < shape.rows; row += BATCH_ROWS) {
        struct model_range range = {row, MIN_OF(BATCH_ROWS, shape.rows - row)};
        struct model_rows rows;
        ok = model_reader_rows(reader, place, range, &rows, error);
        if (ok)
            write_rows(form, &rows, shape.columns, group_of);
    }
    free(group_of);
    return ok;
}

static bool write_parts(const struct model_sources *sources, const struct model_spec *spec,
                        struct error *error)
{
    struct model_reader *reader = model_reader_create(sources, spec);
    struct model_place place = {0};
    bool ok;
    do {
        ok = write_part(reader, spec, place, model_form_of(sources, spec, place), error);
    } while (ok && model_place_next(spec, &place));
    model_reader_destroy(reader);
    return ok;
}

int main(int argc, char **argv)
{
    if (argc < 2)
        return 2;
    struct model_spec spec;
    struct error error;
    struct model_format *format = NULL;
    struct model_sources *sources = NULL;
    enum element_type type;
    if (model_config_load(argv[1], &(struct model_overrides){0}, &spec, &error))
        format = model_format_load(argv[1], argv[2], &error);
    if (format)
        sources = argc > 3 ? model_sources_dummy(&spec, format, &error)
                           : model_sources_open(argv[1], &spec, format, &type, &error);
    bool ok = sources && write_parts(sources, &spec, &error);
    if (!ok)
        fprintf(stderr, "%s\n", error.message);
    model_sources_close(sources);
    model_format_free(format);
    return ok ? 0 : 3;
}
