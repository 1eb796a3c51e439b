/* The routers' verdicts on workers, the fleet's capacity, and its return to rest. */
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "common/base/log.h"
#include "world.h"

void judge_fail(const char *format, ...)
{
    char text[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    log_error("BROKEN: %s", text);
    if (world.broken_promise.message[0] == '\0')
        error_set(&world.broken_promise, "at %.3f s, %s", (double)world.now_ms / 1000, text);
}

static struct router_worker *record_of(size_t router, const struct worker *worker)
{
    return router_dispatcher_view(world.routers[router]->thread.dispatcher)
        ->workers[worker->number];
}

static bool serves(const struct worker *worker)
{
    return is_ready(worker) && !has_fault(worker, FAULT_FREEZE);
}

/* Such a worker is kept idle on purpose, and judge_standing() asks whether with reason. */
static bool is_barred(const struct worker *worker)
{
    for (size_t router = 0; router < world.scenario.router_count; router++)
        if (record_of(router, worker)->barred_state)
            return true;
    return false;
}

static bool has_ever_had(const struct worker *worker, uint32_t kinds)
{
    for (enum fault_kind kind = 0; kind < FAULT_KIND_COUNT; kind++)
        if ((kinds & FAULT_BIT(kind)) && worker->faults[kind].worker)
            return true;
    return false;
}

static void judge_standing(struct worker *worker, struct router_worker *record)
{
    const uint32_t slowing = FAULT_BIT(FAULT_THROTTLE) | FAULT_BIT(FAULT_CRAWL) |
                             FAULT_BIT(FAULT_START_SLOW) | FAULT_BIT(FAULT_STOP) |
                             FAULT_BIT(FAULT_HANG);
    const uint32_t corrupting = FAULT_BIT(FAULT_MISCOMPUTE) | FAULT_BIT(FAULT_START_WRONG);
    const char *state = record->barred_state;
    if (record->slowdown > 1 && !has_ever_had(worker, slowing))
        judge_fail("a router takes worker %u for %.1f times slower than it is", worker->number,
                   (double)record->slowdown);
    if (state && strcmp(state, "outvoted") == 0 && !has_ever_had(worker, corrupting))
        judge_fail("worker %u is outvoted, and is right", worker->number);
    if (state && strcmp(state, "flapping") == 0 && worker->absence_count < 2)
        judge_fail("worker %u is said to flap, after one absence at most", worker->number);
    if (worker->dossier.named_slow_ms > NEWS_MS && record->routable && record->slowdown <= 1 &&
        world.sound_ms > NEWS_MS)
        judge_fail("a router takes no notice that worker %u is slow", worker->number);
    if (worker->dossier.outnumbered_ms > NEWS_MS && record->routable)
        judge_fail("worker %u has been wrong from its start, and is not outvoted", worker->number);
}

/* Whether its answer is wrong, and a clear majority of its class could say so. */
static bool is_outnumbered(const struct worker *worker)
{
    if (!worker->dossier.started_wrong || worker->hardware->on_gpu || !is_ready(worker))
        return false;
    uint32_t count = 0, other_count = 0;
    for (uint32_t i = 0; i < world.scenario.worker_count; i++) {
        const struct worker *peer = &world.workers[i];
        count += peer->hardware == worker->hardware;
        other_count += peer->hardware == worker->hardware && serves(peer) &&
                       !peer->dossier.started_wrong &&
                       peer->group->status.trust.answer != worker->group->status.trust.answer;
    }
    return count >= 3 && 2 * other_count > count;
}

static void count_while(int64_t *duration_ms, bool holds)
{
    *duration_ms = holds ? *duration_ms + JUDGE_INTERVAL_MS : 0;
}

void judge_fleet(void)
{
    bool has_spare = false, has_sound = false, has_steady = false;
    for (uint32_t i = 0; i < world.scenario.worker_count; i++) {
        struct worker *worker = &world.workers[i];
        bool is_slow = slowdown_claimed(worker) > 1;
        bool is_sound = serves(worker) && !is_slow && !faults_has_any(worker);
        has_spare = has_spare || (is_sound && count_sequences(worker) <= BATCH_SEQUENCES / 2 &&
                                  !is_barred(worker));
        has_sound |= is_sound && !has_ever_had(worker, ALL_FAULTS);
        count_while(&worker->dossier.named_slow_ms, is_slow && serves(worker));
        count_while(&worker->dossier.outnumbered_ms, is_outnumbered(worker));
        count_while(&worker->dossier.serving_ms, serves(worker));
        has_steady |= worker->dossier.serving_ms > NEWS_MS && !worker->dossier.started_wrong;
    }
    world.spare_ms += has_spare ? JUDGE_INTERVAL_MS : 0;
    count_while(&world.sound_ms, has_sound);
    for (size_t router = 0; router < world.scenario.router_count; router++) {
        size_t routable_count = 0;
        for (uint32_t i = 0; i < world.scenario.worker_count; i++) {
            judge_standing(&world.workers[i], record_of(router, &world.workers[i]));
            routable_count += record_of(router, &world.workers[i])->routable;
        }
        count_while(&world.routers[router]->outage_ms, has_steady && routable_count == 0);
        if (world.routers[router]->outage_ms > NEWS_MS)
            judge_fail("a router has taken the last capacity out");
    }
}

/* What is not yet as it should be, or NULL. */
static const char *find_unrest(const struct worker *worker, const struct router_worker *record)
{
    if (record->in_flight + record->extra_choices + record->prompt_tokens + record->suspect_count)
        return "a router's counts are not back at zero";
    if (!list_is_empty(&worker->jobs))
        return "a request is left";
    if (!is_ready(worker) || !record->routable)
        return "it is not back in service";
    return slowdown_claimed(worker) > 1 ? "it still calls itself slow" : NULL;
}

bool judge_rest(bool must)
{
    for (size_t i = 0; must && i < world.request_count; i++)
        if (world.requests[i]->exchange)
            judge_fail("request %zu never ends", i);
    if (world.open_count > 0)
        return false;
    for (size_t router = 0; router < world.scenario.router_count; router++) {
        const struct router_shared *shared = &world.routers[router]->shared;
        if (shared->job_count + router_queue_length(shared->queue) +
            router_queue_in_flight(shared->queue))
            judge_fail("a router's queue still counts requests that have ended");
        for (uint32_t i = 0; i < world.scenario.worker_count; i++) {
            const char *unrest =
                find_unrest(&world.workers[i], record_of(router, &world.workers[i]));
            if (unrest && must)
                judge_fail("at worker %u, %s", i, unrest);
            if (unrest)
                return false;
        }
    }
    return true;
}
