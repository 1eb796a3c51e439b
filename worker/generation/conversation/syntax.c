#include "worker/generation/conversation/syntax.h"

#include <stdio.h>
#include <stdlib.h>

#include "common/base/memory.h"

static bool check_bare_names(const struct fields *fields, const struct tools *tools)
{
    for (size_t i = 0; i < tools->callable_count; i++) {
        /* A name has no NUL in it, and JSON's strings end with one. */
        if (!strpbrk(tools->callable[i].name.data, " <>[]{}"))
            continue;
        char param[48];
        snprintf(param, sizeof(param), "tools[%zu].function.name", tools->callable[i].index);
        return fields_refuse(fields, param,
                             "may have no space or bracket, since this model writes it unquoted");
    }
    return true;
}

static struct call_targets copy_targets(const struct tools *tools, enum notation notation)
{
    size_t count = tools->callable_count;
    struct str *names = memory_alloc(count, sizeof(*names));
    struct parameter_types *types =
        notation == NOTATION_XML ? memory_alloc(count, sizeof(*types)) : NULL;
    for (size_t i = 0; i < count; i++) {
        struct str name = tools->callable[i].name;
        names[i] = (struct str){memory_copy(name.data, name.length), name.length};
        if (types)
            types[i] = parameter_types_find(tools->callable[i].parameters);
    }
    return (struct call_targets){names, types, count};
}

bool syntax_set_calls(struct reply_syntax *syntax, const struct chat_style *style,
                      const struct fields *fields, const struct tools *tools)
{
    if (tools->callable_count == 0)
        return true;
    if (style->calls == REPLY_NO_CALLS && !tools->required)
        return fields_refuse(fields, "tool_choice",
                             "cannot be auto, since this model's chat template writes calls in a "
                             "format that is not supported; use required or name a function");
    /* Under a grammar, any model can write bare JSON. */
    syntax->calls = style->calls == REPLY_NO_CALLS ? REPLY_LLAMA : style->calls;
    const struct call_format *format = &call_formats[syntax->calls];
    if (format->has_bare_names && !check_bare_names(fields, tools))
        return false;
    syntax->one_call = !tools->parallel;
    syntax->only_calls = tools->required;
    syntax->exact = syntax->calls == REPLY_LLAMA && tools_any_strict(tools);
    syntax->targets = copy_targets(tools, format->notation);
    return true;
}

void syntax_allow_late_thought(struct reply_syntax *syntax, const struct chat_style *style)
{
    if (syntax->thinking == REPLY_NO_THINKING && thought_formats[syntax->thought].may_reopen)
        syntax->thinking = style->thinking;
}

void syntax_free(struct reply_syntax *syntax)
{
    struct call_targets *targets = &syntax->targets;
    for (size_t i = 0; i < targets->count; i++) {
        free((char *)targets->names[i].data);
        if (targets->types)
            parameter_types_free((struct parameter_types *)&targets->types[i]);
    }
    free((struct str *)targets->names);
    free((struct parameter_types *)targets->types);
}
