#include "tests/support/unit.h"

#include <stdlib.h>

#include "common/base/memory.h"
#include "common/base/random.h"
#include "common/base/thread.h"
#include "common/base/utf8.h"
#include "worker/text/tokenizer.h"

/* Files are written with ` for ", to spare the backslashes. */
#define TINY_MODEL "`model`: {`vocab`: {`a`: 0, `b`: 1, `ab`: 2}, `merges`: [`a b`]}"
#define WITH_PART(part) "{" part ", " TINY_MODEL "}"
#define WITH_MODEL(members) "{`model`: {" members "}}"
#define WITH_TABLES(vocab, merges) WITH_MODEL("`vocab`: " vocab ",\n`merges`: " merges)
#define WITH_CHARSMAP(text)                                                                        \
    WITH_PART("`normalizer`: {`type`: `Precompiled`, `precompiled_charsmap`: `" text "`}")
#define WITH_SPLIT(expression)                                                                     \
    WITH_PART("`pre_tokenizer`: {`type`: `Split`, `behavior`: `Isolated`, "                        \
              "`pattern`: {`Regex`: `" expression "`}}")
#define WITH_DECODERS(steps) WITH_PART("`decoder`: {`type`: `Sequence`, `decoders`: [" steps "]}")
#define WITH_TEMPLATE(members)                                                                     \
    WITH_PART("`post_processor`: {`type`: `TemplateProcessing`, " members "}")

static const char SENTENCEPIECE[] =
    "{`added_tokens`: [{`content`: `<s>`, `special`: true, `normalized`: true},"
    "                  {`content`: `<tool call>`, `normalized`: false, `rstrip`: true}],"
    " `normalizer`: {`type`: `Sequence`, `normalizers`: [{`type`: `NFC`},"
    "     {`type`: `Prepend`, `prepend`: `▁`},"
    "     {`type`: `Replace`, `pattern`: {`String`: ` `}, `content`: `▁`}]},"
    " `pre_tokenizer`: {`type`: `Digits`, `individual_digits`: true},"
    " `post_processor`: {`type`: `TemplateProcessing`, `special_tokens`: {`<s>`: {`ids`: [0]}},"
    "     `single`: [{`SpecialToken`: {`id`: `<s>`}}, {`Sequence`: {`id`: `A`}}]},"
    " `decoder`: {`type`: `Sequence`, `decoders`: ["
    "     {`type`: `Replace`, `pattern`: {`String`: `▁`}, `content`: ` `},"
    "     {`type`: `ByteFallback`}, {`type`: `Fuse`},"
    "     {`type`: `Strip`, `content`: ` `, `start`: 1, `stop`: 0}]},"
    " `model`: {`type`: `BPE`, `byte_fallback`: true, `unk_token`: `<unk>`,"
    "     `vocab`: {`<s>`: 0, `<0xC3>`: 1, `<0xA9>`: 2, `▁`: 3, `a`: 4, `aa`: 5, `▁aa`: 6,"
    "               `\\u0000`: 7, `\\u0000a`: 8, `\\ud83d\\ude00`: 9},"
    "     `merges`: [[`a`, `a`], `▁ aa`, [`\\u0000`, `a`]]}}";

static struct tokenizer *try_load(struct str text, struct error *error)
{
    char *json = memory_copy(text.data, text.length);
    for (size_t i = 0; i < text.length; i++) {
        if (json[i] == '`')
            json[i] = '"';
    }
    char *path = unit_write_file("tokenizer.json", (struct str){json, text.length});
    struct tokenizer *tokenizer = tokenizer_load(path, error);
    free(path);
    free(json);
    return tokenizer;
}

static struct tokenizer *load(const char *text)
{
    struct error error;
    struct tokenizer *tokenizer = try_load(str_from(text), &error);
    if (!tokenizer)
        fail_msg("%s", error.message);
    return tokenizer;
}

static void assert_ids(const struct token_list *tokens, const char *expected)
{
    struct buffer text = {0};
    for (size_t i = 0; i < tokens->count; i++)
        buffer_format(&text, "%s%d", i ? " " : "", tokens->ids[i]);
    assert_str_equal(buffer_str(&text), expected);
    buffer_free(&text);
}

