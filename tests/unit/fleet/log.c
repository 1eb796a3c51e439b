/* The log, in virtual time. It is silent unless LOCKSTEP_FLEET_LOG is set. */
#include "common/base/log.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "world.h"

#define DEFINE_LEVEL(name)                                                                         \
    void name(const char *format, ...)                                                             \
    {                                                                                              \
        va_list arguments;                                                                         \
        va_start(arguments, format);                                                               \
        write_line(format, arguments);                                                             \
        va_end(arguments);                                                                         \
    }

PRINTF_LIKE(1, 0) static void write_line(const char *format, va_list arguments)
{
    if (!getenv("LOCKSTEP_FLEET_LOG"))
        return;
    fprintf(stderr, "%9.3f ", (double)world.now_ms / 1000);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
}

DEFINE_LEVEL(log_info)
DEFINE_LEVEL(log_warning)
DEFINE_LEVEL(log_error)

/* Only verdicts have fields. The judge logs those, with their worker's number. */

void log_field(struct buffer *fields, const char *key, struct str value)
{
    (void)fields, (void)key, (void)value;
}

void log_field_number(struct buffer *fields, const char *key, const char *format, ...)
{
    (void)fields, (void)key, (void)format;
}

void log_error_with(const char *message, struct str fields)
{
    (void)message, (void)fields;
}
