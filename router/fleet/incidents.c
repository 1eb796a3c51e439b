#include "router/fleet/incidents.h"

#include <math.h>

#include "common/base/clock.h"
#include "common/base/log.h"

#define MAX_LOGGED 64
#define MAX_OWN 16

static size_t first_recent(const json_object *incidents)
{
    size_t count = json_count(incidents);
    return count > MAX_LOGGED ? count - MAX_LOGGED : 0;
}

/* Not by its `gpus`, which it gains a moment later. */
static bool is_same(const json_object *a, const json_object *b)
{
    return json_object_equal(json_member(a, "time"), json_member(b, "time")) &&
           json_object_equal(json_member(a, "message"), json_member(b, "message"));
}

static const json_object *find_among(const json_object *incident, const json_object *incidents)
{
    size_t first = first_recent(incidents);
    /* The router's own are among these, and must not push out any that it has logged. */
    for (size_t i = first - MIN_OF(first, 2 * MAX_OWN); i < json_count(incidents); i++)
        if (is_same(incident, json_object_array_get_idx(incidents, i)))
            return json_object_array_get_idx(incidents, i);
    return NULL;
}

static void log_gpus(const char *url, const json_object *gpus)
{
    for (size_t i = 0; i < MIN_OF(json_count(gpus), MAX_LOGGED); i++) {
        const json_object *gpu = json_object_array_get_idx(gpus, i);
        struct str summary = json_to_str(json_member(gpu, "summary"));
        if (summary.data)
            log_warning("worker %s, the GPU of rank %d: %.*s", url,
                        json_object_get_int(json_member(gpu, "rank")), STR_ARG(summary));
    }
}

static void log_incident(const char *url, const json_object *incident)
{
    struct str time = json_to_str(json_member(incident, "time"));
    struct str message = json_to_str(json_member(incident, "message"));
    if (message.data)
        log_warning("worker %s had an incident at %.*s: %.*s", url, STR_ARG(time),
                    STR_ARG(message));
}

void router_incidents_log_new(const char *url, const json_object *status,
                              const json_object *old_status)
{
    const json_object *known = json_member(old_status, "incidents");
    const json_object *incidents = json_member(status, "incidents");
    for (size_t i = first_recent(incidents); i < json_count(incidents); i++) {
        json_object *incident = json_object_array_get_idx(incidents, i);
        const json_object *before = find_among(incident, known);
        if (!before)
            log_incident(url, incident);
        if (!json_member(before, "gpus"))
            log_gpus(url, json_member(incident, "gpus"));
    }
}

static const char *time_of(const json_object *incident)
{
    const char *time = json_to_str(json_member(incident, "time")).data;
    return time ? time : "";
}

/* They stay in the order of their times. */
static void show(json_object *incident, json_object *status)
{
    json_object *incidents = json_member(status, "incidents");
    if (!json_object_is_type(incidents, json_type_array))
        return;
    size_t at = json_count(incidents);
    for (size_t first = first_recent(incidents); at > first; at--) {
        json_object *later = json_object_array_get_idx(incidents, at - 1);
        if (strcmp(time_of(later), time_of(incident)) <= 0)
            break;
        json_object_array_put_idx(incidents, at, json_object_get(later));
    }
    json_object_array_put_idx(incidents, at, json_object_get(incident));
}

void router_incidents_add(json_object **own, const char *url,
                          const struct router_incident *incident, json_object *status)
{
    char time[CLOCK_TEXT_SIZE];
    clock_format(clock_wall_ms(), time);
    json_object *entry = json_object_new_object();
    json_object_object_add(entry, "time", json_object_new_string(time));
    json_object_object_add(entry, "reason", json_object_new_string(incident->reason));
    json_object_object_add(entry, "rank",
                           incident->rank >= 0 ? json_object_new_int(incident->rank) : NULL);
    if (incident->factor > 0)
        json_object_object_add(entry, "factor",
                               json_object_new_double(round((double)incident->factor * 10) / 10));
    json_object_object_add(entry, "message", json_object_new_string(incident->message));

    if (!*own)
        *own = json_object_new_array();
    if (json_count(*own) == MAX_OWN)
        json_object_array_del_idx(*own, 0, 1);
    json_object_array_add(*own, entry);
    show(entry, status);
    log_incident(url, entry);
}

void router_incidents_show(const json_object *own, json_object *status)
{
    for (size_t i = 0; i < json_count(own); i++)
        show(json_object_array_get_idx(own, i), status);
}
