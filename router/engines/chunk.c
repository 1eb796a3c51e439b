#include "router/engines/chunk.h"

#include <assert.h>
#include <inttypes.h>

#include "router/request/skim.h"

/* Engines write names without escapes. */
#define IS(key, name) str_equal(key, STR("\"" name "\""))

static bool is_filler(char byte)
{
    return (unsigned char)byte <= ' ' || byte == ',' || byte == ':';
}

/* Passes the next bracket, if it is this one. */
static bool pass(struct str *rest, char bracket)
{
    size_t at = 0;
    while (at < rest->length && is_filler(rest->data[at]))
        at++;
    if (at == rest->length || rest->data[at] != bracket)
        return false;
    *rest = str_skip(*rest, at + 1);
    return true;
}

static struct str span(const char *from, const char *to)
{
    return (struct str){from, (size_t)(to - from)};
}

/* `start` is where the previous member ended. */
static struct foreign_member take_member(struct str *rest, const char *start)
{
    struct str value = router_skim_value(rest);
    return (struct foreign_member){span(start, rest->data),
                                   str_equal(value, STR("null")) ? STR("") : value};
}

/* Not null, "", [] or {}. */
static bool has_substance(struct foreign_member member)
{
    return member.value.length > 2;
}

static bool read_delta(struct foreign_chunk *chunk, struct str *rest)
{
    for (;;) {
        const char *start = rest->data;
        struct str key = router_skim_value(rest);
        if (key.length == 0)
            return pass(rest, '}');
        struct foreign_member member = take_member(rest, start);
        if (IS(key, "content"))
            chunk->texts[FOREIGN_CONTENT] = member;
        else if (IS(key, "role"))
            chunk->role = member;
        else if (IS(key, "tool_calls") || IS(key, "function_call"))
            chunk->has_calls |= has_substance(member);
        else if (!IS(key, "reasoning") && !IS(key, "reasoning_content"))
            chunk->has_other_output |= has_substance(member);
        else if (has_substance(chunk->texts[FOREIGN_THOUGHT]))
            chunk->thought_copy = member;
        else
            chunk->texts[FOREIGN_THOUGHT] = member;
    }
}

static bool read_choice(struct foreign_chunk *chunk, struct str *rest)
{
    chunk->has_choice = true;
    for (;;) {
        const char *start = rest->data;
        struct str key = router_skim_value(rest);
        if (key.length == 0)
            return pass(rest, '}');
        if (IS(key, "delta") && pass(rest, '{')) {
            const char *bracket = rest->data - 1;
            if (!read_delta(chunk, rest))
                return false;
            chunk->delta =
                (struct foreign_member){span(start, rest->data), span(bracket, rest->data)};
            continue;
        }
        struct foreign_member member = take_member(rest, start);
        if (IS(key, "index"))
            chunk->index = member;
        else if (IS(key, "text"))
            chunk->texts[FOREIGN_CONTENT] = member;
        else if (IS(key, "logprobs"))
            chunk->logprobs = member;
        else if (IS(key, "finish_reason"))
            chunk->finish = member;
        else if (IS(key, "token_ids"))
            chunk->token_ids = member;
        else if (IS(key, "prompt_token_ids"))
            chunk->choice_prompt_ids = member;
    }
}

static bool read_choices(struct foreign_chunk *chunk, struct str *rest)
{
    chunk->lead = span(chunk->event.data, rest->data);
    return (!pass(rest, '{') || read_choice(chunk, rest)) && pass(rest, ']');
}

