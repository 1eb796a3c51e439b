/* Changes to the top-level members of a request's body. All others stay as they were written. */
#pragma once

#include "common/base/buffer.h"

#define FOREIGN_MAX_EDITS 32

/* Zeroed changes nothing. Names are literals, and a later change to a name replaces an earlier. */
struct foreign_edit {
    struct {
        const char *name;
        struct buffer value;
    } members[FOREIGN_MAX_EDITS];
    size_t count;
};

/* Returns the member's new value, empty, for the caller to write as JSON. */
struct buffer *foreign_edit_value(struct foreign_edit *edit, const char *name);
void foreign_edit_set(struct foreign_edit *edit, const char *name, const char *format, ...)
    PRINTF_LIKE(3, 4);
void foreign_edit_drop(struct foreign_edit *edit, const char *name);

/*
 * `body` is a JSON object. The edited one is what this appends to `start`, followed by the end of
 * `body` that it returns. So a long prompt is seldom copied.
 */
struct str foreign_edit_apply(const struct foreign_edit *edit, struct str body,
                              struct buffer *start);
/* Leaves it zeroed. */
void foreign_edit_free(struct foreign_edit *edit);
