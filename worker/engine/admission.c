#include "worker/engine/admission.h"

#include "worker/engine/preemption.h"

/* A request passes prompts that are over so many times its size. */
#define PASSING_RATIO 2
/* A prompt waits for another's prefix if that saves it one in so many of the other's rows. */
#define PREFIX_WAIT_RATIO 4
/* A try looks at all that run. So once this many have failed, a round gives only first places. */
#define MAX_FAILURES 8

/* One pass over the waiting requests. */
struct round {
    struct scheduler *scheduler;
    bool is_passing;                /* the shortest go first; or else they take turns */
    bool is_held_up;                /* the request whose turn it is lacks a place */
    uint32_t failures;              /* requests that found no place, and let others by */
    uint32_t awaiting_prefix;       /* sequences that were left to wait for a prefix */
    struct queued_request *longest; /* of those with nothing running, the first to have waited */
};

enum attempt {
    ADMITTED,
    AWAITS_PREFIX,
    AWAITS_PROMPTS, /* those ahead of it fill the step */
    LACKS_SLOT,
    LACKS_PAGES,
};

static uint32_t tokens_after(const struct sequence *sequence, uint32_t cached)
{
    return MIN_OF(sequence_waiting_tokens(sequence), sequence->token_count - cached);
}

static uint32_t tokens_to_compute(struct scheduler *scheduler, struct sequence *sequence)
{
    if (sequence_waiting_tokens(sequence) == 0)
        return 0;
    return tokens_after(sequence, cache_find_prefix(&scheduler->cache, sequence));
}

void admission_add(struct scheduler *scheduler, struct sequence *sequence)
{
    queues_add(&scheduler->queues, sequence, tokens_to_compute(scheduler, sequence));
}

void admission_send_back(struct scheduler *scheduler, struct sequence *sequence)
{
    cache_release(&scheduler->cache, sequence);
    queues_send_back(&scheduler->queues, sequence, tokens_to_compute(scheduler, sequence));
}

void admission_recount(struct scheduler *scheduler)
{
    LIST_FOR_EACH (request, &scheduler->queues.requests) {
        LIST_FOR_EACH (node, &REQUEST_AT(request)->waiting)
            queues_set_due(&scheduler->queues, SEQUENCE_AT(node),
                           tokens_to_compute(scheduler, SEQUENCE_AT(node)));
    }
}

static void preempt(struct scheduler *scheduler, struct sequence *sequence)
{
    admission_send_back(scheduler, sequence);
    scheduler->counts.preemptions++;
}

/* Returns whether one was preempted. */
static bool grow_running(struct scheduler *scheduler)
{
    struct list *running = &scheduler->queues.running;
    bool preempted = false;
    for (struct list *node = running->next; node != running;) {
        if (cache_grow(&scheduler->cache, SEQUENCE_AT(node))) {
            node = node->next;
            continue;
        }
        struct sequence *chosen = preemption_choose(&scheduler->queues);
        if (chosen == SEQUENCE_AT(node))
            node = node->next;
        preempt(scheduler, chosen);
        preempted = true;
    }
    return preempted;
}

/* Whose turn it is */

static bool is_overdue(const struct round *round, const struct queued_request *request)
{
    return request == round->longest && round->scheduler->passes >= ADMISSION_MAX_PASSES;
}

static bool has_earlier_turn(const struct round *round, const struct queued_request *a,
                             const struct queued_request *b)
{
    uint32_t slots = round->scheduler->config.limits.sequences;
    if (preemption_is_resuming(a, slots) != preemption_is_resuming(b, slots))
        return preemption_is_resuming(a, slots);
    if (is_overdue(round, a) != is_overdue(round, b))
        return is_overdue(round, a);
    if (queues_priority(a) != queues_priority(b))
        return queues_priority(a) < queues_priority(b);
    /* The last slots go to those that have the fewest, who would otherwise take them by force. */
    bool is_crowded = round->scheduler->queues.running_count >= slots * 3 / 4;
    if (is_crowded && a->tenant->running != b->tenant->running)
        return a->tenant->running < b->tenant->running;
    if (a->tenant != b->tenant)
        return a->tenant->turn < b->tenant->turn;
    if (is_crowded && a->running != b->running)
        return a->running < b->running;
    return a->turn < b->turn;
}

static bool is_shorter(const struct round *round, const struct queued_request *a,
                       const struct queued_request *b)
{
    const struct step_cost *cost = &round->scheduler->config.cost;
    return sharing_compare_sizes(cost, SEQUENCE_AT(a->next), SEQUENCE_AT(b->next)) < 0;
}

