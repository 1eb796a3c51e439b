/*
 * Qwen2, 2.5 and 3, dense and with experts. Qwen2 has biases where Qwen3 has norms. Qwen3-VL wraps
 * Qwen3 under model types of its own.
 */
#include "worker/model/families/blocks.h"

static const struct model_default qwen2_defaults[] = {
    {"num_key_value_heads", 32},
    {"max_position_embeddings", 32768},
    {0},
};

static const struct model_default qwen3_defaults[] = {
    {"num_key_value_heads", 32},
    {"head_dim", 128},
    {"max_position_embeddings", 32768},
    {0},
};

static const struct model_default qwen2_moe_defaults[] = {
    {"num_key_value_heads", 16},
    {"max_position_embeddings", 32768},
    {"intermediate_size", 5632},
    {"num_experts", 60},
    {"num_local_experts", 60},
    {"num_experts_per_tok", 4},
    {"moe_intermediate_size", 1408},
    {"shared_expert_intermediate_size", 5632},
    {0},
};

static const struct model_default qwen3_moe_defaults[] = {
    {"num_key_value_heads", 4},     {"max_position_embeddings", 32768},
    {"intermediate_size", 6144},    {"num_experts", 128},
    {"num_local_experts", 128},     {"num_experts_per_tok", 8},
    {"moe_intermediate_size", 768}, {0},
};

static const struct model_default vl_defaults[] = {
    {"num_key_value_heads", 32}, {"head_dim", 128},    {"max_position_embeddings", 128000},
    {"rope_theta", 5e5},         {"mrope_section", 0}, {0},
};

static const struct model_default vl_moe_defaults[] = {
    {"num_key_value_heads", 16},
    {"max_position_embeddings", 128000},
    {"rope_theta", 5e5},
    {"mrope_section", 0},
    {"intermediate_size", 5632},
    {"num_experts", 60},
    {"num_local_experts", 60},
    {"num_experts_per_tok", 4},
    {"moe_intermediate_size", 1408},
    {"norm_topk_prob", true},
    {0},
};

static const char *const vl_spare[] = {"visual.", NULL};

static const struct model_family_tensor vl_moe_tensors[] = {
    MODEL_STACKED_EXPERTS("mlp.experts"),
    /* As transformers 4 held them, and as they were published. */
    {"mlp.experts.gate_up_proj", .parts = {MODEL_EXPERT_GATE, MODEL_EXPERT_UP}, .transposed = true},
    {"mlp.experts.down_proj", .parts = {MODEL_EXPERT_DOWN}, .transposed = true},
    MODEL_SEPARATE_EXPERTS("mlp.experts"),
    {0},
};

static const struct model_family_tensor moe_tensors[] = {
    MODEL_SEPARATE_EXPERTS("mlp.experts"),
    MODEL_STACKED_EXPERTS("mlp.experts"),
    {"mlp.gate_proj.weight", .parts = {MODEL_GATE}},
    {"mlp.up_proj.weight", .parts = {MODEL_UP}},
    {"mlp.down_proj.weight", .parts = {MODEL_DOWN}},
    {"mlp.shared_expert.gate_proj.weight", .parts = {MODEL_GATE}},
    {"mlp.shared_expert.up_proj.weight", .parts = {MODEL_UP}},
    {"mlp.shared_expert.down_proj.weight", .parts = {MODEL_DOWN}},
    {0},
};

/* The attention's options must be set. Returns max_window_layers. */
static uint32_t read_common(struct model_fields *config, struct model_spec *spec,
                            uint32_t full_every)
{
    model_rope_configure(config, spec, NULL);
    bool slides = model_field_flag(config, "use_sliding_window", false);
    model_read_windowed_layers(config, spec, slides ? model_read_window(config) : 0, full_every);
    model_read_silu(config, spec);
    model_read_mlp(config, spec, "intermediate_size");
    return model_field_count(config, "max_window_layers", 28, 0, UINT32_MAX);
}

/* Unless layer_types has decided, takes the window from layers `first` to `end`, exclusive. */
static void remove_windows(const struct model_fields *config, struct model_spec *spec,
                           uint32_t first, uint32_t end)
{
    if (json_member(config->object, "layer_types"))
        return;
    for (uint32_t i = first; i < MIN_OF(end, spec->layer_count); i++)
        spec->layers[i].mixer = MODEL_FULL_ATTENTION;
}

static void read_qwen3_attention(struct model_fields *config, struct model_spec *spec)
{
    struct model_attention *attention = model_read_attention(config, spec);
    model_read_attention_bias(config, attention);
    attention->qk_norm = true;
}

