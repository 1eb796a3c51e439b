#include "worker/dialects/responses/toolset.h"

#include <stdio.h>
#include <stdlib.h>

#include "common/base/memory.h"

/* OpenAI's models know plain tools by this namespace, and some clients spell it out. */
#define DEFAULT_NAMESPACE "functions"
#define QUOTED_BYTES 64

struct tool_space {
    struct str name;
    struct str description; /* until its first tool has shown it */
};

static void join_names(struct str space, struct str name, struct buffer *out)
{
    if (space.length > 0 && !str_is(space, DEFAULT_NAMESPACE)) {
        buffer_append(out, space);
        buffer_append(out, str_ends_with(space, STR("__")) ? STR("") : STR("__"));
    }
    buffer_append(out, name);
}

static bool read_name(const struct fields *fields, struct str *name)
{
    *name = json_to_str(json_member(fields->object, "name"));
    return (name->length > 0 && name->length <= TOOLS_MAX_NAME_BYTES) ||
           fields_refuse(fields, "name", "must be a string of 1 to %d bytes", TOOLS_MAX_NAME_BYTES);
}

bool toolset_read_name(const struct fields *reference, struct buffer *shown_name)
{
    struct str name;
    struct str space = {0};
    if (!read_name(reference, &name) || !fields_string(reference, "namespace", &space))
        return false;
    join_names(space, name, shown_name);
    return true;
}

static json_object *add_object(json_object *parent, const char *key)
{
    json_object *child = json_object_new_object();
    json_object_object_add(parent, key, child);
    return child;
}

/* {"type": "function", "function": {"name": name}}, which is a tool and also a choice of one. */
static json_object *new_function(struct str name)
{
    json_object *entry = json_object_new_object();
    fields_set_string(entry, "type", STR("function"));
    fields_set_string(add_object(entry, "function"), "name", name);
    return entry;
}

static void describe(json_object *function, struct tool_space *space, struct str description)
{
    struct buffer text = {0};
    buffer_append(&text, space->description);
    buffer_append(&text, text.length > 0 && description.length > 0 ? STR("\n\n") : STR(""));
    buffer_append(&text, description);
    if (text.length > 0)
        fields_set_string(function, "description", buffer_str(&text));
    space->description = STR("");
    buffer_free(&text);
}

/* With no word on `strict`, this API is strict as far as a schema lets it be. */
static bool read_function(const struct fields *tool, json_object *entry)
{
    json_object *function = json_member(entry, "function");
    json_object *parameters = NULL;
    bool strict = false;
    if (!fields_typed(tool, "parameters", json_type_object, &parameters) ||
        !fields_bool(tool, "strict", &strict))
        return false;
    if (parameters)
        json_object_object_add(function, "parameters", json_object_get(parameters));
    if (strict)
        json_object_object_add(function, "strict", json_object_new_boolean(true));
    tools_annotate(entry, !json_member(tool->object, "strict"), TOOL_ARGUMENTS, STR(""));
    return true;
}

static bool read_input_format(const struct fields *tool, enum tool_input *kind, struct str *grammar)
{
    char prefix[sizeof(tool->problem->param)];
    snprintf(prefix, sizeof(prefix), "%sformat.", tool->prefix);
    struct fields format = {NULL, prefix, tool->problem};
    if (!fields_typed(tool, "format", json_type_object, &format.object))
        return false;
    struct str type = json_to_str(json_member(format.object, "type"));
    *kind = TOOL_TEXT;
    if (!format.object || str_is(type, "text"))
        return true;
    if (!str_is(type, "grammar"))
        return fields_refuse(&format, "type", "must be text or grammar");
    struct str syntax = json_to_str(json_member(format.object, "syntax"));
    if (!str_is(syntax, "lark") && !str_is(syntax, "regex"))
        return fields_refuse(&format, "syntax", "must be lark or regex");
    *kind = str_is(syntax, "lark") ? TOOL_LARK : TOOL_REGEX;
    *grammar = json_to_str(json_member(format.object, "definition"));
    return grammar->data || fields_refuse(&format, "definition", "must be a string");
}

