/* Finds the devices and the model, on a thread of its own, while the probes are answered. */
#pragma once

#include <pthread.h>

#include "common/base/loop.h"
#include "worker/generation/served_model.h"

/* Set the first three fields, and zero the rest. */
struct loader {
    const struct engine_settings *settings;
    struct loop *loop;
    struct loop_task done; /* posted when loader_finish() will not block */

    pthread_t thread;
    bool running;
    _Atomic bool cancelled;
    _Atomic uint64_t downloaded_bytes;
    _Atomic uint64_t download_size;
    _Atomic bool trying_gpus;
    struct devices devices;
    struct served_model *model;
    struct error error;
};

bool loader_start(struct loader *loader, struct error *error);
/* Ends the thread, cutting a download short, and gives the caller the model if there is one. */
struct served_model *loader_finish(struct loader *loader, struct error *error);
