/*
 * Turns frames into the response that a client sees. A router and a worker that is called
 * directly both go through here, so their responses are the same.
 *
 * A stream's head is held back until there is something to send, so that a request that fails
 * before its first token still gets a real status code.
 */
#pragma once

#include "common/http/reply.h"
#include "common/wire/failure.h"
#include "common/wire/wire.h"

/* A client's stream that has been silent for this long gets a keep-alive. */
#define DELIVERY_KEEP_ALIVE_MS 10000

/* Set `exchange`, whose path tells the API, and zero the rest. */
struct delivery {
    struct http_exchange *exchange;
    bool streamed;                  /* known from the first WIRE_ACCEPT */
    bool started;                   /* the head has gone out */
    bool has_ids;                   /* its events do */
    uint32_t earlier_count;         /* events that the client has from another exchange */
    struct failure_context context; /* private */
};

/* Harmless if it has been done already. */
void delivery_free(struct delivery *delivery);

/*
 * Takes any kind but WIRE_HAND_BACK, and returns whether that ended the exchange. An error after
 * the head becomes the events in failure.h.
 */
bool delivery_frame(struct delivery *delivery, const struct wire_frame *frame);
/* Sends whole events, and the head first if need be. */
void delivery_stream(struct delivery *delivery, struct str events);
/* Ends the exchange as a WIRE_ERROR would. */
void delivery_fail(struct delivery *delivery, const struct http_problem *problem);
/* Sends an SSE comment, or in Messages a `ping`. Does nothing for an unstreamed answer. */
void delivery_keep_alive(struct delivery *delivery);
