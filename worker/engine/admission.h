/*
 * Which sequences have a place: a slot in the batch, and pages for all their known tokens.
 *
 * There are two ways in. Requests take turns, one sequence at a time: a resumed stream first, then
 * by priority, then tenant after tenant. And a request may pass prompts that are much longer than
 * it is. Either way, no more is admitted than a step can start on, so that equal prompts finish one
 * after another and later ones find more in the cache.
 *
 * A request that finds no place may take one from a request that has more, or is less urgent
 * (preemption.h). One that has been passed over ADMISSION_MAX_PASSES times has the next turn.
 */
#pragma once

#include "worker/engine/scheduler.h"

#define ADMISSION_MAX_PASSES 8

void admission_add(struct scheduler *scheduler, struct sequence *sequence);
/* A running sequence gives up all that it holds, and waits again. */
void admission_send_back(struct scheduler *scheduler, struct sequence *sequence);
/* After the prefix cache has been emptied: counts anew what waiting sequences have to compute. */
void admission_recount(struct scheduler *scheduler);
/* Before each step: gives running sequences room for their next token, and admits others. */
void admission_run(struct scheduler *scheduler);
