/* The memory of joined strings, lists and tuples, and the trust of a string's bytes. */
#include "worker/text/jinja/value.h"

/*
 * The result of a concatenation lies in [low, high), with free space on both sides. A value that
 * reaches `low` or `high` can grow in place, since no other value sees the bytes beyond. In a room
 * for strings, as many bytes again follow `end`, and hold the trust of each.
 */
struct jinja_room {
    char *low;
    char *high;
    char *end;
    char start[];
};

struct span {
    struct str bytes;
    struct jinja_room *room;
};

static char *trust_at(const struct jinja_room *room, const char *byte)
{
    return room->end + (byte - room->start);
}

static void copy_trust(char *destination, struct jinja_value string, struct str part)
{
    if (string.text_room)
        memcpy(destination, trust_at(string.text_room, part.data), part.length);
    else
        memset(destination, string.trust, part.length);
}

static struct jinja_room *new_room(struct jinja_run *run, enum jinja_kind kind, size_t needed,
                                   size_t spare)
{
    size_t bytes = (needed + 2 * spare) * (kind == JINJA_STRING ? 2 : 1);
    struct jinja_room *room = jinja_alloc(run, 1, sizeof(*room) + bytes);
    room->low = room->high = room->start + spare;
    room->end = room->low + needed + spare;
    return room;
}

static struct span span_of(struct jinja_value value)
{
    if (value.kind == JINJA_STRING)
        return (struct span){value.text, value.text_room};
    return (struct span){{(const char *)value.items, value.count * sizeof(value)}, value.item_room};
}

/* Returns where the copy ends. */
static char *place(struct jinja_room *room, char *destination, struct jinja_value value)
{
    struct str bytes = span_of(value).bytes;
    memcpy(destination, bytes.data, bytes.length);
    if (value.kind == JINJA_STRING)
        copy_trust(trust_at(room, destination), value, bytes);
    return destination + bytes.length;
}

/* Neither value is empty. */
static struct span join(struct jinja_run *run, struct jinja_value first, struct jinja_value second)
{
    struct span left = span_of(first);
    struct span right = span_of(second);
    size_t length = left.bytes.length + right.bytes.length;

    struct jinja_room *room = right.room;
    if (room && left.bytes.length < right.bytes.length && right.bytes.data == room->low &&
        left.bytes.length <= (size_t)(room->low - room->start)) {
        jinja_spend_bytes(run, left.bytes.length);
        room->low -= left.bytes.length;
        place(room, room->low, first);
        return (struct span){{room->low, length}, room};
    }

    room = left.room;
    if (!room || left.bytes.data + left.bytes.length != room->high ||
        right.bytes.length > (size_t)(room->end - room->high)) {
        /* Only what has grown before is likely to grow again. */
        bool is_growing = left.bytes.length < right.bytes.length ? right.room : left.room;
        size_t spare = is_growing ? ROUND_UP(length / 4, sizeof(struct jinja_value)) : 0;
        room = new_room(run, first.kind, length, spare);
        room->high = place(room, room->high, first);
    }
    jinja_spend_bytes(run, right.bytes.length);
    room->high = place(room, room->high, second);
    return (struct span){{room->high - length, length}, room};
}

struct jinja_value jinja_concatenate(struct jinja_run *run, struct jinja_value left,
                                     struct jinja_value right)
{
    if (!jinja_truth(left) || !jinja_truth(right)) {
        struct jinja_value whole = jinja_truth(left) ? left : right;
        whole.is_markup = false;
        return whole;
    }
    struct span joined = join(run, left, right);
    if (left.kind == JINJA_STRING)
        return JINJA_VALUE(JINJA_STRING, .characters = left.characters + right.characters,
                           .text = joined.bytes, .text_room = joined.room);
    return JINJA_VALUE(left.kind, .items = (const void *)joined.bytes.data,
                       .count = left.count + right.count, .item_room = joined.room);
}

struct jinja_value jinja_traced_string(struct jinja_run *run, struct str text, const char *trust)
{
    struct jinja_room *room = new_room(run, JINJA_STRING, text.length, 0);
    room->high = room->end;
    memcpy(room->low, text.data, text.length);
    memcpy(trust_at(room, room->low), trust, text.length);
    struct jinja_value string = jinja_string((struct str){room->low, text.length});
    string.text_room = room;
    return string;
}

struct jinja_value jinja_take_string(struct jinja_run *run, size_t start)
{
    struct str text = str_skip(buffer_str(&run->text), start);
    const char *trust = jinja_written_trust(run, start);
    if (text.length == 0 || memcmp(trust, trust + 1, text.length - 1) == 0) {
        enum text_trust level = trust_lowest(trust, MIN_OF(text.length, 1));
        return jinja_with_trust(jinja_string(jinja_take_text(run, start)), level);
    }
    struct jinja_value string = jinja_traced_string(run, text, trust);
    buffer_truncate(&run->text, start);
    buffer_truncate(&run->trust, start);
    return string;
}

enum text_trust jinja_trust_of(struct jinja_value string, struct str part)
{
    return string.text_room ? trust_lowest(trust_at(string.text_room, part.data), part.length)
                            : string.trust;
}

void jinja_write_part(struct jinja_run *run, struct jinja_value string, struct str part)
{
    size_t start = run->text.length;
    jinja_write(run, part);
    if (part.length > 0)
        copy_trust(jinja_written_trust(run, start), string, part);
}

void jinja_write_copies(struct jinja_run *run, struct jinja_value string, int64_t times)
{
    for (int64_t i = 0; i < times && string.text.length > 0; i++)
        jinja_write_part(run, string, string.text);
}
