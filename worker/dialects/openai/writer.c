#include "worker/dialects/openai/writer.h"

#include <inttypes.h>
#include <stdlib.h>

#include "common/base/memory.h"

void openai_writer_init(struct openai_writer *writer, const struct openai_shape *shape,
                        const struct request *request)
{
    writer->shape = shape;
    writer->request = request;
    writer->style.tokenizer = request->model->tokenizer;
}

void openai_writer_start(struct openai_writer *writer)
{
    const struct request *request = writer->request;
    struct buffer *opening = &writer->opening;
    buffer_append(opening, STR("{\"id\":"));
    json_write_string(opening, buffer_str(&writer->id));
    buffer_format(opening, ",\"object\":\"%s\",\"created\":%" PRId64 ",\"model\":",
                  request->stream ? writer->shape->chunk_object : writer->shape->object,
                  request->created_s);
    json_write_string(opening, str_from(request->model->name));
    buffer_format(opening, ",\"system_fingerprint\":\"fp_%016" PRIx64 "\",\"choices\":[",
                  request->model->fingerprint);
    writer->choices = memory_alloc(request_choice_count(request), sizeof(*writer->choices));
}

void openai_writer_free(void *context)
{
    struct openai_writer *writer = context;
    for (uint32_t i = 0; writer->choices && i < request_choice_count(writer->request); i++) {
        struct openai_choice *choice = &writer->choices[i];
        buffer_free(&choice->text);
        buffer_free(&choice->thought);
        buffer_free(&choice->calls);
        logprobs_free(&choice->logprobs);
    }
    free(writer->choices);
    buffer_free(&writer->opening);
    buffer_free(&writer->id);
}

/* Leaves the object open. */
static void write_counts(struct buffer *out, size_t prompt_tokens, size_t completion_tokens)
{
    buffer_format(
        out, ",\"usage\":{\"prompt_tokens\":%zu,\"completion_tokens\":%zu,\"total_tokens\":%zu",
        prompt_tokens, completion_tokens, prompt_tokens + completion_tokens);
}

/* Ends the array of choices, and the object. */
static void write_usage(const struct request *request, const struct usage *usage,
                        struct buffer *out)
{
    buffer_append_byte(out, ']');
    write_counts(out, usage->prompt_tokens, usage->generated_tokens);
    if (request->reports_cached_tokens)
        buffer_format(out, ",\"prompt_tokens_details\":{\"cached_tokens\":%zu}",
                      usage->cached_tokens);
    if (request->kind == REQUEST_REPLY && request->model->style.thinking != REPLY_NO_THINKING)
        buffer_format(out, ",\"completion_tokens_details\":{\"reasoning_tokens\":%zu}",
                      usage->thought_tokens);
    buffer_append(out, STR("}}"));
}

static void close_choice(struct openai_writer *writer, uint32_t index, int extras,
                         struct buffer *out)
{
    static const char *const reasons[] = {[FINISH_NONE] = "null",
                                          [FINISH_STOP] = "\"stop\"",
                                          [FINISH_LENGTH] = "\"length\"",
                                          [FINISH_CALLS] = "\"tool_calls\""};
    struct openai_choice *choice = &writer->choices[index];
    buffer_append(out, STR(",\"logprobs\":"));
    if (extras & OPENAI_LOGPROBS)
        logprobs_write(&choice->logprobs, &writer->style, out);
    else
        buffer_append(out, STR("null"));
    buffer_format(out, ",\"finish_reason\":%s}",
                  reasons[extras & OPENAI_FINISH ? choice->finish.reason : FINISH_NONE]);
}

void openai_open_chunk(const struct openai_writer *writer, uint32_t index, struct buffer *out)
{
    buffer_append(out, STR("data: "));
    buffer_append(out, buffer_str(&writer->opening));
    buffer_format(out, "{\"index\":%u,", index);
}

/* As in vLLM, a chunk's own usage is that of its choice. */
void openai_close_chunk(struct openai_writer *writer, uint32_t index, int extras,
                        struct buffer *out)
{
    close_choice(writer, index, extras, out);
    buffer_append_byte(out, ']');
    if (writer->usage_in_every_chunk) {
        write_counts(out, request_prompt_of(writer->request, index)->tokens.count,
                     writer->choices[index].generated);
        buffer_append_byte(out, '}');
    } else if (writer->includes_usage) {
        buffer_append(out, STR(",\"usage\":null"));
    }
    buffer_append(out, STR("}\n\n"));
    writer->held_bytes = 0;
}

static void end_stream(const struct openai_writer *writer, const struct usage *usage,
                       struct buffer *out)
{
    if (writer->includes_usage) {
        buffer_append(out, STR("data: "));
        buffer_append(out, buffer_str(&writer->opening));
        write_usage(writer->request, usage, out);
        buffer_append(out, STR("\n\n"));
    }
    buffer_append(out, STR("data: [DONE]\n\n"));
}

static void write_whole(struct openai_writer *writer, const struct usage *usage, struct buffer *out)
{
    buffer_append(out, buffer_str(&writer->opening));
    for (uint32_t i = 0; i < request_choice_count(writer->request); i++) {
        buffer_format(out, "%s{\"index\":%u,", i > 0 ? "," : "", i);
        writer->shape->write_content(&writer->choices[i], writer, out);
        close_choice(writer, i, OPENAI_LOGPROBS | OPENAI_FINISH, out);
    }
    write_usage(writer->request, usage, out);
}

bool openai_write(void *context, const struct event *event, struct buffer *out,
                  struct http_problem *problem)
{
    struct openai_writer *writer = context;
    struct openai_choice *choice = &writer->choices[event->choice];
    if (event->kind == EVENT_END) {
        if (writer->request->stream)
            end_stream(writer, &event->usage, out);
        else
            write_whole(writer, &event->usage, out);
        return true;
    }
    choice->generated = event->generated;
    if (event->kind == EVENT_FINISH)
        choice->finish = event->finish;
    if (event->kind == EVENT_SCORE)
        writer->held_bytes += logprobs_add(&choice->logprobs, &writer->style, event);
    if (writer->held_bytes > DIALECT_MAX_HELD_BYTES)
        return http_problem_set(
            problem, 400, NULL, "logprobs",
            "`logprobs` make this answer too large; ask for fewer, or stream it");
    writer->shape->take(writer, event, out);
    return true;
}
