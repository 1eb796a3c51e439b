/* Hands a conversation to the template, and says how far each part of it is trusted. */
#include <ctype.h>

#include "worker/text/chat_template/parts.h"
#include "worker/text/jinja/unicode.h"

/* Added to the last message to find where it ends. It is the text that transformers adds. */
#define CONTINUE_MARK "CONTINUE_FINAL_MESSAGE_TAG"

struct conversation {
    const struct chat_template *chat;
    const struct chat_template_input *input;
    struct str continued;        /* the text to continue, if any */
    json_object *continued_part; /* what holds it, if the content is a list */
};

static void set_member(struct jinja_run *run, struct jinja_dict *dict, const char *name,
                       struct jinja_value value)
{
    jinja_dict_set(run, dict, jinja_string(str_from(name)), value);
}

static void release_parts(json_object *message, void *attached)
{
    (void)message;
    json_object_put(attached);
}

void chat_template_attach_parts(json_object *message, json_object *parts)
{
    json_object *attached = json_object_new_object();
    json_object_object_add(attached, "content", json_object_get(json_member(message, "content")));
    json_object_object_add(attached, "parts", parts);
    json_object_set_userdata(message, attached, release_parts);
}

static json_object *content_of(json_object *message)
{
    json_object *content = json_member(message, "content");
    const json_object *attached = content ? json_object_get_userdata(message) : NULL;
    return attached && json_member(attached, "content") == content ? json_member(attached, "parts")
                                                                   : content;
}

static bool find_continued_text(struct conversation *conversation, struct error *error)
{
    json_object *messages = conversation->input->messages;
    json_object *content =
        content_of(json_object_array_get_idx(messages, json_count(messages) - 1));
    conversation->continued = json_to_str(content);
    for (size_t i = json_count(content); i > 0 && !conversation->continued.data; i--) {
        conversation->continued_part = json_object_array_get_idx(content, i - 1);
        conversation->continued = json_to_str(json_member(conversation->continued_part, "text"));
    }
    if (conversation->input->add_generation_prompt)
        return error_set(error,
                         "continue_final_message and add_generation_prompt cannot both be set");
    if (!conversation->continued.data)
        return error_set(error, "continue_final_message is set, but the last message has no text");
    return true;
}

static struct jinja_value marked_content(struct jinja_run *run,
                                         const struct conversation *conversation,
                                         json_object *content, enum text_trust trust)
{
    json_object *continued =
        conversation->continued_part ? json_member(conversation->continued_part, "text") : content;
    struct jinja_value text = jinja_concatenate(run, jinja_from_json(run, continued, trust),
                                                jinja_string(STR(CONTINUE_MARK " ")));
    if (!conversation->continued_part)
        return text;
    struct jinja_list parts = {0};
    for (size_t i = 0; i < json_count(content); i++) {
        json_object *json = json_object_array_get_idx(content, i);
        struct jinja_value part = jinja_from_json(run, json, trust);
        if (json == conversation->continued_part) {
            struct jinja_dict *marked = jinja_dict_new(run);
            jinja_dict_update(run, marked, part.dict);
            set_member(run, marked, "text", text);
            part.dict = marked;
        }
        jinja_push(run, &parts, part);
    }
    return jinja_sequence(JINJA_LIST, parts);
}

/* A template may build a token around a role, as in '<|' + role + '|>', so only a word will do. */
static bool is_known_role(const struct chat_template *chat, struct str role)
{
    static const char *const usual[] = {"system",    "developer", "user",
                                        "assistant", "tool",      "function"};
    for (size_t i = 0; i < COUNT_OF(usual); i++) {
        if (str_is(role, usual[i]))
            return true;
    }
    for (size_t i = 0; i < role.length; i++) {
        if (!isalnum((uint8_t)role.data[i]) && role.data[i] != '_' && role.data[i] != '-')
            return false;
    }
    return role.length > 0 && chat_template_mentions(chat, role.data);
}

