#include "router/fleet/worker.h"

#include <stdio.h>
#include <stdlib.h>
#include <xxhash.h>

#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/memory.h"

/* Once a worker's limit grows by this much with no refusal, it is lifted. */
#define LAST_LIMIT_STEP 1024
/* A worker that returns after longer than this has probably restarted, and warms up anew. */
#define BRIEF_ABSENCE_MS 30000

struct router_worker *router_worker_create(const char *url)
{
    static _Atomic uint64_t last_id;
    struct router_worker *worker = memory_alloc(1, sizeof(*worker));
    worker->url = memory_format("%s", url);
    worker->id = ++last_id;
    worker->hash = XXH3_64bits(url, strlen(url));
    worker->limit = ROUTER_NO_LIMIT;
    worker->routes = ROUTER_ALL_ENDPOINTS | ROUTER_ENGINE_ROUTES;
    worker->slowdown = 1;
    worker->holders = 1;
    pthread_mutex_init(&worker->mutex, NULL);
    snprintf(worker->state, sizeof(worker->state), "unknown");
    return worker;
}

struct router_worker *router_worker_hold(struct router_worker *worker)
{
    worker->holders++;
    return worker;
}

void router_worker_release(struct router_worker *worker)
{
    if (--worker->holders > 0)
        return;
    pthread_mutex_destroy(&worker->mutex);
    json_object_put(worker->status);
    json_object_put(worker->incidents);
    router_roster_free(&worker->roster);
    free(worker->url);
    free(worker);
}

static bool means_starting(const char *state)
{
    static const char *const states[] = {"loading",   "restarting",  "stalled",
                                         "unhealthy", "unavailable", "suspected"};
    for (size_t i = 0; i < COUNT_OF(states); i++)
        if (strcmp(state, states[i]) == 0)
            return true;
    return false;
}

static void set_state(struct router_worker *worker, const char *state, const char *detail)
{
    error_set(&worker->detail, "%s", detail);
    if (strcmp(worker->state, state) == 0)
        return;
    snprintf(worker->state, sizeof(worker->state), "%s", state);
    worker->is_starting = means_starting(state);
    bool expected =
        !strcmp(state, "ready") || !strcmp(state, "loading") || !strcmp(state, "draining");
    const char *separator = detail[0] ? ": " : "";
    if (expected)
        log_info("worker %s is %s%s%s", worker->url, state, separator, detail);
    else
        log_warning("worker %s is %s%s%s", worker->url, state, separator, detail);
}

void router_worker_fail(struct router_worker *worker, const char *cause)
{
    pthread_mutex_lock(&worker->mutex);
    worker->failure_count++;
    if (worker->is_ready)
        set_state(worker, "out of use", cause);
    worker->routable = worker->is_ready = false;
    pthread_mutex_unlock(&worker->mutex);
}

void router_worker_note_full(struct router_worker *worker)
{
    pthread_mutex_lock(&worker->mutex);
    uint32_t others = worker->in_flight - 1;
    if (others < worker->limit)
        worker->limit = others;
    worker->limit_step = 1;
    pthread_mutex_unlock(&worker->mutex);
}

static const char *const fault_texts[] = {
    [ROUTER_FAULT_ERROR] = "it fails too many requests",
    [ROUTER_FAULT_WRONG_VALUES] = "its logits were not finite where another worker's were",
    [ROUTER_FAULT_WEDGES] = "it leaves some requests without an answer while it serves others",
};

static void note_penalty(struct router_worker *worker, enum router_fault fault, int64_t length_ms)
{
    worker->penalised_for = fault;
    log_warning("worker %s is penalised for %d s, and gets only what no other could take: %s",
                worker->url, (int)(length_ms / 1000), fault_texts[fault]);
}

bool router_worker_charge(struct router_worker *worker, enum router_fault fault, bool may_begin)
{
    pthread_mutex_lock(&worker->mutex);
    bool begins = router_penalty_charge(&worker->penalty, fault, may_begin, clock_now_ms());
    if (begins)
        note_penalty(worker, fault, worker->penalty.length_ms);
    pthread_mutex_unlock(&worker->mutex);
    return begins;
}

