#include "worker/model/parts.h"

#include <stdio.h>

enum condition {
    ALWAYS,
    IN_DECODER,
    IN_ENCODER,
    WITH_LOGITS,
    WITH_FIRST_DENSE,
    WITH_SECOND_DENSE,
    WITH_FIRST_DENSE_BIAS,
    WITH_SECOND_DENSE_BIAS,
    WITH_LAYER_INPUTS,
    WITH_OUTPUT_NORMS,
    WITH_LAYER_SCALES,
    WITH_ATTENTION,
    WITH_KEYS,
    WITH_ATTENTION_GATE,
    WITH_QUERY_BIAS,
    WITH_KEY_BIAS,
    WITH_ATTENTION_GATE_BIAS,
    WITH_OUTPUT_BIAS,
    WITH_QUERY_NORM,
    WITH_KEY_NORM,
    WITH_SINKS,
    WITH_DELTA_NET,
    WITH_MLP,
    WITH_MLP_BIAS,
    WITH_MLP_GATE,
    WITH_MLP_GATE_BIAS,
    WITH_EXPERTS,
    WITH_EXPERT_BIAS,
    WITH_SHARED_GATE,
    WITH_OWN_NORMS,
};

#define NUMBERS(label, rows)                                                                       \
    {                                                                                              \
        label, PART_NUMBERS, AXIS_##rows, AXIS_ONE, 0                                              \
    }
#define NORM(label, rows)                                                                          \
    {                                                                                              \
        label, PART_NORM, AXIS_##rows, AXIS_ONE, 0                                                 \
    }
#define CONVOLUTION(label, rows)                                                                   \
    {                                                                                              \
        label, PART_NUMBERS, AXIS_##rows, AXIS_CONVOLUTION, 0                                      \
    }
#define TABLE(label, rows)                                                                         \
    {                                                                                              \
        label, PART_NUMBERS, AXIS_##rows, AXIS_HIDDEN, 0                                           \
    }
#define MATRIX(label, rows, columns, bias)                                                         \
    {                                                                                              \
        label, PART_MATRIX, AXIS_##rows, AXIS_##columns, bias                                      \
    }
#define PRECISE(label, rows, columns, bias)                                                        \
    {                                                                                              \
        label, PART_PRECISE_MATRIX, AXIS_##rows, AXIS_##columns, bias                              \
    }

