#include <inttypes.h>

#include "worker/text/jinja/unicode.h"

enum order {
    BEFORE,
    SAME,
    AFTER,
    UNORDERED
};

static enum order order_sizes(size_t left, size_t right)
{
    return left < right ? BEFORE : left > right ? AFTER : SAME;
}

static enum order order_texts(struct jinja_run *run, struct str left, struct str right)
{
    size_t shared = MIN_OF(left.length, right.length);
    jinja_spend_bytes(run, shared);
    int sign = memcmp(left.data, right.data, shared);
    return sign ? (sign < 0 ? BEFORE : AFTER) : order_sizes(left.length, right.length);
}

static struct str digits_of(struct jinja_run *run, struct jinja_value number)
{
    if (jinja_is_wide(number))
        return number.digits;
    size_t start = run->text.length;
    if (number.kind == JINJA_FLOAT)
        jinja_write_format(run, "%.0f", number.number);
    else
        jinja_write_format(run, "%" PRId64, number.integer);
    return jinja_take_text(run, start);
}

/* For whole numbers of one sign. Infinity lies beyond them all. */
static enum order order_digits(struct jinja_run *run, struct jinja_value left,
                               struct jinja_value right)
{
    struct str a = digits_of(run, left);
    struct str b = digits_of(run, right);
    enum order order = order_sizes(str_ends_with(a, STR("inf")) ? SIZE_MAX : a.length,
                                   str_ends_with(b, STR("inf")) ? SIZE_MAX : b.length);
    order = order == SAME ? order_texts(run, a, b) : order;
    if (order == SAME || a.data[0] != '-')
        return order;
    return order == BEFORE ? AFTER : BEFORE;
}

static enum order order_numbers(struct jinja_run *run, struct jinja_value left,
                                struct jinja_value right)
{
    /* Unlike double, this holds every 64-bit integer. */
    long double a = left.kind == JINJA_FLOAT ? left.number : (long double)left.integer;
    long double b = right.kind == JINJA_FLOAT ? right.number : (long double)right.integer;
    if (a == b && (jinja_is_wide(left) || jinja_is_wide(right)))
        return order_digits(run, left, right);
    return a < b ? BEFORE : a > b ? AFTER : a == b ? SAME : UNORDERED;
}

/* How many elements at the start are equal. */
static size_t common_prefix(struct jinja_run *run, struct jinja_value left,
                            struct jinja_value right)
{
    size_t i = 0;
    jinja_enter(run);
    while (i < left.count && i < right.count &&
           jinja_equal(run, jinja_element(left, i), jinja_element(right, i)))
        i++;
    jinja_leave(run);
    return i;
}

static bool dicts_equal(struct jinja_run *run, const struct jinja_dict *left,
                        const struct jinja_dict *right)
{
    if (left == right)
        return true;
    bool equal = left->keys.count == right->keys.count;
    jinja_enter(run);
    for (size_t i = 0; equal && i < left->keys.count; i++)
        equal = jinja_equal(run, left->values.items[i],
                            jinja_dict_get(run, right, left->keys.items[i]));
    jinja_leave(run);
    return equal;
}

static bool views_equal(struct jinja_run *run, struct jinja_value left, struct jinja_value right)
{
    bool equal = left.count == right.count;
    jinja_enter(run);
    for (size_t i = 0; equal && i < left.count; i++)
        equal = jinja_compare(run, JINJA_IN, left.items[i], right);
    jinja_leave(run);
    return equal;
}

bool jinja_equal(struct jinja_run *run, struct jinja_value left, struct jinja_value right)
{
    jinja_spend(run, 1);
    if (jinja_is_number(left) && jinja_is_number(right))
        return order_numbers(run, left, right) == SAME;
    if (left.kind != right.kind)
        return false;
    switch (left.kind) {
    case JINJA_STRING:
        if (left.text.length != right.text.length)
            return false;
        jinja_spend(run, left.text.length / JINJA_BYTES_PER_STEP);
        return str_equal(left.text, right.text);
    case JINJA_LIST:
    case JINJA_TUPLE:
    case JINJA_RANGE:
        return left.count == right.count && common_prefix(run, left, right) == left.count;
    case JINJA_VIEW:
        return views_equal(run, left, right);
    case JINJA_DICT:
        return dicts_equal(run, left.dict, right.dict);
    case JINJA_NAMESPACE:
        return left.attributes == right.attributes;
    case JINJA_ITERATOR:
        return left.iterator == right.iterator;
    case JINJA_LOOP:
        return left.loop == right.loop;
    case JINJA_FUNCTION:
        return left.function == right.function && left.self == right.self;
    case JINJA_MACRO:
        return left.macro == right.macro && left.closure == right.closure;
    default:
        return true;
    }
}

