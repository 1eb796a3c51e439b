/*
 * The order in which new requests get a worker, and which is refused when there are too many. It is
 * a function of the calls made, with no clock and no lock.
 *
 * API keys take turns, and so do the tenants within a key, so a client gains nothing on another key
 * by inventing salts. `priority` orders only a tenant's own requests. It is a head start in time,
 * with a bound, so a request that has waited long enough goes before any that comes later.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "common/base/list.h"

#define ROUTER_LINE_BUCKETS 256

enum router_line_order {
    ROUTER_OLDEST_FIRST,
    ROUTER_NEWEST_FIRST,
    ROUTER_LINE_ORDER_COUNT,
};

/* A request's place. Set the members up to `delay_ms`, and zero the rest. */
struct router_place {
    uint64_t key;    /* a hash of its API key */
    uint64_t tenant; /* and one of key and salt */
    int64_t arrived_ms;
    int64_t delay_ms; /* by router_line_delay_ms() */

    /* private */
    uint64_t number;
    struct router_party *party; /* NULL unless it is in line */
    struct list links[ROUTER_LINE_ORDER_COUNT];
};

/* The whole line, a key or a tenant. All of it is private. */
struct router_party {
    uint64_t id;
    struct router_party *parent;
    struct list link, bucket_link;
    size_t count; /* of places */
    /* Its members, by their turns, and those of them that the present round has finished with. */
    struct list members, passed;
    /* Of a tenant. */
    struct list places[ROUTER_LINE_ORDER_COUNT];
    struct list *last_passed;
    uint64_t round; /* for which `last_passed` holds */
};

/* It must not move. It owns memory only while it has places. */
struct router_line {
    /* private */
    struct router_party all;
    struct list buckets[ROUTER_LINE_BUCKETS];
    uint64_t round;
};

/* What a `priority` is worth: as much as having come this much later. At most a third of a wait. */
int64_t router_line_delay_ms(int64_t priority, int64_t queue_timeout_ms);

void router_line_init(struct router_line *line);
/* `number` settles ties, and grows with each arrival. */
void router_line_add(struct router_line *line, struct router_place *place, uint64_t number);
/* Harmless if it is not in line. */
void router_line_remove(struct router_place *place);

/*
 * A round offers each place at most once, in one order. Follow each offer with router_line_take()
 * or router_line_pass(), and change the line in no other way until the round is ended.
 */
struct router_place *router_line_offer(struct router_line *line, enum router_line_order order);
/* It has a worker: it leaves, and its tenant and key have had their turns. */
void router_line_take(struct router_place *place);
/* No worker suits it, which costs nobody a turn. */
void router_line_pass(struct router_place *place, enum router_line_order order);
void router_line_end_round(struct router_line *line);

/* The last place of the largest tenant of the largest key; NULL if the line is empty. */
struct router_place *router_line_find_excess(const struct router_line *line,
                                             enum router_line_order order);
