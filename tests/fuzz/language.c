/*
 * A text that is read as a regular expression and as EBNF, and then bytes that choose among the
 * tokens that masks allow. An answer that ends must be UTF-8, and a call's reader must take one
 * that is an argument.
 */
#include "common/base/utf8.h"
#include "tests/fuzz/support/answers.h"
#include "worker/text/grammar.h"

static void try_part(const struct grammar_part *part, struct str choices)
{
    struct error error = {0};
    struct buffer text = {0};
    struct grammar *grammar = grammar_compile(library, part, &error);
    if (!grammar) {
        fuzz_check_error(&error);
    } else if (follow(grammar, choices, &text)) {
        fuzz_check_utf8(buffer_str(&text));
        if (part->notation != NOTATION_JSON)
            check_arguments(part, buffer_str(&text));
        else if (part->argument.length > 0)
            check_json(buffer_str(&text));
    }
    buffer_free(&text);
    grammar_release(grammar);
}

void fuzz_one(struct str input)
{
    load();
    struct str source = fuzz_take_part(&input);
    /* As a request's strings are. It has a block of its own, so that reading past it is seen. */
    source.length = utf8_valid_length(source);
    char *copy = memory_alloc(source.length + 1, 1);
    memcpy(copy + 1, source.data, source.length);
    struct grammar_part part = {.text = {copy + 1, source.length}};
    if (input.length % 2) {
        part.argument = STR("input");
        part.notation = (enum notation)(input.length % 3);
    }
    for (part.kind = GRAMMAR_REGEX; part.kind <= GRAMMAR_EBNF; part.kind++)
        try_part(&part, input);
    free(copy);
}
