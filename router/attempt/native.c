#include "router/attempt/native.h"

#include <stdlib.h>

#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/memory.h"
#include "common/wire/delivery.h"
#include "router/attempt/blame.h"
#include "router/request/job.h"

#define PARKED_KEEP_ALIVE_MS 2000
/* What an envelope can carry, with room left for its other fields. */
#define MAX_TOKENS ((WIRE_MAX_ENVELOPE_EXTRA_BYTES - KIB) / sizeof(struct wire_token))

struct generation {
    struct router_job job;
    struct delivery delivery;
    struct wire_envelope envelope; /* what never changes; each attempt adds the rest */
    uint64_t hash;                 /* of tenant and body; 0 until it is needed */

    struct wire_token *tokens;
    size_t token_count; /* past MAX_TOKENS they are only counted, and a resume is impossible */
    size_t token_capacity;
    bool has_shown_tokens; /* in events, to the client */

    int64_t attempted_ms;
    size_t resumed_at;     /* the token count when this attempt began */
    uint64_t accepted_by;  /* the fingerprint in this attempt's WIRE_ACCEPT, or 0 before it */
    uint64_t numerics;     /* those of the worker that sent that */
    int64_t failure_count; /* since the last token */

    struct loop_timer keep_alive;
    int64_t quiet_since_ms;
};

static const struct {
    bool blames_worker;
    /* The worker gave no account of it. Otherwise deadline and strikes bound the attempts. */
    bool uses_attempt;
    const char *text;
} setbacks[ROUTER_SETBACK_COUNT] = {
    [ROUTER_FULL] = {false, false, "it is full"},
    [ROUTER_OTHER_MODEL] = {false, false, "it has another model"},
    [ROUTER_NOT_READY] = {true, false, "it was not ready for a request"},
    [ROUTER_UNREACHABLE] = {true, false, "a request could not reach it"},
    [ROUTER_DRAINED] = {true, false, "it is shutting down"},
    [ROUTER_GROUP_FAILED] = {true, false, "its group failed"},
    [ROUTER_CUT] = {true, true, "a stream was cut"},
    [ROUTER_SILENT] = {true, true, "a stream fell silent"},
    [ROUTER_BAD_REPLY] = {true, true, "it broke the protocol"},
    [ROUTER_BAD_LOGITS] = {false, false, "its logits were not finite"},
};

static struct generation *generation_of(struct router_job *job)
{
    return CONTAINER_OF(job, struct generation, job);
}

static void on_keep_alive(void *context)
{
    struct generation *generation = context;
    int64_t interval_ms = generation->accepted_by ? DELIVERY_KEEP_ALIVE_MS : PARKED_KEEP_ALIVE_MS;
    int64_t now_ms = clock_now_ms();
    if (now_ms - generation->quiet_since_ms >= interval_ms) {
        delivery_keep_alive(&generation->delivery);
        generation->quiet_since_ms = now_ms;
    }
    loop_timer_start(generation->job.thread->loop, &generation->keep_alive,
                     generation->quiet_since_ms + interval_ms - now_ms);
}

static uint64_t hash_of(struct generation *generation)
{
    if (generation->hash == 0)
        generation->hash = poison_hash(generation->job.body.tenant, generation->envelope.body);
    return generation->hash;
}

static uint32_t strikes_of(struct generation *generation)
{
    struct poison_list *list = generation->job.thread->shared->poison;
    int64_t now_ms = clock_now_ms();
    return poison_is_empty(list, now_ms) ? 0 : poison_strikes(list, hash_of(generation), now_ms);
}

static void fail_as_poison(struct generation *generation)
{
    struct http_problem problem;
    poison_problem(&problem);
    generation->job.thread->shared->stats.poisoned++;
    router_job_fail(&generation->job, &problem);
}

static void continue_elsewhere(struct generation *generation)
{
    struct router_job *job = &generation->job;
    struct http_problem problem;
    if (job->ticket.alone && strikes_of(generation) >= POISON_STRIKES) {
        log_warning("request %s is refused: it makes workers fail even when it runs alone",
                    generation->envelope.id);
        fail_as_poison(generation);
    } else if (generation->failure_count >= job->thread->shared->tuning.max_attempts) {
        http_problem_set(&problem, 502, "workers_failed", NULL,
                         "%d attempts in a row lost their worker before it made a token",
                         (int)generation->failure_count);
        log_warning("request %s is given up: %s", generation->envelope.id, problem.error.message);
        router_job_fail(job, &problem);
    } else if (generation->token_count > MAX_TOKENS) {
        http_problem_set(&problem, 502, "workers_failed", NULL,
                         "this request lost its worker, and is too long to move to another");
        router_job_fail(job, &problem);
    } else {
        router_job_retry(job);
    }
}

