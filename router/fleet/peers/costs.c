#include "router/fleet/peers/costs.h"

#include "common/base/macros.h"

#define SLOW_RATIO 2.5F
#define SOUND_RATIO 1.75F
/* A worker's figure is of its last one and a half stall timeouts of work. */
#define TELLING_STALL_TIMEOUTS 2
#define FRESH_STALL_TIMEOUTS 30
#define MAX_DOUBLINGS 4

static uint64_t hardware_of(const struct peer *peer)
{
    bool is_comparable =
        peer->presence == PEER_UP && peer->cost_expires_ms != 0 && !peer->is_outvoted;
    return is_comparable ? peer->claims.hardware : 0;
}

static int by_cost(const void *left, const void *right)
{
    const struct peer *a = *(struct peer *const *)left;
    const struct peer *b = *(struct peer *const *)right;
    return hardware_of(a) != hardware_of(b) ? PEER_COMPARE(hardware_of(a), hardware_of(b))
                                            : PEER_COMPARE(a->claims.cost, b->claims.cost);
}

static void acquit(struct peer *peer)
{
    peer->cost_factor = 0;
    peer->costly_since_ms = 0;
}

static void judge_hardware(struct peer **group, size_t count, int64_t now_ms)
{
    /* Of two, the faster shows what the hardware can do. */
    float usual = group[(count - 1) / 2]->claims.cost;
    for (size_t i = 0; i < count; i++) {
        struct peer *peer = group[i];
        float ratio = peer->claims.cost / usual;
        if (ratio < SOUND_RATIO)
            peer->lapse_count = 0;
        if (ratio < (peer->cost_factor > 0 ? SOUND_RATIO : SLOW_RATIO))
            acquit(peer);
        else if (peer->costly_since_ms == 0)
            peer->costly_since_ms = now_ms;
        else if (now_ms - peer->costly_since_ms >= TELLING_STALL_TIMEOUTS * peer->stall_ms)
            peer->cost_factor = ratio;
    }
}

/*
 * A figure stands still while a worker is idle, as one that is found slow may be. So it expires,
 * and traffic tests the worker again: later each time that it proves to be still slow.
 */
static void age_cost(struct peer *peer, int64_t now_ms)
{
    int64_t fresh_ms = FRESH_STALL_TIMEOUTS * peer->stall_ms;
    if (peer->claims.cost != peer->known_cost) {
        peer->known_cost = peer->claims.cost;
        peer->cost_expires_ms =
            peer->known_cost > 0 ? now_ms + (fresh_ms << MIN_OF(peer->lapse_count, MAX_DOUBLINGS))
                                 : 0;
    } else if (peer->cost_expires_ms != 0 && now_ms >= peer->cost_expires_ms) {
        peer->cost_expires_ms = 0;
        peer->lapse_count += peer->cost_factor > 0;
    }
}

void peers_compare_costs(struct peer **peers, size_t count, int64_t now_ms)
{
    for (size_t i = 0; i < count; i++) {
        age_cost(peers[i], now_ms);
        if (hardware_of(peers[i]) == 0)
            acquit(peers[i]);
    }
    peers_judge_groups(peers, count, by_cost, hardware_of, judge_hardware, now_ms);
}
