#include "worker/engine/masking.h"

#include "common/base/random.h"

/* Each sequence has enough of its own to find a known mask. Those that need more share the rest. */
#define OWN_WORK (20 * GRAMMAR_WORK_PER_US)
#define SHARED_WORK (1000 * GRAMMAR_WORK_PER_US)
/* After so much, the step goes ahead with the masks that there are. */
#define MAX_OVERRUN (20000 * GRAMMAR_WORK_PER_US)
/* One byte's work cannot be split. When that overruns, all ponderous grammars sit out a step for
 * each so much of it, so that many of them cannot stall one step after another. */
#define REPAID_WORK (2000 * GRAMMAR_WORK_PER_US)
#define REQUEST_WEIGHT 1024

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

/* Requests weigh the same, however many choices they have. */
static int64_t weight_of(const struct grammar_matcher *matcher)
{
    return DIVIDE_UP(REQUEST_WEIGHT, (int64_t)grammar_matcher_choice_count(matcher));
}

static bool must_sit_out(const struct masking *masking, const struct grammar_matcher *matcher)
{
    return masking->overrun > MAX_OVERRUN ||
           (grammar_matcher_is_ponderous(matcher) && masking->debt > REPAID_WORK);
}

/* Returns the work that it left. An overrun is not taken from the others in this step. */
static int64_t give_work(struct masking *masking, struct grammar_matcher *matcher, int64_t work)
{
    grammar_matcher_prepare(matcher, &work);
    if (work < 0 && grammar_matcher_is_ponderous(matcher))
        masking->debt -= work;
    masking->overrun -= MIN_OF(work, 0);
    return MAX_OF(work, 0);
}

/* Returns the weight of those that need more. */
static int64_t give_own_work(struct masking *masking, struct list *running, bool to_ponderous)
{
    int64_t weight = 0;
    const struct grammar_matcher *last = NULL;
    LIST_FOR_EACH (node, running) {
        struct grammar_matcher *matcher = unprepared_matcher(node);
        if (!matcher || grammar_matcher_is_ponderous(matcher) != to_ponderous ||
            must_sit_out(masking, matcher) || !takes_turn(matcher, &last))
            continue;
        give_work(masking, matcher, OWN_WORK);
        if (!grammar_matcher_mask(matcher) && !must_sit_out(masking, matcher))
            weight += weight_of(matcher);
    }
    return weight;
}

void masking_prepare(struct masking *masking, struct list *running)
{
    if (masking->has_placed)
        memset(masking->placed, 0, sizeof(masking->placed));
    masking->has_placed = false;
    masking->debt = MAX_OF(masking->debt - REPAID_WORK, 0);
    masking->overrun = 0;

    int64_t weight = give_own_work(masking, running, false);
    weight += give_own_work(masking, running, true);
    int64_t left = SHARED_WORK;
    const struct grammar_matcher *last = NULL;
    masking->unprepared = 0;
    LIST_FOR_EACH (node, running) {
        struct grammar_matcher *matcher = unprepared_matcher(node);
        if (matcher && !must_sit_out(masking, matcher) && takes_turn(matcher, &last)) {
            /* Those that waited for a neighbour may come on top of the weight. */
            int64_t own = weight_of(matcher);
            int64_t share = weight > own && weight > 0 ? left * own / weight : left;
            weight -= own;
            left += give_work(masking, matcher, share) - share;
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
        sequence->dead_end =
            grammar_matcher_was_crowded_out(sequence->matcher) ? DEAD_END_CROWDED : DEAD_END_FORMAT;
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
