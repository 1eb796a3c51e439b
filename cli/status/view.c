#include "cli/status/view.h"

#include <inttypes.h>
#include <stdlib.h>

#include "cli/terminal.h"
#include "common/base/memory.h"

#define MAX_SHOWN_INCIDENTS 10

struct view_worker {
    struct str url;
    const json_object *entry; /* what a router says of it; NULL if the worker itself was asked */
    const json_object *status;
};

struct view_incident {
    struct str url;
    const json_object *fields;
    size_t order; /* among those with the same time */
};

static bool is_router(const json_object *status)
{
    return json_object_is_type(json_member(status, "workers"), json_type_array);
}

bool status_is_known(const json_object *status)
{
    return is_router(status) || json_to_str(json_member(status, "state")).data;
}

static bool is_routable(const struct view_worker *worker)
{
    return json_object_get_boolean(json_member(worker->entry, "routable"));
}

static void add_field(struct terminal_table *table, const json_object *object, const char *key)
{
    const json_object *value = json_member(object, key);
    int64_t integer;
    if (json_to_integer(value, &integer))
        terminal_cell_format(table, "%" PRId64, integer);
    else
        terminal_cell(table, json_to_str(value).length > 0 ? json_to_str(value) : STR("-"));
}

static void add_measure(struct terminal_table *table, const json_object *value, double scale,
                        const char *unit)
{
    double number;
    if (json_to_number(value, &number))
        terminal_cell_format(table, "%.1f%s", number * scale, unit);
    else
        terminal_cell(table, STR("-"));
}

/* A dash for one that is sound, so that a slow one stands out. */
static void add_slowdown(struct terminal_table *table, const json_object *object)
{
    const json_object *slowdown = json_member(object, "slowdown");
    add_measure(table, json_object_get_double(slowdown) > 1 ? slowdown : NULL, 1, "x");
}

static void write_workers(struct buffer *out, const struct view_worker *workers, size_t count,
                          bool has_router)
{
    struct terminal_table table = {.alignment = has_router ? "llrlrrrrrrrl" : "llrrrrrrrl"};
    terminal_headings(&table, has_router ? "WORKER|ROUTABLE|IN FLIGHT" : "WORKER");
    terminal_headings(&table, "STATE|SLOW|RUNNING|WAITING|KV CACHE|PROBED|RESTARTS|PID|MODEL");
    for (const struct view_worker *worker = workers; worker < workers + count; worker++) {
        const json_object *load = json_member(worker->status, "load");
        terminal_cell(&table, worker->url);
        if (has_router) {
            terminal_cell(&table, is_routable(worker) ? STR("yes") : STR("no"));
            add_field(&table, worker->entry, "in_flight");
        }
        /* A dead worker's last word may be "ready": the router knows better. */
        add_field(&table, json_member(worker->entry, "state") ? worker->entry : worker->status,
                  "state");
        /* The router also knows of workers that are only slow beside their peers. */
        bool is_weighed = json_object_get_double(json_member(worker->entry, "slowdown")) > 1;
        add_slowdown(&table, is_weighed ? worker->entry : worker->status);
        add_field(&table, load, "running");
        add_field(&table, load, "waiting");
        add_measure(&table, json_member(load, "kv_usage"), 100, "%");
        add_measure(&table, json_member(json_member(worker->status, "probe"), "age_s"), 1, "s ago");
        add_field(&table, worker->status, "restarts");
        add_field(&table, worker->status, "pid");
        add_field(&table, worker->status, "model");
    }
    terminal_table_finish(&table, out);
}

/* What the router, or else the worker, says is going on. */
static void write_messages(struct buffer *out, const struct view_worker *workers, size_t count)
{
    const char *gap = "\n";
    for (const struct view_worker *worker = workers; worker < workers + count; worker++) {
        struct str message = json_to_str(json_member(worker->entry, "message"));
        if (message.length == 0)
            message = json_to_str(json_member(worker->status, "message"));
        if (message.length == 0)
            continue;
        buffer_append(out, str_from(gap));
        terminal_append(out, worker->url);
        buffer_append(out, STR(": "));
        terminal_append(out, message);
        buffer_append_byte(out, '\n');
        gap = "";
    }
}

static void write_ranks(struct buffer *out, const struct view_worker *workers, size_t count)
{
    static const char *const keys[] = {"rank", "pid", "device", "step", "layer", "phase"};
    struct terminal_table table = {.alignment = "lrrlrrlrrr"};
    size_t row_count = 0;
    for (const struct view_worker *worker = workers; worker < workers + count; worker++) {
        const json_object *ranks = json_member(worker->status, "ranks");
        for (size_t i = 0; i < json_count(ranks); i++) {
            const json_object *rank = json_object_array_get_idx(ranks, i);
            if (row_count++ == 0) {
                buffer_append_byte(out, '\n');
                terminal_headings(
                    &table, "WORKER|RANK|PID|DEVICE|STEP|LAYER|PHASE|IDLE|SLOW|WEIGHTS CHECKED");
            }
            terminal_cell(&table, worker->url);
            for (size_t key = 0; key < COUNT_OF(keys); key++)
                add_field(&table, rank, keys[key]);
            add_measure(&table, json_member(rank, "idle_s"), 1, "s");
            add_slowdown(&table, rank);
            const json_object *weights = json_member(rank, "weights");
            bool has_passed = json_object_get_int64(json_member(weights, "passes")) > 0;
            add_measure(&table, has_passed ? json_member(weights, "age_s") : NULL, 1, "s ago");
        }
    }
    terminal_table_finish(&table, out);
}

