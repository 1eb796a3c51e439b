#include "router/fleet/suspicion/guard.h"

#include <stdio.h>
#include <stdlib.h>

#include "common/base/memory.h"
#include "router/fleet/peers/sampler.h"
#include "router/fleet/suspicion/canary.h"
#include "router/fleet/suspicion/survey.h"
#include "router/fleet/suspicion/wedges.h"

struct foreign_guard {
    const struct router_link *link;
    struct foreign_survey survey;
    struct foreign_canary canary;
    struct foreign_watch watch;
    struct foreign_gathering gathering;
    struct foreign_wedges wedges;
    bool is_lost;
    const char *engine; /* NULL until it has been ready */
    struct error suspicion;
    struct peer_sampler sampler;
    struct peer_slowness slowness;
    uint64_t timed_model; /* that those two are of */
};

struct foreign_guard *foreign_guard_create(const struct router_link *link)
{
    struct foreign_guard *guard = memory_alloc(1, sizeof(*guard));
    guard->link = guard->survey.link = guard->canary.link = link;
    return guard;
}

void foreign_guard_destroy(struct foreign_guard *guard)
{
    if (!guard)
        return;
    struct router_worker *worker = guard->link->worker;
    worker->suspected = worker->avoided = false;
    worker->traffic.evidence.stuck = worker->traffic.evidence.abandoned = false;
    foreign_survey_stop(&guard->survey);
    foreign_canary_stop(&guard->canary);
    free(guard);
}

bool foreign_guard_is_lost(const struct foreign_guard *guard)
{
    return guard->is_lost;
}

void foreign_guard_resume(struct foreign_guard *guard)
{
    guard->is_lost = false;
}

struct peer_slowness *foreign_guard_slowness(struct foreign_guard *guard)
{
    return &guard->slowness;
}

static struct foreign_signs gather_signs(struct foreign_guard *guard, bool is_late)
{
    const struct foreign_survey *survey = &guard->survey;
    struct foreign_signs signs = foreign_traffic_take(&guard->link->worker->traffic);
    signs.reachable = survey->reachable;
    signs.gauges = survey->gauges.engine ? &survey->gauges : NULL;
    signs.gauges_ms = survey->gauges_ms;
    signs.canary = foreign_canary_take(&guard->canary);
    signs.canary_ms = foreign_canary_take_time(&guard->canary);
    signs.is_late = is_late;
    return signs;
}

static void record_suspicion(struct foreign_guard *guard)
{
    const struct foreign_watch *watch = &guard->watch;
    if (watch->stuck)
        error_set(&guard->suspicion, "it generated nothing for %.1f s while it had work",
                  (double)watch->stall.quiet_ms / 1000);
    else
        error_set(&guard->suspicion, "its requests for one token fail: %s",
                  guard->canary.failure.message);
    const char *reason = watch->stuck ? "engine_stalled" : "canary_failed";
    router_worker_add_incident(
        guard->link->worker,
        &(struct router_incident){reason, guard->suspicion.message, .rank = PEER_NO_RANK});
    guard->link->shared->stats.suspicions++;
}

/* A model that only this worker has loses nothing by a penalty. */
static bool can_bear_penalty(const struct router_pool *pool, const struct router_worker *worker)
{
    return !router_pool_has_other(pool, worker) || router_pool_can_spare(pool, worker);
}

static void take_wedges(struct foreign_guard *guard, const struct router_snapshot *set,
                        const struct foreign_limits *limits, uint32_t count, int64_t now_ms)
{
    struct router_worker *worker = guard->link->worker;
    struct router_stats *stats = &guard->link->shared->stats;
    bool can_spare = count > 0 && !limits->observe_only &&
                     router_pool_has_other(router_pools_find(&set->pools, 0), worker) &&
                     router_pools_all_of(&set->pools, worker, can_bear_penalty);
    struct foreign_reproach reproach = foreign_wedges_step(
        &guard->wedges, limits, count, worker->penalty.is_running, can_spare, now_ms);
    stats->wedged_requests += count;
    if (reproach.reported_count > 0) {
        struct error text;
        error_set(&text, "it sent nothing for %u request%s while it served others",
                  (unsigned)reproach.reported_count, reproach.reported_count > 1 ? "s" : "");
        router_worker_add_incident(
            worker,
            &(struct router_incident){"requests_wedged", text.message, .rank = PEER_NO_RANK});
    }
    if (reproach.penalty_ms > 0) {
        router_worker_penalise(worker, ROUTER_FAULT_WEDGES, reproach.penalty_ms);
        stats->penalties++;
    }
}

