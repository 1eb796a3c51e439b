#include "worker/engine/engine.h"

#include <stdlib.h>
#include <time.h>

#include "common/base/clock.h"
#include "common/base/futex.h"
#include "common/base/memory.h"
#include "common/base/thread.h"
#include "worker/engine/prober.h"

#define IDLE_WAIT_MS 60000
#define JOIN_TIMEOUT_S 2
#define POSITION_RELEASED UINT32_MAX

/* A result, or the engine's last word on a sequence, after which the consumer frees it. */
struct event {
    struct sequence *sequence;
    uint32_t position;
    struct plan_result result;
    uint32_t generation; /* of the ranks that computed it */
};

/* Bounded by the tokens that the admitted sequences may still produce. */
struct event_list {
    struct event *events;
    size_t count;
    size_t capacity;
};

struct engine {
    struct engine_listener listener;
    struct group *group;
    pthread_t thread;
    _Atomic uint32_t wake; /* a futex */
    _Atomic bool stopping;

    /*
     * Guards the next three, and each sequence's `inbox` and `released`. It is never held while
     * scheduling, so a scheduler that sticks takes neither /livez nor the watchdog with it.
     */
    pthread_mutex_t lock;
    struct list inbox;
    struct event_list outbox;
    struct scheduler_counts counts;

    /* The engine thread's own. */
    struct scheduler scheduler;
    struct prober prober;
    struct event_list pending;
    uint64_t step; /* the last one's number, which probes take too */
    uint32_t generation;
    uint32_t unfinished; /* as the group was last told */

    /* The consumer's own. */
    struct event_list taken;
};

static void push_event(struct event_list *list, const struct event *event)
{
    list->events = memory_grow(list->events, &list->capacity, list->count + 1, sizeof(*event));
    list->events[list->count++] = *event;
}

static void push_result(void *context, struct sequence *sequence, uint32_t position,
                        const struct plan_result *result)
{
    struct engine *engine = context;
    if (sequence->is_pooled)
        sequence->vector = group_copy_vector(engine->group, result);
    engine->prober.is_alarmed |= result->token == PLAN_NONE && sequence->dead_end == DEAD_END_NONE;
    push_event(&engine->pending, &(struct event){sequence, position, *result, engine->generation});
}

static struct sequence *pop_inbox(struct engine *engine, bool *released)
{
    struct sequence *sequence = NULL;
    pthread_mutex_lock(&engine->lock);
    if (!list_is_empty(&engine->inbox)) {
        sequence = CONTAINER_OF(engine->inbox.next, struct sequence, inbox);
        list_remove(&sequence->inbox);
        *released = sequence->released;
        if (sequence->new_suspicion != SUSPICION_NONE)
            sequence_suspect(sequence, sequence->new_suspicion);
        sequence->new_suspicion = SUSPICION_NONE;
    }
    pthread_mutex_unlock(&engine->lock);
    return sequence;
}

/* Returns a sequence of the most suspected request that has come, if no other is its equal. */
static struct sequence *take_inbox(struct engine *engine)
{
    struct sequence *suspect = NULL;
    enum suspicion highest = SUSPICION_NONE;
    bool are_several = false;
    bool released;
    for (struct sequence *sequence; (sequence = pop_inbox(engine, &released));) {
        if (sequence->state == SEQUENCE_NEW) {
            scheduler_add(&engine->scheduler, sequence);
            engine->unfinished++;
        }
        if (released) {
            scheduler_remove(&engine->scheduler, sequence);
            push_event(&engine->pending, &(struct event){sequence, .position = POSITION_RELEASED});
            suspect = suspect == sequence ? NULL : suspect;
        } else if (sequence->suspicion != SUSPICION_NONE) {
            /* The control: a failure can be a suspect's only where other work has just passed. */
            trust_request_probe(engine->group);
            if (sequence->suspicion < highest)
                continue;
            are_several =
                sequence->suspicion == highest &&
                (are_several || !suspect || suspect->origin.request != sequence->origin.request);
            highest = sequence->suspicion;
            suspect = sequence;
        }
    }
    return are_several ? NULL : suspect;
}