static void note_member(struct foreign_chunk *chunk, struct str key, struct foreign_member member)
{
    if (IS(key, "id"))
        chunk->id = member;
    else if (IS(key, "object"))
        chunk->object = member;
    else if (IS(key, "created"))
        chunk->created = member;
    else if (IS(key, "model"))
        chunk->model = member;
    else if (IS(key, "usage"))
        chunk->usage = member;
    else if (IS(key, "timings"))
        chunk->timings = member;
    else if (IS(key, "prompt_progress"))
        chunk->has_progress = true;
    else if (IS(key, "prompt_token_ids"))
        chunk->prompt_ids = member;
    else if (IS(key, "prompt_text"))
        chunk->prompt_text = member;
    else if (IS(key, "error"))
        chunk->has_error = true;
}

bool foreign_chunk_read(struct foreign_chunk *chunk, struct str event, struct str known_lead)
{
    *chunk = (struct foreign_chunk){.event = event};
    struct str rest = str_trim(event);
    if (known_lead.length > 0 && rest.data == event.data && str_starts_with(rest, known_lead)) {
        rest = str_skip(rest, known_lead.length);
        if (!read_choices(chunk, &rest))
            return false;
    } else {
        if (!str_starts_with(event, STR("data:")))
            return false;
        rest = str_skip(rest, strlen("data:"));
        if (!pass(&rest, '{'))
            return false;
    }
    if (memchr(rest.data, '\n', rest.length))
        return false;
    for (;;) {
        const char *start = rest.data;
        struct str key = router_skim_value(&rest);
        if (key.length == 0)
            return pass(&rest, '}') && rest.length == 0 &&
                   (chunk->lead.length > 0 || chunk->usage.value.length > 0);
        if (!IS(key, "choices") || chunk->lead.length > 0 || !pass(&rest, '['))
            note_member(chunk, key, take_member(&rest, start));
        else if (!read_choices(chunk, &rest))
            return false;
    }
}

static void close_last(struct foreign_splices *splices)
{
    if (splices->count > 0)
        splices->list[splices->count - 1].to = splices->texts.length;
}

struct buffer *foreign_splice(struct foreign_splices *splices, struct str part)
{
    assert(splices->count < FOREIGN_MAX_SPLICES);
    if (splices->count == 0)
        splices->texts = (struct buffer){0};
    close_last(splices);
    splices->list[splices->count++] = (struct foreign_splice){part, splices->texts.length, 0};
    return &splices->texts;
}

void foreign_splice_out(struct foreign_splices *splices, struct foreign_member member)
{
    if (member.whole.length > 0)
        foreign_splice(splices, member.whole);
}

void foreign_splice_count(struct foreign_splices *splices, struct str value, uint64_t count)
{
    if (value.length > 0)
        buffer_format(foreign_splice(splices, value), "%" PRIu64, count);
}

/* Where an object's first member has gone, the next one's comma must go too. */
static void append_kept(struct buffer *out, struct str kept)
{
    if (out->length > 0 && out->data[out->length - 1] == '{' &&
        str_starts_with(str_trim(kept), STR(",")))
        str_split(&kept, ',');
    buffer_append(out, kept);
}

void foreign_splices_apply(struct foreign_splices *splices, struct str event, struct buffer *out)
{
    close_last(splices);
    struct foreign_splice *list = splices->list;
    for (size_t i = 1; i < splices->count; i++) {
        struct foreign_splice moved = list[i];
        size_t at = i;
        for (; at > 0 && list[at - 1].part.data > moved.part.data; at--)
            list[at] = list[at - 1];
        list[at] = moved;
    }
    const char *done = event.data;
    for (size_t i = 0; i < splices->count; i++) {
        assert(list[i].part.data >= done);
        append_kept(out, span(done, list[i].part.data));
        if (list[i].to > list[i].from)
            buffer_append(
                out, span(splices->texts.data + list[i].from, splices->texts.data + list[i].to));
        done = list[i].part.data + list[i].part.length;
    }
    append_kept(out, span(done, event.data + event.length));
    foreign_splices_drop(splices);
}

void foreign_splices_drop(struct foreign_splices *splices)
{
    if (splices->count > 0 && splices->texts.data)
        buffer_free(&splices->texts);
    splices->count = 0;
}
