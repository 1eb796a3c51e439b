/* Each command takes the arguments after its name, and returns the exit code. */
#pragma once

#include "common/options/options.h"

#define EXIT_USAGE 2

int command_serve(int argument_count, char **arguments);
int command_worker(int argument_count, char **arguments);
int command_router(int argument_count, char **arguments);
int command_operator(int argument_count, char **arguments);
int command_status(int argument_count, char **arguments);
int command_doctor(int argument_count, char **arguments);
int command_bench_latency(int argument_count, char **arguments);
int command_bench_serve(int argument_count, char **arguments);
/* Internal: a worker starts each of its ranks with this. */
int command_rank(int argument_count, char **arguments);
/* Internal: a worker on GPUs starts its listener to NVML with this. */
int command_nvml(int argument_count, char **arguments);

/*
 * Parses a command's options and, unless that printed the help or an error, calls `run`. Prints
 * the error if `run` fails, frees the options, and returns the exit code.
 */
int command_run(const struct option_command *command, int argument_count, char **arguments,
                bool (*run)(void *context, struct error *error), void *context);
/* Prints the message as the process's last line, and returns `exit_code`. */
int command_fail(int exit_code, const char *message);
