/*
 * A request's tools, as the functions that a model is shown. A namespace's name goes before those
 * of its tools, and a custom tool is a function whose one parameter is its text.
 */
#pragma once

#include "worker/generation/conversation/tools.h"

struct toolset_entry {
    struct buffer shown_name;
    struct buffer name;
    struct buffer space; /* the name of its namespace, or empty */
    bool is_custom;
    char *path; /* where the client has it, such as "tools[2].tools[0]" */
};

/* A zeroed struct is empty. Entries are in the order of the conversation's `tools`. */
struct toolset {
    struct toolset_entry *entries;
    size_t count;
    size_t capacity;
};

/* Adds the member `tools` of `owner` to the set, and to the conversation, which borrows from it. */
bool toolset_add(struct toolset *set, const struct fields *owner, json_object *conversation);
/* Gives the conversation its `tool_choice`, once the set is complete. */
bool toolset_read_choice(const struct toolset *set, const struct fields *body,
                         json_object *conversation);
void toolset_free(struct toolset *set);

/* NULL if there is none. */
const struct toolset_entry *toolset_find(const struct toolset *set, struct str shown_name);
/* Appends the name by which a model knows the tool that has this `name` and `namespace`. */
bool toolset_read_name(const struct fields *reference, struct buffer *shown_name);
