#include "worker/generation/conversation/fit_tools.h"

/* Takes over `value`. Returns whether the member was missing. */
static bool supply(json_object *object, const char *key, json_object *value)
{
    bool is_missing = !json_member(object, key);
    if (is_missing)
        json_object_object_add(object, key, value);
    else
        json_object_put(value);
    return is_missing;
}

static bool complete_schema(json_object *schema)
{
    if (!json_object_is_type(schema, json_type_object))
        return false;
    bool changed = complete_schema(json_member(schema, "items"));
    json_object *properties = json_member(schema, "properties");
    if (!json_object_is_type(properties, json_type_object))
        return changed;
    struct json_object_iter property;
    json_object_object_foreachC (properties, property) {
        if (json_object_is_type(property.val, json_type_object))
            changed |= supply(property.val, "description", json_object_new_string(""));
        changed |= complete_schema(property.val);
    }
    return changed;
}

static bool complete_function(json_object *function)
{
    bool changed = supply(function, "description", json_object_new_string(""));
    changed |= supply(function, "parameters", json_object_new_object());
    json_object *parameters = json_member(function, "parameters");
    changed |= supply(parameters, "type", json_object_new_string("object"));
    changed |= supply(parameters, "properties", json_object_new_object());
    changed |= supply(parameters, "required", json_object_new_array());
    return complete_schema(parameters) || changed;
}

static bool spell_defaults(json_object *function)
{
    json_object *properties = json_member(json_member(function, "parameters"), "properties");
    if (!json_object_is_type(properties, json_type_object))
        return false;
    bool changed = false;
    struct json_object_iter property;
    json_object_object_foreachC (properties, property) {
        json_object *value = NULL;
        bool is_choice = json_member(property.val, "enum") || json_member(property.val, "oneOf");
        if (!is_choice || !json_object_object_get_ex(property.val, "default", &value) ||
            json_object_is_type(value, json_type_string))
            continue;
        const char *text = json_object_to_json_string_ext(value, JSON_C_TO_STRING_NOSLASHESCAPE);
        json_object_object_add(property.val, "default", json_object_new_string(text));
        changed = true;
    }
    return changed;
}

static json_object *change_copy(json_object *list, bool (*change)(json_object *function))
{
    json_object *copy = NULL;
    bool changed = false;
    if (!list || json_object_deep_copy(list, &copy, NULL) != 0)
        return NULL;
    for (size_t i = 0; i < json_count(copy); i++)
        changed |= change(json_member(json_object_array_get_idx(copy, i), "function"));
    if (changed)
        return copy;
    json_object_put(copy);
    return NULL;
}

json_object *fit_tools_complete(json_object *list)
{
    return change_copy(list, complete_function);
}

json_object *fit_tools_spell_defaults(json_object *list)
{
    return change_copy(list, spell_defaults);
}
