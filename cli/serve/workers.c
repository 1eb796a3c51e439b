#include "cli/serve/workers.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/serve/restart.h"
#include "common/base/clock.h"
#include "common/base/json.h"
#include "common/base/log.h"
#include "common/base/memory.h"
#include "common/base/process.h"
#include "common/http/client.h"
#include "common/http/listen.h"

#define PROBE_INTERVAL_MS 20
#define PROBE_TIMEOUT_MS 1000
/* A worker answers probes as soon as it runs, but that may take a while on a cold machine. */
#define STARTING_SILENCE_MS 30000
#define KILL_TIMEOUT_MS 5000
#define FINGERPRINT_SIZE 17

struct serve_worker {
    struct serve_workers *workers;
    size_t index;
    int listen_fd;
    int admission_fd; /* the worker serves nothing until this is written to */
    char *url;
    pid_t pid; /* 0 while it is down */
    struct serve_record record;
    struct loop_watch doorman; /* while it is down */
    struct loop_timer start_timer;
    struct loop_timer probe_timer;
    struct http_call *probe;
    /* Counted in whole probes, so that a freeze of this process too counts as one. */
    int64_t silent_ms;
};

struct serve_workers {
    struct loop *loop;
    struct http_client *client;
    int exits_fd;
    struct loop_watch exits;
    struct option_list arguments;
    struct option_list environment;
    const char *api_key;
    char fingerprint[FINGERPRINT_SIZE]; /* of every worker that is ready; empty before the first */
    struct serve_worker *all;
    size_t count;
    int64_t silence_timeout_ms;
    bool is_retired;
    bool has_failed;
    struct error failure;
};

/* The kernel would go on accepting for a worker that is down, and leave the router waiting. */
static void turn_away(void *context, uint32_t events)
{
    (void)events;
    struct serve_worker *worker = context;
    int fd = accept4(worker->listen_fd, NULL, NULL, SOCK_CLOEXEC);
    if (fd >= 0)
        close(fd);
    else if (errno == EMFILE || errno == ENFILE)
        loop_watch_stop(worker->workers->loop, &worker->doorman);
}

static void stop_activity(struct serve_worker *worker)
{
    loop_watch_stop(worker->workers->loop, &worker->doorman);
    loop_timer_stop(worker->workers->loop, &worker->start_timer);
    loop_timer_stop(worker->workers->loop, &worker->probe_timer);
    if (worker->probe)
        http_call_cancel(worker->probe);
    worker->probe = NULL;
}

static void mark_down(struct serve_worker *worker)
{
    stop_activity(worker);
    worker->pid = 0;
    loop_watch_start(worker->workers->loop, &worker->doorman, worker->listen_fd, EPOLLIN);
}

static bool are_all_hopeless(const struct serve_workers *workers)
{
    for (size_t i = 0; i < workers->count; i++) {
        if (!serve_record_is_hopeless(&workers->all[i].record))
            return false;
    }
    return true;
}

static void retire(struct serve_workers *workers)
{
    workers->is_retired = true;
    for (size_t i = 0; i < workers->count; i++)
        loop_timer_stop(workers->loop, &workers->all[i].start_timer);
}

/* `fate` is such as "exited with code 1". */
static void on_death(struct serve_worker *worker, const char *fate, bool was_ended)
{
    struct serve_workers *workers = worker->workers;
    mark_down(worker);
    if (workers->is_retired)
        return;
    int64_t delay_ms = serve_record_death(&worker->record, was_ended, clock_now_ms());
    if (!worker->record.was_ever_ready) {
        error_set(&workers->failure, "before it was ever ready, worker %zu %s", worker->index,
                  fate);
    } else if (are_all_hopeless(workers)) {
        error_set(&workers->failure,
                  "every worker has failed %d times in a row; at last worker %zu %s",
                  SERVE_MAX_FAILURES, worker->index, fate);
    } else {
        log_warning("worker %zu at %s %s; restarting it in %.1f s", worker->index, worker->url,
                    fate, (double)delay_ms / 1000);
        loop_timer_start(workers->loop, &worker->start_timer, delay_ms);
        return;
    }
    workers->has_failed = true;
    retire(workers);
}

