/* A worker's process and its jobs: worker/server in brief, around a real group. */
#include <stdio.h>
#include <stdlib.h>

#include "common/base/log.h"
#include "common/base/memory.h"
#include "world.h"

#define LAYER_COUNT 8
#define REPLACEMENT_MS 3000
/* With nothing wrong, a group's thread oversleeps, which saves most of the simulation's time. */
#define CALM_TICK_MS (WATCHDOG_LATE_MS - 100)
#define CALM_AFTER_MS 2000

/* Jobs */

static void close_job(struct job *job)
{
    if (job->worker->engine.suspect == job)
        job->worker->engine.suspect = NULL;
    group_add_work(job->worker->group, -1);
    list_remove(&job->link);
    free(job);
}

static void hand_back(struct job *job, enum wire_reason reason, uint8_t flags)
{
    network_send_last(job->call, (struct wire_frame){WIRE_HAND_BACK, flags, .number = reason});
    close_job(job);
}

/* Most workers never need one, and each is large. */
static struct suspects *suspects_of(struct worker *worker)
{
    return worker->suspects = worker->suspects ? worker->suspects : suspects_create();
}

void server_cancel(struct job *job)
{
    if (job->worker->suspects || faults_has_any(job->worker))
        suspects_note_departure(suspects_of(job->worker), job->hash, job->last_step);
    close_job(job);
}

void server_send_token(struct job *job)
{
    char text[16];
    int32_t token = (int32_t)job->made++;
    struct str event = {text, (size_t)snprintf(text, sizeof(text), "%d\n", token)};
    job->made_here++;
    job->spoke_ms = world.now_ms;
    judge_progress(job->request);
    struct wire_frame data = {WIRE_DATA, .tokens = &token, .token_count = 1};
    data.bytes = job->request->is_streamed ? event : STR("");
    network_send(job->call, &data);
    if (job->made < job->request->max_tokens)
        return;
    struct str whole = {text, (size_t)snprintf(text, sizeof(text), "%u\n", job->made)};
    network_send_last(job->call, (struct wire_frame){WIRE_END, .bytes = whole});
    if (job->worker->suspects)
        poison_forget(job->worker->suspects->list, job->hash);
    close_job(job);
}

static void send_heartbeats(void *context)
{
    struct worker *worker = context;
    LIST_FOR_EACH (node, &worker->jobs) {
        struct job *job = JOB_AT(node);
        if (world.now_ms - job->spoke_ms >= WIRE_HEARTBEAT_MS && !has_fault(worker, FAULT_FREEZE))
            network_send(
                job->call,
                &(struct wire_frame){WIRE_HEARTBEAT, .flags = job->is_running ? 0 : WIRE_QUEUED});
    }
    if (!list_is_empty(&worker->jobs))
        time_after(&worker->heartbeat, WIRE_HEARTBEAT_MS, send_heartbeats, worker);
}

/* The group */

static void handle_incident(struct worker *worker, const struct group_incident *incident)
{
    struct suspects *suspects = suspects_of(worker);
    suspects_open_incident(suspects, incident);
    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): a job leaves the list before it is freed */
    LIST_FOR_EACH (node, &worker->jobs) {
        struct job *job = JOB_AT(node);
        if (incident->verdict.reason == VERDICT_WRONG_VALUES) {
            job->request->is_tainted = true;
            hand_back(job, WIRE_WRONG_VALUES, 0);
        } else {
            uint8_t flags = suspects_flags_by_arrival(incident, job->request->number + 1,
                                                      world.now_ms - job->arrived_ms);
            flags = suspects_testify(suspects, incident, job->hash, job->last_step, flags);
            judge_testimony(job, &incident->verdict, flags);
            hand_back(job, WIRE_GROUP_FAILED, flags);
        }
    }
}

static void take_news(void *context)
{
    struct worker *worker = context;
    const struct group_status *status = &worker->group->status;
    if (has_fault(worker, FAULT_FREEZE))
        return;
    while (worker->incidents_handled < status->incident_count) {
        const struct group_incident *incident =
            &status->incidents[worker->incidents_handled++ % GROUP_KEPT_INCIDENTS];
        if (incident->verdict.reason != VERDICT_RANK_SLOW)
            handle_incident(worker, incident);
    }
    if (status->state == GROUP_FAILED)
        server_replace(worker, REPLACEMENT_MS);
    else
        engine_turn(worker);
}

static void post_news(void *context)
{
    struct worker *worker = context;
    judge_news(worker);
    time_after(&worker->news, 0, take_news, worker);
}

static void supervise(void *context)
{
    struct worker *worker = context;
    if (has_fault(worker, FAULT_FREEZE))
        return;
    ranks_advance(worker);
    int64_t wait_ms = group_advance(worker->group);
    bool is_calm = is_ready(worker) && world.now_ms - worker->troubled_ms > CALM_AFTER_MS &&
                   !faults_has_any(worker);
    if (wait_ms > 0)
        wait_ms = MAX_OF(wait_ms, is_calm ? CALM_TICK_MS : WATCHDOG_TICK_MS);
    if (wait_ms != GROUP_OVER)
        time_after(&worker->supervise, wait_ms, supervise, worker);
}

