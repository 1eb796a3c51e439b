#include "cli/doctor/logits/small_model.h"

#include <math.h>

static struct model_rope rope_of(uint32_t turned_pairs, uint32_t pair_gap)
{
    struct model_rope rope = {turned_pairs, pair_gap, .attention_factor = 1};
    for (uint32_t i = 0; i < turned_pairs; i++)
        rope.frequencies[i] = powf(10000, -(float)i / (float)turned_pairs);
    return rope;
}

/*
 * The vocabulary and the units fill no whole number of tiles, and a GPU's sampler needs more than
 * one block for the vocabulary. Half of the experts are chosen, as small_weights.c needs.
 */
void small_model_describe(struct model_spec *spec)
{
    *spec = (struct model_spec){
        .architecture = "doctor's small model",
        .vocab_size = 3001,
        .hidden_size = 160,
        .layer_count = 3,
        .max_positions = 192,
        .layers = {{MODEL_FULL_ATTENTION, .mlp_units = 328},
                   {MODEL_DELTA_NET, .has_experts = true},
                   {MODEL_WINDOW_ATTENTION, .mlp_units = 75, .has_experts = true}},
        .delta_net = {.key_heads = 1,
                      .value_heads = 2,
                      .key_size = 128,
                      .value_size = 64,
                      .convolution_size = 4},
        .experts = {.count = 6,
                    .chosen = 3,
                    .units = 40,
                    .among_chosen = true,
                    .bias = true,
                    .shared_gate = true},
        .activation = {.kind = ACTIVATION_SILU},
        .layer_input_size = 16,
        .norm_epsilon = 1e-6F,
        .embedding_scale = 1,
        .block_scale = 1,
        .logit_scale = 1,
        .logit_cap = 30,
        .stored_type = ELEMENT_BF16,
    };
    spec->attentions[MODEL_FULL_ATTENTION] = (struct model_attention){
        .query_heads = 4,
        .kv_heads = 2,
        .head_size = 128,
        .scale = 1 / sqrtf(128),
        .qkv_bias = true,
        .output_bias = true,
        .qk_norm = true,
        .rope = rope_of(64, 64),
    };
    spec->attentions[MODEL_WINDOW_ATTENTION] = (struct model_attention){
        .query_heads = 1,
        .kv_heads = 1,
        .head_size = 512,
        .window = 37,
        .scale = 1 / sqrtf(512),
        .qk_norm = true,
        .value_norm = true,
        .gated = true,
        .sinks = true,
        .rope = rope_of(64, 256),
    };
}
