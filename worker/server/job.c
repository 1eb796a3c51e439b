#include "worker/server/job.h"

#include <endian.h>
#include <stdlib.h>

#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/memory.h"
#include "worker/generation/answer.h"
#include "worker/server/backlog.h"
#include "worker/server/outlet.h"

/* An input takes one step and an answer many, so a batch of inputs must not fill the queue. */
#define INPUTS_PER_PLACE 32

/* A choice's sequence. Its address is the owner that the engine reports results to. */
struct strand {
    struct job *job;
    struct sequence *sequence; /* NULL if it needs the engine no more */
    int64_t token_ns;          /* when its last new token came; 0 before the first */
};

struct job {
    struct worker *worker;
    struct list link;
    struct outlet outlet;
    uint64_t number; /* from 1 */
    int64_t started_ns;
    bool has_begun;               /* one of its sequences has joined the batch */
    size_t load;                  /* its share of the worker's */
    size_t sequence_count;        /* those that the engine has */
    struct stream_record *record; /* NULL unless its tokens are being kept */
    struct backlog *backlog;      /* NULL unless its client is catching up */

    /* While `preparing`, the pool's thread owns all that follows. */
    bool preparing;
    struct job_pool_task task;
    struct wire_envelope envelope;
    char *body;
    uint64_t body_hash;
    bool failed; /* for the reason in `problem` */
    struct http_problem problem;
    struct request request;
    const struct dialect *dialect;
    void *writer;
    struct buffer bytes; /* written for the client, and not yet sent */
    struct answer answer;
    struct strand *strands;
};

static void set_load(struct job *job, size_t load)
{
    job->worker->load += load - job->load;
    job->load = load;
}

static void destroy(struct job *job)
{
    for (uint32_t i = 0; job->strands && i < job->answer.choice_count; i++) {
        struct sequence *sequence = job->strands[i].sequence;
        if (sequence && sequence->owner)
            engine_release(job->worker->engine, sequence);
        else if (sequence)
            sequence_destroy(sequence);
    }
    free(job->strands);
    backlog_destroy(job->backlog);
    outlet_close(&job->outlet);
    answer_free(&job->answer);
    dialect_close(job->dialect, job->writer);
    request_free(&job->request);
    buffer_free(&job->bytes);
    wire_envelope_free(&job->envelope);
    free(job->body);
    free(job);
}

/* After its response has ended, one way or another. */
static void close_as(struct job *job, enum request_outcome outcome)
{
    job->worker->counts.outcomes[outcome]++;
    list_remove(&job->link);
    set_load(job, 0);
    if (job->record)
        stream_store_close(job->worker->streams, job->record);
    if (job->preparing)
        atomic_store(&job->task.abandoned, true);
    else
        destroy(job);
}

static uint64_t last_step(const struct job *job)
{
    uint64_t last = 0;
    for (uint32_t i = 0; i < job->answer.choice_count; i++) {
        const struct sequence *sequence = job->strands[i].sequence;
        uint64_t step = sequence ? atomic_load(&sequence->last_step) : 0;
        last = MAX_OF(last, step);
    }
    return last;
}

static bool is_poison(const struct job *job, struct http_problem *problem)
{
    struct poison_list *list = job->worker->suspects->list;
    if (poison_strikes(list, job->body_hash, clock_now_ms()) < POISON_STRIKES)
        return false;
    poison_problem(problem);
    return true;
}

static void cancel(struct job *job)
{
    if (!job->preparing)
        suspects_note_departure(job->worker->suspects, job->body_hash, last_step(job));
    close_as(job, OUTCOME_CANCELLED);
}

static void on_client_gone(void *context)
{
    struct job *job = context;
    if (job->record)
        drain_await_claim(&job->worker->drain);
    cancel(job);
}

static void fail(struct job *job, const struct http_problem *problem)
{
    outlet_fail(&job->outlet, 0, problem);
    close_as(job, problem->status < 500 ? OUTCOME_INVALID : OUTCOME_FAILED);
}

