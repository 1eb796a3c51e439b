/* The server is replaced, at link time, by functions that write down what a client would get. */
#include "tests/support/unit.h"

#include "common/wire/delivery.h"
#include "common/wire/poison.h"

struct http_exchange {
    struct buffer seen;
};

void http_add_header(struct http_exchange *exchange, const char *name, struct str value)
{
    buffer_format(&exchange->seen, "[%s: %.*s]", name, STR_ARG(value));
}

void http_respond(struct http_exchange *exchange, int status, const char *content_type,
                  struct str body)
{
    buffer_format(&exchange->seen, "[%d %s]%.*s[end]", status, content_type, STR_ARG(body));
}

void http_stream_start(struct http_exchange *exchange, const char *content_type)
{
    buffer_format(&exchange->seen, "[stream %s]", content_type);
}

void http_stream_write(struct http_exchange *exchange, struct str bytes)
{
    buffer_append(&exchange->seen, bytes);
}

void http_stream_end(struct http_exchange *exchange)
{
    buffer_append(&exchange->seen, STR("[end]"));
}

void http_stream_end_with(struct http_exchange *exchange, struct str bytes)
{
    http_stream_write(exchange, bytes);
    http_stream_end(exchange);
}

struct str http_method(const struct http_exchange *exchange)
{
    (void)exchange;
    return STR("POST");
}

struct str http_path(const struct http_exchange *exchange)
{
    (void)exchange;
    return STR("/v1/completions");
}

struct str http_request_id(const struct http_exchange *exchange)
{
    (void)exchange;
    return STR("r1");
}

static struct http_exchange client;
static struct delivery delivery;

static void accept_with(uint8_t flags)
{
    assert_false(
        delivery_frame(&delivery, &(struct wire_frame){.kind = WIRE_ACCEPT, .flags = flags}));
}

static void begin(uint8_t flags)
{
    delivery = (struct delivery){.exchange = &client};
    accept_with(flags);
}

static bool give(enum wire_kind kind, uint16_t number, const char *bytes)
{
    return delivery_frame(
        &delivery, &(struct wire_frame){.kind = kind, .number = number, .bytes = str_from(bytes)});
}

static void assert_seen(const char *expected)
{
    assert_str_equal(buffer_str(&client.seen), expected);
    buffer_free(&client.seen);
}

TEST(a_stream_starts_with_its_first_bytes_and_only_once)
{
    begin(WIRE_STREAMED);
    assert_false(give(WIRE_HEARTBEAT, 0, ""));
    assert_false(give(WIRE_DATA, 0, ""));
    assert_seen("");
    assert_false(give(WIRE_DATA, 0, "data: 1\n\n"));
    accept_with(WIRE_STREAMED); /* from the worker that takes over */
    assert_true(give(WIRE_END, 0, "data: [DONE]\n\n"));
    assert_seen("[stream text/event-stream]data: 1\n\ndata: [DONE]\n\n[end]");
}

TEST(an_unstreamed_answer_is_its_last_frame)
{
    begin(0);
    assert_false(give(WIRE_DATA, 0, ""));
    delivery_keep_alive(&delivery);
    assert_true(give(WIRE_END, 0, "{}"));
    assert_seen("[200 application/json]{}[end]");
}

TEST(an_error_before_the_head_has_a_real_status)
{
    begin(WIRE_STREAMED);
    assert_true(give(WIRE_ERROR, 429, "{}"));
    assert_seen("[retry-after: 1][429 application/json]{}[end]");
    begin(WIRE_STREAMED);
    assert_true(give(WIRE_ERROR, 200, "{}"));
    assert_seen("[502 application/json]{}[end]");
}

TEST(an_error_after_the_head_is_the_last_event)
{
    begin(WIRE_STREAMED);
    delivery_keep_alive(&delivery);
    assert_true(give(WIRE_ERROR, 500, "{\"error\":{}}"));
    assert_seen("[stream text/event-stream]: keep-alive\n\ndata: {\"error\":{}}\n\n[end]");
}

TEST(poison_tells_clients_not_to_retry)
{
    struct http_problem problem;
    poison_problem(&problem);
    begin(0);
    delivery_fail(&delivery, &problem);
    assert_contains(client.seen.data, "[x-should-retry: false][422 application/json]{\"error\":");
    assert_contains(client.seen.data, "\"code\":\"poison_request\"");
    buffer_free(&client.seen);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_stream_starts_with_its_first_bytes_and_only_once),
        cmocka_unit_test(an_unstreamed_answer_is_its_last_frame),
        cmocka_unit_test(an_error_before_the_head_has_a_real_status),
        cmocka_unit_test(an_error_after_the_head_is_the_last_event),
        cmocka_unit_test(poison_tells_clients_not_to_retry),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
