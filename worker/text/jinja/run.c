#include "worker/text/jinja/run.h"

#include <inttypes.h>
#include <stdlib.h>

#include "common/base/effort.h"
#include "common/base/memory.h"
#include "common/base/utf8.h"

/* Lets AddressSanitizer see the use of a value after its region has closed. */
#if __has_include(<sanitizer/asan_interface.h>)
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(address, size) ((void)(address), (void)(size))
#define ASAN_UNPOISON_MEMORY_REGION(address, size) ((void)(address), (void)(size))
#endif

#define CHUNK_BYTES (16 * KIB)
#define ALIGNMENT sizeof(uint64_t)

struct jinja_chunk {
    struct jinja_chunk *older;
    size_t start; /* the arena positions that it covers */
    size_t end;
    char bytes[];
};

bool jinja_protect(struct jinja_run *run, void (*body)(struct jinja_run *, void *), void *context)
{
    if (setjmp(run->on_failure))
        return false;
    body(run, context);
    return true;
}

void jinja_fail(struct jinja_run *run, const char *format, ...)
{
    struct buffer cause = {0};
    va_list arguments;
    va_start(arguments, format);
    buffer_format_list(&cause, format, arguments);
    va_end(arguments);
    if (run->line > 0)
        error_set(run->error, "%s: line %" PRIu32 ": %s", run->name, run->line, cause.data);
    else
        error_set(run->error, "%s", cause.data);
    buffer_free(&cause);
    longjmp(run->on_failure, 1);
}

void jinja_raise(struct jinja_run *run, struct str message)
{
    error_set(run->error, "%.*s", STR_ARG(message));
    longjmp(run->on_failure, 1);
}

void jinja_spend(struct jinja_run *run, uint64_t steps)
{
    if (steps > run->limits.steps - run->used.steps) {
        run->used.steps = run->limits.steps;
        jinja_fail(run, "the template takes more than the limit of %" PRIu64 " steps",
                   run->limits.steps);
    }
    run->used.steps += steps;
    if (!effort_check())
        jinja_fail(run, "rendering was given up");
}

void jinja_spend_bytes(struct jinja_run *run, size_t bytes)
{
    jinja_spend(run, 1 + bytes / JINJA_BYTES_PER_STEP);
}

void jinja_enter(struct jinja_run *run)
{
    if (++run->depth > JINJA_MAX_DEPTH)
        jinja_fail(run, "the template nests deeper than the limit of %d levels", JINJA_MAX_DEPTH);
    jinja_spend(run, 1);
}

void jinja_leave(struct jinja_run *run)
{
    run->depth--;
}

static void add_chunk(struct jinja_run *run, size_t bytes)
{
    struct jinja_chunk *chunk = memory_resize(NULL, 1, sizeof(*chunk) + bytes);
    chunk->older = run->chunks;
    chunk->start = run->chunks ? run->chunks->end : 0;
    chunk->end = chunk->start + bytes;
    ASAN_POISON_MEMORY_REGION(chunk->bytes, bytes);
    run->chunks = chunk;
    run->position = chunk->start;
}

void *jinja_alloc(struct jinja_run *run, size_t count, size_t size)
{
    size_t bytes;
    size_t limit = run->limits.memory_bytes;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > limit - MIN_OF(run->position, limit))
        jinja_fail(run, "the template needs more than the limit of %zu bytes of memory", limit);
    jinja_spend_bytes(run, bytes);

    size_t padded = ROUND_UP(bytes, ALIGNMENT);
    if (!run->chunks || padded > run->chunks->end - run->position)
        add_chunk(run, MAX_OF(padded, CHUNK_BYTES));
    char *memory = run->chunks->bytes + (run->position - run->chunks->start);
    run->position += padded;
    run->used.memory_bytes = MAX_OF(run->used.memory_bytes, run->position);
    ASAN_UNPOISON_MEMORY_REGION(memory, bytes);
    return memset(memory, 0, bytes);
}

static struct jinja_chunk *free_chunk(struct jinja_chunk *chunk)
{
    struct jinja_chunk *older = chunk->older;
    free(chunk);
    return older;
}

void jinja_free_chunks(struct jinja_chunk *chunks)
{
    while (chunks)
        chunks = free_chunk(chunks);
}

struct jinja_region jinja_region_open(struct jinja_run *run)
{
    struct jinja_region region = {run->position, run->oldest_change};
    run->oldest_change = SIZE_MAX;
    return region;
}

void jinja_region_close(struct jinja_run *run, struct jinja_region region)
{
    if (run->oldest_change >= region.position && run->position > region.position) {
        while (run->chunks->start > region.position)
            run->chunks = free_chunk(run->chunks);
        struct jinja_chunk *chunk = run->chunks;
        ASAN_POISON_MEMORY_REGION(chunk->bytes + (region.position - chunk->start),
                                  MIN_OF(run->position, chunk->end) - region.position);
        run->position = region.position;
    }
    jinja_note_change(run, region.outer_change);
}

void jinja_note_change(struct jinja_run *run, size_t position)
{
    run->oldest_change = MIN_OF(run->oldest_change, position);
}

static void check_text(struct jinja_run *run, size_t more_bytes)
{
    size_t length = run->text.length + more_bytes;
    if (length > run->limits.text_bytes)
        jinja_fail(run, "the template makes more than the limit of %zu bytes of text",
                   run->limits.text_bytes);
    run->used.text_bytes = MAX_OF(run->used.text_bytes, length);
    jinja_spend_bytes(run, more_bytes);
}

void jinja_write(struct jinja_run *run, struct str text)
{
    check_text(run, text.length);
    buffer_append(&run->text, text);
}

void jinja_write_repeated(struct jinja_run *run, struct str text, int64_t times)
{
    for (int64_t i = 0; i < times && text.length > 0; i++)
        jinja_write(run, text);
}

void jinja_write_character(struct jinja_run *run, int32_t code_point)
{
    utf8_append(&run->text, code_point);
    check_text(run, 0);
}

void jinja_write_format(struct jinja_run *run, const char *format, ...)
{
    size_t start = run->text.length;
    va_list arguments;
    va_start(arguments, format);
    buffer_format_list(&run->text, format, arguments);
    va_end(arguments);
    check_text(run, 0);
    /* printf takes about as long as this many steps. */
    jinja_spend(run, 8 + run->text.length - start);
}

char *jinja_written_trust(struct jinja_run *run, size_t start)
{
    size_t missing = run->text.length - run->trust.length;
    memset(buffer_extend(&run->trust, missing), TRUST_CLIENT, missing);
    return run->trust.data + start;
}

void jinja_vouch(struct jinja_run *run, size_t start, enum text_trust trust)
{
    memset(jinja_written_trust(run, start), trust, run->text.length - start);
}

struct str jinja_take_text(struct jinja_run *run, size_t start)
{
    struct str text = str_skip(buffer_str(&run->text), start);
    text.data = memcpy(jinja_alloc(run, text.length + 1, 1), text.data, text.length);
    buffer_truncate(&run->text, start);
    buffer_truncate(&run->trust, start);
    return text;
}
