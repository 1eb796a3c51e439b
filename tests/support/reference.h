/* What kernels/blocks.h says, word for word and in doubles, for the tests of both back ends. */
#pragma once

#include <math.h>
#include <stdlib.h>

#include "common/base/memory.h"
#include "kernels/blocks.h"

static const struct activation reference_activations[] = {
    {.kind = ACTIVATION_SILU},
    {.kind = ACTIVATION_GELU},
    {.kind = ACTIVATION_SIGMOID},
    {.kind = ACTIVATION_CLAMPED_SILU, .slope = 1.702F, .limit = 3},
};

static inline double reference_sigmoid(double x)
{
    return 1 / (1 + exp(-x));
}

static inline double reference_activate(struct activation activation, double gate, double up)
{
    switch (activation.kind) {
    case ACTIVATION_SILU:
        return gate * reference_sigmoid(gate) * up;
    case ACTIVATION_GELU:
        return gate / 2 * (1 + tanh(sqrt(2 / M_PI) * (gate + 0.044715 * pow(gate, 3)))) * up;
    case ACTIVATION_SIGMOID:
        return reference_sigmoid(gate) * up;
    case ACTIVATION_CLAMPED_SILU:
        break;
    }
    gate = fmin(gate, activation.limit);
    up = fmax(fmin(up, activation.limit), -activation.limit);
    return gate * reference_sigmoid(activation.slope * gate) * (up + 1);
}

static const enum plain_activation reference_plain_activations[] = {PLAIN_GELU, PLAIN_GELU_BY_TANH,
                                                                    PLAIN_TANH};
static const enum pool_kind reference_pool_kinds[] = {POOL_MEAN, POOL_MAX, POOL_SUM_OVER_ROOT};

static inline double reference_activate_plain(enum plain_activation activation, double x)
{
    if (activation == PLAIN_GELU_BY_TANH)
        return reference_activate((struct activation){.kind = ACTIVATION_GELU}, x, 1);
    return activation == PLAIN_GELU ? x * erfc(-x / M_SQRT2) / 2 : tanh(x);
}

static inline void reference_layer_norm(double *values, const float *weight, const float *bias,
                                        double epsilon, size_t width)
{
    double mean = 0;
    double variance = 0;
    for (size_t i = 0; i < width; i++)
        mean += values[i];
    mean /= (double)width;
    for (size_t i = 0; i < width; i++)
        variance += pow(values[i] - mean, 2) / (double)width;
    for (size_t i = 0; i < width; i++)
        values[i] = (values[i] - mean) / sqrt(variance + epsilon) * weight[i] + bias[i];
}

/* Of one column, whose `count` values lie `stride` apart. */
static inline double reference_pool(enum pool_kind kind, const float *values, size_t stride,
                                    size_t count)
{
    double sum = 0;
    double best = -INFINITY;
    for (size_t i = 0; i < count; i++) {
        sum += values[i * stride];
        best = fmax(best, values[i * stride]);
    }
    if (kind == POOL_MAX)
        return isnan(sum) ? NAN : best;
    return sum / (kind == POOL_MEAN ? (double)count : sqrt((double)count));
}

/* All the heads of one row of a run. `qkv` is dense, and begins with the run's first row. */
static inline void reference_attend_whole(double *out, const float *qkv,
                                          const struct attention_layer *layer, size_t row,
                                          size_t length)
{
    size_t size = layer->head_size;
    size_t width = layer->query_heads * size;
    double *scores = memory_alloc(length, sizeof(*scores));
    for (size_t head = 0; head < width; head += size) {
        double best = -INFINITY;
        for (size_t key = 0; key < length; key++) {
            scores[key] = 0;
            for (size_t i = head; i < head + size; i++)
                scores[key] += (double)qkv[3 * row * width + i] * qkv[(3 * key + 1) * width + i];
            best = fmax(best, scores[key]);
        }
        double total = 0;
        for (size_t key = 0; key < length; key++) {
            scores[key] = exp((scores[key] - best) * layer->scale);
            total += scores[key];
        }
        for (size_t i = head; i < head + size; i++) {
            out[i] = 0;
            for (size_t key = 0; key < length; key++)
                out[i] += scores[key] / total * qkv[(3 * key + 2) * width + i];
        }
    }
    free(scores);
}

