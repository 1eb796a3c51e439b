/* One exchange on a connection without TLS: as a rule one write, and one read for each event. */
#include "common/http/client/private.h"

#include <errno.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include "common/base/memory.h"

#define SCHEME STR("http://")
#define READ_BYTES (32 * KIB)

/* libcurl gets the URLs that would need escaping or other care, and refuses those that are bad. */
static bool is_simple(const char *text)
{
    for (const unsigned char *byte = (const unsigned char *)text; *byte; byte++)
        if (*byte <= ' ' || *byte > '~' || *byte == '#')
            return false;
    return true;
}

static struct str authority_of(const char *url)
{
    return (struct str){url + SCHEME.length, strcspn(url + SCHEME.length, "/")};
}

bool http_plain_suits(const struct http_request *request)
{
    if (!str_starts_with(str_from(request->url), SCHEME) || !is_simple(request->url) ||
        (request->method && !is_simple(request->method)))
        return false;
    struct str authority = authority_of(request->url);
    return authority.length > 0 && strcspn(authority.data, "@%?") >= authority.length;
}

static bool write_head(struct buffer *out, const struct http_request *request)
{
    struct str authority = authority_of(request->url);
    const char *target = authority.data + authority.length;
    const char *usual_method = request->content_type ? "POST" : "GET";
    buffer_append(out, str_from(request->method ? request->method : usual_method));
    buffer_append_byte(out, ' ');
    buffer_append(out, str_from(target[0] ? target : "/"));
    buffer_append(out, STR(" HTTP/1.1\r\nHost: "));
    buffer_append(out, authority);
    buffer_append(out, STR("\r\n"));
    if (!http_write_fields(out, request))
        return false;
    if (request->content_type)
        buffer_format(out, "Content-Length: %zu\r\n",
                      request->body_prefix.length + request->body.length);
    buffer_append(out, STR("\r\n"));
    return true;
}

static void fail(struct http_call *call, const char *what, int cause)
{
    struct error error;
    error_set(&error, "%s%s%s", what, cause ? ": " : "", cause ? strerror(cause) : "");
    http_call_finish(call, HTTP_BROKEN, error.message);
}

static bool is_all_sent(const struct http_call *call)
{
    return call->sent_bytes == call->message.length + call->lent_body.length;
}

static void await(struct http_call *call, bool output)
{
    struct http_channel *channel = call->channel;
    if (output == ((call->awaited.events & POLLOUT) != 0))
        return;
    call->awaited.events = output ? POLLIN | POLLOUT : POLLIN;
    if (!loop_watch_start(call->client->loop, &channel->watch, channel->fd,
                          output ? EPOLLIN | EPOLLOUT : EPOLLIN))
        fail(call, "cannot watch the connection", errno);
}

static void send_more(struct http_call *call)
{
    struct str own = str_skip(buffer_str(&call->message), call->sent_bytes);
    struct str lent =
        str_skip(call->lent_body, call->sent_bytes - (call->message.length - own.length));
    struct iovec parts[] = {{(void *)own.data, own.length}, {(void *)lent.data, lent.length}};
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = COUNT_OF(parts)};
    ssize_t count = sendmsg(call->channel->fd, &message, MSG_NOSIGNAL);
    /* After a failure, reading tells the cause, or finds the refusal that came before it. */
    bool goes_on = count >= 0 || errno == EAGAIN || errno == EINTR;
    if (count > 0) {
        call->sent_bytes += (size_t)count;
        http_call_note_movement(call);
    }
    await(call, goes_on && !is_all_sent(call));
}

static void begin(struct http_call *call, struct http_channel *channel)
{
    channel->call = call;
    call->channel = channel;
    call->awaited = (struct pollfd){.fd = channel->fd, .events = POLLIN};
    call->sent_bytes = 0;
    call->has_sent = true;
    send_more(call);
}

static void leave_channel(struct http_call *call, bool reusable)
{
    call->channel->call = NULL;
    if (reusable)
        http_pool_give_back(call->channel);
    else
        http_pool_drop(call->channel);
    call->channel = NULL;
    call->awaited.fd = -1;
}

static void take_input(struct http_call *call, struct str input)
{
    struct http_reader *reader = &call->reader;
    call->may_repeat = false;
    http_call_note_movement(call);
    for (struct str piece; (piece = http_reader_take(reader, &input)).length > 0;)
        if (!http_call_take_body(call, piece))
            break;
    call->status = reader->status;
    if (call->sent_bytes > 0 && is_all_sent(call)) {
        buffer_free(&call->message);
        call->lent_body = (struct str){0};
        call->sent_bytes = 0;
    }
    if (reader->stage == HTTP_MALFORMED) {
        http_call_refuse_response(call);
    } else if (reader->stage == HTTP_WHOLE) {
        leave_channel(call, !reader->closes && input.length == 0 && is_all_sent(call));
        http_call_finish(call, HTTP_ANSWERED, NULL);
    }
}

/* `cause` is 0 if the server closed the connection in good order. */
static void take_end(struct http_call *call, int cause)
{
    leave_channel(call, false);
    if (call->may_repeat) {
        call->may_repeat = false;
        http_curl_connect(call);
    } else if (call->reader.stage == HTTP_OPEN_BODY && cause == 0) {
        http_call_finish(call, HTTP_ANSWERED, NULL);
    } else if (call->status == 0) {
        fail(call, "the connection ended with no response", cause);
    } else {
        fail(call, "the connection ended in the middle of the response", cause);
    }
}

static void receive(struct http_call *call)
{
    char bytes[READ_BYTES];
    ssize_t count = recv(call->channel->fd, bytes, sizeof(bytes), 0);
    if (count > 0)
        take_input(call, (struct str){bytes, (size_t)count});
    else if (count == 0 || (errno != EAGAIN && errno != EINTR))
        take_end(call, count == 0 ? 0 : errno);
}

void http_plain_on_ready(void *context, uint32_t epoll_events)
{
    struct http_channel *channel = context;
    struct http_client *client = channel->client;
    struct http_call *call = channel->call;
    if (!call) {
        http_pool_drop(channel); /* it was closed, or has bytes that nobody asked for */
        return;
    }
    if (!call->finished && epoll_events & EPOLLOUT)
        send_more(call);
    if (!call->finished && epoll_events != EPOLLOUT)
        receive(call);
    http_deliver_news(client);
}

void http_plain_connected(struct http_call *call, int fd)
{
    struct http_channel *channel = http_pool_add(call->client, call->origin, fd);
    if (channel)
        begin(call, channel);
    else
        fail(call, "cannot watch the connection", errno);
}

void http_plain_start(struct http_call *call, const struct http_request *request)
{
    call->is_plain = true;
    call->origin = memory_copy(request->url, SCHEME.length + authority_of(request->url).length);
    call->reader.answers_head = request->method && strcmp(request->method, "HEAD") == 0;
    if (!write_head(&call->message, request)) {
        fail(call, "cannot build the request", 0);
        return;
    }
    if (request->content_type) {
        buffer_append(&call->message, request->body_prefix);
        if (request->lends_body)
            call->lent_body = request->body;
        else
            buffer_append(&call->message, request->body);
    }
    struct http_channel *channel =
        request->is_sent_once ? NULL : http_pool_take(call->client, call->origin);
    call->may_repeat = channel != NULL;
    if (channel)
        begin(call, channel);
    else
        http_curl_connect(call);
}
