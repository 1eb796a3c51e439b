#pragma once

#include "common/base/log.h"
#include "common/kube/config.h"

struct operator_settings {
    char *instance;  /* --instance, lockstep */
    char *namespace; /* --namespace; NULL means the one that the credentials name */

    char *image;                     /* --image */
    char *cuda_image;                /* --cuda-image; NULL or empty if there is none */
    int pull_policy;                 /* --image-pull-policy: an index in operator_pull_policies */
    struct option_list pull_secrets; /* --image-pull-secret */

    int64_t lease_duration_ms;   /* --lease-duration, 15s */
    int64_t adopt_after_ms;      /* --adopt-after, 5m */
    int64_t replace_interval_ms; /* --replace-interval, 5m */
    int64_t replace_after_ms;    /* --replace-after, 1m */
    int64_t avoid_node_ms;       /* --avoid-node-for, 30m */
    int64_t stuck_after_ms;      /* --stuck-after, 20m */
    int64_t poll_interval_ms;    /* --poll-interval, 2s */

    char *host;                 /* --host */
    int64_t port;               /* --port */
    enum log_format log_format; /* --log-format, text */
    struct kube_settings kube;
};

extern const struct option_spec operator_settings_specs[];
extern const char *const operator_pull_policies[];

bool operator_settings_check(const struct operator_settings *settings, struct error *error);
