#include "worker/server/job_pool.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>

#include "common/base/clock.h"
#include "common/base/effort.h"
#include "common/base/log.h"
#include "common/base/machine.h"
#include "common/base/memory.h"
#include "common/base/thread.h"

/* For all that may pause, and all that may run. */
#define MAX_THREADS (2 * TURNS_MAX_PAUSED + TURNS_MAX_FOLLOWING + 32)
#define METER_INTERVAL_NS (NS_PER_MS / 2)
#define PAUSED_POLL_NS (200 * NS_PER_MS)

struct job_pool {
    struct loop *loop;

    pthread_mutex_t lock;
    pthread_cond_t wake; /* for idle threads */
    pthread_t threads[MAX_THREADS];
    uint32_t thread_count;
    uint32_t idle_count; /* those that are starting too */
    struct turns turns;
    struct list watchers; /* the runs that wait for an event */
    struct job_pool_counts counts;
    bool stopping;
};

/* A task that has a thread, on that thread's stack. */
struct job_pool_run {
    struct effort_owner owner;
    struct job_pool *pool;
    struct job_pool_task *task;
    int64_t left_ns; /* of its turn */
    int64_t metered_ns;
    int64_t metered_cpu_ns;

    /* Under the pool's lock. */
    enum {
        RUN_RUNNING,
        RUN_PAUSED,
        RUN_DROPPED
    } state;
    pthread_cond_t wake;
    const _Atomic bool *event;
    struct list link;
};

static void *serve(void *context);

static struct job_pool_task *task_of(struct turn *turn)
{
    return CONTAINER_OF(turn, struct job_pool_task, turn);
}

static bool add_thread(struct job_pool *pool, struct error *error)
{
    if (!thread_start(&pool->threads[pool->thread_count], "text", serve, pool, error))
        return false;
    pool->thread_count++;
    pool->idle_count++;
    return true;
}

/* Under the lock, after every change: wakes whatever may run now. */
static void dispatch(struct job_pool *pool)
{
    LIST_FOR_EACH (node, &pool->watchers) {
        struct job_pool_run *run = CONTAINER_OF(node, struct job_pool_run, link);
        if (atomic_load(run->event)) {
            list_remove(node);
            turns_queue(&pool->turns, &run->task->turn, LANE_QUICK, clock_now_ns());
        }
    }
    for (enum turn_lane lane = 0; lane < LANE_COUNT; lane++) {
        for (struct turn *turn; (turn = turns_next(&pool->turns, lane)) && turn->has_begun;) {
            turns_begin(&pool->turns, turn);
            task_of(turn)->run->state = RUN_RUNNING;
            pthread_cond_signal(&task_of(turn)->run->wake);
        }
    }
    if (!turns_next(&pool->turns, LANE_QUICK))
        return;
    struct error error;
    if (pool->idle_count > 0)
        pthread_cond_signal(&pool->wake);
    else if (pool->thread_count < MAX_THREADS && !pool->stopping && !add_thread(pool, &error))
        log_warning("%s; a request waits for another", error.message);
}

/* Turns */

static void start_turn(struct job_pool_run *run)
{
    run->left_ns = turns_length_ns(&run->task->turn);
    run->metered_ns = clock_now_ns();
    run->metered_cpu_ns = clock_thread_ns();
}

/* Counts the processor time since the last call, and rests if that was beyond the share. */
static void meter(struct job_pool_run *run, int64_t now_ns)
{
    struct job_pool *pool = run->pool;
    int64_t used_ns = clock_thread_ns() - run->metered_cpu_ns;
    run->metered_cpu_ns += used_ns;
    run->metered_ns = now_ns;
    run->left_ns -= used_ns;
    if (run->task->turn.lane == LANE_QUICK)
        return;
    pthread_mutex_lock(&pool->lock);
    /* By an older time than another thread's, any delay since would count as rest that is due. */
    int64_t rest_ns = turns_charge(&pool->turns, &run->task->turn, used_ns, clock_now_ns());
    pool->counts.costly_ns += used_ns;
    if (pool->stopping)
        run->left_ns = rest_ns = 0;
    pthread_mutex_unlock(&pool->lock);
    if (rest_ns >= NS_PER_MS)
        clock_sleep_ms(rest_ns / NS_PER_MS);
}