static enum order order_values(struct jinja_run *run, struct jinja_value left,
                               struct jinja_value right)
{
    while (left.kind == right.kind && jinja_is_list_or_tuple(left)) {
        size_t same = common_prefix(run, left, right);
        if (same == left.count || same == right.count)
            return order_sizes(left.count, right.count);
        left = left.items[same];
        right = right.items[same];
    }
    if (jinja_is_number(left) && jinja_is_number(right))
        return order_numbers(run, left, right);
    if (left.kind == JINJA_STRING && right.kind == JINJA_STRING)
        return order_texts(run, left.text, right.text); /* UTF-8 sorts as its code points do */
    if (left.kind == JINJA_UNDEFINED || right.kind == JINJA_UNDEFINED)
        jinja_fail_type(run, "order", left.kind == JINJA_UNDEFINED ? left : right);
    jinja_fail(run, "cannot order values of types %s and %s", jinja_type_name(left),
               jinja_type_name(right));
}

static bool contains(struct jinja_run *run, struct jinja_value container, struct jinja_value part)
{
    if (container.kind == JINJA_STRING)
        return jinja_find(run, container.text, jinja_need_text(run, part)) != STR_NOT_FOUND;
    if (container.kind == JINJA_DICT)
        return jinja_dict_get(run, container.dict, part).kind != JINJA_ABSENT;
    struct jinja_iterator *iterator = jinja_iterate(run, container);
    for (struct jinja_value item; jinja_next(run, iterator, &item);) {
        if (jinja_equal(run, item, part))
            return true;
    }
    return false;
}

bool jinja_compare(struct jinja_run *run, enum jinja_comparison comparison, struct jinja_value left,
                   struct jinja_value right)
{
    if (comparison == JINJA_EQUAL || comparison == JINJA_NOT_EQUAL)
        return jinja_equal(run, left, right) == (comparison == JINJA_EQUAL);
    if (comparison == JINJA_IN || comparison == JINJA_NOT_IN)
        return contains(run, right, left) == (comparison == JINJA_IN);
    switch (order_values(run, left, right)) {
    case BEFORE:
        return comparison == JINJA_LESS || comparison == JINJA_LESS_OR_EQUAL;
    case AFTER:
        return comparison == JINJA_GREATER || comparison == JINJA_GREATER_OR_EQUAL;
    case SAME:
        return comparison == JINJA_LESS_OR_EQUAL || comparison == JINJA_GREATER_OR_EQUAL;
    default:
        return false;
    }
}

/* A merge sort of indexes. qsort is not stable, and would leak if a comparison failed. */
static void sort_indexes(struct jinja_run *run, const struct jinja_value *keys, enum order wanted,
                         size_t *indexes, size_t *scratch, size_t count)
{
    if (count < 2)
        return;
    size_t half = count / 2;
    sort_indexes(run, keys, wanted, indexes, scratch, half);
    sort_indexes(run, keys, wanted, indexes + half, scratch, count - half);
    jinja_spend(run, count);
    memcpy(scratch, indexes, half * sizeof(*indexes));
    for (size_t left = 0, right = half, out = 0; left < half; out++) {
        bool right_first =
            right < count && order_values(run, keys[indexes[right]], keys[scratch[left]]) == wanted;
        indexes[out] = right_first ? indexes[right++] : scratch[left++];
    }
}

struct jinja_value jinja_sort(struct jinja_run *run, struct jinja_value items,
                              struct jinja_value keys, bool reverse)
{
    size_t *indexes = jinja_alloc(run, 2 * items.count, sizeof(*indexes));
    for (size_t i = 0; i < items.count; i++)
        indexes[i] = i;
    sort_indexes(run, keys.items, reverse ? AFTER : BEFORE, indexes, indexes + items.count,
                 items.count);
    struct jinja_list sorted = {0};
    for (size_t i = 0; i < items.count; i++)
        jinja_push(run, &sorted, items.items[indexes[i]]);
    return jinja_sequence(JINJA_LIST, sorted);
}
