#include "common/base/log.h"

#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/file.h"
#include "common/base/json.h"
#include "common/base/thread.h"
#include "common/base/utf8.h"

#define MAX_QUEUED_BYTES (256 * KIB)
#define FLUSH_TIMEOUT_MS 1000

static struct {
    pthread_mutex_t lock;
    pthread_cond_t queued;
    struct buffer queue;
    size_t dropped_lines;
    bool started;
    bool writing;
    enum log_format format;
    enum log_level level;
    char name[32];
} state = {.lock = PTHREAD_MUTEX_INITIALIZER, .queued = PTHREAD_COND_INITIALIZER};

const char *const log_format_names[] = {"text", "json", NULL};

void log_set_format(enum log_format format)
{
    state.format = format;
}

const char *const log_level_names[] = {"notset",  "debug", "info",     "warn",
                                       "warning", "error", "critical", NULL};

void log_set_level(enum log_level level)
{
    state.level = level;
}

static size_t count_printable_ascii(struct str text)
{
    size_t count = 0;
    while (count < text.length && text.data[count] >= ' ' && text.data[count] <= '~')
        count++;
    return count;
}

static void append_without_controls(struct buffer *line, struct str text)
{
    for (;;) {
        size_t plain = count_printable_ascii(text);
        buffer_append(line, str_take(text, plain));
        text = str_skip(text, plain);
        if (text.length == 0)
            return;
        int32_t code_point;
        struct str bytes = str_take(text, utf8_decode(text, &code_point));
        text = str_skip(text, bytes.length);
        /* Terminals obey U+0080 to U+009F too. A broken sequence gives -1. */
        if (code_point > 0x9F) {
            buffer_append(line, bytes);
        } else if (state.format == LOG_JSON) {
            buffer_format(line, "\\u%04x", (unsigned)code_point);
        } else {
            for (size_t i = 0; i < bytes.length; i++)
                buffer_format(line, "\\x%02x", (uint8_t)bytes.data[i]);
        }
    }
}

static void compose_json(struct buffer *line, const char *time, const char *level,
                         struct str message, struct str fields)
{
    struct buffer object = {0};
    buffer_format(&object, "{\"time\":\"%s\",\"level\":\"%s\"", time, level);
    if (state.name[0])
        log_field(&object, "component", str_from(state.name));
    log_field(&object, "message", message);
    buffer_append(&object, fields);
    buffer_append_byte(&object, '}');
    append_without_controls(line, buffer_str(&object));
    buffer_free(&object);
}

static void compose(struct buffer *line, const char *level, struct str message, struct str fields)
{
    char time[CLOCK_TEXT_SIZE];
    clock_format(clock_wall_ms(), time);
    if (state.format == LOG_JSON) {
        compose_json(line, time, level, message, fields);
    } else {
        buffer_format(line, "%s %-5s %s%s", time, level, state.name, state.name[0] ? ": " : "");
        append_without_controls(line, message);
        append_without_controls(line, fields);
    }
    buffer_append_byte(line, '\n');
}

/* A pipe that several processes share keeps a write of up to PIPE_BUF bytes in one piece. */
static void write_lines(struct str lines)
{
    while (lines.length > 0) {
        const char *end = memrchr(lines.data, '\n', MIN_OF(lines.length, PIPE_BUF));
        size_t length = end ? (size_t)(end - lines.data) : str_find(lines, STR("\n"));
        if (!file_write_all(STDERR_FILENO, str_take(lines, length + 1)))
            return;
        lines = str_skip(lines, length + 1);
    }
}

static void *run_writer(void *unused)
{
    (void)unused;
    pthread_mutex_lock(&state.lock);
    for (;;) {
        while (state.queue.length == 0)
            pthread_cond_wait(&state.queued, &state.lock);
        struct buffer lines = state.queue;
        state.queue = (struct buffer){0};
        if (state.dropped_lines > 0) {
            char notice[80];
            snprintf(notice, sizeof(notice), "%zu log lines were dropped: nobody was reading",
                     state.dropped_lines);
            compose(&lines, "warn", str_from(notice), STR(""));
            state.dropped_lines = 0;
        }
        state.writing = true;
        pthread_mutex_unlock(&state.lock);
        write_lines(buffer_str(&lines));
        buffer_free(&lines);
        pthread_mutex_lock(&state.lock);
        state.writing = false;
    }
    return NULL;
}

