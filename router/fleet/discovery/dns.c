/* Each name has a thread of its own, because getaddrinfo() blocks and cannot be cancelled. */
#include "router/fleet/discovery/dns.h"

#include <netdb.h>
#include <stdlib.h>

#include "common/base/futex.h"
#include "common/base/log.h"
#include "common/base/memory.h"
#include "common/base/thread.h"

#define LOOKUP_INTERVAL_MS 2000

struct router_dns {
    pthread_mutex_t mutex; /* held while using `shared`, and while setting `stopped` */
    struct router_shared *shared;
    bool is_unresolved; /* so it is counted in `shared` */
    _Atomic uint32_t stopped;
    _Atomic uint32_t holders; /* the router and the thread */
    char *source;
    char *name;
    long port;
    bool failing;
};

static void release(struct router_dns *dns)
{
    if (--dns->holders > 0)
        return;
    pthread_mutex_destroy(&dns->mutex);
    free(dns->source);
    free(dns->name);
    free(dns);
}

static void append_url(struct option_list *urls, const struct addrinfo *address, long port)
{
    char host[NI_MAXHOST];
    if (getnameinfo(address->ai_addr, address->ai_addrlen, host, sizeof(host), NULL, 0,
                    NI_NUMERICHOST) != 0)
        return;
    bool six = address->ai_family == AF_INET6;
    option_list_append(
        urls, memory_format("http://%s%s%s:%ld", six ? "[" : "", host, six ? "]" : "", port));
}

/* With the mutex. */
static void stop_awaiting(struct router_dns *dns)
{
    if (dns->is_unresolved)
        dns->shared->unresolved_names--;
    dns->is_unresolved = false;
}

static int look_up(struct router_dns *dns)
{
    struct addrinfo *addresses = NULL;
    int code =
        getaddrinfo(dns->name, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &addresses);
    if (code != 0) {
        if (!dns->failing)
            log_warning("cannot resolve %s: %s; keeping its last known workers", dns->name,
                        gai_strerror(code));
        dns->failing = true;
        return code;
    }
    if (dns->failing)
        log_info("%s resolves again", dns->name);
    dns->failing = false;

    struct option_list urls = {0};
    for (const struct addrinfo *address = addresses; address; address = address->ai_next)
        append_url(&urls, address, dns->port);
    freeaddrinfo(addresses);

    pthread_mutex_lock(&dns->mutex);
    if (!dns->stopped)
        router_fleet_set(dns->shared->fleet, dns->source, &urls);
    pthread_mutex_unlock(&dns->mutex);
    option_list_free(&urls);
    return 0;
}

static void *run_lookups(void *context)
{
    struct router_dns *dns = context;
    while (!dns->stopped) {
        if (look_up(dns) != EAI_AGAIN) {
            pthread_mutex_lock(&dns->mutex);
            stop_awaiting(dns);
            pthread_mutex_unlock(&dns->mutex);
        }
        futex_wait(&dns->stopped, 0, LOOKUP_INTERVAL_MS);
    }
    release(dns);
    return NULL;
}

static bool parse(const char *text, struct str *name, long *port, struct error *error)
{
    const char *colon = strrchr(text, ':');
    char *end = NULL;
    *port = colon ? strtol(colon + 1, &end, 10) : 0;
    *name = (struct str){text, colon ? (size_t)(colon - text) : 0};
    if (str_starts_with(*name, STR("[")) && str_ends_with(*name, STR("]")))
        *name = str_skip(str_take(*name, name->length - 1), 1);
    if (*port < 1 || *port > UINT16_MAX || *end || name->length == 0 || strchr(text, '/'))
        return error_set(error, "\"%s\" must be NAME:PORT, with a port from 1 to 65535", text);
    return true;
}

bool router_dns_check(const char *text, struct error *error)
{
    struct str name;
    long port;
    return parse(text, &name, &port, error);
}

struct router_dns *router_dns_start(struct router_shared *shared, const char *text,
                                    struct error *error)
{
    struct str name;
    long port;
    if (!parse(text, &name, &port, error))
        return NULL;
    struct router_dns *dns = memory_alloc(1, sizeof(*dns));
    pthread_mutex_init(&dns->mutex, NULL);
    dns->shared = shared;
    dns->is_unresolved = true;
    shared->unresolved_names++;
    dns->holders = 2;
    dns->source = memory_format("--worker-dns %s", text);
    dns->name = memory_copy(name.data, name.length);
    dns->port = port;
    pthread_t thread;
    if (!thread_start(&thread, "router-dns", run_lookups, dns, error)) {
        stop_awaiting(dns);
        dns->holders = 1;
        release(dns);
        return NULL;
    }
    pthread_detach(thread);
    return dns;
}

void router_dns_stop(struct router_dns *dns)
{
    if (!dns)
        return;
    pthread_mutex_lock(&dns->mutex);
    futex_signal(&dns->stopped);
    stop_awaiting(dns);
    router_fleet_set(dns->shared->fleet, dns->source, &(struct option_list){0});
    pthread_mutex_unlock(&dns->mutex);
    release(dns);
}
