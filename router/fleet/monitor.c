#include "router/fleet/monitor.h"

#include <stdlib.h>

#include "common/base/clock.h"
#include "common/base/memory.h"
#include "common/base/thread.h"
#include "router/fleet/peers/review.h"
#include "router/fleet/standing.h"
#include "router/fleet/suspicion/guard.h"

#define MAX_STATUS_BYTES MIB
/* Silence ends a probe after one stall timeout. This many end one whose answer trickles. */
#define PROBE_STALL_TIMEOUTS 5
/* In a larger fleet, workers that are well are asked less often. */
#define PROBES_PER_TICK 128
#define LATE_TICK_MS 150

struct router_monitor {
    struct router_shared *shared;
    struct loop *loop;
    struct http_client *client;
    struct router_snapshot *snapshot;
    struct list probes;
    struct peer **peers; /* room for a review */
    size_t peer_capacity;
    bool wants_review;
    uint64_t tick_count;
    int64_t tick_due_ms;
    struct loop_timer tick;
    struct loop_task stop;
    bool stopped;
    pthread_t thread;
};

/* All that follows one worker, while it is in the set or still has requests. */
struct router_probe {
    struct list node;
    struct router_monitor *monitor;
    struct router_link link;
    struct router_standing standing;
    uint64_t listed_tick; /* the last at which it was in the set */
    struct http_call *call;
    struct router_probe_start start;
    bool was_ours;
    struct foreign_guard *guard; /* once it has seemed to be another engine */
};

static void free_probe(struct router_probe *probe)
{
    if (probe->call)
        http_call_cancel(probe->call);
    foreign_guard_destroy(probe->guard);
    router_standing_stop(&probe->standing);
    probe->link.worker->probe = NULL;
    router_worker_release(probe->link.worker);
    list_remove(&probe->node);
    free(probe);
}

static void take_own_status(struct router_probe *probe, const struct router_health *report)
{
    struct router_shared *shared = probe->link.shared;
    foreign_guard_destroy(probe->guard);
    probe->guard = NULL;
    probe->was_ours = true;
    struct router_roster roster = router_roster_from_status(report->status);
    router_fleet_enrol(shared->fleet, probe->link.worker, &roster);
    router_worker_note_load(probe->link.worker, probe->start, report->reading,
                            router_queue_allowed_waiting(shared->queue, report->reading.running));
}

static void on_status(void *context, const struct http_result *result)
{
    struct router_probe *probe = context;
    probe->call = NULL;
    bool is_yet_to_start = probe->link.shared->starts_own_workers && !probe->link.worker->engine &&
                           result->outcome != HTTP_ANSWERED;
    struct router_health report =
        is_yet_to_start ? (struct router_health){.state = "loading"} : router_health_read(result);
    /* One garbled status must not cost a Lockstep worker's streams their resumes. */
    if (report.is_not_ours && !(probe->was_ours && result->status == 200)) {
        json_object_put(report.status);
        report.status = NULL;
        if (!probe->link.worker->is_foreign && probe->link.worker->routable)
            router_worker_end_probe(probe->link.worker, probe->start, &report);
        if (!probe->guard)
            probe->guard = foreign_guard_create(&probe->link);
        foreign_guard_resume(probe->guard);
        return;
    }
    if (probe->link.shared->has_several_keys)
        router_health_require_tenants(&report);
    if (report.engine)
        take_own_status(probe, &report);
    router_worker_end_probe(probe->link.worker, probe->start, &report);
    probe->monitor->wants_review |= router_worker_awaits_vote(probe->link.worker);
}

static void ask_status(struct router_probe *probe)
{
    int64_t timeout_ms = probe->link.shared->tuning.stall_timeout_ms;
    struct http_request request = {
        .timeout_ms = PROBE_STALL_TIMEOUTS * timeout_ms,
        .silence_timeout_ms = timeout_ms,
        .max_held_bytes = MAX_STATUS_BYTES,
        .done = on_status,
        .context = probe,
    };
    probe->start = router_worker_begin_probe(probe->link.worker);
    probe->call = router_link_call(&probe->link, "/status", request);
}

static void follow_set(struct router_monitor *monitor, const struct router_snapshot *set)
{
    for (size_t i = 0; i < set->count; i++) {
        struct router_worker *worker = set->workers[i];
        if (!worker->probe) {
            worker->probe = memory_alloc(1, sizeof(*worker->probe));
            worker->probe->link =
                (struct router_link){monitor->shared, monitor->client, router_worker_hold(worker)};
            worker->probe->monitor = monitor;
            worker->probe->standing.link = &worker->probe->link;
            list_append(&monitor->probes, &worker->probe->node);
        }
        worker->probe->listed_tick = monitor->tick_count;
    }
}

