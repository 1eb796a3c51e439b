#include "tests/support/unit.h"

#include <stdlib.h>

#include "common/options/help.h"
#include "common/options/value.h"

#define SECRET "hunter2"
#define WORDS(...) ((char *[]){__VA_ARGS__, NULL})
#define AT(field) .offset = offsetof(struct sample, field)

static struct sample {
    char *model;
    int64_t ranks, seed, stall_ms, cache_bytes;
    double rate;
    bool caching, json;
    int device;
    struct option_list workers;
    char *key;
    int64_t pin, fd, length;
    struct option_list names, tokens;
    char *variables;
} sample;

static const struct option_spec specs[] = {
    {.name = "model",
     .aliases = {"model-path"},
     .kind = OPTION_TEXT,
     AT(model),
     .positional = true,
     .value_name = "ID",
     .help = "A model"},
    {.name = "tensor-parallel-size",
     .aliases = {"tp"},
     .kind = OPTION_INTEGER,
     AT(ranks),
     .fallback = "1",
     .minimum = 1,
     .maximum = 64,
     .help = "How many ranks share the model, each of them in a process of its own"},
    {.name = "seed", .kind = OPTION_INTEGER, AT(seed), .help = "A seed"},
    {.name = "stall-timeout",
     .kind = OPTION_DURATION,
     AT(stall_ms),
     .fallback = "2s",
     .minimum = 100,
     .maximum = 3600000,
     .help = "A time"},
    {.name = "cache", .kind = OPTION_SIZE, AT(cache_bytes), .minimum = KIB, .help = "A size"},
    {.name = "rate", .kind = OPTION_NUMBER, AT(rate), .maximum = 2.5, .help = "A rate"},
    {.name = "caching",
     .aliases = {"enable-prefix-caching"},
     .kind = OPTION_SWITCH,
     AT(caching),
     .fallback = "true",
     .help = "Cache"},
    {.name = "json", .kind = OPTION_SWITCH, AT(json), .help = "JSON"},
    {.name = "device",
     .kind = OPTION_CHOICE,
     AT(device),
     .fallback = "auto",
     .choices = (const char *const[]){"auto", "cpu", "cuda", NULL},
     .help = "Where"},
    {.name = "worker", .kind = OPTION_LIST, AT(workers), .help = "A worker"},
    {.name = "api-key", .kind = OPTION_TEXT, AT(key), .variable = "UNIT_KEY", .help = "A key"},
    {.name = "pin", .kind = OPTION_INTEGER, AT(pin), .variable = "UNIT_PIN"},
    {.name = "listen-fd", .kind = OPTION_INTEGER, AT(fd), .fallback = "-1", .maximum = 99},
    {"length", {0}, OPTION_INTEGER, AT(length), NULL, 2, 65536, .takes_auto = true},
    {"name", {0}, OPTION_LIST, AT(names), .takes_several = true},
    {"token", {0}, OPTION_LIST, AT(tokens), .variable = "UNIT_TOKEN", .takes_several = true},
    {"variables", {0}, OPTION_OBJECT, AT(variables)},
    {0},
};
static const struct option_group group = {"Sample", specs, &sample};
static const struct option_command command = {"unit [MODEL]", "Does nothing.", &group, 1};
static struct buffer problems;

static enum options_outcome parse(char **words)
{
    options_free(&command);
    sample = (struct sample){0};
    int count = 0;
    while (words[count])
        count++;
    buffer_free(&problems);
    return options_parse(&command, count, words, &problems);
}

/* `expected` is all that differs from the defaults, which must also parse to the same again. */
static void assert_means(char **words, const char *expected)
{
    struct option_list arguments = {0};
    for (int round = 0; round < 2; round++) {
        enum options_outcome outcome = parse(words);
        assert_str_equal(buffer_str(&problems), "");
        assert_int_equal(outcome, OPTIONS_OK);
        option_list_free(&arguments);
        options_to_arguments(&group, &arguments);
        struct buffer line = {0};
        for (size_t i = 0; i < arguments.count; i++)
            buffer_format(&line, "%s%s", i > 0 ? " " : "", arguments.items[i]);
        assert_str_equal(buffer_str(&line), expected);
        buffer_free(&line);
        if (arguments.count > 0)
            words = arguments.items;
    }
    option_list_free(&arguments);
}

