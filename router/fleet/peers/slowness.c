#include "router/fleet/peers/slowness.h"

#include <math.h>
#include <stdlib.h>

#include "common/base/macros.h"

/* A third of the speed must be found, though the bounds understate it. */
#define SLOW_RATIO 2.0F
#define SOUND_RATIO 1.5F
#define TELLING_SAMPLES 3
#define FADING 0.8F
#define FIRST_CANARIES 5
/* A verdict that nothing has borne out for so many stall timeouts ends, and traffic tests it. */
#define LAPSE_STALL_TIMEOUTS 6
#define MAX_DOUBLINGS 4

static void end_spell(struct peer_slowness *slowness)
{
    slowness->spell = (struct peer_spell){0};
    slowness->factor = 0;
}

static float ratio_of(const struct peer_spell *spell)
{
    return spell->busy_ms / spell->due_ms;
}

static void follow_spell(struct peer_slowness *slowness, const struct peer_sample *sample,
                         struct peer_ratio ratio, int64_t stall_ms, int64_t now_ms)
{
    struct peer_spell *spell = &slowness->spell;
    bool is_slow = ratio.least >= SLOW_RATIO;
    bool is_sound = ratio.most < SOUND_RATIO;
    spell->most_ratio = FADING * spell->most_ratio + (1 - FADING) * ratio.most;
    if (!is_slow && !is_sound && ratio.most > SOUND_RATIO * ratio.least)
        return; /* the load is too new to tell */
    spell->busy_ms = FADING * spell->busy_ms + sample->busy_ms;
    spell->due_ms = FADING * spell->due_ms + sample->busy_ms / ratio.least;
    if (is_slow) {
        spell->slow_count++;
        spell->slow_ms = now_ms;
    }
    if (is_slow && sample->source != PEER_CANARY) {
        spell->tried_ms = now_ms;
        if (sample->rank != slowness->rank)
            slowness->rank = PEER_NO_RANK;
    }
    if (is_slow)
        spell->sound_count = 0;
    else if (is_sound && spell->sound_count++ == 0)
        spell->sound_since_ms = sample->began_ms;
    bool has_recovered =
        spell->sound_count >= TELLING_SAMPLES + (slowness->factor > 0) &&
        now_ms - spell->sound_since_ms >= stall_ms * (slowness->factor > 0 ? 5 : 3) / 10;
    if (has_recovered || (slowness->factor == 0 && ratio_of(spell) < SOUND_RATIO))
        end_spell(slowness);
}

void peer_slowness_take(struct peer_slowness *slowness, const struct peer_sample *sample,
                        int64_t stall_ms, int64_t now_ms)
{
    for (size_t i = PEER_RECENT_SAMPLES - 1; i > 0; i--)
        slowness->recent[i] = slowness->recent[i - 1];
    slowness->recent[0] = *sample;
    slowness->sampled_ms = now_ms;

    struct peer_record *record = &slowness->records[sample->source];
    struct peer_ratio ratio = peer_record_compare(record, sample, INT64_MAX);
    bool is_canary = sample->source == PEER_CANARY;
    if (slowness->spell.began_ms == 0 && ratio.least >= SLOW_RATIO && !is_canary) {
        slowness->spell.began_ms = sample->began_ms;
        slowness->spell.most_ratio = ratio.most;
        slowness->rank = sample->rank;
    }
    if (slowness->spell.began_ms == 0) {
        if (ratio.least < SOUND_RATIO)
            peer_record_add(record, sample);
        if (!is_canary && ratio.least > 0 && ratio.most < SOUND_RATIO)
            slowness->lapse_count = 0;
        return;
    }
    /* A canary may have waited for a place, so it raises no verdict. Streams do not tell their
     * rank. */
    bool is_of_one_rank = slowness->factor > 0 && slowness->rank != PEER_NO_RANK;
    bool counts =
        is_canary ? slowness->factor > 0 : sample->source == PEER_COUNTERS || !is_of_one_rank;
    if (counts && ratio.least > 0)
        follow_spell(slowness, sample, ratio, stall_ms, now_ms);
}

bool peer_slowness_is_in_question(const struct peer_slowness *slowness)
{
    return slowness->spell.slow_count >= TELLING_SAMPLES - 1;
}

/* A verdict can stand for days, and must not cost many canaries all that time. */
static int64_t canary_interval_ms(const struct peer_slowness *slowness, int64_t stall_ms,
                                  int64_t now_ms)
{
    bool is_old = slowness->spell.began_ms != 0 &&
                  now_ms - slowness->spell.began_ms >= LAPSE_STALL_TIMEOUTS * stall_ms;
    return is_old ? stall_ms / 5 : stall_ms / 20;
}

