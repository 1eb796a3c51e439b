#include "worker/rank/forward.h"

#include <math.h>

#include "worker/rank/network.h"

#define NO_LAYER (-1)

static const struct activation sigmoid = {.kind = ACTIVATION_SIGMOID};

/* One step's way through the network. */
struct pass {
    const struct network *network;
    const struct model_spec *spec;
    const struct backend_ops *ops;
    struct backend *backend;
    uint32_t rows;
    int32_t layer;
    struct backend_buffer *residual;
    struct backend_buffer *normed;
    struct backend_buffer *delta;
    /* The last block's output is still in `delta`: the next norm adds it to the residual. */
    bool owes_delta;
};

static void mark(const struct pass *pass, enum progress_phase phase)
{
    if (!pass->network->warming_up)
        pass->ops->mark(pass->backend, pass->layer, phase);
}

static void sum_over_ranks(const struct pass *pass, struct backend_buffer *buffer,
                           enum collective_site site)
{
    if (pass->network->shard.rank_count == 1)
        return;
    struct collective_tag tag = {pass->layer, site};
    if (pass->network->probe)
        probe_take_sum(pass->network, buffer, pass->rows, tag);
    mark(pass, PHASE_ALL_REDUCE);
    pass->ops->all_reduce(pass->backend, buffer, pass->rows, tag);
}

static void scale(const struct pass *pass, struct backend_buffer *buffer, float factor)
{
    if (factor != 1)
        pass->ops->add_scale(pass->backend, buffer, NULL, factor, pass->rows);
}

/* In place. Without a weight, the model has no such norm. */
static void norm(const struct pass *pass, struct backend_buffer *buffer,
                 const struct backend_constant *weight)
{
    if (weight)
        pass->ops->add_norm(pass->backend, buffer, buffer, NULL, weight, pass->spec->norm_epsilon,
                            pass->rows);
}

static struct backend_buffer *project(const struct pass *pass, const struct network_linear *linear,
                                      const struct backend_buffer *in)
{
    uint32_t column = 0;
    for (uint32_t i = 0; i < linear->product_count; i++) {
        const struct network_product *product = &linear->products[i];
        struct backend_buffer *out = product->out->memory;
        uint32_t rows = pass->rows;
        if (product->experts) {
            pass->ops->expert_matmul(pass->backend, out, in,
                                     product->first.part == MODEL_EXPERT_DOWN,
                                     pass->network->routes, product->experts, product->bias, rows);
            rows *= pass->spec->experts.chosen;
        } else {
            pass->ops->matmul(pass->backend, out, in, product->matrix, product->bias, rows);
        }
        if (product->out != linear->out)
            pass->ops->copy_columns(pass->backend, linear->out->memory, out, column, rows);
        column += product->out->width;
    }
    return linear->out->memory;
}

static void embed(const struct pass *pass, const struct network_linear *table, float factor)
{
    uint32_t first_token = model_shard_range(pass->network->shard, AXIS_VOCAB, 0).first;
    mark(pass, PHASE_EMBED);
    pass->ops->embed(pass->backend, table->out->memory, table->products[0].matrix, first_token,
                     pass->rows);
    sum_over_ranks(pass, table->out->memory, SITE_EMBEDDING);
    scale(pass, table->out->memory, factor);
}

/* Fills `normed`, a block's input. */
static void begin_block(struct pass *pass, const struct backend_constant *weight)
{
    pass->ops->add_norm(pass->backend, pass->normed, pass->residual,
                        pass->owes_delta ? pass->delta : NULL, weight, pass->spec->norm_epsilon,
                        pass->rows);
    pass->owes_delta = false;
}

/* `delta` holds the block's output, the same on every rank. */
static void end_block(struct pass *pass, const struct backend_constant *output_norm)
{
    norm(pass, pass->delta, output_norm);
    scale(pass, pass->delta, pass->spec->block_scale);
    pass->owes_delta = true;
}

/* For what needs the residual itself, and not its norm. */
static void add_delta(struct pass *pass, float factor)
{
    pass->ops->add_scale(pass->backend, pass->residual, pass->delta, factor, pass->rows);
    pass->owes_delta = false;
}

