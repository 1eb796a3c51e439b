#include "worker/text/text_stream.h"

#include "common/base/utf8.h"

static void hold_whole_characters(struct text_stream *stream, struct str bytes)
{
    if (stream->drop_leading_space && bytes.length > 0) {
        bytes = str_skip(bytes, bytes.data[0] == ' ');
        stream->drop_leading_space = false;
    }
    buffer_append(&stream->unfinished, bytes);
    struct str pending = buffer_str(&stream->unfinished);
    size_t whole = pending.length - utf8_unfinished_length(pending);
    utf8_append_lossy(&stream->held, str_take(pending, whole));
    buffer_consume(&stream->unfinished, whole);
}

/* Where the text ends, by the earliest stop string that reaches past `old_length`. */
static size_t find_end(struct text_stream *stream, size_t old_length)
{
    size_t first = STR_NOT_FOUND;
    size_t end = STR_NOT_FOUND;
    for (size_t i = 0; i < stream->stop_count; i++) {
        struct str stop = stream->stops[i];
        size_t from = old_length >= stop.length ? old_length - stop.length + 1 : 0;
        size_t found = str_find(str_skip(buffer_str(&stream->held), from), stop);
        if (found != STR_NOT_FOUND && from + found < first) {
            first = from + found;
            stream->stopped_by = stop;
            end = first + (stream->keep_stop ? stop.length : 0);
        }
    }
    return end;
}

/* How much of the held text no stop string can start in. */
static size_t final_length(const struct text_stream *stream)
{
    struct str held = buffer_str(&stream->held);
    for (size_t start = 0; start < held.length; start++) {
        for (size_t i = 0; i < stream->stop_count; i++) {
            if (str_starts_with(stream->stops[i], str_skip(held, start)))
                return start;
        }
    }
    return held.length;
}

bool text_stream_push(struct text_stream *stream, struct str bytes, bool may_stop,
                      struct buffer *out)
{
    size_t old_length = stream->held.length;
    hold_whole_characters(stream, bytes);
    size_t end = may_stop ? find_end(stream, old_length) : STR_NOT_FOUND;
    size_t length = end != STR_NOT_FOUND ? end : final_length(stream);
    buffer_append(out, str_take(buffer_str(&stream->held), length));
    buffer_consume(&stream->held, length);
    if (end != STR_NOT_FOUND)
        text_stream_free(stream);
    return end != STR_NOT_FOUND;
}

void text_stream_flush(struct text_stream *stream, struct buffer *out)
{
    buffer_append(out, buffer_str(&stream->held));
    utf8_append_lossy(out, buffer_str(&stream->unfinished));
    text_stream_free(stream);
}

void text_stream_free(struct text_stream *stream)
{
    buffer_free(&stream->unfinished);
    buffer_free(&stream->held);
}