struct refusal {
    const char *file;
    const char *message;
};

static void assert_refused(const struct refusal *cases, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        struct error error;
        if (try_load(str_from(cases[i].file), &error))
            fail_msg("accepted %s", cases[i].file);
        assert_contains(error.message, "tokenizer.json");
        assert_contains(error.message, cases[i].message);
    }
}

TEST(encoding_appends_and_a_failure_leaves_the_list_alone)
{
    struct tokenizer *tokenizer = load(SENTENCEPIECE);
    struct token_list tokens = {0};
    struct error error;
    assert_true(tokenizer_encode(tokenizer, STR("aaa é"), true, &tokens, &error));
    assert_true(tokenizer_encode(tokenizer, (struct str){0}, false, &tokens, &error));
    assert_true(tokenizer_encode(tokenizer, STR("<tool call> \0a😀"), false, &tokens, &error));
    assert_ids(&tokens, "0 6 4 3 1 2 10 3 8 9");

    assert_false(tokenizer_encode(tokenizer, STR("aa\xC3"), true, &tokens, &error));
    assert_contains(error.message, "not valid UTF-8 at byte 2");
    assert_false(tokenizer_encode(tokenizer, STR("a<tool call>z"), true, &tokens, &error));
    assert_contains(error.message, "neither U+007A nor its \"unk_token\"");
    assert_int_equal(tokens.count, 10);
    token_list_free(&tokens);
    tokenizer_free(tokenizer);
}

TEST(single_tokens_can_be_looked_up)
{
    struct tokenizer *tokenizer = load(SENTENCEPIECE);
    assert_int_equal(tokenizer_size(tokenizer), 11);
    assert_int_equal(tokenizer_find(tokenizer, STR("▁aa")), 6);
    assert_int_equal(tokenizer_find(tokenizer, STR("\0a")), 8);
    assert_int_equal(tokenizer_find(tokenizer, STR("<s>")), 0);
    assert_int_equal(tokenizer_find(tokenizer, STR("<tool call>")), 10);
    assert_int_equal(tokenizer_find(tokenizer, (struct str){0}), -1);
    assert_true(tokenizer_is_special(tokenizer, 0));
    assert_false(tokenizer_is_special(tokenizer, 10));
    assert_str_equal(tokenizer_token_bytes(tokenizer, 6), " aa");
    assert_str_equal(tokenizer_token_bytes(tokenizer, 1), "\xC3");
    assert_true(tokenizer_strips_leading_space(tokenizer));

    const int32_t outside[] = {-1, 11, INT32_MAX, INT32_MIN};
    for (size_t i = 0; i < COUNT_OF(outside); i++) {
        assert_false(tokenizer_is_special(tokenizer, outside[i]));
        assert_str_equal(tokenizer_token_bytes(tokenizer, outside[i]), "");
    }
    tokenizer_free(tokenizer);
}

TEST(decoding_appends_and_skips_a_special_token_even_if_it_is_normalized)
{
    struct tokenizer *tokenizer = load(SENTENCEPIECE);
    const int32_t ids[] = {0, 6, 1, -5, 2, 99, 4, 1};
    struct buffer text = {0};
    tokenizer_decode(tokenizer, ids, COUNT_OF(ids), true, &text);
    tokenizer_decode(tokenizer, NULL, 0, true, &text);
    tokenizer_decode(tokenizer, ids, 2, false, &text);
    assert_str_equal(buffer_str(&text), "aaéa\uFFFD<s> aa");
    buffer_free(&text);
    tokenizer_free(tokenizer);
}

