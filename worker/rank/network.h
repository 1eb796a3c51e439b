/* One rank's shard of the model, on its device: weights, KV cache and working buffers. */
#pragma once

#include "worker/model/shard.h"
#include "worker/rank/channel.h"

/* y = x * transpose(weights) + bias */
struct network_linear {
    struct backend_matrix *weights;
    struct backend_constant *bias; /* or NULL */
};

struct network_layer {
    struct backend_constant *attention_norm;
    struct network_linear qkv;
    struct attention_layer attention;
    struct network_linear attention_output;
    struct backend_constant *mlp_norm;
    struct network_linear gate_up;
    struct network_linear down;
};

struct network {
    const struct backend_ops *ops;
    struct backend *backend;
    const struct rank_setup *setup;
    uint32_t rank;
    struct model_shard shard;
    uint32_t vocab_widths[BACKEND_MAX_RANKS];
    /* While set, the forward pass leaves the start-up phase showing in the progress record. */
    bool warming_up;

    struct backend_matrix *embedding;
    struct network_layer layers[MODEL_MAX_LAYERS];
    struct backend_constant *final_norm;
    struct backend_matrix *output_head;

    struct backend_buffer *residual;
    struct backend_buffer *normed;
    struct backend_buffer *delta; /* what a block adds to the residual */
    struct backend_buffer *qkv;
    struct backend_buffer *attended;
    struct backend_buffer *gate_up;
    struct backend_buffer *activated;
    struct backend_buffer *selected;
    struct backend_buffer *shard_logits;
    struct backend_buffer *logits; /* on rank 0 only; the same as shard_logits if it is alone */
};

/*
 * These fill in a network whose first five fields are set, in this order. All that they make
 * belongs to the back end.
 */
bool network_load_weights(struct network *network, const struct model_sources *sources,
                          struct rank_reading *reading, struct error *error);
bool network_allocate(struct network *network, struct progress_record *progress,
                      struct error *error);
