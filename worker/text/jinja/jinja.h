/*
 * Jinja as the transformers library sets it up for chat templates: an immutable sandbox with
 * trim_blocks, lstrip_blocks and loop controls, and values that behave as Python's do.
 *
 * Compiling goes lexer.c, parse_statement.c, parse_expression.c, resolve.c. Rendering starts in
 * execute.c. Both get their memory, their limits and their way of failing from run.h.
 *
 * Each byte of a string keeps its trust wherever the template moves it. The template's own strings
 * have TRUST_SERVER. A byte that is written with no word of its source has TRUST_CLIENT.
 */
#pragma once

#include "common/base/json.h"
#include "worker/text/trust.h"

#define JINJA_MAX_SOURCE_BYTES MIB
/* Levels of statements, expressions, calls and values inside each other. They fit 1 MiB of stack.
 */
#define JINJA_MAX_DEPTH 1000

struct jinja_cost {
    uint64_t steps;      /* one for each node evaluated, element visited or 16 bytes touched */
    size_t memory_bytes; /* held by values at one time */
    size_t text_bytes;   /* of the output, with any text being put together */
};

#define JINJA_DEFAULT_LIMITS                                                                       \
    ((struct jinja_cost){.steps = 50000000, .memory_bytes = 256 * MIB, .text_bytes = 64 * MIB})

/* Never changes once compiled, so threads may share it. */
struct jinja_template;

/* `name` stands before the line number in messages. Neither argument is kept. */
struct jinja_template *jinja_compile(const char *name, struct str source, struct error *error);
void jinja_free(struct jinja_template *template);
bool jinja_has_literal(const struct jinja_template *template, struct str text);
/* Appends all its strings and all its text outside tags, each with a NUL after it. */
void jinja_list_constants(const struct jinja_template *template, struct buffer *out);

struct jinja_run;
struct jinja_dict;

struct jinja_render {
    /* Makes the template's variables, with value.h. */
    const struct jinja_dict *(*make_variables)(struct jinja_run *run, const void *context);
    const void *context;
    int64_t now_s;
    struct jinja_cost limits;
    struct jinja_cost used; /* filled in by jinja_render() */
};

/* Appends the result to `out`, or on failure nothing. */
bool jinja_render(const struct jinja_template *template, struct jinja_render *render,
                  struct traced_text *out, struct error *error);