void router_worker_penalise(struct router_worker *worker, enum router_fault fault,
                            int64_t length_ms)
{
    pthread_mutex_lock(&worker->mutex);
    router_penalty_impose(&worker->penalty, clock_now_ms() + length_ms);
    note_penalty(worker, fault, length_ms);
    pthread_mutex_unlock(&worker->mutex);
}

void router_worker_credit(struct router_worker *worker)
{
    if (worker->penalty.demerits == 0)
        return;
    pthread_mutex_lock(&worker->mutex);
    router_penalty_credit(&worker->penalty);
    pthread_mutex_unlock(&worker->mutex);
}

void router_worker_end_penalty(struct router_worker *worker, int64_t now_ms)
{
    if (!worker->penalty.is_running)
        return;
    pthread_mutex_lock(&worker->mutex);
    if (router_penalty_expire(&worker->penalty, now_ms))
        log_info("worker %s is no longer penalised", worker->url);
    pthread_mutex_unlock(&worker->mutex);
}

void router_worker_clear_record(struct router_worker *worker)
{
    router_worker_end_penalty(worker, INT64_MAX);
    pthread_mutex_lock(&worker->mutex);
    worker->penalty.demerits = 0;
    worker->penalty.length_ms = 0;
    pthread_mutex_unlock(&worker->mutex);
}

static void raise_limit(struct router_worker *worker)
{
    if (worker->limit == ROUTER_NO_LIMIT)
        return;
    if (worker->limit_step >= LAST_LIMIT_STEP)
        worker->limit = ROUTER_NO_LIMIT;
    else
        worker->limit += worker->limit_step;
    worker->limit_step *= 2;
}

struct router_probe_start router_worker_begin_probe(struct router_worker *worker)
{
    pthread_mutex_lock(&worker->mutex);
    struct router_probe_start start = {worker->failure_count, worker->in_flight,
                                       worker->extra_choices, worker->prompt_tokens};
    pthread_mutex_unlock(&worker->mutex);
    return start;
}

/* The worker counted at some moment of the probe; what is ours must not count twice. */
static uint32_t beyond_ours(uint32_t all, uint64_t ours_before, uint64_t ours_after)
{
    uint64_t ours = MAX_OF(ours_before, ours_after);
    return all > ours ? (uint32_t)(all - ours) : 0;
}

void router_worker_note_load(struct router_worker *worker, struct router_probe_start start,
                             struct router_reading reading, uint32_t allowed_waiting)
{
    uint32_t ours = worker->in_flight;
    ours = MAX_OF(ours, start.in_flight);
    uint32_t all = reading.running + reading.waiting;
    worker->others = beyond_ours(all, ours + start.extra_choices, ours + worker->extra_choices);
    worker->other_prompt_tokens =
        beyond_ours(reading.prompt_tokens, start.prompt_tokens, worker->prompt_tokens);
    /* An arrival waits for the next step however much room there is, so one reading is no sign. */
    if (reading.waiting > 0 && worker->waiting > 0 && reading.running == worker->running)
        worker->full_at = reading.running;
    else if (reading.running > worker->full_at)
        worker->full_at = 0;
    worker->running = reading.running;
    worker->waiting = reading.waiting;
    worker->kv_usage = reading.kv_usage;

    pthread_mutex_lock(&worker->mutex);
    if (reading.waiting > allowed_waiting) {
        /* Every router gives up its own part of the excess. */
        uint64_t fitting = (uint64_t)MIN_OF(ours, all) * (reading.running + allowed_waiting) / all;
        uint32_t limit = worker->limit;
        worker->limit = MIN_OF(limit, (uint32_t)MAX_OF(fitting, 1));
        worker->limit_step = 1;
    } else if (reading.waiting <= allowed_waiting / 2) {
        raise_limit(worker);
    }
    pthread_mutex_unlock(&worker->mutex);
}

static void note_routable(struct router_worker *worker)
{
    int64_t now_ms = clock_now_ms();
    bool was_long_away = !worker->routable && now_ms - worker->routable_ms > BRIEF_ABSENCE_MS;
    if (worker->routable_ms == 0 || was_long_away)
        worker->joined_ms = now_ms;
    worker->routable_ms = now_ms;
    worker->admissions += !worker->routable;
}

