#include "worker/text/grammar/automata/dfa.h"

#include <stdlib.h>

#include "common/base/memory.h"
#include "common/base/utf8.h"
#include "worker/text/grammar/automata/charset.h"
#include "worker/text/grammar/intern.h"
#include "worker/text/grammar/limits.h"
#include "worker/text/grammar/work.h"

#define FIRST_SURROGATE 0xD800
#define LAST_SURROGATE 0xDFFF
#define EDGE_WORK 12

struct dfa_builder {
    struct dfa dfa;
    size_t state_capacity;
    size_t edge_capacity;
    uint32_t edge_count;
    struct intern keys;
    int64_t *work;
};

static void append_edge(struct dfa_builder *builder, struct dfa_edge edge)
{
    struct dfa *dfa = &builder->dfa;
    struct dfa_state *state = &dfa->states[dfa->state_count];
    struct dfa_edge *last = state->edge_count ? &dfa->edges[builder->edge_count - 1] : NULL;
    if (last && last->target == edge.target && last->high + 1 == edge.low) {
        last->high = edge.high;
        return;
    }
    dfa->edges =
        memory_grow(dfa->edges, &builder->edge_capacity, builder->edge_count + 1, sizeof(edge));
    dfa->edges[builder->edge_count++] = edge;
    state->edge_count++;
}

void dfa_add_edge(struct dfa_builder *builder, uint32_t low, uint32_t high, struct str target)
{
    *builder->work -= EDGE_WORK + (int64_t)target.length / 4;
    uint32_t state = intern_add(&builder->keys, target);
    if (low < FIRST_SURROGATE)
        append_edge(builder, (struct dfa_edge){low, MIN_OF(high, FIRST_SURROGATE - 1), state});
    if (high > LAST_SURROGATE)
        append_edge(builder, (struct dfa_edge){MAX_OF(low, LAST_SURROGATE + 1), high, state});
}

/* A breadth-first search from the accepting states, against the edges. */
static void measure_distances(struct dfa *dfa, uint32_t edge_count)
{
    struct link {
        uint32_t source;
        uint32_t next; /* counted from 1 */
    } *links = memory_alloc(edge_count, sizeof(*links));
    uint32_t *first_links = memory_alloc(dfa->state_count, sizeof(*first_links));
    uint32_t *queue = memory_alloc(dfa->state_count, sizeof(*queue));
    uint32_t queued = 0;
    for (uint32_t source = 0; source < dfa->state_count; source++) {
        const struct dfa_state *state = &dfa->states[source];
        for (uint32_t i = state->first_edge; i < state->first_edge + state->edge_count; i++) {
            links[i] = (struct link){source, first_links[dfa->edges[i].target]};
            first_links[dfa->edges[i].target] = i + 1;
        }
        if (state->distance == 0)
            queue[queued++] = source;
    }
    for (uint32_t i = 0; i < queued; i++) {
        for (uint32_t link = first_links[queue[i]]; link != 0; link = links[link - 1].next) {
            struct dfa_state *source = &dfa->states[links[link - 1].source];
            if (source->distance == DFA_NONE) {
                source->distance = dfa->states[queue[i]].distance + 1;
                queue[queued++] = links[link - 1].source;
            }
        }
    }
    free(links);
    free(first_links);
    free(queue);
}

static void drop_dead_ends(struct dfa *dfa)
{
    uint32_t kept = 0;
    for (struct dfa_state *state = dfa->states; state < dfa->states + dfa->state_count; state++) {
        uint32_t first = kept;
        for (uint32_t i = state->first_edge; i < state->first_edge + state->edge_count; i++) {
            if (dfa->states[dfa->edges[i].target].distance != DFA_NONE)
                dfa->edges[kept++] = dfa->edges[i];
        }
        state->first_edge = first;
        state->edge_count = kept - first;
    }
}

