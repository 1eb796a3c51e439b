#include <stdlib.h>

#include "worker/text/jinja/function.h"
#include "worker/text/jinja/unicode.h"

enum {
    REJECTS = 1,
    BY_ATTRIBUTE = 2
};

/* The result of map, select and their kin, which do their work as it is asked for. */
struct pipeline {
    struct jinja_iterator iterator;
    struct jinja_iterator *source;
    struct jinja_value attribute; /* a path, or absent */
    struct jinja_value fallback;
    const struct jinja_function *function; /* the filter or test, or NULL */
    struct jinja_arguments arguments;
    bool rejects;
};

/* Follows a path such as "function.name" or "0.role". */
static struct jinja_value follow(struct jinja_run *run, struct jinja_value item,
                                 struct jinja_value path, struct jinja_value fallback)
{
    if (!jinja_is_given(path))
        return item;
    struct str rest = path.kind == JINJA_STRING ? path.text : STR("");
    jinja_spend_bytes(run, rest.length);
    do {
        struct jinja_value key = path;
        if (path.kind == JINJA_STRING) {
            struct str part = str_split(&rest, '.');
            char digits[10] = {0};
            memcpy(digits, part.data, MIN_OF(part.length, sizeof(digits) - 1));
            bool is_index = part.length > 0 && strspn(digits, "0123456789") == part.length;
            key = is_index ? jinja_integer(strtol(digits, NULL, 10)) : jinja_string(part);
        }
        item = jinja_item(run, item, key);
        if (item.kind == JINJA_UNDEFINED && jinja_is_given(fallback))
            item = fallback;
    } while (rest.length > 0);
    return item;
}

static struct jinja_value key_of(struct jinja_run *run, struct jinja_value item,
                                 struct jinja_value path, struct jinja_value case_sensitive)
{
    item = follow(run, item, path, JINJA_NONE_VALUE);
    if (item.kind == JINJA_STRING && !jinja_truth(case_sensitive))
        return jinja_change_case(run, item, JINJA_LOWER);
    return item;
}

static bool next_mapped(struct jinja_run *run, struct jinja_iterator *iterator,
                        struct jinja_value *item)
{
    struct pipeline *map = CONTAINER_OF(iterator, struct pipeline, iterator);
    if (!jinja_next(run, map->source, item))
        return false;
    *item = map->function ? jinja_call_function(run, map->function, *item, &map->arguments)
                          : follow(run, *item, map->attribute, map->fallback);
    return true;
}

static bool next_selected(struct jinja_run *run, struct jinja_iterator *iterator,
                          struct jinja_value *item)
{
    struct pipeline *select = CONTAINER_OF(iterator, struct pipeline, iterator);
    while (jinja_next(run, select->source, item)) {
        struct jinja_value verdict = follow(run, *item, select->attribute, JINJA_NONE_VALUE);
        if (select->function)
            verdict = jinja_call_function(run, select->function, verdict, &select->arguments);
        if (jinja_truth(verdict) != select->rejects)
            return true;
    }
    return false;
}

static struct jinja_value take_argument(struct jinja_run *run, const struct jinja_call *call,
                                        struct pipeline *pipeline)
{
    struct jinja_list *positional = &pipeline->arguments.positional;
    if (positional->count == 0)
        jinja_fail(run, "%s() needs a name as its argument", call->function->name);
    positional->count--;
    return *positional->items++;
}

static struct pipeline *new_pipeline(struct jinja_run *run, const struct jinja_call *call)
{
    struct pipeline *pipeline = jinja_alloc(run, 1, sizeof(*pipeline));
    pipeline->source =
        jinja_iterate(run, jinja_truth(call->self) ? call->self : jinja_string(STR("")));
    pipeline->arguments = *call->all;
    return pipeline;
}

static struct jinja_value filter_map(struct jinja_run *run, const struct jinja_call *call)
{
    struct pipeline *map = new_pipeline(run, call);
    map->iterator.next = next_mapped;
    map->attribute = jinja_dict_member(run, call->all->keywords, "attribute");
    map->fallback = jinja_dict_member(run, call->all->keywords, "default");
    if (call->all->positional.count > 0 || map->attribute.kind == JINJA_ABSENT)
        map->function = jinja_need_function(run, false, take_argument(run, call, map));
    return JINJA_VALUE(JINJA_ITERATOR, .iterator = &map->iterator);
}

