/* Fetches and checks the model once, before any worker starts, on a thread of its own. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "worker/engine/devices.h"

/* Zero it. The caller may use the atomic fields while the thread runs. */
struct serve_model {
    _Atomic bool cancel;
    _Atomic bool is_done;
    enum model_task task; /* once it is finished */

    /* Private. */
    const struct engine_settings *settings;
    const struct devices *devices;
    pthread_t thread;
    char *folder;
    struct error error;
};

bool serve_model_start(struct serve_model *model, const struct engine_settings *settings,
                       const struct devices *devices, struct error *error);
/* Waits for the thread. Returns the model's folder, which the caller frees, or NULL. */
char *serve_model_finish(struct serve_model *model, struct error *error);
