#include "worker/dialects/openai/writer.h"

#include <inttypes.h>
#include <stdlib.h>

#include "common/base/memory.h"

/* What a writer may hold for each choice, where that comes to more than the usual limit. */
#define HELD_BYTES_PER_CHOICE (128 * KIB)

void openai_writer_init(struct openai_writer *writer, const struct openai_shape *shape,
                        const struct request *request)
{
    writer->shape = shape;
    writer->request = request;
    writer->style.tokenizer = request->model->tokenizer;
}

static void add_id(struct buffer *elements, int32_t token)
{
    buffer_format(elements, "%s%d", elements->length > 0 ? "," : "", token);
}

/* Once, and before the HTTP loop has the request: its choices may show millions of them. */
static void keep_prompt_ids(struct openai_writer *writer)
{
    const struct request *request = writer->request;
    for (uint32_t i = 0; i < request_choice_count(request); i += request->choices_per_prompt) {
        const struct token_list *tokens = &request_prompt_of(request, i)->tokens;
        for (size_t j = 0; j < tokens->count; j++)
            add_id(&writer->choices[i].prompt_token_ids, tokens->ids[j]);
    }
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
    if (writer->shows_token_ids)
        keep_prompt_ids(writer);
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
        buffer_free(&choice->token_ids);
        buffer_free(&choice->prompt_token_ids);
        buffer_free(&choice->prompt_logprobs);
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

/* Ends the object. */
static void write_usage(const struct request *request, const struct usage *usage,
                        struct buffer *out)
{
    write_counts(out, usage->prompt_tokens, usage->generated_tokens);
    if (request->reports_cached_tokens)
        buffer_format(out, ",\"prompt_tokens_details\":{\"cached_tokens\":%zu}",
                      usage->cached_tokens);
    if (request->kind == REQUEST_REPLY && request->model->style.thinking != REPLY_NO_THINKING)
        buffer_format(out, ",\"completion_tokens_details\":{\"reasoning_tokens\":%zu}",
                      usage->thought_tokens);
    buffer_append(out, STR("}}"));
}

static void write_array(struct buffer *out, const char *name, const struct buffer *elements)
{
    buffer_format(out, ",\"%s\":[", name);
    buffer_append(out, buffer_str(elements));
    buffer_append_byte(out, ']');
}

/* A chat has one prompt, and so tells of it beside its choices and not in each. */
static bool is_prompt_in_choice(const struct openai_writer *writer)
{
    return writer->request->kind == REQUEST_CONTINUE;
}

/* The first time for each choice. */
static void show_prompt(struct openai_writer *writer, uint32_t index, struct buffer *out)
{
    const struct request *request = writer->request;
    if (writer->choices[index].has_shown_prompt)
        return;
    writer->choices[index].has_shown_prompt = true;
    const struct openai_choice *first =
        &writer->choices[index - index % request->choices_per_prompt];
    if (writer->shows_token_ids)
        write_array(out, "prompt_token_ids", &first->prompt_token_ids);
    if (writer->shows_prompt_logprobs)
        write_array(out, "prompt_logprobs", &first->prompt_logprobs);
}

static bool is_model_end(const struct served_model *model, int32_t token)
{
    for (uint32_t i = 0; i < model->eos_count; i++) {
        if (model->eos_tokens[i] == token)
            return true;
    }
    return false;
}

/* As in vLLM, `stop_reason` names the request's own stop string or token, if one ended it. */
static void write_finish(const struct served_model *model, const struct finish *finish,
                         struct buffer *out)
{
    static const char *const reasons[] = {
        [FINISH_STOP] = "stop", [FINISH_LENGTH] = "length", [FINISH_CALLS] = "tool_calls"};
    buffer_format(out, ",\"finish_reason\":\"%s\",\"stop_reason\":", reasons[finish->reason]);
    if (finish->stop_text.length > 0)
        json_write_string(out, finish->stop_text);
    else if (finish->stop_token != PLAN_NONE && !is_model_end(model, finish->stop_token))
        buffer_format(out, "%d", finish->stop_token);
    else
        buffer_append(out, STR("null"));
}

static void close_choice(struct openai_writer *writer, uint32_t index, int extras,
                         struct buffer *out)
{
    struct openai_choice *choice = &writer->choices[index];
    buffer_append(out, STR(",\"logprobs\":"));
    if (extras & OPENAI_DETAILS)
        logprobs_write(&choice->logprobs, &writer->style, out);
    else
        buffer_append(out, STR("null"));
    if ((extras & OPENAI_FINISH) && choice->finish.reason != FINISH_NONE)
        write_finish(writer->request->model, &choice->finish, out);
    else
        buffer_append(out, STR(",\"finish_reason\":null"));
    if ((extras & OPENAI_DETAILS) && writer->shows_token_ids) {
        write_array(out, "token_ids", &choice->token_ids);
        buffer_truncate(&choice->token_ids, 0);
    }
    if (is_prompt_in_choice(writer))
        show_prompt(writer, index, out);
    buffer_append_byte(out, '}');
}

static void close_choices(struct openai_writer *writer, uint32_t index, struct buffer *out)
{
    buffer_append_byte(out, ']');
    if (!is_prompt_in_choice(writer))
        show_prompt(writer, index, out);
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
    close_choices(writer, index, out);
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
        buffer_append_byte(out, ']');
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
        close_choice(writer, i, OPENAI_DETAILS | OPENAI_FINISH, out);
    }
    close_choices(writer, 0, out);
    write_usage(writer->request, usage, out);
}

static bool keep_score(struct openai_writer *writer, const struct event *event,
                       struct http_problem *problem)
{
    const struct request *request = writer->request;
    struct openai_choice *choice = &writer->choices[event->choice];
    bool in_prompt = event->score.in_prompt;
    bool is_listed = !in_prompt || (request->echo && request->scores_answer);
    if (is_listed)
        writer->held_bytes += logprobs_add(&choice->logprobs, &writer->style, event);
    if (in_prompt && writer->shows_prompt_logprobs &&
        event->choice % request->choices_per_prompt == 0) {
        size_t before = choice->prompt_logprobs.length;
        logprobs_add_prompt(&choice->prompt_logprobs, writer->style.tokenizer,
                            writer->prompt_top_count, event);
        writer->held_bytes += (choice->prompt_logprobs.length - before) *
                              (is_prompt_in_choice(writer) ? request->choices_per_prompt : 1);
    }
    size_t limit =
        MAX_OF(DIALECT_MAX_HELD_BYTES, request_choice_count(request) * HELD_BYTES_PER_CHOICE);
    if (writer->held_bytes <= limit)
        return true;
    const char *name = is_listed ? "logprobs" : "prompt_logprobs";
    return http_problem_set(problem, 400, NULL, name,
                            "`%s` make this answer too large; ask for fewer%s", name,
                            is_listed ? ", or stream it" : "");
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
    if (event->kind == EVENT_TOKEN && writer->shows_token_ids)
        add_id(&choice->token_ids, event->token);
    if (event->kind == EVENT_SCORE)
        return keep_score(writer, event, problem);
    writer->shape->take(writer, event, out);
    return true;
}
