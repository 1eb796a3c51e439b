#include "kernels/cpu/exchange.h"

#include "common/base/clock.h"

#define HEARTBEAT_MS 50

struct post {
    struct cpu_event arrivals; /* fires once a round */
    _Atomic int64_t arrived_ns[2];
    _Alignas(2 * CPU_CACHE_LINE) float boxes[2][CPU_BOX_FLOATS];
};

_Static_assert(sizeof(struct post) <= BACKEND_EXCHANGE_BYTES_PER_RANK, "a post fits its share");

static struct post *post_of(const struct backend *backend, uint32_t rank)
{
    return (struct post *)((char *)backend->config.exchange +
                           rank * BACKEND_EXCHANGE_BYTES_PER_RANK);
}

void cpu_exchange_enter(struct backend *backend, struct collective_tag tag, uint64_t elements)
{
    struct progress_record *progress = backend->config.progress;
    PROGRESS_STORE(progress->trail,
                   progress_trail_add(PROGRESS_LOAD(progress->trail), tag, elements));
}

void cpu_exchange_leave(struct backend *backend)
{
    struct progress_record *progress = backend->config.progress;
    PROGRESS_STORE(progress->collectives_left, PROGRESS_LOAD(progress->collectives_left) + 1);
}

float *cpu_exchange_outbox(const struct backend *backend)
{
    return post_of(backend, backend->config.rank)->boxes[backend->outbox];
}

const float *cpu_exchange_inbox(const struct backend *backend, uint32_t rank)
{
    return post_of(backend, rank)->boxes[!backend->outbox];
}

/*
 * Only the time until the peer arrives counts as waiting. So a rank that is stopped in here, and
 * wakes long after that, has the delay counted as its own.
 */
static void await_peer(struct backend *backend, struct post *peer, uint32_t before,
                       int64_t *counted_to_ns)
{
    struct progress_record *progress = backend->config.progress;
    for (bool has_come = cpu_event_state(&peer->arrivals) != before; !has_come;) {
        PROGRESS_ADVANCE(progress->heartbeat);
        has_come = cpu_event_wait(&peer->arrivals, before, &backend->peer_patience, HEARTBEAT_MS);
        int64_t until_ns =
            has_come ? atomic_load(&peer->arrived_ns[backend->outbox]) : clock_now_ns();
        if (until_ns > *counted_to_ns) {
            PROGRESS_ADD(progress->waited_ns, until_ns - *counted_to_ns);
            *counted_to_ns = until_ns;
        }
    }
}

void cpu_exchange_meet(struct backend *backend)
{
    /* No rank can be two rounds behind, so one whose state has moved on from this has arrived. */
    struct post *own = post_of(backend, backend->config.rank);
    uint32_t before = cpu_event_state(&own->arrivals);
    int64_t counted_to_ns = clock_now_ns();
    atomic_store_explicit(&own->arrived_ns[backend->outbox], counted_to_ns, memory_order_relaxed);
    cpu_event_fire(&own->arrivals);
    for (uint32_t rank = 0; rank < backend->config.rank_count; rank++)
        await_peer(backend, post_of(backend, rank), before, &counted_to_ns);
    backend->outbox = !backend->outbox;
}
