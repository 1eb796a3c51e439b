/*
 * What is held against a worker that says it is well and fails requests. Such a worker fails fast,
 * so it always looks idle, and would get ever more of the load.
 *
 * Each fault adds demerits, and each good answer takes one away. With enough of them the worker has
 * a penalty: for a time, it gets only what no other worker could take. A fault soon after a penalty
 * brings another, of twice the length. This is a function of events and a given time, with no lock.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#define ROUTER_FIRST_PENALTY_MS 10000
#define ROUTER_LONGEST_PENALTY_MS 300000

enum router_fault {
    ROUTER_FAULT_ERROR,        /* three bring a penalty, and so in time does one answer in four */
    ROUTER_FAULT_WRONG_VALUES, /* one does */
    ROUTER_FAULT_WEDGES,       /* suspicion/wedges.h keeps the record of these */
};

/* Zeroed is a clean record. The atomics may be read at any time. */
struct router_penalty {
    _Atomic bool is_running;
    _Atomic uint32_t demerits;
    int64_t length_ms; /* of the last one, or 0 if the record has been clean since */
    int64_t ends_ms;
};

/* Returns whether a penalty begins. Without `may_begin` the fault is only recorded. */
bool router_penalty_charge(struct router_penalty *penalty, enum router_fault fault, bool may_begin,
                           int64_t now_ms);
/* Begins one whatever the record, and leaves the record alone. */
void router_penalty_impose(struct router_penalty *penalty, int64_t ends_ms);
void router_penalty_credit(struct router_penalty *penalty);
/* Ends a penalty whose time is up, and returns whether it did. */
bool router_penalty_expire(struct router_penalty *penalty, int64_t now_ms);
