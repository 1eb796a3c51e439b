/* Turns the engine's results into a job's frames. */
#include <endian.h>

#include "common/base/clock.h"
#include "common/base/log.h"
#include "worker/server/job_private.h"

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
    job_close_as(job, OUTCOME_FAILED);
}

/* Unless the worker is crowded, that is the request's own doing, so no other is tried. */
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
    if (is_load)
        job_refuse(job, WIRE_FULL, &problem);
    else
        job_fail(job, &problem);
}

static void on_result(void *owner, uint32_t position, const struct plan_result *result)
{
    struct strand *strand = owner;
    struct job *job = strand->job;
    uint32_t choice = (uint32_t)(strand - job->strands);
    job_note_begun(job);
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
        job_fail(job, &job->problem);
    } else if (step.is_last) {
        engine_release(job->worker->engine, strand->sequence);
        strand->sequence = NULL;
        job->sequence_count--;
        job_count_places(job);
    }
}

void job_take_results(void *context)
{
    const struct worker *worker = context;
    if (worker->engine)
        engine_take_results(worker->engine, on_result);
}
