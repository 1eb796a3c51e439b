#include "router/dispatch/policy.h"

#include <math.h>

#include "common/base/macros.h"
#include "common/base/random.h"

/* The least loaded of so many is nearly as good as the least loaded of all. */
#define SAMPLE_SIZE 16
/* Up to here a KV cache has room to spare, and differences in its use mean nothing. */
#define KV_COMFORT 0.5
#define LEAST_WARMTH 0.1
/* Affinity may load a worker to this many times the mean, and with one request more. */
#define LOAD_BOUND 1.25
/* Workers that a prefix may fill before its requests spread by conversation. */
#define PREFIX_WORKERS 2
/* Eligible workers, and points, that a walk round the ring looks at. */
#define CONVERSATION_WORKERS 8
#define MAX_STEPS 64
/* A backlog costs a worker its turn, or its prefix, if another is this many times less loaded. */
#define BACKLOG_RATIO 2
#define BACKLOG_CHOICES 16
/* A step with so many sequences takes about twice as long as one with a single sequence. */
#define BATCH_SEQUENCES 8

enum standing {
    WANTED,
    COLD,
    BURDENED, /* it is slow or has a backlog, and another would serve the request much better */
    SHUNNED
};

struct sample {
    size_t indexes[SAMPLE_SIZE];
    struct router_candidate candidates[SAMPLE_SIZE];
    double costs[SAMPLE_SIZE]; /* as if they were warm */
    size_t count;
    int64_t oldest_age_ms;
    double least_cost; /* of those that are not shunned */
};

double router_policy_warmth(int64_t age_ms, int64_t oldest_age_ms, int64_t warm_up_ms)
{
    int64_t full_ms = MIN_OF(oldest_age_ms, warm_up_ms);
    if (age_ms >= full_ms || full_ms <= 0)
        return 1;
    double warmth = ((double)age_ms + LEAST_WARMTH * (double)warm_up_ms) / (double)full_ms;
    return MIN_OF(warmth, 1);
}

static double warmth_of(const struct router_question *question, const struct sample *sample,
                        const struct router_candidate *candidate)
{
    return router_policy_warmth(candidate->age_ms, sample->oldest_age_ms, question->warm_up_ms);
}

uint32_t router_policy_sequences(const struct router_candidate *candidate)
{
    return candidate->in_flight + candidate->load.extra_choices + candidate->load.others;
}

/*
 * The worker's sequences, with the new one. Those that wait count twice, since they show that it is
 * saturated. A cache that fills up makes the whole count for up to double, since it will preempt.
 */
static inline double crowding_of(const struct router_candidate *candidate, double warmth,
                                 double more)
{
    const struct router_load *load = &candidate->load;
    double requests = (double)router_policy_sequences(candidate) + load->waiting + more;
    double pressure = MAX_OF(0, load->kv_usage - KV_COMFORT) / (1 - KV_COMFORT);
    return (1 + requests / warmth) * (1 + pressure);
}

/* A sound worker with a small batch still serves a request sooner than an idle slow one. */
static inline double cost_of(const struct router_candidate *candidate, double warmth)
{
    double prompts = (double)candidate->load.prompt_tokens / ROUTER_TOKENS_PER_REQUEST;
    double crowding = crowding_of(candidate, warmth, prompts);
    if (candidate->slowdown <= 1)
        return crowding;
    return (crowding + BATCH_SEQUENCES) * candidate->slowdown - BATCH_SEQUENCES;
}

double router_policy_cost(const struct router_candidate *candidate)
{
    return cost_of(candidate, 1);
}

/* A request does well to wait behind as many prompt tokens as the worker's cache may spare it. */
static bool has_backlog(const struct router_load *load, uint32_t spared_tokens)
{
    return load->waiting > 0 || load->extra_choices >= BACKLOG_CHOICES ||
           load->prompt_tokens >= (uint64_t)spared_tokens + ROUTER_TOKENS_PER_REQUEST;
}

static inline bool is_burdened(const struct sample *sample,
                               const struct router_candidate *candidate, uint32_t spared_tokens)
{
    if (candidate->slowdown > 1)
        return cost_of(candidate, 1) > sample->least_cost;
    return has_backlog(&candidate->load, spared_tokens) &&
           cost_of(candidate, 1) > BACKLOG_RATIO * sample->least_cost;
}

/* A worker that is warming up stands aside for all but a growing share of the `lot`s. */
static inline enum standing standing_of(const struct sample *sample,
                                        const struct router_candidate *candidate, double warmth,
                                        uint64_t lot, uint32_t spared_tokens)
{
    if (candidate->shunned)
        return SHUNNED;
    if (is_burdened(sample, candidate, spared_tokens))
        return BURDENED;
    return warmth < 1 && random_unit(random_at(lot, 1)) >= warmth ? COLD : WANTED;
}

/* Returns whether it added a worker that is not shunned. A full sample loses its last. */
static bool consider(const struct router_question *question, struct sample *sample, size_t index)
{
    struct router_candidate candidate = question->look(question->context, index);
    if (!candidate.eligible || (candidate.shunned && sample->count == SAMPLE_SIZE))
        return false;
    size_t at = sample->count < SAMPLE_SIZE ? sample->count++ : SAMPLE_SIZE - 1;
    sample->indexes[at] = index;
    sample->candidates[at] = candidate;
    sample->oldest_age_ms = MAX_OF(sample->oldest_age_ms, candidate.age_ms);
    sample->costs[at] = cost_of(&candidate, 1);
    if (candidate.shunned)
        return false;
    sample->least_cost = MIN_OF(sample->least_cost, sample->costs[at]);
    return true;
}

