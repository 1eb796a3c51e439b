/* One request to the ticket's worker, and what the form of its response says. */
#pragma once

#include "common/base/list.h"
#include "router/attempt/attempt.h"
#include "router/engines/continuation.h"
#include "router/fleet/suspicion/progress.h"

/* How a 200 is passed on. */
enum foreign_manner {
    FOREIGN_UNDECIDED,
    FOREIGN_WHOLE,
    FOREIGN_EVENTS,
    FOREIGN_BYTES,
};

struct router_foreign;

struct foreign_call {
    struct router_foreign *foreign;
    struct list link;
    struct foreign_task *task; /* whose move it is; NULL if the answer has no continuation */
    struct http_call *http;    /* NULL once it is over */
    enum foreign_manner manner;
    struct router_events events; /* if it has no task */
    struct foreign_progress progress;
};

/* Adds it to the attempt's calls. The caller starts `http`. */
struct foreign_call *foreign_call_create(struct router_foreign *foreign, struct foreign_task *task);
/* These cancel too, and leave the tasks alone. */
void foreign_call_destroy(struct foreign_call *call);
void foreign_call_destroy_all(struct router_foreign *foreign);

/* Has the call watched for a hang, if it generates on another engine. */
void foreign_call_watch(struct foreign_call *call, size_t body_bytes);

void foreign_call_choose_manner(struct foreign_call *call, struct str head);
bool foreign_call_has_sent_done(const struct foreign_call *call);
bool foreign_call_ends_properly(const struct foreign_call *call, const struct http_result *result);
/* In what is left of a 200. Its status is 0 if there is none. */
struct foreign_error foreign_call_find_error(const struct foreign_call *call,
                                             const struct http_result *result);
/* The status to act on, for an error that came under a 200. */
int foreign_call_judge_error(const struct foreign_call *call, const struct foreign_error *error);
