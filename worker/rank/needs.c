#include "worker/rank/needs.h"

#include "worker/model/rope.h"
#include "worker/rank/network.h"

struct count {
    const struct network *network;
    struct rank_needs needs;
};

static bool count_product(void *context, struct network_product *product)
{
    struct count *count = context;
    const struct rank_setup *setup = count->network->setup;
    for (uint32_t i = 0; i < model_part_copies(&setup->model, product->first.part); i++) {
        struct weight_shape shape = network_product_shape(count->network, product, i);
        bool is_plain = shape.format.code == WEIGHT_PLAIN;
        count->needs.weight_bytes +=
            is_plain ? (uint64_t)shape.rows * shape.columns * element_size(setup->weight_type)
                     : weight_shape_bytes(&shape);
        count->needs.gpu_matrix_bytes += gpu_matrix_bytes(&shape);
        count->needs.is_quantised |= !is_plain;
    }
    return true;
}

struct rank_needs rank_needs_of(const struct rank_setup *setup, const struct model_sources *sources,
                                uint32_t rank)
{
    const struct model_spec *spec = &setup->model;
    struct network *network = network_wire(setup, sources, rank);
    struct count count = {.network = network};
    struct rank_needs *needs = &count.needs;
    network_each_product(network, count_product, &count);
    for (struct model_place place = {0}; model_place_next(spec, &place);) {
        if (!model_part_is_matrix(place.part))
            needs->floats += (uint64_t)model_shard_rows(network->shard, place).count *
                             model_shard_columns(network->shard, place).count;
    }
    needs->weight_bytes += needs->floats * element_size(setup->weight_type);

    /* Kinds of attention that turn alike share a table. */
    const struct model_rope *counted = NULL;
    for (enum model_mixer kind = 0; kind < MODEL_ATTENTION_KINDS; kind++) {
        const struct model_rope *rope = &spec->attentions[kind].rope;
        if (!model_has_mixer(spec, kind) || (counted && model_rope_equals(rope, counted)))
            continue;
        needs->floats += (uint64_t)setup->max_positions * 2 * rope->turned_pairs;
        counted = rope;
    }
    for (const struct network_buffer *buffer = network->buffers; buffer; buffer = buffer->next) {
        uint64_t *total = buffer->kind == BUFFER_LOGITS ? &needs->floats : &needs->activations;
        *total += (uint64_t)buffer->rows * buffer->width;
    }
    network_free(network);
    return *needs;
}
