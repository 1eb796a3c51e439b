/*
 * One line per event, on standard error. Control characters are escaped, so text from a user
 * cannot forge a line.
 */
#pragma once

#include "common/base/buffer.h"

enum log_format {
    LOG_TEXT,
    LOG_JSON, /* an object with time, level, component, message and an event's fields */
};

/* In the enum's order, and then NULL. */
extern const char *const log_format_names[];

/* Python's names too, since vLLM and SGLang take those. No line is below info or above error. */
enum log_level {
    LOG_LEVEL_NOTSET,
    LOG_LEVEL_DEBUG,
    LOG_LEVEL_INFO,
    LOG_LEVEL_WARN,
    LOG_LEVEL_WARNING,
    LOG_LEVEL_ERROR,
    LOG_LEVEL_CRITICAL,
};

/* In the enum's order, and then NULL. */
extern const char *const log_level_names[];

/* Call these two before any other thread logs. */
void log_set_format(enum log_format format);
/* Drops the lines below `level`, but never an error or an event. */
void log_set_level(enum log_level level);

/*
 * From here on, lines carry `name` and go through a bounded queue to a thread of their own, so
 * that a full pipe blocks nobody. What does not fit is dropped and counted. Before this call,
 * lines are written directly.
 */
void log_start(const char *name);
/* Waits, for a second at most, until the queue is written. Call it before exiting. */
void log_flush(void);

void log_info(const char *format, ...) PRINTF_LIKE(1, 2);
void log_warning(const char *format, ...) PRINTF_LIKE(1, 2);
void log_error(const char *format, ...) PRINTF_LIKE(1, 2);

/* Append key=value, or a JSON member, to `fields`. A key is lower-case letters and underscores. */
void log_field(struct buffer *fields, const char *key, struct str value);
/* `format` must yield a JSON number. */
void log_field_number(struct buffer *fields, const char *key, const char *format, ...)
    PRINTF_LIKE(3, 4);
/* An error whose `fields` repeat its message for programs, and so are left out of a text line. */
void log_error_with(const char *message, struct str fields);
/* An info line that ends in those fields. */
void log_event(const char *message, struct str fields);
