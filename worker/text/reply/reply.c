#include "worker/text/reply.h"

#include <stdlib.h>

#include "common/base/memory.h"

enum state {
    OPENING, /* <think> may come */
    BEFORE_THOUGHT,
    THOUGHT,
    AFTER_THOUGHT,
    BEFORE_TEXT, /* only white space has come of the answer */
    TEXT,
    CALL,
    AFTER_CALL, /* only separators have come since */
};

/* A trial reading of a thought's end as an answer. */
struct reply_draft {
    struct reply_syntax syntax;
    struct reply reply;
    struct buffer text;
};

static void take(struct reply *reply, char byte);

static struct str call_opener(const struct reply_syntax *syntax)
{
    return syntax->calls == REPLY_HERMES  ? STR(REPLY_CALL_OPEN)
           : syntax->calls == REPLY_LLAMA ? STR(REPLY_PYTHON_TAG)
                                          : STR("");
}

static struct str call_closer(const struct reply_syntax *syntax)
{
    return syntax->calls == REPLY_HERMES ? STR(REPLY_CALL_CLOSE) : STR("");
}

static void drop_held(struct reply *reply)
{
    buffer_truncate(&reply->held, 0);
    reply->matched = 0;
}

static void release_held(struct reply *reply, struct buffer *out)
{
    buffer_append(out, buffer_str(&reply->held));
    drop_held(reply);
}

/* What was held is not the marker that was awaited, so another state reads it again. */
static void fall_back(struct reply *reply, enum state state)
{
    struct buffer held = reply->held;
    reply->held = (struct buffer){0};
    reply->matched = 0;
    reply->state = state;
    for (size_t i = 0; i < held.length; i++)
        take(reply, held.data[i]);
    buffer_free(&held);
}

static struct str held_marker(const struct reply *reply)
{
    return str_skip(buffer_str(&reply->held), reply->held.length - reply->matched);
}

static bool continues(const struct reply *reply, char byte, struct str marker)
{
    return reply->matched < marker.length && byte == marker.data[reply->matched] &&
           str_starts_with(marker, held_marker(reply));
}

/*
 * Holds the byte if it continues either marker, or is a gap before one. An empty marker is none.
 * Each has `<` as its first byte and nowhere else, so one that fails cannot overlap the next.
 */
static bool hold(struct reply *reply, char byte, struct str marker, struct str other, bool is_gap)
{
    if (continues(reply, byte, marker) || continues(reply, byte, other))
        reply->matched++;
    else if (!is_gap || reply->matched > 0)
        return false;
    buffer_append_byte(&reply->held, byte);
    return true;
}

static bool holds_whole(const struct reply *reply, struct str marker)
{
    return reply->matched > 0 && str_equal(held_marker(reply), marker);
}

/* Thinking */

static struct buffer *thought_text(struct reply *reply)
{
    return reply->syntax->thought_is_content ? &reply->content : &reply->reasoning;
}

static void pass_thought_tag(struct reply *reply, enum state state)
{
    if (reply->syntax->thought_is_content)
        release_held(reply, &reply->content);
    drop_held(reply);
    reply->state = state;
}

static enum state state_without_opening(const struct reply *reply)
{
    return reply->syntax->thinking == REPLY_IS_THINKING ? BEFORE_THOUGHT : BEFORE_TEXT;
}

static void take_opening(struct reply *reply, char byte)
{
    if (reply->syntax->thinking == REPLY_NO_THINKING ||
        !hold(reply, byte, STR(REPLY_THINK_OPEN), STR(""), json_scan_is_space(byte))) {
        fall_back(reply, state_without_opening(reply));
        take(reply, byte);
    } else if (holds_whole(reply, STR(REPLY_THINK_OPEN))) {
        pass_thought_tag(reply, BEFORE_THOUGHT);
    }
}

static void start_draft(struct reply *reply)
{
    struct reply_draft *draft = reply->draft = memory_alloc(1, sizeof(*draft));
    draft->syntax = *reply->syntax;
    draft->syntax.one_call = false;
    draft->reply = (struct reply){.syntax = &draft->syntax, .state = BEFORE_TEXT};
}

static void end_draft(struct reply *reply, struct buffer *out)
{
    if (!reply->draft)
        return;
    buffer_append(out, buffer_str(&reply->draft->text));
    buffer_free(&reply->draft->text);
    reply_free(&reply->draft->reply);
    free(reply->draft);
    reply->draft = NULL;
}

