#include <stdlib.h>

#include "common/base/memory.h"
#include "worker/text/reply/parts.h"

static bool is_harmony(const struct reply_syntax *syntax)
{
    return syntax->thought == REPLY_HARMONY_THOUGHT;
}

void reply_list_call(struct reply *reply)
{
    if (!reply->call_is_listed) {
        reply->calls = memory_grow(reply->calls, &reply->call_capacity, reply->call_count + 1,
                                   sizeof(*reply->calls));
        reply->calls[reply->call_count++] = (struct reply_call){
            .name = *reply->reader.name, .content_before = reply->content.length};
        reply->call_is_listed = true;
    }
    struct buffer *listed = &reply->calls[reply->call_count - 1].arguments;
    buffer_append(listed, str_skip(buffer_str(&reply->reader.arguments), listed->length));
}

void reply_leave_call(struct reply *reply)
{
    call_reader_free(&reply->reader);
    reply->ended = reply->call_is_listed && reply->syntax->one_call;
    reply->call_is_listed = false;
}

void reply_push(struct reply *reply, struct str text)
{
    for (size_t i = 0; i < text.length && !reply->ended; i++)
        (is_harmony(reply->syntax) ? harmony_take : tagged_take)(reply, text.data[i]);
}

void reply_push_token(struct reply *reply, struct str token)
{
    if (!reply->ended)
        harmony_take_token(reply, token);
}

void reply_finish(struct reply *reply, bool cut)
{
    if (cut && reply->call_is_listed && !reply->reader.arguments_ended)
        reply->calls[reply->call_count - 1].cut = true;
    reply->ended |=
        reply->syntax->only_calls && !reply->call_is_listed && !reply_is_thinking(reply);
    if (!reply->ended)
        (is_harmony(reply->syntax) ? harmony_finish : tagged_finish)(reply, cut);
    reply->ended = true;
}

void reply_free(struct reply *reply)
{
    for (size_t i = 0; i < reply->call_count; i++)
        buffer_free(&reply->calls[i].arguments);
    free(reply->calls);
    tagged_free(reply);
    buffer_free(&reply->reasoning);
    buffer_free(&reply->content);
    buffer_free(&reply->held);
    call_reader_free(&reply->reader);
}

bool reply_is_thinking(const struct reply *reply)
{
    return (is_harmony(reply->syntax) ? harmony_is_thinking : tagged_is_thinking)(reply);
}

bool reply_is_in_header(const struct reply *reply)
{
    return is_harmony(reply->syntax) && harmony_is_in_header(reply);
}

bool reply_is_in_call(const struct reply *reply, size_t index)
{
    return !reply->ended && reply->call_is_listed && index + 1 == reply->call_count;
}

bool reply_has_calls(const struct reply *reply)
{
    for (size_t i = 0; i < reply->call_count; i++) {
        if (!reply->calls[i].broken)
            return true;
    }
    return false;
}

bool reply_syntax_has_marker(const struct reply_syntax *syntax, struct str text)
{
    return call_format_has_marker(&call_formats[syntax->calls], text) ||
           (syntax->thinking != REPLY_NO_THINKING &&
            thought_format_has_marker(&thought_formats[syntax->thought], text));
}

bool reply_syntax_has_token(const struct reply_syntax *syntax, struct str text)
{
    return is_harmony(syntax) && harmony_has_token(text);
}
