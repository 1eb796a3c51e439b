/* Regular expressions and EBNF, as a whole answer or as a call's one argument. */
#pragma once

#include "worker/text/grammar/schema/compiler.h"

/* The rule for a GRAMMAR_REGEX or GRAMMAR_EBNF, which must be the compiler's part in hand. */
uint32_t language_compile(struct schema_compiler *compiler, const struct grammar_part *part);
