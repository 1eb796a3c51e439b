/*
 * One parser reads two syntaxes. JSON Schema's is what JavaScript, Python and Rust have in common.
 * Python's own adds flags, comments and more escapes, and settles what those three differ on.
 */
#include "worker/text/grammar/automata/regex_syntax.h"

#include <ctype.h>
#include <stdlib.h>

#include "common/base/memory.h"
#include "common/base/utf8.h"
#include "worker/text/grammar/limits.h"
#include "worker/text/grammar/work.h"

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
    const char *blamed;  /* where the construct in hand starts */

    bool is_python;
    unsigned flags;
    const char *branch;     /* where the outermost alternative in hand starts */
    const char *look_ahead; /* where the latest one starts, or NULL */
};

static void fail(struct parser *parser, const char *problem)
{
    if (!parser->problem)
        parser->problem = problem;
    parser->rest.length = 0;
}

/* Says that a construct starts here, for the place of a problem. */
static void begin(struct parser *parser)
{
    if (!parser->problem)
        parser->blamed = parser->rest.data;
}

static void fail_at(struct parser *parser, const char *place, const char *problem)
{
    if (!parser->problem)
        parser->blamed = place;
    fail(parser, problem);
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
        if (!(base == 16 ? isxdigit(digit) : isdigit(digit) && digit < '0' + (int)base))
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

static void add_cases(struct parser *parser, struct charset *set, bool is_wide)
{
    enum charset_cases cases = parser->flags & REGEX_ASCII ? CHARSET_ASCII_CASES
                               : is_wide                   ? CHARSET_ALL_CASES
                                                           : CHARSET_PLAIN_CASES;
    if (parser->flags & REGEX_IGNORE_CASE)
        *parser->work -= (int64_t)charset_add_cases(set, cases) * RANGE_WORK;
}

static void add_range(struct parser *parser, struct charset *set, int32_t low, int32_t high)
{
    if (high >= 0x80 || (low <= 'Z' && high >= 'A') || (low <= 'z' && high >= 'a'))
        check_case(parser, parser->is_wide);
    struct charset range = {0};
    charset_add(&range, (uint32_t)low, (uint32_t)high);
    add_cases(parser, &range, parser->is_wide);
    charset_add_all(set, &range);
    charset_free(&range);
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

/* Without a flag, \d and \w give only ASCII, as in vLLM and SGLang. Their negations are Python's.
 */
static void add_python_shorthand(struct charset *set, int letter, unsigned flags, bool is_wide)
{
    if (letter == 's') {
        charset_add(set, '\t', '\r');
        charset_add(set, ' ', ' ');
        if (flags & REGEX_ASCII)
            return;
        charset_add(set, 0x1C, 0x1F);
        charset_add(set, 0x85, 0x85);
        charset_add_category(set, STR("Z"));
        return;
    }
    add_shorthand(set, letter, false);
    if (flags & REGEX_ASCII || !(is_wide || flags & REGEX_UNICODE))
        return;
    charset_add_category(set, letter == 'd' ? STR("Nd") : STR("N"));
    if (letter == 'w')
        charset_add_category(set, STR("L"));
}

/* \d, \s, \w or \p{...}; in upper case, all but those. */
static void add_class_escape(struct parser *parser, int letter, struct charset *set)
{
    struct charset class = {0};
    bool is_negated = isupper(letter);
    bool is_wide = parser->is_wide != is_negated;
    if (tolower(letter) != 'p' && parser->is_python)
        add_python_shorthand(&class, tolower(letter), parser->flags, is_wide);
    else if (tolower(letter) != 'p')
        add_shorthand(&class, tolower(letter), is_wide);
    else if (!take(parser, "{") || !charset_add_category(&class, str_split(&parser->rest, '}')))
        fail(parser, "\\p takes only a general category, such as \\p{L} or \\p{Nd}");
    else if (parser->is_python)
        add_cases(parser, &class, is_wide);
    else
        check_case(parser, is_wide);
    *parser->work -= (int64_t) class.count * RANGE_WORK;
    if (is_negated)
        charset_invert(&class);
    charset_add_all(set, &class);
    charset_free(&class);
}

/* After a backslash. Outside a class, fewer than three digits are a back-reference unless 0 leads.
 */
static int32_t take_python_escape(struct parser *parser, bool is_in_class)
{
    if (take(parser, "a"))
        return '\a';
    if (take(parser, "U"))
        return take_hex_escape(parser, 8);
    if (sees(parser, "N{"))
        fail(parser, "\\N is not supported; write the character itself");
    struct str before = parser->rest;
    bool may_be_short = is_in_class || sees(parser, "0");
    uint32_t point;
    if (take_number(parser, 8, 3, &point) >= (may_be_short ? 1 : 3) && point <= UINT8_MAX)
        return (int32_t)point;
    parser->rest = before;
    return NO_POINT;
}

/* Returns the next character; or adds the class that comes next to `set`, and returns NO_POINT. */
static int32_t take_member(struct parser *parser, struct charset *set, bool is_in_class)
{
    begin(parser);
    if (!work_remains(parser->work))
        fail(parser, "it is too large");
    if (!take(parser, "\\"))
        return take_point(parser);
    int32_t point = parser->is_python ? take_python_escape(parser, is_in_class) : NO_POINT;
    if (point != NO_POINT)
        return point;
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
    const char *start = parser->blamed;
    bool is_negated = take(parser, "^");
    parser->is_wide ^= is_negated;
    /* These mean any character, whatever \w and \d do. */
    static const char *const wholes[] = {"\\w\\W]", "\\W\\w]", "\\d\\D]", "\\D\\d]"};
    for (size_t i = 0; parser->is_python && i < COUNT_OF(wholes); i++) {
        if (sees(parser, wholes[i]))
            charset_add(set, 0, CHARSET_LAST);
    }
    if (sees(parser, "]") && !parser->is_python)
        fail(parser, "dialects differ on a class that starts with ]; write \\]");
    for (bool is_first = true; !parser->problem && (is_first || !take(parser, "]"));
         is_first = false) {
        const char *member = parser->rest.data;
        if (parser->rest.length == 0)
            fail_at(parser, start, "a class is not closed");
        if (sees(parser, "[:"))
            fail_at(parser, member, "POSIX classes are not supported");
        int32_t low = take_member(parser, set, true);
        int32_t high = low;
        if (low != NO_POINT && !sees(parser, "-]") && take(parser, "-"))
            high = take_member(parser, set, true);
        if (high < low)
            fail_at(parser, member, "a range is out of order");
        else if (low != NO_POINT)
            add_range(parser, set, low, high);
    }
    parser->is_wide ^= is_negated;
    if (is_negated)
        charset_invert(set);
}

struct regex_node *regex_node_create(enum regex_kind kind, int64_t *work)
{
    *work -= NODE_WORK;
    struct regex_node *node = memory_alloc(1, sizeof(*node));
    node->kind = kind;
    return node;
}

static struct regex_node *new_node(struct parser *parser, enum regex_kind kind)
{
    struct regex_node *node = regex_node_create(kind, parser->work);
    if (!work_remains(parser->work))
        fail(parser, "it is too large");
    return node;
}

struct regex_node *regex_node_adopt(struct regex_node *parent, struct regex_node *child)
{
    child->previous = parent->last;
    parent->last = child;
    return parent;
}

static struct regex_node *parse_choice(struct parser *parser);

unsigned regex_flag(char letter)
{
    const char *found = letter ? strchr(REGEX_FLAG_LETTERS, letter) : NULL;
    return found ? 1u << (found - REGEX_FLAG_LETTERS) : 0;
}

static unsigned take_letters(struct parser *parser)
{
    unsigned flags = 0;
    for (; parser->rest.length > 0 && regex_flag(*parser->rest.data);
         parser->rest = str_skip(parser->rest, 1))
        flags |= regex_flag(*parser->rest.data);
    return flags;
}

/* Such as (?i) or ?s-i: with the given ends. Takes nothing unless it is all there. */
static bool take_flags(struct parser *parser, const char *opener, const char *closer)
{
    struct str before = parser->rest;
    if (!parser->is_python || !take(parser, opener))
        return false;
    unsigned on = take_letters(parser);
    unsigned off = take(parser, "-") ? take_letters(parser) : 0;
    if (!(on | off) || !take(parser, closer)) {
        parser->rest = before;
        return false;
    }
    if (on & (REGEX_ASCII | REGEX_UNICODE))
        off |= (REGEX_ASCII | REGEX_UNICODE) & ~on;
    parser->flags = (parser->flags | on) & ~off;
    return true;
}

/* Python's comments, and with (?x) white space. */
static void skip_comments(struct parser *parser)
{
    while (parser->is_python && parser->rest.length > 0) {
        bool is_verbose = parser->flags & REGEX_VERBOSE;
        if (sees(parser, "(?#") && str_find(parser->rest, STR(")")) == STR_NOT_FOUND)
            fail_at(parser, parser->rest.data, "a comment is not closed");
        else if (sees(parser, "(?#"))
            str_split(&parser->rest, ')');
        else if (is_verbose && sees(parser, "#"))
            str_split(&parser->rest, '\n');
        else if (is_verbose && isspace((unsigned char)*parser->rest.data))
            parser->rest = str_skip(parser->rest, 1);
        else
            break;
    }
}

static void take_group_name(struct parser *parser)
{
    if (parser->is_python && str_find(parser->rest, STR(">")) == STR_NOT_FOUND)
        fail(parser, "a group's name is not closed");
    str_split(&parser->rest, '>');
}

static void refuse_special_group(struct parser *parser)
{
    if (!parser->is_python)
        fail(parser, "flags and special groups are not supported");
    else if (sees(parser, "?P="))
        fail(parser, "back-references are not supported");
    else if (sees(parser, "?>"))
        fail(parser, "atomic groups are not supported");
    else if (sees(parser, "?("))
        fail(parser, "conditional groups are not supported");
    else if (take_flags(parser, "?", ")"))
        fail(parser, "flags must come at the very start, or have a group, as in (?i:...)");
    else
        fail(parser, "a group has an unknown flag or kind");
}

static struct regex_node *parse_group(struct parser *parser)
{
    const char *start = parser->blamed;
    unsigned outer_flags = parser->flags;
    enum regex_kind kind = take(parser, "?=")   ? REGEX_AHEAD
                           : take(parser, "?!") ? REGEX_NOT_AHEAD
                                                : REGEX_SEQUENCE;
    if (sees(parser, "?<=") || sees(parser, "?<!"))
        fail(parser, "look-behind is not supported");
    else if (take(parser, "?<") || take(parser, "?P<"))
        take_group_name(parser);
    else if (!take(parser, "?:") && !take_flags(parser, "?", ":") && sees(parser, "?"))
        refuse_special_group(parser);
    if (kind != REGEX_SEQUENCE && parser->flags & REGEX_TERMINAL)
        fail(parser, "look-ahead is not supported in a grammar");
    if (kind != REGEX_SEQUENCE)
        parser->look_ahead = start;
    if (++parser->depth > GRAMMAR_MAX_DEPTH)
        fail(parser, "its groups nest too deeply");

    parser->is_wide ^= kind == REGEX_NOT_AHEAD;
    struct regex_node *body = parse_choice(parser);
    parser->is_wide ^= kind == REGEX_NOT_AHEAD;
    parser->depth--;
    parser->flags = outer_flags;
    if (!take(parser, ")"))
        fail_at(parser, start, "a group is not closed");
    return regex_node_adopt(new_node(parser, kind), body);
}

/* Python's $ also matches before a line feed that ends the text. */
static struct regex_node *end_or_last_line_feed(struct parser *parser)
{
    struct regex_node *line_feed = new_node(parser, REGEX_SET);
    charset_add(&line_feed->set, '\n', '\n');
    struct regex_node *optional = regex_node_adopt(new_node(parser, REGEX_REPEAT), line_feed);
    optional->max = 1;
    return regex_node_adopt(regex_node_adopt(new_node(parser, REGEX_SEQUENCE), optional),
                            new_node(parser, REGEX_END));
}

/* After an anchor that may match in mid-text, which is read only where it asks nothing. */
static struct regex_node *outer_anchor(struct parser *parser, enum regex_kind kind)
{
    skip_comments(parser);
    bool is_outer = kind == REGEX_START ? parser->blamed == parser->branch
                                        : parser->rest.length == 0 || sees(parser, "|");
    if (!is_outer || parser->depth > 0)
        fail(parser, parser->flags & REGEX_TERMINAL
                         ? "in a grammar, an anchor may only start or end a regular expression"
                         : "with (?m), ^ and $ may only start and end the whole; write \\n");
    return new_node(parser, REGEX_SEQUENCE);
}

static void add_dot(const struct parser *parser, struct charset *set)
{
    if (!(parser->flags & REGEX_DOT_ALL))
        charset_add(set, '\n', '\n');
    if (!parser->is_wide && !parser->is_python) {
        charset_add(set, '\r', '\r');
        charset_add(set, 0x2028, 0x2029);
    }
    charset_invert(set);
}

static bool take_quantifier(struct parser *parser, uint32_t *min, uint32_t *max);

static struct regex_node *parse_atom(struct parser *parser)
{
    begin(parser);
    bool is_terminal = parser->flags & REGEX_TERMINAL;
    bool has_lines = is_terminal || parser->flags & REGEX_MULTILINE;
    if ((has_lines && take(parser, "^")) || (is_terminal && take(parser, "\\A")))
        return outer_anchor(parser, REGEX_START);
    if ((has_lines && take(parser, "$")) ||
        (is_terminal && (take(parser, "\\Z") || take(parser, "\\z"))))
        return outer_anchor(parser, REGEX_END);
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
    uint32_t unused;
    if ((parser->is_python || !sees(parser, "{")) && take_quantifier(parser, &unused, &unused))
        fail(parser, "a quantifier has nothing to repeat");

    struct regex_node *node = new_node(parser, REGEX_SET);
    if (take(parser, "[")) {
        parse_class(parser, &node->set);
    } else if (take(parser, ".")) {
        add_dot(parser, &node->set);
    } else {
        int32_t point = take_member(parser, &node->set, false);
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
    if (sees(parser, "{,") && !parser->is_python)
        fail(parser, "dialects differ on {,n}; write {0,n}");

    struct str before = parser->rest;
    if (take(parser, "{") && (take_number(parser, 10, SIZE_MAX, min) || sees(parser, ","))) {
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
    const char *start = parser->rest.data;
    struct regex_node *atom = parse_atom(parser);
    skip_comments(parser);
    begin(parser);
    uint32_t min;
    uint32_t max;
    if (!take_quantifier(parser, &min, &max))
        return atom;
    bool is_lazy = take(parser, "?");
    if (parser->is_python && !is_lazy && sees(parser, "+"))
        fail(parser, "possessive quantifiers are not supported");
    if (parser->is_python && max == REGEX_UNBOUNDED && parser->look_ahead &&
        parser->look_ahead >= start)
        fail_at(parser, parser->look_ahead, "look-ahead under * or + is not supported");
    if (min > max)
        fail(parser, "a quantifier is out of order");
    struct regex_node *repeat = regex_node_adopt(new_node(parser, REGEX_REPEAT), atom);
    repeat->min = min;
    repeat->max = max;
    repeat->is_lazy = is_lazy;
    skip_comments(parser);
    return repeat;
}

static struct regex_node *parse_choice(struct parser *parser)
{
    struct regex_node *choice = new_node(parser, REGEX_CHOICE);
    do {
        struct regex_node *sequence = new_node(parser, REGEX_SEQUENCE);
        skip_comments(parser);
        if (parser->depth == 0)
            parser->branch = parser->rest.data;
        while (parser->rest.length > 0 && !sees(parser, "|") && !sees(parser, ")"))
            regex_node_adopt(sequence, parse_repeat(parser));
        regex_node_adopt(choice, sequence);
    } while (take(parser, "|"));
    return choice;
}

static struct regex_node *parse_whole(struct parser *parser, struct error *error)
{
    struct regex_node *root = parse_choice(parser);
    if (parser->rest.length > 0)
        fail_at(parser, parser->rest.data, "a ) closes no group");
    if (!parser->problem)
        return root;
    error_set(error, "%s", parser->problem);
    regex_node_free(root);
    return NULL;
}

struct regex_node *regex_parse_python(struct str pattern, unsigned flags, int64_t *work,
                                      size_t *place, struct error *error)
{
    struct parser parser = {pattern, .work = work, .blamed = pattern.data, .is_python = true,
                            .flags = flags};
    do
        skip_comments(&parser);
    while (take_flags(&parser, "(?", ")"));
    struct regex_node *root = parse_whole(&parser, error);
    *place = (size_t)(parser.blamed - pattern.data);
    return root;
}

struct regex_node *regex_parse(struct str pattern, enum regex_reading reading, int64_t *work,
                               struct error *error)
{
    struct parser parser = {pattern, reading == REGEX_WIDE, .work = work};
    parser.ignores_case = take(&parser, "(?i)");
    return parse_whole(&parser, error);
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
