/*
 * The model on which doctor compares a GPU with the CPU. It is made from a seed, and is of no
 * family: it has a little of every block and every weight code, so that one start tries them all.
 */
#pragma once

#include "worker/model/sources.h"

void small_model_describe(struct model_spec *spec);
/* Its weights, in a file that has no name. Release with model_sources_close(). */
struct model_sources *small_model_make_weights(const struct model_spec *spec, struct error *error);
