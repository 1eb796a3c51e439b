/* Finds a model's templates and special tokens in its files. */
#include <stdlib.h>
#include <xxhash.h>

#include "common/base/file.h"
#include "common/base/memory.h"
#include "worker/text/chat_template/parts.h"
#include "worker/text/tokenizer/config.h"

static const char *const purpose_names[] = {"default", "tool_use"};

static void add_to_hash(struct chat_template *chat, const char *name, struct str text)
{
    chat->hash = XXH3_64bits_withSeed(name, strlen(name), chat->hash);
    chat->hash = XXH3_64bits_withSeed(text.data, text.length, chat->hash);
}

static bool add_template(struct chat_template *chat, enum chat_purpose purpose, const char *origin,
                         struct str source, struct error *error)
{
    /* It could only give empty prompts. */
    if (str_trim(source).length == 0)
        return true;
    jinja_free(chat->templates[purpose]);
    if (purpose == CHAT_PLAIN) {
        buffer_truncate(&chat->source, 0);
        buffer_append(&chat->source, source);
    }
    chat->templates[purpose] = jinja_compile(origin, source, error);
    /* An editor's last newline is no part of the template. */
    add_to_hash(chat, purpose_names[purpose],
                str_take(source, source.length - str_ends_with(source, STR("\n"))));
    return chat->templates[purpose];
}

/* Errors in rendering go to clients, so a template knows its file's name but not the folder. */
static bool add_template_file(struct chat_template *chat, enum chat_purpose purpose,
                              const char *path, struct error *error)
{
    struct buffer source = {0};
    const char *slash = strrchr(path, '/');
    bool ok = file_read_text(path, JINJA_MAX_SOURCE_BYTES, &source, error);
    if (ok && !add_template(chat, purpose, slash ? slash + 1 : path, buffer_str(&source), error))
        ok = error_prefix(error, "cannot load %s", path);
    buffer_free(&source);
    return ok;
}

/* Reads the member chat_template: one text, or a list of {"name": ..., "template": ...}. */
static bool add_config_templates(struct chat_template *chat, const json_object *config,
                                 const char *origin, struct error *error)
{
    json_object *member = json_member(config, "chat_template");
    if (json_to_str(member).data)
        return add_template(chat, CHAT_PLAIN, origin, json_to_str(member), error);
    if (member && !json_object_is_type(member, json_type_array))
        return error_set(error, "%s must be a string or a list of named templates", origin);
    for (size_t i = 0; i < json_count(member); i++) {
        json_object *entry = json_object_array_get_idx(member, i);
        struct str name = json_to_str(json_member(entry, "name"));
        struct str source = json_to_str(json_member(entry, "template"));
        if (!name.data || !source.data)
            return error_set(error, "%s: entry %zu needs a name and a template", origin, i);
        for (enum chat_purpose purpose = 0; purpose < CHAT_PURPOSE_COUNT; purpose++) {
            if (str_is(name, purpose_names[purpose]) &&
                !add_template(chat, purpose, origin, source, error))
                return error_prefix(error, "the template named %s", purpose_names[purpose]);
        }
    }
    return true;
}

static bool load_templates(struct chat_template *chat, const char *folder,
                           const json_object *config, struct error *error)
{
    static const char *const files[] = {"chat_template.jinja",
                                        "additional_chat_templates/tool_use.jinja"};
    bool ok = true;
    for (enum chat_purpose purpose = 0; ok && purpose < CHAT_PURPOSE_COUNT; purpose++) {
        char *path = memory_format("%s/%s", folder, files[purpose]);
        ok = !file_exists(path) || add_template_file(chat, purpose, path, error);
        free(path);
    }
    if (!ok || chat_template_exists(chat))
        return ok;

    /* The others are the processor's, in a checkpoint that also has a vision tower. */
    static const char *const configs[] = {TOKENIZER_CONFIG_FILE, "chat_template.json",
                                          "processor_config.json"};
    for (size_t i = 0; ok && !chat_template_exists(chat) && i < COUNT_OF(configs); i++) {
        json_object *own = NULL;
        char *origin = memory_format("chat_template in %s", configs[i]);
        ok = (i == 0 || tokenizer_config_read_file(folder, configs[i], &own, error)) &&
             (add_config_templates(chat, i == 0 ? config : own, origin, error) ||
              error_prefix(error, "cannot load %s", folder));
        free(origin);
        json_object_put(own);
    }
    return ok;
}

static bool load_override(struct chat_template *chat, const char *override, struct error *error)
{
    if (strstr(override, "{{") || strstr(override, "{%"))
        return add_template(chat, CHAT_PLAIN, "--chat-template", str_from(override), error);
    if (!add_template_file(chat, CHAT_PLAIN, override, error))
        return error_prefix(error, "--chat-template");
    return chat_template_exists(chat) || error_set(error, "--chat-template: %s is empty", override);
}

