#include "drafts.h"

static struct model_spec spec_of(uint32_t query_heads, uint32_t kv_heads, uint32_t units,
                                 uint32_t vocab_size)
{
    return llama(vocab_size, 8, units, 1,
                 (struct model_attention){.query_heads = query_heads, .kv_heads = kv_heads});
}

/* Checks that the ranges tile [0, total) evenly, and returns whether all start on a 16. */
static bool check_tiling(const struct model_range *ranges, uint32_t count, uint32_t total,
                         uint32_t max_spread)
{
    uint32_t next = 0;
    uint32_t least = UINT32_MAX;
    uint32_t most = 0;
    bool aligned = true;
    for (uint32_t i = 0; i < count; next += ranges[i++].count) {
        assert_int_equal(ranges[i].first, next);
        least = MIN_OF(least, ranges[i].count);
        most = MAX_OF(most, ranges[i].count);
        aligned &= ranges[i].first % 16 == 0;
    }
    assert_int_equal(next, total);
    assert_true(least > 0);
    assert_true(most - least <= max_spread);
    return aligned;
}

static void check_group(const struct model_spec *config, uint32_t rank_count)
{
    struct model_range heads[64], intermediate[64], vocab[64];
    const struct model_attention *attention = model_attention_of(config, 0);
    uint32_t units = config->layers[0].mlp_units;
    uint32_t group_size = attention->query_heads / attention->kv_heads;
    struct error error;
    assert_true(model_shard_check(config, rank_count, &error));
    for (uint32_t rank = 0; rank < rank_count; rank++) {
        struct model_shard shard = {config, rank, rank_count};
        struct model_range kv_heads = model_shard_range(shard, AXIS_KV_HEADS, 0);
        heads[rank] = model_shard_range(shard, AXIS_QUERY_HEADS, 0);
        intermediate[rank] = model_shard_range(shard, AXIS_MLP_UNITS, 0);
        vocab[rank] = model_shard_range(shard, AXIS_VOCAB, 0);
        for (uint32_t kv = 0; kv < attention->kv_heads; kv++) {
            bool is_read = kv * group_size < heads[rank].first + heads[rank].count &&
                           (kv + 1) * group_size > heads[rank].first;
            assert_int_equal(kv - kv_heads.first < kv_heads.count, is_read);
        }
    }
    check_tiling(heads, rank_count, attention->query_heads, 1);
    assert_true(check_tiling(intermediate, rank_count, units, 31) || units < 16 * rank_count);
    assert_true(check_tiling(vocab, rank_count, config->vocab_size, 31) ||
                config->vocab_size < 16 * rank_count);
}

TEST(every_group_size_covers_the_model)
{
    static const uint32_t sizes[] = {64, 65, 100, 1025, 1536, 32003, 151936};
    for (uint32_t kv_heads = 1; kv_heads <= 8; kv_heads++) {
        for (uint32_t group_size = 1; group_size <= 8; group_size++) {
            for (size_t i = 1; i < COUNT_OF(sizes); i++) {
                struct model_spec config =
                    spec_of(kv_heads * group_size, kv_heads, sizes[i - 1], sizes[i]);
                for (uint32_t ranks = 1; ranks <= kv_heads * group_size; ranks++)
                    check_group(&config, ranks);
            }
        }
    }
}

TEST(nine_heads_on_two_ranks_share_a_kv_head)
{
    struct model_spec config = spec_of(9, 3, 1536, 49152);
    const enum model_axis axes[] = {AXIS_QUERY_HEADS, AXIS_KV_HEADS, AXIS_MLP_UNITS, AXIS_VOCAB};
    const struct model_range expected[][COUNT_OF(axes)] = {
        {{0, 5}, {0, 2}, {0, 768}, {0, 24576}},
        {{5, 4}, {1, 2}, {768, 768}, {24576, 24576}},
    };
    for (uint32_t rank = 0; rank < 2; rank++) {
        for (size_t i = 0; i < COUNT_OF(axes); i++) {
            struct model_range range =
                model_shard_range((struct model_shard){&config, rank, 2}, axes[i], 0);
            assert_memory_equal(&range, &expected[rank][i], sizeof(range));
        }
    }
}

TEST(a_rank_with_nothing_to_hold_is_refused)
{
    struct model_spec config = spec_of(9, 3, 64, 64);
    struct error error;
    assert_false(model_shard_check(&config, 0, &error));
    assert_false(model_shard_check(&config, 10, &error));
    assert_contains(error.message, "from 1 to 9, the model's number of attention heads");
    config.layers[0].mlp_units = 4;
    assert_false(model_shard_check(&config, 5, &error));
    assert_contains(error.message, "from 1 to 4, the model's intermediate size");
    config.layers[0].has_experts = true;
    config.experts.units = 3;
    assert_false(model_shard_check(&config, 4, &error));
    assert_contains(error.message, "from 1 to 3, the model's intermediate size of an expert");
    config.layers[0].mixer = MODEL_DELTA_NET;
    config.delta_net.value_heads = 2;
    assert_false(model_shard_check(&config, 3, &error));
    assert_contains(error.message, "from 1 to 2, the model's number of linear attention heads");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_group_size_covers_the_model),
        cmocka_unit_test(nine_heads_on_two_ranks_share_a_kv_head),
        cmocka_unit_test(a_rank_with_nothing_to_hold_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
