/* Steps that cost more than others of as many rows must count as larger. */
#include "tests/support/unit.h"

#include "worker/group/step_size.h"

#define ROWS 32

static struct rank_setup setup;

static struct step_scale small_hybrid(bool on_gpu)
{
    setup = (struct rank_setup){.rank_count = 1, .on_gpu = on_gpu};
    setup.model = (struct model_spec){
        .vocab_size = 32000,
        .hidden_size = 256,
        .layer_count = 1,
        .delta_net = {.key_heads = 4, .value_heads = 4, .key_size = 64, .value_size = 64},
        .layers = {{.mixer = MODEL_DELTA_NET, .mlp_units = 512}},
    };
    return step_scale_of(&setup);
}

/* ROWS rows, shared equally. Each sequence has one such output. */
static struct step_size size_of(const struct step_scale *scale, uint32_t count,
                                struct plan_output output)
{
    int32_t tokens[ROWS] = {0};
    struct plan_sequence sequences[ROWS];
    struct plan_output outputs[ROWS];
    for (uint32_t i = 0; i < count; i++) {
        sequences[i] = (struct plan_sequence){.row_count = ROWS / count};
        outputs[i] = output;
    }
    struct plan_header header = {
        .token_count = ROWS, .sequence_count = count, .output_count = count};
    return step_size_of(scale, &(struct plan){.header = &header,
                                              .tokens = tokens,
                                              .sequences = sequences,
                                              .outputs = outputs});
}

static const struct plan_output drawn = {.temperature = 1, .top_p = 1, .top_count = PLAN_NONE};

TEST(filters_and_alternatives_are_more_than_a_draw)
{
    struct step_scale scale = small_hybrid(false);
    struct step_size plain = size_of(&scale, ROWS, drawn);
    struct plan_output filtered = drawn, listed = drawn;
    filtered.top_k = 40;
    listed.top_count = 5;
    struct step_size sizes[] = {size_of(&scale, ROWS, filtered), size_of(&scale, ROWS, listed)};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        assert_true(step_size_ratio(&sizes[i], &plain) > 1.5);
        assert_true(step_size_ratio(&plain, &sizes[i]) == 1);
    }
}

TEST(on_a_gpu_one_long_recurrence_is_more_than_several_short_ones)
{
    struct step_scale scale = small_hybrid(true);
    struct step_size one = size_of(&scale, 1, drawn), several = size_of(&scale, 8, drawn);
    assert_true(step_size_ratio(&one, &several) > 4);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(filters_and_alternatives_are_more_than_a_draw),
        cmocka_unit_test(on_a_gpu_one_long_recurrence_is_more_than_several_short_ones),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
