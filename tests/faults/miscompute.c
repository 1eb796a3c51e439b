#include "tests/faults/miscompute.h"

#include <math.h>

#include "common/base/json.h"

/* More than a bfloat16 rounds away. */
#define FACTOR 1.02f
#define EVERY_LAYER INT32_MAX

static struct {
    struct backend_ops real;
    const struct rules *rules;
    bool is_in_step; /* and not warming up */
    int32_t layer;
    bool is_stuck;
    int64_t stuck_layer;
    float factor;
} state;

static bool applies_to(int64_t layer)
{
    return layer == EVERY_LAYER || layer == state.layer;
}

static bool is_off(void)
{
    for (size_t i = 0; state.is_in_step && !state.is_stuck && i < state.rules->count; i++) {
        const struct rule *rule = &state.rules->all[i];
        int64_t layer = rule_number(rule, "layer", EVERY_LAYER);
        if (!str_is(rule_text(rule, "action"), "miscompute") || !applies_to(layer) ||
            !rule_claim(rule))
            continue;
        state.is_stuck = json_object_get_boolean(json_member(rule->json, "once"));
        state.stuck_layer = layer;
        state.factor = json_member(rule->json, "overflows") ? INFINITY : FACTOR;
        return true;
    }
    return state.is_stuck && applies_to(state.stuck_layer);
}

static void note_mark(struct backend *backend, int32_t layer, enum progress_phase phase)
{
    state.layer = layer;
    state.real.mark(backend, layer, phase);
}

static bool note_run(struct backend *backend, const struct plan *plan, backend_forward *forward,
                     void *context, struct plan_result *results, struct error *error)
{
    state.is_in_step = plan->header->step > 0;
    return state.real.run(backend, plan, forward, context, results, error);
}

static void off_matmul(struct backend *backend, struct backend_buffer *out,
                       const struct backend_buffer *in, const struct backend_matrix *weights,
                       const struct backend_constant *bias, uint32_t rows)
{
    state.real.matmul(backend, out, in, weights, bias, rows);
    if (is_off())
        state.real.add_scale(backend, out, NULL, state.factor, rows);
}

void miscompute_install(struct backend_ops *ops, const struct rules *rules)
{
    state.real = *ops;
    state.rules = rules;
    ops->mark = note_mark;
    ops->run = note_run;
    ops->matmul = off_matmul;
}
