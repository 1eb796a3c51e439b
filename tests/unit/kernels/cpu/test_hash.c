#include "kernels/cpu/coding.h"
#include "rig.h"

static uint64_t hash_all(struct rig *rig)
{
    const struct slice_list *slices = ops->slices(rig->backend);
    uint64_t sum = 0;
    for (size_t i = 0; i < slices->count; i++) {
        uint64_t hash;
        assert_true(ops->hash_slice(rig->backend, slices->all[i], &hash, &rig->error));
        sum += hash;
    }
    return sum;
}

/* A bit of every `stride`th byte, from the last down. */
static void assert_flips_are_found(struct rig *rig, const void *memory, size_t bytes, size_t stride)
{
    uint64_t loaded = hash_all(rig);
    for (size_t i = 0; i < bytes; i += stride) {
        uint8_t *byte = (uint8_t *)memory + bytes - 1 - i;
        *byte ^= 1 << i / 8 % 8;
        assert_int_not_equal(hash_all(rig), loaded);
        *byte ^= 1 << i / 8 % 8;
    }
    assert_int_equal(hash_all(rig), loaded);
}

TEST(every_byte_of_a_quantised_matrix_counts_and_so_do_its_tables)
{
    enum {
        ROWS = 17,
        COLUMNS = 21,
        GROUPS = 3
    };
    uint16_t group_of[COLUMNS];
    for (size_t i = 0; i < COLUMNS; i++)
        group_of[i] = i % GROUPS;
    const struct weight_format formats[] = {{WEIGHT_FP8, WEIGHT_SCALE_F32, false, false},
                                            {WEIGHT_INT8, WEIGHT_SCALE_F32, true, true},
                                            {WEIGHT_INT4, WEIGHT_SCALE_F16, true, false},
                                            {WEIGHT_FP4, WEIGHT_SCALE_E8M0, false, true}};
    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        struct rig rig;
        rig_open(&rig, variants[0], ELEMENT_BF16);
        struct weight_shape shape = {.format = formats[i],
                                     .rows = ROWS,
                                     .columns = COLUMNS,
                                     .group_count = GROUPS,
                                     .group_of = group_of};
        const struct backend_matrix *matrix =
            ops->quantised_create(rig.backend, &shape, &rig.error);
        assert_flips_are_found(&rig, matrix->panels, 2 * matrix->panel_bytes, 1);
        assert_flips_are_found(&rig, matrix->coding->group_ends, GROUPS * sizeof(uint32_t), 1);
        assert_flips_are_found(&rig, matrix->coding->order, COLUMNS * sizeof(uint32_t), 1);
        assert_flips_are_found(&rig, matrix->coding, sizeof(*matrix->coding), 1);
        rig_close(&rig);
    }
}

TEST(so_do_constants_and_frequencies)
{
    struct rig rig;
    rig_open(&rig, variants[0], ELEMENT_BF16);
    const float values[] = {1, 0.5F, 0.25F};
    assert_flips_are_found(&rig, rig_constant(&rig, values, 3)->values, sizeof(values), 1);
    /* The handle starts with the rotation, which points to its copy of the frequencies. */
    const struct rotation *kept = (const struct rotation *)ops->rotations_create(
        rig.backend, (struct rotation){3, 1, values}, 8, &rig.error);
    assert_flips_are_found(&rig, kept->frequencies, sizeof(values), 1);
    assert_flips_are_found(&rig, &kept->factor, sizeof(kept->factor), 1);
    rig_close(&rig);
}

TEST(a_large_matrix_is_covered_by_its_slices_with_any_number_of_threads)
{
    for (size_t i = 0; i < 2; i++) {
        struct rig rig;
        rig_open(&rig, variants[i], ELEMENT_BF16);
        const struct backend_matrix *matrix =
            ops->matrix_create(rig.backend, 1040, 1025, &rig.error);
        size_t bytes = 1040 / CPU_LANES * matrix->panel_bytes;
        assert_true(ops->slices(rig.backend)->count > 2);
        assert_flips_are_found(&rig, matrix->panels, bytes, 100003);
        assert_flips_are_found(&rig, matrix->panels, 1, 1);
        rig_close(&rig);
    }
}

static uint64_t hash_rows(struct rig *rig, const struct backend_buffer *buffer, uint32_t rows)
{
    uint64_t hash;
    assert_true(ops->hash_buffer(rig->backend, buffer, rows, &hash, &rig->error));
    return hash;
}

TEST(a_buffer_is_hashed_by_its_values_and_their_order_and_not_its_padding)
{
    struct rig rig;
    rig_open(&rig, variants[0], ELEMENT_BF16);
    const float values[] = {1, 2, 3, 4, 5, 6, 7, 8, 9};
    struct backend_buffer *buffer = rig_buffer(&rig, BUFFER_ACTIVATIONS, 3, 3, values);
    uint64_t first = hash_rows(&rig, buffer, 2);
    cpu_buffer_row(buffer, 0)[3] = cpu_buffer_row(buffer, 2)[0] = 0;
    assert_int_equal(hash_rows(&rig, buffer, 2), first);
    cpu_buffer_row(buffer, 1)[2] = nextafterf(6, 7);
    assert_int_not_equal(hash_rows(&rig, buffer, 2), first);
    rig_write(buffer, 0, 2, (const float[]){4, 5, 6, 1, 2, 3});
    assert_int_not_equal(hash_rows(&rig, buffer, 2), first);
    rig_close(&rig);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_byte_of_a_quantised_matrix_counts_and_so_do_its_tables),
        cmocka_unit_test(so_do_constants_and_frequencies),
        cmocka_unit_test(a_large_matrix_is_covered_by_its_slices_with_any_number_of_threads),
        cmocka_unit_test(a_buffer_is_hashed_by_its_values_and_their_order_and_not_its_padding),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
