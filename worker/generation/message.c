#include "worker/generation/message.h"

#include <inttypes.h>
#include <xxhash.h>

#include "common/base/json.h"
#include "worker/generation/conversation/chat_style.h"

/* SGLang and DeepSeek know it by the first name, and vLLM by the second. */
static void write_reasoning(struct buffer *out, struct str text)
{
    buffer_append(out, STR("\"reasoning_content\":"));
    json_write_string(out, text);
    buffer_append(out, STR(",\"reasoning\":"));
    json_write_string(out, text);
}

/* Mistral's templates and servers take only ids of nine letters and digits. */
static void write_id(const struct message *message, size_t index, struct buffer *out)
{
    static const char digits[] = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
    XXH128_hash_t id = XXH3_128bits_withSeed(message->request_id, strlen(message->request_id),
                                             (uint64_t)message->choice << 32 | index);
    if (!call_formats[message->reply.syntax->calls].has_short_ids) {
        buffer_format(out, "call_%016" PRIx64 "%08" PRIx32, id.low64, (uint32_t)id.high64);
        return;
    }
    for (int i = 0; i < CHAT_STYLE_ID_LENGTH; i++, id.low64 /= sizeof(digits) - 1)
        buffer_append_byte(out, digits[id.low64 % (sizeof(digits) - 1)]);
}

/* Writes a call's members, and closes its object. */
static void write_call(const struct message *message, size_t index, struct str arguments,
                       struct buffer *out)
{
    buffer_append(out, STR("\"id\":\""));
    write_id(message, index, out);
    buffer_append(out, STR("\",\"type\":\"function\",\"function\":{\"name\":"));
    json_write_string(out, message->reply.calls[index].name);
    buffer_append(out, STR(",\"arguments\":"));
    json_write_string(out, arguments);
    buffer_append(out, STR("}}"));
}

void message_write(const struct message *message, struct buffer *out)
{
    const struct reply *reply = &message->reply;
    bool has_calls = reply_has_calls(reply);
    buffer_append(out, STR("{\"role\":\"assistant\",\"content\":"));
    if (reply->content.length == 0 && (has_calls || reply->reasoning.length > 0))
        buffer_append(out, STR("null"));
    else
        json_write_string(out, buffer_str(&reply->content));
    if (message->shows_reasoning && reply->reasoning.length > 0) {
        buffer_append_byte(out, ',');
        write_reasoning(out, buffer_str(&reply->reasoning));
    }
    const char *before = ",\"tool_calls\":[{";
    for (size_t i = 0; i < reply->call_count; i++) {
        if (reply->calls[i].broken)
            continue;
        buffer_append(out, str_from(before));
        write_call(message, i, buffer_str(&reply->calls[i].arguments), out);
        before = ",{";
    }
    buffer_append(out, has_calls ? STR("]}") : STR("}"));
}

static struct str take_unsent(const struct buffer *text, size_t *sent)
{
    struct str unsent = str_skip(buffer_str(text), *sent);
    *sent = text->length;
    return unsent;
}

bool message_write_delta(struct message *message, struct buffer *out)
{
    const struct reply *reply = &message->reply;
    size_t last = message->calls_sent - 1;
    if (message->shows_reasoning && message->reasoning_sent < reply->reasoning.length) {
        buffer_append_byte(out, '{');
        write_reasoning(out, take_unsent(&reply->reasoning, &message->reasoning_sent));
    } else if (message->calls_sent > 0 &&
               message->arguments_sent < reply->calls[last].arguments.length) {
        buffer_format(out, "{\"tool_calls\":[{\"index\":%zu,\"function\":{\"arguments\":", last);
        json_write_string(out,
                          take_unsent(&reply->calls[last].arguments, &message->arguments_sent));
        buffer_append(out, STR("}}]"));
    } else if (message->content_sent < reply->content.length) {
        buffer_append(out, STR("{\"content\":"));
        json_write_string(out, take_unsent(&reply->content, &message->content_sent));
    } else if (message->calls_sent < reply->call_count) {
        buffer_format(out, "{\"tool_calls\":[{\"index\":%zu,", message->calls_sent);
        write_call(message, message->calls_sent++, STR(""), out);
        buffer_append_byte(out, ']');
        message->arguments_sent = 0;
    } else {
        return false;
    }
    buffer_append_byte(out, '}');
    return true;
}
