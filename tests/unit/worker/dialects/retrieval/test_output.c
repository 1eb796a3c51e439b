#include "tests/support/unit.h"

#include <math.h>
#include <stdlib.h>

#include "worker/dialects/retrieval/output.h"

static void check_number(float value, struct buffer *text)
{
    buffer_truncate(text, 0);
    output_number(text, value);
    char *end;
    float back = (float)strtod(text->data, &end);
    assert_memory_equal(&back, &value, sizeof(value));
    assert_true(*end == '\0' && text->length < OUTPUT_NUMBER_BYTES);
}

TEST(a_number_gives_its_float_back)
{
    struct buffer text = {0};
    for (uint64_t bits = 0; bits <= UINT32_MAX; bits += 40009) {
        float value;
        memcpy(&value, &(uint32_t){(uint32_t)bits}, sizeof(value));
        if (isfinite(value))
            check_number(value, &text);
    }
    for (int exponent = -6; exponent <= 10; exponent++) {
        float power = (float)pow(10, exponent);
        check_number(-nextafterf(power, 0), &text);
        check_number(-power, &text);
        check_number(-nextafterf(power, INFINITY), &text);
    }
    buffer_free(&text);
}

TEST(a_number_has_a_digit_on_either_side_of_its_point)
{
    static const float values[] = {1, -0.5F, 120, 0.0009765625F, 0};
    struct buffer text = {0};
    for (size_t i = 0; i < COUNT_OF(values); i++) {
        output_number(&text, values[i]);
        buffer_append_byte(&text, ' ');
    }
    assert_string_equal(text.data, "1.0 -0.5 120.0 0.0009765625 0.00000000e+00 ");
    buffer_free(&text);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_number_gives_its_float_back),
        cmocka_unit_test(a_number_has_a_digit_on_either_side_of_its_point),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
