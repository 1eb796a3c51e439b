/*
 * Turns tokens' bytes into text that is safe to send: whole characters, and nothing that might
 * yet turn out to begin a stop string. Streamed and unstreamed answers both come through here, so
 * their text is the same.
 */
#pragma once

#include "common/base/buffer.h"

/* Set the first four fields and zero the rest. The stop strings are borrowed, and not empty. */
struct text_stream {
    const struct str *stops;
    size_t stop_count;
    bool keep_stop;          /* the text ends after the stop string rather than before it */
    bool drop_leading_space; /* one, at the very start */

    struct str stopped_by;    /* the stop string that has ended the text, or empty */
    struct buffer unfinished; /* the first bytes of a character */
    struct buffer held;       /* text that a stop string begins with */
};

/*
 * Appends to `out` the text that `bytes` have made final. Returns true when a stop string has
 * ended the text; with `may_stop` false, one that these bytes complete is passed over.
 */
bool text_stream_push(struct text_stream *stream, struct str bytes, bool may_stop,
                      struct buffer *out);
/* At the end: appends what was held, with U+FFFD for a character that was cut. */
void text_stream_flush(struct text_stream *stream, struct buffer *out);
void text_stream_free(struct text_stream *stream);
