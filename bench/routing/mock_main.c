/*
 * A worker that follows the script in each prompt and computes nothing. It is either a Lockstep
 * worker or, with --plain, a stand-in for vLLM, with its metrics and token ids. After SIGUSR1 it is
 * wedged: it answers probes and takes requests, but makes no more tokens.
 */
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/base/clock.h"
#include "common/base/memory.h"
#include "common/base/process.h"
#include "common/http/reply.h"
#include "common/wire/wire.h"
#include "script.h"
#include "vllm_ids.h"

#define FINGERPRINT UINT64_C(0xF1)

struct mock {
    struct http_settings http;
    bool plain;
    struct loop *loop;
    struct buffer text, frame; /* scratch */
    uint64_t running_count, token_count;
    uint64_t asked_for_ids_count, continued_token_count; /* of scripted requests */
};

struct generation {
    struct mock *mock;
    struct http_exchange *exchange;
    struct script script;
    uint32_t position;
    bool sends_ids;
    int64_t due_ms; /* of the next token */
    struct loop_timer timer;
};

static volatile sig_atomic_t wedged;

static void on_wedge_signal(int number)
{
    (void)number;
    wedged = true;
}

static void send_frame(struct generation *generation, struct wire_frame frame)
{
    struct buffer *out = &generation->mock->frame;
    buffer_truncate(out, 0);
    wire_frame_write(out, &frame);
    http_stream_write(generation->exchange, buffer_str(out));
}

static void send_token(struct generation *generation)
{
    struct mock *mock = generation->mock;
    int32_t token = (int32_t)generation->position;
    buffer_truncate(&mock->text, 0);
    if (generation->script.streamed)
        script_write_event(&mock->text, &generation->script, generation->position);
    if (generation->sends_ids)
        vllm_ids_add_token(&mock->text, generation->position);
    if (!mock->plain)
        send_frame(generation, (struct wire_frame){.kind = WIRE_DATA,
                                                   .tokens = &token,
                                                   .token_count = 1,
                                                   .bytes = buffer_str(&mock->text)});
    else if (generation->script.streamed)
        http_stream_write(generation->exchange, buffer_str(&mock->text));
    generation->position++;
    mock->token_count++;
}

static void release(void *context)
{
    struct generation *generation = context;
    loop_timer_stop(generation->mock->loop, &generation->timer);
    generation->mock->running_count--;
    free(generation);
}

static void finish(struct generation *generation)
{
    struct mock *mock = generation->mock;
    struct str last = SCRIPT_LAST_EVENT;
    if (!generation->script.streamed) {
        buffer_truncate(&mock->text, 0);
        script_write_answer(&mock->text, &generation->script);
        last = buffer_str(&mock->text);
    }
    if (!mock->plain)
        send_frame(generation, (struct wire_frame){.kind = WIRE_END, .bytes = last});
    else if (generation->script.streamed)
        http_stream_write(generation->exchange, last);
    else
        http_reply_json(generation->exchange, 200, last);
    if (!mock->plain || generation->script.streamed)
        http_stream_end(generation->exchange);
    release(generation);
}

/* Each stream has its own phase, so that how a proxy admitted them does not bunch their tokens. */
static void schedule_token(struct generation *generation, int64_t now_ms)
{
    const struct script *script = &generation->script;
    int64_t phase_ms = (int64_t)((script->hash / 2 + (uint64_t)now_ms) % script->interval_ms);
    generation->due_ms = now_ms + script->interval_ms - phase_ms;
}

static void sleep_until_due(struct generation *generation, int64_t now_ms)
{
    int64_t delay_ms = generation->due_ms - now_ms;
    if (!generation->mock->plain)
        delay_ms = MIN_OF(delay_ms, WIRE_HEARTBEAT_MS);
    loop_timer_start(generation->mock->loop, &generation->timer, delay_ms);
}

static void on_timer(void *context)
{
    struct generation *generation = context;
    int64_t now_ms = clock_now_ms();
    if (wedged)
        return;
    if (now_ms < generation->due_ms) {
        send_frame(generation, (struct wire_frame){.kind = WIRE_HEARTBEAT});
    } else {
        send_token(generation);
        schedule_token(generation, now_ms);
    }
    if (generation->position < generation->script.token_count)
        sleep_until_due(generation, now_ms);
    else
        finish(generation);
}

