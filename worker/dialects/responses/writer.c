#include "worker/dialects/responses/writer.h"

#include <assert.h>

#include "common/base/memory.h"
#include "worker/dialects/dialect.h"

/* The item that is in progress, or NULL. */
static struct response_item *current(const struct response_writer *writer)
{
    const struct response *response = &writer->response;
    if (response->item_count == 0)
        return NULL;
    struct response_item *last = &response->items[response->item_count - 1];
    return last->status == RESPONSE_IN_PROGRESS ? last : NULL;
}

static void end_item(struct response_writer *writer, enum response_status status)
{
    struct response_item *item = current(writer);
    if (!item)
        return;
    item->status = status;
    stream_close_item(&writer->stream);
}

/* Goes on with the item in progress if it is of this kind. A call has an id. */
static struct response_item *enter_item(struct response_writer *writer, enum item_kind kind,
                                        struct str call_id)
{
    struct response *response = &writer->response;
    struct response_item *item = current(writer);
    if (item && item->kind == kind)
        return item;
    end_item(writer, RESPONSE_COMPLETED);
    response->items = memory_grow(response->items, &response->item_capacity,
                                  response->item_count + 1, sizeof(*response->items));
    item = &response->items[response->item_count++];
    *item = (struct response_item){kind, .number = writer->items_begun++, .tool = writer->tool};
    buffer_append(&item->call_id, call_id);
    stream_open_item(&writer->stream);
    return item;
}

static void add_thought(struct response_writer *writer, struct str text)
{
    buffer_append(&enter_item(writer, ITEM_REASONING, STR(""))->text, text);
    stream_send_delta(&writer->stream, text, (struct token_run){0});
}

static void add_text(struct response_writer *writer, struct str text)
{
    const struct response *response = &writer->response;
    struct response_item *item = enter_item(writer, ITEM_MESSAGE, STR(""));
    struct token_run tokens = {item->tokens.end, response->scores.tokens.count};
    if (item->text.length == 0) {
        tokens = scores_find(&response->scores, response->request, writer->tokens_used, text);
        item->tokens.first = tokens.first;
    }
    writer->tokens_used = item->tokens.end = tokens.end;
    writer->has_answer = true;
    buffer_append(&item->text, text);
    stream_send_delta(&writer->stream, text, tokens);
}

static void begin_call(struct response_writer *writer, struct str name)
{
    writer->tool = toolset_find(&writer->response.tools, name);
    assert(writer->tool);
    writer->input = (struct custom_input){0};
}

/* A call is announced only now, since clients read arguments that are empty as `{}`. */
static void add_arguments(struct response_writer *writer, const struct event *event)
{
    bool is_custom = writer->tool->is_custom;
    struct response_item *item =
        enter_item(writer, is_custom ? ITEM_CUSTOM_CALL : ITEM_FUNCTION_CALL, event->call.id);
    size_t start = item->text.length;
    if (is_custom)
        custom_input_push(&writer->input, event->text, &item->text);
    else
        buffer_append(&item->text, event->text);
    if (item->text.length > start)
        stream_send_delta(&writer->stream, str_skip(buffer_str(&item->text), start),
                          (struct token_run){0});
}

/*
 * Codex and the Agents SDK run any call that they are given, whatever its status. A function's
 * unfinished arguments are never JSON, which stops them. Nothing would stop them from running half
 * of a custom tool's input, so that call is never ended, and the response does not list it.
 */
static void end_call(struct response_writer *writer, const struct event *event)
{
    const struct response_item *item = current(writer);
    bool is_custom = writer->tool->is_custom;
    writer->tool = NULL;
    if (!item || !item->tool)
        return;
    if (event->call.outcome == CALL_WHOLE &&
        (!is_custom || custom_input_is_all(event->text, buffer_str(&item->text)))) {
        writer->has_answer = true;
        end_item(writer, RESPONSE_COMPLETED);
    } else if (is_custom || (event->call.outcome == CALL_BROKEN && !writer->stream.out)) {
        writer->lost_call |= is_custom;
        response_drop_last_item(&writer->response);
    } else {
        end_item(writer, RESPONSE_INCOMPLETE);
    }
}

static void finish(struct response_writer *writer, const struct finish *how)
{
    struct response *response = &writer->response;
    response->is_cut = how->reason == FINISH_LENGTH;
    response->status =
        response->is_cut || writer->lost_call ? RESPONSE_INCOMPLETE : RESPONSE_COMPLETED;
    /* An agent that gets neither a message nor a call asks again. */
    if (!writer->has_answer && response->status == RESPONSE_COMPLETED)
        enter_item(writer, ITEM_MESSAGE, STR(""));
}

/*
 * The last item ends only now. Its closing events repeat it three times, and only among a stream's
 * last bytes does their size never get a slow client cut.
 */
static void end(struct response_writer *writer, const struct usage *usage, struct buffer *out)
{
    struct response *response = &writer->response;
    end_item(writer, response->is_cut ? RESPONSE_INCOMPLETE : RESPONSE_COMPLETED);
    response->usage = *usage;
    stream_send_response(&writer->stream,
                         response->status == RESPONSE_COMPLETED ? "completed" : "incomplete");
    if (!response->request->stream)
        response_write(response, out);
}

bool response_writer_write(void *context, const struct event *event, struct buffer *out,
                           struct http_problem *problem)
{
    struct response_writer *writer = context;
    struct response *response = &writer->response;
    writer->stream.response = response;
    writer->stream.out = response->request->stream ? out : NULL;
    switch (event->kind) {
    case EVENT_START:
        stream_send_response(&writer->stream, "created");
        stream_send_response(&writer->stream, "in_progress");
        break;
    case EVENT_TOKEN:
    case EVENT_SCORE:
        if (response->request->scores_answer)
            scores_take(&response->scores, response->request, event);
        break;
    case EVENT_THOUGHT:
        if (response->settings.shows_thought)
            add_thought(writer, event->text);
        break;
    case EVENT_TEXT:
        add_text(writer, event->text);
        break;
    case EVENT_CALL:
        begin_call(writer, event->text);
        break;
    case EVENT_ARGUMENTS:
        add_arguments(writer, event);
        break;
    case EVENT_CALL_END:
        end_call(writer, event);
        break;
    case EVENT_FINISH:
        finish(writer, &event->finish);
        break;
    case EVENT_END:
        end(writer, &event->usage, out);
        break;
    default:
        break;
    }
    return response->scores.entries.length <= DIALECT_MAX_HELD_BYTES ||
           http_problem_set(problem, 400, NULL, "top_logprobs",
                            "this response's log-probabilities come to more than %zu MiB; ask for "
                            "fewer `top_logprobs` or `max_output_tokens`",
                            DIALECT_MAX_HELD_BYTES / MIB);
}
