#include "router/engines/repair.h"

#include <inttypes.h>

#include "common/base/json.h"
#include "common/base/utf8.h"
#include "router/engines/events.h"
#include "router/request/skim.h"

static void replace(struct foreign_splices *splices, struct str value, const char *json)
{
    if (value.length > 0 && json)
        buffer_append(foreign_splice(splices, value), str_from(json));
}

void foreign_repair_names(struct foreign_splices *splices, const struct foreign_chunk *chunk,
                          const struct foreign_answer *answer)
{
    replace(splices, chunk->id.value, answer->id);
    replace(splices, chunk->object.value, answer->object);
    replace(splices, chunk->created.value, answer->created);
    replace(splices, chunk->model.value, answer->model);
}

void foreign_repair_usage(struct foreign_splices *splices, struct str json,
                          struct foreign_usage usage)
{
    foreign_splice_count(splices, router_skim_field(json, STR("prompt_tokens")), usage.prompt);
    foreign_splice_count(splices, router_skim_field(json, STR("completion_tokens")),
                         usage.completion);
    foreign_splice_count(splices, router_skim_field(json, STR("total_tokens")),
                         usage.prompt + usage.completion);
    struct str output = router_skim_field(json, STR("completion_tokens_details"));
    foreign_splice_count(splices, router_skim_field(output, STR("reasoning_tokens")),
                         usage.thought);
    foreign_splice_count(splices, router_skim_field(json, STR("reasoning_tokens")), usage.thought);

    /* The engine counted generated tokens among these too. */
    static const char *const parts[] = {"cached_tokens", "created_cache_tokens"};
    struct str input = router_skim_field(json, STR("prompt_tokens_details"));
    uint64_t left = usage.prompt;
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        struct str value = router_skim_field(input, str_from(parts[i]));
        uint32_t count;
        if (router_skim_count(value, &count)) {
            foreign_splice_count(splices, value, MIN_OF(count, left));
            left -= MIN_OF(count, left);
        }
    }
}

/* The inside of a list, after its first elements. */
static struct str skip_elements(struct str list, size_t count)
{
    struct str rest = router_skim_inside(list, '[');
    while (count > 0 && router_skim_value(&rest).length > 0)
        count--;
    return rest;
}

void foreign_repair_list(struct foreign_splices *splices, struct str list, size_t dropped)
{
    if (dropped == 0 || !str_starts_with(list, STR("[")))
        return;
    struct str rest = skip_elements(list, dropped);
    const char *next = router_skim_value(&rest).data;
    foreign_splice(splices, (struct str){list.data + 1, (size_t)(next - list.data - 1)});
}

uint32_t foreign_logprobs_count(struct str logprobs)
{
    struct str rest = router_skim_inside(logprobs, '{');
    for (struct str key; (key = router_skim_value(&rest)).length > 0;) {
        struct str value = router_skim_value(&rest);
        if (str_is(key, "\"content\"") || str_is(key, "\"tokens\""))
            return (uint32_t)router_skim_length(value);
    }
    return 0;
}

uint32_t foreign_logprobs_width(struct str logprobs, size_t dropped)
{
    struct str rest = skip_elements(router_skim_field(logprobs, STR("tokens")), dropped);
    struct buffer storage = {0};
    size_t width = 0;
    for (struct str token; (token = router_skim_value(&rest)).length > 0;) {
        buffer_truncate(&storage, 0);
        width += utf8_count(router_skim_string(token, &storage));
    }
    buffer_free(&storage);
    return (uint32_t)width;
}

/* An engine that keeps no offsets gives -1. */
static void shift_offsets(struct foreign_splices *splices, struct str list, size_t dropped,
                          uint32_t offset)
{
    struct str rest = skip_elements(list, dropped);
    uint32_t first;
    if (!router_skim_count(router_skim_value(&rest), &first)) {
        foreign_repair_list(splices, list, dropped);
        return;
    }
    struct buffer *out = foreign_splice(splices, list);
    buffer_format(out, "[%" PRIu32, offset);
    for (uint32_t next; router_skim_count(router_skim_value(&rest), &next);)
        buffer_format(out, ",%" PRIu32, offset + next - first);
    buffer_append_byte(out, ']');
}

void foreign_repair_logprobs(struct foreign_splices *splices, struct str logprobs, size_t dropped,
                             uint32_t offset)
{
    static const char *const lists[] = {"content", "tokens", "token_logprobs", "top_logprobs"};
    for (size_t i = 0; i < COUNT_OF(lists) && dropped > 0; i++)
        foreign_repair_list(splices, router_skim_field(logprobs, str_from(lists[i])), dropped);
    shift_offsets(splices, router_skim_field(logprobs, STR("text_offset")), dropped, offset);
}

static struct str first_element(struct str object, struct str name)
{
    struct str rest = router_skim_inside(router_skim_field(object, name), '[');
    return router_skim_value(&rest);
}

