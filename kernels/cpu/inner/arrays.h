/* Loops over plain arrays. A sum keeps one partial sum in each lane, and folds them at the end. */
#pragma once

#include <math.h>

#define F16_MAX 65504.0F

INLINE struct lanes lanes_load(const float *from)
{
    return lanes_load_first(from, CPU_LANES, 0);
}

INLINE void lanes_store(float *to, struct lanes a)
{
    lanes_store_first(to, a, CPU_LANES);
}

/* Keeps NaN. */
INLINE struct lanes lanes_clamp(struct lanes a, float least, float most)
{
    return lanes_min(lanes_all(most), lanes_max(lanes_all(least), a));
}

/*
 * The back end's only exp: 2^n * exp(r), where x = n ln 2 + r and a Taylor series gives exp(r).
 * It is within 3 units in the last place, exactly 1 at 0, 0 below -87 and constant above 88.
 */
INLINE struct lanes lanes_exp(struct lanes x)
{
    /* Adding this rounds to a whole number, and leaves its biased exponent in the lowest bits. */
    struct lanes rounder = lanes_all(0x1.8p23F + 127);
    struct lanes r = lanes_clamp(x, -87, 88);
    struct lanes biased = lanes_fma(r, lanes_all(0x1.715476p0F), rounder);
    struct lanes n = lanes_subtract(biased, rounder);
    r = lanes_fma(n, lanes_all(-0x1.62e43p-1F), r);
    r = lanes_fma(n, lanes_all(0x1.05c61p-29F), r);

    struct lanes series = lanes_fma(lanes_all(1.0F / 720), r, lanes_all(1.0F / 120));
    series = lanes_fma(series, r, lanes_all(1.0F / 24));
    series = lanes_fma(series, r, lanes_all(1.0F / 6));
    series = lanes_fma(series, r, lanes_all(0.5F));
    series = lanes_fma(series, r, lanes_all(1));
    series = lanes_fma(series, r, lanes_all(1));
    return lanes_zero_below(lanes_multiply(series, lanes_to_exponent(biased)), x, lanes_all(-87));
}

KERNEL void add(float *out, const float *a, const float *b, size_t count)
{
    for (size_t i = 0; i < count; i += CPU_LANES) {
        struct lanes left = lanes_load_first(a + i, count - i, 0);
        struct lanes right = lanes_load_first(b + i, count - i, 0);
        lanes_store_first(out + i, lanes_add(left, right), count - i);
    }
}

KERNEL void blend(float *out, const float *a, float a_scale, const float *b, float b_scale,
                  size_t count)
{
    for (size_t i = 0; i < count; i += CPU_LANES) {
        struct lanes sum = lanes_load_first(a + i, count - i, 0);
        sum = lanes_multiply(sum, lanes_all(a_scale));
        sum = lanes_fma(lanes_load_first(b + i, count - i, 0), lanes_all(b_scale), sum);
        lanes_store_first(out + i, sum, count - i);
    }
}

KERNEL void scale_by(float *out, const float *in, float factor, size_t count)
{
    for (size_t i = 0; i < count; i += CPU_LANES) {
        struct lanes x = lanes_load_first(in + i, count - i, 0);
        lanes_store_first(out + i, lanes_multiply(x, lanes_all(factor)), count - i);
    }
}

INLINE float sum_of_squares(const float *in, size_t count)
{
    struct lanes squares = lanes_all(0);
    for (size_t i = 0; i < count; i += CPU_LANES) {
        struct lanes x = lanes_load_first(in + i, count - i, 0);
        squares = lanes_fma(x, x, squares);
    }
    return lanes_sum(squares);
}

KERNEL void rms_norm(float *out, const float *in, const float *weight, float epsilon, size_t count)
{
    struct lanes factor = lanes_all(1 / sqrtf(sum_of_squares(in, count) / (float)count + epsilon));
    for (size_t i = 0; i < count; i += CPU_LANES) {
        struct lanes x = lanes_multiply(lanes_load_first(in + i, count - i, 0), factor);
        x = lanes_multiply(x, lanes_load_first(weight + i, count - i, 0));
        lanes_store_first(out + i, x, count - i);
    }
}

