#include "router/request/routes.h"

#include "common/wire/openapi.h"
#include "router/request/engine_routes.h"
#include "router/request/job.h"
#include "router/request/models.h"
#include "router/request/report.h"
#include "router/status_page/page.h"

static void handle_endpoint(void *context, struct http_exchange *exchange)
{
    enum wire_endpoint endpoint = WIRE_CHAT;
    wire_endpoint_find(http_path(exchange), &endpoint);
    enum router_task task = wire_endpoint_generates(endpoint) ? ROUTER_TASK_GENERATE
                            : endpoint == WIRE_EMBEDDINGS     ? ROUTER_TASK_EMBED
                                                              : ROUTER_TASK_OTHER;
    router_job_start(context, exchange,
                     (struct router_order){router_route_of(endpoint), task, ROUTER_NEW, true,
                                           ROUTER_ENDPOINT(endpoint)});
}

static void relay_plain(struct router_thread *thread, struct http_exchange *exchange,
                        enum router_route route, enum router_task task)
{
    router_job_start(thread, exchange, (struct router_order){route, task, ROUTER_PLAIN, true, 0});
}

/* Where all workers have the same models, any one's answer is the union, and is the fullest. */
static void handle_models(void *context, struct http_exchange *exchange)
{
    struct router_thread *thread = context;
    const struct router_snapshot *set = router_dispatcher_view(thread->dispatcher);
    if (set->pools.uniform) {
        relay_plain(thread, exchange, ROUTER_ROUTE_MODELS, ROUTER_TASK_ANY);
        return;
    }
    int status = router_models_reply(set, exchange);
    router_stats_count_request(&thread->shared->stats, ROUTER_ROUTE_MODELS, status);
}

static void handle_tokenize(void *context, struct http_exchange *exchange)
{
    relay_plain(context, exchange, ROUTER_ROUTE_TOKENIZE, ROUTER_TASK_TOKENIZE);
}

static void handle_detokenize(void *context, struct http_exchange *exchange)
{
    relay_plain(context, exchange, ROUTER_ROUTE_DETOKENIZE, ROUTER_TASK_TOKENIZE);
}

static void handle_tokenizer_info(void *context, struct http_exchange *exchange)
{
    relay_plain(context, exchange, ROUTER_ROUTE_TOKENIZER_INFO, ROUTER_TASK_TOKENIZE);
}

/* A count is of use only from a worker that would serve the request itself. */
static void relay_count(struct router_thread *thread, struct http_exchange *exchange,
                        enum router_route route, enum wire_endpoint endpoint)
{
    router_job_start(thread, exchange,
                     (struct router_order){route, ROUTER_TASK_GENERATE, ROUTER_PLAIN, true,
                                           ROUTER_ENDPOINT(endpoint)});
}

static void handle_count_tokens(void *context, struct http_exchange *exchange)
{
    relay_count(context, exchange, ROUTER_ROUTE_COUNT_TOKENS, WIRE_MESSAGES);
}

static void handle_input_tokens(void *context, struct http_exchange *exchange)
{
    relay_count(context, exchange, ROUTER_ROUTE_INPUT_TOKENS, WIRE_RESPONSES);
}

static void handle_version(void *context, struct http_exchange *exchange)
{
    (void)context;
    http_reply_json(exchange, 200, STR("{\"version\":\"" LOCKSTEP_VERSION "\"}"));
}

static void refuse(struct router_thread *thread, struct http_exchange *exchange,
                   const struct http_problem *problem)
{
    http_reply_problem(exchange, problem);
    router_stats_count_request(&thread->shared->stats, ROUTER_ROUTE_OTHER, problem->status);
}

static void pass_on(struct router_thread *thread, struct http_exchange *exchange,
                    struct router_engine_route route)
{
    struct http_problem problem;
    bool has_tenants = thread->shared->has_several_keys;
    if (route.passage == ROUTER_PASSAGE_ESCAPE) {
        http_problem_set(&problem, 403, "route_not_allowed", NULL,
                         "a proxy could read this path as one outside /v1, so it is not passed on");
        refuse(thread, exchange, &problem);
    } else if (route.passage == ROUTER_PASSAGE_ADMINISTRATION && has_tenants) {
        http_problem_set(&problem, 403, "route_not_allowed", NULL,
                         "a router with several API keys passes on no route that administers an "
                         "engine, nor a path that could be read as one; call each engine directly");
        refuse(thread, exchange, &problem);
    } else if (route.ignores_salt && has_tenants) {
        http_problem_set(&problem, 400, NULL, NULL,
                         "on this route the engine would share cached prompts between clients with "
                         "different API keys; use /v1/embeddings or /v1/chat/completions");
        refuse(thread, exchange, &problem);
    } else {
        bool infers = route.passage == ROUTER_PASSAGE_INFERENCE;
        router_job_start(thread, exchange,
                         (struct router_order){ROUTER_ROUTE_OTHER, route.task,
                                               infers ? ROUTER_NEW : ROUTER_PLAIN,
                                               infers || str_is(http_method(exchange), "GET"),
                                               infers ? ROUTER_ENGINE_ROUTES : 0});
    }
}

/* Where every worker is known to be Lockstep's, another engine's route gets its 404 at once. */
static bool may_have_other_engine(const struct router_snapshot *set, enum router_passage passage)
{
    const struct router_pools *pools = &set->pools;
    bool may =
        pools->unheard->count > 0 || (set->count == 0 && passage == ROUTER_PASSAGE_INFERENCE);
    for (size_t i = 0; i < set->count && !may; i++)
        may = (set->workers[i]->routes & ROUTER_ENGINE_ROUTES) != 0;
    for (size_t i = 0; i < pools->offer_count && !may; i++)
        may = pools->offers[i].was_foreign && router_offer_is_awaited(&pools->offers[i]);
    return may;
}

void router_routes_handle(void *context, struct http_exchange *exchange)
{
    static const struct http_route routes[] = {
        {"POST", "/v1/messages/count_tokens", handle_count_tokens},
        {"POST", "/v1/responses/input_tokens", handle_input_tokens},
        {"GET", "/v1/models", handle_models},
        {"GET", "/v1/models/*", handle_models},
        {"POST", "/tokenize", handle_tokenize},
        {"POST", "/detokenize", handle_detokenize},
        {"GET", "/tokenizer_info", handle_tokenizer_info},
        {"GET", "/version", handle_version},
        {"GET", "/", router_page_handle},
        {"GET", "/livez", router_report_live},
        {"GET", "/readyz", router_report_ready},
        {"GET", "/health", router_report_ready},
        {"GET", "/status", router_report_status},
        {"GET", "/metrics", router_report_metrics},
    };
    static const struct http_route endpoint_route = {"POST", "*", handle_endpoint};
    struct router_thread *thread = context;
    enum wire_endpoint endpoint;
    struct router_engine_route route =
        router_engine_route_find(http_method(exchange), http_path(exchange));
    if (route.passage != ROUTER_PASSAGE_NONE &&
        may_have_other_engine(router_dispatcher_view(thread->dispatcher), route.passage))
        pass_on(thread, exchange, route);
    else if (wire_endpoint_find(http_path(exchange), &endpoint))
        http_route(&endpoint_route, 1, context, exchange);
    else if (str_is(http_path(exchange), OPENAPI_PATH) && !thread->shared->hides_openapi)
        openapi_serve(exchange);
    else
        http_route(routes, COUNT_OF(routes), context, exchange);
}
