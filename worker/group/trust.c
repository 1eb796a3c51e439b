#include "worker/group/trust.h"

#include <inttypes.h>
#include <sys/eventfd.h>

#include "common/base/clock.h"
#include "worker/group/shared.h"

void trust_request_probe(struct group *group)
{
    pthread_mutex_lock(&group->lock);
    group->trust.needs++;
    pthread_mutex_unlock(&group->lock);
    group->config.changed(group->config.context);
}

/* Under the lock. The engine stops at once; the group's thread reports the verdict. */
static void convict(struct group *group, const struct verdict *verdict)
{
    uint32_t generation = group_generation(group);
    if (generation == 0)
        return;
    group->trust.conviction = *verdict;
    atomic_store(&group->trust.convicted_generation, generation);
    atomic_store(&group->generation, 0);
    eventfd_write(group->wake_fd, 1);
}

void trust_convict(struct group *group, const struct verdict *verdict)
{
    pthread_mutex_lock(&group->lock);
    convict(group, verdict);
    pthread_mutex_unlock(&group->lock);
}

void trust_convict_weights(struct group *group, const struct verdict *verdict, int64_t sound_ms)
{
    struct trust *trust = &group->trust;
    pthread_mutex_lock(&group->lock);
    if (trust->known_from == group_generation(group) && sound_ms <= trust->known_since_ms) {
        known_answer_free(&trust->known);
        trust->known = (struct known_answer){0};
        group->status.trust.answer = 0;
    }
    convict(group, verdict);
    pthread_mutex_unlock(&group->lock);
}

bool trust_is_convicted(struct group *group, uint32_t generation)
{
    return generation <= atomic_load(&group->trust.convicted_generation);
}

/* It asks only for a probe, which then has to give the expected answer. */
enum dispute_outcome trust_dispute(struct group *group, uint64_t answer, uint64_t expected)
{
    struct trust *trust = &group->trust;
    pthread_mutex_lock(&group->lock);
    enum dispute_outcome outcome = DISPUTE_STALE;
    if (answer == trust->known.answer)
        outcome = reloads_dispute(&trust->reloads, expected, clock_now_ms()) ? DISPUTE_TAKEN
                                                                             : DISPUTE_REFUSED;
    pthread_mutex_unlock(&group->lock);
    if (outcome == DISPUTE_TAKEN)
        trust_request_probe(group);
    return outcome;
}

bool trust_needs_probe(struct group *group)
{
    pthread_mutex_lock(&group->lock);
    bool needs = group->trust.needs_met != group->trust.needs;
    pthread_mutex_unlock(&group->lock);
    return needs && group->config.setup.probe_interval_ms > 0;
}

uint64_t trust_begin_probe(struct group *group)
{
    pthread_mutex_lock(&group->lock);
    uint64_t needs = group->trust.needs;
    pthread_mutex_unlock(&group->lock);
    return needs;
}

static void adopt(struct group *group, const struct probe_result *result, int64_t now_ms)
{
    known_answer_adopt(&group->trust.known, result);
    group->trust.known_from = group_generation(group);
    group->trust.known_since_ms = now_ms;
}

static bool is_wrong(struct group *group, const struct probe_result *result, int64_t now_ms,
                     struct verdict *verdict)
{
    struct trust *trust = &group->trust;
    uint64_t answer = probe_result_answer(result);
    /* The worker's first answer was the wrong one, and loading again has mended it. */
    if (answer == trust->reloads.expected && probe_result_is_finite(result)) {
        adopt(group, result, now_ms);
        reloads_settle_dispute(&trust->reloads);
    }
    if (known_answer_convicts(&trust->known, result, verdict))
        return true;
    if (trust->known.answer == 0)
        adopt(group, result, now_ms);
    if (!reloads_is_disputed(&trust->reloads, now_ms))
        return false;
    *verdict = (struct verdict){.reason = VERDICT_WRONG_VALUES, .rank = VERDICT_NO_RANK};
    error_set(&verdict->text,
              "the group computes wrong values: a probe gives %016" PRIx64
              ", and a router has found that most of its peers give %016" PRIx64,
              answer, trust->reloads.expected);
    return true;
}

bool trust_judge_probe(struct group *group, uint32_t generation, uint64_t begun, int64_t cost_ns)
{
    struct trust *trust = &group->trust;
    struct trust_status *status = &group->status.trust;
    struct probe_result result = {.setup = &group->config.setup, .device = group->config.device};
    for (uint32_t rank = 0; rank < result.setup->rank_count; rank++)
        result.ranks[rank] = group->channel.header->records[rank].probe;
    int64_t now_ms = clock_now_ms();
    struct verdict verdict;

    /* Under the lock, because the records are wiped once the generation has ended. */
    pthread_mutex_lock(&group->lock);
    if (group_generation(group) == generation && is_wrong(group, &result, now_ms, &verdict))
        convict(group, &verdict);
    bool passed = group_generation(group) == generation;
    if (passed) {
        trust->needs_met = begun;
        status->passed++;
        status->passed_ms = now_ms;
    }
    status->answer = trust->known.answer;
    status->spent_ns += cost_ns;
    if (group->status.state != GROUP_READY)
        eventfd_write(group->wake_fd, 1);
    pthread_mutex_unlock(&group->lock);
    return passed;
}
