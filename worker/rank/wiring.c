/*
 * Turns a spec into a rank's products and buffers.
 *
 * Matrices that feed heads or units are cut by rows, and fused: query, key and value into one, gate
 * and up into another. Those that sum over heads or units are cut by columns, so each rank gets a
 * partial sum.
 */
#include "worker/rank/network.h"

#include <stdlib.h>

#include "common/base/memory.h"
#include "worker/model/reader.h"

static struct network_buffer *share_buffer(struct network *network, struct network_buffer wanted)
{
    struct network_buffer **link = &network->buffers;
    for (; *link; link = &(*link)->next) {
        const struct network_buffer *buffer = *link;
        if (!strcmp(buffer->role, wanted.role) && buffer->kind == wanted.kind &&
            buffer->rows == wanted.rows && buffer->width == wanted.width)
            return *link;
    }
    *link = memory_alloc(1, sizeof(wanted));
    **link = wanted;
    return *link;
}

/* These three describe a buffer with a row for each token, each choice of an expert, or output. */

static struct network_buffer by_token(const struct network *network, const char *role)
{
    return (struct network_buffer){.role = role, .rows = network->setup->limits.tokens};
}

static struct network_buffer by_choice(const struct network *network, const char *role)
{
    uint32_t rows = network->setup->limits.tokens * network->setup->model.experts.chosen;
    return (struct network_buffer){.role = role, .rows = rows};
}

static struct network_buffer by_output(const struct network *network, const char *role,
                                       enum buffer_kind kind)
{
    uint32_t rows = network->setup->limits.outputs;
    return (struct network_buffer){.role = role, .kind = kind, .rows = rows};
}

static uint32_t held(const struct network *network, enum model_axis axis, uint32_t layer)
{
    return model_shard_range(network->shard, axis, layer).count;
}

static struct network_buffer *buffer_along(struct network *network, struct network_buffer wanted,
                                           enum model_axis axis, uint32_t layer)
{
    wanted.width = held(network, axis, layer);
    return share_buffer(network, wanted);
}

static uint32_t rows_of(const struct network *network, struct model_place place, uint32_t count)
{
    uint32_t rows = 0;
    for (; count > 0; count--, place.part++)
        rows += model_shard_rows(network->shard, place).count;
    return rows;
}

/* Whether a part can join the product of the part before it. */
static bool can_fuse(const struct network *network, struct model_place place)
{
    const struct model_spec *spec = network->shard.spec;
    for (; place.expert < model_part_copies(spec, place.part); place.expert++) {
        struct model_place before = {place.part - 1, place.layer, place.expert};
        struct model_form a = model_form_of(network->sources, spec, before);
        struct model_form b = model_form_of(network->sources, spec, place);
        bool same_groups = a.group_size == b.group_size && a.group_size > 0 &&
                           a.format.scale == b.format.scale &&
                           a.format.has_zeros == b.format.has_zeros &&
                           a.format.has_row_scales == b.format.has_row_scales;
        if (a.format.code != b.format.code || (a.format.code != WEIGHT_PLAIN && !same_groups))
            return false;
    }
    return true;
}

/* For those of the parts from `first` to `last` that the layer has. `out` gets their width. */
static struct network_linear wire_linear(struct network *network, uint32_t layer,
                                         enum model_part first, enum model_part last,
                                         struct network_buffer out)
{
    struct network_linear linear = {0};
    struct model_place place = {first, layer, 0};
    for (; place.part <= last && model_has_part(network->shard.spec, place.part, layer);
         place.part++) {
        if (place.part == first || !can_fuse(network, place))
            linear.products[linear.product_count++].first = place;
        linear.products[linear.product_count - 1].part_count++;
        out.width += rows_of(network, place, 1);
    }
    if (linear.product_count > 0)
        linear.out = linear.products[0].out = share_buffer(network, out);
    out.role = "piece";
    for (uint32_t i = 0; linear.product_count > 1 && i < linear.product_count; i++) {
        struct network_product *product = &linear.products[i];
        out.width = rows_of(network, product->first, product->part_count);
        product->out = share_buffer(network, out);
    }
    return linear;
}

static struct network_linear wire_single(struct network *network, uint32_t layer,
                                         enum model_part part, struct network_buffer out)
{
    return wire_linear(network, layer, part, part, out);
}

static struct network_linear wire_table(struct network *network, enum model_part part,
                                        const char *role)
{
    struct network_buffer *out =
        buffer_along(network, by_token(network, role), model_part_facts(part)->columns, 0);
    return (struct network_linear){out, 1, {{.first.part = part, .part_count = 1, .out = out}}};
}