/* The variance is of the centred values: the mean of squares would lose it under a large mean. */
KERNEL void layer_norm(float *out, const float *in, const float *weight, const float *bias,
                       float epsilon, size_t count)
{
    struct lanes sum = lanes_all(0);
    for (size_t i = 0; i < count; i += CPU_LANES)
        sum = lanes_add(sum, lanes_load_first(in + i, count - i, 0));
    float mean = lanes_sum(sum) / (float)count;
    struct lanes squares = lanes_all(0);
    for (size_t i = 0; i < count; i += CPU_LANES) {
        struct lanes x = lanes_subtract(lanes_load_first(in + i, count - i, mean), lanes_all(mean));
        squares = lanes_fma(x, x, squares);
    }
    struct lanes factor = lanes_all(1 / sqrtf(lanes_sum(squares) / (float)count + epsilon));
    for (size_t i = 0; i < count; i += CPU_LANES) {
        struct lanes x = lanes_subtract(lanes_load_first(in + i, count - i, 0), lanes_all(mean));
        x = lanes_fma(lanes_multiply(x, factor), lanes_load_first(weight + i, count - i, 0),
                      lanes_load_first(bias + i, count - i, 0));
        lanes_store_first(out + i, x, count - i);
    }
}

KERNEL void rotate(float *head, const float *rotation, size_t pairs, size_t gap)
{
    for (size_t i = 0; i < pairs; i += CPU_LANES) {
        struct lanes x = lanes_load_first(head + i, pairs - i, 0);
        struct lanes y = lanes_load_first(head + gap + i, pairs - i, 0);
        struct lanes cosine = lanes_load_first(rotation + i, pairs - i, 0);
        struct lanes sine = lanes_load_first(rotation + pairs + i, pairs - i, 0);
        struct lanes new_x = lanes_subtract(lanes_multiply(x, cosine), lanes_multiply(y, sine));
        struct lanes new_y = lanes_add(lanes_multiply(y, cosine), lanes_multiply(x, sine));
        lanes_store_first(head + i, new_x, pairs - i);
        lanes_store_first(head + gap + i, new_y, pairs - i);
    }
}

KERNEL void to_f16(uint16_t *out, const float *in, size_t count)
{
    for (size_t i = 0; i < count; i += CPU_LANES) {
        struct lanes x = lanes_load_first(in + i, count - i, 0);
        lanes_store_f16(out + i, lanes_clamp(x, -F16_MAX, F16_MAX));
    }
}

/* value * sigmoid(x). */
INLINE struct lanes lanes_times_sigmoid(struct lanes value, struct lanes x)
{
    return lanes_divide(value, lanes_add(lanes_all(1), lanes_exp(lanes_subtract(lanes_all(0), x))));
}

/*
 * x times the normal distribution's share below x. The share above |x| is exp(-x^2 / 2) times a
 * polynomial in t = 1 / (1 + 5 |x| / 16), fitted to a relative error of 3e-7 for as long as that
 * exp is a normal float. Nothing cancels, so the negative tail keeps its digits.
 */
INLINE struct lanes lanes_exact_gelu(struct lanes x)
{
    static const float series[] = {0.0351418406F, -0.134992063F, 0.138893649F, -0.00310574914F,
                                   0.104610756F,  0.109926037F,  0.124860309F, 0.124665312F};
    struct lanes zero = lanes_all(0);
    struct lanes size = lanes_min(lanes_all(16), lanes_max(lanes_subtract(zero, x), x));
    struct lanes t = lanes_divide(lanes_all(1), lanes_fma(size, lanes_all(0.3125F), lanes_all(1)));
    struct lanes tail = lanes_all(series[0]);
    UNROLL
    for (size_t i = 1; i < COUNT_OF(series); i++)
        tail = lanes_fma(tail, t, lanes_all(series[i]));
    struct lanes bell = lanes_exp(lanes_multiply(lanes_multiply(size, lanes_all(-0.5F)), size));
    tail = lanes_multiply(lanes_multiply(tail, lanes_multiply(t, size)), bell);
    return lanes_subtract(lanes_max(zero, x), tail);
}