static bool is_any_ready(const struct serve_workers *workers)
{
    for (size_t i = 0; i < workers->count; i++) {
        if (workers->all[i].record.is_ready)
            return true;
    }
    return false;
}

/* What the /status of a worker that is yet to be admitted says. */
struct report {
    char fingerprint[FINGERPRINT_SIZE]; /* empty until its ranks have given their known answer */
    bool is_set_aside;
    struct error message;
};

static struct report read_report(struct str status)
{
    struct report report = {0};
    struct error unused;
    json_object *root = json_parse(status, &unused);
    struct str fingerprint = json_to_str(json_member(root, "fingerprint"));
    struct str message = json_to_str(json_member(root, "message"));
    if (fingerprint.data && json_to_str(json_member(json_member(root, "probe"), "answer")).data)
        snprintf(report.fingerprint, FINGERPRINT_SIZE, "%.*s", (int)fingerprint.length,
                 fingerprint.data);
    else
        report.is_set_aside = str_is(json_to_str(json_member(root, "state")), "set_aside");
    if (message.data)
        error_set(&report.message, "%.*s", (int)message.length, message.data);
    json_object_put(root);
    return report;
}

/* A worker reads the folder as it is then, and one name must not stand for two models at once. */
static bool admit(struct serve_worker *worker, const char *fingerprint)
{
    struct serve_workers *workers = worker->workers;
    bool differs =
        workers->fingerprint[0] != '\0' && strcmp(fingerprint, workers->fingerprint) != 0;
    if (differs && is_any_ready(workers)) {
        log_error("weights_changed: the model's files have changed, so worker %zu has the "
                  "fingerprint %s and the others have %s; it will not serve until the files are "
                  "put back, or `lockstep serve` is started again",
                  worker->index, fingerprint, workers->fingerprint);
        return false;
    }
    if (differs)
        log_warning("the model's files have changed, and no worker of the old ones is left; the "
                    "fingerprint was %s, and is now %s",
                    workers->fingerprint, fingerprint);
    snprintf(workers->fingerprint, sizeof(workers->fingerprint), "%s", fingerprint);
    eventfd_write(worker->admission_fd, 1);
    serve_record_ready(&worker->record, clock_now_ms());
    return true;
}

static void on_probe_done(void *context, const struct http_result *result)
{
    struct serve_worker *worker = context;
    worker->probe = NULL;
    struct report report = {0};
    if (!worker->record.is_ready && result->outcome == HTTP_ANSWERED)
        report = read_report(result->body);
    if (report.fingerprint[0] != '\0' && !admit(worker, report.fingerprint)) {
        kill(worker->pid, SIGKILL);
        return;
    }
    if (report.is_set_aside && !worker->record.was_ever_ready) {
        error_set(&worker->workers->failure,
                  "before it was ever ready, worker %zu was set aside: %s", worker->index,
                  report.message.message);
        worker->workers->has_failed = true;
        return;
    }
    bool is_ready = worker->record.is_ready;
    int64_t timeout_ms =
        MAX_OF(worker->workers->silence_timeout_ms, is_ready ? 0 : STARTING_SILENCE_MS);
    bool is_silent = !worker->workers->is_retired && result->outcome == HTTP_TIMED_OUT;
    worker->silent_ms = is_silent ? worker->silent_ms + PROBE_TIMEOUT_MS : 0;
    if (is_silent && worker->silent_ms >= timeout_ms) {
        log_warning("worker %zu has not answered for %.0f s; killing it", worker->index,
                    (double)worker->silent_ms / 1000);
        kill(worker->pid, SIGKILL);
        return;
    }
    loop_timer_start(worker->workers->loop, &worker->probe_timer,
                     (is_ready || report.is_set_aside) && !is_silent ? PROBE_TIMEOUT_MS
                                                                     : PROBE_INTERVAL_MS);
}

