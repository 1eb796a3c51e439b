#include "router/dispatch/summary.h"

#include <inttypes.h>

#include "common/base/clock.h"
#include "router/dispatch/outlook.h"

/* No name has this hash. Clients make up names without end, and they all fare alike. */
#define UNLISTED_MODEL 2

struct group {
    struct router_ticket needs;
    size_t count;
    size_t resume_count;
    int64_t first_entered_ms;
};

struct summary {
    const struct router_pools *pools;
    int64_t now_ms;
    struct group groups[ROUTER_MAX_WAITING_GROUPS];
    size_t group_count;
    struct group rest;
};

static bool are_alike(const struct router_ticket *a, const struct router_ticket *b)
{
    return a->model == b->model && a->begun_model == b->begun_model &&
           a->fingerprint == b->fingerprint && a->barred_roles == b->barred_roles &&
           a->routes == b->routes && a->needs_lockstep == b->needs_lockstep &&
           a->needs_listing == b->needs_listing && a->alone == b->alone &&
           a->failed_alone_id == b->failed_alone_id && a->not_before_ms == b->not_before_ms;
}

static struct group *find_group(struct summary *summary, const struct router_ticket *ticket)
{
    bool is_listed = ticket->model == 0 || router_pools_offer(summary->pools, ticket->model);
    struct router_ticket needs = {
        .model = is_listed ? ticket->model : UNLISTED_MODEL,
        .begun_model = ticket->begun_model,
        .fingerprint = ticket->fingerprint,
        .routes = ticket->routes,
        .barred_roles = ticket->barred_roles,
        .needs_listing = ticket->needs_listing,
        .needs_lockstep = ticket->needs_lockstep,
        .alone = ticket->alone,
        .failed_alone_id = ticket->failed_alone_id,
        .not_before_ms = summary->now_ms < ticket->not_before_ms ? INT64_MAX : 0,
    };
    for (size_t i = 0; i < summary->group_count; i++)
        if (are_alike(&summary->groups[i].needs, &needs))
            return &summary->groups[i];
    if (summary->group_count == ROUTER_MAX_WAITING_GROUPS)
        return &summary->rest;
    summary->groups[summary->group_count].needs = needs;
    return &summary->groups[summary->group_count++];
}

static void count_ticket(void *context, const struct router_ticket *ticket, int64_t entered_ms)
{
    struct group *group = find_group(context, ticket);
    if (group->count++ == 0 || entered_ms < group->first_entered_ms)
        group->first_entered_ms = entered_ms;
    group->resume_count += ticket->priority == ROUTER_RESUME;
}

/* Leaves the object open. */
static void write_counts(struct buffer *out, const struct group *group, const char *reason,
                         const char *message)
{
    buffer_format(out, "{\"reason\":\"%s\",\"count\":%zu,\"resumes\":%zu,\"longest_s\":%.1f",
                  reason, group->count, group->resume_count,
                  (double)(clock_now_ms() - group->first_entered_ms) / 1000);
    json_write_text_member(out, "message", message);
}

static void write_group(struct buffer *out, const struct group *group,
                        const struct router_pools *pools)
{
    const struct router_worker *awaited;
    enum router_wait wait = router_outlook_find(pools, &group->needs, &awaited).wait;
    const struct router_offer *offer = router_pools_offer(pools, group->needs.model);
    write_counts(out, group, router_wait_name(wait), router_wait_cause(wait));
    json_write_text_member(out, "model", offer ? offer->model.name : NULL);
    json_write_text_member(out, "worker", awaited ? awaited->url : NULL);
    if (group->needs.fingerprint != 0)
        buffer_format(out, ",\"fingerprint\":\"%016" PRIx64 "\"}", group->needs.fingerprint);
    else
        buffer_append(out, STR(",\"fingerprint\":null}"));
}

void router_summary_write(struct buffer *out, struct router_queue *queue,
                          const struct router_pools *pools)
{
    struct summary summary = {.pools = pools, .now_ms = clock_now_ms()};
    router_queue_visit(queue, count_ticket, &summary);
    buffer_append_byte(out, '[');
    for (size_t i = 0; i < summary.group_count; i++) {
        buffer_append(out, i > 0 ? STR(",") : STR(""));
        write_group(out, &summary.groups[i], pools);
    }
    if (summary.rest.count > 0) {
        buffer_append_byte(out, ',');
        write_counts(out, &summary.rest, "various",
                     "too many kinds of request wait to list them all");
        buffer_append(out, STR(",\"model\":null,\"worker\":null,\"fingerprint\":null}"));
    }
    buffer_append_byte(out, ']');
}
