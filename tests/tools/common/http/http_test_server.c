/*
 * A server for tests/e2e/test_http_server.py. It takes the HTTP options and --threads, prints its
 * URL, and exits when POST /stop has stopped every thread.
 */
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/base/memory.h"
#include "common/base/thread.h"
#include "common/http/listen.h"
#include "common/http/reply.h"

#define MAX_THREADS 8
#define MAX_HOARDED_FDS 1024

struct runner {
    pthread_t thread;
    struct loop *loop;
    struct http_server *server;
    struct loop_task stop;
};

/* A response that comes later: `remaining` writes of `piece`, a millisecond apart. */
struct later {
    struct runner *runner;
    struct http_exchange *exchange;
    struct loop_timer timer;
    struct buffer piece;
    long remaining;
};

static struct runner runners[MAX_THREADS];
static int64_t thread_count;
static atomic_int open_count, gone_count;

static long number_in(const struct http_exchange *exchange, const char *header)
{
    char text[32];
    snprintf(text, sizeof(text), "%.*s", STR_ARG(http_header(exchange, header)));
    return strtol(text, NULL, 10);
}

static void later_free(struct later *later)
{
    loop_timer_stop(later->runner->loop, &later->timer);
    buffer_free(&later->piece);
    free(later);
    open_count--;
}

static void on_gone(void *context)
{
    gone_count++;
    later_free(context);
}

static void on_tick(void *context)
{
    struct later *later = context;
    if (later->remaining-- == 0) {
        struct buffer last = {0};
        size_t size = (size_t)number_in(later->exchange, "x-last-size");
        memset(buffer_extend(&last, size), '.', size);
        http_stream_end_with(later->exchange, buffer_str(&last));
        buffer_free(&last);
        later_free(later);
        return;
    }
    memset(later->piece.data, 'a' + (int)(later->remaining % 26), later->piece.length);
    http_stream_write(later->exchange, buffer_str(&later->piece));
    loop_timer_start(later->runner->loop, &later->timer, 1);
}

static struct later *later_create(struct runner *runner, struct http_exchange *exchange)
{
    struct later *later = memory_alloc(1, sizeof(*later));
    *later = (struct later){
        .runner = runner, .exchange = exchange, .timer = {.run = on_tick, .context = later}};
    http_on_gone(exchange, on_gone, later);
    open_count++;
    return later;
}

static void stream(void *context, struct http_exchange *exchange)
{
    struct later *later = later_create(context, exchange);
    later->remaining = number_in(exchange, "x-count");
    buffer_extend(&later->piece, (size_t)number_in(exchange, "x-size"));
    http_stream_start(exchange, "text/event-stream");
    loop_timer_start(later->runner->loop, &later->timer, 1);
}

static void burst(void *context, struct http_exchange *exchange)
{
    (void)context;
    http_stream_start(exchange, "text/plain");
    for (long i = number_in(exchange, "x-count"); i > 0; i--)
        http_stream_write(exchange, STR("ab"));
    http_stream_end(exchange);
}

static void abort_stream(void *context, struct http_exchange *exchange)
{
    (void)context;
    http_stream_start(exchange, "text/plain");
    http_stream_write(exchange, http_body(exchange));
    http_stream_abort(exchange);
}

static void hold(void *context, struct http_exchange *exchange)
{
    later_create(context, exchange);
    if (http_header(exchange, "x-head").data)
        http_stream_start(exchange, "text/event-stream");
}

static void echo(void *context, struct http_exchange *exchange)
{
    (void)context;
    http_add_header(exchange, "x-path", http_path(exchange));
    http_add_header(exchange, "x-target", http_target(exchange));
    http_add_header(exchange, "x-id", http_request_id(exchange));
    http_add_header(exchange, "x-traceparent", http_traceparent(exchange));
    if (http_header(exchange, "x-note").data) {
        http_log_note(exchange, "note", STR("replaced"));
        http_log_note(exchange, "note", http_header(exchange, "x-note"));
    }
    http_respond(exchange, 200, "application/octet-stream", http_body(exchange));
}

