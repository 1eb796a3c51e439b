/* Filters for numbers, and those that take a value of any kind. */
#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdlib.h>

#include "worker/text/jinja/function.h"
#include "worker/text/jinja/unicode.h"

static struct jinja_value or_default(struct jinja_value argument, struct jinja_value fallback)
{
    return argument.kind == JINJA_ABSENT ? fallback : argument;
}

static struct jinja_value filter_default(struct jinja_run *run, const struct jinja_call *call)
{
    (void)run;
    if (call->self.kind == JINJA_UNDEFINED ||
        (jinja_truth(call->argument[1]) && !jinja_truth(call->self)))
        return or_default(call->argument[0], jinja_string(STR("")));
    return call->self;
}

static struct jinja_value filter_attr(struct jinja_run *run, const struct jinja_call *call)
{
    struct str name = jinja_need_text(run, call->argument[0]);
    if (call->self.kind == JINJA_DICT)
        return or_default(jinja_find_method(run, call->self, name), jinja_undefined(name));
    return jinja_attribute(run, call->self, call->argument[0]);
}

static struct jinja_value filter_abs(struct jinja_run *run, const struct jinja_call *call)
{
    bool is_negative = signbit(jinja_need_number(run, call->self));
    return jinja_calculate(run, JINJA_MULTIPLY, call->self, jinja_integer(is_negative ? -1 : 1));
}

/* Without the white space around it and the underscores between digits; ends in a NUL. */
static struct str clean_number(struct jinja_run *run, struct str text)
{
    jinja_spend(run, text.length);
    text = jinja_strip_space(text, JINJA_BOTH_SIDES);
    char *clean = jinja_alloc(run, text.length + 1, 1);
    size_t length = 0;
    for (size_t i = 0; i < text.length; i++) {
        if (text.data[i] != '_' || i == 0 || i + 1 == text.length ||
            !isalnum((uint8_t)text.data[i - 1]) || !isalnum((uint8_t)text.data[i + 1]))
            clean[length++] = text.data[i];
    }
    return (struct str){clean, length};
}

/* Python's float(), or an absent value where that raises an error which the filters catch. */
static struct jinja_value to_float(struct jinja_run *run, struct jinja_value value)
{
    if (jinja_is_wide(value) && isfinite(value.number))
        return jinja_float(value.number);
    if (jinja_is_number(value) || value.kind == JINJA_UNDEFINED)
        return jinja_float(jinja_need_number(run, value));
    if (value.kind != JINJA_STRING)
        return (struct jinja_value){0};
    struct str text = clean_number(run, value.text);
    char *end;
    double number = strtod(text.data, &end);
    bool is_valid = text.length > 0 && end == text.data + text.length && !strpbrk(text.data, "xX(");
    return is_valid ? jinja_float(number) : (struct jinja_value){0};
}

static struct jinja_value filter_float(struct jinja_run *run, const struct jinja_call *call)
{
    return or_default(to_float(run, call->self), or_default(call->argument[0], jinja_float(0)));
}

struct jinja_value jinja_truncate_float(struct jinja_run *run, double number)
{
    if (!(number >= -0x1p63 && number < 0x1p63))
        jinja_fail(run, "%g does not fit an integer of 64 bits", number);
    return jinja_integer((int64_t)number);
}

static struct jinja_value filter_int(struct jinja_run *run, const struct jinja_call *call)
{
    if (jinja_is_whole(call->self))
        return jinja_integer(call->self.integer);
    if (jinja_is_wide(call->self))
        return call->self;
    int64_t base = jinja_integer_or(run, call->argument[1], 10);
    if (call->self.kind == JINJA_STRING && base >= 2 && base <= 36) {
        struct str text = clean_number(run, call->self.text);
        if ((base == 2 && str_starts_with(text, STR("0b"))) ||
            (base == 8 && str_starts_with(text, STR("0o"))))
            text = str_skip(text, 2);
        char *end;
        errno = 0;
        int64_t integer = strtoll(text.data, &end, (int)base);
        if (text.length > 0 && end == text.data + text.length) {
            if (errno == ERANGE)
                jinja_fail(run, "integers beyond 64 bits are not supported");
            return jinja_integer(integer);
        }
    }
    struct jinja_value number = to_float(run, call->self);
    if (number.kind == JINJA_ABSENT || !isfinite(number.number))
        return or_default(call->argument[0], jinja_integer(0));
    return jinja_truncate_float(run, number.number);
}

/* Rounds the exact value to a decimal place, with ties to even, as printf does. */
static double round_to_even(struct jinja_run *run, double number, int decimals)
{
    if (decimals < 0)
        return nearbyint(number / pow(10, -decimals)) * pow(10, -decimals);
    size_t start = run->text.length;
    jinja_write_format(run, "%.*f", decimals, number);
    return strtod(jinja_take_text(run, start).data, NULL);
}

static struct jinja_value filter_round(struct jinja_run *run, const struct jinja_call *call)
{
    double number = jinja_need_number(run, call->self);
    int64_t precision = jinja_integer_or(run, call->argument[0], 0);
    int decimals = (int)MAX_OF(MIN_OF(precision, 300), -300);
    struct str method =
        jinja_need_text(run, or_default(call->argument[1], jinja_string(STR("common"))));
    if (str_is(method, "ceil") || str_is(method, "floor")) {
        double scale = pow(10, decimals);
        double whole = str_is(method, "ceil") ? ceil(number * scale) : floor(number * scale);
        return jinja_float(whole == 0 ? 0 : whole / scale);
    }
    if (!str_is(method, "common"))
        jinja_fail(run, "the method of round() must be common, ceil or floor");
    if (call->self.kind == JINJA_FLOAT)
        return jinja_float(round_to_even(run, number, decimals));
    if (decimals >= 0)
        return jinja_integer(call->self.integer);
    return jinja_truncate_float(run, round_to_even(run, number, decimals));
}

const struct jinja_function jinja_value_filters[] = {
    {"abs", filter_abs, "", 0},
    {"attr", filter_attr, "name", 0},
    {"d", filter_default, "default_value? boolean?", 0},
    {"default", filter_default, "default_value? boolean?", 0},
    {"float", filter_float, "default?", 0},
    {"int", filter_int, "default? base?", 0},
    {"round", filter_round, "precision? method?", 0},
    {"tojson", jinja_filter_tojson, "ensure_ascii? indent? separators? sort_keys?", 0},
    {0},
};
