#include "worker/model/modules.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/base/file.h"
#include "common/base/memory.h"
#include "worker/model/fields.h"

#define POOLED "sentence_embedding"

/* Libraries move their classes between modules. */
static const char *class_in(const char *path, struct str package)
{
    return str_starts_with(str_from(path), package) ? strrchr(path, '.') + 1 : path;
}

const char *model_torch_class(const char *path)
{
    return class_in(path, STR("torch."));
}

static enum model_module_kind kind_of(const char *type)
{
    static const char *const classes[] = {
        [MODULE_TRANSFORMER] = "Transformer",
        [MODULE_POOLING] = "Pooling",
        [MODULE_DENSE] = "Dense",
        [MODULE_NORMALIZE] = "Normalize",
        [MODULE_DROPOUT] = "Dropout",
    };
    for (size_t kind = MODULE_TRANSFORMER; kind < COUNT_OF(classes); kind++) {
        if (!strcmp(class_in(type, STR("sentence_transformers.")), classes[kind]))
            return (enum model_module_kind)kind;
    }
    return MODULE_OTHER;
}

static bool is_folder_name(const char *path)
{
    for (const char *at = path; *at; at++) {
        if (!isalnum((unsigned char)*at) && !strchr("_-.", *at))
            return false;
    }
    return path[0] != '.' && strlen(path) < MODEL_MODULE_SIZE;
}

static bool read_list(const json_object *list, struct model_modules *modules, struct error *error)
{
    if (json_count(list) == 0 || json_count(list) > MODEL_MAX_MODULES)
        return error_set(error, "it must be a list of 1 to %d modules", MODEL_MAX_MODULES);
    for (size_t i = 0; i < json_count(list); i++) {
        struct model_fields entry = {.object = json_object_array_get_idx(list, i), .error = error};
        const char *type = model_field_text(&entry, "type", "");
        const char *path = model_field_text(&entry, "path", "");
        if (!type[0])
            model_fields_fail(&entry, "type", "type is missing");
        if (!is_folder_name(path))
            model_fields_fail(&entry, "path",
                              "path \"%.60s\" is not the plain name of a folder in the model's",
                              path);
        if (entry.failed)
            return error_prefix(error, "module %zu", i);
        struct model_module *module = &modules->items[modules->count++];
        module->kind = kind_of(type);
        snprintf(module->type, sizeof(module->type), "%s", type);
        snprintf(module->path, sizeof(module->path), "%s", path);
    }
    return true;
}

bool model_modules_list(const char *folder, struct model_modules *modules, struct error *error)
{
    modules->count = 0;
    if (!model_folder_has(folder, MODEL_MODULES_FILE))
        return true;
    char *path = memory_format("%s/" MODEL_MODULES_FILE, folder);
    struct buffer text = {0};
    bool ok = file_read_text(path, MODEL_MAX_JSON_BYTES, &text, error);
    json_object *list = ok ? json_parse(buffer_str(&text), error) : NULL;
    ok = ok && ((list && read_list(list, modules, error)) || error_prefix(error, "%s", path));
    json_object_put(list);
    buffer_free(&text);
    free(path);
    return ok;
}

bool model_modules_has(const struct model_modules *modules, enum model_module_kind kind)
{
    for (size_t i = 0; i < modules->count; i++) {
        if (modules->items[i].kind == kind)
            return true;
    }
    return false;
}

#define UNSUPPORTED_MODE (-1)

static const struct {
    const char *name;
    const char *flag; /* its older spelling */
    int pooling;
} modes[] = {
    {"mean", "pooling_mode_mean_tokens", MODEL_POOL_MEAN},
    {"cls", "pooling_mode_cls_token", MODEL_POOL_FIRST},
    {"lasttoken", "pooling_mode_lasttoken", MODEL_POOL_LAST},
    {"max", "pooling_mode_max_tokens", MODEL_POOL_MAX},
    {"mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens", MODEL_POOL_SUM_OVER_ROOT},
    {"weightedmean", "pooling_mode_weightedmean_tokens", UNSUPPORTED_MODE},
};

static const char *read_mode_name(struct model_fields *config)
{
    const json_object *mode = json_member(config->object, "pooling_mode");
    size_t count = json_count(mode);
    if (count == 1)
        mode = json_object_array_get_idx(mode, 0);
    const char *name = mode ? json_to_str(mode).data : modes[0].name;
    for (size_t i = 0; !mode && i < COUNT_OF(modes); i++) {
        if (model_field_flag(config, modes[i].flag, false)) {
            name = modes[i].name;
            count++;
        }
    }
    if (count > 1)
        model_fields_fail(config, "pooling_mode",
                          "it joins %zu modes of pooling, and only one is supported", count);
    return name ? name : model_value_text(mode);
}

