#include "worker/engine/step_cost.h"

#include "common/base/macros.h"

#define CPU_SHORT_ROWS 48
#define GPU_SHORT_ROWS 2048
/* Whoever asks for larger steps has a machine that needs them. */
#define SHORT_STEPS_PER_STEP 6
/* With fewer, a step mostly waits for its experts' weights. */
#define ROWS_PER_EXPERT 16

/* These count multiplications, for one row. */

static double mixer_products(const struct model_spec *model, uint32_t layer)
{
    const struct model_attention *attention = model_attention_of(model, layer);
    if (attention)
        return 2.0 * model->hidden_size * attention->head_size *
               (attention->query_heads + attention->kv_heads);
    const struct model_delta_net *net = &model->delta_net;
    return model->hidden_size *
           (2.0 * net->key_heads * net->key_size + 3.0 * net->value_heads * net->value_size);
}

static double feed_forward_products(const struct model_spec *model, uint32_t layer)
{
    double units = model->layers[layer].mlp_units;
    if (model->layers[layer].has_experts)
        units += (double)model->experts.chosen * model->experts.units;
    return 3 * units * model->hidden_size;
}

struct step_cost step_cost_of(const struct model_spec *model, bool on_gpu, uint32_t step_tokens)
{
    uint32_t short_rows =
        MAX_OF(on_gpu ? GPU_SHORT_ROWS : CPU_SHORT_ROWS, step_tokens / SHORT_STEPS_PER_STEP);
    double row = 0;
    double per_position[MODEL_ATTENTION_KINDS] = {0};
    for (uint32_t layer = 0; layer < model->layer_count; layer++) {
        row += mixer_products(model, layer) + feed_forward_products(model, layer);
        const struct model_attention *attention = model_attention_of(model, layer);
        if (attention)
            per_position[model->layers[layer].mixer] +=
                2.0 * attention->query_heads * attention->head_size;
        if (model->layers[layer].has_experts)
            short_rows =
                MAX_OF(short_rows, ROWS_PER_EXPERT * model->experts.count / model->experts.chosen);
    }
    return (struct step_cost){
        .per_position = per_position[MODEL_FULL_ATTENTION] / row,
        .per_window_position = per_position[MODEL_WINDOW_ATTENTION] / row,
        .window = model->attentions[MODEL_WINDOW_ATTENTION].window,
        .per_output = (double)model->vocab_size * model->hidden_size / row,
        .short_rows = short_rows,
    };
}
