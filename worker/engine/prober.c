#include "worker/engine/prober.h"

#include "common/base/clock.h"

/* However cheap a probe is, a client that can make logits overflow gets no more than this. */
#define ALARMS_APART_MS 1000
/* A request may have to wait for a probe. Shorter ones are kept in bounds by speed_wants_work(). */
#define LONG_PROBE_MS 50
#define REST_AFTER_LONG_PROBE 4

void prober_init(struct prober *prober, struct group *group)
{
    *prober = (struct prober){
        .group = group,
        .budget.interval_ns = group_setup(group)->probe_interval_ms * NS_PER_MS,
    };
}

void prober_note_step(struct prober *prober, int64_t now_ns)
{
    prober->served_ns = now_ns;
}

void prober_note_probe(struct prober *prober, bool was_needed, int64_t start_ns, int64_t end_ns)
{
    bool was_due = start_ns >= prober_due_ns(prober);
    prober->probed_ns = end_ns;
    prober->lasted_ns = end_ns - start_ns;
    if (prober->is_alarmed)
        prober->alarmed_ns = start_ns;
    prober->is_alarmed = false;
    /*
     * Every probe is the same work, so a long one was held up, as by a freeze. Paying for that
     * would leave the worker unchecked. A cost that has really grown is paid in full within a few
     * probes.
     */
    int64_t cost_ns = end_ns - start_ns;
    if (prober->budget.cost_ns > 0)
        cost_ns = MIN_OF(cost_ns, 2 * prober->budget.cost_ns);
    prober->budget.whole_ns = cost_ns;
    if (was_needed)
        prober->budget.cost_ns = cost_ns;
    else if (was_due)
        check_budget_charge(&prober->budget, prober->served_ns, end_ns - cost_ns, end_ns);
}

int64_t prober_due_ns(const struct prober *prober)
{
    const struct check_budget *budget = &prober->budget;
    int64_t due_ns = MAX_OF(prober->probed_ns + budget->interval_ns,
                            check_budget_due_ns(budget, prober->served_ns));
    int64_t urgent_ns = MAX_OF(prober->alarmed_ns + ALARMS_APART_MS * NS_PER_MS,
                               check_budget_urgent_ns(budget, prober->served_ns));
    return prober->is_alarmed ? MIN_OF(due_ns, urgent_ns) : due_ns;
}

int64_t prober_spare_ns(const struct prober *prober)
{
    bool is_long = prober->lasted_ns > LONG_PROBE_MS * NS_PER_MS;
    return prober->probed_ns + (is_long ? REST_AFTER_LONG_PROBE * prober->lasted_ns : 0);
}

static bool is_wanted_as_work(const struct prober *prober)
{
    return group_wants_work(prober->group) && (prober->start_ns >= prober_spare_ns(prober) ||
                                               group_state(prober->group) != GROUP_READY);
}

static bool run_steps(struct group *group, uint32_t generation, uint64_t *step,
                      _Atomic uint64_t *suspect_step)
{
    struct plan *plan = group_plan(group);
    for (uint32_t i = 0; i < probe_step_count(group_setup(group)); i++) {
        probe_plan(group_setup(group), i, plan);
        plan->header->step = ++*step;
        if (suspect_step)
            atomic_store(suspect_step, *step);
        if (!group_run_step(group, generation, suspect_step ? COMPANY_SUSPECT : COMPANY_SHARED))
            return false;
    }
    return true;
}

bool prober_begin(struct prober *prober)
{
    prober->start_ns = clock_now_ns();
    prober->is_needed = trust_needs_probe(prober->group);
    bool is_due = prober->start_ns >= prober_due_ns(prober);
    if (!prober->is_needed && !is_due && !is_wanted_as_work(prober))
        return false;
    prober->begun = trust_begin_probe(prober->group);
    return true;
}

bool prober_end(struct prober *prober, uint32_t generation)
{
    int64_t end_ns = clock_now_ns();
    prober_note_probe(prober, prober->is_needed, prober->start_ns, end_ns);
    return trust_judge_probe(prober->group, generation, prober->begun, end_ns - prober->start_ns);
}

bool prober_check(struct prober *prober, uint32_t generation, uint64_t *step,
                  _Atomic uint64_t *suspect_step)
{
    return !prober_begin(prober) || (run_steps(prober->group, generation, step, suspect_step) &&
                                     prober_end(prober, generation));
}
