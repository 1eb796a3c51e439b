#include "worker/text/jinja/loop.h"
#include "worker/text/jinja/unicode.h"

struct cursor {
    struct jinja_iterator iterator;
    struct jinja_value source;
    size_t index;
};

static bool next_element(struct jinja_run *run, struct jinja_iterator *iterator,
                         struct jinja_value *item)
{
    (void)run;
    struct cursor *cursor = CONTAINER_OF(iterator, struct cursor, iterator);
    if (cursor->index == cursor->source.count)
        return false;
    *item = jinja_element(cursor->source, cursor->index++);
    return true;
}

static bool next_character(struct jinja_run *run, struct jinja_iterator *iterator,
                           struct jinja_value *item)
{
    (void)run;
    struct cursor *cursor = CONTAINER_OF(iterator, struct cursor, iterator);
    if (cursor->source.text.length == 0)
        return false;
    struct str character = jinja_pop_text(&cursor->source.text);
    *item = jinja_with_trust(jinja_string(character), jinja_trust_of(cursor->source, character));
    return true;
}

bool jinja_is_iterable(struct jinja_value value)
{
    return jinja_has_elements(value) || value.kind == JINJA_STRING || value.kind == JINJA_DICT ||
           value.kind == JINJA_ITERATOR || value.kind == JINJA_UNDEFINED;
}

struct jinja_iterator *jinja_iterate(struct jinja_run *run, struct jinja_value value)
{
    if (!jinja_is_iterable(value))
        jinja_fail_type(run, "iterate over", value);
    if (value.kind == JINJA_ITERATOR)
        return value.iterator;
    struct cursor *cursor = jinja_alloc(run, 1, sizeof(*cursor));
    cursor->iterator.next = value.kind == JINJA_STRING ? next_character : next_element;
    if (value.kind == JINJA_DICT)
        cursor->source = jinja_sequence(JINJA_LIST, value.dict->keys);
    else if (value.kind != JINJA_UNDEFINED)
        cursor->source = value;
    return &cursor->iterator;
}

bool jinja_next(struct jinja_run *run, struct jinja_iterator *iterator, struct jinja_value *item)
{
    jinja_enter(run);
    bool found = iterator->next(run, iterator, item);
    jinja_leave(run);
    return found;
}

struct jinja_value jinja_to_iterator(struct jinja_run *run, struct jinja_value value)
{
    return JINJA_VALUE(JINJA_ITERATOR, .iterator = jinja_iterate(run, value));
}

struct jinja_value jinja_to_list(struct jinja_run *run, struct jinja_value value)
{
    if (jinja_is_list_or_tuple(value)) {
        value.kind = JINJA_LIST;
        return value;
    }
    struct jinja_list list = {0};
    struct jinja_iterator *iterator = jinja_iterate(run, value);
    for (struct jinja_value item; jinja_next(run, iterator, &item);)
        jinja_push(run, &list, item);
    return jinja_sequence(JINJA_LIST, list);
}

size_t jinja_length(struct jinja_run *run, struct jinja_value value)
{
    if (jinja_has_elements(value))
        return value.count;
    switch (value.kind) {
    case JINJA_UNDEFINED:
        return 0;
    case JINJA_STRING:
        return value.characters;
    case JINJA_DICT:
        return value.dict->keys.count;
    case JINJA_LOOP:
        return jinja_loop_length(run, value.loop);
    default:
        jinja_fail_type(run, "take the length of", value);
    }
}