static void finish(struct job *job)
{
    answer_finish(&job->answer);
    if (!job->failed && job->bytes.length > WIRE_MAX_FRAME_BYTES - KIB)
        job->failed =
            !http_problem_set(&job->problem, 400, NULL, NULL,
                              "the answer comes to more than %zu MiB; ask for less at once",
                              WIRE_MAX_FRAME_BYTES / MIB);
    if (job->failed) {
        fail(job, &job->problem);
        return;
    }
    outlet_send(&job->outlet, &(struct wire_frame){WIRE_END, .bytes = buffer_str(&job->bytes)});
    metrics_observe(&job->worker->counts.duration, clock_now_ns() - job->started_ns);
    poison_forget(job->worker->suspects->list, job->body_hash);
    close_as(job, OUTCOME_COMPLETED);
}

/* Admission */

static bool refuse(struct job *job, enum wire_reason reason, const struct http_problem *problem)
{
    outlet_hand_back(&job->outlet, reason, 0, problem);
    close_as(job, OUTCOME_REFUSED);
    return false;
}

static bool refuse_as_full(struct job *job)
{
    struct http_problem problem;
    http_problem_set(&problem, 429, "overloaded", NULL, "the worker's queue is full");
    return refuse(job, WIRE_FULL, &problem);
}

static bool refuse_as_unready(struct job *job)
{
    struct http_problem problem;
    worker_unready_problem(job->worker, &problem);
    return refuse(job, WIRE_NOT_READY, &problem);
}

/* Resumes may fill the queue a second time over, so that a failed peer's requests all fit. */
static bool has_room(const struct job *job)
{
    const struct worker *worker = job->worker;
    size_t limit = worker->model->setup.scheduler.limits.sequences +
                   (size_t)worker->settings->engine.max_waiting;
    size_t times = wire_envelope_is_urgent(&job->envelope) ? 2 : 1;
    return worker->load - job->load < times * limit;
}

static bool admit(struct job *job)
{
    const struct worker *worker = job->worker;
    uint64_t fingerprint = job->envelope.fingerprint;
    if (worker_state(worker) != WORKER_READY)
        return refuse_as_unready(job);
    if (fingerprint != 0 && fingerprint != worker->model->fingerprint) {
        struct http_problem problem;
        http_problem_set(&problem, 409, NULL, NULL, "the answer was begun with another model");
        return refuse(job, WIRE_OTHER_MODEL, &problem);
    }
    return has_room(job) || refuse_as_full(job);
}

/* Preparation */

static bool can_serve(const struct job *job, struct http_problem *problem)
{
    static const char *const uses[] = {
        [MODEL_GENERATES] = "generates text; start a worker with a model that embeds or reranks",
        [MODEL_EMBEDS] = "makes embeddings; use /v1/embeddings",
        [MODEL_SCORES] = "scores pairs of texts; use /v1/rerank or /v1/score",
    };
    const struct served_model *model = job->worker->model;
    return worker_serves(job->worker, job->envelope.endpoint) ||
           http_problem_set(problem, 400, "unsupported_endpoint", "model",
                            "the model `%s` does not serve %s. It %s", model->name,
                            wire_endpoint_path(job->envelope.endpoint),
                            uses[model->config->output.task]);
}

static void write_event(void *context, const struct event *event)
{
    struct job *job = context;
    job->failed =
        job->failed || !job->dialect->write(job->writer, event, &job->bytes, &job->problem);
    /* The answer is being replayed, and the client has seen this. */
    if (job->preparing)
        buffer_truncate(&job->bytes, 0);
}

/* On a thread of the pool. */
static void prepare(void *context)
{
    struct job *job = context;
    const struct worker *worker = job->worker;
    struct wire_envelope *envelope = &job->envelope;
    job->body_hash = poison_hash(envelope->tenant, envelope->body);
    job->failed = !can_serve(job, &job->problem) || is_poison(job, &job->problem);
    if (job->failed)
        return;
    envelope->alone |= poison_is_suspect(worker->suspects->list, job->body_hash, clock_now_ms());

    request_start(&job->request, worker->model, envelope);
    job->request.origin.request = job->number;
    job->writer = dialect_open(job->dialect, &job->request, envelope->body, &job->problem);
    free(job->body);
    job->body = NULL;
    envelope->body = (struct str){0};
    struct answer *answer = &job->answer;
    if (!job->writer || !answer_start(answer, &job->request, envelope,
                                      (struct event_sink){write_event, job}, &job->problem))
        job->failed = true;
    if (job->failed)
        return;
    job->strands = memory_alloc(answer->choice_count, sizeof(*job->strands));
    for (uint32_t i = 0; i < answer->choice_count; i++)
        job->strands[i] =
            (struct strand){job, .sequence = answer_make_sequence(answer, i, envelope)};
}

