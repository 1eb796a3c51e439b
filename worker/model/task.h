/* Whether a model generates, embeds or scores, and how: by its checkpoint, unless the user says. */
#pragma once

#include "common/base/error.h"
#include "worker/model/overrides.h"

/* A zeroed one leaves everything to the checkpoint. */
struct model_wish {
    unsigned tasks; /* those that will do, each as 1 << its enum model_task; or 0 */
    bool has_pooling;
    enum model_pooling pooling;
    int activation; /* normalising, or a score's activation: 1 turns it on, and -1 off */
    struct model_overrides overrides;
};

/* Finishes the output of a spec from model_config_load(), with sentence-transformers' files. */
bool model_task_settle(const char *folder, const struct model_wish *wish, struct model_spec *spec,
                       struct error *error);
/* How many of an input's tokens, from its start, the model is to run. At least 1. */
uint32_t model_task_input_length(const struct model_output *output, const int32_t *tokens,
                                 uint32_t count);

/* Of a model that scores. The vector of one with a single label gives this logit. */
uint32_t model_task_label_count(const struct model_output *output);
float model_task_logit(const struct model_output *output, const float *vector);

/* What to tell the user about an output that `is_guessed`. */
#define MODEL_GUESSED_POOLING "the checkpoint has no modules.json that names its pooling"
#define MODEL_POOLING_ADVICE                                                                       \
    "--pooler-config '{\"pooling_type\": \"CLS\"}' chooses CLS, MEAN or LAST"

/* For people, such as "embeds in 384 dimensions, by mean pooling". The caller frees it. */
char *model_task_describe(const struct model_output *output);
