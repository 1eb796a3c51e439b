/*
 * compressed-tensors, which LLM Compressor writes. Each of its config_groups gives a scheme to some
 * targets: a class of modules, a module, or a pattern after "re:". Codes are one to a byte in
 * `weight`, or packed along the rows in `weight_packed`.
 */
#include "worker/model/formats/methods.h"

#define PACKINGS                                                                                   \
    "float-quantized int-quantized naive-quantized pack-quantized nvfp4-pack-quantized "           \
    "mxfp4-pack-quantized mxfp8-quantized mixed-precision"

/* Of two targets that match a module, the kind that comes first here counts. */
enum target_kind {
    TARGET_MODULE,
    TARGET_PATTERN,
    TARGET_CLASS,
    TARGET_KIND_COUNT
};

static enum target_kind kind_of(const char *target)
{
    if (str_starts_with(str_from(target), STR("re:")))
        return TARGET_PATTERN;
    return target[0] >= 'A' && target[0] <= 'Z' ? TARGET_CLASS : TARGET_MODULE;
}

static void add_target(struct model_fields *fields, struct method_config *config,
                       const char *target, struct scheme scheme)
{
    enum target_kind kind = kind_of(target);
    if (kind == TARGET_MODULE)
        method_add_rule(fields, config, SCHEME_BY_NAME, target, scheme);
    else if (kind == TARGET_PATTERN)
        method_add_rule(fields, config, SCHEME_BY_REGEX, target + strlen("re:"), scheme);
    else if (scheme.format.code != WEIGHT_PLAIN && strcmp(target, "Linear") == 0)
        method_set_usual(fields, config, scheme);
    else if (!fields->failed) /* a checkpoint does not say which modules have a class */
        fields->failed = !schemes_add(&config->schemes, scheme, fields->error);
}

static void check_packing(struct model_fields *fields, const char *fallback)
{
    const char *packing = model_field_text(fields, "format", fallback);
    if (!method_word_is_in(packing, PACKINGS))
        model_fields_fail(fields, "format", "format is \"%.60s\"; these are supported: " PACKINGS,
                          packing);
}

static enum weight_code read_code(struct model_fields *weights)
{
    const char *type = model_field_text(weights, "type", "int");
    uint32_t bits = model_field_count(weights, "num_bits", 8, 1, 64);
    if (!method_word_is_in(type, "int float") || (bits != 4 && bits != 8))
        model_fields_fail(weights, NULL,
                          "type %.30s with %u bits is not supported; int and float "
                          "are, with 4 or 8",
                          type, bits);
    if (method_word_is_in(type, "int"))
        return bits == 4 ? WEIGHT_INT4 : WEIGHT_INT8;
    return bits == 4 ? WEIGHT_FP4 : WEIGHT_FP8;
}

static void read_strategy(struct model_fields *weights, struct scheme *scheme)
{
    scheme->group_size = method_field_group_size(weights, "group_size", -1);
    const char *implied = scheme->group_size                           ? "group"
                          : json_member(weights->object, "group_size") ? "channel"
                                                                       : "tensor";
    const char *strategy = model_field_text(weights, "strategy", implied);
    bool is_grouped = method_word_is_in(strategy, "group tensor_group");
    scheme->block_rows = !method_word_is_in(strategy, "tensor");
    scheme->format.has_row_scales = method_word_is_in(strategy, "tensor_group");
    if (!is_grouped && !method_word_is_in(strategy, "tensor channel block"))
        model_fields_fail(weights, NULL, "strategy \"%.60s\" is not supported for weights",
                          strategy);
    else if (is_grouped != (scheme->group_size > 0))
        model_fields_fail(weights, NULL, "group_size does not go with strategy \"%s\"", strategy);
    else if (method_word_is_in(strategy, "block") &&
             !method_field_block(weights, "block_structure", scheme))
        model_fields_fail(weights, NULL, "block_structure is missing");
}

static struct scheme read_scheme(struct model_fields *weights)
{
    struct scheme scheme = {.format = {.code = read_code(weights), .scale = WEIGHT_SCALE_BF16}};
    read_strategy(weights, &scheme);
    method_refuse_field(weights, "dynamic", "weights without stored scales are");
    scheme.format.has_zeros = !model_field_flag(weights, "symmetric", true);
    if (scheme.format.code == WEIGHT_FP4 || scheme.format.code == WEIGHT_FP8) {
        if (scheme.format.has_zeros)
            model_fields_fail(weights, NULL, "float weights with zero points are not supported");
        const char *type = model_field_text(weights, "scale_dtype", "");
        if (scheme.format.has_row_scales)
            scheme.format.scale = WEIGHT_SCALE_E4M3;
        else if (scheme.format.code == WEIGHT_FP4 || method_word_is_in(type, "torch.uint8 uint8"))
            scheme.format.scale = WEIGHT_SCALE_E8M0;
    }
    const json_object *order = json_member(weights->object, "actorder");
    scheme.is_ordered =
        order && method_word_is_in(model_value_text(order), "true \"group\" \"dynamic\"");
    return scheme;
}

