/* A reply that is one text, in which markers set off a thought and calls. */
#include <stdlib.h>

#include "common/base/memory.h"
#include "worker/text/reply/parts.h"

enum state {
    OPENING, /* a thought's opener may come */
    LABEL,
    BEFORE_THOUGHT,
    THOUGHT,
    AFTER_THOUGHT,
    ANSWER_OPENING,
    BEFORE_TEXT, /* only white space has come of the answer */
    TEXT,
    CALL,
    AFTER_CALL, /* only separators have come since */
};

/* Those that may come next. An empty one is none. */
struct markers {
    struct str at[5];
};

#define MARKERS(...) (&(struct markers){{__VA_ARGS__}})

/* A trial reading of a thought's end as an answer. */
struct reply_draft {
    struct reply_syntax syntax;
    struct reply reply;
    struct buffer text;
};

static void take(struct reply *reply, char byte);

static const struct call_format *call_format(const struct reply *reply)
{
    return &call_formats[reply->syntax->calls];
}

static const struct thought_format *thought_format(const struct reply *reply)
{
    return &thought_formats[reply->syntax->thought];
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
 * Holds the byte if it continues a marker, or is a gap before one. A marker that fails cannot
 * overlap the next: see struct call_format.
 */
static bool hold(struct reply *reply, char byte, const struct markers *markers, bool is_gap)
{
    bool is_marker = false;
    for (size_t i = 0; i < COUNT_OF(markers->at); i++)
        is_marker |= continues(reply, byte, markers->at[i]);
    if (is_marker)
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

static bool is_thought_gap(const struct reply *reply, char byte)
{
    return byte != '\0' && strchr(thought_format(reply)->gaps, byte);
}

static void take_opening(struct reply *reply, char byte)
{
    const struct thought_format *format = thought_format(reply);
    if (reply->syntax->thinking == REPLY_NO_THINKING ||
        !hold(reply, byte, MARKERS(format->opener, format->other_opener),
              json_scan_is_space(byte) && !reply->syntax->has_format)) {
        fall_back(reply, state_without_opening(reply));
        take(reply, byte);
    } else if (holds_whole(reply, format->opener) || holds_whole(reply, format->other_opener)) {
        pass_thought_tag(reply, LABEL);
    }
}

/* Passes over a marker if it comes straight away. Either way, it then enters `next`. */
static void take_optional(struct reply *reply, char byte, struct str marker, enum state next)
{
    if (!hold(reply, byte, MARKERS(marker), false)) {
        fall_back(reply, next);
        take(reply, byte);
    } else if (holds_whole(reply, marker)) {
        pass_thought_tag(reply, next);
    }
}

static void start_draft(struct reply *reply)
{
    struct reply_draft *draft = reply->draft = memory_alloc(1, sizeof(*draft));
    draft->syntax = *reply->syntax;
    draft->syntax.one_call = false;
    draft->syntax.thinking = REPLY_NO_THINKING;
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
    const struct thought_format *format = thought_format(reply);
    const struct call_format *calls =
        reply->syntax->thought_must_close ? &call_formats[REPLY_NO_CALLS] : call_format(reply);
    const struct markers *markers =
        MARKERS(format->closer, format->other_closer, calls->opener, calls->other_opener);
    if (!hold(reply, byte, markers, is_thought_gap(reply, byte))) {
        release_to_thought(reply, false);
        if (!hold(reply, byte, markers, is_thought_gap(reply, byte)))
            add_to_thought(reply, (struct str){&byte, 1}, false);
    } else if (holds_whole(reply, calls->opener) || holds_whole(reply, calls->other_opener)) {
        release_to_thought(reply, true);
    } else if (holds_whole(reply, format->closer) || holds_whole(reply, format->other_closer)) {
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

/* Mistral's models may write a list whatever their template does. */
static struct str closer_of(const struct reply *reply)
{
    bool is_mistral = reply->syntax->calls == REPLY_MISTRAL_NAMED;
    return is_mistral ? call_formats[REPLY_MISTRAL_LIST].closer : call_format(reply)->closer;
}

static void enter_call(struct reply *reply, call_read *read, bool announced, bool starts_at_name)
{
    reply->state = CALL;
    reply->reader = (struct call_reader){read, &reply->syntax->targets, announced,
                                         .starts_at_name = starts_at_name};
    reply->tag_is_open = closer_of(reply).length > 0;
}

static void leave_call(struct reply *reply, enum state state)
{
    drop_held(reply);
    reply->tag_is_open &= !reply->reader.is_closed;
    reply_leave_call(reply);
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
        due.length > 0 && byte != due.data[0] ? JSON_SCAN_BROKEN : call_reader_take(reader, byte);
    if (step == JSON_SCAN_BROKEN) {
        break_call(reply);
        take(reply, byte);
        return;
    }
    if (call_reader_has_call(reader))
        reply_list_call(reply);
    if (step == JSON_SCAN_DONE)
        leave_call(reply, AFTER_CALL);
}

/* Some models put several calls between one pair of tags. */
static bool may_begin_bare_call(const struct reply *reply)
{
    return reply->matched == 0 && reply->state != TEXT &&
           (reply->syntax->calls == REPLY_LLAMA || reply->tag_is_open);
}

/* A list's closer counts only straight after a call, since text has brackets too. */
static struct str awaited_closer(const struct reply *reply)
{
    struct str closer = closer_of(reply);
    return reply->state == AFTER_CALL || (reply->tag_is_open && closer.length > 1) ? closer
                                                                                   : STR("");
}

static void take_text(struct reply *reply, char byte)
{
    const struct reply_syntax *syntax = reply->syntax;
    bool may_think = syntax->thinking != REPLY_NO_THINKING && thought_format(reply)->may_reopen;
    if ((syntax->calls == REPLY_NO_CALLS && !may_think) ||
        (syntax->has_format && reply->state == TEXT)) {
        buffer_append_byte(&reply->content, byte);
        return;
    }
    const struct call_format *format = call_format(reply);
    struct str closer = awaited_closer(reply);
    struct str thought_opener = may_think ? thought_format(reply)->opener : STR("");
    struct str thought_closer = may_think ? thought_format(reply)->closer : STR("");
    const struct markers *markers =
        MARKERS(format->opener, format->other_opener, closer, thought_opener, thought_closer);
    bool is_space =
        json_scan_is_space(byte) && syntax->calls != REPLY_NO_CALLS && !syntax->has_format;
    bool is_gap = reply->state == AFTER_CALL ? is_separator(byte) : is_space;
    if (byte == '{' && may_begin_bare_call(reply)) {
        enter_call(reply, call_read_json, reply->tag_is_open, false);
        take_call(reply, byte);
    } else if (!hold(reply, byte, markers, is_gap)) {
        release_held(reply, &reply->content);
        reply->state = TEXT;
        if (syntax->has_format || !hold(reply, byte, markers, is_space))
            buffer_append_byte(&reply->content, byte);
    } else if (holds_whole(reply, format->opener)) {
        enter_call(reply, format->read, true, false);
    } else if (holds_whole(reply, format->other_opener)) {
        enter_call(reply, format->read, true, format->other_opens_name);
    } else if (holds_whole(reply, closer)) {
        drop_held(reply);
        reply->tag_is_open = false;
    } else if (holds_whole(reply, thought_opener)) {
        pass_thought_tag(reply, LABEL);
    } else if (holds_whole(reply, thought_closer)) {
        pass_thought_tag(reply, (enum state)reply->state);
    }
}

static void take(struct reply *reply, char byte)
{
    if (reply->ended)
        return;
    if (reply->state == BEFORE_THOUGHT || reply->state == AFTER_THOUGHT) {
        bool is_counted = reply->state == AFTER_THOUGHT && reply->syntax->has_format;
        bool is_gap =
            is_thought_gap(reply, byte) && !(is_counted && reply->gap_count++ >= REPLY_MAX_GAPS);
        if (is_gap && reply->syntax->thought_is_content)
            buffer_append_byte(&reply->content, byte);
        if (is_gap)
            return;
        reply->state = reply->state == BEFORE_THOUGHT ? THOUGHT : ANSWER_OPENING;
    }
    switch (reply->state) {
    case OPENING:
        take_opening(reply, byte);
        break;
    case LABEL:
        take_optional(reply, byte, thought_format(reply)->label, BEFORE_THOUGHT);
        break;
    case THOUGHT:
        take_thought(reply, byte);
        break;
    case ANSWER_OPENING:
        take_optional(reply, byte, thought_format(reply)->answer_opener, BEFORE_TEXT);
        break;
    case CALL:
        take_call(reply, byte);
        break;
    default:
        take_text(reply, byte);
    }
}

/* The answer's closer is markup only at the very end. */
static struct str answer_closer(const struct reply *reply)
{
    const struct reply_syntax *syntax = reply->syntax;
    bool is_kept = syntax->thinking == REPLY_NO_THINKING || syntax->thought_is_content;
    return is_kept ? STR("") : thought_format(reply)->answer_closer;
}

static void release_answer_closer(struct reply *reply)
{
    for (size_t i = 0; i < reply->closer_matched; i++)
        take(reply, answer_closer(reply).data[i]);
    reply->closer_matched = 0;
}

void tagged_take(struct reply *reply, char byte)
{
    struct str closer = answer_closer(reply);
    if (reply->closer_matched == closer.length || byte != closer.data[reply->closer_matched])
        release_answer_closer(reply);
    if (reply->state >= BEFORE_TEXT && closer.length > 0 &&
        byte == closer.data[reply->closer_matched])
        reply->closer_matched++;
    else
        take(reply, byte);
}

void tagged_finish(struct reply *reply, bool cut)
{
    if (reply->closer_matched < answer_closer(reply).length)
        release_answer_closer(reply);
    if (reply->state == OPENING)
        fall_back(reply, state_without_opening(reply));
    if (reply->state == LABEL)
        fall_back(reply, BEFORE_THOUGHT);
    if (reply->state == THOUGHT)
        finish_thought(reply, cut);
    if (reply->state == CALL && reply->call_is_listed && (cut || reply->reader.arguments_ended))
        leave_call(reply, AFTER_CALL);
    else if (reply->state == CALL)
        break_call(reply);

    bool is_markup = reply->state == AFTER_CALL && (reply->matched == 0 || reply->tag_is_open);
    if (!is_markup)
        release_held(reply, &reply->content);
}

void tagged_free(struct reply *reply)
{
    end_draft(reply, &reply->held);
}

bool tagged_is_thinking(const struct reply *reply)
{
    enum state state =
        reply->state == OPENING ? state_without_opening(reply) : (enum state)reply->state;
    return state == LABEL || state == BEFORE_THOUGHT || state == THOUGHT;
}
