#include "worker/text/grammar/ebnf/language.h"

#include "worker/text/grammar/ebnf/emit.h"

/* Whether the root's automaton says it all. */
static bool is_regular(const struct rule_graph *graph)
{
    const struct dfa *automaton = &graph->rules[graph->root].automaton;
    for (uint32_t i = 0; i < automaton->state_count; i++) {
        if (graph_next_call(automaton, &(struct graph_call){.state = i}))
            return false;
    }
    return true;
}

static uint32_t text_rule(struct schema_compiler *compiler, const struct rule_graph *graph,
                          enum spelling_quotes quotes)
{
    if (!is_regular(graph))
        return emit_graph(&compiler->spelling, graph, quotes, &compiler->work);
    return spelling_string_rule(&compiler->spelling, &graph->rules[graph->root].automaton, 0,
                                PROGRAM_UNBOUNDED, quotes);
}

/* Arguments with no escapes */

static void add_characters(struct charset *set, const struct dfa *automaton)
{
    for (uint32_t i = 0; i < automaton->state_count; i++) {
        const struct dfa_edge *edges = automaton->edges + automaton->states[i].first_edge;
        for (uint32_t j = 0; j < automaton->states[i].edge_count; j++) {
            if (edges[j].low <= CHARSET_LAST)
                charset_add(set, edges[j].low, edges[j].high);
        }
    }
}

static bool expand_any_of(struct dfa_builder *builder, void *context, struct str key)
{
    const struct charset *set = context;
    for (size_t i = 0; i < set->count; i++)
        dfa_add_edge(builder, set->ranges[i].low, set->ranges[i].high, key);
    return true;
}

/* Whether the grammar has all the characters that one of `texts` needs. */
static bool might_spell(const struct rule_graph *graph, const struct dfa *texts, int64_t *work)
{
    struct charset characters = {0};
    for (uint32_t i = 0; i < graph->count; i++)
        add_characters(&characters, &graph->rules[i].automaton);
    charset_sort(&characters);
    struct dfa spelled = dfa_explore(STR(""), expand_any_of, &characters, work);
    dfa_intersect(&spelled, texts, work);
    bool might = spelled.states->distance != DFA_NONE;
    dfa_free(&spelled);
    charset_free(&characters);
    return might;
}

/*
 * Keeps what would end the string out of it. False, with the graph as it was, if that leaves no
 * text, or cannot be done since the grammar is not regular.
 */
static bool fit_to_notation(struct schema_compiler *compiler, struct rule_graph *graph,
                            enum notation notation)
{
    const struct dfa *unwritable = notation_unwritable(compiler, notation);
    if (!unwritable || !might_spell(graph, unwritable, &compiler->work))
        return true;
    if (!is_regular(graph))
        return false;
    struct dfa *automaton = &graph->rules[graph->root].automaton;
    struct dfa rest = dfa_difference(automaton, unwritable, &compiler->work);
    bool has_any = rest.states->distance != DFA_NONE;
    dfa_free(has_any ? automaton : &rest);
    if (has_any)
        *automaton = rest;
    return has_any;
}

/* Every notation's reader also takes JSON, for what the notation cannot spell. */
static uint32_t arguments_rule(struct schema_compiler *compiler, struct rule_graph *graph,
                               const struct grammar_part *part)
{
    bool is_raw =
        part->notation != NOTATION_JSON && fit_to_notation(compiler, graph, part->notation);
    enum spelling_quotes quotes = SPELLING_JSON_QUOTES;
    compiler->writing = (struct schema_writing){.form = WRITING_JSON};
    if (part->notation == NOTATION_GEMMA) {
        compiler->writing.form = WRITING_GEMMA;
        quotes = is_raw ? SPELLING_GEMMA_QUOTES : quotes;
    } else if (is_raw) {
        compiler->writing.form = WRITING_PARAMETERS;
        quotes = SPELLING_NO_QUOTES;
    }
    uint32_t next = notation_mark(compiler, NOTATION_CLOSE, PROGRAM_RETURN);
    next = notation_mark(compiler, NOTATION_AFTER_VALUE, next);
    next = program_call(compiler->program, text_rule(compiler, graph, quotes), next);
    next = notation_mark(compiler, NOTATION_AFTER_NAME, next);
    next = notation_name(compiler, part->argument, next);
    next = notation_mark(compiler, NOTATION_BEFORE_FIRST, next);
    return notation_mark(compiler, NOTATION_OPEN, next);
}

uint32_t language_compile(struct schema_compiler *compiler, const struct grammar_part *part)
{
    struct error error;
    struct rules rules = {0};
    struct rule_graph graph = {0};
    bool ok = part->kind == GRAMMAR_REGEX
                  ? rules_read_regex(&rules, part->text, &compiler->work, &error)
                  : rules_read_ebnf(&rules, part->text, &compiler->work, &error);
    if (ok)
        rules_inline(&rules);
    ok = ok && graph_build(&graph, &rules, &compiler->work, &error);
    if (!ok)
        schema_fail(compiler, "%s", error.message);
    rules_free(&rules);

    uint32_t rule = PROGRAM_FAIL;
    if (ok && schema_spend(compiler, 0))
        rule = part->argument.length > 0 ? arguments_rule(compiler, &graph, part)
                                         : text_rule(compiler, &graph, SPELLING_NO_QUOTES);
    schema_spend(compiler, 0);
    graph_free(&graph);
    return rule;
}
