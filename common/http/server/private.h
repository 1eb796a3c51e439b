/*
 * What the server's files share. A request passes through them in this order:
 *
 *   accept.c      takes connections, caps them and spreads them over the threads
 *   connection.c  gives each to h2o, and keeps its deadlines
 *   handshake.c   if it has TLS, with the certificate of tls.c
 *   framing.c     keeps from h2o what a proxy in front might read in another way
 *   intake.c      bounds the memory of the requests that are arriving
 *   request.c     gives it an id, and reads its parts
 *   cors.c        lets the allowed web pages read the response
 *   refusal.c     answers the requests that no handler should see
 *   exchange.c    runs the handler and sends its response
 *   access_log.c  writes its line
 *
 * server.c sets h2o up and runs its loop.
 */
#pragma once

#include <h2o.h>
#include <h2o/http1.h>
#include <stdatomic.h>

#include "common/base/buffer.h"
#include "common/base/list.h"
#include "common/base/random.h"
#include "common/http/reader.h"
#include "common/http/server.h"

struct http_acceptor {
    int listen_fd;
    ino_t listen_inode; /* tells which servers share a socket */
    struct loop_watch listen_watch;
    struct loop_timer pause;
    int spare_fd; /* given up for a moment when the process has no other descriptor */
    int64_t next_warning_ms;

    size_t limit;    /* of admitted connections, in the whole process */
    size_t headroom; /* of excess ones, likewise */
    bool is_limited_by_files;

    struct list peer_node;
    atomic_size_t load; /* admitted connections here, or on their way */
    int inbox[2];       /* a pipe of descriptors that other threads accepted for this one */
    struct loop_watch inbox_watch;
};

struct http_server {
    struct loop *loop;
    http_handler *handler;
    void *context;
    struct option_list api_keys;
    struct tenant *tenants; /* of each key */
    size_t max_body_bytes;
    char *large_body_path;
    size_t large_body_extra_bytes;
    size_t max_buffered_bytes;
    int64_t client_timeout_ms;
    struct option_list allowed_origins;
    bool has_tls;
    int64_t next_tls_warning_ms;
    bool logs_access;
    struct random ids;

    h2o_globalconf_t config;
    h2o_evloop_t *evloop;
    h2o_context_t h2o;
    h2o_socket_t *loop_socket; /* `loop`, as h2o watches it */
    h2o_timeout_t end_of_turn;

    struct http_acceptor acceptor;
    struct list connections;
    struct list excess;  /* the connections past the limit that still wait, oldest first */
    struct list intake;  /* the connections for http_intake_review() */
    size_t unsent_count; /* responses that are ended but not yet written */
    bool draining;
    int64_t stop_by_ms; /* 0 until http_server_stop() */
};

/* What a request lacks if its exchange began before it was whole, only to be refused. */
enum http_missing {
    MISSING_NOTHING,
    MISSING_HEAD,
    MISSING_BODY,
};

struct http_connection {
    struct http_server *server;
    struct list node;
    struct list excess_node;
    h2o_socket_t *socket;           /* NULL once h2o has closed it */
    struct http_exchange *exchange; /* NULL between requests */
    bool admitted;                  /* counted within the limit; if not, it is an excess one */
    bool cut;
    struct loop_timer deadline; /* for the next request to arrive whole, or for lingering */
    bool is_arriving; /* part of that request is here, and the deadline counts from then */
    int linger_fd;    /* or -1 */
    struct loop_watch linger_watch;

    SSL_CTX *tls;   /* or NULL */
    bool tls_ended; /* by the client */

    struct list intake_node;
    h2o_socket_cb h2o_on_input;
    size_t held_bytes; /* its part of --max-buffered-bodies */
    enum http_missing missing;

    struct http_reader framing; /* it runs ahead of h2o, through pipelined requests too */
    bool is_at_fault;           /* h2o has reached the request that `framing` refused */
};

enum http_backlog {
    BACKLOG_SMALL,
    BACKLOG_LARGE, /* its deadline runs */
    BACKLOG_OVERFLOWED,
};

