/*
 * FP8 as transformers, AutoFP8 and FBGEMM write it: a weight in E4M3, and a scale for the tensor,
 * for each row, or for each block. Despite its name, weight_scale_inv multiplies too.
 */
#include "worker/model/formats/methods.h"

static void read_config(struct model_fields *fields, struct method_config *config)
{
    static const char *const type_keys[] = {"fmt", "format", "store_dtype", "expert_dtype"};
    for (size_t i = 0; i < COUNT_OF(type_keys); i++) {
        const char *type = model_field_text(fields, type_keys[i], "e4m3");
        if (!method_word_is_in(type, "e4m3 e4m3fn float8_e4m3fn fp8"))
            model_fields_fail(fields, type_keys[i], "%s is \"%.60s\"; FP8 weights must be e4m3",
                              type_keys[i], type);
    }
    /* GPTQModel uses the same names for scales that divide. */
    method_refuse_field(fields, "weight_scale_semantics", "GPTQModel's kind of FP8 is");

    struct scheme scheme = {.format = {.code = WEIGHT_FP8, .scale = WEIGHT_SCALE_F32}};
    method_field_block(fields, "weight_block_size", &scheme);
    method_set_usual(fields, config, scheme);
    method_leave_plain(fields, config, "modules_to_not_convert");
    method_leave_plain(fields, config, "ignored_layers");
}

static void take(struct module *module, const struct scheme *scheme,
                 const struct method_config *config)
{
    (void)config;
    module->stored.values =
        module_take(module, (struct module_need){"", TYPE_BIT(TENSOR_F8_E4M3), module->rows,
                                                 .width = module->columns});
    const char *suffix = module_find(module, "_scale_inv") ? "_scale_inv" : "_scale";
    const struct model_tensor *scales = module_find(module, suffix);
    /* Without blocks, only the tensor tells whether each row has a scale. */
    if (scheme->block_rows == 0 && scales && scales->type != TENSOR_OTHER &&
        scales->bytes > module->expert_count * tensor_type_size(scales->type))
        module->stored.block_rows = 1;
    module_take_scales(module, suffix, FLOAT_TYPES | TYPE_BIT(TENSOR_F8_E8M0), false);
}

const struct method method_fp8 = {"fp8", "fbgemm_fp8", NULL, read_config, take};
