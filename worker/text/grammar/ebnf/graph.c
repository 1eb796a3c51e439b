#include "worker/text/grammar/ebnf/graph.h"

#include <stdlib.h>

#include "common/base/memory.h"
#include "worker/text/grammar/limits.h"
#include "worker/text/grammar/work.h"

#define RULE_WORK 200

bool graph_next_call(const struct dfa *automaton, struct graph_call *call)
{
    const struct dfa_state *state = &automaton->states[call->state];
    for (; call->edge < state->edge_count; call->edge++, call->skipped = 0) {
        struct dfa_edge edge = automaton->edges[state->first_edge + call->edge];
        if (edge.low >= RULES_FIRST_SYMBOL && edge.low + call->skipped <= edge.high) {
            call->callee = edge.low + call->skipped++ - RULES_FIRST_SYMBOL;
            call->target = edge.target;
            return true;
        }
    }
    return false;
}

/* Goes through the calls that a rule can begin with. Start with `*call` zeroed. */
static bool next_first_call(const struct graph_rule *rule, struct graph_call *call)
{
    for (; call->state < rule->automaton.state_count;
         *call = (struct graph_call){.state = call->state + 1}) {
        if (rule->is_initial[call->state] && graph_next_call(&rule->automaton, call))
            return true;
    }
    return false;
}

/* Of the rules that the root leads to. */
static void build_automata(struct rule_graph *graph, const struct rules *rules, int64_t *work)
{
    uint32_t *queue = memory_alloc(graph->count, sizeof(*queue));
    bool *is_queued = memory_alloc(graph->count, sizeof(*is_queued));
    uint32_t queued = 0;
    queue[queued++] = graph->root;
    is_queued[graph->root] = true;
    for (uint32_t i = 0; i < queued && work_remains(work); i++) {
        struct graph_rule *rule = &graph->rules[queue[i]];
        *work -= RULE_WORK;
        rule->automaton =
            regex_build(rules->at[queue[i]].body, rules->at[queue[i]].is_shortest, work);
        rule->is_initial = memory_alloc(rule->automaton.state_count, sizeof(*rule->is_initial));
        for (uint32_t state = 0; state < rule->automaton.state_count; state++) {
            for (struct graph_call call = {.state = state};
                 graph_next_call(&rule->automaton, &call);) {
                if (!is_queued[call.callee])
                    queue[queued++] = call.callee;
                is_queued[call.callee] = true;
            }
        }
    }
    free(queue);
    free(is_queued);
}

/* Empty rules */

struct place {
    uint32_t rule;
    uint32_t state;
};

struct places {
    struct place *at;
    size_t count;
    size_t capacity;
};

static void push(struct places *places, struct place place)
{
    places->at = memory_grow(places->at, &places->capacity, places->count + 1, sizeof(place));
    places->at[places->count++] = place;
}

static void find_initial_states(struct rule_graph *graph)
{
    struct places pending = {0};
    struct places *waiting = memory_alloc(graph->count, sizeof(*waiting)); /* for it to be empty */
    for (uint32_t i = 0; i < graph->count; i++) {
        if (graph->rules[i].automaton.states)
            push(&pending, (struct place){i, 0});
    }
    while (pending.count > 0) {
        struct place place = pending.at[--pending.count];
        struct graph_rule *rule = &graph->rules[place.rule];
        if (rule->is_initial[place.state])
            continue;
        rule->is_initial[place.state] = true;
        rule->may_be_empty |= rule->automaton.states[place.state].distance == 0;
        for (struct places *due = &waiting[place.rule]; rule->may_be_empty && due->count > 0;)
            push(&pending, due->at[--due->count]);
        for (struct graph_call call = {.state = place.state};
             graph_next_call(&rule->automaton, &call);)
            push(graph->rules[call.callee].may_be_empty ? &pending : &waiting[call.callee],
                 (struct place){place.rule, call.target});
    }
    for (uint32_t i = 0; i < graph->count; i++)
        free(waiting[i].at);
    free(waiting);
    free(pending.at);
}

