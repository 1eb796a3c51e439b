#include "worker/generation/conversation/fit_turns.h"

#include <stdlib.h>
#include <xxhash.h>

#include "common/base/memory.h"
#include "worker/generation/conversation/fit_system.h"
#include "worker/generation/fields.h"

static const char *const thought_keys[] = {"reasoning_content", "thinking", "reasoning"};

/* A turn's calls, and the results that come straight after it. */
struct exchange {
    json_object *calls;
    size_t call_count;
    json_object **answers; /* for each call, its result or NULL */
    json_object **strays;  /* results that answer none of them */
    size_t stray_count;
};

static json_object *at(const json_object *array, size_t index)
{
    return index < json_count(array) ? json_object_array_get_idx(array, index) : NULL;
}

static struct str text_of(const json_object *object, const char *key)
{
    return json_to_str(json_member(object, key));
}

static bool has_role(const json_object *message, const char *role)
{
    return str_is(text_of(message, "role"), role);
}

static json_object *new_turn(const char *role, const char *content)
{
    json_object *turn = json_object_new_object();
    fields_set_string(turn, "role", str_from(role));
    fields_set_string(turn, "content", str_from(content));
    return turn;
}

bool fit_turns_has_calls(const json_object *messages)
{
    for (size_t i = 0; i < json_count(messages); i++) {
        if (json_member(at(messages, i), "tool_calls"))
            return true;
    }
    return false;
}

static bool has_text(const json_object *message)
{
    return str_trim(text_of(message, "content")).length > 0;
}

bool fit_turns_has_text_beside_calls(const json_object *messages)
{
    for (size_t i = 0; i < json_count(messages); i++) {
        if (json_member(at(messages, i), "tool_calls") && has_text(at(messages, i)))
            return true;
    }
    return false;
}

bool fit_turns_has_system(const json_object *messages)
{
    return fit_system_is_one(at(messages, 0));
}

/* Exchanges */

/* One that has calls of its own starts the next exchange, so no message is in two. */
static bool is_result(const json_object *message)
{
    return has_role(message, "tool") && !json_member(message, "tool_calls");
}

/* Pairs results with calls by id, and those that are left over in order. */
static struct exchange find_exchange(const json_object *messages, size_t index)
{
    struct exchange exchange = {.calls = json_member(at(messages, index), "tool_calls")};
    size_t count = exchange.call_count = json_count(exchange.calls);
    size_t result_count = 0;
    while (is_result(at(messages, index + 1 + result_count)))
        result_count++;
    exchange.answers = memory_alloc(count + result_count, sizeof(*exchange.answers));
    exchange.strays = exchange.answers + count;

    json_object *places = json_object_new_object();
    for (size_t i = count; i-- > 0;) {
        struct str id = text_of(at(exchange.calls, i), "id");
        if (id.length > 0)
            json_object_object_add(places, id.data, json_object_new_uint64(i));
    }
    for (size_t i = 0; i < result_count; i++) {
        json_object *result = at(messages, index + 1 + i);
        struct str id = text_of(result, "tool_call_id");
        const json_object *place = id.data ? json_member(places, id.data) : NULL;
        if (place && !exchange.answers[json_object_get_uint64(place)])
            exchange.answers[json_object_get_uint64(place)] = result;
        else
            exchange.strays[exchange.stray_count++] = result;
    }
    json_object_put(places);
    for (size_t i = 0; i < count && exchange.stray_count > 0; i++) {
        if (!exchange.answers[i]) {
            exchange.answers[i] = *exchange.strays++;
            exchange.stray_count--;
        }
    }
    return exchange;
}

bool fit_turns_name_results(const json_object *messages)
{
    bool changed = false;
    for (size_t turn = 0; turn < json_count(messages); turn++) {
        if (!json_member(at(messages, turn), "tool_calls"))
            continue;
        struct exchange exchange = find_exchange(messages, turn);
        for (size_t i = 0; i < exchange.call_count; i++) {
            if (!exchange.answers[i] || json_member(exchange.answers[i], "name"))
                continue;
            const json_object *function = json_member(at(exchange.calls, i), "function");
            fields_set_string(exchange.answers[i], "name", text_of(function, "name"));
            changed = true;
        }
        free(exchange.answers);
    }
    return changed;
}

/* Ids */