static json_object *new_input_schema(enum tool_input kind, struct str grammar)
{
    struct buffer about = {0};
    buffer_append(&about, STR("The tool's whole input, as plain text."));
    if (kind != TOOL_TEXT) {
        buffer_format(&about, " It must match this %s:\n",
                      kind == TOOL_LARK ? "Lark grammar" : "regular expression");
        buffer_append(&about, grammar);
    }
    json_object *schema = json_object_new_object();
    fields_set_string(schema, "type", STR("object"));
    json_object *input = add_object(add_object(schema, "properties"), TOOL_INPUT);
    fields_set_string(input, "type", STR("string"));
    fields_set_string(input, "description", buffer_str(&about));
    json_object *required = json_object_new_array_ext(1);
    json_object_array_add(required, json_object_new_string(TOOL_INPUT));
    json_object_object_add(schema, "required", required);
    json_object_object_add(schema, "additionalProperties", json_object_new_boolean(false));
    buffer_free(&about);
    return schema;
}

/* It is always strict, since the text is taken out of the arguments while they are written. */
static bool read_custom(const struct fields *tool, json_object *entry)
{
    enum tool_input kind;
    struct str grammar = {0};
    if (!read_input_format(tool, &kind, &grammar))
        return false;
    json_object *function = json_member(entry, "function");
    json_object_object_add(function, "parameters", new_input_schema(kind, grammar));
    json_object_object_add(function, "strict", json_object_new_boolean(true));
    tools_annotate(entry, false, kind, grammar);
    return true;
}

static bool add_tool(struct toolset *set, const struct fields *tool, bool is_custom,
                     struct tool_space *space, json_object *list)
{
    struct str name;
    struct str description = {0};
    if (!read_name(tool, &name) || !fields_string(tool, "description", &description))
        return false;
    if (set->count == TOOLS_MAX)
        return http_problem_set(tool->problem, 400, NULL, "tools",
                                "`tools` may hold %d tools at most, counting those in namespaces",
                                TOOLS_MAX);
    set->entries = memory_grow(set->entries, &set->capacity, set->count + 1, sizeof(*set->entries));
    struct toolset_entry *own = &set->entries[set->count++];
    *own = (struct toolset_entry){.is_custom = is_custom,
                                  .path = memory_copy(tool->prefix, strlen(tool->prefix) - 1)};
    buffer_append(&own->name, name);
    buffer_append(&own->space, space->name);
    join_names(space->name, name, &own->shown_name);

    json_object *entry = new_function(buffer_str(&own->shown_name));
    json_object_array_add(list, entry);
    describe(json_member(entry, "function"), space, description);
    return is_custom ? read_custom(tool, entry) : read_function(tool, entry);
}

static bool refuse_type(const struct fields *tool, struct str type)
{
    if (!type.data)
        return fields_refuse(tool, "type", "must be function, custom or namespace");
    const char *advice = "";
    if (str_starts_with(type, STR("web_search")))
        advice = " In Codex, set web_search = \"disabled\".";
    else if (str_is(type, "tool_search"))
        advice = " In Codex, use a model name that is not one of OpenAI's.";
    return fields_refuse(
        tool, "type",
        "is %.*s, but this server has no built-in or hosted tools. Leave it out, or "
        "declare a function that your client runs.%s",
        STR_ARG(str_take(type, QUOTED_BYTES)), advice);
}

static bool add_list(struct toolset *set, const struct fields *owner, struct tool_space *space,
                     json_object *list)
{
    json_object *tools = NULL;
    if (!fields_typed(owner, "tools", json_type_array, &tools))
        return false;
    for (size_t i = 0; i < json_count(tools); i++) {
        char prefix[sizeof(owner->problem->param)];
        snprintf(prefix, sizeof(prefix), "%stools[%zu].", owner->prefix, i);
        struct fields tool = {json_object_array_get_idx(tools, i), prefix, owner->problem};
        struct str type = json_to_str(json_member(tool.object, "type"));
        struct tool_space inner = {0};
        bool ok;
        if (str_is(type, "function") || str_is(type, "custom"))
            ok = add_tool(set, &tool, str_is(type, "custom"), space, list);
        else if (!str_is(type, "namespace"))
            ok = refuse_type(&tool, type);
        else if (space->name.length > 0)
            ok = fields_refuse(&tool, "type", "must be function or custom, in a namespace");
        else
            ok = read_name(&tool, &inner.name) &&
                 fields_string(&tool, "description", &inner.description) &&
                 add_list(set, &tool, &inner, list);
        if (!ok)
            return false;
    }
    return true;
}

