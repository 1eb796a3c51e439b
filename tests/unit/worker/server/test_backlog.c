#include "tests/support/unit.h"

#include <stdlib.h>

#include "common/base/memory.h"
#include "worker/server/backlog.h"

static const struct wire_token tokens[] = {{2, 0}, {1, 0}, {0, 0}, {1, 0}};
static const struct wire_envelope envelope = {
    .tokens = tokens, .token_count = 4, .unseen_count = 3};

/* Puts a frame, and checks the first byte of each that may then go out. */
static void put(struct backlog *backlog, uint16_t choice, struct str bytes, const char *expected)
{
    const int32_t token = 0;
    backlog_put(backlog, &(struct wire_frame){WIRE_DATA, 0, choice, &token, 1, bytes});
    struct buffer taken = {0};
    for (struct wire_frame frame; backlog_take(backlog, &frame);)
        buffer_append(&taken, str_take(frame.bytes, 1));
    assert_str_equal(buffer_str(&taken), expected);
    buffer_free(&taken);
}

TEST(frames_go_out_in_their_first_order_and_new_ones_follow)
{
    struct backlog *backlog = backlog_create(&envelope, 3);
    put(backlog, 0, STR("b"), "");
    put(backlog, 0, STR("d"), "");
    put(backlog, 2, STR("e"), "");
    put(backlog, 1, STR("a"), "ab");
    assert_false(backlog_is_cleared(backlog));
    put(backlog, 1, STR("c"), "cde");
    assert_true(backlog_is_cleared(backlog));
    backlog_destroy(backlog);
}

TEST(the_order_is_given_up_before_the_bound)
{
    struct backlog *backlog = backlog_create(&envelope, 3);
    char *large = memory_alloc(BACKLOG_MAX_HELD_BYTES, 1);
    large[0] = 'b';
    put(backlog, 0, STR("a"), "");
    put(backlog, 0, (struct str){large, BACKLOG_MAX_HELD_BYTES}, "ab");
    assert_true(backlog_is_cleared(backlog));
    free(large);
    backlog_destroy(backlog);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(frames_go_out_in_their_first_order_and_new_ones_follow),
        cmocka_unit_test(the_order_is_given_up_before_the_bound),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
