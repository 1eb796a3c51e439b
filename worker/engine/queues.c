#include "worker/engine/queues.h"

#include <stdlib.h>

#include "common/base/memory.h"

#define TENANT_AT(node) CONTAINER_OF(node, struct queued_tenant, link)

void queues_init(struct queues *queues)
{
    *queues = (struct queues){0};
    list_init(&queues->running);
    list_init(&queues->requests);
    list_init(&queues->tenants);
}

void queues_free(struct queues *queues)
{
    LIST_FOR_EACH (node, &queues->requests)
        free(REQUEST_AT(node));
    LIST_FOR_EACH (node, &queues->tenants)
        free(TENANT_AT(node));
}

static struct queued_tenant *open_tenant(struct queues *queues, struct page_hash name)
{
    LIST_FOR_EACH (node, &queues->tenants) {
        if (page_hash_equals(TENANT_AT(node)->name, name))
            return TENANT_AT(node);
    }
    struct queued_tenant *tenant = memory_alloc(1, sizeof(*tenant));
    tenant->name = name;
    tenant->turn = queues->clock;
    list_append(&queues->tenants, &tenant->link);
    return tenant;
}

static struct queued_request *open_request(struct queues *queues,
                                           const struct sequence_origin *origin)
{
    if (origin->request != 0 && !list_is_empty(&queues->requests) &&
        REQUEST_AT(queues->requests.previous)->id == origin->request)
        return REQUEST_AT(queues->requests.previous);

    struct queued_tenant *tenant = open_tenant(queues, origin->tenant);
    tenant->request_count++;
    tenant->first_priority = MIN_OF(tenant->first_priority, origin->priority);
    struct queued_request *request = memory_alloc(1, sizeof(*request));
    request->tenant = tenant;
    request->id = origin->request;
    request->priority = origin->priority;
    request->first_turn = request->turn = queues->clock;
    list_init(&request->waiting);
    list_append(&queues->requests, &request->link);
    return request;
}

static void close_request(struct queues *queues, struct queued_request *request)
{
    struct queued_tenant *tenant = request->tenant;
    list_remove(&request->link);
    if (request->priority < 0 && request->priority == tenant->first_priority) {
        tenant->first_priority = 0;
        LIST_FOR_EACH (node, &queues->requests) {
            if (REQUEST_AT(node)->tenant == tenant)
                tenant->first_priority = MIN_OF(tenant->first_priority, REQUEST_AT(node)->priority);
        }
    }
    free(request);
    if (--tenant->request_count == 0) {
        list_remove(&tenant->link);
        free(tenant);
    }
}

void queues_set_due(struct queues *queues, struct sequence *sequence, uint32_t tokens_due)
{
    uint64_t change = (uint64_t)tokens_due - sequence->tokens_due;
    sequence->request->tokens_due += change;
    queues->tokens_due += change;
    sequence->tokens_due = tokens_due;
}

static bool goes_before(const struct sequence *a, const struct sequence *b)
{
    if (a->state == SEQUENCE_WAITING && a->resumed != b->resumed)
        return a->resumed;
    return a->arrival < b->arrival;
}

static void move_to(struct queues *queues, struct sequence *sequence, enum sequence_state state)
{
    struct queued_request *request = sequence->request;
    uint32_t change = (state == SEQUENCE_RUNNING) - (sequence->state == SEQUENCE_RUNNING);
    queues->running_count += change;
    request->running += change;
    request->tenant->running += change;
    queues->waiting_count += (state == SEQUENCE_WAITING) - (sequence->state == SEQUENCE_WAITING);
    list_remove(&sequence->queue);
    sequence->state = state;
    if (state == SEQUENCE_FINISHED)
        return;

    struct list *head = state == SEQUENCE_WAITING ? &request->waiting : &queues->running;
    struct list *position = head;
    while (position->previous != head && goes_before(sequence, SEQUENCE_AT(position->previous)))
        position = position->previous;
    list_insert_before(position, &sequence->queue);
}

void queues_add(struct queues *queues, struct sequence *sequence, uint32_t tokens_due)
{
    sequence->arrival = ++queues->clock;
    sequence->request = open_request(queues, &sequence->origin);
    sequence->request->sequence_count++;
    sequence->request->has_waited |= sequence->resumed;
    move_to(queues, sequence, SEQUENCE_WAITING);
    queues_set_due(queues, sequence, tokens_due);
}

void queues_run(struct queues *queues, struct sequence *sequence)
{
    sequence->request->turn = sequence->request->tenant->turn = ++queues->clock;
    move_to(queues, sequence, SEQUENCE_RUNNING);
    queues_recount(queues, sequence);
}

void queues_send_back(struct queues *queues, struct sequence *sequence, uint32_t tokens_due)
{
    struct queued_request *request = sequence->request;
    sequence->resumed = true;
    move_to(queues, sequence, SEQUENCE_WAITING);
    queues_set_due(queues, sequence, tokens_due);
    if (request->running == 0) {
        request->has_waited = true;
        request->turn = request->first_turn;
    }
}

void queues_finish(struct queues *queues, struct sequence *sequence)
{
    if (!sequence->request)
        return;
    move_to(queues, sequence, SEQUENCE_FINISHED);
    queues_set_due(queues, sequence, 0);
    if (--sequence->request->sequence_count == 0)
        close_request(queues, sequence->request);
    sequence->request = NULL;
}

void queues_recount(struct queues *queues, struct sequence *sequence)
{
    uint32_t rows = sequence_rows_due(sequence);
    queues_set_due(queues, sequence, rows > 1 || sequence->is_pooled ? rows : 0);
}
