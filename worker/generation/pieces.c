#include "worker/generation/pieces.h"

#include <inttypes.h>
#include <xxhash.h>

#include "worker/generation/conversation/chat_style.h"

/* Mistral's templates and servers take only ids of nine letters and digits. */
static void write_call_id(const struct reply *reply, const char *request_id,
                          const struct event *event, struct buffer *out)
{
    static const char digits[] = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
    XXH128_hash_t id = XXH3_128bits_withSeed(request_id, strlen(request_id),
                                             (uint64_t)event->choice << 32 | event->call.index);
    if (!call_formats[reply->syntax->calls].has_short_ids) {
        buffer_format(out, "call_%016" PRIx64 "%08" PRIx32, id.low64, (uint32_t)id.high64);
        return;
    }
    for (int i = 0; i < CHAT_STYLE_ID_LENGTH; i++, id.low64 /= sizeof(digits) - 1)
        buffer_append_byte(out, digits[id.low64 % (sizeof(digits) - 1)]);
}

static void tell(struct event_sink sink, struct event *event, enum event_kind kind, struct str text)
{
    event->kind = kind;
    event->text = text;
    sink.take(sink.context, event);
}

static void tell_rest(struct event_sink sink, struct event *event, enum event_kind kind,
                      struct str text, size_t *told_bytes)
{
    if (*told_bytes < text.length)
        tell(sink, event, kind, str_skip(text, *told_bytes));
    *told_bytes = text.length;
}

static enum call_outcome outcome_of(const struct reply_call *call)
{
    return call->broken ? CALL_BROKEN : call->cut ? CALL_CUT : CALL_WHOLE;
}

/* Tells what is new of the first call that has not ended. */
static void tell_call(struct pieces *told, const struct reply *reply, const char *request_id,
                      struct event event, struct event_sink sink)
{
    const struct reply_call *call = &reply->calls[told->ended_calls];
    struct buffer id = {0};
    event.call.index = told->ended_calls;
    write_call_id(reply, request_id, &event, &id);
    event.call.id = buffer_str(&id);
    if (!told->is_in_call)
        tell(sink, &event, EVENT_CALL, call->name);
    tell_rest(sink, &event, EVENT_ARGUMENTS, buffer_str(&call->arguments), &told->argument_bytes);
    told->is_in_call = reply_is_in_call(reply, told->ended_calls);
    if (!told->is_in_call) {
        event.call.outcome = outcome_of(call);
        tell(sink, &event, EVENT_CALL_END, buffer_str(&call->arguments));
        told->ended_calls++;
        told->argument_bytes = 0;
    }
    buffer_free(&id);
}

void pieces_tell(struct pieces *told, const struct reply *reply, const char *request_id,
                 struct event event, struct event_sink sink)
{
    if (told->is_in_call)
        tell_call(told, reply, request_id, event, sink);
    while (!told->is_in_call) {
        bool has_call = told->ended_calls < reply->call_count;
        const struct reply_call *call = has_call ? &reply->calls[told->ended_calls] : NULL;
        struct str text =
            str_take(buffer_str(&reply->content), call ? call->content_before : SIZE_MAX);
        tell_rest(sink, &event, EVENT_THOUGHT, buffer_str(&reply->reasoning), &told->thought_bytes);
        tell_rest(sink, &event, EVENT_TEXT, text, &told->text_bytes);
        if (!call)
            break;
        tell_call(told, reply, request_id, event, sink);
    }
}
