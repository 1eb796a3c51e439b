/*
 * What differs between the notations: strings, and the marks around an object's properties.
 *
 * A string that has no escapes ends where its reader says so. It must therefore not hold what ends
 * one, nor read as a value of another type.
 */
#include <stdlib.h>

#include "common/base/memory.h"
#include "worker/text/grammar/schema/compiler.h"

/* Not the whole quote: a string then still takes every plain token, which makes masks quick. */
#define ENDS_GEMMA_STRING "<\\|\""
#define ENDS_XML_STRING NOTATION_XML_CLOSE "|\\n" NOTATION_XML_OPEN "|\\n</function>\\n</tool_call>"
#define BARE_NAME(marks)                                                                           \
    "^[^\\x00-\\x20" marks "]([^\\x00-\\x1f" marks "]*[^\\x00-\\x20" marks "])?$"
#define GAP "[ \\t\\r\\n]*"
#define INTEGER "-?(0|[1-9][0-9]*)"

static void remove_like(struct schema_compiler *compiler, struct dfa *texts, const char *pattern)
{
    const struct dfa *unwanted =
        schema_pattern(compiler, NULL, KEYWORD_PATTERN, str_from(pattern), REGEX_WIDE);
    if (unwanted)
        dfa_subtract(texts, unwanted, &compiler->work);
}

/* Strings */

static void remove_other_types(struct schema_compiler *compiler, struct dfa *texts)
{
    static const struct {
        unsigned type;
        const char *pattern;
    } spellings[] = {
        {TYPE_NULL, "(null|None)" GAP "$"},
        {TYPE_BOOLEAN, "([tT]rue|[fF]alse)" GAP "$"},
        {TYPE_INTEGER, INTEGER GAP "$"},
        {TYPE_FRACTION, INTEGER "(\\.[0-9]+)?([eE][+-]?[0-9]+)?" GAP "$"},
        {TYPE_ARRAY, "\\["},
        {TYPE_OBJECT, "\\{"},
    };
    struct buffer pattern = {0};
    for (size_t i = 0; i < COUNT_OF(spellings); i++) {
        if (compiler->writing.json_types & spellings[i].type)
            buffer_format(&pattern, "%s%s", pattern.length > 0 ? "|" : "^" GAP "(",
                          spellings[i].pattern);
    }
    if (pattern.length > 0) {
        buffer_append_byte(&pattern, ')');
        remove_like(compiler, texts, pattern.data);
    }
    buffer_free(&pattern);
}

uint32_t notation_string_rule(struct schema_compiler *compiler, const struct schema_list *term,
                              struct dfa texts)
{
    if (compiler->writing.form == WRITING_JSON)
        return schema_texts_rule(compiler, term, texts, SPELLING_JSON_QUOTES);
    if (compiler->writing.form == WRITING_GEMMA) {
        remove_like(compiler, &texts, ENDS_GEMMA_STRING);
        return schema_texts_rule(compiler, term, texts, SPELLING_GEMMA_QUOTES);
    }
    remove_like(compiler, &texts, ENDS_XML_STRING);
    remove_other_types(compiler, &texts);
    return schema_texts_rule(compiler, term, texts, SPELLING_NO_QUOTES);
}

const struct dfa *notation_unwritable(struct schema_compiler *compiler, enum notation notation)
{
    struct str pattern = notation == NOTATION_XML ? STR(ENDS_XML_STRING) : STR(ENDS_GEMMA_STRING);
    return schema_pattern(compiler, NULL, KEYWORD_PATTERN, pattern, REGEX_WIDE);
}

unsigned notation_types(const struct schema_compiler *compiler, unsigned types)
{
    if (compiler->writing.form != WRITING_PARAMETER)
        return types;
    unsigned misread = types & ~(compiler->writing.json_types | TYPE_STRING);
    return types & ~(misread & TYPE_NUMBER ? misread | TYPE_NUMBER : misread);
}

/* Objects */

static bool is_xml(const struct schema_compiler *compiler)
{
    return compiler->writing.form == WRITING_PARAMETERS;
}

static const struct dfa *bare_names(struct schema_compiler *compiler)
{
    struct str pattern = is_xml(compiler) ? STR(BARE_NAME("<>")) : STR(BARE_NAME("<>\":,{}\\[\\]"));
    return schema_pattern(compiler, NULL, KEYWORD_PATTERN, pattern, REGEX_NARROW);
}

