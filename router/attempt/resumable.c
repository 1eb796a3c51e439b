#include "router/attempt/resumable.h"

#include <inttypes.h>
#include <stdlib.h>

#include "common/base/clock.h"
#include "common/base/memory.h"
#include "router/attempt/claim.h"
#include "router/request/skim.h"

#define EVENT_END STR("\n\n")

struct router_resumable {
    struct router_attempt *attempt;
    struct wire_stream secret;
    struct wire_stream name;
    uint32_t token_count; /* in the frames that have been stamped */
    uint64_t hash;        /* of those tokens */
    bool is_kept;         /* by the last worker that accepted it */
    uint32_t store;       /* that worker's */
    int64_t looked_ms;    /* for a worker to move to */
    uint32_t shown_count; /* of the events that the client has, if they are numbered */
    struct buffer events;

    bool is_claim;
    struct event_id last_id;
    struct router_claim *claim; /* while it is being made */
    void (*found)(struct router_attempt *attempt);
    struct wire_envelope claimed; /* its tokens are dropped once the stream is past them */
    uint32_t skip_count;          /* events that are yet to come, and that the client has */
    bool has_sent_unseen;         /* in the present attempt */
};

/*
 * A response's ids end with a dot and the count of its events so far. A router that takes the
 * stream over needs that to number its own error events.
 */
static bool is_numbered(const struct router_attempt *attempt)
{
    return router_attempt_endpoint(attempt) == WIRE_RESPONSES;
}

static bool read_id(struct router_attempt *attempt, struct str text, struct event_id *id)
{
    if (!is_numbered(attempt))
        return event_id_read(text, id);
    return event_id_read(str_split(&text, '.'), id) &&
           router_skim_count(text, &attempt->delivery.earlier_count);
}

static bool read_headers(struct router_attempt *attempt, bool *is_asked, struct event_id *id,
                         bool *has_id, struct http_problem *problem)
{
    struct str wish = http_header(attempt->exchange, "x-resumable");
    struct str text = http_header(attempt->exchange, "last-event-id");
    *is_asked = str_is(wish, "1");
    *has_id = text.data != NULL;
    if (wish.data && !*is_asked && !str_is(wish, "0"))
        return http_problem_set(problem, 400, NULL, NULL, "X-Resumable must be 1 or 0");
    if (*has_id && !(router_attempt_generates(attempt) && attempt->body.streamed))
        return http_problem_set(problem, 400, "not_resumable", NULL,
                                "Last-Event-ID is only for a request that generates text, with "
                                "\"stream\": true");
    if (*has_id && !read_id(attempt, text, id))
        return http_problem_set(problem, 400, "invalid_event_id", NULL,
                                "Last-Event-ID is not the `id:` of an event of a resumable stream");
    return true;
}

bool router_resumable_open(struct router_attempt *attempt, struct http_problem *problem)
{
    bool is_asked, has_id;
    struct event_id id = {0};
    if (!read_headers(attempt, &is_asked, &id, &has_id, problem))
        return false;
    if (!(is_asked || has_id) || !router_attempt_generates(attempt) || !attempt->body.streamed)
        return true;
    struct router_resumable *stream = memory_alloc(1, sizeof(*stream));
    stream->attempt = attempt;
    stream->is_claim = has_id;
    stream->last_id = id;
    stream->shown_count = attempt->delivery.earlier_count;
    stream->secret = has_id ? id.stream : event_id_new_secret();
    stream->name =
        event_id_stream_name(stream->secret, router_attempt_endpoint(attempt),
                             http_tenant(attempt->exchange), http_body(attempt->exchange));
    attempt->resumable = stream;
    attempt->ticket.prefers_stream_store = true;
    return true;
}

void router_resumable_destroy(struct router_resumable *stream)
{
    if (!stream)
        return;
    router_claim_destroy(stream->claim);
    wire_envelope_free(&stream->claimed);
    buffer_free(&stream->events);
    free(stream);
}

bool router_resumable_is_claim(const struct router_resumable *stream)
{
    return stream && stream->is_claim;
}