void foreign_repair_token(struct foreign_answer *answer, struct foreign_track *track, size_t offset,
                          struct str name)
{
    struct str events = str_skip(buffer_str(&track->held), offset);
    struct foreign_chunk chunk;
    if (!foreign_chunk_read(&chunk, str_take(events, router_events_find_end(events, 0)), STR("")))
        return;
    bool is_chat = answer->request.route == FOREIGN_CHAT;
    struct str entry = first_element(chunk.logprobs.value, STR("content"));
    struct str token = is_chat ? router_skim_field(entry, STR("token"))
                               : first_element(chunk.logprobs.value, STR("tokens"));
    if (!str_is(token, "\"\""))
        return;
    struct foreign_splices splices = {0};
    json_write_string(foreign_splice(&splices, token), name);
    struct str bytes = router_skim_field(entry, STR("bytes"));
    if (str_is(bytes, "[]")) {
        struct buffer *list = foreign_splice(&splices, (struct str){bytes.data + 1, 0});
        for (size_t i = 0; i < name.length; i++)
            buffer_format(list, "%s%u", i > 0 ? "," : "", (unsigned char)name.data[i]);
    }
    struct buffer repaired = {0};
    foreign_splices_apply(&splices, events, &repaired);
    answer->held_bytes += repaired.length - events.length;
    buffer_truncate(&track->held, offset);
    buffer_append(&track->held, buffer_str(&repaired));
    buffer_free(&repaired);
    track->made.text_offset += is_chat ? 0 : (uint32_t)utf8_count(name);
}

static void open_event(struct buffer *out, const struct foreign_answer *answer)
{
    const char *const members[][2] = {{"id", answer->id},
                                      {"object", answer->object},
                                      {"created", answer->created},
                                      {"model", answer->model}};
    buffer_append(out, STR("data: {"));
    for (size_t i = 0; i < COUNT_OF(members); i++)
        if (members[i][1])
            buffer_format(out, "\"%s\":%s,", members[i][0], members[i][1]);
    buffer_append(out, STR("\"choices\":["));
}

static void write_usage(struct buffer *out, const struct foreign_answer *answer,
                        const struct foreign_usage *usage)
{
    buffer_format(out,
                  ",\"usage\":{\"prompt_tokens\":%" PRIu64 ",\"total_tokens\":%" PRIu64
                  ",\"completion_tokens\":%" PRIu64,
                  usage->prompt, usage->prompt + usage->completion, usage->completion);
    enum foreign_thought_count place = answer->habits.thought_counts[answer->request.route];
    if (place == FOREIGN_COUNTED_IN_DETAILS)
        buffer_format(out, ",\"completion_tokens_details\":{\"reasoning_tokens\":%" PRIu64 "}",
                      usage->thought);
    else if (place == FOREIGN_COUNTED_BESIDE_TOTALS)
        buffer_format(out, ",\"reasoning_tokens\":%" PRIu64, usage->thought);
    buffer_append_byte(out, '}');
}

/* `usage` may be NULL. An event is the last if it is the usage, or a finish that none follows. */
static void close_event(struct buffer *out, const struct foreign_answer *answer,
                        const struct foreign_usage *usage, bool is_last)
{
    buffer_append_byte(out, ']');
    if (usage)
        write_usage(out, answer, usage);
    if (is_last && answer->habits.system_fingerprint[0] != '\0')
        buffer_format(out, ",\"system_fingerprint\":%s", answer->habits.system_fingerprint);
    buffer_append(out, STR("}\n\n"));
}

static void hold_event(struct foreign_answer *answer, struct foreign_track *track, const char *name,
                       struct str text, struct str reason, struct str stop)
{
    struct buffer *out = &track->held;
    answer->held_bytes -= out->length;
    bool is_chat = answer->request.route == FOREIGN_CHAT;
    open_event(out, answer);
    buffer_format(out, "{\"index\":%" PRIu32 ",%s\"%s\":", track->choice.index,
                  is_chat ? "\"delta\":{" : "", is_chat ? name : "text");
    json_write_string(out, text);
    if (answer->reading.has_null_thought && strcmp(name, "content") == 0)
        buffer_append(out, STR(",\"reasoning_content\":null"));
    buffer_format(out, "%s,\"logprobs\":null,\"finish_reason\":%.*s", is_chat ? "}" : "",
                  STR_ARG(reason));
    if (stop.length > 0)
        buffer_format(out, ",\"stop_reason\":%.*s", STR_ARG(stop));
    if (answer->request.wants_ids)
        buffer_append(out, STR(",\"token_ids\":[]"));
    buffer_append_byte(out, '}');
    struct foreign_usage usage;
    bool has_usage = answer->request.wants_usage && answer->request.wants_running_usage &&
                     foreign_answer_count(answer, track, &usage);
    close_event(out, answer, has_usage ? &usage : NULL,
                !answer->request.wants_usage && !str_is(reason, "null"));
    answer->held_bytes += out->length;
}

void foreign_write_text(struct foreign_answer *answer, struct foreign_track *track,
                        enum foreign_channel channel, struct str text)
{
    if (text.length == 0)
        return;
    foreign_answer_add_text(answer, track, channel, text);
    hold_event(answer, track, channel == FOREIGN_THOUGHT ? answer->thought_name : "content", text,
               STR("null"), STR(""));
}

void foreign_write_finish(struct foreign_answer *answer, struct foreign_track *track,
                          struct str reason, struct str stop, struct buffer *out)
{
    hold_event(answer, track, "content", STR(""), reason, stop);
    foreign_answer_release(answer, track, out);
    track->is_finished = true;
}

bool foreign_write_end(struct foreign_answer *answer, struct buffer *out)
{
    if (answer->request.wants_usage && !answer->has_usage) {
        struct foreign_usage usage;
        if (!foreign_answer_count(answer, NULL, &usage))
            return false;
        open_event(out, answer);
        close_event(out, answer, &usage, true);
    }
    buffer_append(out, STR("data: [DONE]\n\n"));
    answer->is_over = true;
    return true;
}