static void write_waiting(struct buffer *out, const json_object *groups)
{
    if (json_count(groups) == 0)
        return;
    buffer_append(out, STR("\nWaiting in the router:\n"));
    struct terminal_table table = {.alignment = "rrllll"};
    terminal_headings(&table, "REQUESTS|LONGEST|MODEL|FOR|WORKER|WHY");
    for (size_t i = 0; i < json_count(groups); i++) {
        const json_object *group = json_object_array_get_idx(groups, i);
        add_field(&table, group, "count");
        add_measure(&table, json_member(group, "longest_s"), 1, "s");
        add_field(&table, group, "model");
        add_field(&table, group, "reason");
        add_field(&table, group, "worker");
        add_field(&table, group, "message");
    }
    terminal_table_finish(&table, out);
}

static const char *time_of(const struct view_incident *incident)
{
    struct str time = json_to_str(json_member(incident->fields, "time"));
    return time.data ? time.data : "";
}

static int compare_incidents(const void *left, const void *right)
{
    const struct view_incident *a = left;
    const struct view_incident *b = right;
    int by_time = strcmp(time_of(a), time_of(b));
    return by_time != 0 ? by_time : (a->order > b->order) - (a->order < b->order);
}

/* What NVML knew, in rows of their own under the incident. */
static void add_gpus(struct terminal_table *table, const json_object *gpus)
{
    for (size_t i = 0; i < json_count(gpus); i++) {
        const json_object *gpu = json_object_array_get_idx(gpus, i);
        terminal_headings(table, " | |its GPU");
        add_field(table, gpu, "rank");
        add_field(table, gpu, "summary");
    }
}

static void write_incidents(struct buffer *out, const struct view_worker *workers, size_t count)
{
    struct view_incident *all = NULL;
    size_t total = 0;
    size_t capacity = 0;
    for (const struct view_worker *worker = workers; worker < workers + count; worker++) {
        const json_object *incidents = json_member(worker->status, "incidents");
        for (size_t i = 0; i < json_count(incidents); i++, total++) {
            all = memory_grow(all, &capacity, total + 1, sizeof(*all));
            all[total] =
                (struct view_incident){worker->url, json_object_array_get_idx(incidents, i), total};
        }
    }
    if (total == 0) {
        buffer_append(out, STR("\nNo incidents.\n"));
        return;
    }

    qsort(all, total, sizeof(*all), compare_incidents);
    size_t hidden = total - MIN_OF(total, MAX_SHOWN_INCIDENTS);
    if (hidden > 0)
        buffer_format(out, "\nThe last %zu of %zu incidents (--json has all):\n", total - hidden,
                      total);
    else
        buffer_append(out, STR("\nIncidents:\n"));
    struct terminal_table table = {.alignment = "lllrl"};
    terminal_headings(&table, "TIME|WORKER|REASON|RANK|MESSAGE");
    for (const struct view_incident *incident = all + hidden; incident < all + total; incident++) {
        add_field(&table, incident->fields, "time");
        terminal_cell(&table, incident->url);
        add_field(&table, incident->fields, "reason");
        add_field(&table, incident->fields, "rank");
        add_field(&table, incident->fields, "message");
        add_gpus(&table, json_member(incident->fields, "gpus"));
    }
    terminal_table_finish(&table, out);
    free(all);
}

static void write_router_line(struct buffer *out, const char *url, const json_object *status,
                              const struct view_worker *workers, size_t count)
{
    size_t routable = 0;
    for (size_t i = 0; i < count; i++)
        routable += is_routable(&workers[i]);
    buffer_format(out, "Router %s: ", url);
    struct str state = json_to_str(json_member(status, "state"));
    terminal_append(out, state);
    buffer_format(out, "%s%zu of %zu workers routable", state.length > 0 ? ", " : "", routable,
                  count);
    int64_t queued;
    if (json_to_integer(json_member(status, "queued"), &queued))
        buffer_format(out, ", %" PRId64 " queued", queued);
    buffer_append(out, count > 0 ? STR("\n\n") : STR("\n"));
}

/* Only the counts that are not zero. */
static void write_setbacks(struct buffer *out, const json_object *status)
{
    const json_object *moves = json_member(status, "moves");
    const struct {
        const json_object *count;
        const char *what;
    } counts[] = {
        {json_member(moves, "slow"), "moved off slow workers"},
        {json_member(moves, "queued"), "moved off busy workers"},
        {json_member(status, "queue_timeouts"), "timed out waiting"},
    };
    bool has_any = false;
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        int64_t count;
        if (!json_to_integer(counts[i].count, &count) || count == 0)
            continue;
        buffer_format(out, "%s%" PRId64 " %s",
                      has_any ? ", " : "\nRequests since its start: ", count, counts[i].what);
        has_any = true;
    }
    if (has_any)
        buffer_append(out, STR(".\n"));
}

void status_write_view(struct buffer *out, const char *url, const json_object *status)
{
    const json_object *entries = json_member(status, "workers");
    size_t count = is_router(status) ? json_count(entries) : 1;
    struct view_worker *workers = memory_alloc(count, sizeof(*workers));
    if (is_router(status)) {
        for (size_t i = 0; i < count; i++) {
            const json_object *entry = json_object_array_get_idx(entries, i);
            workers[i] = (struct view_worker){json_to_str(json_member(entry, "url")), entry,
                                              json_member(entry, "status")};
        }
        write_router_line(out, url, status, workers, count);
    } else {
        workers[0] = (struct view_worker){.url = str_from(url), .status = status};
    }
    if (count > 0) {
        write_workers(out, workers, count, is_router(status));
        write_messages(out, workers, count);
    }
    write_setbacks(out, status);
    write_waiting(out, json_member(status, "waiting"));
    if (count > 0) {
        write_ranks(out, workers, count);
        write_incidents(out, workers, count);
    }
    free(workers);
}