static void assert_refused(char **words, const char *message)
{
    assert_int_equal(parse(words), OPTIONS_BAD);
    assert_contains(problems.data, message);
    assert_null(strstr(problems.data, SECRET));
    assert_null(strchr(problems.data, '\n'));
}

/* A --config flag for a file with this content, valid until the next call. */
static char *config(const char *content)
{
    static struct buffer flag;
    char *path = unit_write_file("c.yaml", str_from(content));
    buffer_truncate(&flag, 0);
    buffer_format(&flag, "--config=%s", path);
    free(path);
    return flag.data;
}

TEST(values_reach_their_fields)
{
    assert_int_equal(parse(WORDS("m", "--cache", "1.5GiB", "--rate=0.5", "--device", "cuda",
                                 "--json", "--worker", "a", "--worker=b=c")),
                     OPTIONS_OK);
    assert_string_equal(sample.model, "m");
    assert_int_equal(sample.cache_bytes, 3 * GIB / 2);
    assert_true(sample.rate == 0.5 && sample.device == 2 && sample.json);
    assert_string_equal(sample.workers.items[1], "b=c");
    assert_null(sample.workers.items[2]);
    assert_true(sample.ranks == 1 && sample.stall_ms == 2000 && sample.caching && sample.fd == -1);
}

TEST(a_flag_has_many_spellings)
{
    assert_means(WORDS("--tensor_parallel_size", "2"), "--tensor-parallel-size=2");
    assert_means(WORDS("--tp=2", "-tp", "2"), "--tensor-parallel-size=2");
    assert_means(WORDS("--model-path", "a b", "--trust-remote-code"), "--model=a b");
    assert_means(WORDS("--", "--odd"), "--model=--odd");
    assert_means(WORDS("--no_caching", "--json=Yes"), "--caching=false --json=true");
    assert_means(WORDS("--seed", "-9223372036854775807"), "--seed=-9223372036854775807");
    assert_means(WORDS("--worker", "a", "--worker", "b", "--device=CPU", "--rate=.1"),
                 "--rate=0.10000000000000001 --device=cpu --worker=a --worker=b");
}

TEST(quantities_have_units)
{
    assert_means(WORDS("--stall-timeout=2000ms"), "");
    assert_means(WORDS("--stall-timeout=2"), "");
    assert_means(WORDS("--stall-timeout=0.25"), "--stall-timeout=250ms");
    assert_means(WORDS("--stall-timeout=1.5 m"), "--stall-timeout=90s");
    assert_means(WORDS("--cache=2Gi"), "--cache=2GiB");
    assert_means(WORDS("--cache=1mb"), "--cache=1000000");
    assert_means(WORDS("--seed=1_000"), "--seed=1000");
    assert_means(WORDS("--seed=1e3"), "--seed=1000");
    assert_means(WORDS("--seed=32k"), "--seed=32000");
    assert_means(WORDS("--seed=32K"), "--seed=32768");
    assert_means(WORDS("--seed=16.1k"), "--seed=16100");
    assert_means(WORDS("--seed=1M"), "--seed=1048576");
    assert_refused(WORDS("--seed=0.1K"), "must be a whole number");
}

TEST(a_bad_value_gets_the_valid_range)
{
    assert_refused(WORDS("--tp=65"), "--tp must be a whole number from 1 to 64, not \"65\"");
    assert_refused(WORDS("--stall-timeout=1ms"), "from 100ms to 1h, not \"1ms\"");
    assert_refused(WORDS("--cache=12"), "of at least 1KiB");
    assert_refused(WORDS("--rate=3"), "a number from 0 to 2.5");
    assert_refused(WORDS("--device=tpu\n"), "auto, cpu or cuda, not \"tpu\\x0a\"");
    assert_refused(WORDS("--json=maybe"), "true or false");
    assert_refused(WORDS("--model="), "--model must not be empty");
    char *bad[] = {"--seed=1.5",   "--seed=0x10",
                   "--seed=1,000", "--seed=9223372036854775808",
                   "--seed=1e30",  "--seed=-",
                   "--rate=nan",   "--rate=1e999",
                   "--cache=-1",   "--cache=9999999999TiB",
                   "--cache=GiB",  "--stall-timeout=2d"};
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_refused(WORDS(bad[i]), " must be a");
}

