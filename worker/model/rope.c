#include "worker/model/rope.h"

#include <math.h>

void model_rope_fill(const struct model_rope *rope, uint32_t first_position, uint32_t count,
                     float *table)
{
    uint32_t half = rope->turned_pairs;
    for (uint32_t row = 0; row < count; row++, table += 2 * half) {
        for (uint32_t i = 0; i < half; i++) {
            float angle = (float)(first_position + row) * rope->frequencies[i];
            /* In double, so that the last bit does not depend on the C library or the processor. */
            double sine, cosine;
            sincos((double)angle, &sine, &cosine);
            table[i] = (float)cosine * rope->attention_factor;
            table[half + i] = (float)sine * rope->attention_factor;
        }
    }
}

bool model_rope_equals(const struct model_rope *a, const struct model_rope *b)
{
    bool equal = a->turned_pairs == b->turned_pairs && a->attention_factor == b->attention_factor;
    for (uint32_t i = 0; equal && i < a->turned_pairs; i++)
        equal = a->frequencies[i] == b->frequencies[i];
    return equal;
}
