#include "worker/text/jinja/value.h"

#include "common/base/utf8.h"

const char *jinja_type_name(struct jinja_value value)
{
    static const char *const names[] = {
        [JINJA_ABSENT] = "NoneType",     [JINJA_UNDEFINED] = "Undefined",
        [JINJA_NONE] = "NoneType",       [JINJA_BOOLEAN] = "bool",
        [JINJA_INTEGER] = "int",         [JINJA_FLOAT] = "float",
        [JINJA_STRING] = "str",          [JINJA_LIST] = "list",
        [JINJA_TUPLE] = "tuple",         [JINJA_RANGE] = "range",
        [JINJA_VIEW] = "dict view",      [JINJA_DICT] = "dict",
        [JINJA_NAMESPACE] = "Namespace", [JINJA_ITERATOR] = "generator",
        [JINJA_LOOP] = "LoopContext",    [JINJA_FUNCTION] = "function",
        [JINJA_MACRO] = "Macro",
    };
    return names[jinja_is_wide(value) ? JINJA_INTEGER : value.kind];
}

void jinja_fail_type(struct jinja_run *run, const char *action, struct jinja_value value)
{
    if (value.kind == JINJA_UNDEFINED)
        jinja_fail(run, "'%.*s' %s", STR_ARG(str_take(value.text, 100)), value.reason);
    jinja_fail(run, "cannot %s a value of type %s", action, jinja_type_name(value));
}

bool jinja_truth(struct jinja_value value)
{
    if (jinja_is_whole(value))
        return value.integer != 0;
    if (jinja_has_elements(value))
        return value.count > 0;
    switch (value.kind) {
    case JINJA_ABSENT:
    case JINJA_UNDEFINED:
    case JINJA_NONE:
        return false;
    case JINJA_FLOAT:
        return value.number != 0;
    case JINJA_STRING:
        return value.text.length > 0;
    case JINJA_DICT:
        return value.dict->keys.count > 0;
    default:
        return true;
    }
}

struct str jinja_need_text(struct jinja_run *run, struct jinja_value value)
{
    if (value.kind != JINJA_STRING)
        jinja_fail_type(run, "use as a string", value);
    return value.text;
}

static void refuse_wide(struct jinja_run *run, struct jinja_value value)
{
    if (jinja_is_wide(value))
        jinja_fail(run, "cannot calculate with %.*s%s: integers beyond 64 bits can only be shown",
                   STR_ARG(str_take(value.digits, 40)), value.digits.length > 40 ? "..." : "");
}

int64_t jinja_need_integer(struct jinja_run *run, struct jinja_value value)
{
    refuse_wide(run, value);
    if (!jinja_is_whole(value))
        jinja_fail_type(run, "use as an integer", value);
    return value.integer;
}

double jinja_need_number(struct jinja_run *run, struct jinja_value value)
{
    refuse_wide(run, value);
    if (!jinja_is_number(value))
        jinja_fail_type(run, "use as a number", value);
    return value.kind == JINJA_FLOAT ? value.number : (double)value.integer;
}

int64_t jinja_integer_or(struct jinja_run *run, struct jinja_value argument, int64_t if_absent)
{
    return jinja_is_given(argument) ? jinja_need_integer(run, argument) : if_absent;
}

struct jinja_value jinja_string(struct str text)
{
    return JINJA_VALUE(JINJA_STRING, .characters = (uint32_t)utf8_count(text), .text = text);
}

struct jinja_value jinja_with_trust(struct jinja_value string, enum text_trust trust)
{
    string.trust = (uint8_t)trust;
    string.text_room = NULL;
    return string;
}

struct jinja_value jinja_substring(struct jinja_run *run, struct jinja_value string,
                                   struct str part)
{
    struct str whole = string.text;
    size_t offset = (size_t)(part.data - whole.data);
    size_t dropped = whole.length - part.length;
    string.text = part;
    if (string.characters == whole.length) {
        string.characters = (uint32_t)part.length;
        return string;
    }
    jinja_spend_bytes(run, MIN_OF(part.length, dropped));
    if (part.length < dropped)
        string.characters = (uint32_t)utf8_count(part);
    else
        string.characters -= (uint32_t)(utf8_count(str_take(whole, offset)) +
                                        utf8_count(str_skip(whole, offset + part.length)));
    return string;
}

void jinja_push(struct jinja_run *run, struct jinja_list *list, struct jinja_value item)
{
    if (list->count == list->capacity) {
        size_t capacity = MAX_OF(2, 2 * list->capacity);
        struct jinja_value *items = jinja_alloc(run, capacity, sizeof(*items));
        for (size_t i = 0; i < list->count; i++)
            items[i] = list->items[i];
        list->items = items;
        list->capacity = capacity;
    }
    list->items[list->count++] = item;
}

struct jinja_value jinja_sequence(enum jinja_kind kind, struct jinja_list list)
{
    return JINJA_VALUE(kind, .items = list.items, .count = list.count);
}

struct jinja_value jinja_pair(struct jinja_run *run, struct jinja_value first,
                              struct jinja_value second)
{
    struct jinja_list pair = {0};
    jinja_push(run, &pair, first);
    jinja_push(run, &pair, second);
    return jinja_sequence(JINJA_TUPLE, pair);
}

struct jinja_value jinja_element(struct jinja_value sequence, size_t index)
{
    if (sequence.kind != JINJA_RANGE)
        return sequence.items[index];
    const struct jinja_range *range = sequence.range;
    return jinja_integer((int64_t)((uint64_t)range->start + index * (uint64_t)range->step));
}
