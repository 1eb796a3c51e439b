#include "router/dispatch/queue.h"

#include <stdlib.h>

#include "common/base/clock.h"
#include "common/base/memory.h"
#include "router/dispatch/choice.h"
#include "router/dispatch/prefixes.h"

/* Clients count as impatient while so many have given up within this time. */
#define TELLING_ABANDONMENTS 4
#define IMPATIENCE_MS 5000
#define LEAST_ALLOWED_WAITING 2
/* Kinds of need that one pass over the queue remembers as unmet. */
#define MAX_UNMET 8

struct router_queue {
    struct router_fleet *fleet;
    const struct router_tuning *tuning;

    _Atomic uint64_t last_number;
    _Atomic uint64_t abandonment_count;
    _Atomic int64_t abandoned_ms[TELLING_ABANDONMENTS];
    _Atomic int64_t impatient_until_ms;
    _Atomic size_t in_flight;
    _Atomic size_t length;
    struct router_prefixes prefixes;

    pthread_mutex_t
        mutex; /* for all that follows, the dispatchers' lists, and the tickets in any list */
    struct list waiting;     /* by priority, then by number */
    struct router_line line; /* those of them that are new */
    size_t resume_count;
    struct router_snapshot *snapshot;
};

struct router_dispatcher {
    struct router_queue *queue;
    struct loop *loop;
    router_answer *answer;
    struct router_snapshot *snapshot;
    struct list answered;
    struct loop_task task;
};

static struct router_ticket *ticket_at(struct list *node)
{
    return CONTAINER_OF(node, struct router_ticket, link);
}

static void assign(struct router_queue *queue, struct router_ticket *ticket,
                   struct router_worker *worker)
{
    const struct router_demand *demand = &ticket->demand;
    ticket->worker = router_worker_hold(worker);
    queue->in_flight++;
    if (ticket->alone) {
        ticket->left_id = 0;
        ticket->isolated = true;
        worker->suspect_count++;
        worker->has_suspect_apart = ticket->apart;
    }
    ticket->counted = ticket->priority != ROUTER_PLAIN;
    if (!ticket->counted)
        return;
    worker->in_flight++;
    ticket->extra_choices = MAX_OF(demand->choice_count, 1) - 1;
    if (ticket->extra_choices > 0)
        worker->extra_choices += ticket->extra_choices;
    /* A short prompt weighs less than its request already does. */
    if (demand->prompt_tokens >= ROUTER_TOKENS_PER_REQUEST) {
        ticket->prompt_tokens = router_prefixes_add(&queue->prefixes, worker->id, ticket->affinity,
                                                    demand->prompt_tokens);
        worker->prompt_tokens += ticket->prompt_tokens;
    }
}

void router_ticket_end_prompt(struct router_ticket *ticket)
{
    if (ticket->prompt_tokens > 0)
        ticket->worker->prompt_tokens -= ticket->prompt_tokens;
    ticket->prompt_tokens = 0;
}

/* Needs the mutex only for a suspect. */
static bool take_worker(struct router_queue *queue, struct router_snapshot **snapshot,
                        struct router_ticket *ticket)
{
    const struct router_snapshot *set = router_fleet_view(queue->fleet, snapshot);
    struct router_pool *pool = router_choice_pool(&set->pools, ticket);
    struct router_worker *worker = router_choice_make(queue->tuning, pool, ticket, clock_now_ms());
    if (!worker)
        return false;

    assign(queue, ticket, worker);
    return true;
}

/* This and the next need the mutex only for a ticket that is isolated. */
static void end_isolation(struct router_ticket *ticket)
{
    if (ticket->isolated && --ticket->worker->suspect_count == 0)
        ticket->worker->has_suspect_apart = false;
    ticket->isolated = false;
}

static void give_up_worker(struct router_queue *queue, struct router_ticket *ticket)
{
    if (!ticket->worker)
        return;
    end_isolation(ticket);
    queue->in_flight--;
    ticket->worker->in_flight -= ticket->counted;
    if (ticket->extra_choices > 0)
        ticket->worker->extra_choices -= ticket->extra_choices;
    ticket->extra_choices = 0;
    router_ticket_end_prompt(ticket);
    router_worker_release(ticket->worker);
    ticket->worker = NULL;
}