static void probe(void *context)
{
    struct serve_worker *worker = context;
    char *url = memory_format("%s/status", worker->url);
    struct http_request request = {
        .url = url,
        .api_key = worker->workers->api_key,
        .timeout_ms = PROBE_TIMEOUT_MS,
        .done = on_probe_done,
        .context = worker,
    };
    worker->probe = http_call_start(worker->workers->client, &request);
    free(url);
}

static void spawn(void *context)
{
    struct serve_worker *worker = context;
    struct serve_workers *workers = worker->workers;
    struct option_list arguments = {0};
    for (size_t i = 0; i < workers->arguments.count; i++)
        option_list_append(&arguments, memory_format("%s", workers->arguments.items[i]));
    option_list_append(&arguments, memory_format("--log-name=worker %zu", worker->index));
    option_list_append(&arguments, memory_format("--local-worker-index=%zu", worker->index));
    option_list_append(&arguments, memory_format("--admission-fd=%d", worker->admission_fd));
    /* The last process may have died without taking its admission. */
    eventfd_t untaken;
    eventfd_read(worker->admission_fd, &untaken);
    struct process_child child = {
        .arguments = (const char *const *)arguments.items,
        .environment = (const char *const *)workers->environment.items,
        .passed_fd = worker->listen_fd,
        .kept_fds = &worker->admission_fd,
        .kept_fd_count = 1,
        /* With the router gone there is nobody to drain for, and a frozen worker must go too. */
        .orphan_signal = SIGKILL,
        /* Ctrl-C must reach the router first. */
        .own_group = true,
    };
    struct error error;
    worker->pid = process_spawn(&child, &error);
    option_list_free(&arguments);
    if (worker->pid < 0) {
        error_prefix(&error, "failed to start");
        on_death(worker, error.message, false);
        return;
    }
    log_info("started worker %zu at %s, as process %d", worker->index, worker->url, worker->pid);
    loop_watch_stop(workers->loop, &worker->doorman);
    probe(worker);
}

static struct serve_worker *find_worker(struct serve_workers *workers, pid_t pid)
{
    for (size_t i = 0; i < workers->count; i++) {
        if (workers->all[i].pid == pid)
            return &workers->all[i];
    }
    return NULL;
}

/* Collects dead workers and adopted orphans. Returns whether this process has any child left. */
static bool reap(struct serve_workers *workers)
{
    int status;
    pid_t pid;
    while ((pid = waitpid(-1, &status, WNOHANG)) > 0) {
        struct serve_worker *worker = find_worker(workers, pid);
        char fate[64];
        /* A worker exits with 0 only when it is asked to. */
        if (worker)
            on_death(worker, process_describe_exit(status, fate, sizeof(fate)),
                     WIFSIGNALED(status) ? WTERMSIG(status) == SIGKILL : WEXITSTATUS(status) == 0);
    }
    return pid == 0;
}

static void on_exits(void *context, uint32_t events)
{
    (void)events;
    struct serve_workers *workers = context;
    struct signalfd_siginfo ignored;
    while (read(workers->exits_fd, &ignored, sizeof(ignored)) > 0)
        continue;
    reap(workers);
}

static bool watch_exits(struct serve_workers *workers, struct error *error)
{
    /* A dead worker's ranks come to us, as they would if we were process 1, to be waited for. */
    prctl(PR_SET_CHILD_SUBREAPER, 1UL);
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGCHLD);
    pthread_sigmask(SIG_BLOCK, &signals, NULL);
    workers->exits_fd = signalfd(-1, &signals, SFD_NONBLOCK | SFD_CLOEXEC);
    workers->exits = (struct loop_watch){.run = on_exits, .context = workers};
    return (workers->exits_fd >= 0 &&
            loop_watch_start(workers->loop, &workers->exits, workers->exits_fd, EPOLLIN)) ||
           error_set_errno(error, "cannot watch the workers");
}