TEST(a_slip_is_explained)
{
    assert_refused(WORDS("--modle=x"), "unknown flag \"--modle\"; did you mean --model?");
    assert_refused(WORDS("--stall"), "did you mean --stall-timeout?");
    assert_refused(WORDS("--listen-f"), "--help lists the options");
    assert_refused(WORDS("--no-seed"), "unknown flag");
    assert_refused(WORDS("--model"), "--model needs a value");
    assert_refused(WORDS("--model", "-tp", "2"), "--model needs a value");
    assert_refused(WORDS("--seed 3"), "--seed and its value are in one argument");
    assert_refused(WORDS("a", "b"), "unexpected argument \"b\"");
    assert_refused(WORDS("a", "--model=b"), "keep one of the two");
    assert_refused(WORDS("m", "--worker", "a", "b"), "one value; repeat the flag for each");
    assert_refused(WORDS("m", "--json", "false"), "--json, which takes a value only after \"=\"");
    assert_refused(WORDS("\u2013model=m"), "type two hyphens");
}

TEST(a_secret_is_never_shown_or_passed_on)
{
    assert_means(WORDS("--api-key", SECRET), "");
    assert_refused(WORDS("--pin", SECRET), "--pin must be a whole number");
    assert_refused(WORDS("--api-kye=hunter2"), "did you mean --api-key?");
    assert_refused(WORDS("--api-keyhunter2"), "did you mean --api-key?");
    assert_refused(WORDS("--api-key hunter2"), "in one argument");
    assert_refused(WORDS("m", "--api-key", "a", SECRET), "after the value of --api-key");
    assert_refused(WORDS("--api-key", "--hunter2"), "--api-key needs a value");
    assert_refused(WORDS(config("api-key:" SECRET "\n")), "a space after the colon");
    assert_refused(WORDS(config("{api-key:" SECRET "}\n")), "line 1");
    assert_refused(WORDS(config("api-key: [a, " SECRET "]\n")), "takes one value");
    assert_refused(WORDS(config("api-key: *" SECRET "\n")), "line 1: invalid YAML");
}

