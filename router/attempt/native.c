#include "router/attempt/native.h"

#include <stdlib.h>

#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/memory.h"
#include "common/base/random.h"
#include "router/attempt/blame.h"
#include "router/attempt/resumable.h"
#include "router/attempt/suspect.h"

struct router_native {
    struct router_attempt *attempt;
    struct wire_envelope envelope; /* what never changes; each attempt adds the rest */

    struct wire_token *tokens;
    size_t token_count; /* past WIRE_MAX_TOKENS they are only counted, and cannot be resumed */
    size_t token_capacity;
    uint32_t room;         /* that their prompt was fitted to */
    bool has_shown_tokens; /* in events, to the client */

    /* Of the present attempt. */
    int64_t started_ms;
    uint64_t failure;     /* what its worker's next failure is called */
    size_t resumed_at;    /* the token count when it began */
    uint64_t accepted_by; /* the fingerprint in its WIRE_ACCEPT, or 0 before that */
    uint64_t numerics;    /* those of the worker that sent that */
};

/* The setbacks that put a worker out of use until its next probe. */
static const char *const fault_texts[ROUTER_SETBACK_COUNT] = {
    [ROUTER_NOT_READY] = "it was not ready for a request",
    [ROUTER_UNREACHABLE] = "a request could not reach it",
    [ROUTER_DRAINED] = "it is shutting down",
    [ROUTER_GROUP_FAILED] = "its group failed",
    [ROUTER_CUT] = "a stream was cut",
    [ROUTER_SILENT] = "a stream fell silent",
    [ROUTER_BAD_REPLY] = "it broke the protocol",
};

static void mark_worker(struct router_worker *worker, enum router_setback setback,
                        struct str detail)
{
    if (fault_texts[setback]) {
        struct error cause;
        error_set(&cause, "%s%s%.*s", fault_texts[setback], detail.length ? ": " : "",
                  STR_ARG(str_take(detail, sizeof(cause.message))));
        router_worker_fail(worker, cause.message);
    } else if (setback == ROUTER_FULL) {
        router_worker_note_full(worker);
    } else if (setback == ROUTER_OTHER_MODEL) {
        worker->fingerprint = 0; /* until its next probe tells the new one */
    }
}

static struct router_outcome outcome_of(const struct router_native *native,
                                        enum router_setback setback)
{
    return (struct router_outcome){
        .kind = ROUTER_NATIVE,
        .setback = setback,
        .was_accepted = native->accepted_by != 0,
        .token_count = native->token_count - native->resumed_at,
        .lasted_ms = clock_now_ms() - native->started_ms,
        .has_tokens = native->token_count > 0,
        .is_shown = native->has_shown_tokens,
        .obstacle = native->token_count > WIRE_MAX_TOKENS ? "it is too long to move" : NULL,
    };
}

/* `flags` are what the worker holds against the request, if it has handed it back. */
static void suffer_outcome(struct router_native *native, struct router_outcome outcome,
                           uint8_t flags, struct str detail)
{
    struct router_attempt *attempt = native->attempt;
    mark_worker(attempt->ticket.worker, outcome.setback, detail);
    router_suspect_note(attempt, native->failure, flags, &outcome);
    attempt->hooks->suffer(attempt, &outcome, false);
}

static void suffer(struct router_native *native, enum router_setback setback, struct str detail)
{
    suffer_outcome(native, outcome_of(native, setback), 0, detail);
}

static enum router_setback setback_of(const struct router_ticket *ticket, uint16_t reason)
{
    switch (reason) {
    case WIRE_FULL:
        return ROUTER_FULL;
    case WIRE_NOT_READY:
        return ROUTER_NOT_READY;
    case WIRE_OTHER_MODEL:
        /* If no model was asked for, nothing would keep the next attempt from the same worker. */
        return ticket->fingerprint ? ROUTER_OTHER_MODEL : ROUTER_BAD_REPLY;
    case WIRE_DRAINED:
        return ROUTER_DRAINED;
    default:
        return ROUTER_GROUP_FAILED;
    }
}

static void finish_with(struct router_attempt *attempt, const struct wire_frame *frame)
{
    delivery_frame(&attempt->delivery, frame);
    attempt->hooks->finish(attempt, frame->kind == WIRE_END ? 200 : frame->number);
}

