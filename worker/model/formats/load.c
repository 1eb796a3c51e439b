/* Finds a checkpoint's format from its configs, and sets --quantization against it. */
#include <stdlib.h>

#include "common/base/memory.h"
#include "worker/model/formats/state.h"

#define SUPPORTED "fp8, fbgemm_fp8, awq, gptq, compressed-tensors, mxfp4 and modelopt"

static const struct method *const methods[] = {
    &method_modelopt,           &method_gptq,  &method_awq, &method_fp8,
    &method_compressed_tensors, &method_mxfp4,
};

static const struct model_format plain;
const struct model_format *const model_format_plain = &plain;

static const char *const targets[] = {
    [WEIGHT_FP8] = "fp8", [WEIGHT_INT8] = "int8", [WEIGHT_INT4] = "int4"};

static const struct method *find_method(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(methods); i++) {
        if (method_word_is_in(name, methods[i]->name) ||
            method_word_is_in(name, methods[i]->other_names))
            return methods[i];
    }
    return NULL;
}

/* `method` is the one that the config's file implies, or NULL. */
static void read_method(struct model_format *format, struct model_fields *fields,
                        const struct method *method)
{
    if (json_member(fields->object, "quant_algo"))
        method = &method_modelopt;
    const char *name = model_field_text(fields, "quant_method", method ? method->name : NULL);
    format->method = name ? find_method(name) : NULL;
    if (format->method)
        format->method->read(fields, &format->config);
    else if (name)
        model_fields_fail(fields, "quant_method",
                          "quant_method is \"%.60s\"; " SUPPORTED " are supported", name);
    else
        model_fields_fail(fields, NULL, "quant_method is missing");
}

static bool read_own_file(struct model_format *format, const char *folder,
                          const struct method *method, struct error *error)
{
    json_object *root = model_folder_read_json(folder, method->own_file, error);
    if (!root)
        return false;
    struct model_fields fields = {.object = root, .error = error};
    read_method(format, &fields, method);
    bool ok = !fields.failed || model_fields_locate(&fields, folder, method->own_file);
    json_object_put(root);
    return ok;
}

/* Tools write both files. Nothing in GPTQ's tensors would show which is right about the zeros. */
static bool check_own_file(const struct model_format *format, const char *folder,
                           struct error *error)
{
    if (format->method != &method_gptq || !model_folder_has(folder, method_gptq.own_file))
        return true;
    struct model_format *other = memory_alloc(1, sizeof(*other));
    bool ok = read_own_file(other, folder, &method_gptq, error) &&
              (other->config.zeros_are_less_one == format->config.zeros_are_less_one ||
               error_set(error, "%s: " MODEL_CONFIG_FILE " and %s differ in checkpoint_format",
                         folder, method_gptq.own_file));
    model_format_free(other);
    return ok;
}

/* Reads the section of an object of config.json. False if it has none, or an empty one. */
static bool read_section(struct model_format *format, struct model_fields *fields)
{
    static const char *const keys[] = {"quantization_config", "compression_config"};
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        struct model_fields section = model_fields_enter(fields, keys[i]);
        if (!section.object || json_object_object_length(section.object) == 0)
            continue;
        read_method(format, &section, NULL);
        model_fields_leave(fields, keys[i], &section);
        return true;
    }
    return false;
}

static bool read_configs(struct model_format *format, const char *folder, const json_object *root,
                         struct error *error)
{
    struct model_fields file = {.object = root, .error = error};
    if (!json_member(json_member(root, "quantization_config"), "quant_method"))
        method_refuse_field(&file, "quantization", "MLX's quantised weights are");
    bool has_section = read_section(format, &file);
    if (!has_section) {
        struct model_fields text = model_fields_enter(&file, "text_config");
        has_section = read_section(format, &text);
        model_fields_leave(&file, "text_config", &text);
    }
    if (file.failed)
        return model_fields_locate(&file, folder, MODEL_CONFIG_FILE);
    if (has_section)
        return check_own_file(format, folder, error);
    for (size_t i = 0; i < COUNT_OF(methods); i++) {
        if (methods[i]->own_file && model_folder_has(folder, methods[i]->own_file))
            return read_own_file(format, folder, methods[i], error);
    }
    return true;
}

static enum weight_code target_of(const char *quantization)
{
    for (enum weight_code code = WEIGHT_FP8; code < COUNT_OF(targets); code++) {
        if (method_word_is_in(quantization, targets[code]))
            return code;
    }
    return WEIGHT_PLAIN;
}

static bool is_unset(const char *quantization)
{
    return !quantization || !quantization[0] || method_word_is_in(quantization, "none null {} []");
}

/* vLLM's name for a kernel that takes either of two formats. */
static bool names_method(const char *quantization, const struct method *method)
{
    return find_method(quantization) == method ||
           (method_word_is_in(quantization, "moe_wna16") &&
            (method == &method_awq || method == &method_gptq));
}

bool model_format_check_flag(const char *quantization, struct error *error)
{
    return is_unset(quantization) || target_of(quantization) || find_method(quantization) ||
           names_method(quantization, &method_gptq) ||
           error_set(
               error,
               "--quantization %.60s is not supported: fp8, int8 and int4 quantise a model as "
               "it loads, and a checkpoint in one of " SUPPORTED " needs no flag",
               quantization);
}

static bool is_quantised(const struct model_format *format)
{
    const struct schemes *schemes = &format->config.schemes;
    return format->method && schemes->count > (schemes_have(schemes, WEIGHT_PLAIN) ? 1 : 0);
}

static bool apply_flag(struct model_format *format, const char *quantization, struct error *error)
{
    if (is_unset(quantization))
        return true;
    enum weight_code target = target_of(quantization);
    if (is_quantised(format))
        return names_method(quantization, format->method) ||
               (target && schemes_have(&format->config.schemes, target)) ||
               error_set(error,
                         "--quantization is %s, but the checkpoint is already quantised otherwise, "
                         "as %s; leave the flag out, or use the original model",
                         quantization, format->method->name);
    format->target = target;
    return target || (format->method && names_method(quantization, format->method)) ||
           error_set(error,
                     "--quantization %s names a checkpoint's format, and this one is not "
                     "quantised; fp8, int8 and int4 quantise it as it loads",
                     quantization);
}

struct model_format *model_format_load(const char *folder, const char *quantization,
                                       struct error *error)
{
    if (!model_format_check_flag(quantization, error))
        return NULL;
    json_object *root = model_folder_read_json(folder, MODEL_CONFIG_FILE, error);
    struct model_format *format = memory_alloc(1, sizeof(*format));
    bool ok = root && read_configs(format, folder, root, error) &&
              apply_flag(format, quantization, error);
    json_object_put(root);
    if (ok)
        return format;
    model_format_free(format);
    return NULL;
}

void model_format_free(struct model_format *format)
{
    if (format)
        schemes_free(&format->config.schemes);
    free(format);
}

bool model_format_check(const char *folder, const char *quantization, struct error *error)
{
    struct model_format *format = model_format_load(folder, quantization, error);
    bool ok = format != NULL;
    model_format_free(format);
    return ok;
}

const char *model_format_name(const struct model_format *format)
{
    return is_quantised(format) ? format->method->name : targets[format->target];
}

enum weight_code model_format_target(const struct model_format *format)
{
    return format->target;
}
