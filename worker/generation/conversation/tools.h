/* A chat's `tools`, `tool_choice` and `parallel_tool_calls`. */
#pragma once

#include "worker/generation/fields.h"

#define TOOLS_MAX 512
#define TOOLS_MAX_NAME_BYTES 256

/* A tool that takes free text is shown to the model as a function with this one parameter. */
#define TOOL_INPUT "input"

enum tool_input {
    TOOL_ARGUMENTS,
    TOOL_TEXT,
    TOOL_REGEX, /* text that matches `input_grammar` */
    TOOL_LARK,
};

struct tool {
    struct str name;
    json_object *parameters; /* a schema, or NULL if it takes none */
    bool strict;
    bool wants_schema; /* as `strict`, less whatever cannot be enforced */
    enum tool_input input_kind;
    struct str input_grammar;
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

/*
 * For a dialect: says what a chat's JSON cannot say of an entry that it has made for `tools`. These
 * are the members of struct tool. `grammar` is borrowed until tools_free().
 */
void tools_annotate(json_object *entry, bool wants_schema, enum tool_input kind,
                    struct str grammar);

/* Whatever the result, release them with tools_free(). */
bool tools_read(struct tools *tools, const struct fields *fields);
void tools_free(struct tools *tools);

/* Whether the arguments of some callable tool are held to its schema. */
bool tools_any_strict(const struct tools *tools);
