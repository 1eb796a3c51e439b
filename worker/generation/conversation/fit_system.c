#include "worker/generation/conversation/fit_system.h"

#include "worker/generation/fields.h"

bool fit_system_is_one(const json_object *message)
{
    struct str role = json_to_str(json_member(message, "role"));
    return str_is(role, "system") || str_is(role, "developer");
}

bool fit_system_would_be_lost(const struct chat_style *style, const json_object *messages)
{
    bool is_later = false;
    for (size_t i = 0; i < json_count(messages); i++) {
        if (!fit_system_is_one(json_object_array_get_idx(messages, i)))
            is_later = true;
        else if (is_later ? style->drops_later_system : i > 0 && style->drops_second_system)
            return true;
    }
    return false;
}

json_object *fit_system_merge(const struct chat_template_input *input)
{
    json_object *merged = json_object_new_array();
    json_object *system = json_object_new_object();
    json_object_array_add(merged, system);
    struct traced_text text = {0};
    bool has_moved = false;
    size_t count = json_count(input->messages);
    for (size_t i = 0; i < count; i++) {
        json_object *message = json_object_array_get_idx(input->messages, i);
        if (!fit_system_is_one(message) || (input->continue_final_message && i + 1 == count)) {
            json_object_array_add(merged, json_object_get(message));
            continue;
        }
        has_moved |= i > 0;
        traced_text_append(&text, text.text.length > 0 ? STR("\n\n") : STR(""), TRUST_SERVER);
        traced_text_append_json(&text, json_member(message, "content"), TRUST_CLIENT);
    }
    fields_set_string(system, "role", STR("system"));
    json_object_object_add(system, "content", traced_text_to_json(&text));
    traced_text_free(&text);
    if (has_moved)
        return merged;
    json_object_put(merged);
    return NULL;
}
