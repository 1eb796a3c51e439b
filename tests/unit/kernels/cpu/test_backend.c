/* Opening, allocating, the frame of a step, and the measurements of the machine. */
#include <sys/mman.h>
#include <unistd.h>

#include "kernels/cpu/limits.h"
#include "rig.h"

static void expect_refusal(const char *path, struct backend_config config, const char *message)
{
    struct rig rig;
    rig_open_with(&rig, path, config);
    assert_null(rig.backend);
    assert_contains(rig.error.message, message);
    rig_close(&rig);
}

TEST(bad_settings_are_named)
{
    expect_refusal("sse9", (struct backend_config){.rank_count = 1, .thread_count = 1},
                   "LOCKSTEP_CPU_PATH is \"sse9\", but on this processor it must be ");
    expect_refusal("", (struct backend_config){.rank_count = 1}, "thread count must be from 1");
    expect_refusal("", (struct backend_config){.rank = 1, .rank_count = 1}, "no rank 1 of 1");
    expect_refusal("", (struct backend_config){.rank_count = 2}, "needs shared memory");
}

TEST(the_variable_forces_a_path)
{
    struct rig rig;
    rig_open(&rig, (struct variant){"portable", 3}, ELEMENT_F16);
    assert_string_equal(ops->describe(rig.backend), "cpu (portable, 3 threads)");
    rig_close(&rig);
#if defined(__x86_64__)
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
        rig_open(&rig, (struct variant){"avx2", 1}, ELEMENT_F16);
        assert_string_equal(ops->describe(rig.backend), "cpu (avx2, 1 thread)");
        rig_close(&rig);
    }
    if (__builtin_cpu_supports("avx512bw")) {
        rig_open(&rig, variants[0], ELEMENT_F16);
        assert_string_equal(ops->describe(rig.backend), "cpu (avx512, 1 thread)");
        rig_close(&rig);
    }
#endif
}

TEST(impossible_requests_are_errors)
{
    struct rig rig;
    rig_open(&rig, variants[0], ELEMENT_F32);
    assert_null(ops->matrix_create(rig.backend, UINT32_MAX, UINT32_MAX, &rig.error));
    assert_contains(rig.error.message, "weights: it is larger than the address space");
    assert_null(ops->cache_create(rig.backend, false, UINT32_MAX, 4096, 256, &rig.error));
    assert_contains(rig.error.message, "MiB for the KV cache: ");
    assert_null(ops->cache_create(rig.backend, false, 1, 1, 514, &rig.error));
    assert_contains(rig.error.message, "even and from 2 to 512, not 514");

    struct backend_matrix *matrix = ops->matrix_create(rig.backend, 4, 1, &rig.error);
    assert_non_null(matrix);
    float values[2] = {0};
    assert_false(ops->matrix_write(rig.backend, matrix, 3, 2, values, ELEMENT_F32, 1, &rig.error));
    assert_contains(rig.error.message, "2 rows from row 3 of a matrix that has 4");
    rig_close(&rig);
}

TEST(caches_take_memory_only_for_the_pages_in_use_and_never_overlap)
{
    enum {
        LAYERS = 30,
        HEADS = 3,
        PAGES = 1024,
        USED = 10
    };
    struct rig rig;
    rig_open(&rig, variants[0], ELEMENT_F32);
    struct backend_cache *caches[LAYERS];
    for (size_t layer = 0; layer < LAYERS; layer++) {
        caches[layer] = ops->cache_create(rig.backend, false, PAGES, HEADS, 64, &rig.error);
        assert_non_null(caches[layer]);
        /* Pages with a window are not spread among these. */
        assert_non_null(ops->cache_create(rig.backend, true, PAGES, HEADS, 64, &rig.error));
    }
    size_t head_bytes = caches[0]->page_bytes;
    for (uint32_t i = 0; i < USED * LAYERS * HEADS; i++) {
        rig.plan.page_entries[0] = i % USED;
        char *head = cpu_cache_page(caches[i / USED % LAYERS], &rig.plan, rig.plan.sequences,
                                    i / USED / LAYERS, 0);
        assert_null(memchr(head, 1, head_bytes));
        memset(head, 1, head_bytes);
    }

    size_t page_size = (size_t)sysconf(_SC_PAGESIZE);
    size_t count = PAGES * LAYERS * HEADS * head_bytes / page_size;
    unsigned char *resident = memory_alloc(count, 1);
    assert_int_equal(mincore(caches[0]->memory->start, count * page_size, resident), 0);
    size_t resident_bytes = 0;
    for (size_t i = 0; i < count; i++)
        resident_bytes += (resident[i] & 1) * page_size;
    assert_in_range(resident_bytes, 1, USED * LAYERS * HEADS * head_bytes + 2 * MIB);
    free(resident);
    rig_close(&rig);
}

static void mark(void *context, struct step_shape shape)
{
    assert_int_equal(shape.token_rows, 5);
    assert_int_equal(shape.output_rows, 2);
    ops->mark(context, 14, PHASE_MLP);
}

TEST(a_step_resets_the_trail_and_shows_its_marks)
{
    struct rig rig;
    rig_open(&rig, variants[0], ELEMENT_F32);
    rig.progress = (struct progress_record){.step = 7, .trail = 9, .collectives_left = 3};
    rig_add_sequence(&rig, 0, 5, 0);
    rig.plan.header->output_count = 2;
    rig_run(&rig, mark, rig.backend, NULL);
    assert_true(rig.progress.step == 7 && rig.progress.work == 0);
    assert_true(rig.progress.trail == 0 && rig.progress.collectives_left == 0);
    assert_true(rig.progress.layer == 14 && rig.progress.phase == PHASE_MLP);

    rig.plan.header->token_count = 6;
    assert_false(ops->run(rig.backend, &rig.plan, mark, rig.backend, NULL, &rig.error));
    assert_contains(rig.error.message, "row 5 of the plan belongs to no sequence");
    rig.plan.header->token_count = 4;
    assert_false(ops->run(rig.backend, &rig.plan, mark, rig.backend, NULL, &rig.error));
    assert_contains(rig.error.message, "sequence 0 of the plan does not fit");
    rig_close(&rig);
}

TEST(measurements_give_a_rate_or_an_error)
{
    struct error error;
    double rate = NAN;
    unsetenv("LOCKSTEP_CPU_PATH");
    assert_true(cpu_measure_bandwidth(2, 4 * MIB, &rate, &error));
    assert_true(rate > 0 && isfinite(rate));
    rate = NAN;
    assert_true(cpu_measure_fma(1, &rate, &error));
    assert_true(rate > 0 && isfinite(rate));
    assert_false(cpu_measure_bandwidth(1, SIZE_MAX / 4, &rate, &error));
    assert_contains(error.message, "for measuring bandwidth");
    assert_false(cpu_measure_fma(0, &rate, &error));
    assert_contains(error.message, "thread count");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bad_settings_are_named),
        cmocka_unit_test(the_variable_forces_a_path),
        cmocka_unit_test(impossible_requests_are_errors),
        cmocka_unit_test(caches_take_memory_only_for_the_pages_in_use_and_never_overlap),
        cmocka_unit_test(a_step_resets_the_trail_and_shows_its_marks),
        cmocka_unit_test(measurements_give_a_rate_or_an_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