/* Ends the attempt, whose call is over, and perhaps the generation. */
static void suffer(struct generation *generation, enum router_setback setback, struct str detail)
{
    struct router_job *job = &generation->job;
    struct router_shared *shared = job->thread->shared;
    struct router_worker *worker = job->ticket.worker;
    if (setbacks[setback].blames_worker) {
        struct error cause;
        error_set(&cause, "%s%s%.*s", setbacks[setback].text, detail.length ? ": " : "",
                  STR_ARG(str_take(detail, sizeof(cause.message))));
        router_worker_fail(worker, cause.message);
    } else if (setback == ROUTER_FULL) {
        router_worker_note_full(worker);
    } else if (setback == ROUTER_OTHER_MODEL) {
        worker->fingerprint = 0; /* until its next probe tells the new one */
    }

    int64_t now_ms = clock_now_ms();
    if (generation->accepted_by) {
        shared->stats.resumes[setback]++;
        generation->failure_count += setbacks[setback].uses_attempt;
        generation->accepted_by = 0;
        generation->quiet_since_ms = now_ms;
        loop_timer_start(job->thread->loop, &generation->keep_alive, PARKED_KEEP_ALIVE_MS);
        if (job->ticket.priority != ROUTER_RESUME ||
            generation->token_count > generation->resumed_at)
            job->deadline_ms = now_ms + shared->tuning.resume_timeout_ms;
        job->ticket.priority = ROUTER_RESUME;
    } else {
        shared->stats.retries[setback]++;
        if (setbacks[setback].uses_attempt) {
            generation->failure_count++;
            job->deadline_ms += now_ms - generation->attempted_ms;
        }
    }
    continue_elsewhere(generation);
}

static void break_off(struct generation *generation, const char *fault)
{
    http_call_cancel(generation->job.call);
    generation->job.call = NULL;
    suffer(generation, ROUTER_BAD_REPLY, str_from(fault));
}

static enum router_setback setback_of(const struct generation *generation, uint16_t reason)
{
    switch (reason) {
    case WIRE_FULL:
        return ROUTER_FULL;
    case WIRE_NOT_READY:
        return ROUTER_NOT_READY;
    case WIRE_OTHER_MODEL:
        /* If no model was asked for, nothing would keep the next attempt from the same worker. */
        return generation->job.ticket.fingerprint ? ROUTER_OTHER_MODEL : ROUTER_BAD_REPLY;
    case WIRE_DRAINED:
        return ROUTER_DRAINED;
    default:
        return ROUTER_GROUP_FAILED;
    }
}

/* Whether a worker that has not failed the request could finish it. */
static bool find_way_on(struct generation *generation)
{
    struct router_ticket *ticket = &generation->job.ticket;
    struct router_dispatcher *dispatcher = generation->job.thread->dispatcher;
    if (ticket->failure_count == ROUTER_MAX_FAILURES)
        return false;
    /* Damaged weights have a fingerprint of their own. What nobody has seen can be made anew. */
    if (!generation->has_shown_tokens && !router_dispatcher_has_untried(dispatcher, ticket)) {
        generation->token_count = 0;
        ticket->fingerprint = ticket->numerics = 0;
        /* Until a keep-alive has begun the response, even another engine can give it. */
        ticket->needs_lockstep = generation->delivery.streamed = generation->delivery.started;
    }
    return router_dispatcher_has_untried(dispatcher, ticket);
}

static void take_bad_logits(struct generation *generation, const struct wire_frame *frame)
{
    struct router_job *job = &generation->job;
    job->thread->shared->stats.bad_logits++;
    router_blame_note(&job->ticket, ROUTER_FAULT_WRONG_VALUES);
    if (find_way_on(generation)) {
        suffer(generation, ROUTER_BAD_LOGITS, STR(""));
    } else if (job->ticket.failure_count == 1) {
        router_blame_at_once(job->thread, &job->ticket);
        delivery_frame(&generation->delivery, frame);
        router_job_end(job, frame->number);
    } else {
        struct http_problem problem;
        http_problem_set(&problem, 500, "bad_logits", NULL,
                         "no token could be chosen in %zu attempts on different workers: this "
                         "request makes the logits not finite, bans every token, or has an "
                         "answer that outgrows what its format can track",
                         job->ticket.failure_count);
        log_warning("request %s is given up: %s", generation->envelope.id, problem.error.message);
        router_job_fail(job, &problem);
    }
}

