#include "tests/support/unit.h"

#include <stdlib.h>
#include <unistd.h>

#include "common/base/memory.h"
#include "common/base/thread.h"
#include "worker/text/chat_template.h"

#define HELLO "{\"messages\": [{\"role\": \"user\", \"content\": \"{{ 1 }} \"}]"

/* A model's files. Those left NULL do not exist. */
struct files {
    const char *jinja;
    const char *config;
    const char *separate;
    const char *processor;
    const char *map;
    const char *override;
};

static void put_file(const char *name, const char *content)
{
    char *path = unit_write_file(name, str_from(content ? content : ""));
    if (!content)
        assert_int_equal(unlink(path), 0);
    free(path);
}

static struct chat_template *try_load(struct files files, struct error *error)
{
    put_file("chat_template.jinja", files.jinja);
    put_file("tokenizer_config.json", files.config);
    put_file("chat_template.json", files.separate);
    put_file("processor_config.json", files.processor);
    put_file("special_tokens_map.json", files.map);
    return chat_template_load(unit_folder(), files.override, error);
}

static struct chat_template *load(struct files files)
{
    struct error error;
    struct chat_template *chat = try_load(files, &error);
    if (!chat)
        fail_msg("%s", error.message);
    return chat;
}

/* Appends the prompt, or else "error: " and the message. */
static void render(const struct chat_template *chat, const char *request_text, struct buffer *out)
{
    struct error error;
    json_object *request = json_parse(str_from(request_text), &error);
    struct chat_template_input input = {
        .messages = json_member(request, "messages"),
        .tools = json_member(request, "tools"),
        .variables = json_member(request, "variables"),
        .continue_final_message = json_member(request, "continue"),
        .now_s = 86400,
    };
    if (!request || !chat_template_render(chat, &input, out, &error))
        buffer_format(out, "error: %s", error.message);
    json_object_put(request);
}

static void assert_gives(struct files files, const char *request, const char *expected)
{
    struct chat_template *chat = load(files);
    struct buffer out = {0};
    buffer_append(&out, STR("kept"));
    render(chat, request, &out);
    assert_str_equal(str_take(buffer_str(&out), 4), "kept");
    assert_str_equal(str_skip(buffer_str(&out), 4), expected);
    buffer_free(&out);
    chat_template_free(chat);
}

static void assert_refused(struct files files, const char *message)
{
    struct error error;
    assert_null(try_load(files, &error));
    assert_contains(error.message, message);
}

static uint64_t hash_of(struct files files)
{
    struct chat_template *chat = load(files);
    uint64_t hash = chat_template_hash(chat);
    chat_template_free(chat);
    return hash;
}

TEST(sources_have_an_order)
{
    char *path = unit_write_file("mine.txt", STR("path"));
    struct files files = {.processor = "{\"chat_template\": \"processor\"}", .config = "{}"};
    assert_gives(files, HELLO "}", "processor");
    files.separate = "{\"chat_template\": \"separate\"}";
    assert_gives(files, HELLO "}", "separate");
    files.config = "{\"chat_template\": \"config\"}";
    assert_gives(files, HELLO "}", "config");
    files.jinja = "\xEF\xBB\xBF{% if 1 %}\r\nfile\r\n{% endif %}\r\n";
    assert_gives(files, HELLO "}", "file\n");
    files.jinja = "{{ broken";
    files.override = path;
    assert_gives(files, HELLO "}", "path");
    files.override = "{{ 'text' }}";
    assert_gives(files, HELLO "}", "text");
    free(path);
}

TEST(tools_choose_among_named_templates)
{
    struct files files = {.config =
                              "{\"chat_template\": [{\"name\": \"rag\", \"template\": \"{{\"},"
                              "{\"name\": \"tool_use\", \"template\": \"tools\"},"
                              "{\"name\": \"default\", \"template\": \"chat\"}]}"};
    assert_gives(files, HELLO "}", "chat");
    assert_gives(files, HELLO ", \"tools\": []}", "tools");
}

TEST(a_model_may_have_no_template)
{
    struct chat_template *chat = load((struct files){0});
    assert_false(chat_template_exists(chat));
    assert_false(chat_template_mentions(chat, "user"));
    assert_str_equal(chat_template_special_token(chat, "eos_token"), "");
    chat_template_free(chat);
    assert_gives((struct files){0}, HELLO "}",
                 "error: the model has no chat template; give one with --chat-template");
}

TEST(special_tokens_come_from_both_files)
{
    struct files files = {
        .jinja = "{{ bos_token }} {{ eos_token }} {{ pad_token }} {{ unk_token is defined }}",
        .config =
            "{\"bos_token\": {\"content\": \"<s>\"}, \"eos_token\": \"old\", \"unk_token\": null}",
        .map = "{\"eos_token\": {\"content\": \"</s>\"}, \"pad_token\": \"_\"}",
    };
    assert_gives(files, HELLO "}", "<s> </s> _ False");
    files.config = "{\"added_tokens_decoder\": {}, \"bos_token\": null, \"eos_token\": \"new\"}";
    assert_gives(files, HELLO "}", " new _ False");
    struct chat_template *chat = load(files);
    assert_str_equal(chat_template_special_token(chat, "eos_token"), "new");
    assert_str_equal(chat_template_special_token(chat, "other"), "");
    chat_template_free(chat);
}