static void open_plain_stream(struct generation *generation)
{
    struct buffer *text = &generation->mock->text;
    buffer_truncate(text, 0);
    script_write_opening(text, &generation->script);
    if (generation->sends_ids)
        vllm_ids_add_prompt(text, http_body(generation->exchange), &generation->script);
    http_stream_start(generation->exchange, "text/event-stream");
    http_stream_write(generation->exchange, buffer_str(text));
}

static void generate(struct mock *mock, struct http_exchange *exchange, struct script asked,
                     uint32_t position, bool sends_ids)
{
    struct generation *generation = memory_alloc(1, sizeof(*generation));
    *generation = (struct generation){
        .mock = mock,
        .exchange = exchange,
        .script = asked,
        .position = position,
        .sends_ids = sends_ids && asked.streamed,
        .timer = {.run = on_timer, .context = generation},
    };
    const struct script *script = &generation->script;
    mock->running_count++;
    http_on_gone(exchange, release, generation);
    if (!mock->plain) {
        uint64_t fingerprint = FINGERPRINT;
        http_stream_start(exchange, WIRE_CONTENT_TYPE);
        send_frame(generation,
                   (struct wire_frame){.kind = WIRE_ACCEPT,
                                       .flags = script->streamed ? WIRE_STREAMED : 0,
                                       .bytes = {(const char *)&fingerprint, sizeof(fingerprint)}});
    } else if (script->streamed) {
        open_plain_stream(generation);
    }

    if (wedged)
        return;
    if (script->interval_ms > 0 && position < script->token_count) {
        int64_t now_ms = clock_now_ms();
        schedule_token(generation, now_ms);
        sleep_until_due(generation, now_ms);
        return;
    }
    while (generation->position < script->token_count)
        send_token(generation);
    finish(generation);
}

static void serve_request(void *context, struct http_exchange *exchange)
{
    struct mock *mock = context;
    struct script script = script_read_request(http_body(exchange));
    struct vllm_ids ids;
    if (!vllm_ids_read_request(&ids, http_body(exchange), &script)) {
        http_reply_json(exchange, 400, STR("{\"error\":{\"message\":\"wrong token ids\"}}"));
        return;
    }
    mock->asked_for_ids_count += ids.are_wanted && script.prompt_bytes > 0;
    mock->continued_token_count += ids.position;
    generate(mock, exchange, script, ids.position, ids.are_wanted);
}

static void serve_text(void *context, struct http_exchange *exchange)
{
    struct mock *mock = context;
    buffer_truncate(&mock->text, 0);
    vllm_ids_write_text(&mock->text, http_body(exchange));
    http_reply_json(exchange, 200, buffer_str(&mock->text));
}

static void serve_envelope(void *context, struct http_exchange *exchange)
{
    struct wire_envelope envelope;
    struct http_problem problem = {.status = 400};
    if (!wire_envelope_read(http_body(exchange), &envelope, &problem.error)) {
        http_reply_problem(exchange, &problem);
        return;
    }
    generate(context, exchange, script_read_request(envelope.body), (uint32_t)envelope.token_count,
             false);
    wire_envelope_free(&envelope);
}

static void serve_health(void *context, struct http_exchange *exchange)
{
    (void)context;
    http_reply_json(exchange, 200, STR("{}"));
}

static void serve_models(void *context, struct http_exchange *exchange)
{
    (void)context;
    http_reply_json(exchange, 200,
                    STR("{\"object\":\"list\",\"data\":[{\"id\":\"" SCRIPT_MODEL "\","
                        "\"object\":\"model\",\"created\":1700000000,\"owned_by\":\"bench\"}]}"));
}

/* sglang-router learns a worker's model from this. */
static void serve_server_info(void *context, struct http_exchange *exchange)
{
    (void)context;
    http_reply_json(exchange, 200,
                    STR("{\"model_path\":\"" SCRIPT_MODEL "\",\"served_model_name\":\"" SCRIPT_MODEL
                        "\",\"is_generation\":true}"));
}

