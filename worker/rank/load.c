/* Gives every product and layer of a rank its weights. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/base/memory.h"
#include "worker/rank/loader.h"
#include "worker/rank/needs.h"

static struct loader_numbers read_part(struct loader *loader, enum model_part part, uint32_t layer)
{
    return loader_read(loader, (struct model_place){part, layer, 0}, 1);
}

/* NULL if the layer has no such part. */
static const struct backend_constant *load_part(struct loader *loader, enum model_part part,
                                                uint32_t layer)
{
    struct loader_numbers numbers = read_part(loader, part, layer);
    const struct model_spec *spec = loader->network->shard.spec;
    bool is_offset = model_part_facts(part)->kind == PART_NORM && spec->norm_offset != 0;
    for (size_t i = 0; i < numbers.count; i++) {
        float *value = &numbers.values[i];
        if (is_offset)
            *value += spec->norm_offset;
        else if (part == MODEL_ROUTER_NORM)
            *value /= sqrtf((float)spec->hidden_size);
        else if (part == MODEL_DELTA_LOG_RATES)
            *value = (float)exp((double)*value);
    }
    return loader_upload(loader, numbers);
}

static void load_bias(struct loader *loader, struct network_product *product)
{
    struct model_place bias = product->first;
    bias.part = model_part_facts(bias.part)->bias;
    if (!bias.part)
        return;
    struct loader_numbers numbers = loader_read(loader, bias, product->part_count);
    /* Where the ranks' products are summed, one rank adds the bias. */
    if (model_shard_columns(loader->network->shard, product->first).first == 0)
        product->bias = loader_upload(loader, numbers);
    else
        free(numbers.values);
}

static void load_experts(struct loader *loader, struct network_product *product)
{
    const struct network *network = loader->network;
    uint32_t count = network->shard.spec->experts.count;
    struct backend_matrix *matrices[BLOCK_MAX_EXPERTS];
    for (uint32_t expert = 0; expert < count; expert++)
        matrices[expert] = loader_matrix(loader, product, expert);
    if (!loader->failed)
        product->experts =
            network->ops->experts_create(network->backend, matrices, count, loader->error);
    loader->failed = !product->experts;
    loader_note(loader, "a list of experts");
}

static bool load_product(void *context, struct network_product *product)
{
    struct loader *loader = context;
    if (product->first.part >= MODEL_FIRST_EXPERT_PART)
        load_experts(loader, product);
    else
        product->matrix = loader_matrix(loader, product, 0);
    load_bias(loader, product);
    return !loader->failed;
}

static void load_layer_numbers(struct loader *loader, uint32_t index)
{
    struct network_layer *layer = &loader->network->layers[index];
    for (enum model_part part = MODEL_FIRST_LAYER_PART; part < MODEL_PART_COUNT; part++) {
        if (model_part_facts(part)->kind == PART_NORM || part == MODEL_ROUTER_NORM)
            layer->norms[part] = load_part(loader, part, index);
    }
    layer->attention.query_norm = layer->norms[MODEL_QUERY_NORM];
    layer->attention.key_norm = layer->norms[MODEL_KEY_NORM];
    layer->attention.sinks = load_part(loader, MODEL_SINKS, index);

    struct model_place convolutions = {MODEL_DELTA_QUERY_CONVOLUTION, index, 0};
    layer->delta_net.convolution = loader_upload(loader, loader_read(loader, convolutions, 3));
    layer->delta_net.decay_rates = load_part(loader, MODEL_DELTA_LOG_RATES, index);
    layer->delta_net.decay_biases = load_part(loader, MODEL_DELTA_BIASES, index);
    layer->delta_net.norm = load_part(loader, MODEL_DELTA_NORM, index);

    layer->router.scales = load_part(loader, MODEL_EXPERT_SCALES, index);
    struct loader_numbers scale = read_part(loader, MODEL_LAYER_SCALE, index);
    layer->scale = scale.count > 0 ? scale.values[0] : 1;
    free(scale.values);
}

static void load_encoder_numbers(struct loader *loader)
{
    struct network *network = loader->network;
    float epsilon = network->shard.spec->norm_epsilon;
    network->places.positions = load_part(loader, MODEL_POSITIONS, 0);
    network->places.types = load_part(loader, MODEL_TOKEN_TYPES, 0);
    network->places.norm.weight = load_part(loader, MODEL_EMBEDDING_NORM, 0);
    network->places.norm.bias = load_part(loader, MODEL_EMBEDDING_NORM_BIAS, 0);
    network->places.norm.epsilon = epsilon;
    for (uint32_t i = 0; i < network->shard.spec->layer_count; i++) {
        struct network_layer *layer = &network->layers[i];
        layer->mixer_norm = (struct layer_norm){
            layer->norms[MODEL_MIXER_NORM], load_part(loader, MODEL_MIXER_NORM_BIAS, i), epsilon};
        layer->feed_norm = (struct layer_norm){layer->norms[MODEL_FEED_NORM],
                                               load_part(loader, MODEL_FEED_NORM_BIAS, i), epsilon};
    }
}

static bool reserve(const struct network *network, struct error *error)
{
    if (!network->ops->reserve_matrices)
        return true;
    struct rank_needs needs = rank_needs_of(network->setup, network->sources, network->shard.rank);
    return network->ops->reserve_matrices(network->backend, needs.gpu_matrix_bytes, error);
}

bool network_load_weights(struct network *network, struct rank_reading *reading,
                          struct error *error)
{
    if (!reserve(network, error))
        return false;
    const struct model_spec *spec = network->shard.spec;
    struct loader loader = {.network = network,
                            .reader = model_reader_create(network->sources, spec),
                            .reading = reading,
                            .error = error};
    model_reader_use_threads(loader.reader, network->setup->thread_count);
    network_each_product(network, load_product, &loader);
    if (spec->tied_embeddings)
        network->output_head.products[0].matrix = network->embedding.products[0].matrix;
    for (uint32_t layer = 0; layer < spec->layer_count; layer++)
        load_layer_numbers(&loader, layer);
    if (model_is_encoder(spec))
        load_encoder_numbers(&loader);
    network->inputs.norm = load_part(&loader, MODEL_INPUTS_NORM, 0);
    network->final_norm = load_part(&loader, MODEL_FINAL_NORM, 0);
    model_reader_destroy(loader.reader);

    const char *modified =
        network->sources ? model_files_find_modified(&network->sources->files) : NULL;
    snprintf(reading->modified_file, sizeof(reading->modified_file), "%s",
             modified ? modified : "");
    return !loader.failed;
}
