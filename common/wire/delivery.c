#include "common/wire/delivery.h"

#include "common/base/json.h"

#define PING STR("event: ping\ndata: {\"type\":\"ping\"}\n\n")

static bool is_for(const struct delivery *delivery, enum wire_endpoint endpoint)
{
    return str_is(http_path(delivery->exchange), wire_endpoint_path(endpoint));
}

static void stream(struct delivery *delivery, struct str events)
{
    if (!delivery->started)
        http_stream_start(delivery->exchange, "text/event-stream");
    delivery->started = true;
    http_stream_write(delivery->exchange, events);
}

void delivery_stream(struct delivery *delivery, struct str events)
{
    if (is_for(delivery, WIRE_RESPONSES))
        failure_context_note(&delivery->context, events);
    stream(delivery, events);
}

void delivery_free(struct delivery *delivery)
{
    failure_context_free(&delivery->context);
}

static void deliver_end(struct delivery *delivery, struct str bytes)
{
    if (!delivery->streamed) {
        http_reply_json(delivery->exchange, 200, bytes);
        return;
    }
    stream(delivery, STR(""));
    http_stream_end_with(delivery->exchange, bytes);
}

/* `object` is the same error in OpenAI's shape. */
static void deliver_error(struct delivery *delivery, const struct http_error *error,
                          struct str object)
{
    if (!delivery->started) {
        if (http_api_of_path(http_path(delivery->exchange)) == HTTP_API_ANTHROPIC)
            http_reply_error(delivery->exchange, error);
        else
            http_reply_json(delivery->exchange, error->status, object);
        return;
    }
    struct buffer events = {0};
    if (is_for(delivery, WIRE_RESPONSES))
        failure_write_responses(&events, error, &delivery->context, delivery->earlier_count);
    else if (is_for(delivery, WIRE_MESSAGES))
        failure_write_messages(&events, error, http_request_id(delivery->exchange));
    else
        buffer_format(&events, "data: %.*s\n\n", STR_ARG(object));
    stream(delivery, buffer_str(&events));
    http_stream_end(delivery->exchange);
    buffer_free(&events);
}

static void deliver_error_frame(struct delivery *delivery, const struct wire_frame *frame)
{
    json_object *object = json_parse(frame->bytes, &(struct error){0});
    const json_object *details = json_member(object, "error");
    struct str message = json_to_str(json_member(details, "message"));
    struct http_error error = {
        .status = frame->number >= 400 && frame->number <= 599 ? frame->number : 502,
        .message = message.data ? message : STR("the worker failed, and did not say why"),
        .code = json_to_str(json_member(details, "code")).data,
        .param = json_to_str(json_member(details, "param")).data,
    };
    deliver_error(delivery, &error, frame->bytes);
    json_object_put(object);
}

bool delivery_frame(struct delivery *delivery, const struct wire_frame *frame)
{
    switch (frame->kind) {
    case WIRE_ACCEPT:
        delivery->streamed |= (frame->flags & WIRE_STREAMED) != 0;
        return false;
    case WIRE_DATA:
        if (delivery->streamed && frame->bytes.length > 0)
            delivery_stream(delivery, frame->bytes);
        return false;
    case WIRE_END:
        deliver_end(delivery, frame->bytes);
        return true;
    case WIRE_ERROR:
        deliver_error_frame(delivery, frame);
        return true;
    default:
        return false;
    }
}

void delivery_fail(struct delivery *delivery, const struct http_problem *problem)
{
    struct buffer object = {0};
    http_problem_write(&object, problem);
    struct http_error error = http_error_of(problem);
    deliver_error(delivery, &error, buffer_str(&object));
    buffer_free(&object);
}

void delivery_keep_alive(struct delivery *delivery)
{
    if (!delivery->streamed)
        return;
    /* Once the openai SDK has seen an id, it takes a blank line for an event, and fails on it. */
    struct str comment = delivery->has_ids ? STR(": keep-alive\n") : STR(": keep-alive\n\n");
    stream(delivery, is_for(delivery, WIRE_MESSAGES) ? PING : comment);
}
