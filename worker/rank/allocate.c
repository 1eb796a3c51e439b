/* Makes what a rank needs beside its weights: buffers, attention tables and the KV cache. */
#include "worker/rank/network.h"

#include <math.h>
#include <stdlib.h>

#include "common/base/memory.h"
#include "worker/model/rope.h"

#define ROTATION_BATCH 1024

static bool allocate_buffers(struct network *network, struct error *error)
{
    const struct rank_setup *setup = network->setup;
    const struct model_shard *shard = &network->shard;
    uint32_t tokens = setup->limits.tokens;
    uint32_t outputs = setup->limits.outputs;
    uint32_t hidden = setup->model.hidden_size;
    uint32_t queries = shard->query_heads.count * setup->model.head_size;
    uint32_t keys = shard->kv_heads.count * setup->model.head_size;
    bool gathers = network->rank == 0 && setup->rank_count > 1;

    const struct {
        struct backend_buffer **buffer;
        enum buffer_kind kind;
        uint32_t rows;
        uint32_t width;
    } wanted[] = {
        {&network->residual, BUFFER_ACTIVATIONS, tokens, hidden},
        {&network->normed, BUFFER_ACTIVATIONS, tokens, hidden},
        {&network->delta, BUFFER_ACTIVATIONS, tokens, hidden},
        {&network->qkv, BUFFER_ACTIVATIONS, tokens, queries + 2 * keys},
        {&network->attended, BUFFER_ACTIVATIONS, tokens, queries},
        {&network->gate_up, BUFFER_ACTIVATIONS, tokens, 2 * shard->intermediate.count},
        {&network->activated, BUFFER_ACTIVATIONS, tokens, shard->intermediate.count},
        {&network->selected, BUFFER_ACTIVATIONS, outputs, hidden},
        {&network->shard_logits, BUFFER_LOGITS, outputs, shard->vocab.count},
        {&network->logits, BUFFER_LOGITS, gathers ? outputs : 0, setup->model.vocab_size},
    };
    for (size_t i = 0; i < COUNT_OF(wanted); i++) {
        if (wanted[i].rows == 0)
            continue;
        *wanted[i].buffer = network->ops->buffer_create(network->backend, wanted[i].kind,
                                                        wanted[i].rows, wanted[i].width, error);
        if (!*wanted[i].buffer)
            return false;
    }
    if (setup->rank_count == 1)
        network->logits = network->shard_logits;
    return true;
}

static struct backend_constant *make_head_map(const struct network *network, struct error *error)
{
    const struct model_config *model = &network->setup->model;
    const struct model_shard *shard = &network->shard;
    uint32_t group_size = model->query_heads / model->kv_heads;
    uint32_t map[MODEL_MAX_HEADS];
    for (uint32_t head = 0; head < shard->query_heads.count; head++)
        map[head] = (shard->query_heads.first + head) / group_size - shard->kv_heads.first;
    return network->ops->constant_create(network->backend, map,
                                         shard->query_heads.count * sizeof(*map), error);
}

static struct backend_constant *
make_rotations(const struct network *network, struct progress_record *progress, struct error *error)
{
    const struct rank_setup *setup = network->setup;
    size_t width = setup->model.head_size;
    size_t bytes = setup->max_positions * width * sizeof(float);
    float *table = memory_alloc(bytes, 1);
    for (uint32_t first = 0; first < setup->max_positions; first += ROTATION_BATCH) {
        model_rope_fill(&setup->model, first, MIN_OF(ROTATION_BATCH, setup->max_positions - first),
                        table + first * width);
        PROGRESS_ADVANCE(progress->work);
    }
    struct backend_constant *rotations =
        network->ops->constant_create(network->backend, table, bytes, error);
    free(table);
    return rotations;
}

bool network_allocate(struct network *network, struct progress_record *progress,
                      struct error *error)
{
    const struct rank_setup *setup = network->setup;
    const struct model_config *model = &setup->model;
    for (uint32_t rank = 0; rank < setup->rank_count; rank++)
        network->vocab_widths[rank] = model_shard_of(model, rank, setup->rank_count).vocab.count;

    const struct backend_constant *head_map = make_head_map(network, error);
    const struct backend_constant *rotations =
        head_map ? make_rotations(network, progress, error) : NULL;
    if (!rotations || !allocate_buffers(network, error))
        return false;

    for (uint32_t i = 0; i < model->layer_count; i++) {
        struct attention_layer *attention = &network->layers[i].attention;
        attention->query_heads = network->shard.query_heads.count;
        attention->kv_heads = network->shard.kv_heads.count;
        attention->head_size = model->head_size;
        attention->turned_pairs = attention->pair_gap = model->head_size / 2;
        attention->window = model->windows[i];
        attention->scale = (float)(1 / sqrt(model->head_size));
        attention->norm_epsilon = model->norm_epsilon;
        attention->kv_head_of = head_map;
        attention->rotations = rotations;
        attention->cache =
            network->ops->cache_create(network->backend, attention->window > 0, setup->page_count,
                                       attention->kv_heads, model->head_size, error);
        if (!attention->cache)
            return error_prefix(error, "the KV cache does not fit; lower --kv-cache-size");
    }
    return true;
}
