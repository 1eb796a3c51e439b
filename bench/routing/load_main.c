/*
 * Loads a port on loopback, checks every byte of every answer, and prints one line of JSON.
 *
 * Clients join a few at a time. Once each has had some answer, a window of --duration opens. The
 * figures are those of the window, and include the CPU time and memory of the process under test.
 */
#include <arpa/inet.h>
#include <errno.h>
#include <inttypes.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <time.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/json.h"
#include "common/base/loop.h"
#include "common/base/memory.h"
#include "common/base/process.h"
#include "common/base/random.h"
#include "common/http/reader.h"
#include "common/options/options.h"
#include "script.h"

#define MAX_JOINING 64
#define JOIN_TIMEOUT_MS 60000
#define TURN_MS 10
#define FIELD(name) .offset = offsetof(struct settings, name)

struct settings {
    int64_t port, pid, client_count, body_bytes, token_count, interval_ms, duration_ms;
    bool streamed, once;
};

/* clang-format off */
static const struct option_spec specs[] = {
    {"port", {0}, OPTION_INTEGER, FIELD(port), "8000", 1, UINT16_MAX, .help = "On 127.0.0.1"},
    {"pid", {0}, OPTION_INTEGER, FIELD(pid), NULL, 1, INT32_MAX, .help = "The process to measure"},
    {"clients", {0}, OPTION_INTEGER, FIELD(client_count), "1", 1, 100000,
     .help = "Connections, each with one request at a time"},
    {"body-size", {0}, OPTION_SIZE, FIELD(body_bytes), "200", SCRIPT_MIN_BODY_BYTES, 1e7,
     .help = "Of a request"},
    {"tokens", {0}, OPTION_INTEGER, FIELD(token_count), "1", 1, 1e6, .help = "In an answer"},
    {"interval", {0}, OPTION_DURATION, FIELD(interval_ms), "0", 0, 60000, .help = "Between tokens"},
    {"duration", {0}, OPTION_DURATION, FIELD(duration_ms), "1s", 1, 3600000,
     .help = "Of the window"},
    {"stream", {0}, OPTION_SWITCH, FIELD(streamed), .help = "Ask for events"},
    {"once", {0}, OPTION_SWITCH, FIELD(once),
     .help = "One request for each client, with the window open from the start until all end"},
    {0},
};
/* clang-format on */

struct load {
    struct settings settings;
    struct loop *loop;
    struct client *clients;
    size_t started_count, joined_count, stopped_count;
    uint64_t next_number;
    struct buffer expected; /* scratch */

    uint64_t whole_count, event_count, failed_count;
    char first_failure[200];
    int64_t longest_wait_ns; /* for any event, or for a failure */
    int64_t *delays_ns;      /* from each request to its first event, or its whole answer */
    size_t delay_count, delay_capacity;
};

struct client {
    struct load *load;
    int fd;
    struct loop_watch watch;
    bool joined, stopped, blocked;
    struct buffer request, body;
    size_t sent_bytes;
    struct script script;
    struct http_reader reader;
    uint32_t position; /* of the next event; the last, which is no token, is at token_count */
    int64_t heard_ns;
};

static void note_wait(struct client *client)
{
    struct load *load = client->load;
    int64_t now_ns = clock_now_ns();
    load->longest_wait_ns = MAX_OF(load->longest_wait_ns, now_ns - client->heard_ns);
    client->heard_ns = now_ns;
}

static void join(struct client *client)
{
    client->load->joined_count += !client->joined;
    client->joined = true;
}

static void disconnect(struct client *client)
{
    if (client->fd < 0)
        return;
    /* With a reset, thousands of ports do not linger into the next measurement. */
    struct linger reset = {.l_onoff = 1};
    setsockopt(client->fd, SOL_SOCKET, SO_LINGER, &reset, sizeof(reset));
    loop_watch_stop(client->load->loop, &client->watch);
    close(client->fd);
    client->fd = -1;
}

static void stop(struct client *client)
{
    note_wait(client);
    join(client);
    disconnect(client);
    client->stopped = true;
    client->load->stopped_count++;
}

static bool fail(struct client *client, const char *cause, struct str detail)
{
    struct load *load = client->load;
    if (load->failed_count++ == 0)
        snprintf(load->first_failure, sizeof(load->first_failure), "%s: %.*s", cause,
                 STR_ARG(detail));
    stop(client);
    return false;
}

static bool connect_client(struct client *client)
{
    struct sockaddr_in address = {.sin_family = AF_INET,
                                  .sin_port = htons((uint16_t)client->load->settings.port),
                                  .sin_addr = {htonl(INADDR_LOOPBACK)}};
    int on = 1;
    client->blocked = false;
    client->fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
    if (client->fd < 0 || setsockopt(client->fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)) != 0 ||
        (connect(client->fd, &address, sizeof(address)) != 0 && errno != EINPROGRESS) ||
        !loop_watch_start(client->load->loop, &client->watch, client->fd, EPOLLIN))
        return fail(client, "cannot connect", str_from(strerror(errno)));
    return true;
}

