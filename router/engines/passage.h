/* Reads one event into its choice's record, and works out the changes that the event needs. */
#pragma once

#include "router/engines/chunk.h"
#include "router/engines/part.h"

#define FOREIGN_DIFFERS "the answer came out differently when it was generated again"

/* An event on its way through. */
struct foreign_passage {
    struct foreign_part *part;
    struct foreign_answer *answer;
    struct foreign_track *track;
    struct foreign_chunk chunk;
    struct foreign_splices splices;
    uint32_t tokens_before;
    bool has_text;   /* that the client has not seen */
    bool has_extras; /* likewise ids or logprobs, that it has asked for */
};

/* For an event that has a choice. It sets the part's `misfit` if the event does not fit. */
void foreign_passage_read(struct foreign_passage *passage);

/* These two are also for an event with no choice, which counts this track alone. */
void foreign_passage_take_counts(struct foreign_part *part, struct foreign_track *track,
                                 struct str usage);
void foreign_passage_take_timings(struct foreign_passage *passage, struct foreign_track *track);
