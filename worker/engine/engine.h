/*
 * The thread that joins the scheduler to a group: plan a step, run it, report its tokens.
 *
 * One other thread, the consumer, submits sequences, takes their results and releases them. It
 * never waits for a step.
 */
#pragma once

#include "worker/engine/scheduler.h"
#include "worker/engine/setup.h"

struct engine;

/* Neither may block. They run on the engine's thread and the watchdog's. */
struct engine_listener {
    void (*results_waiting)(void *context);
    void (*group_changed)(void *context);
    void *context;
};

/*
 * `owner` is as given to engine_submit(); the rest is as in scheduler_report. A pooled sequence has
 * one result. Its token is PLAN_NONE if a value was not finite. Otherwise the sequence's `vector`
 * has the model's output.width values, before any normalising or score activation.
 */
typedef void engine_result(void *owner, uint32_t position, const struct plan_result *result);

/* Returns at once, while the group is loading. */
struct engine *engine_start(const struct engine_setup *setup, struct engine_listener listener,
                            struct error *error);
/* Kills the ranks. Every sequence must have been released. The listener hears no more. */
void engine_destroy(struct engine *engine);

struct group *engine_group(struct engine *engine);
struct scheduler_counts engine_counts(struct engine *engine);

/* Takes the sequence. It stays valid, finished or not, until engine_release(). */
void engine_submit(struct engine *engine, struct sequence *sequence, void *owner);
/* For one that has been submitted, and stays although it was in a step that failed. */
void engine_suspect(struct engine *engine, struct sequence *sequence, enum suspicion suspicion);
/* Cancels what is left of it. None of its results is delivered after this. */
void engine_release(struct engine *engine, struct sequence *sequence);
/*
 * Delivers the results that are waiting. `deliver` may submit and release. Those of ranks that have
 * been found wrong are dropped, so on that verdict the consumer must release every sequence.
 */
void engine_take_results(struct engine *engine, engine_result *deliver);
