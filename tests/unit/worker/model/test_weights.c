#include "drafts.h"

#include <sys/stat.h>

#include "worker/model/reader.h"

static struct model_spec tiny;
static struct model_files files;
static struct error error;

static void assert_unopenable(const char *cause)
{
    assert_null(model_weights_open(".", NULL, NULL, &files, &error));
    model_files_close(&files);
    assert_contains(error.message, cause);
}

static struct model_weights *open_weights(void)
{
    struct model_weights *weights = model_weights_open(".", NULL, NULL, &files, &error);
    assert_string_equal(weights ? "" : error.message, "");
    return weights;
}

/* The matrices' type if the saved draft fits the config, or -1. */
static int check(struct draft draft, const struct model_spec *config)
{
    save(SINGLE, draft);
    enum element_type type;
    struct model_sources *sources =
        model_sources_open(".", config, model_format_plain, &type, &error);
    int result = sources ? (int)type : -1;
    model_sources_close(sources);
    return result;
}

TEST(rows_are_read_from_their_place_until_the_file_shrinks)
{
    save(SINGLE, draft_model(&tiny, MODEL_PART_COUNT));
    enum element_type type;
    struct model_sources *sources =
        model_sources_open(".", &tiny, model_format_plain, &type, &error);
    struct model_reader *reader = model_reader_create(sources, &tiny);
    const struct model_place down = {MODEL_DOWN, 1, 0};
    struct model_rows rows;
    assert_true(model_reader_rows(reader, down, (struct model_range){3, 1}, &rows, &error));
    assert_int_equal(*(const uint16_t *)rows.values, 1000 * MODEL_DOWN + 1 + 3 * 12);
    assert_int_equal(truncate(SINGLE, 100), 0);
    assert_false(model_reader_rows(reader, down, (struct model_range){0, 1}, &rows, &error));
    assert_contains(error.message, SINGLE " ends early");
    model_reader_destroy(reader);
    model_sources_close(sources);
}

TEST(weights_must_match_the_config_both_ways)
{
    struct model_spec other = tiny;
    other.attentions[0].qkv_bias = true;
    assert_int_equal(check(draft_model(&other, MODEL_PART_COUNT), &other), ELEMENT_BF16);
    assert_int_equal(check(draft_model(&tiny, MODEL_PART_COUNT), &other), -1);
    assert_contains(error.message, "lack model.layers.0.self_attn.q_proj.bias");
    assert_int_equal(check(draft_model(&other, MODEL_PART_COUNT), &tiny), -1);
    assert_contains(error.message, "hold model.layers.0.self_attn.k_proj.bias");
    other = tiny;
    other.layer_count = 3;
    assert_int_equal(check(draft_model(&other, MODEL_PART_COUNT), &tiny), -1);
    assert_contains(error.message, "hold model.layers.2.");
    other.attentions[0].kv_heads = 2;
    assert_int_equal(check(draft_model(&other, MODEL_PART_COUNT), &tiny), -1);
    assert_contains(error.message, "k_proj.weight is 8 by 8, but config.json makes it 4 by 8");

    struct draft draft = draft_model(&tiny, MODEL_PART_COUNT);
    add(&draft, "model.layers.0.self_attn.rotary_emb.inv_freq", "F32", (struct model_shape){1, 2},
        0);
    assert_int_equal(check(draft, &tiny), ELEMENT_BF16);
}

TEST(only_a_tensor_that_is_read_needs_a_known_type)
{
    struct draft draft = draft_model(&tiny, MODEL_PART_COUNT);
    add(&draft, "model.layers.0.self_attn.rotary_emb.inv_freq", "I16", (struct model_shape){1, 2},
        0);
    assert_int_equal(check(draft, &tiny), ELEMENT_BF16);
    draft = draft_model(&tiny, MODEL_FINAL_NORM);
    add(&draft, "model.norm.weight", "I16", (struct model_shape){1, 8}, 0);
    assert_int_equal(check(draft, &tiny), -1);
    assert_contains(error.message, "model.norm.weight has dtype I16");
}

TEST(only_mixed_matrices_widen_the_type)
{
    struct draft draft = draft_model(&tiny, MODEL_FINAL_NORM);
    add(&draft, "model.norm.weight", "F32", (struct model_shape){1, 8}, 0);
    assert_int_equal(check(draft, &tiny), ELEMENT_BF16);
    draft = draft_model(&tiny, MODEL_OUTPUT_HEAD);
    add(&draft, "lm_head.weight", "F16", (struct model_shape){2000, 8}, 0);
    assert_int_equal(check(draft, &tiny), ELEMENT_F32);
}

TEST(a_tied_matrix_may_be_stored_under_either_name_or_both)
{
    struct model_spec tied = tiny;
    tied.tied_embeddings = true;
    assert_int_equal(check(draft_model(&tiny, MODEL_EMBEDDING), &tied), ELEMENT_BF16);
    assert_int_equal(check(draft_model(&tiny, MODEL_OUTPUT_HEAD), &tied), ELEMENT_BF16);
    assert_int_equal(check(draft_model(&tiny, MODEL_OUTPUT_HEAD), &tiny), -1);
    assert_contains(error.message, "does not set tie_word_embeddings");
    assert_int_equal(check(draft_model(&tiny, MODEL_PART_COUNT), &tied), -1);
    assert_contains(error.message, "lm_head.weight differs");
    struct draft draft = draft_model(&tiny, MODEL_OUTPUT_HEAD);
    add(&draft, "lm_head.weight", "BF16", (struct model_shape){2000, 8}, 0);
    assert_int_equal(check(draft, &tied), ELEMENT_BF16);
}

