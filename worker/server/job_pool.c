#include "worker/server/job_pool.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "common/base/machine.h"
#include "common/base/memory.h"
#include "common/base/thread.h"

#define MIN_THREADS 2
#define MAX_THREADS 8
#define MAX_WAITING_TASKS 4096
#define MAX_WAITING_BYTES (128 * MIB)
#define LARGE_TASK_BYTES (256 * KIB)

struct job_pool {
    struct loop *loop;
    pthread_t threads[MAX_THREADS];
    uint32_t thread_count;
    uint32_t max_large_running;

    pthread_mutex_t lock;
    pthread_cond_t wake;
    struct list queue;
    size_t waiting;
    size_t waiting_bytes;
    uint32_t large_running;
    bool stopping;
};

static bool is_large(const struct job_pool_task *task)
{
    return task->bytes > LARGE_TASK_BYTES;
}

/* Large tasks leave one thread free, so that they cannot hold up ordinary requests. */
static struct job_pool_task *find_task(const struct job_pool *pool)
{
    LIST_FOR_EACH (node, &pool->queue) {
        struct job_pool_task *task = CONTAINER_OF(node, struct job_pool_task, queue);
        if (!is_large(task) || pool->large_running < pool->max_large_running)
            return task;
    }
    return NULL;
}

static void *run(void *context)
{
    struct job_pool *pool = context;
    pthread_mutex_lock(&pool->lock);
    for (struct job_pool_task *task; (task = find_task(pool)) || !pool->stopping;) {
        if (!task) {
            pthread_cond_wait(&pool->wake, &pool->lock);
            continue;
        }
        bool large = is_large(task);
        list_remove(&task->queue);
        pool->waiting--;
        pool->waiting_bytes -= task->bytes;
        pool->large_running += large;
        pthread_mutex_unlock(&pool->lock);

        if (!atomic_load(&task->abandoned))
            task->work(task->context);
        task->task = (struct loop_task){.run = task->finish, .context = task->context};
        loop_post(pool->loop, &task->task);
        pthread_mutex_lock(&pool->lock);
        pool->large_running -= large;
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
    list_init(&pool->queue);

    uint32_t wanted = machine_cpu_count() / 2;
    wanted = MIN_OF(MAX_OF(wanted, MIN_THREADS), MAX_THREADS);
    pool->max_large_running = wanted - 1;
    for (; pool->thread_count < wanted; pool->thread_count++) {
        if (!thread_start(&pool->threads[pool->thread_count], "text", run, pool, error)) {
            job_pool_destroy(pool);
            return NULL;
        }
    }
    return pool;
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
    pthread_mutex_lock(&pool->lock);
    bool has_room = pool->waiting < MAX_WAITING_TASKS &&
                    (!is_large(task) || pool->waiting_bytes < MAX_WAITING_BYTES);
    if (has_room) {
        list_insert_before(task->urgent ? pool->queue.next : &pool->queue, &task->queue);
        pool->waiting_bytes += task->bytes;
        pool->waiting++;
        pthread_cond_signal(&pool->wake);
    }
    pthread_mutex_unlock(&pool->lock);
    return has_room;
}
