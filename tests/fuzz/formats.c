/*
 * A quantised checkpoint, in four parts: config.json, the format's own file, the tensors, and bytes
 * that fill each tensor over and over. The own file's first line is its name. Each line of the
 * tensors is a name, a dtype and the extents. The model has an embedding, a norm and a head.
 */
#include <math.h>
#include <stdlib.h>

#include "common/base/memory.h"
#include "tests/fuzz/support/fuzz.h"
#include "worker/model/reader.h"

#define ROWS 10
#define COLUMNS 40
#define MAX_TENSOR_BYTES 4096

static void write_own_file(struct str part)
{
    static const char *const names[] = {MODEL_FORMAT_FILES};
    struct str name = str_split(&part, '\n');
    for (size_t i = 0; i < COUNT_OF(names); i++)
        fuzz_write_file(names[i], str_is(name, names[i]) ? part : STR(""));
}

static void add_tensor(struct buffer *header, struct buffer *data, struct str line, struct str fill)
{
    buffer_append_byte(header, ',');
    json_write_string(header, str_split(&line, ' '));
    struct str dtype = str_split(&line, ' ');
    buffer_format(header, ":{\"dtype\":");
    json_write_string(header, dtype);
    buffer_format(header, ",\"shape\":[1");
    size_t bytes = str_ends_with(dtype, STR("32")) ? 4 : str_ends_with(dtype, STR("16")) ? 2 : 1;
    while (line.length > 0) {
        char *digits = memory_copy(line.data, line.length);
        size_t extent = strtoul(digits, NULL, 10) % MAX_TENSOR_BYTES;
        free(digits);
        str_split(&line, ' ');
        buffer_format(header, ",%zu", extent);
        bytes = MIN_OF(bytes * extent, MAX_TENSOR_BYTES);
    }
    buffer_format(header, "],\"data_offsets\":[%zu,%zu]}", data->length, data->length + bytes);
    fill = fill.length > 0 ? fill : STR("\0");
    for (size_t i = 0; i < bytes; i++)
        buffer_append_byte(data, fill.data[i % fill.length]);
}

static void write_weights(struct str tensors, struct str fill)
{
    struct buffer header = {0};
    struct buffer data = {0};
    buffer_format(&header, "{\"__metadata__\":{}");
    add_tensor(&header, &data, STR("model.embed_tokens.weight BF16 10 40"), fill);
    add_tensor(&header, &data, STR("model.norm.weight BF16 40"), fill);
    while (tensors.length > 0)
        add_tensor(&header, &data, str_split(&tensors, '\n'), fill);
    buffer_append_byte(&header, '}');

    struct buffer file = {0};
    uint64_t length = header.length;
    buffer_append(&file, (struct str){(const char *)&length, sizeof(length)});
    buffer_append(&file, buffer_str(&header));
    buffer_append(&file, buffer_str(&data));
    fuzz_write_file(MODEL_WEIGHTS_FILE, buffer_str(&file));
    buffer_free(&file);
    buffer_free(&header);
    buffer_free(&data);
}

/* What back ends take for granted. */
static void check_rows(struct model_form form, const struct model_rows *rows,
                       const uint16_t group_of[COLUMNS])
{
    const struct weight_rows *held = &rows->quantised;
    uint32_t bits = weight_code_bits(form.format.code);
    assert(!held->zeros == !form.format.has_zeros);
    assert(!held->row_scales == !form.format.has_row_scales);
    for (size_t row = 0; row < rows->range.count; row++) {
        for (uint32_t column = 0; column < COLUMNS; column++) {
            uint8_t code = held->codes[row * held->code_stride + column];
            size_t group = row * held->group_stride + group_of[column];
            assert(group_of[column] < form.group_count);
            assert(form.group_size == 0 || group_of[column] == column / form.group_size);
            assert(code >> bits == 0 && isfinite(weight_code_value(form.format.code, code)));
            assert(isfinite(weight_scale_value(form.format.scale, held->scales, group)));
            assert(!held->zeros || held->zeros[group] >> bits == 0);
            assert(!held->row_scales || isfinite(held->row_scales[row]));
        }
    }
}

/* Takes the sources. A refusal must be of the tensors' values, and not of reading them. */
static void read_head(struct model_sources *sources, const struct model_spec *spec,
                      struct error *error)
{
    if (!sources) {
        fuzz_check_error(error);
        return;
    }
    const struct model_place head = {.part = MODEL_OUTPUT_HEAD};
    struct model_form form = model_form_of(sources, spec, head);
    struct model_reader *reader = model_reader_create(sources, spec);
    uint16_t group_of[COLUMNS];
    struct model_rows rows;
    if (form.format.code != WEIGHT_PLAIN) {
        if (model_reader_groups(reader, head, group_of, error) &&
            model_reader_rows(reader, head, (struct model_range){3, ROWS - 3}, &rows, error))
            check_rows(form, &rows, group_of);
        else
            assert(sources->files.count > 0 && !strstr(error->message, "ends early"));
    }
    model_reader_destroy(reader);
    model_sources_close(sources);
}

void fuzz_one(struct str input)
{
    static const struct model_spec spec = {.vocab_size = ROWS, .hidden_size = COLUMNS};
    fuzz_write_file(MODEL_CONFIG_FILE, fuzz_take_part(&input));
    write_own_file(fuzz_take_part(&input));
    struct error error = {0};
    struct model_format *format = model_format_load(fuzz_folder(), NULL, &error);
    if (!format) {
        fuzz_check_error(&error);
        return;
    }
    struct str tensors = fuzz_take_part(&input);
    write_weights(tensors, input);
    enum element_type type;
    read_head(model_sources_open(fuzz_folder(), &spec, format, &type, &error), &spec, &error);
    read_head(model_sources_dummy(&spec, format, &error), &spec, &error);
    model_format_free(format);
}