static const struct {
    enum condition condition;
    struct model_part_facts facts;
} parts[MODEL_PART_COUNT] = {
    [MODEL_EMBEDDING] = {ALWAYS, PRECISE("model.embed_tokens.weight", VOCAB, HIDDEN, 0)},
    [MODEL_OUTPUT_HEAD] = {WITH_LOGITS, PRECISE("lm_head.weight", VOCAB, HIDDEN, 0)},
    [MODEL_FINAL_NORM] = {IN_DECODER, NORM("model.norm.weight", HIDDEN)},
    [MODEL_INPUTS_EMBEDDING] = {WITH_LAYER_INPUTS, PRECISE("model.embed_tokens_per_layer.weight",
                                                           VOCAB, LAYER_INPUTS, 0)},
    [MODEL_INPUTS_PROJECTION] = {WITH_LAYER_INPUTS,
                                 PRECISE("model.per_layer_model_projection.weight", LAYER_INPUTS,
                                         HIDDEN, 0)},
    [MODEL_INPUTS_NORM] = {WITH_LAYER_INPUTS,
                           NORM("model.per_layer_projection_norm.weight", LAYER_INPUT)},
    [MODEL_POSITIONS] = {IN_ENCODER, TABLE("model.positions.weight", POSITIONS)},
    [MODEL_TOKEN_TYPES] = {IN_ENCODER, TABLE("model.token_types.weight", TOKEN_TYPES)},
    [MODEL_EMBEDDING_NORM] = {IN_ENCODER, NORM("model.embedding_norm.weight", HIDDEN)},
    [MODEL_EMBEDDING_NORM_BIAS] = {IN_ENCODER, NUMBERS("model.embedding_norm.bias", HIDDEN)},
    [MODEL_FIRST_DENSE] = {WITH_FIRST_DENSE,
                           PRECISE("score.weight", FIRST_DENSE, HIDDEN, MODEL_FIRST_DENSE_BIAS)},
    [MODEL_SECOND_DENSE] = {WITH_SECOND_DENSE, PRECISE("score_2.weight", SECOND_DENSE, FIRST_DENSE,
                                                       MODEL_SECOND_DENSE_BIAS)},
    [MODEL_FIRST_DENSE_BIAS] = {WITH_FIRST_DENSE_BIAS, NUMBERS("score.bias", FIRST_DENSE)},
    [MODEL_SECOND_DENSE_BIAS] = {WITH_SECOND_DENSE_BIAS, NUMBERS("score_2.bias", SECOND_DENSE)},

    [MODEL_MIXER_NORM] = {ALWAYS, NORM("input_layernorm.weight", HIDDEN)},
    [MODEL_MIXER_OUTPUT_NORM] = {WITH_OUTPUT_NORMS, NORM("mixer_output_norm.weight", HIDDEN)},
    [MODEL_FEED_NORM] = {ALWAYS, NORM("post_attention_layernorm.weight", HIDDEN)},
    [MODEL_FEED_OUTPUT_NORM] = {WITH_OUTPUT_NORMS,
                                NORM("post_feedforward_layernorm.weight", HIDDEN)},
    [MODEL_MIXER_NORM_BIAS] = {IN_ENCODER, NUMBERS("input_layernorm.bias", HIDDEN)},
    [MODEL_FEED_NORM_BIAS] = {IN_ENCODER, NUMBERS("post_attention_layernorm.bias", HIDDEN)},
    [MODEL_LAYER_SCALE] = {WITH_LAYER_SCALES, NUMBERS("layer_scalar", ONE)},

    [MODEL_QUERY] = {WITH_ATTENTION,
                     MATRIX("self_attn.q_proj.weight", QUERIES, HIDDEN, MODEL_QUERY_BIAS)},
    [MODEL_KEY] = {WITH_KEYS, MATRIX("self_attn.k_proj.weight", KEYS, HIDDEN, MODEL_KEY_BIAS)},
    [MODEL_VALUE] = {WITH_KEYS, MATRIX("self_attn.v_proj.weight", KEYS, HIDDEN, MODEL_VALUE_BIAS)},
    [MODEL_ATTENTION_GATE] = {WITH_ATTENTION_GATE, MATRIX("self_attn.gate_proj.weight", QUERIES,
                                                          HIDDEN, MODEL_ATTENTION_GATE_BIAS)},
    [MODEL_ATTENTION_OUTPUT] = {WITH_ATTENTION, MATRIX("self_attn.o_proj.weight", HIDDEN, QUERIES,
                                                       MODEL_ATTENTION_OUTPUT_BIAS)},
    [MODEL_QUERY_BIAS] = {WITH_QUERY_BIAS, NUMBERS("self_attn.q_proj.bias", QUERIES)},
    [MODEL_KEY_BIAS] = {WITH_KEY_BIAS, NUMBERS("self_attn.k_proj.bias", KEYS)},
    [MODEL_VALUE_BIAS] = {WITH_KEY_BIAS, NUMBERS("self_attn.v_proj.bias", KEYS)},
    [MODEL_ATTENTION_GATE_BIAS] = {WITH_ATTENTION_GATE_BIAS,
                                   NUMBERS("self_attn.gate_proj.bias", QUERIES)},
    [MODEL_ATTENTION_OUTPUT_BIAS] = {WITH_OUTPUT_BIAS, NUMBERS("self_attn.o_proj.bias", HIDDEN)},
    [MODEL_QUERY_NORM] = {WITH_QUERY_NORM, NORM("self_attn.q_norm.weight", HEAD)},
    [MODEL_KEY_NORM] = {WITH_KEY_NORM, NORM("self_attn.k_norm.weight", HEAD)},
    [MODEL_SINKS] = {WITH_SINKS, NUMBERS("self_attn.sinks", QUERY_HEADS)},

    [MODEL_DELTA_QUERY] = {WITH_DELTA_NET,
                           MATRIX("linear_attn.in_proj_q.weight", DELTA_KEYS, HIDDEN, 0)},
    [MODEL_DELTA_KEY] = {WITH_DELTA_NET,
                         MATRIX("linear_attn.in_proj_k.weight", DELTA_KEYS, HIDDEN, 0)},
    [MODEL_DELTA_VALUE] = {WITH_DELTA_NET,
                           MATRIX("linear_attn.in_proj_v.weight", DELTA_VALUES, HIDDEN, 0)},
    [MODEL_DELTA_Z] = {WITH_DELTA_NET,
                       MATRIX("linear_attn.in_proj_z.weight", DELTA_VALUES, HIDDEN, 0)},
    [MODEL_DELTA_B] = {WITH_DELTA_NET,
                       PRECISE("linear_attn.in_proj_b.weight", DELTA_VALUE_HEADS, HIDDEN, 0)},
    [MODEL_DELTA_A] = {WITH_DELTA_NET,
                       PRECISE("linear_attn.in_proj_a.weight", DELTA_VALUE_HEADS, HIDDEN, 0)},
    [MODEL_DELTA_OUTPUT] = {WITH_DELTA_NET,
                            MATRIX("linear_attn.out_proj.weight", HIDDEN, DELTA_VALUES, 0)},
    [MODEL_DELTA_QUERY_CONVOLUTION] = {WITH_DELTA_NET,
                                       CONVOLUTION("linear_attn.conv1d_q.weight", DELTA_KEYS)},
    [MODEL_DELTA_KEY_CONVOLUTION] = {WITH_DELTA_NET,
                                     CONVOLUTION("linear_attn.conv1d_k.weight", DELTA_KEYS)},
    [MODEL_DELTA_VALUE_CONVOLUTION] = {WITH_DELTA_NET,
                                       CONVOLUTION("linear_attn.conv1d_v.weight", DELTA_VALUES)},
    [MODEL_DELTA_LOG_RATES] = {WITH_DELTA_NET, NUMBERS("linear_attn.A_log", DELTA_VALUE_HEADS)},
    [MODEL_DELTA_BIASES] = {WITH_DELTA_NET, NUMBERS("linear_attn.dt_bias", DELTA_VALUE_HEADS)},
    [MODEL_DELTA_NORM] = {WITH_DELTA_NET, NUMBERS("linear_attn.norm.weight", DELTA_HEAD)},

    [MODEL_GATE] = {WITH_MLP_GATE,
                    MATRIX("mlp.gate_proj.weight", MLP_UNITS, HIDDEN, MODEL_GATE_BIAS)},
    [MODEL_UP] = {WITH_MLP, MATRIX("mlp.up_proj.weight", MLP_UNITS, HIDDEN, MODEL_UP_BIAS)},
    [MODEL_DOWN] = {WITH_MLP, MATRIX("mlp.down_proj.weight", HIDDEN, MLP_UNITS, MODEL_DOWN_BIAS)},
    [MODEL_GATE_BIAS] = {WITH_MLP_GATE_BIAS, NUMBERS("mlp.gate_proj.bias", MLP_UNITS)},
    [MODEL_UP_BIAS] = {WITH_MLP_BIAS, NUMBERS("mlp.up_proj.bias", MLP_UNITS)},
    [MODEL_DOWN_BIAS] = {WITH_MLP_BIAS, NUMBERS("mlp.down_proj.bias", HIDDEN)},

    [MODEL_ROUTER] = {WITH_EXPERTS, PRECISE("mlp.gate.weight", EXPERTS, HIDDEN, MODEL_ROUTER_BIAS)},
    [MODEL_ROUTER_BIAS] = {WITH_EXPERT_BIAS, NUMBERS("mlp.gate.bias", EXPERTS)},
    [MODEL_SHARED_GATE] = {WITH_SHARED_GATE,
                           PRECISE("mlp.shared_expert_gate.weight", ONE, HIDDEN, 0)},
    [MODEL_ROUTER_NORM] = {WITH_OWN_NORMS, NUMBERS("router.scale", HIDDEN)},
    [MODEL_EXPERT_SCALES] = {WITH_OWN_NORMS, NUMBERS("router.per_expert_scale", EXPERTS)},
    [MODEL_EXPERTS_NORM] = {WITH_OWN_NORMS, NORM("pre_feedforward_layernorm_2.weight", HIDDEN)},
    [MODEL_EXPERTS_OUTPUT_NORM] = {WITH_OWN_NORMS,
                                   NORM("post_feedforward_layernorm_2.weight", HIDDEN)},
    [MODEL_MLP_OUTPUT_NORM] = {WITH_OWN_NORMS, NORM("post_feedforward_layernorm_1.weight", HIDDEN)},

    [MODEL_INPUT_GATE] = {WITH_LAYER_INPUTS,
                          MATRIX("per_layer_input_gate.weight", LAYER_INPUT, HIDDEN, 0)},
    [MODEL_INPUT_OUTPUT] = {WITH_LAYER_INPUTS,
                            MATRIX("per_layer_projection.weight", HIDDEN, LAYER_INPUT, 0)},
    [MODEL_INPUT_OUTPUT_NORM] = {WITH_LAYER_INPUTS,
                                 NORM("post_per_layer_input_norm.weight", HIDDEN)},

    [MODEL_EXPERT_GATE] = {WITH_EXPERTS, MATRIX("gate_proj.weight", EXPERT_UNITS, HIDDEN,
                                                MODEL_EXPERT_GATE_BIAS)},
    [MODEL_EXPERT_UP] = {WITH_EXPERTS,
                         MATRIX("up_proj.weight", EXPERT_UNITS, HIDDEN, MODEL_EXPERT_UP_BIAS)},
    [MODEL_EXPERT_DOWN] = {WITH_EXPERTS, MATRIX("down_proj.weight", HIDDEN, EXPERT_UNITS,
                                                MODEL_EXPERT_DOWN_BIAS)},
    [MODEL_EXPERT_GATE_BIAS] = {WITH_EXPERT_BIAS, NUMBERS("gate_proj.bias", EXPERT_UNITS)},
    [MODEL_EXPERT_UP_BIAS] = {WITH_EXPERT_BIAS, NUMBERS("up_proj.bias", EXPERT_UNITS)},
    [MODEL_EXPERT_DOWN_BIAS] = {WITH_EXPERT_BIAS, NUMBERS("down_proj.bias", HIDDEN)},
};

