#include "worker/text/tokenizer/pattern.h"

#include "common/base/utf8.h"
#include "worker/text/tokenizer/dialect.h"

/* One search may take this many steps, which leaves room to back out of a run of any length. */
#define BASE_STEPS 10000000
#define STEPS_PER_BYTE 32
#define MAX_HEAP_KIB (512 * 1024)

static bool fail(int code, struct error *error)
{
    PCRE2_UCHAR message[128];
    pcre2_get_error_message(code, message, sizeof(message));
    return error_set(error, "regular expression: %s", (const char *)message);
}

bool tokenizer_pattern_compile(struct tokenizer_pattern *pattern, struct str expression,
                               struct error *error)
{
    struct buffer translated = {0};
    if (tokenizer_dialect_translate(expression, &translated, error)) {
        int code;
        PCRE2_SIZE offset;
        pattern->expression =
            pcre2_compile((PCRE2_SPTR)buffer_str(&translated).data, translated.length,
                          PCRE2_UTF | PCRE2_UCP | PCRE2_NO_AUTO_CAPTURE, &code, &offset, NULL);
        if (!pattern->expression)
            fail(code, error);
    }
    buffer_free(&translated);
    if (!pattern->expression)
        return false;

    uint32_t matches_empty = 0;
    pcre2_pattern_info(pattern->expression, PCRE2_INFO_MATCHEMPTY, &matches_empty);
    if (matches_empty)
        return error_set(error, "a regular expression that can match nothing is not supported");
    /* Where executable memory is forbidden this fails, and matching is interpreted. */
    pcre2_jit_compile(pattern->expression, PCRE2_JIT_COMPLETE);
    return true;
}

bool tokenizer_pattern_read(struct tokenizer_pattern *pattern, const json_object *step,
                            struct error *error)
{
    const json_object *value = json_member(step, "pattern");
    struct str expression = json_to_str(json_member(value, "Regex"));
    if (expression.data)
        return tokenizer_pattern_compile(pattern, expression, error);
    buffer_append(&pattern->literal, json_to_str(json_member(value, "String")));
    return pattern->literal.length > 0 ||
           error_set(error, "\"pattern\" must hold a \"Regex\", or a \"String\" that is not empty");
}

void tokenizer_pattern_free(struct tokenizer_pattern *pattern)
{
    buffer_free(&pattern->literal);
    pcre2_code_free(pattern->expression);
}

/* Returns what pcre2_match() does. */
static int search(const pcre2_code *expression, struct tokenizer_matcher *matcher, struct str text,
                  size_t offset)
{
    if (!matcher->data)
        matcher->data = pcre2_match_data_create(1, NULL);
    if (!matcher->limits)
        matcher->limits = pcre2_match_context_create(NULL);
    if (!matcher->data || !matcher->limits)
        return PCRE2_ERROR_NOMEMORY;
    size_t steps = BASE_STEPS + STEPS_PER_BYTE * text.length;
    pcre2_set_match_limit(matcher->limits, (uint32_t)MIN_OF(steps, UINT32_MAX));

    /* Checking the UTF-8 again for every match would take quadratic time. */
    int result = pcre2_match(expression, (PCRE2_SPTR)text.data, text.length, offset,
                             PCRE2_NO_UTF_CHECK, matcher->data, matcher->limits);
    if (result != PCRE2_ERROR_JIT_STACKLIMIT)
        return result;
    /* A repeated group needs memory for each turn, which the interpreter takes from the heap. */
    pcre2_set_heap_limit(matcher->limits, MAX_HEAP_KIB);
    return pcre2_match(expression, (PCRE2_SPTR)text.data, text.length, offset,
                       PCRE2_NO_UTF_CHECK | PCRE2_NO_JIT, matcher->data, matcher->limits);
}

bool tokenizer_pattern_find(const struct tokenizer_pattern *pattern,
                            struct tokenizer_matcher *matcher, struct str text, size_t offset,
                            struct tokenizer_match *match, struct error *error)
{
    *match = (struct tokenizer_match){text.length, text.length};
    if (pattern->character) {
        match->start = offset + tokenizer_unicode_find(str_skip(text, offset), pattern->character);
        if (match->start < text.length)
            match->end = match->start + utf8_decode(str_skip(text, match->start), &(int32_t){0});
        return true;
    }
    if (!pattern->expression) {
        size_t found = str_find(str_skip(text, offset), buffer_str(&pattern->literal));
        if (found != STR_NOT_FOUND) {
            match->start = offset + found;
            match->end = match->start + pattern->literal.length;
        }
        return true;
    }

    int result = search(pattern->expression, matcher, text, offset);
    if (result < 0)
        return result == PCRE2_ERROR_NOMATCH || fail(result, error);
    const PCRE2_SIZE *bounds = pcre2_get_ovector_pointer(matcher->data);
    *match = (struct tokenizer_match){bounds[0], bounds[1]};
    return true;
}

void tokenizer_matcher_free(struct tokenizer_matcher *matcher)
{
    pcre2_match_data_free(matcher->data);
    pcre2_match_context_free(matcher->limits);
}

void tokenizer_pattern_replace_literal(struct str text, struct str part, struct str replacement,
                                       struct buffer *out)
{
    for (size_t found; (found = str_find(text, part)) != STR_NOT_FOUND;) {
        buffer_append(out, str_take(text, found));
        buffer_append(out, replacement);
        text = str_skip(text, found + part.length);
    }
    buffer_append(out, text);
}
