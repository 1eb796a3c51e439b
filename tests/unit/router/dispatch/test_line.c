#include "router/dispatch/line.h"

#include "common/base/random.h"
#include "tests/support/unit.h"

#define TIMEOUT_MS 60000
#define MAX_PLACES 64

static struct router_line line;
static struct router_place places[MAX_PLACES];
static size_t count;

static void begin(void)
{
    router_line_init(&line);
    memset(places, 0, sizeof(places));
    count = 0;
}

static void add(uint64_t key, uint64_t tenant, int64_t arrived_ms, int64_t priority)
{
    places[count] = (struct router_place){key, tenant, arrived_ms,
                                          .delay_ms = router_line_delay_ms(priority, TIMEOUT_MS)};
    router_line_add(&line, &places[count], count + 1);
    count++;
}

/* Serves one place in each round. `expected` has their indexes, as digits. */
static void assert_served(enum router_line_order order, const char *expected)
{
    char served[MAX_PLACES + 1] = {0};
    size_t length = 0;
    for (struct router_place *place; (place = router_line_offer(&line, order));) {
        served[length++] = (char)('0' + (place - places));
        router_line_take(place);
        router_line_end_round(&line);
    }
    assert_string_equal(served, expected);
}

TEST(keys_take_turns_whatever_their_salts_and_priorities)
{
    begin();
    add(1, 10, 0, INT64_MIN);
    add(1, 10, 1, INT64_MIN);
    add(1, 11, 2, 0);
    add(1, 12, 3, 0);
    add(2, 20, 4, INT64_MAX);
    add(2, 20, 5, INT64_MAX);
    assert_served(ROUTER_OLDEST_FIRST, "042531");
}

TEST(priority_counts_in_either_order)
{
    for (int order = 0; order < ROUTER_LINE_ORDER_COUNT; order++) {
        begin();
        static const int64_t priorities[] = {200, 0, 100, -1, 0, 1};
        for (size_t i = 0; i < COUNT_OF(priorities); i++)
            add(1, 1, (int64_t)i, priorities[i]);
        assert_served((enum router_line_order)order, order ? "341520" : "314520");
    }
}

TEST(waiting_overtakes_any_priority_before_the_timeout)
{
    begin();
    add(1, 1, 0, INT64_MAX);
    add(1, 1, TIMEOUT_MS / 2, INT64_MIN);
    add(1, 1, TIMEOUT_MS * 3 / 4, INT64_MIN);
    assert_served(ROUTER_OLDEST_FIRST, "102");
}

TEST(the_excess_is_the_least_urgent_of_whoever_has_most)
{
    begin();
    assert_null(router_line_find_excess(&line, ROUTER_OLDEST_FIRST));
    add(1, 10, 0, 0);
    add(1, 11, 1, 5);
    add(1, 11, 2, 0);
    add(2, 20, 3, 9);
    add(2, 20, 4, 9);
    assert_ptr_equal(router_line_find_excess(&line, ROUTER_OLDEST_FIRST), &places[1]);
    assert_served(ROUTER_OLDEST_FIRST, "03241");
}

TEST(a_round_offers_every_place_once)
{
    struct random random = {.seed = 1};
    begin();
    for (int round = 0; round < 2000; round++) {
        bool is_due[MAX_PLACES];
        for (size_t i = 0; i < MAX_PLACES; i++) {
            if (random_below(&random, 8) == 0) {
                router_line_remove(&places[i]);
                count = i;
                add(random_below(&random, 3), random_below(&random, 6), round,
                    (int64_t)random_below(&random, 5) - 2);
            }
            is_due[i] = places[i].party != NULL;
        }
        enum router_line_order order = (enum router_line_order)(round % ROUTER_LINE_ORDER_COUNT);
        for (struct router_place *place; (place = router_line_offer(&line, order));) {
            assert_true(is_due[place - places]);
            is_due[place - places] = false;
            if (random_below(&random, 6) == 0)
                router_line_take(place);
            else
                router_line_pass(place, order);
        }
        router_line_end_round(&line);
        assert_null(memchr(is_due, true, sizeof(is_due)));
    }
    for (size_t i = 0; i < MAX_PLACES; i++)
        router_line_remove(&places[i]);
    assert_null(router_line_offer(&line, ROUTER_OLDEST_FIRST));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(keys_take_turns_whatever_their_salts_and_priorities),
        cmocka_unit_test(priority_counts_in_either_order),
        cmocka_unit_test(waiting_overtakes_any_priority_before_the_timeout),
        cmocka_unit_test(the_excess_is_the_least_urgent_of_whoever_has_most),
        cmocka_unit_test(a_round_offers_every_place_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
