#include "worker/dialects/responses/response.h"

#include <inttypes.h>
#include <stdlib.h>

#include "worker/dialects/carried_thought.h"

static const char *const status_names[] = {
    [RESPONSE_IN_PROGRESS] = "in_progress",
    [RESPONSE_COMPLETED] = "completed",
    [RESPONSE_INCOMPLETE] = "incomplete",
};

static const struct {
    const char *type;
    const char *id_prefix;
} kinds[] = {
    [ITEM_REASONING] = {"reasoning", "rs"},
    [ITEM_MESSAGE] = {"message", "msg"},
    [ITEM_FUNCTION_CALL] = {"function_call", "fc"},
    [ITEM_CUSTOM_CALL] = {"custom_tool_call", "ctc"},
};

static void write_member(struct buffer *out, const char *name, const struct buffer *text)
{
    buffer_format(out, ",\"%s\":", name);
    json_write_string(out, buffer_str(text));
}

void response_write_item_id(const struct response *response, const struct response_item *item,
                            struct buffer *out)
{
    buffer_format(out, "\"%s_%s%04" PRIx32 "\"", kinds[item->kind].id_prefix, response->request->id,
                  item->number);
}

void response_write_part(const struct response *response, const struct response_item *item,
                         struct buffer *out)
{
    if (item->kind == ITEM_MESSAGE) {
        buffer_append(out, STR("{\"type\":\"output_text\",\"annotations\":[]"));
        scores_write(&response->scores, item->tokens, out);
    } else {
        buffer_format(out, "{\"type\":\"%s\"",
                      response->settings.thought_is_summary ? "summary_text" : "reasoning_text");
    }
    write_member(out, "text", &item->text);
    buffer_append_byte(out, '}');
}

/* An item is announced with no part. */
static void write_parts(const struct response *response, const struct response_item *item,
                        const char *name, bool has_part, struct buffer *out)
{
    buffer_format(out, ",\"%s\":[", name);
    if (has_part && item->status != RESPONSE_IN_PROGRESS)
        response_write_part(response, item, out);
    buffer_append_byte(out, ']');
}

static void write_reasoning(const struct response *response, const struct response_item *item,
                            struct buffer *out)
{
    write_parts(response, item, "summary", response->settings.thought_is_summary, out);
    write_parts(response, item, "content", !response->settings.thought_is_summary, out);
    if (response->settings.carries_thought && item->status != RESPONSE_IN_PROGRESS) {
        buffer_append(out, STR(",\"encrypted_content\":\""));
        carried_thought_write(out, buffer_str(&item->text));
        buffer_append_byte(out, '"');
    }
}

static void write_call(const struct response_item *item, struct buffer *out)
{
    write_member(out, "call_id", &item->call_id);
    write_member(out, "name", &item->tool->name);
    if (item->tool->space.length > 0)
        write_member(out, "namespace", &item->tool->space);
    write_member(out, item->kind == ITEM_CUSTOM_CALL ? "input" : "arguments", &item->text);
}

void response_write_item(const struct response *response, const struct response_item *item,
                         struct buffer *out)
{
    buffer_append(out, STR("{\"id\":"));
    response_write_item_id(response, item, out);
    buffer_format(out, ",\"type\":\"%s\",\"status\":\"%s\"", kinds[item->kind].type,
                  status_names[item->status]);
    if (item->kind == ITEM_REASONING) {
        write_reasoning(response, item, out);
    } else if (item->kind == ITEM_MESSAGE) {
        buffer_append(out, STR(",\"role\":\"assistant\""));
        write_parts(response, item, "content", true, out);
    } else {
        write_call(item, out);
    }
    buffer_append_byte(out, '}');
}

static void write_usage(const struct response *response, struct buffer *out)
{
    const struct usage *usage = &response->usage;
    buffer_format(out,
                  "{\"input_tokens\":%zu,\"input_tokens_details\":{\"cached_tokens\":%zu,"
                  "\"cache_write_tokens\":0},\"output_tokens\":%zu,\"output_tokens_details\":"
                  "{\"reasoning_tokens\":%zu},\"total_tokens\":%zu}",
                  usage->prompt_tokens,
                  response->request->reports_cached_tokens ? usage->cached_tokens : 0,
                  usage->generated_tokens, usage->thought_tokens,
                  usage->prompt_tokens + usage->generated_tokens);
}

/* `completed_at` stays null, since a worker that took the answer over would give another time. */
void response_write(const struct response *response, struct buffer *out)
{
    buffer_format(out,
                  "{\"id\":\"resp_%s\",\"object\":\"response\",\"created_at\":%" PRId64
                  ",\"completed_at\":null,\"status\":\"%s\",\"error\":null,"
                  "\"incomplete_details\":%s,\"output\":[",
                  response->request->id, response->request->created_s,
                  status_names[response->status],
                  response->is_cut ? "{\"reason\":\"max_output_tokens\"}" : "null");
    for (size_t i = 0; i < response->item_count; i++) {
        buffer_append(out, i > 0 ? STR(",") : STR(""));
        response_write_item(response, &response->items[i], out);
    }
    buffer_append(out, STR("],\"usage\":"));
    if (response->status == RESPONSE_IN_PROGRESS)
        buffer_append(out, STR("null"));
    else
        write_usage(response, out);
    buffer_append(out, buffer_str(&response->settings.echo));
    buffer_append_byte(out, '}');
}

void response_drop_last_item(struct response *response)
{
    struct response_item *item = &response->items[--response->item_count];
    buffer_free(&item->text);
    buffer_free(&item->call_id);
}

void response_free(struct response *response)
{
    while (response->item_count > 0)
        response_drop_last_item(response);
    free(response->items);
    scores_free(&response->scores);
    toolset_free(&response->tools);
    buffer_free(&response->settings.echo);
}