static void take_bad_logits(struct router_native *native, const struct wire_frame *frame)
{
    struct router_attempt *attempt = native->attempt;
    attempt->thread->shared->stats.bad_logits++;
    router_blame_note(&attempt->ticket, ROUTER_FAULT_WRONG_VALUES);
    struct router_outcome outcome = outcome_of(native, ROUTER_BAD_LOGITS);
    if (attempt->hooks->suffer(attempt, &outcome, attempt->ticket.failure_count == 1))
        return;
    router_blame_at_once(attempt->thread, &attempt->ticket);
    finish_with(attempt, frame);
}

static void take_hand_back(struct router_native *native, const struct wire_frame *frame)
{
    struct router_outcome outcome =
        outcome_of(native, setback_of(&native->attempt->ticket, frame->number));
    outcome.is_tainted = frame->number == WIRE_WRONG_VALUES;
    suffer_outcome(native, outcome, frame->flags, frame->bytes);
}

static void take_last_frame(struct router_native *native, const struct wire_frame *frame)
{
    struct router_attempt *attempt = native->attempt;
    http_call_detach(attempt->call);
    attempt->call = NULL;
    if (frame->kind == WIRE_END)
        router_suspect_clear(attempt);
    if (frame->kind == WIRE_HAND_BACK)
        take_hand_back(native, frame);
    else if (frame->kind == WIRE_ERROR && (frame->flags & WIRE_BAD_LOGITS))
        take_bad_logits(native, frame);
    else
        finish_with(attempt, frame);
}

static void take_accept(struct router_native *native, const struct wire_frame *frame)
{
    struct router_attempt *attempt = native->attempt;
    native->accepted_by = wire_frame_fingerprint(frame);
    native->numerics = attempt->ticket.worker->numerics;
    native->room = wire_frame_room(frame);
    attempt->ticket.needs_lockstep = true;
    delivery_frame(&attempt->delivery, frame);
    router_attempt_keep_alive(attempt, DELIVERY_KEEP_ALIVE_MS);
}

/* For each attempt's first token. */
static void note_numerics(struct router_native *native)
{
    struct router_ticket *ticket = &native->attempt->ticket;
    if (native->resumed_at > 0 && ticket->numerics != 0 && native->numerics != ticket->numerics) {
        native->attempt->thread->shared->stats.inexact_resumes++;
        log_warning("request %s has an inexact resume: worker %s has other numerics than the one "
                    "before it, so the rest may differ from an undisturbed answer",
                    native->envelope.id, ticket->worker->url);
    }
    ticket->numerics = native->numerics;
}

static void take_data(struct router_native *native, const struct wire_frame *frame)
{
    struct router_attempt *attempt = native->attempt;
    size_t first = native->token_count;
    router_attempt_note_first_token(attempt);
    if (first == native->resumed_at) {
        note_numerics(native);
        router_ticket_end_prompt(&attempt->ticket);
    }
    native->token_count += frame->token_count;
    if (native->token_count <= WIRE_MAX_TOKENS) {
        native->tokens = memory_grow(native->tokens, &native->token_capacity, native->token_count,
                                     sizeof(*native->tokens));
        for (uint32_t i = 0; i < frame->token_count; i++)
            native->tokens[first + i] =
                (struct wire_token){frame->number, wire_frame_token(frame, i)};
    }
    delivery_frame(&attempt->delivery, frame);
    if (frame->bytes.length > 0) {
        attempt->quiet_since_ms = clock_now_ms();
        native->has_shown_tokens |= attempt->delivery.streamed;
    }

    attempt->ticket.fingerprint = native->accepted_by;
    if (native->token_count >= native->resumed_at + SUSPICION_TOKENS)
        router_dispatcher_acquit(attempt->thread->dispatcher, &attempt->ticket);
}

/* Why taking this frame could give the client a wrong answer, or NULL. */
static const char *find_fault(const struct router_native *native, const struct wire_frame *frame)
{
    if (frame->kind == WIRE_ACCEPT) {
        uint64_t fingerprint = wire_frame_fingerprint(frame);
        uint64_t needed = native->attempt->ticket.fingerprint;
        if (native->accepted_by)
            return "it accepted a request twice";
        if (fingerprint == 0 || (needed && fingerprint != needed))
            return "it accepted a request under a wrong fingerprint";
    }
    if ((frame->kind == WIRE_DATA || frame->kind == WIRE_END) && !native->accepted_by)
        return "it answered a request that it had not accepted";
    if (frame->kind == WIRE_DATA && frame->token_count == 0)
        return "it sent data without tokens";
    return NULL;
}

