/*
 * Which running sequence gives up its place, to be computed again later. It is never the oldest,
 * unless nothing else runs, so the oldest always finishes.
 */
#pragma once

#include "worker/engine/queues.h"

/* For when a running sequence lacks a page. */
struct sequence *preemption_choose(const struct queues *queues);

/* Whether its next sequence comes from another worker, and goes before all others. */
bool preemption_is_resuming(const struct queued_request *request, uint32_t slots);

/*
 * For a request that waits while all `slots`, or all pages, are taken: the first to go of the
 * sequences that it has a claim on. NULL unless all of those would free `pages` between them.
 */
struct sequence *preemption_offer(const struct queues *queues, const struct cache *cache,
                                  const struct queued_request *request, uint32_t slots,
                                  uint32_t pages);