/* For a newer config, transformers ignores the map. A token that only the map names is kept. */
static void load_tokens(struct chat_template *chat, const struct tokenizer_config *config)
{
    chat->tokens = json_object_new_object();
    const json_object *sources[] = {config->named, config->is_older ? NULL : config->map};
    for (size_t i = 0; i < COUNT_OF(sources) && sources[i]; i++) {
        struct json_object_iter member;
        json_object_object_foreachC (sources[i], member) {
            struct str text = tokenizer_config_content(member.val);
            if (!text.data || json_member(chat->tokens, member.key) ||
                (i > 0 && json_object_object_get_ex(config->settings, member.key, NULL)))
                continue;
            json_object_object_add(chat->tokens, member.key,
                                   json_object_new_string_len(text.data, (int)text.length));
            add_to_hash(chat, member.key, text);
        }
    }
    chat->control_tokens = json_object_get(config->control);
    for (size_t i = 0; i < json_count(chat->control_tokens); i++)
        add_to_hash(chat, "control",
                    json_to_str(json_object_array_get_idx(chat->control_tokens, i)));
}

static bool shows_a_question(const struct chat_template *chat)
{
    struct error unused;
    struct chat_template_input input = {
        .messages =
            json_parse(STR("[{\"role\": \"user\", \"content\": \"probe_text\"}]"), &unused)};
    struct buffer prompt = {0};
    chat_template_render(chat, &input, &prompt, &unused);
    bool shows = str_find(buffer_str(&prompt), STR("probe_text")) != STR_NOT_FOUND;
    buffer_free(&prompt);
    json_object_put(input.messages);
    return shows;
}

/* Templates that were written for images may drop content that is a plain string. */
static void probe_parts(struct chat_template *chat)
{
    if (!chat_template_mentions(chat, "text") || shows_a_question(chat))
        return;
    chat->needs_parts = true; /* to try it that way */
    chat->needs_parts = shows_a_question(chat);
}

struct chat_template *chat_template_load(const char *folder, const char *override,
                                         struct error *error)
{
    struct chat_template *chat = memory_alloc(1, sizeof(*chat));
    struct tokenizer_config config;
    bool ok = tokenizer_config_read(&config, folder, error);
    if (ok)
        load_tokens(chat, &config);
    ok = ok && (override ? load_override(chat, override, error)
                         : load_templates(chat, folder, config.settings, error));
    tokenizer_config_free(&config);
    if (!ok) {
        chat_template_free(chat);
        return NULL;
    }
    probe_parts(chat);
    return chat;
}

const char *chat_template_find_reserved(const json_object *variables)
{
    static const char *const reserved[] = {"messages", "tools", "add_generation_prompt",
                                           "continue_final_message"};
    for (size_t i = 0; i < COUNT_OF(reserved); i++) {
        if (json_member(variables, reserved[i]))
            return reserved[i];
    }
    return NULL;
}

bool chat_template_set_defaults(struct chat_template *chat, struct str text, struct error *error)
{
    chat->defaults = json_parse(text, error);
    if (!chat->defaults)
        return false;
    if (!json_object_is_type(chat->defaults, json_type_object))
        return error_set(error, "expected a JSON object");
    if (chat_template_find_reserved(chat->defaults))
        return error_set(error, "%s belongs in each request, and cannot have a default",
                         chat_template_find_reserved(chat->defaults));
    add_to_hash(chat, "defaults",
                str_from(json_object_to_json_string_ext(chat->defaults, JSON_C_TO_STRING_PLAIN)));
    return true;
}

void chat_template_free(struct chat_template *chat)
{
    if (!chat)
        return;
    for (enum chat_purpose purpose = 0; purpose < CHAT_PURPOSE_COUNT; purpose++)
        jinja_free(chat->templates[purpose]);
    buffer_free(&chat->source);
    json_object_put(chat->tokens);
    json_object_put(chat->defaults);
    json_object_put(chat->control_tokens);
    free(chat);
}

struct str chat_template_source(const struct chat_template *chat)
{
    return buffer_str(&chat->source);
}

bool chat_template_exists(const struct chat_template *chat)
{
    return chat->templates[CHAT_PLAIN] || chat->templates[CHAT_WITH_TOOLS];
}

struct str chat_template_special_token(const struct chat_template *chat, const char *name)
{
    struct str token = json_to_str(json_member(chat->tokens, name));
    return token.data ? token : STR("");
}

bool chat_template_mentions(const struct chat_template *chat, const char *word)
{
    for (enum chat_purpose purpose = 0; purpose < CHAT_PURPOSE_COUNT; purpose++) {
        if (chat->templates[purpose] && jinja_has_literal(chat->templates[purpose], str_from(word)))
            return true;
    }
    return false;
}

void chat_template_list_constants(const struct chat_template *chat, struct buffer *out)
{
    for (enum chat_purpose purpose = 0; purpose < CHAT_PURPOSE_COUNT; purpose++) {
        if (chat->templates[purpose])
            jinja_list_constants(chat->templates[purpose], out);
    }
}

bool chat_template_names_token(const struct chat_template *chat, struct str token)
{
    struct json_object_iter member;
    json_object_object_foreachC (chat->tokens, member) {
        if (str_equal(json_to_str(member.val), token))
            return true;
    }
    for (size_t i = 0; i < json_count(chat->control_tokens); i++) {
        if (str_equal(json_to_str(json_object_array_get_idx(chat->control_tokens, i)), token))
            return true;
    }
    return false;
}

uint64_t chat_template_hash(const struct chat_template *chat)
{
    return chat->hash;
}
