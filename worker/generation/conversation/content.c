#include "worker/generation/conversation/content.h"

#include <stdio.h>

/* The types of part that hold text, and the member that holds it. */
static const char *const text_parts[][2] = {
    {"text", "text"},       {"input_text", "text"},   {"output_text", "text"},
    {"refusal", "refusal"}, {"thinking", "thinking"}, {"tool_reference", "name"},
};

/* Texts are joined by newlines, as vLLM joins them. */
struct joined {
    struct buffer text;
    bool has_begun;
};

static void join(struct joined *joined, struct str text)
{
    buffer_append(&joined->text, joined->has_begun ? STR("\n") : STR(""));
    buffer_append(&joined->text, text);
    joined->has_begun = true;
}

static bool is_thought(const json_object *part)
{
    return str_is(json_to_str(json_member(part, "type")), "thinking");
}

/* False unless the part is text. One whose text is null adds nothing. */
static bool join_part(struct joined *joined, const json_object *part)
{
    struct str type = json_to_str(json_member(part, "type"));
    json_object *text = NULL;
    bool is_known = false;
    for (size_t i = 0; i < COUNT_OF(text_parts); i++) {
        if (str_is(type, text_parts[i][0]))
            is_known = json_object_object_get_ex(part, text_parts[i][1], &text);
    }
    struct str string = json_to_str(is_known ? text : part);
    if (string.data) {
        join(joined, string);
        return true;
    }
    /* Mistral's API makes a thought of parts. */
    if (!is_thought(part) || !json_object_is_type(text, json_type_array))
        return is_known && !text;
    for (size_t i = 0; i < json_count(text); i++) {
        if (!join_part(joined, json_object_array_get_idx(text, i)))
            return false;
    }
    return true;
}

static bool refuse_part(const struct fields *message, size_t index, const json_object *part)
{
    static const char *const media[][2] = {
        {"image", "an image"}, {"audio", "audio"}, {"video", "a video"}, {"file", "a file"}};
    char name[48];
    snprintf(name, sizeof(name), "content[%zu]", index);
    struct str type = json_to_str(json_member(part, "type"));
    for (size_t i = 0; type.data && i < COUNT_OF(media); i++) {
        if (str_find(type, str_from(media[i][0])) != STR_NOT_FOUND)
            return fields_refuse(message, name,
                                 "is %s, and this model takes only text here: Lockstep runs no "
                                 "vision or audio encoder",
                                 media[i][1]);
    }
    return fields_refuse(message, name,
                         "must be {\"type\": \"text\", \"text\": a string}; this model takes only "
                         "text");
}

static struct str reasoning_of(const json_object *message)
{
    struct str text = json_to_str(json_member(message, "reasoning_content"));
    return text.length > 0 ? text : json_to_str(json_member(message, "reasoning"));
}

static bool join_parts(const struct fields *message, bool has_thoughts)
{
    const json_object *content = json_member(message->object, "content");
    struct joined text = {0};
    struct joined thought = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < json_count(content); i++) {
        const json_object *part = json_object_array_get_idx(content, i);
        ok = join_part(has_thoughts && is_thought(part) ? &thought : &text, part) ||
             refuse_part(message, i, part);
    }
    fields_set_string(message->object, "content", buffer_str(&text.text));
    if (thought.has_begun && reasoning_of(message->object).length == 0)
        fields_set_string(message->object, "reasoning_content", buffer_str(&thought.text));
    buffer_free(&text.text);
    buffer_free(&thought.text);
    return ok;
}

static void add_part(json_object *parts, const char *type, struct str text)
{
    json_object *part = json_object_new_object();
    fields_set_string(part, "type", str_from(type));
    fields_set_string(part, type, text);
    json_object_array_add(parts, part);
}

static void show_thought_as_part(json_object *message)
{
    json_object *parts = json_object_new_array_ext(2);
    add_part(parts, "thinking", reasoning_of(message));
    add_part(parts, "text", json_to_str(json_member(message, "content")));
    chat_template_attach_parts(message, parts);
}

bool content_flatten(const struct chat_style *style, const struct fields *message)
{
    struct str role = json_to_str(json_member(message->object, "role"));
    const json_object *content = json_member(message->object, "content");
    bool is_assistant = str_is(role, "assistant");
    bool has_thoughts = is_assistant && (style->takes_reasoning || style->takes_thought_part);
    if (!json_object_is_type(content, json_type_string)) {
        /* A tool that returns nothing has null as its result in some clients. */
        bool may_be_absent = is_assistant || str_is(role, "tool");
        if (content ? !json_object_is_type(content, json_type_array) : !may_be_absent)
            return fields_refuse(message, "content", "must be a string or an array of text parts");
        if (!join_parts(message, has_thoughts))
            return false;
    }
    if (is_assistant && style->takes_thought_part && reasoning_of(message->object).length > 0)
        show_thought_as_part(message->object);
    return true;
}
