/* Makes what a rank needs beside its weights: buffers, tables, caches and states. */
#include "worker/rank/network.h"

#include "worker/model/rope.h"

static bool allocate_buffers(struct network *network, struct error *error)
{
    for (struct network_buffer *buffer = network->buffers; buffer; buffer = buffer->next) {
        buffer->memory = network->ops->buffer_create(network->backend, buffer->kind, buffer->rows,
                                                     buffer->width, error);
        if (!buffer->memory)
            return false;
    }
    const struct model_experts *experts = &network->shard.spec->experts;
    for (uint32_t i = 0; !network->routes && i < network->shard.spec->layer_count; i++) {
        if (!network->shard.spec->layers[i].has_experts)
            continue;
        network->routes =
            network->ops->routes_create(network->backend, experts->count, experts->chosen, error);
        if (!network->routes)
            return false;
    }
    return true;
}

/* For each of the rank's heads, which of its shared heads that one reads. */
static struct backend_constant *make_head_map(const struct network *network, uint32_t layer,
                                              enum model_axis heads, enum model_axis shared,
                                              struct error *error)
{
    struct model_shard all = {network->shard.spec, 0, 1};
    uint32_t group_size =
        model_shard_range(all, heads, layer).count / model_shard_range(all, shared, layer).count;
    struct model_range own = model_shard_range(network->shard, heads, layer);
    uint32_t map[MODEL_MAX_HEADS];
    for (uint32_t head = 0; head < own.count; head++)
        map[head] = (own.first + head) / group_size - own.first / group_size;
    return network->ops->constant_create(network->backend, map, own.count * sizeof(*map), error);
}

/* For the first layer of a kind. `other` is a layer of the other kind, or NULL. */
static bool make_tables(struct network *network, uint32_t index,
                        const struct model_rope *other_rope, const struct attention_layer *other,
                        struct error *error)
{
    const struct model_attention *kind = model_attention_of(network->shard.spec, index);
    struct attention_layer *layer = &network->layers[index].attention;
    layer->kv_head_of = make_head_map(network, index, AXIS_QUERY_HEADS, AXIS_KV_HEADS, error);
    if (!layer->kv_head_of)
        return false;
    layer->rotations =
        other && model_rope_equals(&kind->rope, other_rope)
            ? other->rotations
            : network->ops->rotations_create(network->backend, model_rope_rotation(&kind->rope),
                                             network->setup->max_positions, error);
    if (!layer->rotations || !kind->value_norm)
        return layer->rotations != NULL;
    float ones[MODEL_MAX_HEAD_SIZE];
    for (uint32_t i = 0; i < kind->head_size; i++)
        ones[i] = 1;
    layer->value_norm = network->ops->constant_create(network->backend, ones,
                                                      kind->head_size * sizeof(float), error);
    return layer->value_norm != NULL;
}

static bool allocate_attention(struct network *network, struct error *error)
{
    const struct model_spec *spec = network->shard.spec;
    const struct attention_layer *last[MODEL_ATTENTION_KINDS] = {0};
    for (uint32_t i = 0; i < spec->layer_count; i++) {
        enum model_mixer kind = spec->layers[i].mixer;
        if (kind == MODEL_DELTA_NET)
            continue;
        struct attention_layer *layer = &network->layers[i].attention;
        if (last[kind]) {
            layer->kv_head_of = last[kind]->kv_head_of;
            layer->rotations = last[kind]->rotations;
            layer->value_norm = last[kind]->value_norm;
            layer->cache = last[kind]->cache;
        } else if (!make_tables(network, i, &spec->attentions[!kind].rope, last[!kind], error)) {
            return false;
        }
        const struct rank_setup *setup = network->setup;
        uint32_t page_count = layer->window > 0 ? setup->window_page_count : setup->page_count;
        if (!layer->borrows_cache)
            layer->cache =
                network->ops->cache_create(network->backend, layer->window > 0, page_count,
                                           layer->kv_heads, layer->head_size, error);
        if (!layer->cache)
            return error_prefix(error, "the KV cache does not fit; lower --kv-cache-size");
        last[kind] = layer;
    }
    return true;
}

static bool allocate_delta_nets(struct network *network, struct error *error)
{
    const struct backend_constant *head_map = NULL;
    for (uint32_t i = 0; i < network->shard.spec->layer_count; i++) {
        if (network->shard.spec->layers[i].mixer != MODEL_DELTA_NET)
            continue;
        if (!head_map)
            head_map =
                make_head_map(network, i, AXIS_DELTA_VALUE_HEADS, AXIS_DELTA_KEY_HEADS, error);
        if (!head_map)
            return false;
        struct delta_layer *layer = &network->layers[i].delta_net;
        layer->key_head_of = head_map;
        layer->state =
            network->ops->state_create(network->backend, network->setup->state_slots, layer, error);
        if (!layer->state)
            return error_prefix(error, "the sequences' states do not fit; lower --kv-cache-size");
    }
    return true;
}

bool network_allocate(struct network *network, struct error *error)
{
    if (model_is_encoder(network->shard.spec))
        return allocate_buffers(network, error);
    return allocate_buffers(network, error) && allocate_attention(network, error) &&
           allocate_delta_nets(network, error) &&
           rehash_add(network->rehash, "the rotations or a table of heads", error);
}
