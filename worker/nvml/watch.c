#include "worker/nvml/watch.h"

#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/json.h"
#include "common/base/log.h"
#include "common/base/process.h"
#include "common/base/thread.h"
#include "worker/nvml/listener.h"

#define DEADLINE_MS 5000
/* A rank can die of a fault before the driver has sent the Xid. */
#define XID_WAIT_MS 200
#define EXIT_WAIT_MS 500
#define RECHECK_MS 60000

struct question {
    int32_t rank;
    char *answer; /* JSON; NULL until there is one */
};

struct nvml_watch {
    const struct rank_setup *setup;
    pthread_t thread;
    int wake_fd;
    _Atomic bool stopping;

    pthread_mutex_t lock; /* guards the next two */
    uint64_t asked;
    struct question questions[GROUP_KEPT_INCIDENTS]; /* placed as a group's incidents are */

    /* The thread's own. */
    pid_t pid;            /* of the listener, until it has been reaped; else 0 */
    int fd;               /* -1 unless the listener is in use */
    struct error problem; /* why it is not */
    uint32_t awaited;     /* a bit for each rank whose reading has yet to come */
    int64_t replace_at_ms;
    struct health_reading readings[GPU_MAX_DEVICES];
    struct health_xids xids[GPU_MAX_DEVICES];
};

/* The listener */

static bool is_reaped(struct nvml_watch *watch)
{
    if (watch->pid > 0 && waitpid(watch->pid, NULL, WNOHANG) != 0)
        watch->pid = 0;
    return watch->pid == 0;
}

static void end_listener(struct nvml_watch *watch, const char *why)
{
    if (watch->fd < 0)
        return;
    error_format(&watch->problem, "%s", why);
    close(watch->fd);
    watch->fd = -1;
    kill(watch->pid, SIGKILL);
    for (int64_t end_ms = clock_now_ms() + EXIT_WAIT_MS;
         !is_reaped(watch) && clock_now_ms() < end_ms;)
        clock_sleep_ms(1);
}

/* One that is stuck in the driver outlives SIGKILL, and no others are sent to join it. */
static void start_listener(struct nvml_watch *watch)
{
    if (watch->fd >= 0 || !is_reaped(watch))
        return;
    const char *arguments[2 + 2 * GPU_MAX_DEVICES + 1] = {"lockstep", "nvml"};
    for (size_t rank = 0; rank < watch->setup->rank_count; rank++) {
        arguments[2 + 2 * rank] = watch->setup->gpus[rank].device.uuid;
        arguments[3 + 2 * rank] = watch->setup->gpus[rank].device.pci_address;
    }
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0) {
        error_format_errno(&watch->problem, "cannot make a socket for NVML's listener");
        return;
    }
    struct process_child child = {arguments, .passed_fd = ends[1], .orphan_signal = SIGKILL};
    pid_t pid = process_spawn(&child, &watch->problem);
    close(ends[1]);
    if (pid < 0) {
        close(ends[0]);
        return;
    }
    watch->pid = pid;
    watch->fd = ends[0];
}

static void take_message(struct nvml_watch *watch)
{
    struct listener_message message;
    ssize_t length = recv(watch->fd, &message, sizeof(message), MSG_DONTWAIT);
    /* A listener that left questions unread resets the socket, ahead of its last message. */
    if (length < 0)
        length = recv(watch->fd, &message, sizeof(message), MSG_DONTWAIT);
    if (length != sizeof(message) || message.rank >= watch->setup->rank_count) {
        end_listener(watch, "the process that asks NVML has died");
        return;
    }
    message.reading.problem[sizeof(message.reading.problem) - 1] = '\0';
    switch (message.news) {
    case LISTENER_HEARS_XIDS:
        watch->xids[message.rank].is_heard = true;
        break;
    case LISTENER_XID:
        health_note_xid(&watch->xids[message.rank],
                        (struct health_xid){message.xid, clock_now_ms(), clock_wall_ms()});
        break;
    case LISTENER_READING:
        watch->readings[message.rank] = message.reading;
        watch->awaited &= ~(1U << message.rank);
        break;
    case LISTENER_GIVES_UP:
        end_listener(watch, message.reading.problem);
        break;
    }
}

/* Until one message has come, the thread is woken, or it is `end_ms`. False if it is to go no
 * further. */
static bool listen_until(struct nvml_watch *watch, int64_t end_ms)
{
    int64_t left_ms = end_ms - clock_now_ms();
    if (left_ms <= 0 || atomic_load(&watch->stopping))
        return false;
    struct pollfd watched[] = {{watch->wake_fd, POLLIN, 0}, {watch->fd, POLLIN, 0}};
    poll(watched, COUNT_OF(watched), (int)left_ms);
    eventfd_t count;
    if (watched[0].revents != 0)
        eventfd_read(watch->wake_fd, &count);
    if (watched[1].revents != 0)
        take_message(watch);
    return true;
}

/* Questions */

static void take_readings(struct nvml_watch *watch, uint32_t first, uint32_t end)
{
    int64_t start_ms = clock_now_ms();
    start_listener(watch);
    watch->awaited = 0;
    for (uint32_t rank = first; rank < end; rank++) {
        watch->awaited |= 1U << rank;
        /* If this fails, the listener has gone, and the socket says why. */
        if (watch->fd >= 0)
            (void)send(watch->fd, &rank, sizeof(rank), MSG_DONTWAIT | MSG_NOSIGNAL);
    }
    while (watch->fd >= 0 &&
           listen_until(watch, start_ms + (watch->awaited ? DEADLINE_MS : XID_WAIT_MS)))
        continue;
    if (watch->awaited != 0) {
        struct error why;
        error_format(&why, "NVML did not answer in %d s", DEADLINE_MS / 1000);
        end_listener(watch, why.message);
    }
    for (uint32_t rank = first; rank < end; rank++) {
        if (watch->awaited >> rank & 1)
            watch->readings[rank] = health_unknown(watch->problem.message);
        health_expire_xids(&watch->xids[rank], start_ms);
    }
}

