/* /v1/completions: texts that go on. */
#include "worker/dialects/openai/options.h"
#include "worker/dialects/openai/unsupported.h"

#define DEFAULT_TOKENS 16

static void write_text(struct openai_choice *choice, const struct openai_writer *writer,
                       struct buffer *out)
{
    (void)writer;
    buffer_append(out, STR("\"text\":"));
    json_write_string(out, buffer_str(&choice->text));
    buffer_truncate(&choice->text, 0);
}

/* A token has one chunk, unless it has nothing to show. */
static void take(struct openai_writer *writer, const struct event *event, struct buffer *out)
{
    struct openai_choice *choice = &writer->choices[event->choice];
    if (event->kind == EVENT_TEXT)
        buffer_append(&choice->text, event->text);
    bool has_news = choice->text.length > 0 || openai_has_details(choice);
    bool is_due = event->kind == EVENT_FINISH || (event->kind == EVENT_PAUSE && has_news);
    if (!is_due || !writer->request->stream)
        return;
    openai_open_chunk(writer, event->choice, out);
    write_text(choice, writer, out);
    openai_close_chunk(writer, event->choice, OPENAI_DETAILS | OPENAI_FINISH, out);
}

static bool read_logprobs(struct openai_writer *writer, struct request *request,
                          const struct fields *body)
{
    bool is_off = openai_is_false(json_member(body->object, "logprobs"));
    int64_t top_count = PLAN_NONE;
    if (!is_off && !fields_integer(body, "logprobs", 0, PLAN_MAX_TOP, &top_count))
        return false;
    writer->style.is_columnar = true;
    openai_want_logprobs(writer, request, top_count);
    return true;
}

static bool read_request(void *writer, struct request *request, const struct fields *body)
{
    static const struct openai_shape shape = {"cmpl-", "text_completion", "text_completion", take,
                                              write_text};
    openai_writer_init(writer, &shape, request);
    request->max_tokens = DEFAULT_TOKENS;
    if (!unsupported_check(body, false) || !openai_read_options(writer, request, body, 0) ||
        !read_logprobs(writer, request, body) || !request_read_texts(request, body))
        return false;
    openai_writer_start(writer);
    return true;
}

const struct dialect dialect_completions = {sizeof(struct openai_writer), read_request,
                                            openai_write, openai_writer_free};
