#include "router/engines/events.h"

#include "common/base/buffer.h"
#include "tests/support/unit.h"

#define OPENING                                                                                    \
    "data: {\"delta\":{\"role\":\"assistant\",\"content\":\"\"},\"finish_reason\":null}\n\n"
#define TOKEN "data: {\"delta\":{\"content\":\"[DONE]\"}}\r\n\r\n"

static size_t sendable(const char *text)
{
    return router_events_take(&(struct router_events){0}, str_from(text)).length;
}

TEST(an_opening_and_comments_wait_for_something_generated)
{
    assert_int_equal(sendable(": ping\n\n" OPENING), 0);
    assert_int_equal(sendable("event: x\ndata: {\"type\":\"response.created\"}\n\n"), 0);
    assert_int_equal(sendable(OPENING TOKEN "data: {"), strlen(OPENING TOKEN));
    assert_int_not_equal(
        sendable("data: {\"role\":\"a\",\"content\":\"\",\"reasoning\":\"So\"}\n\n"), 0);
    assert_int_not_equal(sendable("data: {\"role\": \"assistant\", \"content\": \"Hi\"}\n\n"), 0);
}

TEST(only_whole_events_go_out_however_the_bytes_arrive)
{
    struct str stream = STR(": ping\n\n" OPENING TOKEN ": ping\n\n" TOKEN "data: [DONE]\n\n");
    for (size_t piece = 1; piece <= stream.length; piece++) {
        struct router_events events = {0};
        size_t sent = 0;
        for (size_t arrived = piece; sent < stream.length; arrived += piece) {
            assert_false(events.done);
            sent += router_events_take(&events, str_skip(str_take(stream, arrived), sent)).length;
            struct str out = str_take(stream, sent);
            assert_true(sent == 0 || str_ends_with(out, STR("\n\n")) ||
                        str_ends_with(out, STR("\r\n\r\n")));
            assert_true(arrived < stream.length || sent == stream.length);
        }
        assert_true(events.done);
    }
}

TEST(a_comment_is_passed_on_and_is_not_progress)
{
    struct router_events events = {0};
    assert_true(router_events_take(&events, STR(TOKEN)).has_data);
    struct router_batch batch = router_events_take(&events, STR(": ping\n\n"));
    assert_int_equal(batch.length, 8);
    assert_false(batch.has_data);
}

TEST(an_error_is_not_progress_and_nothing_after_it_goes_out)
{
#define FAILURE "data: {\"error\":{\"code\":500}}\n\n"
    struct router_batch batch =
        router_events_take(&(struct router_events){0}, STR(OPENING FAILURE "data: [DONE]\n\n"));
    assert_true(batch.length == 0 && !batch.has_data && batch.error.status == 500);

    struct router_events events = {0};
    batch = router_events_take(&events, STR(OPENING TOKEN FAILURE "data: [DONE]\n\n"));
    assert_int_equal(batch.length, strlen(OPENING TOKEN));
    assert_str_equal(batch.error_event, FAILURE);
    assert_false(events.done);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_error_is_not_progress_and_nothing_after_it_goes_out),
        cmocka_unit_test(an_opening_and_comments_wait_for_something_generated),
        cmocka_unit_test(only_whole_events_go_out_however_the_bytes_arrive),
        cmocka_unit_test(a_comment_is_passed_on_and_is_not_progress),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