static struct queued_request *choose_request(struct round *round)
{
    struct list *requests = &round->scheduler->queues.requests;
    round->longest = NULL;
    LIST_FOR_EACH (node, requests) {
        struct queued_request *request = REQUEST_AT(node);
        if (request->running == 0 && (!round->longest || request->turn < round->longest->turn))
            round->longest = request;
    }
    /* What comes free is then kept for it. */
    if (round->is_held_up && round->scheduler->passes >= ADMISSION_MAX_PASSES)
        return NULL;

    bool only_first_places = round->is_held_up || round->failures >= MAX_FAILURES;
    struct queued_request *chosen = NULL;
    LIST_FOR_EACH (node, requests) {
        struct queued_request *request = REQUEST_AT(node);
        if (request->next == &request->waiting || (only_first_places && request->running > 0))
            continue;
        if (!chosen || (round->is_passing ? is_shorter : has_earlier_turn)(round, request, chosen))
            chosen = request;
    }
    return chosen;
}

/* Whether it can start */

static bool stays_ahead(const struct round *round, const struct sequence *prompt,
                        const struct sequence *sequence)
{
    const struct queued_request *request = sequence->request;
    if (!round->is_passing)
        return !prompt->has_passed &&
               (queues_rank(prompt) <= queues_rank(sequence) || is_overdue(round, request));
    return queues_size(prompt->request) <= PASSING_RATIO * queues_size(request) ||
           sharing_compare_sizes(&round->scheduler->config.cost, prompt, sequence) < 0;
}

/* The rows that a step has left for it. Those that pass have half of the step. */
static int64_t rows_left(const struct round *round, const struct sequence *sequence)
{
    uint32_t tokens = scheduler_step_tokens(&round->scheduler->config);
    int64_t left = round->is_passing ? DIVIDE_UP(tokens, 2) : tokens;
    LIST_FOR_EACH (node, &round->scheduler->queues.running) {
        const struct sequence *other = SEQUENCE_AT(node);
        if (other->tokens_due > 0 && stays_ahead(round, other, sequence))
            left -= other->tokens_due;
    }
    return left;
}

/*
 * A prompt that is under way begins as this one does, as with the choices of one request. Those
 * that arrive once it has begun to wait do not count, so the wait ends however many arrive.
 */
static bool prefix_is_coming(struct scheduler *scheduler, struct sequence *sequence)
{
    if (sequence->first_tried == 0)
        sequence->first_tried = scheduler->queues.clock;
    LIST_FOR_EACH (node, &scheduler->queues.running) {
        struct sequence *other = SEQUENCE_AT(node);
        uint32_t rows = other->tokens_due;
        uint32_t gain =
            rows > scheduler_step_tokens(&scheduler->config) ? rows / PREFIX_WAIT_RATIO : 0;
        if (rows > 0 && other->arrival <= sequence->first_tried &&
            cache_expects_more(&scheduler->cache, sequence, other, gain))
            return true;
    }
    return false;
}

static struct sequence *find_offer(struct scheduler *scheduler, const struct sequence *sequence,
                                   uint32_t pages)
{
    return preemption_offer(&scheduler->queues, &scheduler->cache, sequence->request,
                            scheduler->config.limits.sequences, pages);
}

/* Only a request's first place is worth the many sequences that its pages may cost. */
static bool take_pages(struct scheduler *scheduler, struct sequence *sequence)
{
    while (!cache_grow(&scheduler->cache, sequence)) {
        if (sequence->request->running > 0)
            return false;
        struct sequence *offered =
            find_offer(scheduler, sequence, cache_pages_lacking(&scheduler->cache, sequence));
        if (!offered)
            return false;
        preempt(scheduler, offered);
    }
    return true;
}

/* Whether take_pages() will find enough full pages, once `displaced` has gone. */
static bool will_have_pages(struct scheduler *scheduler, const struct sequence *sequence,
                            const struct sequence *displaced)
{
    uint32_t lacking = cache_pages_lacking(&scheduler->cache, sequence);
    return cache_pages_owned(&scheduler->cache, displaced, lacking) == lacking ||
           (sequence->request->running == 0 && find_offer(scheduler, sequence, lacking));
}

