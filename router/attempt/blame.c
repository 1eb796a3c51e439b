#include "router/attempt/blame.h"

static void charge(struct router_thread *thread, uint64_t model, struct router_failure failure)
{
    const struct router_pool *pool =
        router_pools_find(&router_dispatcher_view(thread->dispatcher)->pools, model);
    bool is_observed = failure.worker->is_foreign && thread->shared->tuning.observe_only;
    bool may_begin = !is_observed && router_pool_can_spare(pool, failure.worker);
    thread->shared->stats.penalties +=
        router_worker_charge(failure.worker, failure.fault, may_begin);
}

void router_blame_note(struct router_ticket *ticket, enum router_fault fault)
{
    if (ticket->failure_count < ROUTER_MAX_FAILURES)
        ticket->failures[ticket->failure_count++] =
            (struct router_failure){router_worker_hold(ticket->worker), fault};
}

void router_blame_settle(struct router_thread *thread, struct router_ticket *ticket)
{
    for (size_t i = 0; i < ticket->failure_count; i++) {
        if (ticket->failures[i].worker == ticket->worker)
            continue;
        /* If it has a penalty itself, it has just proved to be the better of the two. */
        router_worker_end_penalty(ticket->worker, INT64_MAX);
        charge(thread, ticket->model, ticket->failures[i]);
    }
    router_blame_drop(ticket);
}

void router_blame_at_once(struct router_thread *thread, const struct router_ticket *ticket)
{
    charge(thread, ticket->model, (struct router_failure){ticket->worker, ROUTER_FAULT_ERROR});
}

void router_blame_drop(struct router_ticket *ticket)
{
    while (ticket->failure_count > 0)
        router_worker_release(ticket->failures[--ticket->failure_count].worker);
}
