/*
 * The state of one compilation or one rendering. It owns all memory, so a failure at any depth
 * simply jumps back to jinja_protect() and no function in this folder returns a status.
 */
#pragma once

#include <setjmp.h>

#include "worker/text/jinja/jinja.h"

#define JINJA_BYTES_PER_STEP 16

struct jinja_chunk;
struct jinja_value;

struct jinja_run {
    const char *name; /* with `line`, where a failure is reported */
    uint32_t line;
    struct error *error;
    jmp_buf on_failure;

    struct jinja_cost limits;
    struct jinja_cost used;
    unsigned depth;

    struct jinja_chunk *chunks; /* the arena, newest first */
    size_t position;            /* how much of it is taken */
    size_t oldest_change;       /* see jinja_note_change() */

    /* The output. Strings are put together at its end and then moved to the arena. */
    struct buffer text;
    struct buffer trust; /* of each byte of `text`; those past its end have TRUST_CLIENT */

    struct jinja_value *globals; /* the outermost scope, by symbol */
    int64_t now_s;
};

/* Runs `body`; false if it failed. */
bool jinja_protect(struct jinja_run *run, void (*body)(struct jinja_run *, void *), void *context);
/* Fails with a message that says where in the template. */
_Noreturn void jinja_fail(struct jinja_run *run, const char *format, ...) PRINTF_LIKE(2, 3);
/* Fails with exactly this message. */
_Noreturn void jinja_raise(struct jinja_run *run, struct str message);

void jinja_spend(struct jinja_run *run, uint64_t steps);
void jinja_spend_bytes(struct jinja_run *run, size_t bytes);
/* These surround every recursion. Entering costs a step. */
void jinja_enter(struct jinja_run *run);
void jinja_leave(struct jinja_run *run);

/* `count` zeroed elements of `size` bytes, from the arena. */
void *jinja_alloc(struct jinja_run *run, size_t count, size_t size)
    __attribute__((returns_nonnull));
void jinja_free_chunks(struct jinja_chunk *chunks);

/*
 * A region is a stretch of work whose values are not needed afterwards, such as one turn of a loop.
 * Closing it gives back what it allocated, unless an older object now points into it.
 */
struct jinja_region {
    size_t position;
    size_t outer_change;
};

struct jinja_region jinja_region_open(struct jinja_run *run);
void jinja_region_close(struct jinja_run *run, struct jinja_region region);
/* Call this on storing a pointer in an object that was allocated at `position` in the arena. */
void jinja_note_change(struct jinja_run *run, size_t position);

/* These add to `text`, with TRUST_CLIENT. What they are given must not point into it. */
void jinja_write(struct jinja_run *run, struct str text);
void jinja_write_repeated(struct jinja_run *run, struct str text, int64_t times);
void jinja_write_character(struct jinja_run *run, int32_t code_point);
/* For short pieces: the limit is checked afterwards. */
void jinja_write_format(struct jinja_run *run, const char *format, ...) PRINTF_LIKE(2, 3);
/* The trust of each byte from `start` on, to read or change until the next write. */
char *jinja_written_trust(struct jinja_run *run, size_t start);
/* Gives all that was written since `text.length` was `start` this trust. */
void jinja_vouch(struct jinja_run *run, size_t start, enum text_trust trust);
/* Moves what was written since `text.length` was `start` to the arena, with a NUL after it. */
struct str jinja_take_text(struct jinja_run *run, size_t start);
