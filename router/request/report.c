#include "router/request/report.h"

#include <inttypes.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/http/reply.h"
#include "router/dispatch/summary.h"
#include "router/shared.h"

static struct router_shared *shared_of(void *context)
{
    struct router_thread *thread = context;
    return thread->shared;
}

static const char *state_of(struct router_shared *shared)
{
    if (shared->draining)
        return "draining";
    return router_fleet_routable_count(shared->fleet) > 0 ? "ready" : "unready";
}

void router_report_live(void *context, struct http_exchange *exchange)
{
    (void)context;
    http_reply_json(exchange, 200, STR("{\"live\":true}"));
}

void router_report_ready(void *context, struct http_exchange *exchange)
{
    struct router_shared *shared = shared_of(context);
    const char *state = state_of(shared);
    bool queues =
        shared->tuning.ready_without_workers && !shared->draining && shared->unlisted_services == 0;
    struct buffer body = {0};
    buffer_format(&body, "{\"state\":\"%s\"}", state);
    http_reply_json(exchange, queues || strcmp(state, "ready") == 0 ? 200 : 503, buffer_str(&body));
    buffer_free(&body);
}

static void write_workers(struct buffer *out, const struct router_snapshot *set, int64_t warm_up_ms)
{
    int64_t now_ms = clock_now_ms();
    int64_t oldest_age_ms = 0;
    for (size_t i = 0; i < set->count; i++) {
        int64_t age_ms = set->workers[i]->routable ? now_ms - set->workers[i]->joined_ms : 0;
        oldest_age_ms = MAX_OF(oldest_age_ms, age_ms);
    }
    for (size_t i = 0; i < set->count; i++) {
        int64_t age_ms = now_ms - set->workers[i]->joined_ms;
        buffer_append(out, i > 0 ? STR(",") : STR(""));
        router_worker_write(out, set->workers[i],
                            router_policy_warmth(age_ms, oldest_age_ms, warm_up_ms));
    }
}

void router_report_status(void *context, struct http_exchange *exchange)
{
    struct router_shared *shared = shared_of(context);
    struct buffer body = {0};
    buffer_format(&body,
                  "{\"state\":\"%s\",\"pid\":%d,\"version\":\"%s\",\"queued\":%zu,"
                  "\"in_flight\":%zu,\"workers\":[",
                  state_of(shared), (int)getpid(), LOCKSTEP_VERSION,
                  router_queue_length(shared->queue), router_queue_in_flight(shared->queue));
    struct router_snapshot *set = NULL;
    router_fleet_view(shared->fleet, &set);
    write_workers(&body, set, shared->tuning.warm_up_ms);
    buffer_append(&body, STR("],\"waiting\":"));
    router_summary_write(&body, shared->queue, &set->pools);
    router_snapshot_release(set);
    const struct router_stats *stats = &shared->stats;
    buffer_format(&body,
                  ",\"moves\":{\"slow\":%" PRIu64 ",\"queued\":%" PRIu64
                  "},\"queue_timeouts\":%" PRIu64 "}",
                  (uint64_t)stats->slow_moves, (uint64_t)stats->queued_moves,
                  (uint64_t)stats->queue_timeouts);
    http_reply_json(exchange, 200, buffer_str(&body));
    buffer_free(&body);
}

static void write_barred(struct buffer *out, const struct router_snapshot *set)
{
    static const char *const states[] = {"outvoted", "flapping"};
    const char *name = "lockstep_router_workers_barred";
    metrics_family(out, name, "gauge",
                   "Workers that get no requests, by the router's own verdict.");
    for (size_t state = 0; state < COUNT_OF(states); state++) {
        size_t count = 0;
        for (size_t i = 0; i < set->count; i++)
            count += str_is(str_from(set->workers[i]->barred_state), states[state]);
        metrics_sample(out, name, LABELS("state", states[state]), (double)count);
    }
}

static void write_worker_counts(struct buffer *out, struct router_fleet *fleet)
{
    struct router_snapshot *set = NULL;
    router_fleet_view(fleet, &set);
    size_t routable = router_snapshot_routable_count(set);
    const char *name = "lockstep_router_workers";
    metrics_family(out, name, "gauge", "Known workers, by whether requests are sent to them.");
    metrics_sample(out, name, LABELS("routable", "true"), (double)routable);
    metrics_sample(out, name, LABELS("routable", "false"), (double)(set->count - routable));
    size_t suspected = 0;
    size_t penalised = 0;
    for (size_t i = 0; i < set->count; i++) {
        suspected += set->workers[i]->suspected;
        penalised += set->workers[i]->penalty.is_running;
    }
    metrics_gauge(out, "lockstep_router_workers_penalised",
                  "Workers that have lost their share of requests for failing them.", NULL,
                  (double)penalised);
    metrics_gauge(out, "lockstep_router_workers_suspected",
                  "Workers of other engines that seem to have stopped generating.", NULL,
                  (double)suspected);
    write_barred(out, set);
    name = "lockstep_router_worker_slowdown";
    metrics_family(out, name, "gauge",
                   "How many times as long as it should a slow worker's work takes.");
    /* Sound workers share a sample, so the series do not grow with the fleet. */
    metrics_sample(out, name, LABELS("worker", "sound"), 1);
    for (size_t i = 0; i < set->count; i++) {
        double slowdown = set->workers[i]->slowdown;
        if (slowdown > 1)
            metrics_sample(out, name, LABELS("worker", set->workers[i]->url), slowdown);
    }
    router_snapshot_release(set);
}

void router_report_metrics(void *context, struct http_exchange *exchange)
{
    struct router_shared *shared = shared_of(context);
    struct buffer body = {0};
    metrics_gauge(&body, "lockstep_router_requests_in_flight", "Requests that are on a worker.",
                  NULL, (double)router_queue_in_flight(shared->queue));
    metrics_gauge(&body, "lockstep_router_requests_queued",
                  "Requests that wait in the router for a worker, resumes included.", NULL,
                  (double)router_queue_length(shared->queue));
    write_worker_counts(&body, shared->fleet);
    router_stats_write(&body, &shared->stats);
    metrics_process(&body);
    http_respond(exchange, 200, METRICS_CONTENT_TYPE, buffer_str(&body));
    buffer_free(&body);
}
