#include "router/attempt/attempt.h"

#include <stdio.h>

#include "common/base/clock.h"
#include "router/fleet/link.h"

#define MAX_FIELDS 16

static void on_keep_alive(void *context)
{
    struct router_attempt *attempt = context;
    int64_t now_ms = clock_now_ms();
    if (now_ms - attempt->quiet_since_ms >= attempt->keep_alive_ms) {
        delivery_keep_alive(&attempt->delivery);
        attempt->quiet_since_ms = now_ms;
    }
    loop_timer_start(attempt->thread->loop, &attempt->keep_alive,
                     attempt->quiet_since_ms + attempt->keep_alive_ms - now_ms);
}

void router_attempt_keep_alive(struct router_attempt *attempt, int64_t interval_ms)
{
    attempt->keep_alive_ms = interval_ms;
    if (attempt->delivery.streamed)
        on_keep_alive(attempt);
}

void router_attempt_open(struct router_attempt *attempt)
{
    struct http_exchange *exchange = attempt->exchange;
    attempt->delivery = (struct delivery){.exchange = exchange};
    attempt->keep_alive = (struct loop_timer){.run = on_keep_alive, .context = attempt};
    attempt->arrived_ns = clock_now_ns();
    attempt->quiet_since_ms = attempt->arrived_ns / NS_PER_MS;
    attempt->body = router_body_read(http_header(exchange, "content-type"), http_body(exchange),
                                     http_tenant(exchange));
    attempt->ticket.model = attempt->body.model;
    attempt->ticket.demand = attempt->body.demand;
    /* An encoder's inputs are no choices, and its prompt is all its work. */
    if (router_attempt_has_endpoint(attempt) && !router_attempt_generates(attempt))
        attempt->ticket.demand.choice_count = attempt->ticket.demand.max_tokens = 1;
    attempt->ticket.place = (struct router_place){
        .key = http_tenant(exchange).low,
        .tenant = attempt->body.tenant.low,
        .arrived_ms = attempt->quiet_since_ms,
        .delay_ms = router_line_delay_ms(attempt->body.priority,
                                         attempt->thread->shared->tuning.queue_timeout_ms),
    };
    /* An encoder keeps no prefix, so there is nothing to return to. */
    if (!router_attempt_has_endpoint(attempt) || router_attempt_generates(attempt))
        attempt->ticket.affinity = attempt->body.affinity;
    if (attempt->route == router_route_of(WIRE_RESPONSES))
        attempt->ticket.prefers_foreign = router_body_needs_hosting(http_body(exchange));
}

void router_attempt_close(struct router_attempt *attempt)
{
    router_attempt_hang_up(attempt);
    loop_timer_stop(attempt->thread->loop, &attempt->keep_alive);
    delivery_free(&attempt->delivery);
}

void router_attempt_begin(struct router_attempt *attempt)
{
    http_log_note(attempt->exchange, "worker", str_from(attempt->ticket.worker->url));
    attempt->has_begun = false;
    char text[16];
    if (++attempt->count > 1)
        http_log_note(
            attempt->exchange, "attempts",
            (struct str){text, (size_t)snprintf(text, sizeof(text), "%u", attempt->count)});
}

struct http_call *router_attempt_call(struct router_attempt *attempt, const char *target,
                                      struct http_request request)
{
    struct http_exchange *exchange = attempt->exchange;
    struct str trace = http_traceparent(exchange);
    struct http_field fields[MAX_FIELDS] = {
        {"x-request-id", http_request_id(exchange)},
        {"traceparent", trace},
        {"tracestate", trace.length > 0 ? http_header(exchange, "tracestate") : trace},
    };
    size_t count = 3;
    for (size_t i = 0; i < request.field_count && count < MAX_FIELDS; i++)
        fields[count++] = request.fields[i];
    request.fields = fields;
    request.field_count = count;
    struct router_link link = {attempt->thread->shared, attempt->thread->client,
                               attempt->ticket.worker};
    return router_link_call(&link, target, request);
}

void router_attempt_hang_up(struct router_attempt *attempt)
{
    if (attempt->call)
        http_call_cancel(attempt->call);
    attempt->call = NULL;
}

bool router_attempt_has_endpoint(const struct router_attempt *attempt)
{
    return router_route_is_endpoint(attempt->route);
}

enum wire_endpoint router_attempt_endpoint(const struct router_attempt *attempt)
{
    return (enum wire_endpoint)attempt->route;
}

bool router_attempt_generates(const struct router_attempt *attempt)
{
    return router_attempt_has_endpoint(attempt) &&
           wire_endpoint_generates(router_attempt_endpoint(attempt));
}

bool router_attempt_is_completion(const struct router_attempt *attempt)
{
    return attempt->route == router_route_of(WIRE_CHAT) ||
           attempt->route == router_route_of(WIRE_COMPLETION);
}

void router_attempt_note_first_token(struct router_attempt *attempt)
{
    if (attempt->has_begun)
        return;
    attempt->has_begun = true;
    attempt->ticket.worker->began_ms = clock_now_ms();
    if (attempt->first_token_ns != 0)
        return;
    attempt->first_token_ns = clock_now_ns();
    if (router_attempt_generates(attempt))
        metrics_observe(&attempt->thread->shared->stats.first_token,
                        attempt->first_token_ns - attempt->arrived_ns);
}

uint64_t router_attempt_hash(struct router_attempt *attempt)
{
    if (attempt->hash == 0)
        attempt->hash = poison_hash(attempt->body.tenant, http_body(attempt->exchange));
    return attempt->hash;
}

struct poison_case router_attempt_case(struct router_attempt *attempt)
{
    struct poison_list *list = attempt->thread->shared->poison;
    int64_t now_ms = clock_now_ms();
    if (!router_attempt_has_endpoint(attempt) || poison_is_empty(list, now_ms))
        return (struct poison_case){0};
    return poison_look_up(list, router_attempt_hash(attempt), now_ms);
}

void router_attempt_fail(struct router_attempt *attempt, const struct http_problem *problem)
{
    if (attempt->delivery.started && !attempt->delivery.streamed)
        http_stream_abort(attempt->exchange);
    else
        delivery_fail(&attempt->delivery, problem);
    attempt->hooks->finish(attempt, problem->status);
}

void router_attempt_fail_for_setup(struct router_attempt *attempt, int worker_status)
{
    struct http_problem problem;
    http_problem_set(&problem, 502, "worker_refused", NULL,
                     "a worker answered the router with HTTP %d; the two are not set up alike",
                     worker_status);
    router_attempt_fail(attempt, &problem);
}
