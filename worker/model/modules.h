/*
 * The modules that sentence-transformers runs after a model, which modules.json lists. Each has a
 * folder, with its config.json and any weights.
 */
#pragma once

#include "worker/model/folder.h"
#include "worker/model/spec.h"

#define MODEL_MODULES_FILE "modules.json"
#define MODEL_MAX_MODULES 16

/* Up to MODULE_NORMALIZE, in the order in which they run. */
enum model_module_kind {
    MODULE_OTHER,
    MODULE_TRANSFORMER,
    MODULE_POOLING,
    MODULE_DENSE,
    MODULE_NORMALIZE,
    MODULE_DROPOUT,
};

struct model_module {
    enum model_module_kind kind;
    char type[96];                /* for messages */
    char path[MODEL_MODULE_SIZE]; /* a folder directly inside the model's, or empty for that */
};

struct model_modules {
    struct model_module items[MODEL_MAX_MODULES];
    size_t count;
};

/* Reads only the list. A folder without the file has no modules. */
bool model_modules_list(const char *folder, struct model_modules *modules, struct error *error);
bool model_modules_has(const struct model_modules *modules, enum model_module_kind kind);
/*
 * Reads each module's config into the output of `spec`, which has no head if one of them pools. A
 * module that Lockstep lacks is refused by name. With `keeps_pooling`, the pooling mode is not
 * looked at.
 */
bool model_modules_apply(const char *folder, const struct model_modules *modules,
                         bool keeps_pooling, struct model_spec *spec, struct error *error);
/* The name of a Python class of PyTorch, without its modules; otherwise all of `path`. */
const char *model_torch_class(const char *path);