void log_start(const char *name)
{
    pthread_t writer;
    struct error error;
    pthread_mutex_lock(&state.lock);
    snprintf(state.name, sizeof(state.name), "%s", name);
    if (!state.started && thread_start(&writer, "log", run_writer, NULL, &error)) {
        pthread_detach(writer);
        state.started = true;
    }
    pthread_mutex_unlock(&state.lock);
}

void log_flush(void)
{
    for (int64_t deadline = clock_now_ms() + FLUSH_TIMEOUT_MS; clock_now_ms() < deadline;) {
        pthread_mutex_lock(&state.lock);
        bool busy = state.writing || state.queue.length > 0;
        pthread_mutex_unlock(&state.lock);
        if (!busy)
            return;
        clock_sleep_ms(1);
    }
}

static void emit_line(const char *level, struct str message, struct str fields)
{
    pthread_mutex_lock(&state.lock);
    if (state.queue.length > MAX_QUEUED_BYTES)
        state.dropped_lines++;
    else
        compose(&state.queue, level, message, fields);
    if (!state.started) {
        write_lines(buffer_str(&state.queue));
        buffer_free(&state.queue);
    }
    pthread_cond_signal(&state.queued);
    pthread_mutex_unlock(&state.lock);
}

PRINTF_LIKE(2, 0) static void emit(const char *level, const char *format, va_list arguments)
{
    struct buffer message = {0};
    buffer_format_list(&message, format, arguments);
    emit_line(level, buffer_str(&message), STR(""));
    buffer_free(&message);
}

#define DEFINE_LEVEL(function, name, highest_level)                                                \
    void function(const char *format, ...)                                                         \
    {                                                                                              \
        if (state.level > (highest_level))                                                         \
            return;                                                                                \
        va_list arguments;                                                                         \
        va_start(arguments, format);                                                               \
        emit(name, format, arguments);                                                             \
        va_end(arguments);                                                                         \
    }

DEFINE_LEVEL(log_info, "info", LOG_LEVEL_INFO)
DEFINE_LEVEL(log_warning, "warn", LOG_LEVEL_WARNING)
DEFINE_LEVEL(log_error, "error", LOG_LEVEL_CRITICAL)

static void append_key(struct buffer *fields, const char *key)
{
    buffer_append(fields, state.format == LOG_JSON ? STR(",\"") : STR(" "));
    buffer_append(fields, str_from(key));
    buffer_append(fields, state.format == LOG_JSON ? STR("\":") : STR("="));
}

/* Whether the value can stand unquoted without passing for another field. */
static bool is_bare_word(struct str value)
{
    for (size_t i = 0; i < value.length; i++) {
        char byte = value.data[i];
        if (byte <= ' ' || byte > '~' || byte == '"' || byte == '=' || byte == '\\')
            return false;
    }
    return value.length > 0;
}

void log_field(struct buffer *fields, const char *key, struct str value)
{
    append_key(fields, key);
    if (state.format == LOG_TEXT && is_bare_word(value))
        buffer_append(fields, value);
    else
        json_write_string(fields, value);
}

void log_field_number(struct buffer *fields, const char *key, const char *format, ...)
{
    append_key(fields, key);
    va_list arguments;
    va_start(arguments, format);
    buffer_format_list(fields, format, arguments);
    va_end(arguments);
}

void log_event(const char *message, struct str fields)
{
    emit_line("info", str_from(message), fields);
}

void log_error_with(const char *message, struct str fields)
{
    emit_line("error", str_from(message), state.format == LOG_JSON ? fields : STR(""));
}
