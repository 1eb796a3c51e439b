#include "worker/dialects/messages/writer.h"

#include "worker/dialects/carried_thought.h"

/* Stream events */

/* Leaves the event's object open, for more members. */
static void open_event(struct buffer *out, const char *type)
{
    buffer_format(out, "event: %s\ndata: {\"type\":\"%s\"", type, type);
}

static void close_event(struct buffer *out)
{
    buffer_append(out, STR("}\n\n"));
}

static void open_block_event(const struct messages_writer *writer, const char *type,
                             struct buffer *out)
{
    open_event(out, type);
    buffer_format(out, ",\"index\":%u", writer->block_count);
}

static void write_block_start(const struct messages_writer *writer, struct str block,
                              struct buffer *out)
{
    open_block_event(writer, "content_block_start", out);
    buffer_append(out, STR(",\"content_block\":"));
    buffer_append(out, block);
    close_event(out);
}

static void write_delta(const struct messages_writer *writer, const char *type, const char *member,
                        struct str text, struct buffer *out)
{
    open_block_event(writer, "content_block_delta", out);
    buffer_format(out, ",\"delta\":{\"type\":\"%s\",\"%s\":", type, member);
    json_write_string(out, text);
    buffer_append_byte(out, '}');
    close_event(out);
}

/* Blocks */

/* Where the next block of an unstreamed answer goes. */
static struct buffer *next_block(struct messages_writer *writer)
{
    buffer_append(&writer->content, writer->block_count > 0 ? STR(",") : STR(""));
    return &writer->content;
}

static void stop_block(struct messages_writer *writer, struct buffer *out)
{
    if (writer->request->stream) {
        open_block_event(writer, "content_block_stop", out);
        close_event(out);
    }
    writer->block_count++;
}

static void finish_thought(struct messages_writer *writer, struct buffer *out)
{
    bool is_omitted = writer->display == THOUGHT_OMITTED;
    struct buffer signature = {0};
    carried_thought_write(&signature, is_omitted ? buffer_str(&writer->held) : STR(""));
    if (writer->request->stream) {
        write_delta(writer, "signature_delta", "signature", buffer_str(&signature), out);
    } else {
        buffer_append(next_block(writer), STR("{\"type\":\"thinking\",\"thinking\":"));
        json_write_string(&writer->content, is_omitted ? STR("") : buffer_str(&writer->held));
        buffer_format(&writer->content, ",\"signature\":\"%s\"}", signature.data);
    }
    buffer_free(&signature);
}

static void close_block(struct messages_writer *writer, struct buffer *out)
{
    if (writer->open == BLOCK_NONE)
        return;
    if (writer->open == BLOCK_THINKING) {
        finish_thought(writer, out);
    } else if (!writer->request->stream) {
        buffer_append(next_block(writer), STR("{\"type\":\"text\",\"text\":"));
        json_write_string(&writer->content, buffer_str(&writer->held));
        buffer_append_byte(&writer->content, '}');
    }
    stop_block(writer, out);
    writer->open = BLOCK_NONE;
    buffer_truncate(&writer->held, 0);
}

static void add_piece(struct messages_writer *writer, enum open_block kind, struct str text,
                      struct buffer *out)
{
    bool stream = writer->request->stream;
    if (writer->open != kind) {
        close_block(writer, out);
        writer->open = kind;
        if (stream && kind == BLOCK_TEXT)
            write_block_start(writer, STR("{\"type\":\"text\",\"text\":\"\"}"), out);
        else if (stream)
            write_block_start(
                writer, STR("{\"type\":\"thinking\",\"thinking\":\"\",\"signature\":\"\"}"), out);
    }
    if (stream && kind == BLOCK_TEXT)
        write_delta(writer, "text_delta", "text", text, out);
    else if (stream && writer->display == THOUGHT_SHOWN)
        write_delta(writer, "thinking_delta", "thinking", text, out);
    else
        buffer_append(&writer->held, text);
}

static void write_call(const struct messages_writer *writer, struct str id, struct str input,
                       struct buffer *out)
{
    if (str_starts_with(id, STR("call_")))
        id = str_skip(id, strlen("call_"));
    buffer_format(out, "{\"type\":\"tool_use\",\"id\":\"toolu_%.*s\",\"name\":", STR_ARG(id));
    json_write_string(out, buffer_str(&writer->call_name));
    buffer_append(out, STR(",\"input\":"));
    buffer_append(out, input);
    buffer_append_byte(out, '}');
}

/*
 * The input is part of the client's own JSON, so it is read and written again: half a surrogate
 * pair would make the SDK's parser throw. What no request could bring back, such as a nesting that
 * is too deep, is only text.
 */
static void add_call(struct messages_writer *writer, const struct event *event, struct buffer *out)
{
    struct error unused;
    json_object *parsed = json_parse(event->text, &unused);
    if (!parsed) {
        add_piece(writer, BLOCK_TEXT, event->text, out);
        return;
    }
    struct str input =
        str_from(json_object_to_json_string_ext(parsed, JSON_C_TO_STRING_NOSLASHESCAPE));
    close_block(writer, out);
    if (writer->request->stream) {
        struct buffer block = {0};
        write_call(writer, event->call.id, STR("{}"), &block);
        write_block_start(writer, buffer_str(&block), out);
        write_delta(writer, "input_json_delta", "partial_json", input, out);
        buffer_free(&block);
    } else {
        write_call(writer, event->call.id, input, next_block(writer));
    }
    stop_block(writer, out);
    writer->has_calls = true;
    json_object_put(parsed);
}

