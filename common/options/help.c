#include "common/options/help.h"

#include "common/options/value.h"

#define LINE_WIDTH 80
#define HELP_COLUMN 30

/* Continues a line that has reached `column`, and starts each further one at `indent`. */
static void write_wrapped(struct buffer *out, struct str text, size_t column, size_t indent)
{
    for (bool is_first = true; text.length > 0; is_first = false) {
        struct str word = str_split(&text, ' ');
        /* "[default:" stays with what follows it. */
        if (text.length > 0 && str_starts_with(word, STR("[")) && str_ends_with(word, STR(":")))
            word.length += 1 + str_split(&text, ' ').length;
        if (!is_first && column + 1 + word.length > LINE_WIDTH) {
            buffer_append_byte(out, '\n');
            column = 0;
        }
        size_t gap = column < indent ? indent - column : column > 0;
        buffer_format(out, "%*s%.*s", (int)gap, "", STR_ARG(word));
        column += gap + word.length;
    }
    buffer_append_byte(out, '\n');
}

static void write_names(struct buffer *out, const struct option_spec *spec)
{
    static const char *const value_names[] = {
        [OPTION_INTEGER] = "N",   [OPTION_NUMBER] = "X",    [OPTION_DURATION] = "TIME",
        [OPTION_SIZE] = "SIZE",   [OPTION_TEXT] = "TEXT",   [OPTION_LIST] = "TEXT",
        [OPTION_CHOICE] = "NAME", [OPTION_OBJECT] = "JSON",
    };
    bool is_on = spec->kind == OPTION_SWITCH && option_value_fallback(spec).integer;
    buffer_format(out, "  --%s%s", is_on ? "[no-]" : "", spec->name);
    for (size_t i = 0; i < COUNT_OF(spec->aliases) && spec->aliases[i]; i++)
        buffer_format(out, ", %s%s", spec->aliases[i][1] ? "--" : "-", spec->aliases[i]);
    if (!option_is_switch(spec))
        buffer_format(out, " %s", spec->value_name ? spec->value_name : value_names[spec->kind]);
    if (spec->takes_several)
        buffer_append(out, STR("..."));
}

static void write_description(struct buffer *out, const struct option_spec *spec)
{
    buffer_append(out, str_from(spec->help));
    for (size_t i = 0; spec->kind == OPTION_CHOICE && spec->choices[i]; i++)
        buffer_format(out, "%s%s%s", i == 0 ? " [one of: " : " ", spec->choices[i],
                      spec->choices[i + 1] ? "," : "]");
    if (spec->kind == OPTION_LIST)
        buffer_append(out, STR(" [repeatable]"));
    if (spec->fallback)
        buffer_format(out, " [default: %s]", spec->fallback);
    if (spec->variable)
        buffer_format(out, " [environment: %s]", spec->variable);
}

static void write_group(struct buffer *out, const struct option_group *group)
{
    bool has_title = false;
    for (const struct option_spec *spec = group->specs; spec->name; spec++) {
        if (!spec->help)
            continue;
        if (!has_title)
            buffer_format(out, "\n%s:\n", group->title ? group->title : "Options");
        has_title = true;

        size_t start = out->length;
        write_names(out, spec);
        size_t column = out->length - start;
        if (column + 2 > HELP_COLUMN) {
            buffer_append_byte(out, '\n');
            column = 0;
        }
        struct buffer description = {0};
        write_description(&description, spec);
        write_wrapped(out, buffer_str(&description), column, HELP_COLUMN);
        buffer_free(&description);
    }
}

void options_write_help(struct buffer *out, const struct option_command *command,
                        const struct option_group *general)
{
    buffer_format(out, "Usage: %s\n\n", command->usage);
    write_wrapped(out, str_from(command->summary), 0, 0);
    for (size_t i = 0; i < command->group_count; i++)
        write_group(out, &command->groups[i]);
    write_group(out, general);
}