static void start_keeping(struct job *job)
{
    struct worker *worker = job->worker;
    struct wire_envelope envelope = job->envelope;
    envelope.fingerprint = worker->model->fingerprint;
    envelope.room = job->request.room;
    job->record = stream_store_open(worker->streams, &envelope, job);
    if (envelope.unseen_count > 0)
        job->backlog = backlog_create(&envelope, job->answer.choice_count);
}

/* However many choices it has, it leaves half of the queue to others. */
static void count_places(struct job *job)
{
    const struct worker *worker = job->worker;
    size_t most = worker->model->setup.scheduler.limits.sequences +
                  (size_t)worker->settings->engine.max_waiting / 2;
    size_t places = job->request.kind == REQUEST_POOL
                        ? DIVIDE_UP(job->sequence_count, INPUTS_PER_PLACE)
                        : job->sequence_count;
    set_load(job, MIN_OF(places, most));
    if (job->sequence_count == 0)
        finish(job);
}

static void submit(struct job *job)
{
    struct worker *worker = job->worker;
    uint8_t flags = job->request.stream ? WIRE_STREAMED : 0;
    if (job->envelope.is_resumable) {
        start_keeping(job);
        flags |= WIRE_KEPT;
    }
    char terms[WIRE_ACCEPT_BYTES];
    struct wire_frame accept =
        wire_frame_accept(flags, worker->model->fingerprint, job->request.room, terms);
    outlet_send(&job->outlet, &accept);
    worker->counts.resumed += job->envelope.token_count > 0;

    for (uint32_t i = 0; i < job->answer.choice_count; i++) {
        struct strand *strand = &job->strands[i];
        if (strand->sequence)
            engine_submit(worker->engine, strand->sequence, strand);
        job->sequence_count += strand->sequence != NULL;
    }
    count_places(job);
}

/* A worker with this fingerprint has accepted the same body, so only its length can be at fault. */
static bool is_too_long_for_us(const struct job *job)
{
    return job->problem.status == 400 && job->envelope.fingerprint != 0 &&
           job->worker->model->is_short_of_room;
}

static void on_prepared(void *context)
{
    struct job *job = context;
    job->preparing = false;
    if (atomic_load(&job->task.abandoned))
        destroy(job);
    else if (job_pool_was_refused(&job->task, &job->problem) ||
             (job->failed && job->problem.status == 429))
        refuse(job, WIRE_FULL, &job->problem);
    else if (job->failed && is_too_long_for_us(job))
        refuse(job, WIRE_OTHER_MODEL, &job->problem);
    else if (job->failed)
        fail(job, &job->problem);
    else if (!has_room(job)) /* others may have turned out to have many choices */
        refuse_as_full(job);
    else
        submit(job);
}

void job_start(struct worker *worker, struct http_exchange *exchange, const struct dialect *dialect,
               struct wire_envelope envelope, bool routed)
{
    struct job *job = memory_alloc(1, sizeof(*job));
    job->worker = worker;
    job->number = ++worker->job_count;
    job->started_ns = clock_now_ns();
    job->envelope = envelope;
    job->dialect = dialect;
    if (list_is_empty(&worker->jobs))
        loop_timer_start(worker->loop, &worker->heartbeat, OUTLET_TICK_MS);
    list_append(&worker->jobs, &job->link);
    outlet_open(&job->outlet, exchange, routed);
    http_on_gone(exchange, on_client_gone, job);
    if (!admit(job))
        return;

    /* The client may leave, and take its body with it, while the pool reads. */
    job->body = memory_copy(envelope.body.data, envelope.body.length);
    job->envelope.body.data = job->body;
    job->task = (struct job_pool_task){prepare, on_prepared, job, envelope.body.length,
                                       .urgent = wire_envelope_is_urgent(&envelope)};
    set_load(job, 1);
    job->preparing = true;
    if (job_pool_submit(worker->pool, &job->task))
        return;
    job->preparing = false;
    refuse_as_full(job);
}

