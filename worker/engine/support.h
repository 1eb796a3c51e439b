/*
 * Which models a GPU can run, and in which type. The CPU runs every spec, since a config is refused
 * if it passes the limits in spec.h and kernels/blocks.h.
 */
#pragma once

#include "worker/engine/settings.h"
#include "worker/model/spec.h"

/* Refuses sizes that the kernels do not take, and a --dtype that would not work. */
bool support_check_gpu(const struct engine_settings *settings, const struct model_spec *spec,
                       struct error *error);
/* What a GPU holds weights of that type in, and computes in. */
enum element_type support_gpu_type(const struct model_spec *spec, enum element_type type);
