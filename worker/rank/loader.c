#include "worker/rank/loader.h"

#include <stdio.h>
#include <stdlib.h>

#include "common/base/memory.h"

#define MAX_BATCH_BYTES MIB
/* Small enough to stay in a core's cache while it is read, hashed and packed. */
#define BATCH_BYTES_PER_THREAD (256 * KIB)

static bool fail_reading(struct loader *loader)
{
    loader->failed = loader->reading->failed = true;
    return error_prefix(loader->error, "%s", loader->network->setup->folder);
}

static bool read_rows(struct loader *loader, struct model_place place, struct model_range range,
                      struct model_rows *rows)
{
    return !loader->failed &&
           (model_reader_rows(loader->reader, place, range, rows, loader->error) ||
            fail_reading(loader));
}

static void hash_whole(struct loader *loader, struct model_place place, const char *type,
                       const void *bytes, size_t length)
{
    if (loader->network->sources)
        model_digest_add_whole(&loader->reading->digest, loader->network->shard, place, type,
                               (struct str){bytes, length});
}

void loader_note(struct loader *loader, const char *name)
{
    loader->failed = loader->failed || !rehash_add(loader->network->rehash, name, loader->error);
}

static void note_parts(struct loader *loader, struct model_place first, uint32_t part_count)
{
    char label[MODEL_LABEL_SIZE];
    char name[REHASH_NAME_SIZE];
    snprintf(name, sizeof(name), "%s%s", model_place_label(first, label),
             part_count > 1 ? " or a tensor joined to it" : "");
    loader_note(loader, name);
}

/* Back ends pack whole panels fastest, and the digest hashes short rows in such blocks. */
static uint32_t batch_rows(const struct loader *loader, size_t row_bytes)
{
    size_t bytes =
        MIN_OF(loader->network->setup->thread_count * BATCH_BYTES_PER_THREAD, MAX_BATCH_BYTES);
    return MAX_OF((uint32_t)(bytes / row_bytes / MODEL_SHARD_ALIGNMENT), 1) * MODEL_SHARD_ALIGNMENT;
}

/* Gives the device the rank's columns of whole rows. */
static bool write_rows(struct loader *loader, struct backend_matrix *matrix, uint32_t matrix_row,
                       struct model_place place, const struct model_rows *rows)
{
    const struct network *network = loader->network;
    struct model_form form = model_form_of(network->sources, network->shard.spec, place);
    struct model_range columns = model_shard_columns(network->shard, place);
    if (network->sources)
        model_digest_add_rows(&loader->reading->digest, network->shard, place, form, rows);
    if (form.format.code == WEIGHT_PLAIN)
        return network->ops->matrix_write(
            network->backend, matrix, matrix_row, rows->range.count,
            (const char *)rows->values + columns.first * element_size(rows->type), rows->type,
            model_shape_of(network->shard.spec, place).columns, loader->error);

    uint32_t first_group = model_form_groups(form, columns).first;
    struct weight_rows own = rows->quantised;
    own.codes += columns.first;
    own.scales = (const char *)own.scales + first_group * weight_scale_size(form.format.scale);
    own.zeros = own.zeros ? own.zeros + first_group : NULL;
    return network->ops->quantised_write(network->backend, matrix, matrix_row, rows->range.count,
                                         &own, loader->error);
}

static void copy_part(struct loader *loader, struct backend_matrix *matrix, uint32_t matrix_row,
                      struct model_place place)
{
    const struct network *network = loader->network;
    const struct model_spec *spec = network->shard.spec;
    enum element_type type = model_form_of(network->sources, spec, place).type;
    uint32_t batch = batch_rows(loader, model_shape_of(spec, place).columns * element_size(type));
    struct model_range own = model_shard_rows(network->shard, place);
    for (uint32_t done = 0; !loader->failed && done < own.count; done += batch) {
        struct model_range range = {own.first + done, MIN_OF(batch, own.count - done)};
        struct model_rows rows;
        loader->failed = !read_rows(loader, place, range, &rows) ||
                         !write_rows(loader, matrix, matrix_row + done, place, &rows);
    }
}

