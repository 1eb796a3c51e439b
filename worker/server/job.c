#include "worker/server/job.h"

#include <endian.h>
#include <stdlib.h>

#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/memory.h"
#include "worker/generation/answer.h"
#include "worker/server/backlog.h"
#include "worker/server/outlet.h"

/* How long a worker that is draining stays for a client whose resumable stream was cut. */
#define CLAIM_GRACE_MS 5000

/* A choice's sequence. Its address is the owner that the engine reports results to. */
struct strand {
    struct generation *generation;
    struct sequence *sequence; /* NULL if it needs the engine no more */
    int64_t token_ns;          /* when its last new token came; 0 before the first */
};

struct generation {
    struct worker *worker;
    struct list link;
    struct outlet outlet;
    int64_t started_ns;
    size_t load;                  /* its share of the worker's */
    struct stream_record *record; /* NULL unless its tokens are being kept */
    struct backlog *backlog;      /* NULL unless its client is catching up */

    /* While `preparing`, the pool's thread owns all that follows. */
    bool preparing;
    struct pool_job job;
    struct wire_envelope envelope;
    char *body;
    uint64_t body_hash;
    bool valid;
    struct http_problem problem;
    struct answer answer;
    struct strand *strands;
};

static void set_load(struct generation *generation, size_t load)
{
    generation->worker->load += load - generation->load;
    generation->load = load;
}

static void destroy(struct generation *generation)
{
    for (uint32_t i = 0; generation->strands && i < generation->answer.choice_count; i++) {
        struct sequence *sequence = generation->strands[i].sequence;
        if (sequence && sequence->owner)
            engine_release(generation->worker->engine, sequence);
        else if (sequence)
            sequence_destroy(sequence);
    }
    free(generation->strands);
    backlog_destroy(generation->backlog);
    answer_free(&generation->answer);
    wire_envelope_free(&generation->envelope);
    free(generation->body);
    free(generation);
}

/* After its response has ended, one way or another. */
static void close_as(struct generation *generation, enum request_outcome outcome)
{
    generation->worker->counts.outcomes[outcome]++;
    list_remove(&generation->link);
    set_load(generation, 0);
    if (generation->record)
        stream_store_close(generation->worker->streams, generation->record);
    if (generation->preparing)
        atomic_store(&generation->job.abandoned, true);
    else
        destroy(generation);
}

static uint64_t last_step(const struct generation *generation)
{
    uint64_t last = 0;
    for (uint32_t i = 0; i < generation->answer.choice_count; i++) {
        const struct sequence *sequence = generation->strands[i].sequence;
        uint64_t step = sequence ? atomic_load(&sequence->last_step) : 0;
        last = MAX_OF(last, step);
    }
    return last;
}

static bool is_poison(const struct generation *generation, struct http_problem *problem)
{
    struct poison_list *list = generation->worker->suspects->list;
    if (poison_strikes(list, generation->body_hash, clock_now_ms()) < POISON_STRIKES)
        return false;
    poison_problem(problem);
    return true;
}

static void cancel(struct generation *generation)
{
    if (!generation->preparing)
        suspects_note_departure(generation->worker->suspects, generation->body_hash,
                                last_step(generation));
    close_as(generation, OUTCOME_CANCELLED);
}

static void on_client_gone(void *context)
{
    struct generation *generation = context;
    if (generation->record)
        generation->worker->awaits_claim_until_ms = clock_now_ms() + CLAIM_GRACE_MS;
    cancel(generation);
}

static void fail(struct generation *generation, const struct http_problem *problem)
{
    outlet_fail(&generation->outlet, 0, problem);
    close_as(generation, problem->status < 500 ? OUTCOME_INVALID : OUTCOME_FAILED);
}

static void finish(struct generation *generation)
{
    struct buffer bytes = {0};
    answer_finish(&generation->answer, &bytes);
    outlet_send(&generation->outlet, &(struct wire_frame){WIRE_END, .bytes = buffer_str(&bytes)});
    buffer_free(&bytes);
    metrics_observe(&generation->worker->counts.duration, clock_now_ns() - generation->started_ns);
    poison_forget(generation->worker->suspects->list, generation->body_hash);
    close_as(generation, OUTCOME_COMPLETED);
}

/* Admission */

static bool refuse(struct generation *generation, enum wire_reason reason,
                   const struct http_problem *problem)
{
    outlet_hand_back(&generation->outlet, reason, 0, problem);
    close_as(generation, OUTCOME_REFUSED);
    return false;
}

static bool refuse_as_full(struct generation *generation)
{
    struct http_problem problem;
    http_problem_set(&problem, 429, "overloaded", NULL, "the worker's queue is full");
    return refuse(generation, WIRE_FULL, &problem);
}