static void send_more(struct client *client)
{
    struct str rest = str_skip(buffer_str(&client->request), client->sent_bytes);
    ssize_t count = send(client->fd, rest.data, rest.length, 0);
    if (count < 0 && errno != EAGAIN) {
        fail(client, "cannot send", str_from(strerror(errno)));
        return;
    }
    client->sent_bytes += (size_t)MAX_OF(count, 0);
    bool blocked = client->sent_bytes < client->request.length;
    if (blocked != client->blocked)
        loop_watch_start(client->load->loop, &client->watch, client->fd,
                         blocked ? EPOLLIN | EPOLLOUT : EPOLLIN);
    client->blocked = blocked;
}

static void ask(struct client *client)
{
    const struct settings *settings = &client->load->settings;
    client->script = (struct script){.token_count = (uint32_t)settings->token_count,
                                     .interval_ms = (uint32_t)settings->interval_ms,
                                     .streamed = settings->streamed};
    buffer_truncate(&client->request, 0);
    buffer_format(&client->request,
                  "POST /v1/chat/completions HTTP/1.1\r\nHost: 127.0.0.1\r\n"
                  "Content-Type: application/json\r\nContent-Length: %" PRId64 "\r\n\r\n",
                  settings->body_bytes);
    script_write_request(&client->request, &client->script, client->load->next_number++,
                         (size_t)settings->body_bytes);
    buffer_truncate(&client->body, 0);
    client->reader = (struct http_reader){0};
    client->sent_bytes = client->position = 0;
    client->heard_ns = clock_now_ns();
    if (client->fd >= 0 || connect_client(client))
        send_more(client);
}

static void note_first_answer(struct client *client)
{
    struct load *load = client->load;
    load->delays_ns = memory_grow(load->delays_ns, &load->delay_capacity, load->delay_count + 1,
                                  sizeof(*load->delays_ns));
    load->delays_ns[load->delay_count++] = clock_now_ns() - client->heard_ns;
    join(client);
}

static bool take_event(struct client *client, struct str event)
{
    struct buffer *expected = &client->load->expected;
    buffer_truncate(expected, 0);
    if (client->position == 0) {
        script_write_opening(expected, &client->script);
        if (str_equal(event, buffer_str(expected)))
            return true;
        buffer_truncate(expected, 0);
    }
    if (client->position < client->script.token_count)
        script_write_event(expected, &client->script, client->position);
    else if (client->position == client->script.token_count)
        buffer_append(expected, SCRIPT_LAST_EVENT);
    if (!str_equal(event, buffer_str(expected)))
        return fail(client, "an unexpected event", event);
    if (client->position++ == 0)
        note_first_answer(client);
    note_wait(client);
    client->load->event_count++;
    return true;
}

static bool take_events(struct client *client)
{
    struct buffer *body = &client->body;
    struct str rest = buffer_str(body);
    for (size_t length; (length = str_find(rest, STR("\n\n"))) != STR_NOT_FOUND;) {
        bool is_comment = rest.data[0] == ':';
        if (!is_comment && !take_event(client, str_take(rest, length + 2)))
            return false;
        rest = str_skip(rest, length + 2);
    }
    buffer_consume(body, body->length - rest.length);
    return true;
}

static bool check_whole(struct client *client)
{
    struct str body = buffer_str(&client->body);
    if (client->reader.status != 200)
        return fail(client, "an error status", body);
    if (client->script.streamed)
        return (client->position > client->script.token_count && body.length == 0) ||
               fail(client, "a stream ended early", body);
    struct buffer *expected = &client->load->expected;
    buffer_truncate(expected, 0);
    script_write_answer(expected, &client->script);
    if (!str_equal(body, buffer_str(expected)))
        return fail(client, "an unexpected answer", body);
    note_first_answer(client);
    return true;
}

static void receive(struct client *client)
{
    char bytes[16 * KIB];
    ssize_t count = recv(client->fd, bytes, sizeof(bytes), 0);
    if (count <= 0) {
        if (count == 0 || errno != EAGAIN)
            fail(client, "cut off", count == 0 ? STR("closed") : str_from(strerror(errno)));
        return;
    }
    struct http_reader *response = &client->reader;
    struct str input = {bytes, (size_t)count};
    for (struct str piece; (piece = http_reader_take(response, &input)).length > 0;)
        buffer_append(&client->body, piece);
    if (response->stage == HTTP_MALFORMED || input.length > 0) {
        fail(client, response->fault ? response->fault : "bytes follow the response", input);
        return;
    }
    if (client->script.streamed && response->status == 200 && !take_events(client))
        return;
    if (response->stage != HTTP_WHOLE || !check_whole(client))
        return;
    client->load->whole_count++;
    if (response->closes)
        disconnect(client);
    if (client->load->settings.once)
        stop(client);
    else
        ask(client);
}

static void on_ready(void *context, uint32_t epoll_events)
{
    struct client *client = context;
    if (epoll_events == EPOLLOUT)
        send_more(client);
    else
        receive(client);
}

