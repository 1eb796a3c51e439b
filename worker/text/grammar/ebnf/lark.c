/*
 * Lark's spelling: start: "yes" | NUMBER rest. There is no lexer, so a terminal is a rule like any
 * other, except that what is ignored may come before it and not inside it.
 */
#include <ctype.h>

#include "worker/text/grammar/ebnf/reader.h"

/* No grammar can spell these names. */
#define IGNORED STR("%ignore")
#define ROOT STR("%root")

#define DECIMAL "([0-9]+\\.[0-9]*|\\.[0-9]+)"
#define EXPONENT "([eE][+-]?[0-9]+)"
#define FLOAT "([0-9]+" EXPONENT "|" DECIMAL EXPONENT "?)"

/* What %import common has. */
static const struct {
    const char *name;
    const char *pattern;
} common_terminals[] = {
    {"DIGIT", "[0-9]"},
    {"HEXDIGIT", "[0-9a-fA-F]"},
    {"INT", "[0-9]+"},
    {"SIGNED_INT", "[+-]?[0-9]+"},
    {"DECIMAL", DECIMAL},
    {"_EXP", EXPONENT},
    {"FLOAT", FLOAT},
    {"SIGNED_FLOAT", "[+-]?" FLOAT},
    {"NUMBER", FLOAT "|[0-9]+"},
    {"SIGNED_NUMBER", "[+-]?(" FLOAT "|[0-9]+)"},
    {"ESCAPED_STRING", "\"([^\"\\\\\\n]|\\\\.)*\""},
    {"LCASE_LETTER", "[a-z]"},
    {"UCASE_LETTER", "[A-Z]"},
    {"LETTER", "[a-zA-Z]"},
    {"WORD", "[a-zA-Z]+"},
    {"CNAME", "[_a-zA-Z][_a-zA-Z0-9]*"},
    {"WS_INLINE", "[ \\t]+"},
    {"WS", "[ \\t\\f\\r\\n]+"},
    {"CR", "\\r"},
    {"LF", "\\n"},
    {"NEWLINE", "(\\r?\\n)+"},
    {"SH_COMMENT", "#.*"},
    {"CPP_COMMENT", "//.*"},
    {"C_COMMENT", "/\\*([^*]|\\*+[^*/])*\\*+/"},
    {"SQL_COMMENT", "--.*"},
};

/* Such as ?name.2: with all but the name thrown away, since it shapes only a parse tree. */
static struct str take_head(struct reader *reader)
{
    reader_take(reader, "!");
    reader_take(reader, "?");
    reader_take(reader, "!");
    struct str name = reader_take_name(reader);
    reader_skip(reader);
    if (reader_take_token(reader, ".")) {
        reader_take(reader, "+");
        reader_take_name(reader);
        reader_skip(reader);
    }
    return name;
}

static bool is_at_line_start(const struct reader *reader)
{
    const char *at = reader->rest.data;
    while (at > reader->source.data && (at[-1] == ' ' || at[-1] == '\t'))
        at--;
    return at == reader->source.data || at[-1] == '\n' || (unsigned char)at[-1] == 0xA0;
}

/* Also rule{parameter}: and rule[option]:, which are then refused by name. */
static bool sees_definition(const struct reader *reader)
{
    if (!is_at_line_start(reader))
        return false;
    struct reader ahead = *reader;
    if (reader_sees(&ahead, "%"))
        return true;
    if (take_head(&ahead).length == 0)
        return false;
    if (reader_sees(&ahead, "{") || reader_sees(&ahead, "[")) {
        struct str line = str_split(&ahead.rest, '\n');
        return str_find(line, line.data[0] == '{' ? STR("}:") : STR("]:")) != STR_NOT_FOUND;
    }
    return reader_sees(&ahead, ":");
}

static bool is_terminal_name(struct str name)
{
    while (str_starts_with(name, STR("_")))
        name = str_skip(name, 1);
    return name.length > 0 && isupper((unsigned char)*name.data);
}

/* Laziness */

static bool has_more_after_lazy(const struct regex_node *node, bool is_followed)
{
    if (node->is_lazy && is_followed)
        return true;
    for (const struct regex_node *child = node->last; child; child = child->previous) {
        if (has_more_after_lazy(child, is_followed))
            return true;
        is_followed |= node->kind == REGEX_SEQUENCE;
    }
    return false;
}

static bool may_end_greedily(const struct regex_node *node)
{
    if (node->kind == REGEX_REPEAT && !node->is_lazy && node->min < node->max)
        return true;
    for (const struct regex_node *child = node->last; child;
         child = node->kind == REGEX_CHOICE ? child->previous : NULL) {
        if (may_end_greedily(child))
            return true;
    }
    return false;
}

