/*
 * The tensors that a model may have, by what they do. A checkpoint may store several parts in one
 * tensor, or one part in several; names.h and formats/ deal with that.
 */
#pragma once

#include "worker/model/spec.h"

enum model_part {
    MODEL_EMBEDDING,
    MODEL_OUTPUT_HEAD,
    MODEL_FINAL_NORM,
    MODEL_INPUTS_EMBEDDING, /* these three make all the layers' inputs (layer_input_size) */
    MODEL_INPUTS_PROJECTION,
    MODEL_INPUTS_NORM,
    MODEL_POSITIONS, /* these four in an encoder */
    MODEL_TOKEN_TYPES,
    MODEL_EMBEDDING_NORM,
    MODEL_EMBEDDING_NORM_BIAS,
    MODEL_FIRST_DENSE, /* those of struct model_output */
    MODEL_SECOND_DENSE,
    MODEL_FIRST_DENSE_BIAS,
    MODEL_SECOND_DENSE_BIAS,

    /* Each layer has its own of the rest. */
    MODEL_MIXER_NORM,
    MODEL_MIXER_OUTPUT_NORM,
    MODEL_FEED_NORM, /* before the feed-forward; in an encoder, after it */
    MODEL_FEED_OUTPUT_NORM,
    MODEL_MIXER_NORM_BIAS, /* these two in an encoder */
    MODEL_FEED_NORM_BIAS,
    MODEL_LAYER_SCALE,

    MODEL_QUERY,
    MODEL_KEY,
    MODEL_VALUE,
    MODEL_ATTENTION_GATE,
    MODEL_ATTENTION_OUTPUT,
    MODEL_QUERY_BIAS,
    MODEL_KEY_BIAS,
    MODEL_VALUE_BIAS,
    MODEL_ATTENTION_GATE_BIAS,
    MODEL_ATTENTION_OUTPUT_BIAS,
    MODEL_QUERY_NORM,
    MODEL_KEY_NORM,
    MODEL_SINKS,

    MODEL_DELTA_QUERY,
    MODEL_DELTA_KEY,
    MODEL_DELTA_VALUE,
    MODEL_DELTA_Z,
    MODEL_DELTA_B,
    MODEL_DELTA_A,
    MODEL_DELTA_OUTPUT,
    MODEL_DELTA_QUERY_CONVOLUTION,
    MODEL_DELTA_KEY_CONVOLUTION,
    MODEL_DELTA_VALUE_CONVOLUTION,
    MODEL_DELTA_LOG_RATES,
    MODEL_DELTA_BIASES,
    MODEL_DELTA_NORM,

    MODEL_GATE,
    MODEL_UP,
    MODEL_DOWN,
    MODEL_GATE_BIAS,
    MODEL_UP_BIAS,
    MODEL_DOWN_BIAS,

    MODEL_ROUTER,
    MODEL_ROUTER_BIAS,
    MODEL_SHARED_GATE,
    MODEL_ROUTER_NORM, /* these five with model_experts.own_norms */
    MODEL_EXPERT_SCALES,
    MODEL_EXPERTS_NORM,
    MODEL_EXPERTS_OUTPUT_NORM,
    MODEL_MLP_OUTPUT_NORM,

    MODEL_INPUT_GATE, /* the layer's third block (layer_input_size) */
    MODEL_INPUT_OUTPUT,
    MODEL_INPUT_OUTPUT_NORM,

    /* Each expert has its own of the rest. */
    MODEL_EXPERT_GATE,
    MODEL_EXPERT_UP,
    MODEL_EXPERT_DOWN,
    MODEL_EXPERT_GATE_BIAS,
    MODEL_EXPERT_UP_BIAS,
    MODEL_EXPERT_DOWN_BIAS,
    MODEL_PART_COUNT,
};

#define MODEL_LABEL_SIZE 96
#define MODEL_FIRST_LAYER_PART MODEL_MIXER_NORM
#define MODEL_FIRST_EXPERT_PART MODEL_EXPERT_GATE

/* One tensor of a model. `layer` and `expert` are 0 where they do not apply. */
struct model_place {
    enum model_part part;
    uint32_t layer;
    uint32_t expert;
};

/* Row-major. A matrix has a row for each output; a vector has a row for each element. */
struct model_shape {
    uint32_t rows;
    uint32_t columns;
};

/* What a part's rows, or its columns, stand for. layout.h says how ranks share each. */
enum model_axis {
    AXIS_ONE,
    AXIS_HIDDEN,
    AXIS_VOCAB,
    AXIS_QUERY_HEADS,
    AXIS_KV_HEADS,
    AXIS_QUERIES, /* all elements of all query heads */
    AXIS_KEYS,
    AXIS_HEAD, /* the elements of one head */
    AXIS_DELTA_VALUE_HEADS,
    AXIS_DELTA_KEY_HEADS,
    AXIS_DELTA_VALUES,
    AXIS_DELTA_KEYS,
    AXIS_DELTA_HEAD,
    AXIS_CONVOLUTION,
    AXIS_MLP_UNITS,
    AXIS_EXPERTS,
    AXIS_EXPERT_UNITS,
    AXIS_LAYER_INPUT,
    AXIS_LAYER_INPUTS, /* those of all layers */
    AXIS_POSITIONS,
    AXIS_TOKEN_TYPES,
    AXIS_FIRST_DENSE,
    AXIS_SECOND_DENSE,
};

enum model_part_kind {
    PART_NUMBERS,        /* few enough to be read whole, as floats */
    PART_NORM,           /* the same, and the spec's norm_offset is added */
    PART_MATRIX,         /* of a product in a layer; what --quantization quantises */
    PART_PRECISE_MATRIX, /* an embedding, a head, a router or a small gate */
};

struct model_part_facts {
    /* Its usual name in a layer. The weights' hash covers this, and not the stored name. */
    const char *label;
    enum model_part_kind kind;
    enum model_axis rows;
    enum model_axis columns;
    enum model_part bias; /* of a matrix that can have one; otherwise 0 */
};

const struct model_part_facts *model_part_facts(enum model_part part);
bool model_part_is_matrix(enum model_part part);
bool model_has_part(const struct model_spec *spec, enum model_part part, uint32_t layer);
/* How many of the part a layer that has it has: one, or one for each expert. */
uint32_t model_part_copies(const struct model_spec *spec, enum model_part part);
/* Writes a label such as model.layers.3.mlp.up_proj.weight, and returns it. */
const char *model_place_label(struct model_place place, char label[MODEL_LABEL_SIZE]);

/*
 * Steps through every place that the model has, a tied output head included: by layer, then part,
 * then expert. Start from a zeroed place, which is the embedding. False after the last.
 */
bool model_place_next(const struct model_spec *spec, struct model_place *place);
