/* What the device writes to the progress record. */
#include "tests/cuda/kernels/rig.h"

#include "common/base/clock.h"

#define WIDTH 64
#define ROWS 4

static void open_step(struct rig *rig)
{
    rig_open(rig, ELEMENT_BF16,
             (struct plan_limits){.tokens = 4, .sequences = 4, .outputs = 4, .page_entries = 4});
    rig_add_sequence(rig, 0, 3);
    rig->plan.page_entries[0] = 0;
    rig->plan.header->step = 7;
    rig->plan.header->output_count = 1;
    rig->plan.outputs[0] = (struct plan_output){
        .given_token = PLAN_NONE, .top_count = PLAN_NONE, .first_mask_word = PLAN_NONE};
    rig_begin(rig, ROWS);
}

static struct progress_record shown(struct rig *rig)
{
    struct progress_record record;
    assert_cuda(cudaMemcpy(&record, rig->step.progress, sizeof(record), cudaMemcpyDeviceToHost));
    return record;
}

static struct progress_record send(struct rig *rig, struct cuda_signal signal)
{
    rig->step.signal = signal;
    assert_cuda(cuda_launch_signal(&rig->step));
    return shown(rig);
}

TEST(the_trail_is_that_of_the_unpadded_shape)
{
    struct rig rig;
    open_step(&rig);
    struct collective_tag mlp = {5, SITE_MLP};
    struct collective_tag logits = {-1, SITE_LOGITS};
    uint64_t trail = progress_trail_add(0, mlp, 3 * WIDTH);
    struct progress_record record =
        send(&rig, (struct cuda_signal){CUDA_SIGNAL_MARK | CUDA_SIGNAL_ENTER, 5, PHASE_ALL_REDUCE,
                                        mlp, ROWS, WIDTH});
    assert_int_equal(record.trail, trail);
    assert_int_equal(record.collectives_left, 0);
    assert_int_equal(record.layer, 5);
    assert_int_equal(record.phase, PHASE_ALL_REDUCE);

    /* A rank that enters with too few rows must show it. */
    trail = progress_trail_add(trail, mlp, 2 * WIDTH);
    uint32_t next = CUDA_SIGNAL_LEAVE | CUDA_SIGNAL_ENTER;
    record = send(&rig, (struct cuda_signal){next, 0, 0, mlp, 2, WIDTH});
    assert_int_equal(record.trail, trail);
    record = send(&rig, (struct cuda_signal){next, 0, 0, logits, ROWS, 1000});
    assert_int_equal(record.trail, progress_trail_add(trail, logits, 1000));
    assert_int_equal(record.collectives_left, 2);
    assert_int_equal(record.layer, 5);
    assert_int_equal(record.step, 7);
    rig_close(&rig);
}

TEST(a_step_starts_afresh_and_counts_on_from_the_hosts_work)
{
    struct rig rig;
    open_step(&rig);
    struct cuda_signal both = {.actions = CUDA_SIGNAL_LEAVE | CUDA_SIGNAL_ENTER};
    struct progress_record first = send(&rig, both);
    struct progress_record record = first;
    record.work = 1000;
    record.heartbeat = 9;
    assert_cuda(cudaMemcpy(rig.step.progress, &record, sizeof(record), cudaMemcpyHostToDevice));

    rig.plan.header->step = 8;
    rig_begin(&rig, ROWS);
    record = shown(&rig);
    assert_int_equal(record.step, 8);
    assert_int_equal(record.trail, 0);
    assert_int_equal(record.collectives_left, 0);
    assert_int_equal(record.work, 1001);
    assert_int_equal(record.heartbeat, 9);
    record = send(&rig, both);
    assert_int_equal(record.trail, first.trail);
    assert_int_equal(record.collectives_left, 1);
    assert_int_equal(send(&rig, (struct cuda_signal){0}).work, 1002);
    rig_close(&rig);
}

TEST(the_device_counts_its_time_in_collectives_within_a_step)
{
    struct rig rig;
    open_step(&rig);
    struct cuda_signal enter = {.actions = CUDA_SIGNAL_ENTER};
    struct cuda_signal leave = {.actions = CUDA_SIGNAL_LEAVE};
    int64_t inside_ns = 0;
    for (int64_t count = 1; count <= 2; count++) {
        assert_int_equal(send(&rig, enter).inside_ns, inside_ns);
        clock_sleep_ms(20);
        inside_ns = send(&rig, leave).inside_ns;
        assert_true(inside_ns >= count * 19 * NS_PER_MS);
    }
    rig_begin(&rig, ROWS);
    int64_t before_ns = clock_now_ns();
    send(&rig, enter);
    inside_ns = send(&rig, leave).inside_ns;
    assert_true(inside_ns <= clock_now_ns() - before_ns + NS_PER_MS);
    rig_close(&rig);
}

