#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "worker/text/jinja/unicode.h"

/*
 * Whether the text gives the number, if need be with its last digit raised: above a power of two,
 * doubles lie twice as far apart as below, so digits that are not the nearest may still do.
 */
static bool reads_back(char *scientific, double number)
{
    if (strtod(scientific, NULL) == number)
        return true;
    int exponent;
    char *last_digit = strchr(scientific, 'e') - 1;
    if (fabs(frexp(number, &exponent)) != 0.5 || *last_digit == '9')
        return false;
    ++*last_digit;
    return strtod(scientific, NULL) == number;
}

/* The fewest digits that read back as the same number. */
static void print_float(struct jinja_run *run, double number)
{
    if (!isfinite(number)) {
        jinja_write(run, isnan(number) ? STR("nan") : number < 0 ? STR("-inf") : STR("inf"));
        return;
    }
    char scientific[32];
    int decimals = 0;
    for (;; decimals++) {
        jinja_spend(run, 32);
        snprintf(scientific, sizeof(scientific), "%.*e", decimals, number);
        if (reads_back(scientific, number))
            break;
    }
    int exponent = (int)strtol(strchr(scientific, 'e') + 1, NULL, 10);
    if (exponent < -4 || exponent >= 16)
        jinja_write(run, str_from(scientific));
    else
        jinja_write_format(run, "%.*f", MAX_OF(1, decimals - exponent), number);
}

/* Digits spell no markup alone, and a template may number its tokens, as in <extra_id_1>. */
static void print_integer(struct jinja_run *run, int64_t integer)
{
    size_t start = run->text.length;
    jinja_write_format(run, "%" PRId64, integer);
    jinja_vouch(run, start, TRUST_SERVER);
}

static void print_quoted(struct jinja_run *run, struct jinja_value string)
{
    struct str text = string.text;
    bool use_double = memchr(text.data, '\'', text.length) && !memchr(text.data, '"', text.length);
    char quote = use_double ? '"' : '\'';
    jinja_write_character(run, quote);
    while (text.length > 0) {
        struct str before = text;
        int32_t next = jinja_pop_first(&text);
        if (next == quote || next == '\\')
            jinja_write_format(run, "\\%c", next);
        else if (next == '\n' || next == '\r' || next == '\t')
            jinja_write(run, next == '\n' ? STR("\\n") : next == '\r' ? STR("\\r") : STR("\\t"));
        else if (jinja_is_in_class(next, JINJA_PRINTABLE))
            jinja_write_part(run, string, str_take(before, before.length - text.length));
        else if (next <= 0xFF)
            jinja_write_format(run, "\\x%02" PRIx32, next);
        else if (next <= 0xFFFF)
            jinja_write_format(run, "\\u%04" PRIx32, next);
        else
            jinja_write_format(run, "\\U%08" PRIx32, next);
    }
    jinja_write_character(run, quote);
}

static void print_elements(struct jinja_run *run, struct jinja_value sequence)
{
    bool is_tuple = sequence.kind == JINJA_TUPLE;
    jinja_write(run, is_tuple ? STR("(") : STR("["));
    for (size_t i = 0; i < sequence.count; i++) {
        jinja_write(run, i > 0 ? STR(", ") : STR(""));
        jinja_print_repr(run, sequence.items[i]);
    }
    jinja_write(run, !is_tuple ? STR("]") : sequence.count == 1 ? STR(",)") : STR(")"));
}

static void print_dict(struct jinja_run *run, const struct jinja_dict *dict)
{
    jinja_write(run, STR("{"));
    for (size_t i = 0; i < dict->keys.count; i++) {
        jinja_write(run, i > 0 ? STR(", ") : STR(""));
        jinja_print_repr(run, dict->keys.items[i]);
        jinja_write(run, STR(": "));
        jinja_print_repr(run, dict->values.items[i]);
    }
    jinja_write(run, STR("}"));
}

static void print_range(struct jinja_run *run, const struct jinja_range *range)
{
    jinja_write_format(run, "range(%" PRId64 ", %" PRId64, range->start, range->stop);
    if (range->step != 1)
        jinja_write_format(run, ", %" PRId64, range->step);
    jinja_write(run, STR(")"));
}

void jinja_print_repr(struct jinja_run *run, struct jinja_value value)
{
    jinja_enter(run);
    switch (value.kind) {
    case JINJA_UNDEFINED:
        jinja_write(run, STR("Undefined"));
        break;
    case JINJA_NONE:
        jinja_write(run, STR("None"));
        break;
    case JINJA_BOOLEAN:
        jinja_write(run, value.integer ? STR("True") : STR("False"));
        break;
    case JINJA_INTEGER:
        print_integer(run, value.integer);
        break;
    case JINJA_FLOAT:
        if (jinja_is_wide(value))
            jinja_write(run, value.digits);
        else
            print_float(run, value.number);
        break;
    case JINJA_STRING:
        jinja_write(run, value.is_markup ? STR("Markup(") : STR(""));
        print_quoted(run, value);
        jinja_write(run, value.is_markup ? STR(")") : STR(""));
        break;
    case JINJA_LIST:
    case JINJA_TUPLE:
        print_elements(run, value);
        break;
    case JINJA_RANGE:
        print_range(run, value.range);
        break;
    case JINJA_VIEW:
        jinja_write_format(run, "dict_%s(", value.view_name);
        print_elements(run, value);
        jinja_write(run, STR(")"));
        break;
    case JINJA_DICT:
        print_dict(run, value.dict);
        break;
    case JINJA_NAMESPACE:
        jinja_write(run, STR("<Namespace "));
        print_dict(run, value.attributes);
        jinja_write(run, STR(">"));
        break;
    default:
        /* Python shows an address here, which no model can rely on. */
        jinja_write_format(run, "<%s>", jinja_type_name(value));
    }
    jinja_leave(run);
}

void jinja_print(struct jinja_run *run, struct jinja_value value)
{
    if (value.kind == JINJA_STRING)
        jinja_write_part(run, value, value.text);
    else if (value.kind != JINJA_UNDEFINED)
        jinja_print_repr(run, value);
}

struct jinja_value jinja_to_string(struct jinja_run *run, struct jinja_value value)
{
    if (value.kind == JINJA_STRING)
        return value;
    size_t start = run->text.length;
    jinja_print(run, value);
    return jinja_take_string(run, start);
}

struct jinja_value jinja_escape(struct jinja_run *run, struct jinja_value value)
{
    static const char special[] = "&<>\"'";
    static const char *const entities[] = {"&amp;", "&lt;", "&gt;", "&#34;", "&#39;"};
    if (value.is_markup)
        return value;
    value = jinja_to_string(run, value);
    struct str text = value.text;
    size_t start = run->text.length;
    for (size_t i = 0; i < text.length; i++) {
        const char *found = memchr(special, text.data[i], COUNT_OF(entities));
        if (found)
            jinja_write(run, str_from(entities[found - special]));
        else
            jinja_write_part(run, value, (struct str){text.data + i, 1});
    }
    value = jinja_take_string(run, start);
    value.is_markup = true;
    return value;
}
