#include "cli/router/config.h"

#include <stdlib.h>

#include "common/base/file.h"
#include "common/base/log.h"
#include "common/base/memory.h"
#include "router/fleet/discovery/discovery.h"

void router_config_init(struct router_config *config)
{
    *config = (struct router_config){
        .groups =
            {
                {"Workers", router_discovery_specs, &config->router},
                {"Routing", router_settings_specs, &config->router},
                {"Other engines as workers", router_foreign_specs, &config->router},
                {"HTTP", http_settings_specs, &config->http},
                {"Kubernetes", kube_settings_specs, &config->router.kube},
            },
        .command =
            {
                .usage = "lockstep router --worker URL... [options]",
                .summary = "Spreads OpenAI-style requests over workers: Lockstep's, or any other "
                           "engine's. When a worker fails, its requests carry on at another. A "
                           "--config file is read again when it changes.",
                .groups = config->groups,
                .group_count = COUNT_OF(config->groups),
            },
    };
}

static const char *find_path(int argument_count, char **arguments)
{
    const char *path = NULL;
    for (int i = 0; i < argument_count; i++) {
        const char *name = arguments[i] + strspn(arguments[i], "-");
        if (name > arguments[i] && strcmp(name, "config") == 0 && i + 1 < argument_count)
            path = arguments[++i];
        else if (name > arguments[i] && str_starts_with(str_from(name), STR("config=")))
            path = name + strlen("config=");
    }
    return path;
}

/* A mounted ConfigMap changes by a swap of links, which shows as another inode. */
static bool is_same_file(const struct stat *a, const struct stat *b)
{
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino && a->st_size == b->st_size &&
           a->st_ctim.tv_sec == b->st_ctim.tv_sec && a->st_ctim.tv_nsec == b->st_ctim.tv_nsec;
}

struct router_reloader router_reloader_make(int argument_count, char **arguments)
{
    struct router_reloader reloader = {argument_count, arguments,
                                       .path = find_path(argument_count, arguments)};
    /* A pipe can be read only once. */
    if (reloader.path &&
        (stat(reloader.path, &reloader.read) != 0 || !S_ISREG(reloader.read.st_mode)))
        reloader.path = NULL;
    reloader.seen = reloader.read;
    return reloader;
}

void router_reloader_free(struct router_reloader *reloader)
{
    option_list_free(&reloader->fixed);
}

/* Where a value stands in the file, other than in a comment or in a longer one; or 0. */
static size_t find_line(const char *path, const char *value)
{
    struct buffer text = {0};
    struct error unused;
    size_t found = 0;
    struct str rest = file_read_text(path, MIB, &text, &unused) ? buffer_str(&text) : STR("");
    for (size_t number = 1; rest.length > 0 && found == 0; number++) {
        struct str line = str_trim(str_split(&rest, '\n'));
        size_t at = str_find(line, str_from(value));
        struct str after = at == STR_NOT_FOUND ? STR("x") : str_skip(line, at + strlen(value));
        if (!str_starts_with(line, STR("#")) &&
            (after.length == 0 || strchr(" \t\"',]", after.data[0])))
            found = number;
    }
    buffer_free(&text);
    return found;
}

static bool check(const struct router_reloader *reloader, const struct router_settings *settings,
                  struct error *error)
{
    if (settings->workers.count + settings->worker_names.count + settings->services.count == 0)
        return error_set(error, "name the workers with --worker URL, --worker-dns NAME:PORT or "
                                "--service NAMESPACE/NAME");
    const char *fault = router_discovery_find_fault(settings, error);
    size_t line = fault && reloader->path ? find_line(reloader->path, fault) : 0;
    if (line > 0)
        error_prefix(error, "%s: line %zu", reloader->path, line);
    return !fault;
}

/* The settings that take a restart, each as --name=value. */
static struct option_list list_fixed(const struct router_config *config)
{
    struct option_list fixed = {0};
    for (size_t i = 0; i < COUNT_OF(config->groups); i++)
        if (config->groups[i].values != &config->router)
            options_to_arguments(&config->groups[i], &fixed);
    const struct router_settings *router = &config->router;
    option_list_append(&fixed, memory_format("--router-threads=%d", (int)router->thread_count));
    for (size_t i = 0; i < config->http.api_keys.count; i++)
        option_list_append(&fixed,
                           memory_format("--api-key=%zu:%s", i, config->http.api_keys.items[i]));
    option_list_append(
        &fixed, memory_format("--worker-api-key=%.*s", STR_ARG(str_from(router->worker_api_key))));
    option_list_append(
        &fixed, memory_format("--worker-ca-file=%.*s", STR_ARG(str_from(router->worker_ca_file))));
    return fixed;
}

static const char *find_missing(const struct option_list *items, const struct option_list *among)
{
    for (size_t i = 0; i < items->count; i++) {
        if (!option_list_has(among, str_from(items->items[i])))
            return items->items[i];
    }
    return NULL;
}

static void warn_of_fixed(const struct router_reloader *reloader,
                          const struct router_config *config)
{
    struct option_list fixed = list_fixed(config);
    const char *changed = find_missing(&fixed, &reloader->fixed);
    changed = changed ? changed : find_missing(&reloader->fixed, &fixed);
    if (changed)
        log_warning("%s: %.*s has changed, which takes a restart; so do all the options for HTTP, "
                    "keys and threads",
                    reloader->path, (int)strcspn(changed, "="), changed);
    option_list_free(&fixed);
}

bool router_reloader_accept(struct router_reloader *reloader, const struct router_config *config,
                            struct error *error)
{
    reloader->fixed = list_fixed(config);
    return check(reloader, &config->router, error);
}

static void reload(const struct router_reloader *reloader, struct router *router)
{
    struct router_config config;
    struct error error;
    struct buffer problems = {0};
    router_config_init(&config);
    bool is_read = options_parse_again(&config.command, reloader->argument_count,
                                       reloader->arguments, &problems) == OPTIONS_OK &&
                   check(reloader, &config.router, &error);
    if (router_reload(router, is_read ? &config.router : NULL, &error)) {
        warn_of_fixed(reloader, &config);
        log_info("reloaded %s", reloader->path);
    } else {
        log_error("keeping the old settings: %s", problems.data ? problems.data : error.message);
    }
    buffer_free(&problems);
    options_free(&config.command);
}

void router_reloader_poll(struct router_reloader *reloader, struct router *router)
{
    struct stat now = {0};
    if (!reloader->path)
        return;
    if (stat(reloader->path, &now) != 0)
        now = (struct stat){0};
    bool is_settled = is_same_file(&now, &reloader->seen);
    reloader->seen = now;
    if (is_settled && !is_same_file(&now, &reloader->read)) {
        reloader->read = now;
        reload(reloader, router);
    }
}
