#include "common/base/utf8.h"
#include "worker/text/jinja/format.h"
#include "worker/text/jinja/unicode.h"

static struct jinja_value method_case(struct jinja_run *run, const struct jinja_call *call)
{
    return jinja_change_case(run, call->self, call->function->variant);
}

static struct jinja_value method_has_case(struct jinja_run *run, const struct jinja_call *call)
{
    return jinja_boolean(jinja_has_case(run, call->self.text, call->function->variant));
}

static struct jinja_value method_is_class(struct jinja_run *run, const struct jinja_call *call)
{
    for (struct str rest = call->self.text; rest.length > 0;) {
        jinja_spend(run, 1);
        if (!jinja_is_in_class(jinja_pop_first(&rest), call->function->variant))
            return jinja_boolean(false);
    }
    return jinja_boolean(call->self.text.length > 0 || call->function->variant == JINJA_PRINTABLE);
}

static struct jinja_value method_isascii(struct jinja_run *run, const struct jinja_call *call)
{
    (void)run;
    return jinja_boolean(call->self.characters == call->self.text.length);
}

static struct str strip_characters(struct jinja_run *run, struct str text, struct str characters,
                                   enum jinja_side sides)
{
    for (struct str rest = text; sides & JINJA_LEFT && rest.length > 0; text = rest) {
        if (jinja_find(run, characters, jinja_pop_text(&rest)) == STR_NOT_FOUND)
            break;
    }
    for (struct str rest = text; sides & JINJA_RIGHT && rest.length > 0; text = rest) {
        jinja_pop_last(&rest);
        if (jinja_find(run, characters, str_skip(text, rest.length)) == STR_NOT_FOUND)
            break;
    }
    return text;
}

static struct jinja_value method_strip(struct jinja_run *run, const struct jinja_call *call)
{
    struct str text = call->self.text;
    if (jinja_is_given(call->argument[0]))
        text = strip_characters(run, text, jinja_need_text(run, call->argument[0]),
                                call->function->variant);
    else
        text = jinja_strip_space(text, call->function->variant);
    jinja_spend(run, call->self.text.length - text.length);
    return jinja_substring(run, call->self, text);
}

/*
 * What the `start` and `end` that follow a method's first argument select, and at which character
 * it begins. False if they cross, where Python does not find even an empty string.
 */
static bool select_window(struct jinja_run *run, const struct jinja_call *call, struct str *window,
                          int64_t *first)
{
    int64_t length = call->self.characters;
    int64_t start = jinja_integer_or(run, call->argument[1], 0);
    int64_t end = jinja_integer_or(run, call->argument[2], length);
    *first = start < 0 ? MAX_OF(start + length, 0) : start;
    *window =
        jinja_slice(run, call->self, call->argument[1], call->argument[2], JINJA_NONE_VALUE).text;
    return *first <= (end < 0 ? MAX_OF(end + length, 0) : MIN_OF(end, length));
}

static bool has_affix(struct jinja_run *run, struct str text, struct jinja_value affix,
                      enum jinja_side side)
{
    jinja_spend_bytes(run, jinja_need_text(run, affix).length);
    return side == JINJA_LEFT ? str_starts_with(text, affix.text) : str_ends_with(text, affix.text);
}

static struct jinja_value method_has_affix(struct jinja_run *run, const struct jinja_call *call)
{
    struct str window;
    int64_t first;
    bool is_open = select_window(run, call, &window, &first);
    const struct jinja_value *affix = &call->argument[0];
    bool is_tuple = affix->kind == JINJA_TUPLE;
    for (size_t i = 0; i < (is_tuple ? affix->count : 1); i++) {
        if (has_affix(run, window, is_tuple ? affix->items[i] : *affix, call->function->variant))
            return jinja_boolean(is_open);
    }
    return jinja_boolean(false);
}

static struct jinja_value method_remove_affix(struct jinja_run *run, const struct jinja_call *call)
{
    struct str text = call->self.text;
    if (!has_affix(run, text, call->argument[0], call->function->variant))
        return call->self;
    size_t length = call->argument[0].text.length;
    return jinja_substring(run, call->self,
                           call->function->variant == JINJA_LEFT
                               ? str_skip(text, length)
                               : str_take(text, text.length - length));
}

