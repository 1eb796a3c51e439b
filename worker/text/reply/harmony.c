/*
 * A reply in Harmony, the format of gpt-oss, is a run of messages:
 *
 *   <|channel|>analysis<|message|>A thought.<|end|>
 *   <|start|>assistant<|channel|>commentary to=functions.f <|constrain|>json<|message|>{}<|call|>
 *
 * The prompt has begun the first header. A message with a recipient is a call. Of the others, those
 * on the analysis channel are reasoning, and the rest are content. Only special tokens give the
 * structure, so text that spells one stays text.
 */
#include "worker/text/reply/parts.h"

#define RECIPIENT "to="
#define MAX_HEADER_BYTES 1024
/* Stands for <|channel|> in a header that is held. */
#define CHANNEL_MARK " \t"

enum state {
    OPENING, /* a header, or text from a model that writes none */
    HEADER,
    THOUGHT,
    TEXT,
    CALL,
    AFTER_CALL,
};

/* A prompt that leaves no room for a thought has begun the final message. */
static enum state state_of(const struct reply *reply)
{
    bool has_begun = reply->state == OPENING && reply->syntax->thinking == REPLY_NO_THINKING;
    return has_begun ? TEXT : (enum state)reply->state;
}

/* The word that follows `mark` in a header; its data is NULL if there is no such mark. */
static struct str word_after(struct str header, struct str mark)
{
    size_t found = str_find(header, mark);
    if (found == STR_NOT_FOUND)
        return (struct str){0};
    struct str word = str_skip(header, found + mark.length);
    size_t length = 0;
    while (length < word.length && !json_scan_is_space(word.data[length]))
        length++;
    return str_take(word, length);
}

/* Models sometimes write a second recipient or channel into a header. A function comes first. */
static struct str recipient_of(const struct reply *reply)
{
    struct str header = buffer_str(&reply->held);
    size_t place = str_find(header, STR(RECIPIENT HARMONY_NAMESPACE));
    return word_after(place == STR_NOT_FOUND ? header : str_skip(header, place), STR(RECIPIENT));
}

static bool is_analysis(const struct reply *reply)
{
    struct str header = buffer_str(&reply->held);
    return str_find(header, STR(CHANNEL_MARK "analysis")) != STR_NOT_FOUND &&
           str_find(header, STR(CHANNEL_MARK "final")) == STR_NOT_FOUND;
}

static struct buffer *thought_text(struct reply *reply)
{
    return reply->syntax->thought_is_content ? &reply->content : &reply->reasoning;
}

static void begin_line(struct buffer *text)
{
    if (text->length > 0)
        buffer_append_byte(text, '\n');
}

/* A message that is no call after all is content, after its recipient. */
static void give_up_call(struct reply *reply)
{
    if (reply->call_is_listed)
        reply->calls[reply->call_count - 1].broken = true;
    begin_line(&reply->content);
    buffer_append(&reply->content, STR(RECIPIENT));
    buffer_append(&reply->content, recipient_of(reply));
    buffer_append_byte(&reply->content, ' ');
    buffer_append(&reply->content, buffer_str(&reply->reader.text));
    reply->call_is_listed = false;
    reply_leave_call(reply);
    reply->state = TEXT;
}

static void begin_call(struct reply *reply, struct str name)
{
    reply->state = CALL;
    reply->reader = (struct call_reader){call_read_arguments, .targets = &reply->syntax->targets};
    if (str_starts_with(name, STR(HARMONY_NAMESPACE)))
        name = str_skip(name, strlen(HARMONY_NAMESPACE));
    if (!call_reader_set_name(&reply->reader, name))
        give_up_call(reply);
}

/* Harmony's own tokens cannot stand in content that is sent back, so a thought there gets tags. */
static void begin_message(struct reply *reply)
{
    struct str recipient = recipient_of(reply);
    if (recipient.length > 0 && !str_is(recipient, "assistant") && !str_is(recipient, "user")) {
        begin_call(reply, recipient);
    } else if (is_analysis(reply)) {
        reply->state = THOUGHT;
        begin_line(thought_text(reply));
        if (reply->syntax->thought_is_content)
            buffer_append(&reply->content, thought_formats[REPLY_THINK_TAGS].opener);
    } else {
        reply->state = TEXT;
        /* A format holds all of the content, or what follows the thought's tag. */
        if (!reply->syntax->has_format)
            begin_line(&reply->content);
    }
}

