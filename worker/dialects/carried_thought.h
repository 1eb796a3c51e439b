/*
 * A thought in a member that clients send back unread: Anthropic's `signature`, or OpenAI's
 * `encrypted_content`. It is only base64: it proves nothing and hides nothing.
 */
#pragma once

#include "common/base/buffer.h"

/* Appends text that carries `thought`, which may be empty. It needs no escaping in JSON. */
void carried_thought_write(struct buffer *out, struct str thought);
/* Appends the thought that it carries. What another server wrote carries none. */
void carried_thought_read(struct buffer *thought, struct str carried);