static void take_last_frame(struct generation *generation, const struct wire_frame *frame)
{
    struct router_job *job = &generation->job;
    http_call_detach(job->call);
    job->call = NULL;
    if (frame->kind == WIRE_END && strikes_of(generation) > 0)
        poison_forget(job->thread->shared->poison, hash_of(generation));
    if (frame->kind == WIRE_ERROR && (frame->flags & WIRE_BAD_LOGITS)) {
        take_bad_logits(generation, frame);
        return;
    }
    if (frame->kind != WIRE_HAND_BACK) {
        delivery_frame(&generation->delivery, frame);
        router_job_end(job, frame->kind == WIRE_END ? 200 : frame->number);
        return;
    }
    if (frame->flags & WIRE_FAILED_ALONE)
        poison_strike(job->thread->shared->poison, hash_of(generation), clock_now_ms());
    job->ticket.spares_last = frame->flags & WIRE_FAILED_ALONE;
    if (frame->flags & WIRE_SUSPECT)
        job->ticket.alone = true;
    suffer(generation, setback_of(generation, frame->number), frame->bytes);
}

static void take_accept(struct generation *generation, const struct wire_frame *frame)
{
    generation->accepted_by = wire_frame_fingerprint(frame);
    generation->numerics = generation->job.ticket.worker->numerics;
    generation->job.ticket.needs_lockstep = true;
    delivery_frame(&generation->delivery, frame);
    if (generation->delivery.streamed)
        on_keep_alive(generation);
}

/* For each attempt's first token. */
static void note_numerics(struct generation *generation)
{
    struct router_job *job = &generation->job;
    if (generation->resumed_at > 0 && generation->numerics != job->ticket.numerics) {
        job->thread->shared->stats.inexact_resumes++;
        log_warning("request %s has an inexact resume: worker %s has other numerics than the one "
                    "before it, so the rest may differ from an undisturbed answer",
                    generation->envelope.id, job->ticket.worker->url);
    }
    job->ticket.numerics = generation->numerics;
}

static void take_data(struct generation *generation, const struct wire_frame *frame)
{
    struct router_job *job = &generation->job;
    size_t first = generation->token_count;
    router_job_note_first_token(job);
    if (first == generation->resumed_at)
        note_numerics(generation);
    generation->token_count += frame->token_count;
    if (generation->token_count <= MAX_TOKENS) {
        generation->tokens = memory_grow(generation->tokens, &generation->token_capacity,
                                         generation->token_count, sizeof(*generation->tokens));
        for (uint32_t i = 0; i < frame->token_count; i++)
            generation->tokens[first + i] =
                (struct wire_token){frame->number, wire_frame_token(frame, i)};
    }
    delivery_frame(&generation->delivery, frame);
    if (frame->bytes.length > 0) {
        generation->quiet_since_ms = clock_now_ms();
        generation->has_shown_tokens |= generation->delivery.streamed;
    }

    generation->failure_count = 0;
    job->ticket.fingerprint = generation->accepted_by;
    if (generation->token_count >= generation->resumed_at + WIRE_SUSPECT_TOKENS)
        router_dispatcher_acquit(job->thread->dispatcher, &job->ticket);
}

/* Why taking this frame could give the client a wrong answer, or NULL. */
static const char *find_fault(const struct generation *generation, const struct wire_frame *frame)
{
    if (frame->kind == WIRE_ACCEPT) {
        uint64_t fingerprint = wire_frame_fingerprint(frame);
        uint64_t needed = generation->job.ticket.fingerprint;
        if (generation->accepted_by)
            return "it accepted a request twice";
        if (fingerprint == 0 || (needed && fingerprint != needed))
            return "it accepted a request under a wrong fingerprint";
    }
    if ((frame->kind == WIRE_DATA || frame->kind == WIRE_END) && !generation->accepted_by)
        return "it answered a request that it had not accepted";
    if (frame->kind == WIRE_DATA && frame->token_count == 0)
        return "it sent data without tokens";
    return NULL;
}

static size_t on_bytes(void *context, struct str bytes)
{
    struct generation *generation = context;
    struct str rest = bytes;
    struct wire_frame frame;
    enum wire_read read;
    while ((read = wire_frame_read(&rest, &frame)) != WIRE_READ_INCOMPLETE) {
        const char *fault =
            read == WIRE_READ_FRAME ? find_fault(generation, &frame) : "it sent a malformed frame";
        if (fault) {
            break_off(generation, fault);
            break;
        }
        if (frame.kind == WIRE_END || frame.kind == WIRE_ERROR || frame.kind == WIRE_HAND_BACK) {
            take_last_frame(generation, &frame);
            break;
        }
        if (frame.kind == WIRE_ACCEPT)
            take_accept(generation, &frame);
        else if (frame.kind == WIRE_DATA)
            take_data(generation, &frame);
    }
    return bytes.length - rest.length;
}

