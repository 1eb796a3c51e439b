#include "cli/bench/cost.h"

#include <math.h>

#include "worker/model/reader.h"

/* Each element of a DeltaNet state decays, meets the key, is corrected, and meets the query. */
#define FLOPS_PER_STATE_ELEMENT 7

static double held_bytes(const struct engine_setup *setup, struct model_place place)
{
    const struct rank_setup *rank = &setup->group.setup;
    struct model_shape size = model_shape_of(&rank->model, place);
    struct model_form form = model_form_of(setup->group.sources, &rank->model, place);
    if (form.format.code == WEIGHT_PLAIN)
        return (double)size.rows * size.columns * (double)element_size(rank->weight_type);
    struct weight_shape shape = {form.format, size.rows, size.columns, form.group_count, NULL};
    return (double)weight_shape_bytes(&shape);
}

static void add_matrix(struct batch_cost *cost, const struct engine_setup *setup,
                       struct model_place place, struct batch_shape batch)
{
    const struct model_spec *spec = &setup->group.setup.model;
    struct model_shape size = model_shape_of(spec, place);
    /* The chance that one token uses the matrix. */
    double use = place.part >= MODEL_FIRST_EXPERT_PART
                     ? (double)spec->experts.chosen / spec->experts.count
                     : 1;
    double flops = 2 * use * batch.size * size.rows * size.columns;
    cost->prefill_flops += place.part == MODEL_OUTPUT_HEAD ? flops : flops * batch.input;
    cost->step_flops += flops;
    cost->step_bytes += (1 - pow(1 - use, batch.size)) * held_bytes(setup, place);
}

static void add_attention(struct batch_cost *cost, const struct model_attention *attention,
                          struct batch_shape batch)
{
    double window = attention->window > 0 ? attention->window : UINT32_MAX;
    double seen_in_step = fmin(batch.input + batch.output / 2.0, window);
    double seen_at_last = fmin(batch.input, window);
    double seen_in_prefill = seen_at_last * (batch.input - seen_at_last / 2);
    /* A key and a value for each head, position and sequence. */
    double elements = 2.0 * attention->head_size * batch.size;
    cost->prefill_flops += 2 * elements * attention->query_heads * seen_in_prefill;
    cost->step_flops += 2 * elements * attention->query_heads * seen_in_step;
    cost->step_bytes += sizeof(uint16_t) * elements * attention->kv_heads * seen_in_step;
}

static void add_delta_net(struct batch_cost *cost, const struct model_delta_net *net,
                          struct batch_shape batch)
{
    double elements = (double)net->value_heads * net->key_size * net->value_size * batch.size;
    cost->prefill_flops += FLOPS_PER_STATE_ELEMENT * elements * batch.input;
    cost->step_flops += FLOPS_PER_STATE_ELEMENT * elements;
    cost->step_bytes += sizeof(float) * elements;
}

struct batch_cost batch_cost_of(const struct engine_setup *setup, struct batch_shape shape)
{
    const struct model_spec *spec = &setup->group.setup.model;
    struct batch_cost cost = {0};
    for (struct model_place place = {0}; model_place_next(spec, &place);) {
        bool is_table = place.part == MODEL_EMBEDDING || place.part == MODEL_INPUTS_EMBEDDING;
        if (model_part_is_matrix(place.part) && !is_table)
            add_matrix(&cost, setup, place, shape);
    }
    for (uint32_t layer = 0; layer < spec->layer_count; layer++) {
        const struct model_attention *attention = model_attention_of(spec, layer);
        if (attention)
            add_attention(&cost, attention, shape);
        else
            add_delta_net(&cost, &spec->delta_net, shape);
    }
    return cost;
}
