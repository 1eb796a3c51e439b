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
#include "worker/group/processes.h"
#include "worker/group/restarts.h"
#include "worker/rank/forward.h"

#define STARTING_TICK_MS 5
#define STEP_RECHECK_MS 1000

struct group {
    struct group_config config;
    struct channel channel;
    pthread_t thread;
    int stop_fd;
    _Atomic bool stopping;
    _Atomic int64_t work;
    _Atomic uint64_t scheduler_progress;
    _Atomic uint32_t generation;
    _Atomic bool has_finished_step;

    pthread_mutex_t lock; /* guards the next five */
    struct group_status status;
    uint64_t step;
    struct step_shape shape;
    bool step_is_alone;
    uint64_t suspected_step;

    /* The group thread's own. */
    struct observation *seen;
    struct rank_processes processes;
    struct watchdog watchdog;
    struct restarts restarts;
    uint32_t generations_started;
    int64_t ready_since_ms;         /* 0 while starting */
    struct group_incident incident; /* the latest */
};

static void set_state(struct group *group, enum group_state state)
{
    pthread_mutex_lock(&group->lock);
    group->status.state = state;
    pthread_mutex_unlock(&group->lock);
    group->config.changed(group->config.context);
}

static void observe(struct group *group)
{
    struct observation *seen = group->seen;
    processes_observe(&group->processes, watchdog_wants_activity(&group->watchdog), seen);
    seen->starting = group->ready_since_ms == 0;
    seen->has_work = atomic_load(&group->work) > 0;
    seen->scheduler_progress = atomic_load(&group->scheduler_progress);

    /* The lock keeps the engine from issuing another step between these reads. */
    pthread_mutex_lock(&group->lock);
    seen->step = group->step;
    seen->shape = group->shape;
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

/* The incident and the state that follows from it become visible together. */
static void report(struct group *group, struct verdict verdict, enum group_state state)
{
    struct group_status *status = &group->status;
    pthread_mutex_lock(&group->lock);
    /* A stall that ends in a death is one failure, for the requests in it. */
    verdict.suspects_step &= status->state == GROUP_READY;
    if (verdict.suspects_step)
        group->suspected_step = group->seen->step;
    group->incident = (struct group_incident){
        .wall_ms = clock_wall_ms(),
        .verdict = verdict,
        .step = group->seen->step,
        .step_was_alone = group->step_is_alone,
    };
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

static bool is_admitted(const struct group *group)
{
    int fd = group->config.admission_fd;
    eventfd_t count;
    return fd == 0 || eventfd_read(fd, &count) == 0;
}

static void become_ready(struct group *group, int64_t now_ms)
{
    group->ready_since_ms = now_ms;
    atomic_store(&group->generation, group->generations_started);
    if (group->generations_started > 1)
        log_info("the restarted ranks are ready");
    set_state(group, GROUP_READY);
}

/* Returns false when this set of ranks has to go. */
static bool tick(struct group *group)
{
    const struct observation *seen = group->seen;
    int64_t now_ms = clock_now_ms();
    observe(group);
    enum watchdog_call call = watchdog_tick(&group->watchdog, seen, now_ms);
    publish_ranks(group, now_ms);

    bool first_start = seen->starting && group->generations_started == 1;
    enum group_state after_failure = first_start ? GROUP_LOADING : GROUP_RESTARTING;
    struct verdict verdict;
    const uint64_t *expected = group->status.has_been_ready ? &group->status.weights_hash : NULL;
    uint64_t weights_hash = 0;
    if (verdict_on_weights(seen, expected, &weights_hash, &verdict) ||
        verdict_on_death(seen, &verdict) || verdict_on_collectives(seen, &verdict) ||
        coverage_verdict(group->channel.header, &verdict)) {
        report(group, verdict, after_failure);
        return false;
    }
    if (seen->starting && observation_all_done(seen)) {
        if (!expected)
            publish_weights(group, weights_hash);
        if (!first_start || is_admitted(group))
            become_ready(group, now_ms);
    } else if (call == WATCHDOG_STALLED) {
        verdict_on_stall(&group->watchdog, seen, &verdict);
        report(group, verdict, seen->starting ? after_failure : GROUP_STALLED);
        return !seen->starting;
    } else if (call == WATCHDOG_RECOVERED) {
        log_info("progress has returned; serving again without a restart");
        set_state(group, GROUP_READY);
    }
    return call != WATCHDOG_GIVE_UP;
}

/* Runs one set of ranks until they fail or the group stops, and leaves none of them alive. */
static bool run_generation(struct group *group, struct error *error)
{
    group->generations_started++;
    group->ready_since_ms = 0;
    channel_clear_ranks(&group->channel);
    watchdog_start(&group->watchdog, group->config.limits, clock_now_ms());

    bool spawned = processes_spawn(&group->processes, &group->channel,
                                   group->config.environment.settings, error);
    while (spawned && !atomic_load(&group->stopping) && tick(group))
        processes_wait(&group->processes, group->stop_fd,
                       group->ready_since_ms ? WATCHDOG_TICK_MS : STARTING_TICK_MS);

    pthread_mutex_lock(&group->lock);
    atomic_store(&group->generation, 0);
    group->step = 0;
    pthread_mutex_unlock(&group->lock);
    futex_signal(&group->channel.header->finished);
    if (group_state(group) == GROUP_STALLED)
        set_state(group, GROUP_RESTARTING);

    if (!processes_kill(&group->processes, &group->config.setup,
                        group->config.limits.startup_timeout_ms, error))
        return error_set(error, "%s, after: %s", error->message,
                         group->incident.verdict.text.message);
    publish_ranks(group, clock_now_ms());
    return spawned;
}

static bool may_restart(struct group *group, int64_t *delay_ms, struct error *error)
{
    const struct group_incident *incident = &group->incident;
    const char *cause = incident->verdict.text.message;
    bool never_served = group->generations_started == 1 && group->ready_since_ms == 0;
    /* New ranks would not mend a scheduler; only a new process does. */
    if (never_served || incident->verdict.reason == VERDICT_SCHEDULER_STALLED)
        return error_set(error, "%s", cause);

    int64_t served_ms = group->ready_since_ms ? clock_now_ms() - group->ready_since_ms : 0;
    bool by_suspect = incident->verdict.suspects_step && incident->step_was_alone;
    group->restarts.has_served |= atomic_exchange(&group->has_finished_step, false);
    if (!restarts_allow(&group->restarts, served_ms, by_suspect, delay_ms))
        return error_set(error, "giving up after %u restarts: %s", group->restarts.used, cause);
    return true;
}

static void *supervise(void *context)
{
    struct group *group = context;
    struct error failure;
    int64_t delay_ms;
    while (run_generation(group, &failure) && !atomic_load(&group->stopping) &&
           may_restart(group, &delay_ms, &failure)) {
        log_warning("killed the ranks; starting new ones in %.2f s", (double)delay_ms / 1000);
        processes_wait(&group->processes, group->stop_fd, (int)delay_ms);
        pthread_mutex_lock(&group->lock);
        group->status.restart_count++;
        pthread_mutex_unlock(&group->lock);
    }
    if (atomic_load(&group->stopping))
        return NULL;
    pthread_mutex_lock(&group->lock);
    group->status.failure = failure;
    pthread_mutex_unlock(&group->lock);
    set_state(group, GROUP_FAILED);
    return NULL;
}

struct group *group_start(const struct group_config *config, struct error *error)
{
    struct group *group = memory_alloc(1, sizeof(*group));
    group->seen = memory_alloc_aligned(sizeof(*group->seen), _Alignof(struct observation));
    group->config = *config;
    group->restarts.budget = config->max_restarts;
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
    group->stop_fd = eventfd(0, EFD_CLOEXEC);
    if (group->stop_fd < 0)
        error_set_errno(error, "cannot create an eventfd");
    else if (thread_start(&group->thread, "watchdog", supervise, group, error))
        return group;
    group_destroy(group);
    return NULL;
}

void group_stop(struct group *group)
{
    atomic_store(&group->stopping, true);
    eventfd_write(group->stop_fd, 1);
    pthread_join(group->thread, NULL);
}

void group_destroy(struct group *group)
{
    if (group->stop_fd >= 0)
        close(group->stop_fd);
    channel_close(&group->channel);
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

uint32_t group_generation(struct group *group)
{
    return atomic_load(&group->generation);
}

void group_note_progress(struct group *group)
{
    atomic_fetch_add(&group->scheduler_progress, 1);
}

struct plan *group_plan(struct group *group)
{
    return &group->channel.plan;
}

const struct plan_result *group_results(const struct group *group)
{
    return group->channel.results;
}

float *group_copy_vector(const struct group *group, const struct plan_result *result)
{
    const struct channel *channel = &group->channel;
    size_t width = channel->plan.limits.vector_width;
    return memory_copy(channel->vectors + (size_t)(result - channel->results) * width,
                       width * sizeof(float));
}

/* A step with an odd trail is never finished: the watchdog sees it too, and ends the generation. */
static bool is_finished(struct group *group, uint64_t step, uint64_t trail)
{
    for (uint32_t rank = 0; rank < group->config.setup.rank_count; rank++) {
        struct rank_record *record = &group->channel.header->records[rank];
        if (atomic_load(&record->finished_step) != step ||
            PROGRESS_LOAD(record->progress.trail) != trail)
            return false;
    }
    return true;
}

enum step_outcome group_run_step(struct group *group, uint32_t generation, bool alone)
{
    struct channel_header *header = group->channel.header;
    const struct plan_header *plan = group->channel.plan.header;
    struct step_shape shape = {plan->token_count, plan->output_count};
    uint64_t step = plan->step;

    pthread_mutex_lock(&group->lock);
    if (group_generation(group) == generation) {
        group->step = step;
        group->shape = shape;
        group->step_is_alone = alone;
        atomic_store(&header->step, step);
    }
    pthread_mutex_unlock(&group->lock);
    futex_signal(&header->issued);

    uint64_t trail = forward_trail(&group->config.setup, shape, UINT32_MAX);
    for (;;) {
        uint32_t finished = atomic_load(&header->finished);
        /* Under the lock, because the records are wiped once the generation has ended. */
        pthread_mutex_lock(&group->lock);
        bool lost = group_generation(group) != generation;
        bool suspected = group->suspected_step == step;
        bool done = !lost && is_finished(group, step, trail);
        pthread_mutex_unlock(&group->lock);
        if (done) {
            atomic_store(&group->has_finished_step, true);
            return STEP_DONE;
        }
        if (lost)
            return suspected ? STEP_SUSPECT : STEP_LOST;
        futex_wait(&header->finished, finished, STEP_RECHECK_MS);
    }
}
