/*
 * A model's reply, under every syntax. Whole or a character at a time, it must give the same
 * results, which only ever grow; nothing but markup may be lost; and a call that stands must have
 * JSON as its arguments.
 */
#include "worker/text/reply.h"
#include "common/base/json.h"
#include "common/base/utf8.h"
#include "tests/fuzz/support/fuzz.h"

/* Short enough that json_parse() takes any nesting in it. */
#define MAX_CHECKED_ARGUMENTS (2 * JSON_MAX_DEPTH)

static const struct str names[] = {{"f", 1}, {"weather", 7}};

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
    if (!memchr(arguments.data, '\\', arguments.length) && !memchr(text.data, '\\', text.length)) {
        assert(str_is(arguments, "{}") || str_find(text, arguments) != STR_NOT_FOUND);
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

static void check(const struct reply_syntax *syntax, struct str text)
{
    struct reply whole = {.syntax = syntax};
    struct reply split = {.syntax = syntax};
    struct buffer streamed = {0};
    reply_push(&whole, text);
    reply_finish(&whole, false);
    for (struct str rest = text; rest.length > 0;) {
        int32_t unused;
        size_t length = utf8_decode(rest, &unused);
        reply_push(&split, str_take(rest, length));
        rest = str_skip(rest, length);
        struct str news = str_skip(buffer_str(&split.content), streamed.length);
        fuzz_check_utf8(news);
        buffer_append(&streamed, news);
    }
    reply_finish(&split, false);

    assert(str_starts_with(buffer_str(&whole.content), buffer_str(&streamed)));
    check_equal(&whole.content, &split.content);
    check_equal(&whole.reasoning, &split.reasoning);
    fuzz_check_utf8(buffer_str(&whole.reasoning));
    assert(is_drawn_from(buffer_str(&whole.content), text));
    assert(str_find(text, buffer_str(&whole.reasoning)) != STR_NOT_FOUND);
    if ((syntax->thinking == REPLY_NO_THINKING || syntax->thought_is_content) &&
        !reply_has_calls(&whole))
        assert(str_equal(buffer_str(&whole.content), text));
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
    input = str_take(input, utf8_valid_length(input));
    for (enum reply_thinking thinking = 0; thinking <= REPLY_IS_THINKING; thinking++) {
        for (enum reply_call_format calls = 0; calls <= REPLY_LLAMA; calls++) {
            struct reply_syntax syntax = {.thinking = thinking,
                                          .thought_is_content = input.length & 4,
                                          .thought_must_close = input.length & 8,
                                          .calls = calls,
                                          .names = names,
                                          .name_count = COUNT_OF(names),
                                          .one_call = input.length & 1,
                                          .exact = input.length & 2};
            check(&syntax, input);
        }
    }
}