static bool refuse_as_unready(struct generation *generation)
{
    struct http_problem problem;
    worker_unready_problem(generation->worker, &problem);
    return refuse(generation, WIRE_NOT_READY, &problem);
}

/* Resumes may fill the queue a second time over, so that a failed peer's requests all fit. */
static bool has_room(const struct generation *generation)
{
    const struct worker *worker = generation->worker;
    size_t limit = worker->model->setup.scheduler.limits.sequences +
                   (size_t)worker->settings->engine.max_waiting;
    size_t times = wire_envelope_is_urgent(&generation->envelope) ? 2 : 1;
    return worker->load - generation->load < times * limit;
}

static bool admit(struct generation *generation)
{
    const struct worker *worker = generation->worker;
    uint64_t fingerprint = generation->envelope.fingerprint;
    if (worker_state(worker) != WORKER_READY)
        return refuse_as_unready(generation);
    if (fingerprint != 0 && fingerprint != worker->model->fingerprint) {
        struct http_problem problem;
        http_problem_set(&problem, 409, NULL, NULL, "the answer was begun with another model");
        return refuse(generation, WIRE_OTHER_MODEL, &problem);
    }
    return has_room(generation) || refuse_as_full(generation);
}

/* Preparation */

/* On a thread of the pool. */
static void prepare(void *context)
{
    struct generation *generation = context;
    const struct worker *worker = generation->worker;
    struct wire_envelope *envelope = &generation->envelope;
    generation->body_hash = poison_hash(envelope->tenant, envelope->body);
    if (is_poison(generation, &generation->problem))
        return;
    envelope->alone |=
        poison_is_suspect(worker->suspects->list, generation->body_hash, clock_now_ms());

    struct answer *answer = &generation->answer;
    generation->valid = answer_start(answer, worker->model, envelope, &generation->problem);
    free(generation->body);
    generation->body = NULL;
    envelope->body = (struct str){0};
    if (!generation->valid)
        return;
    generation->strands = memory_alloc(answer->choice_count, sizeof(*generation->strands));
    for (uint32_t i = 0; i < answer->choice_count; i++)
        generation->strands[i] =
            (struct strand){generation, .sequence = answer_make_sequence(answer, i, envelope)};
}

static void start_keeping(struct generation *generation)
{
    struct worker *worker = generation->worker;
    struct wire_envelope envelope = generation->envelope;
    envelope.fingerprint = worker->model->fingerprint;
    generation->record = stream_store_open(worker->streams, &envelope, generation);
    if (envelope.unseen_count > 0)
        generation->backlog = backlog_create(&envelope, generation->answer.choice_count);
}

static void submit(struct generation *generation)
{
    struct worker *worker = generation->worker;
    uint8_t flags = generation->answer.request.stream ? WIRE_STREAMED : 0;
    if (generation->envelope.is_resumable) {
        start_keeping(generation);
        flags |= WIRE_KEPT;
    }
    uint64_t fingerprint = htole64(worker->model->fingerprint);
    outlet_send(&generation->outlet,
                &(struct wire_frame){WIRE_ACCEPT, flags,
                                     .bytes = {(const char *)&fingerprint, sizeof(fingerprint)}});
    worker->counts.resumed += generation->envelope.token_count > 0;

    size_t submitted = 0;
    for (uint32_t i = 0; i < generation->answer.choice_count; i++) {
        struct strand *strand = &generation->strands[i];
        if (strand->sequence) {
            engine_submit(worker->engine, strand->sequence, strand);
            submitted++;
        }
    }
    set_load(generation, submitted);
    if (submitted == 0)
        finish(generation);
}

/* A worker with this fingerprint has accepted the same body, so only its length can be at fault. */
static bool is_too_long_for_us(const struct generation *generation)
{
    return generation->problem.status == 400 && generation->envelope.fingerprint != 0 &&
           generation->worker->model->is_short_of_room;
}

static void on_prepared(void *context)
{
    struct generation *generation = context;
    generation->preparing = false;
    if (atomic_load(&generation->job.abandoned))
        destroy(generation);
    else if (!generation->valid && is_too_long_for_us(generation))
        refuse(generation, WIRE_OTHER_MODEL, &generation->problem);
    else if (!generation->valid)
        fail(generation, &generation->problem);
    else if (!has_room(generation)) /* others may have turned out to have many choices */
        refuse_as_full(generation);
    else
        submit(generation);
}

/* The salt narrows it further, once the body is read. */
static struct tenant find_tenant(const struct http_exchange *exchange, bool routed)
{
    struct tenant tenant = http_tenant(exchange);
    struct str claimed = http_header(exchange, WIRE_TENANT_HEADER);
    char text[TENANT_TEXT_SIZE];
    /* A client with the router's own key is the same tenant, whichever way it comes. */
    if (!routed || str_equal(claimed, tenant_format(tenant, text)))
        return tenant;
    return tenant_narrow(tenant, TENANT_ROUTED, claimed);
}

