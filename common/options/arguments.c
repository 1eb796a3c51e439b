#include "common/options/arguments.h"

#include <stdlib.h>
#include <unistd.h>

#include "common/base/memory.h"

struct parser {
    struct option_table *table;
    struct option_arguments *arguments;
    char **next; /* the arguments that are left */
    char **end;
    const struct option_spec *previous; /* what the last argument set */
    bool has_positional;
    bool flags_ended; /* by -- */
    bool after_flag;  /* the last argument was a flag or its value */
};

static bool is_flag(const char *argument)
{
    return argument[0] == '-' && argument[1] != '\0';
}

/* What stands between the dashes and any "=". */
static struct str flag_name(const char *argument)
{
    const char *name = argument + (argument[1] == '-' ? 2 : 1);
    return (struct str){name, strcspn(name, "=")};
}

/* NULL if the command has none, or the arguments have given it. */
static struct option_entry *open_positional(const struct option_table *table)
{
    for (size_t i = 0; i < table->count; i++) {
        struct option_entry *entry = &table->entries[i];
        if (entry->spec->positional &&
            (entry->source != OPTION_FROM_FLAG || entry->spec->kind == OPTION_LIST))
            return entry;
    }
    return NULL;
}

static bool set_word(struct option_table *table, struct option_entry *entry, const char *word,
                     struct error *error)
{
    return option_table_set(table, (struct option_match){.entry = entry}, OPTION_FROM_FLAG,
                            str_from(entry->spec->name), str_from(word), error);
}

/* A value may start with one dash, as -1 does, unless that makes it a flag such as -tp. */
static bool has_value_next(const struct parser *parser)
{
    if (parser->next == parser->end)
        return false;
    const char *next = *parser->next;
    return !is_flag(next) ||
           (next[1] != '-' && !option_is_known(option_table_find(parser->table, flag_name(next))));
}

/* Word processors and web pages turn a flag's two hyphens into one of these. */
static bool has_typographic_dash(const char *argument)
{
    return str_starts_with(str_from(argument), STR("\u2013")) ||
           str_starts_with(str_from(argument), STR("\u2014"));
}

static bool has_word_next(const struct parser *parser)
{
    return parser->next < parser->end && !is_flag(*parser->next) &&
           !has_typographic_dash(*parser->next);
}

static bool has_number_next(const struct parser *parser)
{
    return has_word_next(parser) && (*parser->next)[strspn(*parser->next, "0123456789")] == '\0';
}

/* Whether the flag stands alone here, with no value after it. */
static bool is_bare(const struct parser *parser, struct option_match match)
{
    if (match.entry)
        return option_is_switch(match.entry->spec) ||
               (match.entry->spec->bare_value && !has_value_next(parser));
    switch (match.foreign->kind) {
    case FOREIGN_SWITCH:
        return true;
    case FOREIGN_NUMBERS:
        return !has_number_next(parser);
    case FOREIGN_WORDS:
    case FOREIGN_REFUSED:
        return match.negated || !has_value_next(parser);
    default:
        return false;
    }
}

/* The words that follow a flag's first value. */
static bool take_more_values(struct parser *parser, struct option_match match, struct error *error)
{
    struct option_arguments *arguments = parser->arguments;
    while (match.foreign && match.foreign->kind == FOREIGN_NUMBERS && has_number_next(parser))
        parser->next++;
    while (match.foreign && match.foreign->kind == FOREIGN_WORDS && has_word_next(parser))
        parser->next++;
    while (match.entry && match.entry->spec->takes_several && has_word_next(parser)) {
        const char *word = *parser->next++;
        if (open_positional(parser->table) || option_is_secret(match.entry->spec)) {
            arguments->loose = memory_resize(arguments->loose, arguments->loose_count + 1,
                                             sizeof(*arguments->loose));
            arguments->loose[arguments->loose_count++] =
                (struct option_loose_word){match.entry, word};
        } else if (!set_word(parser->table, match.entry, word, error)) {
            return false;
        }
    }
    return true;
}

static bool refuse_flag(struct parser *parser, const char *argument, struct error *error)
{
    struct str name = flag_name(argument), words = name;
    struct str first = str_split(&words, ' ');
    if (first.length < name.length && option_is_known(option_table_find(parser->table, first)))
        return error_set(error, "--%.*s and its value are in one argument; join them with \"=\"",
                         STR_ARG(first));
    if (argument[1] != '-' && parser->previous && option_is_secret(parser->previous))
        return error_set(error,
                         "unknown flag after the value of --%s; if it is a value that starts with "
                         "a dash, join it to the flag with \"=\"",
                         parser->previous->name);
    if (argument[1] == '-')
        parser->previous = NULL;
    return option_table_refuse(parser->table, "flag", argument[1] == '-' ? "--" : "-", name, error);
}

static bool parse_flag(struct parser *parser, const char *argument, struct error *error)
{
    struct str name = flag_name(argument);
    struct str label = {argument, (size_t)(name.data - argument) + name.length};
    struct option_match match = option_table_find(parser->table, name);
    if (!option_is_known(match))
        return refuse_flag(parser, argument, error);

    const struct option_spec *spec = match.entry ? match.entry->spec : NULL;
    if (match.entry && spec->positional && parser->has_positional && spec->kind != OPTION_LIST)
        return error_set(error, "%.*s is also given without its flag; keep one of the two",
                         STR_ARG(label));
    parser->previous = spec;
    parser->after_flag = true;
    if (argument[label.length] == '=')
        return option_table_set(parser->table, match, OPTION_FROM_FLAG, label,
                                str_from(argument + label.length + 1), error);
    if (is_bare(parser, match))
        return option_table_set(
            parser->table, match, OPTION_FROM_FLAG, label,
            str_from(match.entry && spec->bare_value ? spec->bare_value : "true"), error);
    if (!has_value_next(parser))
        return error_set(error, "%.*s needs a value", STR_ARG(label));
    return option_table_set(parser->table, match, OPTION_FROM_FLAG, label,
                            str_from(*parser->next++), error) &&
           take_more_values(parser, match, error);
}

