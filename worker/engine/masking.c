#include "worker/engine/masking.h"

#include "common/base/random.h"

/* Each sequence has enough of its own to find a known mask. Those that need more share the rest,
 * which also covers whatever any of them overruns. */
#define OWN_WORK (20 * GRAMMAR_WORK_PER_US)
#define SHARED_WORK (1000 * GRAMMAR_WORK_PER_US)
/* After so much, the step goes ahead with the masks that there are. */
#define MAX_OVERRUN (20000 * GRAMMAR_WORK_PER_US)

static struct grammar_matcher *unprepared_matcher(struct list *node)
{
    struct grammar_matcher *matcher = CONTAINER_OF(node, struct sequence, queue)->matcher;
    return matcher && !grammar_matcher_mask(matcher) ? matcher : NULL;
}

/* A request's choices are neighbours, and often in one state. Only the first makes its mask. */
static bool takes_turn(const struct grammar_matcher *matcher, const struct grammar_matcher **last)
{
    if (*last && grammar_matcher_can_wait_for(matcher, *last))
        return false;
    *last = matcher;
    return true;
}

void masking_prepare(struct masking *masking, struct list *running)
{
    if (masking->has_placed)
        memset(masking->placed, 0, sizeof(masking->placed));
    masking->has_placed = false;

    int64_t left = SHARED_WORK;
    uint32_t lacking = 0;
    const struct grammar_matcher *last = NULL;
    LIST_FOR_EACH (node, running) {
        struct grammar_matcher *matcher = unprepared_matcher(node);
        if (!matcher || !takes_turn(matcher, &last))
            continue;
        int64_t work = left > -MAX_OVERRUN ? OWN_WORK : 0;
        lacking += !grammar_matcher_prepare(matcher, &work);
        left += MIN_OF(work, 0);
    }

    masking->unprepared = 0;
    if (lacking == 0)
        return;
    last = NULL;
    LIST_FOR_EACH (node, running) {
        struct grammar_matcher *matcher = unprepared_matcher(node);
        if (matcher && takes_turn(matcher, &last)) {
            int64_t share = left / lacking;
            lacking -= lacking > 1; /* those that waited may come on top */
            left -= share;
            grammar_matcher_prepare(matcher, &share);
            left += share;
        }
        masking->unprepared += unprepared_matcher(node) != NULL;
    }
}

bool masking_is_ready(const struct plan *plan, const struct sequence *sequence)
{
    if (!sequence->matcher && !sequence->rules)
        return true;
    const struct grammar_mask *mask = sequence->matcher ? grammar_matcher_mask(sequence->matcher)
                                                        : token_rules_mask(sequence->rules);
    return mask && mask->word_count <= plan->limits.mask_words - plan->header->mask_word_count;
}

/* Returns its first word in the plan. */
static uint32_t place_shared(struct masking *masking, struct plan *plan,
                             const struct grammar_mask *mask)
{
    struct plan_header *header = plan->header;
    size_t slot = random_at(0, (uintptr_t)mask) % MASKING_REMEMBERED;
    if (masking->placed[slot].mask != mask) {
        masking->has_placed = true;
        masking->placed[slot].mask = mask;
        masking->placed[slot].first_word = header->mask_word_count;
        memcpy(plan->mask_words + header->mask_word_count, mask->words,
               mask->word_count * sizeof(*mask->words));
        header->mask_word_count += mask->word_count;
    }
    return masking->placed[slot].first_word;
}

void masking_plan_output(struct masking *masking, struct plan *plan, struct sequence *sequence,
                         uint32_t row)
{
    const struct token_rules *rules = sequence->rules;
    const int32_t *generated = sequence->tokens + sequence->prompt_count;
    uint32_t count = sequence->token_count - sequence->prompt_count;
    const struct grammar_mask *mask =
        sequence->matcher ? grammar_matcher_mask(sequence->matcher) : NULL;
    int32_t first_word = PLAN_NONE;
    struct grammar_mask own;
    if (mask && mask->allowed_count == 0)
        sequence->dead_end = DEAD_END_FORMAT;
    if (rules && (mask || token_rules_ban_more(rules, generated, count))) {
        first_word = (int32_t)plan->header->mask_word_count;
        own = token_rules_narrow(rules, generated, count, mask, plan->mask_words + first_word);
        plan->header->mask_word_count += own.word_count;
        if (own.allowed_count == 0 && (!mask || mask->allowed_count > 0))
            sequence->dead_end = DEAD_END_RULES;
        mask = &own;
    } else if (rules || mask) {
        mask = mask ? mask : token_rules_mask(rules);
        first_word = (int32_t)place_shared(masking, plan, mask);
    }
    sampling_plan_output(plan, row, &sequence->sampling, &sequence->history, sequence->choice,
                         count, mask);
    plan->outputs[plan->header->output_count - 1].first_mask_word = first_word;
}