/* Models try out calls as they think, so calls are held back only until other text follows. */
static void add_to_thought(struct reply *reply, struct str text, bool opens_call)
{
    if (reply->draft)
        reply_push(&reply->draft->reply, text);
    if (reply->draft && reply->draft->reply.content.length > 0)
        end_draft(reply, thought_text(reply));
    if (!reply->draft && opens_call) {
        start_draft(reply);
        reply_push(&reply->draft->reply, text);
    }
    buffer_append(reply->draft ? &reply->draft->text : thought_text(reply), text);
}

static void release_to_thought(struct reply *reply, bool opens_call)
{
    add_to_thought(reply, buffer_str(&reply->held), opens_call);
    drop_held(reply);
}

static void take_thought(struct reply *reply, char byte)
{
    struct str end = STR(REPLY_THINK_CLOSE);
    struct str opener = reply->syntax->thought_must_close ? STR("") : call_opener(reply->syntax);
    if (!hold(reply, byte, end, opener, byte == '\n')) {
        release_to_thought(reply, false);
        if (!hold(reply, byte, end, opener, byte == '\n'))
            add_to_thought(reply, (struct str){&byte, 1}, false);
    } else if (holds_whole(reply, opener)) {
        release_to_thought(reply, true);
    } else if (holds_whole(reply, end)) {
        end_draft(reply, thought_text(reply));
        pass_thought_tag(reply, AFTER_THOUGHT);
    }
}

/* Calls at the very end of a thought that the model forgot to close are read as its answer. */
static void finish_thought(struct reply *reply, bool cut)
{
    release_to_thought(reply, false);
    struct reply *trial = reply->draft ? &reply->draft->reply : NULL;
    if (trial)
        reply_finish(trial, cut);
    bool is_answer = trial && !cut && trial->call_count > 0 && trial->content.length == 0;
    end_draft(reply, is_answer ? &reply->held : thought_text(reply));
    if (is_answer)
        fall_back(reply, BEFORE_TEXT);
}

/* Calls */

/* What models leave between calls, and after the last. */
static bool is_separator(char byte)
{
    return json_scan_is_space(byte) || byte == ';' || byte == ',' || byte == '}' || byte == ']';
}

static void enter_call(struct reply *reply, bool announced)
{
    reply->state = CALL;
    reply->reader.announced = announced;
    reply->tag_is_open = reply->syntax->calls == REPLY_HERMES;
}

/* Lists the call, and brings its arguments up to date. */
static void list_call(struct reply *reply)
{
    if (!reply->call_is_listed) {
        reply->calls = memory_grow(reply->calls, &reply->call_capacity, reply->call_count + 1,
                                   sizeof(*reply->calls));
        reply->calls[reply->call_count++] = (struct reply_call){.name = *reply->reader.name};
        reply->call_is_listed = true;
    }
    struct buffer *listed = &reply->calls[reply->call_count - 1].arguments;
    buffer_append(listed, str_skip(buffer_str(&reply->reader.arguments), listed->length));
}

static void leave_call(struct reply *reply, enum state state)
{
    drop_held(reply);
    call_reader_free(&reply->reader);
    reply->ended = reply->call_is_listed && reply->syntax->one_call;
    reply->call_is_listed = false;
    reply->state = state;
}

/* A call whose arguments are whole stands, whatever follows them: a client may have run it. */
static void break_call(struct reply *reply)
{
    struct str text = buffer_str(&reply->reader.text);
    if (!reply->call_is_listed || !reply->reader.arguments_ended) {
        if (reply->call_is_listed)
            reply->calls[reply->call_count - 1].broken = true;
        release_held(reply, &reply->content);
        buffer_append(&reply->content, text);
        reply->call_is_listed = reply->tag_is_open = false;
        leave_call(reply, TEXT);
    } else {
        struct str rest = str_skip(text, reply->reader.members_end);
        while (rest.length > 0 && is_separator(rest.data[0]))
            rest = str_skip(rest, 1);
        buffer_append(&reply->content, rest);
        leave_call(reply, rest.length > 0 ? TEXT : AFTER_CALL);
    }
}

static void take_call(struct reply *reply, char byte)
{
    const struct reply_syntax *syntax = reply->syntax;
    struct call_reader *reader = &reply->reader;
    struct str due =
        str_skip(syntax->exact ? STR(REPLY_EXACT_OPENING) : STR(""), reader->text.length);
    enum json_scan_step step =
        due.length > 0 && byte != due.data[0]
            ? JSON_SCAN_BROKEN
            : call_reader_take(reader, syntax->names, syntax->name_count, byte);
    if (step == JSON_SCAN_BROKEN) {
        break_call(reply);
        take(reply, byte);
        return;
    }
    if (call_reader_has_call(reader))
        list_call(reply);
    if (step == JSON_SCAN_DONE)
        leave_call(reply, AFTER_CALL);
}

