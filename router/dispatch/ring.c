#include "router/dispatch/ring.h"

#include <stdlib.h>

#include "common/base/memory.h"
#include "common/base/random.h"

/* Members' shares then differ by about 9%. */
#define POINTS_PER_MEMBER 128

static uint32_t place_of(uint64_t bits)
{
    return (uint32_t)(bits >> 32);
}

/* There are as many arcs as points. */
static size_t arc_of(const struct router_ring *ring, uint32_t place)
{
    return (size_t)(((uint64_t)place * ring->point_count) >> 32);
}

/* The points are in the order of their arcs, so none has far to move. */
static void finish_sorting(struct router_ring *ring)
{
    for (size_t i = 1; i < ring->point_count; i++) {
        struct router_ring_point point = ring->points[i];
        size_t at = i;
        for (; at > 0 && ring->points[at - 1].place > point.place; at--)
            ring->points[at] = ring->points[at - 1];
        ring->points[at] = point;
    }
}

struct router_ring router_ring_build(const uint64_t *member_hashes, size_t member_count)
{
    size_t count = member_count * POINTS_PER_MEMBER;
    struct router_ring ring = {
        .points = memory_alloc(count, sizeof(*ring.points)),
        .point_count = count,
        .starts = memory_alloc(count, sizeof(*ring.starts)),
    };
    /* A counting sort: `starts` holds each arc's size, then its end, and at last its start. */
    for (size_t member = 0; member < member_count; member++)
        for (size_t i = 0; i < POINTS_PER_MEMBER; i++)
            ring.starts[arc_of(&ring, place_of(random_at(member_hashes[member], i)))]++;
    for (size_t arc = 1; arc < count; arc++)
        ring.starts[arc] += ring.starts[arc - 1];
    for (size_t member = 0; member < member_count; member++) {
        for (size_t i = 0; i < POINTS_PER_MEMBER; i++) {
            uint32_t place = place_of(random_at(member_hashes[member], i));
            ring.points[--ring.starts[arc_of(&ring, place)]] =
                (struct router_ring_point){place, (uint32_t)member};
        }
    }
    finish_sorting(&ring);
    return ring;
}

void router_ring_free(struct router_ring *ring)
{
    free(ring->points);
    free(ring->starts);
    *ring = (struct router_ring){0};
}

size_t router_ring_find(const struct router_ring *ring, uint64_t key)
{
    uint32_t place = place_of(key);
    size_t at = ring->starts[arc_of(ring, place)];
    while (at < ring->point_count && ring->points[at].place < place)
        at++;
    return at < ring->point_count ? at : 0;
}
