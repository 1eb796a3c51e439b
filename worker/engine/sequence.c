#include "worker/engine/sequence.h"

#include <assert.h>
#include <stdlib.h>

#include "common/base/memory.h"

struct sequence *sequence_create(const struct sequence_spec *spec)
{
    assert(spec->first_reported >= 1 && spec->first_reported <= spec->token_count);
    assert(spec->first_reported < spec->token_limit && spec->token_count <= spec->token_limit);
    struct sequence *sequence = memory_alloc(1, sizeof(*sequence));
    sequence->sampling = *spec->sampling;
    sequence->matcher = spec->matcher;
    sequence->rules = token_rules_hold(spec->rules);
    sequence->choice = spec->choice;
    sequence->tokens = memory_copy(spec->tokens, spec->token_count * sizeof(*spec->tokens));
    sequence->token_capacity = sequence->token_count = spec->token_count;
    sequence->prompt_count = spec->prompt_count;
    sequence->token_limit = spec->token_limit;
    sequence->next_reported = spec->first_reported;
    sequence->root_hash = spec->root_hash;
    sequence->origin = spec->origin;
    sequence->resumed = spec->resumed;
    sequence->suspicion = spec->suspicion;
    list_init(&sequence->queue);
    list_init(&sequence->inbox);

    sampling_history_start(&sequence->history, spec->sampling, spec->biases, spec->bias_count);
    for (uint32_t i = 0; i < spec->token_count; i++)
        sampling_history_add(&sequence->history, spec->sampling, spec->tokens[i],
                             i >= spec->prompt_count);
    return sequence;
}

/* It is scheduled as a prompt that asks for one token. */
struct sequence *sequence_create_pooled(const struct sequence_input *input)
{
    assert(input->skipped_count < input->token_count);
    struct sequence *sequence = sequence_create(&(struct sequence_spec){
        .sampling = &(struct sampling){.repetition_penalty = 1},
        .tokens = input->tokens,
        .token_count = input->token_count,
        .prompt_count = input->token_count,
        .token_limit = input->token_count + 1,
        .first_reported = input->token_count,
        .root_hash = input->root_hash,
        .origin = input->origin,
        .resumed = input->resumed,
        .suspicion = input->suspicion,
    });
    sequence->is_pooled = true;
    sequence->first_of_type_1 = input->first_of_type_1;
    sequence->skipped_count = input->skipped_count;
    return sequence;
}

void sequence_destroy(struct sequence *sequence)
{
    free(sequence->vector);
    sampling_history_free(&sequence->history);
    grammar_matcher_free(sequence->matcher);
    token_rules_release(sequence->rules);
    free(sequence->tokens);
    free(sequence->held.full.pages);
    free(sequence->held.window.pages);
    free(sequence->held.hashes);
    free(sequence);
}

void sequence_suspect(struct sequence *sequence, enum suspicion suspicion)
{
    sequence->suspicion = suspicion;
    sequence->tokens_as_suspect = 0;
}

bool sequence_append(struct sequence *sequence, int32_t token)
{
    sequence->tokens = memory_grow(sequence->tokens, &sequence->token_capacity,
                                   sequence->token_count + 1, sizeof(token));
    sequence->tokens[sequence->token_count++] = token;
    sampling_history_add(&sequence->history, &sequence->sampling, token, true);
    if (sequence->matcher)
        grammar_matcher_advance(sequence->matcher, token);
    return sequence->token_count == sequence->token_limit ||
           sampling_stops_at(&sequence->sampling, token);
}

uint32_t sequence_waiting_tokens(const struct sequence *sequence)
{
    return sequence->token_count - (sequence->choice > 0 ? sequence->prompt_count : 0);
}
