#include "router/engines/typed_event.h"

#include <inttypes.h>
#include <xxhash.h>

#include "common/base/json.h"
#include "router/request/skim.h"

/* Engines write names without escapes. */
#define IS(key, name) str_equal(key, STR("\"" name "\""))

struct meaning {
    const char *type;
    enum foreign_typed_kind kind;
};

/* The commonest come first. */
static const struct meaning events[] = {
    {"content_block_delta", FOREIGN_TYPED_TEXT},
    {"response.output_text.delta", FOREIGN_TYPED_TEXT},
    {"response.reasoning_text.delta", FOREIGN_TYPED_TEXT},
    {"response.reasoning_summary_text.delta", FOREIGN_TYPED_TEXT},
    {"response.function_call_arguments.delta", FOREIGN_TYPED_CALL},
    {"response.function_call_arguments.done", FOREIGN_TYPED_CALL},
    {"response.custom_tool_call_input.delta", FOREIGN_TYPED_CALL},
    {"response.custom_tool_call_input.done", FOREIGN_TYPED_CALL},
    {"response.created", FOREIGN_TYPED_OPENING},
    {"response.in_progress", FOREIGN_TYPED_OPENING},
    {"response.output_item.added", FOREIGN_TYPED_FRAME},
    {"response.output_item.done", FOREIGN_TYPED_FRAME},
    {"response.content_part.added", FOREIGN_TYPED_FRAME},
    {"response.content_part.done", FOREIGN_TYPED_FRAME},
    {"response.reasoning_part.added", FOREIGN_TYPED_FRAME},
    {"response.reasoning_part.done", FOREIGN_TYPED_FRAME},
    {"response.reasoning_summary_part.added", FOREIGN_TYPED_FRAME},
    {"response.reasoning_summary_part.done", FOREIGN_TYPED_FRAME},
    {"response.output_text.done", FOREIGN_TYPED_FRAME},
    {"response.reasoning_text.done", FOREIGN_TYPED_FRAME},
    {"response.reasoning_summary_text.done", FOREIGN_TYPED_FRAME},
    {"response.completed", FOREIGN_TYPED_END},
    {"response.incomplete", FOREIGN_TYPED_END},
    {"message_start", FOREIGN_TYPED_OPENING},
    {"content_block_start", FOREIGN_TYPED_FRAME},
    {"content_block_stop", FOREIGN_TYPED_FRAME},
    {"message_delta", FOREIGN_TYPED_FINISH},
    {"message_stop", FOREIGN_TYPED_END},
    {"ping", FOREIGN_TYPED_IDLE},
    {NULL, FOREIGN_TYPED_OTHER},
};

/* An event that has an item, a block or a block's delta is what that says. */
static const struct meaning subjects[] = {
    {"text_delta", FOREIGN_TYPED_TEXT},
    {"thinking_delta", FOREIGN_TYPED_TEXT},
    {"input_json_delta", FOREIGN_TYPED_CALL},
    {"signature_delta", FOREIGN_TYPED_FRAME},
    {"text", FOREIGN_TYPED_FRAME},
    {"thinking", FOREIGN_TYPED_FRAME},
    {"tool_use", FOREIGN_TYPED_CALL},
    {"message", FOREIGN_TYPED_FRAME},
    {"reasoning", FOREIGN_TYPED_FRAME},
    {"function_call", FOREIGN_TYPED_CALL},
    {"custom_tool_call", FOREIGN_TYPED_CALL},
    {NULL, FOREIGN_TYPED_OTHER},
};

static enum foreign_typed_kind look_up(const struct meaning *meaning, struct str type)
{
    while (meaning->type && !router_skim_is(type, str_from(meaning->type)))
        meaning++;
    return meaning->kind;
}

/* Returns how many lines of data there are. */
static size_t find_data(struct str event, struct str *data)
{
    size_t count = 0;
    while (event.length > 0) {
        struct str value = str_split(&event, '\n');
        if (str_is(str_split(&value, ':'), "data")) {
            *data = str_trim(value);
            count++;
        }
    }
    return count;
}

struct members {
    struct str type, subject, delta, part, text;
};

static uint64_t fold(uint64_t hash, struct str value)
{
    return XXH3_64bits_withSeed(value.data, value.length, hash);
}

static uint64_t fold_string(uint64_t hash, struct str value)
{
    struct buffer storage = {0};
    hash = fold(hash, router_skim_string(value, &storage));
    buffer_free(&storage);
    return hash;
}

/* Returns whether the object is whole. */
static bool find_members(struct foreign_typed_event *event, struct members *found)
{
    struct str rest = router_skim_inside(event->data, '{');
    for (struct str key; (key = router_skim_value(&rest)).length > 0;) {
        struct str value = router_skim_value(&rest);
        if (str_is(value, "null"))
            continue;
        if (IS(key, "type"))
            found->type = value;
        else if (IS(key, "delta"))
            found->delta = value;
        else if (IS(key, "sequence_number"))
            event->number = value;
        else if (IS(key, "item_id"))
            event->item_id = value;
        else if (IS(key, "logprobs"))
            event->logprobs = value;
        else if (str_ends_with(key, STR("index\"")))
            event->shape += fold(fold(0, key), value);
        else if (IS(key, "item") || IS(key, "content_block"))
            found->subject = value;
        else if (IS(key, "part"))
            found->part = value;
        else if (IS(key, "text"))
            found->text = value;
        else if (IS(key, "response"))
            event->response = value;
    }
    return str_is(str_trim(rest), "}");
}

