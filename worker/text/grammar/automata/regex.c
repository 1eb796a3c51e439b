/*
 * Thompson's construction, from the end of the expression to its start, and then the subset
 * construction. Going backwards makes look-ahead simple: all that follows it is already there, so
 * it is the intersection of two automata.
 */
#include "worker/text/grammar/automata/regex.h"

#include <stdlib.h>

#include "common/base/buffer.h"
#include "common/base/memory.h"
#include "worker/text/grammar/automata/regex_syntax.h"
#include "worker/text/grammar/intern.h"
#include "worker/text/grammar/work.h"

#define STEP_WORK 32

enum step_kind {
    STEP_FAIL,
    STEP_MATCH, /* whatever follows */
    STEP_SET,
    STEP_FORK,
    STEP_AT_START,
    STEP_PAST_START,
    STEP_AT_END,
};

/* The first two steps are STEP_FAIL and STEP_MATCH, so those kinds are also their numbers. */
struct step {
    enum step_kind kind;
    uint32_t next;
    uint32_t other;
    bool owns_set;
    struct charset set;
    uint32_t visits[2]; /* the last closure that came by, before and after a STEP_AT_END */
};

struct numbers {
    uint32_t *at;
    size_t count;
    size_t capacity;
};

/* A state's key is one of these, and then the steps that wait for a character, in order. */
enum verdict {
    REJECTS,
    ACCEPTS,
    ACCEPTS_ALL
};

struct nfa {
    struct step *steps;
    size_t count;
    size_t capacity;
    int64_t *work;
    uint32_t open_loops;
    bool looks_ahead_in_loop;
    uint32_t visit;
    struct numbers pending; /* twice a step's number, plus one after a STEP_AT_END */
    struct numbers key;
    struct numbers borders;
};

static void push(struct numbers *numbers, uint32_t number)
{
    numbers->at = memory_grow(numbers->at, &numbers->capacity, numbers->count + 1, sizeof(number));
    numbers->at[numbers->count++] = number;
}

static int compare_numbers(const void *left, const void *right)
{
    uint32_t a = *(const uint32_t *)left;
    uint32_t b = *(const uint32_t *)right;
    return (a > b) - (a < b);
}

/* Subsets */

/* Follows the pending steps as far as they go without a character, and returns that state's key. */
static struct str close_over(struct nfa *nfa, bool at_start)
{
    nfa->visit++;
    nfa->key.count = 0;
    push(&nfa->key, REJECTS);
    while (nfa->pending.count > 0) {
        uint32_t entry = nfa->pending.at[--nfa->pending.count];
        uint32_t at_end = entry % 2;
        struct step *step = &nfa->steps[entry / 2];
        *nfa->work -= 2;
        if (step->visits[at_end] == nfa->visit)
            continue;
        step->visits[at_end] = nfa->visit;
        if (step->kind == STEP_MATCH)
            nfa->key.at[0] = MAX_OF(nfa->key.at[0], at_end ? ACCEPTS : ACCEPTS_ALL);
        if (step->kind == STEP_SET && !at_end)
            push(&nfa->key, entry / 2);
        if (step->kind == STEP_FORK)
            push(&nfa->pending, step->other * 2 + at_end);
        if (step->kind == STEP_FORK || step->kind == (at_start ? STEP_AT_START : STEP_PAST_START))
            push(&nfa->pending, step->next * 2 + at_end);
        if (step->kind == STEP_AT_END)
            push(&nfa->pending, step->next * 2 + 1);
    }
    if (nfa->key.at[0] == ACCEPTS_ALL)
        nfa->key.count = 1;
    qsort(nfa->key.at + 1, nfa->key.count - 1, sizeof(uint32_t), compare_numbers);
    *nfa->work -= 4 * (int64_t)nfa->key.count;
    return (struct str){(const char *)nfa->key.at, nfa->key.count * sizeof(uint32_t)};
}

