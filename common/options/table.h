/* Private to this module: a command's options by name, and where each one's value came from. */
#pragma once

#include "common/options/foreign.h"
#include "common/options/report.h"
#include "common/options/value.h"

/* A later one beats an earlier one. */
enum option_source {
    OPTION_FROM_DEFAULT,
    OPTION_FROM_FILE,
    OPTION_FROM_ENVIRONMENT,
    OPTION_FROM_FLAG,
};

struct option_entry {
    const struct option_spec *spec;
    void *values;
    enum option_source source;
    size_t file_line;               /* where the file sets it, or 0 */
    struct option_value flag_value; /* what a flag gave it */
    bool is_by_member;              /* an object that `source` gives a member at a time */
};

struct option_table {
    struct option_entry *entries;
    size_t count;
    bool last_flag_wins;
    struct option_report report;
    /* Flags of FOREIGN_COPY, which are judged once every option has its value. */
    struct option_copy {
        const struct option_foreign *flag;
        char *label;
        char *text;
    } * copies;
    size_t copy_count;
};

/* What a name refers to. */
struct option_match {
    struct option_entry *entry;           /* an option, */
    const struct option_foreign *foreign; /* or else another server's, or else nothing */
    struct str name;                      /* of the other server's */
    bool negated;                         /* by "no-" before a switch's name */
    struct str member;                    /* what follows a dot after an object's name */
};

static inline bool option_is_known(struct option_match match)
{
    return match.entry || match.foreign;
}

/* The value of an option that is text or an object. */
static inline struct str option_entry_text(const struct option_entry *entry)
{
    return str_from(*(char **)((char *)entry->values + entry->spec->offset));
}

/* Adds the group's options and stores their defaults. */
void option_table_add(struct option_table *table, const struct option_group *group);
/* The values stay with their groups. */
void option_table_free(struct option_table *table);
/* `name` has no leading dashes. */
struct option_match option_table_find(const struct option_table *table, struct str name);
/* Says that there is no such "flag" or "key", and which was probably meant. Returns false. */
bool option_table_refuse(const struct option_table *table, const char *noun, const char *dashes,
                         struct str name, struct error *error);

/*
 * Checks a value, and stores it unless a stronger source has given one. The error starts with
 * `label`, which is how the user named the option. A flag's `text` must outlive the table.
 */
bool option_table_set(struct option_table *table, struct option_match match,
                      enum option_source source, struct str label, struct str text,
                      struct error *error);

/* Reports the copies that differ from their options. */
void option_table_check_copies(struct option_table *table);
/* Runs the checks of objects that were given a member at a time, now that they are whole. */
void option_table_check_members(struct option_table *table);

/* Sets options from a YAML file of flat `key: value` pairs, and reports its problems. */
void option_table_read_file(struct option_table *table, const char *path);
