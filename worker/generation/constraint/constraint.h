/* The grammar that holds an answer to its format, and to the tool calls that it must make. */
#pragma once

#include "worker/generation/constraint/format.h"
#include "worker/generation/conversation/tools.h"
#include "worker/text/grammar.h"
#include "worker/text/reply.h"

/*
 * Leaves `*grammar` NULL if the answer is free. Otherwise the caller releases it. Thinking is
 * always free: the grammar holds what follows it, so `syntax` is set to take no call from it.
 */
bool constraint_compile(struct grammar_library *library, uint64_t tenant,
                        const struct format *format, const struct tools *tools,
                        struct reply_syntax *syntax, struct grammar **grammar,
                        struct http_problem *problem);
