/* The ways for GPUs to reach each other, and the NCCL settings that choose one. No I/O. */
#pragma once

#include <stdint.h>

#include "common/base/error.h"

#define TRANSPORT_MAX_SETTINGS 4
#define TRANSPORT_MAX_DEFAULTS 8

/* The rungs of the ladder, fastest first. */
enum transport {
    TRANSPORT_PEER,
    TRANSPORT_SHARED_MEMORY,
    TRANSPORT_SOCKET,
    TRANSPORT_COUNT,
};

/* NAME=value literals to add to the ranks' environment, with a NULL after them. */
struct transport_environment {
    const char *settings[TRANSPORT_MAX_SETTINGS + 1];
};

/* All that one rank gets: a transport's settings, and those that hold on every transport. */
struct transport_rank_environment {
    const char *settings[TRANSPORT_MAX_SETTINGS + TRANSPORT_MAX_DEFAULTS + 1];
    char host[48];
};

/* "peer", "shared_memory" or "socket". */
const char *transport_name(enum transport transport);

/* The user's NCCL_P2P_LEVEL=value, if it keeps peer access from GPUs that are far apart. */
const char *transport_find_peer_limit(const char *const *variables);

/*
 * The settings for a transport, given the user's `variables` (as in environ), none of which is
 * ever replaced. Fails, naming the variable, if one of them rules this transport out.
 */
bool transport_select(enum transport transport, const char *const *variables,
                      struct transport_environment *environment, struct error *error);

/*
 * Adds NCCL's defaults to `chosen`, which is a transport's settings or NULL, except where the
 * user's `variables` have a value. Ranks get them as they are spawned: once CUDA has started its
 * threads, a process can no longer change its environment safely.
 */
void transport_complete(const char *const *chosen, const char *const *variables, uint32_t rank,
                        bool shares_gpu, struct transport_rank_environment *environment);
