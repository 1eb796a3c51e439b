/* A worker's supervisor: the HTTP side of one tensor-parallel group, from start-up to exit. */
#pragma once

#include "common/http/settings.h"
#include "worker/engine/settings.h"

struct worker_settings {
    struct engine_settings engine;
    struct http_settings http;
    int64_t queue_timeout_ms;
};

/*
 * Serves on `listen_fd` until a signal read from `signal_fd` has drained it, and returns true; or
 * until its model or its group fails for good. Either way, no rank is left.
 */
bool worker_run(const struct worker_settings *settings, int listen_fd, int signal_fd,
                struct error *error);
