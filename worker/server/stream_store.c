#include "worker/server/stream_store.h"

#include <stdlib.h>

#include "common/base/clock.h"
#include "common/base/list.h"
#include "common/base/memory.h"
#include "common/base/random.h"

#define BUCKET_COUNT 4096
#define LEAST_GROWTH_TOKENS 64
/* What malloc() may add to a record's two blocks. */
#define ALLOCATOR_BYTES 40

/* One tenant's part of the store. It lasts while it has a record. */
struct share {
    struct list link;
    struct tenant tenant;
    size_t bytes;
    struct list open;   /* the oldest first */
    struct list closed; /* likewise */
};

struct stream_record {
    struct share *share; /* NULL if it was evicted while open: its owner has yet to learn that */
    struct list share_link;
    struct list bucket_link;
    struct list closed_link;
    struct wire_envelope envelope; /* its tokens are `tokens` */
    struct wire_token *tokens;
    size_t capacity;
    size_t sent_count; /* fewer than it has, while those that the client missed are sent again */
    void *owner;       /* NULL once closed */
    bool has_grown;    /* here, since it was last claimed */
    bool is_doubted;
    int64_t expires_ms;
};

struct stream_store {
    struct loop *loop;
    int64_t timeout_ms;
    size_t max_bytes;
    uint32_t id;
    struct stream_store_counts counts;
    struct list shares;
    struct list closed; /* in the order in which they expire */
    struct loop_timer timer;
    struct wire_envelope claimed;
    struct list buckets[BUCKET_COUNT];
};

static struct list *bucket_of(struct stream_store *store, struct wire_stream name)
{
    return &store->buckets[name.low % BUCKET_COUNT];
}

static bool is_same_tenant(struct tenant a, struct tenant b)
{
    return a.low == b.low && a.high == b.high;
}

/* The record at a node of a bucket, if it is of this stream. */
static struct stream_record *match(struct list *node, struct tenant tenant, struct wire_stream name)
{
    struct stream_record *record = CONTAINER_OF(node, struct stream_record, bucket_link);
    const struct wire_envelope *envelope = &record->envelope;
    bool is_same = envelope->stream.low == name.low && envelope->stream.high == name.high &&
                   is_same_tenant(envelope->tenant, tenant);
    return is_same ? record : NULL;
}

static size_t bytes_for(size_t token_count)
{
    return sizeof(struct stream_record) + ALLOCATOR_BYTES + token_count * sizeof(struct wire_token);
}

/* Makes it, if need be. */
static struct share *share_of(struct stream_store *store, struct tenant tenant)
{
    LIST_FOR_EACH (node, &store->shares)
        if (is_same_tenant(CONTAINER_OF(node, struct share, link)->tenant, tenant))
            return CONTAINER_OF(node, struct share, link);
    struct share *share = memory_alloc(1, sizeof(*share));
    share->tenant = tenant;
    list_init(&share->open);
    list_init(&share->closed);
    list_append(&store->shares, &share->link);
    return share;
}

/* Leaves only the record's own block. */
static void detach(struct stream_store *store, struct stream_record *record)
{
    struct share *share = record->share;
    store->counts.records--;
    store->counts.bytes -= bytes_for(record->capacity);
    share->bytes -= bytes_for(record->capacity);
    list_remove(&record->share_link);
    list_remove(&record->bucket_link);
    list_remove(&record->closed_link);
    free(record->tokens);
    record->share = NULL;
    if (share->bytes == 0) {
        list_remove(&share->link);
        free(share);
    }
}

static void drop(struct stream_store *store, struct stream_record *record)
{
    detach(store, record);
    free(record);
}

static struct stream_record *closed_at(struct list *node)
{
    return CONTAINER_OF(node, struct stream_record, closed_link);
}

static void expire(void *context)
{
    struct stream_store *store = context;
    int64_t now_ms = clock_now_ms();
    LIST_FOR_EACH (node, &store->closed) {
        struct stream_record *record = closed_at(node);
        if (record->expires_ms > now_ms) {
            loop_timer_start(store->loop, &store->timer, record->expires_ms - now_ms);
            return;
        }
        drop(store, record);
    }
}

static void start_time(struct stream_store *store, struct stream_record *record)
{
    list_remove(&record->share_link);
    list_append(&record->share->closed, &record->share_link);
    list_remove(&record->closed_link);
    if (list_is_empty(&store->closed))
        loop_timer_start(store->loop, &store->timer, store->timeout_ms);
    list_append(&store->closed, &record->closed_link);
    record->expires_ms = clock_now_ms() + store->timeout_ms;
}

/* Of the tenant that holds the most: its oldest closed record, or else its newest open one. */
static struct stream_record *choose_to_evict(struct stream_store *store)
{
    struct share *largest = CONTAINER_OF(store->shares.next, struct share, link);
    LIST_FOR_EACH (node, &store->shares)
        if (CONTAINER_OF(node, struct share, link)->bytes > largest->bytes)
            largest = CONTAINER_OF(node, struct share, link);
    struct list *node =
        list_is_empty(&largest->closed) ? largest->open.previous : largest->closed.next;
    return CONTAINER_OF(node, struct stream_record, share_link);
}

/* For an open record that may have grown. Returns false, and frees it, if it has been evicted. */
static bool make_room(struct stream_store *store, struct stream_record *record)
{
    bool could_fit = bytes_for(record->capacity) <= store->max_bytes;
    while (record->share && store->counts.bytes > store->max_bytes) {
        struct stream_record *evicted = could_fit ? choose_to_evict(store) : record;
        if (evicted == record || evicted->owner)
            detach(store, evicted);
        else
            drop(store, evicted);
        store->counts.evictions++;
    }
    if (record->share)
        return true;
    free(record);
    return false;
}

