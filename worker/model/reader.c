#include "worker/model/reader.h"

#include <stdlib.h>

#include "common/base/file.h"
#include "common/base/memory.h"
#include "common/base/random.h"

/* Dummy matrices repeat this many numbers. A prime, so that their rows differ. */
#define DUMMY_PERIOD 262139

struct room {
    char *bytes;
    size_t capacity;
};

struct model_reader {
    const struct model_sources *sources;
    const struct model_spec *spec;
    struct room rows;
    struct room stored;                   /* rows as the file has them */
    const struct model_source *in_stored; /* the transposed matrix that `stored` holds, or NULL */
    struct room dummy;
    size_t dummy_count;
};

static char *reserve(struct room *room, size_t bytes)
{
    room->bytes = memory_grow(room->bytes, &room->capacity, bytes, 1);
    return room->bytes;
}

struct model_form model_form_of(const struct model_sources *sources, const struct model_spec *spec,
                                struct model_place place)
{
    return (struct model_form){.type = sources ? model_sources_find(sources, place)->type
                                               : spec->stored_type};
}

struct model_reader *model_reader_create(const struct model_sources *sources,
                                         const struct model_spec *spec)
{
    struct model_reader *reader = memory_alloc(1, sizeof(*reader));
    reader->sources = sources;
    reader->spec = spec;
    return reader;
}

void model_reader_destroy(struct model_reader *reader)
{
    free(reader->rows.bytes);
    free(reader->stored.bytes);
    free(reader->dummy.bytes);
    free(reader);
}

bool model_reader_groups(struct model_reader *reader, struct model_place place, uint16_t *group_of,
                         struct error *error)
{
    (void)error;
    uint32_t size = model_form_of(reader->sources, reader->spec, place).group_size;
    uint32_t columns = model_shape_of(reader->spec, place).columns;
    for (uint32_t column = 0; column < columns; column++)
        group_of[column] = (uint16_t)(size ? column / size : 0);
    return true;
}

/* Small random numbers in matrices, ones in whatever scales, and zeros in biases. */
static const void *dummy_rows(struct model_reader *reader, struct model_place place,
                              struct model_range range, uint32_t columns)
{
    enum element_type type = reader->spec->stored_type;
    size_t size = element_size(type);
    size_t count = (size_t)range.count * columns;
    if (!model_part_is_matrix(place.part)) {
        float value = strstr(model_part_facts(place.part)->label, "bias") ? 0 : 1;
        char *values = reserve(&reader->rows, count * size);
        for (size_t i = 0; i < count; i++)
            element_convert(values + i * size, type, &value, ELEMENT_F32, 1);
        return values;
    }
    size_t first = (size_t)range.first * columns % DUMMY_PERIOD;
    char *values = reserve(&reader->dummy, (first + count) * size);
    for (size_t *i = &reader->dummy_count; *i < first + count; ++*i) {
        float value = (float)(random_unit(random_at(0, *i % DUMMY_PERIOD)) - 0.5) / 16;
        element_convert(values + *i * size, type, &value, ELEMENT_F32, 1);
    }
    return values + first * size;
}

static size_t stored_row(const struct model_source *source, uint32_t row)
{
    return source->first_row + (size_t)(row / source->run) * source->stride + row % source->run;
}

static bool read_bytes(const struct model_reader *reader, const struct model_source *source,
                       size_t start, size_t count, void *bytes, struct error *error)
{
    return file_read_at(reader->sources->fds[source->file],
                        reader->sources->files[source->file].name, source->offset + start, bytes,
                        count, error);
}

static bool read_transposed(struct model_reader *reader, const struct model_source *source,
                            struct model_range range, uint32_t columns, char *to,
                            struct error *error)
{
    size_t size = element_size(source->type);
    size_t bytes = (size_t)source->stored_rows * columns * size;
    if (reader->in_stored != source &&
        !read_bytes(reader, source, 0, bytes, reserve(&reader->stored, bytes), error))
        return false;
    reader->in_stored = source;
    for (size_t i = 0; i < range.count; i++) {
        const char *from = reader->stored.bytes + stored_row(source, range.first + i) * size;
        for (size_t column = 0; column < columns; column++)
            memcpy(to + (i * columns + column) * size, from + column * source->stored_rows * size,
                   size);
    }
    return true;
}

static bool read_plain(struct model_reader *reader, const struct model_source *source,
                       struct model_range range, uint32_t columns, char *to, struct error *error)
{
    if (source->transposed)
        return read_transposed(reader, source, range, columns, to, error);
    size_t row_bytes = columns * element_size(source->type);
    size_t first = stored_row(source, range.first);
    size_t span = stored_row(source, range.first + range.count - 1) + 1 - first;
    if (span == range.count)
        return read_bytes(reader, source, first * row_bytes, span * row_bytes, to, error);

    reader->in_stored = NULL;
    char *stored = reserve(&reader->stored, span * row_bytes);
    if (!read_bytes(reader, source, first * row_bytes, span * row_bytes, stored, error))
        return false;
    for (uint32_t i = 0; i < range.count; i++)
        memcpy(to + i * row_bytes,
               stored + (stored_row(source, range.first + i) - first) * row_bytes, row_bytes);
    return true;
}

/* Some checkpoints store a tied matrix twice. If the two differ, one would be ignored. */
static bool check_tied_copy(struct model_reader *reader, const struct model_source *embedding,
                            const struct model_rows *rows, struct error *error)
{
    const struct model_source *head =
        model_sources_find(reader->sources, (struct model_place){.part = MODEL_OUTPUT_HEAD});
    if (head->file == embedding->file && head->offset == embedding->offset)
        return true;
    if (head->type == embedding->type) {
        size_t row_bytes = reader->spec->hidden_size * element_size(head->type);
        size_t bytes = rows->range.count * row_bytes;
        reader->in_stored = NULL;
        char *copy = reserve(&reader->stored, bytes);
        if (!read_bytes(reader, head, rows->range.first * row_bytes, bytes, copy, error))
            return false;
        if (memcmp(copy, rows->values, bytes) == 0)
            return true;
    }
    return error_set(
        error, "%s differs from %s; set tie_word_embeddings to false in " MODEL_CONFIG_FILE,
        model_part_facts(MODEL_OUTPUT_HEAD)->label, model_part_facts(MODEL_EMBEDDING)->label);
}

bool model_reader_rows(struct model_reader *reader, struct model_place place,
                       struct model_range range, struct model_rows *rows, struct error *error)
{
    uint32_t columns = model_shape_of(reader->spec, place).columns;
    *rows = (struct model_rows){.range = range,
                                .type = model_form_of(reader->sources, reader->spec, place).type};
    if (!reader->sources) {
        rows->values = dummy_rows(reader, place, range, columns);
        return true;
    }
    const struct model_source *source = model_sources_find(reader->sources, place);
    char *values = reserve(&reader->rows, (size_t)range.count * columns * element_size(rows->type));
    rows->values = values;
    bool is_tied = place.part == MODEL_EMBEDDING && reader->spec->tied_embeddings;
    return read_plain(reader, source, range, columns, values, error) &&
           (!is_tied || check_tied_copy(reader, source, rows, error));
}
