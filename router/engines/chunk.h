/*
 * One event of a chat's or a completion's stream: where its parts are, found in one pass with no
 * tree, and a way to write it out with some of them changed.
 */
#pragma once

#include "router/engines/choice.h"

#define FOREIGN_MAX_SPLICES 32

/* Both point into the event, and are empty if the member is absent. */
struct foreign_member {
    struct str whole; /* with its name, and the comma before it */
    struct str value; /* empty for null too */
};

struct foreign_chunk {
    struct str event;
    struct str lead; /* all that precedes the list of choices */
    struct foreign_member id, object, created, model, usage, timings, prompt_ids, prompt_text;
    bool has_error;
    bool has_progress; /* of the prefill, which llama.cpp tells if it is asked to */

    /* Of its choice. */
    bool has_choice;
    struct foreign_member index, delta, role, logprobs, finish, token_ids, choice_prompt_ids;
    struct foreign_member texts[FOREIGN_CHANNELS];
    struct foreign_member thought_copy; /* some engines give a thought under two names */
    bool has_calls;
    bool has_other_output; /* in its delta, such as audio */
};

/*
 * Returns false unless the event's data is one line, with an object that has at most one choice.
 * If the event begins with `known_lead`, an earlier chunk's, the members there are passed over.
 */
bool foreign_chunk_read(struct foreign_chunk *chunk, struct str event, struct str known_lead);

/* Changes to one event, in any order. They may not overlap. Set `count` to 0 to begin. */
struct foreign_splices {
    size_t count;
    struct foreign_splice {
        struct str part;
        size_t from, to; /* its replacement, in `texts` */
    } list[FOREIGN_MAX_SPLICES];
    struct buffer texts;
};

/* Returns the buffer to which the part's replacement is to be appended, before the next call. */
struct buffer *foreign_splice(struct foreign_splices *splices, struct str part);
/* These two do nothing if the member or the value is absent. */
void foreign_splice_out(struct foreign_splices *splices, struct foreign_member member);
void foreign_splice_count(struct foreign_splices *splices, struct str value, uint64_t count);
/* Appends the changed event, and frees the changes. */
void foreign_splices_apply(struct foreign_splices *splices, struct str event, struct buffer *out);
void foreign_splices_drop(struct foreign_splices *splices);