static void end_call(struct reply *reply)
{
    if (json_scan_trim(buffer_str(&reply->reader.text)).length > 0) {
        give_up_call(reply);
        return;
    }
    buffer_append(&reply->reader.arguments, STR("{}"));
    reply_list_call(reply);
    reply_leave_call(reply);
}

/* What follows <|channel|> or <|start|> is no header if no message comes of it. */
static void give_up_header(struct reply *reply)
{
    struct str header = buffer_str(&reply->held);
    buffer_append(&reply->content, reply->state == HEADER ? json_scan_trim(header) : header);
    reply->state = TEXT;
}

static bool is_bare_header(const struct reply *reply)
{
    struct str header = json_scan_trim(buffer_str(&reply->held));
    return header.length == 0 || str_is(header, "assistant");
}

static void end_message(struct reply *reply)
{
    enum state state = state_of(reply);
    if (state == CALL)
        end_call(reply);
    else if (state == THOUGHT && reply->syntax->thought_is_content)
        buffer_append(&reply->content, thought_formats[REPLY_THINK_TAGS].closer);
    else if (state <= HEADER && !is_bare_header(reply))
        give_up_header(reply);
    buffer_truncate(&reply->held, 0);
    reply->state = HEADER;
}

void harmony_take_token(struct reply *reply, struct str token)
{
    bool is_in_header = state_of(reply) <= HEADER;
    if (str_is(token, HARMONY_MESSAGE)) {
        if (is_in_header)
            begin_message(reply);
    } else if (str_is(token, HARMONY_CONSTRAIN)) {
        if (is_in_header)
            buffer_append_byte(&reply->held, ' ');
    } else if (str_is(token, HARMONY_CHANNEL)) {
        if (!is_in_header)
            end_message(reply);
        reply->state = HEADER;
        buffer_append(&reply->held, STR(CHANNEL_MARK));
    } else {
        end_message(reply);
    }
}

static void take_call(struct reply *reply, char byte)
{
    enum json_scan_step step = call_reader_take(&reply->reader, byte);
    if (step == JSON_SCAN_BROKEN) {
        give_up_call(reply);
        buffer_append_byte(&reply->content, byte);
        return;
    }
    if (call_reader_has_call(&reply->reader))
        reply_list_call(reply);
    if (step == JSON_SCAN_DONE) {
        reply_leave_call(reply);
        reply->state = AFTER_CALL;
    }
}

static void take_header(struct reply *reply, char byte)
{
    buffer_append_byte(&reply->held, byte);
    struct str start = json_scan_trim(buffer_str(&reply->held));
    if (reply->state == OPENING && str_is(start, RECIPIENT))
        reply->state = HEADER;
    if (reply->held.length > MAX_HEADER_BYTES ||
        (reply->state == OPENING && !str_starts_with(STR(RECIPIENT), start)))
        give_up_header(reply);
}

void harmony_take(struct reply *reply, char byte)
{
    switch (state_of(reply)) {
    case OPENING:
    case HEADER:
        take_header(reply, byte);
        break;
    case THOUGHT:
        buffer_append_byte(thought_text(reply), byte);
        break;
    case CALL:
        take_call(reply, byte);
        break;
    case AFTER_CALL:
        if (json_scan_is_space(byte) || byte == '}' || byte == ']')
            break;
        begin_line(&reply->content);
        reply->state = TEXT;
        buffer_append_byte(&reply->content, byte);
        break;
    case TEXT:
        buffer_append_byte(&reply->content, byte);
    }
}

/* A header, or a call whose arguments have not begun, is all markup if the token limit cuts it. */
void harmony_finish(struct reply *reply, bool cut)
{
    enum state state = state_of(reply);
    /* A stop string may have cut off arguments that were about to come. */
    if (state == CALL && !cut)
        give_up_call(reply);
    else if (state == OPENING || (state == HEADER && !cut && !is_bare_header(reply)))
        give_up_header(reply);
}

bool harmony_is_thinking(const struct reply *reply)
{
    return reply->state == THOUGHT;
}

bool harmony_is_in_header(const struct reply *reply)
{
    return reply->state == HEADER;
}

bool harmony_has_token(struct str text)
{
    static const char *const tokens[] = {HARMONY_START,   HARMONY_CHANNEL, HARMONY_CONSTRAIN,
                                         HARMONY_MESSAGE, HARMONY_END,     HARMONY_CALL,
                                         HARMONY_RETURN};
    for (size_t i = 0; i < COUNT_OF(tokens); i++) {
        if (str_is(text, tokens[i]))
            return true;
    }
    return false;
}
