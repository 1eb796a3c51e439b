/* A chat's `tools`, `tool_choice` and `parallel_tool_calls`. */
#pragma once

#include "worker/generation/fields.h"

#define TOOLS_MAX 512
#define TOOLS_MAX_NAME_BYTES 256

struct tool {
    struct str name;
    json_object *parameters; /* a schema, or NULL if it takes none */
    bool strict;
    size_t index; /* in `tools` */
};

/* It borrows from the request's JSON. */
struct tools {
    json_object *list;     /* as given, and held until tools_free(); NULL if there are none */
    struct tool *callable; /* those that `tool_choice` allows */
    size_t callable_count;
    bool required;
    bool parallel;
};

/* Whatever the result, release them with tools_free(). */
bool tools_read(struct tools *tools, const struct fields *fields);
void tools_free(struct tools *tools);

/* Whether the arguments of some callable tool must follow its schema. */
bool tools_any_strict(const struct tools *tools);
