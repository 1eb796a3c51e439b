#include "worker/text/grammar/ebnf/reader.h"

#include <ctype.h>

#include "common/base/utf8.h"
#include "worker/text/grammar/limits.h"
#include "worker/text/grammar/work.h"

#define MAX_SHOWN_NAME 64

void reader_fail(struct reader *reader, const char *place, const char *format, ...)
{
    if (reader->failed)
        return;
    struct buffer text = {0};
    va_list arguments;
    va_start(arguments, format);
    buffer_format_list(&text, format, arguments);
    va_end(arguments);
    error_set(reader->error, "%s", text.data);
    buffer_free(&text);
    rules_blame(reader->error, reader->source, (size_t)(place - reader->source.data));
    reader->failed = true;
    reader->rest.length = 0;
}

/* Tokens */

bool reader_sees(const struct reader *reader, const char *text)
{
    return str_starts_with(reader->rest, str_from(text));
}

bool reader_take(struct reader *reader, const char *text)
{
    bool found = reader_sees(reader, text);
    if (found)
        reader->rest = str_skip(reader->rest, strlen(text));
    return found;
}

static int peek(const struct reader *reader)
{
    return reader->rest.length > 0 ? (unsigned char)*reader->rest.data : 0;
}

void reader_skip(struct reader *reader)
{
    for (;;) {
        if (reader_sees(reader, "#") || reader_sees(reader, "//"))
            reader->rest = str_skip(reader->rest, str_find(reader->rest, STR("\n")));
        else if (isspace(peek(reader)) || reader_sees(reader, "\\\n"))
            reader->rest = str_skip(reader->rest, 1);
        else if (!reader_take(reader, "\u00A0")) /* what web pages indent with */
            return;
    }
}

bool reader_take_token(struct reader *reader, const char *text)
{
    bool found = reader_take(reader, text);
    if (found)
        reader_skip(reader);
    return found;
}

struct str reader_take_name(struct reader *reader)
{
    struct str start = reader->rest;
    for (int byte; (byte = peek(reader)) && !reader_sees(reader, "->");
         reader->rest = str_skip(reader->rest, 1)) {
        if (!isalnum(byte) && byte != '_' && !strchr(reader->spelling->name_marks, byte))
            break;
    }
    return str_take(start, start.length - reader->rest.length);
}

/* Reads up to `most` digits and returns how many. The value stops growing short of overflow. */
static size_t take_number(struct reader *reader, uint32_t base, size_t most, uint32_t *value)
{
    size_t count = 0;
    for (*value = 0; count < most && (base == 16 ? isxdigit : isdigit)(peek(reader)); count++) {
        int digit = isdigit(peek(reader)) ? peek(reader) - '0' : tolower(peek(reader)) - 'a' + 10;
        *value = MIN_OF(*value, 1u << 24) * base + (uint32_t)digit;
        reader->rest = str_skip(reader->rest, 1);
    }
    return count;
}

static uint32_t take_hex_escape(struct reader *reader, const char *place, size_t digits)
{
    uint32_t point;
    uint32_t second;
    bool ok = take_number(reader, 16, digits, &point) == digits;
    if (ok && point >> 10 == 0xD800 >> 10 && reader_take(reader, "\\u")) {
        ok = take_number(reader, 16, 4, &second) == 4 && second >> 10 == 0xDC00 >> 10;
        point = 0x10000 + ((point & 0x3FF) << 10 | (second & 0x3FF));
    }
    if (ok && point <= CHARSET_LAST)
        return point;
    reader_fail(reader, place, "an escape needs the %zu hexadecimal digits of a character", digits);
    return 0;
}

