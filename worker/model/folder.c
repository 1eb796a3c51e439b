#include "worker/model/folder.h"

#include <dirent.h>
#include <stdlib.h>

#include "common/base/file.h"
#include "common/base/memory.h"
#include "worker/model/names.h"

bool model_folder_has(const char *folder, const char *name)
{
    char *path = memory_format("%s/%s", folder, name);
    bool exists = file_exists(path);
    free(path);
    return exists;
}

json_object *model_folder_read_json(const char *folder, const char *name, struct error *error)
{
    char *path = memory_format("%s/%s", folder, name);
    json_object *object = json_parse_file(path, MODEL_MAX_JSON_BYTES, error);
    free(path);
    return object;
}

const char *model_foreign_weights(const char *name)
{
    static const struct {
        const char *prefix;
        const char *suffix;
        const char *advice;
    } kinds[] = {
        {"", ".gguf", "it holds GGUF files, which are not supported; use the original model"},
        {"pytorch_model", ".bin",
         "it holds PyTorch .bin weights; load them with transformers and call save_pretrained() "
         "to get safetensors"},
        {"consolidated", "",
         "it holds consolidated weights in the vendor's own layout; use the model's transformers "
         "version"},
        {"adapter_model", "", "it holds a PEFT adapter; merge that into its base model first"},
    };
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        if (str_starts_with(str_from(name), str_from(kinds[i].prefix)) &&
            str_ends_with(str_from(name), str_from(kinds[i].suffix)))
            return kinds[i].advice;
    }
    return NULL;
}

const char *model_folder_foreign_weights(const char *folder)
{
    DIR *listing = opendir(folder);
    if (!listing)
        return NULL;
    const char *advice = NULL;
    for (struct dirent *entry; !advice && (entry = readdir(listing));)
        advice = model_foreign_weights(entry->d_name);
    closedir(listing);
    return advice;
}

static bool is_shard_name(struct str name)
{
    for (size_t i = 0; i < name.length; i++) {
        if (name.data[i] == '/' || (uint8_t)name.data[i] < ' ')
            return false;
    }
    return str_ends_with(name, STR(".safetensors"));
}

static bool add_shard(struct model_index *index, const char *tensor, struct str name,
                      struct error *error)
{
    if (!is_shard_name(name))
        return error_set(error,
                         "%.100s is placed in \"%.*s\", which is not a .safetensors file "
                         "directly inside the folder",
                         tensor, STR_ARG(str_take(name, 100)));
    if (json_member(index->places, name.data))
        return true;
    if (index->file_count == MODEL_MAX_SHARDS)
        return error_set(error, "it names more than %d files", MODEL_MAX_SHARDS);
    json_object_object_add(index->places, name.data, json_object_new_uint64(index->file_count));
    index->files[index->file_count++] = name.data;
    return true;
}

bool model_index_load(const char *folder, const struct model_spec *spec, struct model_index *index,
                      struct error *error)
{
    index->file_count = 0;
    index->places = json_object_new_object();
    char *path = memory_format("%s/" MODEL_INDEX_FILE, folder);
    index->root = json_parse_file(path, MODEL_MAX_INDEX_BYTES, error);
    free(path);
    if (!index->root)
        return false;
    json_object_object_get_ex(index->root, "weight_map", &index->weight_map);
    if (!json_object_is_type(index->weight_map, json_type_object) ||
        json_object_object_length(index->weight_map) == 0)
        return error_set(error, "%s/" MODEL_INDEX_FILE " has no weight_map", folder);
    json_object_object_foreach (index->weight_map, tensor, file) {
        if (spec && model_name_is_spare(spec, tensor))
            json_object_object_del(index->weight_map, tensor);
        else if (!add_shard(index, tensor, json_to_str(file), error))
            return error_prefix(error, "%s/" MODEL_INDEX_FILE, folder);
    }
    return true;
}

size_t model_index_find(const struct model_index *index, const json_object *file)
{
    return json_object_get_uint64(json_member(index->places, json_to_str(file).data));
}

void model_index_free(struct model_index *index)
{
    json_object_put(index->root);
    json_object_put(index->places);
    index->root = index->places = NULL;
}
