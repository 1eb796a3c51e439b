/* Mixtral: Mistral with experts in place of the MLP. */
#include "worker/model/families/blocks.h"

static const struct model_default defaults[] = {
    {"num_key_value_heads", 8}, {"max_position_embeddings", 131072},
    {"rms_norm_eps", 1e-5},     {"rope_theta", 1e6},
    {"sliding_window", 0},      {"num_experts", 8},
    {"num_local_experts", 8},   {"num_experts_per_tok", 2},
    {"eos_token_id", 2},        {0},
};

static const struct model_family_tensor tensors[] = {
    {"block_sparse_moe.gate.weight", .parts = {MODEL_ROUTER}},
    {"block_sparse_moe.experts.#.w1.weight", .parts = {MODEL_EXPERT_GATE}},
    {"block_sparse_moe.experts.#.w3.weight", .parts = {MODEL_EXPERT_UP}},
    {"block_sparse_moe.experts.#.w2.weight", .parts = {MODEL_EXPERT_DOWN}},
    /* As transformers 5 holds them, and as the quantising tools unstack that. */
    {"mlp.gate.weight", .parts = {MODEL_ROUTER}},
    MODEL_STACKED_EXPERTS("mlp.experts"),
    MODEL_SEPARATE_EXPERTS("mlp.experts"),
    MODEL_SEPARATE_EXPERTS("block_sparse_moe.experts"),
    {0},
};

static void read_mixtral(struct model_fields *config, struct model_spec *spec)
{
    model_read_attention(config, spec);
    model_rope_configure(config, spec, NULL);
    model_read_windowed_layers(config, spec, model_read_window(config), 0);
    model_expect_layers_alike(config, spec);
    model_read_silu(config, spec);
    model_read_experts(config, spec, "num_experts_per_tok", "intermediate_size");
}

const struct model_family model_family_mixtral = {
    .model_type = "mixtral",
    .architecture = "MixtralForCausalLM",
    .defaults = defaults,
    .read = read_mixtral,
    .tensors = tensors,
};
