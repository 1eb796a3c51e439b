#include "worker/group/processes.h"

#include <dirent.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/file.h"
#include "common/base/process.h"
#include "worker/group/transport.h"

#define KILL_TIMEOUT_MS 10000

bool processes_spawn(struct rank_processes *processes, const struct channel *channel,
                     const char *const *transport, struct error *error)
{
    const struct rank_setup *setup = &channel->header->setup;
    for (processes->count = 0; processes->count < setup->rank_count;) {
        struct transport_rank_environment own = {0};
        if (setup->on_gpu && setup->rank_count > 1)
            transport_complete(transport, (const char *const *)environ, processes->count,
                               setup->shares_gpu, &own);
        char index[16];
        snprintf(index, sizeof(index), "%u", processes->count);
        struct process_child child = {
            .arguments = (const char *const[]){"lockstep", "rank", index, NULL},
            .environment = own.settings,
            .passed_fd = channel->fd,
            .kept_fds = channel->sources->files.fds,
            .kept_fd_count = channel->sources->files.count,
            .orphan_signal = SIGKILL,
        };
        pid_t pid = process_spawn(&child, error);
        if (pid < 0)
            return error_prefix(error, "cannot start rank %s", index);
        processes->ranks[processes->count++] =
            (struct rank_process){.pid = pid, .exit_fd = (int)syscall(SYS_pidfd_open, pid, 0)};
    }
    return true;
}

void processes_wait(struct rank_processes *processes, int wake_fd, int timeout_ms)
{
    struct pollfd watched[BACKEND_MAX_RANKS + 1] = {{.fd = wake_fd, .events = POLLIN}};
    for (uint32_t i = 0; i < processes->count; i++)
        watched[i + 1] = (struct pollfd){.fd = processes->ranks[i].exit_fd, .events = POLLIN};
    poll(watched, processes->count + 1, timeout_ms);

    for (uint32_t i = 0; i < processes->count; i++) {
        struct rank_process *rank = &processes->ranks[i];
        if (rank->exited)
            continue;
        rank->exited = waitpid(rank->pid, &rank->wait_status, WNOHANG) == rank->pid;
        /* Also when it cannot be reaped yet, as under a debugger: polling it again would spin. */
        if (rank->exit_fd >= 0 && (rank->exited || watched[i + 1].revents != 0)) {
            close(rank->exit_fd);
            rank->exit_fd = -1;
        }
    }
}

static enum rank_activity thread_activity(pid_t pid, const char *thread)
{
    char path[PATH_MAX];
    snprintf(path, sizeof(path), "/proc/%d/task/%s/stat", pid, thread);
    struct buffer stat = {0};
    struct error unused;
    /* The state follows the name, which is in brackets and may hold any character. */
    const char *name_end =
        file_read(path, 4 * KIB, &stat, &unused) ? strrchr(stat.data, ')') : NULL;
    int state = name_end && name_end[1] == ' ' ? name_end[2] : '?';
    buffer_free(&stat);
    return state == 'T' || state == 't' ? RANK_STOPPED
           : state == 'D'               ? RANK_PAGING
           : state == 'R'               ? RANK_RUNNABLE
           : state == 'S'               ? RANK_ASLEEP
                                        : RANK_UNKNOWN;
}

/* The most telling state of any thread: the one that holds the others up may be a helper. */
static enum rank_activity process_activity(pid_t pid)
{
    char path[64];
    snprintf(path, sizeof(path), "/proc/%d/task", pid);
    enum rank_activity activity = RANK_UNKNOWN;
    DIR *threads = opendir(path);
    if (!threads)
        return activity;
    for (const struct dirent *entry; (entry = readdir(threads));) {
        enum rank_activity thread =
            entry->d_name[0] == '.' ? RANK_UNKNOWN : thread_activity(pid, entry->d_name);
        activity = MAX_OF(activity, thread);
    }
    closedir(threads);
    return activity;
}

static int64_t process_cpu_ms(pid_t pid)
{
    clockid_t clock;
    struct timespec used;
    if (clock_getcpuclockid(pid, &clock) != 0 || clock_gettime(clock, &used) != 0)
        return 0;
    return used.tv_sec * 1000 + used.tv_nsec / NS_PER_MS;
}

void processes_observe(const struct rank_processes *processes, bool with_activity,
                       struct observation *seen)
{
    for (uint32_t i = 0; i < processes->count; i++) {
        const struct rank_process *process = &processes->ranks[i];
        struct rank_observation *observed = &seen->ranks[i];
        bool examine = with_activity && !process->exited;
        observed->exited = process->exited;
        observed->wait_status = process->wait_status;
        observed->activity = examine ? process_activity(process->pid) : RANK_UNKNOWN;
        observed->cpu_ms = examine ? process_cpu_ms(process->pid) : 0;
    }
}

bool processes_kill(struct rank_processes *processes, const struct rank_setup *setup,
                    int64_t startup_timeout_ms, struct error *error)
{
    int64_t timeout_ms = MAX_OF(KILL_TIMEOUT_MS, setup->on_gpu ? startup_timeout_ms : 0);
    for (uint32_t i = 0; i < processes->count; i++) {
        if (!processes->ranks[i].exited)
            kill(processes->ranks[i].pid, SIGKILL);
    }
    int64_t deadline_ms = clock_now_ms() + timeout_ms;
    for (uint32_t i = 0; i < processes->count; i++) {
        while (!processes->ranks[i].exited && clock_now_ms() < deadline_ms)
            processes_wait(processes, -1, 10);
        if (!processes->ranks[i].exited)
            return error_set(error, "rank %u (pid %d) has not exited %.0f s after SIGKILL", i,
                             processes->ranks[i].pid, (double)timeout_ms / 1000);
    }
    processes->count = 0;
    return true;
}