/* Lives in the request's pool, which h2o clears after the last send or when the socket fails. */
struct http_exchange {
    h2o_req_t *request;
    struct http_connection *connection;
    h2o_generator_t generator;
    void (*gone)(void *context);
    void *gone_context;
    struct loop_watch hang_up;
    struct loop_timer backlog_deadline;

    bool started; /* the status and the headers are fixed */
    bool ended;   /* the handler has no more to do with it */
    bool aborted; /* it ended, but must not look whole */
    bool chunked;
    bool head_sent;
    bool sending; /* h2o holds `in_flight` */
    enum http_backlog backlog;
    struct buffer waiting, in_flight;
    h2o_timeout_entry_t flush;

    struct str id;
    struct tenant tenant;
    size_t body_bytes_sent;
    struct http_access_record *record; /* NULL unless the request will be logged */
};

/* accept.c */

bool http_accept_start(struct http_server *server, int listen_fd, size_t max_connections,
                       struct error *error);
/* May be called again, and after a failed start. */
void http_accept_stop(struct http_server *server);
/* Admits an excess connection if the process has room by now. */
bool http_accept_admit(struct http_connection *connection);
/* Gives back what a closed connection counted for. */
void http_accept_release(struct http_server *server, bool admitted);
/* Keeps a kind of warning to one in a while. */
bool http_may_warn(int64_t *next_warning_ms);

/* connection.c */

/* Takes ownership of `fd`, which is already counted. */
void http_connection_open(struct http_server *server, int fd, bool admitted);
/* Has h2o read requests from it. */
void http_connection_serve(struct http_connection *connection);
int64_t http_connection_patience_ms(const struct http_connection *connection);
/* A request that begins late in the idle time gets a whole period to arrive. */
void http_connection_note_arrival(struct http_connection *connection);
struct http_connection *http_connection_of(h2o_req_t *request);
/* Marks the start of an exchange, or with NULL its end. */
void http_connection_set_exchange(struct http_connection *connection,
                                  struct http_exchange *exchange);
/* Reports its client as gone, if a handler waits. h2o closes it in this turn or the next. */
void http_connection_cut(struct http_connection *connection);
void http_connection_reset_when_closed(const struct http_connection *connection);
/* After the response, discards what the client still sends instead of resetting it. */
void http_connection_linger(struct http_connection *connection);

/* handshake.c */

void http_handshake_start(struct http_connection *connection);
void http_handshake_observe(const SSL *session, int event, int value);

/* framing.c */

/* Checks the last `count` bytes of the input, before h2o sees them, and drops those from a fault
 * on. */
void http_framing_check(struct http_connection *connection, size_t count);

/* intake.c */

/* Has the end of this turn look at a connection that waits for a request. */
void http_intake_watch(struct http_connection *connection);
void http_intake_review(struct http_server *server);
/* Counts what the connection has read so far. False if the process has no room for it. */
bool http_intake_hold(struct http_connection *connection);
void http_intake_release(struct http_connection *connection);

/* request.c */

/* Chooses the request's id, and puts it in the response. */
void http_request_identify(struct http_exchange *exchange);
/* Whether it asks for a probe or for /metrics. */
bool http_request_is_probe(const struct http_exchange *exchange);

/* cors.c */

void http_cors_permit(struct http_exchange *exchange);
/* Returns whether the request was one. */
bool http_cors_answer_preflight(struct http_exchange *exchange);

/* refusal.c */

/* The tenant of the request's key, or NULL if it lacks a key that it needs. The head is enough. */
const struct tenant *http_find_tenant(const struct http_server *server, const h2o_req_t *request);
/* Returns whether it has answered the request. */
bool http_refuse(struct http_connection *connection, struct http_exchange *exchange);
/* Gives the errors that h2o sends by itself the shape of ours. */
void http_refusal_register(h2o_hostconf_t *host);

/* exchange.c */

void http_exchange_begin(h2o_req_t *request);
/* For a connection that is cut: drops what is unsent, and reports the client as gone. */
void http_exchange_abandon(struct http_exchange *exchange);

/* access_log.c */

void http_access_begin(struct http_exchange *exchange);
/* The client will not get the whole response. The first cause is the one that is logged. */
void http_access_fail(struct http_exchange *exchange, const char *cause);
void http_access_end(struct http_exchange *exchange);
