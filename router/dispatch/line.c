#include "router/dispatch/line.h"

#include <math.h>
#include <stdlib.h>

#include "common/base/memory.h"
#include "common/base/random.h"

/* Some clients count priorities in ones and some in hundreds, so each doubling is one step. */
#define MAX_PRIORITY_STEPS 10
#define STEPS_PER_TIMEOUT 30

int64_t router_line_delay_ms(int64_t priority, int64_t queue_timeout_ms)
{
    if (priority == 0)
        return 0;
    double steps = MIN_OF(log2(1 + fabs((double)priority)), MAX_PRIORITY_STEPS);
    return (int64_t)copysign(steps * (double)queue_timeout_ms / STEPS_PER_TIMEOUT,
                             (double)priority);
}

static struct router_party *party_at(struct list *node)
{
    return CONTAINER_OF(node, struct router_party, link);
}

static struct router_place *place_at(struct list *node, enum router_line_order order)
{
    return CONTAINER_OF(node - order, struct router_place, links);
}

static void init_party(struct router_party *party)
{
    list_init(&party->members);
    list_init(&party->passed);
    for (size_t order = 0; order < ROUTER_LINE_ORDER_COUNT; order++)
        list_init(&party->places[order]);
}

void router_line_init(struct router_line *line)
{
    *line = (struct router_line){.round = 1};
    init_party(&line->all);
    for (size_t i = 0; i < ROUTER_LINE_BUCKETS; i++)
        list_init(&line->buckets[i]);
}

static struct router_party *find_or_add(struct router_line *line, struct router_party *parent,
                                        uint64_t id)
{
    struct list *bucket = &line->buckets[random_at(parent->id, id) % ROUTER_LINE_BUCKETS];
    LIST_FOR_EACH (node, bucket) {
        struct router_party *party = CONTAINER_OF(node, struct router_party, bucket_link);
        if (party->parent == parent && party->id == id)
            return party;
    }
    struct router_party *party = memory_alloc(1, sizeof(*party));
    party->id = id;
    party->parent = parent;
    init_party(party);
    list_append(bucket, &party->bucket_link);
    list_append(&parent->members, &party->link);
    return party;
}

static bool precedes(const struct router_place *a, const struct router_place *b,
                     enum router_line_order order)
{
    int64_t sign = order == ROUTER_OLDEST_FIRST ? 1 : -1;
    int64_t lag_ms = sign * (a->arrived_ms - b->arrived_ms) + a->delay_ms - b->delay_ms;
    return lag_ms != 0 ? lag_ms < 0 : (a->number < b->number) == (order == ROUTER_OLDEST_FIRST);
}

/* An arrival belongs at one end, and one that returns near the other, so this looks from both. */
static void insert(struct list *head, struct router_place *place, enum router_line_order order)
{
    struct list *front = head->next;
    struct list *back = head->previous;
    while (front != head && precedes(place_at(front, order), place, order)) {
        if (precedes(place_at(back, order), place, order)) {
            front = back->next;
            break;
        }
        front = front->next;
        back = back->previous;
    }
    list_insert_before(front, &place->links[order]);
}

void router_line_add(struct router_line *line, struct router_place *place, uint64_t number)
{
    place->number = number;
    place->party = find_or_add(line, find_or_add(line, &line->all, place->key), place->tenant);
    for (struct router_party *party = place->party; party; party = party->parent)
        party->count++;
    insert(&place->party->places[ROUTER_OLDEST_FIRST], place, ROUTER_OLDEST_FIRST);
    insert(&place->party->places[ROUTER_NEWEST_FIRST], place, ROUTER_NEWEST_FIRST);
}

void router_line_remove(struct router_place *place)
{
    struct router_party *party = place->party;
    if (!party)
        return;
    place->party = NULL;
    for (size_t order = 0; order < ROUTER_LINE_ORDER_COUNT; order++)
        list_remove(&place->links[order]);
    for (struct router_party *parent; party; party = parent) {
        parent = party->parent;
        if (--party->count > 0 || !parent)
            continue;
        list_remove(&party->link);
        list_remove(&party->bucket_link);
        free(party);
    }
}

static void move_to_end(struct list *head, struct router_party *party)
{
    list_remove(&party->link);
    list_append(head, &party->link);
}

struct router_place *router_line_offer(struct router_line *line, enum router_line_order order)
{
    while (!list_is_empty(&line->all.members)) {
        struct router_party *key = party_at(line->all.members.next);
        if (list_is_empty(&key->members)) {
            move_to_end(&line->all.passed, key);
            continue;
        }
        struct router_party *tenant = party_at(key->members.next);
        if (tenant->round != line->round)
            tenant->last_passed = &tenant->places[order];
        tenant->round = line->round;
        if (tenant->last_passed->next != &tenant->places[order])
            return place_at(tenant->last_passed->next, order);
        move_to_end(&key->passed, tenant);
    }
    return NULL;
}

void router_line_take(struct router_place *place)
{
    for (struct router_party *party = place->party; party->parent; party = party->parent)
        move_to_end(&party->parent->members, party);
    router_line_remove(place);
}

void router_line_pass(struct router_place *place, enum router_line_order order)
{
    place->party->last_passed = &place->links[order];
}

static void restore_passed(struct router_party *party)
{
    while (!list_is_empty(&party->passed)) {
        struct list *node = party->passed.previous;
        list_remove(node);
        list_insert_before(party->members.next, node);
    }
}

void router_line_end_round(struct router_line *line)
{
    line->round++;
    restore_passed(&line->all);
    LIST_FOR_EACH (node, &line->all.members)
        restore_passed(party_at(node));
}

/* Among equals, it is the one that came last, or while the newest go first, that came first. */
static const struct router_party *find_largest(const struct router_party *parent,
                                               enum router_line_order order)
{
    const struct router_party *largest = party_at(parent->members.next);
    LIST_FOR_EACH (node, &parent->members) {
        const struct router_party *party = party_at(node);
        if (party->count + (order == ROUTER_OLDEST_FIRST) > largest->count)
            largest = party;
    }
    return largest;
}

struct router_place *router_line_find_excess(const struct router_line *line,
                                             enum router_line_order order)
{
    if (line->all.count == 0)
        return NULL;
    const struct router_party *tenant = find_largest(find_largest(&line->all, order), order);
    return place_at(tenant->places[order].previous, order);
}