/* The sequence holds its prefix. Unless it is admitted, that must be released. */
static enum attempt take_place(const struct round *round, struct sequence *sequence,
                               struct sequence *displaced, int64_t rows)
{
    struct scheduler *scheduler = round->scheduler;
    if (prefix_is_coming(scheduler, sequence))
        return AWAITS_PREFIX;
    /* Those that wait for a prefix keep their turn, unless this one ends in the step. */
    if (!round->is_passing && round->awaiting_prefix > 0 && sequence_rows_due(sequence) > rows)
        return AWAITS_PROMPTS;
    /* With recurrent layers, it is the displaced one's state that it needs. */
    if (displaced && scheduler->config.cache.counts[CACHE_SLOTS] > 0) {
        if (!will_have_pages(scheduler, sequence, displaced))
            return LACKS_PAGES;
        preempt(scheduler, displaced);
    }
    if (!take_pages(scheduler, sequence))
        return LACKS_PAGES;
    if (displaced && scheduler->queues.running_count == scheduler->config.limits.sequences)
        preempt(scheduler, displaced);
    return ADMITTED;
}

static enum attempt try_to_admit(const struct round *round, struct sequence *sequence)
{
    struct scheduler *scheduler = round->scheduler;
    struct queues *queues = &scheduler->queues;
    uint32_t slots = scheduler->config.limits.sequences;
    int64_t rows = rows_left(round, sequence);
    if (rows <= 0 ||
        (round->awaiting_prefix > 0 && queues->running_count + round->awaiting_prefix >= slots))
        return AWAITS_PROMPTS;
    struct sequence *displaced = NULL;
    if (queues->running_count == slots) {
        displaced = find_offer(scheduler, sequence, 0);
        if (!displaced)
            return LACKS_SLOT;
    }
    cache_hold_prefix(&scheduler->cache, sequence);
    enum attempt attempt = take_place(round, sequence, displaced, rows);
    if (attempt == ADMITTED)
        return attempt;
    uint32_t cached = sequence->computed;
    cache_release(&scheduler->cache, sequence);
    queues_set_due(queues, sequence, tokens_after(sequence, cached));
    return attempt;
}

static void start(const struct round *round, struct sequence *sequence, bool place_was_free)
{
    struct scheduler *scheduler = round->scheduler;
    struct queued_request *request = sequence->request;
    request->has_waited |= is_overdue(round, request);
    if (request == round->longest || !round->longest)
        scheduler->passes = 0;
    else if (place_was_free && (!round->is_passing || round->is_held_up))
        scheduler->passes++;

    if (!sequence->was_admitted) {
        sequence->cached_tokens = MIN_OF(sequence->computed, sequence->prompt_count);
        scheduler->counts.prompt_tokens += sequence->prompt_count;
        scheduler->counts.cached_tokens += sequence->cached_tokens;
    }
    sequence->was_admitted = true;
    sequence->has_passed = round->is_passing;
    sequence->has_sampled = false;
    queues_run(&scheduler->queues, sequence);
}

/*
 * A request holds nobody up for the sake of more places. And where one that is overdue has no claim
 * on a slot, the next may have.
 */
static bool lets_others_by(const struct round *round, const struct queued_request *request,
                           enum attempt attempt)
{
    return (attempt != AWAITS_PROMPTS && request->running > 0) ||
           (attempt == LACKS_SLOT && is_overdue(round, request));
}

/* Returns whether it ended at a request that has nothing running, and lacks pages. */
static bool admit(struct round round)
{
    struct scheduler *scheduler = round.scheduler;
    LIST_FOR_EACH (node, &scheduler->queues.requests)
        REQUEST_AT(node)->next = REQUEST_AT(node)->waiting.next;

    for (struct queued_request *request; (request = choose_request(&round));) {
        struct sequence *sequence = SEQUENCE_AT(request->next);
        request->next = request->next->next;
        uint64_t preemptions = scheduler->counts.preemptions;
        enum attempt attempt = try_to_admit(&round, sequence);
        if (attempt == ADMITTED) {
            start(&round, sequence, scheduler->counts.preemptions == preemptions);
        } else if (attempt == AWAITS_PREFIX) {
            round.awaiting_prefix++;
        } else if (lets_others_by(&round, request, attempt)) {
            request->next = &request->waiting;
            round.failures++;
        } else {
            return attempt == LACKS_PAGES;
        }
    }
    return false;
}

void admission_run(struct scheduler *scheduler)
{
    if (grow_running(scheduler) || scheduler->queues.waiting_count == 0)
        return;
    bool is_held_up = admit((struct round){.scheduler = scheduler});
    admit((struct round){scheduler, .is_passing = true, .is_held_up = is_held_up});
}
