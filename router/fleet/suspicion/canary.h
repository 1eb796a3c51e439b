/* A request for one token, in whichever form the worker takes. */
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
};

/* Replaces any that is out. `model` may be NULL. */
void foreign_canary_send(struct foreign_canary *canary, const char *model);
/* Each result is given once. */
enum foreign_canary_result foreign_canary_take(struct foreign_canary *canary);
void foreign_canary_stop(struct foreign_canary *canary);
