#include "common/base/process.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/auxv.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/memory.h"
#include "common/base/str.h"

/* Unlike the program's path, this stays the same build when an upgrade replaces the file. */
#define OWN_PROGRAM "/proc/self/exe"
#define EXEC_TIMEOUT_MS 10000
#define EXIT_CANNOT_EXEC 127

void process_prepare(void)
{
    signal(SIGPIPE, SIG_IGN);
    /* If whoever started us ignored it, the kernel would discard our children's exit statuses. */
    signal(SIGCHLD, SIG_DFL);

    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
        files.rlim_cur = files.rlim_max;
        setrlimit(RLIMIT_NOFILE, &files);
    }

    /* Otherwise a socket could take the number of a closed stream, and receive the log. */
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) < 0)
            break;
    }

    /* The kernel names a process after the file that it ran, which would be "exe". */
    // NOLINTNEXTLINE(performance-no-int-to-ptr): getauxval() returns pointers as integers
    if (str_is(str_from((const char *)getauxval(AT_EXECFN)), OWN_PROGRAM))
        prctl(PR_SET_NAME, program_invocation_short_name);
}

static sigset_t stop_signals(void)
{
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SIGINT);
    return signals;
}

int process_stop_signals(struct error *error)
{
    sigset_t signals = stop_signals();
    pthread_sigmask(SIG_BLOCK, &signals, NULL);
    int fd = signalfd(-1, &signals, SFD_NONBLOCK | SFD_CLOEXEC);
    if (fd < 0)
        error_set_errno(error, "cannot watch for signals");
    return fd;
}

static int read_signal(int signal_fd)
{
    struct signalfd_siginfo info;
    return read(signal_fd, &info, sizeof(info)) == sizeof(info) ? (int)info.ssi_signo : 0;
}

int process_take_stop_signal(int signal_fd)
{
    const int64_t echo_ms = 20;
    int first = read_signal(signal_fd);
    if (first == 0)
        return 0;
    clock_sleep_ms(echo_ms);
    int next = read_signal(signal_fd);
    if (next != 0 && next != first)
        raise(next);
    return first;
}

static size_t count_strings(const char *const *strings)
{
    size_t count = 0;
    while (strings && strings[count])
        count++;
    return count;
}

/* The strings are borrowed; the caller frees the array. */
static const char **merge_environment(const char *const *settings)
{
    size_t setting_count = count_strings(settings);
    size_t inherited_count = count_strings((const char *const *)environ);
    const char **merged = memory_alloc(setting_count + inherited_count + 1, sizeof(*merged));
    size_t count = 0;
    for (; count < setting_count; count++)
        merged[count] = settings[count];
    for (size_t i = 0; i < inherited_count; i++) {
        size_t through_equals = strcspn(environ[i], "=") + 1;
        bool replaced = false;
        for (size_t j = 0; j < setting_count; j++)
            replaced |= strncmp(environ[i], settings[j], through_equals) == 0;
        if (!replaced)
            merged[count++] = environ[i];
    }
    return merged;
}

/*
 * The next three functions run between fork() and exec, where another thread's locks may be held
 * for ever. So they make system calls only.
 */

/* Libraries, and whoever started us, leave descriptors open without close-on-exec. */
static bool close_all_on_exec(void)
{
    int folder = open("/proc/self/fd", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0)
        return false;
    _Alignas(struct dirent64) char entries[4096];
    ssize_t length;
    while ((length = getdents64(folder, entries, sizeof(entries))) > 0) {
        for (ssize_t offset = 0; offset < length;) {
            const struct dirent64 *entry = (const struct dirent64 *)(entries + offset);
            int fd = 0;
            for (const char *digit = entry->d_name; *digit >= '0' && *digit <= '9'; digit++)
                fd = fd * 10 + (*digit - '0');
            if (fd > STDERR_FILENO)
                fcntl(fd, F_SETFD, FD_CLOEXEC);
            offset += entry->d_reclen;
        }
    }
    close(folder);
    return length == 0;
}

static bool prepare_child(const struct process_child *child, pid_t parent)
{
    if (prctl(PR_SET_PDEATHSIG, (unsigned long)child->orphan_signal) != 0)
        return false;
    if (child->orphan_signal != 0 && getppid() != parent)
        _exit(EXIT_CANNOT_EXEC);
    if (child->own_group) {
        /* After `stty tostop`, a terminal stops any background group that writes to it. */
        signal(SIGTTOU, SIG_IGN);
        if (setpgid(0, 0) != 0)
            return false;
    }
    if (!close_all_on_exec())
        return false;
    for (size_t i = 0; i < child->kept_fd_count; i++) {
        if (fcntl(child->kept_fds[i], F_SETFD, 0) != 0)
            return false;
    }
    /* dup2() onto the same number would leave close-on-exec set. */
    if (child->passed_fd >= 0 && (dup2(child->passed_fd, PROCESS_PASSED_FD) < 0 ||
                                  fcntl(PROCESS_PASSED_FD, F_SETFD, 0) != 0))
        return false;
    sigset_t blocked = stop_signals();
    return sigprocmask(SIG_SETMASK, &blocked, NULL) == 0;
}

static _Noreturn void become_child(const struct process_child *child, const char **environment,
                                   pid_t parent, int report_fd)
{
    if (report_fd == PROCESS_PASSED_FD)
        report_fd = fcntl(report_fd, F_DUPFD_CLOEXEC, PROCESS_PASSED_FD + 1);
    if (prepare_child(child, parent))
        execve(OWN_PROGRAM, (char *const *)child->arguments, (char *const *)environment);
    int cause = errno;
    ssize_t written = write(report_fd, &cause, sizeof(cause));
    (void)written;
    _exit(EXIT_CANNOT_EXEC);
}

/*
 * The errno with which the child failed to exec, or 0. A child that is too slow to tell counts as
 * started: the caller has to watch it in any case.
 */
static int await_exec(int report_fd)
{
    struct pollfd report = {.fd = report_fd, .events = POLLIN};
    int cause = 0;
    if (poll(&report, 1, EXEC_TIMEOUT_MS) == 1 &&
        read(report_fd, &cause, sizeof(cause)) == sizeof(cause))
        return cause;
    return 0;
}

pid_t process_spawn(const struct process_child *child, struct error *error)
{
    int report[2];
    if (pipe2(report, O_CLOEXEC) != 0) {
        error_set_errno(error, "cannot start a process");
        return -1;
    }
    const char **environment = merge_environment(child->environment);
    pid_t parent = getpid();

    /* None of this process's handlers may run in the child. */
    sigset_t all;
    sigset_t previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    pid_t pid = fork();
    if (pid == 0)
        become_child(child, environment, parent, report[1]);
    int cause = pid < 0 ? errno : 0;
    close(report[1]);
    if (pid > 0 && (cause = await_exec(report[0])) != 0)
        waitpid(pid, NULL, 0);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);

    close(report[0]);
    free(environment);
    if (cause == 0)
        return pid;
    errno = cause;
    error_set_errno(error, pid < 0 ? "cannot start a process" : "cannot run " OWN_PROGRAM);
    return -1;
}

const char *process_describe_exit(int wait_status, char *text, size_t size)
{
    if (!WIFSIGNALED(wait_status))
        snprintf(text, size, "exited with code %d", WEXITSTATUS(wait_status));
    else if (sigabbrev_np(WTERMSIG(wait_status)))
        snprintf(text, size, "was killed by SIG%s", sigabbrev_np(WTERMSIG(wait_status)));
    else
        snprintf(text, size, "was killed by signal %d", WTERMSIG(wait_status));
    return text;
}
