/* Decides which files a model needs, and between the hub and the cache. hub/ does the work. */
#include "worker/model/hub.h"

#include <stdlib.h>

#include "common/base/file.h"
#include "common/base/log.h"
#include "common/base/memory.h"
#include "worker/model/config.h"
#include "worker/model/files.h"
#include "worker/model/formats/format.h"
#include "worker/model/hub/blob.h"
#include "worker/model/hub/preview.h"
#include "worker/model/modules.h"

#define TOKENIZER_FILE "tokenizer.json"

/* Fetched if the model has them, in this order: a snapshot with the last has the others too. */
static const char *const companion_files[] = {
    MODEL_FORMAT_FILES,
    MODEL_GENERATION_FILE,
    MODEL_INPUT_FILE,
    MODEL_SENTENCE_FILE,
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    "chat_template.json",
    "processor_config.json",
    "additional_chat_templates/tool_use.jinja",
    TOKENIZER_FILE,
};

struct fetch {
    const struct model_request *request;
    const char *revision;
    struct hub_settings settings;
    struct hub_cache cache;
    struct hub_repository repository;
    struct hub_meter meter;
    char *snapshot;
    struct model_modules modules;
};

/* Fetches those of the files that the hub lists and the snapshot lacks. */
static bool fetch_files(struct fetch *fetch, const char *const *names, size_t name_count,
                        struct error *error)
{
    struct hub_file *files = memory_alloc(name_count, sizeof(*files));
    size_t count = 0;
    bool ok = true;
    for (size_t i = 0; ok && i < name_count; i++) {
        if (!hub_repository_has(&fetch->repository, names[i]) ||
            model_folder_has(fetch->snapshot, names[i]))
            continue;
        ok = hub_repository_describe(&fetch->repository, names[i], &files[count], error) ||
             error_prefix(error, "%s", names[i]);
        fetch->meter.total_bytes += files[count++].size;
    }
    ok = ok && (count == 0 || hub_cache_prepare(&fetch->cache, files, count, error));
    for (size_t i = 0; ok && i < count; i++) {
        ok = hub_blob_fetch(&fetch->repository, &fetch->cache, fetch->snapshot, &files[i],
                            &fetch->meter, error) ||
             error_prefix(error, "%s", files[i].name);
    }
    free(files);
    return ok;
}

static bool fetch_file(struct fetch *fetch, const char *name, struct error *error)
{
    return fetch_files(fetch, &name, 1, error);
}

/* That file of each module. */
static bool fetch_from_modules(struct fetch *fetch, const char *name, struct error *error)
{
    bool ok = true;
    for (size_t i = 0; ok && i < fetch->modules.count; i++) {
        const struct model_module *module = &fetch->modules.items[i];
        if (!module->path[0] || (module->kind != MODULE_POOLING && module->kind != MODULE_DENSE))
            continue;
        char *path = memory_format("%s/%s", module->path, name);
        ok = fetch_file(fetch, path, error);
        free(path);
    }
    return ok;
}

static bool fetch_modules(struct fetch *fetch, struct error *error)
{
    if (!fetch_file(fetch, MODEL_MODULES_FILE, error))
        return false;
    /* What is wrong with the list is said when the model loads, if it is to use them. */
    struct error unused;
    return !model_modules_list(fetch->snapshot, &fetch->modules, &unused) ||
           fetch_from_modules(fetch, MODEL_CONFIG_FILE, error);
}

static bool require_listed(const struct fetch *fetch, const char *name, struct error *error)
{
    return hub_repository_has(&fetch->repository, name) || error_set(error, "it has no %s", name);
}

/* The same, for a file whose absence the form of the weights may explain. */
static bool require_listed_model(const struct fetch *fetch, const char *name, struct error *error)
{
    const char *advice = hub_repository_foreign_weights(&fetch->repository);
    return require_listed(fetch, name, error) ||
           (advice && error_set(error, "it has no %s: %s", name, advice));
}

static int open_preview(void *context, const char *name, struct error *error)
{
    const struct fetch *fetch = context;
    struct hub_file file;
    int fd = require_listed(fetch, name, error) &&
                     hub_repository_describe(&fetch->repository, name, &file, error)
                 ? hub_preview_open(&fetch->repository, &file, error)
                 : -1;
    if (fd < 0)
        (void)error_prefix(error, "%s", name);
    return fd;
}

