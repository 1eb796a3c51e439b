/* Every test runs on both carriers. The test itself plays the server, between turns of the loop. */
#include "common/http/client.h"

#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/base/buffer.h"
#include "common/base/clock.h"
#include "common/base/memory.h"
#include "common/http/listen.h"
#include "tests/support/unit.h"

#define PATIENCE_MS 120000
#define HI "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhi"
#define CHUNKED "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
/* More than the sockets of a loopback connection hold. */
#define HUGE_BYTES (24 * MIB)

/* A fragment is never sent, but it leaves the whole call to libcurl, as https does. */
static const char *url_ending;

static struct scene {
    struct loop *loop;
    struct http_client *client;
    struct http_call *call;
    int listener, peer;
    char *url;
    int64_t deadline_ms;
    struct buffer request, streamed, body, head, failure;
    bool done;
    enum http_outcome outcome;
    int status;
} scene;

static int set_up(void **state)
{
    (void)state;
    struct error error;
    scene = (struct scene){.loop = loop_create(&error), .peer = -1};
    scene.client = http_client_create(scene.loop, &error);
    scene.listener = http_listen("127.0.0.1", 0, &error);
    char *base = http_listen_url(scene.listener);
    scene.url = memory_format("%s/path?a=%%20%s", base, url_ending);
    free(base);
    scene.deadline_ms = clock_now_ms() + PATIENCE_MS;
    return 0;
}

static void hang_up(void)
{
    if (scene.peer >= 0)
        close(scene.peer);
    scene.peer = -1;
}

static int tear_down(void **state)
{
    (void)state;
    http_client_destroy(scene.client);
    loop_destroy(scene.loop);
    hang_up();
    close(scene.listener);
    free(scene.url);
    struct buffer *buffers[] = {&scene.request, &scene.streamed, &scene.body, &scene.head,
                                &scene.failure};
    for (size_t i = 0; i < COUNT_OF(buffers); i++)
        buffer_free(buffers[i]);
    return 0;
}

static void turn(int timeout_ms)
{
    assert_true(clock_now_ms() < scene.deadline_ms);
    loop_turn(scene.loop, timeout_ms);
}

static void keep(struct buffer *buffer, struct str text)
{
    buffer_truncate(buffer, 0);
    buffer_append(buffer, text);
}

static void on_done(void *context, const struct http_result *result)
{
    (void)context;
    scene.done = true;
    scene.outcome = result->outcome;
    scene.status = result->status;
    keep(&scene.body, result->body);
    keep(&scene.head, result->head);
    keep(&scene.failure, str_from(result->failure));
}

static size_t take_lines(void *context, struct str bytes)
{
    (void)context;
    const char *end = memrchr(bytes.data, '\n', bytes.length);
    size_t length = end ? (size_t)(end - bytes.data) + 1 : 0;
    buffer_append(&scene.streamed, str_take(bytes, length));
    return length;
}

static void start(struct http_request request)
{
    request.url = scene.url;
    request.done = on_done;
    scene.done = false;
    scene.call = http_call_start(scene.client, &request);
    assert_false(scene.done);
}

static void accept_peer(void)
{
    hang_up();
    while ((scene.peer = accept4(scene.listener, NULL, NULL, SOCK_NONBLOCK)) < 0)
        turn(1);
}

/* Returns false once the client has closed the connection. */
static bool read_some(void)
{
    char bytes[64 * KIB];
    ssize_t count = read(scene.peer, bytes, sizeof(bytes));
    if (count > 0)
        buffer_append(&scene.request, (struct str){bytes, (size_t)count});
    else
        turn(1);
    return count != 0;
}

static void read_until(const char *ending)
{
    buffer_truncate(&scene.request, 0);
    while (!str_ends_with(buffer_str(&scene.request), str_from(ending)))
        assert_true(read_some());
}

static void say(const char *text)
{
    assert_int_equal(send(scene.peer, text, strlen(text), MSG_NOSIGNAL), strlen(text));
}

static void begin(struct http_request request)
{
    start(request);
    accept_peer();
    read_until("\r\n\r\n");
}

