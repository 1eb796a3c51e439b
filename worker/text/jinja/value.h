/*
 * Values, with Python's behaviour. They are passed by copy and share what they point to, which
 * never changes, except in namespaces, loops and iterators. So a slice of a string or list is a
 * view, and costs nothing. Strings are valid UTF-8, and indexed by code point.
 */
#pragma once

#include "worker/text/jinja/run.h"

enum jinja_kind {
    JINJA_ABSENT, /* an argument that was not given; templates never see it */
    JINJA_UNDEFINED,
    JINJA_NONE,
    JINJA_BOOLEAN,
    JINJA_INTEGER,
    JINJA_FLOAT,
    JINJA_STRING,
    JINJA_LIST,
    JINJA_TUPLE,
    JINJA_RANGE,
    JINJA_VIEW, /* the keys, values or items of a dict */
    JINJA_DICT,
    JINJA_NAMESPACE,
    JINJA_ITERATOR,
    JINJA_LOOP,
    JINJA_FUNCTION,
    JINJA_MACRO,
};

struct jinja_range {
    int64_t start;
    int64_t stop;
    int64_t step;
};

struct jinja_value {
    enum jinja_kind kind : 8;
    bool is_markup;      /* a string that went through `safe` or `escape` */
    uint8_t trust;       /* of all the bytes of a string, unless its room has that of each */
    uint32_t characters; /* of a string */
    union {
        int64_t integer; /* of a boolean too */
        struct {
            double number;
            /* If not empty, this is an integer from JSON that int64_t cannot hold. */
            struct str digits;
        };
        struct {
            struct str text; /* of an undefined value: its name */
            union {
                struct jinja_room *text_room;
                const char *reason; /* what follows that name in a message */
            };
        };
        struct {
            const struct jinja_value *items;
            size_t count;
            union {
                struct jinja_room *item_room;
                const struct jinja_range *range; /* in place of `items` */
                const char *view_name;
            };
        };
        const struct jinja_dict *dict;
        struct jinja_dict *attributes; /* of a namespace */
        struct jinja_iterator *iterator;
        struct jinja_loop *loop;
        struct {
            const struct jinja_function *function;
            const struct jinja_value *self; /* of a method */
        };
        struct {
            const struct jinja_node *macro;
            struct jinja_scope *closure;
        };
    };
};

/* A list being built. A zeroed struct is empty. */
struct jinja_list {
    struct jinja_value *items;
    size_t count;
    size_t capacity;
};

/* Keeps the order of insertion. */
struct jinja_dict {
    struct jinja_list keys;
    struct jinja_list values;
    uint32_t *slots; /* a hash table of indexes plus one; small dicts have none */
    size_t slot_count;
    size_t position; /* in the arena */
};

/* The head of a larger struct. It can be walked once, like a Python generator. */
struct jinja_iterator {
    bool (*next)(struct jinja_run *run, struct jinja_iterator *iterator, struct jinja_value *item);
};

#define JINJA_VALUE(value_kind, ...) ((struct jinja_value){.kind = (value_kind), __VA_ARGS__})
#define JINJA_NONE_VALUE JINJA_VALUE(JINJA_NONE, .integer = 0)

static inline struct jinja_value jinja_boolean(bool truth)
{
    return JINJA_VALUE(JINJA_BOOLEAN, .integer = truth);
}

static inline struct jinja_value jinja_integer(int64_t integer)
{
    return JINJA_VALUE(JINJA_INTEGER, .integer = integer);
}

static inline struct jinja_value jinja_float(double number)
{
    return JINJA_VALUE(JINJA_FLOAT, .number = number);
}

static inline struct jinja_value jinja_undefined(struct str name)
{
    return JINJA_VALUE(JINJA_UNDEFINED, .text = name, .reason = "is undefined");
}

static inline bool jinja_is_whole(struct jinja_value value)
{
    return value.kind == JINJA_INTEGER || value.kind == JINJA_BOOLEAN;
}

static inline bool jinja_is_number(struct jinja_value value)
{
    return jinja_is_whole(value) || value.kind == JINJA_FLOAT;
}

/* It prints and compares as an integer, but nothing can be calculated with it. */
static inline bool jinja_is_wide(struct jinja_value value)
{
    return value.kind == JINJA_FLOAT && value.digits.length > 0;
}

static inline bool jinja_is_list_or_tuple(struct jinja_value value)
{
    return value.kind == JINJA_LIST || value.kind == JINJA_TUPLE;
}

/* Whether it has `count` elements for jinja_element(). */
static inline bool jinja_has_elements(struct jinja_value value)
{
    return value.kind >= JINJA_LIST && value.kind <= JINJA_VIEW;
}

/* Whether an optional argument is there and is not None. */
static inline bool jinja_is_given(struct jinja_value value)
{
    return value.kind != JINJA_ABSENT && value.kind != JINJA_NONE;
}

/* value.c */

const char *jinja_type_name(struct jinja_value value);
/* Fails with "cannot <action> a value of type ...", or for an undefined one with its name. */
_Noreturn void jinja_fail_type(struct jinja_run *run, const char *action, struct jinja_value value);
bool jinja_truth(struct jinja_value value);
/* These fail on a value of another type. */
struct str jinja_need_text(struct jinja_run *run, struct jinja_value value);
int64_t jinja_need_integer(struct jinja_run *run, struct jinja_value value);
double jinja_need_number(struct jinja_run *run, struct jinja_value value);
int64_t jinja_integer_or(struct jinja_run *run, struct jinja_value argument, int64_t if_absent);