struct dfa dfa_explore(struct str start, dfa_expand *expand, void *context, int64_t *work)
{
    struct dfa_builder builder = {.work = work};
    struct dfa *dfa = &builder.dfa;
    struct buffer key = {0};
    dfa->edges = memory_grow(NULL, &builder.edge_capacity, 1, sizeof(*dfa->edges));
    intern_add(&builder.keys, start);
    do {
        dfa->states = memory_grow(dfa->states, &builder.state_capacity, dfa->state_count + 1,
                                  sizeof(*dfa->states));
        dfa->states[dfa->state_count] = (struct dfa_state){builder.edge_count, 0, DFA_NONE};
        buffer_truncate(&key, 0);
        buffer_append(&key, intern_key(&builder.keys, dfa->state_count));
        if (work_remains(work) && expand(&builder, context, buffer_str(&key)))
            dfa->states[dfa->state_count].distance = 0;
        if (builder.keys.count > GRAMMAR_MAX_STATES)
            *work = -1;
    } while (++dfa->state_count < builder.keys.count && work_remains(work));

    if (work_remains(work)) {
        measure_distances(dfa, builder.edge_count);
        drop_dead_ends(dfa);
    } else {
        dfa->state_count = 1;
        dfa->states[0] = (struct dfa_state){.distance = DFA_NONE};
    }
    buffer_free(&key);
    intern_free(&builder.keys);
    return *dfa;
}

static bool expand_length(struct dfa_builder *builder, void *context, struct str key)
{
    (void)context;
    uint32_t lacking = *(const uint32_t *)key.data;
    uint32_t next = lacking - (lacking > 0);
    dfa_add_edge(builder, 0, CHARSET_LAST, INTERN_KEY(next));
    return lacking == 0;
}

struct dfa dfa_at_least(uint32_t length, int64_t *work)
{
    return dfa_explore(INTERN_KEY(length), expand_length, NULL, work);
}

/* A run of sorted texts that share their first `depth` bytes. */
struct run {
    size_t first;
    size_t end;
    size_t depth;
};

static bool expand_run(struct dfa_builder *builder, void *context, struct str key)
{
    const struct str *texts = context;
    const struct run *run = (const struct run *)key.data;
    bool accepts = false;
    *builder->work -= (int64_t)(run->end - run->first);
    for (size_t i = run->first; i < run->end;) {
        struct str rest = str_skip(texts[i], run->depth);
        if (rest.length == 0) {
            accepts = true;
            i++;
            continue;
        }
        int32_t point;
        struct str character = str_take(rest, utf8_decode(rest, &point));
        struct run next = {i, i, run->depth + character.length};
        while (i < run->end && str_starts_with(str_skip(texts[i], run->depth), character))
            next.end = ++i;
        if (point >= 0)
            dfa_add_edge(builder, (uint32_t)point, (uint32_t)point, INTERN_KEY(next));
    }
    return accepts;
}

static int compare_texts(const void *left, const void *right)
{
    const struct str *a = left;
    const struct str *b = right;
    int order = memcmp(a->data, b->data, MIN_OF(a->length, b->length));
    return order ? order : (a->length > b->length) - (a->length < b->length);
}

struct dfa dfa_of_texts(struct str *texts, size_t count, int64_t *work)
{
    if (count > 0)
        qsort(texts, count, sizeof(*texts), compare_texts);
    struct run all = {0, count, 0};
    return dfa_explore(INTERN_KEY(all), expand_run, texts, work);
}

struct product {
    const struct dfa *left;
    const struct dfa *right;
    bool subtracts;
};

/* The key is a state of each. The right one is DFA_NONE once it can no longer accept. */
static bool expand_pair(struct dfa_builder *builder, void *context, struct str key)
{
    const struct product *product = context;
    const uint32_t *pair = (const uint32_t *)key.data;
    struct dfa_state left = product->left->states[pair[0]];
    struct dfa_state right = {.distance = DFA_NONE};
    if (pair[1] != DFA_NONE)
        right = product->right->states[pair[1]];
    *builder->work -= left.edge_count + right.edge_count;

    const struct dfa_edge *other = product->right->edges + right.first_edge;
    const struct dfa_edge *end = other + right.edge_count;
    for (uint32_t i = 0; i < left.edge_count; i++) {
        const struct dfa_edge *edge = &product->left->edges[left.first_edge + i];
        if (i > 0 && edge->low <= edge[-1].high) {
            other = product->right->edges + right.first_edge;
            *builder->work -= right.edge_count;
        }
        for (uint32_t low = edge->low; low <= edge->high;) {
            while (other < end && other->high < low)
                other++;
            bool is_shared = other < end && other->low <= low;
            uint32_t high = is_shared ? other->high : other < end ? other->low - 1 : CHARSET_LAST;
            high = MIN_OF(high, edge->high);
            uint32_t next[] = {edge->target, is_shared ? other->target : DFA_NONE};
            if (is_shared || product->subtracts)
                dfa_add_edge(builder, low, high, INTERN_KEY(next));
            low = high + 1;
        }
    }
    return left.distance == 0 && (right.distance == 0) != product->subtracts;
}

