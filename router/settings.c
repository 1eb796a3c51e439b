#include "router/settings.h"

#define FIELD(name) offsetof(struct router_settings, name)
#define DAY_MS (24.0 * 3600 * 1000)

static const char *const policies[] = {
    [ROUTER_LEAST_LOAD] = "least-load",
    [ROUTER_ROUND_ROBIN] = "round-robin",
    [ROUTER_CACHE_AWARE] = "cache-aware",
    NULL,
};

const struct option_spec router_settings_specs[] = {
    {
        .name = "policy",
        .kind = OPTION_CHOICE,
        .offset = FIELD(policy),
        .fallback = "cache-aware",
        .choices = policies,
        .help = "How to choose a worker for a request",
    },
    {
        .name = "router-threads",
        .kind = OPTION_INTEGER,
        .offset = FIELD(thread_count),
        .minimum = 1,
        .maximum = 256,
        .value_name = "N",
        .help = "Event loops in the router (default: one for each core, up to 8)",
    },
    {
        .name = "warm-up",
        .kind = OPTION_DURATION,
        .offset = FIELD(warm_up_ms),
        .fallback = "30s",
        .minimum = 0,
        .maximum = DAY_MS,
        .help = "How long a new worker takes to grow to its full share of requests",
    },
    {
        .name = "max-worker-requests",
        .kind = OPTION_INTEGER,
        .offset = FIELD(max_worker_requests),
        .minimum = 0,
        .maximum = 1000000,
        .value_name = "N",
        .help = "The most requests that this router has on one worker (default: as many as it has "
                "room for)",
    },
    {
        .name = "max-queued-requests",
        .kind = OPTION_INTEGER,
        .offset = FIELD(max_queued_requests),
        .fallback = "1024",
        .minimum = 0,
        .maximum = 1000000,
        .value_name = "N",
        .help = "New requests that may wait in the router for a worker; more get a 429",
    },
    {
        .name = "queue-timeout",
        .kind = OPTION_DURATION,
        .offset = FIELD(queue_timeout_ms),
        .fallback = "60s",
        .minimum = 1,
        .maximum = DAY_MS,
        .help = "How long a new request may wait for a worker, or in a worker's queue",
    },
    {
        .name = "resume-timeout",
        .kind = OPTION_DURATION,
        .offset = FIELD(resume_timeout_ms),
        .fallback = "10m",
        .minimum = 1,
        .maximum = DAY_MS,
        .help = "How long a request that lost its worker may wait for another",
    },
    {
        .name = "return-timeout",
        .kind = OPTION_DURATION,
        .offset = FIELD(return_timeout_ms),
        .fallback = "10s",
        .minimum = 1,
        .maximum = DAY_MS,
        .help = "How long a stream waits for a worker that shows no sign of starting, once "
                "other weights or another model have taken its worker's place",
    },
    {
        .name = "max-attempts",
        .kind = OPTION_INTEGER,
        .offset = FIELD(max_attempts),
        .fallback = "10",
        .minimum = 1,
        .maximum = 1000,
        .value_name = "N",
        .help = "Attempts in a row that may fail with no new token before a request is given up",
    },
    {
        .name = "retry-budget",
        .kind = OPTION_NUMBER,
        .offset = FIELD(retry_budget),
        .fallback = "0.2",
        .minimum = 0,
        .maximum = 10,
        .value_name = "FRACTION",
        .help = "Retries after a worker's error, as a fraction of requests",
    },
    {0},
};

const struct option_spec router_discovery_specs[] = {
    {
        .name = "worker",
        .kind = OPTION_LIST,
        .offset = FIELD(workers),
        .takes_several = true,
        .value_name = "URL",
        .help = "A worker, such as http://10.0.0.7:8000",
    },
    {
        .name = "worker-dns",
        .kind = OPTION_LIST,
        .offset = FIELD(worker_names),
        .value_name = "NAME:PORT",
        .help = "A name whose every address is a worker; it is looked up every 2 s",
    },
    {
        .name = "service",
        .kind = OPTION_LIST,
        .offset = FIELD(services),
        .value_name = "NAMESPACE/NAME[:PORT]",
        .help = "A Kubernetes Service whose every pod is a worker. PORT is a port's name or the "
                "pods' number for it (default: the one named http, or else the first)",
    },
    {
        .name = "ready-without-workers",
        .kind = OPTION_SWITCH,
        .offset = FIELD(ready_without_workers),
        .help = "Pass /readyz while no worker is ready, so that requests come and wait for one",
    },
    {
        .name = "worker-api-key",
        .kind = OPTION_TEXT,
        .offset = FIELD(worker_api_key),
        .variable = "LOCKSTEP_WORKER_API_KEY",
        .value_name = "KEY",
        .help = "The key that the workers ask for (default: that of --api-key)",
    },
    {
        .name = "worker-ca-file",
        .kind = OPTION_TEXT,
        .offset = FIELD(worker_ca_file),
        .value_name = "FILE",
        .help = "The authority of https workers' certificates, in PEM (default: the system's)",
    },
    {
        .name = "stall-timeout",
        .kind = OPTION_DURATION,
        .offset = FIELD(stall_timeout_ms),
        .fallback = "2s",
        .minimum = ROUTER_MIN_STALL_TIMEOUT_MS,
        .maximum = DAY_MS,
        .help =
            "How long a worker may send nothing, not even a heartbeat, before its requests move",
    },
    {0},
};

const struct option_spec router_foreign_specs[] = {
    {
        .name = "foreign-stall-timeout",
        .kind = OPTION_DURATION,
        .offset = FIELD(foreign_stall_timeout_ms),
        .fallback = "10s",
        .minimum = ROUTER_MIN_STALL_TIMEOUT_MS,
        .maximum = DAY_MS,
        .help = "How long such a worker may have work and generate nothing before it is suspected",
    },
    {
        .name = "foreign-abort-timeout",
        .kind = OPTION_DURATION,
        .offset = FIELD(foreign_abort_timeout_ms),
        .fallback = "60s",
        .minimum = ROUTER_MIN_STALL_TIMEOUT_MS,
        .maximum = DAY_MS,
        .help = "The same, before the requests that cannot move end with an error",
    },
    {
        .name = "foreign-prefill-rate",
        .kind = OPTION_SIZE,
        .offset = FIELD(foreign_prefill_rate),
        .minimum = 1,
        .maximum = 1e12,
        .help = "Both timeouts grow by a second for so many bytes of prompts that it may be "
                "prefilling. Without it: 4KiB, or more for an engine that proves faster",
    },
    {
        .name = "foreign-request-timeout",
        .kind = OPTION_DURATION,
        .offset = FIELD(foreign_request_timeout_ms),
        .fallback = "30m",
        .minimum = ROUTER_MIN_STALL_TIMEOUT_MS,
        .maximum = DAY_MS,
        .help = "How long one request may get nothing, even while others do",
    },
    {
        .name = "continue-streams",
        .kind = OPTION_SWITCH,
        .offset = FIELD(continue_streams),
        .fallback = "true",
        .help = "Continue a lost stream on another worker; this adds to requests' bodies",
    },
    {
        .name = "observe-only",
        .kind = OPTION_SWITCH,
        .offset = FIELD(observe_only),
        .help = "Report suspected workers, but leave their traffic and requests alone",
    },
    {0},
};
