/* What the operations of kernels/backend.h are told about a layer: this rank's part of it. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define BLOCK_MAX_HEAD_SIZE 512
#define BLOCK_MAX_DELTA_HEAD_SIZE 256
#define BLOCK_MAX_CONVOLUTION 8
#define BLOCK_MAX_EXPERTS 1024
#define BLOCK_MAX_CHOSEN 32

struct backend_constant;
struct backend_rotations;
struct backend_cache;
struct backend_state;
struct error;

enum activation_kind {
    ACTIVATION_SILU,
    ACTIVATION_GELU, /* the approximation by tanh */
    ACTIVATION_SIGMOID,
    /* With g = min(gate, limit) and u = up within +-limit: g * sigmoid(slope * g) * (u + 1). */
    ACTIVATION_CLAMPED_SILU,
};

/* Those that have no gate. */
enum plain_activation {
    PLAIN_GELU, /* x * (1 + erf(x / sqrt(2))) / 2 */
    PLAIN_GELU_BY_TANH,
    PLAIN_TANH,
};

/* GELU(x) = x * sigmoid(GELU_LINEAR * x + GELU_CUBIC * x^3), as 1 + tanh(u) = 2 * sigmoid(2u). */
#define GELU_LINEAR 1.5957691216F
#define GELU_CUBIC (0.044715F * GELU_LINEAR)

/* How a gate and the value that it lets through, `up`, give one value: mostly f(gate) * up. */
struct activation {
    enum activation_kind kind;
    float slope; /* these two only for ACTIVATION_CLAMPED_SILU */
    float limit;
};

/* How the pairs of a head's elements turn with their position. */
struct rotation {
    uint32_t pairs;
    float factor;             /* multiplies cosines and sines */
    const float *frequencies; /* radians per position, for each pair */
};

/*
 * Fills float[2 * pairs]: the cosines, then the sines. An angle is a float product, as in
 * transformers: the model was trained with that rounding.
 */
void rotation_fill(struct rotation rotation, uint32_t position, float *row);

/* A row of `qkv` holds the queries, then the keys, then the values. */
struct attention_layer {
    uint32_t query_heads;
    uint32_t kv_heads;
    uint32_t head_size; /* even */
    /* For each i below turned_pairs, a head's element i turns with element i + pair_gap. */
    uint32_t turned_pairs;
    uint32_t pair_gap; /* 0 < turned_pairs <= pair_gap <= head_size / 2 */
    /* A position sees itself and the window - 1 before it; 0 means all before it. */
    uint32_t window;
    float scale;
    float norm_epsilon;
    /* An earlier layer has filled the cache, and a row of `qkv` holds queries alone. */
    bool borrows_cache;
    /* uint32_t[query_heads], never falling: uneven shards have no one group size. */
    const struct backend_constant *kv_head_of;
    struct backend_rotations *rotations; /* of turned_pairs pairs */
    /* float[head_size] each, for an RMSNorm of each head before it turns or is stored; or NULL. */
    const struct backend_constant *query_norm;
    const struct backend_constant *key_norm;
    const struct backend_constant *value_norm;
    /* float[query_heads], or NULL: one more score in each head's softmax, which has no value. */
    const struct backend_constant *sinks;
    struct backend_cache *cache;
};

/* LayerNorm(x) = (x - mean(x)) / sqrt(variance(x) + epsilon) * weight + bias. */
struct layer_norm {
    const struct backend_constant *weight; /* float[width] each */
    const struct backend_constant *bias;
    float epsilon; /* as small as 1e-12 */
};

/* How rows become one, column by column. A NaN in any of them gives NaN. */
enum pool_kind {
    POOL_MEAN,
    POOL_MAX,
    POOL_SUM_OVER_ROOT, /* their sum over the square root of their number */
};

#define DELTA_LENGTH_EPSILON 1e-6F

/*
 * Gated DeltaNet. A row of `qkvz` holds queries and keys (key_heads of key_size each), then values
 * and output gates z (value_heads of value_size each). A row of `ba` holds b, then a, for each
 * value head. A value head has a state S, float[key_size][value_size]. For each position in turn:
 *
 *     q, k, v = SiLU(a causal convolution of each channel of q, k and v over the last positions)
 *     q, k    = each head over sqrt(the sum of its squares + 1e-6); q also over sqrt(key_size)
 *     S       = S * exp(-decay_rate * softplus(a + decay_bias))
 *     S       = S + k (v - k S) * sigmoid(b)
 *     out     = RMSNorm(q S) * norm * SiLU(z)
 */
struct delta_layer {
    uint32_t key_heads;
    uint32_t value_heads;
    uint32_t key_size;
    uint32_t value_size;
    uint32_t convolution_size;
    float norm_epsilon;
    const struct backend_constant *key_head_of; /* uint32_t[value_heads], never falling */
    const struct backend_constant *convolution; /* float[channel][convolution_size], oldest first */
    const struct backend_constant *decay_rates; /* float[value_heads] */
    const struct backend_constant *decay_biases; /* float[value_heads] */
    const struct backend_constant *norm;         /* float[value_size] */
    struct backend_state *state;
};

/* The columns of `qkvz` that the convolution takes: all before z. */
static inline uint32_t delta_channels(const struct delta_layer *layer)
{
    return 2 * layer->key_heads * layer->key_size + layer->value_heads * layer->value_size;
}

/* Against the limits above. */
bool delta_check_sizes(const struct delta_layer *layer, struct error *error);

/* The floats in one slot of the layer's state: each S, and the inputs of the last positions. */
static inline uint64_t delta_state_floats(const struct delta_layer *layer)
{
    return (uint64_t)layer->value_heads * layer->value_size * layer->key_size +
           (uint64_t)delta_channels(layer) * (layer->convolution_size - 1);
}

/*
 * A row goes to the experts with the highest logits, the lowest index among equals. Their weights
 * are a softmax: of the chosen logits if `among_chosen`, and otherwise of all the logits.
 */
struct expert_router {
    bool among_chosen;
    const struct backend_constant *scales; /* float[expert], which multiply the weights; or NULL */
};
