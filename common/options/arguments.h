/* Private to this module: the command line. */
#pragma once

#include "common/options/table.h"

/* Zero it, and release it with option_arguments_free(). */
struct option_arguments {
    /*
     * Words after the value of a flag that takes several, which may be something else. In
     * `org/name --api-key a b`, b is a second key; in `--api-key a org/name`, the model is last.
     */
    struct option_loose_word {
        struct option_entry *entry;
        const char *text;
    } * loose;
    size_t loose_count;
};

/*
 * Sets options from the words, which must outlive the table, but for the loose ones. Problems go to
 * the table's report.
 */
void option_arguments_read(struct option_arguments *arguments, struct option_table *table,
                           int count, char **words);
/* Places the loose words, once the file is read. */
bool option_arguments_settle(const struct option_arguments *arguments, struct option_table *table,
                             struct error *error);
void option_arguments_free(struct option_arguments *arguments);
