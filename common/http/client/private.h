/*
 * call.c keeps a call's limits and runs its callbacks. curl.c has libcurl make every connection,
 * and carry the whole of a call that uses TLS. plain.c carries the other calls itself, on sockets
 * that pool.c keeps: libcurl would double the router's cost for a request, and for a stream.
 *
 * The carriers only collect bytes and outcomes, as news. Callers' callbacks run afterwards, from
 * http_deliver_news(), since libcurl forbids most of its functions inside its own callbacks.
 */
#pragma once

#include <curl/curl.h>
#include <poll.h>

#include "common/base/list.h"
#include "common/http/client.h"
#include "common/http/reader.h"

/* Well under the time for which servers keep an idle connection. */
#define POOL_IDLE_MS 30000
#define SPARE_HANDLES 64

struct http_pool {
    void *origins; /* a tsearch() tree */
    size_t origin_count;
    struct list idle; /* oldest first */
    size_t idle_count;
    struct loop_timer expiry;
};

struct http_client {
    struct loop *loop;
    struct list calls;
    struct list news;             /* calls that have bytes or an outcome to deliver */
    struct http_call *delivering; /* whose `data` is running; NULL once that is cancelled */
    struct http_pool pool;

    CURLM *multi;
    struct loop_timer curl_timer;
    struct client_socket **sockets; /* libcurl's, by descriptor */
    size_t socket_capacity;
    CURL *spares[SPARE_HANDLES];
    size_t spare_count;
};

/* A socket of the pool's. It stays watched while idle, so that its closing is noticed. */
struct http_channel {
    struct http_call *call; /* NULL while idle */
    struct http_client *client;
    struct loop_watch watch;
    int fd;
    struct http_origin *origin;
    struct list origin_link, pool_link; /* while idle */
    int64_t idle_since_ms;
};

struct http_call {
    struct http_client *client;
    struct list news_link;
    size_t (*data)(void *context, struct str bytes);
    void *context;
    struct buffer held;
    size_t max_held_bytes;
    int64_t moved_ms; /* when a byte last went either way */
    bool in_grace;
    bool finished;
    bool is_plain;
    bool has_sent;
    bool may_repeat; /* its connection is a reused one, and nothing has come back yet */
    int status;
    struct http_channel *channel;
    struct http_reader reader;
    struct pollfd awaited;

    /* What is to be sent, in this order. For a plain call, `message` starts with the head. */
    struct buffer message;
    struct str lent_body;
    size_t sent_bytes;

    struct list link;
    void (*done)(void *context, const struct http_result *result);
    struct buffer head;
    struct loop_timer silence_timer, deadline;
    int64_t silence_timeout_ms, timeout_ms, connect_timeout_ms;
    int64_t check_due_ms;
    enum http_outcome outcome;
    char *failure;

    char *origin; /* of a plain call: its URL up to the path */
    CURL *handle;
    struct curl_slist *headers;
    char *curl_message; /* CURL_ERROR_SIZE bytes, for as long as the handle */
};

/* call.c */
void http_call_note_movement(struct http_call *call);
/* Returns false, and has failed the call, if that is more than it may hold. */
bool http_call_take_body(struct http_call *call, struct str bytes);
/* The first outcome stands. `failure` is copied, and is NULL for HTTP_ANSWERED. */
void http_call_finish(struct http_call *call, enum http_outcome outcome, const char *failure);
/* Finishes it as broken, with the reader's fault. */
void http_call_refuse_response(struct http_call *call);
void http_deliver_news(struct http_client *client);

/* message.c: appends a line for each header but Host and Content-Length; false if one is bad. */
bool http_write_fields(struct buffer *out, const struct http_request *request);

/* curl.c */
bool http_curl_open(struct http_client *client);
void http_curl_close(struct http_client *client);
void http_curl_start(struct http_call *call, const struct http_request *request);
/* Connects to the call's origin, then calls http_plain_connected() or fails the call. */
void http_curl_connect(struct http_call *call);
/* Whether the call is waiting on a socket of libcurl's. */
bool http_curl_awaits(const struct http_call *call);
/* Has libcurl look at that socket. */
void http_curl_advance(struct http_call *call);
void http_curl_release(struct http_call *call);

/* plain.c */
bool http_plain_suits(const struct http_request *request);
void http_plain_start(struct http_call *call, const struct http_request *request);
/* Takes over `fd`. */
void http_plain_connected(struct http_call *call, int fd);
/* The callback of a channel's watch, with the channel as its context. */
void http_plain_on_ready(void *context, uint32_t epoll_events);

/* pool.c */
void http_pool_open(struct http_client *client);
void http_pool_close(struct http_client *client);
/* Takes over `fd`, and watches it for input. Returns NULL with errno set. */
struct http_channel *http_pool_add(struct http_client *client, const char *origin, int fd);
/* The idle channel to there that was used last, or NULL. */
struct http_channel *http_pool_take(struct http_client *client, const char *origin);
void http_pool_give_back(struct http_channel *channel);
/* Closes a channel, idle or not. */
void http_pool_drop(struct http_channel *channel);
