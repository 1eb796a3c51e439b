#include "router/fleet/fleet.h"

#include <stdlib.h>
#include <xxhash.h>

#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/memory.h"

/* Up to here a new snapshot costs too little to wait for more news. */
#define SMALL_FLEET 64

struct source {
    char *name;
    struct option_list urls;
    bool has_pods;
};

struct router_fleet {
    pthread_mutex_t mutex; /* for replacing `current`, and for taking hold of it */
    struct router_snapshot *_Atomic current;
    _Atomic bool has_news;
    pthread_mutex_t writing; /* for the sources, and while a snapshot is built */
    struct source *sources;
    size_t source_count;
};

static struct router_snapshot *create_snapshot(size_t capacity)
{
    struct router_snapshot *snapshot = memory_alloc(1, sizeof(*snapshot));
    snapshot->workers = memory_alloc(capacity, sizeof(*snapshot->workers));
    snapshot->holders = 1;
    return snapshot;
}

void router_snapshot_release(struct router_snapshot *snapshot)
{
    if (!snapshot || --snapshot->holders > 0)
        return;
    router_pools_free(&snapshot->pools);
    for (size_t i = 0; i < snapshot->count; i++)
        router_worker_release(snapshot->workers[i]);
    free(snapshot->workers);
    free(snapshot);
}

struct router_fleet *router_fleet_create(void)
{
    struct router_fleet *fleet = memory_alloc(1, sizeof(*fleet));
    pthread_mutex_init(&fleet->mutex, NULL);
    pthread_mutex_init(&fleet->writing, NULL);
    struct router_snapshot *empty = create_snapshot(0);
    empty->pools = router_pools_build(empty->workers, 0);
    fleet->current = empty;
    return fleet;
}

void router_fleet_destroy(struct router_fleet *fleet)
{
    for (size_t i = 0; i < fleet->source_count; i++) {
        free(fleet->sources[i].name);
        option_list_free(&fleet->sources[i].urls);
    }
    free(fleet->sources);
    router_snapshot_release(fleet->current);
    pthread_mutex_destroy(&fleet->mutex);
    pthread_mutex_destroy(&fleet->writing);
    free(fleet);
}

static struct source *find_source(struct router_fleet *fleet, const char *name)
{
    for (size_t i = 0; i < fleet->source_count; i++)
        if (strcmp(fleet->sources[i].name, name) == 0)
            return &fleet->sources[i];
    fleet->sources = memory_resize(fleet->sources, fleet->source_count + 1, sizeof(struct source));
    fleet->sources[fleet->source_count] = (struct source){.name = memory_format("%s", name)};
    return &fleet->sources[fleet->source_count++];
}

