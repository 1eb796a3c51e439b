#include "worker/text/grammar/automata/charset.h"

#include <pthread.h>
#include <stdlib.h>
#include <utf8proc.h>

#include "common/base/memory.h"

#define LAST_CASED 0x1FFFF /* later planes have no letters with cases */

/* Made on first use and kept, since it takes a pass over all of Unicode. */
static struct charset categories[UTF8PROC_CATEGORY_CO + 1];

void charset_add(struct charset *set, uint32_t low, uint32_t high)
{
    set->ranges = memory_grow(set->ranges, &set->capacity, set->count + 1, sizeof(*set->ranges));
    set->ranges[set->count++] = (struct charset_range){low, high};
}

void charset_add_all(struct charset *set, const struct charset *other)
{
    for (size_t i = 0; i < other->count; i++)
        charset_add(set, other->ranges[i].low, other->ranges[i].high);
}

static void list_categories(void)
{
    for (uint32_t low = 0, high = 0; low <= CHARSET_LAST; low = ++high) {
        utf8proc_category_t category = utf8proc_category((int32_t)low);
        while (high < CHARSET_LAST && utf8proc_category((int32_t)high + 1) == category)
            high++;
        charset_add(&categories[category], low, high);
    }
}

bool charset_add_category(struct charset *set, struct str name)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, list_categories);
    size_t before = set->count;
    for (size_t i = 0; name.length > 0 && i < COUNT_OF(categories); i++) {
        const struct charset *category = &categories[i];
        if (category->count > 0 &&
            str_starts_with(str_from(utf8proc_category_string((int32_t)category->ranges->low)),
                            name))
            charset_add_all(set, category);
    }
    return set->count > before;
}

static int compare_ranges(const void *left, const void *right)
{
    const struct charset_range *a = left;
    const struct charset_range *b = right;
    return (a->low > b->low) - (a->low < b->low);
}

void charset_sort(struct charset *set)
{
    if (set->count < 2)
        return;
    qsort(set->ranges, set->count, sizeof(*set->ranges), compare_ranges);
    struct charset_range *last = set->ranges;
    for (size_t i = 1; i < set->count; i++) {
        if (set->ranges[i].low <= last->high + 1)
            last->high = MAX_OF(last->high, set->ranges[i].high);
        else
            *++last = set->ranges[i];
    }
    set->count = (size_t)(last - set->ranges) + 1;
}

/* Each letter with the lower case of its upper case, both ways round, in order of `low`. */
static struct charset case_pairs;

static void list_case_pairs(void)
{
    for (int32_t point = 0; point <= LAST_CASED; point++) {
        int32_t lower = utf8proc_tolower(utf8proc_toupper(point));
        if (lower != point) {
            charset_add(&case_pairs, (uint32_t)point, (uint32_t)lower);
            charset_add(&case_pairs, (uint32_t)lower, (uint32_t)point);
        }
    }
    qsort(case_pairs.ranges, case_pairs.count, sizeof(*case_pairs.ranges), compare_ranges);
}

static bool is_wanted_pair(struct charset_range pair, enum charset_cases cases)
{
    int32_t one = (int32_t)pair.low;
    int32_t other = (int32_t)pair.high;
    if (cases != CHARSET_PLAIN_CASES)
        return cases == CHARSET_ALL_CASES || MAX_OF(one, other) < 0x80;
    return (utf8proc_toupper(one) == other && utf8proc_tolower(other) == one) ||
           (utf8proc_tolower(one) == other && utf8proc_toupper(other) == one);
}

static size_t add_paired(struct charset *set, struct charset_range range, enum charset_cases cases)
{
    size_t first = 0;
    for (size_t end = case_pairs.count; first < end;) {
        size_t middle = (first + end) / 2;
        if (case_pairs.ranges[middle].low < range.low)
            first = middle + 1;
        else
            end = middle;
    }
    size_t i = first;
    for (; i < case_pairs.count && case_pairs.ranges[i].low <= range.high; i++) {
        if (is_wanted_pair(case_pairs.ranges[i], cases))
            charset_add(set, case_pairs.ranges[i].high, case_pairs.ranges[i].high);
    }
    return i - first;
}

size_t charset_add_cases(struct charset *set, enum charset_cases cases)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, list_case_pairs);
    size_t seen = 0;
    /* It takes two steps from K to the Kelvin sign. */
    for (int step = 0; step <= (cases == CHARSET_ALL_CASES); step++) {
        for (size_t i = set->count; i-- > 0;)
            seen += add_paired(set, set->ranges[i], cases);
        charset_sort(set);
    }
    return seen;
}

void charset_invert(struct charset *set)
{
    charset_sort(set);
    struct charset rest = {0};
    uint32_t low = 0;
    for (size_t i = 0; i < set->count; i++) {
        if (set->ranges[i].low > low)
            charset_add(&rest, low, set->ranges[i].low - 1);
        low = set->ranges[i].high + 1;
    }
    if (low <= CHARSET_LAST)
        charset_add(&rest, low, CHARSET_LAST);
    charset_free(set);
    *set = rest;
}

bool charset_contains(const struct charset *set, uint32_t point)
{
    for (size_t first = 0, end = set->count; first < end;) {
        size_t middle = (first + end) / 2;
        if (point < set->ranges[middle].low)
            end = middle;
        else if (point > set->ranges[middle].high)
            first = middle + 1;
        else
            return true;
    }
    return false;
}

void charset_free(struct charset *set)
{
    free(set->ranges);
    *set = (struct charset){0};
}
