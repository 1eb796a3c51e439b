#include "worker/engine/support.h"

#include "kernels/cuda/sizes.h"

static bool check_sizes(const struct model_spec *spec, struct error *error)
{
    if (spec->vocab_size > CUDA_MAX_VOCABULARY)
        return error_set(error,
                         "the model has a vocabulary of %u tokens, and on a GPU the most is %d",
                         spec->vocab_size, CUDA_MAX_VOCABULARY);
    for (enum model_mixer kind = 0; kind < MODEL_ATTENTION_KINDS; kind++) {
        uint32_t size = spec->attentions[kind].head_size;
        if (model_has_mixer(spec, kind) && !cuda_head_size_is_supported(size))
            return error_set(
                error, "the model's heads have size %u, and on a GPU it must be a multiple of %d",
                size, CUDA_HEAD_SIZE_MULTIPLE);
    }
    uint32_t key_size = spec->delta_net.key_size;
    if (model_has_mixer(spec, MODEL_DELTA_NET) && key_size % CUDA_DELTA_KEY_MULTIPLE != 0)
        return error_set(error,
                         "DeltaNet's keys have size %u, and on a GPU it must be a multiple of %d",
                         key_size, CUDA_DELTA_KEY_MULTIPLE);
    return true;
}

bool support_check_gpu(const struct engine_settings *settings, const struct model_spec *spec,
                       struct error *error)
{
    enum element_type asked = engine_settings_dtype(settings, ELEMENT_BF16);
    if (asked == ELEMENT_F32)
        return error_set(error, "--dtype float32 is for CPUs; on a GPU use bfloat16%s",
                         spec->overflows_float16 ? "" : " or float16");
    if (asked == ELEMENT_F16 && spec->overflows_float16)
        return error_set(error,
                         "the activations of %s overflow --dtype float16; on a GPU use bfloat16",
                         spec->architecture);
    return check_sizes(spec, error) ||
           error_set(error, "%s; --device cpu can run it", error->message);
}

enum element_type support_gpu_type(const struct model_spec *spec, enum element_type type)
{
    /* An encoder's norms keep its activations small, and float16 has three more bits. */
    if (type == ELEMENT_F32 && model_is_encoder(spec))
        return ELEMENT_F16;
    /* Unlike float16, bfloat16 has float32's range. */
    return type == ELEMENT_F16 && !spec->overflows_float16 ? ELEMENT_F16 : ELEMENT_BF16;
}