static int compare_urls(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

/* Free the array, whose texts are borrowed. */
static const char **sorted_urls(const struct router_fleet *fleet, size_t *count)
{
    size_t total = 0;
    for (size_t i = 0; i < fleet->source_count; i++)
        total += fleet->sources[i].urls.count;
    const char **urls = memory_alloc(total, sizeof(*urls));
    *count = 0;
    for (size_t i = 0; i < fleet->source_count; i++)
        for (size_t j = 0; j < fleet->sources[i].urls.count; j++)
            urls[(*count)++] = fleet->sources[i].urls.items[j];
    qsort(urls, *count, sizeof(*urls), compare_urls);
    return urls;
}

static struct router_worker *create_worker(const struct router_snapshot *old, const char *url,
                                           int64_t now_ms)
{
    struct router_worker *worker = router_worker_create(url);
    worker->listed_ms = now_ms;
    worker->is_among_first = router_pools_find(&old->pools, 0)->count == 0;
    return worker;
}

/* Walks the old set and the new URLs side by side. */
static struct router_snapshot *merge(const struct router_snapshot *old, const char **urls,
                                     size_t url_count)
{
    struct router_snapshot *merged = create_snapshot(url_count);
    int64_t now_ms = clock_now_ms();
    size_t at_old = 0;
    size_t at_url = 0;
    while (at_old < old->count || at_url < url_count) {
        int order = at_url == url_count    ? -1
                    : at_old == old->count ? 1
                                           : strcmp(old->workers[at_old]->url, urls[at_url]);
        if (order < 0) {
            old->workers[at_old]->has_left = true;
            log_info("worker %s has left the set", old->workers[at_old++]->url);
            continue;
        }
        const char *url = urls[at_url];
        merged->workers[merged->count++] = order == 0 ? router_worker_hold(old->workers[at_old++])
                                                      : create_worker(old, url, now_ms);
        while (at_url < url_count && strcmp(urls[at_url], url) == 0)
            at_url++;
    }
    return merged;
}

static bool are_equal(const struct option_list *a, const struct option_list *b)
{
    bool equal = a->count == b->count;
    for (size_t i = 0; equal && i < a->count; i++)
        equal = strcmp(a->items[i], b->items[i]) == 0;
    return equal;
}

static int compare_url_with_worker(const void *url, const void *worker)
{
    return strcmp(url, (*(struct router_worker *const *)worker)->url);
}

static void mark_workers(const struct router_snapshot *snapshot, const struct source *source)
{
    uint64_t hash = XXH3_64bits(source->name, strlen(source->name));
    for (size_t i = 0; i < source->urls.count; i++) {
        struct router_worker **found =
            bsearch(source->urls.items[i], snapshot->workers, snapshot->count,
                    sizeof(*snapshot->workers), compare_url_with_worker);
        (*found)->source = hash;
        if (source->has_pods)
            (*found)->is_pod = true;
    }
}

static void rebuild(struct router_fleet *fleet)
{
    size_t count;
    const char **urls = sorted_urls(fleet, &count);
    struct router_snapshot *old = fleet->current;
    struct router_snapshot *fresh = merge(old, urls, count);
    for (size_t i = 0; i < fleet->source_count; i++)
        mark_workers(fresh, &fleet->sources[i]);
    fresh->pools = router_pools_build(fresh->workers, fresh->count);
    router_pools_await(&fresh->pools, &old->pools, clock_now_ms());
    pthread_mutex_lock(&fleet->mutex);
    fleet->current = fresh;
    pthread_mutex_unlock(&fleet->mutex);
    router_snapshot_release(old);
    free(urls);
}

static void set_source(struct router_fleet *fleet, const char *source,
                       const struct option_list *urls, bool has_pods)
{
    pthread_mutex_lock(&fleet->writing);
    struct source *kept = find_source(fleet, source);
    kept->has_pods = has_pods;
    bool is_same = are_equal(&kept->urls, urls);
    if (!is_same) {
        option_list_free(&kept->urls);
        kept->urls = (struct option_list){0};
        for (size_t i = 0; i < urls->count; i++)
            option_list_append(&kept->urls, memory_format("%s", urls->items[i]));
        rebuild(fleet);
    }
    if (urls->count == 0) {
        free(kept->name);
        *kept = fleet->sources[--fleet->source_count];
    }
    pthread_mutex_unlock(&fleet->writing);
}

void router_fleet_set(struct router_fleet *fleet, const char *source,
                      const struct option_list *urls)
{
    set_source(fleet, source, urls, false);
}

void router_fleet_set_pods(struct router_fleet *fleet, const char *source,
                           const struct option_list *urls)
{
    set_source(fleet, source, urls, true);
}

void router_fleet_enrol(struct router_fleet *fleet, struct router_worker *worker,
                        struct router_roster *roster)
{
    if (!router_worker_set_roster(worker, roster))
        return;
    pthread_mutex_lock(&fleet->writing);
    if (fleet->current->count <= SMALL_FLEET)
        rebuild(fleet);
    else
        fleet->has_news = true;
    pthread_mutex_unlock(&fleet->writing);
}

void router_fleet_regroup(struct router_fleet *fleet)
{
    if (!atomic_exchange(&fleet->has_news, false))
        return;
    pthread_mutex_lock(&fleet->writing);
    rebuild(fleet);
    pthread_mutex_unlock(&fleet->writing);
}

const struct router_snapshot *router_fleet_view(struct router_fleet *fleet,
                                                struct router_snapshot **held)
{
    if (*held && *held == fleet->current)
        return *held;
    router_snapshot_release(*held);
    pthread_mutex_lock(&fleet->mutex);
    *held = fleet->current;
    (*held)->holders++;
    pthread_mutex_unlock(&fleet->mutex);
    return *held;
}

size_t router_snapshot_routable_count(const struct router_snapshot *snapshot)
{
    size_t count = 0;
    for (size_t i = 0; i < snapshot->count; i++)
        count += snapshot->workers[i]->routable;
    return count;
}

size_t router_fleet_routable_count(struct router_fleet *fleet)
{
    pthread_mutex_lock(&fleet->mutex);
    size_t count = router_snapshot_routable_count(fleet->current);
    pthread_mutex_unlock(&fleet->mutex);
    return count;
}
