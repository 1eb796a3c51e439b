/*
 * How many times as long as usual each rank took over some work, once all that is not its own
 * fault has been allowed for. Pure.
 */
#pragma once

#include "worker/rank/channel.h"

/* Under this factor a rank is well. */
#define SLOWDOWN_WELL 1.6

/* Sums over some work. */
struct tally_rank {
    double own_ns;     /* in steps, apart from waiting for peers */
    double usual_ns;   /* what the record says of the same steps */
    double paced_ns;   /* see struct progress_record */
    double waking_ns;  /* allowed for waking up after a rest */
    double ran_ns;     /* the processor time of all its threads; 0 if that is not known */
    double led_ns;     /* that of its first thread, which works throughout a step */
    double crowded_ns; /* how long they waited for a core, as any process there would have */
};

struct tally {
    double work_ns; /* for each step, the longest of the ranks' own times */
    double steps;
    double sampling_ns; /* for which rank 0 worked on after all the others had finished */
    double shared_ns;   /* work_ns, times the part of the machine that other processes used */
    struct tally_rank *ranks;
};

struct slowdown_group {
    const struct rank_setup *setup;
    bool is_uniform; /* its ranks have the same kind of device */
    double share_excess[BACKEND_MAX_RANKS];
};

void slowdown_group_init(struct slowdown_group *group, const struct rank_setup *setup);

/* At least 1. It is 1 for a rank that holds nobody up, and if all ranks are slow alike. */
double slowdown_of(const struct slowdown_group *group, const struct tally *tally, uint32_t rank);
/* The same by the rank's own record alone, whatever its peers do. */
double slowdown_alone(const struct slowdown_group *group, const struct tally *tally, uint32_t rank);
/* The larger of those two. */
double slowdown_at_most(const struct slowdown_group *group, const struct tally *tally,
                        uint32_t rank);
/* Whether the rank took `factor` times what some peer takes when it is well. True without peers. */
bool slowdown_dwarfs_a_peer(const struct slowdown_group *group, const struct tally *tally,
                            uint32_t rank, double factor);
