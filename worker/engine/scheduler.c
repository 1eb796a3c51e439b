#include "worker/engine/scheduler.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/memory.h"

#define SEQUENCE_AT(node) CONTAINER_OF(node, struct sequence, queue)

void scheduler_init(struct scheduler *scheduler, const struct scheduler_config *config)
{
    assert(config->limits.tokens >= config->limits.sequences);
    assert(config->limits.outputs >= config->limits.sequences);
    *scheduler = (struct scheduler){
        .config = *config,
        .chunks = memory_alloc(config->limits.sequences, sizeof(struct scheduler_chunk)),
    };
    cache_init(&scheduler->cache, &config->cache);
    list_init(&scheduler->waiting);
    list_init(&scheduler->running);
}

void scheduler_free(struct scheduler *scheduler)
{
    cache_free(&scheduler->cache);
    free(scheduler->chunks);
}

static uint32_t rows_due(const struct sequence *sequence)
{
    return sequence_goal(sequence) - sequence->computed;
}

struct scheduler_counts scheduler_count(const struct scheduler *scheduler)
{
    struct scheduler_counts counts = scheduler->counts;
    for (size_t kind = 0; kind < CACHE_KINDS; kind++)
        counts.held[kind] = cache_held(&scheduler->cache, kind);
    LIST_FOR_EACH (node, &scheduler->running) {
        uint32_t rows = rows_due(SEQUENCE_AT(node));
        counts.tokens_due += rows > 1 ? rows : 0;
    }
    return counts;
}

/* Queues */

static bool goes_before(const struct sequence *a, const struct sequence *b)
{
    if (a->state == SEQUENCE_WAITING && a->resumed != b->resumed)
        return a->resumed;
    return a->arrival < b->arrival;
}

static void move_to(struct scheduler *scheduler, struct sequence *sequence,
                    enum sequence_state state)
{
    struct scheduler_counts *counts = &scheduler->counts;
    counts->waiting += (state == SEQUENCE_WAITING) - (sequence->state == SEQUENCE_WAITING);
    counts->running += (state == SEQUENCE_RUNNING) - (sequence->state == SEQUENCE_RUNNING);
    if (sequence->state == SEQUENCE_WAITING)
        counts->tokens_due -= sequence_waiting_tokens(sequence);
    if (state == SEQUENCE_WAITING)
        counts->tokens_due += sequence_waiting_tokens(sequence);
    list_remove(&sequence->queue);
    sequence->state = state;
    if (state == SEQUENCE_FINISHED)
        return;

    struct list *head = state == SEQUENCE_WAITING ? &scheduler->waiting : &scheduler->running;
    struct list *position = head;
    while (position->previous != head && goes_before(sequence, SEQUENCE_AT(position->previous)))
        position = position->previous;
    list_insert_before(position, &sequence->queue);
}

/* Coming and going */

void scheduler_add(struct scheduler *scheduler, struct sequence *sequence)
{
    assert(sequence->token_limit - 1 <= cache_longest_sequence(&scheduler->config.cache));
    sequence->arrival = scheduler->arrivals++;
    move_to(scheduler, sequence, SEQUENCE_WAITING);
}

void scheduler_remove(struct scheduler *scheduler, struct sequence *sequence)
{
    cache_release(&scheduler->cache, sequence);
    move_to(scheduler, sequence, SEQUENCE_FINISHED);
}

static void send_back(struct scheduler *scheduler, struct sequence *sequence)
{
    cache_release(&scheduler->cache, sequence);
    sequence->resumed = true;
    move_to(scheduler, sequence, SEQUENCE_WAITING);
}

void scheduler_restart(struct scheduler *scheduler)
{
    LIST_FOR_EACH (node, &scheduler->running)
        send_back(scheduler, SEQUENCE_AT(node));
    cache_forget(&scheduler->cache);
}

/* Gives each running sequence a place for its next token. Returns whether one was preempted. */
static bool grow_running(struct scheduler *scheduler)
{
    struct list *running = &scheduler->running;
    bool preempted = false;
    for (struct list *node = running->next; node != running; node = node->next) {
        struct sequence *sequence = SEQUENCE_AT(node);
        while (!cache_grow(&scheduler->cache, sequence)) {
            struct sequence *youngest = SEQUENCE_AT(running->previous);
            send_back(scheduler, youngest);
            scheduler->counts.preemptions++;
            preempted = true;
            if (youngest == sequence)
                return true;
        }
    }
    return preempted;
}