TEST(bad_files_are_named)
{
    assert_refused((struct files){.jinja = "\n{% if %}"}, "chat_template.jinja: line 2: expected");
    assert_refused((struct files){.config = "{\"chat_template\": \"\\n\\n{{ ) }}\"}"},
                   "tokenizer_config.json: line 3");
    assert_refused((struct files){.config = "{\"chat_template\": 1}"},
                   "must be a string or a list");
    assert_refused((struct files){.config = "{\"chat_template\": [{}]}"}, "entry 0 needs a name");
    assert_refused((struct files){.config = "{\"eos_token\": 2}"}, "eos_token must be a string");
    assert_refused((struct files){.map = "{"}, "special_tokens_map.json: invalid JSON");
    assert_refused((struct files){.override = "chatml"}, "--chat-template: cannot open chatml");
}

TEST(mentions_are_string_literals)
{
    struct chat_template *chat =
        load((struct files){.jinja = "{# 'comment' #}text{{ name in ['developer', 'tools'] }}"});
    assert_true(chat_template_mentions(chat, "developer"));
    static const char *const others[] = {"comment", "text", "name", "tool"};
    for (size_t i = 0; i < COUNT_OF(others); i++)
        assert_false(chat_template_mentions(chat, others[i]));
    chat_template_free(chat);
}

TEST(the_hash_follows_the_content_and_not_the_file)
{
    uint64_t hash = hash_of((struct files){.jinja = "a\n"});
    assert_int_equal(hash, hash_of((struct files){.config = "{\"chat_template\": \"a\"}"}));
    assert_int_not_equal(hash, hash_of((struct files){.jinja = "b\n"}));
    uint64_t with_bos = hash_of((struct files){.jinja = "a\n", .map = "{\"bos_token\": \"x\"}"});
    assert_int_not_equal(with_bos, hash);
    assert_int_not_equal(with_bos,
                         hash_of((struct files){.jinja = "a\n", .map = "{\"eos_token\": \"x\"}"}));
}

TEST(requests_are_data_and_are_checked)
{
    struct files files = {.jinja =
                              "{{ strftime_now('%F') }} {{ messages[0].content }}{{ extra }}."};
    static const char *const cases[][2] = {
        {HELLO ", \"variables\": {\"extra\": \"{% if %}\"}}", "1970-01-02 {{ 1 }} {% if %}."},
        {HELLO ", \"continue\": true}", "1970-01-02 {{ 1 }} "},
        {"{\"messages\": []}", "error: messages must be a list of at least one message"},
        {"{\"messages\": [{}, 1]}", "error: messages[1] must be an object"},
        {HELLO ", \"tools\": {}}", "error: tools must be a list"},
        {HELLO ", \"tools\": [null]}", "error: tools[0] must be an object"},
        {HELLO ", \"variables\": []}", "error: chat_template_kwargs must be an object"},
        {HELLO ", \"variables\": {\"messages\": []}}",
         "error: messages belongs in the request itself, not in chat_template_kwargs"},
        {"{\"messages\": [{\"content\": [1]}], \"continue\": true}",
         "error: continue_final_message is set, but the last message has no text"},
        {"{\"messages\": [{}, {\"content\": \"a\"}], \"continue\": true}",
         "error: continue_final_message is set, but the template does not show the last message in "
         "full"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_gives(files, cases[i][0], cases[i][1]);
    assert_gives((struct files){.jinja = "lost{{ raise_exception('100%s wrong') }}"}, HELLO "}",
                 "error: 100%s wrong");
}

struct renderer {
    pthread_t thread;
    const struct chat_template *chat;
    char *request;
    struct buffer out;
};

static void *render_often(void *context)
{
    struct renderer *renderer = context;
    for (int i = 0; i < 500; i++)
        render(renderer->chat, renderer->request, &renderer->out);
    return NULL;
}

TEST(threads_share_a_template)
{
    struct chat_template *chat = load((struct files){.jinja = "{{ 'a' 'b' 'c' + mark }}"});
    struct renderer renderers[4];
    struct error error;
    for (size_t i = 0; i < COUNT_OF(renderers); i++) {
        renderers[i] = (struct renderer){.chat = chat};
        renderers[i].request = memory_format("%s, \"variables\": {\"mark\": \"%zu\"}}", HELLO, i);
        assert_true(
            thread_start(&renderers[i].thread, "render", render_often, &renderers[i], &error));
    }
    for (size_t i = 0; i < COUNT_OF(renderers); i++) {
        pthread_join(renderers[i].thread, NULL);
        struct buffer expected = {0};
        for (int time = 0; time < 500; time++)
            buffer_format(&expected, "abc%zu", i);
        assert_str_equal(buffer_str(&renderers[i].out), expected.data);
        buffer_free(&expected);
        buffer_free(&renderers[i].out);
        free(renderers[i].request);
    }
    chat_template_free(chat);
}

TEST(a_blank_template_is_no_template)
{
    assert_gives((struct files){.jinja = "\r\n", .config = "{\"chat_template\": \"config\"}"},
                 HELLO "}", "config");
    assert_gives((struct files){.config = "{\"chat_template\": \"\"}"}, HELLO "}",
                 "error: the model has no chat template; give one with --chat-template");
    char *path = unit_write_file("blank.jinja", STR(""));
    assert_refused((struct files){.jinja = "file", .override = path}, "blank.jinja is empty");
    free(path);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sources_have_an_order),
        cmocka_unit_test(tools_choose_among_named_templates),
        cmocka_unit_test(a_model_may_have_no_template),
        cmocka_unit_test(special_tokens_come_from_both_files),
        cmocka_unit_test(bad_files_are_named),
        cmocka_unit_test(mentions_are_string_literals),
        cmocka_unit_test(the_hash_follows_the_content_and_not_the_file),
        cmocka_unit_test(requests_are_data_and_are_checked),
        cmocka_unit_test(threads_share_a_template),
        cmocka_unit_test(a_blank_template_is_no_template),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
