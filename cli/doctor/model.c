#include "cli/doctor/checks.h"

#include <stdlib.h>

#include "worker/generation/served_model.h"
#include "worker/model/task.h"

static void note_fit(struct doctor_findings *findings, const struct served_model *model)
{
    const struct engine_setup *setup = &model->setup;
    const struct rank_setup *rank = &setup->group.setup;
    uint64_t cache_bytes = cache_split_bytes(&setup->demand, setup->scheduler.cache.counts);
    if (model_is_encoder(model->config))
        doctor_note(findings, DOCTOR_OK, "model", NULL,
                    "%s fits: %.2f GiB of %s weights, and it needs no KV cache",
                    model->config->architecture, doctor_gib(setup->weight_bytes),
                    element_name(rank->weight_type));
    else
        doctor_note(findings, DOCTOR_OK, "model", NULL,
                    "%s fits: %.2f GiB of %s weights, and a KV cache of %.2f GiB for %u tokens",
                    model->config->architecture, doctor_gib(setup->weight_bytes),
                    element_name(rank->weight_type), doctor_gib(cache_bytes), model->cache_tokens);
    buffer_format(&findings->members,
                  ",\"model\":{\"weight_bytes\":%llu,\"kv_cache_bytes\":%llu,"
                  "\"kv_cache_tokens\":%u,\"max_model_len\":%u}",
                  (unsigned long long)setup->weight_bytes, (unsigned long long)cache_bytes,
                  cache_bytes > 0 ? model->cache_tokens : 0, model->context_tokens);
    if (model->cache_tokens < model->context_tokens)
        doctor_note(findings, DOCTOR_WARNING, "model",
                    rank->on_gpu
                        ? "Raise --gpu-memory-utilization or --tp, or lower --max-model-len."
                        : "Raise --kv-cache-size, or lower --max-model-len.",
                    "the KV cache holds less than one context of %u tokens; longer requests would "
                    "be refused",
                    model->context_tokens);
}

static void note_task(struct doctor_findings *findings, const struct served_model *model)
{
    const struct model_output *output = &model->config->output;
    if (output->task == MODEL_GENERATES)
        return;
    char *task = model_task_describe(output);
    doctor_note(findings, DOCTOR_OK, "model", NULL, "it %s; an input may have %u tokens", task,
                model->context_tokens);
    free(task);
    if (output->is_guessed)
        doctor_note(findings, DOCTOR_WARNING, "model", MODEL_POOLING_ADVICE ".",
                    MODEL_GUESSED_POOLING);
}

struct trial {
    struct engine_settings settings;
    const struct devices *devices;
    bool is_done;
    struct served_model *model;
    struct error error;
};

/* It never fails, or an older copy in the cache would be judged in this one's place. */
static bool try_model(void *context, const struct model_location *location, struct error *error)
{
    (void)error;
    struct trial *trial = context;
    trial->model = served_model_load(&trial->settings, trial->devices, location, &trial->error);
    trial->is_done = true;
    return true;
}

static void find_and_try(struct trial *trial)
{
    struct engine_settings *settings = &trial->settings;
    struct model_request request = {
        .model = settings->model,
        .revision = settings->revision,
        .overrides = settings->overrides,
        .weights = false,
        .check = settings->load_format == LOAD_DUMMY ? NULL : try_model,
        .context = trial,
    };
    struct model_location location;
    struct error error;
    if (!engine_settings_check(settings, &error) || !model_locate(&request, &location, &error)) {
        trial->error = error;
        return;
    }
    if (!trial->is_done) {
        /* Without the hub and without cached weights, there is only the config to judge by. */
        if (location.lacks_weights)
            settings->load_format = LOAD_DUMMY;
        try_model(trial, &location, NULL);
    }
    free(location.folder);
}

void doctor_check_model(struct doctor *doctor)
{
    struct trial trial = {doctor->engine, .devices = &doctor->devices};
    find_and_try(&trial);
    if (trial.model) {
        note_fit(&doctor->findings, trial.model);
        note_task(&doctor->findings, trial.model);
        doctor->gpu_type = trial.model->setup.group.setup.weight_type;
    } else {
        doctor_note(&doctor->findings, DOCTOR_PROBLEM, "model", NULL, "%s", trial.error.message);
    }
    served_model_free(trial.model);
}
