/*
 * The `id:` of an event in a resumable stream: which stream, who keeps it, and the place in it.
 *
 * A stream's tokens have one order, that of their frames. So one count gives the position of every
 * choice, however many there are. The check ties the id to the very tokens that the client has
 * seen: a record that went another way, on another worker, does not pass for the client's.
 */
#pragma once

#include "common/wire/wire.h"

#define EVENT_ID_TEXT_LENGTH 44
#define EVENT_ID_MAX_EVENTS 0xFFFFFF

struct event_id {
    /* For a client, the stream's secret. For a worker, its name: see event_id_stream_name(). */
    struct wire_stream stream;
    uint32_t store;       /* the `stream_store` of the worker that sent the event, or 0 */
    uint32_t token_count; /* of the tokens whose events have all been seen */
    uint32_t event_count; /* seen beyond those: the next token's first, or the stream's last */
    uint64_t check;
};

struct wire_stream event_id_new_secret(void);
/* What workers keep a stream under. With another key or body, a secret names nothing. */
struct wire_stream event_id_stream_name(struct wire_stream secret, enum wire_endpoint endpoint,
                                        struct tenant tenant, struct str body);

/* A hash of a stream's tokens starts as its envelope's seed, and takes each token in turn. */
uint64_t event_id_hash_token(uint64_t hash, struct wire_token token);
/* Sets the check. The hash takes in the token, if any, of which only some events have been seen. */
void event_id_seal(struct event_id *id, uint64_t hash);
/* Whether the id was sealed for a place among the envelope's tokens. */
bool event_id_fits(const struct event_id *id, const struct wire_envelope *envelope);

void event_id_write(struct buffer *out, const struct event_id *id);
/* Takes only what event_id_write() could have written. */
bool event_id_read(struct str text, struct event_id *id);
