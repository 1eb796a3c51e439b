/* The EBNF of llama.cpp and xgrammar: root ::= "yes" | [0-9]+ rest */
#include <ctype.h>

#include "worker/text/grammar/ebnf/reader.h"

static bool sees_definition(const struct reader *reader)
{
    struct reader ahead = *reader;
    if (reader_take_name(&ahead).length == 0)
        return false;
    reader_skip(&ahead);
    return reader_sees(&ahead, "::=");
}

/* \d, \s and \w, and their negations, all in ASCII. */
static bool take_shorthand(struct reader *reader, struct charset *set)
{
    struct str escape = str_take(reader->rest, 2);
    if (escape.length < 2 || escape.data[0] != '\\' || !isalpha((unsigned char)escape.data[1]) ||
        !strchr("dDsSwW", escape.data[1]))
        return false;
    size_t place;
    struct error error;
    struct regex_node *choice =
        regex_parse_python(escape, REGEX_ASCII, reader->work, &place, &error);
    reader->rest = str_skip(reader->rest, escape.length);
    if (choice)
        charset_add_all(set, &choice->last->last->set);
    else
        reader_fail(reader, escape.data, "%s", error.message);
    regex_node_free(choice);
    return true;
}

static struct regex_node *read_class(struct reader *reader, const char *place)
{
    struct regex_node *node = reader_node(reader, REGEX_SET);
    bool is_negated = reader_take(reader, "^");
    while (!reader->failed && !reader_take(reader, "]")) {
        const char *member = reader->rest.data;
        if (reader->rest.length == 0 || reader_sees(reader, "\n"))
            reader_fail(reader, place, "a class is not closed on its line");
        if (take_shorthand(reader, &node->set))
            continue;
        uint32_t low = reader_take_character(reader);
        uint32_t high = low;
        if (reader->rest.length > 1 && !reader_sees(reader, "-]") && reader_take(reader, "-"))
            high = reader_take_character(reader);
        if (high < low)
            reader_fail(reader, member, "a range is out of order");
        else
            charset_add(&node->set, low, high);
    }
    (is_negated ? charset_invert : charset_sort)(&node->set);
    return node;
}

static void refuse_atom(struct reader *reader)
{
    const char *place = reader->rest.data;
    if (reader_sees(reader, "<") || reader_sees(reader, "!<"))
        reader_fail(reader, place, "tokens in angle brackets are not supported; write a literal");
    else
        reader_fail(reader, place, "a literal, a class, a group or a rule's name must come");
}

static struct regex_node *read_atom(struct reader *reader)
{
    static const char *const macros[] = {"TagDispatch(", "TokenTagDispatch(", "Token(",
                                         "ExcludeToken(", "Regex("};
    const char *place = reader->rest.data;
    if (reader_sees(reader, "\"") || reader_sees(reader, "'"))
        return reader_literal(reader);
    if (reader_take(reader, "["))
        return read_class(reader, place);
    if (reader_take(reader, ".")) {
        struct regex_node *any = reader_node(reader, REGEX_SET);
        charset_invert(&any->set);
        return any;
    }
    /* xgrammar's hint of what follows a rule only makes its masks quicker. */
    if (reader_sees(reader, "(="))
        return reader_repeat(reader, reader_group(reader, ")"), 0, 0);
    for (size_t i = 0; i < COUNT_OF(macros); i++) {
        if (reader_sees(reader, macros[i]))
            reader_fail(reader, place, "xgrammar's macros are not supported");
    }
    struct str name = reader_take_name(reader);
    if (name.length == 0)
        refuse_atom(reader);
    return reader_reference(reader, name, place);
}

static void read_definitions(struct reader *reader)
{
    /* An expression ends only where the next definition starts. */
    while (reader->rest.length > 0) {
        struct str name = reader_take_name(reader);
        reader_skip(reader);
        reader_take_token(reader, "::=");
        reader_define(reader, name, name.data, reader_choice(reader));
    }
    reader->rules->root = intern_find(&reader->rules->names, STR("root"));
    if (reader->rules->root == INTERN_NONE)
        reader_fail(reader, reader->source.data, "no rule is named `root`");
}

const struct reader_spelling gbnf_spelling = {
    .name_marks = "-.",
    .sees_definition = sees_definition,
    .read_atom = read_atom,
    .read_definitions = read_definitions,
};
