/*
 * A family of models: what transformers calls a model type. Each has a file in this folder, and a
 * line in list.c. See docs/adding-a-family.md.
 */
#pragma once

#include "worker/model/fields.h"
#include "worker/model/parts.h"

/* How the parts of one stored tensor share its rows. */
enum model_packing {
    PACKED_IN_TURN, /* all of the first part, then all of the next */
    PACKED_BY_ROW,  /* a row of each, in turn */
    PACKED_BY_HEAD, /* an attention head of each, in turn */
};

/* A tensor that a family's checkpoints may hold. */
struct model_family_tensor {
    /* Within the layer, if it has one. '#' is an expert's number; without it, the tensor stacks all
     * experts. */
    const char *name;
    enum model_part parts[3]; /* after the first, the unused ones are 0 */
    enum model_packing packing;
    bool transposed;
};

/* A model that holds the text model, under text_config, beside towers for images or sound. */
struct model_wrapper {
    const char *model_type;
    const char *architecture;
    /* Its own tie_word_embeddings is often wrong, so that of text_config decides. */
    bool ignores_tie;
};

/* The lists may be NULL. Each ends with a zeroed entry. */
struct model_family {
    const char *model_type;
    const char *architecture; /* an encoder's is the bare model's */
    struct model_wrapper wrapper;
    /* Only for an encoder: what its tensors' names begin with when it has a head, such as "bert.".
     */
    const char *encoder_prefix;
    /*
     * What transformers assumes where config.json is silent. A setting that only some families
     * have, such as num_experts, is refused unless it is listed.
     */
    const struct model_default *defaults;
    /* Sets the layers and their blocks. The sizes of the whole model are already there. */
    void (*read)(struct model_fields *config, struct model_spec *spec);
    /* The parts that are not stored under their labels (parts.c), the usual way first. */
    const struct model_family_tensor *tensors;
    /* How the names begin, after any prefix, of tensors that the text model does not use. */
    const char *const *spare;
};

/* It ends with NULL. model_spec.family is an index in it. */
extern const struct model_family *const model_families[];
/* For messages: "Llama, Mistral and ...". */
extern const char model_family_names[];
