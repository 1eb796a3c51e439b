#include "worker/generation/constraint/constraint.h"

#include <assert.h>

#include "worker/generation/constraint/parts.h"

/* What the reply's reader takes for markup must not count as a format's content too. */
static struct grammar_part markup(struct tree *tree, const struct reply_syntax *syntax,
                                  struct grammar_part part)
{
    return syntax->has_format ? GROUP(tree, GRAMMAR_SEQUENCE, part, leaf(GRAMMAR_COMMIT, STR("")))
                              : part;
}

/* One call's name and arguments, and what follows them short of the closer. */
static struct grammar_part named_call(struct tree *tree, const struct tools *tools,
                                      const struct call_format *format)
{
    struct grammar_part *each = tree_alloc(tree, tools->callable_count);
    for (size_t i = 0; i < tools->callable_count; i++) {
        const struct tool *tool = &tools->callable[i];
        each[i] = GROUP(tree, GRAMMAR_SEQUENCE, leaf(GRAMMAR_TEXT, tool->name),
                        marker(format->before_arguments),
                        tree_arguments(tree, tool, tools->required, format->notation));
    }
    return GROUP(tree, GRAMMAR_SEQUENCE,
                 tree_group(tree, GRAMMAR_CHOICE, each, tools->callable_count),
                 leaf(GRAMMAR_TEXT, format->end));
}

/* What follows an opener, up to and including the closer. */
static struct grammar_part after_opener(struct tree *tree, const struct tools *tools,
                                        const struct reply_syntax *syntax, bool is_at_name)
{
    const struct call_format *format = &call_formats[syntax->calls];
    struct grammar_part call = GROUP(tree, GRAMMAR_SEQUENCE,
                                     leaf(GRAMMAR_TEXT, is_at_name ? STR("") : format->before_name),
                                     named_call(tree, tools, format));
    if (format->is_list)
        call = GROUP(
            tree, GRAMMAR_SEQUENCE, leaf(GRAMMAR_SPACE, STR("")), leaf(GRAMMAR_TEXT, STR("[")),
            tree_several(tree, call, leaf(GRAMMAR_TEXT, format->separator), syntax->one_call));
    return GROUP(tree, GRAMMAR_SEQUENCE, call, marker(format->closer));
}

/* Llama 3's templates refuse a turn with several calls, so it is held to one. */
static struct grammar_part only_calls(struct tree *tree, const struct tools *tools,
                                      const struct reply_syntax *syntax)
{
    const struct call_format *format = &call_formats[syntax->calls];
    struct grammar_part opener = marker(format->opener);
    struct grammar_part rest = after_opener(tree, tools, syntax, false);
    if (syntax->calls == REPLY_LLAMA && tools->required)
        return rest;
    /* A model that has the choice may announce its call so. */
    if (syntax->calls == REPLY_LLAMA)
        return GROUP(tree, GRAMMAR_SEQUENCE, GROUP(tree, GRAMMAR_OPTIONAL, opener), rest);
    if (format->other_opener.length > 0 && !format->other_opens_name)
        opener = GROUP(tree, GRAMMAR_CHOICE, opener, marker(format->other_opener));
    return tree_several(tree, GROUP(tree, GRAMMAR_SEQUENCE, markup(tree, syntax, opener), rest),
                        leaf(GRAMMAR_TEXT, format->separator), syntax->one_call || format->is_list);
}

static struct grammar_part trigger(struct tree *tree, struct str opener, struct grammar_part then)
{
    struct grammar_part part = tree_group(tree, GRAMMAR_TRIGGER, &then, 1);
    part.text = opener;
    return part;
}

/* The model says what it likes, but a call that it begins is held to its tool. */
static struct grammar_part text_or_calls(struct tree *tree, const struct tools *tools,
                                         const struct reply_syntax *syntax)
{
    const struct call_format *format = &call_formats[syntax->calls];
    /* Bare JSON in mid-text is no call, so text must rather spell its opening some other way. */
    struct grammar_part impossible = {.kind = GRAMMAR_CHOICE};
    if (syntax->calls == REPLY_LLAMA)
        return GROUP(tree, GRAMMAR_CHOICE, only_calls(tree, tools, syntax),
                     trigger(tree, STR(REPLY_EXACT_OPENING), impossible));
    struct grammar_part usual =
        trigger(tree, format->opener, after_opener(tree, tools, syntax, false));
    if (format->other_opener.length == 0)
        return usual;
    return GROUP(tree, GRAMMAR_TRIGGERS, usual,
                 trigger(tree, format->other_opener,
                         after_opener(tree, tools, syntax, format->other_opens_name)));
}

