/*
 * Where a request's frames go: to a router as they are, or to a direct client as the response
 * that a router would have made of them.
 */
#pragma once

#include "common/wire/delivery.h"

struct outlet {
    struct delivery delivery; /* its exchange is NULL once the response has ended */
    bool routed;
    int64_t sent_ms;
};

/* A router gets the head of its stream at once. */
void outlet_open(struct outlet *outlet, struct http_exchange *exchange, bool routed);
/* Once nothing more is to be sent, however the request has ended. */
void outlet_close(struct outlet *outlet);
/* Any kind but WIRE_HAND_BACK. */
void outlet_send(struct outlet *outlet, const struct wire_frame *frame);
void outlet_fail(struct outlet *outlet, uint8_t flags, const struct http_problem *problem);
/* A router takes the request elsewhere. A direct client can only be given the problem. */
void outlet_hand_back(struct outlet *outlet, enum wire_reason reason, uint8_t flags,
                      const struct http_problem *problem);

#define OUTLET_TICK_MS (WIRE_HEARTBEAT_MS / 2)
/* Every OUTLET_TICK_MS: a silent stream gets a keep-alive, or a heartbeat with `flags`. */
void outlet_tick(struct outlet *outlet, int64_t now_ms, uint8_t flags);
