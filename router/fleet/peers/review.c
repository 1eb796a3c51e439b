#include "router/fleet/peers/review.h"

#include <math.h>

#include "common/base/macros.h"
#include "router/fleet/peers/costs.h"
#include "router/fleet/peers/vote.h"

#define MAX_WITNESSES 7
#define MAX_CANDIDATES 32
#define FAR_SLOWER_RATIO 3

static uint64_t model_of(const struct peer *peer)
{
    return peer->model | 1; /* workers that name no model are peers too */
}

/* Within a model, other engines come first. */
static int by_model(const void *left, const void *right)
{
    const struct peer *a = *(struct peer *const *)left;
    const struct peer *b = *(struct peer *const *)right;
    if (model_of(a) != model_of(b))
        return PEER_COMPARE(model_of(a), model_of(b));
    return !a->slowness != !b->slowness ? (a->slowness ? -1 : 1) : PEER_COMPARE(a->id, b->id);
}

static void judge_engine(struct peer **engines, size_t count, size_t at, int64_t now_ms)
{
    struct peer *peer = engines[at];
    struct peer_ratio answers[MAX_WITNESSES];
    size_t answer_count = 0;
    size_t asked_count = peer_slowness_is_in_question(peer->slowness) ? count - 1 : 0;
    asked_count = MIN_OF(asked_count, MAX_CANDIDATES);
    for (size_t i = 0; i < asked_count && answer_count < MAX_WITNESSES; i++) {
        /* Spread out, since neighbours in the list may share a machine. */
        struct peer *witness = engines[(at + 1 + i * ((count - 1) / asked_count)) % count];
        if (witness->presence != PEER_UP)
            continue;
        answers[answer_count] =
            peer_slowness_ask(witness->slowness, peer->slowness, peer->stall_ms, now_ms);
        answer_count += answers[answer_count].least > 0;
    }
    peer_slowness_judge(peer->slowness, answers, answer_count, peer->stall_ms, now_ms);
    peer->slowness->has_peers = count > 1;
}

static bool could_serve(const struct peer *peer)
{
    return peer->presence == PEER_UP && !peer->is_outvoted;
}

/* At most half wait, as the fault may be in the router's own network. The steadiest go first. */
static void judge_flapping(struct peer **group, size_t count, int64_t now_ms)
{
    size_t up_count = 0;
    size_t trusted_count = 0;
    for (size_t i = 0; i < count; i++) {
        struct peer *peer = group[i];
        peer->should_wait =
            peer_flapping_step(&peer->flapping, peer->presence, peer->stall_ms, now_ms) &&
            !peer->is_needed;
        up_count += could_serve(peer);
        trusted_count += could_serve(peer) && !peer->should_wait;
    }
    size_t lacking_count = DIVIDE_UP(up_count, 2) - MIN_OF(trusted_count, DIVIDE_UP(up_count, 2));
    for (int64_t wait_ms = 1; lacking_count > 0; wait_ms *= 2) {
        for (size_t i = 0; i < count && lacking_count > 0; i++) {
            struct peer *peer = group[i];
            if (could_serve(peer) && peer->should_wait && peer->flapping.wait_ms <= wait_ms) {
                peer->should_wait = false;
                lacking_count--;
            }
        }
    }
    for (size_t i = 0; i < count; i++)
        group[i]->is_flapping = group[i]->should_wait && up_count > 0;
}

static float own_slowdown(const struct peer *peer)
{
    float factor = peer->slowness ? peer->slowness->factor : peer->cost_factor;
    return fminf(fmaxf(fmaxf(factor, peer->claims.slowdown), 1), PEER_MAX_SLOWDOWN);
}

/*
 * If several serve and all are slow, the cause is one that they share, and no move would help. Then
 * only one that is far slower than the best of them is slow.
 */
static void set_slowdowns(struct peer **group, size_t count)
{
    size_t serving_count = 0;
    float least = PEER_MAX_SLOWDOWN;
    for (size_t i = 0; i < count; i++) {
        if (!could_serve(group[i]) || group[i]->is_flapping)
            continue;
        serving_count++;
        least = fminf(least, own_slowdown(group[i]));
    }
    float shared = serving_count > 1 ? least : 1;
    for (size_t i = 0; i < count; i++) {
        float slowdown = own_slowdown(group[i]) / shared;
        group[i]->slowdown = shared == 1 || slowdown >= FAR_SLOWER_RATIO ? slowdown : 1;
    }
}

static void judge_model(struct peer **group, size_t count, int64_t now_ms)
{
    size_t engine_count = 0;
    while (engine_count < count && group[engine_count]->slowness)
        engine_count++;
    for (size_t i = 0; i < engine_count; i++)
        judge_engine(group, engine_count, i, now_ms);
    judge_flapping(group, count, now_ms);
    set_slowdowns(group, count);
}

void peers_review(struct peer **peers, size_t count, int64_t now_ms)
{
    peers_vote(peers, count);
    peers_compare_costs(peers, count, now_ms);
    peers_judge_groups(peers, count, by_model, model_of, judge_model, now_ms);
}
