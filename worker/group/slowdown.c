#include "worker/group/slowdown.h"

#include <math.h>
#include <string.h>

#include "worker/group/step_size.h"

/* How many times as long running code may take when others use all caches, memory and siblings. */
#define MAX_CONTENTION 4
/*
 * Waits for a core are taken off a rank's time. They are measured only roughly, so this part of
 * them is then added to both that time and the usual one, lest an error dwarf a small remainder.
 */
#define CROWDING_MARGIN 0.25

void slowdown_group_init(struct slowdown_group *group, const struct rank_setup *setup)
{
    *group = (struct slowdown_group){.setup = setup, .is_uniform = true};
    for (uint32_t rank = 0; rank < setup->rank_count; rank++) {
        group->share_excess[rank] = step_share_excess(setup, rank);
        if (setup->on_gpu && strcmp(setup->gpus[rank].device.name, setup->gpus[0].device.name) != 0)
            group->is_uniform = false;
    }
}

static double granted_ns(const struct tally_rank *rank)
{
    return rank->paced_ns + rank->waking_ns;
}

/* On a CPU, work takes no longer than the processor time that it used, whatever the record says. */
static double recorded_ns(const struct slowdown_group *group, const struct tally_rank *rank)
{
    bool is_bounded = !group->setup->on_gpu && rank->ran_ns > 0;
    return (is_bounded ? fmin(rank->usual_ns, rank->ran_ns) : rank->usual_ns) + granted_ns(rank);
}

/*
 * A busy machine makes a rank wait for a core, and makes the code that it runs slower. It does not
 * stop the rank, so what it excuses beyond the waits is at most the time that the rank really ran.
 */
static double factor_over(const struct slowdown_group *group, const struct tally *tally,
                          const struct tally_rank *rank, double expected_ns)
{
    if (rank->own_ns <= 0 || rank->own_ns < tally->work_ns / 2)
        return 1;
    if (!group->setup->on_gpu) {
        double contention = 1 + (MAX_CONTENTION - 1) * tally->shared_ns / tally->work_ns;
        expected_ns = fmax(expected_ns, fmin(rank->led_ns, expected_ns * contention));
    }
    double margin_ns = CROWDING_MARGIN * rank->crowded_ns;
    return fmax(1,
                (rank->own_ns - rank->crowded_ns + margin_ns) / fmax(expected_ns + margin_ns, 1));
}

double slowdown_alone(const struct slowdown_group *group, const struct tally *tally, uint32_t rank)
{
    const struct tally_rank *own = &tally->ranks[rank];
    return factor_over(group, tally, own, recorded_ns(group, own));
}

double slowdown_of(const struct slowdown_group *group, const struct tally *tally, uint32_t rank)
{
    const struct tally_rank *own = &tally->ranks[rank];
    double common = INFINITY;
    double by_peers_ns = INFINITY;
    for (uint32_t other = 0; other < group->setup->rank_count; other++) {
        const struct tally_rank *peer = &tally->ranks[other];
        if (other == rank)
            continue;
        double peer_ns = peer->own_ns - peer->crowded_ns;
        common = fmin(common, peer_ns / fmax(recorded_ns(group, peer), 1));
        /* A peer on the same kind of device shows what these very steps cost, record or not. */
        if (group->is_uniform)
            by_peers_ns = fmin(by_peers_ns, peer->own_ns * group->share_excess[rank] +
                                                fmax(0, granted_ns(own) - granted_ns(peer)));
    }
    if (group->setup->rank_count == 1 || common < SLOWDOWN_WELL)
        common = 1;
    by_peers_ns += rank == 0 ? tally->sampling_ns : 0;
    return factor_over(group, tally, own, fmin(recorded_ns(group, own) * common, by_peers_ns));
}

double slowdown_at_most(const struct slowdown_group *group, const struct tally *tally,
                        uint32_t rank)
{
    return fmax(slowdown_of(group, tally, rank), slowdown_alone(group, tally, rank));
}

bool slowdown_dwarfs_a_peer(const struct slowdown_group *group, const struct tally *tally,
                            uint32_t rank, double factor)
{
    bool dwarfs = group->setup->rank_count == 1;
    for (uint32_t other = 0; other < group->setup->rank_count; other++) {
        const struct tally_rank *peer = &tally->ranks[other];
        double sound_ns = fmin(peer->own_ns, recorded_ns(group, peer) + peer->crowded_ns);
        dwarfs |= other != rank && tally->ranks[rank].own_ns >= factor * sound_ns;
    }
    return dwarfs;
}
