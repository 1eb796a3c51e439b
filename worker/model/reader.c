#include "worker/model/reader.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "common/base/memory.h"
#include "kernels/cpu/pool.h"
#include "worker/model/dummy.h"
#include "worker/model/quantise.h"

/* Quantising a weight takes about as long as this many multiply-adds of a product. */
#define QUANTISING_COST 32

struct model_reader {
    struct progress_record pool_progress; /* which nobody watches */
    const struct model_sources *sources;
    const struct model_spec *spec;
    struct unpacker unpacker;
    struct unpacker copy_unpacker; /* for a tied matrix that is stored twice */
    struct dummy dummy;

    /* For --quantization. */
    uint32_t thread_count;
    struct cpu_pool *pool;
    struct unpack_room floats, codes, scales;
};

static bool is_dummy(const struct model_sources *sources)
{
    return !sources || sources->files.count == 0;
}

struct model_form model_form_of(const struct model_sources *sources, const struct model_spec *spec,
                                struct model_place place)
{
    if (!sources)
        return (struct model_form){.type = spec->stored_type};
    const struct model_stored *stored = &model_sources_find(sources, place)->stored;
    enum weight_code target = model_sources_target(sources, spec, place);
    if (target == WEIGHT_PLAIN)
        return (struct model_form){stored->format, stored->type, model_stored_group_count(stored),
                                   stored->is_scattered ? 0 : stored->group_size};
    uint32_t size = quantise_group_size(target, stored->columns);
    return (struct model_form){quantise_format(target), stored->type,
                               DIVIDE_UP(stored->columns, size), size};
}

struct model_reader *model_reader_create(const struct model_sources *sources,
                                         const struct model_spec *spec)
{
    struct model_reader *reader =
        memory_alloc_aligned(sizeof(*reader), _Alignof(struct model_reader));
    reader->sources = sources;
    reader->spec = spec;
    reader->unpacker.files = reader->copy_unpacker.files = sources ? &sources->files : NULL;
    reader->thread_count = 1;
    return reader;
}

void model_reader_use_threads(struct model_reader *reader, uint32_t count)
{
    reader->thread_count = count;
}

void model_reader_destroy(struct model_reader *reader)
{
    if (reader->pool)
        cpu_pool_free(reader->pool);
    unpacker_free(&reader->unpacker);
    unpacker_free(&reader->copy_unpacker);
    dummy_free(&reader->dummy);
    free(reader->floats.bytes);
    free(reader->codes.bytes);
    free(reader->scales.bytes);
    free(reader);
}

static bool name_the_part(const struct model_reader *reader, struct model_place place,
                          struct error *error)
{
    struct model_name name = model_sources_name(reader->sources, reader->spec, place);
    return error_prefix(error, "%s", name.text);
}

bool model_reader_groups(struct model_reader *reader, struct model_place place, uint16_t *group_of,
                         struct error *error)
{
    struct model_stored stored = model_sources_find(reader->sources, place)->stored;
    if (model_sources_target(reader->sources, reader->spec, place) != WEIGHT_PLAIN) {
        struct model_form form = model_form_of(reader->sources, reader->spec, place);
        stored.format = form.format;
        stored.group_size = form.group_size;
    }
    return unpack_groups(&reader->unpacker, &stored, group_of, error) ||
           name_the_part(reader, place, error);
}

static bool read_stored(struct unpacker *unpacker, const struct model_stored *stored,
                        struct model_rows *rows, struct error *error)
{
    struct model_range range = rows->range;
    if (stored->format.code != WEIGHT_PLAIN)
        return unpack_quantised(unpacker, stored, range.first, range.count, &rows->quantised,
                                error);
    rows->values = unpack_plain(unpacker, stored, range.first, range.count, error);
    return rows->values != NULL;
}

