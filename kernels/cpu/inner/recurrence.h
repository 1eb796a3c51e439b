/* The loops of gated DeltaNet (struct delta_layer). */
#pragma once

#include "kernels/cpu/inner/arrays.h"

KERNEL void convolve(float *out, const float *const *inputs, const float *weights, uint32_t taps,
                     size_t count)
{
    for (size_t i = 0; i < count; i += CPU_LANES) {
        struct lanes sum = lanes_all(0);
        for (size_t tap = 0; tap < taps; tap++) {
            sum = lanes_fma(lanes_load_first(inputs[tap] + i, count - i, 0),
                            lanes_load_first(weights + tap * count + i, count - i, 0), sum);
        }
        lanes_store_first(out + i, lanes_times_sigmoid(sum, sum), count - i);
    }
}

KERNEL void set_length(float *values, float length, size_t count)
{
    float squares = sum_of_squares(values, count);
    scale_by(values, values, length / sqrtf(squares + DELTA_LENGTH_EPSILON), count);
}

/*
 * max(x, 0) + log(1 + u), where u = exp(-|x|). The logarithm is 2 atanh(z) for z = u / (2 + u),
 * whose series is short because z is at most 1/3. The C library's would vary between machines.
 */
INLINE struct lanes lanes_softplus(struct lanes x)
{
    struct lanes u = lanes_exp(lanes_min(lanes_subtract(lanes_all(0), x), x));
    struct lanes z = lanes_divide(u, lanes_add(u, lanes_all(2)));
    struct lanes series = lanes_all(0);
    for (int power = 15; power > 0; power -= 2)
        series = lanes_fma(lanes_multiply(series, z), z, lanes_all(2 / (float)power));
    return lanes_fma(series, z, lanes_max(lanes_all(0), x));
}

KERNEL void delta_gates(float *b, float *a, float rate, float bias, size_t count)
{
    for (size_t i = 0; i < count; i += CPU_LANES) {
        struct lanes x = lanes_load_first(b + i, count - i, 0);
        lanes_store_first(b + i, lanes_times_sigmoid(lanes_all(1), x), count - i);
        x = lanes_softplus(lanes_add(lanes_load_first(a + i, count - i, 0), lanes_all(bias)));
        lanes_store_first(a + i, lanes_exp(lanes_multiply(x, lanes_all(-rate))), count - i);
    }
}

/*
 * Takes one panel of S through all the rows, while it is in the nearest cache. The pass that
 * updates it for one row also multiplies it by the next row's key. That sum has the same order as
 * the first row's, so it does not matter where a run of rows begins.
 */
INLINE void recur_panel(const struct cpu_recurrence *run, size_t column)
{
    size_t size = run->key_size;
    size_t width = run->value_size - column;
    const float *from = run->from + column * size;
    const float *next_panel = from + size * CPU_LANES; /* which in decode comes from memory */
    float *to = run->to + column * size;
    struct lanes recalled = lanes_all(0);
    for (size_t i = 0; i < size; i++)
        recalled = lanes_fma(lanes_all(run->keys[i]), lanes_load(from + i * CPU_LANES), recalled);

    for (size_t row = 0; row < run->rows; row++, from = to) {
        const float *query = run->queries + row * size;
        const float *key = run->keys + row * size;
        const float *next_key = row + 1 < run->rows ? key + size : key;
        float *value = run->values + row * run->value_size + column;
        struct lanes decay = lanes_all(run->decays[row]);
        struct lanes change =
            lanes_subtract(lanes_load_first(value, width, 0), lanes_multiply(recalled, decay));
        change = lanes_multiply(change, lanes_all(run->strengths[row]));

        struct lanes out = recalled = lanes_all(0);
        for (size_t i = 0; i < size; i++) {
            __builtin_prefetch(next_panel + i * CPU_LANES, 1, 2);
            struct lanes state = lanes_fma(lanes_load(from + i * CPU_LANES), decay,
                                           lanes_multiply(lanes_all(key[i]), change));
            lanes_store(to + i * CPU_LANES, state);
            out = lanes_fma(lanes_all(query[i]), state, out);
            recalled = lanes_fma(lanes_all(next_key[i]), state, recalled);
        }
        lanes_store_first(value, out, width);
    }
}

KERNEL void recur(const struct cpu_recurrence *run)
{
    for (size_t column = 0; column < run->value_size; column += CPU_LANES)
        recur_panel(run, column);
}
