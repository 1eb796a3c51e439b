#include "router/tuning.h"

#define SLOWEST_PREFILL_RATE (4 * (int64_t)KIB)

static int64_t at_least_two_polls(int64_t timeout_ms)
{
    return MAX_OF(timeout_ms, ROUTER_MIN_STALL_TIMEOUT_MS);
}

void router_tuning_set(struct router_tuning *tuning, const struct router_settings *settings)
{
    tuning->policy = settings->policy;
    tuning->ready_without_workers = settings->ready_without_workers;
    tuning->observe_only = settings->observe_only;
    tuning->continue_streams = settings->continue_streams;
    tuning->warm_up_ms = settings->warm_up_ms;
    tuning->max_worker_requests = settings->max_worker_requests;
    tuning->max_queued_requests = settings->max_queued_requests;
    tuning->queue_timeout_ms = settings->queue_timeout_ms;
    tuning->resume_timeout_ms = settings->resume_timeout_ms;
    tuning->return_timeout_ms = settings->return_timeout_ms;
    tuning->max_attempts = settings->max_attempts;
    tuning->retry_budget = settings->retry_budget;
    tuning->stall_timeout_ms = at_least_two_polls(settings->stall_timeout_ms);
    tuning->foreign_stall_timeout_ms = at_least_two_polls(settings->foreign_stall_timeout_ms);
    tuning->foreign_abort_timeout_ms = at_least_two_polls(settings->foreign_abort_timeout_ms);
    tuning->foreign_request_timeout_ms = at_least_two_polls(settings->foreign_request_timeout_ms);
    tuning->foreign_prefill_rate = settings->foreign_prefill_rate;
}

struct foreign_limits router_tuning_foreign(const struct router_tuning *tuning)
{
    int64_t rate = tuning->foreign_prefill_rate;
    return (struct foreign_limits){
        .stall_ms = tuning->foreign_stall_timeout_ms,
        .abort_ms = tuning->foreign_abort_timeout_ms,
        .prefill_bytes_per_s = rate > 0 ? rate : SLOWEST_PREFILL_RATE,
        .measures_prefill = rate == 0,
        .observe_only = tuning->observe_only,
    };
}
