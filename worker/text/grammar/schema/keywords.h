/* The keywords of JSON Schema that assert something. All others are annotations. */
#pragma once

#include "common/base/json.h"

enum keyword {
    KEYWORD_REF,
    KEYWORD_ALL_OF,
    KEYWORD_ANY_OF,
    KEYWORD_ONE_OF,
    KEYWORD_NULLABLE,
    KEYWORD_NOT,
    KEYWORD_IF,
    KEYWORD_THEN,
    KEYWORD_ELSE,
    KEYWORD_DEPENDENCIES,
    KEYWORD_DEPENDENT_REQUIRED,
    KEYWORD_DEPENDENT_SCHEMAS,

    KEYWORD_TYPE, /* from here on, they are about the value itself */
    KEYWORD_ENUM,
    KEYWORD_CONST,
    KEYWORD_MIN_LENGTH,
    KEYWORD_MAX_LENGTH,
    KEYWORD_PATTERN,
    KEYWORD_FORMAT,
    KEYWORD_MINIMUM,
    KEYWORD_MAXIMUM,
    KEYWORD_EXCLUSIVE_MINIMUM,
    KEYWORD_EXCLUSIVE_MAXIMUM,
    KEYWORD_MULTIPLE_OF,

    KEYWORD_ITEMS, /* from here on, about arrays and objects */
    KEYWORD_PREFIX_ITEMS,
    KEYWORD_ADDITIONAL_ITEMS,
    KEYWORD_MIN_ITEMS,
    KEYWORD_MAX_ITEMS,
    KEYWORD_UNIQUE_ITEMS,
    KEYWORD_CONTAINS,
    KEYWORD_PROPERTIES,
    KEYWORD_REQUIRED,
    KEYWORD_ADDITIONAL_PROPERTIES,
    KEYWORD_PATTERN_PROPERTIES,
    KEYWORD_PROPERTY_NAMES,
    KEYWORD_MIN_PROPERTIES,
    KEYWORD_MAX_PROPERTIES,
    KEYWORD_COUNT,
};

enum {
    TYPE_NULL = 1,
    TYPE_BOOLEAN = 2,
    TYPE_INTEGER = 4,
    TYPE_FRACTION = 8, /* a number that is not an integer */
    TYPE_NUMBER = TYPE_INTEGER | TYPE_FRACTION,
    TYPE_STRING = 16,
    TYPE_ARRAY = 32,
    TYPE_OBJECT = 64,
    TYPE_ANY = 127,
};

enum draft {
    DRAFT_3, /* read as the next, but for the keywords that it alone has */
    DRAFT_4,
    DRAFT_6,
    DRAFT_7,
    DRAFT_2019,
    DRAFT_2020,
    DRAFT_UNSTATED, /* read as the latest */
};

/* What the schema's own `$schema` names. */
enum draft keyword_draft(const json_object *schema);
/*
 * Whether the draft gives the keyword any force in this schema. An answer keeps to a keyword even
 * where it has none, but breaking such a keyword does not make a value invalid.
 */
bool keyword_binds(const json_object *schema, enum keyword keyword, enum draft draft);

const char *keyword_name(enum keyword keyword);
/* KEYWORD_COUNT for any other name. */
enum keyword keyword_named(const char *name);
/* What is wrong with this member of a schema, such as "is not supported"; NULL if nothing is. */
const char *keyword_problem(const char *name, const json_object *value, enum draft draft);
/* Borrowed; NULL if it is absent, or of the wrong type. */
json_object *keyword_get(const json_object *schema, enum keyword keyword);
bool keyword_is_schema(const json_object *value);
bool keyword_is_true(const json_object *value);
bool keyword_is_false(const json_object *value);

/* What `type` admits. */
unsigned keyword_types(const json_object *schema);
unsigned keyword_type_of(const json_object *value);
/* False unless `value` is a finite number. An integer beyond 64 bits is rounded. */
bool keyword_number(const json_object *value, long double *number);
/* The exact order of two finite numbers: -1, 0 or 1. */
int keyword_compare(const json_object *a, const json_object *b);
/* As JSON Schema has it, for which 1 is 1.0. Takes its cost from `*work`. */
bool keyword_equal(const json_object *a, const json_object *b, int64_t *work);

/* Whether the schema has `const` or `enum`; the values that they list; and whether one is `value`.
 */
bool keyword_has_list(const json_object *schema);
size_t keyword_listed_count(const json_object *schema);
json_object *keyword_listed(const json_object *schema, size_t index);
bool keyword_lists(const json_object *schema, const json_object *value, int64_t *work);
/* Whether it has a list, and the draft holds values to that list. */
bool keyword_list_binds(const json_object *schema, enum draft draft);
