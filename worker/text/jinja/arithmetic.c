#include <math.h>

#include "worker/text/jinja/format.h"

static bool power_overflows(int64_t base, int64_t exponent, int64_t *result)
{
    for (*result = 1; exponent > 0; exponent /= 2) {
        if (exponent % 2 && __builtin_mul_overflow(*result, base, result))
            return true;
        if (exponent > 1 && __builtin_mul_overflow(base, base, &base))
            return true;
    }
    return false;
}

/* Division rounds down, and a remainder has the divisor's sign. */
static int64_t calculate_integers(struct jinja_run *run, enum jinja_operator operation,
                                  int64_t left, int64_t right)
{
    int64_t result = 0;
    bool overflows = false;
    if (operation == JINJA_ADD) {
        overflows = __builtin_add_overflow(left, right, &result);
    } else if (operation == JINJA_SUBTRACT) {
        overflows = __builtin_sub_overflow(left, right, &result);
    } else if (operation == JINJA_MULTIPLY) {
        overflows = __builtin_mul_overflow(left, right, &result);
    } else if (operation == JINJA_POWER) {
        overflows = power_overflows(left, right, &result);
    } else if (right == 0) {
        jinja_fail(run, "division by zero");
    } else if (right == -1) {
        overflows = operation == JINJA_FLOOR_DIVIDE && __builtin_sub_overflow(0, left, &result);
    } else {
        int64_t remainder = left % right;
        bool adjust = remainder != 0 && (remainder < 0) != (right < 0);
        result = operation == JINJA_MODULO ? remainder + adjust * right : left / right - adjust;
    }
    if (overflows)
        jinja_fail(run, "integers beyond 64 bits are not supported");
    return result;
}

static double calculate_floats(struct jinja_run *run, enum jinja_operator operation, double left,
                               double right)
{
    if (operation == JINJA_ADD)
        return left + right;
    if (operation == JINJA_SUBTRACT)
        return left - right;
    if (operation == JINJA_MULTIPLY)
        return left * right;
    if (operation == JINJA_POWER) {
        double power = pow(left, right);
        if (isfinite(left) && isfinite(right) && !isfinite(power))
            jinja_fail(run, "%g to the power of %g is not a finite real number", left, right);
        return power;
    }
    if (right == 0)
        jinja_fail(run, "division by zero");
    if (operation == JINJA_DIVIDE)
        return left / right;
    double remainder = fmod(left, right);
    bool adjust = remainder != 0 && (remainder < 0) != (right < 0);
    if (operation == JINJA_MODULO)
        return adjust ? remainder + right : copysign(remainder, right);
    double quotient = round((left - remainder) / right) - adjust;
    return quotient == 0 ? copysign(0, left / right) : quotient;
}

static struct jinja_value repeat(struct jinja_run *run, struct jinja_value piece, int64_t times)
{
    if (piece.kind == JINJA_STRING) {
        size_t start = run->text.length;
        jinja_write_copies(run, piece, times);
        return jinja_take_string(run, start);
    }
    size_t copies = times > 0 && piece.count > 0 ? (size_t)times : 0;
    struct jinja_value *items = jinja_alloc(run, copies, piece.count * sizeof(*items));
    for (size_t i = 0; i < copies; i++)
        memcpy(items + i * piece.count, piece.items, piece.count * sizeof(*items));
    return JINJA_VALUE(piece.kind, .items = items, .count = copies * piece.count);
}

static bool is_repeatable(struct jinja_value value)
{
    return value.kind == JINJA_STRING || jinja_is_list_or_tuple(value);
}

static struct jinja_value add_sequences(struct jinja_run *run, struct jinja_value left,
                                        struct jinja_value right)
{
    if (!left.is_markup && !right.is_markup)
        return jinja_concatenate(run, left, right);
    /* Markup escapes what is added to it even without autoescaping, and prompts show it. */
    struct jinja_value sum =
        jinja_concatenate(run, jinja_escape(run, left), jinja_escape(run, right));
    sum.is_markup = true;
    return sum;
}

struct jinja_value jinja_calculate(struct jinja_run *run, enum jinja_operator operation,
                                   struct jinja_value left, struct jinja_value right)
{
    if (operation == JINJA_JOIN)
        return jinja_concatenate(run, jinja_to_string(run, left), jinja_to_string(run, right));
    if (jinja_is_whole(left) && jinja_is_whole(right) && operation != JINJA_DIVIDE &&
        !(operation == JINJA_POWER && right.integer < 0))
        return jinja_integer(calculate_integers(run, operation, left.integer, right.integer));
    if (jinja_is_number(left) && jinja_is_number(right))
        return jinja_float(calculate_floats(run, operation, jinja_need_number(run, left),
                                            jinja_need_number(run, right)));
    if (operation == JINJA_ADD && left.kind == right.kind && is_repeatable(left))
        return add_sequences(run, left, right);
    if (operation == JINJA_MULTIPLY && is_repeatable(left) && jinja_is_whole(right))
        return repeat(run, left, right.integer);
    if (operation == JINJA_MULTIPLY && jinja_is_whole(left) && is_repeatable(right))
        return repeat(run, right, left.integer);
    if (operation == JINJA_MODULO && left.kind == JINJA_STRING)
        return jinja_format_percent(run, left, right);

    if (left.kind == JINJA_UNDEFINED || right.kind == JINJA_UNDEFINED)
        jinja_fail_type(run, "calculate with", left.kind == JINJA_UNDEFINED ? left : right);
    static const char *const signs[] = {"+", "-", "*", "/", "//", "%", "**"};
    jinja_fail(run, "cannot apply %s to values of types %s and %s", signs[operation],
               jinja_type_name(left), jinja_type_name(right));
}
