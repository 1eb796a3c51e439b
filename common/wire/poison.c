#include "common/wire/poison.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <xxhash.h>

#include "common/base/memory.h"

/* Every request is looked up, so a hash may lie in only one small set of entries. */
#define SET_COUNT 512
#define SET_SIZE 8
#define REMEMBER_MS (INT64_C(3600) * 1000)

struct poison_entry {
    uint64_t hash;
    int64_t forget_ms; /* 0 if never used */
    uint32_t strikes;
};

struct poison_list {
    _Atomic int64_t empty_ms; /* when every entry will have been forgotten */
    pthread_mutex_t lock;
    struct poison_entry sets[SET_COUNT][SET_SIZE];
};

struct poison_list *poison_create(void)
{
    struct poison_list *list = memory_alloc(1, sizeof(*list));
    pthread_mutex_init(&list->lock, NULL);
    return list;
}

void poison_destroy(struct poison_list *list)
{
    if (!list)
        return;
    pthread_mutex_destroy(&list->lock);
    free(list);
}

bool poison_is_empty(const struct poison_list *list, int64_t now_ms)
{
    return now_ms >= list->empty_ms;
}

uint64_t poison_hash(struct tenant tenant, struct str body)
{
    return XXH3_64bits_withSeed(body.data, body.length, tenant.low);
}

/* The hash's own entry, or else the one that it would replace: the next to be forgotten. */
static struct poison_entry *entry_for(struct poison_list *list, uint64_t hash)
{
    struct poison_entry *set = list->sets[hash % SET_COUNT], *oldest = set;
    for (struct poison_entry *entry = set; entry < set + SET_SIZE; entry++) {
        if (entry->hash == hash)
            return entry;
        if (entry->forget_ms < oldest->forget_ms)
            oldest = entry;
    }
    return oldest;
}

static uint32_t strikes_in(const struct poison_entry *entry, uint64_t hash, int64_t now_ms)
{
    return entry->hash == hash && now_ms < entry->forget_ms ? entry->strikes : 0;
}

static void remember(struct poison_list *list, uint64_t hash, int64_t now_ms, uint32_t strikes)
{
    pthread_mutex_lock(&list->lock);
    struct poison_entry *entry = entry_for(list, hash);
    strikes += strikes_in(entry, hash, now_ms);
    *entry = (struct poison_entry){hash, now_ms + REMEMBER_MS, strikes};
    if (entry->forget_ms > list->empty_ms)
        list->empty_ms = entry->forget_ms;
    pthread_mutex_unlock(&list->lock);
}

void poison_suspect(struct poison_list *list, uint64_t hash, int64_t now_ms)
{
    remember(list, hash, now_ms, 0);
}

void poison_strike(struct poison_list *list, uint64_t hash, int64_t now_ms)
{
    remember(list, hash, now_ms, 1);
}

bool poison_is_suspect(struct poison_list *list, uint64_t hash, int64_t now_ms)
{
    pthread_mutex_lock(&list->lock);
    const struct poison_entry *entry = entry_for(list, hash);
    bool is_suspect = entry->hash == hash && now_ms < entry->forget_ms;
    pthread_mutex_unlock(&list->lock);
    return is_suspect;
}

void poison_forget(struct poison_list *list, uint64_t hash)
{
    pthread_mutex_lock(&list->lock);
    struct poison_entry *entry = entry_for(list, hash);
    if (entry->hash == hash)
        *entry = (struct poison_entry){0};
    pthread_mutex_unlock(&list->lock);
}

uint32_t poison_strikes(struct poison_list *list, uint64_t hash, int64_t now_ms)
{
    pthread_mutex_lock(&list->lock);
    uint32_t strikes = strikes_in(entry_for(list, hash), hash, now_ms);
    pthread_mutex_unlock(&list->lock);
    return strikes;
}

void poison_problem(struct http_problem *problem)
{
    http_problem_format(problem, 422, "poison_request", NULL,
                        "this request made the model fail %d times while it ran alone, so it is "
                        "refused for an hour; do not send it again unchanged",
                        POISON_STRIKES);
}
