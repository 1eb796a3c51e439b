/* What a Lockstep worker's failure means for the router's case against a request (poison.h). */
#pragma once

#include "router/attempt/attempt.h"

/* The same for all the attempts that begin before it, since one failure ends them all. */
uint64_t router_suspect_next_failure(const struct router_worker *worker);
/* For the next attempt's envelope. */
enum suspicion router_suspect_level(struct router_attempt *attempt);
/* Records how an attempt ended, with its hand-back's flags, and sets `outcome->is_dangerous`. */
void router_suspect_note(struct router_attempt *attempt, uint64_t failure, uint8_t flags,
                         struct router_outcome *outcome);
/* It has run to its end, or for long enough. */
void router_suspect_clear(struct router_attempt *attempt);
