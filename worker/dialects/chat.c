/* /v1/chat/completions: a message, whole or as the deltas that add up to it. */
#include "worker/dialects/openai/options.h"
#include "worker/dialects/openai/unsupported.h"

/* SGLang and DeepSeek know it by the first name, and vLLM by the second. */
static void write_reasoning(struct buffer *out, struct str text)
{
    buffer_append(out, STR("\"reasoning_content\":"));
    json_write_string(out, text);
    buffer_append(out, STR(",\"reasoning\":"));
    json_write_string(out, text);
}

/* A call's members, up to the value of its arguments. */
static void write_call_head(const struct event *event, struct buffer *out)
{
    buffer_format(out, "\"id\":\"%.*s\",\"type\":\"function\",\"function\":{\"name\":",
                  STR_ARG(event->call.id));
    json_write_string(out, event->text);
    buffer_append(out, STR(",\"arguments\":"));
}

/* A whole message */

static void keep_piece(struct openai_choice *choice, const struct event *event)
{
    if (event->kind == EVENT_THOUGHT) {
        buffer_append(&choice->thought, event->text);
    } else if (event->kind == EVENT_TEXT) {
        buffer_append(&choice->text, event->text);
    } else if (event->kind == EVENT_CALL) {
        choice->call_start = choice->calls.length;
        buffer_append(&choice->calls, choice->call_start > 0 ? STR(",{") : STR("{"));
        write_call_head(event, &choice->calls);
    } else if (event->kind == EVENT_CALL_END && event->call.outcome == CALL_BROKEN) {
        buffer_truncate(&choice->calls, choice->call_start);
    } else if (event->kind == EVENT_CALL_END) {
        json_write_string(&choice->calls, event->text);
        buffer_append(&choice->calls, STR("}}"));
    }
}

static void write_message(struct openai_choice *choice, const struct openai_writer *writer,
                          struct buffer *out)
{
    buffer_append(out, STR("\"message\":{\"role\":\"assistant\",\"content\":"));
    if (choice->text.length == 0 && (choice->calls.length > 0 || choice->thought.length > 0))
        buffer_append(out, STR("null"));
    else
        json_write_string(out, buffer_str(&choice->text));
    if (writer->shows_thought && choice->thought.length > 0) {
        buffer_append_byte(out, ',');
        write_reasoning(out, buffer_str(&choice->thought));
    }
    if (choice->calls.length > 0) {
        buffer_append(out, STR(",\"tool_calls\":["));
        buffer_append(out, buffer_str(&choice->calls));
        buffer_append_byte(out, ']');
    }
    buffer_append_byte(out, '}');
}

/* Deltas */

static void write_delta_members(const struct event *event, struct buffer *out)
{
    if (event->kind == EVENT_THOUGHT) {
        write_reasoning(out, event->text);
    } else if (event->kind == EVENT_TEXT) {
        buffer_append(out, STR("\"content\":"));
        json_write_string(out, event->text);
    } else if (event->kind == EVENT_CALL) {
        buffer_format(out, "\"tool_calls\":[{\"index\":%u,", event->call.index);
        write_call_head(event, out);
        buffer_append(out, STR("\"\"}}]"));
    } else {
        buffer_format(
            out, "\"tool_calls\":[{\"index\":%u,\"function\":{\"arguments\":", event->call.index);
        json_write_string(out, event->text);
        buffer_append(out, STR("}}]"));
    }
}

static void send_piece(struct openai_writer *writer, const struct event *event, struct buffer *out)
{
    openai_open_chunk(writer, event->choice, out);
    buffer_append(out, STR("\"delta\":{"));
    write_delta_members(event, out);
    buffer_append_byte(out, '}');
    openai_close_chunk(writer, event->choice, OPENAI_DETAILS, out);
}

static void send_delta(struct openai_writer *writer, uint32_t index, const char *delta, int extras,
                       struct buffer *out)
{
    openai_open_chunk(writer, index, out);
    buffer_format(out, "\"delta\":%s", delta);
    openai_close_chunk(writer, index, extras, out);
}

/* A choice has chunks of their own for its role and for its finish. */
static void send_event(struct openai_writer *writer, const struct event *event, struct buffer *out)
{
    switch (event->kind) {
    case EVENT_START:
        send_delta(writer, event->choice, "{\"role\":\"assistant\",\"content\":\"\"}", OPENAI_PLAIN,
                   out);
        break;
    case EVENT_THOUGHT:
        if (writer->shows_thought)
            send_piece(writer, event, out);
        break;
    case EVENT_TEXT:
    case EVENT_CALL:
    case EVENT_ARGUMENTS:
        send_piece(writer, event, out);
        break;
    case EVENT_PAUSE:
    case EVENT_FINISH:
        if (openai_has_details(&writer->choices[event->choice]))
            send_delta(writer, event->choice, "{\"content\":\"\"}", OPENAI_DETAILS, out);
        if (event->kind == EVENT_FINISH)
            send_delta(writer, event->choice, "{}", OPENAI_FINISH, out);
        break;
    default:
        break;
    }
}

static void take(struct openai_writer *writer, const struct event *event, struct buffer *out)
{
    if (writer->request->stream)
        send_event(writer, event, out);
    else
        keep_piece(&writer->choices[event->choice], event);
}

/* The request */

/* A limit that the request did not set is no reason to refuse its `min_tokens`. */
static void raise_default_limit(struct request *request, const struct fields *body)
{
    int64_t min_tokens;
    if (json_to_integer(json_member(body->object, "min_tokens"), &min_tokens) &&
        min_tokens > request->max_tokens)
        request->max_tokens = (uint32_t)MIN_OF(min_tokens, MODEL_MAX_POSITIONS);
}

static bool read_logprobs(struct openai_writer *writer, struct request *request,
                          const struct fields *body)
{
    bool wanted = false;
    int64_t top_count = 0;
    if (!fields_bool(body, "logprobs", &wanted) ||
        !fields_integer(body, "top_logprobs", 0, PLAN_MAX_TOP, &top_count))
        return false;
    if (!wanted && top_count > 0)
        return fields_refuse(body, "top_logprobs", "needs `logprobs` to be true");
    openai_want_logprobs(writer, request, wanted ? top_count : PLAN_NONE);
    return true;
}

static bool read_request(void *writer, struct request *request, const struct fields *body)
{
    static const struct openai_shape shape = {"chatcmpl-", "chat.completion",
                                              "chat.completion.chunk", take, write_message};
    openai_writer_init(writer, &shape, request);
    raise_default_limit(request, body);
    if (!unsupported_check(body, true) || !openai_read_options(writer, request, body, 1))
        return false;
    if (request->echo)
        return fields_refuse(body, "echo", "is supported only on /v1/completions");
    if (!read_logprobs(writer, request, body) || !request_read_conversation(request, body))
        return false;
    openai_writer_start(writer);
    return true;
}

const struct dialect dialect_chat = {sizeof(struct openai_writer), read_request, openai_write,
                                     openai_writer_free};
