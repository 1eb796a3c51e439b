#include "worker/text/jinja/parser.h"

bool jinja_token_is(const struct jinja_token *token, const char *text)
{
    return (token->kind == JINJA_TOKEN_NAME || token->kind == JINJA_TOKEN_SIGN) &&
           str_is(token->text, text);
}

const struct jinja_token *jinja_parser_take(struct jinja_parser *parser)
{
    const struct jinja_token *token = parser->token;
    parser->run->line = token->line;
    parser->token = token->next;
    return token;
}

bool jinja_parser_accept(struct jinja_parser *parser, const char *text)
{
    if (!jinja_token_is(parser->token, text))
        return false;
    jinja_parser_take(parser);
    return true;
}

void jinja_parser_fail(struct jinja_parser *parser, const char *expected)
{
    const struct jinja_token *token = jinja_parser_take(parser);
    if (token->kind == JINJA_TOKEN_END)
        jinja_fail(parser->run, "expected %s, but the template ends", expected);
    jinja_fail(parser->run, "expected %s, not '%.*s'", expected,
               STR_ARG(str_take(token->text, 40)));
}

void jinja_parser_expect(struct jinja_parser *parser, const char *text)
{
    if (jinja_parser_accept(parser, text))
        return;
    size_t start = parser->run->text.length;
    jinja_write_format(parser->run, "'%s'", text);
    jinja_parser_fail(parser, jinja_take_text(parser->run, start).data);
}

bool jinja_parser_continues(struct jinja_parser *parser, bool is_first, const char *closer)
{
    if (is_first || jinja_parser_accept(parser, ","))
        return !jinja_parser_accept(parser, closer);
    jinja_parser_expect(parser, closer);
    return false;
}

struct jinja_value jinja_parser_word(struct jinja_parser *parser)
{
    if (parser->token->kind != JINJA_TOKEN_NAME)
        jinja_parser_fail(parser, "a name");
    return jinja_string(jinja_parser_take(parser)->text);
}

uint32_t jinja_parser_symbol(struct jinja_parser *parser, struct jinja_value name)
{
    struct jinja_dict *symbols = parser->template->symbols;
    struct jinja_value number = jinja_dict_get(parser->run, symbols, name);
    if (number.kind == JINJA_ABSENT) {
        number = jinja_integer((int64_t)symbols->keys.count);
        jinja_dict_set(parser->run, symbols, name, number);
    }
    return (uint32_t)number.integer;
}

struct jinja_node *jinja_parser_name(struct jinja_parser *parser)
{
    struct jinja_value name = jinja_parser_word(parser);
    struct jinja_node *node = jinja_parser_node(parser, JINJA_NODE_NAME, NULL);
    node->value = name;
    node->symbol = jinja_parser_symbol(parser, name);
    return node;
}

struct jinja_node *jinja_parser_node(struct jinja_parser *parser, enum jinja_node_kind kind,
                                     struct jinja_node *subject)
{
    struct jinja_node *node = jinja_alloc(parser->run, 1, sizeof(*node));
    node->kind = kind;
    node->line = parser->run->line;
    node->subject = subject;
    return node;
}

struct jinja_node *jinja_parser_constant(struct jinja_parser *parser, struct jinja_value value)
{
    struct jinja_node *node = jinja_parser_node(parser, JINJA_NODE_CONSTANT, NULL);
    node->value = value;
    if (value.kind == JINJA_STRING) {
        /* Threads share constants, so none may grow in place. This drops the room for it. */
        node->value = jinja_with_trust(value, TRUST_SERVER);
        jinja_push(parser->run, &parser->template->constants, node->value);
    }
    return node;
}

struct jinja_node **jinja_node_append(struct jinja_node **tail, struct jinja_node *node)
{
    *tail = node;
    return &node->next;
}
