#include "worker/engine/sharing.h"

#include <math.h>
#include <stdlib.h>

#include "common/base/memory.h"

/* A whole step may cost so much for each of its rows. */
#define FULL_COST_PER_ROW 1.5
/* A run reads all of its sequence's cache, however few its rows. So it gets a third at least. */
#define SHORT_COST_PER_ROW 3.0
/* In one step of so many, the oldest prompt goes first whatever its priority. */
#define OLDEST_FIRST_EVERY 8

#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

/* What is left to give out. */
struct budget {
    double cost;
    uint32_t rows;
};

struct division {
    struct sharing_limits limits;
    struct budget left;
    double most_per_row; /* that a prompt is charged */
    uint32_t decode_count;
    uint32_t prompt_count;
};

void sharing_init(struct sharing *sharing, uint32_t sequences)
{
    *sharing = (struct sharing){
        .decodes = memory_alloc(sequences, sizeof(struct sequence *)),
        .in_order = memory_alloc(sequences + 1, sizeof(struct sequence *)),
        .by_size = memory_alloc(sequences + 1, sizeof(struct sequence *)),
    };
}

void sharing_free(struct sharing *sharing)
{
    free(sharing->decodes);
    free(sharing->in_order);
    free(sharing->by_size);
}

/* Orders */

static bool is_small(const struct step_cost *cost, const struct sequence *sequence)
{
    return queues_size(sequence->request) <= cost->short_rows;
}

int sharing_compare_sizes(const struct step_cost *cost, const struct sequence *a,
                          const struct sequence *b)
{
    if (is_small(cost, a) != is_small(cost, b))
        return is_small(cost, a) ? -1 : 1;
    if (queues_rank(a) != queues_rank(b))
        return COMPARE(queues_rank(a), queues_rank(b));
    return COMPARE(queues_size(a->request), queues_size(b->request));
}

static const struct sequence *at(const void *element)
{
    return *(struct sequence *const *)element;
}

static int by_admission(const void *a, const void *b)
{
    return COMPARE(at(a)->held.admission, at(b)->held.admission);
}

static int by_rank(const void *a, const void *b)
{
    int order = COMPARE(queues_rank(at(a)), queues_rank(at(b)));
    return order ? order : by_admission(a, b);
}

static int by_size(const void *a, const void *b, void *cost)
{
    int order = sharing_compare_sizes(cost, at(a), at(b));
    return order ? order : by_admission(a, b);
}

static int by_last_round(const void *a, const void *b)
{
    int order = COMPARE(at(a)->last_round, at(b)->last_round);
    return order ? order : by_admission(a, b);
}

/* Giving out rows */

static double decode_cost(const struct step_cost *cost, const struct sequence *sequence)
{
    return step_cost_of_row(cost, sequence->computed) + cost->per_output;
}

static void allow_decode(struct sharing *sharing, struct division *division,
                         struct sequence *sequence)
{
    sequence->rows_allowed = 1;
    sequence->last_round = sharing->rounds;
    division->left.rows--;
}

/* Sorts the running sequences, and lets small requests decode. Returns whether any is small. */
static bool survey(struct sharing *sharing, struct division *division, struct queues *queues)
{
    const struct step_cost *cost = division->limits.cost;
    double small_decodes = 0, small_prompts = 0;
    LIST_FOR_EACH (node, &queues->running) {
        struct sequence *sequence = SEQUENCE_AT(node);
        sequence->rows_allowed = 0;
        if (sequence_is_isolated(sequence))
            continue;
        if (sequence->tokens_due > 0) {
            sharing->in_order[division->prompt_count++] = sequence;
            if (is_small(cost, sequence))
                small_prompts += sequence->tokens_due * step_cost_of_row(cost, sequence->computed);
        } else if (sequence->matcher && !grammar_matcher_mask(sequence->matcher)) {
            continue; /* it sits the step out */
        } else if (is_small(cost, sequence)) {
            allow_decode(sharing, division, sequence);
            small_decodes += decode_cost(cost, sequence);
        } else {
            sharing->decodes[division->decode_count++] = sequence;
        }
    }
    /* The more small requests there are, the less a short step does for any of them. */
    double short_cost = MAX_OF(cost->short_rows, small_decodes);
    short_cost = MAX_OF(short_cost, small_prompts) + small_prompts; /* they are sure of half */
    if (small_decodes + small_prompts == 0 || short_cost >= division->left.cost ||
        division->limits.keeps_inputs_whole)
        return false;
    division->left.cost = short_cost;
    division->most_per_row = SHORT_COST_PER_ROW;
    return true;
}

