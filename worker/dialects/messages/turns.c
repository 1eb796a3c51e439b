#include "worker/dialects/messages/turns.h"

#include <stdlib.h>

#include "common/base/memory.h"
#include "worker/dialects/carried_thought.h"
#include "worker/dialects/messages/blocks.h"

/* Claude Code's first line. It differs between requests, so nothing after it would be cached. */
#define BILLING_HEADER STR("x-anthropic-billing-header:")

enum role {
    ROLE_SYSTEM,
    ROLE_USER,
    ROLE_ASSISTANT
};

static const char *const role_names[] = {"system", "user", "assistant"};

struct result {
    json_object *id;
    struct buffer text;
    size_t call;  /* which of the last turn's calls it answers, or SIZE_MAX */
    size_t order; /* in the request */
};

/* Consecutive messages of one role are one turn, which is gathered here until it ends. */
struct turns {
    struct toolset *toolset;
    json_object *messages;     /* of the turns that have ended */
    json_object *call_numbers; /* by id, of the last assistant's turn */

    enum role role;
    struct buffer text;
    struct buffer thought;
    json_object *calls; /* or NULL */
    struct result *results;
    size_t result_count;
    size_t result_capacity;
};

/* The end of a turn */

static json_object *add_message(struct turns *turns, const char *role, const struct buffer *text)
{
    json_object *message = json_object_new_object();
    fields_set_string(message, "role", str_from(role));
    fields_set_string(message, "content", buffer_str(text));
    json_object_array_add(turns->messages, message);
    return message;
}

static int compare_results(const void *left, const void *right)
{
    const struct result *a = left;
    const struct result *b = right;
    if (a->call != b->call)
        return a->call < b->call ? -1 : 1;
    return (a->order > b->order) - (a->order < b->order);
}

/* Most templates show no ids, so only their order tells the model which call each one answers. */
static void add_results(struct turns *turns)
{
    qsort(turns->results, turns->result_count, sizeof(*turns->results), compare_results);
    for (size_t i = 0; i < turns->result_count; i++) {
        struct result *result = &turns->results[i];
        json_object_object_add(add_message(turns, "tool", &result->text), "tool_call_id",
                               json_object_get(result->id));
        buffer_free(&result->text);
    }
    turns->result_count = 0;
}

static void add_answer(struct turns *turns)
{
    json_object *message = add_message(turns, "assistant", &turns->text);
    if (turns->thought.length > 0)
        fields_set_string(message, "reasoning_content", buffer_str(&turns->thought));
    if (turns->calls)
        json_object_object_add(message, "tool_calls", turns->calls);
    turns->calls = NULL;
}

static void end_turn(struct turns *turns)
{
    bool has_results = turns->result_count > 0;
    if (has_results)
        add_results(turns);
    if (turns->role == ROLE_ASSISTANT)
        add_answer(turns);
    else if (turns->text.length > 0 || (turns->role == ROLE_USER && !has_results))
        add_message(turns, role_names[turns->role], &turns->text);
    buffer_truncate(&turns->text, 0);
    buffer_truncate(&turns->thought, 0);
}

static void enter_turn(struct turns *turns, enum role role)
{
    if (role == turns->role)
        return;
    end_turn(turns);
    turns->role = role;
    if (role == ROLE_ASSISTANT) {
        json_object_put(turns->call_numbers);
        turns->call_numbers = json_object_new_object();
    }
}

/* The user's blocks */

static bool read_result_block(void *context, const struct block *block)
{
    struct turns *turns = context;
    struct buffer *text = &turns->results[turns->result_count - 1].text;
    struct str name;
    if (messages_block_has_text(block))
        return messages_block_join(text, block);
    if (!str_is(block->type, "tool_reference"))
        return messages_block_refuse(block, "text, document, search_result or tool_reference");
    if (!messages_need_string(&block->fields, "tool_name", &name))
        return false;
    messages_toolset_change(turns->toolset, name, true);
    messages_text_join(text, STR("This tool is now available: "));
    buffer_append(text, name);
    return true;
}

