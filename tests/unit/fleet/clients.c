/* Clients and their requests, in place of common/http's server. Token n is the event "n\n". */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/log.h"
#include "common/base/memory.h"
#include "router/request/job.h"
#include "world.h"

#define BODY_START "{\"user\":\""
#define KEY_COUNT 3
#define PROMPT_COUNT 50 /* so that requests share them */

struct http_exchange {
    struct request *request;
    const struct router *router; /* NULL while the client has none */
    struct buffer body;
    char id[16];
    uint32_t token_count;
    void (*gone)(void *context);
    void *context;
    struct loop_timer patience;
};

static void close_exchange(void *context)
{
    struct http_exchange *exchange = context;
    exchange->request->exchange = NULL;
    world.open_count--;
    time_cancel(&exchange->patience);
    buffer_free(&exchange->body);
    free(exchange);
}

static void send_to_a_router(struct http_exchange *exchange)
{
    struct router *router = world.routers[world_below(world.scenario.router_count)];
    struct request *request = exchange->request;
    exchange->router = router;
    exchange->token_count = request->move_count = request->failure_count = 0;
    request->sent_ms = world.now_ms;
    request->spare_ms = world.spare_ms;
    router_job_start(&router->thread, exchange,
                     (struct router_order){router_route_of(WIRE_COMPLETION), ROUTER_TASK_GENERATE,
                                           ROUTER_NEW, true, ROUTER_ENDPOINT(WIRE_COMPLETION)});
}

static void depart(void *context)
{
    struct http_exchange *exchange = context;
    world_note(EVENT_DEPARTURE);
    exchange->gone(exchange->context);
    close_exchange(exchange);
}

static void write_body(struct buffer *body, const struct request *request)
{
    buffer_format(body,
                  BODY_START "%u\",\"model\":\"m\",\"stream\":%s,\"n\":%u,\"max_tokens\":%u,"
                             "\"priority\":%d,\"prompt\":\"%*u\"}",
                  request->number, request->is_streamed ? "true" : "false", request->choice_count,
                  request->max_tokens, (int)world_below(5) - 2, -4 * (int)request->prompt_tokens,
                  world_below(PROMPT_COUNT * world.scenario.worker_count));
}

void clients_send_new(enum poison_kind poison)
{
    static const uint32_t poison_places[] = {0, 0, 1, 3, 12};
    struct request *request = memory_alloc(1, sizeof(*request));
    struct http_exchange *exchange = memory_alloc(1, sizeof(*exchange));
    request->number = (uint32_t)world.request_count;
    request->exchange = exchange;
    request->poison_at = poison_places[world_below(COUNT_OF(poison_places))];
    if (poison != INNOCENT && world.scenario.kills_on_arrival)
        request->poison_at = world_below(2) == 0 ? ON_ARRIVAL : ON_RECEIPT;
    request->poison = request->poison_at >= ON_RECEIPT ? POISON_KILLS : poison;
    request->prompt_tokens = world_below(20) == 0 ? 300 + world_below(700) : 8 + world_below(90);
    request->choice_count = world_below(20) == 0 ? 4 : 1;
    request->max_tokens =
        16 + world_below(world_below(8) == 0 && !world.scenario.ends_soon ? 200 : 32);
    request->is_streamed = world_below(4) > 0;
    world.requests = memory_grow(world.requests, &world.request_capacity, world.request_count + 1,
                                 sizeof(*world.requests));
    world.requests[world.request_count++] = request;
    world.open_count++;

    exchange->request = request;
    snprintf(exchange->id, sizeof(exchange->id), "%u", request->number);
    write_body(&exchange->body, request);
    if (poison != INNOCENT)
        log_info("request %u is poison of kind %d, at token %u", request->number, poison,
                 request->poison_at);
    else if (world_below(50) == 0)
        time_after(&exchange->patience, world_below(5000), depart, exchange);
    send_to_a_router(exchange);
}