static enum text_trust trust_of_member(const struct chat_template *chat, const json_object *message,
                                       const char *key)
{
    static const char *const spoken[] = {"content", "reasoning_content", "thinking", "reasoning"};
    struct str role = json_to_str(json_member(message, "role"));
    if (strcmp(key, "role") == 0)
        return is_known_role(chat, role) ? TRUST_SERVER : TRUST_CLIENT;
    for (size_t i = 0; str_is(role, "assistant") && i < COUNT_OF(spoken); i++) {
        if (strcmp(key, spoken[i]) == 0)
            return TRUST_ASSISTANT;
    }
    return TRUST_CLIENT;
}

/* As transformers does, drops null members and offers reasoning under the names templates use. */
static struct jinja_dict *make_message(struct jinja_run *run, const struct chat_template *chat,
                                       json_object *json)
{
    json_object *reasoning = json_member(json, "reasoning_content");
    reasoning = reasoning ? reasoning : json_member(json, "thinking");
    reasoning = reasoning ? reasoning : json_member(json, "reasoning");
    struct jinja_value thought =
        jinja_from_json(run, reasoning, trust_of_member(chat, json, "reasoning"));
    struct jinja_dict *message = jinja_dict_new(run);
    if (reasoning)
        set_member(run, message, "thinking", thought);
    struct json_object_iter member;
    json_object_object_foreachC (json, member) {
        json_object *value = strcmp(member.key, "content") == 0 ? content_of(json) : member.val;
        if (value)
            set_member(run, message, member.key,
                       jinja_from_json(run, value, trust_of_member(chat, json, member.key)));
    }
    if (reasoning)
        set_member(run, message, "reasoning_content", thought);
    return message;
}

static void make_text_a_part(struct jinja_run *run, struct jinja_dict *message,
                             struct jinja_value text)
{
    struct jinja_dict *part = jinja_dict_new(run);
    set_member(run, part, "type", jinja_string(STR("text")));
    set_member(run, part, "text", text);
    struct jinja_list parts = {0};
    jinja_push(run, &parts, JINJA_VALUE(JINJA_DICT, .dict = part));
    set_member(run, message, "content", jinja_sequence(JINJA_LIST, parts));
}

static struct jinja_value make_messages(struct jinja_run *run,
                                        const struct conversation *conversation)
{
    size_t count = json_count(conversation->input->messages);
    struct jinja_value *messages = jinja_alloc(run, count, sizeof(*messages));
    for (size_t i = 0; i < count; i++) {
        json_object *json = json_object_array_get_idx(conversation->input->messages, i);
        if (!json_object_is_type(json, json_type_object))
            jinja_fail(run, "messages[%zu] must be an object", i);
        struct jinja_dict *message = make_message(run, conversation->chat, json);
        json_object *content = content_of(json);
        enum text_trust trust = trust_of_member(conversation->chat, json, "content");
        bool is_continued = i + 1 == count && conversation->continued.data;
        if (conversation->chat->needs_parts && json_to_str(content).data)
            make_text_a_part(run, message,
                             is_continued ? marked_content(run, conversation, content, trust)
                                          : jinja_from_json(run, content, trust));
        else if (is_continued)
            set_member(run, message, "content", marked_content(run, conversation, content, trust));
        messages[i] = JINJA_VALUE(JINJA_DICT, .dict = message);
    }
    return JINJA_VALUE(JINJA_LIST, .items = messages, .count = count);
}

static void set_members(struct jinja_run *run, struct jinja_dict *dict, json_object *members,
                        enum text_trust trust)
{
    if (members)
        jinja_dict_update(run, dict, jinja_from_json(run, members, trust).dict);
}