static void start_clients(struct load *load)
{
    const struct settings *settings = &load->settings;
    /* A paced stream's first token may be a whole interval away. */
    size_t max_joining = MAX_JOINING + 2 * (size_t)settings->interval_ms;
    while (load->started_count < (size_t)settings->client_count &&
           (settings->once || load->started_count - load->joined_count < max_joining)) {
        struct client *client = &load->clients[load->started_count++];
        *client =
            (struct client){.load = load, .fd = -1, .watch = {.run = on_ready, .context = client}};
        ask(client);
    }
}

/* Of all its threads, in the kernel and out; 0 without --pid. */
static int64_t cpu_time_ns(const struct settings *settings)
{
    clockid_t clock;
    struct timespec time;
    if (!settings->pid || clock_getcpuclockid((pid_t)settings->pid, &clock) != 0 ||
        clock_gettime(clock, &time) != 0)
        return 0;
    return time.tv_sec * NS_PER_S + time.tv_nsec;
}

static int64_t resident_bytes(const struct settings *settings)
{
    char text[128], *resident = NULL;
    snprintf(text, sizeof(text), "/proc/%" PRId64 "/statm", settings->pid);
    FILE *file = fopen(text, "r");
    if (!file)
        return 0;
    if (fgets(text, sizeof(text), file))
        resident = strchr(text, ' ');
    fclose(file);
    return resident ? strtoll(resident, NULL, 10) * getpagesize() : 0;
}

static int compare_delays(const void *a, const void *b)
{
    int64_t left = *(const int64_t *)a, right = *(const int64_t *)b;
    return (left > right) - (left < right);
}

static int64_t percentile_ns(const struct load *load, size_t percent)
{
    return load->delay_count ? load->delays_ns[load->delay_count * percent / 100] : 0;
}

static void report(struct load *load, int64_t window_ns, int64_t cpu_ns, int64_t memory_bytes)
{
    if (load->delay_count > 0)
        qsort(load->delays_ns, load->delay_count, sizeof(*load->delays_ns), compare_delays);
    struct buffer failure = {0};
    json_write_string(&failure, str_from(load->first_failure));
    printf("{\"window_ns\":%" PRId64 ",\"cpu_ns\":%" PRId64 ",\"memory_bytes\":%" PRId64
           ",\"whole\":%" PRIu64 ",\"events\":%" PRIu64 ",\"failed\":%" PRIu64
           ",\"first_failure\":%s,\"p50_ns\":%" PRId64 ",\"p99_ns\":%" PRId64
           ",\"longest_wait_ns\":%" PRId64 "}\n",
           window_ns, cpu_ns, memory_bytes, load->whole_count, load->event_count,
           load->failed_count, failure.data, percentile_ns(load, 50), percentile_ns(load, 99),
           load->longest_wait_ns);
    buffer_free(&failure);
}

static bool run(struct load *load, struct error *error)
{
    const struct settings *settings = &load->settings;
    size_t count = (size_t)settings->client_count;
    if (!(load->loop = loop_create(error)))
        return false;
    load->clients = memory_alloc(count, sizeof(*load->clients));
    load->next_number = random_entropy();
    int64_t deadline_ms = clock_now_ms() + JOIN_TIMEOUT_MS;
    for (start_clients(load); !settings->once && load->joined_count < count; start_clients(load)) {
        if (clock_now_ms() > deadline_ms)
            return error_set(error, "only %zu of %zu clients had any answer within %d s",
                             load->joined_count, count, JOIN_TIMEOUT_MS / 1000);
        loop_turn(load->loop, TURN_MS);
    }

    load->whole_count = load->event_count = load->delay_count = 0;
    int64_t start_ns = clock_now_ns(), start_cpu_ns = cpu_time_ns(settings), window_ns = 0;
    /* An empty window measures nothing, so a slow machine gets a longer one. */
    for (int64_t limit_ms = settings->duration_ms; load->stopped_count < count;) {
        loop_turn(load->loop, TURN_MS);
        window_ns = clock_now_ns() - start_ns;
        bool is_empty = !settings->once && load->whole_count + load->event_count == 0;
        if (window_ns > (limit_ms + (is_empty ? JOIN_TIMEOUT_MS : 0)) * NS_PER_MS)
            break;
    }
    int64_t cpu_ns = cpu_time_ns(settings) - start_cpu_ns, memory_bytes = resident_bytes(settings);
    for (size_t i = 0; i < count; i++)
        if (!load->clients[i].stopped)
            stop(&load->clients[i]);
    report(load, window_ns, cpu_ns, memory_bytes);
    return true;
}

int main(int argument_count, char **arguments)
{
    static struct load load;
    const struct option_group group = {"Load", specs, &load.settings};
    const struct option_command command = {"load --port PORT [options]",
                                           "Loads a proxy in front of mock workers.", &group, 1};
    process_prepare();
    struct error error;
    struct buffer problems = {0};
    enum options_outcome outcome =
        options_parse(&command, argument_count - 1, arguments + 1, &problems);
    if (outcome == OPTIONS_HELPED || (outcome == OPTIONS_OK && run(&load, &error)))
        return 0;
    fprintf(stderr, "load: %s\n", problems.data ? problems.data : error.message);
    buffer_free(&problems);
    return 1;
}
