/*
 * The transport ladder. A driver can advertise peer access that hangs or corrupts, and a card's
 * name says nothing, so each transport is tried for real, by fresh ranks, and the first that
 * gives the right sums is the one that the group uses.
 */
#pragma once

#include "common/base/buffer.h"
#include "worker/group/errand.h"

enum rung_result {
    RUNG_NOT_TRIED,
    RUNG_SKIPPED, /* ruled out by the user's settings */
    RUNG_PASSED,
    RUNG_ERROR,
    RUNG_WRONG_VALUE,
    RUNG_TIMEOUT,
};

struct ladder_rung {
    enum rung_result result;
    struct error message;   /* why it failed or was skipped; a caveat, if any, when it passed */
    struct gpu_trial trial; /* if it passed: each size's time on the slowest rank */
    bool may_use_host;      /* the top rung passed, but not all of it need be peer access */
};

struct ladder_memory {
    uint64_t free_bytes;
    uint64_t total_bytes;
};

struct ladder {
    bool has_transport; /* false on the CPU, and for one rank */
    enum transport transport;
    struct transport_environment environment;
    struct ladder_memory memory[GPU_MAX_DEVICES]; /* by rank, with that transport connected */
    struct ladder_rung rungs[TRANSPORT_COUNT];
};

/* The transport's name, or "peer_or_host" for a top rung that may use the host. */
const char *ladder_rung_name(const struct ladder *ladder, enum transport transport);
/* Whether the driver claims peer access in both directions. */
bool ladder_pair_is_claimed(const struct rank_gpu *first, const struct rank_gpu *second);
/* "passed", "wrong_value" and so on. */
const char *ladder_result_name(enum rung_result result);

/*
 * Tries one transport among the setup's ranks and fills in its rung. The first rung to pass
 * becomes the ladder's transport. False for a failure that is not the transport's.
 */
bool ladder_try(struct ladder *ladder, enum transport transport, const struct rank_setup *setup,
                const struct errand_limits *limits, struct error *error);
/*
 * The top rung asks for peer access between all the GPUs, which across a host bridge can be slower
 * than what NCCL would choose. If that rung is the ladder's transport, this times NCCL's own choice
 * too, and takes it if it is clearly faster. NVLink needs no such comparison.
 */
void ladder_compare_levels(struct ladder *ladder, const struct rank_setup *setup,
                           const struct errand_limits *limits);
/* Goes down a zeroed ladder until a rung passes, and logs each. One rank only tries its device. */
bool ladder_descend(struct ladder *ladder, const struct rank_setup *setup,
                    const struct errand_limits *limits, struct error *error);

/* Appends {"transport":…,"result":…,"message":… and leaves the object open. */
void ladder_write_rung(struct buffer *out, const struct ladder *ladder, enum transport transport);