static bool precedes(const struct router_ticket *a, const struct router_ticket *b)
{
    return a->priority != b->priority ? a->priority < b->priority : a->number < b->number;
}

static void start_waiting(struct router_queue *queue, struct router_ticket *ticket)
{
    /* An arrival belongs at the back, and one that returns near the front. */
    struct list *head = &queue->waiting;
    struct list *position = head;
    if (!list_is_empty(head) && precedes(ticket, ticket_at(head->previous))) {
        position = head->next;
        while (precedes(ticket_at(position), ticket))
            position = position->next;
    }
    list_insert_before(position, &ticket->link);
    if (ticket->priority == ROUTER_NEW)
        router_line_add(&queue->line, &ticket->place, ticket->number);
    ticket->waiting = true;
    ticket->entered_ms = clock_now_ms();
    queue->length++;
    queue->resume_count += ticket->priority == ROUTER_RESUME;
}

static void unlink_ticket(struct router_queue *queue, struct router_ticket *ticket)
{
    list_remove(&ticket->link);
    if (!ticket->waiting)
        return;
    router_line_remove(&ticket->place);
    ticket->waiting = false;
    queue->length--;
    queue->resume_count -= ticket->priority == ROUTER_RESUME;
}

static void send_answer(struct router_queue *queue, struct router_ticket *ticket)
{
    unlink_ticket(queue, ticket);
    list_append(&ticket->dispatcher->answered, &ticket->link);
    loop_post(ticket->dispatcher->loop, &ticket->dispatcher->task);
}

/* Needs that no worker can meet for now. Those that have them do not hold up the rest. */
struct unmet {
    const struct router_ticket *tickets[MAX_UNMET];
    size_t count;
};

/*
 * Whether no worker can suit `ticket` when none suits `other`. A suspect that waits for others to
 * clear a worker holds up later suspects too, or they might keep it from ever being clear.
 */
static bool needs_as_much(const struct router_ticket *ticket, const struct router_ticket *other)
{
    /* A suspect must join others on any worker that it could use, so a wider choice can be worse.
     */
    if (other->alone &&
        (ticket->model != other->model || ticket->fingerprint != other->fingerprint))
        return false;
    return (other->model == 0 || ticket->model == other->model) &&
           (other->priority == ROUTER_PLAIN || ticket->priority != ROUTER_PLAIN) &&
           (other->fingerprint == 0 || ticket->fingerprint == other->fingerprint) &&
           ticket->needs_listing >= other->needs_listing &&
           ticket->needs_lockstep >= other->needs_lockstep && ticket->alone >= other->alone &&
           (other->routes & ~ticket->routes) == 0 &&
           (other->barred_roles & ~ticket->barred_roles) == 0 && other->failed_alone_id == 0 &&
           other->failure_count == 0;
}

/* Returns false if no new request, whatever its needs, could be served either. */
static bool serve(struct router_queue *queue, struct router_ticket *ticket, struct unmet *unmet)
{
    if (ticket->not_before_ms != 0 && clock_now_ms() < ticket->not_before_ms)
        return true;
    for (size_t i = 0; i < MIN_OF(unmet->count, MAX_UNMET); i++)
        if (needs_as_much(ticket, unmet->tickets[i]))
            return true;
    if (take_worker(queue, &queue->snapshot, ticket)) {
        if (ticket->priority == ROUTER_NEW)
            router_line_take(&ticket->place);
        send_answer(queue, ticket);
        return true;
    }
    unmet->tickets[unmet->count++ % MAX_UNMET] = ticket;
    const struct router_pools *pools = &queue->snapshot->pools;
    return ticket->priority != ROUTER_NEW || ticket->alone || ticket->failure_count > 0 ||
           ticket->barred_roles != 0 || ticket->needs_lockstep ||
           !router_pool_all_serve(router_pools_find(pools, 0), ticket->routes) ||
           router_choice_pool(pools, ticket) != router_pools_find(pools, 0);
}

static bool are_impatient(const struct router_queue *queue)
{
    return clock_now_ms() < queue->impatient_until_ms;
}

