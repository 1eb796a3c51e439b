/*
 * Extends one choice on one worker: finds with the dialect where the choice goes on, crosses that
 * seam, and asks for the rest.
 */
#pragma once

#include "router/engines/course.h"

struct foreign_extension;

/* For a choice that has not finished. Its streams are read into `part`, which is the caller's. */
struct foreign_extension *foreign_extension_create(struct foreign_course *course,
                                                   struct foreign_track *track,
                                                   struct foreign_part *part, bool is_last_resort);
/* Harmless on NULL. */
void foreign_extension_destroy(struct foreign_extension *extension);

/*
 * As foreign_task_next(). Returns false if it has no more moves: the choice has finished,
 * or else `*failure` says why it cannot be extended.
 */
bool foreign_extension_next(struct foreign_extension *extension, int status, struct str answer,
                            struct foreign_move *move, struct buffer *out, const char **failure);
