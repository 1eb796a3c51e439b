/*
 * Anyone with a key can make up an event's id, and a search for it costs a call to every worker.
 * This limits the rate of those calls for each key. Any thread may call it.
 */
#pragma once

#include <stdatomic.h>

#include "common/http/tenant.h"

#define ROUTER_SEARCH_SLOTS 4096

/* Zeroed is ready. Keys whose hashes fall in one slot share its limit. */
struct router_search_limit {
    _Atomic int64_t paid_ms[ROUTER_SEARCH_SLOTS]; /* when the calls so far will be paid for */
};

/* Whether the tenant may make so many calls now. If it may, they are counted. */
bool router_search_limit_spend(struct router_search_limit *limit, struct tenant tenant,
                               size_t call_count, int64_t now_ms);
