#include "router/engines/habits.h"

#include "router/engines/chunk.h"
#include "router/engines/events.h"
#include "router/request/skim.h"

static enum foreign_thought_count find_thought_count(struct str usage)
{
    struct str details = router_skim_field(usage, STR("completion_tokens_details"));
    uint32_t count;
    if (router_skim_count(router_skim_field(details, STR("reasoning_tokens")), &count))
        return FOREIGN_COUNTED_IN_DETAILS;
    return router_skim_count(router_skim_field(usage, STR("reasoning_tokens")), &count)
               ? FOREIGN_COUNTED_BESIDE_TOTALS
               : FOREIGN_UNCOUNTED;
}

void foreign_habits_read_usage(struct foreign_habits *habits, enum foreign_route route,
                               struct str stream)
{
    for (size_t end; (end = router_events_find_end(stream, 0)) != 0;
         stream = str_skip(stream, end)) {
        struct foreign_chunk chunk;
        if (!foreign_chunk_read(&chunk, str_take(stream, end), STR("")) || chunk.has_choice ||
            chunk.usage.value.length == 0)
            continue;
        habits->thought_counts[route] = find_thought_count(chunk.usage.value);
        struct str object = str_trim(str_skip(chunk.event, strlen("data:")));
        struct str name = router_skim_field(object, STR("system_fingerprint"));
        if (str_starts_with(name, STR("\"")) && name.length < sizeof(habits->system_fingerprint)) {
            memcpy(habits->system_fingerprint, name.data, name.length);
            habits->system_fingerprint[name.length] = '\0';
        }
    }
}
