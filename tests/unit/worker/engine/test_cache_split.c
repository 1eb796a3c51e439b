#include "tests/support/unit.h"

#include "common/base/random.h"
#include "worker/engine/cache_split.h"

/* As Gemma 3 27B, gpt-oss-20b, Qwen3.5-27B and Mistral 7B v0.1. */
static const struct cache_demand gemma = {{1280 * KIB, 6656 * KIB}, 1024, 131072, 256, 2048,
                                          .prefix_caching = true};
static const struct cache_demand gpt_oss = {{384 * KIB, 384 * KIB}, 128, 131072, 256, 2048,
                                            .prefix_caching = true};
static const struct cache_demand qwen = {{MIB, 0, 150 * MIB},   0, 262144, 256, 2048,
                                         .prefix_caching = true};
static const struct cache_demand mistral = {{0, 2 * MIB}, 4096, 32768,
                                            256,          2048, .prefix_caching = true};

TEST(short_and_long_sequences_each_get_half)
{
    struct cache_config config = cache_split(&gemma, 40 * GIB);
    assert_in_range(config.counts[CACHE_FULL_PAGES], 16384, 16390);
    assert_int_equal(config.counts[CACHE_WINDOW_PAGES], 20 * GIB / (6656 * KIB));
}

TEST(small_windows_leave_the_rest_to_full_pages)
{
    struct cache_config config = cache_split(&gpt_oss, 50 * GIB);
    assert_in_range(config.counts[CACHE_WINDOW_PAGES], 256 * 9, 11000);
    assert_true(config.counts[CACHE_FULL_PAGES] * 384 * KIB > 45 * GIB);
}

TEST(one_context_leaves_room_for_others_unless_it_was_asked_for)
{
    struct cache_demand demand = qwen;
    struct cache_config config = cache_split(&demand, 17 * GIB);
    assert_in_range(cache_longest_sequence(&config), 200000, 220000);
    assert_int_equal(config.counts[CACHE_SLOTS], 29);
    assert_int_equal(cache_split_sequences(&demand, &config), 22);

    demand.positions_were_given = true;
    config = cache_split(&demand, 17 * GIB);
    assert_true(cache_longest_sequence(&config) >= 262144);
    assert_int_equal(config.counts[CACHE_SLOTS], 6);
}

TEST(windows_alone_hold_any_length_once_they_hold_a_window)
{
    struct cache_config config = cache_split(&mistral, 256 * 2 * MIB);
    assert_int_equal(cache_longest_sequence(&config), 4096);
    config = cache_split(&mistral, 257 * 2 * MIB);
    assert_true(cache_longest_sequence(&config) >= 32768);
}

TEST(every_split_fits_and_holds_what_pages_of_all_layers_would)
{
    struct random random = {0};
    for (uint32_t i = 0; i < 20000; i++) {
        uint32_t kinds = 1 + random_below(&random, 7);
        struct cache_demand demand = {
            .window = kinds & (1 << CACHE_WINDOW_PAGES) ? 1 + random_below(&random, 5000) : 0,
            .positions = 2 + random_below(&random, 20000),
            .sequences = 1 + random_below(&random, 20),
            .step_tokens = 20 + random_below(&random, 500),
            .prefix_caching = random_below(&random, 2),
            .positions_were_given = random_below(&random, 2),
            .bytes_were_given = random_below(&random, 2),
        };
        for (size_t kind = 0; kind < CACHE_KINDS; kind++)
            demand.unit_bytes[kind] =
                kinds & (1U << kind) ? 64 * (1 + random_below(&random, 100)) : 0;
        uint64_t least = cache_split_least_bytes(&demand);
        uint64_t bytes = least + random_below(&random, 1U << random_below(&random, 26));
        struct cache_config config = cache_split(&demand, bytes);
        assert_true(cache_split_bytes(&demand, config.counts) <= bytes);
        for (size_t kind = 0; kind < CACHE_KINDS; kind++)
            assert_true(config.counts[kind] > 0 || demand.unit_bytes[kind] == 0);
        assert_in_range(cache_split_sequences(&demand, &config), 1, demand.sequences);
        if (demand.unit_bytes[CACHE_SLOTS] == 0)
            assert_true(cache_longest_sequence(&config) >=
                        MIN_OF(demand.positions, bytes / least * 16));

        config = cache_split(&demand, cache_split_context_bytes(&demand));
        assert_true(cache_longest_sequence(&config) >= demand.positions);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(short_and_long_sequences_each_get_half),
        cmocka_unit_test(small_windows_leave_the_rest_to_full_pages),
        cmocka_unit_test(one_context_leaves_room_for_others_unless_it_was_asked_for),
        cmocka_unit_test(windows_alone_hold_any_length_once_they_hold_a_window),
        cmocka_unit_test(every_split_fits_and_holds_what_pages_of_all_layers_would),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
