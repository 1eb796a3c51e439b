#include "router/engines/events.h"

#include "common/base/macros.h"

/* More than these are carrying something, in a field that we do not know. */
#define MAX_OPENINGS 4
#define MAX_OPENING_BYTES (4 * KIB)

size_t router_events_find_end(struct str bytes, size_t from)
{
    for (const char *feed;
         from < bytes.length && (feed = memchr(bytes.data + from, '\n', bytes.length - from));) {
        from = (size_t)(feed - bytes.data) + 1;
        struct str before = str_take(bytes, from - 1);
        if (str_ends_with(before, STR("\r")))
            before.length--;
        if (before.length == 0 || str_ends_with(before, STR("\n")))
            return from;
    }
    return 0;
}

static bool contains(struct str event, const char *part)
{
    return str_find(event, str_from(part)) != STR_NOT_FOUND;
}

bool router_event_has_data(struct str event)
{
    return str_starts_with(event, STR("data:")) || contains(event, "\ndata:");
}

bool router_event_is_done(struct str event)
{
    return event.length < 24 && contains(event, "[DONE]");
}

static bool has_empty(struct str event, const char *key)
{
    struct str rest = str_skip(event, str_find(event, str_from(key)));
    rest = str_trim(str_skip(rest, strlen(key)));
    return rest.length == 0 || str_starts_with(rest, STR("\"\"")) ||
           str_starts_with(rest, STR("null"));
}

/* What engines send before they have generated anything. */
static bool is_opening(struct str event)
{
    if (contains(event, "\"response.created\"") || contains(event, "\"response.in_progress\"") ||
        contains(event, "\"message_start\""))
        return true;
    return event.length <= MAX_OPENING_BYTES && contains(event, "\"role\":") &&
           has_empty(event, "\"content\":") && has_empty(event, "\"reasoning_content\":") &&
           has_empty(event, "\"reasoning\":") && has_empty(event, "\"tool_calls\":") &&
           has_empty(event, "\"finish_reason\":");
}

struct router_batch router_events_take(struct router_events *events, struct str bytes)
{
    struct router_batch batch = {0};
    size_t start = events->held;
    for (size_t end; (end = router_events_find_end(bytes, MAX_OF(start, events->scanned))) != 0;
         start = end) {
        struct str event = str_skip(str_take(bytes, end), start);
        batch.error = foreign_error_in_event(event);
        if (batch.error.status != 0) {
            batch.error_event = event;
            break;
        }
        if (!router_event_has_data(event) ||
            (!events->begun && events->opening_count++ < MAX_OPENINGS && is_opening(event)))
            continue;
        events->begun = batch.has_data = true;
        events->done = router_event_is_done(event);
    }
    batch.length = events->begun ? start : 0;
    events->held = start - batch.length;
    events->scanned = bytes.length - batch.length;
    return batch;
}
