/* How a worker stops: a signal ends admission, and the requests in hand get time to finish. */
#pragma once

#include "common/base/loop.h"

struct worker;

struct drain {
    int signal_fd;
    struct loop_watch signals;
    struct loop_timer timer;
    int64_t deadline_ms; /* 0 until the first signal */
    int64_t awaits_claim_until_ms;
};

bool drain_watch(struct worker *worker, int signal_fd, struct error *error);
/* A resumable stream was cut, so the worker stays a while for its client to come back. */
void drain_await_claim(struct drain *drain);

static inline bool drain_has_begun(const struct drain *drain)
{
    return drain->deadline_ms != 0;
}