/* Those that have waited longest go first, and leave half of the budget to any prompts. */
static void ration_decodes(struct sharing *sharing, struct division *division)
{
    double kept = division->prompt_count > 0 ? division->left.cost / 2 : 0;
    qsort(sharing->decodes, division->decode_count, sizeof(struct sequence *), by_last_round);
    for (uint32_t i = 0; i < division->decode_count && division->left.cost > kept; i++) {
        allow_decode(sharing, division, sharing->decodes[i]);
        division->left.cost -=
            MIN_OF(decode_cost(division->limits.cost, sharing->decodes[i]), SHORT_COST_PER_ROW);
    }
}

/* Gives the prompts rows in their order, until one has to stop short. */
static void allow_prompts(struct division *division, struct sequence **prompts, struct budget share)
{
    for (struct sequence *sequence; (sequence = *prompts++);) {
        uint32_t wanted = sequence->tokens_due - sequence->rows_allowed;
        uint32_t first = sequence->computed + sequence->rows_allowed;
        uint32_t rows = MIN_OF(wanted, share.rows);
        double per_row = MIN_OF(step_cost_of_row(division->limits.cost, first + rows / 2),
                                division->most_per_row);
        rows = (uint32_t)MIN_OF(rows, ceil(MAX_OF(share.cost, 0) / per_row));
        if (division->limits.keeps_inputs_whole && rows < wanted) {
            if (division->left.rows < division->limits.rows)
                return;
            rows = wanted;
        }
        sequence->rows_allowed += rows;
        share.cost -= rows * per_row;
        share.rows -= MIN_OF(rows, share.rows);
        division->left.cost -= rows * per_row;
        division->left.rows -= MIN_OF(rows, division->left.rows);
        if (rows < wanted)
            return;
    }
}

static struct sequence **divide_prompts(struct sharing *sharing, struct division *division)
{
    uint32_t count = division->prompt_count;
    const size_t size = sizeof(struct sequence *);
    sharing->in_order[count] = NULL;
    memcpy(sharing->by_size, sharing->in_order, (count + 1) * size);
    qsort(sharing->in_order, count, size,
          sharing->rounds % OLDEST_FIRST_EVERY == 0 ? by_admission : by_rank);
    qsort_r(sharing->by_size, count, size, by_size, (void *)division->limits.cost);

    /* Some things cannot be halved, such as a whole input, so the two go first by turns. */
    struct sequence **first = sharing->rounds % 2 ? sharing->by_size : sharing->in_order;
    struct sequence **second = sharing->rounds % 2 ? sharing->in_order : sharing->by_size;
    struct budget half = {division->left.cost / 2, DIVIDE_UP(division->left.rows, 2)};
    allow_prompts(division, first, half);
    allow_prompts(division, second, division->left);
    allow_prompts(division, first, division->left);
    return first;
}

struct sequence **sharing_divide(struct sharing *sharing, struct queues *queues,
                                 struct sharing_limits limits)
{
    sharing->rounds++;
    uint32_t least_rows = MAX_OF(limits.cost->short_rows, 1);
    double full_cost = MAX_OF(FULL_COST_PER_ROW * limits.rows, least_rows);
    struct division division = {limits,
                                {full_cost, limits.rows},
                                .most_per_row =
                                    limits.keeps_inputs_whole ? 1 : full_cost / least_rows};
    if (survey(sharing, &division, queues)) {
        ration_decodes(sharing, &division);
    } else {
        for (uint32_t i = 0; i < division.decode_count; i++)
            allow_decode(sharing, &division, sharing->decodes[i]);
    }
    return divide_prompts(sharing, &division);
}
