#include "worker/model/rope.h"

struct rotation model_rope_rotation(const struct model_rope *rope)
{
    return (struct rotation){rope->turned_pairs, rope->attention_factor, rope->frequencies};
}

bool model_rope_equals(const struct model_rope *a, const struct model_rope *b)
{
    bool equal = a->turned_pairs == b->turned_pairs && a->attention_factor == b->attention_factor;
    for (uint32_t i = 0; equal && i < a->turned_pairs; i++)
        equal = a->frequencies[i] == b->frequencies[i];
    return equal;
}
