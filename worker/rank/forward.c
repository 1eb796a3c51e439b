#include "worker/rank/forward.h"

#include "worker/rank/network.h"

#define NO_LAYER (-1)

static void mark(const struct network *network, int32_t layer, enum progress_phase phase)
{
    if (!network->warming_up)
        network->ops->mark(network->backend, layer, phase);
}

static void sum_over_ranks(const struct network *network, struct backend_buffer *buffer,
                           uint32_t rows, struct collective_tag tag)
{
    if (network->setup->rank_count == 1)
        return;
    mark(network, tag.layer, PHASE_ALL_REDUCE);
    network->ops->all_reduce(network->backend, buffer, rows, tag);
}

static void project(const struct network *network, struct backend_buffer *out,
                    const struct backend_buffer *in, const struct network_linear *linear,
                    uint32_t rows)
{
    network->ops->matmul(network->backend, out, in, linear->weights, linear->bias, rows);
}

/* Adds the last block's output to the residual, and normalises that for the next block. */
static void add_and_norm(const struct network *network, const struct backend_buffer *delta,
                         const struct backend_constant *weight, uint32_t rows)
{
    network->ops->add_norm(network->backend, network->normed, network->residual, delta, weight,
                           network->setup->model.norm_epsilon, rows);
}

static void run_layer(const struct network *network, int32_t index, uint32_t rows)
{
    const struct backend_ops *ops = network->ops;
    const struct network_layer *layer = &network->layers[index];

    mark(network, index, PHASE_ATTENTION);
    add_and_norm(network, index > 0 ? network->delta : NULL, layer->attention_norm, rows);
    project(network, network->qkv, network->normed, &layer->qkv, rows);
    ops->rope_store(network->backend, network->qkv, &layer->attention, rows);
    ops->attend(network->backend, network->attended, network->qkv, &layer->attention, rows);
    project(network, network->delta, network->attended, &layer->attention_output, rows);
    sum_over_ranks(network, network->delta, rows, (struct collective_tag){index, SITE_ATTENTION});

    mark(network, index, PHASE_MLP);
    add_and_norm(network, network->delta, layer->mlp_norm, rows);
    project(network, network->gate_up, network->normed, &layer->gate_up, rows);
    ops->activate(network->backend, network->activated, network->gate_up,
                  (struct activation){.kind = ACTIVATION_SILU}, rows);
    project(network, network->delta, network->activated, &layer->down, rows);
    sum_over_ranks(network, network->delta, rows, (struct collective_tag){index, SITE_MLP});
}

static void run_head(const struct network *network, struct step_shape shape)
{
    const struct backend_ops *ops = network->ops;
    uint32_t rows = shape.output_rows;

    mark(network, NO_LAYER, PHASE_LOGITS);
    add_and_norm(network, network->delta, network->final_norm, shape.token_rows);
    ops->select_outputs(network->backend, network->selected, network->normed, rows);
    ops->matmul(network->backend, network->shard_logits, network->selected, network->output_head,
                NULL, rows);
    if (network->setup->rank_count > 1) {
        mark(network, NO_LAYER, PHASE_GATHER);
        ops->gather(network->backend, network->logits, network->shard_logits, network->vocab_widths,
                    rows, (struct collective_tag){NO_LAYER, SITE_LOGITS});
    }
    if (network->rank == 0) {
        mark(network, NO_LAYER, PHASE_SAMPLE);
        ops->sample(network->backend, network->logits, rows);
    }
}

void forward_enqueue(void *context, struct step_shape shape)
{
    const struct network *network = context;
    mark(network, NO_LAYER, PHASE_EMBED);
    network->ops->embed(network->backend, network->residual, network->embedding,
                        network->shard.vocab.first, shape.token_rows);
    sum_over_ranks(network, network->residual, shape.token_rows,
                   (struct collective_tag){NO_LAYER, SITE_EMBEDDING});

    for (int32_t layer = 0; layer < (int32_t)network->setup->model.layer_count; layer++)
        run_layer(network, layer, shape.token_rows);
    if (shape.output_rows > 0)
        run_head(network, shape);
}

uint64_t forward_trail(const struct rank_setup *setup, struct step_shape shape, uint32_t count)
{
    if (setup->rank_count == 1)
        return 0;
    const struct model_config *model = &setup->model;
    uint32_t all_reduces = 1 + 2 * model->layer_count;
    uint64_t trail = 0;
    for (uint32_t i = 0; i < MIN_OF(count, all_reduces); i++) {
        struct collective_tag tag = {NO_LAYER, SITE_EMBEDDING};
        if (i > 0)
            tag = (struct collective_tag){(int32_t)(i - 1) / 2, i % 2 ? SITE_ATTENTION : SITE_MLP};
        trail = progress_trail_add(trail, tag, (uint64_t)shape.token_rows * model->hidden_size);
    }
    if (count > all_reduces && shape.output_rows > 0)
        trail = progress_trail_add(trail, (struct collective_tag){NO_LAYER, SITE_LOGITS},
                                   (uint64_t)shape.output_rows * model->vocab_size);
    return trail;
}
