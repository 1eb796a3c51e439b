/* Granite: Llama with four scales. It may have experts, a shared MLP beside them, or both. */
#include "worker/model/families/blocks.h"

static const struct model_default dense_defaults[] = {
    {"max_position_embeddings", 2048},
    {"eos_token_id", 2},
    {0},
};

static const struct model_default moe_defaults[] = {
    {"max_position_embeddings", 2048}, {"eos_token_id", 2},        {"num_experts", 8},
    {"num_local_experts", 8},          {"num_experts_per_tok", 2}, {0},
};

static const struct model_default hybrid_defaults[] = {
    {"max_position_embeddings", 2048},
    {"eos_token_id", 2},
    {"num_experts", 8},
    {"num_local_experts", 8},
    {"num_experts_per_tok", 2},
    {"shared_intermediate_size", 1024},
    {0},
};

static const struct model_family_tensor moe_tensors[] = {
    {"shared_mlp.input_linear.weight", .parts = {MODEL_GATE, MODEL_UP}},
    {"shared_mlp.output_linear.weight", .parts = {MODEL_DOWN}},
    {"block_sparse_moe.router.layer.weight", .parts = {MODEL_ROUTER}},
    {"block_sparse_moe.input_linear.weight", .parts = {MODEL_EXPERT_GATE, MODEL_EXPERT_UP}},
    {"block_sparse_moe.output_linear.weight", .parts = {MODEL_EXPERT_DOWN}},
    /* As transformers 5 holds them, and as the quantising tools unstack either. */
    {"block_sparse_moe.router.weight", .parts = {MODEL_ROUTER}},
    MODEL_STACKED_EXPERTS("block_sparse_moe.experts"),
    MODEL_SEPARATE_EXPERTS("block_sparse_moe.experts"),
    {"block_sparse_moe.input_linear.experts.#.weight",
     .parts = {MODEL_EXPERT_GATE, MODEL_EXPERT_UP}},
    {"block_sparse_moe.output_linear.experts.#.weight", .parts = {MODEL_EXPERT_DOWN}},
    {0},
};

static double read_scale(struct model_fields *config, const char *key)
{
    return model_field_number(config, key, 1, 1e-6, 1e6);
}

static void read_common(struct model_fields *config, struct model_spec *spec)
{
    struct model_attention *attention = model_read_attention(config, spec);
    model_read_attention_bias(config, attention);
    attention->scale = (float)read_scale(config, "attention_multiplier");
    model_rope_configure(config, spec, NULL);
    model_read_windowed_layers(config, spec, 0, 0);
    model_read_silu(config, spec);
    spec->embedding_scale = (float)read_scale(config, "embedding_multiplier");
    spec->block_scale = (float)read_scale(config, "residual_multiplier");
    spec->logit_scale = (float)(1 / read_scale(config, "logits_scaling"));
}

static void read_dense(struct model_fields *config, struct model_spec *spec)
{
    read_common(config, spec);
    model_read_mlp(config, spec, "intermediate_size");
    spec->mlp_bias = model_field_flag(config, "mlp_bias", false);
}

static void read_moe(struct model_fields *config, struct model_spec *spec)
{
    read_common(config, spec);
    model_read_experts(config, spec, "num_experts_per_tok", "intermediate_size");
}

static void read_shared(struct model_fields *config, struct model_spec *spec)
{
    read_moe(config, spec);
    if (model_field_count(config, "shared_intermediate_size", 0, 0, UINT32_MAX) > 0)
        model_read_mlp(config, spec, "shared_intermediate_size");
}

/* Granite 4. Its models with "-h-" in their names have Mamba layers, which layer_types refuses. */
static void read_hybrid(struct model_fields *config, struct model_spec *spec)
{
    if (!json_member(config->object, "layer_types"))
        model_fields_fail(config, NULL,
                          "without layer_types all layers are Mamba, which is not supported");
    read_common(config, spec);
    if (strcmp(model_field_text(config, "position_embedding_type", ""), "rope") != 0)
        model_fields_fail(config, "position_embedding_type",
                          "position_embedding_type must be \"rope\"");
    model_read_mlp(config, spec, "shared_intermediate_size");
    if (model_read_expert_count(config, 0) > 0)
        model_read_experts(config, spec, "num_experts_per_tok", "intermediate_size");
}

const struct model_family model_family_granite = {
    .model_type = "granite",
    .architecture = "GraniteForCausalLM",
    .defaults = dense_defaults,
    .read = read_dense,
    .spare = model_llava_spare,
};

const struct model_family model_family_granite_moe = {
    .model_type = "granitemoe",
    .architecture = "GraniteMoeForCausalLM",
    .defaults = moe_defaults,
    .read = read_moe,
    .tensors = moe_tensors,
};

const struct model_family model_family_granite_moe_shared = {
    .model_type = "granitemoeshared",
    .architecture = "GraniteMoeSharedForCausalLM",
    .defaults = moe_defaults,
    .read = read_shared,
    .tensors = moe_tensors,
};

const struct model_family model_family_granite_moe_hybrid = {
    .model_type = "granitemoehybrid",
    .architecture = "GraniteMoeHybridForCausalLM",
    .defaults = hybrid_defaults,
    .read = read_hybrid,
    .tensors = moe_tensors,
};
