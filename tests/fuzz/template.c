/* A Jinja template, and optionally a JSON object of variables to render it with. */
#include "tests/fuzz/support/fuzz.h"
#include "worker/text/jinja/value.h"

#define USUAL_VARIABLES                                                                            \
    "{\"messages\": [{\"role\": \"system\", \"content\": \" Be brief.\\n\"},"                      \
    " {\"role\": \"user\", \"content\": \"Gr\\u00fc\\u00dfe, \\ud83d\\ude00\"}],"                  \
    " \"n\": [3, -1, 2.5, null, true], \"d\": {\"b\": 1, \"a\": [\"x\"]}, \"s\": \"a b,C\"}"

/* Far below the real limits, so that an endless loop does not hold the fuzzer up. */
static const struct jinja_cost limits = {
    .steps = 20000, .memory_bytes = 256 * KIB, .text_bytes = 64 * KIB};

static const struct jinja_dict *make_variables(struct jinja_run *run, const void *context)
{
    return jinja_from_json(run, (json_object *)context, TRUST_CLIENT).dict;
}

static void render(const struct jinja_template *template, const json_object *variables)
{
    struct jinja_render render = {
        .make_variables = make_variables, .context = variables, .limits = limits};
    struct traced_text out = {0};
    struct error error;
    if (jinja_render(template, &render, &out, &error)) {
        fuzz_check_utf8(buffer_str(&out.text));
        assert(out.text.length <= limits.text_bytes);
    } else {
        fuzz_check_utf8(str_from(error.message)); /* a template may raise an empty one */
        assert(out.text.length == 0);
    }
    assert(render.used.steps <= limits.steps);
    assert(out.trust.length == out.text.length);
    traced_text_free(&out);
}

void fuzz_one(struct str input)
{
    struct error error = {0};
    struct jinja_template *template = jinja_compile("fuzz", fuzz_take_part(&input), &error);
    if (!template) {
        fuzz_check_error(&error);
        return;
    }
    json_object *variables = json_parse(input.length > 0 ? input : STR(USUAL_VARIABLES), &error);
    if (json_object_is_type(variables, json_type_object))
        render(template, variables);
    json_object_put(variables);
    jinja_free(template);
}
