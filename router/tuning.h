/* The settings that a reload can change while other threads read them. */
#pragma once

#include <stdatomic.h>

#include "router/fleet/suspicion/timeouts.h"
#include "router/settings.h"

struct router_tuning {
    _Atomic enum router_policy policy;
    _Atomic bool ready_without_workers;
    _Atomic bool observe_only;
    _Atomic bool continue_streams;
    _Atomic int64_t warm_up_ms;
    _Atomic int64_t max_worker_requests;
    _Atomic int64_t max_queued_requests;
    _Atomic int64_t queue_timeout_ms;
    _Atomic int64_t resume_timeout_ms;
    _Atomic int64_t return_timeout_ms;
    _Atomic int64_t max_attempts;
    _Atomic double retry_budget;
    _Atomic int64_t stall_timeout_ms;
    _Atomic int64_t foreign_stall_timeout_ms;
    _Atomic int64_t foreign_abort_timeout_ms;
    _Atomic int64_t foreign_request_timeout_ms;
    _Atomic int64_t foreign_prefill_rate;
};

void router_tuning_set(struct router_tuning *tuning, const struct router_settings *settings);
struct foreign_limits router_tuning_foreign(const struct router_tuning *tuning);
