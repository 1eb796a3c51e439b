#include "worker/dialects/messages/toolset.h"

#include "worker/dialects/messages/blocks.h"

void messages_toolset_change(struct toolset *toolset, struct str name, bool is_offered)
{
    if (!toolset->changes)
        toolset->changes = json_object_new_object();
    json_object_object_add(toolset->changes, name.data, json_object_new_boolean(is_offered));
}

static bool read_description(json_object *function, const struct fields *tool)
{
    struct str description = {0};
    json_object *examples = NULL;
    if (!fields_string(tool, "description", &description) ||
        !fields_typed(tool, "input_examples", json_type_array, &examples))
        return false;
    struct buffer text = {0};
    buffer_append(&text, description);
    for (size_t i = 0; i < json_count(examples); i++) {
        messages_text_join(&text, STR("Example input: "));
        buffer_append(
            &text, str_from(json_object_to_json_string_ext(json_object_array_get_idx(examples, i),
                                                           JSON_C_TO_STRING_NOSLASHESCAPE)));
    }
    if (description.data || text.length > 0)
        fields_set_string(function, "description", buffer_str(&text));
    buffer_free(&text);
    return true;
}

static bool add_function(json_object *list, struct str name, const struct fields *tool)
{
    json_object *entry = json_object_new_object();
    json_object *function = json_object_new_object();
    json_object_array_add(list, entry);
    fields_set_string(entry, "type", STR("function"));
    json_object_object_add(entry, "function", function);
    fields_set_string(function, "name", name);

    json_object *schema = NULL;
    bool strict = false;
    if (!read_description(function, tool) ||
        !messages_need_typed(tool, "input_schema", json_type_object, &schema) ||
        !fields_bool(tool, "strict", &strict))
        return false;
    json_object_object_add(function, "parameters", json_object_get(schema));
    if (strict)
        json_object_object_add(function, "strict", json_object_new_boolean(true));
    return true;
}

/* Adds the tools that are offered, of those that are `deferred` or of the others. */
static bool add_tools(struct toolset *toolset, json_object *list, const struct fields *body,
                      bool deferred)
{
    for (size_t i = 0; i < json_count(json_member(body->object, "tools")); i++) {
        struct block tool;
        struct str name;
        bool is_deferred = false;
        if (!messages_block_open(&tool, body, "tools", i))
            return false;
        if (tool.type.data && !str_is(tool.type, "custom"))
            return fields_refuse(
                &tool.fields, "type",
                "must be custom or absent, since Lockstep runs no server tools and "
                "knows none of Anthropic's own; give the tool a `name` and an "
                "`input_schema`, and run it in the client");
        if (!messages_need_string(&tool.fields, "name", &name) ||
            !fields_bool(&tool.fields, "defer_loading", &is_deferred))
            return false;
        const json_object *change = json_member(toolset->changes, name.data);
        if (is_deferred != deferred || !(change ? json_object_get_boolean(change) : !is_deferred))
            continue;
        if (toolset->count == TOOLS_MAX)
            return fields_refuse(body, "tools", "may offer %d tools at most", TOOLS_MAX);
        toolset->origins[toolset->count++] = (uint32_t)i;
        if (!add_function(list, name, &tool.fields))
            return false;
    }
    return true;
}

static bool read_named_choice(struct toolset *toolset, json_object *conversation,
                              const struct fields *choice)
{
    struct str name;
    if (!messages_need_string(choice, "name", &name))
        return false;
    messages_toolset_change(toolset, name, true);
    json_object *function = json_object_new_object();
    fields_set_string(function, "name", name);
    json_object *named = json_object_new_object();
    json_object_object_add(named, "function", function);
    json_object_object_add(conversation, "tool_choice", named);
    return true;
}

static bool read_choice(struct toolset *toolset, json_object *conversation,
                        const struct fields *body)
{
    struct fields choice = {NULL, "tool_choice.", body->problem};
    struct str type;
    bool is_serial = false;
    if (!fields_typed(body, "tool_choice", json_type_object, &choice.object))
        return false;
    if (!choice.object)
        return true;
    if (!messages_need_string(&choice, "type", &type) ||
        !fields_bool(&choice, "disable_parallel_tool_use", &is_serial))
        return false;
    json_object_object_add(conversation, "parallel_tool_calls",
                           json_object_new_boolean(!is_serial));
    if (str_is(type, "tool"))
        return read_named_choice(toolset, conversation, &choice);
    if (!str_is(type, "auto") && !str_is(type, "any") && !str_is(type, "none"))
        return fields_refuse(&choice, "type", "must be auto, any, tool or none");
    fields_set_string(conversation, "tool_choice", str_is(type, "any") ? STR("required") : type);
    return true;
}

bool messages_toolset_read(struct toolset *toolset, json_object *conversation,
                           const struct fields *body)
{
    json_object *tools = NULL;
    if (!fields_typed(body, "tools", json_type_array, &tools) ||
        !read_choice(toolset, conversation, body))
        return false;
    json_object *list = json_object_new_array();
    json_object_object_add(conversation, "tools", list);
    /* With the deferred ones last, loading one leaves the others in the cached prefix. */
    return add_tools(toolset, list, body, false) && add_tools(toolset, list, body, true);
}

void messages_toolset_free(struct toolset *toolset)
{
    json_object_put(toolset->changes);
}
