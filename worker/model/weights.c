#include "worker/model/weights.h"

#include <assert.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/base/file.h"
#include "common/base/memory.h"
#include "worker/model/folder.h"
#include "worker/model/parts.h"
#include "worker/model/safetensors.h"

#define SAMPLE_BYTES (4 * KIB)

struct model_weights {
    char *folder;
    struct model_index index; /* empty for a single file */
    struct model_safetensors files[MODEL_MAX_SHARDS];
    size_t file_count;
    struct model_tensor *tensors; /* sorted by name */
    size_t tensor_count;
    size_t tensor_capacity;
};

static int compare_names(const void *left, const void *right)
{
    return strcmp(((const struct model_tensor *)left)->name,
                  ((const struct model_tensor *)right)->name);
}

static bool add_tensor(struct model_weights *weights, const struct model_safetensors *file,
                       const char *name, struct error *error)
{
    /* Older checkpoints store these, which follow from the config. */
    if (str_ends_with(str_from(name), STR(".rotary_emb.inv_freq")))
        return true;
    weights->tensors = memory_grow(weights->tensors, &weights->tensor_capacity,
                                   weights->tensor_count + 1, sizeof(*weights->tensors));
    return model_safetensors_tensor(file, name, &weights->tensors[weights->tensor_count++], error);
}

static bool open_file(struct model_weights *weights, const char *name, struct error *error)
{
    return model_safetensors_open(&weights->files[weights->file_count++], weights->folder, name,
                                  error);
}

static bool open_single(struct model_weights *weights, struct error *error)
{
    if (!open_file(weights, MODEL_WEIGHTS_FILE, error))
        return false;
    json_object_object_foreach (weights->files[0].header, name, description) {
        (void)description;
        if (!add_tensor(weights, &weights->files[0], name, error))
            return false;
    }
    return true;
}

static bool open_sharded(struct model_weights *weights, struct error *error)
{
    struct model_index *index = &weights->index;
    if (!model_index_load(weights->folder, index, error))
        return false;
    for (size_t i = 0; i < index->file_count; i++) {
        if (!model_folder_has(weights->folder, index->files[i]))
            return error_set(error,
                             "%s lacks %s, one of the %zu shards that its index lists; "
                             "download or copy it again",
                             weights->folder, index->files[i], index->file_count);
        if (!open_file(weights, index->files[i], error))
            return false;
    }
    json_object_object_foreach (index->weight_map, name, file_name) {
        size_t file = 0;
        while (!str_is(json_to_str(file_name), index->files[file]))
            file++;
        if (!add_tensor(weights, &weights->files[file], name, error))
            return false;
    }
    return true;
}

static bool open_files(struct model_weights *weights, struct error *error)
{
    /* In transformers' order. */
    if (model_folder_has(weights->folder, MODEL_WEIGHTS_FILE))
        return open_single(weights, error);
    if (model_folder_has(weights->folder, MODEL_INDEX_FILE))
        return open_sharded(weights, error);
    const char *advice = model_folder_foreign_weights(weights->folder);
    return error_set(error, "%s has neither " MODEL_WEIGHTS_FILE " nor " MODEL_INDEX_FILE "%s%s",
                     weights->folder, advice ? ": " : "", advice ? advice : "");
}

struct model_weights *model_weights_open(const char *folder, struct error *error)
{
    struct model_weights *weights = memory_alloc(1, sizeof(*weights));
    weights->folder = memory_format("%s", folder);
    if (open_files(weights, error)) {
        if (weights->tensors) {
            qsort(weights->tensors, weights->tensor_count, sizeof(*weights->tensors),
                  compare_names);
            return weights;
        }
        error_set(error, "the safetensors in %s hold no weights", folder);
    }
    model_weights_close(weights);
    return NULL;
}

void model_weights_close(struct model_weights *weights)
{
    if (!weights)
        return;
    for (size_t i = 0; i < weights->file_count; i++)
        model_safetensors_close(&weights->files[i]);
    model_index_free(&weights->index);
    free(weights->tensors);
    free(weights->folder);
    free(weights);
}

void model_weights_close_file(struct model_weights *weights, const struct model_tensor *tensor)
{
    for (size_t i = 0; i < weights->file_count; i++) {
        if (weights->files[i].fd == tensor->fd) {
            close(tensor->fd);
            weights->files[i].fd = -1;
        }
    }
}

static const struct model_tensor *find_stored(const struct model_weights *weights,
                                              enum model_part part, uint32_t layer)
{
    char name[MODEL_PART_NAME_SIZE];
    struct model_tensor key = {.name = model_part_name(part, layer, name)};
    return bsearch(&key, weights->tensors, weights->tensor_count, sizeof(key), compare_names);
}