uint32_t reader_take_character(struct reader *reader)
{
    static const char letters[] = "abtnvfre0";
    static const char meanings[] = "\a\b\t\n\v\f\r\033";
    const char *place = reader->rest.data;
    int32_t point = 0;
    if (!reader_take(reader, "\\")) {
        if (reader->rest.length > 0)
            reader->rest = str_skip(reader->rest, utf8_decode(reader->rest, &point));
        return point < 0 ? UTF8_REPLACEMENT : (uint32_t)point;
    }
    int letter = peek(reader);
    bool keeps = reader->spelling->keeps_unknown_escapes;
    if (!letter || !strchr(keeps ? "xuUtnfr\\\"'" : "xuUabtnvfre0", letter)) {
        if (keeps)
            return '\\';
        if (!ispunct(letter) && letter != ' ')
            reader_fail(reader, place, "an escape is unknown");
    }
    reader->rest = str_skip(reader->rest, 1);
    if (letter == 'x' || letter == 'u' || letter == 'U')
        return take_hex_escape(reader, place, letter == 'x' ? 2 : letter == 'u' ? 4 : 8);
    const char *found = letter ? strchr(letters, letter) : NULL;
    return (uint32_t)(found ? meanings[found - letters] : letter);
}

/* Nodes */

struct regex_node *reader_node(struct reader *reader, enum regex_kind kind)
{
    struct regex_node *node = regex_node_create(kind, reader->work);
    if (!work_remains(reader->work))
        reader_fail(reader, reader->rest.data, "it is too large");
    return node;
}

struct regex_node *reader_repeat(struct reader *reader, struct regex_node *node, uint32_t min,
                                 uint32_t max)
{
    struct regex_node *repeat = regex_node_adopt(reader_node(reader, REGEX_REPEAT), node);
    repeat->min = min;
    repeat->max = max;
    return repeat;
}

struct regex_node *reader_reference(struct reader *reader, struct str name, const char *place)
{
    struct regex_node *node = reader_node(reader, REGEX_RULE);
    uint32_t number = rules_mention(reader->rules, name, (size_t)(place - reader->source.data));
    charset_add(&node->set, RULES_FIRST_SYMBOL + number, RULES_FIRST_SYMBOL + number);
    return node;
}

struct regex_node *reader_literal(struct reader *reader)
{
    const char *place = reader->rest.data;
    const char *quote = reader_sees(reader, "'") ? "'" : "\"";
    struct regex_node *sequence = reader_node(reader, REGEX_SEQUENCE);
    reader_take(reader, quote);
    while (!reader->failed && !reader_take(reader, quote)) {
        if (reader->rest.length == 0 || reader_sees(reader, "\n"))
            reader_fail(reader, place, "a literal is not closed on its line");
        uint32_t point = reader_take_character(reader);
        charset_add(&regex_node_adopt(sequence, reader_node(reader, REGEX_SET))->last->set, point,
                    point);
    }
    return sequence;
}

/* Expressions */

static bool take_count(struct reader *reader, uint32_t *count)
{
    bool found = take_number(reader, 10, SIZE_MAX, count) > 0;
    reader_skip(reader);
    return found;
}

/* Both spellings take {2,5}, and Lark's ~2..5. */
static bool take_quantifier(struct reader *reader, uint32_t *min, uint32_t *max)
{
    const char *place = reader->rest.data;
    *min = reader_sees(reader, "+");
    *max = reader_sees(reader, "?") ? 1 : REGEX_UNBOUNDED;
    bool ok;
    if (reader_take_token(reader, "{")) {
        ok = take_count(reader, min) || reader_sees(reader, ",");
        *max = *min;
        /* xgrammar writes no limit as -1. */
        if (reader_take_token(reader, ",") &&
            (reader_take_token(reader, "-1") || !take_count(reader, max)))
            *max = REGEX_UNBOUNDED;
        ok = ok && reader_take_token(reader, "}");
    } else if (reader_take_token(reader, "~")) {
        ok = take_count(reader, min);
        *max = *min;
        ok = ok && (!reader_take_token(reader, "..") || take_count(reader, max));
    } else {
        return reader_take_token(reader, "*") || reader_take_token(reader, "+") ||
               reader_take_token(reader, "?");
    }
    if (!ok)
        reader_fail(reader, place, "a count must be like {2}, {2,}, {2,5} or ~2..5");
    if (*min > *max)
        reader_fail(reader, place, "a count is out of order");
    return true;
}