static bool read_result(struct turns *turns, const struct fields *block)
{
    json_object *id = NULL;
    bool is_error = false;
    struct str status = {0};
    if (!messages_need_typed(block, "tool_use_id", json_type_string, &id) ||
        !fields_bool(block, "is_error", &is_error) || !fields_string(block, "status", &status))
        return false;
    turns->results = memory_grow(turns->results, &turns->result_capacity, turns->result_count + 1,
                                 sizeof(*turns->results));
    const json_object *number = json_member(turns->call_numbers, json_object_get_string(id));
    struct result *result = &turns->results[turns->result_count++];
    *result = (struct result){
        .id = id,
        .call = number ? json_object_get_uint64(number) : SIZE_MAX,
        .order = turns->result_count,
    };
    if (is_error || str_is(status, "failed"))
        buffer_append(&result->text, STR("Error:"));
    return messages_blocks_read(block, "content", read_result_block, turns);
}

static bool read_user_block(void *context, const struct block *block)
{
    struct turns *turns = context;
    if (messages_block_has_text(block))
        return messages_block_join(&turns->text, block);
    if (str_is(block->type, "tool_result"))
        return read_result(turns, &block->fields);
    return messages_block_refuse(
        block, "text, document, search_result or tool_result in a user's message");
}

/* The assistant's blocks */

static bool read_thought(struct turns *turns, const struct fields *block)
{
    struct str text = {0};
    struct str signature = {0};
    if (!fields_string(block, "thinking", &text) || !fields_string(block, "signature", &signature))
        return false;
    struct buffer omitted = {0};
    if (text.length == 0)
        carried_thought_read(&omitted, signature);
    messages_text_join(&turns->thought, text.length > 0 ? text : buffer_str(&omitted));
    buffer_free(&omitted);
    return true;
}

static bool read_call(struct turns *turns, const struct fields *block)
{
    struct str id;
    struct str name;
    json_object *input = NULL;
    if (!messages_need_string(block, "id", &id) || !messages_need_string(block, "name", &name) ||
        !messages_need_typed(block, "input", json_type_object, &input))
        return false;
    json_object *function = json_object_new_object();
    fields_set_string(function, "name", name);
    json_object_object_add(function, "arguments", json_object_get(input));
    json_object *call = json_object_new_object();
    fields_set_string(call, "id", id);
    fields_set_string(call, "type", STR("function"));
    json_object_object_add(call, "function", function);

    if (!turns->calls)
        turns->calls = json_object_new_array_ext(1);
    json_object_object_add(turns->call_numbers, id.data,
                           json_object_new_uint64(json_count(turns->calls)));
    json_object_array_add(turns->calls, call);
    return true;
}

static bool read_assistant_block(void *context, const struct block *block)
{
    struct turns *turns = context;
    if (str_is(block->type, "text"))
        return messages_block_join(&turns->text, block);
    if (str_is(block->type, "thinking"))
        return read_thought(turns, &block->fields);
    if (str_is(block->type, "tool_use"))
        return read_call(turns, &block->fields);
    /* Only the server that made one could read it. */
    return str_is(block->type, "redacted_thinking") ||
           messages_block_refuse(
               block, "text, thinking, redacted_thinking or tool_use in an assistant's message");
}

/* System messages */

struct system {
    struct toolset *toolset;
    struct buffer text;
};

static bool read_tool_change(struct toolset *toolset, const struct block *block)
{
    const json_object *tool = json_member(block->fields.object, "tool");
    struct str name = json_to_str(json_member(tool, "name"));
    if (!name.data || !str_is(json_to_str(json_member(tool, "type")), "tool_reference"))
        return fields_refuse(&block->fields, "tool",
                             "must be {\"type\": \"tool_reference\", \"name\": a string}; define "
                             "the tool in `tools`, with `defer_loading`");
    messages_toolset_change(toolset, name, str_is(block->type, "tool_addition"));
    return true;
}

static bool read_system_block(void *context, const struct block *block)
{
    struct system *system = context;
    struct str text;
    if (str_is(block->type, "tool_addition") || str_is(block->type, "tool_removal"))
        return read_tool_change(system->toolset, block);
    if (!str_is(block->type, "text"))
        return messages_block_refuse(block, "text in a system message");
    if (!messages_need_string(&block->fields, "text", &text))
        return false;
    if (str_starts_with(text, BILLING_HEADER))
        str_split(&text, '\n');
    messages_text_join(&system->text, text);
    return true;
}

