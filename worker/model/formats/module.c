#include "worker/model/formats/module.h"

#include <assert.h>
#include <stdio.h>

#define SUFFIXED_NAME_SIZE (MODEL_NAME_SIZE + 32)

void module_fail(struct module *module, const char *format, ...)
{
    if (module->failed)
        return;
    struct buffer message = {0};
    va_list arguments;
    va_start(arguments, format);
    buffer_format_list(&message, format, arguments);
    va_end(arguments);
    error_set(module->error, "%s", buffer_str(&message).data);
    buffer_free(&message);
    module->failed = true;
}

void module_name(const struct module *module, char name[MODEL_NAME_SIZE])
{
    struct str text = str_from(module->name->text);
    if (str_ends_with(text, STR(".weight")))
        text.length -= STR(".weight").length;
    snprintf(name, MODEL_NAME_SIZE, "%.*s", STR_ARG(text));
}

static const char *suffixed(const struct module *module, const char *suffix,
                            char name[SUFFIXED_NAME_SIZE])
{
    char own[MODEL_NAME_SIZE];
    module_name(module, own);
    snprintf(name, SUFFIXED_NAME_SIZE, "%s%s", suffix[0] == '.' ? own : module->name->text, suffix);
    return name;
}

struct model_tensor *module_find(const struct module *module, const char *suffix)
{
    char name[SUFFIXED_NAME_SIZE];
    return model_weights_find(module->weights, suffixed(module, suffix, name));
}

bool module_has_type(const struct module *module, const char *suffix, unsigned types)
{
    const struct model_tensor *tensor = module_find(module, suffix);
    return tensor && (types & TYPE_BIT(tensor->type));
}

static void keep(struct module *module, struct model_tensor *tensor)
{
    assert(module->taken_count < MODULE_MAX_TENSORS);
    module->taken[module->taken_count++] = tensor;
}

/* Such as "4 by 96 by 64", without the dimensions of 1. */
static void write_shape(struct buffer *text, const uint32_t *extents, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (extents[i] != 1)
            buffer_format(text, "%s%u", text->length > 0 ? " by " : "", extents[i]);
    }
    if (text->length == 0)
        buffer_format(text, "1");
}

static void check_shape(struct module *module, const struct model_tensor *tensor,
                        struct module_need need)
{
    uint32_t chunk = need.chunk ? need.chunk : 1;
    const uint32_t extents[] = {module->expert_count, need.transposed ? need.width : need.lines,
                                need.transposed ? need.lines : need.width / chunk, chunk};
    struct buffer stored = {0};
    struct buffer needed = {0};
    write_shape(&stored, tensor->extents, tensor->dimension_count);
    write_shape(&needed, extents, COUNT_OF(extents));
    if (!str_equal(buffer_str(&stored), buffer_str(&needed)))
        module_fail(module, "%s is %s, but " MODEL_CONFIG_FILE " makes it %s", tensor->name,
                    buffer_str(&stored).data, buffer_str(&needed).data);
    buffer_free(&stored);
    buffer_free(&needed);
}

static void check_type(struct module *module, const struct model_tensor *tensor, unsigned types)
{
    if (types & TYPE_BIT(tensor->type))
        return;
    struct buffer names = {0};
    for (enum tensor_type type = 0; type < TENSOR_TYPE_COUNT; type++) {
        if (types & TYPE_BIT(type))
            buffer_format(&names, "%s%s", names.length > 0 ? " or " : "", tensor_type_name(type));
    }
    module_fail(module, "%s has dtype %.30s, but " MODEL_CONFIG_FILE " makes it %s", tensor->name,
                tensor->dtype, buffer_str(&names).data);
    buffer_free(&names);
}

struct model_array module_take(struct module *module, struct module_need need)
{
    struct model_tensor *tensor = module_find(module, need.suffix);
    char name[SUFFIXED_NAME_SIZE];
    if (!tensor) {
        module_fail(module, "the weights lack %s, which " MODEL_CONFIG_FILE " calls for",
                    suffixed(module, need.suffix, name));
        return (struct model_array){0};
    }
    check_type(module, tensor, need.types);
    check_shape(module, tensor, need);
    if (module->failed)
        return (struct model_array){0};
    keep(module, tensor);
    return (struct model_array){
        .offset = tensor->offset + module->expert * (tensor->bytes / module->expert_count),
        .file = tensor->file,
        .lines = need.lines,
        .width = need.width,
        .element_size = (uint8_t)tensor_type_size(tensor->type),
        .packing = (uint8_t)need.packing,
        .transposed = need.transposed,
    };
}

uint32_t module_block_count(const struct module *module)
{
    return DIVIDE_UP(module->rows, module->stored.block_rows);
}

uint32_t module_words(const struct module *module, uint32_t count)
{
    return DIVIDE_UP(count, 32 / weight_code_bits(module->stored.format.code));
}

void module_take_scales(struct module *module, const char *suffix, unsigned types, bool transposed)
{
    static const enum weight_scale scales[TENSOR_TYPE_COUNT] = {
        [TENSOR_F32] = WEIGHT_SCALE_F32,      [TENSOR_BF16] = WEIGHT_SCALE_BF16,
        [TENSOR_F16] = WEIGHT_SCALE_F16,      [TENSOR_F8_E4M3] = WEIGHT_SCALE_E4M3,
        [TENSOR_F8_E8M0] = WEIGHT_SCALE_E8M0, [TENSOR_U8] = WEIGHT_SCALE_E8M0,
    };
    struct model_stored *stored = &module->stored;
    types |= types & TYPE_BIT(TENSOR_F8_E8M0) ? TYPE_BIT(TENSOR_U8) : 0;
    stored->scales = module_take(
        module, (struct module_need){suffix, types, module_block_count(module),
                                     model_stored_group_count(stored), .transposed = transposed});
    if (!module->failed)
        stored->format.scale = scales[module_find(module, suffix)->type];
}

void module_take_groups(struct module *module, const char *suffix, bool is_ordered)
{
    module->stored.is_scattered = is_ordered && model_stored_group_count(&module->stored) > 1;
    if (module->stored.is_scattered || module_find(module, suffix))
        module->stored.groups =
            module_take(module, (struct module_need){suffix, TYPE_BIT(TENSOR_I32), 1,
                                                     .width = module->columns});
}

void module_take_factor(struct module *module, const char *suffix, bool divides)
{
    module->stored.factor =
        module_take(module, (struct module_need){suffix, TYPE_BIT(TENSOR_F32), 1, .width = 1});
    module->stored.factor_divides = divides;
}

void module_pass_zeros(struct module *module, const char *suffix)
{
    struct model_tensor *tensor = module_find(module, suffix);
    if (!tensor || tensor->is_used || module->failed)
        return;
    bool is_zero = false;
    module->failed = !model_weights_is_zero(module->weights, tensor, &is_zero, module->error);
    if (!is_zero)
        module_fail(module, "%s is not all zeros, though " MODEL_CONFIG_FILE " has no use for it",
                    tensor->name);
    keep(module, tensor);
}

void module_pass(struct module *module, const char *suffix)
{
    struct model_tensor *tensor = module_find(module, suffix);
    if (tensor)
        keep(module, tensor);
}