/* Circles, by Tarjan's search for strongly connected components */

struct search {
    struct rule_graph *graph;
    uint32_t *stack;
    uint32_t height;
    uint32_t *heights; /* by rule: of the stack with it on top; 0 until it is met */
    bool is_too_deep;
};

/* Makes one of all that is on the stack from `first` up. */
static void close_circle(struct search *search, uint32_t first)
{
    struct graph_rule *rules = search->graph->rules;
    const uint32_t *members = &search->stack[search->heights[first] - 1];
    uint32_t count = search->height - search->heights[first] + 1;
    for (uint32_t i = 0; i < count; i++) {
        rules[members[i]].circle = first;
        rules[members[i]].next_in_circle = i + 1 < count ? members[i + 1] : GRAPH_NONE;
    }
    uint32_t rank = 1;
    for (uint32_t i = 0; i < count; i++) {
        const struct graph_rule *rule = &rules[members[i]];
        for (struct graph_call call = {0}; next_first_call(rule, &call);) {
            struct graph_rule *callee = &rules[call.callee];
            if (callee->circle != first) {
                rank = MAX_OF(rank, callee->rank + 1);
                continue;
            }
            bool is_whole =
                !callee->is_left_recursive && graph_is_final(&rule->automaton, call.target);
            callee->whole_of = is_whole ? members[i] : GRAPH_NONE;
            callee->is_left_recursive = true;
        }
    }
    for (uint32_t i = 0; i < count; i++)
        rules[members[i]].rank = rank;
    search->is_too_deep |= rank > GRAMMAR_MAX_RANK;
    search->height -= count;
}

/* Returns the lowest place on the stack that the rule leads to. */
static uint32_t visit(struct search *search, uint32_t number, uint32_t depth)
{
    const struct graph_rule *rules = search->graph->rules;
    search->is_too_deep |= depth > GRAMMAR_MAX_RANK;
    search->stack[search->height++] = number;
    uint32_t lowest = search->heights[number] = search->height;
    for (struct graph_call call = {0};
         !search->is_too_deep && next_first_call(&rules[number], &call);) {
        uint32_t reached = search->heights[call.callee];
        if (reached == 0)
            reached = visit(search, call.callee, depth + 1);
        if (rules[call.callee].circle == GRAPH_NONE)
            lowest = MIN_OF(lowest, reached);
    }
    if (lowest == search->heights[number])
        close_circle(search, number);
    return lowest;
}

static bool find_circles(struct rule_graph *graph)
{
    struct search search = {
        .graph = graph,
        .stack = memory_alloc(graph->count, sizeof(*search.stack)),
        .heights = memory_alloc(graph->count, sizeof(*search.heights)),
    };
    for (uint32_t i = 0; i < graph->count && !search.is_too_deep; i++) {
        if (search.heights[i] == 0)
            visit(&search, i, 1);
    }
    free(search.stack);
    free(search.heights);
    return !search.is_too_deep;
}

bool graph_build(struct rule_graph *graph, const struct rules *rules, int64_t *work,
                 struct error *error)
{
    *graph = (struct rule_graph){memory_alloc(rules->names.count, sizeof(*graph->rules)),
                                 rules->names.count, rules->root};
    for (uint32_t i = 0; i < graph->count; i++)
        graph->rules[i].circle = graph->rules[i].whole_of = GRAPH_NONE;
    build_automata(graph, rules, work);
    if (!work_remains(work))
        return true;
    find_initial_states(graph);
    return find_circles(graph) ||
           error_set(error, "more than %d rules each begin with the next", GRAMMAR_MAX_RANK);
}

void graph_free(struct rule_graph *graph)
{
    for (uint32_t i = 0; i < graph->count; i++) {
        dfa_free(&graph->rules[i].automaton);
        free(graph->rules[i].is_initial);
    }
    free(graph->rules);
}