static void wire_attention(struct network *network, uint32_t index)
{
    const struct model_spec *spec = network->shard.spec;
    const struct model_attention *attention = model_attention_of(spec, index);
    struct network_layer *layer = &network->layers[index];
    layer->attention = (struct attention_layer){
        .query_heads = held(network, AXIS_QUERY_HEADS, index),
        .kv_heads = held(network, AXIS_KV_HEADS, index),
        .head_size = attention->head_size,
        .turned_pairs = attention->rope.turned_pairs,
        .pair_gap = attention->rope.pair_gap,
        .window = attention->window,
        .scale = attention->scale,
        .norm_epsilon = spec->norm_epsilon,
        .borrows_cache = spec->layers[index].borrows_cache,
    };
    layer->linears[LINEAR_MIXER_INPUT] =
        wire_linear(network, index, MODEL_QUERY, MODEL_VALUE, by_token(network, "mixer input"));
    layer->linears[LINEAR_MIXER_GATE] =
        wire_single(network, index, MODEL_ATTENTION_GATE, by_token(network, "gate"));
    layer->mixed = buffer_along(network, by_token(network, "mixed"), AXIS_QUERIES, index);
    layer->linears[LINEAR_MIXER_OUTPUT] =
        wire_single(network, index, MODEL_ATTENTION_OUTPUT, by_token(network, "delta"));
}

static void wire_delta_net(struct network *network, uint32_t index)
{
    const struct model_spec *spec = network->shard.spec;
    struct network_layer *layer = &network->layers[index];
    layer->delta_net = (struct delta_layer){
        .key_heads = held(network, AXIS_DELTA_KEY_HEADS, index),
        .value_heads = held(network, AXIS_DELTA_VALUE_HEADS, index),
        .key_size = spec->delta_net.key_size,
        .value_size = spec->delta_net.value_size,
        .convolution_size = spec->delta_net.convolution_size,
        .norm_epsilon = spec->norm_epsilon,
    };
    layer->linears[LINEAR_MIXER_INPUT] = wire_linear(
        network, index, MODEL_DELTA_QUERY, MODEL_DELTA_Z, by_token(network, "mixer input"));
    layer->linears[LINEAR_MIXER_GATE] =
        wire_linear(network, index, MODEL_DELTA_B, MODEL_DELTA_A, by_token(network, "gate"));
    layer->mixed = buffer_along(network, by_token(network, "mixed"), AXIS_DELTA_VALUES, index);
    layer->linears[LINEAR_MIXER_OUTPUT] =
        wire_single(network, index, MODEL_DELTA_OUTPUT, by_token(network, "delta"));
}

static void wire_mlp(struct network *network, uint32_t index)
{
    struct network_layer *layer = &network->layers[index];
    /* Without a gate, the activation works in place. */
    layer->linears[LINEAR_GATE_UP] =
        model_has_part(network->shard.spec, MODEL_GATE, index)
            ? wire_linear(network, index, MODEL_GATE, MODEL_UP, by_token(network, "gate and up"))
            : wire_single(network, index, MODEL_UP, by_token(network, "activated"));
    layer->activated = buffer_along(network, by_token(network, "activated"), AXIS_MLP_UNITS, index);
    layer->linears[LINEAR_DOWN] =
        wire_single(network, index, MODEL_DOWN, by_token(network, "delta"));
    layer->linears[LINEAR_SHARED_GATE] =
        wire_single(network, index, MODEL_SHARED_GATE, by_token(network, "gate"));
}

static void wire_experts(struct network *network, uint32_t index)
{
    const struct model_spec *spec = network->shard.spec;
    struct network_layer *layer = &network->layers[index];
    struct network_buffer logits = by_token(network, "router");
    logits.kind = BUFFER_LOGITS;
    layer->router.among_chosen = spec->experts.among_chosen;
    layer->linears[LINEAR_ROUTER] = wire_single(network, index, MODEL_ROUTER, logits);
    layer->linears[LINEAR_EXPERT_GATE_UP] = wire_linear(
        network, index, MODEL_EXPERT_GATE, MODEL_EXPERT_UP, by_choice(network, "gate and up"));
    layer->experts_activated =
        buffer_along(network, by_choice(network, "activated"), AXIS_EXPERT_UNITS, index);
    layer->linears[LINEAR_EXPERT_DOWN] =
        wire_single(network, index, MODEL_EXPERT_DOWN, by_choice(network, "experts"));
    const char *role = spec->layers[index].mlp_units > 0 ? "routed" : "delta";
    layer->routed = buffer_along(network, by_token(network, role), AXIS_HIDDEN, index);
}

static void wire_inputs(struct network *network)
{
    network->inputs = (struct network_inputs){
        .embedding = wire_table(network, MODEL_INPUTS_EMBEDDING, "all embedded"),
        .projection =
            wire_single(network, 0, MODEL_INPUTS_PROJECTION, by_token(network, "all projected")),
        .embedded = buffer_along(network, by_token(network, "embedded"), AXIS_LAYER_INPUT, 0),
        .projected = buffer_along(network, by_token(network, "projected"), AXIS_LAYER_INPUT, 0),
    };
    for (uint32_t index = 0; index < network->shard.spec->layer_count; index++) {
        struct network_linear *linears = network->layers[index].linears;
        linears[LINEAR_INPUT_GATE] =
            wire_single(network, index, MODEL_INPUT_GATE, by_token(network, "gate"));
        linears[LINEAR_INPUT_OUTPUT] =
            wire_single(network, index, MODEL_INPUT_OUTPUT, by_token(network, "delta"));
    }
}

