#include "worker/text/jinja/parser.h"

/* From the loosest binding to the tightest. Unlike in Python, -a ** b is (-a) ** b. */
enum level {
    OR,
    AND,
    NOT,
    COMPARISON,
    SUM,
    JOIN,
    PRODUCT,
    POWER,
    OPERAND
};

static const struct binary {
    const char *sign;
    enum level level;
    enum jinja_node_kind kind;
    int operation;
} binaries[] = {
    {"or", OR, JINJA_NODE_OR, 0},
    {"and", AND, JINJA_NODE_AND, 0},
    {"==", COMPARISON, JINJA_NODE_COMPARAND, JINJA_EQUAL},
    {"!=", COMPARISON, JINJA_NODE_COMPARAND, JINJA_NOT_EQUAL},
    {"<", COMPARISON, JINJA_NODE_COMPARAND, JINJA_LESS},
    {"<=", COMPARISON, JINJA_NODE_COMPARAND, JINJA_LESS_OR_EQUAL},
    {">", COMPARISON, JINJA_NODE_COMPARAND, JINJA_GREATER},
    {">=", COMPARISON, JINJA_NODE_COMPARAND, JINJA_GREATER_OR_EQUAL},
    {"in", COMPARISON, JINJA_NODE_COMPARAND, JINJA_IN},
    {"not", COMPARISON, JINJA_NODE_COMPARAND, JINJA_NOT_IN},
    {"+", SUM, JINJA_NODE_ARITHMETIC, JINJA_ADD},
    {"-", SUM, JINJA_NODE_ARITHMETIC, JINJA_SUBTRACT},
    {"~", JOIN, JINJA_NODE_ARITHMETIC, JINJA_JOIN},
    {"*", PRODUCT, JINJA_NODE_ARITHMETIC, JINJA_MULTIPLY},
    {"/", PRODUCT, JINJA_NODE_ARITHMETIC, JINJA_DIVIDE},
    {"//", PRODUCT, JINJA_NODE_ARITHMETIC, JINJA_FLOOR_DIVIDE},
    {"%", PRODUCT, JINJA_NODE_ARITHMETIC, JINJA_MODULO},
    {"**", POWER, JINJA_NODE_ARITHMETIC, JINJA_POWER},
};

static struct jinja_node *parse_literal(struct jinja_parser *parser)
{
    struct jinja_value value = jinja_parser_take(parser)->literal;
    if (value.kind == JINJA_STRING) {
        while (parser->token->literal.kind == JINJA_STRING)
            value = jinja_concatenate(parser->run, value, jinja_parser_take(parser)->literal);
        jinja_dict_set(parser->run, parser->template->literals, value, JINJA_NONE_VALUE);
    }
    return jinja_parser_constant(parser, value);
}

static struct jinja_node *parse_collection(struct jinja_parser *parser, enum jinja_node_kind kind,
                                           const char *closer)
{
    struct jinja_node *node = jinja_parser_node(parser, kind, NULL);
    for (struct jinja_node **tail = &node->list;
         jinja_parser_continues(parser, !node->list, closer);) {
        tail = jinja_node_append(tail, jinja_parse_expression(parser));
        if (kind == JINJA_NODE_DICT) {
            jinja_parser_expect(parser, ":");
            tail = jinja_node_append(tail, jinja_parse_expression(parser));
        }
    }
    return node;
}

static struct jinja_node *parse_primary(struct jinja_parser *parser)
{
    if (jinja_parser_accept(parser, "true") || jinja_parser_accept(parser, "True"))
        return jinja_parser_constant(parser, jinja_boolean(true));
    if (jinja_parser_accept(parser, "false") || jinja_parser_accept(parser, "False"))
        return jinja_parser_constant(parser, jinja_boolean(false));
    if (jinja_parser_accept(parser, "none") || jinja_parser_accept(parser, "None"))
        return jinja_parser_constant(parser, JINJA_NONE_VALUE);
    if (parser->token->kind == JINJA_TOKEN_NAME)
        return jinja_parser_name(parser);
    if (parser->token->kind == JINJA_TOKEN_LITERAL)
        return parse_literal(parser);
    if (jinja_parser_accept(parser, "["))
        return parse_collection(parser, JINJA_NODE_LIST, "]");
    if (jinja_parser_accept(parser, "{"))
        return parse_collection(parser, JINJA_NODE_DICT, "}");
    if (!jinja_parser_accept(parser, "("))
        jinja_parser_fail(parser, "an expression");
    if (jinja_parser_accept(parser, ")"))
        return jinja_parser_node(parser, JINJA_NODE_TUPLE, NULL);
    struct jinja_node *node = jinja_parse_tuple(parser, true);
    jinja_parser_expect(parser, ")");
    return node;
}

