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

static bool read_environment(struct option_table *table, struct error *error)
{
    for (size_t i = 0; i < table->count; i++) {
        struct option_match match = {.entry = &table->entries[i]};
        const char *variable = match.entry->spec->variable;
        struct str value = str_from(variable ? getenv(variable) : NULL);
        if (value.length > 0 && !option_table_set(table, match, OPTION_FROM_ENVIRONMENT,
                                                  str_from(variable), value, error))
            return false;
    }
    return true;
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

static void apply_log_format(const struct option_table *table)
{
    const struct option_entry *entry = option_table_find(table, STR("log-format")).entry;
    if (entry)
        log_set_format(*(enum log_format *)((char *)entry->values + entry->spec->offset));
}

static enum options_outcome parse(const struct option_command *command, int argument_count,
                                  char **arguments, bool sets_log_format, struct error *error)
{
    struct general_settings general = {.help = asks_for_help(argument_count, arguments)};
    struct option_group general_group = {"General", general_specs, &general};
    struct str last_wins = str_from(getenv(OPTIONS_LAST_WINS_VARIABLE));
    struct option_table table = {.last_flag_wins = str_is(last_wins, "1")};
    struct option_arguments given = {0};
    for (size_t i = 0; i < command->group_count; i++)
        option_table_add(&table, &command->groups[i]);
    size_t count_without_general = table.count;
    option_table_add(&table, &general_group);

    bool ok =
        !general.help && option_arguments_read(&given, &table, argument_count, arguments, error);
    table.count = count_without_general;
    ok = ok && read_environment(&table, error) &&
         (!general.config_path || option_table_read_file(&table, general.config_path, error)) &&
         option_arguments_settle(&given, &table, error);
    if (general.help)
        print_help(command, &general_group);
    if (sets_log_format)
        apply_log_format(&table);
    for (size_t i = 0; ok && i < table.notices.count; i++)
        log_info("%s", table.notices.items[i]);
    free(general.config_path);
    option_arguments_free(&given);
    option_table_free(&table);
    return general.help ? OPTIONS_HELPED : ok ? OPTIONS_OK : OPTIONS_BAD;
}

enum options_outcome options_parse(const struct option_command *command, int argument_count,
                                   char **arguments, struct error *error)
{
    return parse(command, argument_count, arguments, true, error);
}

enum options_outcome options_parse_again(const struct option_command *command, int argument_count,
                                         char **arguments, struct error *error)
{
    return parse(command, argument_count, arguments, false, error);
}

void options_free(const struct option_command *command)
{
    for (size_t i = 0; i < command->group_count; i++) {
        for (const struct option_spec *spec = command->groups[i].specs; spec->name; spec++)
            option_value_free(spec, command->groups[i].values);
    }
}
