#include "worker/model/layout.h"

#include <assert.h>

#include "kernels/plan.h"

/* The most ranks that a model can have, and what sets that. */
struct limit {
    uint32_t ranks;
    const char *cause;
};

static void lower(struct limit *limit, uint32_t ranks, const char *cause)
{
    if (ranks < limit->ranks)
        *limit = (struct limit){ranks, cause};
}

static struct limit limit_by_heads(const struct model_spec *spec)
{
    struct limit limit = {UINT32_MAX, ""};
    for (uint32_t layer = 0; layer < spec->layer_count; layer++) {
        const struct model_attention *attention = model_attention_of(spec, layer);
        if (attention)
            lower(&limit, attention->query_heads, "number of attention heads");
        else
            lower(&limit, spec->delta_net.value_heads, "number of linear attention heads");
    }
    return limit;
}

bool model_shard_check(const struct model_spec *spec, uint32_t rank_count, struct error *error)
{
    struct limit limit = limit_by_heads(spec);
    lower(&limit, spec->vocab_size, "vocabulary size");
    for (uint32_t layer = 0; layer < spec->layer_count; layer++) {
        if (spec->layers[layer].mlp_units > 0)
            lower(&limit, spec->layers[layer].mlp_units, "intermediate size");
        if (spec->layers[layer].has_experts)
            lower(&limit, spec->experts.units, "intermediate size of an expert");
    }
    if (rank_count >= 1 && rank_count <= limit.ranks)
        return true;
    return error_set(error,
                     "the tensor-parallel size is %u, but must be from 1 to %u, the model's %s",
                     rank_count, limit.ranks, limit.cause);
}

static struct model_range whole(uint32_t total)
{
    return (struct model_range){0, total};
}

/* Deals out blocks; the first ranks take the spare ones, and the last block may be short. */
static struct model_range split(struct model_shard shard, uint32_t total, uint32_t block_size)
{
    if (total / block_size < shard.rank_count)
        block_size = 1;
    uint32_t blocks = DIVIDE_UP(total, block_size);
    uint32_t each = blocks / shard.rank_count;
    uint32_t spare = blocks % shard.rank_count;
    uint32_t first = (shard.rank * each + MIN_OF(shard.rank, spare)) * block_size;
    uint32_t count = (each + (shard.rank < spare)) * block_size;
    return (struct model_range){first, MIN_OF(count, total - first)};
}

/* Of `shared` heads, those that the rank's share of `heads` read. */
static struct model_range heads_read(struct model_shard shard, uint32_t heads, uint32_t shared)
{
    struct model_range own = split(shard, heads, 1);
    uint32_t group_size = heads / shared;
    assert(group_size > 0);
    uint32_t first = own.first / group_size;
    return (struct model_range){first, (own.first + own.count - 1) / group_size - first + 1};
}

static struct model_range times(struct model_range heads, uint32_t size)
{
    return (struct model_range){heads.first * size, heads.count * size};
}

struct model_range model_shard_range(struct model_shard shard, enum model_axis axis, uint32_t layer)
{
    assert(shard.rank < shard.rank_count);
    const struct model_spec *spec = shard.spec;
    const struct model_attention *attention = model_attention_of(spec, layer);
    const struct model_delta_net *delta = &spec->delta_net;
    assert(attention || axis < AXIS_QUERY_HEADS || axis > AXIS_HEAD);
    switch (axis) {
    case AXIS_ONE:
        break;
    case AXIS_HIDDEN:
        return whole(spec->hidden_size);
    case AXIS_VOCAB:
        return split(shard, spec->vocab_size, MODEL_SHARD_ALIGNMENT);
    case AXIS_QUERY_HEADS:
        return split(shard, attention->query_heads, 1);
    case AXIS_KV_HEADS:
        return heads_read(shard, attention->query_heads, attention->kv_heads);
    case AXIS_QUERIES:
        return times(split(shard, attention->query_heads, 1), attention->head_size);
    case AXIS_KEYS:
        return times(heads_read(shard, attention->query_heads, attention->kv_heads),
                     attention->head_size);
    case AXIS_HEAD:
        return whole(attention->head_size);
    case AXIS_DELTA_VALUE_HEADS:
        return split(shard, delta->value_heads, 1);
    case AXIS_DELTA_KEY_HEADS:
        return heads_read(shard, delta->value_heads, delta->key_heads);
    case AXIS_DELTA_VALUES:
        return times(split(shard, delta->value_heads, 1), delta->value_size);
    case AXIS_DELTA_KEYS:
        return times(heads_read(shard, delta->value_heads, delta->key_heads), delta->key_size);
    case AXIS_DELTA_HEAD:
        return whole(delta->value_size);
    case AXIS_CONVOLUTION:
        return whole(delta->convolution_size);
    case AXIS_MLP_UNITS:
        return split(shard, spec->layers[layer].mlp_units, MODEL_SHARD_ALIGNMENT);
    case AXIS_EXPERTS:
        return whole(spec->experts.count);
    case AXIS_EXPERT_UNITS:
        return split(shard, spec->experts.units, MODEL_SHARD_ALIGNMENT);
    case AXIS_LAYER_INPUT:
        return whole(spec->layer_input_size);
    case AXIS_LAYER_INPUTS:
        return whole(spec->layer_count * spec->layer_input_size);
    case AXIS_POSITIONS:
        return whole(spec->encoder.position_rows);
    case AXIS_TOKEN_TYPES:
        return whole(spec->encoder.type_count);
    case AXIS_FIRST_DENSE:
    case AXIS_SECOND_DENSE:
        return whole(spec->output.denses[axis - AXIS_FIRST_DENSE].width);
    }
    return whole(1);
}