TEST(broken_files_are_refused_with_the_cause)
{
    static const struct refusal cases[] = {
        {"", "expected a JSON object"},
        {"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"},
        {"[]", "model: expected an object"},
        {"{`model`: {`vocab`: {\n`a`: 0,\n`b", "invalid JSON on line 3"},
        {WITH_MODEL("`vocab`: {\n\n}, `merges`: [],\n`x`: ?"), "invalid JSON on line 4"},
        {WITH_MODEL("`type`: `BPE`, `merges`: []"), "\"vocab\" is missing"},
        {WITH_MODEL("`type`: `BPE`, `vocab`: {}"), "\"merges\" is missing"},
        {WITH_MODEL("`merges`: [], `fuse_unk`: 1"), "\"fuse_unk\" must be true or false"},
        {WITH_TABLES("{}", "[]"), "the vocabulary is empty"},
        {WITH_TABLES("[]", "[]"), "vocab, line 1: expected {"},
        {WITH_TABLES("{`a`: 0} 1", "[]"), "text after the end"},
        {WITH_TABLES("{`a`: 0,}", "[]"), "expected a token"},
        {WITH_TABLES("{`\\ud800`: 0}", "[]"), "expected a token"},
        {WITH_TABLES("{`\\q`: 0}", "[]"), "expected a token"},
        {WITH_TABLES("{\n`\xFF`: 0}", "[]"), "line 2 is not valid UTF-8"},
        {WITH_TABLES("{`a`: -1}", "[]"), "the id of \"a\" must be from 0 to 4194303"},
        {WITH_TABLES("{`a`: 18446744073709551616}", "[]"), "must be from 0 to 4194303"},
        {WITH_TABLES("{`a`: 0.5}", "[]"), "expected a comma or }"},
        {WITH_TABLES("{`a`: 0, `a`: 1}", "[]"), "\"a\" is listed twice"},
        {WITH_TABLES("{`a`: 0, `b`: 0}", "[]"), "two tokens have id 0"},
        {WITH_TABLES("{`a`: 0}", "[`a a`]"), "merges, line 2: \"aa\" is not in the vocabulary"},
        {WITH_TABLES("{`a`: 0}", "[`a`]"), "expected \"a b\" or"},
        {WITH_TABLES("{`a`: 0}", "[`a a a`]"), "expected \"a b\" or"},
        {WITH_TABLES("{`a`: 0}", "[[`a`, `a`, `a`]]"), "expected \"a b\" or"},
        {WITH_PART("`added_tokens`: {}"), "added_tokens: expected a list"},
        {WITH_PART("`added_tokens`: [null]"), "entry 0: \"content\" must be a string"},
        {"{`added_tokens`: [{`content`: `x`}], `model`: {`vocab`: {`a`: 1}, `merges`: []}}",
         "\"x\" would take id 1"},
        {WITH_PART("`normalizer`: {`type`: `Lowercase`}, "
                   "`added_tokens`: [{`content`: `x`}, {`content`: `X`}]"),
         "tokens 3 and 4 are the same once normalized"},
        {WITH_PART("`normalizer`: {`type`: `Strip`, `strip_left`: true}, "
                   "`added_tokens`: [{`content`: ` `}]"),
         "empty once normalized"},
        {WITH_PART("`normalizer`: 3"), "normalizer: \"type\" must be a string"},
        {WITH_PART("`normalizer`: {`type`: `Sequence`}"), "\"normalizers\" must be a list"},
        {WITH_PART("`normalizer`: {`type`: `Replace`, `pattern`: {`String`: ``}}"), "not empty"},
        {WITH_PART("`decoder`: {`type`: `Metaspace`, `replacement`: `ab`}"), "one character"},
        {WITH_SPLIT("(a"), "Split: regular expression: missing closing parenthesis"},
        {WITH_TEMPLATE("`single`: []"), "must hold sequence A once"},
        {WITH_TEMPLATE("`single`: [{`SpecialToken`: {`id`: `x`}}]"), "has no ids for \"x\""},
        {WITH_TEMPLATE("`single`: [{`SpecialToken`: {`id`: `x`}}], "
                       "`special_tokens`: {`x`: {`ids`: [3]}}"),
         "the ids of \"x\" must be from 0 to 2"},
        {WITH_PART("`post_processor`: {`type`: `BertProcessing`}"), "must be a token and its id"},
        {WITH_PART("`post_processor`: {`type`: `BertProcessing`, `cls`: [`x`, 3]}"), "from 0 to 2"},
        {WITH_MODEL("`type`: `Unigram`, `vocab`: [[`a`, 1e999]]"),
         "line 1: expected [\"token\", score]"},
        {WITH_MODEL("`type`: `Unigram`, `vocab`: [[`a`, 0], [`a`, 0]]"), "\"a\" is listed twice"},
        {WITH_MODEL("`unk_id`: 1, `vocab`: [[`a`, 0]]"), "\"unk_id\" must be from 0 to 0"},
        {WITH_MODEL("`type`: `WordPiece`, `vocab`: {`a`: 0}"), "WordPiece: \"unk_token\" must be"},
        {WITH_CHARSMAP("AAA"), "is not base64"},
        {WITH_CHARSMAP("CAAAAAAAAAA="), "is cut short"},
        {WITH_CHARSMAP("BAAAAAAAAAD/"), "not valid UTF-8"},
    };
    assert_refused(cases, COUNT_OF(cases));

    struct error error;
    assert_null(tokenizer_load("/nonexistent/tokenizer.json", &error));
    assert_contains(error.message, "/nonexistent/tokenizer.json");
}

