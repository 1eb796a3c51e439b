/*
 * Turns frames into the response that a client sees. A router and a worker that is called
 * directly both go through here, so their responses are the same.
 *
 * A stream's head is held back until there is something to send, so that a request that fails
 * before its first token still gets a real status code.
 */
#pragma once

#include "common/http/reply.h"
#include "common/wire/wire.h"

/* A client's stream that has been silent for this long gets a comment line. */
#define DELIVERY_KEEP_ALIVE_MS 10000

/* Set `exchange` and zero the rest. */
struct delivery {
    struct http_exchange *exchange;
    bool streamed; /* known from the first WIRE_ACCEPT */
    bool started;  /* the head has gone out */
    bool has_ids;  /* its events do */
};

/*
 * Takes any kind but WIRE_HAND_BACK, and returns whether that ended the exchange. An error after
 * the head is a `data: {"error":…}` event, with no [DONE] after it.
 */
bool delivery_frame(struct delivery *delivery, const struct wire_frame *frame);
/* Ends the exchange as a WIRE_ERROR would. */
void delivery_fail(struct delivery *delivery, const struct http_problem *problem);
/* Sends an SSE comment, and the head first if need be. Does nothing for an unstreamed answer. */
void delivery_keep_alive(struct delivery *delivery);
