/*
 * GPTQ, as AutoGPTQ and GPTQModel write it. Every tensor has a column for each output. A word of
 * codes holds several inputs, and a word of zeros several outputs. With activation order
 * (desc_act), g_idx scatters the inputs over the groups.
 */
#include "worker/model/formats/methods.h"

static void read_packing(struct model_fields *fields, struct method_config *config)
{
    const char *key =
        json_member(fields->object, "checkpoint_format") ? "checkpoint_format" : "format";
    const char *packing = model_field_text(fields, key, "gptq");
    if (!method_word_is_in(packing, "gptq gptq_v2"))
        model_fields_fail(fields, key,
                          "%s is \"%.60s\"; of GPTQ's packings, gptq and gptq_v2 are supported",
                          key, packing);
    config->zeros_are_less_one = method_word_is_in(packing, "gptq");
    /* GPTQModel and AutoRound subtract whole words, and sign their configs with these. */
    config->zeros_borrow =
        json_member(fields->object, "meta") || json_member(fields->object, "autoround_version");
    const char *word = model_field_text(fields, "pack_dtype", "int32");
    if (!method_word_is_in(word, "int32 torch.int32"))
        model_fields_fail(fields, "pack_dtype", "pack_dtype is \"%.60s\"; only int32 is supported",
                          word);
    method_refuse_field(fields, "is_marlin_format", "Marlin's packing is");
    method_refuse_field(fields, "rotation", "rotated weights are");
    method_refuse_field(fields, "adapter", "adapters are");
}

/* What is absent is as in `base`, where a plain code means that the bits must be given. */
static struct scheme read_scheme(struct model_fields *fields, struct scheme base)
{
    double usual_bits = base.format.code ? (double)weight_code_bits(base.format.code)
                                         : (double)MODEL_FIELD_REQUIRED;
    uint32_t bits = model_field_count(fields, "bits", usual_bits, 1, 64);
    if (bits != 4 && bits != 8)
        model_fields_fail(fields, "bits", "bits is %u; GPTQ is supported with 4 or 8", bits);
    return (struct scheme){
        .format = {bits == 4 ? WEIGHT_INT4 : WEIGHT_INT8, WEIGHT_SCALE_F16,
                   .has_zeros = !model_field_flag(fields, "sym", !base.format.has_zeros)},
        .group_size = method_field_group_size(fields, "group_size",
                                              base.group_size ? (double)base.group_size : -1),
        .block_rows = 1,
        .is_ordered = model_field_flag(fields, "desc_act", base.is_ordered),
    };
}

/* Its keys are patterns. "-:" before one leaves modules plain, and "+:" changes nothing. */
static void read_dynamic(struct model_fields *fields, struct method_config *config,
                         struct scheme usual)
{
    struct model_fields rules = model_fields_enter(fields, "dynamic");
    if (!rules.object)
        return;
    json_object_object_foreach (rules.object, key, value) {
        (void)value;
        bool is_plain = str_starts_with(str_from(key), STR("-:"));
        bool is_marked = is_plain || str_starts_with(str_from(key), STR("+:"));
        struct scheme scheme = {0};
        if (!is_plain) {
            struct model_fields changes = model_fields_enter(&rules, key);
            scheme = read_scheme(&changes, usual);
            model_fields_leave(&rules, key, &changes);
        }
        method_add_rule(&rules, config, SCHEME_BY_REGEX, key + (is_marked ? 2 : 0), scheme);
    }
    model_fields_leave(fields, "dynamic", &rules);
}

static void read_config(struct model_fields *fields, struct method_config *config)
{
    read_packing(fields, config);
    /* Where sym is not given, reading the zeros is right either way. */
    struct scheme usual =
        read_scheme(fields, (struct scheme){.format.has_zeros = true, .group_size = 128});
    method_set_usual(fields, config, usual);
    read_dynamic(fields, config, usual);
    if (model_field_flag(fields, "lm_head", false))
        method_add_rule(fields, config, SCHEME_BY_NAME, "lm_head", usual);
}

static enum model_packing packing_of_zeros(const struct method_config *config)
{
    if (!config->zeros_are_less_one)
        return PACKING_ACROSS_ROWS;
    return config->zeros_borrow ? PACKING_ACROSS_ROWS_BORROWING : PACKING_ACROSS_ROWS_LESS_ONE;
}

static bool are_all_symmetric(const struct schemes *schemes)
{
    for (size_t i = 0; i < schemes->count; i++) {
        if (schemes->distinct[i].format.has_zeros)
            return false;
    }
    return true;
}

static void take(struct module *module, const struct scheme *scheme,
                 const struct method_config *config)
{
    struct model_stored *stored = &module->stored;
    uint32_t groups = model_stored_group_count(stored);
    stored->values = module_take(
        module, (struct module_need){".qweight", TYPE_BIT(TENSOR_I32), module->rows,
                                     module_words(module, module->columns), .transposed = true});
    module_take_scales(module, ".scales", FLOAT_TYPES, true);
    stored->zeros =
        module_take(module, (struct module_need){".qzeros", TYPE_BIT(TENSOR_I32),
                                                 module_words(module, module->rows), groups,
                                                 packing_of_zeros(config), .transposed = true});
    /*
     * Qwen3.5's own checkpoints have the second version's zeros, and do not say so. That is
     * harmless only if no module's zeros are used.
     */
    stored->middle_may_be_one_more =
        config->zeros_are_less_one && are_all_symmetric(&config->schemes);
    module_take_groups(module, ".g_idx", scheme->is_ordered);
}

const struct method method_gptq = {"gptq", "gptq_marlin auto_gptq", "quantize_config.json",
                                   read_config, take};
