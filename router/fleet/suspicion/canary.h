/* A request for one token, in whichever form the worker takes; or for a few, to be timed. */
#pragma once

#include "router/fleet/link.h"
#include "router/fleet/suspicion/signs.h"

/* Set `link` and zero the rest. It must not move while a call is out. */
struct foreign_canary {
    const struct router_link *link;
    struct error failure; /* of the last that failed */

    /* private */
    struct http_call *call;
    char *model;
    size_t form;
    bool is_form_proven;
    size_t refusal_count;
    bool has_failed;
    enum foreign_canary_result result;
    struct http_call *timed_call;
    int64_t timed_sent_ms;
    int64_t timed_ms;
};

/* Replaces any that is out. `model` may be NULL. */
void foreign_canary_send(struct foreign_canary *canary, const char *model);
/* Each result is given once. */
enum foreign_canary_result foreign_canary_take(struct foreign_canary *canary);
/* Whether the worker is known to generate, and no timed canary is out. */
bool foreign_canary_can_time(const struct foreign_canary *canary);
/* To that data-parallel rank, if it is not negative. */
void foreign_canary_send_timed(struct foreign_canary *canary, int rank);
/* How long the last timed canary took, given once; or 0. */
int64_t foreign_canary_take_time(struct foreign_canary *canary);
void foreign_canary_stop(struct foreign_canary *canary);