void job_give_up_stream(struct job *job)
{
    struct http_problem problem;
    http_problem_set(&problem, 409, "stream_claimed", NULL,
                     "a request with Last-Event-ID has taken this stream over");
    outlet_fail(&job->outlet, 0, &problem);
    cancel(job);
}

/* Running */

static void send_data(struct job *job, const struct wire_frame *frame)
{
    if (job->record &&
        !stream_store_add(job->worker->streams, job->record,
                          (struct wire_token){frame->number, wire_frame_token(frame, 0)}))
        job->record = NULL;
    outlet_send(&job->outlet, frame);
}

static void send_in_turn(struct job *job, const struct wire_frame *frame)
{
    backlog_put(job->backlog, frame);
    for (struct wire_frame next; backlog_take(job->backlog, &next);)
        send_data(job, &next);
    if (backlog_is_cleared(job->backlog)) {
        backlog_destroy(job->backlog);
        job->backlog = NULL;
    }
}

static void send_token(struct strand *strand, uint32_t choice, int32_t token, struct str events)
{
    struct job *job = strand->job;
    struct request_counts *counts = &job->worker->counts;
    int64_t now_ns = clock_now_ns();
    /* Tokens that are sent again come in bursts, which say nothing of the model's speed. */
    if (strand->token_ns != 0 && !job->backlog)
        metrics_observe(&counts->between_tokens, now_ns - strand->token_ns);
    else if (job->envelope.token_count == 0)
        metrics_observe(&counts->first_token, now_ns - job->started_ns);
    strand->token_ns = now_ns;

    uint32_t stored = htole32((uint32_t)token);
    struct wire_frame frame = {WIRE_DATA, 0, (uint16_t)choice, &stored, 1, events};
    if (job->backlog)
        send_in_turn(job, &frame);
    else
        send_data(job, &frame);
}

static void fail_for_logits(struct job *job, uint32_t position)
{
    struct http_problem problem;
    if (job->request.kind == REQUEST_POOL)
        http_problem_set(&problem, 500, "bad_logits", NULL, "the model's output is not finite");
    else
        http_problem_set(&problem, 500, "bad_logits", NULL,
                         "no token could be chosen at position %u: the logits are not finite, "
                         "or every token is banned",
                         position);
    log_warning("request %s failed: %s", job->envelope.id, problem.error.message);
    job->worker->counts.bad_logits++;
    outlet_fail(&job->outlet, WIRE_BAD_LOGITS, &problem);
    close_as(job, OUTCOME_FAILED);
}

/* That is the request's own doing, so no other worker is tried. */
static void fail_for_dead_end(struct job *job, enum sequence_dead_end dead_end, uint32_t generated)
{
    static const char *const causes[] = {
        [DEAD_END_RULES] = "`allowed_token_ids`, `bad_words` and the format left no token that "
                           "could come next",
        [DEAD_END_FORMAT] = "the answer outgrew the memory or the steps for tracking its format, "
                            "or the model has no token for what must come next",
        [DEAD_END_CROWDED] = "the worker ran short of memory for tracking formats; try again later",
    };
    struct http_problem problem;
    bool is_load = dead_end == DEAD_END_CROWDED;
    http_problem_set(&problem, is_load ? 429 : 400, is_load ? "overloaded" : NULL, NULL,
                     "after %u tokens, %s", generated, causes[dead_end]);
    fail(job, &problem);
}

static void on_result(void *owner, uint32_t position, const struct plan_result *result)
{
    struct strand *strand = owner;
    struct job *job = strand->job;
    uint32_t choice = (uint32_t)(strand - job->strands);
    job->has_begun = true;
    if (result->token == PLAN_NONE && strand->sequence->dead_end != DEAD_END_NONE) {
        fail_for_dead_end(job, strand->sequence->dead_end,
                          position - strand->sequence->prompt_count);
        return;
    }
    if (result->token == PLAN_NONE) {
        fail_for_logits(job, position);
        return;
    }

    struct answer_step step = answer_take(&job->answer, choice, strand->sequence, position, result);
    if (step.is_new && !job->failed)
        send_token(strand, choice, result->token, buffer_str(&job->bytes));
    buffer_truncate(&job->bytes, 0);
    if (job->failed) {
        fail(job, &job->problem);
    } else if (step.is_last) {
        engine_release(job->worker->engine, strand->sequence);
        strand->sequence = NULL;
        job->sequence_count--;
        count_places(job);
    }
}

