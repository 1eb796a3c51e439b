#include "worker/api/request/content.h"

#include <stdio.h>

/* The types of part that hold text, and the member that holds it. */
static const char *const text_parts[][2] = {
    {"text", "text"},       {"input_text", "text"},   {"output_text", "text"},
    {"refusal", "refusal"}, {"thinking", "thinking"}, {"tool_reference", "name"},
};

/* Parts are joined by newlines, as vLLM joins them. */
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

static bool refuse_part(const struct fields *message, size_t index)
{
    char name[48];
    snprintf(name, sizeof(name), "content[%zu]", index);
    return fields_refuse(message, name,
                         "must be {\"type\": \"text\", \"text\": a string}; this model takes only "
                         "text");
}

static bool has_reasoning(const json_object *message)
{
    return json_to_str(json_member(message, "reasoning_content")).length > 0 ||
           json_to_str(json_member(message, "reasoning")).length > 0;
}

bool content_flatten(const struct fields *message, bool may_be_absent, bool has_thoughts)
{
    const json_object *content = json_member(message->object, "content");
    if (json_object_is_type(content, json_type_string))
        return true;
    if (content ? !json_object_is_type(content, json_type_array) : !may_be_absent)
        return fields_refuse(message, "content", "must be a string or an array of text parts");
    struct joined text = {0};
    struct joined thought = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < json_count(content); i++) {
        const json_object *part = json_object_array_get_idx(content, i);
        ok = join_part(has_thoughts && is_thought(part) ? &thought : &text, part) ||
             refuse_part(message, i);
    }
    fields_set_string(message->object, "content", buffer_str(&text.text));
    if (thought.has_begun && !has_reasoning(message->object))
        fields_set_string(message->object, "reasoning_content", buffer_str(&thought.text));
    buffer_free(&text.text);
    buffer_free(&thought.text);
    return ok;
}
