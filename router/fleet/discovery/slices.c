#include "router/fleet/discovery/slices.h"

#include <stdlib.h>

#include "common/base/memory.h"
#include "common/base/thread.h"
#include "common/kube/cache.h"

#define TURN_MS 10000

static const struct kube_kind slice_kind = {"discovery.k8s.io/v1", "EndpointSlice",
                                            "endpointslices"};

struct router_slices {
    struct router_shared *shared;
    char *source;
    char *port;
    bool is_listed;
    struct loop *loop;
    struct kube_client *client;
    struct kube_cache *cache;
    struct loop_task stop;
    bool stopped;
    pthread_t thread;
};

static int64_t port_of(const json_object *slice, const char *wanted)
{
    if (*wanted && wanted[strspn(wanted, "0123456789")] == '\0')
        return strtol(wanted, NULL, 10);
    const json_object *ports = kube_at(slice, "ports");
    const json_object *port = kube_find(ports, "name", *wanted ? wanted : "http");
    if (!port && !*wanted && json_count(ports) > 0)
        port = json_object_array_get_idx(ports, 0);
    return kube_integer(port, "port");
}

static void read_slice(const json_object *slice, int64_t port, json_object *seen_pods,
                       struct option_list *urls)
{
    const json_object *endpoints = kube_at(slice, "endpoints");
    for (size_t i = 0; i < json_count(endpoints); i++) {
        const json_object *endpoint = json_object_array_get_idx(endpoints, i);
        const json_object *addresses = kube_at(endpoint, "addresses");
        const char *pod = kube_text(endpoint, "targetRef.uid");
        if (json_count(addresses) == 0 || json_member(seen_pods, pod) ||
            json_object_get_boolean(kube_at(endpoint, "conditions.terminating")))
            continue;
        struct str address = json_to_str(json_object_array_get_idx(addresses, 0));
        char *url = address.data ? kube_address_url(address.data, port, "") : NULL;
        if (url)
            option_list_append(urls, url);
        if (url && *pod)
            json_object_object_add(seen_pods, pod, json_object_new_boolean(true));
    }
}

/* A dual-stack Service lists each pod once for each family, and it is still one worker. */
void router_slices_read(json_object *slices, const char *port, struct option_list *urls)
{
    static const char *const families[] = {"IPv4", "IPv6"};
    json_object *seen_pods = json_object_new_object();
    for (size_t i = 0; i < COUNT_OF(families); i++) {
        json_object_object_foreach (slices, name, slice) {
            (void)name;
            if (kube_text_is(slice, "addressType", families[i]))
                read_slice(slice, port_of(slice, port), seen_pods, urls);
        }
    }
    json_object_put(seen_pods);
}

static void on_settled(void *context)
{
    struct router_slices *slices = context;
    struct option_list urls = {0};
    router_slices_read(kube_cache_objects(slices->cache), slices->port, &urls);
    router_fleet_set_pods(slices->shared->fleet, slices->source, &urls);
    option_list_free(&urls);
    slices->shared->unlisted_services -= !slices->is_listed;
    slices->is_listed = true;
}

static void on_stop(void *context)
{
    struct router_slices *slices = context;
    slices->stopped = true;
}

static void *run(void *context)
{
    struct router_slices *slices = context;
    while (!slices->stopped)
        loop_turn(slices->loop, TURN_MS);
    return NULL;
}

static void destroy(struct router_slices *slices)
{
    kube_cache_stop(slices->cache);
    kube_client_destroy(slices->client);
    if (slices->loop)
        loop_destroy(slices->loop);
    router_fleet_set(slices->shared->fleet, slices->source, &(struct option_list){0});
    slices->shared->unlisted_services -= !slices->is_listed;
    free(slices->source);
    free(slices->port);
    free(slices);
}

struct service {
    struct str namespace, name, port;
};

static bool parse(const char *text, struct service *service, struct error *error)
{
    service->port = str_from(text);
    service->namespace = str_split(&service->port, '/');
    service->name = str_split(&service->port, ':');
    if (!kube_is_dns_label(service->namespace) || !kube_is_dns_label(service->name) ||
        (strchr(text, ':') && !kube_is_dns_label(service->port)))
        return error_set(error, "\"%s\" must be NAMESPACE/NAME or NAMESPACE/NAME:PORT", text);
    return true;
}

bool router_slices_check(const char *text, struct error *error)
{
    struct service service;
    return parse(text, &service, error);
}

static bool follow(struct router_slices *slices, const struct kube_settings *kube, const char *text,
                   struct error *error)
{
    struct service service;
    if (!parse(text, &service, error))
        return false;
    slices->port = memory_format("%.*s", STR_ARG(service.port));
    char *namespace = memory_copy(service.namespace.data, service.namespace.length);
    slices->client = kube_client_create(slices->loop, kube, namespace, error);
    free(namespace);
    if (!slices->client)
        return false;
    char *selector = memory_format("kubernetes.io/service-name=%.*s", STR_ARG(service.name));
    slices->cache =
        kube_cache_start(slices->client, &slice_kind, selector,
                         (struct kube_cache_listener){.settled = on_settled, .context = slices});
    free(selector);
    return true;
}

struct router_slices *router_slices_start(struct router_shared *shared,
                                          const struct kube_settings *kube, const char *text,
                                          struct error *error)
{
    struct router_slices *slices = memory_alloc(1, sizeof(*slices));
    slices->shared = shared;
    slices->source = memory_format("--service %s", text);
    shared->unlisted_services++;
    slices->stop = (struct loop_task){.run = on_stop, .context = slices};
    slices->loop = loop_create(error);
    if (slices->loop && follow(slices, kube, text, error) &&
        thread_start(&slices->thread, "router-slices", run, slices, error))
        return slices;
    destroy(slices);
    return NULL;
}

void router_slices_stop(struct router_slices *slices)
{
    if (!slices)
        return;
    loop_post(slices->loop, &slices->stop);
    pthread_join(slices->thread, NULL);
    destroy(slices);
}