static struct jinja_node *parse_argument(struct jinja_parser *parser)
{
    struct jinja_node *node;
    if (jinja_token_is(parser->token, "*") || jinja_token_is(parser->token, "**")) {
        node = jinja_parser_node(parser, JINJA_NODE_SPREAD, NULL);
        node->operation = jinja_token_is(jinja_parser_take(parser), "**");
    } else if (jinja_token_is(parser->token->next, "=")) {
        node = jinja_parser_node(parser, JINJA_NODE_KEYWORD, NULL);
        node->value = jinja_parser_word(parser);
        jinja_parser_take(parser);
    } else {
        return jinja_parse_expression(parser);
    }
    node->subject = jinja_parse_expression(parser);
    return node;
}

/* The opening bracket has been taken. */
static struct jinja_node *parse_arguments(struct jinja_parser *parser, struct jinja_node *node)
{
    bool has_keyword = false;
    for (struct jinja_node **tail = &node->list;
         jinja_parser_continues(parser, !node->list, ")");) {
        struct jinja_node *argument = parse_argument(parser);
        if (argument->kind == JINJA_NODE_KEYWORD)
            has_keyword = true;
        else if (has_keyword && argument->kind != JINJA_NODE_SPREAD)
            jinja_fail(parser->run, "a positional argument follows a keyword argument");
        tail = jinja_node_append(tail, argument);
    }
    return node;
}

static struct jinja_node *parse_bound(struct jinja_parser *parser)
{
    if (jinja_token_is(parser->token, ":") || jinja_token_is(parser->token, "]"))
        return jinja_parser_constant(parser, JINJA_NONE_VALUE);
    return jinja_parse_expression(parser);
}

static struct jinja_node *parse_subscript(struct jinja_parser *parser, struct jinja_node *subject)
{
    struct jinja_node *node = jinja_parser_node(parser, JINJA_NODE_ITEM, subject);
    struct jinja_node *first = parse_bound(parser);
    if (jinja_parser_accept(parser, ":")) {
        node->kind = JINJA_NODE_SLICE;
        node->list = first;
        first->next = parse_bound(parser);
        jinja_parser_accept(parser, ":");
        first->next->next = parse_bound(parser);
    } else {
        node->operand = first;
    }
    jinja_parser_expect(parser, "]");
    return node;
}

static struct jinja_node *parse_postfix(struct jinja_parser *parser, struct jinja_node *node)
{
    for (;;) {
        if (jinja_parser_accept(parser, "[")) {
            node = parse_subscript(parser, node);
        } else if (jinja_parser_accept(parser, "(")) {
            node = parse_arguments(parser, jinja_parser_node(parser, JINJA_NODE_CALL, node));
        } else if (!jinja_parser_accept(parser, ".")) {
            return node;
        } else if (parser->token->literal.kind == JINJA_INTEGER) {
            node = jinja_parser_node(parser, JINJA_NODE_ITEM, node);
            node->operand = parse_literal(parser);
        } else {
            node = jinja_parser_node(parser, JINJA_NODE_ATTRIBUTE, node);
            node->value = jinja_parser_word(parser);
        }
    }
}

struct jinja_node *jinja_parse_filter(struct jinja_parser *parser, struct jinja_node *subject)
{
    struct jinja_node *node = jinja_parser_node(parser, JINJA_NODE_FILTER, subject);
    node->value = jinja_parser_word(parser);
    return jinja_parser_accept(parser, "(") ? parse_arguments(parser, node) : node;
}

/* A test's one argument needs no brackets, as in `x is divisibleby 3`. */
static bool starts_test_argument(const struct jinja_token *token)
{
    if (token->kind == JINJA_TOKEN_NAME)
        return !jinja_token_is(token, "else") && !jinja_token_is(token, "or") &&
               !jinja_token_is(token, "and");
    return token->kind == JINJA_TOKEN_LITERAL || jinja_token_is(token, "[") ||
           jinja_token_is(token, "{");
}

