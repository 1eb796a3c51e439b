/*
 * Reads JSON in one pass, with no tree. A value is its text as it was written, and a container's
 * "inside" is all that follows its opening bracket. Nothing is checked, and no input is unsafe.
 */
#pragma once

#include "common/base/buffer.h"

/* The inside of a whole text that is an object; otherwise empty. */
struct str router_skim_object(struct str text);
/* The inside of a value that opens with `bracket`; otherwise empty. */
struct str router_skim_inside(struct str value, char bracket);
/* Takes the next key or value from an inside. It is empty at the container's end. */
struct str router_skim_value(struct str *rest);
/* The last value of this name in an object's inside. It is empty if absent or null. */
struct str router_skim_member(struct str inside, struct str name);
/* The same in a value that is an object. */
struct str router_skim_field(struct str object, struct str name);
/* The number of elements in a value that is a list; otherwise 0. */
size_t router_skim_length(struct str list);

/* Whether `value` is a string that spells `name`, which holds only letters, "_" and ".". */
bool router_skim_is(struct str value, struct str name);
/* A string's text, in `value` or else in the empty `storage`. For other values its data is NULL. */
struct str router_skim_string(struct str value, struct buffer *storage);
/* Sets `count` only if the value is all digits, and fits. */
bool router_skim_count(struct str value, uint32_t *count);