static struct backend_matrix *create_quantised(struct loader *loader, struct model_place place,
                                               struct weight_shape shape)
{
    const struct network *network = loader->network;
    const struct model_spec *spec = network->shard.spec;
    uint32_t count = model_shape_of(spec, place).columns;
    uint16_t *group_of = memory_alloc(count, sizeof(*group_of));
    struct backend_matrix *matrix = NULL;
    if (model_reader_groups(loader->reader, place, group_of, loader->error) ||
        fail_reading(loader)) {
        hash_whole(loader, place, "groups", group_of, count * sizeof(*group_of));
        struct model_range columns = model_shard_columns(network->shard, place);
        struct model_form form = model_form_of(network->sources, spec, place);
        uint16_t first_group = (uint16_t)model_form_groups(form, columns).first;
        for (uint32_t i = 0; i < columns.count; i++)
            group_of[i] = group_of[columns.first + i] - first_group;
        shape.group_of = group_of;
        matrix = network->ops->quantised_create(network->backend, &shape, loader->error);
    }
    free(group_of);
    return matrix;
}

struct backend_matrix *loader_matrix(struct loader *loader, const struct network_product *product,
                                     uint32_t expert)
{
    if (loader->failed)
        return NULL;
    const struct network *network = loader->network;
    struct model_place place = {product->first.part, product->first.layer, expert};
    struct weight_shape shape = network_product_shape(network, product, expert);
    struct backend_matrix *matrix = shape.format.code == WEIGHT_PLAIN
                                        ? network->ops->matrix_create(network->backend, shape.rows,
                                                                      shape.columns, loader->error)
                                        : create_quantised(loader, place, shape);
    loader->failed = !matrix;
    for (uint32_t i = 0, row = 0; i < product->part_count; i++, place.part++) {
        copy_part(loader, matrix, row, place);
        row += model_shard_rows(network->shard, place).count;
    }
    place.part = product->first.part;
    note_parts(loader, place, product->part_count);
    return loader->failed ? NULL : matrix;
}

/* Every rank reads all of such a part, since the digest expects that. */
static void append_part(struct loader *loader, struct model_place place,
                        struct loader_numbers *numbers, size_t *capacity)
{
    struct model_shard shard = loader->network->shard;
    struct model_shape shape = model_shape_of(shard.spec, place);
    struct model_range own = model_shard_rows(shard, place);
    size_t count = (size_t)own.count * shape.columns;
    struct model_rows rows;
    if (!read_rows(loader, place, (struct model_range){0, shape.rows}, &rows))
        return;
    size_t row_bytes = shape.columns * element_size(rows.type);
    hash_whole(loader, place, element_name(rows.type), rows.values, shape.rows * row_bytes);
    numbers->values = memory_grow(numbers->values, capacity, numbers->count + count, sizeof(float));
    element_convert(numbers->values + numbers->count, ELEMENT_F32,
                    (const char *)rows.values + own.first * row_bytes, rows.type, count);
    numbers->count += count;
}

struct loader_numbers loader_read(struct loader *loader, struct model_place first,
                                  uint32_t part_count)
{
    const struct model_spec *spec = loader->network->shard.spec;
    struct loader_numbers numbers = {.first = first, .part_count = part_count};
    size_t capacity = 0;
    if (!model_has_part(spec, first.part, first.layer))
        return numbers;
    for (uint32_t expert = 0; expert < model_part_copies(spec, first.part); expert++) {
        for (uint32_t i = 0; i < part_count; i++)
            append_part(loader, (struct model_place){first.part + i, first.layer, expert}, &numbers,
                        &capacity);
    }
    return numbers;
}

const struct backend_constant *loader_upload(struct loader *loader, struct loader_numbers numbers)
{
    const struct network *network = loader->network;
    const struct backend_constant *constant = NULL;
    if (!loader->failed && numbers.count > 0) {
        constant = network->ops->constant_create(network->backend, numbers.values,
                                                 numbers.count * sizeof(float), loader->error);
        loader->failed = !constant;
        note_parts(loader, numbers.first,
                   numbers.part_count * model_part_copies(network->shard.spec, numbers.first.part));
    }
    free(numbers.values);
    return constant;
}
