/*
 * A consistent-hash ring. Where a member's points lie depends on its own hash alone, so routers
 * that know the same workers agree without talking, and a member that leaves moves only its keys.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct router_ring_point {
    uint32_t place;
    uint32_t member;
};

struct router_ring {
    struct router_ring_point *points; /* by place */
    size_t point_count;
    uint32_t *starts; /* private: the first point in each equal arc */
};

/* Takes 1.5 KiB a member. Release it with router_ring_free(). */
struct router_ring router_ring_build(const uint64_t *member_hashes, size_t member_count);
void router_ring_free(struct router_ring *ring);
/* The index of the first point at or after the key, in constant time. Needs a member. */
size_t router_ring_find(const struct router_ring *ring, uint64_t key);