static void wire_head(struct network *network)
{
    struct model_shard other = network->shard;
    for (other.rank = 0; other.rank < other.rank_count; other.rank++)
        network->vocab_widths[other.rank] = model_shard_range(other, AXIS_VOCAB, 0).count;
    network->selected =
        buffer_along(network, by_output(network, "selected", BUFFER_ACTIVATIONS), AXIS_HIDDEN, 0);
    struct network_buffer logits = by_output(network, "logits", BUFFER_LOGITS);
    network->output_head = wire_single(network, 0, MODEL_OUTPUT_HEAD, logits);
    /* A rank that is alone has the whole vocabulary, and so this is its head's buffer. */
    logits.width = network->shard.spec->vocab_size;
    if (network->shard.rank == 0)
        network->logits = share_buffer(network, logits);
}

/* The vector itself is float32, unless an activation has yet to work on it. */
static void wire_vector(struct network *network)
{
    const struct model_output *output = &network->shard.spec->output;
    enum buffer_kind kind = output->dense_count > 0 ? BUFFER_ACTIVATIONS : BUFFER_LOGITS;
    network->selected = buffer_along(network, by_output(network, "selected", kind), AXIS_HIDDEN, 0);
    for (uint32_t i = 0; i < output->dense_count; i++) {
        bool is_vector = i + 1 == output->dense_count && !output->denses[i].is_activated;
        network->denses[i] = wire_single(network, 0, MODEL_FIRST_DENSE + i,
                                         by_output(network, i == 0 ? "first dense" : "second dense",
                                                   is_vector ? BUFFER_LOGITS : BUFFER_ACTIVATIONS));
    }
}

struct network *network_wire(const struct rank_setup *setup, const struct model_sources *sources,
                             uint32_t rank)
{
    const struct model_spec *spec = &setup->model;
    struct network *network = memory_alloc(1, sizeof(*network));
    network->setup = setup;
    network->sources = sources;
    network->shard = (struct model_shard){spec, rank, setup->rank_count};
    network->embedding = wire_table(network, MODEL_EMBEDDING, "residual");
    const char *normed = model_is_encoder(spec) ? "residual" : "normed";
    network->normed = buffer_along(network, by_token(network, normed), AXIS_HIDDEN, 0);
    network->delta = buffer_along(network, by_token(network, "delta"), AXIS_HIDDEN, 0);
    for (uint32_t index = 0; index < spec->layer_count; index++) {
        if (model_attention_of(spec, index))
            wire_attention(network, index);
        else
            wire_delta_net(network, index);
        if (spec->layers[index].mlp_units > 0)
            wire_mlp(network, index);
        if (spec->layers[index].has_experts)
            wire_experts(network, index);
    }
    if (spec->layer_input_size > 0)
        wire_inputs(network);
    if (spec->output.task == MODEL_GENERATES)
        wire_head(network);
    else
        wire_vector(network);
    return network;
}

void network_free(struct network *network)
{
    for (struct network_buffer *buffer = network->buffers, *next; buffer; buffer = next) {
        next = buffer->next;
        free(buffer);
    }
    rehash_free(network->rehash);
    free(network);
}

bool network_each_product(struct network *network,
                          bool (*visit)(void *context, struct network_product *product),
                          void *context)
{
    const struct model_spec *spec = network->shard.spec;
    bool ok = true;
    for (uint32_t i = 0; ok && i < spec->layer_count * LINEAR_COUNT; i++) {
        struct network_linear *linear =
            &network->layers[i / LINEAR_COUNT].linears[i % LINEAR_COUNT];
        for (uint32_t k = 0; ok && k < linear->product_count; k++)
            ok = visit(context, &linear->products[k]);
    }
    struct network_linear *singles[] = {&network->inputs.embedding, &network->inputs.projection,
                                        &network->embedding,        &network->output_head,
                                        &network->denses[0],        &network->denses[1]};
    for (size_t i = 0; ok && i < COUNT_OF(singles); i++) {
        struct network_product *product = singles[i]->products;
        if (singles[i]->product_count > 0 && model_place_is_held(spec, product->first))
            ok = visit(context, product);
    }
    return ok;
}

struct weight_shape network_product_shape(const struct network *network,
                                          const struct network_product *product, uint32_t expert)
{
    struct model_place place = {product->first.part, product->first.layer, expert};
    struct model_form form = model_form_of(network->sources, network->shard.spec, place);
    struct model_range columns = model_shard_columns(network->shard, place);
    return (struct weight_shape){
        .format = form.format,
        .rows = rows_of(network, place, product->part_count),
        .columns = columns.count,
        .group_count = model_form_groups(form, columns).count,
    };
}