/* One sequence, from position 0. Only the sizes of `layer` are read, and its norm_epsilon. */
struct reference_delta {
    struct delta_layer layer;
    uint32_t length;
    uint32_t key_head_of[8];
    float *convolution;
    float *decay_rates;
    float *decay_biases;
    float *norm;
    float *qkvz;
    float *ba;
};

static inline uint32_t reference_value_width(const struct delta_layer *layer)
{
    return layer->value_heads * layer->value_size;
}

static inline uint32_t reference_qkvz_width(const struct delta_layer *layer)
{
    return 2 * layer->key_heads * layer->key_size + 2 * reference_value_width(layer);
}

/* Returns the sum of their squares. */
static inline double reference_convolve(const struct reference_delta *problem, double *out,
                                        size_t position, size_t first, size_t count)
{
    size_t taps = problem->layer.convolution_size;
    size_t width = reference_qkvz_width(&problem->layer);
    double squares = 0;
    for (size_t i = 0; i < count; i++) {
        double sum = 0;
        for (size_t back = 0; back < taps && back <= position; back++) {
            sum += (double)problem->convolution[(first + i + 1) * taps - 1 - back] *
                   problem->qkvz[(position - back) * width + first + i];
        }
        out[i] = sum * reference_sigmoid(sum);
        squares += out[i] * out[i];
    }
    return squares;
}

static inline void reference_delta_step(const struct reference_delta *problem, double *out,
                                        double *state, size_t head, size_t position)
{
    const struct delta_layer *layer = &problem->layer;
    size_t keys = layer->key_size;
    size_t values = layer->value_size;
    size_t key_width = layer->key_heads * keys;
    size_t first_key = problem->key_head_of[head] * keys;
    double q[BLOCK_MAX_DELTA_HEAD_SIZE];
    double k[BLOCK_MAX_DELTA_HEAD_SIZE];
    double v[BLOCK_MAX_DELTA_HEAD_SIZE];
    double q_length = sqrt(reference_convolve(problem, q, position, first_key, keys) + 1e-6);
    double k_length =
        sqrt(reference_convolve(problem, k, position, key_width + first_key, keys) + 1e-6);
    reference_convolve(problem, v, position, 2 * key_width + head * values, values);
    const float *b = problem->ba + position * 2 * layer->value_heads + head;
    double a = (double)b[layer->value_heads] + problem->decay_biases[head];
    double decay = exp(-problem->decay_rates[head] * log1p(exp(a)));

    double squares = 0;
    for (size_t j = 0; j < values; j++) {
        double recalled = 0;
        for (size_t i = 0; i < keys; i++) {
            state[i * values + j] *= decay;
            recalled += k[i] / k_length * state[i * values + j];
        }
        out[j] = 0;
        for (size_t i = 0; i < keys; i++) {
            state[i * values + j] += k[i] / k_length * (v[j] - recalled) * reference_sigmoid(*b);
            out[j] += q[i] / q_length / sqrt((double)keys) * state[i * values + j];
        }
        squares += out[j] * out[j];
    }
    const float *z = problem->qkvz + position * reference_qkvz_width(layer) + 2 * key_width +
                     (layer->value_heads + head) * values;
    for (size_t j = 0; j < values; j++) {
        out[j] *= problem->norm[j] / sqrt(squares / (double)values + layer->norm_epsilon) * z[j] *
                  reference_sigmoid(z[j]);
    }
}

/* [position][value head][value_size]. The caller frees it. */
static inline double *reference_delta_rule(const struct reference_delta *problem)
{
    const struct delta_layer *layer = &problem->layer;
    size_t width = reference_value_width(layer);
    double *out = memory_alloc(problem->length * width, sizeof(*out));
    for (size_t head = 0; head < layer->value_heads; head++) {
        double *state = memory_alloc((size_t)layer->key_size * layer->value_size, sizeof(*state));
        for (size_t position = 0; position < problem->length; position++) {
            reference_delta_step(problem, out + position * width + head * layer->value_size, state,
                                 head, position);
        }
        free(state);
    }
    return out;
}