static void read_dense_layers(struct model_fields *config, struct model_spec *spec)
{
    const json_object *list = json_member(config->object, "mlp_only_layers");
    bool valid = !list || json_object_is_type(list, json_type_array);
    for (size_t i = 0; valid && i < json_count(list); i++) {
        double layer;
        valid = model_value_number(json_object_array_get_idx(list, i), &layer) && layer >= 0 &&
                layer < spec->layer_count && layer == floor(layer);
        if (valid)
            spec->layers[(size_t)layer].has_experts = false;
    }
    if (!valid)
        model_fields_fail(config, "mlp_only_layers",
                          "mlp_only_layers is %.60s; it must be a list of layers from 0 to %u",
                          model_value_text(list), spec->layer_count - 1);
}

/* Some layers get experts, and an MLP of `shared_units` in place of the one that they have. */
static void read_mixture(struct model_fields *config, struct model_spec *spec,
                         uint32_t shared_units)
{
    if (model_read_expert_count(config, 0) == 0)
        return;
    model_read_experts(config, spec, "num_experts_per_tok", "moe_intermediate_size");
    spec->experts.among_chosen = model_field_flag(config, "norm_topk_prob", false);
    spec->experts.shared_gate = shared_units > 0;
    read_dense_layers(config, spec);
    uint32_t step = model_field_count(config, "decoder_sparse_step", 1, 1, UINT32_MAX);
    for (uint32_t i = 0; i < spec->layer_count; i++) {
        struct model_layer *layer = &spec->layers[i];
        layer->has_experts &= (i + 1) % step == 0;
        if (layer->has_experts)
            layer->mlp_units = shared_units;
    }
}

static void read_qwen2(struct model_fields *config, struct model_spec *spec)
{
    model_read_attention(config, spec)->qkv_bias = true;
    remove_windows(config, spec, 0, read_common(config, spec, 0));
}

static void read_qwen3(struct model_fields *config, struct model_spec *spec)
{
    read_qwen3_attention(config, spec);
    remove_windows(config, spec, 0, read_common(config, spec, 0));
}

static void read_qwen2_moe(struct model_fields *config, struct model_spec *spec)
{
    model_read_attention(config, spec)->qkv_bias = model_field_flag(config, "qkv_bias", true);
    remove_windows(config, spec, read_common(config, spec, 2), UINT32_MAX);
    read_mixture(config, spec,
                 model_field_count(config, "shared_expert_intermediate_size", 0, 0,
                                   MODEL_MAX_INTERMEDIATE_SIZE));
}

static void read_qwen3_moe(struct model_fields *config, struct model_spec *spec)
{
    read_qwen3_attention(config, spec);
    read_common(config, spec, 0);
    model_expect_layers_alike(config, spec);
    read_mixture(config, spec, 0);
}

static void read_qwen3_vl(struct model_fields *config, struct model_spec *spec)
{
    model_field_expect_flag(config, "use_sliding_window", false);
    read_qwen3(config, spec);
}

static void read_qwen3_vl_moe(struct model_fields *config, struct model_spec *spec)
{
    model_field_expect_flag(config, "use_sliding_window", false);
    model_field_expect_flag(config, "norm_topk_prob", true);
    read_qwen3_moe(config, spec);
}

const struct model_family model_family_qwen2 = {
    .model_type = "qwen2",
    .architecture = "Qwen2ForCausalLM",
    .defaults = qwen2_defaults,
    .read = read_qwen2,
};

const struct model_family model_family_qwen3 = {
    .model_type = "qwen3",
    .architecture = "Qwen3ForCausalLM",
    .defaults = qwen3_defaults,
    .read = read_qwen3,
};

const struct model_family model_family_qwen2_moe = {
    .model_type = "qwen2_moe",
    .architecture = "Qwen2MoeForCausalLM",
    .defaults = qwen2_moe_defaults,
    .read = read_qwen2_moe,
    .tensors = moe_tensors,
};

const struct model_family model_family_qwen3_moe = {
    .model_type = "qwen3_moe",
    .architecture = "Qwen3MoeForCausalLM",
    .defaults = qwen3_moe_defaults,
    .read = read_qwen3_moe,
    .tensors = moe_tensors,
};

const struct model_family model_family_qwen3_vl = {
    .model_type = "qwen3_vl_text",
    .architecture = "Qwen3VLForConditionalGeneration",
    .wrapper = {"qwen3_vl", .architecture = "Qwen3VLForConditionalGeneration"},
    .defaults = vl_defaults,
    .read = read_qwen3_vl,
    .spare = vl_spare,
};

const struct model_family model_family_qwen3_vl_moe = {
    .model_type = "qwen3_vl_moe_text",
    .architecture = "Qwen3VLMoeForConditionalGeneration",
    .wrapper = {"qwen3_vl_moe", .architecture = "Qwen3VLMoeForConditionalGeneration"},
    .defaults = vl_moe_defaults,
    .read = read_qwen3_vl_moe,
    .tensors = vl_moe_tensors,
    .spare = vl_spare,
};
