/* What the spec, a device and its memory decide, and what they do not. No GPU is opened. */
#include "worker/generation/fingerprint.h"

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

#define AT(field) offsetof(struct model_spec, field)
#define IN_BOTH(field) AT(attentions[0].field), AT(attentions[1].field)

TEST(every_field_of_the_network_counts)
{
    const size_t fields[] = {
        AT(architecture),
        AT(vocab_size),
        AT(hidden_size),
        AT(layer_count),
        AT(layers[0].mlp_units),
        AT(layers[1].mixer),
        AT(layers[2].mlp_units),
        AT(layers[2].has_experts),
        AT(layers[1].borrows_cache),
        IN_BOTH(query_heads),
        IN_BOTH(kv_heads),
        IN_BOTH(head_size),
        IN_BOTH(window),
        IN_BOTH(scale),
        IN_BOTH(qkv_bias),
        IN_BOTH(output_bias),
        IN_BOTH(qk_norm),
        IN_BOTH(value_norm),
        IN_BOTH(gated),
        IN_BOTH(sinks),
        IN_BOTH(values_are_keys),
        IN_BOTH(rope.turned_pairs),
        IN_BOTH(rope.pair_gap),
        IN_BOTH(rope.frequencies[63]),
        IN_BOTH(rope.attention_factor),
        AT(delta_net.key_heads),
        AT(delta_net.value_heads),
        AT(delta_net.key_size),
        AT(delta_net.value_size),
        AT(delta_net.convolution_size),
        AT(experts.count),
        AT(experts.chosen),
        AT(experts.units),
        AT(experts.among_chosen),
        AT(experts.bias),
        AT(experts.shared_gate),
        AT(experts.own_norms),
        AT(activation.kind),
        AT(activation.slope),
        AT(activation.limit),
        AT(layer_input_size),
        AT(norm_epsilon),
        AT(norm_offset),
        AT(embedding_scale),
        AT(block_scale),
        AT(logit_scale),
        AT(logit_cap),
        AT(output_norms),
        AT(layer_scales),
        AT(mlp_bias),
        AT(tied_embeddings),
    };
    struct served_model *model = load(0, 1, 0);
    struct model_spec spec = *model->config;
    spec.attentions[MODEL_WINDOW_ATTENTION] = spec.attentions[MODEL_FULL_ATTENTION];
    spec.attentions[MODEL_WINDOW_ATTENTION].window = 8;
    spec.layers[2].mixer = MODEL_DELTA_NET;
    spec.layers[3].mixer = MODEL_WINDOW_ATTENTION;
    struct served_model changed = *model;
    changed.config = &spec;

    uint64_t fingerprints[COUNT_OF(fields) + 1] = {fingerprint_make(&changed, 7)};
    for (size_t i = 0; i < COUNT_OF(fields); i++) {
        ((uint8_t *)&spec)[fields[i]] ^= 1;
        fingerprints[i + 1] = fingerprint_make(&changed, 7);
        ((uint8_t *)&spec)[fields[i]] ^= 1;
        for (size_t earlier = 0; earlier <= i; earlier++)
            assert_int_not_equal(fingerprints[i + 1], fingerprints[earlier]);
    }
    served_model_free(model);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(devices_differ_in_numerics_alone),
        cmocka_unit_test(an_automatic_context_is_the_longest_that_a_gpu_holds),
        cmocka_unit_test(every_field_of_the_network_counts),
    };
    return cmocka_run_group_tests(tests, write_model, NULL);
}