static enum router_line_order order_of(const struct router_queue *queue)
{
    return are_impatient(queue) ? ROUTER_NEWEST_FIRST : ROUTER_OLDEST_FIRST;
}

static void serve_waiting(struct router_queue *queue)
{
    struct unmet unmet = {0};
    LIST_FOR_EACH (node, &queue->waiting) {
        if (ticket_at(node)->priority == ROUTER_NEW)
            break;
        serve(queue, ticket_at(node), &unmet);
    }
    enum router_line_order order = order_of(queue);
    for (struct router_place *place; (place = router_line_offer(&queue->line, order));) {
        struct router_ticket *ticket = CONTAINER_OF(place, struct router_ticket, place);
        if (!serve(queue, ticket, &unmet))
            break;
        if (ticket->waiting)
            router_line_pass(place, order);
    }
    router_line_end_round(&queue->line);
}

static struct router_ticket *choose_to_shed(struct router_queue *queue)
{
    enum router_line_order order = order_of(queue);
    /* Clients that are shed get no time to give up, which must not pass for patience. */
    if (order == ROUTER_NEWEST_FIRST)
        router_queue_note_abandoned(queue, clock_now_ms());
    struct router_place *place = router_line_find_excess(&queue->line, order);
    return place ? CONTAINER_OF(place, struct router_ticket, place)
                 : ticket_at(queue->waiting.previous);
}

static void deliver_answers(void *context)
{
    struct router_dispatcher *dispatcher = context;
    for (;;) {
        pthread_mutex_lock(&dispatcher->queue->mutex);
        struct list *node = dispatcher->answered.next;
        bool none = list_is_empty(&dispatcher->answered);
        list_remove(node);
        pthread_mutex_unlock(&dispatcher->queue->mutex);
        if (none)
            return;
        ticket_at(node)->dispatcher = NULL;
        dispatcher->answer(ticket_at(node));
    }
}

struct router_queue *router_queue_create(struct router_fleet *fleet,
                                         const struct router_tuning *tuning)
{
    struct router_queue *queue = memory_alloc(1, sizeof(*queue));
    queue->fleet = fleet;
    queue->tuning = tuning;
    pthread_mutex_init(&queue->mutex, NULL);
    list_init(&queue->waiting);
    router_line_init(&queue->line);
    return queue;
}

void router_queue_destroy(struct router_queue *queue)
{
    router_snapshot_release(queue->snapshot);
    pthread_mutex_destroy(&queue->mutex);
    free(queue);
}

void router_queue_advance(struct router_queue *queue)
{
    /* No wake-up is lost: a ticket is counted in the length before it looks at the workers. */
    if (queue->length == 0)
        return;
    pthread_mutex_lock(&queue->mutex);
    serve_waiting(queue);
    pthread_mutex_unlock(&queue->mutex);
}

size_t router_queue_length(const struct router_queue *queue)
{
    return queue->length;
}

size_t router_queue_in_flight(const struct router_queue *queue)
{
    return queue->in_flight;
}

void router_queue_visit(struct router_queue *queue, router_visitor *visit, void *context)
{
    pthread_mutex_lock(&queue->mutex);
    LIST_FOR_EACH (node, &queue->waiting)
        visit(context, ticket_at(node), ticket_at(node)->entered_ms);
    pthread_mutex_unlock(&queue->mutex);
}

void router_queue_note_abandoned(struct router_queue *queue, int64_t now_ms)
{
    uint64_t number = queue->abandonment_count++;
    queue->abandoned_ms[number % TELLING_ABANDONMENTS] = now_ms;
    if (number + 1 >= TELLING_ABANDONMENTS)
        queue->impatient_until_ms =
            queue->abandoned_ms[(number + 1) % TELLING_ABANDONMENTS] + IMPATIENCE_MS;
}

uint32_t router_queue_allowed_waiting(const struct router_queue *queue, uint32_t running)
{
    return are_impatient(queue) ? MAX_OF(running / 4, LEAST_ALLOWED_WAITING) : ROUTER_NO_LIMIT;
}

