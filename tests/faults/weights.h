/*
 * Faults in what a rank has loaded, for backend.c to call.
 *
 *   flip_weight   before its next step, a rank flips `bit` (22) of a 32-bit word, `at` (500)
 *                 thousandths of the way through its weights. Each process does so one time
 *   stuck_bit     a bit of the first weights is wrong as soon as they have been loaded
 *   nan           the embedding of `nan_token` is NaN, as if the checkpoint had it so
 */
#pragma once

#include "tests/faults/rules.h"
#include "worker/rank/channel.h"

void weights_flip(const struct backend_ops *ops, struct backend *backend,
                  const struct rules *rules);
/* Call it before a slice is hashed. */
void weights_stick(struct slice slice, const struct rules *rules);
/* Call it after `embed`. It leaves the table alone, since a rank would find a change there. */
void weights_spoil_embedding(const struct backend_ops *ops, struct backend *backend,
                             const struct rank_setup *setup, struct backend_buffer *embedded,
                             uint32_t token, uint32_t rows);
