/* What `lockstep doctor` has found, gathered as text and as JSON at once. */
#pragma once

#include "cli/terminal.h"

enum doctor_status {
    DOCTOR_OK,
    DOCTOR_WARNING, /* it would run, but not as well as it could */
    DOCTOR_PROBLEM, /* it would not run, or would give wrong answers */
};

/* A zeroed one is empty. */
struct doctor_findings {
    bool has_problem;
    /* More members for the JSON object, each with a comma in front. Checks append to it. */
    struct buffer members;

    /* Private. */
    struct buffer text;
    struct buffer checks;
};

/* `remedy` may be NULL if all is well, or the detail has the remedy in it. */
void doctor_note(struct doctor_findings *findings, enum doctor_status status, const char *check,
                 const char *remedy, const char *format, ...) PRINTF_LIKE(5, 6);
/* Prints the findings and the conclusion, and frees them. */
bool doctor_print(struct doctor_findings *findings, const char *conclusion, bool as_json,
                  struct error *error);

static inline double doctor_gib(uint64_t bytes)
{
    return (double)bytes / (double)GIB;
}
