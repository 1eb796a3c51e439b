/* The first problem is the one that is reported. Its place is only looked for then. */
#include "worker/text/grammar/schema/compiler.h"

#include "common/base/utf8.h"
#include "worker/text/grammar/limits.h"
#include "worker/text/grammar/work.h"

#define MEMBER_WORK 40
#define MAX_SHOWN_PATH 300

void schema_fail(struct schema_compiler *compiler, const char *format, ...)
{
    if (compiler->failed)
        return;
    struct buffer text = {0};
    va_list arguments;
    va_start(arguments, format);
    buffer_format_list(&text, format, arguments);
    va_end(arguments);
    const char *name = compiler->part && compiler->part->name ? compiler->part->name : "the schema";
    error_set(compiler->error, "%s: %s", name, buffer_str(&text).data);
    buffer_free(&text);
    compiler->failed = true;
}

bool schema_spend(struct schema_compiler *compiler, size_t work)
{
    compiler->work -= (int64_t)work;
    if (!work_remains(&compiler->work) || compiler->program->is_full)
        schema_fail(compiler,
                    "it is too complex: a grammar may have %d nodes, one string or number %d "
                    "states, and compiling %d steps",
                    GRAMMAR_MAX_NODES, GRAMMAR_MAX_STATES, GRAMMAR_MAX_COMPILE_WORK);
    return !compiler->failed;
}

/* Appends the JSON pointer from `value` to `wanted`, if there is one. */
static bool find_path(const json_object *value, const json_object *wanted, struct buffer *path)
{
    if (value == wanted)
        return true;
    size_t length = path->length;
    for (size_t i = 0; i < json_count(value); i++) {
        buffer_format(path, "/%zu", i);
        if (find_path(json_object_array_get_idx(value, i), wanted, path))
            return true;
        buffer_truncate(path, length);
    }
    if (!json_object_is_type(value, json_type_object))
        return false;
    json_object_object_foreach (value, name, member) {
        buffer_append_byte(path, '/');
        for (const char *at = name; *at; at++)
            buffer_append(path, *at == '~'   ? STR("~0")
                                : *at == '/' ? STR("~1")
                                             : (struct str){at, 1});
        if (find_path(member, wanted, path))
            return true;
        buffer_truncate(path, length);
    }
    return false;
}

void schema_refuse(struct schema_compiler *compiler, const json_object *schema, const char *keyword,
                   const char *format, ...)
{
    if (compiler->failed || (compiler->part->lenient && compiler->work >= 0))
        return;
    struct buffer path = {0};
    struct buffer text = {0};
    find_path(compiler->part->schema, schema, &path);
    struct str shown = str_take(buffer_str(&path), MAX_SHOWN_PATH);
    shown = str_take(shown, utf8_valid_length(shown));
    va_list arguments;
    va_start(arguments, format);
    buffer_format_list(&text, format, arguments);
    va_end(arguments);
    schema_fail(compiler, "`%s` at #%.*s%s %s", keyword, STR_ARG(shown),
                shown.length < path.length ? "..." : "", buffer_str(&text).data);
    buffer_free(&path);
    buffer_free(&text);
}

bool schema_check_keywords(struct schema_compiler *compiler, const json_object *schema)
{
    bool has_own = false;
    enum draft draft = schema_draft(compiler, schema);
    json_object_object_foreach (schema, name, value) {
        enum keyword keyword = keyword_named(name);
        has_own |= keyword >= KEYWORD_TYPE && keyword < KEYWORD_COUNT;
        size_t members = json_object_is_type(value, json_type_object)
                             ? (size_t)json_object_object_length(value)
                             : json_count(value);
        schema_spend(compiler, MEMBER_WORK + members);
        const char *problem = keyword_problem(name, value, draft);
        if (problem)
            schema_refuse(compiler, schema, name, "%s", problem);
    }
    return has_own;
}

bool schema_check_depth(struct schema_compiler *compiler, uint32_t depth)
{
    if (depth > GRAMMAR_MAX_DEPTH)
        schema_fail(compiler,
                    "`$ref`, `allOf`, `anyOf` and `oneOf` go round in a circle, or nest more than "
                    "%d deep, within one value",
                    GRAMMAR_MAX_DEPTH);
    return schema_spend(compiler, MEMBER_WORK);
}
