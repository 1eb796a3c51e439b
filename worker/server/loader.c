#include "worker/server/loader.h"

#include <stdlib.h>

#include "common/base/thread.h"

static void on_progress(void *context, const char *file, uint64_t done_bytes, uint64_t total_bytes)
{
    (void)file;
    struct loader *loader = context;
    atomic_store(&loader->download_size, total_bytes);
    atomic_store(&loader->downloaded_bytes, done_bytes);
}

static bool check(void *context, const struct model_location *location, struct error *error)
{
    const struct loader *loader = context;
    return served_model_check(loader->settings, &loader->devices, location, error);
}

static void *run(void *context)
{
    struct loader *loader = context;
    const struct engine_settings *settings = loader->settings;
    struct model_request request = {
        .model = settings->model,
        .revision = settings->revision,
        .overrides = settings->overrides,
        .weights = settings->load_format != LOAD_DUMMY,
        .progress = on_progress,
        .check = settings->load_format != LOAD_DUMMY ? check : NULL,
        .context = loader,
        .cancel = &loader->cancelled,
    };
    struct model_location location;
    struct devices *devices = &loader->devices;
    /* A missing driver shows before a long download, and free memory is measured after it. */
    if (devices_choose(settings, &loader->cancelled, devices, &loader->error) &&
        model_locate(&request, &location, &loader->error)) {
        atomic_store(&loader->download_size, 0);
        atomic_store(&loader->trying_gpus, devices->on_gpu);
        if (devices_try(settings, &loader->cancelled, devices, &loader->error))
            loader->model = served_model_load(settings, devices, &location, &loader->error);
        free(location.folder);
    }
    loop_post(loader->loop, &loader->done);
    return NULL;
}

bool loader_start(struct loader *loader, struct error *error)
{
    loader->running = thread_start(&loader->thread, "loader", run, loader, error);
    return loader->running;
}

struct served_model *loader_finish(struct loader *loader, struct error *error)
{
    atomic_store(&loader->cancelled, true);
    pthread_join(loader->thread, NULL);
    loader->running = false;
    *error = loader->error;
    return loader->model;
}
