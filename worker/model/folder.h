/* The files of a model folder, and what to say when they are not what they should be. */
#pragma once

#include "common/base/json.h"

#define MODEL_CONFIG_FILE "config.json"
#define MODEL_GENERATION_FILE "generation_config.json"
/* These two are sentence-transformers': for the model's input, and for the whole of its modules. */
#define MODEL_INPUT_FILE "sentence_bert_config.json"
#define MODEL_SENTENCE_FILE "config_sentence_transformers.json"
#define MODEL_WEIGHTS_FILE "model.safetensors"
#define MODEL_INDEX_FILE "model.safetensors.index.json"
#define MODEL_MAX_JSON_BYTES (32 * MIB)
#define MODEL_MAX_INDEX_BYTES (128 * MIB) /* quantised experts may be half a million tensors */
#define MODEL_MAX_SHARDS 1000

struct model_spec;

struct model_index {
    json_object *root;
    json_object *weight_map; /* tensor name to file name */
    const char *files[MODEL_MAX_SHARDS];
    size_t file_count;
    json_object *places; /* file name to its place in `files` */
};

bool model_folder_has(const char *folder, const char *name);
/* Parses a file that holds a JSON object. The caller releases it with json_object_put(). */
json_object *model_folder_read_json(const char *folder, const char *name, struct error *error);

/* If `name` holds weights in a form that Lockstep does not read, what to tell the user; or NULL. */
const char *model_foreign_weights(const char *name);
/* The same for the first such file in a folder. */
const char *model_folder_foreign_weights(const char *folder);

/*
 * Reads the index of a sharded model. Each of its `files` is listed once and lies directly in the
 * folder. Unless `spec` is NULL, its spare tensors are left out, and so is a file that holds no
 * others, such as a vision tower's. Call model_index_free() whatever the result.
 */
bool model_index_load(const char *folder, const struct model_spec *spec, struct model_index *index,
                      struct error *error);
/* Where in `files` a value of the weight_map is. */
size_t model_index_find(const struct model_index *index, const json_object *file);
void model_index_free(struct model_index *index);
