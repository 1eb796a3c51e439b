/*
 * An HTTP/1.1 server on one loop. This is the only module that includes h2o, which is why the
 * interface shows nothing of it. Everything here runs on the loop's thread.
 */
#pragma once

#include "common/base/loop.h"
#include "common/base/str.h"
#include "common/http/settings.h"
#include "common/http/tenant.h"

struct http_server;
/* One request and its response. */
struct http_exchange;

/*
 * Gets each request, with its body read whole, and answers it at once or later. The exchange and
 * everything read from it stay valid until the response is ended or the client is reported gone.
 */
typedef void http_handler(void *context, struct http_exchange *exchange);

/*
 * Serves `listen_fd`, which stays the caller's and which servers on several threads may share.
 * The server itself refuses, with errors as in reply.h: requests without an API key (if any is
 * set; /livez, /readyz, /health and /metrics are always open, and GET / needs no key), requests
 * past the limits on size and memory, and requests other than those open ones on connections past
 * the limit. It also answers CORS preflights, and speaks TLS if the settings have a certificate.
 */
struct http_server *http_server_create(struct loop *loop, const struct http_settings *settings,
                                       int listen_fd, http_handler *handler, void *context,
                                       struct error *error);
/* Runs the server and its loop until http_server_stop(). */
void http_server_run(struct http_server *server);
/* From now on, closes each connection after its response, so that clients move elsewhere. */
void http_server_drain(struct http_server *server);
/* Stops accepting. http_server_run() returns once ended responses are sent, or after 2 s. */
void http_server_stop(struct http_server *server);
/* Reports every unanswered exchange's client as gone. Does not destroy the loop. */
void http_server_destroy(struct http_server *server);

struct str http_method(const struct http_exchange *exchange);
/* Decoded, without the query. */
struct str http_path(const struct http_exchange *exchange);
/* The path and the query, as the client sent them. */
struct str http_target(const struct http_exchange *exchange);
/* `name` in lower case. The result's data is NULL if there is no such header. */
struct str http_header(const struct http_exchange *exchange, const char *name);
struct str http_body(const struct http_exchange *exchange);
/* That of the request's key. It is zeroed on a server without keys, and for what needs no key. */
struct tenant http_tenant(const struct http_exchange *exchange);
/*
 * The client's x-request-id, if that is 1 to 128 letters, digits and characters of "-_.:/+=@";
 * otherwise a new one. The response carries it as its x-request-id, and in Anthropic's API as
 * its request-id too.
 */
struct str http_request_id(const struct http_exchange *exchange);
/* The traceparent header if it is valid by W3C Trace Context; otherwise empty. */
struct str http_traceparent(const struct http_exchange *exchange);

/*
 * Adds a field to the request's line in the access log, or replaces its value; does nothing if that
 * log is off. Call it before the exchange ends, or from `gone`. `key` is a literal of lower-case
 * letters and underscores. Copies the value's first 256 bytes. Keeps 8 fields at most.
 */
void http_log_note(struct http_exchange *exchange, const char *key, struct str value);

/*
 * A handler that returns with its response not ended must have called this. `gone` runs once if
 * the client leaves, even while nothing is being sent, or stops reading: 1 MiB has been waiting
 * for 2 s, or 64 MiB is. The exchange is then over. `gone` never runs after the response is ended,
 * nor from inside any call in this header but http_server_run() and http_server_destroy().
 */
void http_on_gone(struct http_exchange *exchange, void (*gone)(void *context), void *context);

/*
 * Before the response starts. `name` in lower case; one that is already set keeps its first value.
 * Copies both; control characters in the value are replaced.
 */
void http_add_header(struct http_exchange *exchange, const char *name, struct str value);
/* A whole response, which ends the exchange. Copies the body. */
void http_respond(struct http_exchange *exchange, int status, const char *content_type,
                  struct str body);

/*
 * A streamed 200, marked so that proxies neither cache nor buffer it. Writes are copied and never
 * block. All that one turn of the loop writes goes out together, at the end of that turn.
 */
void http_stream_start(struct http_exchange *exchange, const char *content_type);
void http_stream_write(struct http_exchange *exchange, struct str bytes);
/* Ends the exchange. What was written is still sent. */
void http_stream_end(struct http_exchange *exchange);
/* The same, after last bytes. As with a whole response, their size never gets the client cut. */
void http_stream_end_with(struct http_exchange *exchange, struct str bytes);
/*
 * Ends the exchange so that the client sees a failure: what was written is still sent, and then the
 * connection closes with no final chunk. `gone` does not run.
 */
void http_stream_abort(struct http_exchange *exchange);
