#include "tests/faults/throttle.h"

#include <signal.h>
#include <time.h>

#include "common/base/clock.h"

/* Each waking may wait for a core. That is excused, so many short sleeps would hide the fault. */
#define MIN_SLEEP_NS 200000
#define MIN_EARLY_SLEEP_NS (50 * NS_PER_MS)
#define MAX_CREDIT_NS (10 * NS_PER_MS)
#define MAX_SLEEP_NS (250 * NS_PER_MS) /* half the shortest stall timeout of any test */

static struct {
    double factor; /* 0 without the fault */
    int64_t began_ns;
    int64_t slept_ns;   /* in this step */
    int64_t carried_ns; /* from earlier ones */
} state;

/* A time in which the rank was stopped is no work. Multiplied, it would be a second fault. */
static volatile sig_atomic_t was_stopped;

static void note_continued(int number)
{
    (void)number;
    was_stopped = true;
}

void throttle_begin_step(const struct rules *rules)
{
    state.factor = 0;
    /* Of several, the worst counts, or a mild one would keep a crawl from happening. */
    for (const struct rule *rule = rules->all; rule < rules->all + rules->count; rule++) {
        if (str_is(rule_text(rule, "action"), "throttle") && rule_claim(rule))
            state.factor =
                MAX_OF(state.factor, json_object_get_double(json_member(rule->json, "factor")));
    }
    if (state.factor > 0)
        signal(SIGCONT, note_continued);
    was_stopped = false;
    state.began_ns = clock_now_ns();
    state.slept_ns = 0;
}

static int64_t owed_ns(const struct progress_record *progress)
{
    if (state.factor <= 1 || was_stopped)
        return 0;
    int64_t own_ns = clock_now_ns() - state.began_ns - progress_waited_ns(progress);
    return (int64_t)((state.factor - 1) * (double)(own_ns - state.slept_ns)) - state.slept_ns +
           state.carried_ns;
}

static void pay(struct progress_record *progress, int64_t least_ns)
{
    for (int64_t left_ns = owed_ns(progress); left_ns >= least_ns;) {
        int64_t before_ns = clock_now_ns();
        nanosleep(&(struct timespec){.tv_nsec = MIN_OF(left_ns, MAX_SLEEP_NS)}, NULL);
        PROGRESS_ADVANCE(progress->work);
        int64_t slept_ns = clock_now_ns() - before_ns;
        state.slept_ns += slept_ns;
        left_ns -= slept_ns;
    }
}

void throttle_catch_up(struct progress_record *progress)
{
    pay(progress, MIN_EARLY_SLEEP_NS);
}

void throttle_end_step(struct progress_record *progress)
{
    pay(progress, MIN_SLEEP_NS);
    int64_t left_ns = owed_ns(progress);
    state.carried_ns = MAX_OF(left_ns, -MAX_CREDIT_NS);
}
