#include "worker/dialects/responses/input.h"

#include <stdio.h>

#include "worker/dialects/carried_thought.h"

#define QUOTED_BYTES 64
#define BETWEEN_PARTS STR("\n")
#define BETWEEN_ITEMS STR("\n\n")

/*
 * The API has an item for each thought, text and call, where a template has one turn for them all.
 * Many templates also refuse two turns of the user's in a row, which Codex always sends.
 */
struct reader {
    struct toolset *tools;
    json_object *conversation;
    json_object *messages;
    json_object *turn; /* the last message, while its texts are still being gathered */
    struct buffer text;
    struct buffer thought;
    size_t json_cost; /* of all calls' arguments */
};

static void end_turn(struct reader *reader)
{
    if (reader->turn)
        fields_set_string(reader->turn, "content", buffer_str(&reader->text));
    /* Templates know it by either name. */
    if (reader->thought.length > 0) {
        fields_set_string(reader->turn, "reasoning_content", buffer_str(&reader->thought));
        fields_set_string(reader->turn, "reasoning", buffer_str(&reader->thought));
    }
    buffer_truncate(&reader->text, 0);
    buffer_truncate(&reader->thought, 0);
    reader->turn = NULL;
}

static void enter_turn(struct reader *reader, struct str role)
{
    bool may_go_on = str_is(role, "assistant") || str_is(role, "user");
    if (may_go_on && str_equal(json_to_str(json_member(reader->turn, "role")), role))
        return;
    end_turn(reader);
    reader->turn = json_object_new_object();
    fields_set_string(reader->turn, "role", role);
    json_object_array_add(reader->messages, reader->turn);
}

static void append_paragraph(struct buffer *out, struct str text)
{
    buffer_append(out, out->length > 0 && text.length > 0 ? BETWEEN_ITEMS : STR(""));
    buffer_append(out, text);
}

/* Its data is NULL if the part is no text. */
static struct str text_of_part(const json_object *part)
{
    struct str type = json_to_str(json_member(part, "type"));
    if (str_is(type, "refusal"))
        return json_to_str(json_member(part, "refusal"));
    return str_ends_with(type, STR("text")) ? json_to_str(json_member(part, "text"))
                                            : json_to_str(part);
}

/*
 * A client keeps a tool's output in its history, so a 400 would end the session. The model is told
 * instead, and can find another way. The result's data is NULL for any other part.
 */
static struct str notice_of_part(const json_object *part)
{
    struct str type = json_to_str(json_member(part, "type"));
    if (str_is(type, "input_image"))
        return STR("[The tool returned an image, which is left out: you can read only text.]");
    if (str_is(type, "input_audio"))
        return STR("[The tool returned audio, which is left out: you can read only text.]");
    if (str_is(type, "input_file"))
        return STR("[The tool returned a file, which is left out: you can read only text.]");
    return (struct str){0};
}

static bool refuse_part(const struct fields *item, const char *name, size_t index,
                        const json_object *part)
{
    char place[48];
    snprintf(place, sizeof(place), "%s[%zu]", name, index);
    struct str type = json_to_str(json_member(part, "type"));
    if (str_starts_with(type, STR("input_")) && !str_is(type, "input_text"))
        return fields_refuse(item, place,
                             "is an %.*s, and this model takes only text here: Lockstep reads no "
                             "image, audio or file",
                             STR_ARG(str_take(type, QUOTED_BYTES)));
    return fields_refuse(item, place, "must be a text part, with a `type` and a string as `text`");
}

/* Appends a member that is absent, a string or an array of text parts, as a paragraph. */
static bool read_text(const struct fields *item, const char *name, struct buffer *out)
{
    const json_object *value = json_member(item->object, name);
    if (!value || json_to_str(value).data) {
        append_paragraph(out, json_to_str(value));
        return true;
    }
    if (!json_object_is_type(value, json_type_array))
        return fields_refuse(item, name, "must be a string or an array of text parts");
    for (size_t i = 0; i < json_count(value); i++) {
        const json_object *part = json_object_array_get_idx(value, i);
        struct str text = text_of_part(part);
        if (!text.data && strcmp(name, "output") == 0)
            text = notice_of_part(part);
        if (!text.data)
            return refuse_part(item, name, i, part);
        buffer_append(out, i > 0 ? BETWEEN_PARTS : STR(""));
        (i > 0 ? buffer_append : append_paragraph)(out, text);
    }
    return true;
}

static bool read_message(struct reader *reader, const struct fields *item)
{
    struct str role = json_to_str(json_member(item->object, "role"));
    bool is_assistant = str_is(role, "assistant");
    if (!is_assistant && !str_is(role, "user") && !str_is(role, "system") &&
        !str_is(role, "developer"))
        return fields_refuse(item, "role", "must be user, assistant, system or developer");
    if (!is_assistant && !json_member(item->object, "content"))
        return fields_refuse(item, "content", "is required");
    /* Passing over a chat's calls would lose them without a word. */
    if (json_count(json_member(item->object, "tool_calls")) > 0)
        return fields_refuse(item, "tool_calls",
                             "belongs to /v1/chat/completions; send each as a function_call item");
    enter_turn(reader, role);
    return read_text(item, "content", &reader->text);
}