/* Whether a lexer would take the shortest match, as with ".*?". */
static bool stops_early(const struct regex_node *body)
{
    return has_more_after_lazy(body, false) && !may_end_greedily(body);
}

static void define_terminal(struct reader *reader, struct str name, const char *place,
                            struct regex_node *body)
{
    uint32_t number = reader_define(reader, name, place, body);
    reader->rules->at[number].is_shortest = stops_early(body);
}

/* A terminal with no name, which needs a rule of its own only to stop early. */
static struct regex_node *anonymous(struct reader *reader, const char *place,
                                    struct regex_node *body)
{
    if (!stops_early(body))
        return body;
    struct buffer name = {0};
    buffer_format(&name, "%%%u", reader->rules->names.count);
    define_terminal(reader, buffer_str(&name), place, body);
    struct regex_node *reference = reader_reference(reader, buffer_str(&name), place);
    buffer_free(&name);
    return reference;
}

/* Atoms */

/* Problems are placed from `place` on. */
static struct regex_node *parse_pattern(struct reader *reader, struct str pattern, unsigned flags,
                                        const char *place)
{
    size_t offset;
    struct error error;
    struct regex_node *node =
        regex_parse_python(pattern, flags | REGEX_TERMINAL, reader->work, &offset, &error);
    if (node)
        return node;
    reader_fail(reader, place + (place == pattern.data ? offset : 0), "%s", error.message);
    return reader_node(reader, REGEX_SEQUENCE);
}

static struct regex_node *read_pattern(struct reader *reader)
{
    struct str rest = str_skip(reader->rest, 1);
    size_t length = 0;
    while (length < rest.length && rest.data[length] != '/')
        length += rest.data[length] == '\\' ? 2 : 1;
    struct str pattern = str_take(rest, length);
    unsigned flags = 0;
    for (rest = str_skip(rest, length + 1); rest.length > 0 && regex_flag(*rest.data);
         rest = str_skip(rest, 1))
        flags |= regex_flag(*rest.data);
    if (length + 1 >= reader->rest.length ||
        (!(flags & REGEX_VERBOSE) && str_find(pattern, STR("\n")) != STR_NOT_FOUND)) {
        reader_fail(reader, reader->rest.data, "a regular expression is not closed on its line");
        return reader_node(reader, REGEX_SEQUENCE);
    }
    reader->rest = rest;
    return parse_pattern(reader, pattern, flags, pattern.data);
}

/* "text", "text"i or "a".."z". */
static struct regex_node *read_string(struct reader *reader)
{
    const char *place = reader->rest.data;
    struct regex_node *literal = reader_literal(reader);
    struct reader ahead = *reader;
    if (str_is(reader_take_name(&ahead), "i")) {
        reader_take(reader, "i");
        for (struct regex_node *child = literal->last; child; child = child->previous)
            charset_add_cases(&child->set, CHARSET_PLAIN_CASES);
        return literal;
    }
    reader_skip(reader);
    if (!reader_take_token(reader, ".."))
        return literal;
    bool has_end = reader_sees(reader, "\"") || reader_sees(reader, "'");
    struct regex_node *end = has_end ? reader_literal(reader) : reader_node(reader, REGEX_SEQUENCE);
    if (!literal->last || literal->last->previous || !end->last || end->last->previous ||
        end->last->set.ranges->low < literal->last->set.ranges->low)
        reader_fail(reader, place, "a range needs two single characters, in order");
    else
        literal->last->set.ranges->high = end->last->set.ranges->low;
    regex_node_free(end);
    return literal;
}

static struct regex_node *after_ignored(struct reader *reader, const char *place,
                                        struct regex_node *terminal)
{
    if (reader->is_in_terminal)
        return terminal;
    struct regex_node *sequence = reader_node(reader, REGEX_SEQUENCE);
    regex_node_adopt(sequence, reader_reference(reader, IGNORED, place));
    return regex_node_adopt(sequence, anonymous(reader, place, terminal));
}

static struct regex_node *read_name(struct reader *reader)
{
    const char *place = reader->rest.data;
    struct str name = reader_take_name(reader);
    if (name.length > 0 && reader_sees(reader, "{") && reader->rest.length > 1 &&
        !isdigit((unsigned char)reader->rest.data[1]) && !reader_sees(reader, "{,"))
        reader_fail(reader, place, "templates are not supported");
    else if (name.length == 0 && reader_sees(reader, "%"))
        reader_fail(reader, place, "%%json, %%regex and %%lark are not supported");
    else if (name.length == 0 && reader_sees(reader, "<"))
        reader_fail(reader, place, "tokens in angle brackets are not supported; write a literal");
    else if (name.length == 0)
        reader_fail(reader, place, "a literal, a regular expression, a group or a name must come");
    struct regex_node *reference = reader_reference(reader, name, place);
    return is_terminal_name(name) ? after_ignored(reader, place, reference) : reference;
}

