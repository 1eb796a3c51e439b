#include "worker/engine/gpu_memory.h"

#include "tests/support/unit.h"

#define CARD (80 * GIB)

/* Llama-3.1-8B, with the limits of a large GPU. */
static struct rank_setup setup_of(uint32_t rank_count)
{
    struct rank_setup setup = {
        .model = {.vocab_size = 128256,
                  .hidden_size = 4096,
                  .layer_count = 32,
                  .attentions = {{.query_heads = 32,
                                  .kv_heads = 8,
                                  .head_size = 128,
                                  .rope.turned_pairs = 64}}},
        .rank_count = rank_count,
        .max_positions = 131072,
        .limits = {.tokens = 8192, .sequences = 256, .outputs = 256, .page_entries = 256 * 8192},
        .on_gpu = true,
        .gpus = {[1] = {.index = 5}},
    };
    for (uint32_t layer = 0; layer < setup.model.layer_count; layer++)
        setup.model.layers[layer].mlp_units = 14336;
    return setup;
}

static bool split(const struct rank_setup *setup, const struct ladder_memory *memory, double share,
                  uint64_t wanted, struct cache_config *cache, struct error *error)
{
    struct cache_demand demand = {.positions = 131072,
                                  .sequences = 256,
                                  .step_tokens = 8192,
                                  .prefix_caching = true,
                                  .bytes_were_given = wanted > 0};
    for (uint32_t rank = 0; rank < setup->rank_count; rank++) {
        for (size_t kind = 0; kind < CACHE_KINDS; kind++)
            demand.unit_bytes[kind] += gpu_memory_needs_of(setup, NULL, rank).units[kind];
    }
    return gpu_memory_split(setup, NULL, memory, share, &demand, wanted, cache, error);
}

static uint32_t pages_of(const struct rank_setup *setup, uint64_t free_on_second, double share)
{
    const struct ladder_memory memory[] = {{79 * GIB, CARD}, {free_on_second, CARD}};
    struct cache_config cache;
    struct error error;
    assert_true(split(setup, memory, share, 0, &cache, &error));
    return cache.counts[CACHE_FULL_PAGES];
}

TEST(a_rank_holds_its_shard)
{
    struct rank_setup setup = setup_of(1);
    const uint64_t norms = (2 * 32 + 1) * UINT64_C(4096); /* which count as working memory */
    assert_int_equal(gpu_memory_needs_of(&setup, NULL, 0).weights,
                     2 * (UINT64_C(8030261248) - norms));
    assert_int_equal(gpu_memory_needs_of(&setup, NULL, 0).units[CACHE_FULL_PAGES], 2 * MIB);
    setup = setup_of(16); /* two ranks hold each KV head */
    assert_int_equal(gpu_memory_needs_of(&setup, NULL, 15).units[CACHE_FULL_PAGES], 2 * MIB / 8);
    assert_true(gpu_memory_needs_of(&setup, NULL, 0).working >
                gpu_memory_needs_of(&setup, NULL, 1).working);
}

TEST(the_cache_fills_the_share)
{
    struct rank_setup setup = setup_of(1);
    struct gpu_memory_needs needs = gpu_memory_needs_of(&setup, NULL, 0);
    uint64_t used =
        needs.weights + needs.working + pages_of(&setup, 0, 0.75) * needs.units[CACHE_FULL_PAGES];
    assert_in_range(used, 60 * GIB - needs.units[CACHE_FULL_PAGES], 60 * GIB);
}

TEST(all_ranks_get_what_the_fullest_gpu_holds)
{
    struct rank_setup setup = setup_of(2);
    struct gpu_memory_needs needs = gpu_memory_needs_of(&setup, NULL, 1);
    uint64_t used = needs.weights + needs.working +
                    pages_of(&setup, 20 * GIB, 0.9) * needs.units[CACHE_FULL_PAGES];
    assert_in_range(used, 18 * GIB, 19 * GIB);
}

TEST(ranks_that_share_a_gpu_share_its_memory)
{
    struct rank_setup setup = setup_of(2);
    uint32_t apart = pages_of(&setup, 79 * GIB, 0.25);
    setup.shares_gpu = true;
    assert_int_equal(pages_of(&setup, 79 * GIB, 0.5), apart);
}

TEST(a_given_size_needs_only_to_fit_the_free_memory)
{
    struct rank_setup setup = setup_of(2);
    struct ladder_memory memory[] = {{79 * GIB, CARD}, {20 * GIB, CARD}};
    struct cache_config cache;
    struct error error;
    assert_true(split(&setup, memory, 0.01, 8 * GIB, &cache, &error));
    assert_int_equal(cache.counts[CACHE_FULL_PAGES], 4096);
    assert_false(split(&setup, memory, 0.9, 32 * GIB, &cache, &error));
    assert_contains(error.message, "--kv-cache-size needs 16.00 GiB of cuda:5");
    memory[1].free_bytes = GIB;
    assert_false(split(&setup, memory, 0.9, 0, &cache, &error));
    assert_contains(error.message, "does not fit cuda:5");
}

TEST(slots_count_on_every_rank_of_uneven_shards)
{
    struct rank_setup setup = setup_of(3);
    setup.model.delta_net = (struct model_delta_net){16, 32, 128, 128, 4};
    for (uint32_t layer = 0; layer < setup.model.layer_count; layer++)
        setup.model.layers[layer].mixer = layer % 4 == 3 ? MODEL_FULL_ATTENTION : MODEL_DELTA_NET;
    const struct ladder_memory memory[] = {{79 * GIB, CARD}, {79 * GIB, CARD}, {79 * GIB, CARD}};
    struct cache_config cache;
    struct error error;
    assert_true(split(&setup, memory, 0.25, 0, &cache, &error));
    assert_true(cache.counts[CACHE_SLOTS] > 256);
    uint64_t fullest = 0;
    for (uint32_t rank = 0; rank < 3; rank++) {
        struct gpu_memory_needs needs = gpu_memory_needs_of(&setup, NULL, rank);
        assert_true(needs.units[CACHE_SLOTS] > 24 * 10 * 128 * 128 * sizeof(float));
        uint64_t used = needs.weights + needs.working;
        for (size_t kind = 0; kind < CACHE_KINDS; kind++)
            used += cache.counts[kind] * needs.units[kind];
        fullest = MAX_OF(fullest, used);
    }
    assert_in_range(fullest, 20 * GIB - 50 * MIB, 20 * GIB);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_rank_holds_its_shard),
        cmocka_unit_test(the_cache_fills_the_share),
        cmocka_unit_test(all_ranks_get_what_the_fullest_gpu_holds),
        cmocka_unit_test(slots_count_on_every_rank_of_uneven_shards),
        cmocka_unit_test(ranks_that_share_a_gpu_share_its_memory),
        cmocka_unit_test(a_given_size_needs_only_to_fit_the_free_memory),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
