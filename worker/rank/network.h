/* One rank's shard of the model, on its device: weights, caches and working buffers. */
#pragma once

#include "worker/model/layout.h"
#include "worker/rank/channel.h"

#define NETWORK_MAX_FUSED 4

/* Layers share a buffer if it has the same role and size in each. */
struct network_buffer {
    struct network_buffer *next;
    struct backend_buffer *memory;
    const char *role;
    enum buffer_kind kind;
    uint32_t rows;
    uint32_t width;
};

/* One matrix, or one for each expert, whose rows are those of consecutive parts. */
struct network_product {
    struct model_place first;
    uint32_t part_count;
    struct network_buffer *out; /* the linear's own, if it has no other product */
    struct backend_matrix *matrix;
    struct backend_experts *experts;
    const struct backend_constant *bias; /* or NULL */
};

/*
 * out = in * transpose(weights) + bias, for the parts that read one input, such as query, key and
 * value. They make one product, unless they are quantised in different ways.
 */
struct network_linear {
    struct network_buffer *out;
    uint32_t product_count; /* 0 if the model has no such parts */
    struct network_product products[NETWORK_MAX_FUSED];
};

enum network_step {
    LINEAR_MIXER_INPUT, /* qkv, or DeltaNet's qkvz */
    LINEAR_MIXER_GATE,  /* attention's gate, or DeltaNet's ba */
    LINEAR_MIXER_OUTPUT,
    LINEAR_GATE_UP,
    LINEAR_DOWN,
    LINEAR_SHARED_GATE,
    LINEAR_ROUTER,
    LINEAR_EXPERT_GATE_UP,
    LINEAR_EXPERT_DOWN,
    LINEAR_INPUT_GATE,
    LINEAR_INPUT_OUTPUT,
    LINEAR_COUNT,
};

struct network_layer {
    struct network_linear linears[LINEAR_COUNT];
    const struct backend_constant *norms[MODEL_PART_COUNT]; /* NULL for any other part */
    struct layer_norm mixer_norm;                           /* these two in an encoder */
    struct layer_norm feed_norm;
    struct attention_layer attention;
    struct delta_layer delta_net;
    struct expert_router router;
    float scale; /* if the spec has layer_scales */

    struct network_buffer *mixed;
    struct network_buffer *activated;
    struct network_buffer *experts_activated;
    struct network_buffer *routed; /* the experts' sum */
};

/* For a spec with a layer_input_size. */
struct network_inputs {
    struct network_linear embedding;
    struct network_linear projection;
    const struct backend_constant *norm;
    struct network_buffer *embedded; /* one layer's columns of each */
    struct network_buffer *projected;
};

/* What an encoder adds to its embeddings. */
struct network_places {
    const struct backend_constant *positions;
    const struct backend_constant *types;
    struct layer_norm norm;
};

struct network {
    const struct rank_setup *setup;
    const struct model_sources *sources; /* NULL for dummy weights */
    struct model_shard shard;
    const struct backend_ops *ops;
    struct backend *backend;
    struct rehash *rehash; /* which learns of all that is loaded; freed with the network */
    /* While set, the forward pass leaves the start-up phase showing in the progress record. */
    bool warming_up;
    struct probe_taker *probe; /* during a probe's step; otherwise NULL */

    struct network_linear embedding; /* its output is the residual */
    struct network_inputs inputs;
    struct network_places places;
    struct network_layer layers[MODEL_MAX_LAYERS];
    const struct backend_constant *final_norm;
    struct network_linear output_head;
    struct network_linear denses[MODEL_MAX_DENSES];
    struct backend_routes *routes;
    uint32_t vocab_widths[BACKEND_MAX_RANKS];

    struct network_buffer *buffers; /* all of them */
    struct network_buffer *normed;
    struct network_buffer *delta;    /* what a block adds to the residual */
    struct network_buffer *selected; /* a row for each output, which may be pooled */
    struct network_buffer *logits;   /* of the whole vocabulary; on rank 0 only */
};

/*
 * Derives the rank's products, buffers and layers' sizes from the spec, and makes nothing on a
 * device. It borrows the setup and the sources. Release with network_free().
 */
struct network *network_wire(const struct rank_setup *setup, const struct model_sources *sources,
                             uint32_t rank);
void network_free(struct network *network);

/* Calls `visit` for each product that has weights of its own, until it returns false. */
bool network_each_product(struct network *network,
                          bool (*visit)(void *context, struct network_product *product),
                          void *context);
/* The rank's part of the product's matrix. It has no `group_of`: that takes reading the files. */
struct weight_shape network_product_shape(const struct network *network,
                                          const struct network_product *product, uint32_t expert);

/*
 * Once `ops`, `backend` and `rehash` are set, these fill the network in, in this order. All that
 * they make belongs to the back end.
 */
bool network_load_weights(struct network *network, struct rank_reading *reading,
                          struct error *error);
bool network_allocate(struct network *network, struct error *error);
