/*
 * The tokens of resumable streams, kept so that a client can go on after its router is lost.
 *
 * A record is open while its request runs here. Once closed it lasts for a set time, or until its
 * memory is needed. That is taken from the tenant that holds the most, so one cannot push out the
 * rest. Several records can have one name, if a stream that moved between workers went different
 * ways. An event's id fits only those that had its event.
 */
#pragma once

#include "common/base/loop.h"
#include "common/wire/event_id.h"

struct stream_store;
struct stream_record;

struct stream_store_counts {
    size_t records;
    size_t bytes;
    uint64_t evictions; /* of records that were dropped for lack of memory */
};

struct stream_store *stream_store_create(struct loop *loop, int64_t timeout_ms, size_t max_bytes);
/* Every record must have been closed. */
void stream_store_destroy(struct stream_store *store);
/* Random, and never 0. Event ids carry it in place of the worker's address. */
uint32_t stream_store_id(const struct stream_store *store);
struct stream_store_counts stream_store_counts(const struct stream_store *store);

/*
 * Opens a record with a copy of the envelope, less its body; or returns NULL if there is no room.
 * `owner` is what stream_store_find_owner() gives back.
 */
struct stream_record *stream_store_open(struct stream_store *store,
                                        const struct wire_envelope *envelope, void *owner);
/* Notes the next token that is sent. False if the record was evicted: it is then gone. */
bool stream_store_add(struct stream_store *store, struct stream_record *record,
                      struct wire_token token);
void stream_store_close(struct stream_store *store, struct stream_record *record);

/*
 * The longest of the tenant's records that the id fits, or NULL. Its time starts again, and its
 * `is_repeat` is set for this claim. It is valid until the store is next used.
 */
const struct wire_envelope *stream_store_claim(struct stream_store *store, struct tenant tenant,
                                               const struct event_id *id);
/* The closed records' tokens may be wrong: a claim now gets only those that its id has seen. */
void stream_store_doubt(struct stream_store *store);
/* The owner of any open record of the stream, or NULL. */
void *stream_store_find_owner(struct stream_store *store, struct tenant tenant,
                              struct wire_stream name);