static enum router_role role_of(uint32_t endpoints)
{
    if (endpoints & (ROUTER_ENDPOINT(WIRE_CHAT) | ROUTER_ENDPOINT(WIRE_COMPLETION)))
        return ROUTER_ROLE_GENERATOR;
    return endpoints & ROUTER_ENDPOINT(WIRE_EMBEDDINGS) ? ROUTER_ROLE_EMBEDDER : ROUTER_ROLE_OTHER;
}

static void note_engine(struct router_worker *worker, const struct router_health *report)
{
    bool was_ours = worker->engine && !worker->is_foreign;
    bool is_ours = strcmp(report->engine, "lockstep") == 0;
    worker->engine = report->engine;
    worker->is_foreign = !is_ours;
    worker->routes = is_ours ? report->endpoints : ROUTER_ALL_ENDPOINTS | ROUTER_ENGINE_ROUTES;
    /* One that has not read its model yet keeps the role that it had, if any. */
    if (is_ours && (report->ready || report->endpoints != ROUTER_ALL_ENDPOINTS))
        worker->role = role_of(report->endpoints);
    else if (!is_ours && was_ours)
        worker->role = ROUTER_ROLE_UNKNOWN;
}

static void update_routable(struct router_worker *worker)
{
    bool is_routable = worker->is_ready && !worker->awaits_vote && !worker->barred_state;
    if (is_routable)
        note_routable(worker);
    worker->routable = is_routable;
}

static void take_claims(struct router_worker *worker, const struct peer_claims *claims)
{
    bool is_new = !worker->is_ready || claims->answer != worker->claims.answer ||
                  claims->probe_class != worker->claims.probe_class;
    worker->awaits_vote |= is_new && claims->probe_class != 0 && claims->answer != 0;
    worker->claims = *claims;
}

void router_worker_end_probe(struct router_worker *worker, struct router_probe_start start,
                             const struct router_health *report)
{
    pthread_mutex_lock(&worker->mutex);
    if (report->status) {
        router_incidents_log_new(worker->url, report->status, worker->status);
        router_incidents_show(worker->incidents, report->status);
        json_object_put(worker->status);
        worker->status = report->status;
        worker->stream_store = report->stream_store;
    }
    if (report->engine) {
        note_engine(worker, report);
        take_claims(worker, &report->claims);
    }
    bool outdated = report->ready && start.failure_count != worker->failure_count;
    if (!outdated) {
        worker->fingerprint = report->fingerprint;
        worker->numerics = report->numerics;
        worker->is_ready = report->ready;
        update_routable(worker);
        set_state(worker, report->state, report->detail.message);
    }
    pthread_mutex_unlock(&worker->mutex);
}

void router_worker_add_incident(struct router_worker *worker,
                                const struct router_incident *incident)
{
    pthread_mutex_lock(&worker->mutex);
    router_incidents_add(&worker->incidents, worker->url, incident, worker->status);
    pthread_mutex_unlock(&worker->mutex);
}

static enum peer_presence presence_of(const struct router_worker *worker)
{
    static const char *const failures[] = {"unreachable", "unhealthy", "suspected"};
    for (size_t i = 0; i < COUNT_OF(failures); i++)
        if (strcmp(worker->state, failures[i]) == 0)
            return PEER_FAILED;
    if (strcmp(worker->state, "out of use") == 0)
        return PEER_IN_DOUBT;
    return worker->is_ready ? PEER_UP : PEER_AWAY;
}

void router_worker_describe(struct router_worker *worker, struct peer *peer)
{
    peer->id = worker->id;
    peer->model = router_worker_first_model(worker);
    pthread_mutex_lock(&worker->mutex);
    peer->presence = presence_of(worker);
    peer->claims = worker->claims;
    pthread_mutex_unlock(&worker->mutex);
}

bool router_worker_awaits_vote(struct router_worker *worker)
{
    pthread_mutex_lock(&worker->mutex);
    bool awaits = worker->awaits_vote && worker->is_ready;
    pthread_mutex_unlock(&worker->mutex);
    return awaits;
}

void router_worker_bar(struct router_worker *worker, const char *state, const char *detail)
{
    pthread_mutex_lock(&worker->mutex);
    if (state)
        error_set(&worker->barred_detail, "%s", detail);
    else if (worker->barred_state && worker->is_ready)
        log_info("worker %s is no longer %s", worker->url, worker->barred_state);
    worker->barred_state = state;
    worker->awaits_vote = false;
    update_routable(worker);
    pthread_mutex_unlock(&worker->mutex);
}

