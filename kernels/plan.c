#include "kernels/plan.h"

#include "common/base/macros.h"

/* Returns the next array's place, or NULL when there is no memory and only sizes are wanted. */
static void *carve(char *memory, size_t *used, size_t count, size_t size)
{
    void *array = memory ? memory + *used : NULL;
    *used += ROUND_UP(count * size, 64);
    return array;
}

static size_t lay_out(struct plan *plan, char *memory, const struct plan_limits *limits)
{
    size_t used = 0;
    plan->limits = *limits;
    plan->header = carve(memory, &used, 1, sizeof(*plan->header));
    plan->tokens = carve(memory, &used, limits->tokens, sizeof(*plan->tokens));
    plan->sequences = carve(memory, &used, limits->sequences, sizeof(*plan->sequences));
    plan->outputs = carve(memory, &used, limits->outputs, sizeof(*plan->outputs));
    plan->page_entries = carve(memory, &used, limits->page_entries, sizeof(*plan->page_entries));
    plan->repeats = carve(memory, &used, limits->repeats, sizeof(*plan->repeats));
    plan->adjustments = carve(memory, &used, limits->adjustments, sizeof(*plan->adjustments));
    plan->mask_words = carve(memory, &used, limits->mask_words, sizeof(*plan->mask_words));
    plan->places = carve(memory, &used, limits->places, sizeof(*plan->places));
    return used;
}

size_t plan_size(const struct plan_limits *limits)
{
    struct plan unused;
    return lay_out(&unused, NULL, limits);
}

struct plan plan_view(void *memory, const struct plan_limits *limits)
{
    struct plan plan;
    lay_out(&plan, memory, limits);
    return plan;
}