static bool is_bare_name(struct schema_compiler *compiler, struct str name)
{
    const struct dfa *bare = compiler->writing.form == WRITING_JSON ? NULL : bare_names(compiler);
    return bare && dfa_matches(bare, name);
}

bool notation_takes_name(struct schema_compiler *compiler, struct str name)
{
    return !is_xml(compiler) || is_bare_name(compiler, name);
}

uint32_t notation_name(struct schema_compiler *compiler, struct str name, uint32_t next)
{
    if (!is_bare_name(compiler, name))
        return spelling_quoted(&compiler->spelling, name, next);
    next = program_text(compiler->program, name, next);
    return is_xml(compiler) ? program_text(compiler->program, STR(NOTATION_XML_OPEN), next) : next;
}

/* A parameter that any alternative of the schema names is read by the types of that name. */
static void remove_typed_names(struct schema_compiler *compiler, struct dfa *names)
{
    const struct intern *typed = &compiler->parameters.names;
    struct str *texts = memory_alloc(typed->count, sizeof(*texts));
    for (uint32_t i = 0; i < typed->count; i++)
        texts[i] = intern_key(typed, i);
    struct dfa unwanted = dfa_of_texts(texts, typed->count, &compiler->work);
    dfa_subtract(names, &unwanted, &compiler->work);
    dfa_free(&unwanted);
    free(texts);
}

uint32_t notation_names_rule(struct schema_compiler *compiler, const struct schema_list *term,
                             struct dfa names)
{
    const struct dfa *bare = compiler->writing.form == WRITING_JSON ? NULL : bare_names(compiler);
    if (!bare)
        return schema_texts_rule(compiler, term, names, SPELLING_JSON_QUOTES);
    if (is_xml(compiler)) {
        dfa_intersect(&names, bare, &compiler->work);
        remove_typed_names(compiler, &names);
        return program_text(compiler->program, STR(NOTATION_XML_OPEN),
                            schema_texts_rule(compiler, term, names, SPELLING_NO_QUOTES));
    }
    struct dfa plain = dfa_at_least(0, &compiler->work);
    dfa_intersect(&plain, &names, &compiler->work);
    dfa_intersect(&plain, bare, &compiler->work);
    uint32_t rule = schema_texts_rule(compiler, term, plain, SPELLING_NO_QUOTES);
    return program_fork(compiler->program, rule,
                        schema_texts_rule(compiler, term, names, SPELLING_JSON_QUOTES));
}

uint32_t notation_value_rule(struct schema_compiler *compiler, const struct str *name,
                             struct schema_list *schemas)
{
    struct schema_writing outer = compiler->writing;
    if (is_xml(compiler))
        compiler->writing = (struct schema_writing){
            WRITING_PARAMETER,
            name ? parameter_types_of(&compiler->parameters, *name) : compiler->parameters.others};
    uint32_t rule = schema_value_rule(compiler, schemas);
    compiler->writing = outer;
    return rule;
}

uint32_t notation_mark(struct schema_compiler *compiler, enum notation_mark mark, uint32_t next)
{
    struct spelling *spelling = &compiler->spelling;
    struct program *program = compiler->program;
    if (is_xml(compiler) && mark == NOTATION_AFTER_NAME)
        return program_text(program, STR(">\n"), next);
    if (is_xml(compiler) && mark == NOTATION_AFTER_VALUE)
        return program_text(program, STR("\n" NOTATION_XML_CLOSE "\n"), next);
    if (is_xml(compiler))
        return next;
    switch (mark) {
    case NOTATION_OPEN:
        return program_text(program, STR("{"), next);
    case NOTATION_BEFORE_FIRST:
        return spelling_space(spelling, next);
    case NOTATION_AFTER_NAME:
        return spelling_separator(spelling, ':', next);
    case NOTATION_AFTER_VALUE:
        return next;
    case NOTATION_BETWEEN:
        return spelling_separator(spelling, ',', next);
    case NOTATION_CLOSE:
        return spelling_space(spelling, program_text(program, STR("}"), next));
    }
    return PROGRAM_FAIL;
}