bool router_resumable_let_go(struct router_resumable *stream)
{
    struct router_attempt *attempt = stream ? stream->attempt : NULL;
    if (!attempt || !attempt->delivery.started)
        return false;
    /* A client that has had only comments can send its request again as it was. */
    if (attempt->delivery.has_ids ? !stream->is_kept : attempt->first_token_ns != 0)
        return false;
    http_stream_write(attempt->exchange, STR(": the router is stopping; reconnect\n"));
    http_stream_abort(attempt->exchange);
    attempt->hooks->finish(attempt, 503);
    return true;
}

/* Claiming */

/* One answer for a wrong id, key or body, so that none can be told from another. */
static void refuse_claim(struct router_attempt *attempt, const struct router_claim_result *result)
{
    struct http_problem problem;
    if (result->is_over_limit)
        http_problem_set(&problem, 429, "too_many_searches", NULL,
                         "this key has sent too many ids of streams that had to be searched for; "
                         "try again");
    else if (result->is_in_doubt)
        http_problem_set(&problem, 503, "stream_unreachable", NULL,
                         "a worker that may have this stream cannot be asked yet; try again");
    else
        http_problem_set(&problem, 410, "stream_gone", NULL,
                         "no worker has a stream with this Last-Event-ID for this key and body; it "
                         "may have expired, or its worker may be gone");
    router_attempt_fail(attempt, &problem);
}

static void on_claim_done(void *context, const struct router_claim_result *result)
{
    struct router_resumable *stream = context;
    struct router_attempt *attempt = stream->attempt;
    if (!result->keeper) {
        refuse_claim(attempt, result);
        return;
    }
    stream->claimed = result->envelope;
    stream->token_count = stream->last_id.token_count;
    stream->skip_count = stream->last_id.event_count;
    stream->hash = stream->claimed.seed;
    for (uint32_t i = 0; i < stream->token_count; i++)
        stream->hash = event_id_hash_token(stream->hash, stream->claimed.tokens[i]);
    stream->is_kept = true;

    attempt->ticket.needs_lockstep = true;
    attempt->ticket.fingerprint = stream->claimed.fingerprint;
    attempt->ticket.numerics = result->keeper->numerics;
    attempt->ticket.favoured_id = result->keeper->id;
    attempt->delivery.has_ids = true;
    /* A repeat waits as a new request does, with its head held back, since it may be refused. */
    if (!stream->claimed.is_repeat) {
        attempt->ticket.priority = ROUTER_RESUME;
        attempt->delivery.streamed = true;
    }
    /* A router of an older release would have begun a new answer. This lets clients tell. */
    http_add_header(attempt->exchange, "x-resumed", STR("1"));
    router_claim_destroy(stream->claim);
    stream->claim = NULL;
    stream->found(attempt);
}

void router_resumable_claim(struct router_resumable *stream,
                            void (*found)(struct router_attempt *attempt))
{
    struct router_attempt *attempt = stream->attempt;
    const struct router_shared *shared = attempt->thread->shared;
    /* The queue refuses no resume, but a client could make any number of these. */
    if (router_queue_length(shared->queue) > 2 * (size_t)shared->tuning.max_queued_requests) {
        struct http_problem problem;
        http_problem_set(&problem, 429, "queue_full", NULL,
                         "too many streams are waiting in this router; try again later");
        router_attempt_fail(attempt, &problem);
        return;
    }
    struct event_id id = stream->last_id;
    id.stream = stream->name;
    stream->found = found;
    stream->claim =
        router_claim_start(attempt->thread, attempt->exchange, &id, on_claim_done, stream);
}

struct wire_envelope router_resumable_claimed(const struct router_resumable *stream)
{
    struct wire_envelope envelope = stream->claimed;
    envelope.token_count = stream->token_count;
    return envelope;
}

/* Attempts */

void router_resumable_prepare(struct router_resumable *stream, struct wire_envelope *envelope)
{
    struct router_ticket *ticket = &stream->attempt->ticket;
    ticket->favoured_id = 0;
    envelope->is_resumable = true;
    envelope->stream = stream->name;
    envelope->is_repeat = stream->is_claim && ticket->priority == ROUTER_NEW;
    if (envelope->token_count == 0) {
        stream->token_count = 0;
        stream->hash = envelope->seed;
    }
    /* Any other worker makes the missed tokens anew. */
    stream->has_sent_unseen =
        stream->claimed.token_count > stream->token_count && ticket->worker->stream_store != 0;
    if (stream->has_sent_unseen) {
        envelope->tokens = stream->claimed.tokens;
        envelope->token_count = stream->claimed.token_count;
        envelope->unseen_count = stream->claimed.token_count - stream->token_count;
    }
}

