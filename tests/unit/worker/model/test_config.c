#include "tests/support/unit.h"

#include <math.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/base/memory.h"
#include "worker/model/config.h"
#include "worker/model/rope.h"

static struct model_spec config;
static struct error error;

/* Writes JSON that is given with ' for ", and returns the path for the caller to free. */
static char *write_json(const char *name, const char *first_members, const char *members)
{
    char *text = memory_format("{%s%s}", first_members, members);
    for (char *quote = text; (quote = strchr(quote, '\''));)
        *quote = '"';
    char *path = unit_write_file(name, str_from(text));
    free(text);
    return path;
}

/* Loads a small Llama with more members, which replace those of the same name. */
static bool load(const char *members, const char *generation_members)
{
    free(write_json("config.json",
                    "'model_type': 'llama', 'vocab_size': 100, 'hidden_size': 32, "
                    "'intermediate_size': 48, 'num_hidden_layers': 3, 'num_attention_heads': 4, "
                    "'num_key_value_heads': 2, ",
                    members));
    char *path =
        write_json("generation_config.json", "", generation_members ? generation_members : "");
    if (!generation_members)
        unlink(path);
    free(path);
    return model_config_load(unit_folder(), &(struct model_overrides){0}, &config, &error);
}

TEST(absent_settings_take_their_defaults)
{
    assert_true(load("'head_dim': null, 'rope_scaling': null, 'quantization_config': null", NULL));
    assert_string_equal(config.architecture, "LlamaForCausalLM");
    assert_int_equal(config.attentions[0].head_size, 8);
    assert_int_equal(config.max_positions, 2048);
    assert_int_equal(config.stored_type, ELEMENT_F32);
    assert_false(config.tied_embeddings || config.attentions[0].qkv_bias || config.mlp_bias ||
                 config.attentions[0].qk_norm);
    assert_int_equal(config.eos_count, 1);
    assert_int_equal(config.eos_tokens[0], 2);
    struct model_sampling neutral = {1, 1, 0, 1, 0, 0, 0, 0, 0};
    assert_memory_equal(&config.sampling, &neutral, sizeof(neutral));
}

TEST(equivalent_spellings_give_the_same_bytes)
{
    assert_true(load("'torch_dtype': 'bfloat16', 'rope_theta': 500, 'hidden_size': '32', "
                     "'rope_scaling': {'type': 'linear', 'factor': '2'}, "
                     "'model_type': null, 'architectures': ['LLaMAForCausalLM']",
                     NULL));
    struct model_spec older;
    memcpy(&older, &config, sizeof(config));
    assert_true(load("'dtype': 'bfloat16', 'hidden_size': 32.0, 'rope_scaling': {}, "
                     "'rope_parameters': {'rope_type': 'linear', 'factor': 2, 'rope_theta': 500}",
                     NULL));
    assert_memory_equal(&config, &older, sizeof(config));
    assert_int_equal(config.stored_type, ELEMENT_BF16);
}

TEST(end_tokens_are_the_union_of_both_files)
{
    assert_true(load("'eos_token_id': 7", "'eos_token_id': [9, 7, 100, -1, 0]"));
    assert_int_equal(config.eos_count, 3);
    assert_memory_equal(config.eos_tokens, ((int32_t[]){7, 9, 0}), 3 * sizeof(int32_t));
    assert_true(load("'bos_token_id': 1", "'eos_token_id': 9"));
    assert_int_equal(config.eos_count, 1);
    assert_true(load("'eos_token_id': null", NULL));
    assert_int_equal(config.eos_count, 0);
}