TEST(what_is_not_implemented_is_refused_by_name)
{
    static const struct refusal cases[] = {
        {WITH_PART("`version`: `2.0`"), "version 2.0 is not supported"},
        {WITH_MODEL("`type`: `WordLevel`, `vocab`: {`a`: 0}"), "WordLevel is not supported"},
        {WITH_MODEL("`vocab`: {`a`: 0}"), "a model without merges is not supported"},
        {WITH_MODEL("`type`: `BPE`, `dropout`: 0.1"), "\"dropout\" is not supported"},
        {WITH_MODEL("`type`: `BPE`, `end_of_word_suffix`: `</w>`"), "\"end_of_word_suffix\""},
        {WITH_PART("`normalizer`: {`type`: `Nmt`}"), "Nmt: not supported"},
        {WITH_PART("`pre_tokenizer`: {`type`: `Punctuation`}"), "Punctuation: not supported"},
        {WITH_PART("`pre_tokenizer`: {`type`: `Split`, `behavior`: `Odd`}"), "behavior \"Odd\""},
        {WITH_PART("`normalizer`: {`type`: `Strip`, `strip_left`: true}, `pre_tokenizer`: "
                   "{`type`: `Metaspace`, `replacement`: `_`, `prepend_scheme`: `first`}"),
         "prepend_scheme \"first\" is not supported after"},
        {WITH_PART("`post_processor`: {`type`: `OddProcessing`}"), "OddProcessing: not"},
        {WITH_DECODERS("{`type`: `CTC`}"), "decoder: CTC: not supported"},
        {WITH_DECODERS("{`type`: `Fuse`}, {`type`: `WordPiece`}"), "after another step"},
        {WITH_DECODERS("{`type`: `Fuse`}, {`type`: `ByteLevel`}"), "ByteLevel: not supported at"},
        {WITH_DECODERS("{`type`: `Strip`, `content`: ` `, `start`: 1, `stop`: 0}"), "before Fuse"},
        {WITH_DECODERS("{`type`: `Strip`, `content`: ` `, `start`: 1, `stop`: 1}"), "one leading"},
        {WITH_SPLIT("a*"), "can match nothing"},
        {WITH_SPLIT("\\\\w+"), "\\w in a regular expression"},
        {WITH_SPLIT("\\\\p{Han}"), "\\p{Han} in"},
        {WITH_SPLIT("[a-z&&b]"), "&& in"},
        {WITH_SPLIT("[[:alpha:]]"), "[: in"},
        {WITH_SPLIT("a{1,3}+"), "{1,3}+ in"},
        {WITH_SPLIT("a{,3}"), "{,3} in"},
        {WITH_SPLIT("(?m:.)"), "(?m in"},
        {WITH_SPLIT("(?i:'st)"), "(?i:'st) in"},
    };
    assert_refused(cases, COUNT_OF(cases));
}