static void stats(void *context, struct http_exchange *exchange)
{
    char *body = memory_format("{\"open\":%d,\"gone\":%d,\"thread\":%td}", open_count, gone_count,
                               (struct runner *)context - runners);
    http_reply_json(exchange, 200, str_from(body));
    free(body);
}

/* Takes every descriptor that is left, or gives them all back. For one thread only. */
static void hoard(void *context, struct http_exchange *exchange)
{
    static int fds[MAX_HOARDED_FDS], count;
    if (count == 0) {
        while (count < MAX_HOARDED_FDS && (fds[count] = dup(STDOUT_FILENO)) >= 0)
            count++;
    } else {
        while (count > 0)
            close(fds[--count]);
    }
    stats(context, exchange);
}

static void drain(void *context, struct http_exchange *exchange)
{
    http_server_drain(((struct runner *)context)->server);
    stats(context, exchange);
}

static void stop(void *context, struct http_exchange *exchange)
{
    for (int i = 0; i < thread_count; i++)
        loop_post(runners[i].loop, &runners[i].stop);
    echo(context, exchange);
}

static void handle(void *context, struct http_exchange *exchange)
{
    static const struct http_route routes[] = {
        {"GET", "/livez", stats},   {"GET", "/readyz", stats},        {"GET", "/health", stats},
        {"GET", "/metrics", stats}, {"GET", "/stats", stats},         {"POST", "/echo*", echo},
        {"POST", "/large", echo},   {"GET", "/stream", stream},       {"GET", "/burst", burst},
        {"GET", "/hold", hold},     {"POST", "/hoard", hoard},        {"POST", "/drain", drain},
        {"POST", "/stop", stop},    {"POST", "/abort", abort_stream},
    };
    http_route(routes, COUNT_OF(routes), context, exchange);
}

static void on_stop(void *context)
{
    http_server_stop(((struct runner *)context)->server);
}

static void *run(void *context)
{
    struct runner *runner = context;
    http_server_run(runner->server);
    http_server_destroy(runner->server);
    return NULL;
}

static bool serve(struct http_settings *settings, struct error *error)
{
    settings->large_body_path = "/large";
    settings->large_body_extra_bytes = 1000;
    int fd = http_listen(settings->host, (uint16_t)settings->port, error);
    if (fd < 0)
        return false;
    for (struct runner *runner = runners; runner < runners + thread_count; runner++) {
        runner->stop = (struct loop_task){.run = on_stop, .context = runner};
        runner->loop = loop_create(error);
        if (runner->loop)
            runner->server = http_server_create(runner->loop, settings, fd, handle, runner, error);
        if (!runner->server || !thread_start(&runner->thread, "http", run, runner, error))
            return false;
    }
    char *url = http_listen_url(fd);
    printf("%s\n", url);
    fflush(stdout);
    free(url);

    for (int i = 0; i < thread_count; i++)
        pthread_join(runners[i].thread, NULL);
    for (int i = 0; i < thread_count; i++)
        loop_destroy(runners[i].loop);
    close(fd);
    return open_count == 0 || error_set(error, "%d exchanges were left open", open_count);
}

int main(int argument_count, char **arguments)
{
    static const struct option_spec own_specs[] = {
        {.name = "threads",
         .kind = OPTION_INTEGER,
         .fallback = "1",
         .minimum = 1,
         .maximum = MAX_THREADS},
        {0},
    };
    struct http_settings settings = {0};
    const struct option_group groups[] = {{"HTTP", http_settings_specs, &settings},
                                          {"Test", own_specs, &thread_count}};
    struct option_command command = {"http_test_server [options]", "A server for tests.", groups,
                                     COUNT_OF(groups)};
    struct error error = {0};
    struct buffer problems = {0};
    enum options_outcome outcome =
        options_parse(&command, argument_count - 1, arguments + 1, &problems);
    bool ok = outcome == OPTIONS_HELPED ||
              (outcome == OPTIONS_OK && http_settings_finish(&settings, &error) &&
               serve(&settings, &error));
    if (!ok)
        fprintf(stderr, "%s\n", problems.data ? problems.data : error.message);
    buffer_free(&problems);
    options_free(&command);
    return ok ? 0 : 1;
}
