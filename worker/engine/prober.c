#include "worker/engine/prober.h"

#include "common/base/clock.h"

/* However cheap a probe is, a client that can make logits overflow gets no more than this. */
#define ALARMS_APART_MS 1000

void prober_init(struct prober *prober, struct group *group)
{
    *prober = (struct prober){
        .group = group,
        .interval_ns = group_setup(group)->probe_interval_ms * NS_PER_MS,
    };
}

void prober_note_step(struct prober *prober, int64_t now_ns)
{
    prober->served_ns = now_ns;
}

int64_t prober_due_ns(const struct prober *prober)
{
    const struct check_budget *budget = &prober->budget;
    int64_t due_ns = MAX_OF(prober->probed_ns + prober->interval_ns,
                            check_budget_due_ns(budget, prober->served_ns));
    int64_t urgent_ns = MAX_OF(prober->alarmed_ns + ALARMS_APART_MS * NS_PER_MS,
                               check_budget_urgent_ns(budget, prober->served_ns));
    return prober->is_alarmed ? MIN_OF(due_ns, urgent_ns) : due_ns;
}

static bool run_steps(struct group *group, uint32_t generation, uint64_t *step)
{
    struct plan *plan = group_plan(group);
    for (uint32_t i = 0; i < probe_step_count(group_setup(group)); i++) {
        probe_plan(group_setup(group), i, plan);
        plan->header->step = ++*step;
        if (!group_run_step(group, generation, COMPANY_SHARED))
            return false;
    }
    return true;
}

bool prober_check(struct prober *prober, uint32_t generation, uint64_t *step)
{
    int64_t start_ns = clock_now_ns();
    bool is_needed = trust_needs_probe(prober->group);
    bool is_due = start_ns >= prober_due_ns(prober);
    if (!is_needed && !is_due && !group_wants_work(prober->group))
        return true;
    uint64_t begun = trust_begin_probe(prober->group);
    if (!run_steps(prober->group, generation, step))
        return false;

    prober->probed_ns = clock_now_ns();
    if (prober->is_alarmed)
        prober->alarmed_ns = start_ns;
    prober->is_alarmed = false;
    /* What a start or an incident has slowed down says nothing of the next probe's cost. */
    if (is_needed)
        prober->budget = (struct check_budget){0};
    else if (is_due)
        check_budget_charge(&prober->budget, prober->served_ns, start_ns, prober->probed_ns);
    return trust_judge_probe(prober->group, generation, begun, prober->probed_ns - start_ns);
}