static bool descend(struct reader *reader, const char *place)
{
    if (++reader->depth > GRAMMAR_MAX_DEPTH)
        reader_fail(reader, place, "groups and counts nest more than %d deep", GRAMMAR_MAX_DEPTH);
    return !reader->failed;
}

static struct regex_node *read_item(struct reader *reader)
{
    struct regex_node *node = reader_sees(reader, "(") && !reader_sees(reader, "(=")
                                  ? reader_group(reader, ")")
                                  : reader->spelling->read_atom(reader);
    reader_skip(reader);
    uint32_t depth = reader->depth;
    uint32_t min;
    uint32_t max;
    while (!reader->spelling->sees_definition(reader) && take_quantifier(reader, &min, &max) &&
           descend(reader, reader->rest.data))
        node = reader_repeat(reader, node, min, max);
    reader->depth = depth;
    return node;
}

static bool sees_item(const struct reader *reader)
{
    return reader->rest.length > 0 && !reader_sees(reader, "|") && !reader_sees(reader, ")") &&
           !reader_sees(reader, "]") && !reader->spelling->sees_definition(reader);
}

struct regex_node *reader_choice(struct reader *reader)
{
    struct regex_node *choice = reader_node(reader, REGEX_CHOICE);
    do {
        struct regex_node *sequence = reader_node(reader, REGEX_SEQUENCE);
        while (sees_item(reader))
            regex_node_adopt(sequence, read_item(reader));
        regex_node_adopt(choice, sequence);
    } while (reader_take_token(reader, "|"));
    if (reader->depth == 0 && (reader_sees(reader, ")") || reader_sees(reader, "]")))
        reader_fail(reader, reader->rest.data, "a bracket closes no group");
    return choice;
}

struct regex_node *reader_group(struct reader *reader, const char *closer)
{
    const char *place = reader->rest.data;
    if (!reader_take(reader, "(="))
        reader->rest = str_skip(reader->rest, 1);
    reader_skip(reader);
    descend(reader, place);
    struct regex_node *choice = reader_choice(reader);
    reader->depth--;
    if (!reader_take(reader, closer))
        reader_fail(reader, place, "a group is not closed");
    return choice;
}

/* Rules */

uint32_t reader_define(struct reader *reader, struct str name, const char *place,
                       struct regex_node *body)
{
    uint32_t number = rules_mention(reader->rules, name, (size_t)(place - reader->source.data));
    struct rule *rule = &reader->rules->at[number];
    if (rule->body)
        reader_fail(reader, place, "`%.*s` is defined twice",
                    STR_ARG(str_take(name, MAX_SHOWN_NAME)));
    regex_node_free(rule->body);
    rule->body = body;
    return number;
}

static void check_defined(struct reader *reader)
{
    const struct rules *rules = reader->rules;
    for (uint32_t i = 0; i < rules->names.count; i++) {
        if (!rules->at[i].body)
            reader_fail(reader, reader->source.data + rules->at[i].first_mention,
                        "`%.*s` is not defined",
                        STR_ARG(str_take(intern_key(&rules->names, i), MAX_SHOWN_NAME)));
    }
}

/* With no byte order mark, and with line feeds for all ends of lines. */
static struct buffer tidy(struct str source)
{
    struct buffer text = {0};
    if (str_starts_with(source, UTF8_BYTE_ORDER_MARK))
        source = str_skip(source, UTF8_BYTE_ORDER_MARK.length);
    for (; source.length > 0; source = str_skip(source, 1)) {
        if (*source.data != '\r')
            buffer_append_byte(&text, *source.data);
        else if (!str_starts_with(source, STR("\r\n")))
            buffer_append_byte(&text, '\n');
    }
    return text;
}

bool rules_read_ebnf(struct rules *rules, struct str source, int64_t *work, struct error *error)
{
    struct buffer text = tidy(source);
    struct reader reader = {&gbnf_spelling,    rules, buffer_str(&text),
                            buffer_str(&text), work,  .error = error};
    reader_skip(&reader);
    if (!gbnf_spelling.sees_definition(&reader))
        reader.spelling = &lark_spelling;
    reader.spelling->read_definitions(&reader);
    check_defined(&reader);
    buffer_free(&text);
    return !reader.failed;
}
