#include <xxhash.h>

#include "worker/text/jinja/value.h"

/* Up to this many keys, comparing them all beats hashing. */
#define SMALL_DICT_KEYS 8

static void check_key(struct jinja_run *run, struct jinja_value key)
{
    if (key.kind == JINJA_LIST || key.kind == JINJA_DICT)
        jinja_fail_type(run, "use as a dict key", key);
}

/* Equal values, such as 1, 1.0 and true, have equal hashes. */
static uint64_t hash_key(struct jinja_run *run, struct jinja_value key)
{
    if (key.kind == JINJA_STRING) {
        jinja_spend_bytes(run, key.text.length);
        return XXH3_64bits(key.text.data, key.text.length);
    }
    if (jinja_is_number(key)) {
        double number = key.kind == JINJA_FLOAT ? key.number : (double)key.integer;
        number = jinja_truth(key) ? number : 0;
        return XXH3_64bits(&number, sizeof(number));
    }
    uint64_t hash = key.kind;
    jinja_enter(run);
    for (size_t i = 0; key.kind == JINJA_TUPLE && i < key.count; i++)
        hash = hash * 31 + hash_key(run, key.items[i]);
    jinja_leave(run);
    return hash;
}

/* The slot that holds the key, or the empty one where it belongs. Collisions cost steps. */
static uint32_t *find_slot(struct jinja_run *run, const struct jinja_dict *dict,
                           struct jinja_value key)
{
    for (uint64_t probe = hash_key(run, key);; probe++) {
        uint32_t *slot = &dict->slots[probe & (dict->slot_count - 1)];
        if (*slot == 0 || jinja_equal(run, dict->keys.items[*slot - 1], key))
            return slot;
    }
}

static struct jinja_value *find_value(struct jinja_run *run, const struct jinja_dict *dict,
                                      struct jinja_value key)
{
    check_key(run, key);
    if (dict->slots) {
        uint32_t slot = *find_slot(run, dict, key);
        return slot ? &dict->values.items[slot - 1] : NULL;
    }
    for (size_t i = 0; i < dict->keys.count; i++) {
        if (jinja_equal(run, dict->keys.items[i], key))
            return &dict->values.items[i];
    }
    return NULL;
}

static void index_last_key(struct jinja_run *run, struct jinja_dict *dict)
{
    size_t first = dict->keys.count - 1;
    if (dict->slot_count < 2 * dict->keys.capacity) {
        dict->slot_count = 2 * dict->keys.capacity;
        dict->slots = jinja_alloc(run, dict->slot_count, sizeof(*dict->slots));
        first = 0;
    }
    for (size_t i = first; i < dict->keys.count; i++)
        *find_slot(run, dict, dict->keys.items[i]) = (uint32_t)i + 1;
}

struct jinja_dict *jinja_dict_new(struct jinja_run *run)
{
    size_t position = run->position;
    struct jinja_dict *dict = jinja_alloc(run, 1, sizeof(*dict));
    dict->position = position;
    return dict;
}

void jinja_dict_set(struct jinja_run *run, struct jinja_dict *dict, struct jinja_value key,
                    struct jinja_value value)
{
    struct jinja_value *present = find_value(run, dict, key);
    if (!present || !(jinja_is_number(value) || value.kind == JINJA_NONE))
        jinja_note_change(run, dict->position);
    if (present) {
        *present = value;
        return;
    }
    jinja_push(run, &dict->keys, key);
    jinja_push(run, &dict->values, value);
    if (dict->keys.count > SMALL_DICT_KEYS)
        index_last_key(run, dict);
}

void jinja_dict_update(struct jinja_run *run, struct jinja_dict *dict,
                       const struct jinja_dict *other)
{
    for (size_t i = 0; other && i < other->keys.count; i++)
        jinja_dict_set(run, dict, other->keys.items[i], other->values.items[i]);
}

struct jinja_value jinja_dict_get(struct jinja_run *run, const struct jinja_dict *dict,
                                  struct jinja_value key)
{
    const struct jinja_value *value = dict ? find_value(run, dict, key) : NULL;
    return value ? *value : (struct jinja_value){0};
}

struct jinja_value jinja_dict_member(struct jinja_run *run, const struct jinja_dict *dict,
                                     const char *key)
{
    return jinja_dict_get(run, dict, jinja_string(str_from(key)));
}

struct jinja_value jinja_dict_items(struct jinja_run *run, const struct jinja_dict *dict)
{
    struct jinja_list items = {0};
    for (size_t i = 0; i < dict->keys.count; i++)
        jinja_push(run, &items, jinja_pair(run, dict->keys.items[i], dict->values.items[i]));
    return jinja_sequence(JINJA_LIST, items);
}