/* For a resumable stream. Returns false if that has ended the attempt. */
static bool adapt(struct router_native *native, struct wire_frame *frame)
{
    struct router_attempt *attempt = native->attempt;
    struct http_problem problem;
    if (frame->kind == WIRE_ACCEPT && !router_resumable_accept(attempt->resumable, frame)) {
        suffer(native, ROUTER_BAD_REPLY, STR("it no longer keeps streams"));
        return false;
    }
    bool is_midway = frame->kind == WIRE_DATA || frame->kind == WIRE_HEARTBEAT;
    if (is_midway && router_resumable_should_move(attempt->resumable)) {
        struct router_outcome outcome = outcome_of(native, ROUTER_DRAINED);
        if (attempt->hooks->suffer(attempt, &outcome, true))
            return false;
    }
    bool has_events =
        attempt->delivery.streamed && (frame->kind == WIRE_DATA || frame->kind == WIRE_END);
    if (has_events && !router_resumable_stamp(attempt->resumable, frame, &problem)) {
        router_attempt_fail(attempt, &problem);
        return false;
    }
    return true;
}

/* After the last frame that has arrived. This may end the attempt. */
static void reconsider(struct router_native *native, const struct wire_frame *frame)
{
    struct router_attempt *attempt = native->attempt;
    bool is_queued = frame->kind == WIRE_HEARTBEAT && (frame->flags & WIRE_QUEUED) &&
                     native->token_count == native->resumed_at;
    if (is_queued && (frame->flags & WIRE_MOVING))
        attempt->ticket.worker->began_ms = clock_now_ms();
    if (!is_queued && attempt->ticket.worker->slowdown <= 1)
        return;
    struct router_sighting seen = {
        .is_queued = is_queued,
        /* Until it is accepted, the time may be going into its own schema, as it would anywhere. */
        .is_movable = native->accepted_by != 0 && native->token_count <= WIRE_MAX_TOKENS,
        .is_begun = native->token_count > 0 || native->has_shown_tokens,
        .stayed_ms = clock_now_ms() - native->started_ms,
        .made_tokens = native->token_count,
        .fresh_tokens = native->token_count - native->resumed_at,
    };
    attempt->hooks->reconsider(attempt, &seen);
}

static size_t on_bytes(void *context, struct str bytes)
{
    struct router_native *native = context;
    struct str rest = bytes;
    struct wire_frame frame;
    enum wire_read read;
    while ((read = wire_frame_read(&rest, &frame)) != WIRE_READ_INCOMPLETE) {
        const char *fault =
            read == WIRE_READ_FRAME ? find_fault(native, &frame) : "it sent a malformed frame";
        if (fault) {
            suffer(native, ROUTER_BAD_REPLY, str_from(fault));
            break;
        }
        if (native->attempt->resumable && !adapt(native, &frame))
            break;
        if (frame.kind == WIRE_END || frame.kind == WIRE_ERROR || frame.kind == WIRE_HAND_BACK) {
            take_last_frame(native, &frame);
            break;
        }
        if (frame.kind == WIRE_ACCEPT)
            take_accept(native, &frame);
        else if (frame.kind == WIRE_DATA)
            take_data(native, &frame);
        if (rest.length == 0) {
            reconsider(native, &frame);
            break;
        }
    }
    return bytes.length - rest.length;
}

/* The worker's HTTP server has refused the envelope. */
static void take_refusal(struct router_native *native, int status)
{
    struct router_attempt *attempt = native->attempt;
    if (status == 429 || status == 503) {
        suffer(native, ROUTER_FULL, STR(""));
    } else if (status == 413) {
        struct http_problem problem;
        http_problem_set(&problem, 413, "request_too_large", NULL,
                         "the request's body is larger than the worker accepts");
        router_attempt_fail(attempt, &problem);
    } else if (status >= 400 && status < 500) {
        router_attempt_fail_for_setup(attempt, status);
    } else {
        struct error detail;
        error_set(&detail, "it answered HTTP %d", status);
        struct router_outcome outcome = outcome_of(native, ROUTER_BAD_REPLY);
        outcome.error_status = status;
        suffer_outcome(native, outcome, 0, str_from(detail.message));
    }
}

