/* Mistral and Ministral: Llama with a window, and without biases. */
#include "worker/model/families/blocks.h"

static const struct model_default defaults[] = {
    {"num_key_value_heads", 8},
    {"max_position_embeddings", 131072},
    {"eos_token_id", 2},
    {0},
};

static void read_mistral(struct model_fields *config, struct model_spec *spec)
{
    model_read_attention(config, spec);
    model_rope_configure(config, spec, NULL);
    model_read_windowed_layers(config, spec, model_read_window(config), 0);
    model_read_silu(config, spec);
    model_read_mlp(config, spec, "intermediate_size");
}

const struct model_family model_family_mistral = {
    .model_type = "mistral",
    .architecture = "MistralForCausalLM",
    /* transformers 5 writes true in the wrapper's config, even beside a head of the model's own. */
    .wrapper = {"mistral3", "Mistral3ForConditionalGeneration", .ignores_tie = true},
    .defaults = defaults,
    .read = read_mistral,
    .spare = model_llava_spare,
};

const struct model_family model_family_ministral = {
    .model_type = "ministral",
    .architecture = "MinistralForCausalLM",
    .defaults = defaults,
    .read = read_mistral,
    .spare = model_llava_spare,
};