/* Takes over the envelope. */
static void start(struct worker *worker, struct http_exchange *exchange,
                  struct wire_envelope envelope, bool routed)
{
    struct generation *generation = memory_alloc(1, sizeof(*generation));
    generation->worker = worker;
    generation->started_ns = clock_now_ns();
    generation->envelope = envelope;
    generation->envelope.tenant = find_tenant(exchange, routed);
    if (list_is_empty(&worker->generations))
        loop_timer_start(worker->loop, &worker->heartbeat, OUTLET_TICK_MS);
    list_append(&worker->generations, &generation->link);
    outlet_open(&generation->outlet, exchange, routed);
    http_on_gone(exchange, on_client_gone, generation);
    if (!admit(generation))
        return;

    /* The client may leave, and take its body with it, while the pool reads. */
    generation->body = memory_copy(envelope.body.data, envelope.body.length);
    generation->envelope.body.data = generation->body;
    generation->job = (struct pool_job){prepare, on_prepared, generation, envelope.body.length,
                                        .urgent = wire_envelope_is_urgent(&envelope)};
    set_load(generation, 1);
    generation->preparing = pool_submit(worker->pool, &generation->job);
    if (!generation->preparing)
        refuse_as_full(generation);
}

static void start_direct(struct worker *worker, struct http_exchange *exchange,
                         enum wire_endpoint endpoint)
{
    if (!http_header(exchange, "last-event-id").data) {
        start(worker, exchange, wire_envelope_new(endpoint, http_body(exchange)), false);
        return;
    }
    struct http_problem problem;
    http_problem_set(&problem, 400, "not_resumable", NULL,
                     "this is a worker; send a request with Last-Event-ID to a router");
    worker->counts.outcomes[OUTCOME_INVALID]++;
    http_reply_problem(exchange, &problem);
}

void generation_handle_chat(void *worker, struct http_exchange *exchange)
{
    start_direct(worker, exchange, WIRE_CHAT);
}

void generation_handle_completion(void *worker, struct http_exchange *exchange)
{
    start_direct(worker, exchange, WIRE_COMPLETION);
}

void generation_handle_envelope(void *worker, struct http_exchange *exchange)
{
    struct wire_envelope envelope;
    struct http_problem problem = {.status = 400};
    if (wire_envelope_read(http_body(exchange), &envelope, &problem.error) &&
        wire_stream_header_read(http_header(exchange, WIRE_STREAM_HEADER), &envelope,
                                &problem.error)) {
        start(worker, exchange, envelope, true);
        return;
    }
    wire_envelope_free(&envelope);
    http_reply_problem(exchange, &problem);
}

void generation_handle_claim(void *context, struct http_exchange *exchange)
{
    struct worker *worker = context;
    struct tenant tenant = find_tenant(exchange, true);
    struct http_problem problem;
    struct event_id id;
    const struct wire_envelope *kept = event_id_read(http_body(exchange), &id)
                                           ? stream_store_claim(worker->streams, tenant, &id)
                                           : NULL;
    if (!kept) {
        http_problem_set(&problem, 404, NULL, NULL, "this worker keeps no such stream");
        http_reply_problem(exchange, &problem);
        return;
    }
    struct buffer reply = {0};
    wire_envelope_write_head(&reply, kept);
    char text[WIRE_STREAM_TEXT_SIZE];
    http_add_header(exchange, WIRE_STREAM_HEADER, wire_stream_header_format(kept, text));
    http_respond(exchange, 200, WIRE_CONTENT_TYPE, buffer_str(&reply));
    buffer_free(&reply);
    worker->counts.claimed++;

    /* The client has left the old connection, whatever its router believes. */
    http_problem_set(&problem, 409, "stream_claimed", NULL,
                     "a request with Last-Event-ID has taken this stream over");
    for (struct generation *old;
         (old = stream_store_find_owner(worker->streams, tenant, id.stream));) {
        outlet_fail(&old->outlet, 0, &problem);
        cancel(old);
    }
}

/* Running */

static void send_data(struct generation *generation, const struct wire_frame *frame)
{
    if (generation->record &&
        !stream_store_add(generation->worker->streams, generation->record,
                          (struct wire_token){frame->number, wire_frame_token(frame, 0)}))
        generation->record = NULL;
    outlet_send(&generation->outlet, frame);
}

static void send_in_turn(struct generation *generation, const struct wire_frame *frame)
{
    backlog_put(generation->backlog, frame);
    for (struct wire_frame next; backlog_take(generation->backlog, &next);)
        send_data(generation, &next);
    if (backlog_is_cleared(generation->backlog)) {
        backlog_destroy(generation->backlog);
        generation->backlog = NULL;
    }
}

