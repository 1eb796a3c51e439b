/* Numbers: a range and a step become an automaton, less what the term's negations might admit. */
#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "common/base/memory.h"
#include "worker/text/grammar/automata/number.h"
#include "worker/text/grammar/schema/compiler.h"

/* The exponent keeps even the longest of these finite as a double. */
#define ANY_NUMBER "^-?(0|[1-9]\\d{0,19})(\\.\\d{1,20})?([eE][+-]?(\\d\\d?|1\\d\\d|2[0-7]\\d))?$"
_Static_assert(NUMBER_MAX_DIGITS == 20, "ANY_NUMBER has as many digits as a bounded number");
/* With up to 15 digits, numbers that differ still do as doubles. */
#define SHORT_NUMBER "^-?(\\d{1,15}$|(?=[\\d.]{3,16}$)\\d+\\.)"
#define SHORT_INTEGER "^(0|-?[1-9]\\d{0,14})$"
#define SHORT_FRACTION "^-?(?=[\\d.]{3,16}$)\\d+\\.\\d*[1-9]"

static const struct number_range all_numbers = {.low.value = -INFINITY, .high.value = INFINITY};

/* The bound that a keyword sets, which is infinite if it is absent. */
static struct number_bound bound_of(const json_object *number, int sign, bool is_exclusive)
{
    struct number_bound bound = {.is_exclusive = is_exclusive};
    if (!keyword_number(number, &bound.value))
        bound.value = (long double)-sign * INFINITY;
    else if (json_is_wide_integer(number))
        bound.digits = json_number_text(number).data + (bound.value < 0);
    return bound;
}

/* The tightest. `sign` is 1 for a lower bound, and -1 for an upper one. */
static struct number_bound tightest(struct schema_compiler *compiler,
                                    const struct schema_list *schemas, int sign,
                                    enum schema_reading reading)
{
    enum keyword strict = sign > 0 ? KEYWORD_EXCLUSIVE_MINIMUM : KEYWORD_EXCLUSIVE_MAXIMUM;
    const json_object *best = NULL;
    bool is_exclusive = false;
    for (size_t i = 0; i < schemas->count; i++) {
        const json_object *schema = schemas->at[i];
        const json_object *both[] = {
            keyword_get(schema, sign > 0 ? KEYWORD_MINIMUM : KEYWORD_MAXIMUM),
            reading == SCHEMA_WIDE ? schema_binding(compiler, schema, strict)
                                   : keyword_get(schema, strict),
        };
        for (size_t j = 0; j < COUNT_OF(both); j++) {
            long double value;
            if (!keyword_number(both[j], &value))
                continue;
            int order = best ? sign * keyword_compare(both[j], best) : 1;
            if (order > 0 || (order == 0 && !is_exclusive)) {
                best = both[j];
                is_exclusive = j == 1 || keyword_is_true(both[1]);
            }
        }
    }
    return bound_of(best, sign, is_exclusive);
}

static struct number_range range_of(struct schema_compiler *compiler,
                                    const struct schema_list *term)
{
    struct number_range range = {
        .low = tightest(compiler, term, 1, SCHEMA_NARROW),
        .high = tightest(compiler, term, -1, SCHEMA_NARROW),
        .is_integer = !(schema_term_types(term) & TYPE_FRACTION),
    };
    compiler->has_long_range |=
        range.low.value >= NUMBER_TOO_LARGE || range.high.value <= -NUMBER_TOO_LARGE;
    long double first_step = 0;
    for (size_t i = 0; i < term->count; i++) {
        const json_object *schema = term->at[i];
        long double step;
        if (!keyword_number(keyword_get(schema, KEYWORD_MULTIPLE_OF), &step))
            continue;
        if (range.modulus > 0 && step != first_step)
            schema_refuse(compiler, schema, "multipleOf", "is supported only once for a value");
        else if (number_set_step(&range, (double)step))
            first_step = step;
        else
            schema_refuse(compiler, schema, "multipleOf",
                          "must be a whole number from 1 to %d, or one divided by a power of ten",
                          NUMBER_MAX_MODULUS);
    }
    return range;
}

/* The caller frees it. */
static struct dfa matching(struct schema_compiler *compiler, const char *pattern)
{
    struct dfa dfa = dfa_at_least(0, &compiler->work);
    const struct dfa *kept =
        schema_pattern(compiler, NULL, KEYWORD_TYPE, str_from(pattern), REGEX_NARROW);
    if (kept)
        dfa_intersect(&dfa, kept, &compiler->work);
    return dfa;
}

/* Negations */

/* These two free `other`. */
static void include(struct schema_compiler *compiler, struct dfa *numbers, struct dfa other)
{
    dfa_unite(numbers, &other, &compiler->work);
    dfa_free(&other);
}

