/*
 * The format of a checkpoint's weights. The tensors tell which modules are quantised, since lists
 * of modules in configs are often incomplete. The config tells how, and the tensors must agree.
 */
#pragma once

#include "worker/model/names.h"
#include "worker/model/stored.h"
#include "worker/model/weights.h"

/* The files beside config.json that may say how weights are quantised. */
#define MODEL_FORMAT_FILES "hf_quant_config.json", "quantize_config.json", "quant_config.json"

struct model_format;

/* That of a checkpoint that is not quantised, and is to stay so. */
extern const struct model_format *const model_format_plain;

/*
 * Reads the folder's configs, and refuses by name what they show to be unsupported. It needs no
 * weights. `quantization` is the value of that flag, or NULL. Release with model_format_free().
 */
struct model_format *model_format_load(const char *folder, const char *quantization,
                                       struct error *error);
/* Accepts NULL. */
void model_format_free(struct model_format *format);
/* Only what model_format_load() refuses. */
bool model_format_check(const char *folder, const char *quantization, struct error *error);
/* Whether --quantization can have this value for any checkpoint. */
bool model_format_check_flag(const char *quantization, struct error *error);

/* Such as "gptq", or "int4" from --quantization; NULL for plain weights. The text is static. */
const char *model_format_name(const struct model_format *format);
/* What --quantization makes of the plain matrices of layers, or WEIGHT_PLAIN. */
enum weight_code model_format_target(const struct model_format *format);

/* Whether the weights have the part under this name, in any format. */
bool model_format_holds(struct model_weights *weights, const struct model_name *name);
/* Checks the place's tensors, marks them as used, and says how to read them. */
bool model_format_describe(const struct model_format *format, struct model_weights *weights,
                           const struct model_spec *spec, struct model_place place,
                           const struct model_name *name, struct model_stored *stored,
                           struct error *error);
/* For dummy weights: the format and sizes that the place would most likely have. */
bool model_format_guess(const struct model_format *format, const struct model_spec *spec,
                        struct model_place place, struct model_stored *stored, struct error *error);
/*
 * Sets whether an unused tensor can be left out. It can if it is only for quantising activations or
 * the KV cache, which Lockstep does not do, or if it is a bias of zeros.
 */
bool model_format_is_spare(const struct model_format *format, const struct model_weights *weights,
                           const struct model_tensor *tensor, bool *is_spare, struct error *error);