/* The worker's HTTP server has refused the envelope. */
static void take_refusal(struct generation *generation, int status)
{
    struct http_problem problem;
    if (status == 429 || status == 503) {
        suffer(generation, ROUTER_FULL, STR(""));
    } else if (status == 413) {
        http_problem_set(&problem, 413, "request_too_large", NULL,
                         "the request's body is larger than the worker accepts");
        router_job_fail(&generation->job, &problem);
    } else if (status >= 400 && status < 500) {
        router_job_blame_setup(&problem, status);
        router_job_fail(&generation->job, &problem);
    } else if (!generation->job.ticket.needs_lockstep &&
               !router_job_spend_retry(&generation->job)) {
        http_problem_set(&problem, 502, "workers_failed", NULL,
                         "a worker answered HTTP %d, and too many requests have failed of late for "
                         "this one to be tried again",
                         status);
        router_job_fail(&generation->job, &problem);
    } else {
        error_set(&problem.error, "it answered HTTP %d", status);
        suffer(generation, ROUTER_BAD_REPLY, str_from(problem.error.message));
    }
}

/* A stream that ends properly is detached at its last frame, and never gets here. */
static void on_call_done(void *context, const struct http_result *result)
{
    struct generation *generation = context;
    generation->job.call = NULL;
    if (result->outcome == HTTP_ANSWERED && result->status != 200)
        take_refusal(generation, result->status);
    else if (result->outcome == HTTP_UNREACHABLE)
        suffer(generation, ROUTER_UNREACHABLE, str_from(result->failure));
    else if (result->outcome == HTTP_TIMED_OUT)
        suffer(generation, ROUTER_SILENT, str_from(result->failure));
    else
        suffer(generation, ROUTER_CUT, str_from(result->failure));
}

static void post_envelope(struct generation *generation)
{
    struct router_job *job = &generation->job;
    struct wire_envelope envelope = generation->envelope;
    envelope.fingerprint = job->ticket.fingerprint;
    envelope.alone = job->ticket.alone;
    envelope.tokens = generation->tokens;
    envelope.token_count = generation->token_count;
    struct buffer head = {0};
    wire_envelope_write_head(&head, &envelope);

    char text[TENANT_TEXT_SIZE];
    struct http_request request = {
        .content_type = WIRE_CONTENT_TYPE,
        .fields = &(struct http_field){WIRE_TENANT_HEADER, tenant_format(envelope.tenant, text)},
        .field_count = 1,
        .body_prefix = buffer_str(&head),
        .body = envelope.body,
        .lends_body = true,
        .silence_timeout_ms = job->thread->shared->tuning.stall_timeout_ms,
        .max_held_bytes = WIRE_MAX_FRAME_BYTES + 16 * MIB,
        .data = on_bytes,
        .done = on_call_done,
        .context = generation,
    };
    generation->attempted_ms = clock_now_ms();
    generation->resumed_at = generation->token_count;
    router_job_call(job, WIRE_PATH, request);
    buffer_free(&head);
}

static void attempt(struct router_job *job)
{
    struct generation *generation = generation_of(job);
    /* Copies of its body may have earned strikes while it waited. */
    uint32_t strikes =
        generation->token_count == 0 || job->ticket.alone ? strikes_of(generation) : 0;
    if (strikes >= POISON_STRIKES) {
        fail_as_poison(generation);
    } else if (strikes > 0 && !job->ticket.alone) {
        job->ticket.alone = true;
        router_job_retry(job);
    } else {
        post_envelope(generation);
    }
}

static void refuse(struct router_job *job, const struct http_problem *problem)
{
    delivery_fail(&generation_of(job)->delivery, problem);
}

static void destroy(struct router_job *job)
{
    struct generation *generation = generation_of(job);
    loop_timer_stop(job->thread->loop, &generation->keep_alive);
    free(generation->tokens);
    free(generation);
}

void router_native_start(struct router_thread *thread, struct http_exchange *exchange,
                         enum wire_endpoint endpoint)
{
    static const struct router_job_kind kind = {attempt, refuse, destroy};
    enum router_route route = endpoint == WIRE_CHAT ? ROUTER_ROUTE_CHAT : ROUTER_ROUTE_COMPLETIONS;
    struct generation *generation = memory_alloc(1, sizeof(*generation));
    *generation = (struct generation){
        .job = {&kind, thread, exchange, route, .ticket = {.priority = ROUTER_NEW},
                .repeatable = true},
        .delivery = {.exchange = exchange},
        .envelope = wire_envelope_new(endpoint, http_body(exchange)),
        .keep_alive = {.run = on_keep_alive, .context = generation},
        .quiet_since_ms = clock_now_ms(),
    };
    router_job_open(&generation->job);
    generation->envelope.tenant = http_tenant(exchange);
    uint32_t strikes = strikes_of(generation);
    generation->job.ticket.alone = strikes > 0;
    if (strikes >= POISON_STRIKES)
        fail_as_poison(generation);
    else
        router_job_start(&generation->job);
}
