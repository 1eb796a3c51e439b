#include "common/options/report.h"

#include <stdlib.h>

#include "common/base/log.h"
#include "common/base/memory.h"

/* More than any real command line has. It bounds the work on a file that is no configuration. */
#define MAX_PROBLEMS 50

void option_report_problem(struct option_report *report, const struct error *problem)
{
    option_list_append(&report->problems, memory_format("%s", problem->message));
}

bool option_report_is_full(const struct option_report *report)
{
    return report->problems.count >= MAX_PROBLEMS;
}

void option_report_unused(struct option_report *report, struct str label, const char *reason)
{
    size_t i = 0;
    while (i < report->unused_count && strcmp(report->unused[i].reason, reason) != 0)
        i++;
    if (i == report->unused_count) {
        report->unused = memory_resize(report->unused, i + 1, sizeof(*report->unused));
        report->unused[report->unused_count++] = (struct option_unused){.reason = reason};
    }
    /* An object is named once, however many of its members are given. */
    struct str name = str_split(&label, '.');
    if (!option_list_has(&report->unused[i].labels, name))
        option_list_append(&report->unused[i].labels, memory_copy(name.data, name.length));
}

void option_report_write_problems(const struct option_report *report, struct buffer *out)
{
    const struct option_list *problems = &report->problems;
    if (problems->count == 1) {
        buffer_append(out, str_from(problems->items[0]));
        return;
    }
    buffer_format(out,
                  "%s%zu options cannot be used:", option_report_is_full(report) ? "at least " : "",
                  problems->count);
    for (size_t i = 0; i < problems->count; i++)
        buffer_format(out, " [%zu] %s", i + 1, problems->items[i]);
}

void option_report_log(const struct option_report *report)
{
    struct buffer notice = {0};
    for (size_t i = 0; i < report->unused_count; i++) {
        const struct option_unused *unused = &report->unused[i];
        for (size_t j = 0; j < unused->labels.count; j++)
            buffer_format(&notice, "%s%s",
                          j > 0   ? ", "
                          : i > 0 ? "; "
                                  : "",
                          unused->labels.items[j]);
        buffer_format(&notice, " (%s)", unused->reason);
    }
    if (notice.length > 0)
        log_info("these options have no effect: %s", notice.data);
    buffer_free(&notice);
    for (size_t i = 0; i < report->replaced.count; i++)
        log_info("--%s is given twice; the last one counts", report->replaced.items[i]);
}

void option_report_free(struct option_report *report)
{
    for (size_t i = 0; i < report->unused_count; i++)
        option_list_free(&report->unused[i].labels);
    free(report->unused);
    option_list_free(&report->problems);
    option_list_free(&report->replaced);
}
