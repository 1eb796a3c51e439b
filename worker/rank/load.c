/*
 * Reads one rank's slices of the weights onto its device.
 *
 * Matrices that feed heads or MLP units are cut by rows, and fused: query, key and value into one,
 * gate and up into another. The two that sum over heads or units are cut by columns, so each rank
 * gets a partial sum, and only rank 0 adds their bias.
 *
 * Rows are hashed in the buffer that the device gets them from. The digest therefore describes what
 * was loaded, whatever happens to the files meanwhile.
 */
#include "worker/rank/network.h"

#include <stdio.h>
#include <stdlib.h>

#include "common/base/memory.h"
#include "common/base/random.h"

#define STAGING_BYTES MIB
/* Small enough to stay in a core's cache while it is read, hashed and packed. */
#define BATCH_BYTES_PER_THREAD (256 * KIB)

struct loader {
    struct network *network;
    const struct model_sources *sources; /* NULL for dummy weights */
    struct rank_reading *reading;
    void *staging; /* STAGING_BYTES, and as many again for a tied matrix's copy */
    uint32_t layer;
    struct error *error;
};

/* The rank's rows of a matrix, and the same elements of its bias. */
struct slice {
    enum model_part part;
    enum model_part bias;
};

static struct model_range rows_of(const struct loader *loader, enum model_part part)
{
    return model_shard_rows(&loader->network->setup->model, &loader->network->shard, part);
}

static struct model_shape shape_of(const struct loader *loader, enum model_part part)
{
    return model_part_shape(&loader->network->setup->model, part);
}

/* Dummy matrices are all read from one block of small random numbers. */
static void fill_dummy_staging(struct loader *loader)
{
    enum element_type type = loader->network->setup->weight_type;
    for (size_t i = 0; i < STAGING_BYTES / element_size(type); i++) {
        float value = (float)(random_unit(random_at(0, i)) - 0.5) / 16;
        element_convert((char *)loader->staging + i * element_size(type), type, &value, ELEMENT_F32,
                        1);
    }
}

static struct model_tensor tensor_of(const struct loader *loader, enum model_part part)
{
    return model_sources_tensor(loader->sources, &loader->network->setup->model, part,
                                loader->layer);
}

static enum element_type stored_type(const struct loader *loader, enum model_part part)
{
    return loader->sources ? tensor_of(loader, part).type : loader->network->setup->weight_type;
}

static bool fail_reading(struct loader *loader)
{
    loader->reading->failed = true;
    return error_prefix(loader->error, "%s", loader->network->setup->folder);
}

static bool read_rows(struct loader *loader, enum model_part part, struct model_range range,
                      void *bytes)
{
    const struct network *network = loader->network;
    struct model_tensor tensor = tensor_of(loader, part);
    if (!model_tensor_read(&tensor, range.first, range.count, bytes, loader->error))
        return fail_reading(loader);
    model_digest_add(&loader->reading->digest, &network->setup->model, network->rank,
                     network->setup->rank_count,
                     &(struct model_rows){part, loader->layer, tensor.type, range, bytes});
    return true;
}

/* Compares the embedding's rows, which are staged, with those of its copy. */
static bool check_tied_copy(struct loader *loader, struct model_range range)
{
    struct model_tensor copy = tensor_of(loader, MODEL_OUTPUT_HEAD);
    size_t bytes = (size_t)range.count * copy.columns * element_size(copy.type);
    char *rows = (char *)loader->staging + STAGING_BYTES;
    return (model_tensor_read(&copy, range.first, range.count, rows, loader->error) &&
            (memcmp(rows, loader->staging, bytes) == 0 ||
             model_weights_refuse_tie(loader->error))) ||
           fail_reading(loader);
}

static uint32_t batch_rows(const struct loader *loader, size_t row_bytes)
{
    size_t wanted = MAX_OF(loader->network->setup->thread_count * BATCH_BYTES_PER_THREAD,
                           MODEL_SHARD_ALIGNMENT * row_bytes);
    size_t bytes = loader->sources ? MIN_OF(wanted, STAGING_BYTES) : STAGING_BYTES;
    uint32_t rows = (uint32_t)(bytes / row_bytes);
    /* Back ends pack whole panels fastest, and the digest hashes short rows in such blocks. */
    return rows > MODEL_SHARD_ALIGNMENT ? rows - rows % MODEL_SHARD_ALIGNMENT : rows;
}

