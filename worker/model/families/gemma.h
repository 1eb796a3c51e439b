/* What Gemma 4 takes from Gemma 3, whose file defines it. */
#pragma once

#include "worker/model/families/blocks.h"

// clang-format off
#define GEMMA_DEFAULTS                                                                             \
    {"hidden_size", 2304}, {"intermediate_size", 9216}, {"num_attention_heads", 8},                \
    {"num_key_value_heads", 4}, {"head_dim", 256}, {"rope_theta", 1e6},                            \
    {"tie_word_embeddings", true}, {"final_logit_softcapping", 0}, {"eos_token_id", 1}

/* Llama's name for the norm before the MLP here means the one after attention. */
#define GEMMA_NORMS                                                                                \
    {"post_attention_layernorm.weight", .parts = {MODEL_MIXER_OUTPUT_NORM}},                       \
    {"pre_feedforward_layernorm.weight", .parts = {MODEL_FEED_NORM}}
// clang-format on

/* Sets all but the ropes. The scores of both kinds of attention are multiplied by `scale`. */
void model_read_gemma(struct model_fields *config, struct model_spec *spec, double scale);
