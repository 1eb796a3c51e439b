/* What a device and its memory decide, and what they do not. No GPU is opened. */
#include "worker/api/fingerprint.h"

#include "tests/support/unit.h"

#include <stdlib.h>

#define POSITIONS 1000000

static int write_model(void **fixture)
{
    (void)fixture;
    free(unit_write_file("config.json",
                         STR("{\"model_type\": \"llama\", \"dtype\": \"float32\", "
                             "\"vocab_size\": 64, \"hidden_size\": 1024, "
                             "\"intermediate_size\": 64, \"num_hidden_layers\": 8, "
                             "\"num_attention_heads\": 8, \"num_key_value_heads\": 1, "
                             "\"max_position_embeddings\": 1000000}")));
    free(unit_write_file("tokenizer.json",
                         STR("{\"model\": {\"type\": \"BPE\", \"vocab\": {\"a\": 0}, "
                             "\"merges\": []}}")));
    return 0;
}

/* On the CPU if `gpu_bytes` is 0. */
static struct served_model *load(uint64_t gpu_bytes, int64_t rank_count, int64_t max_model_len)
{
    const struct engine_settings settings = {
        .model = "tiny",
        .load_format = LOAD_DUMMY,
        .rank_count = rank_count,
        .local_workers = 1,
        .max_model_len = max_model_len,
        .gpu_memory_share = 0.9,
        .kv_cache_bytes = gpu_bytes ? 0 : (int64_t)MIB,
    };
    struct devices devices = {.on_gpu = gpu_bytes > 0};
    for (int64_t rank = 0; rank < rank_count; rank++)
        devices.ladder.memory[rank] = (struct ladder_memory){gpu_bytes, gpu_bytes};
    const struct model_location location = {.folder = (char *)unit_folder()};
    struct error error;
    struct served_model *model = served_model_load(&settings, &devices, &location, &error);
    assert_string_equal(model ? "" : error.message, "");
    return model;
}

TEST(devices_differ_in_numerics_alone)
{
    struct served_model *models[] = {load(0, 1, 0), load(0, 2, OPTION_AUTO), load(80 * GIB, 1, 0),
                                     load(4 * GIB, 2, OPTION_AUTO)};
    assert_string_equal(models[0]->numerics, "cpu/float32/tp1/v" LOCKSTEP_VERSION "/max256");
    assert_string_equal(models[1]->numerics, "cpu/float32/tp2/v" LOCKSTEP_VERSION "/max128");
    assert_string_equal(models[2]->numerics, "cuda/bfloat16/tp1/v" LOCKSTEP_VERSION);
    assert_contains(models[3]->numerics, "cuda/bfloat16/tp2/v" LOCKSTEP_VERSION "/max");
    uint64_t fingerprint = fingerprint_make(models[0], 7);
    for (size_t i = 0; i < COUNT_OF(models); i++) {
        assert_int_equal(fingerprint_make(models[i], 7), fingerprint);
        assert_int_not_equal(fingerprint_make(models[i], 8), fingerprint);
        served_model_free(models[i]);
    }
}

TEST(an_automatic_context_is_the_longest_that_a_gpu_holds)
{
    struct served_model *fitted = load(4 * GIB, 1, OPTION_AUTO);
    assert_in_range(fitted->context_tokens, 2, POSITIONS - 1);
    assert_true(fitted->context_tokens <= fitted->cache_tokens);
    struct served_model *longer = load(4 * GIB, 1, fitted->context_tokens + 1);
    assert_true(longer->context_tokens > longer->cache_tokens);
    served_model_free(longer);
    served_model_free(fitted);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(devices_differ_in_numerics_alone),
        cmocka_unit_test(an_automatic_context_is_the_longest_that_a_gpu_holds),
    };
    return cmocka_run_group_tests(tests, write_model, NULL);
}