static void save_index(const char *final_norm_file)
{
    char *text = memory_format("{\"weight_map\": {\"lm_head.weight\": \"a.safetensors\", "
                               "\"model.norm.weight\": \"%s\"}}",
                               final_norm_file);
    free(unit_write_file(INDEX, str_from(text)));
    free(text);
}

TEST(the_index_decides_each_tensors_file)
{
    save("a.safetensors", draft_model(&tiny, MODEL_PART_COUNT));
    save_index("b.safetensors");
    assert_unopenable("lacks b.safetensors, one of the 2 shards");
    save("b.safetensors", draft_model(&tiny, MODEL_FINAL_NORM));
    assert_unopenable("b.safetensors lacks model.norm.weight");

    struct draft draft = {0};
    add(&draft, "model.norm.weight", "BF16", (struct model_shape){1, 8}, 77);
    save("b.safetensors", draft);
    struct model_weights *weights = open_weights();
    const struct model_tensor *norm = model_weights_find(weights, "model.norm.weight");
    uint16_t word = 0;
    assert_true(model_files_read(&files, norm->file, norm->offset, &word, sizeof(word), &error));
    assert_int_equal(word, 77);
    assert_null(model_weights_find(weights, "model.embed_tokens.weight"));
    model_weights_free(weights);
    model_files_close(&files);

    const char *const outside[] = {"../b.safetensors", "/b.safetensors", "..",
                                   "b\\u0000.safetensors"};
    for (size_t i = 0; i < COUNT_OF(outside); i++) {
        save_index(outside[i]);
        assert_unopenable("directly inside the folder");
    }
    free(unit_write_file(INDEX, STR("{\"weight_map\": []}")));
    assert_unopenable("has no weight_map");
}

TEST(a_broken_header_is_named)
{
#define TENSOR(name, type, shape, offsets)                                                         \
    "\"" name "\":{\"dtype\":\"" type "\",\"shape\":" shape ",\"data_offsets\":" offsets "}"
    static const char *const cases[][2] = {
        {"{" TENSOR("a", "F32", "[2]", "[0,9]") "}", "is 1 byte shorter than its header says"},
        {"{" TENSOR("a", "F32", "[1]", "[0,4]") "}", "is 4 bytes longer"},
        {"{" TENSOR("a", "F32", "[2]", "[0,9223372036854775807]") "}", "bytes shorter"},
        {"{" TENSOR("a", "F32", "[2]", "[8,0]") "}", "a has invalid data_offsets"},
        {"{" TENSOR("a", "F32", "[2]", "[-8,8]") "}", "a has invalid data_offsets"},
        {"{" TENSOR("a", "F32", "[1]", "[4,8]") "}", "leave a gap"},
        {"{" TENSOR("a", "F32", "[2]", "[0,8]") "," TENSOR("b", "F32", "[1]", "[4,8]") "}",
         "of b overlap"},
        {"{" TENSOR("a", "F32", "[3]", "[0,8]") "}", "needs 12 bytes, but its data_offsets span 8"},
        {"{" TENSOR("a", "F32", "[4294967298]", "[0,8]") "}", "no part of a model has"},
        {"{" TENSOR("a", "F32", "[1,1,1,1,1,1,1,1,2]", "[0,8]") "}", "no part of a model has"},
        {"{" TENSOR("a", "F8_E4M3", "[4]", "[0,8]") "}", "needs 4 bytes"},
        {"{" TENSOR("a", "U8", "[2147483647,2147483647,2147483647]", "[0,8]") "}", "no part of"},
        {"{\"a\": {\"shape\": [8], \"data_offsets\": [0,8]}}", "a has no dtype"},
        {"{\"a\": null}", "a has invalid data_offsets"},
        {"{\"a\":", "has a broken header"},
        {"[]", "has a broken header"},
        {"", "has a broken header"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        save_raw(SINGLE, cases[i][0], STR("12345678"));
        assert_unopenable(cases[i][1]);
    }
}

TEST(other_things_in_place_of_weights_are_named)
{
    assert_unopenable("has neither " SINGLE " nor " INDEX);
    free(unit_write_file("pytorch_model-00001-of-00002.bin", STR("PK")));
    assert_unopenable("PyTorch .bin");
    free(
        unit_write_file(SINGLE, STR("version https://git-lfs.github.com/spec/v1\noid sha256:0\n")));
    assert_unopenable("git lfs pull");
    free(unit_write_file(SINGLE, STR("<!DOCTYPE html>")));
    assert_unopenable("is not a safetensors file");
    save_raw(SINGLE, "{}", STR(""));
    assert_unopenable("hold no weights");
    assert_int_equal(truncate(SINGLE, 9), 0);
    assert_unopenable("ends inside its header");
    assert_int_equal(truncate(SINGLE, 0), 0);
    assert_unopenable("ends early");
    assert_int_equal(unlink(SINGLE) | mkfifo(SINGLE, 0600), 0);
    assert_unopenable("is not a regular file");
}

int main(void)
{
    tiny = llama(2000, 8, 12, 2,
                 (struct model_attention){.query_heads = 2, .kv_heads = 1, .head_size = 4});
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(rows_are_read_from_their_place_until_the_file_shrinks),
        FOLDER_TEST(weights_must_match_the_config_both_ways),
        FOLDER_TEST(only_a_tensor_that_is_read_needs_a_known_type),
        FOLDER_TEST(only_mixed_matrices_widen_the_type),
        FOLDER_TEST(a_tied_matrix_may_be_stored_under_either_name_or_both),
        FOLDER_TEST(the_index_decides_each_tensors_file),
        FOLDER_TEST(a_broken_header_is_named),
        FOLDER_TEST(other_things_in_place_of_weights_are_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
