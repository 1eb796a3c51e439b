#include "worker/group/group.h"

#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/futex.h"
#include "common/base/log.h"
#include "common/base/memory.h"
#include "common/base/thread.h"
#include "worker/group/shared.h"

#define STARTING_TICK_MS 5

static void set_state(struct group *group, enum group_state state)
{
    pthread_mutex_lock(&group->lock);
    group->status.state = state;
    pthread_mutex_unlock(&group->lock);
    group->config.changed(group->config.context);
}

/* By the present ranks. */
static int64_t served_ms_of(const struct group *group)
{
    return group->ready_since_ms ? clock_now_ms() - group->ready_since_ms : 0;
}

static void observe(struct group *group)
{
    struct observation *seen = group->seen;
    processes_observe(&group->processes, watchdog_wants_activity(&group->watchdog), seen);
    seen->starting = !group->has_loaded;
    seen->has_work =
        atomic_load(&group->work) > 0 || (group->has_loaded && trust_needs_probe(group));
    seen->scheduler_progress = atomic_load(&group->scheduler_progress);

    /* The lock keeps the engine from issuing another step between these reads. */
    pthread_mutex_lock(&group->lock);
    seen->step = group->step;
    seen->shape = group->shape;
    seen->is_crawling = group->status.speed.is_crawling;
    for (uint32_t rank = 0; rank < group->processes.count; rank++)
        observation_read_rank(&group->channel.header->records[rank], seen, &seen->ranks[rank]);
    pthread_mutex_unlock(&group->lock);
}

static void publish_ranks(struct group *group, int64_t now_ms)
{
    pthread_mutex_lock(&group->lock);
    for (uint32_t rank = 0; rank < group->status.rank_count; rank++) {
        const struct progress_record *progress = &group->seen->ranks[rank].progress;
        bool alive = rank < group->processes.count && !group->processes.ranks[rank].exited;
        group->status.ranks[rank] = (struct group_rank_status){
            .pid = alive ? group->processes.ranks[rank].pid : 0,
            .step = progress->step,
            .layer = progress->phase > PHASE_IDLE ? progress->layer : -1,
            .phase = progress->phase,
            .idle_ms = now_ms - group->watchdog.ranks[rank].moved_ms,
            .coverage = alive ? coverage_of(&group->channel.header->records[rank], now_ms)
                              : (struct coverage){0},
        };
    }
    pthread_mutex_unlock(&group->lock);
}

static void log_verdict(const struct verdict *verdict)
{
    struct buffer fields = {0};
    log_field(&fields, "reason", str_from(verdict_reason_name(verdict->reason)));
    if (verdict->rank != VERDICT_NO_RANK)
        log_field_number(&fields, "rank", "%d", verdict->rank);
    log_error_with(verdict->text.message, buffer_str(&fields));
    buffer_free(&fields);
}

/*
 * Under the lock. A request can get a rank killed by its mere arrival, as through the memory that
 * it takes, and so never let its control finish. That counts against it on ranks whose restart is
 * yet to be forgiven, or it would use up all the rest.
 */
static bool may_blame_arrival(const struct group *group, const struct verdict *verdict,
                              int64_t served_ms)
{
    return verdict->is_from_outside && group->status.state == GROUP_READY &&
           group->generations_started > 1 && served_ms < RESTARTS_FORGIVEN_AFTER_MS;
}

/*
 * Under the lock. Whether a failure in the present step can be that of the requests in it.
 *
 * New ranks take requests once a probe has passed, which can be before this thread calls them
 * ready. A probe's failure is the worker's own, unless a suspect's arrival explains it.
 */
static bool may_suspect_step(const struct group *group, bool blames_arrival)
{
    /* A stall that ends in a death is one failure, for the requests in it. */
    if (group->step == 0 || group->status.state == GROUP_STALLED)
        return false;
    return !group->step_is_probe || (blames_arrival && group->company != COMPANY_SHARED);
}

/* The incident and the state that follows from it become visible together. */
static void report(struct group *group, struct verdict verdict, enum group_state state)
{
    struct group_status *status = &group->status;
    int64_t served_ms = served_ms_of(group);
    pthread_mutex_lock(&group->lock);
    bool blames_arrival = may_blame_arrival(group, &verdict, served_ms);
    uint64_t newcomer =
        blames_arrival && clock_now_ms() < group->newcomer_until_ms ? group->newcomer : 0;
    group->newcomer_until_ms = 0;
    verdict.suspects_step &= may_suspect_step(group, blames_arrival);
    group->incident = (struct group_incident){
        .wall_ms = clock_wall_ms(),
        .verdict = verdict,
        .step = group->step,
        .company = newcomer != 0 ? COMPANY_SHARED : group->company,
        .served_ms = served_ms,
        .is_tolerated = verdict.is_from_outside && newcomer == 0 &&
                        group->company >= COMPANY_SUSPECT_BEGUN &&
                        restarts_are_plenty(&group->restarts),
        .newcomer = newcomer,
    };
    group->trust.needs += verdict.reason != VERDICT_RANK_SLOW;
    stopwatch_read(group->stopwatch, &status->speed);
    status->incidents[status->incident_count++ % GROUP_KEPT_INCIDENTS] = group->incident;
    status->incident_totals[verdict.reason][verdict.rank + 1]++;
    status->state = state;
    pthread_mutex_unlock(&group->lock);

    /* A first start that fails ends the worker, whose last line is this verdict. */
    if (state != GROUP_LOADING)
        log_verdict(&verdict);
    group->config.changed(group->config.context);
}