static void run_mixer(struct pass *pass, const struct network_layer *layer)
{
    const struct backend_ops *ops = pass->ops;
    const struct model_attention *attention = model_attention_of(pass->spec, (uint32_t)pass->layer);
    const struct network_linear *gate = &layer->linears[LINEAR_MIXER_GATE];
    struct backend_buffer *mixed = layer->mixed->memory;

    mark(pass, PHASE_ATTENTION);
    begin_block(pass, layer->norms[MODEL_MIXER_NORM]);
    struct backend_buffer *in = project(pass, &layer->linears[LINEAR_MIXER_INPUT], pass->normed);
    if (attention) {
        ops->rope_store(pass->backend, in, &layer->attention, pass->rows);
        ops->attend(pass->backend, mixed, in, &layer->attention, pass->rows);
        if (attention->gated)
            ops->gate(pass->backend, mixed, project(pass, gate, pass->normed), sigmoid, pass->rows);
    } else {
        ops->delta_rule(pass->backend, mixed, in, project(pass, gate, pass->normed),
                        &layer->delta_net, pass->rows);
    }
    project(pass, &layer->linears[LINEAR_MIXER_OUTPUT], mixed);
    sum_over_ranks(pass, pass->delta, SITE_ATTENTION);
    end_block(pass, layer->norms[MODEL_MIXER_OUTPUT_NORM]);
}

/* From `normed` to the rank's part of the sum, in `delta`. */
static void run_mlp(const struct pass *pass, const struct network_layer *layer)
{
    const struct network_linear *gate = &layer->linears[LINEAR_SHARED_GATE];
    pass->ops->activate(pass->backend, layer->activated->memory,
                        project(pass, &layer->linears[LINEAR_GATE_UP], pass->normed),
                        pass->spec->activation, pass->rows);
    project(pass, &layer->linears[LINEAR_DOWN], layer->activated->memory);
    if (gate->product_count > 0)
        pass->ops->gate(pass->backend, pass->delta, project(pass, gate, pass->normed), sigmoid,
                        pass->rows);
}

static void route(const struct pass *pass, const struct network_layer *layer)
{
    pass->ops->route(pass->backend, pass->network->routes,
                     project(pass, &layer->linears[LINEAR_ROUTER], pass->normed), &layer->router,
                     pass->rows);
}

/* From `normed` and the routes to the rank's part of the sum, in the layer's `routed`. */
static void run_experts(const struct pass *pass, const struct network_layer *layer)
{
    struct backend_buffer *activated = layer->experts_activated->memory;
    pass->ops->activate(pass->backend, activated,
                        project(pass, &layer->linears[LINEAR_EXPERT_GATE_UP], pass->normed),
                        pass->spec->activation, pass->rows * pass->spec->experts.chosen);
    pass->ops->combine(pass->backend, layer->routed->memory,
                       project(pass, &layer->linears[LINEAR_EXPERT_DOWN], activated),
                       pass->network->routes, pass->rows);
}

static bool sums_experts_apart(const struct model_spec *spec, uint32_t layer)
{
    return model_has_part(spec, MODEL_EXPERTS_NORM, layer);
}

/* Adds experts that have their own norms to the MLP's whole output, in `delta`. */
static void add_experts_apart(struct pass *pass, const struct network_layer *layer)
{
    struct backend_buffer *routed = layer->routed->memory;
    mark(pass, PHASE_MLP);
    norm(pass, pass->delta, layer->norms[MODEL_MLP_OUTPUT_NORM]);
    begin_block(pass, layer->norms[MODEL_ROUTER_NORM]);
    route(pass, layer);
    begin_block(pass, layer->norms[MODEL_EXPERTS_NORM]);
    run_experts(pass, layer);
    sum_over_ranks(pass, routed, SITE_EXPERTS);
    norm(pass, routed, layer->norms[MODEL_EXPERTS_OUTPUT_NORM]);
    pass->ops->add_scale(pass->backend, pass->delta, routed, 1, pass->rows);
}

static void run_feed_forward(struct pass *pass, const struct network_layer *layer)
{
    const struct model_layer *blocks = &pass->spec->layers[pass->layer];
    bool is_apart = sums_experts_apart(pass->spec, (uint32_t)pass->layer);

    mark(pass, PHASE_MLP);
    begin_block(pass, layer->norms[MODEL_FEED_NORM]);
    if (blocks->mlp_units > 0)
        run_mlp(pass, layer);
    if (blocks->has_experts && !is_apart) {
        route(pass, layer);
        run_experts(pass, layer);
        if (layer->routed->memory != pass->delta)
            pass->ops->add_scale(pass->backend, pass->delta, layer->routed->memory, 1, pass->rows);
    }
    sum_over_ranks(pass, pass->delta, SITE_MLP);
    if (is_apart)
        add_experts_apart(pass, layer);
    end_block(pass, layer->norms[MODEL_FEED_OUTPUT_NORM]);
}

