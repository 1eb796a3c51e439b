/* A request's stop strings, for the text around a seam, of which no engine sees both sides. */
#pragma once

#include "common/base/buffer.h"

struct foreign_stop {
    struct str json; /* as the request has it; empty if none was found */
    size_t start, end;
};

/* Each takes the request's `stop`: a string, a list of them, or nothing. */

/* In characters; 0 if there are none. */
size_t foreign_stops_longest(struct str stops);
/* The one that ends first in `text`, among those that end after `from`. */
struct foreign_stop foreign_stops_find(struct str stops, struct str text, size_t from);
/* Whether `text` ends with the beginning of one. */
bool foreign_stops_may_follow(struct str stops, struct str text);