struct peer_ratio peer_slowness_ask(struct peer_slowness *witness,
                                    const struct peer_slowness *slowness, int64_t stall_ms,
                                    int64_t now_ms)
{
    if (witness->factor > 0)
        return (struct peer_ratio){0};
    if (now_ms - witness->sampled_ms >= canary_interval_ms(slowness, stall_ms, now_ms))
        witness->asked_ms = now_ms;
    int64_t began_ms = slowness->spell.began_ms;
    struct peer_ratio sum = {0};
    float total_weight = 0;
    unsigned count = 0;
    for (size_t i = 0; i < PEER_RECENT_SAMPLES; i++) {
        const struct peer_sample *sample = &witness->recent[i];
        if (sample->began_ms < MAX_OF(began_ms, now_ms - stall_ms))
            break;
        /* What it has learnt since would make a change that it shares look usual. */
        struct peer_ratio ratio =
            peer_record_compare(&witness->records[sample->source], sample, began_ms);
        if (ratio.least == 0)
            continue;
        /* Close bounds say more. Below 1 there is nothing to tell apart. */
        ratio = (struct peer_ratio){fmaxf(ratio.least, 1), fmaxf(ratio.most, 1)};
        float weight = powf(ratio.least / ratio.most, 2);
        sum.least += weight * ratio.least;
        sum.most += weight * ratio.most;
        total_weight += weight;
        count++;
    }
    if (count < PEER_RECENT_SAMPLES - 1 || total_weight == 0)
        return (struct peer_ratio){0};
    return (struct peer_ratio){sum.least / total_weight, sum.most / total_weight};
}

static int compare_answers(const void *left, const void *right)
{
    const struct peer_ratio *a = left;
    const struct peer_ratio *b = right;
    return (a->most > b->most) - (a->most < b->most);
}

/* When a whole fleet recovers, one worker is the last to show it. So it must stay apart a while. */
static bool is_proven(const struct peer_spell *spell, int64_t stall_ms, int64_t now_ms)
{
    return spell->slow_count >= TELLING_SAMPLES && spell->sound_count == 0 &&
           spell->slow_ms - spell->began_ms >= stall_ms * 6 / 10 && spell->apart_since_ms != 0 &&
           spell->slow_ms - spell->apart_since_ms >= stall_ms * 15 / 100 &&
           now_ms - spell->slow_ms <= stall_ms / 5;
}

/*
 * Canaries alone do not keep a verdict for ever. Their record is from an idle fleet, and a peer on
 * the same machine may be slowing them with the very traffic that the verdict has given it.
 */
static void let_lapse(struct peer_slowness *slowness, int64_t stall_ms, int64_t now_ms)
{
    const struct peer_spell *spell = &slowness->spell;
    bool is_named = slowness->factor > 0;
    int64_t lapse_ms = is_named ? LAPSE_STALL_TIMEOUTS * stall_ms : stall_ms;
    bool is_untried = is_named && now_ms - spell->tried_ms >=
                                      lapse_ms << MIN_OF(slowness->lapse_count, MAX_DOUBLINGS);
    slowness->lapse_count += is_untried;
    if (is_untried || (spell->began_ms != 0 && now_ms - spell->slow_ms >= lapse_ms))
        end_spell(slowness);
}

void peer_slowness_judge(struct peer_slowness *slowness, struct peer_ratio *answers, size_t count,
                         int64_t stall_ms, int64_t now_ms)
{
    struct peer_spell *spell = &slowness->spell;
    let_lapse(slowness, stall_ms, now_ms);
    if (spell->began_ms == 0 || count == 0)
        return;
    qsort(answers, count, sizeof(*answers), compare_answers);
    /* It takes proof to end a verdict, as it does to begin one. */
    float usual = slowness->factor > 0 ? answers[count / 2].least : answers[count / 2].most;
    float factor = ratio_of(spell) / usual;
    if (factor < SLOW_RATIO)
        spell->apart_since_ms = 0;
    else if (spell->apart_since_ms == 0)
        spell->apart_since_ms = now_ms;
    if (spell->most_ratio / usual >= SOUND_RATIO)
        spell->differed_ms = now_ms;
    /* On a noisy machine no run of samples may be sound, though their average is. */
    bool is_over = (factor < SOUND_RATIO && usual >= SLOW_RATIO) ||
                   now_ms - spell->differed_ms >= stall_ms / 2;
    if (slowness->factor > 0)
        slowness->factor = is_over ? 0 : fmaxf(factor, SOUND_RATIO);
    else if (!is_over && is_proven(spell, stall_ms, now_ms))
        slowness->factor = factor;
}

bool peer_slowness_take_canary_turn(struct peer_slowness *slowness, bool is_idle, int64_t stall_ms,
                                    int64_t now_ms)
{
    uint64_t known_count = slowness->records[PEER_CANARY].added_count;
    bool is_known = known_count >= PEER_RECORD_QUORUM;
    bool is_asked = slowness->asked_ms != 0 && now_ms - slowness->asked_ms < stall_ms / 10;
    bool is_wanted = (is_idle && known_count < FIRST_CANARIES && slowness->spell.began_ms == 0 &&
                      slowness->first_canary_count < 2 * FIRST_CANARIES) ||
                     (is_known && slowness->factor > 0) ||
                     (is_known && is_asked && is_idle && slowness->asked_ms > slowness->sampled_ms);
    if (!is_wanted || !slowness->has_peers ||
        now_ms - slowness->canary_ms < canary_interval_ms(slowness, stall_ms, now_ms))
        return false;
    slowness->canary_ms = now_ms;
    slowness->first_canary_count += known_count < FIRST_CANARIES;
    return true;
}
