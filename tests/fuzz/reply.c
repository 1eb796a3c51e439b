/*
 * A model's reply, in every format. Whole or a character at a time, it must give the same
 * results, which only ever grow; nothing but markup may be lost; and a call that stands must have
 * JSON as its arguments. Its events must add up to those results, in the order of event.h.
 */
#include "worker/text/reply.h"
#include "common/base/json.h"
#include "common/base/utf8.h"
#include "tests/fuzz/support/fuzz.h"
#include "worker/generation/pieces.h"

/* Short enough that json_parse() takes any nesting in it. */
#define MAX_CHECKED_ARGUMENTS (2 * JSON_MAX_DEPTH)

static const struct str names[] = {{"f", 1}, {"weather", 7}};
static struct parameter_types types[COUNT_OF(names)];

/* Harmony's tokens are spelled in the input. A text is pushed in pieces of up to `most` characters.
 */
static size_t push_some(struct reply *reply, struct str text, size_t most)
{
    size_t length = 0;
    for (; length < text.length && most > 0; most--) {
        struct str rest = str_skip(text, length);
        size_t end = str_starts_with(rest, STR("<|")) ? str_find(str_take(rest, 16), STR("|>"))
                                                      : STR_NOT_FOUND;
        if (end != STR_NOT_FOUND &&
            reply_syntax_has_token(reply->syntax, str_take(rest, end + 2))) {
            if (length > 0)
                break;
            reply_push_token(reply, str_take(rest, end + 2));
            return end + 2;
        }
        int32_t unused;
        length += utf8_decode(rest, &unused);
    }
    reply_push(reply, str_take(text, length));
    return length;
}

static void check_equal(const struct buffer *a, const struct buffer *b)
{
    assert(str_equal(buffer_str(a), buffer_str(b)));
}

/* Whether `part` is what is left of `text` when some bytes are dropped. */
static bool is_drawn_from(struct str part, struct str text)
{
    size_t found = 0;
    for (size_t i = 0; i < text.length && found < part.length; i++)
        found += text.data[i] == part.data[found];
    return found == part.length;
}

static void check_call(const struct reply *reply, const struct reply_call *call, struct str text)
{
    struct str arguments = buffer_str(&call->arguments);
    fuzz_check_utf8(arguments);
    /* The parser writes only the braces of empty arguments, and adds or removes only escapes. */
    bool is_translated = call_formats[reply->syntax->calls].notation != NOTATION_JSON;
    if (!is_translated && !memchr(arguments.data, '\\', arguments.length) &&
        !memchr(text.data, '\\', text.length)) {
        /* A token of Harmony's is markup wherever it stands, so it is dropped from arguments too.
         */
        bool is_in_text = reply->syntax->calls == REPLY_HARMONY
                              ? is_drawn_from(arguments, text)
                              : str_find(text, arguments) != STR_NOT_FOUND;
        assert(str_is(arguments, "{}") || is_in_text);
        assert(!call->broken || str_find(buffer_str(&reply->content), arguments) != STR_NOT_FOUND);
    }
    if (arguments.length >= MAX_CHECKED_ARGUMENTS)
        return;
    struct error error;
    json_object *parsed = json_parse(arguments, &error);
    bool is_object = parsed ? json_object_is_type(parsed, json_type_object)
                            : strstr(error.message, JSON_NUL_IN_NAME) != NULL;
    assert(call->broken ? !parsed && !is_object : is_object);
    json_object_put(parsed);
}

static void check_nothing_is_lost(const struct reply *reply, struct str text)
{
    const struct reply_syntax *syntax = reply->syntax;
    assert(is_drawn_from(buffer_str(&reply->content), text));
    assert(thought_formats[syntax->thought].may_reopen
               ? is_drawn_from(buffer_str(&reply->reasoning), text)
               : str_find(text, buffer_str(&reply->reasoning)) != STR_NOT_FOUND);
    if ((syntax->thinking == REPLY_NO_THINKING || syntax->thought_is_content) &&
        !reply_has_calls(reply))
        assert(str_equal(buffer_str(&reply->content), text));
}

struct listener {
    struct buffer thought;
    struct buffer text;
    struct buffer arguments;
    uint32_t ended_calls;
    bool is_in_call;
};

