#include "common/wire/delivery.h"

static void stream(struct delivery *delivery, struct str events)
{
    if (!delivery->started)
        http_stream_start(delivery->exchange, "text/event-stream");
    delivery->started = true;
    http_stream_write(delivery->exchange, events);
}

static void deliver_end(struct delivery *delivery, struct str bytes)
{
    if (!delivery->streamed) {
        http_reply_json(delivery->exchange, 200, bytes);
        return;
    }
    stream(delivery, bytes);
    http_stream_end(delivery->exchange);
}

static void deliver_error(struct delivery *delivery, int status, struct str object)
{
    if (!delivery->started) {
        http_reply_json(delivery->exchange, status >= 400 && status <= 599 ? status : 502, object);
        return;
    }
    stream(delivery, STR("data: "));
    stream(delivery, object);
    stream(delivery, STR("\n\n"));
    http_stream_end(delivery->exchange);
}

bool delivery_frame(struct delivery *delivery, const struct wire_frame *frame)
{
    switch (frame->kind) {
    case WIRE_ACCEPT:
        delivery->streamed |= (frame->flags & WIRE_STREAMED) != 0;
        return false;
    case WIRE_DATA:
        if (delivery->streamed && frame->bytes.length > 0)
            stream(delivery, frame->bytes);
        return false;
    case WIRE_END:
        deliver_end(delivery, frame->bytes);
        return true;
    case WIRE_ERROR:
        deliver_error(delivery, frame->number, frame->bytes);
        return true;
    default:
        return false;
    }
}

void delivery_fail(struct delivery *delivery, const struct http_problem *problem)
{
    struct buffer object = {0};
    http_problem_write(&object, problem);
    deliver_error(delivery, problem->status, buffer_str(&object));
    buffer_free(&object);
}

void delivery_keep_alive(struct delivery *delivery)
{
    /* Once the openai SDK has seen an id, it takes a blank line for an event, and fails on it. */
    if (delivery->streamed)
        stream(delivery, delivery->has_ids ? STR(": keep-alive\n") : STR(": keep-alive\n\n"));
}