static void serve_status(void *context, struct http_exchange *exchange)
{
    struct mock *mock = context;
    buffer_truncate(&mock->text, 0);
    buffer_format(&mock->text,
                  "{\"state\":\"ready\",\"wire_version\":%d,\"fingerprint\":\"%016" PRIx64
                  "\",\"model\":\"" SCRIPT_MODEL "\",\"load\":{\"running\":%" PRIu64
                  ",\"waiting\":0,\"kv_usage\":0},\"ranks\":[],\"incidents\":[]}",
                  WIRE_VERSION, FINGERPRINT, mock->running_count);
    http_reply_json(exchange, 200, buffer_str(&mock->text));
}

static void serve_metrics(void *context, struct http_exchange *exchange)
{
    struct mock *mock = context;
    buffer_truncate(&mock->text, 0);
    buffer_format(&mock->text,
                  "vllm:num_requests_running{model_name=\"" SCRIPT_MODEL "\"} %" PRIu64 "\n"
                  "vllm:num_requests_waiting{model_name=\"" SCRIPT_MODEL "\"} 0\n"
                  "vllm:kv_cache_usage_perc{model_name=\"" SCRIPT_MODEL "\"} 0\n"
                  "vllm:generation_tokens_total{model_name=\"" SCRIPT_MODEL "\"} %" PRIu64 "\n"
                  "mock:asked_for_ids_total %" PRIu64 "\n"
                  "mock:continued_tokens_total %" PRIu64 "\n",
                  mock->running_count, mock->token_count, mock->asked_for_ids_count,
                  mock->continued_token_count);
    http_respond(exchange, 200, "text/plain; version=0.0.4", buffer_str(&mock->text));
}

static void serve(void *context, struct http_exchange *exchange)
{
    static const struct http_route lockstep_routes[] = {
        {"POST", WIRE_PATH, serve_envelope},
        {"GET", "/status", serve_status},
        {"GET", "/health", serve_health},
        {"GET", "/v1/models", serve_models},
    };
    static const struct http_route plain_routes[] = {
        {"POST", "/v1/chat/completions", serve_request},
        {"POST", "/v1/completions", serve_request},
        {"POST", "/detokenize", serve_text},
        {"GET", "/health", serve_health},
        {"GET", "/v1/models", serve_models},
        {"GET", "/metrics", serve_metrics},
        {"GET", "/server_info", serve_server_info},
        {"GET", "/model_info", serve_server_info},
    };
    const struct mock *mock = context;
    if (mock->plain)
        http_route(plain_routes, COUNT_OF(plain_routes), context, exchange);
    else
        http_route(lockstep_routes, COUNT_OF(lockstep_routes), context, exchange);
}

/* Serves until the process is killed. */
static bool run(struct mock *mock, struct error *error)
{
    if (mock->http.listen_fd < 0)
        return error_set(error, "--listen-fd is required");
    mock->loop = loop_create(error);
    struct http_server *server =
        mock->loop ? http_server_create(mock->loop, &mock->http, (int)mock->http.listen_fd, serve,
                                        mock, error)
                   : NULL;
    if (!server)
        return false;
    http_server_run(server);
    return true;
}

int main(int argument_count, char **arguments)
{
    static struct mock mock;
    static const struct option_spec specs[] = {
        {.name = "plain",
         .kind = OPTION_SWITCH,
         .offset = offsetof(struct mock, plain),
         .help = "Speak the OpenAI API, and not Lockstep's wire format"},
        {0},
    };
    const struct option_group groups[] = {{"Mock", specs, &mock},
                                          {"HTTP", http_settings_specs, &mock.http}};
    const struct option_command command = {"mock --listen-fd FD [options]",
                                           "A worker that computes nothing.", groups,
                                           COUNT_OF(groups)};
    process_prepare();
    signal(SIGUSR1, on_wedge_signal);
    struct error error;
    struct buffer problems = {0};
    enum options_outcome outcome =
        options_parse(&command, argument_count - 1, arguments + 1, &problems);
    if (outcome == OPTIONS_HELPED || (outcome == OPTIONS_OK && run(&mock, &error)))
        return 0;
    fprintf(stderr, "mock: %s\n", problems.data ? problems.data : error.message);
    buffer_free(&problems);
    return 1;
}
