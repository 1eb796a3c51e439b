#include "router/fleet/suspicion/survey.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/base/clock.h"
#include "common/base/memory.h"

#define MAX_INTERVAL_MS 1000
/* SGLang takes 20 s to decide that it is unhealthy. */
#define LEAST_HEALTH_TIMEOUT_MS 30000
#define IDLE_HEALTH_INTERVALS 30
#define MAX_MODELS_BYTES (4 * MIB)
/* As many as a Lockstep worker holds by default. These engines would queue without bound. */
#define MAX_WAITING 128
#define RETRIAL_MS 60000

static void conclude(struct foreign_survey *survey, const char *state)
{
    snprintf(survey->report.state, sizeof(survey->report.state), "%s", state);
    survey->report.ready = strcmp(state, "ready") == 0;
    survey->report_start = survey->listed_start;
}

static void read_owner(struct foreign_survey *survey, const json_object *card)
{
    static const char *const engines[][2] = {
        {"vllm", "vllm"}, {"sglang", "sglang"}, {"llamacpp", "llama.cpp"}};
    for (size_t i = 0; i < COUNT_OF(engines); i++)
        if (str_is(json_to_str(json_member(card, "owned_by")), engines[i][0]))
            survey->engine = engines[i][1];
}

static int64_t interval_of(const struct foreign_survey *survey)
{
    int64_t timeout_ms = survey->link->shared->tuning.foreign_stall_timeout_ms;
    return MIN_OF(timeout_ms / 10, MAX_INTERVAL_MS);
}

/*
 * An answer can be continued only if its worker's trial was over when it began. So a worker waits
 * for its trial, but not for long: a busy engine may keep those requests in its queue. After
 * that it is a last resort, which also shortens its queue.
 *
 * One that has only lost a connection is most likely the same as before. Its fingerprint stands
 * until the new trial ends.
 */
static void try_if_due(struct foreign_survey *survey, struct router_model_facts facts)
{
    const struct router_tuning *tuning = &survey->link->shared->tuning;
    int64_t now_ms = clock_now_ms();
    uint64_t failure_count = survey->listed_start.failure_count;
    bool is_new = survey->tried.started_ms == 0 || survey->tried.facts.source != facts.source ||
                  survey->tried.engine != survey->engine;
    bool has_failed = survey->tried.failure_count != failure_count;
    bool is_stale = survey->trial.fingerprint != 0 && survey->trial.has_doubt &&
                    now_ms - survey->tried.started_ms >= RETRIAL_MS;
    if (!tuning->continue_streams || !(is_new || has_failed || is_stale))
        return;
    if (is_new)
        survey->report.fingerprint = 0;
    if (is_new || has_failed)
        survey->held_until_ms =
            now_ms + (is_new ? tuning->foreign_stall_timeout_ms / 2 : interval_of(survey));
    survey->tried.facts = facts;
    survey->tried.engine = survey->engine;
    survey->tried.failure_count = failure_count;
    survey->tried.started_ms = now_ms;
    foreign_trial_start(&survey->trial, survey->link, survey->engine, survey->model, facts);
}

/* For a worker that says it is ready. */
static void admit(struct foreign_survey *survey, int64_t now_ms)
{
    if (survey->trial.fingerprint != 0) {
        survey->link->worker->abilities = survey->trial.abilities;
        router_worker_set_habits(survey->link->worker, &survey->trial.habits);
        survey->report.fingerprint = survey->trial.fingerprint;
    }
    survey->link->worker->is_unprobed =
        survey->report.fingerprint == 0 && survey->tried.started_ms != 0;
    if (!foreign_trial_is_prompt(&survey->trial) || now_ms >= survey->held_until_ms) {
        survey->report.detail.message[0] = '\0';
        conclude(survey, "ready");
    } else if (survey->report.fingerprint == 0) {
        error_set(&survey->report.detail, "the router is probing what it can do");
        conclude(survey, "loading");
    }
}

/* Another engine, or another model, may be there when it is back. */
static void forget_trial(struct foreign_survey *survey)
{
    foreign_trial_stop(&survey->trial);
    survey->report.fingerprint = 0;
    survey->tried.started_ms = 0;
}

static void read_models(struct foreign_survey *survey, const json_object *cards)
{
    if (json_count(cards) > 0 && !survey->gauges.engine)
        read_owner(survey, json_object_array_get_idx(cards, 0));
    struct router_roster roster = router_roster_read(cards);
    free(survey->model);
    survey->model = roster.count > 0 ? memory_format("%s", roster.models[0].name) : NULL;
    try_if_due(survey, router_roster_facts(&roster, 0));
    router_fleet_enrol(survey->link->shared->fleet, survey->link->worker, &roster);
}

static void on_models(void *context, const struct http_result *result)
{
    struct foreign_survey *survey = context;
    struct error *detail = &survey->report.detail;
    survey->models.call = NULL;
    survey->listed_start = survey->models.start;
    survey->reachable = false;
    if (result->outcome != HTTP_ANSWERED || result->status == 401 || result->status == 403) {
        forget_trial(survey);
        survey->report = router_health_failure(result, "/v1/models");
        survey->is_lost = result->outcome != HTTP_ANSWERED;
        return;
    }
    json_object *list = result->status == 200 ? json_parse(result->body, detail) : NULL;
    const json_object *cards = json_member(list, "data");
    bool is_listed = json_object_is_type(cards, json_type_array);
    bool is_unlisted = result->status == 404 || result->status == 405;
    detail->message[0] = '\0';
    if (result->status >= 500 || survey->health.status >= 500) {
        bool by_health = result->status < 500;
        error_set(detail, "its %s answers HTTP %d", by_health ? "/health" : "/v1/models",
                  by_health ? survey->health.status : result->status);
        forget_trial(survey);
        conclude(survey, "unhealthy");
    } else if (is_listed || (is_unlisted && survey->health.status == 200)) {
        /* A dying engine fails all its requests, and that says nothing of its successor. */
        if (!survey->has_been_ready)
            router_worker_clear_record(survey->link->worker);
        survey->has_been_ready = true;
        read_models(survey, cards);
        survey->reachable = true;
        admit(survey, clock_now_ms());
    } else if (result->status != 429 && !(is_unlisted && survey->health.call)) {
        error_set(detail, "it answers neither /status as a Lockstep worker does, nor /v1/models as "
                          "an OpenAI server does");
        forget_trial(survey);
        conclude(survey, "unreadable");
        survey->is_lost = true;
    }
    json_object_put(list);
}

