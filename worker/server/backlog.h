/*
 * The frames that a client missed, sent again in the order that they first had. The engine yields
 * each choice's in order, but interleaves the choices as it likes, so a frame may have to wait.
 */
#pragma once

#include "common/wire/wire.h"

/* Rather than hold more, it gives up the order. No choice's own bytes change by that. */
#define BACKLOG_MAX_HELD_BYTES (32 * MIB)

struct backlog;

/* Borrows the envelope's unseen tokens, whose choices must be under `choice_count`. */
struct backlog *backlog_create(const struct wire_envelope *envelope, uint32_t choice_count);
/* Accepts NULL. */
void backlog_destroy(struct backlog *backlog);

/* Copies a WIRE_DATA frame of one token. Then take frames until there is none. */
void backlog_put(struct backlog *backlog, const struct wire_frame *frame);
/* The next frame, if it has come. It is valid until the backlog is next used. */
bool backlog_take(struct backlog *backlog, struct wire_frame *frame);
/* Whether no more frames need to go through it. */
bool backlog_is_cleared(const struct backlog *backlog);