/* The offset of the `part` that is nearest to that side. */
static size_t find_from(struct jinja_run *run, struct str text, struct str part,
                        enum jinja_side side)
{
    if (side == JINJA_LEFT)
        return jinja_find(run, text, part);
    for (; text.length >= part.length; text.length--) {
        jinja_spend_bytes(run, part.length);
        if (str_ends_with(text, part))
            return text.length - part.length;
    }
    return STR_NOT_FOUND;
}

static struct jinja_value method_find(struct jinja_run *run, const struct jinja_call *call)
{
    struct str part = jinja_need_text(run, call->argument[0]);
    struct str window;
    int64_t first;
    if (!select_window(run, call, &window, &first))
        return jinja_integer(-1);
    size_t offset = find_from(run, window, part, call->function->variant);
    if (offset == STR_NOT_FOUND)
        return jinja_integer(-1);
    jinja_spend_bytes(run, offset);
    return jinja_integer(first + (int64_t)utf8_count(str_take(window, offset)));
}

static struct jinja_value method_index(struct jinja_run *run, const struct jinja_call *call)
{
    struct jinja_value index = method_find(run, call);
    if (index.integer < 0)
        jinja_fail(run, "%s() did not find the substring", call->function->name);
    return index;
}

static struct jinja_value method_count(struct jinja_run *run, const struct jinja_call *call)
{
    struct str part = jinja_need_text(run, call->argument[0]);
    struct str window;
    int64_t first;
    if (!select_window(run, call, &window, &first))
        return jinja_integer(0);
    if (part.length == 0)
        return jinja_integer(jinja_substring(run, call->self, window).characters + 1);
    int64_t count = 0;
    for (size_t offset; (offset = jinja_find(run, window, part)) != STR_NOT_FOUND; count++)
        window = str_skip(window, offset + part.length);
    return jinja_integer(count);
}

static struct jinja_value method_replace(struct jinja_run *run, const struct jinja_call *call)
{
    struct str old = jinja_need_text(run, call->argument[0]);
    struct jinja_value new = call->argument[1];
    jinja_need_text(run, new);
    struct str rest = call->self.text;
    size_t start = run->text.length;
    for (int64_t left = MAX_OF(jinja_integer_or(run, call->argument[2], -1), -1); left != 0;
         left--) {
        size_t offset = jinja_find(run, rest, old);
        if (offset == STR_NOT_FOUND)
            break;
        jinja_write_part(run, call->self, str_take(rest, offset));
        jinja_print(run, new);
        rest = str_skip(rest, offset + old.length);
        /* The empty string stands before each character, and after the last. */
        if (old.length == 0 && rest.length == 0)
            break;
        if (old.length == 0)
            jinja_write_part(run, call->self, jinja_pop_text(&rest));
    }
    jinja_write_part(run, call->self, rest);
    return jinja_take_string(run, start);
}

static struct str need_separator(struct jinja_run *run, struct jinja_value separator)
{
    if (jinja_need_text(run, separator).length == 0)
        jinja_fail(run, "the separator is empty");
    return separator.text;
}

/* Takes what lies between that side and the separator. False, taking nothing, if there is none. */
static bool take_piece(struct jinja_run *run, struct str *rest, struct str separator,
                       enum jinja_side side, struct str *piece)
{
    size_t offset = find_from(run, *rest, separator, side);
    if (offset == STR_NOT_FOUND)
        return false;
    struct str before = str_take(*rest, offset);
    struct str after = str_skip(*rest, offset + separator.length);
    *piece = side == JINJA_LEFT ? before : after;
    *rest = side == JINJA_LEFT ? after : before;
    return true;
}

/* The same for a word, with the white space after it. */
static bool take_word(struct str *rest, enum jinja_side side, struct str *word)
{
    for (struct str scan = *rest; scan.length > 0;) {
        size_t unread = scan.length;
        int32_t next = side == JINJA_LEFT ? jinja_pop_first(&scan) : jinja_pop_last(&scan);
        if (jinja_is_in_class(next, JINJA_SPACE)) {
            *word = side == JINJA_LEFT ? str_take(*rest, rest->length - unread)
                                       : str_skip(*rest, unread);
            *rest = jinja_strip_space(scan, side);
            return true;
        }
    }
    return false;
}