/* All of a small set. Of a large one, a random few, and if none of them will do, any that will. */
__attribute__((flatten)) static void take_sample(const struct router_question *question,
                                                 struct sample *sample)
{
    size_t count = question->count;
    bool found = false;
    sample->count = 0;
    sample->oldest_age_ms = 0;
    sample->least_cost = INFINITY;
    for (size_t i = 0; i < MIN_OF(count, SAMPLE_SIZE); i++) {
        uint64_t bits = random_at(question->turn * SAMPLE_SIZE + i, 0) >> 32;
        found |= consider(question, sample, count <= SAMPLE_SIZE ? i : (bits * count) >> 32);
    }
    if (found || count <= SAMPLE_SIZE)
        return;
    size_t start = random_at(question->turn, 2) % count;
    for (size_t i = 0; i < count && !found; i++)
        found = consider(question, sample, (start + i) % count);
}

static size_t choose_least_loaded(const struct router_question *question,
                                  const struct sample *sample)
{
    size_t ties[SAMPLE_SIZE];
    size_t tie_count = 0;
    enum standing best = SHUNNED;
    double least = INFINITY;
    for (size_t i = 0; i < sample->count; i++) {
        const struct router_candidate *candidate = &sample->candidates[i];
        double warmth = warmth_of(question, sample, candidate);
        enum standing standing = standing_of(sample, candidate, warmth, question->turn, 0);
        double cost = warmth < 1 ? cost_of(candidate, warmth) : sample->costs[i];
        if (standing < best || (standing == best && cost < least)) {
            best = standing;
            least = cost;
            tie_count = 0;
        }
        if (standing == best && cost == least)
            ties[tie_count++] = sample->indexes[i];
    }
    return tie_count > 0 ? ties[question->turn % tie_count] : ROUTER_NO_CHOICE;
}

static struct router_choice choose_next(const struct router_question *question,
                                        const struct sample *sample)
{
    for (size_t skipped = 0; skipped < question->count; skipped++) {
        size_t index = (question->turn + skipped) % question->count;
        struct router_candidate candidate = question->look(question->context, index);
        double warmth = warmth_of(question, sample, &candidate);
        if (candidate.eligible &&
            standing_of(sample, &candidate, warmth, question->turn + skipped, 0) == WANTED)
            return (struct router_choice){index, skipped};
    }
    return (struct router_choice){choose_least_loaded(question, sample), 0};
}

static double find_bound(const struct sample *sample)
{
    double total = 0;
    for (size_t i = 0; i < sample->count; i++)
        total += crowding_of(&sample->candidates[i], 1, 0) - 1;
    return ceil(LOAD_BOUND * (total + 1) / (double)sample->count) + 1;
}

/* The first worker under the bound, among the first `limit` that follow the key on the ring. */
static size_t walk(const struct router_question *question, const struct sample *sample,
                   uint64_t key, size_t limit, double bound)
{
    const struct router_ring *ring = question->ring;
    size_t full[CONVERSATION_WORKERS];
    size_t full_count = 0;
    size_t at = router_ring_find(ring, key);
    for (size_t step = 0; step < MAX_STEPS && full_count < limit; step++) {
        size_t index = ring->points[at].member;
        at = at + 1 < ring->point_count ? at + 1 : 0;
        bool is_seen = false;
        for (size_t i = 0; i < full_count; i++)
            is_seen |= full[i] == index;
        if (is_seen)
            continue;
        struct router_candidate candidate = question->look(question->context, index);
        double warmth = warmth_of(question, sample, &candidate);
        enum standing standing =
            standing_of(sample, &candidate, warmth, key, question->prompt_tokens);
        /* One with a backlog counts as full. A slow one's keys pass on, as an absent one's do. */
        bool is_full = standing == BURDENED && candidate.slowdown <= 1;
        if (!candidate.eligible || (standing != WANTED && !is_full))
            continue;
        if (!is_full && crowding_of(&candidate, warmth, 0) <= bound)
            return index;
        full[full_count++] = index;
    }
    return ROUTER_NO_CHOICE;
}

/*
 * A prefix stays on as few workers as its load allows. One that is too popular for those is soon in
 * every cache, and then what matters is that each conversation returns to the same worker.
 */
static size_t choose_by_affinity(const struct router_question *question,
                                 const struct sample *sample)
{
    struct router_affinity affinity = question->affinity;
    double bound = find_bound(sample);
    size_t index = walk(question, sample, affinity.prefix, PREFIX_WORKERS, bound);
    if (index == ROUTER_NO_CHOICE)
        index = walk(question, sample, affinity.conversation, CONVERSATION_WORKERS, bound);
    return index;
}

/* Whether the worker whose turn it is would get the request however the others stood. */
static bool takes_its_turn(const struct router_question *question)
{
    struct router_candidate next =
        question->look(question->context, question->turn % question->count);
    return next.eligible && !next.shunned && next.age_ms >= question->warm_up_ms &&
           next.slowdown <= 1 && !has_backlog(&next.load, 0);
}

struct router_choice router_policy_choose(const struct router_question *question)
{
    if (question->policy == ROUTER_ROUND_ROBIN && question->count > 0 && takes_its_turn(question))
        return (struct router_choice){question->turn % question->count, 0};
    struct sample sample;
    take_sample(question, &sample);
    if (sample.count == 0)
        return (struct router_choice){ROUTER_NO_CHOICE, 0};
    if (question->policy == ROUTER_ROUND_ROBIN)
        return choose_next(question, &sample);
    size_t index = ROUTER_NO_CHOICE;
    if (question->policy == ROUTER_CACHE_AWARE && question->affinity.prefix != 0)
        index = choose_by_affinity(question, &sample);
    if (index == ROUTER_NO_CHOICE)
        index = choose_least_loaded(question, &sample);
    return (struct router_choice){index, 0};
}