static bool expand_subset(struct dfa_builder *builder, void *context, struct str key)
{
    struct nfa *nfa = context;
    const uint32_t *members = (const uint32_t *)key.data;
    size_t end = key.length / sizeof(*members);
    if (members[0] == ACCEPTS_ALL) {
        dfa_add_edge(builder, 0, CHARSET_LAST, key);
        return true;
    }

    struct numbers *borders = &nfa->borders;
    borders->count = 0;
    push(borders, 0);
    for (size_t i = 1; i < end && work_remains(nfa->work); i++) {
        struct charset set = nfa->steps[members[i]].set;
        *nfa->work -= 16 * (int64_t)set.count;
        for (size_t j = 0; j < set.count; j++) {
            push(borders, set.ranges[j].low);
            push(borders, set.ranges[j].high + 1);
        }
    }
    qsort(borders->at, borders->count, sizeof(uint32_t), compare_numbers);
    for (size_t i = 0; i + 1 < borders->count && work_remains(nfa->work); i++) {
        if (borders->at[i] == borders->at[i + 1])
            continue;
        *nfa->work -= (int64_t)end;
        for (size_t j = 1; j < end; j++) {
            if (charset_contains(&nfa->steps[members[j]].set, borders->at[i]))
                push(&nfa->pending, nfa->steps[members[j]].next * 2);
        }
        if (nfa->pending.count > 0)
            dfa_add_edge(builder, borders->at[i], borders->at[i + 1] - 1, close_over(nfa, false));
    }
    return members[0] == ACCEPTS;
}

static bool expand_shortest(struct dfa_builder *builder, void *context, struct str key)
{
    return *(const uint32_t *)key.data != REJECTS || expand_subset(builder, context, key);
}

/* With no subsets. The key is one step, and whether the text is at its start. */
static bool expand_step(struct dfa_builder *builder, void *context, struct str key)
{
    struct nfa *nfa = context;
    const uint32_t *place = (const uint32_t *)key.data;
    push(&nfa->pending, place[0] * 2);
    close_over(nfa, place[1]);
    for (size_t i = 1; i < nfa->key.count && work_remains(nfa->work); i++) {
        const struct step *step = &nfa->steps[nfa->key.at[i]];
        const uint32_t next[] = {step->next, false};
        for (size_t j = 0; j < step->set.count; j++)
            dfa_add_edge(builder, step->set.ranges[j].low, step->set.ranges[j].high,
                         INTERN_KEY(next));
    }
    return nfa->key.at[0] == ACCEPTS;
}

static struct dfa determinize(struct nfa *nfa, uint32_t entry, bool at_start)
{
    push(&nfa->pending, entry * 2);
    return dfa_explore(close_over(nfa, at_start), expand_subset, nfa, nfa->work);
}

/* Steps */

static uint32_t add(struct nfa *nfa, struct step step)
{
    *nfa->work -= STEP_WORK;
    nfa->steps = memory_grow(nfa->steps, &nfa->capacity, nfa->count + 1, sizeof(step));
    nfa->steps[nfa->count] = step;
    return (uint32_t)nfa->count++;
}

static uint32_t add_fork(struct nfa *nfa, uint32_t one, uint32_t other)
{
    return add(nfa, (struct step){STEP_FORK, one, .other = other});
}

/* Steps that match what the automaton does, up to the end of the text. */
static uint32_t embed(struct nfa *nfa, const struct dfa *dfa)
{
    uint32_t finish = add(nfa, (struct step){STEP_AT_END, .next = STEP_MATCH});
    for (uint32_t i = 0; i < dfa->state_count; i++)
        add_fork(nfa, STEP_FAIL, dfa->states[i].distance == 0 ? finish : STEP_FAIL);
    uint32_t *by_target = memory_alloc(dfa->state_count, sizeof(*by_target));
    for (uint32_t i = 0; i < dfa->state_count && work_remains(nfa->work); i++) {
        size_t first_own = nfa->count;
        uint32_t ways = STEP_FAIL;
        for (uint32_t j = 0; j < dfa->states[i].edge_count; j++) {
            struct dfa_edge edge = dfa->edges[dfa->states[i].first_edge + j];
            uint32_t *step = &by_target[edge.target];
            if (*step < first_own) {
                *step =
                    add(nfa, (struct step){STEP_SET, finish + 1 + edge.target, .owns_set = true});
                ways = add_fork(nfa, *step, ways);
            }
            charset_add(&nfa->steps[*step].set, edge.low, edge.high);
        }
        nfa->steps[finish + 1 + i].next = ways;
    }
    free(by_target);
    return finish + 1;
}

static uint32_t build(struct nfa *nfa, const struct regex_node *node, uint32_t next);

