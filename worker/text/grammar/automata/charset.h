/* Sets of code points, as ranges. A zeroed struct is empty. */
#pragma once

#include "common/base/str.h"

#define CHARSET_LAST 0x10FFFF

struct charset_range {
    uint32_t low;
    uint32_t high;
};

struct charset {
    struct charset_range *ranges;
    size_t count;
    size_t capacity;
};

/* These two leave the ranges unsorted. */
void charset_add(struct charset *set, uint32_t low, uint32_t high);
void charset_add_all(struct charset *set, const struct charset *other);
/* Adds a Unicode general category, such as "L" or "Nd". False if there is none of that name. */
bool charset_add_category(struct charset *set, struct str name);

enum charset_cases {
    CHARSET_ASCII_CASES,
    CHARSET_PLAIN_CASES, /* pairs of which each is the other's upper or lower case */
    CHARSET_ALL_CASES,   /* also such as the Kelvin sign for k */
};

/* Adds the other cases of its letters, and sorts. Returns how many pairs it looked at. */
size_t charset_add_cases(struct charset *set, enum charset_cases cases);
/* Sorts the ranges, and joins those that touch. */
void charset_sort(struct charset *set);
/* Also sorts. */
void charset_invert(struct charset *set);
/* The set must be sorted. */
bool charset_contains(const struct charset *set, uint32_t point);
void charset_free(struct charset *set);
