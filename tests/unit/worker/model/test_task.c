#include "worker/model/task.h"

#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/memory.h"
#include "tests/support/unit.h"
#include "worker/model/config.h"
#include "worker/model/prompts.h"

#define SIZES                                                                                      \
    "'vocab_size': 50, 'hidden_size': 48, 'intermediate_size': 40, 'num_hidden_layers': 2, "       \
    "'num_attention_heads': 6, 'num_key_value_heads': 6, 'max_position_embeddings': 514"
#define CONFIG(architecture, members) "{'architectures': ['" architecture "'], " SIZES members "}"
#define BERT CONFIG("BertModel", "")
#define MODULE(kind, path) "{'type': 'sentence_transformers.models." kind "', 'path': '" path "'}"
#define START "[" MODULE("Transformer", "")
#define POOLED START ", " MODULE("Pooling", "p")
#define DENSE POOLED ", " MODULE("Dense", "d")
#define SHAPE "'in_features': 48, 'out_features': 1"

/* Single quotes stand for double ones. A file without text is absent. */
struct files {
    const char *config;
    const char *modules;
    const char *pooling;
    const char *dense;
    const char *input;
    const char *sentence;
    const char *tokenizer;
    struct model_wish wish;
};

static struct model_spec spec;
static struct error error;

static void write_file(const char *name, const char *content)
{
    char *text = memory_format("%s", content ? content : "");
    for (char *quote = text; (quote = strchr(quote, '\''));)
        *quote = '"';
    char *path = unit_write_file(name, str_from(text));
    if (!content)
        unlink(path);
    free(path);
    free(text);
}

static bool settle(struct files files)
{
    for (const char *name = "pd"; *name; name++) {
        char *path = memory_format("%s/%c", unit_folder(), *name);
        mkdir(path, 0700);
        free(path);
    }
    write_file("config.json", files.config);
    write_file("modules.json", files.modules);
    write_file("p/config.json", files.pooling);
    write_file("d/config.json", files.dense);
    write_file("sentence_bert_config.json", files.input);
    write_file("config_sentence_transformers.json", files.sentence);
    write_file("tokenizer_config.json", files.tokenizer);
    struct model_prompts prompts = {0};
    bool ok = model_config_load(unit_folder(), &(struct model_overrides){0}, &spec, &error) &&
              model_task_settle(unit_folder(), &files.wish, &spec, &error) &&
              model_prompts_load(unit_folder(), &prompts, &error);
    model_prompts_free(&prompts);
    return ok;
}

static const struct {
    const char *message;
    struct files files;
} refusals[] = {
    {"BertForTokenClassification is not", {.config = CONFIG("BertForTokenClassification", "")}},
    {"LlamaForMaskedLM is not", {.config = CONFIG("LlamaForMaskedLM", "")}},
    {"\"alibi\" is not", {.config = CONFIG("BertModel", ", 'position_embedding_type': 'alibi'")}},
    {"is_decoder: true", {.config = CONFIG("BertModel", ", 'is_decoder': true")}},
    {"hidden_act \"relu\"", {.config = CONFIG("BertModel", ", 'hidden_act': 'relu'")}},
    {"leaves none", {.config = CONFIG("RobertaModel", ", 'pad_token_id': 513")}},
    {"must be an even number", {.config = "{'model_type': 'bert', 'num_attention_heads': 7}"}},
    {"from 1 to", {.config = CONFIG("BertForSequenceClassification", ", 'id2label': {}")}},
    {"use_bidirectional_attention: true",
     {.config = CONFIG("Gemma3TextModel", ", 'use_bidirectional_attention': true")}},
    {"use_bidirectional_attention: true",
     {.config = CONFIG("Qwen3Model", ", 'use_bidirectional_attention': true")}},
    {"is_causal: false", {.config = CONFIG("Qwen2Model", ", 'is_causal': false")}},
    {"the model's own code",
     {.config = CONFIG("Qwen2Model", ", 'auto_map': {'AutoModel': 'own.Model'}")}},

    {"modules.json: it must be a list", {.config = BERT, "{}"}},
    {"module 1: path \"../p\"", {.config = BERT, START ", " MODULE("Pooling", "../p") "]"}},
    {"LayerNorm is not supported", {.config = BERT, POOLED ", " MODULE("LayerNorm", "n") "]"}},
    {"own.Pooling is not supported", {.config = BERT, START ", {'type': 'own.Pooling'}]"}},
    {"Dense is out of order", {.config = BERT, START ", " MODULE("Dense", "d") "]"}},
    {"Dense is out of order",
     {.config = BERT, POOLED ", " MODULE("Normalize", "n") ", " MODULE("Dense", "d") "]"}},
    {"Pooling is out of order", {.config = BERT, POOLED ", " MODULE("Pooling", "d") "]"}},
    {"more than 2 Dense",
     {.config = BERT, DENSE ", " MODULE("Dense", "e") ", " MODULE("Dense", "f") "]"}},
    {"and not in t", {.config = BERT, "[" MODULE("Transformer", "t") "]"}},
    {"p/config.json", {.config = BERT, POOLED "]"}},
    {"joins 2 modes", {.config = BERT, POOLED "]", "{'pooling_mode': ['cls', 'mean']}"}},
    {"joins 2 modes",
     {.config = BERT,
      POOLED "]",
      "{'pooling_mode_cls_token': true, 'pooling_mode_max_tokens': true}"}},
    {"by weightedmean", {.config = BERT, POOLED "]", "{'pooling_mode_weightedmean_tokens': true}"}},
    {"by 7 is not", {.config = BERT, POOLED "]", "{'pooling_mode': 7}"}},
    {"but it gets 48", {.config = BERT, DENSE "]", "{}", "{'in_features': 47, 'out_features': 1}"}},
    {"use_residual: true", {.config = BERT, DENSE "]", "{}", "{" SHAPE ", 'use_residual': true}"}},
    {"ReLU is not",
     {.config = BERT, DENSE "]", "{}", "{" SHAPE ", 'activation_function': 'torch.nn.ReLU'}"}},

    {"max_seq_length is 0", {.config = BERT, .input = "{'max_seq_length': 0}"}},
    {"a chat template", {.config = BERT, .input = "{'modality_config': {'message': {}}}"}},
    {"\"fill-mask\" is not", {.config = BERT, .input = "{'transformer_task': 'fill-mask'}"}},
    {"truncate_dim is not", {.config = BERT, .sentence = "{'truncate_dim': 8}"}},
    {"not among the prompts", {.config = BERT, .sentence = "{'default_prompt_name': 'query'}"}},
    {"prompts: query is 3", {.config = BERT, .sentence = "{'prompts': {'query': 3}}"}},
    {"torch.nn.Tanh is not",
     {.config = CONFIG("BertForSequenceClassification", ""),
      .sentence = "{'activation_fn': 'torch.nn.Tanh'}"}},
    {"BertModel cannot generate", {.config = BERT, .wish = {.tasks = 1U << MODEL_GENERATES}}},
    {"BertModel cannot score", {.config = BERT, .wish = {.tasks = 1U << MODEL_SCORES}}},
};

