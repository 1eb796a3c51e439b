#include "worker/engine/scheduler.h"

#include <assert.h>
#include <stdlib.h>

#include "common/base/memory.h"
#include "worker/engine/admission.h"
#include "worker/engine/chunks.h"

void scheduler_init(struct scheduler *scheduler, const struct scheduler_config *config)
{
    assert(config->limits.tokens >= config->limits.sequences);
    assert(config->limits.outputs >= config->limits.sequences);
    *scheduler = (struct scheduler){
        .config = *config,
        .chunks = memory_alloc(config->limits.sequences, sizeof(struct scheduler_chunk)),
    };
    cache_init(&scheduler->cache, &config->cache);
    queues_init(&scheduler->queues);
    sharing_init(&scheduler->sharing, config->limits.sequences);
}

void scheduler_free(struct scheduler *scheduler)
{
    cache_free(&scheduler->cache);
    queues_free(&scheduler->queues);
    sharing_free(&scheduler->sharing);
    free(scheduler->chunks);
}

struct scheduler_counts scheduler_count(const struct scheduler *scheduler)
{
    struct scheduler_counts counts = scheduler->counts;
    counts.running = scheduler->queues.running_count;
    counts.waiting = scheduler->queues.waiting_count;
    counts.tokens_due = scheduler->queues.tokens_due;
    for (size_t kind = 0; kind < CACHE_KINDS; kind++)
        counts.held[kind] = cache_held(&scheduler->cache, kind);
    return counts;
}

uint32_t scheduler_step_tokens(const struct scheduler_config *config)
{
    uint32_t whole = config->pooling.whole_step_tokens;
    return whole > 0 ? whole : config->limits.tokens;
}

/* Coming and going */

void scheduler_add(struct scheduler *scheduler, struct sequence *sequence)
{
    assert(sequence->token_limit - 1 <= cache_longest_sequence(&scheduler->config.cache));
    admission_add(scheduler, sequence);
}

void scheduler_remove(struct scheduler *scheduler, struct sequence *sequence)
{
    cache_release(&scheduler->cache, sequence);
    queues_finish(&scheduler->queues, sequence);
}

void scheduler_restart(struct scheduler *scheduler)
{
    LIST_FOR_EACH (node, &scheduler->queues.running)
        admission_send_back(scheduler, SEQUENCE_AT(node));
    cache_forget(&scheduler->cache);
    admission_recount(scheduler);
}

/* Planning */

/* The suspect whose turn it is, or NULL if it is the others'. A turn is SUSPICION_TOKENS long. */
static struct sequence *choose_suspect(const struct scheduler *scheduler)
{
    struct sequence *next = NULL;
    bool any_other = false;
    LIST_FOR_EACH (node, &scheduler->queues.running) {
        struct sequence *sequence = SEQUENCE_AT(node);
        if (!sequence_is_isolated(sequence))
            any_other = true;
        else if (!next || sequence->tokens_as_suspect / SUSPICION_TOKENS <
                              next->tokens_as_suspect / SUSPICION_TOKENS)
            next = sequence;
    }
    return any_other && scheduler->step_is_isolated ? NULL : next;
}

/* Decodes first, by arrival; then prompts. */
static void plan_batch(struct scheduler *scheduler, struct plan *plan)
{
    const struct scheduler_config *config = &scheduler->config;
    struct sharing_limits limits = {&config->cost, scheduler_step_tokens(config),
                                    .keeps_inputs_whole = config->pooling.whole_step_tokens > 0};
    struct sequence **prompts = sharing_divide(&scheduler->sharing, &scheduler->queues, limits);
    LIST_FOR_EACH (node, &scheduler->queues.running) {
        struct sequence *sequence = SEQUENCE_AT(node);
        if (sequence->tokens_due == 0)
            chunks_plan(scheduler, plan, sequence, sequence->rows_allowed);
    }
    for (; *prompts; prompts++)
        chunks_plan(scheduler, plan, *prompts, (*prompts)->rows_allowed);
}

bool scheduler_plan(struct scheduler *scheduler, struct plan *plan)
{
    assert(scheduler->chunk_count == 0);
    admission_run(scheduler);
    if (scheduler->queues.running_count == 0)
        return false;

    masking_prepare(&scheduler->masking, &scheduler->queues.running);
    *plan->header = (struct plan_header){.step = scheduler->counts.steps + 1};
    struct sequence *suspect = choose_suspect(scheduler);
    scheduler->step_is_isolated = suspect != NULL;
    if (suspect)
        chunks_plan(scheduler, plan, suspect, plan->limits.tokens);
    else
        plan_batch(scheduler, plan);
    assert(scheduler->chunk_count > 0 || scheduler->masking.unprepared > 0);
    scheduler->counts.steps += scheduler->chunk_count > 0;
    return scheduler->chunk_count > 0;
}

enum step_company scheduler_company(const struct scheduler *scheduler)
{
    uint64_t request = scheduler->chunks[0].sequence->origin.request;
    uint32_t token_count = UINT32_MAX;
    for (uint32_t i = 0; i < scheduler->chunk_count; i++) {
        const struct sequence *sequence = scheduler->chunks[i].sequence;
        if (sequence->suspicion == SUSPICION_NONE || sequence->origin.request != request)
            return COMPANY_SHARED;
        token_count = MIN_OF(token_count, sequence->tokens_as_suspect);
    }
    return suspicion_company(token_count);
}

/* Results */

static void commit_chunk(struct scheduler *scheduler, const struct scheduler_chunk *chunk,
                         const struct plan_result *results, scheduler_report *report, void *context)
{
    struct sequence *sequence = chunk->sequence;
    uint32_t position = sequence->computed;
    cache_commit_run(&scheduler->cache, sequence, chunk->row_count);
    scheduler->counts.prompt_runs += sequence->tokens_due > 0;
    bool finished = false;
    for (uint32_t i = 0; i < chunk->output_count && !finished; i++) {
        position = chunks_next_output(scheduler, sequence, position);
        if (position < sequence->next_reported) {
            sequence->held.is_spoiled |= results[i].token == PLAN_NONE;
            continue;
        }
        sequence->next_reported++;
        report(context, sequence, position, &results[i]);
        if (results[i].token == PLAN_NONE) {
            finished = true;
            break;
        }
        /* Only finite logits show that what was computed before them is fit to share. */
        cache_publish(&scheduler->cache, sequence, position);
        finished = sequence->next_reported == sequence->token_limit;
        if (position == sequence->token_count && !sequence->is_pooled) {
            finished = sequence_append(sequence, results[i].token);
            sequence->tokens_as_suspect++;
            sequence->has_sampled = true;
            scheduler->counts.generated_tokens++;
        }
    }
    if (finished)
        scheduler_remove(scheduler, sequence);
    else
        queues_recount(&scheduler->queues, sequence);
}

void scheduler_commit(struct scheduler *scheduler, const struct plan_result *results,
                      scheduler_report *report, void *context)
{
    for (uint32_t i = 0; i < scheduler->chunk_count; i++) {
        commit_chunk(scheduler, &scheduler->chunks[i], results, report, context);
        results += scheduler->chunks[i].output_count;
    }
    scheduler->chunk_count = 0;
}

void scheduler_abandon(struct scheduler *scheduler)
{
    for (uint32_t i = 0; i < scheduler->chunk_count; i++) {
        struct sequence *sequence = scheduler->chunks[i].sequence;
        if (sequence->held.slot != PAGE_NONE)
            admission_send_back(scheduler, sequence);
    }
    scheduler->chunk_count = 0;
}
