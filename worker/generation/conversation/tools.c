#include "worker/generation/conversation/tools.h"

#include <stdio.h>
#include <stdlib.h>

#include "common/base/memory.h"

/* A model writes the name inside a JSON string, where it must need no escape. */
static bool is_plain_name(struct str name)
{
    for (size_t i = 0; i < name.length; i++) {
        if ((uint8_t)name.data[i] < ' ' || name.data[i] == '"' || name.data[i] == '\\')
            return false;
    }
    return name.length > 0 && name.length <= TOOLS_MAX_NAME_BYTES;
}

static struct tool *find(const struct tools *tools, struct str name)
{
    for (size_t i = 0; i < tools->callable_count; i++) {
        if (str_equal(tools->callable[i].name, name))
            return &tools->callable[i];
    }
    return NULL;
}

static void free_annotation(json_object *entry, void *annotation)
{
    (void)entry;
    free(annotation);
}

/* It is no member of the entry, so no template shows it and no client can send it. */
void tools_annotate(json_object *entry, bool wants_schema, enum tool_input kind, struct str grammar)
{
    struct tool tool = {.wants_schema = wants_schema, .input_kind = kind, .input_grammar = grammar};
    json_object_set_userdata(entry, memory_copy(&tool, sizeof(tool)), free_annotation);
}

/* json-c cannot copy an entry that still has one. */
static struct tool take_annotation(json_object *entry)
{
    const struct tool *annotation = json_object_get_userdata(entry);
    struct tool tool = annotation ? *annotation : (struct tool){0};
    json_object_set_userdata(entry, NULL, NULL);
    return tool;
}

static bool read_tool(struct tools *tools, const struct fields *fields, size_t index)
{
    char prefix[48];
    snprintf(prefix, sizeof(prefix), "tools[%zu].", index);
    struct fields entry = {json_object_array_get_idx(tools->list, index), prefix, fields->problem};
    struct str type = STR("function");
    if (!fields_string(&entry, "type", &type))
        return false;
    if (!str_is(type, "function"))
        return fields_refuse(&entry, "type", "must be function; no other kind is supported");
    json_object *object = json_member(entry.object, "function");
    if (!json_object_is_type(object, json_type_object))
        return fields_refuse(&entry, "function", "must be an object");
    json_object_object_add(entry.object, "type", json_object_new_string("function"));

    snprintf(prefix, sizeof(prefix), "tools[%zu].function.", index);
    struct fields function = {object, prefix, fields->problem};
    struct tool tool = take_annotation(entry.object);
    tool.index = index;
    struct str description;
    if (!fields_string(&function, "name", &tool.name) ||
        !fields_string(&function, "description", &description) ||
        !fields_typed(&function, "parameters", json_type_object, &tool.parameters) ||
        !fields_bool(&function, "strict", &tool.strict))
        return false;
    if (!is_plain_name(tool.name))
        return fields_refuse(
            &function, "name",
            "must have 1 to %d bytes, and no quote, backslash or control character",
            TOOLS_MAX_NAME_BYTES);
    if (find(tools, tool.name))
        return fields_refuse(&function, "name", "is that of an earlier tool");
    tools->callable[tools->callable_count++] = tool;
    return true;
}

/* Moves the tool that {"function": {"name": ...}} names to the `*kept` at the front. */
static bool keep_named(struct tools *tools, const struct fields *fields,
                       const json_object *reference, size_t *kept)
{
    struct str name = json_to_str(json_member(json_member(reference, "function"), "name"));
    if (!name.data)
        return fields_refuse(fields, "tool_choice",
                             "must be none, auto, required, {\"type\": \"function\", \"function\": "
                             "{\"name\": a string}}, or allowed_tools with a list of those");
    struct tool *tool = find(tools, name);
    if (!tool)
        return fields_refuse(fields, "tool_choice", "names `%.*s`, which is not in `tools`",
                             STR_ARG(str_take(name, TOOLS_MAX_NAME_BYTES)));
    if (tool >= &tools->callable[*kept]) {
        struct tool displaced = tools->callable[*kept];
        tools->callable[(*kept)++] = *tool;
        *tool = displaced;
    }
    return true;
}

static bool read_allowed_tools(struct tools *tools, const struct fields *fields,
                               const json_object *allowed)
{
    struct str mode = json_to_str(json_member(allowed, "mode"));
    const json_object *list = json_member(allowed, "tools");
    tools->required = str_is(mode, "required");
    if ((!tools->required && !str_is(mode, "auto")) || json_count(list) == 0 ||
        json_count(list) > TOOLS_MAX)
        return fields_refuse(fields, "tool_choice.allowed_tools",
                             "must have a mode, auto or required, and 1 to %d tools", TOOLS_MAX);
    size_t kept = 0;
    for (size_t i = 0; i < json_count(list); i++) {
        if (!keep_named(tools, fields, json_object_array_get_idx(list, i), &kept))
            return false;
    }
    tools->callable_count = kept;
    return true;
}

static bool read_choice(struct tools *tools, const struct fields *fields)
{
    const json_object *choice = json_member(fields->object, "tool_choice");
    struct str word = json_to_str(choice);
    if (!choice || str_is(word, "auto"))
        return true;
    if (str_is(word, "none")) {
        tools->callable_count = 0;
        return true;
    }
    tools->required = true;
    if (str_is(word, "required"))
        return tools->list || fields_refuse(fields, "tool_choice", "needs `tools`");
    if (str_is(json_to_str(json_member(choice, "type")), "allowed_tools"))
        return read_allowed_tools(tools, fields, json_member(choice, "allowed_tools"));

    size_t kept = 0;
    bool ok = keep_named(tools, fields, choice, &kept);
    tools->callable_count = kept;
    tools->parallel = false;
    return ok;
}

bool tools_read(struct tools *tools, const struct fields *fields)
{
    *tools = (struct tools){.parallel = true};
    json_object *list = NULL;
    if (!fields_typed(fields, "tools", json_type_array, &list) ||
        !fields_bool(fields, "parallel_tool_calls", &tools->parallel))
        return false;
    size_t count = json_count(list);
    if (count > TOOLS_MAX)
        return fields_refuse(fields, "tools", "may hold %d tools at most", TOOLS_MAX);
    tools->list = count > 0 ? json_object_get(list) : NULL;
    tools->callable = memory_alloc(count, sizeof(*tools->callable));
    for (size_t i = 0; i < count; i++) {
        if (!read_tool(tools, fields, i))
            return false;
    }
    return read_choice(tools, fields);
}

void tools_free(struct tools *tools)
{
    json_object_put(tools->list);
    free(tools->callable);
}

bool tools_any_strict(const struct tools *tools)
{
    for (size_t i = 0; i < tools->callable_count; i++) {
        if (tools->callable[i].strict || tools->callable[i].wants_schema)
            return true;
    }
    return false;
}
