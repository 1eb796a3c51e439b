/* Decides when the engine's thread runs a probe (worker/rank/probe.h), and runs it. */
#pragma once

#include "worker/group/group.h"
#include "worker/rank/check_budget.h"

struct prober {
    struct group *group;
    struct check_budget budget;
    int64_t probed_ns;
    int64_t lasted_ns; /* of that probe */
    int64_t served_ns;
    int64_t alarmed_ns; /* when the last probe that answered an alarm began */
    bool is_alarmed;    /* logits were not finite, and no probe has passed since */

    /* Of the probe that runs. */
    int64_t start_ns;
    bool is_needed;
    uint64_t begun;
};

void prober_init(struct prober *prober, struct group *group);

/* These four are pure. */

/* A step for requests has ended. */
void prober_note_step(struct prober *prober, int64_t now_ns);
/* The budget pays only for one that was due, and that trust_needs_probe() had not called for. */
void prober_note_probe(struct prober *prober, bool was_needed, int64_t start_ns, int64_t end_ns);
/* When the next probe that the group has not asked for is due. */
int64_t prober_due_ns(const struct prober *prober);
/* When a slow worker that serves may run one only to have some work to be timed by. */
int64_t prober_spare_ns(const struct prober *prober);

/*
 * Runs a probe if one is needed, due or wanted as work, numbering its steps on from `step`. It
 * overwrites the group's plan and results. False if those ranks are gone, or have been convicted.
 * If it is the control of one suspect, `suspect_step` gets those numbers too; else that is NULL.
 */
bool prober_check(struct prober *prober, uint32_t generation, uint64_t *step,
                  _Atomic uint64_t *suspect_step);
/* Its parts before and after the steps, for a caller that must not block. */
bool prober_begin(struct prober *prober);
bool prober_end(struct prober *prober, uint32_t generation);