/* Borrows `text`, which must outlive the run. It has TRUST_CLIENT. */
struct jinja_value jinja_string(struct str text);
struct jinja_value jinja_with_trust(struct jinja_value string, enum text_trust trust);
/* `part` lies within the string. */
struct jinja_value jinja_substring(struct jinja_run *run, struct jinja_value string,
                                   struct str part);

void jinja_push(struct jinja_run *run, struct jinja_list *list, struct jinja_value item);
struct jinja_value jinja_sequence(enum jinja_kind kind, struct jinja_list list);
struct jinja_value jinja_pair(struct jinja_run *run, struct jinja_value first,
                              struct jinja_value second);
struct jinja_value jinja_element(struct jinja_value sequence, size_t index);

/* room.c */

/* Joins two strings, lists or tuples. Growing one at either end takes amortised linear time. */
struct jinja_value jinja_concatenate(struct jinja_run *run, struct jinja_value left,
                                     struct jinja_value right);
/* A copy of `text`, whose bytes each have their own trust. */
struct jinja_value jinja_traced_string(struct jinja_run *run, struct str text, const char *trust);
/* jinja_take_text() as a value, which keeps the trust of each byte. */
struct jinja_value jinja_take_string(struct jinja_run *run, size_t start);
/* The lowest trust in `part`, which lies within the string. */
enum text_trust jinja_trust_of(struct jinja_value string, struct str part);
/* Writes `part`, which lies within the string, and keeps the trust of each byte. */
void jinja_write_part(struct jinja_run *run, struct jinja_value string, struct str part);
/* The same for the whole string, this many times. */
void jinja_write_copies(struct jinja_run *run, struct jinja_value string, int64_t times);

/* dict.c */

struct jinja_dict *jinja_dict_new(struct jinja_run *run);
void jinja_dict_set(struct jinja_run *run, struct jinja_dict *dict, struct jinja_value key,
                    struct jinja_value value);
void jinja_dict_update(struct jinja_run *run, struct jinja_dict *dict,
                       const struct jinja_dict *other);
/* These give an absent value if the key is not there, or `dict` is NULL. */
struct jinja_value jinja_dict_get(struct jinja_run *run, const struct jinja_dict *dict,
                                  struct jinja_value key);
struct jinja_value jinja_dict_member(struct jinja_run *run, const struct jinja_dict *dict,
                                     const char *key);
/* A list of (key, value). */
struct jinja_value jinja_dict_items(struct jinja_run *run, const struct jinja_dict *dict);

/* iterate.c */

bool jinja_is_iterable(struct jinja_value value);
struct jinja_iterator *jinja_iterate(struct jinja_run *run, struct jinja_value value);
bool jinja_next(struct jinja_run *run, struct jinja_iterator *iterator, struct jinja_value *item);
/* An iterator, as a value, over anything iterable. */
struct jinja_value jinja_to_iterator(struct jinja_run *run, struct jinja_value value);
struct jinja_value jinja_to_list(struct jinja_run *run, struct jinja_value value);
size_t jinja_length(struct jinja_run *run, struct jinja_value value);

/* compare.c */

enum jinja_comparison {
    JINJA_EQUAL,
    JINJA_NOT_EQUAL,
    JINJA_LESS,
    JINJA_LESS_OR_EQUAL,
    JINJA_GREATER,
    JINJA_GREATER_OR_EQUAL,
    JINJA_IN,
    JINJA_NOT_IN,
};

bool jinja_equal(struct jinja_run *run, struct jinja_value left, struct jinja_value right);
bool jinja_compare(struct jinja_run *run, enum jinja_comparison comparison, struct jinja_value left,
                   struct jinja_value right);
/* A list of the items, in the stable order of their keys. Both arguments are lists. */
struct jinja_value jinja_sort(struct jinja_run *run, struct jinja_value items,
                              struct jinja_value keys, bool reverse);

/* arithmetic.c */

enum jinja_operator {
    JINJA_ADD,
    JINJA_SUBTRACT,
    JINJA_MULTIPLY,
    JINJA_DIVIDE,
    JINJA_FLOOR_DIVIDE,
    JINJA_MODULO,
    JINJA_POWER,
    JINJA_JOIN, /* ~ */
};

struct jinja_value jinja_calculate(struct jinja_run *run, enum jinja_operator operation,
                                   struct jinja_value left, struct jinja_value right);

/* access.c */

/* `object.name` tries methods first, and `object[key]` items first. Either may be undefined. */
struct jinja_value jinja_attribute(struct jinja_run *run, struct jinja_value object,
                                   struct jinja_value name);
struct jinja_value jinja_item(struct jinja_run *run, struct jinja_value object,
                              struct jinja_value key);
/* A bound that is absent or None has its default. */
struct jinja_value jinja_slice(struct jinja_run *run, struct jinja_value object,
                               struct jinja_value start, struct jinja_value stop,
                               struct jinja_value step);

/* print.c */

/* These write Python's str() and repr(). */
void jinja_print(struct jinja_run *run, struct jinja_value value);
void jinja_print_repr(struct jinja_run *run, struct jinja_value value);
struct jinja_value jinja_to_string(struct jinja_run *run, struct jinja_value value);
/* As markup, with HTML's special characters escaped unless it is markup already. */
struct jinja_value jinja_escape(struct jinja_run *run, struct jinja_value value);

/* json.c */

/* Borrows the JSON's strings and keys, which get `trust` unless they carry their own. NULL is None.
 */
struct jinja_value jinja_from_json(struct jinja_run *run, json_object *json, enum text_trust trust);