void job_take_results(void *context)
{
    const struct worker *worker = context;
    if (worker->engine)
        engine_take_results(worker->engine, on_result);
}

static bool is_queued(struct job *job)
{
    for (uint32_t i = 0; !job->preparing && !job->has_begun && i < job->answer.choice_count; i++)
        job->has_begun = job->strands[i].sequence && job->strands[i].sequence->was_admitted;
    return !job->has_begun;
}

/* A router times its own requests. */
static bool has_waited_too_long(const struct job *job, int64_t now_ms)
{
    return !job->outlet.routed &&
           now_ms - job->started_ns / NS_PER_MS >= job->worker->settings->queue_timeout_ms;
}

static void time_out(struct job *job)
{
    struct worker *worker = job->worker;
    double timeout_s = (double)worker->settings->queue_timeout_ms / 1000;
    enum worker_state state = worker_state(worker);
    struct http_problem problem;
    if (state == WORKER_READY)
        http_problem_set(&problem, 429, "queue_timeout", NULL,
                         "the worker is busy, and had no place for the request within %g s "
                         "(--queue-timeout)",
                         timeout_s);
    else
        http_problem_set(&problem, 503, "queue_timeout", NULL,
                         "the worker is %s, and had no place for the request within %g s "
                         "(--queue-timeout)",
                         worker_state_name(state), timeout_s);
    worker->counts.queue_timeouts++;
    refuse(job, WIRE_FULL, &problem);
}

void job_send_heartbeats(void *context)
{
    struct worker *worker = context;
    int64_t now_ms = clock_now_ms();
    LIST_FOR_EACH (node, &worker->jobs) {
        struct job *job = CONTAINER_OF(node, struct job, link);
        bool is_waiting = is_queued(job);
        if (is_waiting && has_waited_too_long(job, now_ms))
            time_out(job);
        else
            outlet_tick(&job->outlet, now_ms, is_waiting);
    }
    if (!list_is_empty(&worker->jobs))
        loop_timer_start(worker->loop, &worker->heartbeat, OUTLET_TICK_MS);
}

/* Failures */

static void hand_back(struct job *job, enum wire_reason reason, uint8_t flags, const char *why)
{
    struct http_problem problem;
    http_problem_set(&problem, 503, "worker_lost", NULL, "%s", why);
    outlet_hand_back(&job->outlet, reason, flags, &problem);
    close_as(job, job->outlet.routed ? OUTCOME_HANDED_BACK : OUTCOME_FAILED);
}

void job_handle_incident(struct worker *worker, const struct group_incident *incident)
{
    suspects_blame_departed(worker->suspects, incident);
    LIST_FOR_EACH (node, &worker->jobs) {
        struct job *job = CONTAINER_OF(node, struct job, link);
        uint8_t flags = job->preparing ? 0
                                       : suspects_blame(worker->suspects, incident, job->body_hash,
                                                        last_step(job));
        struct http_problem problem;
        /* What a direct client has had may be wrong, so its answer cannot go on either. */
        if (incident->verdict.reason == VERDICT_WRONG_VALUES) {
            hand_back(job, WIRE_WRONG_VALUES, 0, incident->verdict.text.message);
        } else if (job->outlet.routed) {
            hand_back(job, WIRE_GROUP_FAILED, flags, incident->verdict.text.message);
        } else if (flags && is_poison(job, &problem)) {
            log_warning("request %s is refused: %s", job->envelope.id, problem.error.message);
            fail(job, &problem);
        }
    }
}

void job_hand_back_all(struct worker *worker, enum wire_reason reason, const char *why)
{
    LIST_FOR_EACH (node, &worker->jobs)
        hand_back(CONTAINER_OF(node, struct job, link), reason, 0, why);
}
