/* Reads config.json and generation_config.json. */
#pragma once

#include "common/base/error.h"
#include "worker/model/overrides.h"

/*
 * Reads the folder of a model of any family, as transformers 4 or 5 writes it. Whatever would need
 * arithmetic that Lockstep lacks is refused by name. The output is what the architecture alone
 * gives: model_task_settle() has the last word on it.
 */
bool model_config_load(const char *folder, const struct model_overrides *overrides,
                       struct model_spec *spec, struct error *error);
/* Drops any head, and guesses the pooling. */
void model_config_make_embedder(struct model_spec *spec);
