/*
 * A --config file, and then flags, one on each line. Values that were accepted must survive being
 * passed on to a child as arguments.
 */
#include <stdlib.h>

#include "common/base/memory.h"
#include "common/options/options.h"
#include "tests/fuzz/support/fuzz.h"

struct settings {
    char *model;
    char *key;
    bool eager;
    int64_t ranks;
    double share;
    int64_t timeout_ms;
    int64_t cache_bytes;
    int device;
    struct option_list workers;
    char *variables;
};

#define AT(member) .offset = offsetof(struct settings, member)

static const char *const devices[] = {"auto", "cpu", NULL};

/* clang-format off */
static const struct option_spec specs[] = {
    {"model", {"model-path"}, OPTION_TEXT, AT(model), .positional = true, .help = "."},
    {"api-key", {0}, OPTION_TEXT, AT(key), .variable = "LOCKSTEP_FUZZ_KEY", .help = "."},
    {"eager", {0}, OPTION_SWITCH, AT(eager), .help = "."},
    {"tp-size", {"tp", "tensor-parallel-size"}, OPTION_INTEGER, AT(ranks), "1", 1, 64, .help = "."},
    {"share", {0}, OPTION_NUMBER, AT(share), "0.9", .help = "."},
    {"timeout", {0}, OPTION_DURATION, AT(timeout_ms), "2s", .help = "."},
    {"cache", {0}, OPTION_SIZE, AT(cache_bytes), .help = "."},
    {"device", {0}, OPTION_CHOICE, AT(device), "auto", .choices = devices, .help = "."},
    {"worker", {0}, OPTION_LIST, AT(workers), .takes_several = true, .help = "."},
    {"variables", {0}, OPTION_OBJECT, AT(variables), .help = "."},
    {0},
};
/* clang-format on */

/* Returns whether the arguments were accepted, and if so appends them as a child would get them. */
static bool parse(const struct option_list *arguments, struct option_list *passed_on)
{
    struct settings settings = {0};
    const struct option_group group = {"Options", specs, &settings};
    const struct option_command command = {"fuzz", "", &group, 1};
    struct buffer problems = {0};
    bool ok =
        options_parse(&command, (int)arguments->count, arguments->items, &problems) == OPTIONS_OK;
    if (ok) {
        assert(settings.ranks >= 1 && settings.ranks <= 64);
        assert(settings.timeout_ms >= 0 && settings.cache_bytes >= 0);
        options_to_arguments(&group, passed_on);
    } else {
        fuzz_check_utf8(buffer_str(&problems));
    }
    assert(ok == (problems.length == 0));
    buffer_free(&problems);
    options_free(&command);
    return ok;
}

/* One of these would print, and the other would read any file on the machine. */
static bool is_general(const char *flag)
{
    return strcasestr(flag, "-h") || strcasestr(flag, "config");
}

void fuzz_one(struct str input)
{
    fuzz_write_file("fuzz.yaml", fuzz_take_part(&input));
    struct option_list given = {0}, first = {0}, second = {0};
    option_list_append(&given, memory_format("--config=%s/fuzz.yaml", fuzz_folder()));
    while (input.length > 0) {
        struct str line = str_split(&input, '\n');
        char *flag = memory_copy(line.data, line.length);
        if (is_general(flag))
            free(flag);
        else
            option_list_append(&given, flag);
    }

    if (parse(&given, &first)) {
        bool accepted = parse(&first, &second);
        assert(accepted && first.count == second.count);
        for (size_t i = 0; i < first.count; i++)
            assert(strcmp(first.items[i], second.items[i]) == 0);
    }
    option_list_free(&given);
    option_list_free(&first);
    option_list_free(&second);
}
