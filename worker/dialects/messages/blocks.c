#include "worker/dialects/messages/blocks.h"

#include <stdio.h>

bool messages_block_open(struct block *block, const struct fields *parent, const char *name,
                         size_t index)
{
    json_object *object = json_object_array_get_idx(json_member(parent->object, name), index);
    *block = (struct block){.fields = {object, block->prefix, parent->problem}};
    snprintf(block->prefix, sizeof(block->prefix), "%s%s[%zu].", parent->prefix, name, index);
    if (!json_object_is_type(object, json_type_object))
        return fields_refuse(parent, name, "must hold objects, and element %zu is not one", index);
    return fields_string(&block->fields, "type", &block->type);
}

/* On these first words, Claude Code takes the block out of its conversation and goes on. */
static bool refuse_media(const struct block *block, const char *kind, const char *advice)
{
    char param[sizeof(block->prefix)];
    snprintf(param, sizeof(param), "%.*s", (int)strlen(block->fields.prefix) - 1,
             block->fields.prefix);
    return http_problem_set(block->fields.problem, 400, NULL, param,
                            "Could not process %s `%s`: this model takes only text here; %s", kind,
                            param, advice);
}

bool messages_block_refuse(const struct block *block, const char *expected)
{
    if (str_is(block->type, "image"))
        return refuse_media(block, "image", "Lockstep runs no vision encoder");
    if (str_ends_with(block->type, STR("_tool_use")) ||
        str_ends_with(block->type, STR("_tool_result")))
        return fields_refuse(&block->fields, "type",
                             "is of a tool that runs on a server, and Lockstep runs none; send the "
                             "block as tool_use or tool_result, or leave it out");
    return fields_refuse(&block->fields, "type", "must be %s", expected);
}

bool messages_need_typed(const struct fields *fields, const char *name, json_type type,
                         json_object **value)
{
    return json_member(fields->object, name) ? fields_typed(fields, name, type, value)
                                             : fields_refuse(fields, name, "is required");
}

bool messages_need_string(const struct fields *fields, const char *name, struct str *value)
{
    json_object *member = NULL;
    bool ok = messages_need_typed(fields, name, json_type_string, &member);
    *value = json_to_str(member);
    return ok;
}

void messages_text_join(struct buffer *text, struct str part)
{
    if (text->length > 0 && part.length > 0)
        buffer_append_byte(text, '\n');
    buffer_append(text, part);
}

static bool read_string(const struct fields *parent, json_object *string,
                        messages_block_reader *read, void *context)
{
    struct block block = {.fields = {json_object_new_object(), parent->prefix, parent->problem},
                          .type = STR("text")};
    json_object_object_add(block.fields.object, "text", json_object_get(string));
    bool ok = read(context, &block);
    json_object_put(block.fields.object);
    return ok;
}

bool messages_blocks_read(const struct fields *parent, const char *name,
                          messages_block_reader *read, void *context)
{
    json_object *content = json_member(parent->object, name);
    if (json_object_is_type(content, json_type_string))
        return read_string(parent, content, read, context);
    if (content && !json_object_is_type(content, json_type_array))
        return fields_refuse(parent, name, "must be a string or an array of blocks");
    for (size_t i = 0; i < json_count(content); i++) {
        struct block block;
        if (!messages_block_open(&block, parent, name, i) || !read(context, &block))
            return false;
    }
    return true;
}

static bool join_text(void *text, const struct block *block)
{
    struct str part;
    if (!str_is(block->type, "text"))
        return messages_block_refuse(block, "text");
    if (!messages_need_string(&block->fields, "text", &part))
        return false;
    messages_text_join(text, part);
    return true;
}

static bool join_label(struct buffer *text, const struct block *block, const char *name)
{
    struct str value = {0};
    if (!fields_string(&block->fields, name, &value))
        return false;
    if (value.length > 0) {
        buffer_format(text, "\n%s: ", name);
        buffer_append(text, value);
    }
    return true;
}

static bool join_source(struct buffer *text, const struct block *document)
{
    char prefix[sizeof(document->prefix) + sizeof("source.")];
    snprintf(prefix, sizeof(prefix), "%ssource.", document->prefix);
    struct fields source = {NULL, prefix, document->fields.problem};
    struct str type;
    struct str data;
    if (!messages_need_typed(&document->fields, "source", json_type_object, &source.object) ||
        !messages_need_string(&source, "type", &type))
        return false;
    if (str_is(type, "content"))
        return messages_blocks_read(&source, "content", join_text, text);
    if (!str_is(type, "text"))
        return refuse_media(document, "PDF", "send its text in a `source` of the type text");
    if (!messages_need_string(&source, "data", &data))
        return false;
    messages_text_join(text, data);
    return true;
}

bool messages_block_has_text(const struct block *block)
{
    return str_is(block->type, "text") || str_is(block->type, "document") ||
           str_is(block->type, "search_result");
}

bool messages_block_join(struct buffer *text, const struct block *block)
{
    bool ok;
    if (str_is(block->type, "document")) {
        messages_text_join(text, STR("<document>"));
        ok = join_label(text, block, "title") && join_label(text, block, "context") &&
             join_source(text, block);
        messages_text_join(text, STR("</document>"));
    } else if (str_is(block->type, "search_result")) {
        messages_text_join(text, STR("<search_result>"));
        ok = join_label(text, block, "title") && join_label(text, block, "source") &&
             messages_blocks_read(&block->fields, "content", join_text, text);
        messages_text_join(text, STR("</search_result>"));
    } else {
        ok = join_text(text, block);
    }
    return ok;
}