INLINE struct lanes lanes_activate(struct activation activation, struct lanes gate, struct lanes up)
{
    struct lanes x = gate;
    switch (activation.kind) {
    case ACTIVATION_SILU:
        break;
    case ACTIVATION_GELU:
        x = lanes_fma(lanes_multiply(x, x), lanes_all(GELU_CUBIC), lanes_all(GELU_LINEAR));
        x = lanes_multiply(x, gate);
        break;
    case ACTIVATION_SIGMOID:
        gate = lanes_all(1);
        break;
    case ACTIVATION_CLAMPED_SILU:
        gate = lanes_min(lanes_all(activation.limit), gate);
        x = lanes_multiply(gate, lanes_all(activation.slope));
        up = lanes_add(lanes_clamp(up, -activation.limit, activation.limit), lanes_all(1));
        break;
    }
    return lanes_multiply(lanes_times_sigmoid(gate, x), up);
}

KERNEL void activate(float *out, const float *gates, bool one_gate, const float *up,
                     struct activation activation, size_t count)
{
    for (size_t i = 0; i < count; i += CPU_LANES) {
        struct lanes x = one_gate ? lanes_all(*gates) : lanes_load_first(gates + i, count - i, 0);
        x = lanes_activate(activation, x, lanes_load_first(up + i, count - i, 0));
        lanes_store_first(out + i, x, count - i);
    }
}

KERNEL void soft_cap(float *out, const float *in, float cap, size_t count)
{
    for (size_t i = 0; i < count; i += CPU_LANES) {
        struct lanes x = lanes_load_first(in + i, count - i, 0);
        x = lanes_exp(lanes_multiply(x, lanes_all(2 / cap)));
        x = lanes_divide(lanes_subtract(x, lanes_all(1)), lanes_add(x, lanes_all(1)));
        lanes_store_first(out + i, lanes_multiply(x, lanes_all(cap)), count - i);
    }
}

KERNEL void activate_plain(float *values, enum plain_activation activation, size_t count)
{
    if (activation == PLAIN_TANH) {
        soft_cap(values, values, 1, count);
        return;
    }
    for (size_t i = 0; i < count; i += CPU_LANES) {
        /* Both forms are nothing below this, but exp stops growing, and x does not. */
        struct lanes x = lanes_max(lanes_all(-16), lanes_load_first(values + i, count - i, 0));
        if (activation == PLAIN_GELU)
            x = lanes_exact_gelu(x);
        else
            x = lanes_activate((struct activation){.kind = ACTIVATION_GELU}, x, lanes_all(1));
        lanes_store_first(values + i, x, count - i);
    }
}

KERNEL bool all_finite(const float *values, size_t count)
{
    /* Zero times a value is NaN unless the value is finite. */
    struct lanes sum = lanes_all(0);
    for (size_t i = 0; i < count; i += CPU_LANES)
        sum = lanes_fma(lanes_load_first(values + i, count - i, 0), lanes_all(0), sum);
    return lanes_sum(sum) == 0;
}

KERNEL float maximum(const float *values, size_t count)
{
    struct lanes best = lanes_all(-INFINITY);
    for (size_t i = 0; i < count; i += CPU_LANES)
        best = lanes_max(lanes_load_first(values + i, count - i, -INFINITY), best);
    return lanes_largest(best);
}

KERNEL float exponentiate(float *out, const float *in, float shift, float scale, size_t count)
{
    struct lanes sum = lanes_all(0);
    for (size_t i = 0; i < count; i += CPU_LANES) {
        struct lanes x = lanes_load_first(in + i, count - i, -INFINITY);
        x = lanes_exp(lanes_multiply(lanes_subtract(x, lanes_all(shift)), lanes_all(scale)));
        lanes_store_first(out + i, x, count - i);
        sum = lanes_add(sum, x);
    }
    return lanes_sum(sum);
}

KERNEL float sum_from(const float *values, float least, size_t count)
{
    struct lanes sum = lanes_all(0);
    for (size_t i = 0; i < count; i += CPU_LANES) {
        struct lanes x = lanes_load_first(values + i, count - i, 0);
        sum = lanes_add(sum, lanes_zero_below(x, x, lanes_all(least)));
    }
    return lanes_sum(sum);
}

KERNEL uint32_t find_from(uint32_t *indices, const float *values, float least, uint32_t count)
{
    uint32_t found = 0;
    for (uint32_t i = 0; i < count; i += CPU_LANES) {
        struct lanes x = lanes_load_first(values + i, count - i, NAN);
        for (uint32_t bits = lanes_reaching(x, lanes_all(least)); bits; bits &= bits - 1)
            indices[found++] = i + (uint32_t)__builtin_ctz(bits);
    }
    return found;
}
