#include "router/fleet/discovery/discovery.h"

#include <stdlib.h>

#include "common/base/memory.h"
#include "router/fleet/discovery/dns.h"
#include "router/fleet/discovery/slices.h"

/* A name or a Service. Their texts cannot be alike, since only a Service's has a slash. */
struct follower {
    struct list link;
    char *text;
    struct router_dns *dns;
    struct router_slices *slices;
    bool is_new;
    bool is_wanted;
};

struct router_discovery {
    struct router_shared *shared;
    struct list followers;
};

struct router_discovery *router_discovery_create(struct router_shared *shared)
{
    struct router_discovery *discovery = memory_alloc(1, sizeof(*discovery));
    discovery->shared = shared;
    list_init(&discovery->followers);
    return discovery;
}

static void drop(struct follower *follower)
{
    router_dns_stop(follower->dns);
    router_slices_stop(follower->slices);
    list_remove(&follower->link);
    free(follower->text);
    free(follower);
}

void router_discovery_destroy(struct router_discovery *discovery)
{
    if (!discovery)
        return;
    LIST_FOR_EACH (node, &discovery->followers)
        drop(CONTAINER_OF(node, struct follower, link));
    free(discovery);
}

/* People give an OpenAI client its URL with /v1 at the end, and will give us the same. */
static char *worker_url(const char *text, struct error *error)
{
    char *url = http_base_url(text, error);
    struct str whole = str_from(url);
    if (url && str_ends_with(whole, STR("/v1")) && !str_ends_with(whole, STR("//v1")))
        url[whole.length - strlen("/v1")] = '\0';
    return url;
}

static bool check_url(const char *text, struct error *error)
{
    char *url = worker_url(text, error);
    bool is_valid = url != NULL;
    free(url);
    return is_valid;
}

const char *router_discovery_find_fault(const struct router_settings *settings, struct error *error)
{
    const struct {
        const char *flag;
        const struct option_list *list;
        bool (*check)(const char *text, struct error *error);
    } kinds[] = {
        {"--worker", &settings->workers, check_url},
        {"--worker-dns", &settings->worker_names, router_dns_check},
        {"--service", &settings->services, router_slices_check},
    };
    for (size_t kind = 0; kind < COUNT_OF(kinds); kind++) {
        for (size_t i = 0; i < kinds[kind].list->count; i++) {
            if (!kinds[kind].check(kinds[kind].list->items[i], error)) {
                error_prefix(error, "%s", kinds[kind].flag);
                return kinds[kind].list->items[i];
            }
        }
    }
    return NULL;
}

static bool want(struct router_discovery *discovery, const struct router_settings *settings,
                 const char *text, struct error *error)
{
    LIST_FOR_EACH (node, &discovery->followers) {
        struct follower *follower = CONTAINER_OF(node, struct follower, link);
        if (strcmp(follower->text, text) == 0) {
            follower->is_wanted = true;
            return true;
        }
    }
    struct follower *follower = memory_alloc(1, sizeof(*follower));
    follower->text = memory_format("%s", text);
    follower->is_new = follower->is_wanted = true;
    list_append(&discovery->followers, &follower->link);
    if (strchr(text, '/')) {
        follower->slices = router_slices_start(discovery->shared, &settings->kube, text, error);
        return follower->slices || error_prefix(error, "--service");
    }
    follower->dns = router_dns_start(discovery->shared, text, error);
    return follower->dns || error_prefix(error, "--worker-dns");
}

static void set_fixed(struct router_fleet *fleet, const struct option_list *given)
{
    struct option_list urls = {0};
    struct error unused;
    for (size_t i = 0; i < given->count; i++)
        option_list_append(&urls, worker_url(given->items[i], &unused));
    router_fleet_set(fleet, "--worker", &urls);
    option_list_free(&urls);
}

bool router_discovery_follow(struct router_discovery *discovery,
                             const struct router_settings *settings, struct error *error)
{
    bool ok = !router_discovery_find_fault(settings, error);
    for (size_t i = 0; ok && i < settings->services.count; i++)
        ok = want(discovery, settings, settings->services.items[i], error);
    for (size_t i = 0; ok && i < settings->worker_names.count; i++)
        ok = want(discovery, settings, settings->worker_names.items[i], error);
    if (ok)
        set_fixed(discovery->shared->fleet, &settings->workers);
    LIST_FOR_EACH (node, &discovery->followers) {
        struct follower *follower = CONTAINER_OF(node, struct follower, link);
        bool stays = ok ? follower->is_wanted : !follower->is_new;
        follower->is_new = follower->is_wanted = false;
        if (!stays)
            drop(follower);
    }
    return ok;
}
