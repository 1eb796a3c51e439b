#include "common/wire/poison.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "common/base/memory.h"

/* Every request is looked up, so a hash may lie in only one small set of entries. */
#define SET_COUNT 512
#define SET_SIZE 8
#define REMEMBER_MS (INT64_C(3600) * 1000)

/*
 * So a request is poison after two plain failures or four indirect ones. Among many other failures
 * it takes eight in a row, or 32 if it runs well between them.
 */
#define PROOF 32
#define PLAIN_WEIGHT 16
#define INDIRECT_WEIGHT 8
#define UNSTEADY_WEIGHT 1
#define STREAK_WEIGHT 3

#define KEPT_FAILURES 32
#define RECENT_MS 60000
#define UNSTEADY_FAILURES 2
#define KEPT_OWN_FAILURES 4

struct poison_entry {
    uint64_t hash;
    int64_t forget_ms; /* 0 if never used */
    enum suspicion suspicion;
    uint32_t evidence;
    uint32_t streak;                      /* more evidence, which lapses once it has run well */
    uint64_t failures[KEPT_OWN_FAILURES]; /* that it was in, the latest first */
};

struct poison_failure {
    uint64_t id; /* 0 if never used */
    int64_t time_ms;
    bool is_explained; /* a request that was in it has failed alone */
};