static struct grammar_part answer(struct tree *tree, const struct format *format,
                                  const struct tools *tools, const struct reply_syntax *syntax)
{
    if (tools->required)
        return only_calls(tree, tools, syntax);
    if (format->kind == FORMAT_TEXT)
        return text_or_calls(tree, tools, syntax);
    if (tools->callable_count == 0)
        return tree_content(tree, format);
    return GROUP(tree, GRAMMAR_CHOICE, tree_content(tree, format), only_calls(tree, tools, syntax));
}

static struct grammar_part optional_marker(struct tree *tree, const struct reply_syntax *syntax,
                                           struct str text)
{
    return text.length > 0 ? GROUP(tree, GRAMMAR_OPTIONAL, markup(tree, syntax, marker(text)))
                           : marker(text);
}

/* From just after its opener, up to where the answer starts. */
static struct grammar_part thought(struct tree *tree, const struct reply_syntax *syntax)
{
    const struct thought_format *format = &thought_formats[syntax->thought];
    struct grammar_part other_closer = marker(format->other_closer);
    struct grammar_part until =
        tree_group(tree, GRAMMAR_UNTIL, &other_closer, other_closer.text.length > 0);
    until.text = format->closer;
    size_t gap_count = strlen(format->gaps);
    struct grammar_part *gaps = tree_alloc(tree, gap_count);
    for (size_t i = 0; i < gap_count; i++)
        gaps[i] = leaf(GRAMMAR_TEXT, (struct str){&format->gaps[i], 1});
    struct grammar_part gap = tree_group(tree, GRAMMAR_CHOICE, gaps, gap_count);
    gap = GROUP(tree, GRAMMAR_OPTIONAL, markup(tree, syntax, gap));
    static_assert(REPLY_MAX_GAPS == 2, "the grammar has as many gaps as the reader drops");
    return GROUP(tree, GRAMMAR_SEQUENCE, until, gap, gap,
                 optional_marker(tree, syntax, format->answer_opener));
}

static struct grammar_part after_thinking(struct tree *tree, const struct reply_syntax *syntax,
                                          struct grammar_part rest)
{
    const struct thought_format *format = &thought_formats[syntax->thought];
    if (syntax->thinking == REPLY_NO_THINKING)
        return rest;
    struct grammar_part first = thought(tree, syntax);
    struct grammar_part opener = marker(format->opener);
    if (format->other_opener.length > 0)
        opener = GROUP(tree, GRAMMAR_CHOICE, opener, marker(format->other_opener));
    if (syntax->thinking == REPLY_MAY_THINK)
        first = GROUP(tree, GRAMMAR_OPTIONAL, markup(tree, syntax, opener), first);
    return GROUP(tree, GRAMMAR_SEQUENCE, first, rest,
                 optional_marker(tree, syntax, format->answer_closer));
}

bool constraint_compile(struct grammar_library *library, uint64_t tenant,
                        const struct format *format, const struct tools *tools,
                        struct reply_syntax *syntax, struct grammar **grammar,
                        struct http_problem *problem)
{
    if (format->kind == FORMAT_TEXT && !tools->required && !tools_any_strict(tools))
        return true;
    syntax->thought_must_close = true;
    syntax->has_format = format->kind != FORMAT_TEXT;
    struct tree tree = {0};
    struct grammar_part root =
        syntax->thought == REPLY_HARMONY_THOUGHT
            ? constraint_harmony(&tree, format, tools, syntax)
            : after_thinking(&tree, syntax, answer(&tree, format, tools, syntax));
    root.tenant = tenant;
    /* JSON may as well start with a space. */
    root.keeps_leading_space =
        format->continues_prompt && format->kind != FORMAT_OBJECT && format->kind != FORMAT_SCHEMA;
    struct error error;
    *grammar = grammar_compile(library, &root, &error);
    tree_free(&tree);
    if (*grammar)
        return true;
    bool blames_tools = tools->required || format->kind == FORMAT_TEXT ||
                        str_starts_with(str_from(error.message), STR("tools["));
    return http_problem_set(problem, 400, NULL, blames_tools ? "tools" : format->param, "%s",
                            error.message);
}
