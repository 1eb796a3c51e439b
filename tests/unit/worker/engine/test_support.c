#include "worker/engine/support.h"

#include "tests/support/unit.h"

static struct model_spec hybrid(void)
{
    return (struct model_spec){
        .vocab_size = 524288,
        .layer_count = 3,
        .layers = {{.mixer = MODEL_FULL_ATTENTION},
                   {.mixer = MODEL_WINDOW_ATTENTION},
                   {.mixer = MODEL_DELTA_NET}},
        .attentions = {{.head_size = 512}, {.head_size = 8}},
        .delta_net = {.key_size = 12, .value_size = 7},
    };
}

static void assert_refused(const struct model_spec *spec, const char *cause)
{
    struct error error;
    assert_false(support_check_gpu(&(struct engine_settings){0}, spec, &error));
    assert_non_null(strstr(error.message, cause));
    assert_non_null(strstr(error.message, "--device cpu"));
}

TEST(each_size_that_a_gpu_cannot_take_is_named)
{
    struct error error;
    struct model_spec spec = hybrid();
    assert_true(support_check_gpu(&(struct engine_settings){0}, &spec, &error));
    spec.vocab_size++;
    assert_refused(&spec, "vocabulary of 524289 tokens");
    for (size_t kind = 0; kind < MODEL_ATTENTION_KINDS; kind++) {
        spec = hybrid();
        spec.attentions[kind].head_size = 20;
        assert_refused(&spec, "heads have size 20");
    }
    spec = hybrid();
    spec.delta_net.key_size = 6;
    assert_refused(&spec, "keys have size 6");
    spec.layer_count--;
    assert_true(support_check_gpu(&(struct engine_settings){0}, &spec, &error));
}

TEST(float16_is_kept_only_where_it_is_safe)
{
    struct model_spec spec = hybrid();
    assert_int_equal(support_gpu_type(&spec, ELEMENT_F32), ELEMENT_BF16);
    assert_int_equal(support_gpu_type(&spec, ELEMENT_F16), ELEMENT_F16);
    spec.overflows_float16 = true;
    assert_int_equal(support_gpu_type(&spec, ELEMENT_F16), ELEMENT_BF16);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_size_that_a_gpu_cannot_take_is_named),
        cmocka_unit_test(float16_is_kept_only_where_it_is_safe),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