static bool copy_rows(struct loader *loader, struct backend_matrix *matrix, uint32_t matrix_row,
                      enum model_part part, uint32_t first_column)
{
    const struct network *network = loader->network;
    enum element_type type = stored_type(loader, part);
    uint32_t stride = shape_of(loader, part).columns;
    size_t row_bytes = stride * element_size(type);
    if (row_bytes > STAGING_BYTES)
        return error_set(loader->error, "rows of %u weights are too long to load", stride);
    bool has_copy = part == MODEL_EMBEDDING && network->setup->model.tied_embeddings &&
                    loader->sources && model_sources_have_own_head(loader->sources);

    uint32_t batch = batch_rows(loader, row_bytes);
    struct model_range rows = rows_of(loader, part);
    for (uint32_t done = 0; done < rows.count;) {
        /* A dummy matrix repeats the staged rows, in the same way for every TP size. */
        uint32_t skipped = loader->sources ? 0 : (rows.first + done) % batch;
        struct model_range range = {rows.first + done, MIN_OF(batch - skipped, rows.count - done)};
        if ((loader->sources && !read_rows(loader, part, range, loader->staging)) ||
            (has_copy && !check_tied_copy(loader, range)))
            return false;
        const char *source =
            (const char *)loader->staging + skipped * row_bytes + first_column * element_size(type);
        if (!network->ops->matrix_write(network->backend, matrix, matrix_row + done, range.count,
                                        source, type, stride, loader->error))
            return false;
        done += range.count;
    }
    return true;
}

static uint32_t total_rows(const struct loader *loader, const struct slice *slices,
                           size_t slice_count)
{
    uint32_t rows = 0;
    for (size_t i = 0; i < slice_count; i++)
        rows += rows_of(loader, slices[i].part).count;
    return rows;
}

static bool load_matrix(struct loader *loader, const struct slice *slices, size_t slice_count,
                        struct model_range columns, struct backend_matrix **matrix)
{
    const struct network *network = loader->network;
    *matrix = network->ops->matrix_create(network->backend, total_rows(loader, slices, slice_count),
                                          columns.count, loader->error);
    if (!*matrix)
        return false;
    for (size_t i = 0; i < slice_count; i++) {
        if (!copy_rows(loader, *matrix, total_rows(loader, slices, i), slices[i].part,
                       columns.first))
            return false;
    }
    return true;
}

static bool read_elements(struct loader *loader, enum model_part part, struct model_range range,
                          float dummy_value, float *values)
{
    if (!loader->sources) {
        for (uint32_t i = 0; i < range.count; i++)
            values[i] = dummy_value;
        return true;
    }
    enum element_type type = stored_type(loader, part);
    size_t size = element_size(type);
    char *stored = memory_alloc(shape_of(loader, part).columns, size);
    bool ok = read_rows(loader, part, rows_of(loader, part), stored);
    element_convert(values, ELEMENT_F32, stored + range.first * size, type, range.count);
    free(stored);
    return ok;
}

/* Takes ownership of `values`. */
static bool upload(struct loader *loader, bool was_read, float *values, uint32_t count,
                   struct backend_constant **constant)
{
    const struct network *network = loader->network;
    *constant = was_read ? network->ops->constant_create(network->backend, values,
                                                         count * sizeof(float), loader->error)
                         : NULL;
    free(values);
    return *constant != NULL;
}

/* Leaves NULL if the model has no such norm. */
static bool load_norm(struct loader *loader, enum model_part part, struct backend_constant **norm)
{
    uint32_t count = shape_of(loader, part).columns;
    if (count == 0)
        return true;
    float *values = memory_alloc(count, sizeof(float));
    bool ok = read_elements(loader, part, (struct model_range){0, count}, 1, values);
    return upload(loader, ok, values, count, norm);
}