TEST(the_warm_up_shows_work_and_no_phase)
{
    struct rig rig;
    open_step(&rig);
    rig.plan.header->step = 0;
    rig_begin(&rig, ROWS);
    uint64_t work = shown(&rig).work;
    struct progress_record record =
        send(&rig, (struct cuda_signal){CUDA_SIGNAL_MARK, 5, .phase = PHASE_MLP});
    assert_int_equal(record.work, work + 1);
    assert_int_equal(record.layer, 0);
    assert_int_equal(record.phase, 0);
    rig_close(&rig);
}

/* With no rows there is no working block, so the signal comes from one that has no other task. */
TEST(the_kernels_between_layers_signal_from_a_block_of_their_own)
{
    struct rig rig;
    open_step(&rig);
    rig.step.signal.actions = CUDA_SIGNAL_LEAVE;
    assert_cuda(cuda_launch_embed(&rig.step, NULL, NULL, 0, 1, WIDTH, 0));
    assert_cuda(cuda_launch_add_norm(&rig.step, NULL, NULL, NULL, NULL, 1, WIDTH, 0));
    assert_int_equal(shown(&rig).collectives_left, 2);
    rig_close(&rig);
}

TEST(every_launch_carries_its_signal_once)
{
    struct rig rig;
    open_step(&rig);
    const struct cuda_step *step = &rig.step;
    const struct plan_limits *limits = &rig.plan.limits;
    void *in = rig_filled(&rig, 0, 16 * KIB);
    void *out = rig_filled(&rig, 0, 16 * KIB);
    const void *zeros = rig_filled(&rig, 0, 64 * KIB);
    struct cuda_attention layer = {.query_heads = 2,
                                   .kv_heads = 1,
                                   .head_size = WIDTH,
                                   .turned_pairs = WIDTH / 2,
                                   .pair_gap = WIDTH / 2,
                                   .scale = 1,
                                   .kv_head_of = zeros,
                                   .rotations = zeros,
                                   .cache = rig_filled(&rig, 0, cuda_cache_bytes(1, 1, WIDTH))};
    void *splits = rig_filled(
        &rig, 0, cuda_attention_scratch_bytes(limits, step->multiprocessors, 2, 1, WIDTH));
    void *sampler = rig_filled(&rig, 0, cuda_sample_scratch_bytes(limits, 3000));

    rig.step.signal.actions = CUDA_SIGNAL_LEAVE;
    assert_cuda(cuda_launch_embed(step, out, zeros, 0, 1, WIDTH, ROWS));
    assert_cuda(cuda_launch_add_norm(step, out, in, NULL, zeros, 1, WIDTH, ROWS));
    assert_cuda(cuda_launch_add_bias(step, in, step->type, zeros, WIDTH, ROWS));
    assert_cuda(cuda_launch_rope_store(step, in, NULL, &layer, ROWS));
    assert_cuda(cuda_launch_deal_splits(step, &layer, splits, ROWS));
    assert_cuda(cuda_launch_attend_decode(step, out, in, &layer, splits, ROWS));
    assert_cuda(cuda_launch_attend_prefill(step, out, in, &layer, ROWS));
    assert_cuda(cuda_launch_activate(step, out, in, (struct activation){.kind = ACTIVATION_SILU},
                                     WIDTH, ROWS));
    assert_cuda(cuda_launch_select_outputs(step, out, in, WIDTH, ROWS));
    assert_cuda(cuda_launch_pack_shard(step, in, zeros, 8, ROWS));
    assert_cuda(cuda_launch_join_shards(step, out, zeros, in, 0, (uint32_t[]){8, 8}, 2, ROWS));
    assert_cuda(cuda_launch_sample(step, out, zeros, sampler, 3000, ROWS));
    assert_int_equal(shown(&rig).collectives_left, 12);
    assert_int_equal(shown(&rig).work, 13);
    rig_close(&rig);
}

TEST(so_do_the_launches_of_gates_and_of_deltanet)
{
    struct rig rig;
    open_step(&rig);
    const struct cuda_step *step = &rig.step;
    void *out = rig_filled(&rig, 0, 16 * KIB);
    const void *zeros = rig_filled(&rig, 0, 16 * KIB);
    struct cuda_delta layer = {1,
                               1,
                               4,
                               4,
                               2,
                               1,
                               zeros,
                               zeros,
                               zeros,
                               zeros,
                               zeros,
                               rig_filled(&rig, 0, KIB),
                               rig_filled(&rig, 0, KIB)};
    rig.step.signal.actions = CUDA_SIGNAL_LEAVE;
    assert_cuda(cuda_launch_gate(step, out, zeros, 1, (struct activation){0}, WIDTH, ROWS));
    assert_cuda(cuda_launch_add_scale(step, out, NULL, 1, WIDTH, ROWS));
    assert_cuda(cuda_launch_copy_columns(step, out, WIDTH, zeros, 1, 0, ROWS));
    assert_cuda(cuda_launch_soft_cap(step, out, 1, WIDTH, ROWS));
    assert_cuda(cuda_launch_delta_rule(step, out, zeros, zeros, &layer, ROWS));
    assert_int_equal(shown(&rig).collectives_left, 5);
    rig_close(&rig);
}

