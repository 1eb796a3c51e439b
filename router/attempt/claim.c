#include "router/attempt/claim.h"

#include <stdlib.h>

#include "common/base/clock.h"
#include "common/base/memory.h"
#include "router/fleet/link.h"

#define MAX_CALLS 16

struct question {
    struct router_claim *claim;
    struct router_worker *worker;
    struct http_call *call; /* NULL while this slot is free */
};

struct router_claim {
    struct router_thread *thread;
    const struct http_exchange *exchange;
    struct event_id id;
    router_claim_done *done;
    void *context;

    struct router_snapshot *set;
    struct router_worker *named; /* NULL if no worker is known by the id's number */
    size_t next_index;
    bool is_in_doubt;
    struct question questions[MAX_CALLS];
    struct loop_timer start;
};

static void hang_up(struct router_claim *claim)
{
    for (size_t i = 0; i < MAX_CALLS; i++) {
        if (claim->questions[i].call)
            http_call_cancel(claim->questions[i].call);
        claim->questions[i].call = NULL;
    }
}

/* A router that has just started knows nothing of its workers, and must not wait to learn. */
static bool is_searched(const struct router_claim *claim, const struct router_worker *worker)
{
    return worker != claim->named && (!worker->engine || worker->stream_store != 0);
}

static void on_reply(void *context, const struct http_result *result);

static void ask(struct question *question, struct router_worker *worker)
{
    struct router_claim *claim = question->claim;
    struct router_shared *shared = claim->thread->shared;
    struct buffer body = {0};
    event_id_write(&body, &claim->id);
    char tenant[TENANT_TEXT_SIZE];
    const struct http_field fields[] = {
        {WIRE_TENANT_HEADER, tenant_format(http_tenant(claim->exchange), tenant)},
        {"x-request-id", http_request_id(claim->exchange)},
    };
    struct http_request request = {
        .content_type = "text/plain",
        .body = buffer_str(&body),
        .fields = fields,
        .field_count = COUNT_OF(fields),
        .keeps_head = true,
        .silence_timeout_ms = shared->tuning.stall_timeout_ms,
        .done = on_reply,
        .context = question,
    };
    question->worker = worker;
    question->call = router_link_call(&(struct router_link){shared, claim->thread->client, worker},
                                      WIRE_CLAIM_PATH, request);
    buffer_free(&body);
}

static void ask_others(struct router_claim *claim)
{
    bool is_asking = false;
    for (size_t i = 0; i < MAX_CALLS; i++) {
        struct question *question = &claim->questions[i];
        while (!question->call && claim->next_index < claim->set->count) {
            struct router_worker *worker = claim->set->workers[claim->next_index++];
            if (is_searched(claim, worker))
                ask(question, worker);
        }
        is_asking |= question->call != NULL;
    }
    if (!is_asking)
        claim->done(claim->context,
                    &(struct router_claim_result){.is_in_doubt = claim->is_in_doubt});
}

static void start_search(void *context)
{
    struct router_claim *claim = context;
    size_t count = 0;
    for (size_t i = 0; i < claim->set->count; i++)
        count += is_searched(claim, claim->set->workers[i]);
    if (router_search_limit_spend(&claim->thread->shared->search_limit,
                                  http_tenant(claim->exchange), count, clock_now_ms()))
        ask_others(claim);
    else
        claim->done(claim->context, &(struct router_claim_result){.is_over_limit = true});
}

static bool read_stream(const struct router_claim *claim, const struct http_result *result,
                        struct wire_envelope *envelope)
{
    struct error unused;
    if (result->outcome != HTTP_ANSWERED || result->status != 200 ||
        !wire_envelope_read(result->body, envelope, &unused))
        return false;
    envelope->body = (struct str){0};
    if (envelope->fingerprint != 0 && envelope->token_count <= WIRE_MAX_TOKENS &&
        event_id_fits(&claim->id, envelope) &&
        wire_room_header_read(http_head_field(result->head, WIRE_ROOM_HEADER), envelope, &unused) &&
        wire_stream_header_read(http_head_field(result->head, WIRE_STREAM_HEADER), envelope,
                                &unused))
        return true;
    wire_envelope_free(envelope);
    return false;
}

/* Where nothing listens, the process is gone, and its streams with it. */
static bool is_denial(const struct http_result *result)
{
    return result->outcome == HTTP_UNREACHABLE ||
           (result->outcome == HTTP_ANSWERED && result->status < 500 && result->status != 429);
}

static void on_reply(void *context, const struct http_result *result)
{
    struct question *question = context;
    struct router_claim *claim = question->claim;
    struct router_worker *worker = question->worker;
    question->call = NULL;
    struct router_claim_result found = {.keeper = worker};
    if (read_stream(claim, result, &found.envelope)) {
        hang_up(claim);
        claim->done(claim->context, &found);
        return;
    }
    bool may_be_named = claim->named ? worker == claim->named : !worker->engine;
    claim->is_in_doubt |= may_be_named && !is_denial(result);
    if (worker == claim->named)
        start_search(claim);
    else
        ask_others(claim);
}

struct router_claim *router_claim_start(struct router_thread *thread,
                                        const struct http_exchange *exchange,
                                        const struct event_id *id, router_claim_done *done,
                                        void *context)
{
    struct router_claim *claim = memory_alloc(1, sizeof(*claim));
    *claim = (struct router_claim){
        thread, exchange, *id, done, context, .start = {.run = start_search, .context = claim}};
    for (size_t i = 0; i < MAX_CALLS; i++)
        claim->questions[i].claim = claim;
    bool is_roster_whole =
        thread->shared->unlisted_services == 0 && thread->shared->unresolved_names == 0;
    const struct router_snapshot *set = router_fleet_view(thread->shared->fleet, &claim->set);
    for (size_t i = 0; id->store != 0 && i < set->count; i++)
        if (set->workers[i]->stream_store == id->store)
            claim->named = set->workers[i];
    claim->is_in_doubt = !claim->named && (set->count == 0 || !is_roster_whole);
    if (claim->named)
        ask(&claim->questions[0], claim->named);
    else
        loop_timer_start(thread->loop, &claim->start, 0);
    return claim;
}

void router_claim_destroy(struct router_claim *claim)
{
    if (!claim)
        return;
    hang_up(claim);
    loop_timer_stop(claim->thread->loop, &claim->start);
    router_snapshot_release(claim->set);
    free(claim);
}