/*
 * For a template that has no place for a later system message. Moving it to the start would change
 * the prompt's prefix, and Claude Code adds one every few turns. A user's turn of its own after a
 * result would too, since templates drop the thoughts that came before the user last spoke.
 */
static void add_reminder(struct turns *turns, struct str text)
{
    enter_turn(turns, ROLE_USER);
    struct buffer *host = turns->text.length == 0 && turns->result_count > 0
                              ? &turns->results[turns->result_count - 1].text
                              : &turns->text;
    messages_text_join(host, STR("<system-reminder>"));
    messages_text_join(host, text);
    messages_text_join(host, STR("</system-reminder>"));
}

static bool read_system(struct turns *turns, const struct chat_style *style,
                        const struct fields *parent, const char *name, bool is_shown)
{
    struct system system = {.toolset = turns->toolset};
    bool ok = messages_blocks_read(parent, name, read_system_block, &system);
    bool has_place =
        turns->role == ROLE_SYSTEM || (!style->drops_later_system && !style->refuses_later_system);
    if (is_shown && system.text.length > 0 && has_place) {
        enter_turn(turns, ROLE_SYSTEM);
        messages_text_join(&turns->text, buffer_str(&system.text));
    } else if (is_shown && system.text.length > 0) {
        add_reminder(turns, buffer_str(&system.text));
    }
    buffer_free(&system.text);
    return ok;
}

/* Messages */

static struct str role_of(const json_object *message)
{
    return json_to_str(json_member(message, "role"));
}

static bool read_message(struct turns *turns, const struct chat_style *style,
                         const struct fields *message, bool user_follows)
{
    struct str role = role_of(message->object);
    struct str clear_at = {0};
    if (str_is(role, "system"))
        return fields_string(message, "clear_at", &clear_at) &&
               read_system(turns, style, message, "content",
                           !user_follows || !str_is(clear_at, "next_user_message"));
    bool is_user = str_is(role, "user");
    if (!is_user && !str_is(role, "assistant"))
        return fields_refuse(message, "role", "must be user, assistant or system");
    if (!json_member(message->object, "content"))
        return fields_refuse(message, "content", "is required");
    enter_turn(turns, is_user ? ROLE_USER : ROLE_ASSISTANT);
    return messages_blocks_read(message, "content",
                                is_user ? read_user_block : read_assistant_block, turns);
}

static bool read_messages(struct turns *turns, const struct chat_style *style,
                          const struct fields *body)
{
    json_object *messages = NULL;
    if (!messages_need_typed(body, "messages", json_type_array, &messages))
        return false;
    if (json_count(messages) == 0)
        return fields_refuse(body, "messages", "must hold at least one message");
    size_t last_user = json_count(messages) - 1;
    while (last_user > 0 &&
           !str_is(role_of(json_object_array_get_idx(messages, last_user)), "user"))
        last_user--;
    for (size_t i = 0; i < json_count(messages); i++) {
        struct block message;
        if (!messages_block_open(&message, body, "messages", i) ||
            !read_message(turns, style, &message.fields, i < last_user))
            return false;
    }
    return true;
}

bool messages_turns_read(json_object *conversation, struct toolset *toolset,
                         const struct chat_style *style, const struct fields *body)
{
    struct turns turns = {.toolset = toolset, .messages = json_object_new_array()};
    json_object_object_add(conversation, "messages", turns.messages);
    bool ok =
        read_system(&turns, style, body, "system", true) && read_messages(&turns, style, body);

    /* A last answer with calls is complete, and one with no text has not begun. */
    bool is_answer = turns.role == ROLE_ASSISTANT && !turns.calls;
    if (is_answer && turns.text.length > 0)
        json_object_object_add(conversation, "continue_final_message",
                               json_object_new_boolean(true));
    if (!is_answer || turns.text.length > 0)
        end_turn(&turns);

    json_object_put(turns.call_numbers);
    buffer_free(&turns.text);
    buffer_free(&turns.thought);
    free(turns.results);
    return ok;
}
