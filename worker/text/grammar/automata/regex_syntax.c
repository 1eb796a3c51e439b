#include "worker/text/grammar/automata/regex_syntax.h"

#include <ctype.h>
#include <stdlib.h>

#include "common/base/memory.h"
#include "common/base/utf8.h"
#include "worker/text/grammar/limits.h"

#define NO_POINT (-1)
#define NODE_WORK 32
#define RANGE_WORK 16

struct parser {
    struct str rest;
    bool is_wide; /* the reading, which each negation turns round */
    uint32_t depth;
    int64_t *work;
    bool ignores_case;
    const char *problem; /* the first; after it, there is no text left */
};

static void fail(struct parser *parser, const char *problem)
{
    if (!parser->problem)
        parser->problem = problem;
    parser->rest.length = 0;
}

static bool sees(const struct parser *parser, const char *text)
{
    return str_starts_with(parser->rest, str_from(text));
}

static bool take(struct parser *parser, const char *text)
{
    bool found = sees(parser, text);
    if (found)
        parser->rest = str_skip(parser->rest, strlen(text));
    return found;
}

static int32_t take_point(struct parser *parser)
{
    int32_t point = NO_POINT;
    if (parser->rest.length > 0)
        parser->rest = str_skip(parser->rest, utf8_decode(parser->rest, &point));
    if (point < 0)
        fail(parser, "it ends too early");
    return point;
}

/* Reads up to `most` digits and returns how many. The value stops growing short of overflow. */
static size_t take_number(struct parser *parser, uint32_t base, size_t most, uint32_t *value)
{
    size_t count = 0;
    for (*value = 0; count < MIN_OF(most, parser->rest.length); count++) {
        int digit = tolower((unsigned char)parser->rest.data[count]);
        if (!(base == 16 ? isxdigit(digit) : isdigit(digit)))
            break;
        digit = isdigit(digit) ? digit - '0' : digit - 'a' + 10;
        *value = MIN_OF(*value, 1u << 24) * base + (uint32_t)digit;
    }
    parser->rest = str_skip(parser->rest, count);
    return count;
}

static int32_t take_hex_escape(struct parser *parser, size_t digits)
{
    uint32_t point;
    uint32_t second;
    bool ok = take(parser, "{") ? take_number(parser, 16, 6, &point) && take(parser, "}")
                                : take_number(parser, 16, digits, &point) == digits;
    if (ok && point >> 10 == 0xD800 >> 10 && take(parser, "\\u")) {
        ok = take_number(parser, 16, 4, &second) == 4 && second >> 10 == 0xDC00 >> 10;
        point = 0x10000 + ((point & 0x3FF) << 10 | (second & 0x3FF));
    }
    if (ok && point <= CHARSET_LAST)
        return (int32_t)point;
    fail(parser, "a \\x or \\u escape is malformed");
    return NO_POINT;
}

/* (?i) is dropped, so a set lacks its letters' other cases. Only a narrow reading can bear that. */
static void check_case(struct parser *parser, bool is_wide)
{
    if (parser->ignores_case && is_wide)
        fail(parser, "(?i) is not supported with negated letters, or in `patternProperties`");
}

static void add_range(struct parser *parser, struct charset *set, int32_t low, int32_t high)
{
    if (high >= 0x80 || (low <= 'Z' && high >= 'A') || (low <= 'z' && high >= 'a'))
        check_case(parser, parser->is_wide);
    charset_add(set, (uint32_t)low, (uint32_t)high);
}

static void add_shorthand(struct charset *set, int letter, bool is_wide)
{
    if (letter == 's') {
        charset_add(set, '\t', '\r');
        charset_add_category(set, STR("Z"));
        if (is_wide) {
            charset_add(set, 0x1C, 0x1F);
            charset_add(set, 0x85, 0x85);
            charset_add(set, 0xFEFF, 0xFEFF);
        }
        return;
    }
    charset_add(set, '0', '9');
    if (is_wide)
        charset_add_category(set, letter == 'd' ? STR("Nd") : STR("N"));
    if (letter == 'w') {
        charset_add(set, 'A', 'Z');
        charset_add(set, '_', '_');
        charset_add(set, 'a', 'z');
        const char *const more[] = {"L", "M", "Pc"};
        for (size_t i = 0; is_wide && i < COUNT_OF(more); i++)
            charset_add_category(set, str_from(more[i]));
    }
}