/* Two terms for each layer: one looked up by the token, and one projected from its embedding. */
static void make_layer_inputs(const struct pass *pass)
{
    const struct network_inputs *inputs = &pass->network->inputs;
    embed(pass, &inputs->embedding, sqrtf((float)pass->spec->layer_input_size));
    mark(pass, PHASE_EMBED);
    scale(pass, project(pass, &inputs->projection, pass->residual),
          1 / sqrtf((float)pass->spec->hidden_size));
}

/* Every rank computes all of this block, which is small. */
static void run_layer_input(struct pass *pass, const struct network_layer *layer)
{
    const struct backend_ops *ops = pass->ops;
    const struct network_inputs *inputs = &pass->network->inputs;
    struct backend_buffer *input = inputs->embedded->memory;
    struct backend_buffer *projected = inputs->projected->memory;
    uint32_t column = (uint32_t)pass->layer * pass->spec->layer_input_size;

    mark(pass, PHASE_MLP);
    add_delta(pass, 1);
    ops->copy_columns(pass->backend, input, inputs->embedding.out->memory, column, pass->rows);
    ops->copy_columns(pass->backend, projected, inputs->projection.out->memory, column, pass->rows);
    norm(pass, projected, inputs->norm);
    ops->add_scale(pass->backend, input, projected, (float)M_SQRT1_2, pass->rows);
    ops->gate(pass->backend, input,
              project(pass, &layer->linears[LINEAR_INPUT_GATE], pass->residual),
              pass->spec->activation, pass->rows);
    project(pass, &layer->linears[LINEAR_INPUT_OUTPUT], input);
    end_block(pass, layer->norms[MODEL_INPUT_OUTPUT_NORM]);
}

static void run_head(struct pass *pass, uint32_t output_rows)
{
    const struct network *network = pass->network;
    const struct backend_ops *ops = pass->ops;

    pass->layer = NO_LAYER;
    mark(pass, PHASE_LOGITS);
    begin_block(pass, network->final_norm);
    pass->rows = output_rows;
    ops->select_outputs(pass->backend, network->selected->memory, pass->normed, pass->rows);
    scale(pass, network->selected->memory, pass->spec->logit_scale);
    struct backend_buffer *own = project(pass, &network->output_head, network->selected->memory);
    struct backend_buffer *all = network->logits ? network->logits->memory : NULL;
    if (pass->spec->logit_cap > 0)
        ops->soft_cap(pass->backend, own, pass->spec->logit_cap, pass->rows);
    if (network->shard.rank_count > 1) {
        mark(pass, PHASE_GATHER);
        ops->gather(pass->backend, all, own, network->vocab_widths, pass->rows,
                    (struct collective_tag){NO_LAYER, SITE_LOGITS});
    }
    if (all) {
        mark(pass, PHASE_SAMPLE);
        ops->sample(pass->backend, all, pass->rows);
    }
}

static enum pool_kind pool_kind_of(enum model_pooling pooling)
{
    if (pooling == MODEL_POOL_MAX)
        return POOL_MAX;
    /* The first or the last token is the mean of one row. */
    return pooling == MODEL_POOL_SUM_OVER_ROOT ? POOL_SUM_OVER_ROOT : POOL_MEAN;
}

/* Every rank has the whole residual, so the others have nothing to add. */
static void make_vectors(struct pass *pass, uint32_t output_rows)
{
    const struct network *network = pass->network;
    const struct model_output *output = &pass->spec->output;
    if (network->shard.rank > 0)
        return;
    pass->layer = NO_LAYER;
    mark(pass, PHASE_LOGITS);
    if (network->final_norm)
        begin_block(pass, network->final_norm);
    pass->rows = output_rows;
    struct backend_buffer *vectors = network->selected->memory;
    pass->ops->pool(pass->backend, vectors, pass->normed, pool_kind_of(output->pooling),
                    pass->rows);
    for (uint32_t i = 0; i < output->dense_count; i++) {
        vectors = project(pass, &network->denses[i], vectors);
        if (output->denses[i].is_activated)
            pass->ops->activate_plain(pass->backend, vectors, output->denses[i].activation,
                                      pass->rows);
    }
    pass->ops->emit(pass->backend, vectors, pass->rows);
}