static struct str text_of(struct str object)
{
    struct str text = router_skim_field(object, STR("text"));
    return text.length > 0 ? text : router_skim_field(object, STR("thinking"));
}

static void read_subject(struct foreign_typed_event *event, const struct members *members)
{
    bool has_delta = str_starts_with(members->delta, STR("{"));
    struct str subject = has_delta ? members->delta : members->subject;
    struct str type = router_skim_field(subject, STR("type"));
    if (subject.length > 0)
        event->kind = look_up(subjects, type);
    event->shape = fold(fold(event->shape, members->type), type);
    if (event->kind == FOREIGN_TYPED_TEXT) {
        event->text = has_delta ? text_of(subject) : members->delta;
        if (!str_starts_with(event->text, STR("\"")))
            event->kind = FOREIGN_TYPED_OTHER;
    } else if (event->kind == FOREIGN_TYPED_FRAME) {
        /* SGLang says in a message's `phase` whether a call will follow it. */
        const struct str texts[] = {members->text, text_of(members->part), text_of(subject),
                                    router_skim_field(subject, STR("phase"))};
        for (size_t i = 0; i < COUNT_OF(texts); i++)
            event->shape = fold_string(event->shape, texts[i]);
        event->adds_item = IS(members->type, "response.output_item.added");
        if (subject.length > 0)
            event->item_id = router_skim_field(subject, STR("id"));
    }
}

struct foreign_typed_event foreign_typed_event_read(struct str whole)
{
    struct foreign_typed_event event = {.whole = whole};
    struct members members = {0};
    size_t count = find_data(whole, &event.data);
    if (count == 0)
        event.kind = FOREIGN_TYPED_IDLE;
    else if (count > 1 || !find_members(&event, &members) || members.type.length == 0)
        event.kind = FOREIGN_TYPED_UNREADABLE;
    else
        event.kind = look_up(events, members.type);
    if (event.kind == FOREIGN_TYPED_TEXT || event.kind == FOREIGN_TYPED_FRAME)
        read_subject(&event, &members);
    else if (event.kind == FOREIGN_TYPED_FINISH)
        event.has_stop_reason = router_skim_field(members.delta, STR("stop_reason")).length > 0;
    return event;
}

struct str foreign_names_find(const struct foreign_names *names, struct str id)
{
    for (size_t i = names->item_count; i-- > 0;)
        if (names->items[i].present && str_is(id, names->items[i].present))
            return str_from(names->items[i].known);
    return id;
}

/* Copies an event from start to end, with some values replaced. */
struct copy {
    struct buffer *out;
    const char *done;
    const struct foreign_names *names;
};

/* Returns the buffer to which the replacement is to be appended. */
static struct buffer *replace(struct copy *copy, struct str value)
{
    buffer_append(copy->out, (struct str){copy->done, (size_t)(value.data - copy->done)});
    copy->done = value.data + value.length;
    return copy->out;
}

static void copy_name(struct copy *copy, struct str value, const char *name)
{
    if (name)
        buffer_append(replace(copy, value), str_from(name));
}

static void copy_item_id(struct copy *copy, struct str id)
{
    buffer_append(replace(copy, id), foreign_names_find(copy->names, id));
}

static void copy_item(struct copy *copy, struct str item)
{
    struct str id = router_skim_field(item, STR("id"));
    if (id.length > 0)
        copy_item_id(copy, id);
}

static void copy_response(struct copy *copy, struct str response)
{
    struct str rest = router_skim_inside(response, '{');
    for (struct str key; (key = router_skim_value(&rest)).length > 0;) {
        struct str value = router_skim_value(&rest);
        struct str items = IS(key, "output") ? router_skim_inside(value, '[') : STR("");
        if (IS(key, "id"))
            copy_name(copy, value, copy->names->response_id);
        else if (IS(key, "created_at"))
            copy_name(copy, value, copy->names->created_at);
        for (struct str item; (item = router_skim_value(&items)).length > 0;)
            copy_item(copy, item);
    }
}

static void copy_logprobs(struct copy *copy, struct str list, size_t dropped)
{
    struct str entries = router_skim_inside(list, '[');
    if (entries.length == 0)
        return;
    struct str rest = entries;
    while (dropped > 0 && router_skim_value(&rest).length > 0)
        dropped--;
    struct str next = router_skim_value(&rest);
    replace(copy, str_take(entries, (size_t)(next.data - entries.data)));
}

void foreign_typed_event_write(struct buffer *out, const struct foreign_typed_event *event,
                               const struct foreign_typed_changes *changes)
{
    struct copy copy = {out, event->whole.data, changes->names};
    struct str rest = router_skim_inside(event->data, '{');
    for (struct str key; (key = router_skim_value(&rest)).length > 0;) {
        struct str value = router_skim_value(&rest);
        bool has_text = changes->text.length > 0 && event->text.data >= value.data &&
                        event->text.data < rest.data;
        if (has_text)
            json_write_string(replace(&copy, event->text), changes->text);
        else if (IS(key, "sequence_number"))
            buffer_format(replace(&copy, value), "%" PRIu32, changes->number);
        else if (IS(key, "item_id"))
            copy_item_id(&copy, value);
        else if (IS(key, "item"))
            copy_item(&copy, value);
        else if (IS(key, "response_id"))
            copy_name(&copy, value, changes->names->response_id);
        else if (IS(key, "response"))
            copy_response(&copy, value);
        else if (IS(key, "logprobs") && changes->dropped_logprobs > 0)
            copy_logprobs(&copy, value, changes->dropped_logprobs);
    }
    replace(&copy, str_skip(event->whole, event->whole.length));
}
