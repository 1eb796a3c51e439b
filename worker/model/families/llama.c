/* Llama 2 to 3.3, and the many models that have its shape. */
#include "worker/model/families/blocks.h"

static const struct model_default defaults[] = {
    {"max_position_embeddings", 2048},
    {"eos_token_id", 2},
    {0},
};

static void read_llama(struct model_fields *config, struct model_spec *spec)
{
    model_read_attention_bias(config, model_read_attention(config, spec));
    model_rope_configure(config, spec, NULL);
    model_read_windowed_layers(config, spec, 0, 0);
    model_read_silu(config, spec);
    model_read_mlp(config, spec, "intermediate_size");
    spec->mlp_bias = model_field_flag(config, "mlp_bias", false);
}

const struct model_family model_family_llama = {
    .model_type = "llama",
    .architecture = "LlamaForCausalLM",
    /* Its text_config may name another family, as Granite Vision's does. */
    .wrapper = {"llava_next", .architecture = "LlavaNextForConditionalGeneration"},
    .defaults = defaults,
    .read = read_llama,
    .spare = model_llava_spare,
};
