/* The functions of struct activation and enum plain_activation, for one value. */
#pragma once

#include "kernels/cuda/device/elements.cuh"

/* value * sigmoid(x). */
DEVICE float times_sigmoid(float value, float x)
{
    return __fdividef(value, 1 + fast_exp2(-LOG2_E * x));
}

DEVICE float silu(float x)
{
    return times_sigmoid(x, x);
}

DEVICE float gelu_by_tanh(float x)
{
    return times_sigmoid(x, x * (GELU_LINEAR + GELU_CUBIC * x * x));
}

DEVICE float activated(plain_activation function, float x)
{
    if (function == PLAIN_GELU)
        return x * (0.5F + 0.5F * erff(x * (float)M_SQRT1_2));
    return function == PLAIN_GELU_BY_TANH ? gelu_by_tanh(x) : tanhf(x);
}

/* Unlike fminf() and fmaxf(), the comparisons here keep NaN. */
DEVICE float activated(activation function, float gate, float up)
{
    if (function.kind == ACTIVATION_SILU)
        return up * silu(gate);
    if (function.kind == ACTIVATION_GELU)
        return up * gelu_by_tanh(gate);
    if (function.kind == ACTIVATION_SIGMOID)
        return times_sigmoid(up, gate);
    float limit = function.limit;
    gate = gate > limit ? limit : gate;
    up = up > limit ? limit : up < -limit ? -limit : up;
    return (up + 1) * times_sigmoid(gate, function.slope * gate);
}