/* Of the workers that were in the set at the last tick. */
static void review(struct router_monitor *monitor)
{
    const struct router_snapshot *set =
        router_fleet_view(monitor->shared->fleet, &monitor->snapshot);
    size_t count = 0;
    LIST_FOR_EACH (node, &monitor->probes) {
        struct router_probe *probe = CONTAINER_OF(node, struct router_probe, node);
        if (probe->listed_tick != monitor->tick_count)
            continue;
        router_standing_gather(&probe->standing, set,
                               probe->guard ? foreign_guard_slowness(probe->guard) : NULL);
        monitor->peers = memory_grow(monitor->peers, &monitor->peer_capacity, count + 1,
                                     sizeof(*monitor->peers));
        monitor->peers[count++] = &probe->standing.peer;
    }
    int64_t now_ms = clock_now_ms();
    peers_review(monitor->peers, count, now_ms);
    for (size_t i = 0; i < count; i++)
        router_standing_act(CONTAINER_OF(monitor->peers[i], struct router_standing, peer), now_ms);
    monitor->wants_review = false;
}

static void on_tick(void *context)
{
    struct router_monitor *monitor = context;
    const struct router_snapshot *set =
        router_fleet_view(monitor->shared->fleet, &monitor->snapshot);
    monitor->tick_count++;
    follow_set(monitor, set);
    uint64_t spacing = 1 + set->count / PROBES_PER_TICK;
    int64_t now_ms = clock_now_ms();
    bool is_late = now_ms - monitor->tick_due_ms > LATE_TICK_MS;
    LIST_FOR_EACH (node, &monitor->probes) {
        struct router_probe *probe = CONTAINER_OF(node, struct router_probe, node);
        struct router_worker *worker = probe->link.worker;
        /* A request may have been given the worker just as it left, and not be counted yet. */
        if (probe->listed_tick + 1 < monitor->tick_count && worker->in_flight == 0) {
            free_probe(probe);
            continue;
        }
        router_worker_end_penalty(worker, now_ms);
        if (probe->guard)
            foreign_guard_tick(probe->guard, set, is_late, now_ms);
        bool is_due = !worker->routable || (monitor->tick_count + worker->id) % spacing == 0;
        if (is_due && !probe->call && (!probe->guard || foreign_guard_is_lost(probe->guard)))
            ask_status(probe);
    }
    review(monitor);
    monitor->tick_due_ms = clock_now_ms() + ROUTER_PROBE_INTERVAL_MS;
    loop_timer_start(monitor->loop, &monitor->tick, ROUTER_PROBE_INTERVAL_MS);
}

static void on_stop(void *context)
{
    struct router_monitor *monitor = context;
    monitor->stopped = true;
}

void router_monitor_settle(struct router_monitor *monitor)
{
    router_fleet_regroup(monitor->shared->fleet);
    if (monitor->wants_review)
        review(monitor);
    router_queue_advance(monitor->shared->queue);
}

static void *run(void *context)
{
    struct router_monitor *monitor = context;
    while (!monitor->stopped) {
        loop_turn(monitor->loop, 10 * ROUTER_PROBE_INTERVAL_MS);
        router_monitor_settle(monitor);
    }
    return NULL;
}

void router_monitor_destroy(struct router_monitor *monitor)
{
    LIST_FOR_EACH (node, &monitor->probes)
        free_probe(CONTAINER_OF(node, struct router_probe, node));
    http_client_destroy(monitor->client);
    router_snapshot_release(monitor->snapshot);
    if (monitor->loop) {
        loop_timer_stop(monitor->loop, &monitor->tick);
        loop_destroy(monitor->loop);
    }
    free(monitor->peers);
    free(monitor);
}

struct router_monitor *router_monitor_create(struct router_shared *shared, struct error *error)
{
    struct router_monitor *monitor = memory_alloc(1, sizeof(*monitor));
    monitor->shared = shared;
    monitor->tick = (struct loop_timer){.run = on_tick, .context = monitor};
    monitor->stop = (struct loop_task){.run = on_stop, .context = monitor};
    list_init(&monitor->probes);
    monitor->loop = loop_create(error);
    monitor->client = monitor->loop ? http_client_create(monitor->loop, error) : NULL;
    if (!monitor->client) {
        router_monitor_destroy(monitor);
        return NULL;
    }
    loop_timer_start(monitor->loop, &monitor->tick, 0);
    return monitor;
}

struct router_monitor *router_monitor_start(struct router_shared *shared, struct error *error)
{
    struct router_monitor *monitor = router_monitor_create(shared, error);
    if (!monitor || thread_start(&monitor->thread, "router-monitor", run, monitor, error))
        return monitor;
    router_monitor_destroy(monitor);
    return NULL;
}

void router_monitor_stop(struct router_monitor *monitor)
{
    if (!monitor)
        return;
    loop_post(monitor->loop, &monitor->stop);
    pthread_join(monitor->thread, NULL);
    router_monitor_destroy(monitor);
}
