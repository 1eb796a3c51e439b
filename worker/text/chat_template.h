/*
 * Turns a conversation into a prompt with the model's own Jinja template, as apply_chat_template
 * does in the transformers library. A loaded template never changes, so any number of threads may
 * use it at once.
 */
#pragma once

#include "common/base/json.h"
#include "worker/text/trust.h"

struct chat_template;

/*
 * Reads the template from the first of these in `folder` that has one: chat_template.jinja (with
 * additional_chat_templates/tool_use.jinja), tokenizer_config.json, chat_template.json,
 * processor_config.json. A model with no template, or a blank one, loads too. `override`, which may
 * be NULL, replaces the template: it is Jinja text if it holds "{{" or "{%", and otherwise a file's
 * path. A syntax error names file and line.
 */
struct chat_template *chat_template_load(const char *folder, const char *override,
                                         struct error *error);
/* Variables for requests that do not set them. `text` is a JSON object. Call it before any use. */
bool chat_template_set_defaults(struct chat_template *chat, struct str text, struct error *error);
void chat_template_free(struct chat_template *chat);

bool chat_template_exists(const struct chat_template *chat);
/* The Jinja text for a chat without tools, borrowed; empty if there is none. */
struct str chat_template_source(const struct chat_template *chat);
/* The text of a special token such as "eos_token", borrowed; empty if the model has none. */
struct str chat_template_special_token(const struct chat_template *chat, const char *name);
/* Whether `word`, such as "developer", is one of the template's string literals. */
bool chat_template_mentions(const struct chat_template *chat, const char *word);
/* Appends the template's strings and its text outside tags, each with a NUL after it. */
void chat_template_list_constants(const struct chat_template *chat, struct buffer *out);
/* Whether the model's files give `token` a name, or list it under "chat_control_tokens". */
bool chat_template_names_token(const struct chat_template *chat, struct str token);
/* Changes with the template's text, the special tokens and the defaults. */
uint64_t chat_template_hash(const struct chat_template *chat);

/*
 * The template is to see the list `parts`, which this takes over, in place of the message's
 * content. That ends if the content is replaced.
 */
void chat_template_attach_parts(json_object *message, json_object *parts);

/* Its JSON is borrowed and only read. Its text must be valid UTF-8, as json_parse() ensures. */
struct chat_template_input {
    json_object *messages;       /* an array */
    json_object *tools;          /* an array, or NULL */
    json_object *variables;      /* an object of further variables, or NULL */
    bool add_generation_prompt;  /* end with the opening of the assistant's turn */
    bool continue_final_message; /* end where the last message's text ends */
    int64_t now_s;               /* seconds since 1970, which strftime_now() shows in UTC */
    bool *is_too_long;           /* NULL, or set to whether the rendering used up its steps */
};

/*
 * Appends the prompt to `out`, or on failure nothing. When the template calls raise_exception(),
 * its message is the error.
 */
bool chat_template_render(const struct chat_template *chat, const struct chat_template_input *input,
                          struct buffer *out, struct error *error);
/*
 * The same, with the trust of each byte. The input has TRUST_CLIENT, except for a role that is
 * known, an assistant's content and reasoning, and strings from traced_text_to_json().
 */
bool chat_template_trace(const struct chat_template *chat, const struct chat_template_input *input,
                         struct traced_text *out, struct error *error);