static void on_health(void *context, const struct http_result *result)
{
    struct foreign_survey *survey = context;
    int status = result->outcome == HTTP_ANSWERED ? result->status : 0;
    survey->health.call = NULL;
    if (result->outcome == HTTP_TIMED_OUT)
        return;
    if (status != survey->health.status)
        survey->models.due_ms = 0;
    survey->health.status = status;
}

static void on_metrics(void *context, const struct http_result *result)
{
    struct foreign_survey *survey = context;
    const struct router_link *link = survey->link;
    survey->metrics.call = NULL;
    if (result->outcome == HTTP_TIMED_OUT)
        return;
    bool is_read = result->outcome == HTTP_ANSWERED && result->status == 200;
    struct foreign_gauges gauges = foreign_gauges_read(is_read ? result->body : STR(""));
    survey->engine = gauges.engine ? gauges.engine : survey->engine;
    if (survey->tried.started_ms != 0)
        try_if_due(survey, survey->tried.facts);
    survey->gauges = gauges;
    survey->gauges_ms = clock_now_ms();

    struct router_reading reading = {(uint32_t)gauges.running, (uint32_t)gauges.waiting,
                                     (float)MAX_OF(gauges.kv_usage, 0), 0};
    uint32_t allowed = router_queue_allowed_waiting(link->shared->queue, reading.running);
    router_worker_note_load(link->worker, survey->metrics.start, reading,
                            MIN_OF(allowed, MAX_WAITING));
}

static void poll_if_due(struct foreign_survey *survey, struct foreign_poll *poll, const char *path,
                        struct http_request request, int64_t now_ms)
{
    if (poll->call || now_ms < poll->due_ms)
        return;
    int64_t timeout_ms = survey->link->shared->tuning.foreign_stall_timeout_ms;
    poll->due_ms = now_ms + interval_of(survey);
    poll->start = router_worker_begin_probe(survey->link->worker);
    timeout_ms = MAX_OF(timeout_ms, request.silence_timeout_ms);
    request.silence_timeout_ms = timeout_ms;
    request.timeout_ms = 3 * timeout_ms;
    request.context = survey;
    poll->call = router_link_call(survey->link, path, request);
}

/* While it has our requests we must ask, since only /health tells that it is shutting down. */
static bool would_generate(const struct foreign_survey *survey)
{
    return str_is(str_from(survey->engine), "sglang") && survey->health.status == 200 &&
           survey->link->worker->in_flight == 0;
}

void foreign_survey_tick(struct foreign_survey *survey, int64_t now_ms)
{
    foreign_trial_tick(&survey->trial, now_ms);
    if (survey->reachable)
        admit(survey, now_ms);
    int64_t delay_ms = would_generate(survey) ? IDLE_HEALTH_INTERVALS * interval_of(survey) : 0;
    if (now_ms >= survey->health.due_ms + delay_ms)
        poll_if_due(
            survey, &survey->health, "/health",
            (struct http_request){.done = on_health, .silence_timeout_ms = LEAST_HEALTH_TIMEOUT_MS},
            now_ms);
    poll_if_due(survey, &survey->metrics, "/metrics", (struct http_request){.done = on_metrics},
                now_ms);
    poll_if_due(survey, &survey->models, "/v1/models",
                (struct http_request){.done = on_models, .max_held_bytes = MAX_MODELS_BYTES},
                now_ms);
}

void foreign_survey_describe(const struct foreign_survey *survey, json_object *status)
{
    if (survey->report.fingerprint == 0)
        return;
    uint32_t abilities = survey->link->worker->abilities;
    const char *fallback =
        abilities & FOREIGN_TAKES_SEED ? "regenerates" : "regenerates_if_repeatable";
    json_object *ways = json_object_new_object();
    json_object_object_add(
        ways, "chat",
        json_object_new_string(abilities & FOREIGN_EXTENDS_CHAT ? "extends" : fallback));
    json_object_object_add(
        ways, "completions",
        json_object_new_string(abilities & FOREIGN_EXTENDS_COMPLETIONS ? "extends" : fallback));
    json_object_object_add(status, "continues", ways);
    char text[17];
    snprintf(text, sizeof(text), "%016" PRIx64, survey->report.fingerprint);
    json_object_object_add(status, "fingerprint", json_object_new_string(text));
}

void foreign_survey_stop(struct foreign_survey *survey)
{
    foreign_trial_stop(&survey->trial);
    struct foreign_poll *polls[] = {&survey->models, &survey->health, &survey->metrics};
    for (size_t i = 0; i < COUNT_OF(polls); i++)
        if (polls[i]->call)
            http_call_cancel(polls[i]->call);
    free(survey->model);
    *survey = (struct foreign_survey){.link = survey->link};
}