bool toolset_add(struct toolset *set, const struct fields *owner, json_object *conversation)
{
    if (!json_member(conversation, "tools"))
        json_object_object_add(conversation, "tools", json_object_new_array());
    return add_list(set, owner, &(struct tool_space){0}, json_member(conversation, "tools"));
}

const struct toolset_entry *toolset_find(const struct toolset *set, struct str shown_name)
{
    for (size_t i = 0; i < set->count; i++) {
        if (str_equal(buffer_str(&set->entries[i].shown_name), shown_name))
            return &set->entries[i];
    }
    return NULL;
}

/* A choice need not say which namespace a tool is in, so long as only one has that name. */
static const struct toolset_entry *find_by_own_name(const struct toolset *set, struct str name)
{
    const struct toolset_entry *found = NULL;
    size_t count = 0;
    for (size_t i = 0; i < set->count; i++) {
        if (str_equal(buffer_str(&set->entries[i].name), name)) {
            found = &set->entries[i];
            count++;
        }
    }
    return count == 1 ? found : NULL;
}

/* Returns the conversation's form of a choice of one tool, or NULL. */
static json_object *read_reference(const struct toolset *set, const struct fields *reference)
{
    struct str type = json_to_str(json_member(reference->object, "type"));
    struct buffer name = {0};
    if (!str_is(type, "function") && !str_is(type, "custom")) {
        fields_refuse(reference, "type",
                      "must be function or custom: this server has no built-in or hosted tools");
        return NULL;
    }
    if (!toolset_read_name(reference, &name))
        return NULL;
    const struct toolset_entry *entry = toolset_find(set, buffer_str(&name));
    entry = entry ? entry : find_by_own_name(set, buffer_str(&name));
    buffer_free(&name);
    if (entry)
        return new_function(buffer_str(&entry->shown_name));
    fields_refuse(reference, "name", "must name exactly one of `tools`");
    return NULL;
}

static bool read_allowed_tools(const struct toolset *set, const struct fields *choice,
                               json_object *conversation)
{
    const json_object *tools = json_member(choice->object, "tools");
    struct str mode = STR("auto");
    if (!fields_string(choice, "mode", &mode))
        return false;
    if (!str_is(mode, "auto") && !str_is(mode, "required"))
        return fields_refuse(choice, "mode", "must be auto or required");
    if (json_count(tools) == 0 || json_count(tools) > TOOLS_MAX)
        return fields_refuse(choice, "tools", "must hold 1 to %d tools", TOOLS_MAX);

    json_object *outer = add_object(conversation, "tool_choice");
    fields_set_string(outer, "type", STR("allowed_tools"));
    json_object *allowed = add_object(outer, "allowed_tools");
    json_object *list = json_object_new_array();
    fields_set_string(allowed, "mode", mode);
    json_object_object_add(allowed, "tools", list);
    for (size_t i = 0; i < json_count(tools); i++) {
        char prefix[48];
        snprintf(prefix, sizeof(prefix), "tool_choice.tools[%zu].", i);
        struct fields reference = {json_object_array_get_idx(tools, i), prefix, choice->problem};
        json_object *function = read_reference(set, &reference);
        if (!function)
            return false;
        json_object_array_add(list, function);
    }
    return true;
}

bool toolset_read_choice(const struct toolset *set, const struct fields *body,
                         json_object *conversation)
{
    struct fields choice = {json_member(body->object, "tool_choice"), "tool_choice.",
                            body->problem};
    struct str word = json_to_str(choice.object);
    if (!choice.object || str_is(word, "none") || str_is(word, "auto") ||
        str_is(word, "required")) {
        json_object_object_add(conversation, "tool_choice", json_object_get(choice.object));
        return true;
    }
    if (!json_object_is_type(choice.object, json_type_object))
        return fields_refuse(body, "tool_choice", "must be none, auto, required or an object");
    if (str_is(json_to_str(json_member(choice.object, "type")), "allowed_tools"))
        return read_allowed_tools(set, &choice, conversation);
    json_object *function = read_reference(set, &choice);
    json_object_object_add(conversation, "tool_choice", function);
    return function;
}

void toolset_free(struct toolset *set)
{
    for (size_t i = 0; i < set->count; i++) {
        buffer_free(&set->entries[i].shown_name);
        buffer_free(&set->entries[i].name);
        buffer_free(&set->entries[i].space);
        free(set->entries[i].path);
    }
    free(set->entries);
}
