#include "worker/model/weights.h"

#include <stdio.h>
#include <stdlib.h>

#include "common/base/memory.h"
#include "worker/model/spec.h"

struct model_weights {
    char *folder;
    const struct model_preview *preview;
    struct model_index index; /* empty for a single file */
    struct model_files *files;
    struct model_safetensors headers[MODEL_MAX_SHARDS];
    size_t header_count;
    struct model_tensor *tensors; /* sorted by name */
    size_t tensor_count;
    size_t tensor_capacity;
    json_object *module_names; /* an array that owns the names of the modules' tensors */
};

static int compare_names(const void *left, const void *right)
{
    return strcmp(((const struct model_tensor *)left)->name,
                  ((const struct model_tensor *)right)->name);
}

static bool add_tensor(struct model_weights *weights, const struct model_safetensors *file,
                       const char *name, struct error *error)
{
    weights->tensors = memory_grow(weights->tensors, &weights->tensor_capacity,
                                   weights->tensor_count + 1, sizeof(*weights->tensors));
    return model_safetensors_tensor(file, name, &weights->tensors[weights->tensor_count++], error);
}

static bool open_file(struct model_weights *weights, const char *name, struct error *error)
{
    return model_safetensors_open(&weights->headers[weights->header_count++], weights->files,
                                  weights->folder, weights->preview, name, error);
}

static bool open_single(struct model_weights *weights, struct error *error)
{
    if (!open_file(weights, MODEL_WEIGHTS_FILE, error))
        return false;
    json_object_object_foreach (weights->headers[0].header, name, description) {
        (void)description;
        if (!add_tensor(weights, &weights->headers[0], name, error))
            return false;
    }
    return true;
}

static bool open_sharded(struct model_weights *weights, const struct model_spec *spec,
                         struct error *error)
{
    struct model_index *index = &weights->index;
    if (!model_index_load(weights->folder, spec, index, error))
        return false;
    for (size_t i = 0; i < index->file_count; i++) {
        if (!weights->preview && !model_folder_has(weights->folder, index->files[i]))
            return error_set(error,
                             "%s lacks %s, one of the %zu shards that its index lists; "
                             "download or copy it again",
                             weights->folder, index->files[i], index->file_count);
        if (!open_file(weights, index->files[i], error))
            return false;
    }
    json_object_object_foreach (index->weight_map, name, file_name) {
        size_t file = model_index_find(index, file_name);
        if (!add_tensor(weights, &weights->headers[file], name, error))
            return false;
    }
    return true;
}

static bool open_files(struct model_weights *weights, const struct model_spec *spec,
                       struct error *error)
{
    if (weights->preview)
        return weights->preview->is_sharded ? open_sharded(weights, spec, error)
                                            : open_single(weights, error);
    /* In transformers' order. */
    if (model_folder_has(weights->folder, MODEL_WEIGHTS_FILE))
        return open_single(weights, error);
    if (model_folder_has(weights->folder, MODEL_INDEX_FILE))
        return open_sharded(weights, spec, error);
    const char *advice = model_folder_foreign_weights(weights->folder);
    return error_set(error, "%s has neither " MODEL_WEIGHTS_FILE " nor " MODEL_INDEX_FILE "%s%s",
                     weights->folder, advice ? ": " : "", advice ? advice : "");
}

/* Its tensors are named MODULE/NAME. */
static bool open_module(struct model_weights *weights, const char *module, struct error *error)
{
    char file[MODEL_MODULE_SIZE + sizeof(MODEL_WEIGHTS_FILE)];
    snprintf(file, sizeof(file), "%s/" MODEL_WEIGHTS_FILE, module);
    if (!weights->preview && !model_folder_has(weights->folder, file))
        return error_set(error,
                         "%s lacks %s; if that module has PyTorch .bin weights, load the model "
                         "with sentence-transformers and call save() to get safetensors",
                         weights->folder, file);
    if (weights->header_count == MODEL_MAX_SHARDS)
        return error_set(error, "%s has more than %d files of weights", weights->folder,
                         MODEL_MAX_SHARDS);
    if (!open_file(weights, file, error))
        return false;
    const struct model_safetensors *opened = &weights->headers[weights->header_count - 1];
    json_object_object_foreach (opened->header, name, description) {
        (void)description;
        if (!add_tensor(weights, opened, name, error))
            return false;
        char *text = memory_format("%s/%s", module, name);
        json_object *kept = json_object_new_string(text);
        free(text);
        json_object_array_add(weights->module_names, kept);
        weights->tensors[weights->tensor_count - 1].name = json_object_get_string(kept);
    }
    return true;
}

static bool open_modules(struct model_weights *weights, const struct model_spec *spec,
                         struct error *error)
{
    weights->module_names = json_object_new_array();
    for (uint32_t i = 0; spec && !model_has_classifier(spec) && i < spec->output.dense_count; i++) {
        if (!open_module(weights, spec->output.denses[i].module, error))
            return false;
    }
    return true;
}

struct model_weights *model_weights_open(const char *folder, const struct model_preview *preview,
                                         const struct model_spec *spec, struct model_files *files,
                                         struct error *error)
{
    struct model_weights *weights = memory_alloc(1, sizeof(*weights));
    weights->folder = memory_format("%s", folder);
    weights->preview = preview;
    weights->files = files;
    if (open_files(weights, spec, error) && open_modules(weights, spec, error)) {
        if (weights->tensors) {
            qsort(weights->tensors, weights->tensor_count, sizeof(*weights->tensors),
                  compare_names);
            return weights;
        }
        error_set(error, "the safetensors in %s hold no weights", folder);
    }
    model_weights_free(weights);
    return NULL;
}

void model_weights_free(struct model_weights *weights)
{
    if (!weights)
        return;
    for (size_t i = 0; i < weights->header_count; i++)
        model_safetensors_free(&weights->headers[i]);
    model_index_free(&weights->index);
    json_object_put(weights->module_names);
    free(weights->tensors);
    free(weights->folder);
    free(weights);
}

const struct model_tensor *model_weights_list(const struct model_weights *weights, size_t *count)
{
    *count = weights->tensor_count;
    return weights->tensors;
}

struct model_tensor *model_weights_find(struct model_weights *weights, const char *name)
{
    struct model_tensor key = {.name = name};
    return bsearch(&key, weights->tensors, weights->tensor_count, sizeof(key), compare_names);
}

bool model_weights_is_zero(const struct model_weights *weights, const struct model_tensor *tensor,
                           bool *is_zero, struct error *error)
{
    static const char zeros[16 * KIB];
    char bytes[sizeof(zeros)];
    *is_zero = true;
    for (uint64_t done = 0; *is_zero && done < tensor->bytes; done += sizeof(bytes)) {
        size_t length = MIN_OF(sizeof(bytes), tensor->bytes - done);
        if (!model_files_read(weights->files, tensor->file, tensor->offset + done, bytes, length,
                              error))
            return false;
        *is_zero = memcmp(bytes, zeros, length) == 0;
    }
    return true;
}
