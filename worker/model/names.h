/* Under which names, and in which rows, checkpoints of a model's family store its parts. */
#pragma once

#include "worker/model/parts.h"

#define MODEL_NAME_SIZE 160
#define MODEL_MAX_NAMES 36

/* Row r of the part is the stored row first_row + r / run * stride + r % run. */
struct model_name {
    char text[MODEL_NAME_SIZE]; /* of the tensor when it is not quantised */
    uint32_t stored_rows;       /* of the whole tensor, or of one expert in it */
    uint32_t first_row;
    uint32_t run;
    uint32_t stride;
    bool stacked;    /* the tensor's first dimension counts the experts */
    bool transposed; /* when it is not quantised, its last two dimensions are columns and rows */
};

/* The ways in which the place may be stored, the most usual first. Returns how many there are. */
size_t model_names_of(const struct model_spec *spec, struct model_place place,
                      struct model_name names[MODEL_MAX_NAMES]);
/* Whether the text model has no need of a tensor, such as one of a vision tower. */
bool model_name_is_spare(const struct model_spec *spec, const char *name);