void clients_leave(const struct router *router)
{
    for (size_t i = 0; i < world.request_count; i++) {
        struct http_exchange *exchange = world.requests[i]->exchange;
        if (exchange && exchange->router == router) {
            exchange->router = NULL;
            exchange->gone(exchange->context);
        }
    }
}

void clients_return(void)
{
    for (size_t i = 0; i < world.request_count; i++)
        if (world.requests[i]->exchange && !world.requests[i]->exchange->router)
            send_to_a_router(world.requests[i]->exchange);
}

struct request *clients_find(struct str body)
{
    return world.requests[strtoul(body.data + strlen(BODY_START), NULL, 10)];
}

void clients_free(void)
{
    for (size_t i = 0; i < world.request_count; i++) {
        if (world.requests[i]->exchange)
            close_exchange(world.requests[i]->exchange);
        free(world.requests[i]);
    }
    free(world.requests);
}

/* The response */

static void end(struct http_exchange *exchange, int status, struct str error)
{
    struct request *request = exchange->request;
    if (status == 200 && exchange->token_count != request->max_tokens)
        judge_fail("request %u ended with %u of its %u tokens", request->number,
                   exchange->token_count, request->max_tokens);
    judge_end(request, status, error);
    /* The router still reads the exchange until its turn is over. */
    request->exchange = NULL;
    exchange->router = NULL;
    time_after(&exchange->patience, 0, close_exchange, exchange);
}

void http_stream_start(struct http_exchange *exchange, const char *content_type)
{
    (void)exchange, (void)content_type;
}

void http_stream_write(struct http_exchange *exchange, struct str bytes)
{
    if (bytes.length == 0 || bytes.data[0] == ':')
        return;
    if (str_starts_with(bytes, STR("data: "))) {
        end(exchange, 500, bytes);
        return;
    }
    unsigned long token = strtoul(bytes.data, NULL, 10);
    if (token != exchange->token_count)
        judge_fail("request %u got token %lu in place of token %u", exchange->request->number,
                   token, exchange->token_count);
    exchange->token_count++;
}

/* Only after an error's event. */
void http_stream_end(struct http_exchange *exchange)
{
    if (exchange->request->exchange)
        end(exchange, 500, STR("the stream broke off"));
}

void http_stream_abort(struct http_exchange *exchange)
{
    http_stream_end(exchange);
}

void http_stream_end_with(struct http_exchange *exchange, struct str bytes)
{
    end(exchange, 200, bytes);
}

/* A whole answer is the count of its tokens. */
void http_respond(struct http_exchange *exchange, int status, const char *content_type,
                  struct str body)
{
    (void)content_type;
    exchange->token_count = (uint32_t)strtoul(body.data, NULL, 10);
    end(exchange, status, body);
}

void http_add_header(struct http_exchange *exchange, const char *name, struct str value)
{
    (void)exchange, (void)name, (void)value;
}

void http_log_note(struct http_exchange *exchange, const char *key, struct str value)
{
    (void)exchange, (void)key, (void)value;
}

void http_on_gone(struct http_exchange *exchange, void (*gone)(void *context), void *context)
{
    exchange->gone = gone;
    exchange->context = context;
}

/* The request */

struct str http_method(const struct http_exchange *exchange)
{
    (void)exchange;
    return STR("POST");
}

struct str http_path(const struct http_exchange *exchange)
{
    (void)exchange;
    return STR("/v1/completions");
}

struct str http_target(const struct http_exchange *exchange)
{
    return http_path(exchange);
}

struct str http_header(const struct http_exchange *exchange, const char *name)
{
    (void)exchange, (void)name;
    return (struct str){0};
}

struct str http_traceparent(const struct http_exchange *exchange)
{
    return http_header(exchange, "traceparent");
}

struct str http_body(const struct http_exchange *exchange)
{
    return buffer_str(&exchange->body);
}

struct tenant http_tenant(const struct http_exchange *exchange)
{
    return (struct tenant){1 + exchange->request->number % KEY_COUNT, 1};
}

struct str http_request_id(const struct http_exchange *exchange)
{
    return str_from(exchange->id);
}
