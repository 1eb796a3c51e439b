#include "router/request/models.h"

#include <stdlib.h>

#include "common/base/memory.h"
#include "common/wire/model_list.h"
#include "router/request/body.h"

#define MAX_NAMED_MODELS 8

static int compare_names(const void *a, const void *b)
{
    return strcmp(((const struct router_model *)a)->name, ((const struct router_model *)b)->name);
}

/* Those that have a worker. Free the array, whose texts are borrowed. */
static struct router_model *sorted_models(const struct router_pools *pools, size_t *count)
{
    struct router_model *models = memory_alloc(pools->offer_count, sizeof(*models));
    *count = 0;
    for (size_t i = 0; i < pools->offer_count; i++)
        if (pools->offers[i].pool->count > 0)
            models[(*count)++] = pools->offers[i].model;
    qsort(models, *count, sizeof(*models), compare_names);
    return models;
}

static bool refuse(const struct router_pools *pools, struct http_problem *problem)
{
    size_t count;
    struct router_model *models = sorted_models(pools, &count);
    struct buffer names = {0};
    for (size_t i = 0; i < MIN_OF(count, MAX_NAMED_MODELS); i++)
        buffer_format(&names, "%s`%.80s`", i > 0 ? ", " : "", models[i].name);
    http_problem_set(problem, 404, "model_not_found", "model",
                     "no worker serves that model; there are %s%s", buffer_str(&names).data,
                     count > MAX_NAMED_MODELS ? " and more at /v1/models" : "");
    buffer_free(&names);
    free(models);
    return false;
}

bool router_models_check(const struct router_snapshot *set, uint64_t model,
                         struct http_problem *problem)
{
    const struct router_pools *pools = &set->pools;
    const struct router_offer *offer = router_pools_offer(pools, model);
    /* A Lockstep worker tells its model as soon as it runs, so one in its place would be known. */
    bool is_withdrawn = offer && router_offer_is_awaited(offer) && !offer->was_foreign &&
                        pools->unheard->count == 0 && router_pools_find(pools, 0)->count > 0;
    return (router_pools_find(pools, model) && !is_withdrawn) || refuse(pools, problem);
}

static bool refuse_route(const struct router_pool *pool, uint64_t model, uint32_t routes,
                         struct str path, struct http_problem *problem)
{
    struct buffer served = {0};
    for (enum wire_endpoint endpoint = 0; endpoint < WIRE_ENDPOINT_COUNT; endpoint++)
        if (router_pool_serves(pool, ROUTER_ENDPOINT(endpoint)))
            buffer_format(&served, "%s%s", served.length > 0 ? ", " : "",
                          wire_endpoint_path(endpoint));
    bool is_unknown = routes == ROUTER_ENGINE_ROUTES;
    http_problem_set(problem, is_unknown ? 404 : 400,
                     is_unknown ? "unknown_url" : "unsupported_endpoint", model ? "model" : NULL,
                     "no worker%s serves %.*s; they serve %s", model ? " of that model" : "",
                     STR_ARG(path), served.length > 0 ? served.data : "other routes");
    buffer_free(&served);
    return false;
}

bool router_models_check_route(const struct router_pools *pools, uint64_t model, uint32_t routes,
                               struct str path, struct http_problem *problem)
{
    const struct router_pool *pool = router_pools_find(pools, model);
    if (!pool || pool->count == 0 || router_pool_serves(pool, routes) ||
        (model == 0 && router_pools_expect_worker(pools)))
        return true;
    if (model != 0 && pools->offer_count > 0 && !router_pools_offer(pools, model))
        return refuse(pools, problem);
    return refuse_route(pool, model, routes, path, problem);
}

static int reply_one(const struct router_pools *pools, struct str name,
                     struct http_exchange *exchange)
{
    const struct router_offer *offer = router_pools_offer(pools, router_model_hash(name));
    if (offer && offer->pool->count > 0) {
        model_list_reply(exchange, str_from(offer->model.card));
        return 200;
    }
    struct http_problem problem;
    refuse(pools, &problem);
    http_reply_problem(exchange, &problem);
    return problem.status;
}

int router_models_reply(const struct router_snapshot *set, struct http_exchange *exchange)
{
    struct str name = str_skip(http_path(exchange), strlen("/v1/models/"));
    if (name.length > 0)
        return reply_one(&set->pools, name, exchange);
    size_t count;
    struct router_model *models = sorted_models(&set->pools, &count);
    struct buffer body = {0};
    buffer_append(&body, STR("{\"object\":\"list\",\"data\":["));
    for (size_t i = 0; i < count; i++)
        buffer_format(&body, "%s%s", i > 0 ? "," : "", models[i].card);
    buffer_append(&body, STR("]}"));
    model_list_reply(exchange, buffer_str(&body));
    buffer_free(&body);
    free(models);
    return 200;
}