static struct regex_node *read_atom(struct reader *reader)
{
    const char *place = reader->rest.data;
    if (reader_sees(reader, "["))
        return reader_repeat(reader, reader_group(reader, "]"), 0, 1);
    if (reader_sees(reader, "\"") || reader_sees(reader, "'"))
        return after_ignored(reader, place, read_string(reader));
    if (reader_sees(reader, "/"))
        return after_ignored(reader, place, read_pattern(reader));
    if (!reader_take_token(reader, "->"))
        return read_name(reader);
    if (reader_take_name(reader).length == 0)
        reader_fail(reader, place, "an alias needs a name");
    return reader_node(reader, REGEX_SEQUENCE);
}

/* Definitions */

static void import_terminal(struct reader *reader)
{
    struct str name = reader_take_name(reader);
    struct str alias = name;
    reader_skip(reader);
    if (reader_take_token(reader, "->"))
        alias = reader_take_name(reader);
    reader_skip(reader);
    for (size_t i = 0; i < COUNT_OF(common_terminals) && alias.length > 0; i++) {
        if (str_is(name, common_terminals[i].name)) {
            struct str pattern = str_from(common_terminals[i].pattern);
            reader_define(reader, alias, name.data, parse_pattern(reader, pattern, 0, name.data));
            return;
        }
    }
    reader_fail(reader, name.data, "`common` has no such terminal");
}

static void read_import(struct reader *reader, const char *place)
{
    bool is_common = str_is(reader_take_name(reader), "common");
    reader_skip(reader);
    if (is_common && reader_take(reader, ".")) {
        import_terminal(reader);
    } else if (is_common && reader_take_token(reader, "(")) {
        do
            import_terminal(reader);
        while (reader_take_token(reader, ","));
        if (!reader_take_token(reader, ")"))
            reader_fail(reader, place, "a list of imports is not closed");
    } else {
        reader_fail(reader, place, "only the terminals of `common` can be imported");
    }
}

static void read_directive(struct reader *reader, struct regex_node *ignored)
{
    const char *place = reader->rest.data;
    reader_take(reader, "%");
    struct str directive = reader_take_name(reader);
    reader_skip(reader);
    reader->is_in_terminal = true;
    if (str_is(directive, "import"))
        read_import(reader, place);
    else if (str_is(directive, "ignore"))
        regex_node_adopt(ignored, anonymous(reader, place, reader_choice(reader)));
    else
        reader_fail(reader, place, "of the directives, only %%import and %%ignore are supported");
}

static struct str read_rule(struct reader *reader)
{
    const char *place = reader->rest.data;
    struct str name = take_head(reader);
    if (name.length > 0 && reader_sees(reader, "{"))
        reader_fail(reader, place, "templates are not supported");
    else if (name.length > 0 && reader_sees(reader, "["))
        reader_fail(reader, place, "a rule's options are not supported");
    else if (reader_sees(reader, "::="))
        reader_fail(reader, place, "::= is GBNF, but the grammar began as Lark");
    else if (name.length == 0 || !reader_take_token(reader, ":"))
        reader_fail(reader, place, "a rule must begin as `name ::=` in GBNF, or `name:` in Lark");
    reader->is_in_terminal = is_terminal_name(name);
    if (reader->is_in_terminal)
        define_terminal(reader, name, place, reader_choice(reader));
    else
        reader_define(reader, name, place, reader_choice(reader));
    return name;
}

static void read_definitions(struct reader *reader)
{
    const char *top = reader->source.data;
    struct regex_node *ignored = reader_node(reader, REGEX_CHOICE);
    struct str start = {0};
    while (reader->rest.length > 0) {
        if (reader_sees(reader, "%")) {
            read_directive(reader, ignored);
            continue;
        }
        /* Without `start`, vLLM has taken the first rule. */
        struct str name = read_rule(reader);
        if (str_is(name, "start") || (start.length == 0 && !is_terminal_name(name)))
            start = name;
    }
    if (start.length == 0)
        reader_fail(reader, top, "no rule is named `start`");
    reader_define(reader, IGNORED, top,
                  reader_repeat(reader, ignored, 0, ignored->last ? REGEX_UNBOUNDED : 0));
    struct regex_node *root = reader_node(reader, REGEX_SEQUENCE);
    regex_node_adopt(root, reader_reference(reader, start, top));
    regex_node_adopt(root, reader_reference(reader, IGNORED, top));
    reader->rules->root = reader_define(reader, ROOT, top, root);
}

const struct reader_spelling lark_spelling = {
    .name_marks = "-",
    .keeps_unknown_escapes = true,
    .sees_definition = sees_definition,
    .read_atom = read_atom,
    .read_definitions = read_definitions,
};
