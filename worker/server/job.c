/* The ways in which a job ends. */
#include <stdlib.h>

#include "common/base/clock.h"
#include "worker/server/job_private.h"

/* An input takes one step and an answer many, so a batch of inputs must not fill the queue. */
#define INPUTS_PER_PLACE 32

void job_set_load(struct job *job, size_t load)
{
    job->worker->load += load - job->load;
    job->load = load;
}

void job_destroy(struct job *job)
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

void job_close_as(struct job *job, enum request_outcome outcome)
{
    job->worker->counts.outcomes[outcome]++;
    list_remove(&job->link);
    job_set_load(job, 0);
    if (job->record)
        stream_store_close(job->worker->streams, job->record);
    if (job->preparing)
        atomic_store(&job->task.abandoned, true);
    else
        job_destroy(job);
}

uint64_t job_last_step(const struct job *job)
{
    uint64_t last = 0;
    for (uint32_t i = 0; i < job->answer.choice_count; i++) {
        const struct sequence *sequence = job->strands[i].sequence;
        uint64_t step = sequence ? atomic_load(&sequence->last_step) : 0;
        last = MAX_OF(last, step);
    }
    return last;
}

void job_cancel(struct job *job)
{
    if (!job->preparing)
        suspects_note_departure(job->worker->suspects, job->body_hash, job_last_step(job));
    job_close_as(job, OUTCOME_CANCELLED);
}

void job_fail(struct job *job, const struct http_problem *problem)
{
    outlet_fail(&job->outlet, 0, problem);
    job_close_as(job, problem->status < 500 ? OUTCOME_INVALID : OUTCOME_FAILED);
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
        job_fail(job, &job->problem);
        return;
    }
    outlet_send(&job->outlet, &(struct wire_frame){WIRE_END, .bytes = buffer_str(&job->bytes)});
    metrics_observe(&job->worker->counts.duration, clock_now_ns() - job->started_ns);
    poison_forget(job->worker->suspects->list, job->body_hash);
    job_close_as(job, OUTCOME_COMPLETED);
}

size_t job_places_for(const struct job *job, size_t sequences)
{
    const struct worker *worker = job->worker;
    size_t most = worker->model->setup.scheduler.limits.sequences +
                  (size_t)worker->settings->engine.max_waiting / 2;
    bool is_pooled = job->request.kind == REQUEST_POOL;
    return MIN_OF(is_pooled ? DIVIDE_UP(sequences, INPUTS_PER_PLACE) : sequences, most);
}

void job_count_places(struct job *job)
{
    job_set_load(job, job_places_for(job, job->sequence_count));
    if (job->sequence_count == 0)
        finish(job);
}

bool job_refuse(struct job *job, enum wire_reason reason, const struct http_problem *problem)
{
    outlet_hand_back(&job->outlet, reason, 0, problem);
    job_close_as(job, OUTCOME_REFUSED);
    return false;
}

void job_give_up_stream(struct job *job)
{
    struct http_problem problem;
    http_problem_set(&problem, 409, "stream_claimed", NULL,
                     "a request with Last-Event-ID has taken this stream over");
    outlet_fail(&job->outlet, 0, &problem);
    job_cancel(job);
}
