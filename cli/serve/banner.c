#include "cli/serve/banner.h"

#include "cli/terminal.h"
#include "common/base/json.h"

#define QUESTION "\"What is the capital of France?\""

static const struct {
    const char *path;
    const char *members;
} examples[] = {
    [MODEL_GENERATES] = {"/v1/chat/completions",
                         "\"messages\": [{\"role\": \"user\", \"content\": " QUESTION "}], "
                         "\"max_tokens\": 64, \"temperature\": 0"},
    [MODEL_EMBEDS] = {"/v1/embeddings", "\"input\": " QUESTION},
    [MODEL_SCORES] = {"/v1/rerank",
                      "\"query\": " QUESTION ", \"documents\": "
                      "[\"Bread is made of flour.\", \"Paris is the capital of France.\"]"},
};

/* Inside single quotes a shell gives meaning to nothing but the next single quote. */
static void write_quoted(struct buffer *out, struct str text)
{
    buffer_append_byte(out, '\'');
    for (size_t quote; (quote = str_find(text, STR("'"))) != STR_NOT_FOUND;) {
        terminal_append(out, str_take(text, quote));
        buffer_append(out, STR("'\\''"));
        text = str_skip(text, quote + 1);
    }
    terminal_append(out, text);
    buffer_append_byte(out, '\'');
}

void serve_write_banner(struct buffer *out, const char *model_name, enum model_task task,
                        const char *url, bool has_key)
{
    buffer_append(out, STR("Lockstep is serving "));
    terminal_append(out, str_from(model_name));
    buffer_format(out, " at %s\n\nTry it%s:\n\n  curl ", url,
                  has_key ? ", with the API key in LOCKSTEP_API_KEY" : "");

    struct buffer word = {0};
    buffer_format(&word, "%s%s", url, examples[task].path);
    /* The brackets of an IPv6 address are a pattern to a shell. */
    if (strchr(url, '['))
        write_quoted(out, buffer_str(&word));
    else
        buffer_append(out, buffer_str(&word));
    if (has_key)
        buffer_append(out, STR(" -H \"Authorization: Bearer $LOCKSTEP_API_KEY\""));
    buffer_append(out, STR(" -H 'Content-Type: application/json' -d "));

    buffer_truncate(&word, 0);
    buffer_append(&word, STR("{\"model\": "));
    json_write_string(&word, str_from(model_name));
    buffer_format(&word, ", %s}", examples[task].members);
    write_quoted(out, buffer_str(&word));
    buffer_append(out, STR("\n\n"));
    buffer_free(&word);
}
