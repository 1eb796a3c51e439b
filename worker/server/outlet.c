#include "worker/server/outlet.h"

#include "common/base/clock.h"

void outlet_open(struct outlet *outlet, struct http_exchange *exchange, bool routed)
{
    *outlet = (struct outlet){{.exchange = exchange}, routed, clock_now_ms()};
    if (routed)
        http_stream_start(exchange, WIRE_CONTENT_TYPE);
}

void outlet_close(struct outlet *outlet)
{
    delivery_free(&outlet->delivery);
}

static bool send_to_router(struct http_exchange *exchange, const struct wire_frame *frame)
{
    struct buffer bytes = {0};
    wire_frame_write(&bytes, frame);
    bool is_last = frame->kind >= WIRE_END;
    if (is_last)
        http_stream_end_with(exchange, buffer_str(&bytes));
    else
        http_stream_write(exchange, buffer_str(&bytes));
    buffer_free(&bytes);
    return is_last;
}

void outlet_send(struct outlet *outlet, const struct wire_frame *frame)
{
    bool ended = outlet->routed ? send_to_router(outlet->delivery.exchange, frame)
                                : delivery_frame(&outlet->delivery, frame);
    if (ended)
        outlet->delivery.exchange = NULL;
    if (outlet->routed || frame->bytes.length > 0)
        outlet->sent_ms = clock_now_ms();
}

void outlet_fail(struct outlet *outlet, uint8_t flags, const struct http_problem *problem)
{
    struct buffer body = {0};
    http_problem_write(&body, problem);
    outlet_send(outlet, &(struct wire_frame){WIRE_ERROR, flags, (uint16_t)problem->status,
                                             .bytes = buffer_str(&body)});
    buffer_free(&body);
}

void outlet_hand_back(struct outlet *outlet, enum wire_reason reason, uint8_t flags,
                      const struct http_problem *problem)
{
    if (outlet->routed)
        outlet_send(outlet, &(struct wire_frame){WIRE_HAND_BACK, flags, (uint16_t)reason,
                                                 .bytes = str_from(problem->error.message)});
    else
        outlet_fail(outlet, 0, problem);
}

void outlet_tick(struct outlet *outlet, int64_t now_ms, uint8_t flags)
{
    int64_t silent_ms = now_ms - outlet->sent_ms;
    if (outlet->routed && silent_ms >= OUTLET_TICK_MS) {
        outlet_send(outlet, &(struct wire_frame){WIRE_HEARTBEAT, .flags = flags});
    } else if (!outlet->routed && silent_ms >= DELIVERY_KEEP_ALIVE_MS) {
        delivery_keep_alive(&outlet->delivery);
        outlet->sent_ms = now_ms;
    }
}