/*
 * A prompt that is under way begins as this one does, as with the choices of one request. Only
 * older ones count, so the wait ends however many arrive.
 */
static bool prefix_is_coming(struct scheduler *scheduler, struct sequence *sequence)
{
    LIST_FOR_EACH (node, &scheduler->running) {
        struct sequence *other = SEQUENCE_AT(node);
        if (other->arrival < sequence->arrival && rows_due(other) > 1 &&
            cache_expects_more(&scheduler->cache, sequence, other))
            return true;
    }
    return false;
}

uint32_t scheduler_step_tokens(const struct scheduler_config *config)
{
    uint32_t whole = config->pooling.whole_step_tokens;
    return whole > 0 ? whole : config->limits.tokens;
}

/*
 * Admits no more than one step can start on, so that later prompts find more in the cache. One that
 * waits for its prefix keeps its place among the running. Others pass it if they end in this step.
 */
static void admit(struct scheduler *scheduler)
{
    const struct plan_limits *limits = &scheduler->config.limits;
    uint32_t tokens = scheduler_step_tokens(&scheduler->config);
    uint64_t backlog = 0;
    LIST_FOR_EACH (node, &scheduler->running)
        backlog += rows_due(SEQUENCE_AT(node));

    uint32_t passed = 0;
    LIST_FOR_EACH (node, &scheduler->waiting) {
        struct sequence *sequence = SEQUENCE_AT(node);
        if (backlog >= tokens || scheduler->counts.running + passed == limits->sequences)
            return;
        cache_hold_prefix(&scheduler->cache, sequence);
        if (prefix_is_coming(scheduler, sequence)) {
            cache_release(&scheduler->cache, sequence);
            passed++;
            continue;
        }
        if ((passed > 0 && backlog + rows_due(sequence) > tokens) ||
            !cache_grow(&scheduler->cache, sequence)) {
            cache_release(&scheduler->cache, sequence);
            return;
        }
        if (!sequence->was_admitted) {
            sequence->cached_tokens = MIN_OF(sequence->computed, sequence->prompt_count);
            scheduler->counts.prompt_tokens += sequence->prompt_count;
            scheduler->counts.cached_tokens += sequence->cached_tokens;
        }
        sequence->was_admitted = true;
        move_to(scheduler, sequence, SEQUENCE_RUNNING);
        backlog += rows_due(sequence);
    }
}

/* Planning */

/*
 * The first position after `position` that gets an output. Where a NaN can fade, one in each window
 * is scored only to see that its logits are finite, lest the prefix cache take what came before.
 */
static uint32_t next_output(const struct scheduler *scheduler, const struct sequence *sequence,
                            uint32_t position)
{
    const struct cache_config *cache = &scheduler->config.cache;
    uint32_t next = MAX_OF(position + 1, sequence->next_reported);
    if (cache->ends_in_window && cache->prefix_caching)
        next = MIN_OF(next, ROUND_UP(position + 1, cache->window));
    return next;
}

static void plan_outputs(struct scheduler *scheduler, struct plan *plan, struct sequence *sequence,
                         uint32_t first_row, uint32_t end)
{
    /* The row of position p yields the token at p + 1. */
    for (uint32_t position = next_output(scheduler, sequence, sequence->computed); position <= end;
         position = next_output(scheduler, sequence, position)) {
        uint32_t row = first_row + position - 1 - sequence->computed;
        if (sequence->is_pooled) {
            pooling_plan_output(&scheduler->config.pooling, sequence, plan, row);
            continue;
        }
        if (position == sequence->token_count) {
            masking_plan_output(&scheduler->masking, plan, sequence, row);
            return;
        }
        plan->outputs[plan->header->output_count++] = (struct plan_output){
            .row = row,
            .given_token = sequence->tokens[position],
            .top_p = 1,
            .top_count = MAX_OF(sequence->sampling.top_count, 0),
            .first_mask_word = PLAN_NONE,
        };
    }
}

