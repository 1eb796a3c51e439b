/* The operating system's side of a group: starting, examining and killing rank processes. */
#pragma once

#include <sys/types.h>

#include "worker/group/observation.h"

struct rank_process {
    pid_t pid;
    int exit_fd; /* readable once it has exited; -1 where the kernel has no pidfd */
    bool exited;
    int wait_status;
};

struct rank_processes {
    uint32_t count;
    struct rank_process ranks[BACKEND_MAX_RANKS];
};

/*
 * The ranks die with the calling thread. On failure, those that did start are still listed.
 * `transport` is the settings of a struct transport_environment, or NULL.
 */
bool processes_spawn(struct rank_processes *processes, const struct channel *channel,
                     const char *const *transport, struct error *error);
/* Sleeps until a rank exits, `wake_fd` (or -1) is readable, or the time is up; then reaps. */
void processes_wait(struct rank_processes *processes, int wake_fd, int timeout_ms);
/* Fills in each rank's exit and, if asked, its activity and CPU time. */
void processes_observe(const struct rank_processes *processes, bool with_activity,
                       struct observation *seen);
/*
 * Kills and reaps them all. Fails, naming the rank, if one is not gone in 10 s. A driver can take
 * as long to release its contexts as to make them, so ranks on GPUs get the start-up timeout if
 * that is longer.
 */
bool processes_kill(struct rank_processes *processes, const struct rank_setup *setup,
                    int64_t startup_timeout_ms, struct error *error);
