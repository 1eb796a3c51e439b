/*
 * NVIDIA's Model Optimizer. quant_algo names the scheme, of the whole model or of each module. A
 * weight keeps its name, and NVFP4 has a second scale, of the whole tensor, that multiplies.
 */
#include "worker/model/formats/methods.h"

static const struct {
    const char *names;
    struct scheme scheme;
} algorithms[] = {
    {"FP8", {.format = {.code = WEIGHT_FP8}}},
    {"FP8_PER_CHANNEL_PER_TOKEN", {.format = {.code = WEIGHT_FP8}, .block_rows = 1}},
    {"FP8_PB_WO FP8_BLOCK_SCALES",
     {.format = {.code = WEIGHT_FP8}, .group_size = 128, .block_rows = 128}},
    {"MXFP8",
     {.format = {.code = WEIGHT_FP8, .scale = WEIGHT_SCALE_E8M0},
      .group_size = 32,
      .block_rows = 1}},
    {"NVFP4 W4A16_NVFP4",
     {.format = {WEIGHT_FP4, WEIGHT_SCALE_E4M3, .has_row_scales = true},
      .group_size = 16,
      .block_rows = 1}},
};

static struct scheme read_scheme(struct model_fields *fields)
{
    const char *name = model_field_text(fields, "quant_algo", "");
    method_refuse_field(fields, "pre_quant_scale", "scales of the inputs' channels are");
    method_refuse_field(fields, "weight_scale_encoding", "encoded scales are");
    for (size_t i = 0; i < COUNT_OF(algorithms); i++) {
        if (!method_word_is_in(name, algorithms[i].names))
            continue;
        struct scheme scheme = algorithms[i].scheme;
        if (scheme.format.code == WEIGHT_FP4)
            scheme.group_size = method_field_group_size(fields, "group_size", scheme.group_size);
        return scheme;
    }
    model_fields_fail(fields, "quant_algo",
                      "quant_algo is \"%.60s\"; of Model Optimizer's, FP8, "
                      "FP8_PER_CHANNEL_PER_TOKEN, FP8_PB_WO, MXFP8, NVFP4, W4A16_NVFP4 and "
                      "MIXED_PRECISION are supported",
                      name);
    return (struct scheme){0};
}

static void read_layers(struct model_fields *fields, struct method_config *config)
{
    struct model_fields layers = model_fields_enter(fields, "quantized_layers");
    if (!layers.object) {
        model_fields_fail(fields, "quant_algo", "quantized_layers is missing");
        return;
    }
    json_object_object_foreach (layers.object, name, value) {
        (void)value;
        struct model_fields layer = model_fields_enter(&layers, name);
        method_add_rule(&layer, config, SCHEME_BY_GLOB, name, read_scheme(&layer));
        model_fields_leave(&layers, name, &layer);
    }
    model_fields_leave(fields, "quantized_layers", &layers);
}

static void read_config(struct model_fields *fields, struct method_config *config)
{
    /* So it is in the format's own file. */
    const json_object *inner = model_fields_enter(fields, "quantization").object;
    if (inner)
        fields->object = inner;
    const char *name = model_field_text(fields, "quant_algo", NULL);
    if (name && method_word_is_in(name, "MIXED_PRECISION"))
        read_layers(fields, config);
    else if (name) /* otherwise only the KV cache was quantised */
        method_set_usual(fields, config, read_scheme(fields));
    method_leave_plain(fields, config, "exclude_modules");
    method_leave_plain(fields, config, "ignore");
}

static void take(struct module *module, const struct scheme *scheme,
                 const struct method_config *config)
{
    (void)config;
    if (scheme->format.code == WEIGHT_FP4) {
        module->stored.values =
            module_take(module, (struct module_need){"", TYPE_BIT(TENSOR_U8), module->rows,
                                                     .width = DIVIDE_UP(module->columns, 2)});
        module_take_scales(module, "_scale", TYPE_BIT(TENSOR_F8_E4M3), false);
        module_take_factor(module, "_scale_2", false);
        return;
    }
    module->stored.values =
        module_take(module, (struct module_need){"", TYPE_BIT(TENSOR_F8_E4M3), module->rows,
                                                 .width = module->columns});
    bool has_powers = scheme->format.scale == WEIGHT_SCALE_E8M0;
    module_take_scales(module, module_find(module, "_scale_inv") ? "_scale_inv" : "_scale",
                       has_powers ? TYPE_BIT(TENSOR_F8_E8M0) : FLOAT_TYPES, false);
}

const struct method method_modelopt = {"modelopt",
                                       "modelopt_fp8 modelopt_fp4 modelopt_mxfp8 modelopt_mixed",
                                       "hf_quant_config.json", read_config, take};