static struct jinja_node *parse_test(struct jinja_parser *parser, struct jinja_node *subject)
{
    bool is_negated = jinja_parser_accept(parser, "not");
    struct jinja_node *node = jinja_parser_node(parser, JINJA_NODE_TEST, subject);
    node->value = jinja_parser_word(parser);
    if (jinja_parser_accept(parser, "("))
        parse_arguments(parser, node);
    else if (starts_test_argument(parser->token))
        node->list = parse_postfix(parser, parse_primary(parser));
    return is_negated ? jinja_parser_node(parser, JINJA_NODE_NOT, node) : node;
}

static struct jinja_node *parse_signed(struct jinja_parser *parser)
{
    if (!jinja_token_is(parser->token, "-") && !jinja_token_is(parser->token, "+"))
        return parse_postfix(parser, parse_primary(parser));
    struct jinja_node *node = jinja_parser_node(parser, JINJA_NODE_SIGN, NULL);
    node->operation = jinja_token_is(jinja_parser_take(parser), "-") ? -1 : 1;
    jinja_enter(parser->run);
    node->subject = parse_signed(parser);
    jinja_leave(parser->run);
    return node;
}

static struct jinja_node *parse_operand(struct jinja_parser *parser)
{
    for (struct jinja_node *node = parse_signed(parser);;) {
        if (jinja_parser_accept(parser, "|"))
            node = jinja_parse_filter(parser, node);
        else if (jinja_parser_accept(parser, "is"))
            node = parse_test(parser, node);
        else if (jinja_parser_accept(parser, "("))
            node = parse_arguments(parser, jinja_parser_node(parser, JINJA_NODE_CALL, node));
        else
            return node;
    }
}

/* Takes an operator that binds at least as tightly as `level`, if one is next. */
static const struct binary *accept_binary(struct jinja_parser *parser, enum level level)
{
    for (const struct binary *binary = binaries; binary < binaries + COUNT_OF(binaries); binary++) {
        if (binary->level >= level && jinja_parser_accept(parser, binary->sign)) {
            if (binary->kind == JINJA_NODE_COMPARAND && binary->operation == JINJA_NOT_IN)
                jinja_parser_expect(parser, "in");
            return binary;
        }
    }
    return NULL;
}

static struct jinja_node *parse_level(struct jinja_parser *parser, enum level level)
{
    jinja_enter(parser->run);
    struct jinja_node *node;
    if (level <= NOT && jinja_parser_accept(parser, "not"))
        node = jinja_parser_node(parser, JINJA_NODE_NOT, parse_level(parser, NOT));
    else
        node = parse_operand(parser);

    struct jinja_node **chain = NULL; /* the end of a < b < c */
    for (const struct binary *binary; (binary = accept_binary(parser, level));) {
        struct jinja_node *link = jinja_parser_node(parser, binary->kind, node);
        link->operation = binary->operation;
        struct jinja_node *right = parse_level(parser, binary->level + 1);
        if (binary->level != COMPARISON) {
            link->operand = right;
            node = link;
            continue;
        }
        if (!chain) {
            node = jinja_parser_node(parser, JINJA_NODE_COMPARE, node);
            chain = &node->list;
        }
        link->subject = right;
        chain = jinja_node_append(chain, link);
    }
    jinja_leave(parser->run);
    return node;
}

struct jinja_node *jinja_parse_expression(struct jinja_parser *parser)
{
    jinja_enter(parser->run);
    struct jinja_node *node = parse_level(parser, OR);
    while (jinja_parser_accept(parser, "if")) {
        node = jinja_parser_node(parser, JINJA_NODE_CONDITIONAL, node);
        node->condition = parse_level(parser, OR);
        if (jinja_parser_accept(parser, "else"))
            node->operand = jinja_parse_expression(parser);
    }
    jinja_leave(parser->run);
    return node;
}

struct jinja_node *jinja_parse_tuple(struct jinja_parser *parser, bool conditional)
{
    struct jinja_node *first =
        conditional ? jinja_parse_expression(parser) : parse_level(parser, OR);
    if (!jinja_token_is(parser->token, ","))
        return first;
    struct jinja_node *tuple = jinja_parser_node(parser, JINJA_NODE_TUPLE, NULL);
    struct jinja_node **tail = jinja_node_append(&tuple->list, first);
    while (jinja_parser_accept(parser, ",") && !jinja_token_is(parser->token, ")") &&
           !jinja_token_is(parser->token, "}}") && !jinja_token_is(parser->token, "%}"))
        tail = jinja_node_append(tail, conditional ? jinja_parse_expression(parser)
                                                   : parse_level(parser, OR));
    return tuple;
}