/* \d, \s, \w or \p{...}; in upper case, all but those. */
static void add_class_escape(struct parser *parser, int letter, struct charset *set)
{
    struct charset class = {0};
    bool is_negated = isupper(letter);
    if (tolower(letter) != 'p')
        add_shorthand(&class, tolower(letter), parser->is_wide != is_negated);
    else if (!take(parser, "{") || !charset_add_category(&class, str_split(&parser->rest, '}')))
        fail(parser, "\\p takes only a general category, such as \\p{L} or \\p{Nd}");
    else
        check_case(parser, parser->is_wide != is_negated);
    *parser->work -= (int64_t) class.count * RANGE_WORK;
    if (is_negated)
        charset_invert(&class);
    charset_add_all(set, &class);
    charset_free(&class);
}

/* Returns the next character; or adds the class that comes next to `set`, and returns NO_POINT. */
static int32_t take_member(struct parser *parser, struct charset *set)
{
    if (*parser->work < 0)
        fail(parser, "it is too large");
    if (!take(parser, "\\"))
        return take_point(parser);
    int32_t letter = take_point(parser);
    if (letter <= 0 || letter >= 0x80 || !isalnum(letter))
        return letter;

    static const char letters[] = "btnvfr";
    if (strchr(letters, letter))
        return '\b' + (int32_t)(strchr(letters, letter) - letters);
    if (letter == 'x' || letter == 'u')
        return take_hex_escape(parser, letter == 'x' ? 2 : 4);
    if (letter == '0' && !(parser->rest.length > 0 && isdigit((unsigned char)*parser->rest.data)))
        return 0;
    if (strchr("dDsSwWpP", letter))
        add_class_escape(parser, letter, set);
    else if (isdigit(letter) || letter == 'k')
        fail(parser, "back-references are not supported");
    else
        fail(parser, "it has an unknown escape");
    return NO_POINT;
}

static void parse_class(struct parser *parser, struct charset *set)
{
    bool is_negated = take(parser, "^");
    parser->is_wide ^= is_negated;
    if (sees(parser, "]"))
        fail(parser, "dialects differ on a class that starts with ]; write \\]");
    while (!parser->problem && !take(parser, "]")) {
        if (sees(parser, "[:"))
            fail(parser, "POSIX classes are not supported");
        int32_t low = take_member(parser, set);
        int32_t high = low;
        if (low != NO_POINT && !sees(parser, "-]") && take(parser, "-"))
            high = take_member(parser, set);
        if (high < low)
            fail(parser, "a range is out of order");
        else if (low != NO_POINT)
            add_range(parser, set, low, high);
    }
    parser->is_wide ^= is_negated;
    if (is_negated)
        charset_invert(set);
}

static struct regex_node *new_node(struct parser *parser, enum regex_kind kind)
{
    *parser->work -= NODE_WORK;
    if (*parser->work < 0)
        fail(parser, "it is too large");
    struct regex_node *node = memory_alloc(1, sizeof(*node));
    node->kind = kind;
    return node;
}

static struct regex_node *adopt(struct regex_node *parent, struct regex_node *child)
{
    child->previous = parent->last;
    parent->last = child;
    return parent;
}

static struct regex_node *parse_choice(struct parser *parser);

static struct regex_node *parse_group(struct parser *parser)
{
    enum regex_kind kind = take(parser, "?=")   ? REGEX_AHEAD
                           : take(parser, "?!") ? REGEX_NOT_AHEAD
                                                : REGEX_SEQUENCE;
    if (sees(parser, "?<=") || sees(parser, "?<!"))
        fail(parser, "look-behind is not supported");
    else if (take(parser, "?<") || take(parser, "?P<"))
        str_split(&parser->rest, '>');
    else if (!take(parser, "?:") && sees(parser, "?"))
        fail(parser, "flags and special groups are not supported");
    if (++parser->depth > GRAMMAR_MAX_DEPTH)
        fail(parser, "its groups nest too deeply");

    parser->is_wide ^= kind == REGEX_NOT_AHEAD;
    struct regex_node *body = parse_choice(parser);
    parser->is_wide ^= kind == REGEX_NOT_AHEAD;
    parser->depth--;
    if (!take(parser, ")"))
        fail(parser, "a group is not closed");
    return adopt(new_node(parser, kind), body);
}

