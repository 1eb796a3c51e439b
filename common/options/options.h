/*
 * One table of options yields the flags, the keys of a --config YAML file, and --help.
 *
 * Flags are `--name value` or `--name=value`; `_` and `-` are the same in names, in both places.
 * A flag beats an environment variable, which beats the file, which beats the default. An empty
 * variable, or a null in the file, counts as absent. An option that has a variable is a secret:
 * its value appears in no message. In other text, a leading ~/ is the home folder.
 *
 * A list's flag may be repeated. Any other flag may be repeated only with the same value, and a key
 * of the file not at all. An object may also be given a member at a time: `--name.member value`.
 */
#pragma once

#include "common/base/buffer.h"
#include "common/base/error.h"

/* What is stored at an option's offset. */
enum option_kind {
    OPTION_SWITCH,   /* bool: --name, --no-name, or --name=true|false */
    OPTION_INTEGER,  /* int64_t, from 4096, 32k (32000) or 32K (32768) */
    OPTION_NUMBER,   /* double */
    OPTION_DURATION, /* int64_t milliseconds, from 500ms, 2s, 1.5m, 1h, or bare seconds */
    OPTION_SIZE,     /* int64_t bytes, from 4096, 64MiB, 2Gi or 1GB */
    OPTION_TEXT,     /* char *, NULL if unset */
    OPTION_OBJECT,   /* char *, the text of a JSON object, from such text or a YAML mapping */
    OPTION_CHOICE,   /* an enum (or int): the index in `choices` */
    OPTION_LIST,     /* struct option_list: a repeated flag, or a YAML sequence */
};

#define OPTION_AUTO (-1)

/*
 * With this variable set, a repeated flag replaces the earlier one, and the log says so. It is for
 * command lines that are put together from layers, as the operator adds extraArgs to its own flags.
 */
#define OPTIONS_LAST_WINS_VARIABLE "LOCKSTEP_LAST_FLAG_WINS"

struct option_list {
    char **items;
    size_t count;
};

// NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): tables rely on the members' order
struct option_spec {
    const char *name;       /* without the dashes; NULL ends a table */
    const char *aliases[3]; /* other spellings; `-tp` works as well as `--tp` */
    enum option_kind kind;
    size_t offset;
    const char *fallback;       /* the default, as a user would type it; NULL leaves zero */
    double minimum, maximum;    /* for given values, in stored units; both 0 means any */
    const char *const *choices; /* NULL-terminated */
    const char *variable;       /* an environment variable that sets it too */
    const char *value_name;     /* for --help, such as "URL" */
    const char *help;           /* NULL hides an internal option */
    bool positional;            /* may also be given as the one argument that is not a flag */
    bool takes_several;         /* a list that may also be given as `--name a b`; no item repeats */
    bool takes_auto;            /* an integer that may also be auto or -1; both are OPTION_AUTO */
    bool is_secret;             /* although it has no variable */
    const char *bare_value;     /* what its flag means with no value; NULL if it needs one */
    /* For text or an object: a further check, whose error names the option. */
    bool (*check)(const char *text, struct error *error);
};

struct option_group {
    const char *title; /* its heading in --help */
    const struct option_spec *specs;
    void *values; /* the zeroed struct that the offsets point into */
};

struct option_command {
    const char *usage;   /* such as "lockstep worker --model MODEL [options]" */
    const char *summary; /* a sentence or two */
    const struct option_group *groups;
    size_t group_count;
};

enum options_outcome {
    OPTIONS_OK,
    OPTIONS_HELPED, /* --help was printed to standard output */
    OPTIONS_BAD,
};

/*
 * Parses the arguments that follow the command's name, with --config and --help, and applies any
 * --log-format and --log-level. It logs one notice of the options that have no effect.
 *
 * With OPTIONS_BAD it appends one line to `problems`, which has for every bad option the flag, or
 * file and line; the cause; and the valid range or what to do. Otherwise it appends nothing.
 * Whatever the outcome, release the values with options_free().
 */
enum options_outcome options_parse(const struct option_command *command, int argument_count,
                                   char **arguments, struct buffer *problems);
/* The same for a server that runs: its log, which other threads write, keeps its settings. */
enum options_outcome options_parse_again(const struct option_command *command, int argument_count,
                                         char **arguments, struct buffer *problems);
void options_free(const struct option_command *command);

/*
 * Appends a `--name=value` for each value that is not its default, to pass a group to a child.
 * Secrets are left out: pass those in the environment.
 */
void options_to_arguments(const struct option_group *group, struct option_list *arguments);

/* Takes ownership of `item`. The items always have a NULL after them, as execve() wants. */
void option_list_append(struct option_list *list, char *item);
bool option_list_has(const struct option_list *list, struct str item);
void option_list_free(struct option_list *list);
