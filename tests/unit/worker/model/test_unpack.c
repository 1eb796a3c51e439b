#include "tests/support/unit.h"

#include <stdlib.h>

#include "common/base/memory.h"
#include "worker/model/unpack.h"

/* 36 MB of 16-bit elements, which is more than is transposed at a time. */
#define ROWS 4500
#define COLUMNS 4001

static uint16_t element_at(size_t row, size_t column)
{
    return (uint16_t)(row * 7 + column * 4513);
}

TEST(a_large_transposed_matrix_is_read_from_any_row)
{
    uint16_t *elements = memory_alloc((size_t)ROWS * COLUMNS, sizeof(*elements));
    for (size_t i = 0; i < (size_t)ROWS * COLUMNS; i++)
        elements[i] = element_at(i % ROWS, i / ROWS);
    free(unit_write_file("a", (struct str){(char *)elements, sizeof(*elements) * ROWS * COLUMNS}));
    free(elements);
    static struct model_files files;
    struct error error;
    assert_true(model_files_add(&files, unit_folder(), NULL, "a", &error));

    /* The part is every other stored row. */
    const struct model_stored stored = {
        .rows = {.first = 1, .run = 1, .stride = 2},
        .columns = COLUMNS,
        .values = {.lines = ROWS, .width = COLUMNS, .element_size = 2, .transposed = true},
    };
    struct unpacker unpacker = {.files = &files};
    /* Inside the window, across its end, at the matrix's end, and back before the window. */
    static const uint32_t first_rows[] = {5, 1000, 2095, ROWS / 2 - 10, 2090};
    for (size_t i = 0; i < COUNT_OF(first_rows); i++) {
        const uint16_t *rows = unpack_plain(&unpacker, &stored, first_rows[i], 10, &error);
        assert_non_null(rows);
        for (size_t k = 0; k < (size_t)10 * COLUMNS; k++)
            assert_int_equal(rows[k],
                             element_at(1 + 2 * (first_rows[i] + k / COLUMNS), k % COLUMNS));
    }
    unpacker_free(&unpacker);
    model_files_close(&files);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_large_transposed_matrix_is_read_from_any_row),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
