/* A number is read digit by digit, and its magnitude compared with a limit on each side. */
#include "worker/text/grammar/automata/number.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/base/macros.h"
#include "worker/text/grammar/intern.h"

#define MAX_SCALE 9

enum side {
    LOWER,
    UPPER
};

/* A limit on the magnitude, in decimal. */
struct limit {
    char whole[NUMBER_MAX_DIGITS + 1];
    char fraction[NUMBER_MAX_DIGITS + 1];
    bool is_strict;
};

struct speller {
    const struct number_range *range;
    bool has_sign[2];          /* by whether it is negative */
    struct limit limits[2][2]; /* the same, then by side */
};

enum phase {
    BEFORE_SIGN,
    IN_WHOLE,
    AFTER_ZERO,
    IN_FRACTION
};

struct place {
    uint8_t phase;
    uint8_t is_negative;
    uint16_t digits;   /* in this phase */
    int16_t orders[2]; /* of the digits so far against each limit's: -1, 0 or 1 */
    uint32_t residue;
};

bool number_set_step(struct number_range *range, double step)
{
    double power = 1;
    for (uint32_t scale = 0; scale <= MAX_SCALE; scale++) {
        double modulus = round(step * power);
        if (modulus >= 1 && modulus <= NUMBER_MAX_MODULUS && modulus / power == step) {
            range->modulus = (uint32_t)modulus;
            range->scale = scale;
            return true;
        }
        power *= 10;
    }
    return false;
}

bool number_is_multiple(const struct number_range *range, long double value)
{
    long double scaled = roundl(value * powl(10, range->scale));
    return fmodl(scaled, range->modulus) == 0 &&
           (double)(scaled / powl(10, range->scale)) == (double)value;
}

/* Limits */

/* The nearest bound that a double can meet. Rounding to a double then never crosses it. */
static double inward_double(struct number_bound bound, enum side side)
{
    double value = (double)bound.value;
    bool is_outside = side == LOWER ? value < bound.value : value > bound.value;
    if (is_outside || ((bound.is_exclusive || bound.digits) && value == bound.value))
        return nextafter(value, side == LOWER ? INFINITY : -INFINITY);
    return value;
}

/* The shortest decimal that reads as `value`. Returns whether digits were cut off. */
static bool write_fraction(struct limit *limit, double value)
{
    char text[32];
    for (int precision = DBL_DIG; precision <= DBL_DECIMAL_DIG; precision++) {
        snprintf(text, sizeof(text), "%.*e", precision - 1, value);
        if (strtod(text, NULL) == value)
            break;
    }
    const char *end = strchr(text, 'e');
    long position = -strtol(end + 1, NULL, 10) - 1;
    bool is_cut = false;
    for (const char *digit = text; digit < end; digit++) {
        if (*digit == '.')
            continue;
        if (position >= NUMBER_MAX_DIGITS)
            is_cut |= *digit != '0';
        else if (position >= 0)
            limit->fraction[position] = *digit;
        position++;
    }
    return is_cut;
}

/* False if no magnitude is within it. */
static bool make_limit(struct limit *limit, struct number_bound bound, enum side side,
                       bool is_integer)
{
    long double value = is_integer ? floorl(bound.value) : inward_double(bound, side);
    bool is_whole = value == bound.value;
    limit->is_strict = is_integer && (is_whole ? bound.is_exclusive : side == LOWER);
    memset(limit->fraction, '0', NUMBER_MAX_DIGITS);
    if (value < 0) {
        limit->whole[0] = '0';
        limit->is_strict = false;
        return side == LOWER;
    }
    if (is_integer && bound.digits && strlen(bound.digits) <= NUMBER_MAX_DIGITS) {
        snprintf(limit->whole, sizeof(limit->whole), "%s", bound.digits);
        return true;
    }
    if (value >= NUMBER_TOO_LARGE) {
        memset(limit->whole, '9', NUMBER_MAX_DIGITS);
        memset(limit->fraction, '9', NUMBER_MAX_DIGITS);
        limit->is_strict = false;
        return side == UPPER;
    }
    snprintf(limit->whole, sizeof(limit->whole), "%.0Lf", fabsl(floorl(value)));
    if (value != floorl(value) && write_fraction(limit, (double)value))
        limit->is_strict = side == LOWER;
    return true;
}

/* Digits */

static int16_t compare(int a, int b)
{
    return (int16_t)((a > b) - (a < b));
}