static struct jinja_value method_split(struct jinja_run *run, const struct jinja_call *call)
{
    enum jinja_side side = call->function->variant;
    bool by_space = !jinja_is_given(call->argument[0]);
    struct str separator = by_space ? STR("") : need_separator(run, call->argument[0]);
    struct str rest = by_space ? jinja_strip_space(call->self.text, side) : call->self.text;
    jinja_spend(run, by_space ? call->self.text.length : 0);

    struct jinja_list pieces = {0};
    for (int64_t left = MAX_OF(jinja_integer_or(run, call->argument[1], -1), -1); left != 0;
         left--) {
        struct str piece;
        if (by_space ? !take_word(&rest, side, &piece)
                     : !take_piece(run, &rest, separator, side, &piece))
            break;
        jinja_push(run, &pieces, jinja_substring(run, call->self, piece));
    }
    if (!by_space || rest.length > 0)
        jinja_push(run, &pieces, jinja_substring(run, call->self, rest));
    struct jinja_value list = jinja_sequence(JINJA_LIST, pieces);
    if (side == JINJA_RIGHT)
        return jinja_slice(run, list, JINJA_NONE_VALUE, JINJA_NONE_VALUE, jinja_integer(-1));
    return list;
}

static struct jinja_value method_partition(struct jinja_run *run, const struct jinja_call *call)
{
    bool from_left = call->function->variant == JINJA_LEFT;
    struct str separator = need_separator(run, call->argument[0]);
    struct jinja_value *parts = jinja_alloc(run, 3, sizeof(*parts));
    struct jinja_value *near = &parts[from_left ? 0 : 2];
    struct jinja_value *far = &parts[from_left ? 2 : 0];
    struct str rest = call->self.text;
    struct str piece;
    if (take_piece(run, &rest, separator, call->function->variant, &piece)) {
        *near = jinja_substring(run, call->self, piece);
        /* The separator that was found, which is trusted no more than the text around it. */
        size_t offset = from_left ? piece.length : rest.length;
        parts[1] = jinja_substring(run, call->self,
                                   str_take(str_skip(call->self.text, offset), separator.length));
        parts[1].is_markup = call->argument[0].is_markup;
        *far = jinja_substring(run, call->self, rest);
    } else {
        *near = call->self;
        parts[1] = *far = jinja_string(STR(""));
    }
    return JINJA_VALUE(JINJA_TUPLE, .items = parts, .count = 3);
}

static bool ends_line(int32_t code_point)
{
    return (code_point >= '\n' && code_point <= '\r') ||
           (code_point >= 0x1C && code_point <= 0x1E) || code_point == 0x85 ||
           code_point == 0x2028 || code_point == 0x2029;
}

struct jinja_value jinja_split_lines(struct jinja_run *run, struct jinja_value string,
                                     bool keep_ends)
{
    struct jinja_list lines = {0};
    jinja_spend(run, string.text.length);
    for (struct str rest = string.text; rest.length > 0;) {
        struct str line = {rest.data, 0};
        int32_t last = 0;
        while (rest.length > 0 && !ends_line(last = jinja_pop_first(&rest)))
            line.length = (size_t)(rest.data - line.data);
        if (last == '\r' && str_starts_with(rest, STR("\n")))
            rest = str_skip(rest, 1);
        if (keep_ends)
            line.length = (size_t)(rest.data - line.data);
        jinja_push(run, &lines, jinja_substring(run, string, line));
    }
    return jinja_sequence(JINJA_LIST, lines);
}

static struct jinja_value method_splitlines(struct jinja_run *run, const struct jinja_call *call)
{
    return jinja_split_lines(run, call->self, jinja_truth(call->argument[0]));
}

static struct jinja_value method_join(struct jinja_run *run, const struct jinja_call *call)
{
    struct jinja_value items = jinja_to_list(run, call->argument[0]);
    size_t start = run->text.length;
    for (size_t i = 0; i < items.count; i++) {
        jinja_write_copies(run, call->self, i > 0);
        jinja_write_part(run, items.items[i], jinja_need_text(run, items.items[i]));
    }
    return jinja_take_string(run, start);
}

static int64_t missing_width(struct jinja_run *run, const struct jinja_call *call)
{
    int64_t width = jinja_integer_or(run, call->argument[0], 80);
    return width > call->self.characters ? width - call->self.characters : 0;
}