static const struct jinja_dict *make_variables(struct jinja_run *run, const void *context)
{
    const struct conversation *conversation = context;
    const struct chat_template_input *input = conversation->input;
    struct jinja_dict *variables = jinja_dict_new(run);
    set_members(run, variables, conversation->chat->tokens, TRUST_SERVER);
    set_member(run, variables, "documents", JINJA_NONE_VALUE);
    set_members(run, variables, conversation->chat->defaults, TRUST_SERVER);
    set_members(run, variables, input->variables, TRUST_CLIENT);
    set_member(run, variables, "messages", make_messages(run, conversation));
    set_member(run, variables, "tools", jinja_from_json(run, input->tools, TRUST_CLIENT));
    set_member(run, variables, "add_generation_prompt",
               jinja_boolean(input->add_generation_prompt));
    return variables;
}

static bool check_input(const struct chat_template_input *input, struct error *error)
{
    if (json_count(input->messages) == 0)
        return error_set(error, "messages must be a list of at least one message");
    if (input->tools && !json_object_is_type(input->tools, json_type_array))
        return error_set(error, "tools must be a list");
    for (size_t i = 0; i < json_count(input->tools); i++) {
        if (!json_object_is_type(json_object_array_get_idx(input->tools, i), json_type_object))
            return error_set(error, "tools[%zu] must be an object", i);
    }
    if (input->variables && !json_object_is_type(input->variables, json_type_object))
        return error_set(error, "chat_template_kwargs must be an object");
    if (chat_template_find_reserved(input->variables))
        return error_set(error, "%s belongs in the request itself, not in chat_template_kwargs",
                         chat_template_find_reserved(input->variables));
    return true;
}

/* Drops the last mark and all after it from the prompt that begins at `start`. */
static bool cut_at_mark(struct traced_text *out, size_t start, struct str continued,
                        struct error *error)
{
    struct str prompt = str_skip(buffer_str(&out->text), start);
    struct str kept = prompt;
    while (kept.length > 0 && !str_ends_with(kept, STR(CONTINUE_MARK)))
        kept.length--;
    if (kept.length == 0 ||
        str_find(prompt, jinja_strip_space(continued, JINJA_BOTH_SIDES)) == STR_NOT_FOUND) {
        traced_text_truncate(out, start);
        return error_set(error, "continue_final_message is set, but the template does not show the "
                                "last message in full");
    }
    /* A template that trims the mark's space would have trimmed the message's too. */
    bool is_trimmed = !str_starts_with(str_skip(prompt, kept.length), STR(" "));
    kept.length -= strlen(CONTINUE_MARK);
    traced_text_truncate(out,
                         start + (is_trimmed ? jinja_strip_space(kept, JINJA_RIGHT) : kept).length);
    return true;
}

bool chat_template_trace(const struct chat_template *chat, const struct chat_template_input *input,
                         struct traced_text *out, struct error *error)
{
    const struct jinja_template *template =
        chat->templates[input->tools && chat->templates[CHAT_WITH_TOOLS] ? CHAT_WITH_TOOLS
                                                                         : CHAT_PLAIN];
    if (!template)
        return error_set(error, "the model has no chat template; give one with --chat-template");
    struct conversation conversation = {.chat = chat, .input = input};
    if (!check_input(input, error) ||
        (input->continue_final_message && !find_continued_text(&conversation, error)))
        return false;
    struct jinja_render render = {.make_variables = make_variables,
                                  .context = &conversation,
                                  .now_s = input->now_s,
                                  .limits = JINJA_DEFAULT_LIMITS};
    size_t start = out->text.length;
    bool ok = jinja_render(template, &render, out, error);
    if (input->is_too_long)
        *input->is_too_long = render.used.steps == render.limits.steps;
    return ok && (!input->continue_final_message ||
                  cut_at_mark(out, start, conversation.continued, error));
}

bool chat_template_render(const struct chat_template *chat, const struct chat_template_input *input,
                          struct buffer *out, struct error *error)
{
    struct traced_text prompt = {0};
    bool ok = chat_template_trace(chat, input, &prompt, error);
    buffer_append(out, buffer_str(&prompt.text));
    traced_text_free(&prompt);
    return ok;
}
