/* What all the requests for one answer have in common, whichever way they go on. */
#pragma once

#include "router/engines/part.h"

enum foreign_move_kind {
    FOREIGN_STREAM,   /* send the client's body with `edit`, and take the events */
    FOREIGN_QUESTION, /* send `body`, and give the answer to foreign_task_next() */
    FOREIGN_WAIT,     /* for the moves that are under way */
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
};

bool foreign_course_is_repeatable(const struct foreign_course *course);
/* A seed that every engine takes. It is the same for the same `purpose`. */
int64_t foreign_course_seed(const struct foreign_course *course, uint32_t purpose);

/* Makes the move a stream, with what every request for this answer has. */
void foreign_course_stream(const struct foreign_course *course, struct foreign_move *move);
