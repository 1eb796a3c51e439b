/*
 * The inner loops that path.h describes. A path includes this after defining struct lanes, its
 * operations, and the macros that path_portable.c begins with.
 */
#pragma once

#include "kernels/cpu/inner/arrays.h"
#include "kernels/cpu/inner/band.h"
#include "kernels/cpu/inner/codes.h"
#include "kernels/cpu/inner/probes.h"
#include "kernels/cpu/inner/products.h"
#include "kernels/cpu/inner/recurrence.h"

#define PATH_KERNELS                                                                               \
    .block_rows = BLOCK_ROWS, .block_panels = block_panels,                                        \
    .multiply = {[ELEMENT_BF16] = multiply_bf16,                                                   \
                 [ELEMENT_F16] = multiply_f16,                                                     \
                 [ELEMENT_F32] = multiply_f32},                                                    \
    .multiply_codes = multiply_codes, .unpack = unpack, .score_keys = score_keys,                  \
    .mix_values = mix_values, .add = add, .blend = blend, .scale = scale_by, .rms_norm = rms_norm, \
    .rotate = rotate, .to_f16 = to_f16, .activate = activate, .soft_cap = soft_cap,                \
    .all_finite = all_finite, .maximum = maximum, .exponentiate = exponentiate,                    \
    .sum_from = sum_from, .find_from = find_from, .probe_memory = probe_memory,                    \
    .probe_fma = probe_fma, .convolve = convolve, .set_length = set_length,                        \
    .delta_gates = delta_gates, .recur = recur, .attend_band = attend_band,                        \
    .layer_norm = layer_norm, .activate_plain = activate_plain