TEST(flags_beat_variables_beat_files)
{
    char *file = config("api-key: file\nworker: [a, b]\ntp: 2\nseed: 5\n");
    assert_means(WORDS("--worker=c", "--tp=3", file),
                 "--tensor-parallel-size=3 --seed=5 --worker=c");
    const char *cases[][2] = {{"", "file"}, {"variable\n", "variable"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        setenv("UNIT_KEY", cases[i][0], 1);
        assert_int_equal(parse(WORDS(file)), OPTIONS_OK);
        assert_string_equal(sample.key, cases[i][1]);
    }
    assert_int_equal(parse(WORDS("--api-key=flag", file)), OPTIONS_OK);
    assert_string_equal(sample.key, "flag");
    unsetenv("UNIT_KEY");
}

TEST(files_as_people_save_them_mean_the_same)
{
    static const char *const files[] = {
        "model: m\ntensor-parallel-size: 2\nworker:\n  - a\n",
        "\xEF\xBB\xBFmodel: m\r\ntensor_parallel_size: 2\r\nworker: a",
        "model:\tm\t# which\n\t\n\t# how many\ntp: '2'\nworker:\n\t- a\n",
        "\tmodel: m\n\ttp: 2\n\tworker: a\n",
        "model: m\rtp: 2.0\rworker: a\r",
        "---\n--model: \"m\"\nTP: \" 2\"\nseed:\nrate: ~\ndevice: null\nworker: [a]\n---\n",
        "{\"model\": [\"m\"], \"tp\": 2, \"worker\": [\"a\", null], \"no-json\": true}",
    };
    for (size_t i = 0; i < COUNT_OF(files); i++)
        assert_means(WORDS(config(files[i])), "--model=m --tensor-parallel-size=2 --worker=a");
    assert_means(WORDS(config("")), "");
    assert_means(WORDS(config("# nothing\n---\n")), "");
    assert_means(WORDS(config("model: &m 'null'\nworker: *m\ncaching: off")),
                 "--model=null --caching=false --worker=null");
}

TEST(a_bad_file_is_refused_with_its_line)
{
    static const char *const cases[][2] = {
        {"tp: 2\n\ntensor_parallel_size: 4\n",
         "c.yaml: line 3: tensor_parallel_size is already set on line 1"},
        {"tp: 2\nmodle: m\n", "c.yaml: line 2: unknown key \"modle\"; did you mean model?"},
        {"\ntp: 99\n", "line 2: tp must be a whole number from 1 to 64"},
        {"model:\n  path: m\n", "line 1: model takes a plain value"},
        {"worker: &w [*w]\n", "line 1: worker takes a plain value"},
        {"tp: 2\nmodel: \"m\nseed: 1\n", "line 2: invalid YAML"},
        {"tp: 2\nmodel m\nseed: 1\n", "line 2: invalid YAML"},
        {"tp: 2\n\tseed: 1\n", "line 2: the line is indented with a tab"},
        {"tp: 2\nmodel: \x01\n", "line 2: invalid YAML"},
        {"tp: 2\n---\nseed: 1\n", "line 3: a second YAML document"},
        {"tp:\u00A02\nseed: 1\n", "line 1 has a no-break space"},
        {"```yaml\ntp: 2\n```\n", "remove the Markdown fence"},
        {"- tp\n", "line 1: expected lines of \"key: value\""},
        {"config: other.yaml\n", "unknown key \"config\""},
        {"model: \"a\\0b\"\n", "model must be text"},
        {"\xFF\xFEm", "c.yaml is UTF-16"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_refused(WORDS(config(cases[i][0])), cases[i][1]);
    assert_refused(WORDS("--config", "/no/such.yaml"), "/no/such.yaml: No such file");
}

TEST(help_is_aligned_and_wrapped)
{
    assert_int_equal(parse(WORDS("--nonsense", "-h")), OPTIONS_HELPED);
    struct buffer help = {0};
    options_write_help(&help, &command, &(struct option_group){.specs = &(struct option_spec){0}});
    assert_contains(
        help.data,
        "Usage: unit [MODEL]\n\nDoes nothing.\n\nSample:\n"
        "  --model, --model-path ID    A model\n"
        "  --tensor-parallel-size, --tp N\n"
        "                              How many ranks share the model, each of them in a\n"
        "                              process of its own [default: 1]\n");
    assert_contains(help.data, "--[no-]caching,");
    assert_contains(help.data, "Where [one of: auto, cpu, cuda] [default: auto]\n");
    assert_contains(help.data, "A key [environment: UNIT_KEY]\n");
    assert_null(strstr(help.data, "listen-fd"));
    buffer_free(&help);
}

TEST(a_flag_of_another_server_gets_advice_where_it_applies)
{
    assert_refused(WORDS("--pp", "2"), "--pp may only be 1: a model runs on one machine");
    assert_refused(WORDS("--tokenizer-mode=mistral"), "may only be auto, hf, fast or slow: ");
    assert_refused(WORDS("--device-ids", SECRET), "--device-ids is not supported: choose GPUs");
    assert_refused(WORDS("--enable-lora"), "merge one into its base model");
    assert_refused(WORDS("--speculative-config.method", "none"), "no speculative decoding");
    assert_refused(WORDS(config("tp: 2\nkv_cache_dtype: fp8")),
                   "line 2: kv_cache_dtype may only be auto, float16, bfloat16 or bf16: the KV");
    assert_refused(WORDS(config("hf-config-path: a")), "edit config.json");
    assert_refused(WORDS(config("kv-transfer-config:\n  kv_role: a\n")), "its own prefill");
    assert_refused(WORDS(config("lora-modules: [a=b]\n")), "loads no adapters");
    assert_refused(WORDS("--shutdown-timeout=1"), "--help lists the options");
    assert_refused(WORDS("--enable-metrics"), "--help lists the options");
}

TEST(a_flag_of_another_server_is_taken_where_it_changes_no_answer)
{
    assert_means(WORDS("-pp", "1", "--swap-space", "4", "--no-enable-chunked-prefill", "-O3", "m",
                       "--cuda-graph-bs", "1", "2", "--compilation-config.mode", "3"),
                 "--model=m");
    assert_means(WORDS(config("tokenizer-mode: auto\nenable-lora: false\nspeculative-config: None\n"
                              "device-ids:\nkv-transfer-config: {}\ncuda-graph-bs: [1, 2]\n"
                              "compilation-config:\n  pass_config: {a: true}\n")),
                 "");
    assert_means(WORDS("--worker-urls", "a", "--disable-radix-cache"),
                 "--caching=false --worker=a");
    assert_means(WORDS(config("disable_radix_cache: false")), "");
}

TEST(every_problem_is_in_one_error)
{
    assert_refused(WORDS("m", "--lora-modules", "a=b", "c=d", "--modle", "x", "-pp", "2",
                         "--swap-space", "4", "--enable-chunked-prefil", "--tp=99",
                         config("seed: x\nrate: 1\nhicache_size: 4\n")),
                   "7 options cannot be used: [1] --lora-modules is not supported");
    static const char *const parts[] = {
        "[2] unknown flag \"--modle\"; did you mean --model?",
        "[3] -pp may only be 1",
        "did you mean --enable-chunked-prefill? [5] --tp must be",
        "line 1: seed must be",
        "line 3: hicache_size is not supported",
    };
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        assert_contains(problems.data, parts[i]);

    struct buffer file = {0};
    for (int i = 0; i < 1000; i++)
        buffer_format(&file, "key%d: 1\n", i);
    assert_refused(WORDS(config(file.data)), "at least 50 options");
    buffer_free(&file);
}

TEST(reading_on_after_a_problem_shows_no_secret)
{
    assert_refused(WORDS("m", "--api-kye", SECRET, "-hunter2", "--tp=99"), "2 options");
    assert_refused(WORDS("m", "--api-key", "--hunter2", SECRET, "--tp=99"), "2 options");
    assert_refused(WORDS("m", "--api-key=a", "--modle", "--nonsense"), "2 options");
    assert_refused(WORDS("m", "--weight-cache-socket hunter2"), "in one argument");
    assert_refused(WORDS("m", "--tokenizer", SECRET), "may only be the same as --model");
}

TEST(a_value_decides_whether_a_flag_asks_for_something)
{
    assert_means(WORDS("--tokenizer", "m", "-ep", "m", "--ep", "8", "--no-enable-lora",
                       "--no-enable-hicache", "--ignore-patterns", "a", "b",
                       "--structured-outputs-config", "{\"backend\": \"xgrammar\"}",
                       "--structured-outputs-config.backend=auto", "--kv-transfer-config", "{ }",
                       "--exclude-tools-when-tool-choice-none"),
                 "--model=m");
    char *refused[] = {
        "--structured-outputs-config={\"backend\":\"auto\",\"disable_any_whitespace\":true}",
        "--structured-outputs-config.disable_any_whitespace=false",
        "--no-exclude-tools-when-tool-choice-none",
        "--max-total-tokens=0",
        "--speculative-num-steps=3",
        "--enable_hicache",
    };
    for (size_t i = 0; i < COUNT_OF(refused); i++)
        assert_refused(WORDS("m", refused[i]), " is not supported: ");
}

TEST(a_flag_may_be_repeated_only_with_the_same_value)
{
    assert_means(WORDS("--cache=1MiB", "--cache=1048576", "--no-json", "--json=false", "--rate=1",
                       "--rate=1.0", "--model=m", "--model-path=m"),
                 "--model=m --cache=1MiB --rate=1");
    assert_refused(WORDS("--seed=1", "--seed=2"), "--seed is given twice with different values;");
    assert_refused(WORDS("--tp=1", "-tp", "2"), "--tensor-parallel-size is given twice");
    assert_refused(WORDS("--rate=1.1", "--rate=1.2"), "--rate is given twice");
    assert_refused(WORDS("--json", "--no-json"), "different values, once as --no-json");
    assert_refused(WORDS("--caching", "--disable-radix-cache"), "--caching is given twice");
    assert_refused(WORDS("--device=cpu", "--device=auto"), "--device is given twice");
    assert_refused(WORDS("--api-key=a", "--api-key", SECRET), "--api-key is given twice");
    assert_refused(WORDS("--config=a", "--config=b"), "--config is given twice");
    assert_refused(WORDS(config("json: true\nno-json: true\n")), "already set on line 1");
    assert_refused(WORDS(config("name: a\nname: b\n")), "already set on line 1");
}

TEST(several_values_may_follow_a_flag_and_so_may_the_model)
{
    assert_means(WORDS("m", "--name", "a", "o/b", "--name=c", "--name", "a"),
                 "--model=m --name=a --name=o/b --name=c");
    assert_means(WORDS("--name", "a", "o/b", "--model=m"), "--model=m --name=a --name=o/b");
    assert_means(WORDS("--name", "a", "o/m"), "--model=o/m --name=a");
    assert_means(WORDS("--name", "a", "b", "."), "--model=. --name=a --name=b");
    assert_means(WORDS("--name=a", "m"), "--model=m --name=a");
    assert_means(WORDS("--name", "a", "b", config("model: m\nname: [c, d]")),
                 "--model=m --name=a --name=b");
    assert_refused(WORDS("--name", "a", "o/b", "o/m"), "put the model first");
    assert_means(WORDS("--name", "a", "m"), "--model=m --name=a");
    assert_means(WORDS("--name", "a", "o/m", config("model: m")), "--model=o/m --name=a");
    assert_refused(WORDS("m", "--token", "a", "-hunter2"), "starts with a dash");

    assert_int_equal(parse(WORDS("--token", "a", SECRET, "--token=c", "m")), OPTIONS_OK);
    assert_int_equal(sample.tokens.count, 3);
    assert_true(option_list_has(&sample.tokens, STR(SECRET)));
}

TEST(a_model_never_becomes_a_key_nor_a_key_a_model)
{
    assert_means(WORDS("--token", "a", "o/m", config("model: m")), "--model=o/m");
    assert_int_equal(parse(WORDS("--token", "a", ".", "--name", "b", "c")), OPTIONS_OK);
    assert_string_equal(sample.model, ".");
    assert_int_equal(sample.tokens.count, 1);
    assert_refused(WORDS("--token", "a", SECRET), "put the model first");
    assert_refused(WORDS("--token", "a", SECRET, config("model: m")), "put the model first");
    assert_refused(WORDS("--token", "a", "o/hunter2", "o/m"), "looks like a model");
    assert_refused(WORDS("--token", "a", "o/hunter2", "--model=m"), "looks like a model");
    assert_refused(WORDS("o/m", "--token", "a", "o/m"), "looks like a model");
}

TEST(the_last_flag_wins_where_the_environment_says_so)
{
    setenv(OPTIONS_LAST_WINS_VARIABLE, "1", 1);
    assert_means(WORDS("--tp=2", "--tp=4", "--no-caching", "-tp", "2", "--enable-prefix-caching"),
                 "--tensor-parallel-size=2");
    assert_refused(WORDS(config("tp: 2\ntp: 4\n")), "already set on line 1");
    assert_means(WORDS("--model=m", "m"), "--model=m");
    assert_refused(WORDS("--model=m", "--json", "true"), "unexpected argument");
    unsetenv(OPTIONS_LAST_WINS_VARIABLE);
}

TEST(an_integer_may_be_automatic)
{
    assert_means(WORDS("--length", "-1"), "--length=-1");
    assert_means(WORDS(config("length: Auto")), "--length=-1");
    assert_means(WORDS(config("length: 32K")), "--length=32768");
    assert_refused(WORDS("--length=-2"), "must be auto or a whole number from 2 to 65536");
    assert_refused(WORDS("--tp=auto"), "must be a whole number");
}

TEST(an_object_is_json_or_yaml_or_members)
{
    static const char *const files[] = {
        "variables: '{ \"a\": false, \"b\": \"low\" }'",
        "variables: {\"a\": false, \"b\": \"low\"}",
        "variables:\n  a: False\n  b: low\n",
        "variables:\n\ta: no\n\tb: 'low'\n",
        "variables.a: off\nvariables.b: low\n",
    };
    const char *expected = "--variables={\"a\":false,\"b\":\"low\"}";
    for (size_t i = 0; i < COUNT_OF(files); i++)
        assert_means(WORDS(config(files[i])), expected);
    assert_means(WORDS("--variables.a=false", "--variables.b", "low", "--variables.a=false",
                       config("variables: {c: 1}")),
                 expected);
    assert_means(WORDS(config("variables: {a: [1, -0.5, '1', \"no\", ~, 1.2.3, 2024-01-31],"
                              " B_c: {d: 123456789012345678901234567890}}")),
                 "--variables={\"a\":[1,-0.5,\"1\",\"no\",null,\"1.2.3\",\"2024-01-31\"],"
                 "\"B_c\":{\"d\":123456789012345678901234567890}}");
}

TEST(an_object_that_may_be_misread_is_refused)
{
    static const char *const cases[][2] = {
        {"variables: '{\"a\": False}'", "must be a JSON object"},
        {"variables: [1]", "must be a JSON object"},
        {"variables:\n  a:false\n", "must be a JSON object"},
        {"variables:\n\ta:\n  b: 1\n", "line 2: the line is indented with a tab, and line 3 with"},
        {"variables: {a=false}", "a colon and a space"},
        {"variables: {a: 1, a: 2}", "\"a\", which is set twice"},
        {"variables: {a: 010}", "a number or text"},
        {"variables: {a: 1.}", "a number or text"},
        {"variables: {a: 12:30}", "a number or text"},
        {"variables: {<<: {a: 1}}", "merging"},
        {"variables: &v {a: *v}", "nested more than"},
        {"variables: {a: &a [x,x,x,x,x,x,x,x], b: &b [*a,*a,*a,*a,*a,*a,*a,*a],"
         " c: &c [*b,*b,*b,*b,*b,*b,*b,*b], d: &d [*c,*c,*c,*c,*c,*c,*c,*c], e: [*d,*d,*d,*d]}",
         "bytes as JSON"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_refused(WORDS(config(cases[i][0])), cases[i][1]);
    assert_refused(WORDS("--variables.a=1", "--variables.a=2"), "given twice");
    assert_refused(WORDS("--variables={}", "--variables.a=2"), "given twice");
    assert_refused(WORDS("--variables.a=2", "--variables={}"), "given twice");
    assert_refused(WORDS("--variables.a.b=2"), "as JSON");
}

TEST(a_choice_may_have_underscores_for_hyphens)
{
    const struct option_spec policy = {
        .kind = OPTION_CHOICE, .choices = (const char *const[]){"random", "round-robin", NULL}};
    struct option_value value;
    assert_true(option_value_parse(&policy, STR("round_robin"), &value, &(struct error){0}));
    assert_int_equal(value.integer, 1);
}

TEST(a_leading_tilde_is_the_home_folder_except_in_a_secret)
{
    setenv("HOME", "/home/me", 1);
    assert_means(WORDS(config("model: ~/m"), "--worker=a~/b"), "--model=/home/me/m --worker=a~/b");
    assert_int_equal(parse(WORDS("--api-key=~/k")), OPTIONS_OK);
    assert_string_equal(sample.key, "~/k");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(values_reach_their_fields),
        cmocka_unit_test(a_flag_has_many_spellings),
        cmocka_unit_test(quantities_have_units),
        cmocka_unit_test(a_bad_value_gets_the_valid_range),
        cmocka_unit_test(a_slip_is_explained),
        cmocka_unit_test(a_secret_is_never_shown_or_passed_on),
        cmocka_unit_test(flags_beat_variables_beat_files),
        cmocka_unit_test(files_as_people_save_them_mean_the_same),
        cmocka_unit_test(a_bad_file_is_refused_with_its_line),
        cmocka_unit_test(help_is_aligned_and_wrapped),
        cmocka_unit_test(a_flag_of_another_server_gets_advice_where_it_applies),
        cmocka_unit_test(a_flag_of_another_server_is_taken_where_it_changes_no_answer),
        cmocka_unit_test(every_problem_is_in_one_error),
        cmocka_unit_test(reading_on_after_a_problem_shows_no_secret),
        cmocka_unit_test(a_value_decides_whether_a_flag_asks_for_something),
        cmocka_unit_test(a_flag_may_be_repeated_only_with_the_same_value),
        cmocka_unit_test(several_values_may_follow_a_flag_and_so_may_the_model),
        cmocka_unit_test(a_model_never_becomes_a_key_nor_a_key_a_model),
        cmocka_unit_test(the_last_flag_wins_where_the_environment_says_so),
        cmocka_unit_test(an_integer_may_be_automatic),
        cmocka_unit_test(an_object_is_json_or_yaml_or_members),
        cmocka_unit_test(an_object_that_may_be_misread_is_refused),
        cmocka_unit_test(a_choice_may_have_underscores_for_hyphens),
        cmocka_unit_test(a_leading_tilde_is_the_home_folder_except_in_a_secret),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
