/*
 * One event of a Responses or a Messages stream, which says what it is in its `type`. It is read in
 * one pass with no tree, and can be written out again under the names of an earlier stream.
 */
#pragma once

#include "common/base/buffer.h"

/* Items of a response that one stream may rename. */
#define FOREIGN_MAX_ITEMS 1024

/* Those after FOREIGN_TYPED_FRAME show that the engine has generated something. */
enum foreign_typed_kind {
    FOREIGN_TYPED_IDLE,    /* a comment or a ping */
    FOREIGN_TYPED_OPENING, /* announces the answer */
    FOREIGN_TYPED_FRAME,   /* opens or closes a text or a thought */
    FOREIGN_TYPED_TEXT,    /* adds to one */
    FOREIGN_TYPED_CALL,    /* is part of a call that the client is to run */
    FOREIGN_TYPED_FINISH,  /* `message_delta`, which only `message_stop` can follow */
    FOREIGN_TYPED_END,
    FOREIGN_TYPED_OTHER,      /* of another type, such as that of a tool which the engine runs */
    FOREIGN_TYPED_UNREADABLE, /* its data is not one line, with an object that has a type */
};

/* Its texts are JSON values in the event. They are empty if absent or null. */
struct foreign_typed_event {
    struct str whole;
    struct str data;
    enum foreign_typed_kind kind;
    struct str number;   /* its `sequence_number` */
    struct str response; /* of an opening */
    struct str item_id;  /* of the item that it belongs to */
    bool adds_item;
    bool has_stop_reason;
    struct str text; /* that it adds */
    struct str logprobs;
    /* A hash of its type and place, and of a frame's text. It leaves out what is random. */
    uint64_t shape;
};

struct foreign_typed_event foreign_typed_event_read(struct str whole);

struct foreign_item_id {
    char *known;   /* to the client */
    char *present; /* at the present worker, or NULL */
};

/* What the client has been told, as JSON values; or NULL. Zeroed is empty. */
struct foreign_names {
    char *response_id;
    char *created_at;
    struct foreign_item_id *items;
    size_t item_count;
    size_t item_capacity;
};

/* What the client calls the item that has this id at the present worker. */
struct str foreign_names_find(const struct foreign_names *names, struct str id);

struct foreign_typed_changes {
    const struct foreign_names *names;
    uint32_t number;
    struct str text;         /* in place of the event's, if it is not empty; not JSON */
    size_t dropped_logprobs; /* from the start of their list */
};

/* For an event that is neither idle nor unreadable. */
void foreign_typed_event_write(struct buffer *out, const struct foreign_typed_event *event,
                               const struct foreign_typed_changes *changes);
