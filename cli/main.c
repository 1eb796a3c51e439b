#include <curl/curl.h>
#include <stdio.h>
#include <stdlib.h>

#include "cli/commands.h"
#include "common/base/process.h"

static const struct command {
    const char *name;
    const char *second_name; /* for a command of two words */
    int (*run)(int argument_count, char **arguments);
    const char *help; /* NULL for an internal one */
} commands[] = {
    {"serve", NULL, command_serve, "Run a router and its workers on this machine"},
    {"worker", NULL, command_worker, "Run one tensor-parallel group"},
    {"router", NULL, command_router, "Spread requests over workers"},
    {"operator", NULL, command_operator, "Turn ModelServer resources into pods, on Kubernetes"},
    {"status", NULL, command_status, "Show workers, ranks, load and incidents"},
    {"doctor", NULL, command_doctor, "Check whether this machine would run a worker"},
    {"bench", "latency", command_bench_latency, "Time the engine against this machine's limits"},
    {"bench", "serve", command_bench_serve, "Put load on any OpenAI-compatible server"},
    {"rank", NULL, command_rank, NULL},
    {"nvml", NULL, command_nvml, NULL},
};

static int print_help(FILE *out, int exit_code)
{
    fputs("Usage: lockstep COMMAND [options]\n\n", out);
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        const struct command *command = &commands[i];
        if (command->help)
            fprintf(out, "  %s %-*s%s\n", command->name, 15 - (int)strlen(command->name),
                    command->second_name ? command->second_name : "", command->help);
    }
    fputs("\n`lockstep COMMAND --help` lists a command's options, and `lockstep --version` "
          "prints the version.\n",
          out);
    return exit_code;
}

static bool asks_for_help(struct str word)
{
    return str_is(word, "--help") || str_is(word, "-h") || str_is(word, "help");
}

int main(int argument_count, char **arguments)
{
    if (argument_count < 2)
        return print_help(stderr, EXIT_USAGE);
    struct str first = str_from(arguments[1]);
    struct str second = str_from(arguments[2]);
    if (str_is(first, "--version") || str_is(first, "version"))
        return puts("lockstep " LOCKSTEP_VERSION) < 0 ? EXIT_FAILURE : EXIT_SUCCESS;

    process_prepare();
    if (curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK)
        return command_fail(EXIT_FAILURE, "cannot initialise libcurl");
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        const struct command *command = &commands[i];
        int words = command->second_name ? 3 : 2;
        if (str_is(first, command->name) && (words == 2 || str_is(second, command->second_name)))
            return command->run(argument_count - words, arguments + words);
    }

    if (asks_for_help(first) || asks_for_help(second))
        return print_help(stdout, EXIT_SUCCESS);
    if (str_is(first, "bench"))
        return command_fail(EXIT_USAGE, "bench takes `latency` or `serve`");
    struct error error;
    error_set(&error, "unknown command `%s`; see `lockstep --help`", arguments[1]);
    return command_fail(EXIT_USAGE, error.message);
}
