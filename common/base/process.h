/* This process, and its children. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "common/base/error.h"

#define PROCESS_PASSED_FD 3

/*
 * For every command: ignores SIGPIPE, raises the open-file limit to the hard limit, and gives a
 * child of process_spawn() the name in its first argument, for ps and top.
 */
void process_prepare(void);
/* Blocks SIGTERM and SIGINT in this thread, and returns a non-blocking signalfd for them, or -1. */
int process_stop_signals(struct error *error);
/*
 * The number of a signal that waits on that descriptor, or 0. The same one again within a moment
 * counts as one: timeout(1), for example, signals its child and then its process group.
 */
int process_take_stop_signal(int signal_fd);

struct process_child {
    /* Runs this same program again with these arguments: NULL-terminated, the name first. */
    const char *const *arguments;
    /* NAME=value settings, NULL-terminated, that add to or replace this process's; or NULL. */
    const char *const *environment;
    /* The child finds this descriptor as PROCESS_PASSED_FD; or -1. */
    int passed_fd;
    /* The child finds these under the same numbers, which must be above PROCESS_PASSED_FD. */
    const int *kept_fds;
    size_t kept_fd_count;
    /* What the child gets when the *thread* that spawned it ends. */
    int orphan_signal;
    /* Puts it in a process group of its own, out of reach of signals sent to ours. */
    bool own_group;
};

/*
 * Returns the child's id, or -1. Safe in a threaded process. The child starts with no signal
 * blocked, except that SIGTERM and SIGINT stay blocked until it chooses what to do with them.
 * It inherits the standard streams, the passed and kept descriptors, and no other.
 */
pid_t process_spawn(const struct process_child *child, struct error *error);
/* Writes "exited with code 3" or "was killed by SIGSEGV" for a status from waitpid(). */
const char *process_describe_exit(int wait_status, char *text, size_t size);
