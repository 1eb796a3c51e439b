/* gpt-oss: sinks, a short window in every other layer, and experts with biases and a clamp. */
#include "worker/model/families/blocks.h"

static const struct model_default defaults[] = {
    {"num_key_value_heads", 8},
    {"head_dim", 64},
    {"attention_bias", true},
    {"sliding_window", 128},
    {"max_position_embeddings", 131072},
    {"rope_theta", 150000},
    {"rms_norm_eps", 1e-5},
    {"num_experts", 128},
    {"num_local_experts", 128},
    {"num_experts_per_tok", 4},
    {0},
};

static const struct model_default yarn[] = {
    {"factor", 32},
    {"truncate", false},
    {"original_max_position_embeddings", 4096},
    {0},
};

static const struct model_family_tensor tensors[] = {
    {"mlp.router.weight", .parts = {MODEL_ROUTER}},
    {"mlp.router.bias", .parts = {MODEL_ROUTER_BIAS}},
    {"mlp.experts.gate_up_proj", .parts = {MODEL_EXPERT_GATE, MODEL_EXPERT_UP}, PACKED_BY_ROW,
     .transposed = true},
    {"mlp.experts.gate_up_proj_bias", .parts = {MODEL_EXPERT_GATE_BIAS, MODEL_EXPERT_UP_BIAS},
     PACKED_BY_ROW},
    {"mlp.experts.down_proj", .parts = {MODEL_EXPERT_DOWN}, .transposed = true},
    {"mlp.experts.down_proj_bias", .parts = {MODEL_EXPERT_DOWN_BIAS}},
    /*
     * From llm-compressor's converter for this family. Do not add mlp.experts.#.gate_proj: the
     * tools that write it cut gate_up_proj in the middle, so it holds both gates and ups, of half
     * the units.
     */
    MODEL_SEPARATE_EXPERTS("mlp.experts.experts"),
    {"mlp.experts.experts.#.gate_proj.bias", .parts = {MODEL_EXPERT_GATE_BIAS}},
    {"mlp.experts.experts.#.up_proj.bias", .parts = {MODEL_EXPERT_UP_BIAS}},
    {"mlp.experts.experts.#.down_proj.bias", .parts = {MODEL_EXPERT_DOWN_BIAS}},
    {0},
};

static void read_gpt_oss(struct model_fields *config, struct model_spec *spec)
{
    struct model_attention *attention = model_read_attention(config, spec);
    model_read_attention_bias(config, attention);
    attention->sinks = true;
    model_rope_configure(config, spec, &(struct model_rope_preset){"yarn", yarn});
    model_read_windowed_layers(config, spec, model_read_window(config), 2);

    model_read_silu(config, spec);
    spec->activation.kind = ACTIVATION_CLAMPED_SILU;
    spec->activation.slope = (float)model_field_number(config, "swiglu_alpha", 1.702, 1e-3, 1e3);
    spec->activation.limit = (float)model_field_number(config, "swiglu_limit", 7, 1e-3, 1e30);
    model_read_experts(config, spec, "num_experts_per_tok", "intermediate_size");
    spec->experts.bias = true;
    spec->overflows_float16 = true;
}

const struct model_family model_family_gpt_oss = {
    .model_type = "gpt_oss",
    .architecture = "GptOssForCausalLM",
    .defaults = defaults,
    .read = read_gpt_oss,
    .tensors = tensors,
};