static struct jinja_value method_pad(struct jinja_run *run, const struct jinja_call *call)
{
    struct str fill = STR(" ");
    if (call->argument[1].kind != JINJA_ABSENT) {
        fill = jinja_need_text(run, call->argument[1]);
        if (call->argument[1].characters != 1)
            jinja_fail(run, "%s() fills with exactly one character", call->function->name);
    }
    int64_t padding = missing_width(run, call);
    int64_t before = call->function->variant == JINJA_LEFT ? padding : 0;
    if (call->function->variant == JINJA_BOTH_SIDES)
        before = padding / 2 + (padding & (padding + call->self.characters) & 1);
    size_t start = run->text.length;
    jinja_write_repeated(run, fill, before);
    jinja_print(run, call->self);
    jinja_write_repeated(run, fill, padding - before);
    return jinja_take_string(run, start);
}

static struct jinja_value method_zfill(struct jinja_run *run, const struct jinja_call *call)
{
    struct str text = call->self.text;
    bool has_sign = str_starts_with(text, STR("-")) || str_starts_with(text, STR("+"));
    size_t start = run->text.length;
    jinja_write(run, str_take(text, has_sign));
    jinja_write_repeated(run, STR("0"), missing_width(run, call));
    jinja_write_part(run, call->self, str_skip(text, has_sign));
    return jinja_take_string(run, start);
}

static struct jinja_value method_format(struct jinja_run *run, const struct jinja_call *call)
{
    return jinja_format_braces(run, call->self, call->all);
}

const struct jinja_function jinja_string_methods[] = {
    {"strip", method_strip, "chars?", JINJA_BOTH_SIDES},
    {"lstrip", method_strip, "chars?", JINJA_LEFT},
    {"rstrip", method_strip, "chars?", JINJA_RIGHT},
    {"startswith", method_has_affix, "prefix start? end?", JINJA_LEFT},
    {"endswith", method_has_affix, "suffix start? end?", JINJA_RIGHT},
    {"removeprefix", method_remove_affix, "prefix", JINJA_LEFT},
    {"removesuffix", method_remove_affix, "suffix", JINJA_RIGHT},
    {"split", method_split, "sep? maxsplit?", JINJA_LEFT},
    {"rsplit", method_split, "sep? maxsplit?", JINJA_RIGHT},
    {"splitlines", method_splitlines, "keepends?", 0},
    {"partition", method_partition, "sep", JINJA_LEFT},
    {"rpartition", method_partition, "sep", JINJA_RIGHT},
    {"replace", method_replace, "old new count?", 0},
    {"join", method_join, "iterable", 0},
    {"format", method_format, JINJA_ANY_ARGUMENTS, 0},
    {"find", method_find, "sub start? end?", JINJA_LEFT},
    {"rfind", method_find, "sub start? end?", JINJA_RIGHT},
    {"index", method_index, "sub start? end?", JINJA_LEFT},
    {"rindex", method_index, "sub start? end?", JINJA_RIGHT},
    {"count", method_count, "sub start? end?", 0},
    {"lower", method_case, "", JINJA_LOWER},
    {"upper", method_case, "", JINJA_UPPER},
    {"capitalize", method_case, "", JINJA_CAPITALIZE},
    {"title", method_case, "", JINJA_TITLE},
    {"islower", method_has_case, "", JINJA_LOWER},
    {"isupper", method_has_case, "", JINJA_UPPER},
    {"isspace", method_is_class, "", JINJA_SPACE},
    {"isalpha", method_is_class, "", JINJA_LETTER},
    {"isdigit", method_is_class, "", JINJA_DIGIT},
    {"isdecimal", method_is_class, "", JINJA_DIGIT},
    {"isalnum", method_is_class, "", JINJA_ALPHANUMERIC},
    {"isprintable", method_is_class, "", JINJA_PRINTABLE},
    {"isascii", method_isascii, "", 0},
    {"ljust", method_pad, "width fillchar?", JINJA_RIGHT},
    {"rjust", method_pad, "width fillchar?", JINJA_LEFT},
    {"center", method_pad, "width? fillchar?", JINJA_BOTH_SIDES},
    {"zfill", method_zfill, "width", 0},
    {.name = "casefold"},
    {.name = "encode"},
    {.name = "expandtabs"},
    {.name = "format_map"},
    {.name = "isidentifier"},
    {.name = "isnumeric"},
    {.name = "istitle"},
    {.name = "maketrans"},
    {.name = "swapcase"},
    {.name = "translate"},
    {0},
};
