/*
 * A thinking block's signature. Clients send it back unread, so it can carry a thought that they
 * asked not to be shown. It is only base64: it proves nothing and hides nothing.
 */
#pragma once

#include "common/base/buffer.h"

/* Appends one that carries `thought`, which may be empty. It needs no escaping in JSON. */
void messages_signature_write(struct buffer *out, struct str thought);
/* Appends the thought that it carries. Another server's signature carries none. */
void messages_signature_read(struct buffer *thought, struct str signature);