static bool has_time(struct effort_owner *owner)
{
    struct job_pool_run *run = CONTAINER_OF(owner, struct job_pool_run, owner);
    int64_t now_ns = clock_now_ns();
    if (now_ns - run->metered_ns >= METER_INTERVAL_NS)
        meter(run, now_ns);
    return run->left_ns > 0 && !atomic_load(&run->task->abandoned);
}

/* Of a paused run, on any thread. */
static void drop(struct job_pool_run *run, enum job_pool_refusal refusal)
{
    turns_drop(&run->pool->turns, &run->task->turn);
    list_remove(&run->link);
    run->task->refusal = refusal;
    run->state = RUN_DROPPED;
    pthread_cond_signal(&run->wake);
}

static bool make_room(struct job_pool *pool, const struct turn *turn)
{
    while (!turns_has_room(&pool->turns, turn)) {
        struct turn *refused = turns_choose_refused(&pool->turns, turn);
        if (!refused)
            return false;
        drop(task_of(refused)->run, JOB_POOL_FULL);
    }
    return true;
}

static void stay_paused(struct job_pool_run *run)
{
    while (run->state == RUN_PAUSED) {
        int64_t now_ns = clock_now_ns();
        int64_t until_ns = now_ns + PAUSED_POLL_NS;
        if (atomic_load(&run->task->abandoned))
            drop(run, JOB_POOL_NOT_REFUSED);
        else if (run->pool->stopping)
            drop(run, JOB_POOL_STOPPING);
        else if (turns_is_overdue(&run->task->turn, now_ns))
            drop(run, JOB_POOL_OVERDUE);
        else
            pthread_cond_clockwait(&run->wake, &run->pool->lock, CLOCK_MONOTONIC,
                                   &(struct timespec){until_ns / NS_PER_S, until_ns % NS_PER_S});
    }
}

static void pause_run(struct job_pool_run *run, const _Atomic bool *event)
{
    struct job_pool *pool = run->pool;
    struct turn *turn = &run->task->turn;
    bool is_wanted = !atomic_load(&run->task->abandoned) && !pool->stopping;
    turn->follows = event != NULL;
    bool has_room = is_wanted && make_room(pool, turn);
    if (is_wanted && !has_room && turn->urgent)
        return; /* it keeps its place */

    turns_pause(&pool->turns, turn, clock_now_ns());
    run->state = RUN_PAUSED;
    run->event = event;
    if (pool->stopping)
        drop(run, JOB_POOL_STOPPING);
    else if (!has_room)
        drop(run, is_wanted ? JOB_POOL_FULL : JOB_POOL_NOT_REFUSED);
    else if (event)
        list_append(&pool->watchers, &run->link);
    else
        turns_queue(&pool->turns, turn, turn->lane == LANE_QUICK ? LANE_SHORT : LANE_LONG,
                    clock_now_ns());
    dispatch(pool);
    stay_paused(run);
}

static bool wait_for_turn(struct effort_owner *owner, const _Atomic bool *event)
{
    struct job_pool_run *run = CONTAINER_OF(owner, struct job_pool_run, owner);
    pthread_mutex_lock(&run->pool->lock);
    enum turn_lane lane = run->task->turn.lane;
    if (run->state == RUN_RUNNING)
        pause_run(run, event);
    bool goes_on = run->state == RUN_RUNNING;
    pthread_mutex_unlock(&run->pool->lock);
    start_turn(run);
    /* An urgent task that found no room to pause waits in its place, or works to its end there. */
    if (goes_on && event && !atomic_load(event))
        clock_sleep_ms(1);
    if (!event && run->task->turn.lane == lane)
        run->left_ns = INT64_MAX;
    return goes_on;
}

