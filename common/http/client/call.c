#include "common/http/client/private.h"

#include <stdlib.h>
#include <sys/epoll.h>

#include "common/base/clock.h"
#include "common/base/memory.h"

#define DEFAULT_MAX_HELD_BYTES (16 * MIB)
/* Room for a usual head, so that writing one does not grow the buffer several times. */
#define USUAL_MESSAGE_BYTES 512
#define DETACHED_TIMEOUT_MS 1000
/* A timer this late shows that the process was not running, and perhaps nor was its peer. */
#define LATE_MS 100
#define MIN_GRACE_MS 500

static void add_news(struct http_call *call)
{
    if (list_is_empty(&call->news_link))
        list_append(&call->client->news, &call->news_link);
}

void http_call_note_movement(struct http_call *call)
{
    call->moved_ms = clock_now_ms();
    call->in_grace = false;
}

void http_call_finish(struct http_call *call, enum http_outcome outcome, const char *failure)
{
    if (call->finished)
        return;
    if (outcome == HTTP_TIMED_OUT && call->connect_timeout_ms > 0 && !call->has_sent)
        outcome = HTTP_UNREACHABLE;
    /* It went out on a pooled connection first, and may be what killed the server. */
    if (outcome == HTTP_UNREACHABLE && call->has_sent)
        outcome = HTTP_BROKEN;
    call->finished = true;
    call->outcome = outcome;
    call->failure = failure ? memory_copy(failure, strlen(failure)) : NULL;
    add_news(call);
}

void http_call_refuse_response(struct http_call *call)
{
    struct error error;
    error_format(&error, "the response has %s", call->reader.fault);
    http_call_finish(call, HTTP_BROKEN, error.message);
}

bool http_call_take_body(struct http_call *call, struct str bytes)
{
    if (call->held.length + bytes.length > call->max_held_bytes) {
        http_call_finish(call, HTTP_BROKEN, "the response is too large");
        return false;
    }
    buffer_append(&call->held, bytes);
    if (call->data)
        add_news(call);
    return true;
}

/* Takes the call out of its carrier and the loop, and leaves its memory. */
static void unhook(struct http_call *call)
{
    loop_timer_stop(call->client->loop, &call->silence_timer);
    loop_timer_stop(call->client->loop, &call->deadline);
    list_remove(&call->link);
    list_remove(&call->news_link);
    http_curl_release(call);
    if (call->channel)
        http_pool_drop(call->channel);
}

static void free_call(struct http_call *call)
{
    http_reader_free(&call->reader);
    buffer_free(&call->message);
    buffer_free(&call->held);
    buffer_free(&call->head);
    free(call->origin);
    free(call->failure);
    free(call);
}

static void deliver(struct http_call *call)
{
    struct http_client *client = call->client;
    if (call->data && call->status == 200 && call->held.length > 0) {
        client->delivering = call;
        size_t consumed = call->data(call->context, buffer_str(&call->held));
        if (!client->delivering) {
            free_call(call);
            return;
        }
        client->delivering = NULL;
        buffer_consume(&call->held, consumed);
        /* A stream may last for an hour after one large event. */
        if (call->held.length == 0 && call->held.capacity > 16 * KIB)
            buffer_free(&call->held);
    }
    if (!call->finished)
        return;

    struct http_result result = {
        .outcome = call->outcome,
        .status = call->status,
        .body = buffer_str(&call->held),
        .head = buffer_str(&call->head),
        .failure = call->failure,
    };
    unhook(call);
    if (call->done)
        call->done(call->context, &result);
    free_call(call);
}

void http_deliver_news(struct http_client *client)
{
    while (!list_is_empty(&client->news)) {
        struct list *node = client->news.next;
        /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): a call leaves the list before it is freed */
        list_remove(node);
        deliver(CONTAINER_OF(node, struct http_call, news_link));
    }
}

static void check_silence_in(struct http_call *call, int64_t delay_ms)
{
    call->check_due_ms = clock_now_ms() + delay_ms;
    loop_timer_start(call->client->loop, &call->silence_timer, delay_ms);
}

static void time_out(struct http_call *call, const char *how, int64_t waited_ms)
{
    struct error error;
    error_set(&error, "%s %.1f s", how, (double)waited_ms / 1000);
    http_call_finish(call, HTTP_TIMED_OUT, error.message);
    http_deliver_news(call->client);
}

