#include "tests/support/unit.h"

#include <math.h>
#include <stdlib.h>

#include "common/base/memory.h"
#include "worker/model/config.h"
#include "worker/model/families/family.h"
#include "worker/model/layout.h"
#include "worker/model/names.h"

#define SIZES                                                                                      \
    "'vocab_size': 100, 'hidden_size': 64, 'intermediate_size': 48, 'num_hidden_layers': 3, "      \
    "'num_attention_heads': 4, 'num_key_value_heads': 2"
#define ONE_FULL_LAYER                                                                             \
    "'sliding_window': 9, 'layer_types': ['sliding_attention', 'sliding_attention', "              \
    "'full_attention']"
#define SMALL_GEMMA4 "'hidden_size_per_layer_input': 0, "

static struct model_spec spec;
static struct error error;

/* Loads a config whose members are given with ' for ". Later members replace earlier ones. */
static bool load(const char *model_type, const char *members)
{
    char *text = memory_format("{'model_type': '%s', " SIZES ", %s}", model_type, members);
    for (char *quote = text; (quote = strchr(quote, '\''));)
        *quote = '"';
    free(unit_write_file("config.json", str_from(text)));
    free(text);
    return model_config_load(unit_folder(), &(struct model_overrides){0}, &spec, &error);
}

