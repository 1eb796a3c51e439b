/*
 * A thought as `encrypted_content`, which clients hand back unread. It is encoded and not
 * encrypted: the client has been shown the same text.
 */
#pragma once

#include "common/base/buffer.h"

/* Appends text that needs no escapes in JSON. */
void carried_thought_write(struct buffer *out, struct str thought);
/* Appends the thought. False, with nothing appended, for what some other server wrote. */
bool carried_thought_read(struct buffer *thought, struct str carried);