/* Some checkpoints store a tied matrix twice. If the two differ, one would be ignored. */
static bool check_tied_copy(struct model_reader *reader, const struct model_stored *embedding,
                            const struct model_rows *rows, struct error *error)
{
    const struct model_place head_place = {.part = MODEL_OUTPUT_HEAD};
    const struct model_stored *head = &model_sources_find(reader->sources, head_place)->stored;
    if (head->values.file == embedding->values.file &&
        head->values.offset == embedding->values.offset)
        return true;
    if (rows->values && head->format.code == WEIGHT_PLAIN && head->type == embedding->type) {
        const void *copy =
            unpack_plain(&reader->copy_unpacker, head, rows->range.first, rows->range.count, error);
        if (!copy)
            return false;
        size_t bytes = (size_t)rows->range.count * head->columns * element_size(head->type);
        if (memcmp(copy, rows->values, bytes) == 0)
            return true;
    }
    struct model_name names[] = {
        model_sources_name(reader->sources, reader->spec, head_place),
        model_sources_name(reader->sources, reader->spec, (struct model_place){0})};
    return error_set(error,
                     "%s differs from %s; set tie_word_embeddings to false in " MODEL_CONFIG_FILE,
                     names[0].text, names[1].text);
}

struct quantising {
    struct model_form form;
    size_t columns;
    const char *values;
    float *floats; /* a row for each thread */
    uint8_t *codes;
    uint8_t *scales;
    _Atomic bool *failed;
};

static void quantise_one_row(const void *context, uint32_t row, uint32_t thread)
{
    const struct quantising *job = context;
    struct model_form form = job->form;
    float *floats = job->floats + thread * job->columns;
    element_convert(floats, ELEMENT_F32, job->values + row * job->columns * element_size(form.type),
                    form.type, job->columns);
    size_t scale_bytes = form.group_count * weight_scale_size(form.format.scale);
    if (!quantise_row(form.format.code, floats, (uint32_t)job->columns,
                      job->codes + row * job->columns, job->scales + row * scale_bytes))
        *job->failed = true;
}

static bool quantise_rows(struct model_reader *reader, struct model_form form, size_t columns,
                          struct model_rows *rows, struct error *error)
{
    if (!reader->pool)
        reader->pool = cpu_pool_create(reader->thread_count, &reader->pool_progress, error);
    if (!reader->pool)
        return false;
    size_t count = rows->range.count;
    _Atomic bool failed = false;
    struct quantising job = {
        .form = form,
        .columns = columns,
        .values = rows->values,
        .floats = unpack_room_take(&reader->floats, reader->thread_count * columns * sizeof(float)),
        .codes = unpack_room_take(&reader->codes, count * columns),
        .scales = unpack_room_take(&reader->scales,
                                   count * form.group_count * weight_scale_size(form.format.scale)),
        .failed = &failed,
    };
    cpu_pool_run(reader->pool, (struct cpu_job){quantise_one_row, &job, rows->range.count,
                                                columns * QUANTISING_COST});
    rows->values = NULL;
    rows->quantised = (struct weight_rows){.codes = job.codes,
                                           .code_stride = columns,
                                           .scales = job.scales,
                                           .group_stride = form.group_count};
    return !failed || error_set(error, "a weight is not finite, and so cannot be quantised");
}

bool model_reader_rows(struct model_reader *reader, struct model_place place,
                       struct model_range range, struct model_rows *rows, struct error *error)
{
    struct model_form form = model_form_of(reader->sources, reader->spec, place);
    *rows = (struct model_rows){.range = range, .type = form.type};
    if (is_dummy(reader->sources)) {
        dummy_rows(&reader->dummy, place.part, form, model_shape_of(reader->spec, place).columns,
                   rows);
        return true;
    }
    const struct model_stored *stored = &model_sources_find(reader->sources, place)->stored;
    if (!read_stored(&reader->unpacker, stored, rows, error) ||
        (model_sources_target(reader->sources, reader->spec, place) != WEIGHT_PLAIN &&
         !quantise_rows(reader, form, stored->columns, rows, error)))
        return name_the_part(reader, place, error);
    bool is_tied = place.part == MODEL_EMBEDDING && reader->spec->tied_embeddings;
    return !is_tied || check_tied_copy(reader, stored, rows, error);
}
