/* The several flags by which vLLM and SGLang say what a model is for, and how it is pooled. */
#include <strings.h>

#include "common/base/json.h"
#include "worker/engine/settings.h"

const char *const engine_runner_names[] = {"auto", "generate", "pooling", NULL};
static const enum task_choice runner_tasks[] = {TASK_AUTO, TASK_GENERATE, TASK_POOL};

const char *const engine_convert_names[] = {"auto", "none", "embed", "classify", NULL};
static const enum task_choice convert_tasks[] = {TASK_AUTO, TASK_AUTO, TASK_EMBED, TASK_SCORE};

const char *const engine_task_names[] = {"auto",  "generate", "embed", "embedding",
                                         "score", "classify", NULL};
static const enum task_choice named_tasks[] = {TASK_AUTO,  TASK_GENERATE, TASK_EMBED,
                                               TASK_EMBED, TASK_SCORE,    TASK_SCORE};

static bool allows(enum task_choice wide, enum task_choice narrow)
{
    return wide == narrow || wide == TASK_AUTO ||
           (wide == TASK_POOL && (narrow == TASK_EMBED || narrow == TASK_SCORE));
}

static bool choose_task(struct engine_settings *settings, struct error *error)
{
    const struct task_flags *flags = &settings->task_flags;
    const struct {
        const char *flag;
        enum task_choice task;
    } asked[] = {
        {"--runner", runner_tasks[flags->runner]},
        {"--convert", convert_tasks[flags->convert]},
        {"--task", named_tasks[flags->task]},
        {"--is-embedding", flags->is_embedding ? TASK_POOL : TASK_AUTO},
    };
    size_t narrowest = 0;
    for (size_t i = 1; i < COUNT_OF(asked); i++) {
        if (allows(asked[i].task, asked[narrowest].task))
            continue;
        if (!allows(asked[narrowest].task, asked[i].task))
            return error_set(error, "%s and %s ask for different tasks; keep one of the two",
                             asked[narrowest].flag, asked[i].flag);
        narrowest = i;
    }
    settings->task = asked[narrowest].task;
    return true;
}

static bool read_pooling(struct engine_settings *settings, const char *key, json_object *value,
                         struct error *error)
{
    static const char *const names[] = {
        [POOLING_CLS] = "CLS", [POOLING_LAST] = "LAST", [POOLING_MEAN] = "MEAN"};
    for (enum pooling_choice pooling = POOLING_CLS; pooling <= POOLING_MEAN; pooling++) {
        if (strcasecmp(json_object_get_string(value), names[pooling]) != 0)
            continue;
        if (settings->pooling != POOLING_AUTO && settings->pooling != pooling)
            return error_set(error, "--pooler-config has two different pooling types");
        settings->pooling = pooling;
        return true;
    }
    return error_set(error, "--pooler-config: %s must be CLS, LAST or MEAN", key);
}

static bool read_member(struct engine_settings *settings, const char *key, json_object *value,
                        struct error *error)
{
    if (!strcmp(key, "pooling_type") || !strcmp(key, "seq_pooling_type"))
        return read_pooling(settings, key, value, error);
    if (strcmp(key, "use_activation") != 0 && strcmp(key, "normalize") != 0 &&
        strcmp(key, "activation") != 0 && strcmp(key, "softmax") != 0)
        return error_set(error,
                         "--pooler-config: %.60s is not supported; only pooling_type and "
                         "use_activation are",
                         key);
    if (!json_object_is_type(value, json_type_boolean))
        return error_set(error, "--pooler-config: %s must be true or false", key);
    int activation = json_object_get_boolean(value) ? 1 : -1;
    if (settings->pooler_activation == -activation)
        return error_set(error, "--pooler-config turns the activation both on and off; give only "
                                "use_activation");
    settings->pooler_activation = activation;
    return true;
}

static bool read_pooler(struct engine_settings *settings, const char *text, struct error *error)
{
    json_object *config = json_parse(str_from(text), error);
    if (!config)
        return false;
    bool ok = true;
    json_object_object_foreach (config, key, value) {
        ok = ok && (!value || read_member(settings, key, value, error));
    }
    json_object_put(config);
    return ok;
}

bool engine_settings_check_pooler(const char *text, struct error *error)
{
    return read_pooler(&(struct engine_settings){0}, text, error);
}

bool engine_settings_read_task(struct engine_settings *settings, struct error *error)
{
    const struct task_flags *flags = &settings->task_flags;
    settings->pooler_activation = flags->is_unnormalized ? -1 : 0;
    return choose_task(settings, error) &&
           (!flags->pooler_config || read_pooler(settings, flags->pooler_config, error));
}