/* A model_type, members of its config, and what the refusal says. */
static const char *const refusals[][3] = {
    {"granite", "'num_local_experts': 4", "num_local_experts is not supported"},
    {"granite", "'logits_scaling': 0", "logits_scaling is 0"},
    {"granitemoe", "'num_local_experts': 0", "num_local_experts is 0"},
    {"granitemoe", "'num_local_experts': 1025", "from 1 to 1024"},
    {"granitemoe", "'num_experts_per_tok': 9", "is 9, but there are only 8 experts"},
    {"granitemoe", "'num_local_experts': 64, 'num_experts_per_tok': 33", "from 1 to 32"},
    {"granitemoehybrid", "'a': 1", "all layers are Mamba"},
    {"granitemoehybrid", "'layer_types': ['attention', 'mamba', 'attention']", "\"mamba\" is not"},
    {"granitemoehybrid",
     "'layer_types': ['attention', 'attention', 'attention'], 'position_embedding_type': "
     "'nope'",
     "position_embedding_type must be"},
    {"mixtral", "'num_experts': 4, 'num_local_experts': 5", "(4) and num_local_experts (5) differ"},
    {"mixtral", "'hidden_act': 'gelu'", "hidden_act \"gelu\""},
    {"mixtral", ONE_FULL_LAYER, "sliding_window applies to every layer"},
    {"qwen3_moe", "'use_sliding_window': true, " ONE_FULL_LAYER, "applies to every layer"},
    {"qwen3_moe", "'mlp_only_layers': [3]", "a list of layers from 0 to 2"},
    {"qwen3_moe", "'mlp_only_layers': 1", "mlp_only_layers is 1"},
    {"qwen3_moe", "'decoder_sparse_step': 0", "decoder_sparse_step is 0"},
    {"qwen3_moe", "'dual_chunk_attention_config': {}", "dual_chunk_attention_config is not"},
    {"qwen3_vl_text", "'use_sliding_window': true", "use_sliding_window: true is not"},
    {"qwen3_vl_moe_text", "'norm_topk_prob': false", "norm_topk_prob: false is not"},
    {"qwen3_5_text", "'attn_output_gate': false", "attn_output_gate: false is not"},
    {"qwen3_5_text", "'output_gate_type': 'sigmoid'", "output_gate_type \"sigmoid\""},
    {"qwen3_5_text", "'linear_num_value_heads': 17", "(17) is not a multiple"},
    {"qwen3_5_text", "'linear_key_head_dim': 257", "from 1 to 256"},
    {"qwen3_5_text", "'linear_conv_kernel_dim': 9", "from 1 to 8"},
    {"qwen3_5_text", "'head_dim': 12", "leaves 3 of a head's 12 elements"},
    {"qwen3_5_text", "'partial_rotary_factor': 0", "leaves 0 of"},
    {"qwen3_5_text", "'layer_types': ['sliding_attention', 1, 1]", "\"sliding_attention\" is not"},
    {"qwen3_5_moe_text", "'norm_topk_prob': false", "norm_topk_prob: false is not"},
    {"qwen3_5_moe_text", "'mlp_only_layers': [0]", "mlp_only_layers is not"},
    {"gemma3_text", "'attn_logit_softcapping': 50", "attn_logit_softcapping is not"},
    {"gemma3_text", "'use_bidirectional_attention': true", "use_bidirectional_attention"},
    {"gemma3_text", "'hidden_activation': 'gelu'", "only gelu_pytorch_tanh"},
    {"gemma3_text", "'sliding_window': null", "sliding_window is null"},
    {"gemma3_text", "'rope_parameters': {'rope_theta': 5}", "rope_parameters: rope_theta is not"},
    {"gemma3_text", "'rope_parameters': {'full_attention': {'rope_type': 'dynamic'}}",
     "rope_parameters: full_attention: type \"dynamic\""},
    {"gemma3_text", "'rope_scaling': {'rope_type': 'linear'}", "rope_scaling: factor is missing"},
    {"gemma3", "'text_config': 1", "text_config must be an object"},
    {"gemma3", "'text_config': {'head_dim': 3}", "line 1: text_config: the head size"},
    {"gemma3", "'text_config': {'is_causal': false}", "text_config: is_causal"},
    {"mistral3", "'text_config': {'model_type': 'ministral3'}", "model_type ministral3 is not"},
    {"gemma4_text", "'a': 1", "vocab_size_per_layer_input (262144) must equal vocab_size (100)"},
    {"gemma4_text", "'use_bidirectional_attention': 'all'", "\"all\" is not supported"},
    {"gemma4_text", "'rope_theta': 500", "rope_theta is not supported; use rope_parameters"},
    {"gemma4_text", "'rope_local_base_freq': 50", "rope_local_base_freq is not supported"},
    {"gemma4_text", "'rope_parameters': {}, 'rope_scaling': {'factor': 2}", "rope_scaling is not"},
    {"gemma4_text", "'sliding_window_pattern': 2", "use layer_types"},
    {"gemma4_text", "'global_head_dim': 1024", "global_head_dim is 1024"},
    {"gemma4_text", "'attention_k_eq_v': true, 'num_global_key_value_heads': 3",
     "not a multiple of num_global_key_value_heads (3)"},
    {"gemma4_text", "'num_kv_shared_layers': 1", "leaves layer 2 no earlier layer"},
    {"gemma4_text", "'num_kv_shared_layers': 4", "from 0 to 3"},
    {"gemma4_text", "'layer_types': ['full_attention', 'full_attention', 'sliding_attention']",
     "must end with full_attention"},
    {"gemma4_text", "'per_layer_config': {'1': {'head_dim': 8}}", "layer 1 has other heads"},
    {"gemma4_text", "'per_layer_config': {'2': {'skip': ['mlp']}}",
     "per_layer_config: 2: skip is not"},
    {"gemma4_text", "'per_layer_config': {'3': {}}", "\"3\" must be another layer from 0 to 2"},
    {"gemma4_text", "'per_layer_config': {'2': {}, '02': {}}", "\"02\" must be another layer"},
    {"gemma4_text", SMALL_GEMMA4 "'enable_moe_block': true", "needs num_experts"},
    {"gemma4_text", SMALL_GEMMA4 "'enable_moe_block': true, 'num_experts': 4",
     "top_k_experts is missing"},
    {"gpt_oss", "'swiglu_limit': -1", "swiglu_limit is -1"},
    {"gpt_oss", "'final_logit_softcapping': 30", "final_logit_softcapping is not"},
};

TEST(what_a_family_cannot_run_is_refused_by_name)
{
    for (size_t i = 0; i < COUNT_OF(refusals); i++) {
        if (load(refusals[i][0], refusals[i][1]))
            fail_msg("%s was accepted", refusals[i][1]);
        assert_contains(error.message, refusals[i][2]);
    }
}

TEST(gemma3_caps_its_logits_only_outside_its_wrapper)
{
    assert_true(load("gemma3_text", "'final_logit_softcapping': 5"));
    assert_true(spec.logit_cap == 5);
    assert_true(load("gemma3", "'text_config': {'final_logit_softcapping': 5}"));
    assert_true(spec.logit_cap == 0);
    assert_true(load("gemma4", "'text_config': {'final_logit_softcapping': 5}"));
    assert_true(spec.logit_cap == 5);
}

