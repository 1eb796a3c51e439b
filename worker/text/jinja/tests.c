/* What may follow `is`. */
#include "worker/text/jinja/function.h"
#include "worker/text/jinja/unicode.h"

#define KIND(name) (1 << JINJA_##name)

static struct jinja_value test_kind(struct jinja_run *run, const struct jinja_call *call)
{
    (void)run;
    return jinja_boolean(call->function->variant &
                         (jinja_is_wide(call->self) ? KIND(INTEGER) : 1 << call->self.kind));
}

static struct jinja_value test_boolean_value(struct jinja_run *run, const struct jinja_call *call)
{
    (void)run;
    return jinja_boolean(call->self.kind == JINJA_BOOLEAN &&
                         call->self.integer == call->function->variant);
}

static struct jinja_value test_iterable(struct jinja_run *run, const struct jinja_call *call)
{
    (void)run;
    return jinja_boolean(jinja_is_iterable(call->self));
}

static struct jinja_value test_escaped(struct jinja_run *run, const struct jinja_call *call)
{
    (void)run;
    return jinja_boolean(call->self.is_markup);
}

static struct jinja_value test_compare(struct jinja_run *run, const struct jinja_call *call)
{
    return jinja_boolean(
        jinja_compare(run, call->function->variant, call->self, call->argument[0]));
}

static struct jinja_value test_sameas(struct jinja_run *run, const struct jinja_call *call)
{
    struct jinja_value self = call->self;
    struct jinja_value other = call->argument[0];
    if (self.kind != other.kind || self.kind == JINJA_UNDEFINED)
        return jinja_boolean(false);
    if (self.kind == JINJA_DICT)
        return jinja_boolean(self.dict == other.dict);
    if (self.kind == JINJA_LIST)
        return jinja_boolean(self.items == other.items && self.count == other.count);
    return jinja_boolean(jinja_equal(run, self, other));
}

static struct jinja_value test_remainder(struct jinja_run *run, const struct jinja_call *call)
{
    struct jinja_value divisor =
        call->argument[0].kind == JINJA_ABSENT ? jinja_integer(2) : call->argument[0];
    struct jinja_value remainder = jinja_calculate(run, JINJA_MODULO, call->self, divisor);
    return jinja_boolean(jinja_equal(run, remainder, jinja_integer(call->function->variant)));
}

static struct jinja_value test_case(struct jinja_run *run, const struct jinja_call *call)
{
    struct str text = jinja_to_string(run, call->self).text;
    return jinja_boolean(jinja_has_case(run, text, call->function->variant));
}

static struct jinja_value test_names_filter(struct jinja_run *run, const struct jinja_call *call)
{
    return jinja_boolean(jinja_find_filter(jinja_to_string(run, call->self).text));
}

static struct jinja_value test_names_test(struct jinja_run *run, const struct jinja_call *call)
{
    return jinja_boolean(jinja_find_function(jinja_tests, jinja_to_string(run, call->self).text));
}

/* Undefined has every special method in Python, so it passes for a sequence and a callable. */
const struct jinja_function jinja_tests[] = {
    {"defined", test_kind, "", ~KIND(UNDEFINED)},
    {"undefined", test_kind, "", KIND(UNDEFINED)},
    {"none", test_kind, "", KIND(NONE)},
    {"boolean", test_kind, "", KIND(BOOLEAN)},
    {"integer", test_kind, "", KIND(INTEGER)},
    {"float", test_kind, "", KIND(FLOAT)},
    {"number", test_kind, "", KIND(BOOLEAN) | KIND(INTEGER) | KIND(FLOAT)},
    {"string", test_kind, "", KIND(STRING)},
    {"mapping", test_kind, "", KIND(DICT)},
    {"sequence", test_kind, "",
     KIND(STRING) | KIND(LIST) | KIND(TUPLE) | KIND(RANGE) | KIND(DICT) | KIND(UNDEFINED)},
    {"callable", test_kind, "", KIND(FUNCTION) | KIND(MACRO) | KIND(LOOP) | KIND(UNDEFINED)},
    {"true", test_boolean_value, "", true},
    {"false", test_boolean_value, "", false},
    {"iterable", test_iterable, "", 0},
    {"escaped", test_escaped, "", 0},
    {"sameas", test_sameas, "other", 0},
    {"in", test_compare, "seq", JINJA_IN},
    {"==", test_compare, "other", JINJA_EQUAL},
    {"eq", test_compare, "other", JINJA_EQUAL},
    {"equalto", test_compare, "other", JINJA_EQUAL},
    {"!=", test_compare, "other", JINJA_NOT_EQUAL},
    {"ne", test_compare, "other", JINJA_NOT_EQUAL},
    {"<", test_compare, "other", JINJA_LESS},
    {"lt", test_compare, "other", JINJA_LESS},
    {"lessthan", test_compare, "other", JINJA_LESS},
    {"<=", test_compare, "other", JINJA_LESS_OR_EQUAL},
    {"le", test_compare, "other", JINJA_LESS_OR_EQUAL},
    {">", test_compare, "other", JINJA_GREATER},
    {"gt", test_compare, "other", JINJA_GREATER},
    {"greaterthan", test_compare, "other", JINJA_GREATER},
    {">=", test_compare, "other", JINJA_GREATER_OR_EQUAL},
    {"ge", test_compare, "other", JINJA_GREATER_OR_EQUAL},
    {"even", test_remainder, "", 0},
    {"odd", test_remainder, "", 1},
    {"divisibleby", test_remainder, "num", 0},
    {"lower", test_case, "", JINJA_LOWER},
    {"upper", test_case, "", JINJA_UPPER},
    {"filter", test_names_filter, "", 0},
    {"test", test_names_test, "", 0},
    {0},
};
