/*
 * The `lockstep worker` children of `lockstep serve`. Each has a loopback socket that this process
 * binds and keeps, so that no start races for a port and a restart keeps its address.
 *
 * All of this runs on the main thread, with whose end the children die.
 */
#pragma once

#include "common/base/loop.h"
#include "common/options/options.h"

struct serve_workers;

/* Binds the sockets, and appends their URLs. */
struct serve_workers *serve_workers_create(struct loop *loop, size_t count,
                                           struct option_list *urls, struct error *error);
/* Kills whatever still runs, and waits a bounded time until it and its ranks are gone. */
void serve_workers_destroy(struct serve_workers *workers);

/*
 * Starts the children, and keeps them running: one that answers no probe
 * for `silence_timeout_ms` is replaced too. So is one whose fingerprint is not that of the others,
 * before it serves anything. One that is set aside is left to itself, since a new process would
 * take its wrong answer for the right one. Copies the flags, and borrows the key, which may be
 * NULL.
 */
void serve_workers_start(struct serve_workers *workers, const struct option_list *flags,
                         const char *api_key, int64_t silence_timeout_ms);
/* Asks the children to exit, and restarts none from now on. */
void serve_workers_terminate(struct serve_workers *workers);

size_t serve_workers_running_count(const struct serve_workers *workers);
/* False once it is no use going on: one failed before it was ever ready, or all keep dying. */
bool serve_workers_check(const struct serve_workers *workers, struct error *error);
bool serve_workers_are_ready(const struct serve_workers *workers);