/* Under the lock, for a sequence in the inbox. */
static void count_arrival(struct engine *engine, const struct sequence *sequence)
{
    if (sequence->released || sequence->state != SEQUENCE_NEW)
        return;
    engine->counts.waiting++;
    engine->counts.tokens_due += sequence_waiting_tokens(sequence);
}

static void publish(struct engine *engine)
{
    struct scheduler_counts counts = scheduler_count(&engine->scheduler);
    uint32_t unfinished = counts.running + counts.waiting;
    group_add_work(engine->group, (int64_t)unfinished - engine->unfinished);
    engine->unfinished = unfinished;

    pthread_mutex_lock(&engine->lock);
    engine->counts = counts;
    LIST_FOR_EACH (node, &engine->inbox)
        count_arrival(engine, CONTAINER_OF(node, struct sequence, inbox));
    for (size_t i = 0; i < engine->pending.count; i++)
        push_event(&engine->outbox, &engine->pending.events[i]);
    pthread_mutex_unlock(&engine->lock);

    if (engine->pending.count > 0)
        engine->listener.results_waiting(engine->listener.context);
    engine->pending.count = 0;
}

static bool plan_step(struct engine *engine, struct sequence *new_suspect)
{
    struct scheduler *scheduler = &engine->scheduler;
    uint32_t generation = group_generation(engine->group);
    if (generation == 0)
        return false;
    if (generation != engine->generation)
        scheduler_restart(scheduler);
    engine->generation = generation;

    /* Before the last step's results go out, so that a verdict comes before its bad logits. */
    struct plan *plan = group_plan(engine->group);
    _Atomic uint64_t *suspect_step = new_suspect ? &new_suspect->last_step : NULL;
    if (!prober_check(&engine->prober, generation, &engine->step, suspect_step) ||
        !scheduler_plan(scheduler, plan))
        return false;
    plan->header->step = ++engine->step;
    for (uint32_t i = 0; i < scheduler->chunk_count; i++)
        atomic_store(&scheduler->chunks[i].sequence->last_step, engine->step);
    return true;
}

static void run_step(struct engine *engine)
{
    struct scheduler *scheduler = &engine->scheduler;
    bool is_done = group_run_step(engine->group, engine->generation, scheduler_company(scheduler));
    prober_note_step(&engine->prober, clock_now_ns());
    if (is_done)
        scheduler_commit(scheduler, group_results(engine->group), push_result, engine);
    else
        scheduler_abandon(scheduler);
}

static bool is_making_masks(struct engine *engine)
{
    const struct scheduler *scheduler = &engine->scheduler;
    return group_generation(engine->group) != 0 && scheduler->queues.running_count > 0 &&
           scheduler->masking.unprepared > 0;
}

static int64_t idle_wait_ms(struct engine *engine)
{
    if (group_generation(engine->group) == 0)
        return IDLE_WAIT_MS;
    if (group_wants_work(engine->group))
        return 0;
    int64_t left_ms = DIVIDE_UP(prober_due_ns(&engine->prober) - clock_now_ns(), NS_PER_MS);
    return MIN_OF(MAX_OF(left_ms, 1), IDLE_WAIT_MS);
}

static void *run(void *context)
{
    struct engine *engine = context;
    prober_init(&engine->prober, engine->group);
    for (;;) {
        uint32_t wake = atomic_load(&engine->wake);
        bool stopping = atomic_load(&engine->stopping);
        struct sequence *new_suspect = take_inbox(engine);
        bool planned = plan_step(engine, new_suspect);
        publish(engine);
        if (stopping)
            return NULL;
        if (planned)
            run_step(engine);
        else if (is_making_masks(engine))
            group_note_progress(engine->group);
        else
            futex_wait(&engine->wake, wake, idle_wait_ms(engine));
    }
}

