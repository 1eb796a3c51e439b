#include "worker/generation/constraint/parts.h"

#include <stdlib.h>

#include "common/base/memory.h"

static void *keep(struct tree *tree, void *block)
{
    tree->blocks = memory_grow(tree->blocks, &tree->capacity, tree->count + 1, sizeof(block));
    tree->blocks[tree->count++] = block;
    return block;
}

void tree_free(struct tree *tree)
{
    for (size_t i = 0; i < tree->count; i++)
        free(tree->blocks[i]);
    free(tree->blocks);
}

struct grammar_part *tree_alloc(struct tree *tree, size_t count)
{
    return keep(tree, memory_alloc(count, sizeof(struct grammar_part)));
}

struct grammar_part tree_group(struct tree *tree, enum grammar_kind kind,
                               const struct grammar_part *parts, size_t count)
{
    return (struct grammar_part){
        .kind = kind,
        .parts = keep(tree, memory_copy(parts, count * sizeof(*parts))),
        .part_count = count,
    };
}

struct grammar_part tree_several(struct tree *tree, struct grammar_part part,
                                 struct grammar_part separator, bool only_one)
{
    if (only_one)
        return part;
    struct grammar_part more = GROUP(tree, GRAMMAR_REPEAT, separator, part);
    return GROUP(tree, GRAMMAR_SEQUENCE, part, GROUP(tree, GRAMMAR_OPTIONAL, more));
}

struct grammar_part tree_arguments(struct tree *tree, const struct tool *tool, bool required,
                                   enum notation notation)
{
    if (tool->input_kind == TOOL_REGEX || tool->input_kind == TOOL_LARK)
        return (struct grammar_part){
            .kind = tool->input_kind == TOOL_REGEX ? GRAMMAR_REGEX : GRAMMAR_EBNF,
            .text = tool->input_grammar,
            .name = keep(tree, memory_format("tools[%zu].format.definition", tool->index)),
            .notation = notation,
            .argument = STR(TOOL_INPUT),
        };
    bool follows_schema = required || tool->strict || tool->wants_schema;
    if (follows_schema && !tool->parameters)
        return leaf(GRAMMAR_TEXT, notation == NOTATION_XML ? STR("") : STR("{}"));
    return (struct grammar_part){
        .kind = GRAMMAR_JSON,
        .schema = follows_schema ? tool->parameters : NULL,
        .name = keep(tree, memory_format("tools[%zu].function.parameters", tool->index)),
        .object_only = true,
        .lenient = !tool->strict,
        .notation = notation,
    };
}

struct grammar_part tree_content(struct tree *tree, const struct format *format)
{
    if (format->kind == FORMAT_REGEX || format->kind == FORMAT_EBNF)
        return (struct grammar_part){
            .kind = format->kind == FORMAT_REGEX ? GRAMMAR_REGEX : GRAMMAR_EBNF,
            .text = json_to_str(format->value),
            .name = format->param,
        };
    if (format->kind != FORMAT_CHOICE)
        return (struct grammar_part){.kind = GRAMMAR_JSON,
                                     .schema = format->value,
                                     .name = format->param,
                                     .object_only = format->kind == FORMAT_OBJECT};
    size_t count = json_count(format->value);
    struct grammar_part *each = tree_alloc(tree, count);
    for (size_t i = 0; i < count; i++)
        each[i] = leaf(GRAMMAR_TEXT, json_to_str(json_object_array_get_idx(format->value, i)));
    return tree_group(tree, GRAMMAR_CHOICE, each, count);
}
