#include "common/base/effort.h"

#include <stddef.h>
#include <stdint.h>

#define CHECKS_PER_QUESTION 32

static _Thread_local struct effort {
    struct effort_owner *owner;
    uint32_t checks;
    bool cannot_pause;
    bool must_unwind;
} effort;

void effort_set_owner(struct effort_owner *owner)
{
    effort = (struct effort){.owner = owner};
}

bool effort_is_urgent(void)
{
    return effort.owner && effort.owner->is_urgent;
}

static bool wait_for(const _Atomic bool *event)
{
    effort.must_unwind = !effort.owner->wait(effort.owner, event);
    return !effort.must_unwind;
}

bool effort_check(void)
{
    if (effort.must_unwind)
        return false;
    if (!effort.owner || ++effort.checks % CHECKS_PER_QUESTION != 0 ||
        effort.owner->has_time(effort.owner))
        return true;
    effort.must_unwind = true;
    return !effort.cannot_pause && wait_for(NULL);
}

bool effort_run_whole(void (*attempt)(void *), void (*discard)(void *), void *context)
{
    do {
        effort.cannot_pause = true;
        attempt(context);
        effort.cannot_pause = false;
        if (!effort.must_unwind)
            return true;
        discard(context);
    } while (wait_for(NULL));
    return false;
}

bool effort_can_wait(void)
{
    return effort.owner != NULL;
}

bool effort_wait_for(const _Atomic bool *event)
{
    return wait_for(event);
}