struct poison_list {
    _Atomic int64_t empty_ms; /* when every entry will have been forgotten */
    pthread_mutex_t lock;
    struct poison_entry sets[SET_COUNT][SET_SIZE];
    struct poison_failure failures[KEPT_FAILURES];
    size_t failure_count;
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

/* A copy of the hash's entry, or a blank one. */
static struct poison_entry read_entry(struct poison_list *list, uint64_t hash, int64_t now_ms)
{
    const struct poison_entry *entry = entry_for(list, hash);
    return entry->hash == hash && now_ms < entry->forget_ms ? *entry
                                                            : (struct poison_entry){.hash = hash};
}

static struct poison_case case_of(const struct poison_entry *entry)
{
    uint32_t weight = entry->evidence + entry->streak;
    return (struct poison_case){entry->suspicion, weight >= PROOF / 2, weight >= PROOF};
}

struct poison_case poison_look_up(struct poison_list *list, uint64_t hash, int64_t now_ms)
{
    pthread_mutex_lock(&list->lock);
    struct poison_entry entry = read_entry(list, hash, now_ms);
    pthread_mutex_unlock(&list->lock);
    return case_of(&entry);
}

void poison_forget(struct poison_list *list, uint64_t hash)
{
    pthread_mutex_lock(&list->lock);
    struct poison_entry *entry = entry_for(list, hash);
    if (entry->hash == hash)
        *entry = (struct poison_entry){0};
    pthread_mutex_unlock(&list->lock);
}

/* Failures */

void poison_note_failure(struct poison_list *list, uint64_t failure, int64_t now_ms)
{
    pthread_mutex_lock(&list->lock);
    struct poison_failure *known = NULL;
    for (size_t i = 0; i < KEPT_FAILURES; i++)
        known = list->failures[i].id == failure ? &list->failures[i] : known;
    if (known)
        known->time_ms = now_ms;
    else
        list->failures[list->failure_count++ % KEPT_FAILURES] =
            (struct poison_failure){failure, .time_ms = now_ms};
    pthread_mutex_unlock(&list->lock);
}

static bool was_in(const struct poison_entry *entry, uint64_t failure)
{
    for (size_t i = 0; i < KEPT_OWN_FAILURES; i++)
        if (entry->failures[i] == failure)
            return true;
    return false;
}

static bool is_unsteady(const struct poison_list *list, const struct poison_entry *entry,
                        uint64_t present, int64_t now_ms)
{
    size_t count = 0;
    for (size_t i = 0; i < KEPT_FAILURES; i++) {
        const struct poison_failure *failure = &list->failures[i];
        count += failure->id != 0 && failure->id != present &&
                 now_ms - failure->time_ms < RECENT_MS && !failure->is_explained &&
                 !was_in(entry, failure->id);
    }
    return count >= UNSTEADY_FAILURES;
}

bool poison_is_unsteady(struct poison_list *list, uint64_t hash, uint64_t failure, int64_t now_ms)
{
    pthread_mutex_lock(&list->lock);
    struct poison_entry entry = read_entry(list, hash, now_ms);
    bool unsteady = is_unsteady(list, &entry, failure, now_ms);
    pthread_mutex_unlock(&list->lock);
    return unsteady;
}

static void add_evidence(struct poison_entry *entry, uint8_t flags)
{
    bool is_alone = flags & WIRE_FAILED_ALONE;
    if (!is_alone || (flags & WIRE_LATE))
        entry->streak = 0;
    else if (flags & WIRE_UNSTEADY)
        entry->streak += STREAK_WEIGHT;
    if (is_alone && (flags & WIRE_UNSTEADY))
        entry->evidence += UNSTEADY_WEIGHT;
    else if (is_alone)
        entry->evidence += flags & (WIRE_KILLED | WIRE_LATE) ? INDIRECT_WEIGHT : PLAIN_WEIGHT;
}

/* Where ranks fail all the time, long isolation would only keep everybody there to meet more. */
static enum suspicion next_suspicion(enum suspicion level, uint8_t flags)
{
    if (flags & WIRE_FAILED_ALONE)
        return MAX_OF(level, SUSPICION_ISOLATED);
    if ((flags & WIRE_UNSTEADY) && level >= SUSPICION_ISOLATED)
        return level;
    return suspicion_raise(level, flags & WIRE_KILLED);
}

static void add_failure(struct poison_list *list, struct poison_entry *entry, uint64_t failure,
                        uint8_t flags)
{
    memmove(entry->failures + 1, entry->failures, sizeof(entry->failures) - sizeof(failure));
    entry->failures[0] = failure;
    entry->suspicion = next_suspicion(entry->suspicion, flags);
    for (size_t i = 0; (flags & WIRE_FAILED_ALONE) && i < KEPT_FAILURES; i++)
        list->failures[i].is_explained |= was_in(entry, list->failures[i].id);
}

static struct poison_case record(struct poison_list *list, uint64_t hash, uint64_t failure,
                                 uint8_t flags, bool is_evidence, int64_t now_ms)
{
    pthread_mutex_lock(&list->lock);
    struct poison_entry entry = read_entry(list, hash, now_ms);
    /* Several requests in one step may have one body. */
    if (!was_in(&entry, failure)) {
        flags |= is_unsteady(list, &entry, failure, now_ms) ? WIRE_UNSTEADY : 0;
        add_failure(list, &entry, failure, flags);
        if (is_evidence)
            add_evidence(&entry, flags);
    }
    entry.forget_ms = now_ms + REMEMBER_MS;
    *entry_for(list, hash) = entry;
    if (entry.forget_ms > list->empty_ms)
        list->empty_ms = entry.forget_ms;
    pthread_mutex_unlock(&list->lock);
    return case_of(&entry);
}

struct poison_case poison_charge(struct poison_list *list, uint64_t hash, uint64_t failure,
                                 uint8_t flags, int64_t now_ms)
{
    return record(list, hash, failure, flags, true, now_ms);
}

void poison_witness(struct poison_list *list, uint64_t hash, uint64_t failure, uint8_t flags,
                    int64_t now_ms)
{
    record(list, hash, failure, flags, false, now_ms);
}

void poison_problem(struct http_problem *problem)
{
    http_problem_set(problem, 422, "poison_request", NULL,
                     "this request made the model fail repeatedly while it ran alone on ranks that "
                     "had just passed a test, so it is refused for an hour; do not send it again "
                     "unchanged");
}
