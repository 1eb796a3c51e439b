/*
 * Probes another engine's worker with a few small requests, to learn how it can continue an
 * answer and which model it runs. This belongs to the monitor's thread.
 */
#pragma once

#include "router/engines/dialect.h"
#include "router/engines/likeness.h"
#include "router/fleet/link.h"

/* Zeroed is stopped. It must not move while it runs. */
struct foreign_trial {
    /* The result. The fingerprint is 0 until there is one. */
    uint64_t fingerprint;
    uint32_t abilities;
    struct foreign_habits habits;
    bool has_doubt; /* it counts an error as a refusal, which may not last */

    /* private */
    const struct router_link *link;
    const struct foreign_dialect *dialect;
    uint64_t source;
    struct buffer model;
    int stage;
    struct foreign_findings findings;
    struct foreign_question question;
    struct foreign_likeness likeness;
    struct http_call *call;
    unsigned failure_count;
    int64_t retry_ms; /* when to ask again after a failure, or 0 */
};

/* `model` may be NULL. */
void foreign_trial_start(struct foreign_trial *trial, const struct router_link *link,
                         const char *engine, const char *model, struct router_model_facts facts);
void foreign_trial_tick(struct foreign_trial *trial, int64_t now_ms);
/* Whether its first try at some question is still out, so that a result may be near. */
bool foreign_trial_is_prompt(const struct foreign_trial *trial);
void foreign_trial_stop(struct foreign_trial *trial);
