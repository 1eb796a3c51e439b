#include "router/request/routes.h"

#include <unistd.h>

#include "common/base/clock.h"
#include "router/request/job.h"
#include "router/request/models.h"
#include "router/status_page/page.h"

static struct router_shared *shared_of(void *context)
{
    struct router_thread *thread = context;
    return thread->shared;
}

static void handle_chat(void *context, struct http_exchange *exchange)
{
    router_job_start(context, exchange, ROUTER_ROUTE_CHAT,
                     (struct router_ticket){.priority = ROUTER_NEW}, true);
}

static void handle_completions(void *context, struct http_exchange *exchange)
{
    router_job_start(context, exchange, ROUTER_ROUTE_COMPLETIONS,
                     (struct router_ticket){.priority = ROUTER_NEW}, true);
}

static void relay_plain(struct router_thread *thread, struct http_exchange *exchange,
                        enum router_route route)
{
    router_job_start(thread, exchange, route, (struct router_ticket){.priority = ROUTER_PLAIN},
                     true);
}

/* Where all workers have the same models, any one's answer is the union, and is the fullest. */
static void handle_models(void *context, struct http_exchange *exchange)
{
    struct router_thread *thread = context;
    const struct router_snapshot *set = router_dispatcher_view(thread->dispatcher);
    if (set->pools.uniform) {
        relay_plain(thread, exchange, ROUTER_ROUTE_MODELS);
        return;
    }
    int status = router_models_reply(set, exchange);
    router_stats_count_request(&thread->shared->stats, ROUTER_ROUTE_MODELS, status);
}

static void handle_tokenize(void *context, struct http_exchange *exchange)
{
    relay_plain(context, exchange, ROUTER_ROUTE_TOKENIZE);
}

static void handle_detokenize(void *context, struct http_exchange *exchange)
{
    relay_plain(context, exchange, ROUTER_ROUTE_DETOKENIZE);
}

/* Routes that run the model, and can be tried again. Any other may change something. */
static bool is_inference(struct http_exchange *exchange)
{
    static const char *const paths[] = {
        "/v1/chat/completions/batch",
        "/v1/embeddings",
        "/v1/responses",
        "/v1/messages",
        "/v1/rerank",
        "/v1/score",
        "/v1/classify",
        "/v1/systemone",
        "/v1/audio/speech",
        "/v1/audio/transcriptions",
        "/v1/audio/translations",
    };
    for (size_t i = 0; i < COUNT_OF(paths); i++)
        if (str_is(http_path(exchange), paths[i]))
            return str_is(http_method(exchange), "POST");
    return false;
}

static void pass_through(struct router_thread *thread, struct http_exchange *exchange)
{
    bool infers = is_inference(exchange);
    struct router_ticket needs = {.priority = infers ? ROUTER_NEW : ROUTER_PLAIN,
                                  .prefers_foreign = true};
    router_job_start(thread, exchange, ROUTER_ROUTE_OTHER, needs,
                     infers || str_is(http_method(exchange), "GET"));
}

static const char *state_of(struct router_shared *shared)
{
    if (shared->draining)
        return "draining";
    return router_fleet_routable_count(shared->fleet) > 0 ? "ready" : "unready";
}

static void handle_live(void *context, struct http_exchange *exchange)
{
    (void)context;
    http_reply_json(exchange, 200, STR("{\"live\":true}"));
}

static void handle_ready(void *context, struct http_exchange *exchange)
{
    struct router_shared *shared = shared_of(context);
    const char *state = state_of(shared);
    bool queues =
        shared->tuning.ready_without_workers && !shared->draining && shared->unlisted_services == 0;
    struct buffer body = {0};
    buffer_format(&body, "{\"state\":\"%s\"}", state);
    http_reply_json(exchange, queues || strcmp(state, "ready") == 0 ? 200 : 503, buffer_str(&body));
    buffer_free(&body);
}

static void write_workers(struct buffer *out, const struct router_snapshot *set, int64_t warm_up_ms)
{
    int64_t now_ms = clock_now_ms();
    int64_t oldest_age_ms = 0;
    for (size_t i = 0; i < set->count; i++) {
        int64_t age_ms = set->workers[i]->routable ? now_ms - set->workers[i]->joined_ms : 0;
        oldest_age_ms = MAX_OF(oldest_age_ms, age_ms);
    }
    for (size_t i = 0; i < set->count; i++) {
        int64_t age_ms = now_ms - set->workers[i]->joined_ms;
        buffer_append(out, i > 0 ? STR(",") : STR(""));
        router_worker_write(out, set->workers[i],
                            router_policy_warmth(age_ms, oldest_age_ms, warm_up_ms));
    }
}