struct model_range model_shard_rows(struct model_shard shard, struct model_place place)
{
    return model_shard_range(shard, model_part_facts(place.part)->rows, place.layer);
}

struct model_range model_shard_columns(struct model_shard shard, struct model_place place)
{
    return model_shard_range(shard, model_part_facts(place.part)->columns, place.layer);
}

bool model_rows_are_aligned(const struct model_spec *spec, struct model_place place)
{
    switch (model_part_facts(place.part)->rows) {
    case AXIS_QUERIES:
    case AXIS_KEYS:
        return spec->attentions[spec->layers[place.layer].mixer].head_size %
                   MODEL_SHARD_ALIGNMENT ==
               0;
    case AXIS_DELTA_KEYS:
        return spec->delta_net.key_size % MODEL_SHARD_ALIGNMENT == 0;
    case AXIS_DELTA_VALUES:
        return spec->delta_net.value_size % MODEL_SHARD_ALIGNMENT == 0;
    case AXIS_DELTA_VALUE_HEADS:
        return false;
    default:
        /* Then split() has a whole block for each rank. */
        return model_shape_of(spec, place).rows / MODEL_SHARD_ALIGNMENT >=
               limit_by_heads(spec).ranks;
    }
}

static uint64_t layer_cache_bytes(struct model_shard shard, uint32_t layer)
{
    if (model_is_encoder(shard.spec))
        return 0;
    if (model_has_part(shard.spec, MODEL_KEY, layer))
        return (uint64_t)model_shard_range(shard, AXIS_KEYS, layer).count * PLAN_PAGE_TOKENS * 2 *
               sizeof(uint16_t);
    if (shard.spec->layers[layer].mixer != MODEL_DELTA_NET)
        return 0;
    const struct model_delta_net *delta = &shard.spec->delta_net;
    struct delta_layer sizes = {
        .key_heads = model_shard_range(shard, AXIS_DELTA_KEY_HEADS, layer).count,
        .value_heads = model_shard_range(shard, AXIS_DELTA_VALUE_HEADS, layer).count,
        .key_size = delta->key_size,
        .value_size = delta->value_size,
        .convolution_size = delta->convolution_size,
    };
    return delta_state_floats(&sizes) * sizeof(float);
}

uint64_t model_shard_cache_bytes(struct model_shard shard, enum model_mixer mixer)
{
    uint64_t bytes = 0;
    for (uint32_t layer = 0; layer < shard.spec->layer_count; layer++) {
        if (shard.spec->layers[layer].mixer == mixer)
            bytes += layer_cache_bytes(shard, layer);
    }
    return bytes;
}

struct model_shape model_shape_of(const struct model_spec *spec, struct model_place place)
{
    struct model_shard all = {spec, 0, 1};
    return (struct model_shape){model_shard_rows(all, place).count,
                                model_shard_columns(all, place).count};
}

bool model_place_is_held(const struct model_spec *spec, struct model_place place)
{
    return place.part != MODEL_OUTPUT_HEAD || !spec->tied_embeddings;
}

bool model_place_is_active(const struct model_spec *spec, struct model_place place)
{
    if (place.part >= MODEL_FIRST_EXPERT_PART)
        return place.expert < spec->experts.chosen;
    return place.part != MODEL_EMBEDDING && place.part != MODEL_INPUTS_EMBEDDING;
}

uint64_t model_parameter_count(const struct model_spec *spec, model_place_test *counts)
{
    uint64_t count = 0;
    struct model_place place = {0};
    do {
        struct model_shape shape = model_shape_of(spec, place);
        count += counts(spec, place) ? (uint64_t)shape.rows * shape.columns : 0;
    } while (model_place_next(spec, &place));
    return count;
}