/* Threads */

/* Called with the lock, which it lets go of while the task works. */
static void run_task(struct job_pool *pool, struct job_pool_task *task)
{
    struct job_pool_run run = {{has_time, wait_for_turn, task->urgent}, pool, .task = task};
    pthread_cond_init(&run.wake, NULL);
    list_init(&run.link);
    task->run = &run;
    turns_begin(&pool->turns, &task->turn);
    pool->idle_count--;
    dispatch(pool);
    pthread_mutex_unlock(&pool->lock);

    start_turn(&run);
    effort_set_owner(&run.owner);
    if (!atomic_load(&task->abandoned))
        task->work(task->context);
    effort_set_owner(NULL);
    meter(&run, clock_now_ns());

    pthread_mutex_lock(&pool->lock);
    if (run.state == RUN_RUNNING)
        turns_end(&pool->turns, &task->turn);
    pool->counts.refused += task->refusal != JOB_POOL_NOT_REFUSED;
    pool->idle_count++;
    dispatch(pool);
    pthread_cond_destroy(&run.wake);
    task->run = NULL;
    task->task = (struct loop_task){.run = task->finish, .context = task->context};
    loop_post(pool->loop, &task->task);
}

static void *serve(void *context)
{
    struct job_pool *pool = context;
    pthread_mutex_lock(&pool->lock);
    for (struct turn *turn; (turn = turns_next(&pool->turns, LANE_QUICK)) || !pool->stopping;) {
        if (turn)
            run_task(pool, task_of(turn));
        else
            pthread_cond_wait(&pool->wake, &pool->lock);
    }
    pthread_mutex_unlock(&pool->lock);
    return NULL;
}

struct job_pool *job_pool_create(struct loop *loop, struct error *error)
{
    struct job_pool *pool = memory_alloc(1, sizeof(*pool));
    pool->loop = loop;
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->wake, NULL);
    list_init(&pool->watchers);
    turns_init(&pool->turns, machine_cpu_count());
    if (add_thread(pool, error))
        return pool;
    job_pool_destroy(pool);
    return NULL;
}

void job_pool_destroy(struct job_pool *pool)
{
    pthread_mutex_lock(&pool->lock);
    pool->stopping = true;
    pthread_cond_broadcast(&pool->wake);
    pthread_mutex_unlock(&pool->lock);
    for (uint32_t i = 0; i < pool->thread_count; i++)
        pthread_join(pool->threads[i], NULL);
    pthread_mutex_destroy(&pool->lock);
    pthread_cond_destroy(&pool->wake);
    free(pool);
}

bool job_pool_submit(struct job_pool *pool, struct job_pool_task *task)
{
    task->turn = (struct turn){task->bytes, task->tenant, .urgent = task->urgent};
    pthread_mutex_lock(&pool->lock);
    bool has_room = turns_add(&pool->turns, &task->turn, clock_now_ns());
    dispatch(pool);
    pthread_mutex_unlock(&pool->lock);
    return has_room;
}

bool job_pool_was_refused(const struct job_pool_task *task, struct http_problem *problem)
{
    static const char *const causes[] = {
        [JOB_POOL_FULL] = "too many such requests are waiting",
        [JOB_POOL_OVERDUE] = "it has waited too long behind other such requests",
        [JOB_POOL_STOPPING] = "the worker is stopping",
    };
    if (task->refusal == JOB_POOL_NOT_REFUSED)
        return false;
    http_problem_set(problem, 429, "overloaded", NULL,
                     "this request's format, tools or messages are costly to prepare, and %s; try "
                     "again later",
                     causes[task->refusal]);
    return true;
}

struct job_pool_counts job_pool_counts(struct job_pool *pool)
{
    pthread_mutex_lock(&pool->lock);
    struct job_pool_counts counts = pool->counts;
    counts.paused = pool->turns.paused.count + pool->turns.following.count;
    pthread_mutex_unlock(&pool->lock);
    return counts;
}
