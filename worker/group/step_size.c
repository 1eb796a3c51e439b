#include "worker/group/step_size.h"

#include <math.h>

#include "worker/model/layout.h"

/* Upper limits, in the time of one weight's product or of reading it. Too high only blunts. */
#define ATTENTION_COST 6
#define CACHE_COST 4
#define GREEDY_COST 16 /* for each token of the vocabulary */
#define DRAW_COST 256
/* For each value of a state: a row takes a GPU a microsecond or so. */
#define RECURRENCE_COST 2048
#define EAGER_COST 4
#define PROBE_COST 4
#define WIDENING_COST 8
#define WIDENED_FROM_ROWS 33

#define TOKEN_BUCKETS 1024

struct step_scale step_scale_of(const struct rank_setup *setup)
{
    const struct model_spec *spec = &setup->model;
    struct step_scale scale = {.setup = setup};
    for (struct model_place place = {0}; model_place_next(spec, &place);) {
        if (place.expert > 0 || !model_place_is_active(spec, place))
            continue;
        struct model_shape shape = model_shape_of(spec, place);
        double *total = place.part >= MODEL_FIRST_EXPERT_PART ? &scale.expert_weights
                        : place.part == MODEL_OUTPUT_HEAD     ? &scale.head_weights
                                                              : &scale.dense_weights;
        *total += (double)shape.rows * shape.columns;
    }
    const struct model_delta_net *delta = &spec->delta_net;
    for (uint32_t layer = 0; layer < spec->layer_count; layer++) {
        const struct model_attention *attention = model_attention_of(spec, layer);
        enum model_mixer kind = spec->layers[layer].mixer;
        if (!attention) {
            scale.state_values += (double)delta->value_heads * delta->key_size * delta->value_size;
            continue;
        }
        scale.query_values[kind] += (double)attention->query_heads * attention->head_size;
        scale.cached_values[kind] += 2.0 * attention->kv_heads * attention->head_size;
    }
    return scale;
}

/* Equal tokens tend to choose the same experts. The others are taken to choose at random. */
static double experts_read(const struct model_experts *experts, const struct plan *plan)
{
    if (experts->count == 0)
        return 0;
    bool seen[TOKEN_BUCKETS] = {false};
    uint32_t distinct = 0;
    for (uint32_t row = 0; row < plan->header->token_count; row++) {
        bool *bucket = &seen[(uint32_t)plan->tokens[row] % TOKEN_BUCKETS];
        distinct += !*bucket;
        *bucket = true;
    }
    return experts->count * (1 - pow(1 - (double)experts->chosen / experts->count, distinct));
}

static double sampling_cost(const struct model_spec *spec, const struct plan *plan)
{
    double cost = 0;
    for (uint32_t i = 0; spec->output.task == MODEL_GENERATES && i < plan->header->output_count;
         i++) {
        const struct plan_output *output = &plan->outputs[i];
        bool is_greedy = output->temperature == 0 && output->top_count == PLAN_NONE;
        cost += (is_greedy ? GREEDY_COST : DRAW_COST) * (double)spec->vocab_size;
        cost += DRAW_COST * ((double)output->repeat_count + output->adjustment_count);
    }
    return cost;
}

static double filtering_cost(const struct model_spec *spec, const struct plan *plan)
{
    uint32_t count = 0;
    for (uint32_t i = 0; spec->output.task == MODEL_GENERATES && i < plan->header->output_count;
         i++) {
        const struct plan_output *output = &plan->outputs[i];
        bool has_filter = output->top_p < 1 || output->min_p > 0 || output->top_k > 0;
        count += (output->temperature > 0 && has_filter) + (output->top_count > 0);
    }
    return DRAW_COST * (double)spec->vocab_size * count;
}

static double recurrence_cost(const struct step_scale *scale, const struct plan *plan)
{
    uint32_t longest = 0;
    for (uint32_t i = 0; scale->setup->on_gpu && i < plan->header->sequence_count; i++)
        longest = MAX_OF(longest, plan->sequences[i].row_count);
    return RECURRENCE_COST * scale->state_values * longest;
}

struct attention_work {
    double products;
    double reads;
};

