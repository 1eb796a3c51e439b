#include "worker/dialects/responses/stream.h"

#include <inttypes.h>

/* How the events about an item's text are named. */
struct names {
    const char *text;
    const char *member; /* that holds the whole text */
    const char *part;   /* NULL if the text is in no part */
    const char *part_index;
};

static const struct response_item *last_item(const struct response_stream *stream)
{
    return &stream->response->items[stream->response->item_count - 1];
}

static const struct names *names_of(const struct response_stream *stream)
{
    static const struct names summary = {"reasoning_summary_text", "text", "reasoning_summary_part",
                                         "summary_index"};
    static const struct names names[] = {
        [ITEM_REASONING] = {"reasoning_text", "text", "content_part", "content_index"},
        [ITEM_MESSAGE] = {"output_text", "text", "content_part", "content_index"},
        [ITEM_FUNCTION_CALL] = {"function_call_arguments", "arguments", NULL, NULL},
        [ITEM_CUSTOM_CALL] = {"custom_tool_call_input", "input", NULL, NULL},
    };
    enum item_kind kind = last_item(stream)->kind;
    return kind == ITEM_REASONING && stream->response->settings.thought_is_summary ? &summary
                                                                                   : &names[kind];
}

static void open_event(struct response_stream *stream, const char *subject, const char *suffix)
{
    buffer_format(stream->out,
                  "event: response.%s%s\ndata: {\"type\":\"response.%s%s\",\"sequence_number\":"
                  "%" PRIu32,
                  subject, suffix, subject, suffix, stream->sequence_number++);
}

static void close_event(struct response_stream *stream)
{
    buffer_append(stream->out, STR("}\n\n"));
}

/* Opens an event about what is inside the item, up to the value of `member`. */
static void open_inner_event(struct response_stream *stream, const char *subject,
                             const char *suffix, const char *member)
{
    open_event(stream, subject, suffix);
    buffer_append(stream->out, STR(",\"item_id\":"));
    response_write_item_id(stream->response, last_item(stream), stream->out);
    buffer_format(stream->out, ",\"output_index\":%zu", stream->response->item_count - 1);
    if (names_of(stream)->part)
        buffer_format(stream->out, ",\"%s\":0", names_of(stream)->part_index);
    buffer_format(stream->out, ",\"%s\":", member);
}

static void send_item(struct response_stream *stream, const char *suffix)
{
    open_event(stream, "output_item", suffix);
    buffer_format(stream->out, ",\"output_index\":%zu,\"item\":", stream->response->item_count - 1);
    response_write_item(stream->response, last_item(stream), stream->out);
    close_event(stream);
}

static void send_part(struct response_stream *stream, const char *suffix)
{
    if (!names_of(stream)->part)
        return;
    open_inner_event(stream, names_of(stream)->part, suffix, "part");
    response_write_part(stream->response, last_item(stream), stream->out);
    close_event(stream);
}

static void send_text(struct response_stream *stream, const char *suffix, const char *member,
                      struct str text, struct token_run tokens)
{
    open_inner_event(stream, names_of(stream)->text, suffix, member);
    json_write_string(stream->out, text);
    if (last_item(stream)->kind == ITEM_MESSAGE)
        scores_write(&stream->response->scores, tokens, stream->out);
    close_event(stream);
}

void stream_send_response(struct response_stream *stream, const char *name)
{
    if (!stream->out)
        return;
    open_event(stream, name, "");
    buffer_append(stream->out, STR(",\"response\":"));
    response_write(stream->response, stream->out);
    close_event(stream);
}

void stream_open_item(struct response_stream *stream)
{
    if (!stream->out)
        return;
    send_item(stream, ".added");
    send_part(stream, ".added");
}

void stream_send_delta(struct response_stream *stream, struct str text, struct token_run tokens)
{
    if (stream->out)
        send_text(stream, ".delta", "delta", text, tokens);
}

void stream_close_item(struct response_stream *stream)
{
    if (!stream->out)
        return;
    const struct response_item *item = last_item(stream);
    /* The event that ends a call's arguments has no status, so it would pass them off as whole. */
    if (!item->tool || item->status == RESPONSE_COMPLETED)
        send_text(stream, ".done", names_of(stream)->member, buffer_str(&item->text), item->tokens);
    send_part(stream, ".done");
    send_item(stream, ".done");
}
