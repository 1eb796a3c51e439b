/*
 * The endpoints that run the model: the one table, which router and worker share. Each takes a
 * POST, and travels from a router to a worker in an envelope (wire.h).
 */
#pragma once

#include "common/base/str.h"
#include "common/http/api.h"

/* These numbers are on the wire, so add only at the end. */
enum wire_endpoint {
    WIRE_CHAT,
    WIRE_COMPLETION,
    WIRE_RESPONSES,
    WIRE_MESSAGES,
    WIRE_EMBEDDINGS,
    WIRE_RERANK,
    WIRE_SCORE,
};

#define WIRE_ENDPOINT_COUNT (WIRE_SCORE + 1)

/* The most choices in a request that generates, and the most inputs in one that does not. */
#define WIRE_MAX_CHOICES 1024
#define WIRE_MAX_INPUTS 2048

/* Finds the endpoint at `path`, which is decoded and has no query. Aliases count. */
bool wire_endpoint_find(struct str path, enum wire_endpoint *endpoint);
/* Its usual path, which is also its name in metrics, in /status and in messages. */
const char *wire_endpoint_path(enum wire_endpoint endpoint);
/* Whether it makes tokens, and so can stream. The others read their inputs once. */
bool wire_endpoint_generates(enum wire_endpoint endpoint);
