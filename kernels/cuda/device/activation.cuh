/* The functions of struct activation, for one value. */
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

/* Unlike fminf() and fmaxf(), the comparisons here keep NaN. */
DEVICE float activated(activation function, float gate, float up)
{
    if (function.kind == ACTIVATION_SILU)
        return up * silu(gate);
    if (function.kind == ACTIVATION_GELU)
        return up * times_sigmoid(gate, gate * (GELU_LINEAR + GELU_CUBIC * gate * gate));
    if (function.kind == ACTIVATION_SIGMOID)
        return times_sigmoid(up, gate);
    float limit = function.limit;
    gate = gate > limit ? limit : gate;
    up = up > limit ? limit : up < -limit ? -limit : up;
    return (up + 1) * times_sigmoid(gate, function.slope * gate);
}