static void expect(enum http_outcome outcome, int status)
{
    while (!scene.done)
        turn(10);
    assert_int_equal(scene.outcome, outcome);
    assert_int_equal(scene.status, status);
    assert_int_equal(scene.failure.length > 0, outcome != HTTP_ANSWERED);
}

static void expect_hi(void)
{
    say(HI);
    expect(HTTP_ANSWERED, 200);
    assert_str_equal(buffer_str(&scene.body), "hi");
}

TEST(a_response_with_ambiguous_framing_is_broken)
{
    static const char *const cases[][2] = {
        {"Content-Length: 1\r\nContent-Length: 2\r\n\r\nhi", "two different content-lengths"},
        {"Content-Length : 2\r\n\r\nhi", "white space before a header's colon"},
        {"A: b\r\n Content-Length: 2\r\n\r\nhi", "a folded header"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        begin((struct http_request){0});
        char *response = memory_format("HTTP/1.1 200 OK\r\n%s", cases[i][0]);
        say(response);
        free(response);
        expect(HTTP_BROKEN, 0);
        assert_contains(scene.failure.data, cases[i][1]);
    }
}

TEST(a_connection_is_not_used_again_after_a_doubtful_response)
{
    begin((struct http_request){0});
    say("HTTP/1.1 200 OK\r\nContent-Length: 9\r\nTransfer-Encoding: chunked\r\n\r\n"
        "2\r\nhi\r\n0\r\n\r\n");
    expect(HTTP_ANSWERED, 200);
    assert_str_equal(buffer_str(&scene.body), "hi");
    while (read_some())
        continue;
}

TEST(a_request_has_its_headers_and_both_parts_of_its_body)
{
    const struct http_field fields[] = {
        {"accept", STR("text/plain")}, {"x-bad", STR("a\r\nx-other: b")}, {"x-empty", STR("")}};
    start((struct http_request){.api_key = "key",
                                .content_type = "a/b",
                                .body_prefix = STR("first "),
                                .body = STR("second"),
                                .fields = fields,
                                .field_count = COUNT_OF(fields),
                                .keeps_head = true});
    accept_peer();
    read_until("\r\n\r\nfirst second");
    struct str request = buffer_str(&scene.request);
    assert_true(str_starts_with(request, STR("POST /path?a=%20 HTTP/1.1\r\nHost: 127.0.0.1:")));
    assert_str_equal(http_head_field(request, "authorization"), "Bearer key");
    assert_str_equal(http_head_field(request, "content-type"), "a/b");
    assert_str_equal(http_head_field(request, "content-length"), "12");
    assert_str_equal(http_head_field(request, "accept"), "text/plain");
    assert_null(strstr(request.data, "*/*"));
    assert_null(strstr(request.data, "x-"));
    say("HTTP/1.1 100 Continue\r\nContent-Length: 0\r\n\r\n");
    expect_hi();
    assert_str_equal(http_head_field(buffer_str(&scene.head), "content-length"), "2");
}

TEST(a_key_with_a_line_break_is_not_sent)
{
    start((struct http_request){.api_key = "a\r\nb"});
    expect(HTTP_BROKEN, 0);
}

TEST(a_connection_is_reused_and_replaced_unseen_if_it_closes)
{
    begin((struct http_request){0});
    expect_hi();
    start((struct http_request){.method = "HEAD"});
    read_until("\r\n\r\n");
    say("HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n");
    expect(HTTP_ANSWERED, 200);

    start((struct http_request){.content_type = "a/b", .body = STR("again"), .lends_body = true});
    read_until("again");
    accept_peer();
    read_until("again");
    expect_hi();
    hang_up();
    begin((struct http_request){0});
    expect_hi();
}

TEST(a_request_is_not_repeated_on_a_new_connection_or_after_any_answer)
{
    begin((struct http_request){0});
    hang_up();
    expect(HTTP_BROKEN, 0);

    begin((struct http_request){0});
    expect_hi();
    start((struct http_request){.data = take_lines});
    read_until("\r\n\r\n");
    say(CHUNKED "5\r\none\nt\r\n");
    hang_up();
    expect(HTTP_BROKEN, 200);
    assert_str_equal(buffer_str(&scene.streamed), "one\n");
    assert_str_equal(buffer_str(&scene.body), "t");
}

TEST(a_body_may_end_with_its_connection)
{
    begin((struct http_request){.data = take_lines});
    say("HTTP/1.0 503 Busy\r\n\r\nlater\n");
    hang_up();
    expect(HTTP_ANSWERED, 503);
    assert_str_equal(buffer_str(&scene.body), "later\n");
}

TEST(a_huge_body_arrives_whole)
{
    char *body = memory_alloc(HUGE_BYTES, 1);
    for (size_t i = 0; i < HUGE_BYTES; i++)
        body[i] = (char)('a' + i % 23);
    body[HUGE_BYTES - 1] = '!';
    struct str text = {body, HUGE_BYTES};
    start((struct http_request){.content_type = "a/b", .body = text, .lends_body = true});
    accept_peer();
    read_until("!");
    struct str request = buffer_str(&scene.request);
    assert_true(str_equal(str_skip(request, str_find(request, STR("\r\n\r\n")) + 4), text));
    expect_hi();
    free(body);
}

TEST(a_refusal_may_come_before_the_body_is_sent)
{
    char *body = memory_alloc(HUGE_BYTES, 1);
    start((struct http_request){
        .content_type = "a/b", .body = {body, HUGE_BYTES}, .lends_body = true});
    accept_peer();
    while (scene.request.length == 0)
        read_some();
    say("HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n");
    expect(HTTP_ANSWERED, 413);
    free(body);
    begin((struct http_request){0});
    expect_hi();
}

TEST(a_lent_body_is_not_read_after_a_detach)
{
    char *body = memory_alloc(HUGE_BYTES, 1);
    memset(body, 'a', HUGE_BYTES);
    start((struct http_request){
        .content_type = "a/b", .body = {body, HUGE_BYTES}, .lends_body = true});
    accept_peer();
    http_call_detach(scene.call);
    memset(body, '!', HUGE_BYTES);
    while (read_some())
        continue;
    assert_null(strchr(buffer_str(&scene.request).data, '!'));
    assert_false(scene.done);
    free(body);
}

TEST(cancelling_closes_the_connection)
{
    begin((struct http_request){0});
    http_call_cancel(scene.call);
    while (read_some())
        continue;
    assert_false(scene.done);
}

TEST(limits_end_a_call)
{
    begin((struct http_request){.max_held_bytes = 1});
    say(HI);
    expect(HTTP_BROKEN, 200);
    assert_str_equal(buffer_str(&scene.failure), "the response is too large");
    start((struct http_request){.silence_timeout_ms = 20});
    expect(HTTP_TIMED_OUT, 0);
    assert_contains(scene.failure.data, "silent for");
    start((struct http_request){.timeout_ms = 20});
    expect(HTTP_TIMED_OUT, 0);
    assert_contains(scene.failure.data, "timed out");
}

TEST(a_closed_port_is_unreachable)
{
    shutdown(scene.listener, SHUT_RDWR);
    start((struct http_request){0});
    expect(HTTP_UNREACHABLE, 0);
}

#define IN_SCENE(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_SCENE(a_response_with_ambiguous_framing_is_broken),
        IN_SCENE(a_connection_is_not_used_again_after_a_doubtful_response),
        IN_SCENE(a_request_has_its_headers_and_both_parts_of_its_body),
        IN_SCENE(a_key_with_a_line_break_is_not_sent),
        IN_SCENE(a_connection_is_reused_and_replaced_unseen_if_it_closes),
        IN_SCENE(a_request_is_not_repeated_on_a_new_connection_or_after_any_answer),
        IN_SCENE(a_body_may_end_with_its_connection),
        IN_SCENE(a_huge_body_arrives_whole),
        IN_SCENE(a_refusal_may_come_before_the_body_is_sent),
        IN_SCENE(a_lent_body_is_not_read_after_a_detach),
        IN_SCENE(cancelling_closes_the_connection),
        IN_SCENE(limits_end_a_call),
        IN_SCENE(a_closed_port_is_unreachable),
    };
    url_ending = "";
    int failed_count = cmocka_run_group_tests_name("plain", tests, NULL, NULL);
    url_ending = "#libcurl";
    return failed_count + cmocka_run_group_tests_name("libcurl", tests, NULL, NULL);
}