static struct jinja_value filter_select(struct jinja_run *run, const struct jinja_call *call)
{
    struct pipeline *select = new_pipeline(run, call);
    select->iterator.next = next_selected;
    select->rejects = call->function->variant & REJECTS;
    if (call->function->variant & BY_ATTRIBUTE)
        select->attribute = take_argument(run, call, select);
    if (select->arguments.positional.count > 0)
        select->function = jinja_need_function(run, true, take_argument(run, call, select));
    return JINJA_VALUE(JINJA_ITERATOR, .iterator = &select->iterator);
}

static struct jinja_value filter_length(struct jinja_run *run, const struct jinja_call *call)
{
    return jinja_integer((int64_t)jinja_length(run, call->self));
}

static struct jinja_value filter_list(struct jinja_run *run, const struct jinja_call *call)
{
    return jinja_to_list(run, call->self);
}

static struct jinja_value filter_first(struct jinja_run *run, const struct jinja_call *call)
{
    struct jinja_value item;
    if (jinja_next(run, jinja_iterate(run, call->self), &item))
        return item;
    return jinja_undefined(STR("the first element"));
}

static struct jinja_value filter_last(struct jinja_run *run, const struct jinja_call *call)
{
    if (call->self.kind == JINJA_ITERATOR)
        jinja_fail_type(run, "take the last element of", call->self);
    bool is_string = call->self.kind == JINJA_STRING;
    return jinja_item(run, is_string ? call->self : jinja_to_list(run, call->self),
                      jinja_integer(-1));
}

static struct jinja_value filter_reverse(struct jinja_run *run, const struct jinja_call *call)
{
    bool is_string = call->self.kind == JINJA_STRING;
    struct jinja_value reversed =
        jinja_slice(run, is_string ? call->self : jinja_to_list(run, call->self), JINJA_NONE_VALUE,
                    JINJA_NONE_VALUE, jinja_integer(-1));
    return is_string || call->self.kind == JINJA_ITERATOR ? reversed
                                                          : jinja_to_iterator(run, reversed);
}

static struct jinja_value filter_join(struct jinja_run *run, const struct jinja_call *call)
{
    struct jinja_value separator = call->argument[0].kind == JINJA_ABSENT
                                       ? jinja_string(STR(""))
                                       : jinja_to_string(run, call->argument[0]);
    struct jinja_value items = jinja_to_list(run, call->self);
    size_t start = run->text.length;
    for (size_t i = 0; i < items.count; i++) {
        jinja_write_copies(run, separator, i > 0);
        jinja_print(run, follow(run, items.items[i], call->argument[1], JINJA_NONE_VALUE));
    }
    return jinja_take_string(run, start);
}

static struct jinja_value items_of(struct jinja_run *run, struct jinja_value value)
{
    if (value.kind != JINJA_DICT)
        jinja_fail_type(run, "take the items of", value);
    return jinja_dict_items(run, value.dict);
}

static struct jinja_value filter_items(struct jinja_run *run, const struct jinja_call *call)
{
    bool is_undefined = call->self.kind == JINJA_UNDEFINED;
    return jinja_to_iterator(run, is_undefined ? call->self : items_of(run, call->self));
}

static struct jinja_value filter_dictsort(struct jinja_run *run, const struct jinja_call *call)
{
    struct str by =
        jinja_is_given(call->argument[1]) ? jinja_need_text(run, call->argument[1]) : STR("key");
    if (!str_is(by, "key") && !str_is(by, "value"))
        jinja_fail(run, "dictsort() sorts by 'key' or by 'value'");
    struct jinja_value items = items_of(run, call->self);
    struct jinja_value half = jinja_integer(str_is(by, "value"));
    struct jinja_list keys = {0};
    for (size_t i = 0; i < items.count; i++)
        jinja_push(run, &keys, key_of(run, items.items[i], half, call->argument[0]));
    return jinja_sort(run, items, jinja_sequence(JINJA_LIST, keys), jinja_truth(call->argument[2]));
}

static struct jinja_value filter_sort(struct jinja_run *run, const struct jinja_call *call)
{
    struct jinja_value attribute = call->argument[2];
    struct jinja_list paths = {0};
    if (attribute.kind != JINJA_STRING)
        jinja_push(run, &paths, attribute);
    while (attribute.kind == JINJA_STRING && attribute.text.length > 0)
        jinja_push(run, &paths, jinja_string(str_split(&attribute.text, ',')));

