#include "router/fleet/roster.h"

#include <stdlib.h>
#include <xxhash.h>

#include "common/base/clock.h"
#include "common/base/memory.h"
#include "router/fleet/health.h"
#include "router/request/body.h"

#define MAX_MODELS 1024

static bool has_model(const struct router_roster *roster, uint64_t model_hash)
{
    for (size_t i = 0; i < roster->count; i++)
        if (roster->models[i].hash == model_hash)
            return true;
    return false;
}

static uint64_t fold(uint64_t hash, json_object *value)
{
    struct str text = str_from(json_object_get_string(value));
    return XXH3_64bits_withSeed(text.data, text.length, hash);
}

/* vLLM gives a path as `root`, and llama.cpp gives sizes in `meta`. */
static struct router_model_facts read_facts(const json_object *card)
{
    static const char *const sizes[] = {"n_params", "size", "n_vocab", "n_embd"};
    json_object *root = json_member(card, "root");
    const json_object *meta = json_member(card, "meta");
    uint64_t source = fold(0, root || meta ? root : json_member(card, "id"));
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        source = fold(source, json_member(meta, sizes[i]));
    int64_t context = 0;
    bool has_context = json_to_integer(json_member(card, "max_model_len"), &context) &&
                       context > 0 && context <= UINT32_MAX;
    return (struct router_model_facts){source | 1, has_context ? (uint32_t)context : 0};
}

struct router_model_facts router_roster_facts(const struct router_roster *roster, uint64_t model)
{
    for (size_t i = 0; i < roster->count; i++)
        if (roster->models[i].hash == model)
            return roster->models[i].facts;
    return roster->count > 0 ? roster->models[0].facts : (struct router_model_facts){0};
}

struct router_roster router_roster_read(const json_object *cards)
{
    size_t count = MIN_OF(json_count(cards), MAX_MODELS);
    struct router_roster roster = {true, memory_alloc(count, sizeof(*roster.models)), 0, 0};
    for (size_t i = 0; i < count; i++) {
        json_object *card = json_object_array_get_idx(cards, i);
        struct str name = json_to_str(json_member(card, "id"));
        uint64_t hash = router_model_hash(name);
        if (hash == 0 || has_model(&roster, hash))
            continue;
        struct buffer text = {0};
        router_health_write(&text, card);
        roster.models[roster.count++] = (struct router_model){
            hash, memory_copy(name.data, name.length), text.data, read_facts(card)};
        roster.signature += hash;
    }
    return roster;
}

static json_object *make_card(const json_object *status, json_object *name)
{
    json_object *card = json_object_new_object();
    json_object_object_add(card, "id", json_object_get(name));
    json_object_object_add(card, "object", json_object_new_string("model"));
    json_object_object_add(card, "created", json_object_new_int64(clock_wall_ms() / 1000));
    json_object_object_add(card, "owned_by", json_object_new_string("lockstep"));
    json_object_object_add(card, "max_model_len",
                           json_object_get(json_member(status, "max_model_len")));
    return card;
}

struct router_roster router_roster_from_status(const json_object *status)
{
    const json_object *names = json_member(status, "models");
    json_object *cards = json_object_new_array();
    json_object_array_add(cards, make_card(status, json_member(status, "model")));
    for (size_t i = 0; i < MIN_OF(json_count(names), MAX_MODELS); i++)
        json_object_array_add(cards, make_card(status, json_object_array_get_idx(names, i)));
    struct router_roster roster = router_roster_read(cards);
    json_object_put(cards);
    return roster;
}

struct router_roster router_roster_copy(const struct router_roster *roster)
{
    struct router_roster copy = *roster;
    copy.models = memory_alloc(roster->count, sizeof(*copy.models));
    for (size_t i = 0; i < roster->count; i++) {
        const struct router_model *model = &roster->models[i];
        copy.models[i] = (struct router_model){model->hash, memory_format("%s", model->name),
                                               memory_format("%s", model->card), model->facts};
    }
    return copy;
}

void router_roster_free(struct router_roster *roster)
{
    for (size_t i = 0; i < roster->count; i++) {
        free(roster->models[i].name);
        free(roster->models[i].card);
    }
    free(roster->models);
    *roster = (struct router_roster){0};
}
