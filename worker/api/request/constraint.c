#include "worker/api/request/constraint.h"

#include <stdlib.h>

#include "common/base/memory.h"
#include "worker/api/chat_style.h"

/* Owns the memory of a tree of parts. */
struct tree {
    void **blocks;
    size_t count;
    size_t capacity;
};

static void *keep(struct tree *tree, void *block)
{
    tree->blocks = memory_grow(tree->blocks, &tree->capacity, tree->count + 1, sizeof(block));
    tree->blocks[tree->count++] = block;
    return block;
}

static struct grammar_part leaf(enum grammar_kind kind, const char *text)
{
    return (struct grammar_part){.kind = kind, .text = str_from(text)};
}

static struct grammar_part group(struct tree *tree, enum grammar_kind kind,
                                 const struct grammar_part *parts, size_t count)
{
    return (struct grammar_part){
        .kind = kind,
        .parts = keep(tree, memory_copy(parts, count * sizeof(*parts))),
        .part_count = count,
    };
}

#define GROUP(tree, kind, ...)                                                                     \
    group(tree, kind, (struct grammar_part[]){__VA_ARGS__},                                        \
          COUNT_OF(((struct grammar_part[]){__VA_ARGS__})))

static struct grammar_part arguments_of(struct tree *tree, const struct tool *tool, bool required)
{
    bool follows_schema = required || tool->strict;
    if (follows_schema && !tool->parameters)
        return leaf(GRAMMAR_TEXT, "{}");
    return (struct grammar_part){
        .kind = GRAMMAR_JSON,
        .schema = follows_schema ? tool->parameters : NULL,
        .name = keep(tree, memory_format("tools[%zu].function.parameters", tool->index)),
        .object_only = true,
        .lenient = !tool->strict,
    };
}

/* What stands between a call's markers. */
static struct grammar_part call_body(struct tree *tree, const struct tools *tools,
                                     const struct call_markup *markup)
{
    struct grammar_part *each = keep(tree, memory_alloc(tools->callable_count, sizeof(*each)));
    for (size_t i = 0; i < tools->callable_count; i++) {
        const struct tool *tool = &tools->callable[i];
        char *head = memory_format("%.*s%s", STR_ARG(tool->name), markup->before_arguments);
        each[i] = GROUP(tree, GRAMMAR_SEQUENCE, leaf(GRAMMAR_TEXT, keep(tree, head)),
                        arguments_of(tree, tool, tools->required));
    }
    return GROUP(tree, GRAMMAR_SEQUENCE, leaf(GRAMMAR_TEXT, markup->before_name),
                 group(tree, GRAMMAR_CHOICE, each, tools->callable_count),
                 leaf(GRAMMAR_TEXT, markup->end));
}

/* Llama 3's templates refuse a turn with several calls, so it is held to one. */
static struct grammar_part only_calls(struct tree *tree, const struct tools *tools,
                                      const struct reply_syntax *syntax)
{
    struct grammar_part body = call_body(tree, tools, chat_style_markup(syntax->calls));
    if (syntax->calls == REPLY_LLAMA && tools->required)
        return body;
    /* A model that has the choice may announce its call so. */
    if (syntax->calls == REPLY_LLAMA)
        return GROUP(tree, GRAMMAR_SEQUENCE,
                     GROUP(tree, GRAMMAR_OPTIONAL, leaf(GRAMMAR_MARKER, REPLY_PYTHON_TAG)), body);
    struct grammar_part call = GROUP(tree, GRAMMAR_SEQUENCE, leaf(GRAMMAR_MARKER, REPLY_CALL_OPEN),
                                     body, leaf(GRAMMAR_MARKER, REPLY_CALL_CLOSE));
    if (syntax->one_call)
        return call;
    struct grammar_part more = GROUP(tree, GRAMMAR_REPEAT, leaf(GRAMMAR_TEXT, "\n"), call);
    return GROUP(tree, GRAMMAR_SEQUENCE, call, GROUP(tree, GRAMMAR_OPTIONAL, more));
}