static void report_rank(const struct nvml_watch *watch, uint32_t rank, struct buffer *json)
{
    const struct rank_gpu *gpu = &watch->setup->gpus[rank];
    struct buffer summary = {0};
    health_write_summary(&summary, &watch->readings[rank], &watch->xids[rank]);
    log_warning("the GPU of rank %u (%s): %s", rank, gpu->device.uuid, summary.data);
    buffer_format(json, "{\"rank\":%u", rank);
    json_write_text_member(json, "uuid", gpu->device.uuid);
    json_write_text_member(json, "summary", summary.data);
    health_write_members(json, &watch->readings[rank], &watch->xids[rank]);
    buffer_append_byte(json, '}');
    buffer_free(&summary);
}

/* Under the lock. NULL if it has not been asked, or later ones have taken its place. */
static struct question *question_of(struct nvml_watch *watch, uint64_t incident)
{
    bool is_kept = incident < watch->asked && watch->asked - incident <= GROUP_KEPT_INCIDENTS;
    return is_kept ? &watch->questions[incident % GROUP_KEPT_INCIDENTS] : NULL;
}

static void answer(struct nvml_watch *watch, uint64_t incident, int32_t named)
{
    uint32_t first = named == VERDICT_NO_RANK ? 0 : (uint32_t)named;
    uint32_t end = named == VERDICT_NO_RANK ? watch->setup->rank_count : first + 1;
    take_readings(watch, first, end);
    if (watch->awaited != 0 && atomic_load(&watch->stopping))
        return;
    struct buffer json = {0};
    for (uint32_t rank = first; rank < end; rank++) {
        buffer_append(&json, rank > first ? STR(",") : STR(""));
        report_rank(watch, rank, &json);
    }
    pthread_mutex_lock(&watch->lock);
    struct question *question = question_of(watch, incident);
    if (question)
        question->answer = memory_copy(json.data, json.length);
    pthread_mutex_unlock(&watch->lock);
    buffer_free(&json);
}

/* A listener that dies is replaced, or the next Xid would be lost; but not in a tight loop. */
static void await_question(struct nvml_watch *watch)
{
    bool has_heard = false;
    for (uint32_t rank = 0; rank < watch->setup->rank_count; rank++)
        has_heard |= watch->xids[rank].is_heard;
    if (has_heard && watch->fd < 0 && clock_now_ms() >= watch->replace_at_ms) {
        watch->replace_at_ms = clock_now_ms() + RECHECK_MS;
        start_listener(watch);
    }
    listen_until(watch, clock_now_ms() + RECHECK_MS);
}

static void *run(void *context)
{
    struct nvml_watch *watch = context;
    start_listener(watch);
    for (uint64_t next = 0; !atomic_load(&watch->stopping);) {
        pthread_mutex_lock(&watch->lock);
        next = MAX_OF(next, watch->asked - MIN_OF(watch->asked, GROUP_KEPT_INCIDENTS));
        const struct question *question = question_of(watch, next);
        int32_t rank = question ? question->rank : VERDICT_NO_RANK;
        pthread_mutex_unlock(&watch->lock);
        if (question)
            answer(watch, next++, rank);
        else
            await_question(watch);
    }
    end_listener(watch, "the worker is stopping");
    return NULL;
}

static void release(struct nvml_watch *watch)
{
    for (size_t i = 0; i < GROUP_KEPT_INCIDENTS; i++)
        free(watch->questions[i].answer);
    if (watch->wake_fd >= 0)
        close(watch->wake_fd);
    pthread_mutex_destroy(&watch->lock);
    free(watch);
}

struct nvml_watch *nvml_watch_start(const struct rank_setup *setup, struct error *error)
{
    struct nvml_watch *watch = memory_alloc(1, sizeof(*watch));
    watch->setup = setup;
    watch->fd = -1;
    pthread_mutex_init(&watch->lock, NULL);
    watch->wake_fd = eventfd(0, EFD_CLOEXEC);
    if (watch->wake_fd < 0)
        error_format_errno(error, "cannot create an eventfd");
    else if (thread_start(&watch->thread, "nvml", run, watch, error))
        return watch;
    release(watch);
    return NULL;
}

void nvml_watch_destroy(struct nvml_watch *watch)
{
    atomic_store(&watch->stopping, true);
    eventfd_write(watch->wake_fd, 1);
    pthread_join(watch->thread, NULL);
    release(watch);
}

void nvml_watch_ask(struct nvml_watch *watch, int32_t rank)
{
    pthread_mutex_lock(&watch->lock);
    struct question *question = &watch->questions[watch->asked++ % GROUP_KEPT_INCIDENTS];
    free(question->answer);
    *question = (struct question){.rank = rank};
    pthread_mutex_unlock(&watch->lock);
    eventfd_write(watch->wake_fd, 1);
}

void nvml_watch_write(struct nvml_watch *watch, uint64_t incident, struct buffer *out)
{
    pthread_mutex_lock(&watch->lock);
    const struct question *question = question_of(watch, incident);
    if (question && question->answer)
        buffer_format(out, ",\"gpus\":[%s]", question->answer);
    pthread_mutex_unlock(&watch->lock);
}
