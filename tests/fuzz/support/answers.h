/* What the targets that make grammars share: a library, and a walk through a grammar's masks. */
#pragma once

#include <stdlib.h>

#include "common/base/memory.h"
#include "tests/fuzz/support/fuzz.h"
#include "worker/text/grammar.h"
#include "worker/text/reply/call_reader.h"

#define VOCAB_SIZE 288
#define MAX_TOKENS 48

static struct tokenizer *tokenizer;
static struct grammar_library *library;
static int32_t eos;

static void load(void)
{
    if (library)
        return;
    struct error error;
    char *path = memory_format("%s/tokenizer.json", fuzz_model_folder());
    tokenizer = tokenizer_load(path, &error);
    assert(tokenizer);
    free(path);
    eos = tokenizer_find(tokenizer, STR("<|im_end|>"));
    library = grammar_library_create(tokenizer, VOCAB_SIZE, &eos, 1);
}

static bool replays(struct grammar *grammar, const int32_t *tokens, size_t count)
{
    struct error error = {0};
    struct grammar_matcher *matcher = grammar_matcher_create(grammar, 1, tokens, count, &error);
    if (!matcher)
        fuzz_check_error(&error);
    grammar_matcher_free(matcher);
    return matcher != NULL;
}

static void check_json(struct str answer)
{
    struct error error;
    struct buffer text = {0};
    buffer_append_byte(&text, '[');
    buffer_append(&text, answer);
    buffer_append_byte(&text, ']');
    json_object *value = json_parse(buffer_str(&text), &error);
    assert(value ? json_count(value) == 1 : strstr(error.message, JSON_NUL_IN_NAME) != NULL);
    json_object_put(value);
    buffer_free(&text);
}

/* A call's reader must take all that the grammar allows. */
static void check_arguments(const struct grammar_part *part, struct str text)
{
    bool is_xml = part->notation == NOTATION_XML;
    struct buffer call = {0};
    buffer_append(&call, is_xml ? STR("<function=f>\n") : STR("call:f"));
    buffer_append(&call, text);
    buffer_append(&call, is_xml ? STR("</function>") : STR(""));
    struct parameter_types types = parameter_types_find(part->schema);
    struct call_targets targets = {&(struct str){"f", 1}, &types, 1};
    struct call_reader reader = {is_xml ? call_read_xml : call_read_gemma, .targets = &targets};
    for (size_t i = 0; i < call.length; i++)
        assert(call_reader_take(&reader, call.data[i]) ==
               (i + 1 < call.length ? JSON_SCAN_MORE : JSON_SCAN_DONE));
    assert(call_reader_scan_whole(buffer_str(&reader.arguments), NULL));
    call_reader_free(&reader);
    parameter_types_free(&types);
    buffer_free(&call);
}

/* No mask may be empty or disagree with a replay. Returns whether the answer, in `text`, ended. */
static bool follow(struct grammar *grammar, struct str choices, struct buffer *text)
{
    bool has_ended = false;
    struct error error;
    int32_t tokens[MAX_TOKENS];
    struct grammar_matcher *matcher = grammar_matcher_create(grammar, 1, NULL, 0, &error);
    for (size_t count = 0; count < MAX_TOKENS && !has_ended; count++) {
        while (!grammar_matcher_prepare(matcher, &(int64_t){1000}))
            continue;
        const struct grammar_mask *mask = grammar_matcher_mask(matcher);
        assert(mask->allowed_count > 0);
        int32_t *token = &tokens[count];
        *token = count < choices.length ? (uint8_t)choices.data[count] : 0;
        if (count % 16 == 3)
            assert(replays(grammar, tokens, count + 1) == grammar_mask_allows(mask, *token));
        while (!grammar_mask_allows(mask, *token))
            *token = (*token + 1) % VOCAB_SIZE;
        has_ended = *token == eos;
        if (has_ended)
            assert(replays(grammar, tokens, count + 1));
        else
            buffer_append(text, tokenizer_token_bytes(tokenizer, *token));
        grammar_matcher_advance(matcher, *token);
    }
    grammar_matcher_free(matcher);
    return has_ended;
}
