#include "worker/engine/chunks.h"

#include <assert.h>
#include <string.h>

/*
 * Where a NaN can fade, one position in each window is scored only to see that its logits are
 * finite, lest the prefix cache take what came before.
 */
uint32_t chunks_next_output(const struct scheduler *scheduler, const struct sequence *sequence,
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
    for (uint32_t position = chunks_next_output(scheduler, sequence, sequence->computed);
         position <= end; position = chunks_next_output(scheduler, sequence, position)) {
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

void chunks_plan(struct scheduler *scheduler, struct plan *plan, struct sequence *sequence,
                 uint32_t most_rows)
{
    struct plan_header *header = plan->header;
    most_rows = MIN_OF(most_rows, plan->limits.tokens - header->token_count);
    bool is_whole = scheduler->config.pooling.whole_step_tokens > 0;
    if (is_whole && most_rows < sequence->token_count)
        return;
    uint32_t end = MIN_OF(sequence_goal(sequence), sequence->computed + most_rows);
    uint32_t unplanned = chunks_next_output(scheduler, sequence, sequence->computed);
    for (uint32_t i = header->output_count; i < plan->limits.outputs && unplanned <= end; i++)
        unplanned = chunks_next_output(scheduler, sequence, unplanned);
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