static void handle_status(void *context, struct http_exchange *exchange)
{
    struct router_shared *shared = shared_of(context);
    struct buffer body = {0};
    buffer_format(&body,
                  "{\"state\":\"%s\",\"pid\":%d,\"version\":\"%s\",\"queued\":%zu,"
                  "\"in_flight\":%zu,\"workers\":[",
                  state_of(shared), (int)getpid(), LOCKSTEP_VERSION,
                  router_queue_length(shared->queue), router_queue_in_flight(shared->queue));
    struct router_snapshot *set = NULL;
    router_fleet_view(shared->fleet, &set);
    write_workers(&body, set, shared->tuning.warm_up_ms);
    router_snapshot_release(set);
    buffer_append(&body, STR("]}"));
    http_reply_json(exchange, 200, buffer_str(&body));
    buffer_free(&body);
}

static void write_worker_counts(struct buffer *out, struct router_fleet *fleet)
{
    struct router_snapshot *set = NULL;
    router_fleet_view(fleet, &set);
    size_t routable = router_snapshot_routable_count(set);
    const char *name = "lockstep_router_workers";
    metrics_family(out, name, "gauge", "Known workers, by whether requests are sent to them.");
    metrics_sample(out, name, LABELS("routable", "true"), (double)routable);
    metrics_sample(out, name, LABELS("routable", "false"), (double)(set->count - routable));
    size_t suspected = 0;
    size_t penalised = 0;
    for (size_t i = 0; i < set->count; i++) {
        suspected += set->workers[i]->suspected;
        penalised += set->workers[i]->penalty.is_running;
    }
    metrics_gauge(out, "lockstep_router_workers_penalised",
                  "Workers that have lost their share of requests for failing them.", NULL,
                  (double)penalised);
    metrics_gauge(out, "lockstep_router_workers_suspected",
                  "Workers of other engines that seem to have stopped generating.", NULL,
                  (double)suspected);
    router_snapshot_release(set);
}

static void handle_metrics(void *context, struct http_exchange *exchange)
{
    struct router_shared *shared = shared_of(context);
    struct buffer body = {0};
    metrics_gauge(&body, "lockstep_router_requests_in_flight", "Requests that are on a worker.",
                  NULL, (double)router_queue_in_flight(shared->queue));
    metrics_gauge(&body, "lockstep_router_requests_queued",
                  "Requests that wait in the router for a worker, resumes included.", NULL,
                  (double)router_queue_length(shared->queue));
    write_worker_counts(&body, shared->fleet);
    router_stats_write(&body, &shared->stats);
    metrics_process(&body);
    http_respond(exchange, 200, METRICS_CONTENT_TYPE, buffer_str(&body));
    buffer_free(&body);
}

/* With only Lockstep workers, an unknown route gets its 404 at once. */
static bool is_for_other_engines(struct router_thread *thread, struct http_exchange *exchange)
{
    static const char *const methods[] = {"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"};
    struct str path = http_path(exchange);
    if (!str_starts_with(path, STR("/v1/")) || str_is(path, "/v1/chat/completions") ||
        str_is(path, "/v1/completions") || str_is(path, "/v1/models") ||
        str_starts_with(path, STR("/v1/models/")))
        return false;
    bool is_known_method = false;
    for (size_t i = 0; i < COUNT_OF(methods); i++)
        is_known_method |= str_is(http_method(exchange), methods[i]);
    const struct router_snapshot *set = router_dispatcher_view(thread->dispatcher);
    bool may_be_served = router_pools_find(&set->pools, 0)->count == 0 && set->count > 0;
    for (size_t i = 0; i < set->count && !may_be_served; i++)
        may_be_served = set->workers[i]->is_foreign;
    return is_known_method && may_be_served;
}

void router_routes_handle(void *context, struct http_exchange *exchange)
{
    static const struct http_route routes[] = {
        {"POST", "/v1/chat/completions", handle_chat},
        {"POST", "/v1/completions", handle_completions},
        {"GET", "/v1/models", handle_models},
        {"GET", "/v1/models/*", handle_models},
        {"POST", "/tokenize", handle_tokenize},
        {"POST", "/detokenize", handle_detokenize},
        {"GET", "/", router_page_handle},
        {"GET", "/livez", handle_live},
        {"GET", "/readyz", handle_ready},
        {"GET", "/health", handle_ready},
        {"GET", "/status", handle_status},
        {"GET", "/metrics", handle_metrics},
    };
    if (is_for_other_engines(context, exchange))
        pass_through(context, exchange);
    else
        http_route(routes, COUNT_OF(routes), context, exchange);
}