static void hear(void *context, const struct event *event)
{
    struct listener *heard = context;
    fuzz_check_utf8(event->text);
    assert(event->text.length > 0 || event->kind == EVENT_CALL_END);
    assert(heard->is_in_call == (event->kind == EVENT_ARGUMENTS || event->kind == EVENT_CALL_END));
    if (event->kind == EVENT_THOUGHT || event->kind == EVENT_TEXT) {
        buffer_append(event->kind == EVENT_TEXT ? &heard->text : &heard->thought, event->text);
        return;
    }
    assert(event->call.index == heard->ended_calls);
    heard->is_in_call = event->kind != EVENT_CALL_END;
    if (event->kind == EVENT_ARGUMENTS)
        buffer_append(&heard->arguments, event->text);
    if (event->kind != EVENT_CALL_END)
        return;
    assert(str_equal(event->text, buffer_str(&heard->arguments)));
    buffer_truncate(&heard->arguments, 0);
    heard->ended_calls++;
    struct error error;
    json_object *parsed = json_parse(event->text, &error);
    if (event->text.length < MAX_CHECKED_ARGUMENTS &&
        (parsed || !strstr(error.message, JSON_NUL_IN_NAME)))
        assert((parsed != NULL) == (event->call.outcome == CALL_WHOLE));
    json_object_put(parsed);
}

static void check_events(const struct reply_syntax *syntax, struct str text, bool cut)
{
    struct reply reply = {.syntax = syntax};
    struct pieces told = {0};
    struct listener heard = {0};
    for (struct str rest = text; !reply.ended;) {
        if (rest.length > 0)
            rest = str_skip(rest, push_some(&reply, rest, 1 + rest.length % 5));
        if (rest.length == 0 || reply.ended)
            reply_finish(&reply, cut && !reply.ended);
        pieces_tell(&told, &reply, "id", (struct event){0}, (struct event_sink){hear, &heard});
    }
    assert(!heard.is_in_call && heard.ended_calls == reply.call_count);
    check_equal(&heard.thought, &reply.reasoning);
    check_equal(&heard.text, &reply.content);
    buffer_free(&heard.thought);
    buffer_free(&heard.text);
    buffer_free(&heard.arguments);
    reply_free(&reply);
}

static void check(const struct reply_syntax *syntax, struct str text)
{
    struct reply whole = {.syntax = syntax};
    struct reply split = {.syntax = syntax};
    struct buffer streamed = {0};
    for (struct str rest = text; rest.length > 0;)
        rest = str_skip(rest, push_some(&whole, rest, SIZE_MAX));
    reply_finish(&whole, false);
    for (struct str rest = text; rest.length > 0;) {
        rest = str_skip(rest, push_some(&split, rest, 1));
        for (size_t i = 0; i < split.call_count; i++)
            fuzz_check_utf8(buffer_str(&split.calls[i].arguments));
        struct str news = str_skip(buffer_str(&split.content), streamed.length);
        fuzz_check_utf8(news);
        buffer_append(&streamed, news);
    }
    reply_finish(&split, false);

    assert(str_starts_with(buffer_str(&whole.content), buffer_str(&streamed)));
    check_equal(&whole.content, &split.content);
    check_equal(&whole.reasoning, &split.reasoning);
    fuzz_check_utf8(buffer_str(&whole.reasoning));
    if (syntax->thought != REPLY_HARMONY_THOUGHT)
        check_nothing_is_lost(&whole, text);
    assert(whole.call_count == split.call_count);
    for (size_t i = 0; i < whole.call_count; i++) {
        check_equal(&whole.calls[i].arguments, &split.calls[i].arguments);
        check_call(&whole, &whole.calls[i], text);
    }
    buffer_free(&streamed);
    reply_free(&whole);
    reply_free(&split);
}

void fuzz_one(struct str input)
{
    /* To the first function every value is a string, and to the second any type will do. */
    types[1] = parameter_types_find(NULL);
    input = str_take(input, utf8_valid_length(input));
    for (enum reply_call_format calls = 0; calls < REPLY_CALL_FORMAT_COUNT; calls++) {
        struct reply_syntax syntax = {
            .thinking = input.length % 3,
            .thought = calls == REPLY_HARMONY ? REPLY_HARMONY_THOUGHT
                                              : input.length % REPLY_HARMONY_THOUGHT,
            .thought_is_content = input.length & 4,
            .thought_must_close = input.length & 8,
            .calls = calls,
            .targets = {names, types, COUNT_OF(names)},
            .has_format = input.length % 7 == 0,
            .one_call = input.length & 1,
            .exact = input.length & 2,
        };
        check(&syntax, input);
        check_events(&syntax, input, input.length % 5 < 3);
    }
}
