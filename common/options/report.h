/* Private to this module: all that there is to say about a command's options, said at once. */
#pragma once

#include "common/options/options.h"

/* Zero it, and release it with option_report_free(). */
struct option_report {
    struct option_list problems;
    struct option_list replaced; /* the names of flags that were given twice */
    struct option_unused {
        const char *reason;
        struct option_list labels;
    } * unused;
    size_t unused_count;
};

void option_report_problem(struct option_report *report, const struct error *problem);
/* Whether there are so many problems that reading should stop. */
bool option_report_is_full(const struct option_report *report);
/* Of an option that was accepted and has no effect. `reason` must outlive the report. */
void option_report_unused(struct option_report *report, struct str label, const char *reason);

/* Appends every problem, on one line. */
void option_report_write_problems(const struct option_report *report, struct buffer *out);
/* Logs the rest. */
void option_report_log(const struct option_report *report);
void option_report_free(struct option_report *report);
