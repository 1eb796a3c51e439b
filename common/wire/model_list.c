#include "common/wire/model_list.h"

#include "common/base/clock.h"
#include "common/base/json.h"
#include "common/http/reply.h"

static void set_text(json_object *object, const char *key, const char *text)
{
    json_object_object_add(object, key, json_object_new_string(text));
}

static void copy_member(json_object *to, const char *key, const json_object *from, const char *name)
{
    json_object_object_add(to, key, json_object_get(json_member(from, name)));
}

static void extend_card(json_object *card)
{
    /* Another engine's card may have any time, or none. Anthropic gives the epoch for none. */
    int64_t created_s;
    if (!json_to_integer(json_member(card, "created"), &created_s) || created_s < 0 ||
        created_s > UINT32_MAX)
        created_s = 0;
    char time[CLOCK_TEXT_SIZE];
    set_text(card, "type", "model");
    set_text(card, "lifecycle", "active");
    set_text(card, "created_at", clock_format(created_s * 1000, time));
    copy_member(card, "display_name", card, "id");
    copy_member(card, "max_input_tokens", card, "max_model_len");
}

static void extend_list(json_object *list)
{
    const json_object *cards = json_member(list, "data");
    size_t count = json_count(cards);
    for (size_t i = 0; i < count; i++)
        extend_card(json_object_array_get_idx(cards, i));
    json_object_object_add(list, "has_more", json_object_new_boolean(false));
    copy_member(list, "first_id", count > 0 ? json_object_array_get_idx(cards, 0) : NULL, "id");
    copy_member(list, "last_id", count > 0 ? json_object_array_get_idx(cards, count - 1) : NULL,
                "id");
}

void model_list_reply(struct http_exchange *exchange, struct str json)
{
    json_object *object = http_header(exchange, "anthropic-version").data
                              ? json_parse(json, &(struct error){0})
                              : NULL;
    if (object) {
        if (json_member(object, "id"))
            extend_card(object);
        else
            extend_list(object);
        json = str_from(json_object_to_json_string_ext(object, JSON_C_TO_STRING_NOSLASHESCAPE));
    }
    http_reply_json(exchange, 200, json);
    json_object_put(object);
}
