/*
 * The machine can run a rule only if it takes some text before it calls itself, or returns. So:
 *
 * - A rule of the program has only the texts that are not empty. Its callers may skip it instead.
 * - Left recursion is read from the bottom up. A rule starts with whatever any rule of its circle
 *   can start with. When one of those ends, the text goes on in each rule that can begin with it.
 * - A call that nothing follows is a jump. A list that is written with recursion then stays in one
 *   state, whose mask is known, and `sum ::= sum "+" sum` has one reading.
 */
#include "worker/text/grammar/ebnf/emit.h"

#include <stdlib.h>

#include "common/base/memory.h"
#include "worker/text/grammar/work.h"

#define STATE_WORK 20
#define EDGE_WORK 8
#define MAX_WHOLES 8 /* how far `whole_of` is followed */

struct emitted_rule {
    uint32_t entry; /* PROGRAM_FAIL until it is called */

    /* In the copy of its circle that is in hand. */
    uint32_t end;
    uint32_t sequels; /* what may follow it, where rules of the circle began with it */
};

struct emitter {
    struct spelling *spelling;
    struct program *program;
    const struct rule_graph *graph;
    enum spelling_quotes quotes;
    int64_t *work;
    struct emitted_rule *rules;
    uint32_t *queue; /* of the rules that are called */
    uint32_t queued;

    uint32_t goal;   /* the rule in hand */
    uint32_t starts; /* all that it can start with */
};

static uint32_t entry_of(struct emitter *emitter, uint32_t number)
{
    struct emitted_rule *rule = &emitter->rules[number];
    if (rule->entry == PROGRAM_FAIL) {
        rule->entry = program_label(emitter->program);
        if (rule->entry != PROGRAM_FAIL)
            emitter->queue[emitter->queued++] = number;
    }
    return rule->entry;
}

static uint32_t call_rule(struct emitter *emitter, uint32_t callee, uint32_t next)
{
    return program_ranked_call(emitter->program, entry_of(emitter, callee),
                               emitter->graph->rules[callee].rank, next);
}

/* Whether all that may follow the callee's text may follow it within the callee too. */
static bool may_jump(const struct emitter *emitter, uint32_t caller, struct graph_call call)
{
    const struct graph_rule *rules = emitter->graph->rules;
    if (!graph_is_final(&rules[caller].automaton, call.target))
        return false;
    if (!rules[caller].is_left_recursive)
        return true;
    for (int i = 0; i < MAX_WHOLES && caller != emitter->goal && caller != GRAPH_NONE; i++)
        caller = rules[caller].whole_of;
    return caller == emitter->goal && call.callee == emitter->goal;
}

static uint32_t emit_characters(struct emitter *emitter, const struct dfa *automaton,
                                uint32_t state, const uint32_t *labels)
{
    const struct dfa_edge *edges = automaton->edges + automaton->states[state].first_edge;
    uint32_t count = automaton->states[state].edge_count;
    uint32_t ways = PROGRAM_FAIL;
    *emitter->work -= STATE_WORK + (int64_t)count * EDGE_WORK;
    for (uint32_t first = 0, end = 0; first < count; first = MAX_OF(end, first + 1)) {
        for (end = first; end < count && edges[end].low < RULES_FIRST_SYMBOL &&
                          edges[end].target == edges[first].target;)
            end++;
        ways = program_fork(emitter->program, ways,
                            spelling_character(emitter->spelling, edges + first, end - first,
                                               emitter->quotes, labels[edges[first].target]));
    }
    return ways;
}

/* Its label is for when some text has been taken. An initial state also adds to `starts`. */
static uint32_t emit_state(struct emitter *emitter, uint32_t number, uint32_t state,
                           const uint32_t *labels)
{
    struct program *program = emitter->program;
    const struct graph_rule *rule = &emitter->graph->rules[number];
    bool is_initial = rule->is_initial[state];
    uint32_t ways = emit_characters(emitter, &rule->automaton, state, labels);
    if (is_initial)
        emitter->starts = program_fork(program, emitter->starts, ways);
    for (struct graph_call call = {.state = state}; graph_next_call(&rule->automaton, &call);) {
        const struct graph_rule *callee = &emitter->graph->rules[call.callee];
        uint32_t next = labels[call.target];
        uint32_t way = may_jump(emitter, number, call) ? entry_of(emitter, call.callee)
                                                       : call_rule(emitter, call.callee, next);
        uint32_t *sequels = &emitter->rules[call.callee].sequels;
        if (is_initial && callee->circle == rule->circle)
            *sequels = program_fork(program, *sequels, next);
        else if (is_initial)
            emitter->starts = program_fork(program, emitter->starts, way);
        ways = program_fork(program, ways, way);
        ways = program_fork(program, ways, callee->may_be_empty ? next : PROGRAM_FAIL);
        *emitter->work -= EDGE_WORK;
    }
    bool accepts = rule->automaton.states[state].distance == 0;
    return program_fork(program, ways, accepts ? emitter->rules[number].end : PROGRAM_FAIL);
}

static void emit_member(struct emitter *emitter, uint32_t number)
{
    uint32_t count = emitter->graph->rules[number].automaton.state_count;
    uint32_t *labels = memory_alloc(count, sizeof(*labels));
    for (uint32_t i = 0; i < count; i++)
        labels[i] = program_label(emitter->program);
    for (uint32_t i = 0; i < count; i++)
        program_define(emitter->program, labels[i], emit_state(emitter, number, i, labels));
    free(labels);
}

static void emit_rule(struct emitter *emitter, uint32_t goal)
{
    struct program *program = emitter->program;
    const struct graph_rule *rules = emitter->graph->rules;
    emitter->goal = goal;
    emitter->starts = PROGRAM_FAIL;
    for (uint32_t i = rules[goal].circle; i != GRAPH_NONE; i = rules[i].next_in_circle) {
        emitter->rules[i].end = program_label(program);
        emitter->rules[i].sequels = i == goal ? PROGRAM_RETURN : PROGRAM_FAIL;
    }
    for (uint32_t i = rules[goal].circle; i != GRAPH_NONE; i = rules[i].next_in_circle)
        emit_member(emitter, i);
    for (uint32_t i = rules[goal].circle; i != GRAPH_NONE; i = rules[i].next_in_circle)
        program_define(program, emitter->rules[i].end, emitter->rules[i].sequels);
    program_define(program, emitter->rules[goal].entry, emitter->starts);
}

uint32_t emit_graph(struct spelling *spelling, const struct rule_graph *graph,
                    enum spelling_quotes quotes, int64_t *work)
{
    struct program *program = spelling->program;
    struct emitter emitter = {
        .spelling = spelling,
        .program = program,
        .graph = graph,
        .quotes = quotes,
        .work = work,
        .rules = memory_alloc(graph->count, sizeof(*emitter.rules)),
        .queue = memory_alloc(graph->count, sizeof(*emitter.queue)),
    };
    program->is_ambiguous = true;
    uint32_t close = spelling_quote(spelling, quotes, PROGRAM_RETURN);
    uint32_t start = call_rule(&emitter, graph->root, close);
    if (graph->rules[graph->root].may_be_empty)
        start = program_fork(program, start, close);
    for (uint32_t i = 0; i < emitter.queued && work_remains(work) && !program->is_full; i++)
        emit_rule(&emitter, emitter.queue[i]);
    free(emitter.rules);
    free(emitter.queue);
    return spelling_quote(spelling, quotes, start);
}