bool router_resumable_accept(struct router_resumable *stream, const struct wire_frame *frame)
{
    bool is_kept = frame->flags & WIRE_KEPT;
    if (stream->has_sent_unseen && !is_kept)
        return false;
    stream->is_kept = is_kept;
    stream->store = stream->attempt->ticket.worker->stream_store;
    return true;
}

bool router_resumable_should_move(struct router_resumable *stream)
{
    const struct router_attempt *attempt = stream->attempt;
    const struct router_worker *present = attempt->ticket.worker;
    if (!present->has_left || clock_now_ms() - stream->looked_ms < WIRE_HEARTBEAT_MS)
        return false;
    stream->looked_ms = clock_now_ms();
    /* Other numerics could change the answer. That is worth it only if this router is going. */
    bool is_going = attempt->thread->shared->draining;
    const struct router_snapshot *set = router_dispatcher_view(attempt->thread->dispatcher);
    for (size_t i = 0; i < set->count; i++) {
        const struct router_worker *worker = set->workers[i];
        if (worker->routable && !worker->has_left && worker->stream_store != 0 &&
            worker->fingerprint == present->fingerprint &&
            (is_going || worker->numerics == present->numerics))
            return true;
    }
    return false;
}

/* Returns false if it is not the token that the claimed stream has there. */
static bool add_token(struct router_resumable *stream, struct wire_token token)
{
    size_t index = stream->token_count++;
    stream->hash = event_id_hash_token(stream->hash, token);
    bool is_new = index >= stream->claimed.token_count;
    bool is_same = !is_new && wire_token_equal(stream->claimed.tokens[index], token);
    if (!is_same && stream->claimed.tokens)
        wire_envelope_free(&stream->claimed);
    return is_same;
}

static void write_event(struct router_resumable *stream, struct str event, uint32_t token_count,
                        uint32_t event_count, uint64_t hash)
{
    if (stream->skip_count > 0) {
        stream->skip_count--;
        return;
    }
    struct event_id id = {stream->secret, stream->store, token_count,
                          .event_count = MIN_OF(event_count, EVENT_ID_MAX_EVENTS)};
    event_id_seal(&id, hash);
    buffer_append(&stream->events, STR("id: "));
    event_id_write(&stream->events, &id);
    if (is_numbered(stream->attempt))
        buffer_format(&stream->events, ".%" PRIu32, ++stream->shown_count);
    buffer_append_byte(&stream->events, '\n');
    buffer_append(&stream->events, event);
    stream->attempt->delivery.has_ids = true;
}

bool router_resumable_stamp(struct router_resumable *stream, struct wire_frame *frame,
                            struct http_problem *problem)
{
    uint32_t first = stream->token_count;
    uint64_t first_hash = stream->hash;
    for (uint32_t i = 0; i < frame->token_count; i++) {
        bool is_same =
            add_token(stream, (struct wire_token){frame->number, wire_frame_token(frame, i)});
        if (!is_same && stream->skip_count > 0)
            return http_problem_set(problem, 503, "stream_unreachable", NULL,
                                    "the worker that took this stream over could not repeat its "
                                    "last token; try again");
        first_hash = i == 0 ? stream->hash : first_hash;
    }

    buffer_truncate(&stream->events, 0);
    struct str rest = frame->bytes;
    for (uint32_t count = 1; rest.length > 0; count++) {
        size_t end = str_find(rest, EVENT_END);
        struct str event = end == STR_NOT_FOUND ? rest : str_take(rest, end + EVENT_END.length);
        rest = str_skip(rest, event.length);
        if (rest.length == 0 && frame->kind == WIRE_DATA)
            write_event(stream, event, stream->token_count, 0, stream->hash);
        else
            write_event(stream, event, first, count, first_hash);
    }
    frame->bytes = buffer_str(&stream->events);
    return true;
}