static void run_decoder(struct pass *pass)
{
    const struct model_spec *spec = pass->spec;
    if (spec->layer_input_size > 0)
        make_layer_inputs(pass);
    for (pass->layer = 0; pass->layer < (int32_t)spec->layer_count; pass->layer++) {
        const struct network_layer *layer = &pass->network->layers[pass->layer];
        run_mixer(pass, layer);
        run_feed_forward(pass, layer);
        if (spec->layer_input_size > 0)
            run_layer_input(pass, layer);
        if (spec->layer_scales)
            add_delta(pass, layer->scale);
    }
}

static void run_encoder_layer(const struct pass *pass, const struct network_layer *layer)
{
    const struct backend_ops *ops = pass->ops;
    struct backend_buffer *mixed = layer->mixed->memory;

    mark(pass, PHASE_ATTENTION);
    ops->attend_whole(pass->backend, mixed,
                      project(pass, &layer->linears[LINEAR_MIXER_INPUT], pass->residual),
                      &layer->attention, pass->rows);
    project(pass, &layer->linears[LINEAR_MIXER_OUTPUT], mixed);
    sum_over_ranks(pass, pass->delta, SITE_ATTENTION);

    mark(pass, PHASE_MLP);
    ops->add_layer_norm(pass->backend, pass->residual, pass->delta, &layer->mixer_norm, pass->rows);
    struct backend_buffer *units = project(pass, &layer->linears[LINEAR_GATE_UP], pass->residual);
    ops->activate_plain(pass->backend, units, pass->spec->encoder.activation, pass->rows);
    project(pass, &layer->linears[LINEAR_DOWN], units);
    sum_over_ranks(pass, pass->delta, SITE_MLP);
    ops->add_layer_norm(pass->backend, pass->residual, pass->delta, &layer->feed_norm, pass->rows);
}

static void run_encoder(struct pass *pass)
{
    const struct network_places *places = &pass->network->places;
    pass->ops->add_places(pass->backend, pass->residual, places->positions, places->types,
                          pass->rows);
    pass->ops->add_layer_norm(pass->backend, pass->residual, NULL, &places->norm, pass->rows);
    for (pass->layer = 0; pass->layer < (int32_t)pass->spec->layer_count; pass->layer++)
        run_encoder_layer(pass, &pass->network->layers[pass->layer]);
}

void forward_enqueue(void *context, struct step_shape shape)
{
    const struct network *network = context;
    const struct model_spec *spec = network->shard.spec;
    struct pass pass = {
        .network = network,
        .spec = spec,
        .ops = network->ops,
        .backend = network->backend,
        .rows = shape.token_rows,
        .layer = NO_LAYER,
        .residual = network->embedding.out->memory,
        .normed = network->normed->memory,
        .delta = network->delta->memory,
    };
    embed(&pass, &network->embedding, spec->embedding_scale);
    if (model_is_encoder(spec))
        run_encoder(&pass);
    else
        run_decoder(&pass);
    if (shape.output_rows == 0)
        return;
    if (spec->output.task == MODEL_GENERATES)
        run_head(&pass, shape.output_rows);
    else
        make_vectors(&pass, shape.output_rows);
}

static void extend_trail(uint64_t *trail, uint32_t count, int32_t layer, enum collective_site site,
                         uint64_t elements)
{
    if (progress_trail_count(*trail) < count)
        *trail = progress_trail_add(*trail, (struct collective_tag){layer, site}, elements);
}

uint64_t forward_trail(const struct rank_setup *setup, struct step_shape shape, uint32_t count)
{
    if (setup->rank_count == 1)
        return 0;
    const struct model_spec *spec = &setup->model;
    uint64_t hidden = (uint64_t)shape.token_rows * spec->hidden_size;
    uint64_t trail = 0;
    extend_trail(&trail, count, NO_LAYER, SITE_EMBEDDING, hidden);
    if (spec->layer_input_size > 0)
        extend_trail(&trail, count, NO_LAYER, SITE_EMBEDDING,
                     (uint64_t)shape.token_rows * spec->layer_count * spec->layer_input_size);
    for (int32_t layer = 0; layer < (int32_t)spec->layer_count; layer++) {
        extend_trail(&trail, count, layer, SITE_ATTENTION, hidden);
        extend_trail(&trail, count, layer, SITE_MLP, hidden);
        if (sums_experts_apart(spec, (uint32_t)layer))
            extend_trail(&trail, count, layer, SITE_EXPERTS, hidden);
    }
    if (shape.output_rows > 0 && spec->output.task == MODEL_GENERATES)
        extend_trail(&trail, count, NO_LAYER, SITE_LOGITS,
                     (uint64_t)shape.output_rows * spec->vocab_size);
    return trail;
}
