/* A worker's engine in brief: the real prober, and a plain batch in place of the scheduler. */
#include "world.h"

#define PROMPT_ROWS (BATCH_ROWS - BATCH_SEQUENCES)

static bool is_isolated(const struct job *job)
{
    return job->made_here < suspicion_tokens_alone(job->suspicion);
}

/* Resumes go first. */
static void admit(struct worker *worker)
{
    uint32_t count = 0;
    LIST_FOR_EACH (node, &worker->jobs)
        count += JOB_AT(node)->is_running ? JOB_AT(node)->request->choice_count : 0;
    for (int round = 0; round < 2; round++) {
        LIST_FOR_EACH (node, &worker->jobs) {
            struct job *job = JOB_AT(node);
            if (job->is_running || (round == 0 && job->made == 0))
                continue;
            count += job->request->choice_count;
            if (count > BATCH_SEQUENCES)
                return;
            job->is_running = true;
        }
    }
}

/* Suspects and the rest take turns. */
static struct job *choose_suspect(struct worker *worker)
{
    struct job *next = NULL;
    bool has_other = false;
    LIST_FOR_EACH (node, &worker->jobs) {
        struct job *job = JOB_AT(node);
        has_other |= job->is_running && !is_isolated(job);
        if (job->is_running && is_isolated(job) &&
            (!next || job->made_here / SUSPICION_TOKENS < next->made_here / SUSPICION_TOKENS))
            next = job;
    }
    return has_other && worker->engine.was_isolated ? NULL : next;
}

static void plan_job(struct job *job, struct plan *plan)
{
    struct plan_header *header = plan->header;
    const struct request *request = job->request;
    uint32_t room = PROMPT_ROWS - MIN_OF(header->token_count, PROMPT_ROWS);
    job->rows = job->tokens_due > 0 ? MIN_OF(job->tokens_due, room) : request->choice_count;
    if (job->rows == 0)
        return;
    job->last_step = header->step;
    plan->sequences[header->sequence_count++] = (struct plan_sequence){
        header->token_count, job->rows,
        .first_position = request->prompt_tokens + job->made - job->tokens_due};
    header->token_count += job->rows;
    if (job->rows < job->tokens_due)
        return;
    plan->outputs[header->output_count++] = (struct plan_output){.top_count = PLAN_NONE};
    if (request->poison != INNOCENT && job->made == request->poison_at)
        faults_strike_by_poison(job->worker, job->request);
}

static void issue(struct worker *worker, enum step_company company)
{
    struct engine *engine = &worker->engine;
    engine->has_step = true;
    group_issue_step(worker->group, engine->generation, company);
    ranks_take_step(worker, group_plan(worker->group)->header);
}

static bool issue_batch(struct worker *worker)
{
    struct plan *plan = group_plan(worker->group);
    admit(worker);
    struct job *suspect = choose_suspect(worker), *last = NULL;
    worker->engine.was_isolated = suspect != NULL;
    *plan->header = (struct plan_header){.step = ++worker->engine.step};
    LIST_FOR_EACH (node, &worker->jobs) {
        struct job *job = JOB_AT(node);
        if (suspect ? job == suspect : job->is_running && !is_isolated(job))
            plan_job(job, plan);
        last = job->last_step == worker->engine.step ? job : last;
    }
    if (!last)
        return false;
    bool is_own = plan->header->sequence_count == 1 && last->suspicion != SUSPICION_NONE;
    issue(worker, is_own ? suspicion_company(last->made_here) : COMPANY_SHARED);
    return true;
}

static void issue_probe_step(struct worker *worker)
{
    struct plan *plan = group_plan(worker->group);
    probe_plan(group_setup(worker->group), worker->engine.probe_step++, plan);
    plan->header->step = ++worker->engine.step;
    if (worker->engine.suspect)
        worker->engine.suspect->last_step = worker->engine.step;
    issue(worker, worker->engine.suspect ? COMPANY_SUSPECT : COMPANY_SHARED);
}

static void commit(struct worker *worker)
{
    prober_note_step(&worker->engine.prober, clock_now_ns());
    LIST_FOR_EACH (node, &worker->jobs) {
        struct job *job = JOB_AT(node);
        if (job->last_step != worker->engine.step)
            continue;
        job->tokens_due -= MIN_OF(job->rows, job->tokens_due);
        if (job->tokens_due == 0)
            server_send_token(job);
        else
            judge_progress(job->request);
    }
}

/* Returns whether the ranks are free for another step. */
static bool take_result(struct worker *worker)
{
    struct engine *engine = &worker->engine;
    enum group_step outcome = group_poll_step(worker->group, engine->generation);
    if (outcome == GROUP_STEP_RUNS)
        return false;
    engine->has_step = false;
    if (outcome == GROUP_STEP_DONE && engine->probe_step == 0) {
        commit(worker);
    } else if (outcome == GROUP_STEP_DONE && engine->probe_step < PROBE_MAX_STEPS) {
        issue_probe_step(worker);
        return false;
    } else if (outcome == GROUP_STEP_DONE) {
        if (!prober_end(&engine->prober, engine->generation) || !is_ready(worker))
            server_wake(worker);
    }
    engine->probe_step = 0;
    return true;
}

static void take_arrivals(struct worker *worker)
{
    uint32_t suspect_count = 0;
    enum suspicion highest = SUSPICION_WATCHED;
    LIST_FOR_EACH (node, &worker->jobs) {
        struct job *job = JOB_AT(node);
        if (!job->is_new)
            continue;
        job->is_new = false;
        if (job->request->poison_at == ON_ARRIVAL)
            faults_strike_by_poison(worker, job->request);
        if (job->suspicion >= highest) {
            trust_request_probe(worker->group);
            worker->engine.suspect = job;
            suspect_count = job->suspicion > highest ? 1 : suspect_count + 1;
            highest = job->suspicion;
        }
    }
    if (suspect_count != 1)
        worker->engine.suspect = NULL;
}

static void on_timer(void *context)
{
    engine_turn(context);
}

void engine_turn(struct worker *worker)
{
    struct engine *engine = &worker->engine;
    if (has_fault(worker, FAULT_FREEZE) || (engine->has_step && !take_result(worker)))
        return;
    engine->generation = group_generation(worker->group);
    if (engine->generation == 0)
        return;
    take_arrivals(worker);
    if (prober_begin(&engine->prober))
        issue_probe_step(worker);
    else if (!issue_batch(worker))
        time_after(&engine->timer, prober_due_ns(&engine->prober) / NS_PER_MS + 1 - world.now_ms,
                   on_timer, worker);
}