static void publish_weights(struct group *group, uint64_t weights_hash)
{
    pthread_mutex_lock(&group->lock);
    memcpy(group->status.description, group->channel.header->records[0].description,
           sizeof(group->status.description));
    group->status.has_been_ready = true;
    group->status.weights_hash = weights_hash;
    pthread_mutex_unlock(&group->lock);
    group->config.changed(group->config.context);
}

static bool is_admitted(struct group *group)
{
    int fd = group->config.admission_fd;
    eventfd_t count;
    group->is_admitted = group->is_admitted || fd == 0 || eventfd_read(fd, &count) == 0;
    return group->is_admitted;
}

/* From here on the engine may give them steps, of which a probe is the first. */
static void finish_loading(struct group *group)
{
    group->has_loaded = true;
    stopwatch_meet_ranks(group->stopwatch);
    pthread_mutex_lock(&group->lock);
    group->trust.needs++;
    /* Its peers say that the first ranks were wrong. */
    group->baseline.is_known &= !reloads_is_disputed(&group->trust.reloads, clock_now_ms());
    atomic_store(&group->generation, group->generations_started);
    pthread_mutex_unlock(&group->lock);
    struct verdict verdict;
    if (coverage_verdict_on_load(group->channel.header, &group->baseline, &verdict))
        trust_convict(group, &verdict);
    group->config.changed(group->config.context);
}

static bool may_become_ready(struct group *group)
{
    bool is_stalled = group->watchdog.is_out || group->status.speed.is_crawling;
    return group_state(group) != GROUP_READY && group_generation(group) != 0 && !is_stalled &&
           !trust_needs_probe(group) && is_admitted(group);
}

static void become_ready(struct group *group, int64_t now_ms)
{
    if (group->ready_since_ms != 0)
        log_info("progress has returned; serving again without a restart");
    else if (group->generations_started > 1)
        log_info("the restarted ranks are ready");
    if (group->ready_since_ms == 0)
        group->ready_since_ms = now_ms;
    group->has_served = true;
    pthread_mutex_lock(&group->lock);
    reloads_note_ready(&group->trust.reloads, now_ms);
    pthread_mutex_unlock(&group->lock);
    set_state(group, GROUP_READY);
}

/* Of a group whose ranks have failed. One that is not serving yet stays as it is. */
static enum group_state state_after(struct group *group, enum group_state if_serving)
{
    return group->ready_since_ms != 0 ? if_serving : group_state(group);
}

static void publish_speed(struct group *group)
{
    pthread_mutex_lock(&group->lock);
    stopwatch_read(group->stopwatch, &group->status.speed);
    pthread_mutex_unlock(&group->lock);
}

static void watch_speed(struct group *group)
{
    if (!stopwatch_tick(group->stopwatch, &group->processes, &group->watchdog, group->seen))
        return;
    /* Slowness must not end the worker, so a crawl is a stall only while a restart can follow. */
    bool may_stall = group->restarts.used < group->restarts.budget;
    while (group_state(group) == GROUP_READY || group->seen->is_crawling) {
        struct speed_finding finding = stopwatch_next_finding(group->stopwatch, may_stall);
        if (finding.kind == SPEED_NOTHING)
            break;
        if (finding.kind == SPEED_WELL) {
            log_info("rank %u is no longer slow", finding.rank);
            continue;
        }
        struct verdict verdict;
        verdict_on_speed(group->seen, finding, &verdict);
        report(group, verdict, finding.kind == SPEED_CRAWLS ? GROUP_STALLED : GROUP_READY);
    }
    publish_speed(group);
    if (group_wants_work(group))
        group->config.changed(group->config.context);
}

