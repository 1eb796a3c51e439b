/* MXFP4 as gpt-oss stores it: blocks of 32 codes in 16 bytes, each with a power of two. */
#include "worker/model/formats/methods.h"

#define BLOCK_CODES 32

static void read_config(struct model_fields *fields, struct method_config *config)
{
    method_set_usual(fields, config,
                     (struct scheme){.format = {.code = WEIGHT_FP4, .scale = WEIGHT_SCALE_E8M0},
                                     .group_size = BLOCK_CODES,
                                     .block_rows = 1});
    method_leave_plain(fields, config, "modules_to_not_convert");
}

static void take(struct module *module, const struct scheme *scheme,
                 const struct method_config *config)
{
    (void)scheme;
    (void)config;
    uint32_t bytes = DIVIDE_UP(module->columns, BLOCK_CODES) * (BLOCK_CODES / 2);
    module->stored.values =
        module_take(module, (struct module_need){"_blocks", TYPE_BIT(TENSOR_U8), module->rows,
                                                 bytes, .chunk = BLOCK_CODES / 2});
    module_take_scales(module, "_scales", TYPE_BIT(TENSOR_F8_E8M0), false);
}

const struct method method_mxfp4 = {"mxfp4", "gpt_oss_mxfp4", NULL, read_config, take};
