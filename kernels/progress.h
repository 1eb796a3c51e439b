/*
 * What a rank shows of its work, in memory that the supervisor reads. The back end writes it as
 * work completes. The fields are plain integers so that a GPU can write them too; hosts go through
 * PROGRESS_LOAD and PROGRESS_STORE.
 */
#pragma once

#include <stdint.h>

enum progress_phase {
    /* Start-up, in order. */
    PHASE_SPAWN,
    PHASE_OPEN_DEVICE,
    PHASE_CONNECT, /* this and the next only in a trial */
    PHASE_TRY_TRANSPORT,
    PHASE_LOAD_WEIGHTS,
    PHASE_ALLOCATE_CACHE,
    PHASE_WARM_UP,
    /* Serving. */
    PHASE_IDLE,
    PHASE_EMBED,
    PHASE_ATTENTION,
    PHASE_MLP,
    PHASE_ALL_REDUCE,
    PHASE_LOGITS,
    PHASE_GATHER,
    PHASE_SAMPLE,
    PHASE_COUNT,
};

/* Where in the forward pass a collective stands. */
enum collective_site {
    SITE_EMBEDDING,
    SITE_ATTENTION,
    SITE_MLP,
    SITE_LOGITS,
    SITE_EXPERTS, /* where a layer sums its experts apart from its MLP */
};

struct collective_tag {
    int32_t layer; /* -1 outside the layers */
    enum collective_site site;
};

struct progress_record {
    /* Advances whenever a tile of work completes. Nothing else counts as progress. */
    uint64_t work;
    /* Advances at least every 100 ms while the rank waits for its peers. */
    uint64_t heartbeat;
    uint64_t step;
    /* The collectives entered in this step, as progress_trail_add() folds them; 0 at its start. */
    uint64_t trail;
    /* How many of those have returned. */
    uint32_t collectives_left;
    int32_t layer; /* -1 outside the layers */
    uint32_t phase;

    /* Times within this step, which the rank resets before it stores `step`. */
    /* How long it has waited for peers that had not yet come to a collective. */
    int64_t waited_ns;
    /* A GPU cannot see its peers arrive. It counts all its time in collectives, by its own clock.
     */
    int64_t inside_ns;
    /* How long a GPU's host was kept from running. That much of `inside_ns` is its own doing. */
    int64_t absent_ns;
    /* A delay that is meant, and so counts as usual work. Injected faults pace steps with it. */
    int64_t paced_ns;
} __attribute__((aligned(128)));

#define PROGRESS_LOAD(field) __atomic_load_n(&(field), __ATOMIC_ACQUIRE)
#define PROGRESS_STORE(field, value) __atomic_store_n(&(field), value, __ATOMIC_RELEASE)
#define PROGRESS_ADD(field, count) __atomic_fetch_add(&(field), count, __ATOMIC_RELAXED)
#define PROGRESS_ADVANCE(field) PROGRESS_ADD(field, 1)

#ifdef __CUDACC__
#define PROGRESS_INLINE static inline __host__ __device__
#else
#define PROGRESS_INLINE static inline
#endif

/*
 * A trail is a count of collectives (the top 16 bits) and a hash of their layers, sites and
 * sizes, in one word so that a reader never sees one without the other.
 */
PROGRESS_INLINE uint32_t progress_trail_count(uint64_t trail)
{
    return (uint32_t)(trail >> 48);
}

PROGRESS_INLINE uint64_t progress_trail_add(uint64_t trail, struct collective_tag tag,
                                            uint64_t elements)
{
    const uint64_t odd = UINT64_C(0x9E3779B97F4A7C15);
    uint64_t hash = (trail ^ ((uint64_t)(uint32_t)tag.layer << 8 | (uint64_t)tag.site)) * odd;
    hash = ((hash ^ hash >> 32) + elements) * odd;
    return (uint64_t)(progress_trail_count(trail) + 1) << 48 | hash >> 16;
}

/* The part of this step that is not the rank's own time, but its peers'. */
int64_t progress_waited_ns(const struct progress_record *progress);
void progress_reset_times(struct progress_record *progress);

/* "attention", "all_reduce" and so on, as /status shows them. */
const char *progress_phase_name(uint32_t phase);
