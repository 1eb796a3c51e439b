/*
 * The record of one streamed answer, which may come in several parts from several workers. It
 * holds token ids and digests, and no text but that of the events that are held back.
 *
 * An event is held back while the answer could not be continued from just after it: when its
 * tokens have given no text yet, and from a tool call's beginning until its choice ends. What is
 * held when a worker is lost is dropped, and generated again.
 */
#pragma once

#include "router/engines/dialect.h"

/* One choice, with what is on its way to the client. */
struct foreign_track {
    struct foreign_choice choice;
    struct foreign_mark made; /* after the events that are held */
    struct buffer held;
    /* The text that the engine is to write again, and as much as it has. */
    struct foreign_digest expected[FOREIGN_CHANNELS];
    struct foreign_digest repeated[FOREIGN_CHANNELS];
    bool is_calling;
    bool may_have_stopped; /* in the last event that is held; the next one will tell */
    bool holds_finish;
    bool is_finished;
};

struct foreign_answer {
    struct foreign_request request;
    struct foreign_reading reading;
    struct foreign_habits habits; /* of its first worker */
    struct foreign_track *tracks;
    struct foreign_prompt *prompts;
    uint32_t choice_count;

    /* JSON values from the first event, for all later ones to have; or NULL. */
    char *id, *object, *created, *model;
    const char *thought_name; /* the member of a delta that has thoughts */

    bool is_begun;         /* the client has been given events */
    struct buffer opening; /* until then, those that say nothing */
    size_t held_bytes;
    bool has_usage; /* the client has been given the final one */
    bool is_over;   /* and [DONE] */
    /* Why it can no longer be continued at all, as a clause; or NULL. Nothing is held after that.
     */
    const char *obstacle;
};

/* Set `request`, `reading` and `habits`, and zero the rest. */
void foreign_answer_open(struct foreign_answer *answer);
void foreign_answer_close(struct foreign_answer *answer);

/* Where to write an event that needs no holding. `out` goes to the client. */
struct buffer *foreign_answer_outlet(struct foreign_answer *answer, struct buffer *out);
/* From now on events go straight to `out`. */
void foreign_answer_begin(struct foreign_answer *answer, struct buffer *out);
/* Gives the client the events that the track holds. */
void foreign_answer_release(struct foreign_answer *answer, struct foreign_track *track,
                            struct buffer *out);
/* Takes the track back to an earlier `made`, at which it held so many bytes. */
void foreign_answer_rewind(struct foreign_answer *answer, struct foreign_track *track,
                           struct foreign_mark mark, size_t held_length);
void foreign_answer_add_text(const struct foreign_answer *answer, struct foreign_track *track,
                             enum foreign_channel channel, struct str text);

bool foreign_answer_is_finished(const struct foreign_answer *answer);

struct foreign_usage {
    uint64_t prompt, completion, thought;
};

/* Of one track, or for NULL of all. Returns false if the engine has not told enough. */
bool foreign_answer_count(const struct foreign_answer *answer, const struct foreign_track *track,
                          struct foreign_usage *usage);
