#pragma once

#include "common/kube/config.h"
#include "common/options/options.h"
#include "router/dispatch/policy.h"

/* All three tables point into this. */
struct router_settings {
    /* router_settings_specs */
    enum router_policy policy;
    int64_t thread_count; /* 0 is one for each core */
    int64_t warm_up_ms;
    int64_t max_worker_requests; /* 0 is no limit */
    int64_t max_queued_requests;
    int64_t queue_timeout_ms;
    int64_t resume_timeout_ms;
    int64_t return_timeout_ms;
    int64_t max_attempts;
    double retry_budget;

    /* router_discovery_specs. A program that starts its own workers fills these in itself. */
    struct option_list workers;      /* --worker */
    struct option_list worker_names; /* --worker-dns */
    struct option_list services;
    bool starts_own_workers; /* so one that has never answered is still starting */
    bool has_seed;           /* from which it draws requests' seeds, in their order */
    int64_t seed;
    bool ready_without_workers;
    char *worker_api_key; /* NULL means the router's own key */
    char *worker_ca_file;
    int64_t stall_timeout_ms;

    /* router_foreign_specs. With only Lockstep workers, they may be left zero. */
    int64_t foreign_stall_timeout_ms;
    int64_t foreign_abort_timeout_ms;
    int64_t foreign_request_timeout_ms;
    int64_t foreign_prefill_rate; /* bytes a second; 0 if not given */
    bool observe_only;
    bool continue_streams;

    struct kube_settings kube; /* kube_settings_specs, for --service */
};

extern const struct option_spec router_settings_specs[];
extern const struct option_spec router_discovery_specs[];
extern const struct option_spec router_foreign_specs[];

/* The least stall timeouts that two heartbeats, or polls, fit in. A shorter one is raised to it. */
#define ROUTER_MIN_STALL_TIMEOUT_MS 500