static struct dfa explore_product(struct product product, int64_t *work)
{
    const uint32_t start[] = {0, 0};
    return dfa_explore(INTERN_KEY(start), expand_pair, &product, work);
}

struct dfa dfa_difference(const struct dfa *dfa, const struct dfa *other, int64_t *work)
{
    return explore_product((struct product){dfa, other, .subtracts = true}, work);
}

static void combine(struct dfa *dfa, const struct dfa *other, bool subtracts, int64_t *work)
{
    struct dfa result = explore_product((struct product){dfa, other, subtracts}, work);
    dfa_free(dfa);
    *dfa = result;
}

void dfa_intersect(struct dfa *dfa, const struct dfa *other, int64_t *work)
{
    combine(dfa, other, false, work);
}

void dfa_subtract(struct dfa *dfa, const struct dfa *other, int64_t *work)
{
    combine(dfa, other, true, work);
}

static struct dfa complement(const struct dfa *dfa, int64_t *work)
{
    struct dfa rest = dfa_at_least(0, work);
    dfa_subtract(&rest, dfa, work);
    return rest;
}

void dfa_unite(struct dfa *dfa, const struct dfa *other, int64_t *work)
{
    struct dfa neither = complement(dfa, work);
    dfa_subtract(&neither, other, work);
    struct dfa either = complement(&neither, work);
    dfa_free(&neither);
    dfa_free(dfa);
    *dfa = either;
}

static int compare_to_edge(const void *key, const void *element)
{
    uint32_t point = *(const uint32_t *)key;
    const struct dfa_edge *edge = element;
    return (point > edge->high) - (point < edge->low);
}

bool dfa_matches(const struct dfa *dfa, struct str text)
{
    const struct dfa_state *state = dfa->states;
    while (text.length > 0) {
        int32_t point;
        text = str_skip(text, utf8_decode(text, &point));
        const struct dfa_edge *edge = bsearch(&point, dfa->edges + state->first_edge,
                                              state->edge_count, sizeof(*edge), compare_to_edge);
        if (!edge)
            return false;
        state = &dfa->states[edge->target];
    }
    return state->distance == 0;
}

uint32_t dfa_count(const struct dfa *dfa, uint32_t min, uint32_t max, uint32_t enough,
                   int64_t *work)
{
    /* By state, the texts of the length in hand that lead there. */
    uint64_t *ways = memory_alloc(dfa->state_count, sizeof(*ways));
    uint64_t total = 0;
    ways[0] = 1;
    bool goes_on = true;
    for (uint64_t length = 0; goes_on && length <= max && total < enough && work_remains(work);
         length++) {
        uint64_t *longer = memory_alloc(dfa->state_count, sizeof(*longer));
        *work -= EDGE_WORK + dfa->state_count;
        goes_on = false;
        for (uint32_t i = 0; i < dfa->state_count; i++) {
            const struct dfa_state *state = &dfa->states[i];
            total += state->distance == 0 && length >= min ? ways[i] : 0;
            for (uint32_t j = 0; ways[i] > 0 && j < state->edge_count; j++, --*work) {
                struct dfa_edge edge = dfa->edges[state->first_edge + j];
                longer[edge.target] =
                    MIN_OF(enough, longer[edge.target] + ways[i] * (edge.high - edge.low + 1));
                goes_on = true;
            }
        }
        free(ways);
        ways = longer;
    }
    free(ways);
    return (uint32_t)MIN_OF(total, enough);
}

void dfa_free(struct dfa *dfa)
{
    free(dfa->states);
    free(dfa->edges);
    *dfa = (struct dfa){0};
}