static bool add_worker(struct serve_workers *workers, struct option_list *urls, struct error *error)
{
    int fd = http_listen("127.0.0.1", 0, error);
    struct error ignored;
    if (fd < 0 && (fd = http_listen("::1", 0, &ignored)) < 0)
        return error_prefix(error, "no socket for worker %zu", workers->count);
    struct serve_worker *worker = &workers->all[workers->count];
    *worker = (struct serve_worker){
        .workers = workers,
        .index = workers->count++,
        .listen_fd = fd,
        .admission_fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC),
        .url = http_listen_url(fd),
        .doorman = {.run = turn_away, .context = worker},
        .start_timer = {.run = spawn, .context = worker},
        .probe_timer = {.run = probe, .context = worker},
    };
    if (worker->admission_fd < 0)
        return error_set_errno(error, "no eventfd for worker %zu", worker->index);
    mark_down(worker);
    option_list_append(urls, memory_format("%s", worker->url));
    return true;
}

struct serve_workers *serve_workers_create(struct loop *loop, size_t count,
                                           struct option_list *urls, struct error *error)
{
    struct serve_workers *workers = memory_alloc(1, sizeof(*workers));
    workers->loop = loop;
    workers->all = memory_alloc(count, sizeof(*workers->all));
    bool ok = watch_exits(workers, error) && (workers->client = http_client_create(loop, error));
    while (ok && workers->count < count)
        ok = add_worker(workers, urls, error);
    if (ok)
        return workers;
    serve_workers_destroy(workers);
    return NULL;
}

static void signal_all(const struct serve_workers *workers, int signal)
{
    for (size_t i = 0; i < workers->count; i++) {
        if (workers->all[i].pid > 0)
            kill(workers->all[i].pid, signal);
    }
}

void serve_workers_destroy(struct serve_workers *workers)
{
    if (!workers)
        return;
    retire(workers);
    signal_all(workers, SIGKILL);
    int64_t deadline_ms = clock_now_ms() + KILL_TIMEOUT_MS;
    while (workers->arguments.count > 0 && reap(workers) && clock_now_ms() < deadline_ms)
        clock_sleep_ms(5);

    for (struct serve_worker *worker = workers->all; worker < workers->all + workers->count;
         worker++) {
        if (worker->pid > 0)
            log_error("worker %zu, process %d, has outlived SIGKILL", worker->index, worker->pid);
        stop_activity(worker);
        close(worker->listen_fd);
        if (worker->admission_fd >= 0)
            close(worker->admission_fd);
        free(worker->url);
    }
    http_client_destroy(workers->client);
    loop_watch_stop(workers->loop, &workers->exits);
    if (workers->exits_fd >= 0)
        close(workers->exits_fd);
    option_list_free(&workers->arguments);
    option_list_free(&workers->environment);
    free(workers->all);
    free(workers);
}

void serve_workers_start(struct serve_workers *workers, const struct option_list *flags,
                         const char *api_key, int64_t silence_timeout_ms)
{
    struct option_list *arguments = &workers->arguments;
    option_list_append(arguments, memory_format("lockstep"));
    option_list_append(arguments, memory_format("worker"));
    for (size_t i = 0; i < flags->count; i++)
        option_list_append(arguments, memory_format("%s", flags->items[i]));
    option_list_append(arguments, memory_format("--listen-fd=%d", PROCESS_PASSED_FD));
    workers->silence_timeout_ms = silence_timeout_ms;
    workers->api_key = api_key;
    if (api_key)
        option_list_append(&workers->environment, memory_format("LOCKSTEP_API_KEY=%s", api_key));
    for (size_t i = 0; i < workers->count && !workers->is_retired; i++)
        spawn(&workers->all[i]);
}

void serve_workers_terminate(struct serve_workers *workers)
{
    retire(workers);
    signal_all(workers, SIGTERM);
    signal_all(workers, SIGCONT);
}

size_t serve_workers_running_count(const struct serve_workers *workers)
{
    size_t count = 0;
    for (size_t i = 0; i < workers->count; i++)
        count += workers->all[i].pid > 0;
    return count;
}

bool serve_workers_check(const struct serve_workers *workers, struct error *error)
{
    if (workers->has_failed)
        *error = workers->failure;
    return !workers->has_failed;
}

bool serve_workers_are_ready(const struct serve_workers *workers)
{
    for (size_t i = 0; i < workers->count; i++) {
        if (!workers->all[i].record.is_ready)
            return false;
    }
    return true;
}