TEST(the_number_of_steps_is_bounded)
{
    struct buffer file = {0};
    buffer_append(&file, STR("{`pre_tokenizer`: {`type`: `Sequence`, `pretokenizers`: ["));
    for (int i = 0; i < 17; i++)
        buffer_format(&file, "%s{`type`: `ByteLevel`}", i ? "," : "");
    buffer_append(&file, STR("]}, " TINY_MODEL "}"));
    assert_refused(&(struct refusal){file.data, "more than 16 steps"}, 1);
    buffer_free(&file);
}

TEST(runaway_backtracking_is_an_error)
{
    struct tokenizer *tokenizer = load(WITH_SPLIT("(?:a+)+[bc]"));
    char text[64];
    memset(text, 'a', sizeof(text));
    struct token_list tokens = {0};
    struct error error;
    assert_false(
        tokenizer_encode(tokenizer, (struct str){text, sizeof(text)}, false, &tokens, &error));
    assert_contains(error.message, "match limit exceeded");
    tokenizer_free(tokenizer);
}

/* Each space matches, and takes all that follow. Measuring those afresh would never finish. */
TEST(a_token_that_takes_white_space_is_quick_in_a_long_run)
{
    struct tokenizer *tokenizer =
        load(WITH_PART("`added_tokens`: [{`content`: ` `, `lstrip`: true, `rstrip`: true}]"));
    struct buffer text = {0};
    memset(buffer_extend(&text, MIB), ' ', MIB);
    buffer_append(&text, STR("ab"));
    struct token_list tokens = {0};
    struct error error;
    assert_true(tokenizer_encode(tokenizer, buffer_str(&text), false, &tokens, &error));
    assert_ids(&tokens, "3 2");
    token_list_free(&tokens);
    buffer_free(&text);
    tokenizer_free(tokenizer);
}

TEST(a_damaged_file_is_refused_or_works)
{
    struct random random = {.seed = 1};
    size_t loaded = 0;
    for (int round = 0; round < 3000; round++) {
        char file[sizeof(SENTENCEPIECE)];
        memcpy(file, SENTENCEPIECE, sizeof(file));
        uint32_t length = sizeof(file) - 1;
        char byte = SENTENCEPIECE[random_below(&random, length)];
        file[random_below(&random, length)] = byte;
        if (round % 4 == 0)
            length = random_below(&random, length);

        struct error error = {0};
        struct tokenizer *tokenizer = try_load((struct str){file, length}, &error);
        if (!tokenizer) {
            assert_contains(error.message, "tokenizer.json");
            continue;
        }
        loaded++;
        struct token_list tokens = {0};
        struct buffer text = {0};
        tokenizer_encode(tokenizer, STR("aaa é <s><tool call> \0a"), true, &tokens, &error);
        for (size_t i = 0; i < tokens.count; i++)
            assert_in_range(tokens.ids[i], 0, tokenizer_size(tokenizer) - 1);
        tokenizer_decode(tokenizer, tokens.ids, tokens.count, false, &text);
        assert_int_equal(utf8_valid_length(buffer_str(&text)), text.length);
        buffer_free(&text);
        token_list_free(&tokens);
        tokenizer_free(tokenizer);
    }
    assert_true(loaded > 100);
}

/* Returns NULL if every result was right. */
static void *encode_repeatedly(void *tokenizer)
{
    static const int32_t expected[] = {0, 6, 4, 3, 1, 2};
    struct token_list tokens = {0};
    struct error error;
    bool ok = true;
    for (int i = 0; ok && i < 20000; i++) {
        tokens.count = 0;
        ok = tokenizer_encode(tokenizer, STR("aaa e\u0301"), true, &tokens, &error) &&
             tokens.count == COUNT_OF(expected) &&
             memcmp(tokens.ids, expected, sizeof(expected)) == 0;
    }
    token_list_free(&tokens);
    return ok ? NULL : tokenizer;
}

