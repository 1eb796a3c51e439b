/*
 * What rows cost, by the model's arithmetic. The unit is a row at the start of a prompt. A later
 * row costs more, because it attends to all before it.
 */
#pragma once

#include "worker/model/spec.h"

/* In a zeroed one, every row costs 1 and no step is shortened. */
struct step_cost {
    double per_position;        /* for each earlier position, in layers with full attention */
    double per_window_position; /* the same, within the window */
    uint32_t window;
    double per_output;
    /* The fewest rows that use the device well. A small request shortens steps to their cost. */
    uint32_t short_rows;
};

struct step_cost step_cost_of(const struct model_spec *model, bool on_gpu, uint32_t step_tokens);

static inline double step_cost_of_row(const struct step_cost *cost, uint32_t position)
{
    return 1 + cost->per_position * position +
           cost->per_window_position * (position < cost->window ? position : cost->window);
}
