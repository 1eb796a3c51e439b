#include "worker/engine/preemption.h"

/* A request is brought to a halt for another's sake only once. */
static bool is_spared(const struct queued_request *request)
{
    return request->has_waited && request->running == 1;
}

static bool goes_sooner(const struct sequence *a, const struct sequence *b)
{
    const struct queued_request *ours = a->request, *theirs = b->request;
    if (is_spared(ours) != is_spared(theirs))
        return is_spared(theirs);
    if (queues_priority(ours) != queues_priority(theirs))
        return queues_priority(ours) > queues_priority(theirs);
    if (ours->tenant->running != theirs->tenant->running)
        return ours->tenant->running > theirs->tenant->running;
    if (ours->running != theirs->running)
        return ours->running > theirs->running;
    return a->arrival > b->arrival;
}

struct sequence *preemption_choose(const struct queues *queues)
{
    const struct list *running = &queues->running;
    struct sequence *chosen = SEQUENCE_AT(running->previous);
    for (struct list *node = running->next->next; node != running; node = node->next) {
        if (goes_sooner(SEQUENCE_AT(node), chosen))
            chosen = SEQUENCE_AT(node);
    }
    return chosen;
}

bool preemption_is_resuming(const struct queued_request *request, uint32_t slots)
{
    const struct sequence *next = SEQUENCE_AT(request->waiting.next);
    return next->resumed && !next->was_admitted && 2 * request->running < slots;
}

/* No case lets the holder take the place straight back. */
static bool has_claim(const struct queued_request *request, const struct queued_request *holder,
                      uint32_t slots)
{
    if (holder == request)
        return false;
    if (preemption_is_resuming(request, slots) && !holder->has_waited)
        return true;
    bool is_one_tenant = request->tenant == holder->tenant;
    uint32_t ours = is_one_tenant ? request->running : request->tenant->running;
    uint32_t theirs = is_one_tenant ? holder->running : holder->tenant->running;
    if (queues_priority(request) < queues_priority(holder))
        return holder->running > 1 || (request->running == 0 && !is_spared(holder));
    if (queues_priority(request) > queues_priority(holder))
        return ours == 0 && theirs > 1;
    return theirs > ours + 1;
}

struct sequence *preemption_offer(const struct queues *queues, const struct cache *cache,
                                  const struct queued_request *request, uint32_t slots,
                                  uint32_t pages)
{
    struct sequence *chosen = NULL;
    const struct list *running = &queues->running;
    for (struct list *node = running->next->next; node != running; node = node->next) {
        struct sequence *sequence = SEQUENCE_AT(node);
        /* Until it has a token to show for its prompt, all its work would be lost. */
        if (!sequence->has_sampled || !has_claim(request, sequence->request, slots))
            continue;
        pages -= cache_pages_owned(cache, sequence, pages);
        if (!chosen || goes_sooner(sequence, chosen))
            chosen = sequence;
    }
    return pages == 0 ? chosen : NULL;
}