static struct dfa without(struct schema_compiler *compiler, struct dfa numbers, struct dfa other)
{
    dfa_subtract(&numbers, &other, &compiler->work);
    dfa_free(&other);
    return numbers;
}

/* Every spelling in SHORT_NUMBER of the numbers that the schema lists, and some more. */
static struct dfa listed_numbers(struct schema_compiler *compiler, const json_object *schema)
{
    struct intern spellings = {0};
    struct buffer text = {0};
    for (size_t i = 0; i < keyword_listed_count(schema) && schema_spend(compiler, 16); i++) {
        double value;
        if (!json_to_number(keyword_listed(schema, i), &value) || fabs(value) >= 1e15)
            continue;
        schema_spend(compiler, 64 * DBL_DIG);
        for (int decimals = 0; decimals < DBL_DIG; decimals++) {
            buffer_truncate(&text, 0);
            buffer_format(&text, "-%.*f", decimals, fabs(value));
            if (strtod(text.data + 1, NULL) != fabs(value))
                continue;
            intern_add(&spellings, str_skip(buffer_str(&text), value > 0));
            intern_add(&spellings, str_skip(buffer_str(&text), value >= 0));
        }
    }
    struct str *texts = memory_alloc(spellings.count, sizeof(*texts));
    for (uint32_t i = 0; i < spellings.count; i++)
        texts[i] = intern_key(&spellings, i);
    struct dfa dfa = dfa_of_texts(texts, spellings.count, &compiler->work);
    free(texts);
    buffer_free(&text);
    intern_free(&spellings);
    return dfa;
}

/* Numbers that surely break one of a negation's parts. */
static struct dfa breaching_numbers(struct schema_compiler *compiler,
                                    const struct schema_list *parts, bool is_integer)
{
    struct dfa numbers = dfa_of_texts(NULL, 0, &compiler->work);
    for (int sign = -1; sign <= 1; sign += 2) {
        struct number_range beyond = all_numbers;
        struct number_bound bound = tightest(compiler, parts, sign, SCHEMA_WIDE);
        bound.is_exclusive = !bound.is_exclusive;
        beyond.is_integer = is_integer;
        *(sign > 0 ? &beyond.high : &beyond.low) = bound;
        if (isfinite(bound.value))
            include(compiler, &numbers, number_automaton(&beyond, &compiler->work));
    }
    bool needs_integer = !(schema_term_types(parts) & TYPE_FRACTION);
    for (size_t i = 0; i < parts->count && !compiler->failed; i++) {
        if (schema_list_binds(compiler, parts->at[i]))
            include(compiler, &numbers,
                    without(compiler, matching(compiler, SHORT_NUMBER),
                            listed_numbers(compiler, parts->at[i])));
        /* Validators differ on the multiples of a fraction. */
        struct number_range multiples = all_numbers;
        double step;
        if (!json_to_number(keyword_get(parts->at[i], KEYWORD_MULTIPLE_OF), &step) ||
            !number_set_step(&multiples, step) || multiples.scale > 0)
            continue;
        needs_integer = true;
        include(compiler, &numbers,
                without(compiler, matching(compiler, SHORT_INTEGER),
                        number_automaton(&multiples, &compiler->work)));
    }
    if (needs_integer && !is_integer)
        include(compiler, &numbers, matching(compiler, SHORT_FRACTION));
    return numbers;
}

struct dfa schema_numbers(struct schema_compiler *compiler, const struct schema_list *term)
{
    struct number_range range = range_of(compiler, term);
    bool is_free =
        !range.is_integer && !range.modulus && isinf(range.low.value) && isinf(range.high.value);
    struct dfa numbers =
        is_free ? matching(compiler, ANY_NUMBER) : number_automaton(&range, &compiler->work);
    unsigned types = range.is_integer ? TYPE_INTEGER : TYPE_INTEGER | TYPE_FRACTION;
    struct schema_list parts = {0};
    for (size_t i = 0; i < term->count && numbers.states->distance != DFA_NONE; i++) {
        if (!schema_negated_parts(compiler, term->at[i], types, &parts))
            continue;
        struct dfa breaching = breaching_numbers(compiler, &parts, range.is_integer);
        dfa_intersect(&numbers, &breaching, &compiler->work);
        dfa_free(&breaching);
    }
    free(parts.at);
    return numbers;
}

uint32_t schema_number_rule(struct schema_compiler *compiler, const struct schema_list *term)
{
    unsigned types = schema_term_types(term) & (TYPE_INTEGER | TYPE_FRACTION);
    uint32_t *shared =
        schema_shared_rule(compiler, term, types, KEYWORD_MINIMUM, KEYWORD_MULTIPLE_OF);
    if (*shared == PROGRAM_FAIL) {
        struct dfa numbers = schema_numbers(compiler, term);
        *shared = spelling_bare_rule(&compiler->spelling, &numbers);
        dfa_free(&numbers);
    }
    return *shared;
}
