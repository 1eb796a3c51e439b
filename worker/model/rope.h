/* Rotary position embeddings: default, linear, llama3 and yarn. */
#pragma once

#include "worker/model/spec.h"

/*
 * Fills float[count][2 * turned_pairs], a row per position: the cosines, then as many sines,
 * with the attention factor folded in. An angle is a float product, as in transformers: the model
 * was trained with that rounding.
 */
void model_rope_fill(const struct model_rope *rope, uint32_t first_position, uint32_t count,
                     float *table);
bool model_rope_equals(const struct model_rope *a, const struct model_rope *b);