bool router_worker_set_roster(struct router_worker *worker, struct router_roster *roster)
{
    pthread_mutex_lock(&worker->mutex);
    struct router_roster old = worker->roster;
    worker->roster = *roster;
    pthread_mutex_unlock(&worker->mutex);
    bool changed = !old.known || old.signature != roster->signature;
    router_roster_free(&old);
    *roster = (struct router_roster){0};
    return changed;
}

struct router_model_facts router_worker_facts(struct router_worker *worker, uint64_t model)
{
    pthread_mutex_lock(&worker->mutex);
    struct router_model_facts facts = router_roster_facts(&worker->roster, model);
    pthread_mutex_unlock(&worker->mutex);
    return facts;
}

struct foreign_habits router_worker_habits(struct router_worker *worker)
{
    pthread_mutex_lock(&worker->mutex);
    struct foreign_habits habits = worker->habits;
    pthread_mutex_unlock(&worker->mutex);
    return habits;
}

void router_worker_set_habits(struct router_worker *worker, const struct foreign_habits *habits)
{
    pthread_mutex_lock(&worker->mutex);
    worker->habits = *habits;
    pthread_mutex_unlock(&worker->mutex);
}

uint64_t router_worker_first_model(struct router_worker *worker)
{
    pthread_mutex_lock(&worker->mutex);
    uint64_t model = worker->roster.count > 0 ? worker->roster.models[0].hash : 0;
    pthread_mutex_unlock(&worker->mutex);
    return model;
}

struct router_roster router_worker_roster(struct router_worker *worker)
{
    pthread_mutex_lock(&worker->mutex);
    struct router_roster copy = router_roster_copy(&worker->roster);
    pthread_mutex_unlock(&worker->mutex);
    return copy;
}

static const char *const role_names[] = {
    [ROUTER_ROLE_UNKNOWN] = NULL,        [ROUTER_ROLE_GENERATOR] = "generator",
    [ROUTER_ROLE_EMBEDDER] = "embedder", [ROUTER_ROLE_BOTH] = "both",
    [ROUTER_ROLE_OTHER] = "other",
};

static void write_state(struct buffer *out, const struct router_worker *worker)
{
    const char *state = worker->state;
    const char *message = worker->detail.message;
    if (strcmp(state, "ready") == 0 && worker->barred_state) {
        state = worker->barred_state;
        message = worker->barred_detail.message;
    } else if (strcmp(state, "ready") == 0 && worker->penalty.is_running) {
        state = "penalised";
        message = fault_texts[worker->penalised_for];
    }
    json_write_text_member(out, "state", state);
    json_write_text_member(out, "message", message);
}

void router_worker_write(struct buffer *out, struct router_worker *worker, double warmth)
{
    pthread_mutex_lock(&worker->mutex);
    buffer_append(out, STR("{\"url\":"));
    json_write_string(out, str_from(worker->url));
    buffer_format(out, ",\"routable\":%s,\"suspected\":%s,\"in_flight\":%u,\"warmth\":%.2f",
                  worker->routable ? "true" : "false", worker->suspected ? "true" : "false",
                  (unsigned)worker->in_flight, warmth);
    buffer_format(out, ",\"slowdown\":%.3g", (double)worker->slowdown);
    write_state(out, worker);
    json_write_text_member(out, "engine", worker->engine);
    /* GCC does not load a subscript atomically by itself. */
    json_write_text_member(out, "role", role_names[atomic_load(&worker->role)]);
    json_write_text_member(out, "numerics",
                           json_to_str(json_member(worker->status, "numerics")).data);
    buffer_append(out, STR(",\"models\":["));
    for (size_t i = 0; i < worker->roster.count; i++) {
        buffer_append(out, i > 0 ? STR(",") : STR(""));
        json_write_string(out, str_from(worker->roster.models[i].name));
    }
    buffer_append(out, STR("],\"status\":"));
    router_health_write(out, worker->status);
    buffer_append_byte(out, '}');
    pthread_mutex_unlock(&worker->mutex);
}
