#include "worker/server/job_pool.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "common/base/machine.h"
#include "common/base/memory.h"
#include "common/base/thread.h"

#define MIN_THREADS 2
#define MAX_THREADS 8
#define MAX_WAITING_JOBS 4096
#define MAX_WAITING_BYTES (128 * MIB)
#define LARGE_JOB_BYTES (256 * KIB)

struct pool {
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

static bool is_large(const struct pool_job *job)
{
    return job->bytes > LARGE_JOB_BYTES;
}

/* Large jobs leave one thread free, so that they cannot hold up ordinary requests. */
static struct pool_job *find_job(const struct pool *pool)
{
    LIST_FOR_EACH (node, &pool->queue) {
        struct pool_job *job = CONTAINER_OF(node, struct pool_job, queue);
        if (!is_large(job) || pool->large_running < pool->max_large_running)
            return job;
    }
    return NULL;
}

static void *run(void *context)
{
    struct pool *pool = context;
    pthread_mutex_lock(&pool->lock);
    for (struct pool_job *job; (job = find_job(pool)) || !pool->stopping;) {
        if (!job) {
            pthread_cond_wait(&pool->wake, &pool->lock);
            continue;
        }
        bool large = is_large(job);
        list_remove(&job->queue);
        pool->waiting--;
        pool->waiting_bytes -= job->bytes;
        pool->large_running += large;
        pthread_mutex_unlock(&pool->lock);

        if (!atomic_load(&job->abandoned))
            job->work(job->context);
        job->task = (struct loop_task){.run = job->finish, .context = job->context};
        loop_post(pool->loop, &job->task);
        pthread_mutex_lock(&pool->lock);
        pool->large_running -= large;
    }
    pthread_mutex_unlock(&pool->lock);
    return NULL;
}

struct pool *pool_create(struct loop *loop, struct error *error)
{
    struct pool *pool = memory_alloc(1, sizeof(*pool));
    pool->loop = loop;
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->wake, NULL);
    list_init(&pool->queue);

    uint32_t wanted = machine_cpu_count() / 2;
    wanted = MIN_OF(MAX_OF(wanted, MIN_THREADS), MAX_THREADS);
    pool->max_large_running = wanted - 1;
    for (; pool->thread_count < wanted; pool->thread_count++) {
        if (!thread_start(&pool->threads[pool->thread_count], "text", run, pool, error)) {
            pool_destroy(pool);
            return NULL;
        }
    }
    return pool;
}

void pool_destroy(struct pool *pool)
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

bool pool_submit(struct pool *pool, struct pool_job *job)
{
    pthread_mutex_lock(&pool->lock);
    bool has_room = pool->waiting < MAX_WAITING_JOBS &&
                    (!is_large(job) || pool->waiting_bytes < MAX_WAITING_BYTES);
    if (has_room) {
        list_insert_before(job->urgent ? pool->queue.next : &pool->queue, &job->queue);
        pool->waiting_bytes += job->bytes;
        pool->waiting++;
        pthread_cond_signal(&pool->wake);
    }
    pthread_mutex_unlock(&pool->lock);
    return has_room;
}
