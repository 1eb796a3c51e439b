#include "worker/text/jinja/jinja.h"

#include "common/base/file.h"
#include "common/base/utf8.h"
#include "worker/text/jinja/interpreter.h"

struct compilation {
    struct str source;
    struct jinja_template *template;
};

struct rendering {
    const struct jinja_template *template;
    const struct jinja_render *render;
};

static void compile(struct jinja_run *run, void *context)
{
    struct compilation *compilation = context;
    struct str source = compilation->source;
    if (source.length > JINJA_MAX_SOURCE_BYTES)
        jinja_fail(run, "%s is larger than the limit of %zu bytes", run->name,
                   JINJA_MAX_SOURCE_BYTES);
    size_t valid = utf8_valid_length(source);
    run->line = (uint32_t)file_line_at(source, valid);
    if (valid < source.length)
        jinja_fail(run, "the text is not valid UTF-8");

    struct jinja_template *template = jinja_alloc(run, 1, sizeof(*template));
    jinja_write(run, str_from(run->name));
    template->name = jinja_take_text(run, 0).data;
    jinja_parse(run, source, template);
    jinja_resolve(run, template);
    template->chunks = run->chunks;
    compilation->template = template;
}

struct jinja_template *jinja_compile(const char *name, struct str source, struct error *error)
{
    struct jinja_run run = {.name = name, .error = error, .limits = JINJA_DEFAULT_LIMITS};
    struct compilation compilation = {.source = source};
    if (!jinja_protect(&run, compile, &compilation))
        jinja_free_chunks(run.chunks);
    buffer_free(&run.text);
    buffer_free(&run.trust);
    return compilation.template;
}

void jinja_free(struct jinja_template *template)
{
    if (template)
        jinja_free_chunks(template->chunks);
}

bool jinja_has_literal(const struct jinja_template *template, struct str text)
{
    const struct jinja_list *literals = &template->literals->keys;
    for (size_t i = 0; i < literals->count; i++) {
        if (str_equal(literals->items[i].text, text))
            return true;
    }
    return false;
}

void jinja_list_constants(const struct jinja_template *template, struct buffer *out)
{
    for (size_t i = 0; i < template->constants.count; i++) {
        buffer_append(out, template->constants.items[i].text);
        buffer_append_byte(out, '\0');
    }
}

static struct jinja_value first_value(struct jinja_run *run, const struct jinja_dict *variables,
                                      struct jinja_value name)
{
    struct jinja_value value = jinja_dict_get(run, variables, name);
    if (value.kind != JINJA_ABSENT)
        return value;
    const struct jinja_function *function = jinja_find_function(jinja_globals, name.text);
    return function ? JINJA_VALUE(JINJA_FUNCTION, .function = function)
                    : jinja_undefined(name.text);
}

static void execute(struct jinja_run *run, void *context)
{
    const struct rendering *rendering = context;
    const struct jinja_template *template = rendering->template;
    const struct jinja_dict *variables =
        rendering->render->make_variables(run, rendering->render->context);
    const struct jinja_list *names = &template->symbols->keys;
    run->globals = jinja_alloc(run, names->count, sizeof(*run->globals));
    for (size_t i = 0; i < names->count; i++)
        run->globals[i] = template->is_own[i] ? jinja_undefined(names->items[i].text)
                                              : first_value(run, variables, names->items[i]);
    jinja_execute(run, NULL, template->body);
}

bool jinja_render(const struct jinja_template *template, struct jinja_render *render,
                  struct traced_text *out, struct error *error)
{
    struct jinja_run run = {
        .name = template->name, .error = error, .limits = render->limits, .now_s = render->now_s};
    bool ok = jinja_protect(&run, execute, &(struct rendering){template, render});
    if (ok) {
        buffer_append(&out->text, buffer_str(&run.text));
        buffer_append(&out->trust, (struct str){jinja_written_trust(&run, 0), run.text.length});
    }
    render->used = run.used;
    buffer_free(&run.text);
    buffer_free(&run.trust);
    jinja_free_chunks(run.chunks);
    return ok;
}
