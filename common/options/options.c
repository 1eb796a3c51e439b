#include "common/options/options.h"

#include <stdio.h>
#include <stdlib.h>

#include "common/base/log.h"
#include "common/options/arguments.h"
#include "common/options/help.h"

struct general_settings {
    char *config_path;
    bool help;
};

static const struct option_spec general_specs[] = {
    {.name = "config",
     .kind = OPTION_TEXT,
     .offset = offsetof(struct general_settings, config_path),
     .value_name = "FILE",
     .help = "A YAML file of \"name: value\" lines, with the flags' names. Flags override it."},
    {.name = "help",
     .aliases = {"h"},
     .kind = OPTION_SWITCH,
     .offset = offsetof(struct general_settings, help),
     .help = "Show this text."},
    {0},
};

static void read_environment(struct option_table *table)
{
    for (size_t i = 0; i < table->count; i++) {
        struct option_match match = {.entry = &table->entries[i]};
        const char *variable = match.entry->spec->variable;
        struct str value = str_from(variable ? getenv(variable) : NULL);
        struct error problem;
        if (value.length > 0 && !option_table_set(table, match, OPTION_FROM_ENVIRONMENT,
                                                  str_from(variable), value, &problem))
            option_report_problem(&table->report, &problem);
    }
}

/* Whoever asks for help gets it, whatever else is wrong with the line. */
static bool asks_for_help(int argument_count, char **arguments)
{
    for (int i = 0; i < argument_count && strcmp(arguments[i], "--") != 0; i++) {
        if (strcmp(arguments[i], "--help") == 0 || strcmp(arguments[i], "-h") == 0)
            return true;
    }
    return false;
}

static void print_help(const struct option_command *command, const struct option_group *general)
{
    struct buffer text = {0};
    options_write_help(&text, command, general);
    fputs(text.data, stdout);
    fflush(stdout);
    buffer_free(&text);
}

/* NULL if the command has no such option. */
static const int *find_choice(const struct option_table *table, const char *name)
{
    const struct option_entry *entry = option_table_find(table, str_from(name)).entry;
    return entry ? (const int *)((char *)entry->values + entry->spec->offset) : NULL;
}

/* The notice has the log's format, and is written whatever its level. */
static void start_logging(const struct option_table *table, bool has_notice, bool sets_log)
{
    const int *format = sets_log ? find_choice(table, "log-format") : NULL;
    const int *level = sets_log ? find_choice(table, "log-level") : NULL;
    if (format)
        log_set_format((enum log_format)(*format));
    if (has_notice)
        option_report_log(&table->report);
    if (level)
        log_set_level((enum log_level)(*level));
}

static void read_sources(struct option_table *table, size_t count_without_general,
                         const struct general_settings *general, int argument_count,
                         char **arguments)
{
    struct option_arguments given = {0};
    option_arguments_read(&given, table, argument_count, arguments);
    table->count = count_without_general;
    read_environment(table);
    if (general->config_path)
        option_table_read_file(table, general->config_path);
    /* After a problem the model may have been skipped, so no other word is taken for it. */
    struct error problem;
    if (table->report.problems.count == 0 && !option_arguments_settle(&given, table, &problem))
        option_report_problem(&table->report, &problem);
    option_table_check_copies(table);
    option_table_check_members(table);
    option_arguments_free(&given);
}

static enum options_outcome parse(const struct option_command *command, int argument_count,
                                  char **arguments, bool sets_log, struct buffer *problems)
{
    struct general_settings general = {.help = asks_for_help(argument_count, arguments)};
    struct option_group general_group = {"General", general_specs, &general};
    struct str last_wins = str_from(getenv(OPTIONS_LAST_WINS_VARIABLE));
    struct option_table table = {.last_flag_wins = str_is(last_wins, "1")};
    for (size_t i = 0; i < command->group_count; i++)
        option_table_add(&table, &command->groups[i]);
    size_t count_without_general = table.count;
    option_table_add(&table, &general_group);

    if (!general.help)
        read_sources(&table, count_without_general, &general, argument_count, arguments);
    bool ok = table.report.problems.count == 0;
    if (general.help)
        print_help(command, &general_group);
    else if (!ok)
        option_report_write_problems(&table.report, problems);
    start_logging(&table, ok && !general.help, sets_log);
    free(general.config_path);
    option_table_free(&table);
    return general.help ? OPTIONS_HELPED : ok ? OPTIONS_OK : OPTIONS_BAD;
}

enum options_outcome options_parse(const struct option_command *command, int argument_count,
                                   char **arguments, struct buffer *problems)
{
    return parse(command, argument_count, arguments, true, problems);
}

enum options_outcome options_parse_again(const struct option_command *command, int argument_count,
                                         char **arguments, struct buffer *problems)
{
    return parse(command, argument_count, arguments, false, problems);
}

void options_free(const struct option_command *command)
{
    for (size_t i = 0; i < command->group_count; i++) {
        for (const struct option_spec *spec = command->groups[i].specs; spec->name; spec++)
            option_value_free(spec, command->groups[i].values);
    }
}