static const char *what_it_takes(const struct option_spec *spec)
{
    return option_is_switch(spec)      ? "a value only after \"=\""
           : spec->kind == OPTION_LIST ? "one value; repeat the flag for each"
                                       : "one value";
}

/* As when a whole command line is pasted after the flags that the operator sets. */
static bool repeats_positional(const struct option_table *table, const char *argument)
{
    for (size_t i = 0; table->last_flag_wins && i < table->count; i++) {
        const struct option_entry *entry = &table->entries[i];
        if (entry->spec->positional && str_is(entry->flag_value.text, argument))
            return true;
    }
    return false;
}

static bool parse_positional(struct parser *parser, const char *argument, struct error *error)
{
    struct option_entry *entry = open_positional(parser->table);
    if (entry) {
        parser->has_positional = true;
        parser->previous = entry->spec;
        parser->after_flag = false;
        return set_word(parser->table, entry, argument, error);
    }
    if (repeats_positional(parser->table, argument))
        return true;
    /* It may be the second half of a secret with a space in it. */
    if (parser->previous && option_is_secret(parser->previous))
        return error_set(error, "unexpected argument after the value of --%s, which takes one",
                         parser->previous->name);
    struct buffer quoted = {0};
    struct str rest = str_from(argument);
    option_value_quote(&quoted, str_split(&rest, '='));
    if (parser->after_flag && parser->previous)
        error_set(error, "unexpected argument %s after --%s, which takes %s", quoted.data,
                  parser->previous->name, what_it_takes(parser->previous));
    else
        error_set(error, "unexpected argument %s; --help lists the options", quoted.data);
    buffer_free(&quoted);
    return false;
}

/*
 * After a problem, nobody knows what the words before the next flag are, and one may be a secret.
 * After a secret's flag, so may anything that is not a known flag.
 */
static void skip_to_next_flag(struct parser *parser)
{
    bool is_after_secret = parser->previous && option_is_secret(parser->previous);
    for (; parser->next < parser->end; parser->next++) {
        const char *next = *parser->next;
        bool is_known =
            is_flag(next) && option_is_known(option_table_find(parser->table, flag_name(next)));
        if (is_after_secret ? is_known : !has_value_next(parser))
            break;
    }
    parser->previous = NULL;
}

static bool parse_argument(struct parser *parser, struct error *error)
{
    const char *argument = *parser->next++;
    if (parser->flags_ended)
        return parse_positional(parser, argument, error);
    if (has_typographic_dash(argument))
        return error_set(error, "a flag starts with a typographic dash; type two hyphens");
    parser->flags_ended = strcmp(argument, "--") == 0;
    return parser->flags_ended || (is_flag(argument) ? parse_flag(parser, argument, error)
                                                     : parse_positional(parser, argument, error));
}

void option_arguments_read(struct option_arguments *arguments, struct option_table *table,
                           int count, char **words)
{
    struct parser parser = {table, arguments, words, .end = count > 0 ? words + count : words};
    while (parser.next < parser.end && !option_report_is_full(&table->report)) {
        struct error problem;
        if (parse_argument(&parser, &problem))
            continue;
        option_report_problem(&table->report, &problem);
        skip_to_next_flag(&parser);
    }
}

/* A positional option is a folder, an id on the hub or a URL. */
static bool could_be_positional(const char *word)
{
    return strchr(word, '/') || access(word, F_OK) == 0;
}

/* Which of the words is the positional option, or their count if none is. */
static size_t find_positional(const struct option_arguments *arguments,
                              const struct option_entry *positional)
{
    size_t count = arguments->loose_count;
    for (size_t i = count; i-- > 0;) {
        if (could_be_positional(arguments->loose[i].text))
            return i;
    }
    /* A key that was taken for a model would be logged, and sent to the hub. */
    bool is_last = count > 0 && positional->source == OPTION_FROM_DEFAULT &&
                   !option_is_secret(arguments->loose[count - 1].entry->spec);
    return is_last ? count - 1 : count;
}

bool option_arguments_settle(const struct option_arguments *arguments, struct option_table *table,
                             struct error *error)
{
    struct option_entry *positional = open_positional(table);
    size_t chosen = positional ? find_positional(arguments, positional) : arguments->loose_count;
    bool is_missing = positional && chosen == arguments->loose_count;
    for (size_t i = 0; i < arguments->loose_count; i++) {
        struct option_loose_word word = arguments->loose[i];
        const struct option_spec *spec = word.entry->spec;
        if (positional && i == chosen) {
            if (!set_word(table, positional, word.text, error))
                return false;
            continue;
        }
        bool is_secret = option_is_secret(spec);
        /* A name that others can guess must not become a key. */
        if (is_secret && could_be_positional(word.text))
            return error_set(error,
                             "a word after the value of --%s looks like a model, a file or a URL; "
                             "if it is one more value, repeat the flag for it",
                             spec->name);
        if (positional && (is_secret ? is_missing : could_be_positional(word.text)))
            return error_set(error,
                             "a word after the value of --%s may be one more, or the %s; put the "
                             "%s first, or repeat the flag for each value",
                             spec->name, positional->spec->name, positional->spec->name);
        if (!set_word(table, word.entry, word.text, error))
            return false;
    }
    return true;
}

void option_arguments_free(struct option_arguments *arguments)
{
    free(arguments->loose);
}