/* It depends on `seed` alone, so a conversation keeps its cached prefix as it grows. */
static void set_id(json_object *object, const char *key, uint64_t seed)
{
    static const char digits[] = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
    char id[CHAT_STYLE_ID_LENGTH];
    for (size_t i = 0; i < sizeof(id); i++, seed /= sizeof(digits) - 1)
        id[i] = digits[seed % (sizeof(digits) - 1)];
    fields_set_string(object, key, (struct str){id, sizeof(id)});
}

static bool is_alphanumeric(struct str text)
{
    for (size_t i = 0; i < text.length; i++) {
        char letter = (char)(text.data[i] | ' ');
        if (!(letter >= 'a' && letter <= 'z') && !(text.data[i] >= '0' && text.data[i] <= '9'))
            return false;
    }
    return true;
}

static void fit_id(const struct chat_style *style, json_object *object, const char *key)
{
    struct str id = text_of(object, key);
    bool is_refused = id.length > CHAT_STYLE_ID_LENGTH ? style->refuses_long_ids
                      : id.length < CHAT_STYLE_ID_LENGTH
                          ? style->refuses_short_ids
                          : style->refuses_long_ids && !is_alphanumeric(id);
    if (is_refused)
        set_id(object, key, XXH3_64bits(id.data, id.length));
}

/* Some servers give their calls no ids. */
static void supply_ids(const struct exchange *exchange, size_t turn)
{
    for (size_t i = 0; i < exchange->call_count; i++) {
        json_object *call = at(exchange->calls, i);
        if (text_of(call, "id").length == 0)
            set_id(call, "id", XXH3_64bits_withSeed(&i, sizeof(i), turn));
        if (exchange->answers[i] && text_of(exchange->answers[i], "tool_call_id").length == 0)
            fields_set_string(exchange->answers[i], "tool_call_id", text_of(call, "id"));
    }
}

/* Turns */

static void fit_call(const struct chat_style *style, json_object *call)
{
    fit_id(style, call, "id");
    if (!json_member(call, "type"))
        fields_set_string(call, "type", STR("function"));
    json_object *function = json_member(call, "function");
    const json_object *arguments = json_member(function, "arguments");
    if (!style->takes_broken_arguments && !style->arguments_as_text &&
        !json_object_is_type(arguments, json_type_object))
        json_object_object_add(function, "arguments", json_object_new_object());
}

/* gpt-oss's template refuses an answer that spells a header, though it would only be text. */
static void break_up_headers(json_object *message, const char *key)
{
    struct buffer text = {0};
    struct str rest = text_of(message, key);
    for (size_t place; (place = str_find(rest, STR(HARMONY_CHANNEL))) != STR_NOT_FOUND;) {
        buffer_append(&text, str_take(rest, place + strlen(HARMONY_CHANNEL)));
        rest = str_skip(rest, place + strlen(HARMONY_CHANNEL));
        if (str_starts_with(rest, STR("analysis" HARMONY_MESSAGE)) ||
            str_starts_with(rest, STR("final" HARMONY_MESSAGE)))
            buffer_append_byte(&text, ' ');
    }
    if (text.length > 0) {
        buffer_append(&text, rest);
        fields_set_string(message, key, buffer_str(&text));
    }
    buffer_free(&text);
}

static void add_turn(const struct chat_style *style, json_object *turns, json_object *message)
{
    if (style->thought == REPLY_HARMONY_THOUGHT && has_role(message, "assistant")) {
        break_up_headers(message, "content");
        for (size_t i = 0; i < COUNT_OF(thought_keys); i++)
            break_up_headers(message, thought_keys[i]);
    }
    const json_object *last = at(turns, json_count(turns) - 1);
    bool is_unanswered = has_role(last, "tool") || json_member(last, "tool_call_id") ||
                         json_member(last, "tool_calls");
    if (style->needs_answer_after_calls && is_unanswered && has_role(message, "user"))
        json_object_array_add(turns, new_turn("assistant", style->empty_answer));
    if (has_role(message, "tool"))
        fit_id(style, message, "tool_call_id");
    const json_object *calls = json_member(message, "tool_calls");
    for (size_t i = 0; i < json_count(calls); i++)
        fit_call(style, at(calls, i));
    json_object_array_add(turns, json_object_get(message));
}

