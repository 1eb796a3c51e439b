/* What all of a router's threads share, and what each serving thread has to itself. */
#pragma once

#include "common/http/server.h"
#include "common/wire/poison.h"
#include "router/attempt/search_limit.h"
#include "router/dispatch/budget.h"
#include "router/dispatch/queue.h"
#include "router/engines/likeness.h"
#include "router/stats.h"

struct router_shared {
    struct router_tuning tuning;
    const char *worker_api_key;
    bool starts_own_workers;
    bool hides_openapi;
    bool has_several_keys;          /* for its clients */
    struct buffer worker_authority; /* in PEM; empty for the system's */
    struct router_budget budget;
    struct router_search_limit search_limit;
    struct router_fleet *fleet;
    struct router_queue *queue;
    struct poison_list *poison;
    struct foreign_kinds kinds; /* the monitor's own */
    struct router_stats stats;
    bool has_seed;
    uint64_t seed;
    _Atomic uint64_t seeds_drawn;
    _Atomic size_t job_count;
    _Atomic bool draining;
    _Atomic uint32_t unlisted_services; /* of which the API server has not yet told */
    _Atomic uint32_t unresolved_names;  /* for which no name server has yet answered */
    /*
     * 0 until a drain. Clients' pooled connections outlive a load balancer's entry, so requests are
     * still admitted for the first half of it, which leaves them the second to finish in.
     */
    _Atomic int64_t admits_until_ms;
};

/* One serving thread. A request stays in the thread that accepted its connection. */
struct router_thread {
    struct router_shared *shared;
    struct loop *loop;
    struct http_client *client;
    struct router_dispatcher *dispatcher;
    struct list jobs;
    bool closed;
};
