/* The routers' calls to workers, in place of common/http's client. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/memory.h"
#include "world.h"

struct http_call {
    struct list link; /* among its worker's, until the worker is done with it */
    struct worker *worker;
    struct job *job;
    struct http_request request;
    char path[32];
    char suspicion[WIRE_SUSPICION_TEXT_SIZE];
    struct buffer sent, received;
    bool has_arrived;
    bool is_over;
    bool is_delivering;
    bool is_cancelled;
    struct http_result result;
    int64_t heard_ms;
    struct loop_timer transit, silence;
};

struct http_client *http_client_create(struct loop *loop, struct error *error)
{
    (void)error;
    return (struct http_client *)loop;
}

void http_client_destroy(struct http_client *client)
{
    (void)client;
}

static void free_call(struct http_call *call)
{
    if (call->job)
        server_cancel(call->job);
    time_cancel(&call->transit);
    time_cancel(&call->silence);
    list_remove(&call->link);
    buffer_free(&call->sent);
    buffer_free(&call->received);
    free(call);
}

static void finish(struct http_call *call)
{
    call->result.body = buffer_str(&call->received);
    call->request.done(call->request.context, &call->result);
    free_call(call);
}

static void deliver(void *context)
{
    struct http_call *call = context;
    call->heard_ms = world.now_ms;
    if (call->request.data && call->received.length > 0) {
        call->is_delivering = true;
        size_t taken = call->request.data(call->request.context, buffer_str(&call->received));
        assert(call->is_cancelled || taken == call->received.length);
        call->is_delivering = false;
        buffer_truncate(&call->received, 0);
    }
    if (call->is_cancelled)
        free_call(call);
    else if (call->is_over)
        finish(call);
}

static void end(struct http_call *call, struct http_result result)
{
    list_remove(&call->link);
    call->job = NULL;
    call->is_over = true;
    call->result = result;
    time_after(&call->transit, LATENCY_MS, deliver, call);
}

void network_send(struct http_call *call, const struct wire_frame *frame)
{
    wire_frame_write(&call->received, frame);
    time_after(&call->transit, LATENCY_MS, deliver, call);
}

void network_answer(struct http_call *call, int status, struct str body)
{
    buffer_append(&call->received, body);
    end(call, (struct http_result){HTTP_ANSWERED, .status = status});
}

void network_send_last(struct http_call *call, struct wire_frame frame)
{
    network_send(call, &frame);
    network_answer(call, 200, STR(""));
}

void network_cut(struct worker *worker)
{
    LIST_FOR_EACH (node, &worker->calls)
        end(CONTAINER_OF(node, struct http_call, link),
            (struct http_result){HTTP_BROKEN, .failure = "the connection was reset"});
}

static void arrive(void *context)
{
    struct http_call *call = context;
    if (!call->worker->group) {
        end(call, (struct http_result){HTTP_UNREACHABLE, .failure = "connection refused"});
    } else if (!has_fault(call->worker, FAULT_FREEZE)) {
        call->has_arrived = true;
        call->job = routes_handle(call->worker, call, call->path, buffer_str(&call->sent),
                                  str_from(call->suspicion));
    }
}

void network_thaw(struct worker *worker)
{
    LIST_FOR_EACH (node, &worker->calls) {
        struct http_call *call = CONTAINER_OF(node, struct http_call, link);
        if (!call->has_arrived)
            time_after(&call->transit, LATENCY_MS, arrive, call);
    }
}

static void check_silence(void *context)
{
    struct http_call *call = context;
    const struct http_request *request = &call->request;
    int64_t limit_ms =
        request->silence_timeout_ms ? request->silence_timeout_ms : request->timeout_ms;
    int64_t left_ms = call->heard_ms + limit_ms - world.now_ms;
    if (left_ms > 0) {
        time_after(&call->silence, left_ms, check_silence, call);
        return;
    }
    call->result = (struct http_result){HTTP_TIMED_OUT, .failure = "it was silent for too long"};
    finish(call);
}

struct http_call *http_call_start(struct http_client *client, const struct http_request *request)
{
    (void)client;
    struct http_call *call = memory_alloc(1, sizeof(*call));
    char *path;
    call->worker = &world.workers[strtoul(request->url + strlen("http://w"), &path, 10)];
    call->request = *request;
    snprintf(call->path, sizeof(call->path), "%s", path);
    for (size_t i = 0; i < request->field_count; i++) {
        struct str value = request->fields[i].value;
        if (value.length > 0 && strcmp(request->fields[i].name, WIRE_SUSPICION_HEADER) == 0)
            call->suspicion[0] = value.data[0];
    }
    if (request->content_type) {
        buffer_append(&call->sent, request->body_prefix);
        buffer_append(&call->sent, request->body);
    }
    list_append(&call->worker->calls, &call->link);
    call->heard_ms = world.now_ms;
    time_after(&call->transit, LATENCY_MS, arrive, call);
    time_after(&call->silence, LATENCY_MS, check_silence, call);
    return call;
}

void http_call_cancel(struct http_call *call)
{
    /* On a frame that ends nothing, a router hangs up only to move the request or to refuse it. */
    if (call->is_delivering && call->job && call->job->request->exchange)
        judge_move(call->job);
    call->is_cancelled = true;
    if (!call->is_delivering)
        free_call(call);
}

void http_call_detach(struct http_call *call)
{
    http_call_cancel(call);
}

/* Only other engines' heads are read. */

struct str http_call_head(const struct http_call *call)
{
    (void)call;
    abort();
}

struct str http_head_field(struct str head, const char *name)
{
    (void)head, (void)name;
    abort();
}