TEST(a_wrapper_adds_its_end_tokens_and_decides_type_and_tie)
{
    assert_true(load("gemma3", "'eos_token_id': [7, 9], 'torch_dtype': 'bfloat16', "
                               "'text_config': {'eos_token_id': 8, 'dtype': 'float32'}"));
    assert_int_equal(spec.eos_count, 3);
    assert_int_equal(spec.stored_type, ELEMENT_BF16);
    assert_int_equal(spec.vocab_size, 262208);
    assert_true(spec.tied_embeddings);
    assert_true(
        load("gemma3", "'tie_word_embeddings': false, 'text_config': {'dtype': 'float16'}"));
    assert_int_equal(spec.eos_count, 1);
    assert_int_equal(spec.eos_tokens[0], 1);
    assert_int_equal(spec.stored_type, ELEMENT_F16);
    assert_false(spec.tied_embeddings);
    assert_true(load("qwen3_5", "'text_config': {'tie_word_embeddings': true}"));
    assert_true(spec.tied_embeddings);
    assert_true(load("qwen3_5", "'tie_word_embeddings': true, 'text_config': {}"));
    assert_true(spec.tied_embeddings);
    assert_true(load("mistral3", "'tie_word_embeddings': true, 'text_config': {" SIZES "}"));
    assert_false(spec.tied_embeddings);
}

TEST(a_text_model_that_was_cut_from_its_wrapper_is_read_where_it_is)
{
    assert_true(load("gemma3_text", "'text_config': {'vocab_size': 7}"));
    assert_int_equal(spec.vocab_size, 100);
    assert_true(load("gemma3", "'text_config': null"));
    assert_int_equal(spec.vocab_size, 100);
}

TEST(gemmas_context_is_already_scaled)
{
    assert_true(load("gemma3_text", "'rope_scaling': {'rope_type': 'linear', 'factor': 8}"));
    assert_int_equal(spec.max_positions, 131072);
    assert_true(spec.attentions[MODEL_FULL_ATTENTION].rope.frequencies[0] == 0.125f);
    assert_true(spec.attentions[MODEL_WINDOW_ATTENTION].rope.frequencies[0] == 1);
}

TEST(both_ways_to_give_gemma_4_its_heads_agree)
{
    assert_true(load("gemma4_text", SMALL_GEMMA4 "'attention_k_eq_v': true, 'global_head_dim': 64, "
                                                 "'num_global_key_value_heads': 1"));
    struct model_spec older;
    memcpy(&older, &spec, sizeof(spec));
    assert_true(load("gemma4_text", SMALL_GEMMA4
                     "'attention_k_eq_v': true, "
                     "'per_layer_config': {'02': {'head_dim': 64, 'num_key_value_heads': 1}}"));
    assert_memory_equal(&spec, &older, sizeof(spec));
    const struct model_rope *rope = &spec.attentions[MODEL_FULL_ATTENTION].rope;
    assert_int_equal(rope->turned_pairs, 8);
    assert_int_equal(rope->pair_gap, 32);
}

static void check_names(void)
{
    struct model_place place = {0};
    do {
        struct model_name names[MODEL_MAX_NAMES];
        size_t count = model_names_of(&spec, place, names);
        uint32_t last = model_shape_of(&spec, place).rows - 1;
        assert_true(count > 0);
        for (const struct model_name *name = names; name < names + count; name++) {
            uint32_t row = name->first_row + last / name->run * name->stride + last % name->run;
            assert_true(row < name->stored_rows);
            assert_false(model_name_is_spare(&spec, name->text));
        }
    } while (model_place_next(&spec, &place));
}

/* This also shows that no family has more names for a part than MODEL_MAX_NAMES. */
TEST(every_name_of_every_family_lies_within_its_tensor)
{
    const char *decoder = "'layer_types': ['full_attention', 'full_attention', 'full_attention'], "
                          "'position_embedding_type': 'rope', 'vocab_size_per_layer_input': 100, "
                          "'shared_intermediate_size': 8";
    const char *encoder = "'architectures': ['BertForSequenceClassification']";
    for (size_t i = 0; model_families[i]; i++) {
        const struct model_family *family = model_families[i];
        if (!load(family->model_type, family->encoder_prefix ? encoder : decoder))
            fail_msg("%s", error.message);
        assert_int_equal(spec.family, i);
        check_names();
        model_config_make_embedder(&spec);
        check_names();
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(what_a_family_cannot_run_is_refused_by_name),
        cmocka_unit_test(gemma3_caps_its_logits_only_outside_its_wrapper),
        cmocka_unit_test(a_wrapper_adds_its_end_tokens_and_decides_type_and_tie),
        cmocka_unit_test(a_text_model_that_was_cut_from_its_wrapper_is_read_where_it_is),
        cmocka_unit_test(gemmas_context_is_already_scaled),
        cmocka_unit_test(both_ways_to_give_gemma_4_its_heads_agree),
        cmocka_unit_test(every_name_of_every_family_lies_within_its_tensor),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
