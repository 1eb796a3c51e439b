/* Shared by load.c, which makes a model_format, and describe.c, which applies it to tensors. */
#pragma once

#include "worker/model/formats/format.h"
#include "worker/model/formats/methods.h"

struct model_format {
    const struct method *method; /* NULL if the checkpoint is plain */
    struct method_config config;
    enum weight_code target;
};
