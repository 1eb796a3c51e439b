/* What all the requests for one answer have in common, whichever way they go on. */
#pragma once

#include "router/engines/part.h"

enum foreign_move_kind {
    FOREIGN_STREAM,   /* send the client's body with `edit`, and take the events */
    FOREIGN_QUESTION, /* send `body`, and give the answer to foreign_continuation_next() */
    FOREIGN_OVER,
    FOREIGN_IMPOSSIBLE, /* foreign_continuation_obstacle() says why */
};

/* Zero it first, and free `edit` afterwards. */
struct foreign_move {
    enum foreign_move_kind kind;
    const char *path; /* a literal; NULL for the client's own */
    struct foreign_edit edit;
    struct str body;
};

struct foreign_course {
    struct foreign_answer answer;
    const struct foreign_dialect *dialect;
    uint32_t abilities;
    uint32_t context_tokens;        /* of the present worker, or 0 */
    uint64_t chance;                /* random bits */
    bool has_own_seed;              /* the router's, in `answer.request.seed` */
    const char *extension_obstacle; /* for the whole request; or NULL */
    struct foreign_part part;       /* the stream under way, or the last */
};

bool foreign_course_is_repeatable(const struct foreign_course *course);
/* A seed that every engine takes. It is the same for the same `purpose`. */
int64_t foreign_course_seed(const struct foreign_course *course, uint32_t purpose);

/* Makes the move a stream, with what every request for this answer has, and gets ready for it. */
void foreign_course_stream(struct foreign_course *course, struct foreign_part part,
                           struct foreign_move *move);
/* That stream has ended with this status. Returns why it was of no use, as a clause; or NULL. */
const char *foreign_course_end_stream(struct foreign_course *course, int status, struct buffer *out);