static bool check_and_fetch(struct fetch *fetch, const char *const *names, size_t count,
                            bool is_sharded, struct error *error)
{
    const struct model_request *request = fetch->request;
    bool is_cached = true;
    for (size_t i = 0; i < count; i++) {
        if (!require_listed(fetch, names[i], error))
            return false;
        is_cached = is_cached && model_folder_has(fetch->snapshot, names[i]);
    }
    if (request->check && !is_cached) {
        struct model_preview preview = {is_sharded, open_preview, fetch};
        struct model_location location = {fetch->snapshot, .preview = &preview};
        if (!request->check(request->context, &location, error))
            return false;
    }
    /* The model's own come last, so that a snapshot with those is whole. */
    return !request->weights || (fetch_from_modules(fetch, MODEL_WEIGHTS_FILE, error) &&
                                 fetch_files(fetch, names, count, error));
}

static bool fetch_weights(struct fetch *fetch, const struct model_spec *spec, struct error *error)
{
    if (hub_repository_has(&fetch->repository, MODEL_WEIGHTS_FILE))
        return check_and_fetch(fetch, &(const char *){MODEL_WEIGHTS_FILE}, 1, false, error);
    if (!fetch_file(fetch, MODEL_INDEX_FILE, error))
        return false;
    struct model_index index;
    bool ok = model_index_load(fetch->snapshot, spec, &index, error) &&
              check_and_fetch(fetch, index.files, index.file_count, true, error);
    model_index_free(&index);
    return ok;
}

/* Whatever can rule the model out comes before the gigabytes. */
static bool fetch_snapshot(struct fetch *fetch, struct error *error)
{
    bool needs_weights = fetch->request->weights || fetch->request->check;
    struct model_spec spec;
    if (!require_listed_model(fetch, MODEL_CONFIG_FILE, error) ||
        !fetch_file(fetch, MODEL_CONFIG_FILE, error) ||
        !model_config_load(fetch->snapshot, &fetch->request->overrides, &spec, error))
        return false;
    if (needs_weights && !hub_repository_has(&fetch->repository, MODEL_INDEX_FILE) &&
        !require_listed_model(fetch, MODEL_WEIGHTS_FILE, error))
        return false;
    if (needs_weights && !require_listed(fetch, TOKENIZER_FILE, error))
        return false;
    return fetch_modules(fetch, error) &&
           fetch_files(fetch, companion_files, COUNT_OF(companion_files), error) &&
           model_format_check(fetch->snapshot, NULL, error) &&
           (!needs_weights || fetch_weights(fetch, &spec, error));
}

static bool require_cached(const char *snapshot, const char *name, struct error *error)
{
    return model_folder_has(snapshot, name) || error_set(error, "%s lacks %s", snapshot, name);
}

static bool check_snapshot(const char *snapshot, const struct model_overrides *overrides,
                           bool weights, struct error *error)
{
    if (!require_cached(snapshot, MODEL_CONFIG_FILE, error))
        return false;
    if (!weights)
        return true;
    if (!require_cached(snapshot, TOKENIZER_FILE, error))
        return false;
    if (model_folder_has(snapshot, MODEL_WEIGHTS_FILE) ||
        !model_folder_has(snapshot, MODEL_INDEX_FILE))
        return require_cached(snapshot, MODEL_WEIGHTS_FILE, error);
    struct model_spec spec;
    struct model_index index;
    /* What is wrong with a config is said when the model loads. */
    bool has_spec = model_config_load(snapshot, overrides, &spec, error);
    bool ok = model_index_load(snapshot, has_spec ? &spec : NULL, &index, error);
    for (size_t i = 0; ok && i < index.file_count; i++)
        ok = require_cached(snapshot, index.files[i], error);
    model_index_free(&index);
    return ok;
}

static bool locate_cached(const struct fetch *fetch, struct model_location *location,
                          struct error *error)
{
    struct model_location found = {0};
    if (!hub_cache_read_ref(&fetch->cache, fetch->revision, found.commit))
        return error_set(error, "it is not a folder, and %s has no revision \"%s\" of it",
                         fetch->settings.cache, fetch->revision);
    found.folder = hub_cache_snapshot(&fetch->cache, found.commit);
    if (!check_snapshot(found.folder, &fetch->request->overrides, fetch->request->weights, error)) {
        free(found.folder);
        return false;
    }
    *location = found;
    return true;
}