TEST(threads_share_a_tokenizer)
{
    struct tokenizer *tokenizer = load(SENTENCEPIECE);
    pthread_t threads[4];
    struct error error;
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        assert_true(thread_start(&threads[i], "encode", encode_repeatedly, tokenizer, &error));
    for (size_t i = 0; i < COUNT_OF(threads); i++) {
        void *failure;
        pthread_join(threads[i], &failure);
        assert_null(failure);
    }
    tokenizer_free(tokenizer);
}

TEST(encoding_gives_up_soon_after_a_limit)
{
    struct tokenizer *tokenizer = load(SENTENCEPIECE);
    static const char *const units[] = {"a", "a<tool call>", "<s> ", "<tool call>"};
    for (size_t i = 0; i < COUNT_OF(units); i++) {
        struct buffer text = {0};
        for (int times = 0; times < 50000; times++)
            buffer_append(&text, str_from(units[i]));
        struct token_list all = {0}, some = {0};
        struct error error;
        assert_true(tokenizer_encode(tokenizer, buffer_str(&text), true, &all, &error));
        assert_true(tokenizer_encode_up_to(tokenizer, buffer_str(&text), true, 100, &some, &error));
        assert_in_range(some.count, 101, all.count / 10);
        some.count = 0;
        assert_true(
            tokenizer_encode_up_to(tokenizer, buffer_str(&text), true, all.count, &some, &error));
        assert_int_equal(some.count, all.count);
        assert_memory_equal(some.ids, all.ids, all.count * sizeof(*all.ids));
        token_list_free(&all);
        token_list_free(&some);
        buffer_free(&text);
    }
    tokenizer_free(tokenizer);
}

static uint64_t hash_of(const char *file, const char *config)
{
    free(unit_write_file("tokenizer_config.json", str_from(config)));
    struct tokenizer *tokenizer = load(file);
    uint64_t hash = tokenizer_hash(tokenizer);
    tokenizer_free(tokenizer);
    free(unit_write_file("tokenizer_config.json", STR("{}")));
    return hash;
}

TEST(the_hash_covers_what_decides_ids)
{
    const char *file = "{" TINY_MODEL "}";
    uint64_t plain = hash_of(file, "{}");
    assert_true(plain == hash_of(file, "{\"model_max_length\": 7}"));
    assert_true(plain != hash_of(file, "{\"eos_token\": \"b\"}"));
    assert_true(plain != hash_of(file, "{\"split_special_tokens\": true}"));
    assert_true(plain != hash_of(WITH_TABLES("{`a`: 1, `b`: 0, `ab`: 2}", "[`a b`]"), "{}"));
    assert_true(plain != hash_of(WITH_TABLES("{`a`: 0, `b`: 1, `ab`: 2}", "[]"), "{}"));

    /* added_tokens.json counts only where it changes a token. */
    const char *padded = "{\"pad_token\": \"<x>\"}";
    uint64_t without = hash_of(file, padded);
    free(unit_write_file("added_tokens.json", STR("{\"<x>\": 3}")));
    assert_true(without == hash_of(file, padded));
    assert_true(without != hash_of(file, "{}") && plain != hash_of(file, "{}"));
    free(unit_write_file("added_tokens.json", STR("{}")));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(encoding_appends_and_a_failure_leaves_the_list_alone),
        cmocka_unit_test(single_tokens_can_be_looked_up),
        cmocka_unit_test(decoding_appends_and_skips_a_special_token_even_if_it_is_normalized),
        cmocka_unit_test(broken_files_are_refused_with_the_cause),
        cmocka_unit_test(what_is_not_implemented_is_refused_by_name),
        cmocka_unit_test(the_number_of_steps_is_bounded),
        cmocka_unit_test(runaway_backtracking_is_an_error),
        cmocka_unit_test(a_token_that_takes_white_space_is_quick_in_a_long_run),
        cmocka_unit_test(a_damaged_file_is_refused_or_works),
        cmocka_unit_test(threads_share_a_tokenizer),
        cmocka_unit_test(encoding_gives_up_soon_after_a_limit),
        cmocka_unit_test(the_hash_covers_what_decides_ids),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