static void on_group_changed(void *context)
{
    struct engine *engine = context;
    futex_signal(&engine->wake);
    engine->listener.group_changed(engine->listener.context);
}

static void free_engine(struct engine *engine)
{
    scheduler_free(&engine->scheduler);
    pthread_mutex_destroy(&engine->lock);
    free(engine->pending.events);
    free(engine->outbox.events);
    free(engine->taken.events);
    free(engine);
}

struct engine *engine_start(const struct engine_setup *setup, struct engine_listener listener,
                            struct error *error)
{
    struct engine *engine = memory_alloc(1, sizeof(*engine));
    engine->listener = listener;
    pthread_mutex_init(&engine->lock, NULL);
    list_init(&engine->inbox);
    scheduler_init(&engine->scheduler, &setup->scheduler);

    struct group_config config = setup->group;
    config.changed = on_group_changed;
    config.context = engine;
    engine->group = group_start(&config, error);
    if (engine->group && thread_start(&engine->thread, "engine", run, engine, error))
        return engine;
    if (engine->group) {
        group_stop(engine->group);
        group_destroy(engine->group);
    }
    free_engine(engine);
    return NULL;
}

void engine_destroy(struct engine *engine)
{
    group_stop(engine->group);
    atomic_store(&engine->stopping, true);
    futex_signal(&engine->wake);

    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += JOIN_TIMEOUT_S;
    /* A thread that is stuck still uses this memory, and must not keep the process from ending. */
    if (pthread_timedjoin_np(engine->thread, NULL, &deadline) != 0)
        return;
    engine_take_results(engine, NULL);
    group_destroy(engine->group);
    free_engine(engine);
}

struct group *engine_group(struct engine *engine)
{
    return engine->group;
}

struct scheduler_counts engine_counts(struct engine *engine)
{
    pthread_mutex_lock(&engine->lock);
    struct scheduler_counts counts = engine->counts;
    pthread_mutex_unlock(&engine->lock);
    return counts;
}

static void post(struct engine *engine, struct sequence *sequence, bool released)
{
    pthread_mutex_lock(&engine->lock);
    sequence->released = released;
    count_arrival(engine, sequence);
    if (list_is_empty(&sequence->inbox))
        list_append(&engine->inbox, &sequence->inbox);
    pthread_mutex_unlock(&engine->lock);
    futex_signal(&engine->wake);
}

void engine_submit(struct engine *engine, struct sequence *sequence, void *owner)
{
    sequence->owner = owner;
    group_add_work(engine->group, 1);
    post(engine, sequence, false);
}

void engine_suspect(struct engine *engine, struct sequence *sequence, enum suspicion suspicion)
{
    pthread_mutex_lock(&engine->lock);
    sequence->new_suspicion = suspicion;
    if (list_is_empty(&sequence->inbox))
        list_append(&engine->inbox, &sequence->inbox);
    pthread_mutex_unlock(&engine->lock);
    futex_signal(&engine->wake);
}

void engine_release(struct engine *engine, struct sequence *sequence)
{
    sequence->owner = NULL;
    post(engine, sequence, true);
}

void engine_take_results(struct engine *engine, engine_result *deliver)
{
    pthread_mutex_lock(&engine->lock);
    struct event_list waiting = engine->outbox;
    engine->outbox = engine->taken;
    pthread_mutex_unlock(&engine->lock);

    for (size_t i = 0; i < waiting.count; i++) {
        const struct event *event = &waiting.events[i];
        if (event->position == POSITION_RELEASED)
            sequence_destroy(event->sequence);
        else if (deliver && event->sequence->owner &&
                 !trust_is_convicted(engine->group, event->generation))
            deliver(event->sequence->owner, event->position, &event->result);
    }
    waiting.count = 0;
    engine->taken = waiting;
}