/* The message */

static void finish(struct messages_writer *writer, const struct finish *finish, struct buffer *out)
{
    close_block(writer, out);
    if (finish->reason == FINISH_LENGTH || writer->only_fills_cache) {
        writer->stop_reason =
            finish->fills_context ? "model_context_window_exceeded" : "max_tokens";
    } else if (writer->has_calls) {
        writer->stop_reason = "tool_use";
    } else {
        writer->stop_reason = finish->stop_text.length > 0 ? "stop_sequence" : "end_turn";
        buffer_append(&writer->stop_sequence, finish->stop_text);
    }
}

static void write_stop(const struct messages_writer *writer, struct buffer *out)
{
    buffer_append(out, STR("\"stop_sequence\":"));
    if (writer->stop_sequence.length > 0)
        json_write_string(out, buffer_str(&writer->stop_sequence));
    else
        buffer_append(out, STR("null"));
    json_write_text_member(out, "stop_reason", writer->stop_reason);
}

/* In this API, `input_tokens` leaves out those that the cache's members count. */
static void write_usage(const struct messages_writer *writer, const struct usage *usage,
                        struct buffer *out)
{
    bool reports_cached = writer->request->reports_cached_tokens;
    size_t cached = reports_cached ? usage->cached_tokens : 0;
    buffer_format(out, ",\"usage\":{\"input_tokens\":%zu,\"output_tokens\":%zu",
                  usage->prompt_tokens - cached, usage->generated_tokens);
    if (reports_cached)
        buffer_format(out, ",\"cache_creation_input_tokens\":0,\"cache_read_input_tokens\":%zu",
                      cached);
    if (usage->thought_tokens > 0)
        buffer_format(out, ",\"output_tokens_details\":{\"thinking_tokens\":%zu}",
                      usage->thought_tokens);
    buffer_append_byte(out, '}');
}

static void write_message(const struct messages_writer *writer, const struct usage *usage,
                          struct buffer *out)
{
    buffer_format(out, "{\"id\":\"msg_%s\",\"type\":\"message\",\"role\":\"assistant\"",
                  writer->request->id);
    json_write_text_member(out, "model", writer->request->model->name);
    buffer_append(out, STR(",\"content\":["));
    buffer_append(out, buffer_str(&writer->content));
    buffer_append(out, STR("],"));
    write_stop(writer, out);
    write_usage(writer, usage, out);
    buffer_append_byte(out, '}');
}

static void start_stream(const struct messages_writer *writer, struct buffer *out)
{
    open_event(out, "message_start");
    buffer_append(out, STR(",\"message\":"));
    write_message(writer, &(struct usage){.prompt_tokens = writer->request->prompts->tokens.count},
                  out);
    close_event(out);
}

static void end_stream(const struct messages_writer *writer, const struct usage *usage,
                       struct buffer *out)
{
    open_event(out, "message_delta");
    buffer_append(out, STR(",\"delta\":{"));
    write_stop(writer, out);
    buffer_append_byte(out, '}');
    write_usage(writer, usage, out);
    close_event(out);
    open_event(out, "message_stop");
    close_event(out);
}

bool messages_writer_write(void *context, const struct event *event, struct buffer *out,
                           struct http_problem *problem)
{
    struct messages_writer *writer = context;
    struct usage usage = event->usage;
    if (writer->only_fills_cache) {
        if (event->kind != EVENT_START && event->kind != EVENT_FINISH && event->kind != EVENT_END)
            return true;
        usage.generated_tokens = usage.thought_tokens = 0;
    }
    switch (event->kind) {
    case EVENT_START:
        if (writer->request->stream)
            start_stream(writer, out);
        break;
    case EVENT_THOUGHT:
        if (writer->display != THOUGHT_DROPPED)
            add_piece(writer, BLOCK_THINKING, event->text, out);
        break;
    case EVENT_TEXT:
        add_piece(writer, BLOCK_TEXT, event->text, out);
        break;
    case EVENT_CALL:
        buffer_truncate(&writer->call_name, 0);
        buffer_append(&writer->call_name, event->text);
        break;
    case EVENT_CALL_END:
        if (event->call.outcome == CALL_WHOLE)
            add_call(writer, event, out);
        break;
    case EVENT_FINISH:
        finish(writer, &event->finish, out);
        break;
    case EVENT_END:
        if (writer->request->stream)
            end_stream(writer, &usage, out);
        else
            write_message(writer, &usage, out);
        break;
    default:
        break;
    }
    return writer->held.length + writer->content.length <= DIALECT_MAX_HELD_BYTES ||
           http_problem_set(problem, 400, NULL, "max_tokens",
                            "the answer has grown past %zu MiB; lower `max_tokens`",
                            DIALECT_MAX_HELD_BYTES / MIB);
}

void messages_writer_free(void *context)
{
    struct messages_writer *writer = context;
    buffer_free(&writer->held);
    buffer_free(&writer->content);
    buffer_free(&writer->call_name);
    buffer_free(&writer->stop_sequence);
}
