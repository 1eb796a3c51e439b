/* What a worker tells routers, so that they know which workers can take over its answers. */
#pragma once

#include "worker/generation/served_model.h"

/*
 * Hashes the weights' hash and each setting that changes what an answer means. Neither the TP size
 * nor the device nor its memory counts. Never 0.
 */
uint64_t fingerprint_make(const struct served_model *model, uint64_t weights_hash);
/* Names what is left out of the fingerprint, and can still change an answer's bytes. */
void fingerprint_write_numerics(const struct served_model *model,
                                char numerics[SERVED_MODEL_NUMERICS_SIZE]);