static struct attention_work attention_work_of(const struct step_scale *scale,
                                               const struct plan *plan)
{
    const struct model_spec *spec = &scale->setup->model;
    struct attention_work work = {.reads = 4 * scale->state_values * plan->header->sequence_count};
    for (uint32_t i = 0; i < plan->header->sequence_count; i++) {
        double rows = plan->sequences[i].row_count;
        bool is_whole = model_is_encoder(spec);
        double before = is_whole ? 0 : plan->sequences[i].first_position;
        double mean = is_whole ? rows : before + (rows + 1) / 2;
        for (enum model_mixer kind = 0; kind < MODEL_ATTENTION_KINDS; kind++) {
            uint32_t window = spec->attentions[kind].window;
            double most = window > 0 ? (double)window : HUGE_VAL;
            work.products += 2 * scale->query_values[kind] * rows * fmin(mean, most);
            work.reads += scale->cached_values[kind] * (fmin(before, most) + rows);
        }
    }
    return work;
}

struct step_size step_size_of(const struct step_scale *scale, const struct plan *plan)
{
    const struct model_spec *spec = &scale->setup->model;
    const struct plan_header *header = plan->header;
    double rows = header->token_count;
    double weights = scale->dense_weights + (header->output_count > 0 ? scale->head_weights : 0) +
                     scale->expert_weights * experts_read(&spec->experts, plan);
    double products = rows * (scale->dense_weights + spec->experts.chosen * scale->expert_weights) +
                      header->output_count * scale->head_weights;
    struct attention_work attention = attention_work_of(scale, plan);
    bool on_gpu = scale->setup->on_gpu;
    bool only_decodes = header->token_count == header->sequence_count && header->output_count > 0;
    const double measures[MEASURE_COUNT] = {
        [MEASURE_ROWS] = rows,
        [MEASURE_WEIGHTS] = weights,
        [MEASURE_CACHE] = weights + CACHE_COST * attention.reads,
        [MEASURE_PRODUCTS] = products,
        [MEASURE_ATTENTION] = products + ATTENTION_COST * attention.products,
        [MEASURE_SAMPLING] = products + sampling_cost(spec, plan),
        [MEASURE_FILTERS] = products + filtering_cost(spec, plan),
        [MEASURE_RECURRENCE] = products + recurrence_cost(scale, plan),
        [MEASURE_LAUNCHES] = on_gpu && !only_decodes ? EAGER_COST : 1,
        [MEASURE_WIDENING] = on_gpu && rows >= WIDENED_FROM_ROWS ? WIDENING_COST : 1,
        [MEASURE_CHECKS] = header->kind == PLAN_PROBE ? PROBE_COST : 1,
    };
    struct step_size size;
    for (size_t i = 0; i < MEASURE_COUNT; i++)
        size.measures[i] = (float)fmax(measures[i], 1);
    return size;
}

struct step_size step_size_of_one_token(const struct step_scale *scale)
{
    struct plan plan = {
        .header = &(struct plan_header){.token_count = 1, .sequence_count = 1, .output_count = 1},
        .tokens = &(int32_t){0},
        .sequences = &(struct plan_sequence){.row_count = 1},
        .outputs = &(struct plan_output){.top_count = PLAN_NONE},
    };
    return step_size_of(scale, &plan);
}

float step_size_ratio(const struct step_size *size, const struct step_size *other)
{
    float ratio = 1;
    for (size_t i = 0; i < MEASURE_COUNT; i++)
        ratio = MAX_OF(ratio, size->measures[i] / other->measures[i]);
    return ratio;
}

static double axis_excess(const struct rank_setup *setup, uint32_t rank, enum model_axis axis,
                          uint32_t layer)
{
    uint32_t own = 0;
    uint32_t least = UINT32_MAX;
    for (uint32_t each = 0; each < setup->rank_count; each++) {
        struct model_shard shard = {&setup->model, each, setup->rank_count};
        uint32_t count = model_shard_range(shard, axis, layer).count;
        own = each == rank ? count : own;
        least = MIN_OF(least, count);
    }
    return (double)own / MAX_OF(least, 1);
}

double step_share_excess(const struct rank_setup *setup, uint32_t rank)
{
    const struct model_spec *spec = &setup->model;
    double excess = fmax(1, axis_excess(setup, rank, AXIS_VOCAB, 0));
    for (uint32_t layer = 0; layer < spec->layer_count; layer++) {
        bool attends = model_attention_of(spec, layer) != NULL;
        const enum model_axis axes[] = {
            attends ? AXIS_QUERY_HEADS : AXIS_DELTA_VALUE_HEADS,
            attends ? AXIS_KV_HEADS : AXIS_DELTA_KEY_HEADS,
            spec->layers[layer].mlp_units > 0 ? AXIS_MLP_UNITS : AXIS_HIDDEN,
            spec->layers[layer].has_experts ? AXIS_EXPERT_UNITS : AXIS_HIDDEN,
        };
        for (size_t i = 0; i < COUNT_OF(axes); i++)
            excess = fmax(excess, axis_excess(setup, rank, axes[i], layer));
    }
    return excess;
}