/* Each call gets a turn of its own, followed by its result. Returns the number of results. */
static size_t add_split(const struct chat_style *style, json_object *turns, json_object *message,
                        const struct exchange *exchange)
{
    size_t result_count = exchange->stray_count;
    json_object *calls = json_object_get(exchange->calls);
    for (size_t i = 0; i < exchange->call_count; i++) {
        json_object *turn = i == 0 ? json_object_get(message) : new_turn("assistant", "");
        json_object *only = json_object_new_array_ext(1);
        json_object_array_add(only, json_object_get(at(calls, i)));
        json_object_object_add(turn, "tool_calls", only);
        add_turn(style, turns, turn);
        json_object_put(turn);
        if (exchange->answers[i]) {
            add_turn(style, turns, exchange->answers[i]);
            result_count++;
        }
    }
    for (size_t i = 0; i < exchange->stray_count; i++)
        add_turn(style, turns, exchange->strays[i]);
    json_object_put(calls);
    return result_count;
}

/* Adds the message without its calls, and returns a new turn that has them. */
static json_object *add_text_alone(const struct chat_style *style, json_object *turns,
                                   json_object *message)
{
    json_object *turn = new_turn("assistant", "");
    json_object_object_add(turn, "tool_calls", json_object_get(json_member(message, "tool_calls")));
    json_object_object_del(message, "tool_calls");
    add_turn(style, turns, message);
    return turn;
}

static struct str thought_of(const json_object *message)
{
    for (size_t i = 0; i < COUNT_OF(thought_keys); i++) {
        if (json_member(message, thought_keys[i]))
            return text_of(message, thought_keys[i]);
    }
    return STR("");
}

static void move_text_to_thought(json_object *message)
{
    struct buffer thought = {0};
    buffer_append(&thought, thought_of(message));
    buffer_append(&thought, thought.length > 0 ? STR("\n\n") : STR(""));
    buffer_append(&thought, text_of(message, "content"));
    json_object_object_del(message, "reasoning");
    json_object_object_del(message, "thinking");
    fields_set_string(message, "reasoning_content", buffer_str(&thought));
    fields_set_string(message, "content", STR(""));
    buffer_free(&thought);
}

/* Templates drop the thoughts of the turns that are over, so those keep their text if they can. */
static void fit_text_beside_calls(const struct chat_style *style, const json_object *messages)
{
    bool is_over = false;
    for (size_t i = json_count(messages); i-- > 0;) {
        json_object *message = at(messages, i);
        is_over |= has_role(message, "user");
        if (!json_member(message, "tool_calls") || text_of(message, "content").length == 0)
            continue;
        if ((style->refuses_text_and_thought && thought_of(message).length > 0) ||
            (style->shows_text_after_results && !is_over))
            move_text_to_thought(message);
    }
}

/* Returns the number of messages after this one that it has added too. */
static size_t add_calls(const struct chat_style *style, json_object *turns,
                        const json_object *messages, size_t index)
{
    struct exchange exchange = find_exchange(messages, index);
    size_t result_count = 0;
    supply_ids(&exchange, index);
    json_object *message = at(messages, index);
    json_object *turn = !style->takes_text_beside_calls && has_text(message)
                            ? add_text_alone(style, turns, message)
                            : json_object_get(message);
    if (!style->takes_text_beside_calls)
        fields_set_string(turn, "content", STR(""));
    if (exchange.call_count > 1 && !style->takes_several_calls)
        result_count = add_split(style, turns, turn, &exchange);
    else
        add_turn(style, turns, turn);
    json_object_put(turn);
    free(exchange.answers);
    return result_count;
}

json_object *fit_turns(const struct chat_style *style, const struct chat_template_input *input)
{
    const json_object *messages = input->messages;
    json_object *turns = json_object_new_array();
    fit_text_beside_calls(style, messages);
    if (style->system_for_tools && json_count(input->tools) > 0) {
        if (!fit_turns_has_system(messages))
            json_object_array_add(turns, new_turn("system", style->system_for_tools));
        else if (text_of(at(messages, 0), "content").length == 0)
            fields_set_string(at(messages, 0), "content", str_from(style->system_for_tools));
    }
    for (size_t i = 0; i < json_count(messages); i++) {
        json_object *message = at(messages, i);
        if (json_member(message, "tool_calls")) {
            i += add_calls(style, turns, messages, i);
            continue;
        }
        bool is_continued = input->continue_final_message && i + 1 == json_count(messages);
        if (has_role(message, "assistant") && text_of(message, "content").length == 0 &&
            !is_continued)
            fields_set_string(message, "content", str_from(style->empty_answer));
        add_turn(style, turns, message);
    }
    return turns;
}