/* Returns false when this set of ranks has to go. */
static bool tick(struct group *group)
{
    const struct observation *seen = group->seen;
    int64_t now_ms = clock_now_ms();
    observe(group);
    enum watchdog_call call = watchdog_tick(&group->watchdog, seen, now_ms);
    publish_ranks(group, now_ms);
    restarts_note_service(&group->restarts, served_ms_of(group));

    struct verdict verdict;
    const uint64_t *expected = group->status.has_been_ready ? &group->status.weights_hash : NULL;
    uint64_t weights_hash = 0;
    if (verdict_on_weights(seen, expected, &weights_hash, &verdict) ||
        verdict_on_death(seen, &verdict) || verdict_on_collectives(seen, &verdict)) {
        report(group, verdict, state_after(group, GROUP_RESTARTING));
        return false;
    }
    if (!seen->starting && coverage_verdict(group->channel.header, &verdict)) {
        const struct rank_record *record = &group->channel.header->records[verdict.rank];
        trust_convict_weights(group, &verdict, atomic_load(&record->rehash.checked_ns) / NS_PER_MS);
    } else if (seen->starting && observation_all_done(seen)) {
        if (!expected)
            publish_weights(group, weights_hash);
        finish_loading(group);
    } else if (call == WATCHDOG_STALLED) {
        verdict_on_stall(&group->watchdog, seen, &verdict);
        report(group, verdict, state_after(group, GROUP_STALLED));
        if (seen->starting)
            return false;
    } else if (call == WATCHDOG_RECOVERED && group->watchdog.stall_count > 1) {
        /* Its probation may have had no work in it, and so would not show a rank stopped again. */
        trust_request_probe(group);
    } else if (may_become_ready(group)) {
        become_ready(group, now_ms);
    }
    if (!seen->starting && call != WATCHDOG_GIVE_UP)
        watch_speed(group);
    return call != WATCHDOG_GIVE_UP;
}

/* Counts a strike against the group's values, and gives the state that follows from it. */
static enum group_state strike(struct group *group)
{
    pthread_mutex_lock(&group->lock);
    reloads_strike(&group->trust.reloads, clock_now_ms());
    bool is_set_aside = reloads_is_set_aside(&group->trust.reloads);
    pthread_mutex_unlock(&group->lock);
    return is_set_aside ? GROUP_SET_ASIDE : GROUP_RESTARTING;
}

static bool is_convicted(struct group *group)
{
    return trust_is_convicted(group, group->generations_started);
}

static bool begin_generation(struct group *group, struct error *error)
{
    pthread_mutex_lock(&group->lock);
    group->status.restart_count = group->generations_started++;
    pthread_mutex_unlock(&group->lock);
    group->has_ranks = true;
    group->ready_since_ms = 0;
    group->has_loaded = false;
    channel_clear_ranks(&group->channel);
    watchdog_start(&group->watchdog, group->config.limits, clock_now_ms());
    return processes_spawn(&group->processes, &group->channel, group->config.environment.settings,
                           error);
}

/* Leaves none of its ranks alive. */
static bool end_generation(struct group *group, struct error *error)
{
    group->has_ranks = false;
    pthread_mutex_lock(&group->lock);
    atomic_store(&group->generation, 0);
    group->step = 0;
    pthread_mutex_unlock(&group->lock);
    futex_signal(&group->channel.header->finished);
    stopwatch_forget_ranks(group->stopwatch);
    publish_speed(group);
    if (is_convicted(group))
        report(group, group->trust.conviction, strike(group));
    else if (group_state(group) == GROUP_STALLED)
        set_state(group, GROUP_RESTARTING);

    if (!processes_kill(&group->processes, &group->config.setup,
                        group->config.limits.startup_timeout_ms, error))
        return error_set(error, "%s, after: %s", error->message,
                         group->incident.verdict.text.message);
    publish_ranks(group, clock_now_ms());
    return true;
}

static bool may_restart(struct group *group, int64_t *delay_ms, struct error *error)
{
    const struct group_incident *incident = &group->incident;
    const char *cause = incident->verdict.text.message;
    /* New ranks would not mend a scheduler; only a new process does. */
    if (!group->has_served || incident->verdict.reason == VERDICT_SCHEDULER_STALLED)
        return error_set(error, "%s", cause);

    group->restarts.has_served |= atomic_exchange(&group->has_finished_step, false);
    if (!restarts_allow(&group->restarts, group_incident_is_by_suspect(incident), delay_ms))
        return error_set(error, "giving up after %u restarts: %s", group->restarts.used, cause);
    return true;
}

static struct reloads read_reloads(struct group *group)
{
    pthread_mutex_lock(&group->lock);
    struct reloads reloads = group->trust.reloads;
    pthread_mutex_unlock(&group->lock);
    return reloads;
}

/* A group in doubt outlasts its restarts: a new process would take its wrong answer for right. */
static bool may_go_on(struct group *group, int64_t *delay_ms, struct error *error)
{
    *delay_ms = 0;
    if (is_convicted(group) || may_restart(group, delay_ms, error))
        return true;
    enum verdict_reason reason = group->incident.verdict.reason;
    struct reloads reloads = read_reloads(group);
    if (!reloads_is_in_doubt(&reloads) || reason == VERDICT_SCHEDULER_STALLED ||
        reason == VERDICT_WEIGHTS_CHANGED)
        return false;
    set_state(group, strike(group));
    return true;
}

