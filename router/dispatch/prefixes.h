/*
 * The beginnings of prompts that this router has lately sent to each worker, and so a guess at what
 * their caches hold. It has a fixed size, and a new entry replaces an old one. It only weighs load:
 * where a prompt goes depends on the ring. Zeroed is empty; any thread may call these.
 */
#pragma once

#include <stdatomic.h>

#include "router/dispatch/policy.h"

#define ROUTER_PREFIX_SLOTS 65536

struct router_prefixes {
    _Atomic uint64_t slots[ROUTER_PREFIX_SLOTS]; /* part of a key, and a count of tokens */
};

/* Records a prompt of so many tokens, and returns how many of them the worker must compute. */
uint32_t router_prefixes_add(struct router_prefixes *prefixes, uint64_t worker_id,
                             struct router_affinity affinity, uint32_t tokens);