TEST(so_do_those_of_encoders)
{
    struct rig rig;
    open_step(&rig);
    const struct cuda_step *step = &rig.step;
    void *out = rig_filled(&rig, 0, 16 * KIB);
    const void *zeros = rig_filled(&rig, 0, 16 * KIB);
    rig.plan.header->output_count = 0;
    rig_begin(&rig, ROWS);
    rig.step.signal.actions = CUDA_SIGNAL_LEAVE;
    assert_cuda(cuda_launch_add_places(step, out, zeros, zeros, WIDTH, ROWS));
    assert_cuda(cuda_launch_add_layer_norm(step, out, NULL, zeros, zeros, 1, WIDTH, ROWS));
    assert_cuda(cuda_launch_attend_whole(step, out, zeros, 2, WIDTH, 1, ROWS));
    assert_cuda(cuda_launch_activate_plain(step, out, NULL, PLAIN_GELU, WIDTH, ROWS));
    assert_cuda(cuda_launch_pool(step, out, step->type, zeros, POOL_MEAN, WIDTH, ROWS));
    assert_cuda(cuda_launch_emit(step, out, zeros, step->type, WIDTH, ROWS));
    assert_int_equal(shown(&rig).collectives_left, 6);
    rig_close(&rig);
}

/* What attention adds to `work`, with no signal, for a run of rows that starts at a position. */
static uint64_t work_of_attention(uint32_t position, uint32_t rows, uint32_t window)
{
    enum {
        HEAD = 8
    };
    uint32_t pages = DIVIDE_UP(position + rows, PLAN_PAGE_TOKENS);
    struct rig rig;
    rig_open(&rig, ELEMENT_BF16,
             (struct plan_limits){.tokens = rows, .sequences = 1, .page_entries = pages});
    rig.step.multiprocessors = 0; /* so that no slot is spare, as in a large batch */
    rig_add_sequence(&rig, position, rows);
    rig.plan.sequences[0].first_window_entry = 0;
    memset(rig.plan.page_entries, 0, pages * sizeof(uint32_t));
    rig_begin(&rig, rows);
    struct cuda_attention layer = {.query_heads = 1,
                                   .kv_heads = 1,
                                   .head_size = HEAD,
                                   .window = window,
                                   .scale = 1,
                                   .kv_head_of = rig_filled(&rig, 0, sizeof(uint32_t)),
                                   .cache = rig_filled(&rig, 0, cuda_cache_bytes(1, 1, HEAD))};
    void *in = rig_filled(&rig, 0, 16 * KIB);
    void *out = rig_filled(&rig, 0, 16 * KIB);
    void *splits =
        rig_filled(&rig, 0, cuda_attention_scratch_bytes(&rig.plan.limits, 0, 1, 1, HEAD));
    uint64_t before = shown(&rig).work;
    rig.step.signal.actions = 0;
    assert_cuda(cuda_launch_deal_splits(&rig.step, &layer, splits, rows));
    assert_cuda(cuda_launch_attend_decode(&rig.step, out, in, &layer, splits, rows));
    assert_cuda(cuda_launch_attend_prefill(&rig.step, out, in, &layer, rows));
    /* The next signal counts on from there, whichever block's write landed last. */
    bool has_moved = shown(&rig).work != before;
    uint64_t added =
        send(&rig, (struct cuda_signal){.actions = CUDA_SIGNAL_WORK}).work - 1 - before;
    assert_int_equal(has_moved, added > 0);
    rig_close(&rig);
    return added;
}

TEST(attention_over_a_long_context_shows_each_tile)
{
    assert_int_equal(work_of_attention(4096, 65, 0), 2);
    assert_int_equal(work_of_attention(4096, 1, 0), 1);
    assert_int_equal(work_of_attention(4096, 65, 100), 0);
    assert_int_equal(work_of_attention(100, 1, 0), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_trail_is_that_of_the_unpadded_shape),
        cmocka_unit_test(a_step_starts_afresh_and_counts_on_from_the_hosts_work),
        cmocka_unit_test(the_device_counts_its_time_in_collectives_within_a_step),
        cmocka_unit_test(the_warm_up_shows_work_and_no_phase),
        cmocka_unit_test(the_kernels_between_layers_signal_from_a_block_of_their_own),
        cmocka_unit_test(every_launch_carries_its_signal_once),
        cmocka_unit_test(so_do_the_launches_of_gates_and_of_deltanet),
        cmocka_unit_test(so_do_those_of_encoders),
        cmocka_unit_test(attention_over_a_long_context_shows_each_tile),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
