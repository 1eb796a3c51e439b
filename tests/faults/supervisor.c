/*
 * Faults of the supervisor's own, for tests/lockstep-faulty:
 *   stick_scheduler   the scheduler does not return from planning a step while the file exists
 *   ignore_kill       SIGKILL does nothing, as to a process that is stuck in a driver
 */
#include <signal.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "tests/faults/rules.h"
#include "worker/engine/scheduler.h"

static bool is_asked(const char *action)
{
    static _Thread_local struct rules rules;
    rules_read(&rules, getpid(), -1, NULL);
    return rules_claim(&rules, action) != NULL;
}

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names. */
__typeof__(scheduler_plan) __real_scheduler_plan, __wrap_scheduler_plan;
int __real_kill(pid_t pid, int signal);
int __wrap_kill(pid_t pid, int signal);

bool __wrap_scheduler_plan(struct scheduler *scheduler, struct plan *plan)
{
    while (scheduler->queues.waiting_count > 0 && is_asked("stick_scheduler"))
        clock_sleep_ms(10);
    return __real_scheduler_plan(scheduler, plan);
}

int __wrap_kill(pid_t pid, int signal)
{
    return signal == SIGKILL && is_asked("ignore_kill") ? 0 : __real_kill(pid, signal);
}
/* NOLINTEND(bugprone-reserved-identifier) */