const struct model_tensor *model_weights_find(const struct model_weights *weights,
                                              enum model_part part, uint32_t layer)
{
    const struct model_tensor *tensor = find_stored(weights, part, layer);
    /* A tied matrix is saved under either of its names. */
    if (!tensor && part == MODEL_OUTPUT_HEAD)
        return find_stored(weights, MODEL_EMBEDDING, 0);
    if (!tensor && part == MODEL_EMBEDDING)
        return find_stored(weights, MODEL_OUTPUT_HEAD, 0);
    return tensor;
}

bool model_tensor_read(const struct model_tensor *tensor, uint32_t first_row, uint32_t row_count,
                       void *destination, struct error *error)
{
    assert((uint64_t)first_row + row_count <= tensor->rows);
    size_t row_bytes = tensor->columns * element_size(tensor->type);
    return file_read_at(tensor->fd, tensor->path, tensor->offset + first_row * row_bytes,
                        destination, row_count * row_bytes, error);
}

static bool check_part(const struct model_weights *weights, const struct model_config *config,
                       enum model_part part, uint32_t layer, bool *used, struct error *error)
{
    struct model_shape shape = model_part_shape(config, part);
    if (shape.rows == 0)
        return true;
    const struct model_tensor *tensor = config->tied_embeddings
                                            ? model_weights_find(weights, part, layer)
                                            : find_stored(weights, part, layer);
    char name[MODEL_PART_NAME_SIZE];
    if (!tensor)
        return error_set(error, "the weights lack %s%s", model_part_name(part, layer, name),
                         part == MODEL_OUTPUT_HEAD ? ", and " MODEL_CONFIG_FILE
                                                     " does not set tie_word_embeddings"
                                                   : ", which " MODEL_CONFIG_FILE " calls for");
    if (tensor->rows != shape.rows || tensor->columns != shape.columns)
        return error_set(error, "%s is %u by %u, but " MODEL_CONFIG_FILE " makes it %u by %u",
                         tensor->name, tensor->rows, tensor->columns, shape.rows, shape.columns);
    used[tensor - weights->tensors] = true;
    return true;
}

static bool check_parts(const struct model_weights *weights, const struct model_config *config,
                        bool *used, struct error *error)
{
    for (enum model_part part = 0; part < MODEL_PART_COUNT; part++) {
        for (uint32_t layer = 0; layer < model_part_copies(config, part); layer++) {
            if (!check_part(weights, config, part, layer, used, error))
                return false;
        }
    }
    for (size_t i = 0; i < weights->tensor_count; i++) {
        if (!used[i])
            return error_set(error,
                             "the weights hold %.100s, which the %s in " MODEL_CONFIG_FILE
                             " has no use for; without it the answers would be wrong",
                             weights->tensors[i].name, config->architecture);
    }
    return true;
}

bool model_weights_refuse_tie(struct error *error)
{
    char head[MODEL_PART_NAME_SIZE];
    char embedding[MODEL_PART_NAME_SIZE];
    return error_set(error,
                     "%s differs from %s; set tie_word_embeddings to false in " MODEL_CONFIG_FILE,
                     model_part_name(MODEL_OUTPUT_HEAD, 0, head),
                     model_part_name(MODEL_EMBEDDING, 0, embedding));
}

/* Compares only the starts of the two, which have one shape. Ranks compare the rest. */
static bool check_tie(const struct model_weights *weights, struct error *error)
{
    const struct model_tensor *embedding = find_stored(weights, MODEL_EMBEDDING, 0);
    const struct model_tensor *head = find_stored(weights, MODEL_OUTPUT_HEAD, 0);
    if (!embedding || !head)
        return true;
    if (embedding->type != head->type)
        return model_weights_refuse_tie(error);
    char starts[2][SAMPLE_BYTES];
    size_t length =
        MIN_OF((uint64_t)head->rows * head->columns * element_size(head->type), SAMPLE_BYTES);
    return file_read_at(embedding->fd, embedding->path, embedding->offset, starts[0], length,
                        error) &&
           file_read_at(head->fd, head->path, head->offset, starts[1], length, error) &&
           (memcmp(starts[0], starts[1], length) == 0 || model_weights_refuse_tie(error));
}

static enum element_type matrix_type(const struct model_weights *weights)
{
    enum element_type type = model_weights_find(weights, MODEL_EMBEDDING, 0)->type;
    for (size_t i = 0; i < weights->tensor_count; i++) {
        if (weights->tensors[i].rows > 1 && weights->tensors[i].type != type)
            return ELEMENT_F32;
    }
    return type;
}

bool model_weights_check(const struct model_weights *weights, const struct model_config *config,
                         enum element_type *type, struct error *error)
{
    bool *used = memory_alloc(weights->tensor_count, sizeof(*used));
    bool ok = check_parts(weights, config, used, error) &&
              (!config->tied_embeddings || check_tie(weights, error));
    free(used);
    if (!ok)
        return error_prefix(error, "%s", weights->folder);
    *type = matrix_type(weights);
    return true;
}