TEST(sampling_defaults_come_from_the_generation_file)
{
    assert_true(load("'temperature': 9", "'temperature': 0.5, 'top_p': 0.75, 'min_p': 0.25, "
                                         "'repetition_penalty': 1.5, 'top_k': 20, "
                                         "'max_new_tokens': 2048"));
    struct model_sampling expected = {0.5f, 0.75f, 0.25f, 1.5f, 20, 2048, 0, 0, 0};
    assert_memory_equal(&config.sampling, &expected, sizeof(expected));
    assert_true(load("'a': 1", "'top_k': -1"));
    assert_int_equal(config.sampling.top_k, 0);
    assert_true(load("'a': 1", "'max_new_tokens': 1e12"));
    assert_int_equal(config.sampling.max_tokens, MODEL_MAX_POSITIONS);
    assert_false(load("'a': 1", "'max_new_tokens': 'many'"));
    assert_contains(error.message, "max_new_tokens is \"many\"");
    assert_false(load("'a': 1", "'top_p': 2"));
    assert_contains(error.message,
                    "generation_config.json: line 1: top_p is 2; it must be a number from");
    assert_false(load("'a': 1", "\n\noops"));
    assert_contains(error.message, "generation_config.json: invalid JSON on line 3");
}

TEST(scaling_lengthens_the_context)
{
    assert_true(load("'rope_scaling': {'type': 'linear', 'factor': 4}", NULL));
    assert_int_equal(config.max_positions, 8192);
    assert_true(load("'rope_scaling': {'type': 'yarn', 'factor': 4, "
                     "'original_max_position_embeddings': 1024}",
                     NULL));
    assert_int_equal(config.max_positions, 4096);
    assert_true(load("'rope_scaling': {'type': 'llama3', 'factor': 8, 'low_freq_factor': 1, "
                     "'high_freq_factor': 4, 'original_max_position_embeddings': 1024}",
                     NULL));
    assert_int_equal(config.max_positions, 2048);
    assert_true(load("'rope_scaling': {'type': 'linear', 'factor': 1e6}", NULL));
    assert_int_equal(config.max_positions, MODEL_MAX_POSITIONS);
}

TEST(the_rotary_table_holds_cosines_then_sines)
{
    assert_true(load("'head_dim': 4, 'rope_theta': 100", NULL));
    config.attentions[0].rope.attention_factor = 2;
    float table[2][4];
    for (uint32_t row = 0; row < 2; row++) {
        rotation_fill(model_rope_rotation(&config.attentions[0].rope), 5 + row, table[row]);
        double position = 5 + row;
        double expected[] = {cos(position), cos(position / 10), sin(position), sin(position / 10)};
        for (int i = 0; i < 4; i++)
            assert_true(fabs(table[row][i] - 2 * expected[i]) < 1e-6);
    }
}