static void read_group(struct model_fields *group, struct method_config *config,
                       const char *packing, enum target_kind kind)
{
    struct model_fields weights = model_fields_enter(group, "weights");
    if (!weights.object) /* only activations are quantised */
        return;
    struct scheme scheme = read_scheme(&weights);
    model_fields_leave(group, "weights", &weights);
    check_packing(group, packing);
    const json_object *targets = method_field_names(group, "targets");
    if (json_count(targets) == 0)
        model_fields_fail(group, NULL, "it has no targets");
    for (size_t i = 0; i < json_count(targets); i++) {
        if (kind_of(method_name_at(targets, i)) == kind)
            add_target(group, config, method_name_at(targets, i), scheme);
    }
}

static void read_config(struct model_fields *fields, struct method_config *config)
{
    /* Sparse weights that are stored densely are ordinary weights. */
    const json_object *sparsity = json_member(fields->object, "sparsity_config");
    if (!str_is(json_to_str(json_member(sparsity, "format")), "dense"))
        method_refuse_field(fields, "sparsity_config", "sparse packings are");
    method_refuse_field(fields, "moe_sparsity_config", "pruned experts are");
    method_refuse_field(fields, "transform_config", "transforms, such as rotations, are");

    const json_object *ignored = method_field_names(fields, "ignore");
    for (size_t i = 0; i < json_count(ignored); i++)
        add_target(fields, config, method_name_at(ignored, i), (struct scheme){0});
    const char *packing = model_field_text(fields, "format", "naive-quantized");
    struct model_fields groups = model_fields_enter(fields, "config_groups");
    for (enum target_kind kind = 0; groups.object && kind < TARGET_KIND_COUNT; kind++) {
        json_object_object_foreach (groups.object, name, value) {
            (void)value;
            struct model_fields group = model_fields_enter(&groups, name);
            read_group(&group, config, packing, kind);
            model_fields_leave(&groups, name, &group);
        }
    }
    model_fields_leave(fields, "config_groups", &groups);
}

static struct module_need need_of_codes(const struct module *module)
{
    enum weight_code code = module->stored.format.code;
    uint32_t rows = module->rows;
    if (code == WEIGHT_FP8)
        return (struct module_need){"", TYPE_BIT(TENSOR_F8_E4M3), rows, .width = module->columns};
    if (code == WEIGHT_FP4)
        return (struct module_need){"_packed", TYPE_BIT(TENSOR_U8), rows,
                                    .width = DIVIDE_UP(module->columns, 2)};
    if (module_find(module, "_packed"))
        return (struct module_need){"_packed", TYPE_BIT(TENSOR_I32), rows,
                                    .width = module_words(module, module->columns)};
    return (struct module_need){"", TYPE_BIT(TENSOR_I8), rows, module->columns,
                                .packing = PACKING_SIGNED_BYTES};
}

static struct module_need need_of_zeros(const struct module *module)
{
    uint32_t groups = model_stored_group_count(&module->stored);
    if (module->stored.block_rows == 1 &&
        module_has_type(module, "_zero_point", TYPE_BIT(TENSOR_I32)))
        return (struct module_need){"_zero_point", TYPE_BIT(TENSOR_I32),
                                    module_words(module, module->rows), groups,
                                    .packing = PACKING_ACROSS_ROWS};
    return (struct module_need){"_zero_point", TYPE_BIT(TENSOR_I8), module_block_count(module),
                                groups, .packing = PACKING_SIGNED_BYTES};
}

static void take(struct module *module, const struct scheme *scheme,
                 const struct method_config *config)
{
    (void)config;
    struct weight_format format = scheme->format;
    module->stored.values = module_take(module, need_of_codes(module));
    module_take_scales(module, "_scale",
                       format.scale == WEIGHT_SCALE_E4M3   ? TYPE_BIT(TENSOR_F8_E4M3)
                       : format.scale == WEIGHT_SCALE_E8M0 ? TYPE_BIT(TENSOR_F8_E8M0)
                                                           : FLOAT_TYPES,
                       false);
    if (format.has_row_scales)
        module_take_factor(module, "_global_scale", true);
    if (format.has_zeros)
        module->stored.zeros = module_take(module, need_of_zeros(module));
    else
        module_pass_zeros(module, "_zero_point");
    module_take_groups(module, "_g_idx", scheme->is_ordered);
    module_pass(module, "_shape");
}

const struct method method_compressed_tensors = {
    "compressed-tensors", "compressed_tensors sparseml", NULL, read_config, take};
