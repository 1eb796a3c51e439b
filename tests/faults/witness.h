/*
 * Evidence for bench/chaos of what really happened in a worker. If $LOCKSTEP_WITNESS is set, the
 * worker and its ranks write JSON lines to standard error, with no queue that SIGKILL could lose.
 * Each has the time `at` in seconds, the `pid`, and what was `seen`:
 *
 *   rank       a rank has started; `of` is its number
 *   fault      a process acts on a rule for the first time; `of` is the rule's `name`
 *   lifted     that process has found the rule gone
 *   accepted   the worker has taken on the request whose id is `of`
 *   closed     it has let go of a request, however that ended
 *   sent       it sends a token of the request `of`, or its end.
 *              These are written only while the file $LOCKSTEP_FAULTS/watched exists
 *
 * The last three also have `job`, which tells a worker's present requests apart.
 */
#pragma once

#include "tests/faults/rules.h"

void witness_rank(uint32_t rank);
void witness_fault(const struct rule *rule);
/* After each reading. */
void witness_rules(const struct rules *rules);