static void time_steps(struct foreign_guard *guard, const struct foreign_limits *limits,
                       const struct foreign_signs *signs, int64_t now_ms)
{
    /* What comes back at this address may run on other hardware, or with other settings. */
    uint64_t model = guard->is_lost ? 0 : router_worker_first_model(guard->link->worker) | 1;
    if (model != guard->timed_model)
        guard->slowness = (struct peer_slowness){0};
    guard->timed_model = model;

    bool can_time = !guard->watch.suspected && foreign_canary_can_time(&guard->canary);
    if (peer_sampler_step(&guard->sampler, &guard->slowness, limits, signs, can_time, now_ms))
        foreign_canary_send_timed(&guard->canary,
                                  guard->slowness.factor > 0 ? guard->slowness.rank : PEER_NO_RANK);
}

static void add_text(json_object *object, const char *key, const char *text)
{
    json_object_object_add(object, key, text ? json_object_new_string(text) : NULL);
}

/* In the shape of a Lockstep worker's. */
static json_object *make_status(const struct foreign_guard *guard, const char *state)
{
    const struct foreign_gauges *gauges = &guard->survey.gauges;
    json_object *load = json_object_new_object();
    if (gauges->engine) {
        json_object_object_add(load, "running", json_object_new_int((int)gauges->running));
        json_object_object_add(load, "waiting", json_object_new_int((int)gauges->waiting));
    }
    if (gauges->engine && gauges->kv_usage >= 0)
        json_object_object_add(load, "kv_usage", json_object_new_double(gauges->kv_usage));

    json_object *status = json_object_new_object();
    add_text(status, "state", state);
    add_text(status, "model", guard->survey.model);
    foreign_survey_describe(&guard->survey, status);
    json_object_object_add(status, "load", load);
    json_object_object_add(status, "incidents", json_object_new_array());
    return status;
}

static void publish(struct foreign_guard *guard, bool is_ejected)
{
    const struct foreign_survey *survey = &guard->survey;
    struct router_health report = survey->report;
    if (survey->engine)
        guard->engine = survey->engine;
    else if (report.ready && !guard->engine)
        guard->engine = "other";
    if (report.ready && guard->watch.suspected) {
        const char *excuse = is_ejected ? ""
                             : guard->link->shared->tuning.observe_only
                                 ? "; it keeps its traffic because of --observe-only"
                                 : "; it keeps the traffic that no other worker could take";
        snprintf(report.state, sizeof(report.state), "suspected");
        error_set(&report.detail, "%s%s", guard->suspicion.message, excuse);
        report.ready = !is_ejected;
    }
    report.engine = guard->engine;
    report.status = guard->engine ? make_status(guard, report.state) : NULL;
    router_worker_end_probe(guard->link->worker, survey->report_start, &report);
}

void foreign_guard_tick(struct foreign_guard *guard, const struct router_snapshot *set,
                        bool is_late, int64_t now_ms)
{
    struct router_worker *worker = guard->link->worker;
    struct foreign_watch *watch = &guard->watch;
    struct foreign_limits limits = router_tuning_foreign(&guard->link->shared->tuning);
    struct foreign_signs signs = gather_signs(guard, is_late);
    bool was_suspected = watch->suspected;
    if (foreign_watch_step(watch, &limits, &signs, now_ms))
        foreign_canary_send(&guard->canary, guard->survey.model);
    if (watch->suspected && !was_suspected)
        record_suspicion(guard);
    take_wedges(guard, set, &limits, signs.wedged_count, now_ms);
    time_steps(guard, &limits, &signs, now_ms);

    bool acts = !limits.observe_only;
    bool is_ejected =
        watch->suspected && acts && router_pools_all_of(&set->pools, worker, router_pool_has_other);
    worker->avoided = watch->suspected && acts;
    worker->suspected = watch->suspected;
    if (guard->survey.report.state[0] != '\0')
        publish(guard, is_ejected);
    /* Last, so that a request which moves does not come straight back. */
    foreign_evidence_gather(&worker->traffic.evidence, &guard->gathering, watch, &limits, &signs,
                            now_ms);

    if (guard->survey.is_lost) {
        guard->is_lost = true;
        foreign_survey_stop(&guard->survey);
    } else if (!guard->is_lost) {
        foreign_survey_tick(&guard->survey, now_ms);
    }
}