/* A stream that ends properly is detached at its last frame, and never gets here. */
static void on_call_done(void *context, const struct http_result *result)
{
    struct router_native *native = context;
    native->attempt->call = NULL;
    if (result->outcome == HTTP_ANSWERED && result->status != 200)
        take_refusal(native, result->status);
    else if (result->outcome == HTTP_UNREACHABLE)
        suffer(native, ROUTER_UNREACHABLE, str_from(result->failure));
    else if (result->outcome == HTTP_TIMED_OUT)
        suffer(native, ROUTER_SILENT, str_from(result->failure));
    else
        suffer(native, ROUTER_CUT, str_from(result->failure));
}

void router_native_start(struct router_native *native)
{
    struct router_attempt *attempt = native->attempt;
    struct wire_envelope envelope = native->envelope;
    envelope.fingerprint = attempt->ticket.fingerprint;
    envelope.suspicion = router_suspect_level(attempt);
    envelope.tokens = native->tokens;
    envelope.token_count = native->token_count;
    if (attempt->resumable)
        router_resumable_prepare(attempt->resumable, &envelope);
    envelope.room = envelope.fingerprint != 0 ? native->room : 0;
    struct buffer head = {0};
    wire_envelope_write_head(&head, &envelope);

    char tenant[TENANT_TEXT_SIZE];
    char stream[WIRE_STREAM_TEXT_SIZE];
    char room[WIRE_ROOM_TEXT_SIZE];
    char suspicion[WIRE_SUSPICION_TEXT_SIZE];
    const struct http_field fields[] = {
        {WIRE_TENANT_HEADER, tenant_format(envelope.tenant, tenant)},
        {WIRE_STREAM_HEADER, wire_stream_header_format(&envelope, stream)},
        {WIRE_ROOM_HEADER, wire_room_header_format(&envelope, room)},
        {WIRE_SUSPICION_HEADER, wire_suspicion_header_format(&envelope, suspicion)},
    };
    struct http_request request = {
        .content_type = WIRE_CONTENT_TYPE,
        .fields = fields,
        .field_count = COUNT_OF(fields),
        .body_prefix = buffer_str(&head),
        .body = envelope.body,
        .lends_body = true,
        .silence_timeout_ms = attempt->thread->shared->tuning.stall_timeout_ms,
        .max_held_bytes = WIRE_MAX_FRAME_BYTES + 16 * MIB,
        .data = on_bytes,
        .done = on_call_done,
        .context = native,
    };
    native->started_ms = clock_now_ms();
    native->resumed_at = native->token_count;
    native->accepted_by = 0;
    native->failure = router_suspect_next_failure(attempt->ticket.worker);
    attempt->call = router_attempt_call(attempt, WIRE_PATH, request);
    buffer_free(&head);
}

void router_native_forget(struct router_native *native)
{
    if (native)
        native->token_count = 0;
}

static void take_over(struct router_native *native, struct wire_envelope claimed)
{
    memcpy(native->envelope.id, claimed.id, sizeof(claimed.id));
    native->envelope.seed = claimed.seed;
    native->envelope.created_s = claimed.created_s;
    native->room = claimed.room;
    native->tokens = memory_copy(claimed.tokens, claimed.token_count * sizeof(*claimed.tokens));
    native->token_count = native->token_capacity = claimed.token_count;
    native->has_shown_tokens = true;
}

struct router_native *router_native_create(struct router_attempt *attempt)
{
    struct router_native *native = memory_alloc(1, sizeof(*native));
    native->attempt = attempt;
    native->envelope =
        wire_envelope_new(router_attempt_endpoint(attempt), http_body(attempt->exchange));
    native->envelope.tenant = http_tenant(attempt->exchange);
    struct router_shared *shared = attempt->thread->shared;
    if (shared->has_seed)
        native->envelope.seed = random_next(&(struct random){shared->seed, shared->seeds_drawn++});
    if (router_resumable_is_claim(attempt->resumable))
        take_over(native, router_resumable_claimed(attempt->resumable));
    return native;
}

void router_native_destroy(struct router_native *native)
{
    if (native)
        free(native->tokens);
    free(native);
}
