/* A graph of rules, as rules of a program. */
#pragma once

#include "worker/text/grammar/ebnf/graph.h"
#include "worker/text/grammar/schema/spelling.h"

/* The rule for the root's text between such quotes. It means nothing if `*work` runs out. */
uint32_t emit_graph(struct spelling *spelling, const struct rule_graph *graph,
                    enum spelling_quotes quotes, int64_t *work);
