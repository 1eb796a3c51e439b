/*
 * Reads the blocks that families share, from the keys that most of them use. After a failure these
 * leave harmless values, so a family reads on without checking.
 */
#pragma once

#include "worker/model/families/family.h"
#include "worker/model/rope_config.h"

/* Among a family's tensors: the two usual ways to store experts. */
// clang-format off
#define MODEL_STACKED_EXPERTS(module)                                                              \
    {module ".gate_up_proj", .parts = {MODEL_EXPERT_GATE, MODEL_EXPERT_UP}},                       \
    {module ".down_proj", .parts = {MODEL_EXPERT_DOWN}}
#define MODEL_SEPARATE_EXPERTS(module)                                                             \
    {module ".#.gate_proj.weight", .parts = {MODEL_EXPERT_GATE}},                                  \
    {module ".#.up_proj.weight", .parts = {MODEL_EXPERT_UP}},                                      \
    {module ".#.down_proj.weight", .parts = {MODEL_EXPERT_DOWN}}
// clang-format on

/* As a family's `spare`: the vision tower of a wrapper that is built like LLaVA. */
extern const char *const model_llava_spare[];

/* Sets the heads and the usual scale of MODEL_FULL_ATTENTION, and returns it. */
struct model_attention *model_read_attention(struct model_fields *config, struct model_spec *spec);
/* Sets the KV heads and head size from those keys. Where one is absent, it keeps what is there. */
void model_read_heads(struct model_fields *config, const char *kv_heads_key,
                      const char *head_size_key, struct model_attention *attention);
/* attention_bias, for all four products. */
void model_read_attention_bias(struct model_fields *config, struct model_attention *attention);

/* sliding_window, or 0 if that is null. */
uint32_t model_read_window(struct model_fields *config);
/*
 * Makes MODEL_WINDOW_ATTENTION a copy of MODEL_FULL_ATTENTION with this window, which may be 0 for
 * none, and gives it to the layers that layer_types lists. Without layer_types, it goes to all
 * layers but every `full_every`th, and to all if that is 0.
 */
void model_read_windowed_layers(struct model_fields *config, struct model_spec *spec,
                                uint32_t window, uint32_t full_every);
/* The same choice of layers, between MODEL_FULL_ATTENTION and any other mixer. */
void model_read_layer_types(struct model_fields *config, struct model_spec *spec,
                            enum model_mixer other, uint32_t full_every);
/* For a family that has its window in all layers or in none, whatever layer_types says. */
void model_expect_layers_alike(struct model_fields *config, const struct model_spec *spec);

/* Refuses a hidden_act other than SiLU. */
void model_read_silu(struct model_fields *config, struct model_spec *spec);
/* Gives every layer an MLP with as many units as that key says. */
void model_read_mlp(struct model_fields *config, struct model_spec *spec, const char *units_key);
/* num_experts, or num_local_experts. The family's defaults give both. */
uint32_t model_read_expert_count(struct model_fields *config, uint32_t least);
/* Gives every layer the experts. The weights of the chosen ones add up to 1. */
void model_read_experts(struct model_fields *config, struct model_spec *spec,
                        const char *chosen_key, const char *units_key);