TEST(what_cannot_be_run_is_refused_by_name)
{
    static const char *const cases[][2] = {
        {"'architectures': ['JambaForCausalLM']", "architecture JambaForCausalLM is not"},
        {"'architectures': ['LlamaForTokenClassification']", "LlamaForTokenClassification"},
        {"'architectures': ['LlamaForCausalLM'], 'model_type': 'gemma'", "model_type gemma is"},
        {"'model_type': null", "neither architectures nor model_type"},
        {"'dtype': 'float8_e4m3fn'", "float8_e4m3fn"},
        {"'hidden_act': 'gelu'", "hidden_act \"gelu\""},
        {"'hidden_act': 3", "hidden_act is 3; it must be a string"},
        {"'attn_logit_softcapping': 50", "attn_logit_softcapping is not"},
        {"'is_causal': false", "is_causal"},
        {"'partial_rotary_factor': 0.5", "partial_rotary_factor 0.5"},
        {"'rope_parameters': {'partial_rotary_factor': 0.5}", "partial_rotary_factor 0.5"},
        {"'rope_scaling': {'type': 'dynamic', 'factor': 2}", "rope_scaling: type \"dynamic\""},
        {"'rope_parameters': {'rope_type': 'longrope'}", "rope_parameters: type \"longrope\""},
        {"'rope_parameters': {'full_attention': {}}", "full_attention is not"},
        {"'rope_scaling': {'mrope_section': [1, 2]}", "mrope_section is not"},
        {"'rope_scaling': {'type': 'linear'}", "rope_scaling: factor is missing"},
        {"'rope_scaling': {'type': 'yarn', 'factor': 0}", "factor is 0"},
        {"'rope_scaling': {'type': 'llama3', 'factor': 8, 'low_freq_factor': 1, "
         "'high_freq_factor': 1}",
         "must exceed"},
        {"'rope_scaling': 'yarn'", "rope_scaling must be an object"},
        {"'rope_theta': NaN", "rope_theta is NaN"},
        {"'vocab_size': null", "config.json: line 1: vocab_size is missing"},
        {"'vocab_size': 4294967297", "from 1 to 4194304"},
        {"'hidden_size': 32.5", "hidden_size is 32.5; it must be a whole number"},
        {"'hidden_size': '32 or so'", "hidden_size is \"32 or so\""},
        {"'num_hidden_layers': 257", "from 1 to 256"},
        {"'num_attention_heads': 0", "num_attention_heads is 0"},
        {"'num_key_value_heads': 3", "(4) is not a multiple of num_key_value_heads (3)"},
        {"'head_dim': 7", "must be even"},
        {"'hidden_size': 8192", "(head_dim) is 2048"},
        {"'hidden_size': 2", "(head_dim) is 0"},
        {"'tie_word_embeddings': 'no'", "true or false"},
        {"'layer_types': ['full_attention']", "must list 3 layers"},
        {"'layer_types': ['full_attention', 'linear_attention', null]", "\"linear_attention\""},
        {"'layer_types': ['sliding_attention', 1, 1]", "no sliding_window is in effect"},
        {"'eos_token_id': ['</s>']", "must be a token id"},
        {"'eos_token_id': [0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16]", "more than 16"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        if (load(cases[i][0], NULL))
            fail_msg("%s was accepted", cases[i][0]);
        assert_contains(error.message, cases[i][1]);
    }
}

TEST(a_folder_that_is_no_model_is_explained)
{
    char *path =
        unit_write_file("config.json", STR("version https://git-lfs.github.com/spec/v1\n"));
    assert_false(model_config_load(unit_folder(), &(struct model_overrides){0}, &config, &error));
    assert_contains(error.message, "config.json is a Git LFS pointer");
    assert_false(model_config_load(path, &(struct model_overrides){0}, &config, &error));
    assert_contains(error.message, "is not a folder");
    unlink(path);
    free(path);
    free(unit_write_file("tiny.gguf", STR("GGUF")));
    assert_false(model_config_load(unit_folder(), &(struct model_overrides){0}, &config, &error));
    assert_contains(error.message, "has no readable config.json: it holds GGUF files");
}

TEST(a_bad_setting_is_refused_with_its_line)
{
    static const char *const cases[][2] = {
        {"\n'note': {'hidden_act': 1},\n'hidden_act': 'gelu'", "config.json: line 3: hidden_act"},
        {"\r\n\r\n'hidden_size': -1", "config.json: line 3: hidden_size is -1"},
        {"\n'rope_scaling': {\n'type': 'linear'}", "line 2: rope_scaling: factor is missing"},
        {"\n'torch_dtype': 'int8'", "line 2: dtype \"int8\""},
        {"'hidden_size': 2", "config.json: the head size"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_false(load(cases[i][0], NULL));
        assert_contains(error.message, cases[i][1]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(absent_settings_take_their_defaults),
        cmocka_unit_test(equivalent_spellings_give_the_same_bytes),
        cmocka_unit_test(end_tokens_are_the_union_of_both_files),
        cmocka_unit_test(sampling_defaults_come_from_the_generation_file),
        cmocka_unit_test(scaling_lengthens_the_context),
        cmocka_unit_test(the_rotary_table_holds_cosines_then_sines),
        cmocka_unit_test(what_cannot_be_run_is_refused_by_name),
        cmocka_unit_test(a_folder_that_is_no_model_is_explained),
        cmocka_unit_test(a_bad_setting_is_refused_with_its_line),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
