#include "cli/serve/model.h"

#include <stdlib.h>

#include "common/base/memory.h"
#include "common/base/thread.h"
#include "worker/generation/served_model.h"

static bool check(void *context, const struct model_location *location, struct error *error)
{
    const struct serve_model *model = context;
    return served_model_check(model->settings, model->devices, location, error);
}

static void *prepare(void *context)
{
    struct serve_model *model = context;
    struct model_request request = {
        .model = model->settings->model,
        .revision = model->settings->revision,
        .overrides = model->settings->overrides,
        .weights = model->settings->load_format != LOAD_DUMMY,
        .check = model->settings->load_format != LOAD_DUMMY ? check : NULL,
        .context = model,
        .cancel = &model->cancel,
    };
    struct model_location location = {0};
    bool found = model_locate(&request, &location, &model->error);
    /* What would stop every worker is said once, here. */
    struct served_model *trial =
        found ? served_model_load(model->settings, model->devices, &location, &model->error) : NULL;
    /* With its links resolved, so that a worker's replacement does not follow one that moves. */
    model->folder = trial ? memory_format("%s", trial->setup.group.setup.folder) : NULL;
    model->task = trial ? trial->config->output.task : MODEL_GENERATES;
    free(location.folder);
    served_model_free(trial);
    model->is_done = true;
    return NULL;
}

bool serve_model_start(struct serve_model *model, const struct engine_settings *settings,
                       const struct devices *devices, struct error *error)
{
    model->settings = settings;
    model->devices = devices;
    return thread_start(&model->thread, "model", prepare, model, error);
}

char *serve_model_finish(struct serve_model *model, struct error *error)
{
    pthread_join(model->thread, NULL);
    if (!model->folder)
        *error = model->error;
    return model->folder;
}