/* Python's $ also matches before a line feed that ends the text. */
static struct regex_node *end_or_last_line_feed(struct parser *parser)
{
    struct regex_node *line_feed = new_node(parser, REGEX_SET);
    charset_add(&line_feed->set, '\n', '\n');
    struct regex_node *optional = adopt(new_node(parser, REGEX_REPEAT), line_feed);
    optional->max = 1;
    return adopt(adopt(new_node(parser, REGEX_SEQUENCE), optional), new_node(parser, REGEX_END));
}

static struct regex_node *parse_atom(struct parser *parser)
{
    if (take(parser, "("))
        return parse_group(parser);
    if (take(parser, "^") || take(parser, "\\A"))
        return new_node(parser, REGEX_START);
    if (parser->is_wide && take(parser, "$"))
        return end_or_last_line_feed(parser);
    if (take(parser, "$") || take(parser, "\\Z") || take(parser, "\\z"))
        return new_node(parser, REGEX_END);
    if (sees(parser, "\\b") || sees(parser, "\\B"))
        fail(parser, "word boundaries are not supported");
    if (sees(parser, "*") || sees(parser, "+") || sees(parser, "?"))
        fail(parser, "a quantifier has nothing to repeat");

    struct regex_node *node = new_node(parser, REGEX_SET);
    if (take(parser, "[")) {
        parse_class(parser, &node->set);
    } else if (take(parser, ".")) {
        charset_add(&node->set, '\n', '\n');
        if (!parser->is_wide) {
            charset_add(&node->set, '\r', '\r');
            charset_add(&node->set, 0x2028, 0x2029);
        }
        charset_invert(&node->set);
    } else {
        int32_t point = take_member(parser, &node->set);
        if (point != NO_POINT)
            add_range(parser, &node->set, point, point);
    }
    charset_sort(&node->set);
    return node;
}

/* A brace that opens no quantifier is a character. */
static bool take_quantifier(struct parser *parser, uint32_t *min, uint32_t *max)
{
    *min = sees(parser, "+");
    *max = sees(parser, "?") ? 1 : REGEX_UNBOUNDED;
    if (take(parser, "*") || take(parser, "+") || take(parser, "?"))
        return true;
    if (sees(parser, "{,"))
        fail(parser, "dialects differ on {,n}; write {0,n}");

    struct str before = parser->rest;
    if (take(parser, "{") && take_number(parser, 10, SIZE_MAX, min)) {
        *max = *min;
        if (take(parser, ",") && !take_number(parser, 10, SIZE_MAX, max))
            *max = REGEX_UNBOUNDED;
        if (take(parser, "}"))
            return true;
    }
    parser->rest = before;
    return false;
}

static struct regex_node *parse_repeat(struct parser *parser)
{
    struct regex_node *atom = parse_atom(parser);
    uint32_t min;
    uint32_t max;
    if (!take_quantifier(parser, &min, &max))
        return atom;
    take(parser, "?"); /* laziness does not change which texts match */
    if (min > max)
        fail(parser, "a quantifier is out of order");
    struct regex_node *repeat = adopt(new_node(parser, REGEX_REPEAT), atom);
    repeat->min = min;
    repeat->max = max;
    return repeat;
}

static struct regex_node *parse_choice(struct parser *parser)
{
    struct regex_node *choice = new_node(parser, REGEX_CHOICE);
    do {
        struct regex_node *sequence = new_node(parser, REGEX_SEQUENCE);
        while (parser->rest.length > 0 && !sees(parser, "|") && !sees(parser, ")"))
            adopt(sequence, parse_repeat(parser));
        adopt(choice, sequence);
    } while (take(parser, "|"));
    return choice;
}

struct regex_node *regex_parse(struct str pattern, enum regex_reading reading, int64_t *work,
                               struct error *error)
{
    struct parser parser = {pattern, reading == REGEX_WIDE, .work = work};
    parser.ignores_case = take(&parser, "(?i)");
    struct regex_node *root = parse_choice(&parser);
    if (parser.rest.length > 0)
        fail(&parser, "a ) closes no group");
    if (!parser.problem)
        return root;
    error_set(error, "%s", parser.problem);
    regex_node_free(root);
    return NULL;
}

void regex_node_free(struct regex_node *node)
{
    while (node) {
        struct regex_node *previous = node->previous;
        regex_node_free(node->last);
        charset_free(&node->set);
        free(node);
        node = previous;
    }
}