/* Once the whole part has ended, its length counts before its digits. */
static struct place enter_fraction(const struct speller *speller, struct place place)
{
    for (int side = LOWER; side <= UPPER; side++) {
        const struct limit *limit = &speller->limits[place.is_negative][side];
        int16_t by_length = compare(place.digits, (int)strlen(limit->whole));
        if (by_length != 0)
            place.orders[side] = by_length;
    }
    place.phase = IN_FRACTION;
    place.digits = 0;
    return place;
}

static struct place add_digit(const struct speller *speller, struct place place, int digit)
{
    for (int side = LOWER; side <= UPPER; side++) {
        const struct limit *limit = &speller->limits[place.is_negative][side];
        const char *digits = place.phase == IN_FRACTION ? limit->fraction : limit->whole;
        if (place.orders[side] == 0 || digits[place.digits] == '\0')
            place.orders[side] = compare(digit, digits[place.digits]);
    }
    if (speller->range->modulus > 0)
        place.residue = (place.residue * 10 + (uint32_t)(digit - '0')) % speller->range->modulus;
    if (place.phase != IN_FRACTION)
        place.phase = place.digits == 0 && digit == '0' ? AFTER_ZERO : IN_WHOLE;
    place.digits++;
    return place;
}

static bool may_end(const struct speller *speller, struct place place)
{
    if (place.digits == 0)
        return false;
    if (place.phase != IN_FRACTION)
        place = enter_fraction(speller, place);
    for (int side = LOWER; side <= UPPER; side++) {
        const struct limit *limit = &speller->limits[place.is_negative][side];
        const char *rest = limit->fraction + place.digits;
        int order = place.orders[side] ? place.orders[side] : -(rest[strspn(rest, "0")] != '\0');
        if (order == 0 ? limit->is_strict : order == (side == LOWER ? -1 : 1))
            return false;
    }
    const struct number_range *range = speller->range;
    for (uint32_t i = place.digits; range->modulus > 0 && i < range->scale; i++)
        place.residue = place.residue * 10 % range->modulus;
    return place.residue == 0;
}

static bool expand_place(struct dfa_builder *builder, void *context, struct str key)
{
    const struct speller *speller = context;
    const struct number_range *range = speller->range;
    struct place place = *(const struct place *)key.data;
    uint32_t decimals = range->is_integer ? 0 : range->modulus ? range->scale : NUMBER_MAX_DIGITS;
    if (place.phase == BEFORE_SIGN && speller->has_sign[true]) {
        struct place next = {.phase = IN_WHOLE, .is_negative = true};
        dfa_add_edge(builder, '-', '-', INTERN_KEY(next));
    }
    if (place.phase != IN_FRACTION && place.digits > 0 && decimals > 0) {
        struct place next = enter_fraction(speller, place);
        dfa_add_edge(builder, '.', '.', INTERN_KEY(next));
    }
    bool has_room = place.digits < (place.phase == IN_FRACTION ? decimals : NUMBER_MAX_DIGITS);
    if (has_room && place.phase != AFTER_ZERO && speller->has_sign[place.is_negative]) {
        /* An integer has no minus zero. */
        for (int digit = '0' + (place.is_negative && place.digits == 0 && decimals == 0);
             digit <= '9'; digit++) {
            struct place next = add_digit(speller, place, digit);
            dfa_add_edge(builder, (uint32_t)digit, (uint32_t)digit, INTERN_KEY(next));
        }
    }
    return may_end(speller, place);
}

static struct number_bound mirrored(struct number_bound bound)
{
    return (struct number_bound){-bound.value, bound.is_exclusive, bound.digits};
}

struct dfa number_automaton(const struct number_range *range, int64_t *work)
{
    struct speller speller = {.range = range};
    for (int is_negative = 0; is_negative <= 1; is_negative++) {
        struct limit *limits = speller.limits[is_negative];
        struct number_bound low = is_negative ? mirrored(range->high) : range->low;
        struct number_bound high = is_negative ? mirrored(range->low) : range->high;
        speller.has_sign[is_negative] = (!is_negative || high.value > 0) &&
                                        make_limit(&limits[LOWER], low, LOWER, range->is_integer) &&
                                        make_limit(&limits[UPPER], high, UPPER, range->is_integer);
    }
    struct place start = {.phase = BEFORE_SIGN};
    return dfa_explore(INTERN_KEY(start), expand_place, &speller, work);
}