/*
 * The ref moves last, so that an update that fails half way leaves the old snapshot in use. For
 * the same reason, a snapshot fetched without weights does not displace one that has them.
 */
static void move_ref(const struct fetch *fetch, const struct model_location *cached)
{
    struct error error;
    if (!fetch->request->weights && cached->folder &&
        check_snapshot(cached->folder, &fetch->request->overrides, true, &error))
        return;
    if (!hub_cache_write_ref(&fetch->cache, fetch->revision, fetch->repository.commit, &error))
        log_warning("%s will not be found offline: %s", fetch->request->model, error.message);
}

/* On success, replaces the location of the cached copy, if there is one. */
static bool locate_online(struct fetch *fetch, struct model_location *location, struct error *error)
{
    /* With a copy at hand, a hub that is down should not hold up the start. */
    unsigned attempts = location->folder ? 1 : HUB_ATTEMPTS;
    struct hub_http http;
    bool ok = hub_http_open(&http, &fetch->settings, fetch->request->cancel, error) &&
              hub_repository_open(&fetch->repository, &http, fetch->request->model, fetch->revision,
                                  attempts, error);
    if (ok) {
        fetch->snapshot = hub_cache_snapshot(&fetch->cache, fetch->repository.commit);
        ok = fetch_snapshot(fetch, error);
    }
    if (ok) {
        move_ref(fetch, location);
        free(location->folder);
        location->folder = memory_format("%s", fetch->snapshot);
        memcpy(location->commit, fetch->repository.commit, MODEL_COMMIT_SIZE);
    }
    free(fetch->snapshot);
    hub_repository_close(&fetch->repository);
    hub_http_close(&http);
    return ok;
}

static bool locate_in_hub(struct fetch *fetch, struct model_location *location, struct error *error)
{
    bool is_cached = locate_cached(fetch, location, error);
    if (fetch->settings.offline)
        return is_cached ||
               error_set(error, "%s; HF_HUB_OFFLINE forbids a download", error->message);
    if (locate_online(fetch, location, error))
        return true;
    if (!is_cached || !hub_pause(fetch->request->cancel, 0, error))
        return false;
    log_warning("using the cached copy of %s (commit %.12s): %s", fetch->request->model,
                location->commit, error->message);
    return true;
}

static bool explain_missing_folder(const char *model, struct error *error)
{
    if (file_exists(model))
        return error_set(error, "%s is a file; give the folder that holds " MODEL_CONFIG_FILE,
                         model);
    if (model[0] == '/' || model[0] == '.' || model[0] == '~')
        return error_set_errno(error, "cannot open the model folder %s", model);
    return error_set(error, "\"%s\" is neither a folder nor a hub id of the form owner/name",
                     model);
}

bool model_locate(const struct model_request *request, struct model_location *location,
                  struct error *error)
{
    const char *model = request->model;
    *location = (struct model_location){0};
    if (file_is_folder(model)) {
        if (request->revision)
            log_warning("--revision has no effect, since %s is a folder", model);
        location->folder = memory_format("%s", model);
        return true;
    }
    if (file_exists(model) || !hub_is_model_id(str_from(model)))
        return explain_missing_folder(model, error);
    struct fetch fetch = {
        .request = request,
        .revision = request->revision ? request->revision : "main",
        .meter = {.request = request},
    };
    if (!hub_is_revision(str_from(fetch.revision)))
        return error_set(error, "--revision \"%s\" is not a branch, tag or commit", fetch.revision);

    bool ok = hub_settings_load(&fetch.settings, error);
    if (ok) {
        hub_cache_init(&fetch.cache, &fetch.settings, model);
        ok = locate_in_hub(&fetch, location, error);
        hub_cache_free(&fetch.cache);
    }
    hub_settings_free(&fetch.settings);
    if (ok) {
        struct error unused;
        location->lacks_weights =
            !request->weights &&
            !check_snapshot(location->folder, &request->overrides, true, &unused);
        return true;
    }
    free(location->folder);
    *location = (struct model_location){0};
    return error_prefix(error, "cannot get %s", model);
}