const struct model_part_facts *model_part_facts(enum model_part part)
{
    return &parts[part].facts;
}

bool model_part_is_matrix(enum model_part part)
{
    return parts[part].facts.kind == PART_MATRIX || parts[part].facts.kind == PART_PRECISE_MATRIX;
}

bool model_has_part(const struct model_spec *spec, enum model_part part, uint32_t index)
{
    if (part < MODEL_FIRST_LAYER_PART ? index > 0 : index >= spec->layer_count)
        return false;
    const struct model_layer *layer = &spec->layers[index];
    const struct model_attention *attention = model_attention_of(spec, index);
    bool keys = attention && !layer->borrows_cache;
    bool is_encoder = model_is_encoder(spec);
    const struct model_output *output = &spec->output;
    const bool holds[] = {
        [ALWAYS] = true,
        [IN_DECODER] = !is_encoder,
        [IN_ENCODER] = is_encoder,
        [WITH_LOGITS] = output->task == MODEL_GENERATES,
        [WITH_FIRST_DENSE] = output->dense_count > 0,
        [WITH_SECOND_DENSE] = output->dense_count > 1,
        [WITH_FIRST_DENSE_BIAS] = output->dense_count > 0 && output->denses[0].bias,
        [WITH_SECOND_DENSE_BIAS] = output->dense_count > 1 && output->denses[1].bias,
        [WITH_LAYER_INPUTS] = spec->layer_input_size > 0,
        [WITH_OUTPUT_NORMS] = spec->output_norms,
        [WITH_LAYER_SCALES] = spec->layer_scales,
        [WITH_ATTENTION] = attention,
        [WITH_KEYS] = keys,
        [WITH_ATTENTION_GATE] = attention && attention->gated,
        [WITH_QUERY_BIAS] = attention && attention->qkv_bias,
        [WITH_KEY_BIAS] = keys && attention->qkv_bias,
        [WITH_ATTENTION_GATE_BIAS] = attention && attention->gated && attention->qkv_bias,
        [WITH_OUTPUT_BIAS] = attention && attention->output_bias,
        [WITH_QUERY_NORM] = attention && attention->qk_norm,
        [WITH_KEY_NORM] = keys && attention->qk_norm,
        [WITH_SINKS] = attention && attention->sinks,
        [WITH_DELTA_NET] = !attention,
        [WITH_MLP] = layer->mlp_units > 0,
        [WITH_MLP_BIAS] = layer->mlp_units > 0 && spec->mlp_bias,
        [WITH_MLP_GATE] = layer->mlp_units > 0 && !is_encoder,
        [WITH_MLP_GATE_BIAS] = layer->mlp_units > 0 && !is_encoder && spec->mlp_bias,
        [WITH_EXPERTS] = layer->has_experts,
        [WITH_EXPERT_BIAS] = layer->has_experts && spec->experts.bias,
        [WITH_SHARED_GATE] =
            layer->has_experts && layer->mlp_units > 0 && spec->experts.shared_gate,
        [WITH_OWN_NORMS] = layer->has_experts && layer->mlp_units > 0 && spec->experts.own_norms,
    };
    return holds[parts[part].condition];
}

uint32_t model_part_copies(const struct model_spec *spec, enum model_part part)
{
    return part >= MODEL_FIRST_EXPERT_PART ? spec->experts.count : 1;
}

const char *model_place_label(struct model_place place, char label[MODEL_LABEL_SIZE])
{
    const char *end = parts[place.part].facts.label;
    if (place.part >= MODEL_FIRST_EXPERT_PART)
        snprintf(label, MODEL_LABEL_SIZE, "model.layers.%u.mlp.experts.%u.%s", place.layer,
                 place.expert, end);
    else if (place.part >= MODEL_FIRST_LAYER_PART)
        snprintf(label, MODEL_LABEL_SIZE, "model.layers.%u.%s", place.layer, end);
    else
        snprintf(label, MODEL_LABEL_SIZE, "%s", end);
    return label;
}

bool model_place_next(const struct model_spec *spec, struct model_place *place)
{
    if (++place->expert < model_part_copies(spec, place->part))
        return true;
    place->expert = 0;
    do {
        if (++place->part == MODEL_PART_COUNT) {
            place->part = MODEL_FIRST_LAYER_PART;
            if (++place->layer >= spec->layer_count)
                return false;
        }
    } while (!model_has_part(spec, place->part, place->layer));
    return true;
}
