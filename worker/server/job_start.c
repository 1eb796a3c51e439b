/* A job from its arrival until the engine has its sequences. */
#include <stdlib.h>

#include "common/base/clock.h"
#include "common/base/memory.h"
#include "worker/server/job_private.h"

/* Admission */

static bool refuse_as_full(struct job *job)
{
    struct http_problem problem;
    http_problem_set(&problem, 429, "overloaded", NULL, "the worker's queue is full");
    return job_refuse(job, WIRE_FULL, &problem);
}

static bool refuse_as_unready(struct job *job)
{
    struct http_problem problem;
    worker_unready_problem(job->worker, &problem);
    return job_refuse(job, WIRE_NOT_READY, &problem);
}

/* Whether the queue is full only because of large requests, or of other tenants. */
static bool is_crowded_out(const struct job *job, size_t limit)
{
    size_t spare = (size_t)job->worker->settings->engine.max_waiting / 2;
    size_t all = 0, ours = 0;
    LIST_FOR_EACH (node, &job->worker->jobs) {
        const struct job *other = CONTAINER_OF(node, struct job, link);
        all++;
        ours += other->task.tenant == job->task.tenant;
    }
    return ours <= spare && all <= limit + spare;
}

/* Resumes may fill the queue a second time over, so that a failed peer's requests all fit. */
static bool has_room(const struct job *job, size_t places)
{
    const struct worker *worker = job->worker;
    size_t limit = worker->model->setup.scheduler.limits.sequences +
                   (size_t)worker->settings->engine.max_waiting;
    size_t times = wire_envelope_is_urgent(&job->envelope) ? 2 : 1;
    return worker->load - job->load < times * limit || (places <= 1 && is_crowded_out(job, limit));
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
        return job_refuse(job, WIRE_OTHER_MODEL, &problem);
    }
    return has_room(job, 1) || refuse_as_full(job);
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
    struct poison_case record =
        poison_look_up(worker->suspects->list, job->body_hash, clock_now_ms());
    if (record.is_poison)
        poison_problem(&job->problem);
    job->failed = record.is_poison || !can_serve(job, &job->problem);
    if (job->failed)
        return;
    envelope->suspicion = MAX_OF(envelope->suspicion, record.suspicion);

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
    job_count_places(job);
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
        job_destroy(job);
    else if (job_pool_was_refused(&job->task, &job->problem) ||
             (job->failed && job->problem.status == 429))
        job_refuse(job, WIRE_FULL, &job->problem);
    else if (job->failed && is_too_long_for_us(job))
        job_refuse(job, WIRE_OTHER_MODEL, &job->problem);
    else if (job->failed)
        job_fail(job, &job->problem);
    else if (!has_room(job, job_places_for(job, job->answer.choice_count)))
        refuse_as_full(job); /* it, or others, have turned out to have many choices */
    else
        submit(job);
}

static void on_client_gone(void *context)
{
    struct job *job = context;
    if (job->record)
        drain_await_claim(&job->worker->drain);
    job_cancel(job);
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
    job->task = (struct job_pool_task){prepare,
                                       on_prepared,
                                       job,
                                       envelope.body.length,
                                       envelope.tenant.low,
                                       .urgent = wire_envelope_is_urgent(&envelope)};
    if (list_is_empty(&worker->jobs))
        loop_timer_start(worker->loop, &worker->heartbeat, OUTLET_TICK_MS);
    list_append(&worker->jobs, &job->link);
    outlet_open(&job->outlet, exchange, routed);
    http_on_gone(exchange, on_client_gone, job);
    if (!admit(job))
        return;

    if (envelope.suspicion >= SUSPICION_ISOLATED)
        group_note_newcomer(engine_group(worker->engine), job->number);
    /* The client may leave, and take its body with it, while the pool reads. */
    job->body = memory_copy(envelope.body.data, envelope.body.length);
    job->envelope.body.data = job->body;
    job_set_load(job, 1);
    job->preparing = true;
    if (job_pool_submit(worker->pool, &job->task))
        return;
    job->preparing = false;
    refuse_as_full(job);
}
