#include "worker/text/jinja/function.h"
#include "worker/text/jinja/loop.h"
#include "worker/text/jinja/unicode.h"

/* The characters from `first` up to `end`, found from the nearer end of the string. */
static struct jinja_value characters_between(struct jinja_run *run, struct jinja_value string,
                                             size_t first, size_t end)
{
    size_t bounds[] = {first, end};
    for (size_t i = 0; i < COUNT_OF(bounds) && string.characters != string.text.length; i++) {
        struct str rest = string.text;
        bool from_start = bounds[i] <= string.characters / 2;
        size_t distance = from_start ? bounds[i] : string.characters - bounds[i];
        jinja_spend(run, distance);
        for (; distance > 0; distance--)
            from_start ? jinja_pop_first(&rest) : jinja_pop_last(&rest);
        bounds[i] = from_start ? string.text.length - rest.length : rest.length;
    }
    return jinja_substring(run, string, str_skip(str_take(string.text, bounds[1]), bounds[0]));
}

static bool is_indexable(struct jinja_value value)
{
    return value.kind == JINJA_STRING || value.kind == JINJA_RANGE || jinja_is_list_or_tuple(value);
}

static struct jinja_value find_item(struct jinja_run *run, struct jinja_value object,
                                    struct jinja_value key)
{
    if (object.kind == JINJA_DICT && key.kind != JINJA_LIST && key.kind != JINJA_DICT)
        return jinja_dict_get(run, object.dict, key);
    if (!is_indexable(object) || !jinja_is_whole(key))
        return (struct jinja_value){0};
    int64_t length = (int64_t)jinja_length(run, object);
    int64_t index = key.integer < 0 ? key.integer + length : key.integer;
    if (index < 0 || index >= length)
        return (struct jinja_value){0};
    if (object.kind == JINJA_STRING)
        return characters_between(run, object, (size_t)index, (size_t)index + 1);
    return jinja_element(object, (size_t)index);
}

static struct jinja_value find_attribute(struct jinja_run *run, struct jinja_value object,
                                         struct jinja_value name)
{
    if (name.kind != JINJA_STRING)
        return (struct jinja_value){0};
    if (object.kind == JINJA_NAMESPACE)
        return jinja_dict_get(run, object.attributes, name);
    if (object.kind == JINJA_LOOP)
        return jinja_loop_attribute(run, object, name.text);
    return jinja_find_method(run, object, name.text);
}

static struct jinja_value or_undefined(struct jinja_value found, struct jinja_value key)
{
    if (found.kind != JINJA_ABSENT)
        return found;
    return jinja_undefined(key.kind == JINJA_STRING ? key.text : STR("the element"));
}

struct jinja_value jinja_attribute(struct jinja_run *run, struct jinja_value object,
                                   struct jinja_value name)
{
    if (object.kind == JINJA_UNDEFINED)
        jinja_fail_type(run, "look into", object);
    struct jinja_value found = find_attribute(run, object, name);
    return or_undefined(found.kind == JINJA_ABSENT ? find_item(run, object, name) : found, name);
}

struct jinja_value jinja_item(struct jinja_run *run, struct jinja_value object,
                              struct jinja_value key)
{
    if (object.kind == JINJA_UNDEFINED)
        jinja_fail_type(run, "look into", object);
    struct jinja_value found = find_item(run, object, key);
    return or_undefined(found.kind == JINJA_ABSENT ? find_attribute(run, object, key) : found, key);
}

static int64_t clamp_bound(int64_t bound, int64_t length, bool is_backwards)
{
    bound = bound < 0 ? bound + length : bound;
    return MAX_OF(MIN_OF(bound, length - is_backwards), -(int64_t)is_backwards);
}

struct jinja_value jinja_slice(struct jinja_run *run, struct jinja_value object,
                               struct jinja_value start, struct jinja_value stop,
                               struct jinja_value step)
{
    if (!is_indexable(object))
        jinja_fail_type(run, "slice", object);
    int64_t length = (int64_t)jinja_length(run, object);
    int64_t stride = jinja_integer_or(run, step, 1);
    if (stride == 0)
        jinja_fail(run, "the step of a slice cannot be zero");
    bool back = stride < 0;
    stride = MAX_OF(MIN_OF(stride, length + 1), -length - 1);
    int64_t first = clamp_bound(jinja_integer_or(run, start, back ? length : 0), length, back);
    int64_t end = clamp_bound(jinja_integer_or(run, stop, back ? INT64_MIN : length), length, back);

    if (stride == 1 && object.kind == JINJA_STRING)
        return characters_between(run, object, (size_t)first, (size_t)MAX_OF(first, end));
    if (stride == 1 && object.kind != JINJA_RANGE && first < end) {
        object.items += first;
        object.count = (size_t)(end - first);
        return object;
    }

    struct jinja_value all = jinja_to_list(run, object);
    struct jinja_list picked = {0};
    size_t text_start = run->text.length;
    for (int64_t i = first; back ? i > end : i < end; i += stride) {
        if (object.kind == JINJA_STRING)
            jinja_print(run, all.items[i]);
        else
            jinja_push(run, &picked, all.items[i]);
    }
    if (object.kind == JINJA_STRING)
        return jinja_take_string(run, text_start);
    return jinja_sequence(object.kind == JINJA_TUPLE ? JINJA_TUPLE : JINJA_LIST, picked);
}