/* Some models put several calls between one pair of tags. */
static bool may_begin_bare_call(const struct reply *reply)
{
    return reply->matched == 0 && reply->state != TEXT &&
           (reply->syntax->calls == REPLY_LLAMA || reply->tag_is_open);
}

static void take_text(struct reply *reply, char byte)
{
    const struct reply_syntax *syntax = reply->syntax;
    if (syntax->calls == REPLY_NO_CALLS) {
        buffer_append_byte(&reply->content, byte);
        return;
    }
    bool follows_call = reply->state == AFTER_CALL;
    struct str opener = call_opener(syntax);
    struct str closer = follows_call || reply->tag_is_open ? call_closer(syntax) : STR("");
    bool is_space = json_scan_is_space(byte);
    if (byte == '{' && may_begin_bare_call(reply)) {
        enter_call(reply, reply->tag_is_open);
        take_call(reply, byte);
    } else if (!hold(reply, byte, opener, closer, follows_call ? is_separator(byte) : is_space)) {
        release_held(reply, &reply->content);
        reply->state = TEXT;
        if (!hold(reply, byte, opener, closer, is_space))
            buffer_append_byte(&reply->content, byte);
    } else if (holds_whole(reply, opener)) {
        enter_call(reply, true);
    } else if (holds_whole(reply, closer)) {
        drop_held(reply);
        reply->tag_is_open = false;
    }
}

static void take(struct reply *reply, char byte)
{
    if (reply->ended)
        return;
    if (reply->state == BEFORE_THOUGHT || reply->state == AFTER_THOUGHT) {
        if (byte == '\n' && reply->syntax->thought_is_content)
            buffer_append_byte(&reply->content, byte);
        if (byte == '\n')
            return;
        reply->state = reply->state == BEFORE_THOUGHT ? THOUGHT : BEFORE_TEXT;
    }
    switch (reply->state) {
    case OPENING:
        take_opening(reply, byte);
        break;
    case THOUGHT:
        take_thought(reply, byte);
        break;
    case CALL:
        take_call(reply, byte);
        break;
    default:
        take_text(reply, byte);
    }
}

void reply_push(struct reply *reply, struct str text)
{
    for (size_t i = 0; i < text.length; i++)
        take(reply, text.data[i]);
}

void reply_finish(struct reply *reply, bool cut)
{
    reply->ended |=
        reply->syntax->only_calls && !reply->call_is_listed && !reply_is_thinking(reply);
    if (reply->ended)
        return;
    if (reply->state == OPENING)
        fall_back(reply, state_without_opening(reply));
    if (reply->state == THOUGHT)
        finish_thought(reply, cut);
    if (reply->state == CALL && reply->call_is_listed && (cut || reply->reader.arguments_ended))
        leave_call(reply, AFTER_CALL);
    else if (reply->state == CALL)
        break_call(reply);

    bool is_markup = reply->state == AFTER_CALL && (reply->matched == 0 || reply->tag_is_open);
    if (!is_markup)
        release_held(reply, &reply->content);
    reply->ended = true;
}

void reply_free(struct reply *reply)
{
    for (size_t i = 0; i < reply->call_count; i++)
        buffer_free(&reply->calls[i].arguments);
    free(reply->calls);
    end_draft(reply, &reply->held);
    buffer_free(&reply->reasoning);
    buffer_free(&reply->content);
    buffer_free(&reply->held);
    call_reader_free(&reply->reader);
}

bool reply_is_thinking(const struct reply *reply)
{
    enum state state =
        reply->state == OPENING ? state_without_opening(reply) : (enum state)reply->state;
    return state == BEFORE_THOUGHT || state == THOUGHT;
}

bool reply_has_calls(const struct reply *reply)
{
    for (size_t i = 0; i < reply->call_count; i++) {
        if (!reply->calls[i].broken)
            return true;
    }
    return false;
}

bool reply_syntax_has_marker(const struct reply_syntax *syntax, struct str text)
{
    if (str_is(text, REPLY_THINK_OPEN) || str_is(text, REPLY_THINK_CLOSE))
        return syntax->thinking != REPLY_NO_THINKING;
    return text.length > 0 &&
           (str_equal(text, call_opener(syntax)) || str_equal(text, call_closer(syntax)));
}