struct router_dispatcher *router_dispatcher_create(struct router_queue *queue, struct loop *loop,
                                                   router_answer *answer)
{
    struct router_dispatcher *dispatcher = memory_alloc(1, sizeof(*dispatcher));
    dispatcher->queue = queue;
    dispatcher->loop = loop;
    dispatcher->answer = answer;
    dispatcher->task = (struct loop_task){.run = deliver_answers, .context = dispatcher};
    list_init(&dispatcher->answered);
    return dispatcher;
}

void router_dispatcher_destroy(struct router_dispatcher *dispatcher)
{
    if (dispatcher)
        router_snapshot_release(dispatcher->snapshot);
    free(dispatcher);
}

const struct router_snapshot *router_dispatcher_view(struct router_dispatcher *dispatcher)
{
    return router_fleet_view(dispatcher->queue->fleet, &dispatcher->snapshot);
}

bool router_dispatcher_has_other(struct router_dispatcher *dispatcher,
                                 const struct router_ticket *ticket)
{
    return router_pool_has_other(
        router_pools_find(&router_dispatcher_view(dispatcher)->pools, ticket->model),
        ticket->worker);
}

bool router_dispatcher_has_untried(struct router_dispatcher *dispatcher,
                                   const struct router_ticket *ticket)
{
    return router_choice_has_untried(
        router_pools_find(&router_dispatcher_view(dispatcher)->pools, ticket->model), ticket);
}

void router_dispatcher_enter(struct router_dispatcher *dispatcher, struct router_ticket *ticket)
{
    struct router_queue *queue = dispatcher->queue;
    if (ticket->number == 0) {
        ticket->number = ++queue->last_number;
        if (!ticket->alone && queue->length == 0 &&
            take_worker(queue, &dispatcher->snapshot, ticket)) {
            dispatcher->answer(ticket);
            return;
        }
    }

    /* The suspects that have waited for its try to end go before its next. */
    if (ticket->isolated)
        ticket->number = ++queue->last_number;
    ticket->dispatcher = dispatcher;
    pthread_mutex_lock(&queue->mutex);
    start_waiting(queue, ticket);
    give_up_worker(queue, ticket);
    serve_waiting(queue);
    if (queue->length - queue->resume_count > (size_t)queue->tuning->max_queued_requests)
        send_answer(queue, choose_to_shed(queue));
    pthread_mutex_unlock(&queue->mutex);
}

bool router_dispatcher_move(struct router_dispatcher *dispatcher, struct router_ticket *ticket,
                            struct router_worker *target)
{
    struct router_queue *queue = dispatcher->queue;
    pthread_mutex_lock(&queue->mutex);
    const struct router_snapshot *set = router_fleet_view(queue->fleet, &queue->snapshot);
    const struct router_pool *pool = router_choice_pool(&set->pools, ticket);
    if (ticket->alone)
        ticket->left_id = ticket->worker->id;
    give_up_worker(queue, ticket);
    bool may_go = !ticket->alone || router_choice_may_expose(pool, target, ticket);
    if (may_go) {
        ticket->dispatcher = dispatcher;
        list_init(&ticket->link);
        assign(queue, ticket, target);
        target->booked_ms = router_move_book(target->booked_ms, clock_now_ms());
        send_answer(queue, ticket);
    }
    serve_waiting(queue);
    pthread_mutex_unlock(&queue->mutex);
    return may_go;
}

void router_dispatcher_acquit(struct router_dispatcher *dispatcher, struct router_ticket *ticket)
{
    ticket->failed_alone_id = 0;
    if (!ticket->alone)
        return;
    ticket->alone = ticket->apart = false;
    pthread_mutex_lock(&dispatcher->queue->mutex);
    end_isolation(ticket);
    serve_waiting(dispatcher->queue);
    pthread_mutex_unlock(&dispatcher->queue->mutex);
}

void router_dispatcher_leave(struct router_dispatcher *dispatcher, struct router_ticket *ticket)
{
    struct router_queue *queue = dispatcher->queue;
    bool shared = ticket->dispatcher || ticket->isolated;
    if (shared)
        pthread_mutex_lock(&queue->mutex);
    if (ticket->dispatcher)
        unlink_ticket(queue, ticket);
    ticket->dispatcher = NULL;
    give_up_worker(queue, ticket);
    if (shared)
        pthread_mutex_unlock(&queue->mutex);
    router_queue_advance(queue);
}