static void on_deadline(void *context)
{
    struct http_call *call = context;
    time_out(call, "timed out after", call->timeout_ms);
}

static void on_silence_timer(void *context)
{
    struct http_call *call = context;
    int64_t now_ms = clock_now_ms();
    int64_t left_ms = call->moved_ms + call->silence_timeout_ms - now_ms;
    int64_t grace_ms = MAX_OF(call->silence_timeout_ms / 4, MIN_GRACE_MS);
    if (call->finished) {
        http_deliver_news(call->client);
    } else if (left_ms > 0) {
        check_silence_in(call, left_ms);
    } else if ((call->channel || http_curl_awaits(call)) && poll(&call->awaited, 1, 0) > 0) {
        check_silence_in(call, grace_ms);
        if (call->channel)
            http_plain_on_ready(call->channel,
                                call->awaited.revents & POLLOUT ? EPOLLIN | EPOLLOUT : EPOLLIN);
        else
            http_curl_advance(call);
    } else if (now_ms - call->check_due_ms > LATE_MS && !call->in_grace) {
        call->in_grace = true;
        check_silence_in(call, grace_ms);
    } else {
        time_out(call, "silent for", now_ms - call->moved_ms);
    }
}

struct http_client *http_client_create(struct loop *loop, struct error *error)
{
    struct http_client *client = memory_alloc(1, sizeof(*client));
    client->loop = loop;
    list_init(&client->calls);
    list_init(&client->news);
    http_pool_open(client);
    if (http_curl_open(client))
        return client;
    error_set(error, "cannot start libcurl");
    free(client);
    return NULL;
}

void http_client_destroy(struct http_client *client)
{
    if (!client)
        return;
    LIST_FOR_EACH (node, &client->calls)
        http_call_cancel(CONTAINER_OF(node, struct http_call, link));
    http_pool_close(client);
    http_curl_close(client);
    free(client);
}

struct http_call *http_call_start(struct http_client *client, const struct http_request *request)
{
    struct http_call *call = memory_resize(NULL, 1, sizeof(*call));
    *call = (struct http_call){
        .client = client,
        .data = request->data,
        .done = request->done,
        .context = request->context,
        .max_held_bytes =
            request->max_held_bytes ? request->max_held_bytes : DEFAULT_MAX_HELD_BYTES,
        .reader = {.head = request->keeps_head ? &call->head : NULL},
        .awaited = {.fd = -1},
        .silence_timer = {.run = on_silence_timer, .context = call},
        .deadline = {.run = on_deadline, .context = call},
        .silence_timeout_ms = request->silence_timeout_ms,
        .timeout_ms = request->timeout_ms,
        .connect_timeout_ms = request->connect_timeout_ms,
    };
    buffer_extend(&call->message, USUAL_MESSAGE_BYTES);
    buffer_truncate(&call->message, 0);
    list_append(&client->calls, &call->link);
    list_init(&call->news_link);
    http_call_note_movement(call);

    if (http_plain_suits(request))
        http_plain_start(call, request);
    else
        http_curl_start(call, request);
    if (call->finished) {
        check_silence_in(call, 0);
        return call;
    }
    if (call->silence_timeout_ms > 0)
        check_silence_in(call, call->silence_timeout_ms);
    if (call->timeout_ms > 0)
        loop_timer_start(client->loop, &call->deadline, call->timeout_ms);
    return call;
}

void http_call_cancel(struct http_call *call)
{
    struct http_client *client = call->client;
    unhook(call);
    /* A running `data` still reads the call's bytes, so deliver() frees it. */
    if (client->delivering == call)
        client->delivering = NULL;
    else
        free_call(call);
}

void http_call_detach(struct http_call *call)
{
    /* The lender is about to take back a body that the carrier may yet read. */
    if (call->lent_body.length > 0 && !call->finished) {
        http_call_cancel(call);
        return;
    }
    call->data = NULL;
    call->done = NULL;
    call->max_held_bytes = call->held.length;
    call->silence_timeout_ms = DETACHED_TIMEOUT_MS;
    check_silence_in(call, DETACHED_TIMEOUT_MS);
}

struct str http_call_head(const struct http_call *call)
{
    return buffer_str(&call->head);
}
