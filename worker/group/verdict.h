/* Who is to blame for a failed group, as a pure function of what the watchdog saw. */
#pragma once

#include "common/base/buffer.h"
#include "worker/group/speed.h"
#include "worker/group/watchdog.h"

#define VERDICT_NO_RANK (-1)

enum verdict_reason {
    VERDICT_RANK_STALLED,
    VERDICT_RANK_DIED,
    VERDICT_COLLECTIVE_MISMATCH,
    VERDICT_GROUP_STALLED,
    VERDICT_SCHEDULER_STALLED,
    VERDICT_WEIGHTS_CHANGED,
    VERDICT_RANK_SLOW,
    VERDICT_WRONG_VALUES,
    VERDICT_REASON_COUNT,
};

struct verdict {
    enum verdict_reason reason;
    int32_t rank; /* VERDICT_NO_RANK if the evidence singles nobody out */
    /* The last step may have caused it, so that step's requests are suspects. */
    bool suspects_step;
    bool is_from_outside; /* by a signal, which the kernel also sends when memory runs out */
    double factor; /* if it is slow or crawls: how many times as long as usual its work takes */
    struct error text;
};

/* "rank_stalled" and so on, as /status and the metrics show them. */
const char *verdict_reason_name(enum verdict_reason reason);
/* Whether a verdict for this reason can have this `rank`, which may be VERDICT_NO_RANK. */
bool verdict_can_name(enum verdict_reason reason, int32_t rank);
/* Appends " (cpu)", or a GPU's number, UUID and PCI address; " (cuda)" for VERDICT_NO_RANK. */
void verdict_write_device(struct buffer *text, const struct observation *seen, int32_t rank);

/*
 * False unless starting ranks show that the checkpoint has changed. `expected` is the hash of what
 * the first ranks loaded, or NULL if these are the first. When all are done and this is false,
 * `hash` is that of what they loaded.
 */
bool verdict_on_weights(const struct observation *seen, const uint64_t *expected, uint64_t *hash,
                        struct verdict *verdict);
/* False if no rank has exited. Of several failures, the first is the cause. */
bool verdict_on_death(const struct observation *seen, struct verdict *verdict);
/* False if every rank's collectives, so far, are those of the plan. */
bool verdict_on_collectives(const struct observation *seen, struct verdict *verdict);
/* After WATCHDOG_STALLED. */
void verdict_on_stall(const struct watchdog *watchdog, const struct observation *seen,
                      struct verdict *verdict);
/* For SPEED_SLOW or SPEED_CRAWLS. */
void verdict_on_speed(const struct observation *seen, struct speed_finding finding,
                      struct verdict *verdict);
