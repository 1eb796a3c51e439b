/*
 * AWQ, in its GEMM packing. Every tensor has a column for each output, and a word of codes or of
 * zeros holds eight outputs. The scaling that gives AWQ its name is already in the weights.
 */
#include "worker/model/formats/methods.h"

/* AutoAWQ's own file has older names. */
static const char *either(const struct model_fields *fields, const char *key, const char *old_key)
{
    return json_member(fields->object, old_key) && !json_member(fields->object, key) ? old_key
                                                                                     : key;
}

static void read_config(struct model_fields *fields, struct method_config *config)
{
    static const char *const packing_keys[] = {"version", "format", "checkpoint_format"};
    for (size_t i = 0; i < COUNT_OF(packing_keys); i++) {
        const char *packing = model_field_text(fields, packing_keys[i], "gemm");
        if (!method_word_is_in(packing, "gemm"))
            model_fields_fail(fields, packing_keys[i],
                              "%s is \"%.60s\"; of AWQ's packings, only gemm is supported",
                              packing_keys[i], packing);
    }
    if (method_word_is_in(model_field_text(fields, "backend", ""), "llm-awq"))
        model_fields_fail(fields, "backend", "the packing of backend llm-awq is not supported");
    method_refuse_field(fields, "rotation", "rotated weights are");
    const char *key = either(fields, "bits", "w_bit");
    uint32_t bits = model_field_count(fields, key, 4, 1, 64);
    if (bits != 4)
        model_fields_fail(fields, key, "%s is %u; AWQ is supported with 4 bits", key, bits);

    method_set_usual(fields, config,
                     (struct scheme){
                         .format = {WEIGHT_INT4, WEIGHT_SCALE_F16, .has_zeros = true},
                         .group_size = method_field_group_size(
                             fields, either(fields, "group_size", "q_group_size"), 128),
                         .block_rows = 1,
                     });
    method_leave_plain(fields, config, "modules_to_not_convert");
}

static void take(struct module *module, const struct scheme *scheme,
                 const struct method_config *config)
{
    (void)scheme;
    (void)config;
    struct module_need need = {
        .suffix = ".qweight",
        .types = TYPE_BIT(TENSOR_I32),
        .lines = module_words(module, module->rows),
        .width = module->columns,
        .packing = PACKING_ACROSS_EVEN_ROWS_FIRST,
        .transposed = true,
    };
    module->stored.values = module_take(module, need);
    module_take_scales(module, ".scales", FLOAT_TYPES, true);
    need.suffix = ".qzeros";
    need.width = model_stored_group_count(&module->stored);
    module->stored.zeros = module_take(module, need);
}

const struct method method_awq = {"awq", "awq_marlin auto_awq", "quant_config.json", read_config,
                                  take};
