/*
 * A stream that its client can take up again at any router: `X-Resumable` and `Last-Event-ID`.
 *
 * Workers keep such a stream's tokens (common/wire/wire.h), and this gives each event an id that
 * says where it lies among them. A request that brings an id claims the tokens (claim.h), and is
 * from then on like any that has lost its worker. native.c calls the functions of the second part.
 */
#pragma once

#include "router/attempt/attempt.h"

/*
 * Reads the request's headers, and sets `attempt->resumable` if they ask for it. Returns false if
 * they cannot be honoured.
 */
bool router_resumable_open(struct router_attempt *attempt, struct http_problem *problem);
/* Harmless on NULL, as are the next two. */
void router_resumable_destroy(struct router_resumable *stream);
/* Whether the request has a Last-Event-ID. */
bool router_resumable_is_claim(const struct router_resumable *stream);
/*
 * For a router that is stopping. If another could go on from what the client has had, this breaks
 * the connection, as a death would, finishes the attempt and returns true.
 */
bool router_resumable_let_go(struct router_resumable *stream);

/* Fails the attempt, now or later; or later sets its ticket's needs, and calls `found`. */
void router_resumable_claim(struct router_resumable *stream,
                            void (*found)(struct router_attempt *attempt));

/* Of a claim: the answer's envelope, with the tokens whose events the client has had in full. */
struct wire_envelope router_resumable_claimed(const struct router_resumable *stream);
/* Adds to the envelope for the ticket's worker. Its tokens may become the stream's own. */
void router_resumable_prepare(struct router_resumable *stream, struct wire_envelope *envelope);
/* Takes the worker's WIRE_ACCEPT. False if the worker would skip what the client has missed. */
bool router_resumable_accept(struct router_resumable *stream, const struct wire_frame *frame);
/*
 * Whether the stream should leave its worker now, for one that is on the roster. No router would
 * ask a worker that has left it, as a pod does when it is told to stop.
 */
bool router_resumable_should_move(struct router_resumable *stream);
/*
 * Turns a WIRE_DATA or WIRE_END frame into what the client gets: its events with their ids, less
 * any that the client has. The bytes last until the next call. Returns false if the client has
 * some events of another token than the frame's.
 */
bool router_resumable_stamp(struct router_resumable *stream, struct wire_frame *frame,
                            struct http_problem *problem);
