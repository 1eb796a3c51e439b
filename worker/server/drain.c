#include "worker/server/drain.h"

#include <sys/epoll.h>

#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/process.h"
#include "worker/server/job.h"

#define CHECK_MS 20
#define CLAIM_GRACE_MS 5000

static void check(void *context)
{
    struct worker *worker = context;
    struct drain *drain = &worker->drain;
    bool is_busy = !list_is_empty(&worker->jobs) || worker->query_count > 0 ||
                   clock_now_ms() < drain->awaits_claim_until_ms;
    if (is_busy && clock_now_ms() < drain->deadline_ms) {
        loop_timer_start(worker->loop, &drain->timer, CHECK_MS);
        return;
    }
    if (!list_is_empty(&worker->jobs))
        log_warning("the drain is over; letting go of the requests that remain");
    job_hand_back_all(worker, WIRE_DRAINED, "the worker is shutting down");
    worker->stopping = true;
    http_server_stop(worker->server);
}

static void on_signal(void *context, uint32_t events)
{
    (void)events;
    struct worker *worker = context;
    struct drain *drain = &worker->drain;
    if (process_take_stop_signal(drain->signal_fd) == 0 || worker->stopping)
        return;
    bool is_second = drain_has_begun(drain);
    if (!is_second && worker->load > 0) {
        struct scheduler_counts counts = engine_counts(worker->engine);
        log_info("draining, with %u sequences to finish", counts.running + counts.waiting);
    }
    drain->deadline_ms = clock_now_ms() + (is_second ? 0 : worker->settings->http.drain_timeout_ms);
    http_server_drain(worker->server);
    check(worker);
}

bool drain_watch(struct worker *worker, int signal_fd, struct error *error)
{
    struct drain *drain = &worker->drain;
    drain->signal_fd = signal_fd;
    drain->timer = (struct loop_timer){check, .context = worker};
    drain->signals = (struct loop_watch){on_signal, .context = worker};
    return loop_watch_start(worker->loop, &drain->signals, signal_fd, EPOLLIN) ||
           error_set_errno(error, "cannot watch for signals");
}

void drain_await_claim(struct drain *drain)
{
    drain->awaits_claim_until_ms = clock_now_ms() + CLAIM_GRACE_MS;
}
