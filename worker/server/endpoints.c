#include "worker/server/endpoints.h"

#include "common/wire/openapi.h"
#include "worker/server/job.h"
#include "worker/server/metrics.h"
#include "worker/server/models.h"
#include "worker/server/probe_report.h"
#include "worker/server/query.h"
#include "worker/server/status.h"

/* Their paths are in common/wire/endpoint.c, since routers know them too. */
static const struct dialect *const dialects[WIRE_ENDPOINT_COUNT] = {
    [WIRE_CHAT] = &dialect_chat,
    [WIRE_COMPLETION] = &dialect_completions,
    [WIRE_RESPONSES] = &dialect_responses,
    [WIRE_MESSAGES] = &dialect_messages,
    [WIRE_EMBEDDINGS] = &dialect_embeddings,
    [WIRE_RERANK] = &dialect_rerank,
    [WIRE_SCORE] = &dialect_score,
};

static const struct {
    const char *path;
    dialect_query *answer;
} queries[] = {
    {"/tokenize", dialect_tokenize},
    {"/detokenize", dialect_detokenize},
    {"/v1/responses/input_tokens", dialect_responses_count},
    {"/v1/messages/count_tokens", dialect_count_tokens},
};

/* The salt narrows it further, once the body is read. */
static struct tenant find_tenant(const struct http_exchange *exchange, bool routed)
{
    struct tenant tenant = http_tenant(exchange);
    struct str claimed = http_header(exchange, WIRE_TENANT_HEADER);
    char text[TENANT_TEXT_SIZE];
    /* A client with the router's own key is the same tenant, whichever way it comes. */
    if (!routed || str_equal(claimed, tenant_format(tenant, text)))
        return tenant;
    return tenant_narrow(tenant, TENANT_ROUTED, claimed);
}

static void start_job(struct worker *worker, struct http_exchange *exchange,
                      struct wire_envelope envelope, bool routed)
{
    envelope.tenant = find_tenant(exchange, routed);
    job_start(worker, exchange, dialects[envelope.endpoint], envelope, routed);
}

static void start_direct(struct worker *worker, struct http_exchange *exchange,
                         enum wire_endpoint endpoint)
{
    if (!http_header(exchange, "last-event-id").data) {
        start_job(worker, exchange, wire_envelope_new(endpoint, http_body(exchange)), false);
        return;
    }
    struct http_problem problem;
    http_problem_set(&problem, 400, "not_resumable", NULL,
                     "this is a worker; send a request with Last-Event-ID to a router");
    worker->counts.outcomes[OUTCOME_INVALID]++;
    http_reply_problem(exchange, &problem);
}

static void handle_envelope(void *worker, struct http_exchange *exchange)
{
    struct wire_envelope envelope;
    struct http_problem problem = {.status = 400};
    if (wire_envelope_read(http_body(exchange), &envelope, &problem.error) &&
        wire_room_header_read(http_header(exchange, WIRE_ROOM_HEADER), &envelope, &problem.error) &&
        wire_suspicion_header_read(http_header(exchange, WIRE_SUSPICION_HEADER), &envelope,
                                   &problem.error) &&
        wire_stream_header_read(http_header(exchange, WIRE_STREAM_HEADER), &envelope,
                                &problem.error)) {
        start_job(worker, exchange, envelope, true);
        return;
    }
    wire_envelope_free(&envelope);
    http_reply_problem(exchange, &problem);
}

static void handle_claim(void *context, struct http_exchange *exchange)
{
    struct worker *worker = context;
    struct tenant tenant = find_tenant(exchange, true);
    struct http_problem problem;
    struct event_id id;
    const struct wire_envelope *kept = event_id_read(http_body(exchange), &id)
                                           ? stream_store_claim(worker->streams, tenant, &id)
                                           : NULL;
    if (!kept) {
        http_problem_set(&problem, 404, NULL, NULL, "this worker keeps no such stream");
        http_reply_problem(exchange, &problem);
        return;
    }
    struct buffer reply = {0};
    wire_envelope_write_head(&reply, kept);
    char text[WIRE_STREAM_TEXT_SIZE];
    http_add_header(exchange, WIRE_STREAM_HEADER, wire_stream_header_format(kept, text));
    char room[WIRE_ROOM_TEXT_SIZE];
    http_add_header(exchange, WIRE_ROOM_HEADER, wire_room_header_format(kept, room));
    http_respond(exchange, 200, WIRE_CONTENT_TYPE, buffer_str(&reply));
    buffer_free(&reply);
    worker->counts.claimed++;

    /* The client has left the old connection, whatever its router believes. */
    for (struct job *old; (old = stream_store_find_owner(worker->streams, tenant, id.stream));)
        job_give_up_stream(old);
}

static dialect_query *find_query(struct str path)
{
    for (size_t i = 0; i < COUNT_OF(queries); i++) {
        if (str_is(path, queries[i].path))
            return queries[i].answer;
    }
    return NULL;
}

static void handle_post(void *worker, struct http_exchange *exchange)
{
    enum wire_endpoint endpoint;
    if (wire_endpoint_find(http_path(exchange), &endpoint))
        start_direct(worker, exchange, endpoint);
    else
        query_start(worker, exchange, find_query(http_path(exchange)));
}

void endpoints_handle(void *worker, struct http_exchange *exchange)
{
    static const struct http_route routes[] = {
        {"POST", WIRE_PATH, handle_envelope},
        {"POST", WIRE_CLAIM_PATH, handle_claim},
        {"POST", WIRE_DISPUTE_PATH, probe_report_handle_dispute},
        {"GET", "/v1/models", models_handle},
        {"GET", "/v1/models/*", models_handle},
        {"GET", "/tokenizer_info", models_handle_tokenizer},
        {"GET", "/version", status_handle_version},
        {"GET", "/livez", status_handle_live},
        {"GET", "/readyz", status_handle_ready},
        {"GET", "/health", status_handle_ready},
        {"GET", "/status", status_handle},
        {"GET", "/metrics", worker_metrics_handle},
    };
    const struct http_settings *settings = &((struct worker *)worker)->settings->http;
    struct str path = http_path(exchange);
    enum wire_endpoint endpoint;
    if (wire_endpoint_find(path, &endpoint) || find_query(path))
        http_route(&(struct http_route){"POST", "*", handle_post}, 1, worker, exchange);
    else if (str_is(path, OPENAPI_PATH) && !settings->hides_openapi)
        openapi_serve(exchange);
    else
        http_route(routes, COUNT_OF(routes), worker, exchange);
}