/* Adds as many of the sequence's rows as the plan has room for. */
static void plan_chunk(struct scheduler *scheduler, struct plan *plan, struct sequence *sequence)
{
    struct plan_header *header = plan->header;
    uint32_t end = sequence_goal(sequence);
    bool is_whole = scheduler->config.pooling.whole_step_tokens > 0;
    if (is_whole && header->token_count > 0 &&
        header->token_count + end > scheduler_step_tokens(&scheduler->config))
        return;
    end = MIN_OF(end, sequence->computed + (plan->limits.tokens - header->token_count));
    uint32_t unplanned = next_output(scheduler, sequence, sequence->computed);
    for (uint32_t i = header->output_count; i < plan->limits.outputs && unplanned <= end; i++)
        unplanned = next_output(scheduler, sequence, unplanned);
    end = MIN_OF(end, unplanned - 1);
    if (!sampling_history_fits(&sequence->history, plan) || !masking_is_ready(plan, sequence))
        end = MIN_OF(end, sequence->token_count - 1);
    if (end <= sequence->computed)
        return;

    end = cache_limit_run(&scheduler->cache, sequence, end);
    uint32_t row_count = end - sequence->computed;
    assert(!is_whole || row_count == sequence->token_count);
    uint32_t outputs_before = header->output_count;
    struct plan_sequence *run = &plan->sequences[header->sequence_count++];
    *run = (struct plan_sequence){
        .first_row = header->token_count,
        .row_count = row_count,
        .first_position = sequence->computed,
    };
    cache_plan_run(&scheduler->cache, sequence, plan, run);
    memcpy(plan->tokens + header->token_count, sequence->tokens + sequence->computed,
           row_count * sizeof(*plan->tokens));
    pooling_plan_places(&scheduler->config.pooling, sequence, plan);
    plan_outputs(scheduler, plan, sequence, header->token_count, end);
    header->token_count += row_count;
    scheduler->chunks[scheduler->chunk_count++] =
        (struct scheduler_chunk){sequence, row_count, header->output_count - outputs_before};
}

/* The suspect whose turn it is, or NULL if it is the others'. */
static struct sequence *choose_suspect(const struct scheduler *scheduler)
{
    struct sequence *oldest = NULL;
    bool any_other = false;
    LIST_FOR_EACH (node, &scheduler->running) {
        struct sequence *sequence = SEQUENCE_AT(node);
        any_other |= !sequence->alone;
        if (sequence->alone && !oldest)
            oldest = sequence;
    }
    return any_other && scheduler->step_is_alone ? NULL : oldest;
}

/* Decodes first; then prompts take what is left. */
static void plan_batch(struct scheduler *scheduler, struct plan *plan)
{
    for (int decoding = 1; decoding >= 0; decoding--) {
        LIST_FOR_EACH (node, &scheduler->running) {
            struct sequence *sequence = SEQUENCE_AT(node);
            if (!sequence->alone && (rows_due(sequence) == 1) == decoding)
                plan_chunk(scheduler, plan, sequence);
        }
    }
}

bool scheduler_plan(struct scheduler *scheduler, struct plan *plan)
{
    assert(scheduler->chunk_count == 0);
    if (!grow_running(scheduler))
        admit(scheduler);
    if (scheduler->counts.running == 0)
        return false;

    masking_prepare(&scheduler->masking, &scheduler->running);
    *plan->header = (struct plan_header){.step = scheduler->counts.steps + 1};
    struct sequence *suspect = choose_suspect(scheduler);
    scheduler->step_is_alone = suspect != NULL;
    if (suspect)
        plan_chunk(scheduler, plan, suspect);
    else
        plan_batch(scheduler, plan);
    assert(scheduler->chunk_count > 0 || scheduler->masking.unprepared > 0);
    scheduler->counts.steps += scheduler->chunk_count > 0;
    return scheduler->chunk_count > 0;
}

/* Results */

static void commit_chunk(struct scheduler *scheduler, const struct scheduler_chunk *chunk,
                         const struct plan_result *results, scheduler_report *report, void *context)
{
    struct sequence *sequence = chunk->sequence;
    uint32_t position = sequence->computed;
    cache_commit_run(&scheduler->cache, sequence, chunk->row_count);
    bool finished = false;
    for (uint32_t i = 0; i < chunk->output_count && !finished; i++) {
        position = next_output(scheduler, sequence, position);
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
            sequence->alone &= ++sequence->tokens_alone < SEQUENCE_SUSPECT_TOKENS;
            scheduler->counts.generated_tokens++;
        }
    }
    if (finished)
        scheduler_remove(scheduler, sequence);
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

void scheduler_abandon(struct scheduler *scheduler, bool suspected)
{
    for (uint32_t i = 0; i < scheduler->chunk_count; i++) {
        struct sequence *sequence = scheduler->chunks[i].sequence;
        if (suspected) {
            sequence->alone = true;
            sequence->tokens_alone = 0;
        }
        if (sequence->held.slot != PAGE_NONE)
            send_back(scheduler, sequence);
    }
    scheduler->chunk_count = 0;
}
