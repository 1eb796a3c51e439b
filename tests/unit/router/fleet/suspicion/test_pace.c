#include "router/fleet/suspicion/pace.h"

#include "router/tuning.h"
#include "tests/support/unit.h"

#define PROMPT_BYTES 90000
#define PROMPT_TOKENS 30000

struct scene {
    struct foreign_pace pace;
    struct foreign_limits limits;
    struct foreign_gauges gauges;
    struct foreign_signs signs;
};

/* A second later, the engine has computed so many more tokens, and shown progress. */
static int64_t poll_after(struct scene *scene, double tokens, int64_t quiet_ms)
{
    scene->gauges.prefilled_tokens += tokens;
    scene->gauges.activity++;
    scene->signs.gauges_ms += 1000;
    foreign_pace_step(&scene->pace, &scene->limits, &scene->signs, quiet_ms);
    return scene->pace.bytes_per_s;
}

static void start(struct scene *scene, uint64_t prompt_bytes)
{
    *scene = (struct scene){
        .limits = {.stall_ms = 10000, .measures_prefill = true},
        .signs = {.has_requests = true, .reachable = true, .gauges = &scene->gauges},
    };
    poll_after(scene, 1e9, 0);
    scene->signs.prompt_bytes = prompt_bytes;
}

TEST(the_pace_is_of_what_was_computed_and_of_the_silence_on_either_side)
{
    const struct {
        uint64_t prompt_bytes;
        double tokens;
        int64_t before_ms, after_ms, expected;
    } cases[] = {
        {PROMPT_BYTES, PROMPT_TOKENS, 250, 250, 90000},
        {PROMPT_BYTES, PROMPT_TOKENS, 3000, 250, 30000},
        {PROMPT_BYTES, PROMPT_TOKENS, 250, 3000, 30000},
        {PROMPT_BYTES, PROMPT_TOKENS, 5000, 250, 0},
        {PROMPT_BYTES, 10, 250, 250, 30}, /* a cache hit */
        {0, PROMPT_TOKENS, 0, 0, 0},      /* another router's */
        {PROMPT_BYTES, 1e300, 250, 250, 90000},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct scene scene;
        start(&scene, cases[i].prompt_bytes);
        assert_int_equal(poll_after(&scene, cases[i].tokens, cases[i].before_ms), 0);
        assert_int_equal(poll_after(&scene, 0, cases[i].after_ms), cases[i].expected);
    }
}

TEST(the_best_pace_stands_until_there_is_reason_to_doubt_it)
{
    for (int reason = 0; reason < 5; reason++) {
        struct scene scene;
        start(&scene, PROMPT_BYTES);
        poll_after(&scene, PROMPT_TOKENS, 0);
        poll_after(&scene, 10, 0);
        assert_int_equal(poll_after(&scene, 0, 0), PROMPT_BYTES);
        scene.limits.measures_prefill = reason != 0;
        scene.signs.reachable = reason != 1;
        scene.gauges.replica_count = reason == 2 ? 2 : 1;
        assert_int_equal(poll_after(&scene, reason == 3 ? -1 : 0, reason == 4 ? 5000 : 0), 0);
    }
}

TEST(a_rate_that_the_user_gave_is_kept)
{
    for (int64_t given = 0; given <= 4096; given += 4096) {
        struct router_tuning tuning;
        router_tuning_set(&tuning, &(struct router_settings){.foreign_prefill_rate = given});
        struct foreign_limits limits = router_tuning_foreign(&tuning);
        assert_int_equal(limits.prefill_bytes_per_s, 4096);
        assert_int_equal(limits.measures_prefill, !given);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_pace_is_of_what_was_computed_and_of_the_silence_on_either_side),
        cmocka_unit_test(the_best_pace_stands_until_there_is_reason_to_doubt_it),
        cmocka_unit_test(a_rate_that_the_user_gave_is_kept),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