static uint32_t build_look_ahead(struct nfa *nfa, const struct regex_node *node, uint32_t next)
{
    nfa->looks_ahead_in_loop |= nfa->open_loops > 0;
    uint32_t body = build(nfa, node->last, STEP_MATCH);
    uint32_t entry = STEP_FAIL;
    for (int at_start = 0; at_start <= 1; at_start++) {
        struct dfa rest = determinize(nfa, next, at_start);
        struct dfa condition = determinize(nfa, body, at_start);
        (node->kind == REGEX_AHEAD ? dfa_intersect : dfa_subtract)(&rest, &condition, nfa->work);
        struct step gate = {at_start ? STEP_AT_START : STEP_PAST_START, .next = embed(nfa, &rest)};
        entry = add_fork(nfa, add(nfa, gate), entry);
        dfa_free(&rest);
        dfa_free(&condition);
    }
    return entry;
}

static uint32_t build_repeat(struct nfa *nfa, const struct regex_node *node, uint32_t next)
{
    uint32_t entry = next;
    if (node->max == REGEX_UNBOUNDED) {
        entry = add_fork(nfa, STEP_FAIL, next);
        nfa->open_loops++;
        uint32_t body = build(nfa, node->last, entry);
        nfa->open_loops--;
        nfa->steps[entry].next = body;
    } else {
        for (uint32_t i = node->min; i < node->max && work_remains(nfa->work); i++)
            entry = add_fork(nfa, build(nfa, node->last, entry), next);
    }
    for (uint32_t i = 0; i < node->min && work_remains(nfa->work); i++)
        entry = build(nfa, node->last, entry);
    return entry;
}

static uint32_t build(struct nfa *nfa, const struct regex_node *node, uint32_t next)
{
    --*nfa->work;
    if (!work_remains(nfa->work))
        return STEP_FAIL;
    uint32_t ways = STEP_FAIL;
    switch (node->kind) {
    case REGEX_RULE:
    case REGEX_SET:
        if (node->body)
            return build(nfa, node->body, next);
        return add(nfa, (struct step){STEP_SET, next, .set = node->set});
    case REGEX_START:
        return add(nfa, (struct step){STEP_AT_START, .next = next});
    case REGEX_END:
        return add(nfa, (struct step){STEP_AT_END, .next = next});
    case REGEX_SEQUENCE:
        for (const struct regex_node *child = node->last; child; child = child->previous)
            next = build(nfa, child, next);
        return next;
    case REGEX_CHOICE:
        for (const struct regex_node *child = node->last; child; child = child->previous)
            ways = add_fork(nfa, build(nfa, child, next), ways);
        return ways;
    case REGEX_REPEAT:
        return build_repeat(nfa, node, next);
    default:
        return build_look_ahead(nfa, node, next);
    }
}

static struct nfa start_nfa(int64_t *work)
{
    struct nfa nfa = {.work = work};
    add(&nfa, (struct step){.kind = STEP_FAIL});
    add(&nfa, (struct step){.kind = STEP_MATCH});
    return nfa;
}

static void free_nfa(struct nfa *nfa)
{
    for (size_t i = 0; i < nfa->count; i++) {
        if (nfa->steps[i].owns_set)
            charset_free(&nfa->steps[i].set);
    }
    free(nfa->steps);
    free(nfa->pending.at);
    free(nfa->key.at);
    free(nfa->borders.at);
}

struct dfa regex_build(const struct regex_node *root, bool is_shortest, int64_t *work)
{
    struct nfa nfa = start_nfa(work);
    uint32_t end = add(&nfa, (struct step){STEP_AT_END, .next = STEP_MATCH});
    const uint32_t start[] = {build(&nfa, root, end), true};
    if (is_shortest)
        push(&nfa.pending, start[0] * 2);
    struct dfa dfa = is_shortest ? dfa_explore(close_over(&nfa, true), expand_shortest, &nfa, work)
                                 : dfa_explore(INTERN_KEY(start), expand_step, &nfa, work);
    free_nfa(&nfa);
    return dfa;
}

bool regex_compile(struct str pattern, enum regex_reading reading, struct dfa *dfa, int64_t *work,
                   struct error *error)
{
    struct regex_node *root = regex_parse(pattern, reading, work, error);
    if (!root)
        return false;
    struct nfa nfa = start_nfa(work);
    uint32_t entry = add_fork(&nfa, STEP_FAIL, build(&nfa, root, STEP_MATCH));
    struct charset any = {&(struct charset_range){0, CHARSET_LAST}, .count = 1};
    uint32_t skip = add(&nfa, (struct step){STEP_SET, entry, .set = any});
    nfa.steps[entry].next = skip;
    if (!nfa.looks_ahead_in_loop)
        *dfa = determinize(&nfa, entry, true);

    regex_node_free(root);
    free_nfa(&nfa);
    return !nfa.looks_ahead_in_loop || error_set(error, "look-ahead under * or + is not supported");
}