static void send_token(struct strand *strand, uint32_t choice, int32_t token, struct str events)
{
    struct generation *generation = strand->generation;
    struct request_counts *counts = &generation->worker->counts;
    int64_t now_ns = clock_now_ns();
    /* Tokens that are sent again come in bursts, which say nothing of the model's speed. */
    if (strand->token_ns != 0 && !generation->backlog)
        metrics_observe(&counts->between_tokens, now_ns - strand->token_ns);
    else if (generation->envelope.token_count == 0)
        metrics_observe(&counts->first_token, now_ns - generation->started_ns);
    strand->token_ns = now_ns;

    uint32_t stored = htole32((uint32_t)token);
    struct wire_frame frame = {WIRE_DATA, 0, (uint16_t)choice, &stored, 1, events};
    if (generation->backlog)
        send_in_turn(generation, &frame);
    else
        send_data(generation, &frame);
}

static void fail_for_logits(struct generation *generation, uint32_t position)
{
    struct http_problem problem;
    http_problem_set(&problem, 500, "bad_logits", NULL,
                     "no token could be chosen at position %u: the logits are not finite, "
                     "every token is banned, or the answer has outgrown what its format can track",
                     position);
    log_warning("request %s failed: %s", generation->envelope.id, problem.error.message);
    generation->worker->counts.bad_logits++;
    outlet_fail(&generation->outlet, WIRE_BAD_LOGITS, &problem);
    close_as(generation, OUTCOME_FAILED);
}

static void on_result(void *owner, uint32_t position, const struct plan_result *result)
{
    struct strand *strand = owner;
    struct generation *generation = strand->generation;
    uint32_t choice = (uint32_t)(strand - generation->strands);
    if (result->token == PLAN_NONE) {
        fail_for_logits(generation, position);
        return;
    }

    generation->answer.choices[choice].cached_tokens = strand->sequence->cached_tokens;
    struct buffer events = {0};
    bool last = false;
    enum answer_step step =
        answer_take(&generation->answer, choice, position, result, &events, &last);
    if (step == ANSWER_GENERATED)
        send_token(strand, choice, result->token, buffer_str(&events));
    buffer_free(&events);
    if (step == ANSWER_TOO_LARGE) {
        struct http_problem problem;
        http_problem_set(&problem, 400, NULL, "logprobs",
                         "`logprobs` make this answer too large; ask for fewer, or stream it");
        fail(generation, &problem);
    } else if (last) {
        engine_release(generation->worker->engine, strand->sequence);
        strand->sequence = NULL;
        set_load(generation, generation->load - 1);
        if (generation->load == 0)
            finish(generation);
    }
}

void generation_take_results(void *context)
{
    const struct worker *worker = context;
    if (worker->engine)
        engine_take_results(worker->engine, on_result);
}

void generation_send_heartbeats(void *context)
{
    struct worker *worker = context;
    int64_t now_ms = clock_now_ms();
    LIST_FOR_EACH (node, &worker->generations)
        outlet_tick(&CONTAINER_OF(node, struct generation, link)->outlet, now_ms);
    if (!list_is_empty(&worker->generations))
        loop_timer_start(worker->loop, &worker->heartbeat, OUTLET_TICK_MS);
}

/* Failures */

static void hand_back(struct generation *generation, enum wire_reason reason, uint8_t flags,
                      const char *why)
{
    struct http_problem problem;
    http_problem_set(&problem, 503, "worker_lost", NULL, "%s", why);
    outlet_hand_back(&generation->outlet, reason, flags, &problem);
    close_as(generation, generation->outlet.routed ? OUTCOME_HANDED_BACK : OUTCOME_FAILED);
}

void generation_handle_incident(struct worker *worker, const struct group_incident *incident)
{
    suspects_blame_departed(worker->suspects, incident);
    LIST_FOR_EACH (node, &worker->generations) {
        struct generation *generation = CONTAINER_OF(node, struct generation, link);
        uint8_t flags = generation->preparing
                            ? 0
                            : suspects_blame(worker->suspects, incident, generation->body_hash,
                                             last_step(generation));
        struct http_problem problem;
        if (generation->outlet.routed) {
            hand_back(generation, WIRE_GROUP_FAILED, flags, incident->verdict.text.message);
        } else if (flags && is_poison(generation, &problem)) {
            log_warning("request %s is refused: %s", generation->envelope.id,
                        problem.error.message);
            fail(generation, &problem);
        }
    }
}

void generation_hand_back_all(struct worker *worker, enum wire_reason reason, const char *why)
{
    LIST_FOR_EACH (node, &worker->generations)
        hand_back(CONTAINER_OF(node, struct generation, link), reason, 0, why);
}