static bool load_linear(struct loader *loader, const struct slice *slices, size_t slice_count,
                        struct model_range columns, struct network_linear *linear)
{
    if (!load_matrix(loader, slices, slice_count, columns, &linear->weights))
        return false;
    if (shape_of(loader, slices[0].bias).columns == 0)
        return true;

    uint32_t count = total_rows(loader, slices, slice_count);
    float *values = memory_alloc(count, sizeof(float));
    bool ok = true;
    for (size_t i = 0; ok && i < slice_count; i++)
        ok = read_elements(loader, slices[i].bias, rows_of(loader, slices[i].part), 0,
                           values + total_rows(loader, slices, i));
    if (columns.first == 0)
        return upload(loader, ok, values, count, &linear->bias);
    /* It was read only for the digest, which expects every rank to read every vector. */
    free(values);
    return ok;
}

static bool load_layer(struct loader *loader, struct network_layer *layer)
{
    static const struct slice qkv[] = {{MODEL_QUERY, MODEL_QUERY_BIAS},
                                       {MODEL_KEY, MODEL_KEY_BIAS},
                                       {MODEL_VALUE, MODEL_VALUE_BIAS}};
    static const struct slice output = {MODEL_ATTENTION_OUTPUT, MODEL_ATTENTION_OUTPUT_BIAS};
    static const struct slice gate_up[] = {{MODEL_GATE, MODEL_GATE_BIAS},
                                           {MODEL_UP, MODEL_UP_BIAS}};
    static const struct slice down = {MODEL_DOWN, MODEL_DOWN_BIAS};
    struct model_range hidden = {0, loader->network->setup->model.hidden_size};
    struct model_range queries = rows_of(loader, MODEL_QUERY);
    struct model_range units = rows_of(loader, MODEL_GATE);

    struct backend_constant *query_norm = NULL;
    struct backend_constant *key_norm = NULL;
    bool ok = load_norm(loader, MODEL_ATTENTION_NORM, &layer->attention_norm) &&
              load_linear(loader, qkv, COUNT_OF(qkv), hidden, &layer->qkv) &&
              load_norm(loader, MODEL_QUERY_NORM, &query_norm) &&
              load_norm(loader, MODEL_KEY_NORM, &key_norm) &&
              load_linear(loader, &output, 1, queries, &layer->attention_output) &&
              load_norm(loader, MODEL_MLP_NORM, &layer->mlp_norm) &&
              load_linear(loader, gate_up, COUNT_OF(gate_up), hidden, &layer->gate_up) &&
              load_linear(loader, &down, 1, units, &layer->down);
    layer->attention.query_norm = query_norm;
    layer->attention.key_norm = key_norm;
    return ok;
}

static bool load_all(struct loader *loader)
{
    struct network *network = loader->network;
    const struct model_config *model = &network->setup->model;
    for (loader->layer = 0; loader->layer < model->layer_count; loader->layer++) {
        if (!load_layer(loader, &network->layers[loader->layer]))
            return false;
    }

    loader->layer = 0;
    struct model_range hidden = {0, model->hidden_size};
    const struct slice embedding = {.part = MODEL_EMBEDDING};
    const struct slice head = {.part = MODEL_OUTPUT_HEAD};
    if (!load_norm(loader, MODEL_FINAL_NORM, &network->final_norm) ||
        !load_matrix(loader, &embedding, 1, hidden, &network->embedding))
        return false;
    network->output_head = network->embedding;
    return model->tied_embeddings || load_matrix(loader, &head, 1, hidden, &network->output_head);
}

bool network_load_weights(struct network *network, const struct model_sources *sources,
                          struct rank_reading *reading, struct error *error)
{
    struct loader loader = {
        .network = network,
        .sources = network->setup->dummy_weights ? NULL : sources,
        .reading = reading,
        .staging = memory_alloc(2, STAGING_BYTES),
        .error = error,
    };
    if (!loader.sources)
        fill_dummy_staging(&loader);
    bool ok = load_all(&loader);
    free(loader.staging);

    const char *modified = model_sources_find_modified(sources);
    snprintf(reading->modified_file, sizeof(reading->modified_file), "%s",
             modified ? modified : "");
    return ok;
}