static enum model_pooling read_mode(struct model_fields *config)
{
    const char *name = read_mode_name(config);
    for (size_t i = 0; i < COUNT_OF(modes); i++) {
        if (!strcmp(name, modes[i].name) && modes[i].pooling != UNSUPPORTED_MODE)
            return (enum model_pooling)modes[i].pooling;
    }
    model_fields_fail(config, "pooling_mode",
                      "pooling by %.60s is not supported, only by cls, mean, max, lasttoken and "
                      "mean_sqrt_len_tokens",
                      name);
    return MODEL_POOL_MEAN;
}

static void read_dense(struct model_fields *config, const char *path, struct model_output *output)
{
    model_field_expect(config, "module_input_name", POOLED, NULL);
    model_field_expect(config, "module_output_name", POOLED, "scores");
    model_field_expect_flag(config, "use_residual", false);
    uint32_t inputs = model_field_size(config, "in_features", MODEL_MAX_HIDDEN_SIZE);
    if (inputs != output->width)
        model_fields_fail(config, "in_features", "in_features is %u, but it gets %u values", inputs,
                          output->width);
    struct model_dense *dense = &output->denses[output->dense_count++];
    output->width = dense->width = model_field_size(config, "out_features", MODEL_MAX_HIDDEN_SIZE);
    dense->bias = model_field_flag(config, "bias", true);
    snprintf(dense->module, sizeof(dense->module), "%s", path);

    const char *name = model_torch_class(model_field_text(config, "activation_function", "Tanh"));
    dense->is_activated = strcmp(name, "Identity") != 0;
    dense->activation = strcmp(name, "GELU") ? PLAIN_TANH : PLAIN_GELU;
    if (dense->is_activated && dense->activation == PLAIN_TANH && strcmp(name, "Tanh") != 0)
        model_fields_fail(
            config, "activation_function",
            "activation_function %.80s is not supported, only Identity, Tanh and GELU", name);
}

static bool read_module(const char *folder, const struct model_module *module, bool keeps_pooling,
                        struct model_output *output, struct error *error)
{
    char name[MODEL_MODULE_SIZE + sizeof(MODEL_CONFIG_FILE)];
    snprintf(name, sizeof(name), "%s/" MODEL_CONFIG_FILE, module->path);
    json_object *object = model_folder_read_json(folder, name, error);
    if (!object)
        return false;
    struct model_fields config = {.object = object, .error = error};
    if (module->kind == MODULE_DENSE) {
        read_dense(&config, module->path, output);
    } else {
        output->skips_prompt = !model_field_flag(&config, "include_prompt", true);
        if (!keeps_pooling)
            output->pooling = read_mode(&config);
    }
    json_object_put(object);
    return !config.failed || model_fields_locate(&config, folder, name);
}

/* The model, a Pooling, any Dense, and at the end perhaps Normalize. */
static bool check_order(const struct model_modules *modules, struct error *error)
{
    enum model_module_kind last = MODULE_OTHER;
    const char *last_path = "";
    size_t denses = 0;
    for (const struct model_module *at = modules->items; at < modules->items + modules->count;
         at++) {
        if (at->kind == MODULE_DROPOUT)
            continue;
        if (at->kind == MODULE_OTHER)
            return error_set(error,
                             "the module %s is not supported, only Transformer, Pooling, Dense "
                             "and Normalize",
                             at->type);
        if (at->kind != last + 1 &&
            (last < MODULE_POOLING || at->kind < MAX_OF(last, MODULE_DENSE)))
            return error_set(error,
                             "%s is out of order; the supported order is Transformer, Pooling, "
                             "Dense, Normalize",
                             at->type);
        if (at->kind == MODULE_TRANSFORMER && at->path[0])
            return error_set(error, "the model must be in the folder itself, and not in %s",
                             at->path);
        bool has_files = at->kind == MODULE_POOLING || at->kind == MODULE_DENSE;
        if (has_files && (!at->path[0] || !strcmp(at->path, last_path)))
            return error_set(error, "%s has no path of its own", at->type);
        if (at->kind == MODULE_DENSE && ++denses > MODEL_MAX_DENSES)
            return error_set(error, "more than %d Dense modules are not supported",
                             MODEL_MAX_DENSES);
        last = at->kind;
        last_path = at->path;
    }
    return true;
}

bool model_modules_apply(const char *folder, const struct model_modules *modules,
                         bool keeps_pooling, struct model_spec *spec, struct error *error)
{
    if (!check_order(modules, error))
        return error_prefix(error, "%s/" MODEL_MODULES_FILE, folder);
    if (!model_modules_has(modules, MODULE_POOLING))
        return true;
    spec->output.is_guessed = false;
    spec->output.normalises = model_modules_has(modules, MODULE_NORMALIZE);
    for (size_t i = 0; i < modules->count; i++) {
        const struct model_module *module = &modules->items[i];
        if ((module->kind == MODULE_POOLING || module->kind == MODULE_DENSE) &&
            !read_module(folder, module, keeps_pooling, &spec->output, error))
            return false;
    }
    return true;
}