static int64_t time_to_restart_ms(struct group *group)
{
    struct reloads reloads = read_reloads(group);
    return MAX_OF(MAX_OF(group->restart_ms, reloads_due_ms(&reloads)) - clock_now_ms(), 0);
}

static int64_t give_up(struct group *group, const struct error *failure)
{
    if (atomic_load(&group->stopping))
        return GROUP_OVER;
    pthread_mutex_lock(&group->lock);
    group->status.failure = *failure;
    pthread_mutex_unlock(&group->lock);
    set_state(group, GROUP_FAILED);
    return GROUP_OVER;
}

int64_t group_advance(struct group *group)
{
    struct error failure = {0};
    bool is_stopping = atomic_load(&group->stopping);
    if (!group->has_ranks) {
        int64_t left_ms = time_to_restart_ms(group);
        if (is_stopping || left_ms > 0)
            return is_stopping ? GROUP_OVER : left_ms;
        if (!begin_generation(group, &failure)) {
            end_generation(group, &failure);
            return give_up(group, &failure);
        }
    }
    if (!is_stopping && !is_convicted(group) && tick(group))
        return group->ready_since_ms ? WATCHDOG_TICK_MS : STARTING_TICK_MS;

    int64_t delay_ms;
    if (!end_generation(group, &failure) || atomic_load(&group->stopping) ||
        !may_go_on(group, &delay_ms, &failure))
        return give_up(group, &failure);
    group->restart_ms = clock_now_ms() + delay_ms;
    log_warning("killed the ranks; %sstarting new ones in %.2f s",
                group_state(group) == GROUP_SET_ASIDE ? "the worker is set aside; " : "",
                (double)time_to_restart_ms(group) / 1000);
    return time_to_restart_ms(group);
}

static void *supervise(void *context)
{
    struct group *group = context;
    for (int64_t wait_ms; (wait_ms = group_advance(group)) != GROUP_OVER;) {
        processes_wait(&group->processes, group->wake_fd, (int)MIN_OF(wait_ms, INT_MAX));
        eventfd_t count;
        eventfd_read(group->wake_fd, &count);
    }
    return NULL;
}

struct group *group_create(const struct group_config *config, struct error *error)
{
    struct group *group = memory_alloc(1, sizeof(*group));
    group->seen = memory_alloc_aligned(sizeof(*group->seen), _Alignof(struct observation));
    group->config = *config;
    group->restarts.budget = config->max_restarts;
    group->trust.reloads.stall_timeout_ms = config->limits.stall_timeout_ms;
    group->seen->setup = &group->config.setup;
    group->seen->device = config->device;
    group->status.rank_count = config->setup.rank_count;
    if (!channel_create(&group->channel, &config->setup, error)) {
        free(group->seen);
        free(group);
        return NULL;
    }
    if (config->sources)
        memcpy(group->channel.sources, config->sources, config->setup.source_bytes);
    pthread_mutex_init(&group->lock, NULL);
    group->stopwatch = stopwatch_create(group->channel.header, config->limits.stall_timeout_ms);
    publish_speed(group);
    group->wake_fd = -1;
    return group;
}

struct group *group_start(const struct group_config *config, struct error *error)
{
    struct group *group = group_create(config, error);
    if (!group)
        return NULL;
    group->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (group->wake_fd < 0)
        error_set_errno(error, "cannot create an eventfd");
    else if (thread_start(&group->thread, "watchdog", supervise, group, error))
        return group;
    group_destroy(group);
    return NULL;
}

void group_stop(struct group *group)
{
    atomic_store(&group->stopping, true);
    eventfd_write(group->wake_fd, 1);
    pthread_join(group->thread, NULL);
}

void group_destroy(struct group *group)
{
    if (group->wake_fd >= 0)
        close(group->wake_fd);
    stopwatch_destroy(group->stopwatch);
    channel_close(&group->channel);
    known_answer_free(&group->trust.known);
    pthread_mutex_destroy(&group->lock);
    free(group->seen);
    free(group);
}

enum group_state group_state(struct group *group)
{
    pthread_mutex_lock(&group->lock);
    enum group_state state = group->status.state;
    pthread_mutex_unlock(&group->lock);
    return state;
}

void group_read_status(struct group *group, struct group_status *status)
{
    pthread_mutex_lock(&group->lock);
    *status = group->status;
    pthread_mutex_unlock(&group->lock);
}

void group_add_work(struct group *group, int64_t change)
{
    atomic_fetch_add(&group->work, change);
}
