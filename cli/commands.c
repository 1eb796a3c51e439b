#include "cli/commands.h"

#include <stdlib.h>

#include "common/base/log.h"

int command_fail(int exit_code, const char *message)
{
    log_error("%s", message);
    log_flush();
    return exit_code;
}

int command_run(const struct option_command *command, int argument_count, char **arguments,
                bool (*run)(void *context, struct error *error), void *context)
{
    struct buffer problems = {0};
    struct error error;
    enum options_outcome outcome = options_parse(command, argument_count, arguments, &problems);
    int exit_code = EXIT_SUCCESS;
    if (outcome == OPTIONS_BAD)
        exit_code = command_fail(EXIT_USAGE, problems.data);
    else if (outcome == OPTIONS_OK && !run(context, &error))
        exit_code = command_fail(EXIT_FAILURE, error.message);
    options_free(command);
    buffer_free(&problems);
    log_flush();
    return exit_code;
}
