/* Qwen3.5 and 3.6, dense and with experts: gated DeltaNet, and gated attention now and then. */
#include "worker/model/families/blocks.h"

#define COMMON_DEFAULTS                                                                            \
    {"vocab_size", 248320}, {"num_attention_heads", 16}, {"head_dim", 256},                        \
        {"max_position_embeddings", 32768}, {"partial_rotary_factor", 0.25}, {"mrope_section", 0}, \
        {"full_attention_interval", 4}, {"linear_num_key_heads", 16},                              \
        {"linear_num_value_heads", 32}, {"linear_key_head_dim", 128},                              \
        {"linear_value_head_dim", 128},                                                            \
    {                                                                                              \
        "linear_conv_kernel_dim", 4                                                                \
    }

static const struct model_default dense_defaults[] = {
    COMMON_DEFAULTS,
    {"hidden_size", 4096},
    {"num_hidden_layers", 32},
    {"num_key_value_heads", 4},
    {"intermediate_size", 12288},
    {0},
};

static const struct model_default moe_defaults[] = {
    COMMON_DEFAULTS,
    {"hidden_size", 2048},
    {"num_hidden_layers", 40},
    {"num_key_value_heads", 2},
    {"num_experts", 256},
    {"num_local_experts", 256},
    {"num_experts_per_tok", 8},
    {"moe_intermediate_size", 512},
    {"shared_expert_intermediate_size", 512},
    {0},
};

static const struct model_family_tensor tensors[] = {
    {"self_attn.q_proj.weight", .parts = {MODEL_QUERY, MODEL_ATTENTION_GATE}, PACKED_BY_HEAD},
    {"self_attn.q_proj.bias", .parts = {MODEL_QUERY_BIAS, MODEL_ATTENTION_GATE_BIAS},
     PACKED_BY_HEAD},
    {"linear_attn.in_proj_qkv.weight",
     .parts = {MODEL_DELTA_QUERY, MODEL_DELTA_KEY, MODEL_DELTA_VALUE}},
    {"linear_attn.conv1d.weight",
     .parts = {MODEL_DELTA_QUERY_CONVOLUTION, MODEL_DELTA_KEY_CONVOLUTION,
               MODEL_DELTA_VALUE_CONVOLUTION}},
    {"mlp.gate_proj.weight", .parts = {MODEL_GATE}},
    {"mlp.up_proj.weight", .parts = {MODEL_UP}},
    {"mlp.down_proj.weight", .parts = {MODEL_DOWN}},
    {"mlp.shared_expert.gate_proj.weight", .parts = {MODEL_GATE}},
    {"mlp.shared_expert.up_proj.weight", .parts = {MODEL_UP}},
    {"mlp.shared_expert.down_proj.weight", .parts = {MODEL_DOWN}},
    MODEL_STACKED_EXPERTS("mlp.experts"),
    MODEL_SEPARATE_EXPERTS("mlp.experts"),
    {0},
};

/* The second predicts further tokens, for speculation. */
static const char *const spare[] = {"visual.", "mtp.", "language_model.visual.", NULL};

static void read_delta_net(struct model_fields *config, struct model_delta_net *net)
{
    net->key_heads = model_field_size(config, "linear_num_key_heads", MODEL_MAX_HEADS);
    net->value_heads = model_field_size(config, "linear_num_value_heads", MODEL_MAX_HEADS);
    if (net->value_heads % net->key_heads != 0)
        model_fields_fail(
            config, "linear_num_value_heads",
            "linear_num_value_heads (%u) is not a multiple of linear_num_key_heads (%u)",
            net->value_heads, net->key_heads);
    net->key_size = model_field_size(config, "linear_key_head_dim", BLOCK_MAX_DELTA_HEAD_SIZE);
    net->value_size = model_field_size(config, "linear_value_head_dim", BLOCK_MAX_DELTA_HEAD_SIZE);
    net->convolution_size =
        model_field_size(config, "linear_conv_kernel_dim", BLOCK_MAX_CONVOLUTION);
    model_field_expect(config, "output_gate_type", "silu", "swish");
}

static void read_common(struct model_fields *config, struct model_spec *spec)
{
    struct model_attention *attention = model_read_attention(config, spec);
    model_read_attention_bias(config, attention);
    model_field_expect_flag(config, "attn_output_gate", true);
    attention->gated = attention->qk_norm = true;
    model_rope_configure(config, spec, NULL);
    read_delta_net(config, &spec->delta_net);
    model_read_layer_types(config, spec, MODEL_DELTA_NET,
                           model_field_size(config, "full_attention_interval", UINT32_MAX));
    model_read_silu(config, spec);
    spec->norm_offset = 1;
}

static void read_dense(struct model_fields *config, struct model_spec *spec)
{
    read_common(config, spec);
    model_read_mlp(config, spec, "intermediate_size");
}

static void read_moe(struct model_fields *config, struct model_spec *spec)
{
    read_common(config, spec);
    model_read_mlp(config, spec, "shared_expert_intermediate_size");
    model_read_experts(config, spec, "num_experts_per_tok", "moe_intermediate_size");
    spec->experts.shared_gate = true;
    /* Configs inherit these from Qwen3, but transformers reads neither. */
    model_field_expect_flag(config, "norm_topk_prob", true);
    if (json_count(json_member(config->object, "mlp_only_layers")) > 0)
        model_fields_fail(config, "mlp_only_layers", "mlp_only_layers is not supported");
}

const struct model_family model_family_qwen3_5 = {
    .model_type = "qwen3_5_text",
    .architecture = "Qwen3_5ForCausalLM",
    .wrapper = {"qwen3_5", .architecture = "Qwen3_5ForConditionalGeneration"},
    .defaults = dense_defaults,
    .read = read_dense,
    .tensors = tensors,
    .spare = spare,
};

const struct model_family model_family_qwen3_5_moe = {
    .model_type = "qwen3_5_moe_text",
    .architecture = "Qwen3_5MoeForCausalLM",
    .wrapper = {"qwen3_5_moe", .architecture = "Qwen3_5MoeForConditionalGeneration"},
    .defaults = moe_defaults,
    .read = read_moe,
    .tensors = tensors,
    .spare = spare,
};