    struct jinja_value items = jinja_to_list(run, call->self);
    struct jinja_list keys = {0};
    for (size_t i = 0; i < items.count; i++) {
        struct jinja_list key = {0};
        for (size_t path = 0; path < paths.count; path++)
            jinja_push(run, &key,
                       key_of(run, items.items[i], paths.items[path], call->argument[1]));
        jinja_push(run, &keys, jinja_sequence(JINJA_LIST, key));
    }
    return jinja_sort(run, items, jinja_sequence(JINJA_LIST, keys), jinja_truth(call->argument[0]));
}

static struct jinja_value filter_unique(struct jinja_run *run, const struct jinja_call *call)
{
    struct jinja_value items = jinja_to_list(run, call->self);
    struct jinja_dict *seen = jinja_dict_new(run);
    for (size_t i = 0; i < items.count; i++) {
        struct jinja_value key = key_of(run, items.items[i], call->argument[1], call->argument[0]);
        if (jinja_dict_get(run, seen, key).kind == JINJA_ABSENT)
            jinja_dict_set(run, seen, key, items.items[i]);
    }
    return jinja_to_iterator(run, jinja_sequence(JINJA_LIST, seen->values));
}

static struct jinja_value filter_extreme(struct jinja_run *run, const struct jinja_call *call)
{
    struct jinja_value items = jinja_to_list(run, call->self);
    struct jinja_value best = jinja_undefined(str_from(call->function->name));
    struct jinja_value best_key = {0};
    jinja_spend(run, items.count);
    for (size_t i = 0; i < items.count; i++) {
        struct jinja_value key = key_of(run, items.items[i], call->argument[1], call->argument[0]);
        if (i == 0 || jinja_compare(run, call->function->variant, key, best_key)) {
            best = items.items[i];
            best_key = key;
        }
    }
    return best;
}

static struct jinja_value filter_sum(struct jinja_run *run, const struct jinja_call *call)
{
    struct jinja_value sum =
        call->argument[1].kind == JINJA_ABSENT ? jinja_integer(0) : call->argument[1];
    struct jinja_iterator *iterator = jinja_iterate(run, call->self);
    for (struct jinja_value item; jinja_next(run, iterator, &item);)
        sum = jinja_calculate(run, JINJA_ADD, sum,
                              follow(run, item, call->argument[0], JINJA_NONE_VALUE));
    return sum;
}

static struct jinja_value filter_batch(struct jinja_run *run, const struct jinja_call *call)
{
    int64_t size = jinja_need_integer(run, call->argument[0]);
    if (size < 1)
        jinja_fail(run, "batch() needs a size of at least 1");
    struct jinja_value items = jinja_to_list(run, call->self);
    struct jinja_list batches = {0};
    for (size_t i = 0; i < items.count;) {
        struct jinja_list batch = {0};
        while (batch.count < (size_t)size && (i < items.count || jinja_is_given(call->argument[1])))
            jinja_push(run, &batch, i < items.count ? items.items[i++] : call->argument[1]);
        jinja_push(run, &batches, jinja_sequence(JINJA_LIST, batch));
    }
    return jinja_to_iterator(run, jinja_sequence(JINJA_LIST, batches));
}

const struct jinja_function jinja_sequence_filters[] = {
    {"batch", filter_batch, "linecount fill_with?", 0},
    {"count", filter_length, "", 0},
    {"dictsort", filter_dictsort, "case_sensitive? by? reverse?", 0},
    {"first", filter_first, "", 0},
    {"items", filter_items, "", 0},
    {"join", filter_join, "d? attribute?", 0},
    {"last", filter_last, "", 0},
    {"length", filter_length, "", 0},
    {"list", filter_list, "", 0},
    {"map", filter_map, JINJA_ANY_ARGUMENTS, 0},
    {"max", filter_extreme, "case_sensitive? attribute?", JINJA_GREATER},
    {"min", filter_extreme, "case_sensitive? attribute?", JINJA_LESS},
    {"reject", filter_select, JINJA_ANY_ARGUMENTS, REJECTS},
    {"rejectattr", filter_select, JINJA_ANY_ARGUMENTS, REJECTS | BY_ATTRIBUTE},
    {"reverse", filter_reverse, "", 0},
    {"select", filter_select, JINJA_ANY_ARGUMENTS, 0},
    {"selectattr", filter_select, JINJA_ANY_ARGUMENTS, BY_ATTRIBUTE},
    {"sort", filter_sort, "reverse? case_sensitive? attribute?", 0},
    {"sum", filter_sum, "attribute? start?", 0},
    {"unique", filter_unique, "case_sensitive? attribute?", 0},
    {0},
};
