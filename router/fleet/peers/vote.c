#include "router/fleet/peers/vote.h"

#define LEAST_VOTERS 3

static uint64_t class_of(const struct peer *peer)
{
    return peer->voted_class;
}

static int by_answer(const void *left, const void *right)
{
    const struct peer *a = *(struct peer *const *)left;
    const struct peer *b = *(struct peer *const *)right;
    return a->voted_class != b->voted_class ? PEER_COMPARE(a->voted_class, b->voted_class)
                                            : PEER_COMPARE(a->voted_answer, b->voted_answer);
}

/* `group` is in the order of its answers. */
static bool has_answer(struct peer **group, size_t count, uint64_t answer)
{
    size_t low = 0;
    for (size_t high = count; low < high;) {
        size_t middle = (low + high) / 2;
        if (group[middle]->voted_answer < answer)
            low = middle + 1;
        else
            high = middle;
    }
    return low < count && group[low]->voted_answer == answer;
}

/* A worker that is not ready may have found itself wrong, so its answer convicts nobody. */
static struct peer_vote count_votes(struct peer **group, size_t count)
{
    struct peer_vote vote = {0};
    uint32_t agreeing = 0;
    for (size_t i = 0; i < count; i++) {
        if (i > 0 && group[i]->voted_answer != group[i - 1]->voted_answer)
            agreeing = 0;
        vote.voter_count += group[i]->presence != PEER_FAILED;
        agreeing += group[i]->presence == PEER_UP;
        if (agreeing > vote.majority_count) {
            vote.majority_count = agreeing;
            vote.expected = group[i]->voted_answer;
        }
    }
    return vote;
}

static void judge_class(struct peer **group, size_t count, int64_t now_ms)
{
    (void)now_ms;
    struct peer_vote vote = count_votes(group, count);
    bool is_decided =
        vote.voter_count >= LEAST_VOTERS && 2 * vote.majority_count > vote.voter_count;
    for (size_t i = 0; i < count; i++) {
        struct peer *peer = group[i];
        /* The answer that a worker gave before it failed is no news. */
        if (is_decided && (peer->is_outvoted || peer->presence == PEER_UP)) {
            peer->vote = vote;
            peer->is_outvoted = true;
        }
        /* It is no less wrong while some of the majority restart, but it is once all have gone. */
        peer->vote.answer = peer->voted_answer;
        peer->is_outvoted &= peer->voted_answer != peer->vote.expected &&
                             has_answer(group, count, peer->vote.expected);
    }
}

void peers_vote(struct peer **peers, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        struct peer *peer = peers[i];
        /* One that reloads has no answer for a while. */
        if (peer->claims.answer == 0 && peer->presence != PEER_UP)
            continue;
        uint64_t probe_class = peer->claims.answer != 0 ? peer->claims.probe_class : 0;
        peer->is_outvoted &= probe_class == peer->voted_class;
        peer->voted_class = probe_class;
        peer->voted_answer = peer->claims.answer;
    }
    peers_judge_groups(peers, count, by_answer, class_of, judge_class, 0);
}