void server_wake(struct worker *worker)
{
    if (!worker->group || worker->group->status.state == GROUP_FAILED)
        return;
    time_after(&worker->supervise, 0, supervise, worker);
    time_after(&worker->news, 0, take_news, worker);
}

/* The process */

static void describe(const struct worker *worker, struct rank_setup *setup)
{
    snprintf(setup->folder, sizeof(setup->folder), "%u", worker->number);
    setup->rank_count = worker->hardware->rank_count;
    setup->on_gpu = worker->hardware->on_gpu;
    setup->max_positions = 4096;
    setup->page_count = 64;
    setup->probe_interval_ms = SECONDS(15);
    setup->limits =
        (struct plan_limits){BATCH_ROWS, BATCH_SEQUENCES, BATCH_SEQUENCES, .page_entries = 64};
    struct model_spec *spec = &setup->model;
    spec->vocab_size = 4096;
    spec->hidden_size = 1024;
    spec->layer_count = LAYER_COUNT;
    spec->attentions[MODEL_FULL_ATTENTION].query_heads = 16;
    spec->attentions[MODEL_FULL_ATTENTION].kv_heads = 4;
    spec->attentions[MODEL_FULL_ATTENTION].head_size = 64;
    for (uint32_t layer = 0; layer < LAYER_COUNT; layer++)
        spec->layers[layer].mlp_units = 4096;
}

void server_start(struct worker *worker)
{
    static struct group_config config = {
        .limits = {STALL_TIMEOUT_MS, SECONDS(5), SECONDS(60)},
        .max_restarts = MAX_RESTARTS,
        .changed = post_news,
    };
    describe(worker, &config.setup);
    config.device = worker->hardware->on_gpu ? "cuda" : "cpu";
    config.context = worker;
    worker->group = group_create(&config, NULL);
    worker->incidents_handled = 0;
    worker->engine = (struct engine){0};
    worker->dossier = (struct dossier){0};
    prober_init(&worker->engine.prober, worker->group);
    server_wake(worker);
}

static void on_start(void *context)
{
    server_start(context);
}

void server_replace(struct worker *worker, int64_t delay_ms)
{
    time_after(&worker->start, delay_ms, on_start, worker);
    if (!worker->group)
        return;
    log_info("worker %u: its process ends", worker->number);
    worker->absence_count++;
    network_cut(worker);
    LIST_FOR_EACH (node, &worker->jobs)
        close_job(JOB_AT(node));
    processes_kill(&worker->group->processes, NULL, 0, NULL);
    struct loop_timer *timers[] = {&worker->supervise, &worker->news, &worker->heartbeat,
                                   &worker->engine.timer};
    for (size_t i = 0; i < COUNT_OF(timers); i++)
        time_cancel(timers[i]);
    group_destroy(worker->group);
    if (worker->suspects)
        suspects_destroy(worker->suspects);
    worker->group = NULL;
    worker->suspects = NULL;
}

void server_drain(struct worker *worker)
{
    LIST_FOR_EACH (node, &worker->jobs)
        hand_back(JOB_AT(node), WIRE_DRAINED, 0);
}

struct job *server_accept(struct worker *worker, struct http_call *call,
                          const struct wire_envelope *envelope, struct request *request)
{
    struct job *job = memory_alloc(1, sizeof(*job));
    *job = (struct job){
        .worker = worker,
        .request = request,
        .call = call,
        .hash = poison_hash(envelope->tenant, envelope->body),
        .suspicion = envelope->suspicion,
        .tokens_due = request->prompt_tokens + (uint32_t)envelope->token_count,
        .made = (uint32_t)envelope->token_count,
        .is_new = true,
        .arrived_ms = world.now_ms,
        .spoke_ms = world.now_ms,
    };
    if (worker->suspects) {
        struct poison_case record = poison_look_up(worker->suspects->list, job->hash, world.now_ms);
        job->suspicion = MAX_OF(job->suspicion, record.suspicion);
    }
    if (list_is_empty(&worker->jobs))
        time_after(&worker->heartbeat, WIRE_HEARTBEAT_MS, send_heartbeats, worker);
    list_append(&worker->jobs, &job->link);
    group_add_work(worker->group, 1);
    char terms[WIRE_ACCEPT_BYTES];
    struct wire_frame accept =
        wire_frame_accept(request->is_streamed ? WIRE_STREAMED : 0, FINGERPRINT, 4096, terms);
    network_send(call, &accept);
    if (envelope->suspicion >= SUSPICION_ISOLATED)
        group_note_newcomer(worker->group, request->number + 1);
    if (request->poison_at == ON_RECEIPT)
        faults_strike_by_poison(worker, request);
    time_after(&worker->news, 0, take_news, worker);
    return job;
}
