/*
 * One stream from one worker, read into the record of the answer that it is a part of. This
 * decides, event by event, what the client gets and when. It does no I/O.
 */
#pragma once

#include "router/engines/answer.h"
#include "router/engines/events.h"

enum foreign_part_kind {
    FOREIGN_FIRST,
    FOREIGN_REGENERATED, /* every choice, from its beginning */
    FOREIGN_EXTENDED,    /* one choice, from where it was */
    FOREIGN_STEP,        /* a few tokens of one choice, whose text the router must see first */
};

/* Set the members up to `checks_thought`, and zero the rest. */
struct foreign_part {
    struct foreign_answer *answer;
    enum foreign_part_kind kind;

    /* For a part with one choice. */
    struct foreign_track *track;
    uint32_t earlier_tokens; /* generated ones, in its prompt */
    float earlier_ms;        /* that they took */
    uint32_t prompt_tokens;  /* that the engine must report, or 0 */
    bool is_past_thought;    /* as in the seam */
    bool is_translated;      /* its events are a completion's, and the answer is a chat's */
    bool ignores_text;       /* a step from inside a character, whose text is garbled */
    bool begins_textless;    /* a shorter step has given no text */
    bool checks_thought;     /* the engine may have missed that the prompt ends inside a thought */

    bool has_text;
    bool is_done;
    /* Why it does not fit the answer, as a clause; or NULL. No event that misfits is passed on. */
    const char *misfit;
    /* Of a step. */
    struct buffer texts[FOREIGN_CHANNELS];
    char finish[32];

    /* private */
    struct buffer lead;
    size_t scanned;
    struct foreign_track *closing; /* holds its last event, until its own usage comes */
};

/*
 * `bytes` is all that has arrived and has not been taken. Appends to `out` what the client is to
 * get. The batch's length is what this has taken. After an error or a misfit, take no more.
 */
struct router_batch foreign_part_take(struct foreign_part *part, struct str bytes,
                                      struct buffer *out);
/* The stream has ended with this status. Returns why it was of no use, as a clause; or NULL. */
const char *foreign_part_end(struct foreign_part *part, int status, struct buffer *out);
void foreign_part_free(struct foreign_part *part);
