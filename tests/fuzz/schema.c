/*
 * A schema, strict and lenient, and then bytes that choose among the tokens that masks allow. No
 * mask may be empty or disagree with a replay, and an answer that ends must be JSON.
 */
#include "tests/fuzz/support/answers.h"
#include "worker/text/grammar.h"

void fuzz_one(struct str input)
{
    load();
    struct error error = {0};
    struct grammar_part part = {GRAMMAR_JSON, .schema = json_parse(fuzz_take_part(&input), &error)};
    part.notation = input.length % 4 < 2    ? NOTATION_JSON
                    : input.length % 4 == 2 ? NOTATION_GEMMA
                                            : NOTATION_XML;
    part.object_only = part.notation != NOTATION_JSON;
    struct grammar *grammar = NULL;
    for (int lenient = 0; part.schema && !grammar && lenient <= 1; lenient++) {
        part.lenient = lenient;
        error = (struct error){0};
        grammar = grammar_compile(library, &part, &error);
        if (!grammar)
            fuzz_check_error(&error);
    }
    struct buffer text = {0};
    bool has_ended = grammar && follow(grammar, input, &text);
    if (has_ended && part.notation == NOTATION_JSON)
        check_json(buffer_str(&text));
    else if (has_ended)
        check_arguments(&part, buffer_str(&text));
    buffer_free(&text);
    grammar_release(grammar);
    json_object_put(part.schema);
}
