#include "router/engines/stops.h"

#include "common/base/utf8.h"
#include "router/request/skim.h"

struct reader {
    struct str rest;
    struct buffer storage;
    struct str json, text; /* of the present one */
};

static struct reader read_stops(struct str stops)
{
    return (struct reader){.rest = str_starts_with(stops, STR("[")) ? str_skip(stops, 1) : stops};
}

/* Frees the reader when it returns false. */
static bool next_stop(struct reader *reader)
{
    while ((reader->json = router_skim_value(&reader->rest)).length > 0) {
        buffer_truncate(&reader->storage, 0);
        reader->text = router_skim_string(reader->json, &reader->storage);
        if (reader->text.length > 0)
            return true;
    }
    buffer_free(&reader->storage);
    return false;
}

size_t foreign_stops_longest(struct str stops)
{
    size_t longest = 0;
    for (struct reader reader = read_stops(stops); next_stop(&reader);)
        longest = MAX_OF(longest, utf8_count(reader.text));
    return longest;
}

struct foreign_stop foreign_stops_find(struct str stops, struct str text, size_t from)
{
    struct foreign_stop first = {.end = SIZE_MAX};
    for (struct reader reader = read_stops(stops); next_stop(&reader);) {
        size_t length = reader.text.length;
        size_t earliest = from + 1 - MIN_OF(from + 1, length);
        size_t found = str_find(str_skip(text, earliest), reader.text);
        if (found != STR_NOT_FOUND && earliest + found + length < first.end)
            first = (struct foreign_stop){reader.json, earliest + found, earliest + found + length};
    }
    return first;
}

bool foreign_stops_may_follow(struct str stops, struct str text)
{
    bool may_follow = false;
    for (struct reader reader = read_stops(stops); next_stop(&reader);)
        for (size_t i = 1; i < reader.text.length && i <= text.length && !may_follow; i++)
            may_follow = str_ends_with(text, str_take(reader.text, i));
    return may_follow;
}