TEST(what_would_need_other_arithmetic_is_refused_by_name)
{
    for (size_t i = 0; i < COUNT_OF(refusals); i++) {
        if (settle(refusals[i].files))
            fail_msg("no refusal with \"%s\"", refusals[i].message);
        assert_contains(error.message, refusals[i].message);
    }
}

TEST(a_generator_stays_one_unless_a_module_pools)
{
    const char *config = CONFIG("Qwen3ForCausalLM", "");
    assert_true(settle((struct files){.config = config, START ", " MODULE("LogitScore", "l") "]"}));
    assert_int_equal(spec.output.task, MODEL_GENERATES);
    assert_true(
        settle((struct files){.config = config, POOLED "]", "{'pooling_mode': 'lasttoken'}"}));
    assert_int_equal(spec.output.task, MODEL_EMBEDS);
    assert_false(spec.output.normalises || spec.output.is_guessed);
}

TEST(the_longest_input_is_the_authors)
{
    struct files files = {.config = CONFIG("XLMRobertaModel", ""),
                          .tokenizer = "{'model_max_length': 1e30}"};
    assert_true(settle(files));
    assert_int_equal(spec.output.usual_positions, 512);
    files.tokenizer = "{'model_max_length': 100}";
    assert_true(settle(files));
    assert_int_equal(spec.output.usual_positions, 100);
    files.input = "{'max_seq_length': 256}";
    assert_true(settle(files));
    assert_int_equal(spec.output.usual_positions, 256);
    files.input = "{'max_seq_length': 514}";
    assert_true(settle(files));
    assert_int_equal(spec.output.usual_positions, 512);
}

#define SCORER(members) CONFIG("BertForSequenceClassification", ", 'num_labels': 1" members)
#define OLD_IDENTITY ", 'sbert_ce_default_activation_function': 'torch.nn.Identity'"

TEST(a_score_has_the_activation_that_is_named_last)
{
    static const struct {
        enum model_score_activation expected;
        struct files files;
    } cases[] = {
        {MODEL_SCORE_SIGMOID, {.config = SCORER("")}},
        {MODEL_SCORE_IDENTITY, {.config = CONFIG("BertForSequenceClassification", "")}},
        {MODEL_SCORE_IDENTITY, {.config = SCORER(OLD_IDENTITY)}},
        {MODEL_SCORE_SIGMOID,
         {.config = SCORER(OLD_IDENTITY
                           ", 'sentence_transformers': {'activation_fn': 'torch.nn.Sigmoid'}")}},
        {MODEL_SCORE_SIGMOID,
         {.config = SCORER(OLD_IDENTITY), .sentence = "{'activation_fn': 'torch.nn.Sigmoid'}"}},
        {MODEL_SCORE_SIGMOID, {.config = SCORER(OLD_IDENTITY), .wish.activation = 1}},
        {MODEL_SCORE_IDENTITY, {.config = SCORER(""), .wish.activation = -1}},
        {MODEL_SCORE_SIGMOID,
         {.config = BERT,
          DENSE "]",
          "{}",
          "{" SHAPE "}",
          .sentence = "{'model_type': 'CrossEncoder'}"}},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_true(settle(cases[i].files));
        assert_int_equal(spec.output.task, MODEL_SCORES);
        assert_int_equal(spec.output.score_activation, cases[i].expected);
    }
}

TEST(a_classifier_can_be_asked_to_embed)
{
    assert_true(
        settle((struct files){.config = SCORER(""), .wish = {.tasks = 1U << MODEL_EMBEDS}}));
    assert_int_equal(spec.output.width, 48);
    assert_int_equal(spec.output.dense_count, 0);
    assert_true(
        settle((struct files){.config = SCORER(""), .wish = {.tasks = ~(1U << MODEL_GENERATES)}}));
    assert_int_equal(spec.output.task, MODEL_SCORES);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(what_would_need_other_arithmetic_is_refused_by_name),
        cmocka_unit_test(a_generator_stays_one_unless_a_module_pools),
        cmocka_unit_test(the_longest_input_is_the_authors),
        cmocka_unit_test(a_score_has_the_activation_that_is_named_last),
        cmocka_unit_test(a_classifier_can_be_asked_to_embed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