/* Clients hand back different parts of the item, each of which has the whole thought. */
static bool read_reasoning(struct reader *reader, const struct fields *item)
{
    struct str carried = {0};
    struct buffer thought = {0};
    if (!fields_string(item, "encrypted_content", &carried))
        return false;
    carried_thought_read(&thought, carried);
    bool ok = (thought.length > 0 || read_text(item, "content", &thought)) &&
              (thought.length > 0 || read_text(item, "summary", &thought));
    if (ok && thought.length > 0) {
        enter_turn(reader, STR("assistant"));
        append_paragraph(&reader->thought, buffer_str(&thought));
    }
    buffer_free(&thought);
    return ok;
}

static bool read_required(const struct fields *item, const char *name, struct str *value)
{
    *value = json_to_str(json_member(item->object, name));
    return value->data || fields_refuse(item, name, "must be a string");
}

static bool add_call(struct reader *reader, const struct fields *item, struct str arguments)
{
    struct str id;
    struct buffer name = {0};
    if (!read_required(item, "call_id", &id) || !toolset_read_name(item, &name))
        return false;
    json_object *function = json_object_new_object();
    fields_set_string(function, "name", buffer_str(&name));
    fields_set_string(function, "arguments", arguments);
    buffer_free(&name);
    json_object *call = json_object_new_object();
    fields_set_string(call, "id", id);
    fields_set_string(call, "type", STR("function"));
    json_object_object_add(call, "function", function);

    enter_turn(reader, STR("assistant"));
    if (!json_member(reader->turn, "tool_calls"))
        json_object_object_add(reader->turn, "tool_calls", json_object_new_array_ext(1));
    json_object_array_add(json_member(reader->turn, "tool_calls"), call);
    reader->json_cost += fields_json_cost(arguments);
    return reader->json_cost <= FIELDS_MAX_JSON_COST ||
           fields_refuse(item, "arguments", "and those before it have too many parts");
}

static bool read_function_call(struct reader *reader, const struct fields *item)
{
    struct str arguments;
    return read_required(item, "arguments", &arguments) && add_call(reader, item, arguments);
}

static bool read_custom_call(struct reader *reader, const struct fields *item)
{
    struct str input;
    if (!read_required(item, "input", &input))
        return false;
    struct buffer arguments = {0};
    buffer_append(&arguments, STR("{\"" TOOL_INPUT "\": "));
    json_write_string(&arguments, input);
    buffer_append_byte(&arguments, '}');
    bool ok = add_call(reader, item, buffer_str(&arguments));
    buffer_free(&arguments);
    return ok;
}

static bool read_output(struct reader *reader, const struct fields *item)
{
    struct str id;
    if (!read_required(item, "call_id", &id))
        return false;
    enter_turn(reader, STR("tool"));
    fields_set_string(reader->turn, "tool_call_id", id);
    return read_text(item, "output", &reader->text);
}

static bool read_more_tools(struct reader *reader, const struct fields *item)
{
    return toolset_add(reader->tools, item, reader->conversation);
}

static bool refuse_reference(struct reader *reader, const struct fields *item)
{
    (void)reader;
    return fields_refuse(item, "id",
                         "refers to a stored item, and this server stores none. Send the item "
                         "itself; most clients do so if you set `store` to false.");
}

static bool read_item(struct reader *reader, const struct fields *item)
{
    static const struct {
        const char *type;
        bool (*read)(struct reader *reader, const struct fields *item);
    } kinds[] = {
        {"message", read_message},
        {"reasoning", read_reasoning},
        {"function_call", read_function_call},
        {"function_call_output", read_output},
        {"custom_tool_call", read_custom_call},
        {"custom_tool_call_output", read_output},
        {"additional_tools", read_more_tools},
        {"item_reference", refuse_reference},
    };
    bool is_bare_id = json_member(item->object, "id") && !json_member(item->object, "role");
    struct str type = is_bare_id ? STR("item_reference") : STR("message");
    if (!fields_string(item, "type", &type))
        return false;
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        if (str_is(type, kinds[i].type))
            return kinds[i].read(reader, item);
    }
    return fields_refuse(item, "type",
                         "is %.*s, which is not supported. Send messages, reasoning, and the calls "
                         "and outputs of function and custom tools.",
                         STR_ARG(str_take(type, QUOTED_BYTES)));
}

static bool read_items(struct reader *reader, const struct fields *body)
{
    const json_object *input = json_member(body->object, "input");
    if (json_to_str(input).data) {
        enter_turn(reader, STR("user"));
        buffer_append(&reader->text, json_to_str(input));
    } else if (input && !json_object_is_type(input, json_type_array)) {
        return fields_refuse(body, "input", "must be a string or an array of items");
    }
    for (size_t i = 0; i < json_count(input); i++) {
        char prefix[48];
        snprintf(prefix, sizeof(prefix), "input[%zu].", i);
        struct fields item = {json_object_array_get_idx(input, i), prefix, body->problem};
        if (!json_object_is_type(item.object, json_type_object))
            return fields_refuse(body, "input", "must hold objects, and element %zu is not one", i);
        if (!read_item(reader, &item))
            return false;
    }
    return reader->turn || fields_refuse(body, "input", "must hold at least one message");
}

bool input_read(const struct fields *body, struct toolset *tools, json_object *conversation)
{
    struct str instructions = {0};
    if (!fields_string(body, "instructions", &instructions))
        return false;
    struct reader reader = {
        .tools = tools, .conversation = conversation, .messages = json_object_new_array()};
    json_object_object_add(conversation, "messages", reader.messages);
    if (instructions.length > 0) {
        enter_turn(&reader, STR("system"));
        buffer_append(&reader.text, instructions);
    }
    bool ok = read_items(&reader, body);
    end_turn(&reader);
    buffer_free(&reader.text);
    buffer_free(&reader.thought);
    return ok;
}
