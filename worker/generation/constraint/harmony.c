/* The grammar of a reply in Harmony: see worker/text/reply/harmony.c. An end token ends it. */
#include "worker/generation/constraint/parts.h"

#define TEXT(literal) leaf(GRAMMAR_TEXT, STR(literal))
#define TOKEN(literal) leaf(GRAMMAR_TOKEN, STR(literal))
#define FREE_TEXT leaf(GRAMMAR_TRIGGERS, STR(""))

static struct grammar_part next_message(struct tree *tree)
{
    return GROUP(tree, GRAMMAR_SEQUENCE, TOKEN(HARMONY_END), TOKEN(HARMONY_START),
                 TEXT("assistant"));
}

static struct grammar_part channel(struct tree *tree, struct grammar_part name)
{
    return GROUP(tree, GRAMMAR_SEQUENCE, TOKEN(HARMONY_CHANNEL), name);
}

/* The end of a header, which may say that the message is JSON. */
static struct grammar_part before_json(struct tree *tree)
{
    struct grammar_part constrain = GROUP(
        tree, GRAMMAR_SEQUENCE, GROUP(tree, GRAMMAR_OPTIONAL, TEXT(" ")), TOKEN(HARMONY_CONSTRAIN));
    struct grammar_part type = GROUP(
        tree, GRAMMAR_OPTIONAL, GROUP(tree, GRAMMAR_CHOICE, constrain, TEXT(" ")), TEXT("json"));
    return GROUP(tree, GRAMMAR_SEQUENCE, type, TOKEN(HARMONY_MESSAGE));
}

/* From the name on. */
static struct grammar_part named_call(struct tree *tree, const struct tools *tools,
                                      struct grammar_part after_name)
{
    struct grammar_part *each = tree_alloc(tree, tools->callable_count);
    for (size_t i = 0; i < tools->callable_count; i++) {
        const struct tool *tool = &tools->callable[i];
        each[i] = GROUP(tree, GRAMMAR_SEQUENCE, leaf(GRAMMAR_TEXT, tool->name), after_name,
                        tree_arguments(tree, tool, tools->required, NOTATION_JSON));
    }
    return tree_group(tree, GRAMMAR_CHOICE, each, tools->callable_count);
}

/*
 * The recipient may come after the channel, or before it as in the template. The model also calls
 * functions as it calls its built-in tools: on the analysis channel, with "code" as the type.
 */
static struct grammar_part calls(struct tree *tree, const struct tools *tools, bool only_one)
{
    struct grammar_part recipient = TEXT(" to=" HARMONY_NAMESPACE);
    struct grammar_part either =
        channel(tree, GROUP(tree, GRAMMAR_CHOICE, TEXT("commentary"), TEXT("analysis")));
    struct grammar_part type =
        GROUP(tree, GRAMMAR_CHOICE, before_json(tree),
              GROUP(tree, GRAMMAR_SEQUENCE, TEXT(" code"), TOKEN(HARMONY_MESSAGE)));
    struct grammar_part after =
        GROUP(tree, GRAMMAR_SEQUENCE, either, recipient, named_call(tree, tools, type));
    struct grammar_part before =
        GROUP(tree, GRAMMAR_SEQUENCE, recipient,
              named_call(tree, tools, GROUP(tree, GRAMMAR_SEQUENCE, either, type)));
    return tree_several(tree, GROUP(tree, GRAMMAR_CHOICE, after, before), next_message(tree),
                        only_one);
}

/* The rest of a final message that the prompt has begun. */
static struct grammar_part continued(struct tree *tree, const struct format *format,
                                     const struct tools *tools, const struct reply_syntax *syntax)
{
    if (tools->required)
        return GROUP(tree, GRAMMAR_SEQUENCE, next_message(tree),
                     calls(tree, tools, syntax->one_call));
    return format->kind == FORMAT_TEXT ? FREE_TEXT : tree_content(tree, format);
}

struct grammar_part constraint_harmony(struct tree *tree, const struct format *format,
                                       const struct tools *tools, const struct reply_syntax *syntax)
{
    if (syntax->thinking == REPLY_NO_THINKING)
        return continued(tree, format, tools, syntax);
    bool is_free = format->kind == FORMAT_TEXT && !tools->required;
    /* Commentary with no recipient is content. What is enforced comes after one thought at most. */
    struct grammar_part aside =
        is_free ? GROUP(tree, GRAMMAR_CHOICE, TEXT("analysis"), TEXT("commentary"))
                : TEXT("analysis");
    struct grammar_part asides =
        GROUP(tree, is_free ? GRAMMAR_REPEAT : GRAMMAR_SEQUENCE, channel(tree, aside),
              TOKEN(HARMONY_MESSAGE), FREE_TEXT, next_message(tree));

    struct grammar_part endings[2];
    size_t count = 0;
    if (tools->callable_count > 0)
        endings[count++] = calls(tree, tools, syntax->one_call);
    if (!tools->required)
        endings[count++] =
            GROUP(tree, GRAMMAR_SEQUENCE, channel(tree, TEXT("final")), before_json(tree),
                  is_free ? FREE_TEXT : tree_content(tree, format));
    return GROUP(tree, GRAMMAR_SEQUENCE, GROUP(tree, GRAMMAR_OPTIONAL, asides),
                 tree_group(tree, GRAMMAR_CHOICE, endings, count));
}