static struct grammar_part trigger(struct tree *tree, const char *marker, struct grammar_part then)
{
    struct grammar_part part = group(tree, GRAMMAR_TRIGGER, &then, 1);
    part.text = str_from(marker);
    return part;
}

/* The model says what it likes, but a call that it begins is held to its tool. */
static struct grammar_part text_or_calls(struct tree *tree, const struct tools *tools,
                                         const struct reply_syntax *syntax)
{
    /* Bare JSON in mid-text is no call, so text must rather spell its opening some other way. */
    struct grammar_part impossible = {.kind = GRAMMAR_CHOICE};
    if (syntax->calls == REPLY_LLAMA)
        return GROUP(tree, GRAMMAR_CHOICE, only_calls(tree, tools, syntax),
                     trigger(tree, REPLY_EXACT_OPENING, impossible));
    return trigger(tree, REPLY_CALL_OPEN,
                   GROUP(tree, GRAMMAR_SEQUENCE,
                         call_body(tree, tools, chat_style_markup(syntax->calls)),
                         leaf(GRAMMAR_MARKER, REPLY_CALL_CLOSE)));
}

static struct grammar_part content(struct tree *tree, const struct format *format)
{
    if (format->kind != FORMAT_CHOICE)
        return (struct grammar_part){.kind = GRAMMAR_JSON,
                                     .schema = format->value,
                                     .name = format->param,
                                     .object_only = format->kind == FORMAT_OBJECT};
    size_t count = json_count(format->value);
    struct grammar_part *each = keep(tree, memory_alloc(count, sizeof(*each)));
    for (size_t i = 0; i < count; i++)
        each[i] = (struct grammar_part){
            .kind = GRAMMAR_TEXT, .text = json_to_str(json_object_array_get_idx(format->value, i))};
    return group(tree, GRAMMAR_CHOICE, each, count);
}

static struct grammar_part answer(struct tree *tree, const struct format *format,
                                  const struct tools *tools, const struct reply_syntax *syntax)
{
    if (tools->required)
        return only_calls(tree, tools, syntax);
    if (format->kind == FORMAT_TEXT)
        return text_or_calls(tree, tools, syntax);
    if (tools->callable_count == 0)
        return content(tree, format);
    return GROUP(tree, GRAMMAR_CHOICE, content(tree, format), only_calls(tree, tools, syntax));
}

static struct grammar_part after_thinking(struct tree *tree, enum reply_thinking thinking,
                                          struct grammar_part rest)
{
    if (thinking == REPLY_NO_THINKING)
        return rest;
    struct grammar_part newline = GROUP(tree, GRAMMAR_OPTIONAL, leaf(GRAMMAR_TEXT, "\n"));
    struct grammar_part thought =
        GROUP(tree, GRAMMAR_SEQUENCE, leaf(GRAMMAR_UNTIL, REPLY_THINK_CLOSE), newline, newline);
    if (thinking == REPLY_MAY_THINK)
        thought = GROUP(tree, GRAMMAR_OPTIONAL, leaf(GRAMMAR_MARKER, REPLY_THINK_OPEN), thought);
    return GROUP(tree, GRAMMAR_SEQUENCE, thought, rest);
}

bool constraint_compile(struct grammar_library *library, uint64_t tenant,
                        const struct format *format, const struct tools *tools,
                        struct reply_syntax *syntax, struct grammar **grammar,
                        struct http_problem *problem)
{
    if (format->kind == FORMAT_TEXT && !tools->required && !tools_any_strict(tools))
        return true;
    syntax->thought_must_close = true;
    struct tree tree = {0};
    struct grammar_part root =
        after_thinking(&tree, syntax->thinking, answer(&tree, format, tools, syntax));
    root.tenant = tenant;
    struct error error;
    *grammar = grammar_compile(library, &root, &error);
    for (size_t i = 0; i < tree.count; i++)
        free(tree.blocks[i]);
    free(tree.blocks);
    if (*grammar)
        return true;
    bool blames_tools = tools->required || format->kind == FORMAT_TEXT ||
                        str_starts_with(str_from(error.message), STR("tools["));
    return http_problem_set(problem, 400, NULL, blames_tools ? "tools" : format->param, "%s",
                            error.message);
}
