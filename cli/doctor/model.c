#include "cli/doctor/checks.h"

#include <stdlib.h>

#include "worker/api/served_model.h"

static void note_fit(struct doctor_findings *findings, const struct served_model *model)
{
    const struct engine_setup *setup = &model->setup;
    const struct rank_setup *rank = &setup->group.setup;
    uint64_t cache_bytes = cache_split_bytes(&setup->demand, setup->scheduler.cache.counts);
    doctor_note(findings, DOCTOR_OK, "model", NULL,
                "%s fits: %.2f GiB of %s weights, and a KV cache of %.2f GiB for %u tokens",
                model->config->architecture, doctor_gib(setup->weight_bytes),
                element_name(rank->weight_type), doctor_gib(cache_bytes), model->cache_tokens);
    buffer_format(&findings->members,
                  ",\"model\":{\"weight_bytes\":%llu,\"kv_cache_bytes\":%llu,"
                  "\"kv_cache_tokens\":%u,\"max_model_len\":%u}",
                  (unsigned long long)setup->weight_bytes, (unsigned long long)cache_bytes,
                  model->cache_tokens, model->context_tokens);
    if (model->cache_tokens < model->context_tokens)
        doctor_note(findings, DOCTOR_WARNING, "model",
                    rank->on_gpu
                        ? "Raise --gpu-memory-utilization or --tp, or lower --max-model-len."
                        : "Raise --kv-cache-size, or lower --max-model-len.",
                    "the KV cache holds less than one context of %u tokens; longer requests would "
                    "be refused",
                    model->context_tokens);
}

void doctor_check_model(struct doctor *doctor)
{
    struct engine_settings settings = doctor->engine;
    struct model_request request = {settings.model, settings.revision, .weights = false};
    struct model_location location = {0};
    struct served_model *model = NULL;
    struct error error;
    if (engine_settings_check(&settings, &error) && model_locate(&request, &location, &error)) {
        /* A model on the hub is judged by its config, without downloading its weights. */
        if (location.commit[0] != '\0')
            settings.load_format = LOAD_DUMMY;
        model = served_model_load(&settings, &doctor->devices, &location, &error);
        free(location.folder);
    }
    if (model) {
        note_fit(&doctor->findings, model);
        doctor->gpu_type = model->setup.group.setup.weight_type;
    } else {
        doctor_note(&doctor->findings, DOCTOR_PROBLEM, "model", NULL, "%s", error.message);
    }
    served_model_free(model);
}
