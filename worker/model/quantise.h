/*
 * Quantises plain weights as they load. A row's codes and scales depend on that row alone, and are
 * the same on every processor.
 */
#pragma once

#include "kernels/weight_format.h"

/* The format in which --quantization holds WEIGHT_FP8, WEIGHT_INT8 or WEIGHT_INT4. */
struct weight_format quantise_format(enum weight_code code);
uint32_t quantise_group_size(enum weight_code code, uint32_t columns);

/* Writes a code for each column, and a scale for each group. False if a weight is not finite. */
bool quantise_row(enum weight_code code, const float *weights, uint32_t columns, uint8_t *codes,
                  void *scales);