/* Into a new block: realloc() would shrink one in place, and leave a gap too small to use again. */
static void resize(struct stream_store *store, struct stream_record *record, size_t capacity)
{
    size_t change = bytes_for(capacity) - bytes_for(record->capacity);
    store->counts.bytes += change;
    record->share->bytes += change;
    record->capacity = capacity;
    struct wire_token *tokens = memory_resize(NULL, capacity, sizeof(*tokens));
    for (size_t i = 0; i < record->envelope.token_count; i++)
        tokens[i] = record->envelope.tokens[i];
    free(record->tokens);
    record->envelope.tokens = record->tokens = tokens;
}

struct stream_store *stream_store_create(struct loop *loop, int64_t timeout_ms, size_t max_bytes)
{
    struct stream_store *store = memory_alloc(1, sizeof(*store));
    store->loop = loop;
    store->timeout_ms = timeout_ms;
    store->max_bytes = max_bytes;
    store->id = (uint32_t)random_entropy() | 1;
    store->timer = (struct loop_timer){.run = expire, .context = store};
    list_init(&store->shares);
    list_init(&store->closed);
    for (size_t i = 0; i < BUCKET_COUNT; i++)
        list_init(&store->buckets[i]);
    return store;
}

void stream_store_destroy(struct stream_store *store)
{
    loop_timer_stop(store->loop, &store->timer);
    LIST_FOR_EACH (node, &store->closed)
        drop(store, closed_at(node));
    assert(store->counts.records == 0);
    free(store);
}

uint32_t stream_store_id(const struct stream_store *store)
{
    return store->id;
}

struct stream_store_counts stream_store_counts(const struct stream_store *store)
{
    return store->counts;
}

static bool begins_with(const struct wire_envelope *whole, const struct wire_envelope *part)
{
    size_t bytes = part->token_count * sizeof(*part->tokens);
    return part->token_count <= whole->token_count &&
           (bytes == 0 || memcmp(whole->tokens, part->tokens, bytes) == 0);
}

struct stream_record *stream_store_open(struct stream_store *store,
                                        const struct wire_envelope *envelope, void *owner)
{
    /* So a stream takes no more memory for being claimed again and again. */
    struct list *bucket = bucket_of(store, envelope->stream);
    LIST_FOR_EACH (node, bucket) {
        struct stream_record *old = match(node, envelope->tenant, envelope->stream);
        if (old && !old->owner && begins_with(envelope, &old->envelope))
            drop(store, old);
    }

    struct stream_record *record = memory_alloc(1, sizeof(*record));
    record->envelope = *envelope;
    record->envelope.body = (struct str){0};
    record->envelope.unseen_count = 0;
    record->sent_count = envelope->token_count - envelope->unseen_count;
    record->owner = owner;
    record->share = share_of(store, envelope->tenant);
    list_append(&record->share->open, &record->share_link);
    list_append(bucket, &record->bucket_link);
    list_init(&record->closed_link);
    store->counts.records++;
    store->counts.bytes += bytes_for(0);
    record->share->bytes += bytes_for(0);
    resize(store, record, envelope->token_count);
    return make_room(store, record) ? record : NULL;
}

bool stream_store_add(struct stream_store *store, struct stream_record *record,
                      struct wire_token token)
{
    size_t index = record->sent_count++;
    if (record->share && index >= WIRE_MAX_TOKENS) {
        detach(store, record);
        store->counts.evictions++;
    }
    if (record->share && index == record->capacity)
        resize(store, record,
               MIN_OF(index + MAX_OF(index / 4, LEAST_GROWTH_TOKENS), WIRE_MAX_TOKENS));
    if (!make_room(store, record))
        return false;
    if (index >= record->envelope.token_count || !wire_token_equal(record->tokens[index], token)) {
        record->tokens[index] = token;
        record->envelope.token_count = index + 1;
        record->has_grown = true;
    }
    return true;
}

void stream_store_close(struct stream_store *store, struct stream_record *record)
{
    if (!record->share) {
        free(record);
        return;
    }
    resize(store, record, record->envelope.token_count);
    record->owner = NULL;
    start_time(store, record);
}

const struct wire_envelope *stream_store_claim(struct stream_store *store, struct tenant tenant,
                                               const struct event_id *id)
{
    struct stream_record *best = NULL;
    LIST_FOR_EACH (node, bucket_of(store, id->stream)) {
        struct stream_record *record = match(node, tenant, id->stream);
        if (record && (!best || record->envelope.token_count > best->envelope.token_count) &&
            event_id_fits(id, &record->envelope))
            best = record;
    }
    if (!best)
        return NULL;
    if (!best->owner)
        start_time(store, best);
    best->envelope.is_repeat = !best->has_grown;
    best->has_grown = false;
    store->claimed = best->envelope;
    if (best->is_doubted)
        store->claimed.token_count =
            MIN_OF(best->envelope.token_count, (size_t)id->token_count + (id->event_count > 0));
    return &store->claimed;
}

void stream_store_doubt(struct stream_store *store)
{
    LIST_FOR_EACH (node, &store->closed)
        closed_at(node)->is_doubted = true;
}

void *stream_store_find_owner(struct stream_store *store, struct tenant tenant,
                              struct wire_stream name)
{
    LIST_FOR_EACH (node, bucket_of(store, name)) {
        const struct stream_record *record = match(node, tenant, name);
        if (record && record->owner)
            return record->owner;
    }
    return NULL;
}
