#include "worker/text/jinja/unicode.h"

#include <utf8proc.h>

#include "common/base/utf8.h"

#define CAPITAL_SIGMA 0x3A3
#define FINAL_SIGMA 0x3C2
#define CAPITAL_I_WITH_DOT 0x130

int32_t jinja_pop_first(struct str *text)
{
    int32_t code_point;
    *text = str_skip(*text, utf8_decode(*text, &code_point));
    return code_point < 0 ? UTF8_REPLACEMENT : code_point;
}

int32_t jinja_pop_last(struct str *text)
{
    size_t start = text->length - 1;
    while (start > 0 && ((uint8_t)text->data[start] & 0xC0) == 0x80)
        start--;
    struct str last = str_skip(*text, start);
    text->length = start;
    return jinja_pop_first(&last);
}

struct str jinja_pop_text(struct str *text)
{
    struct str before = *text;
    jinja_pop_first(text);
    return str_take(before, before.length - text->length);
}

bool jinja_is_in_class(int32_t code_point, enum jinja_class class)
{
    utf8proc_category_t category = utf8proc_category(code_point);
    bool is_letter = category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LO;
    bool is_separator = category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP;
    switch (class) {
    case JINJA_SPACE:
        return is_separator || (code_point >= '\t' && code_point <= '\r') ||
               (code_point >= 0x1C && code_point <= 0x1F) || code_point == 0x85;
    case JINJA_LETTER:
        return is_letter;
    case JINJA_DIGIT:
        return category == UTF8PROC_CATEGORY_ND;
    case JINJA_ALPHANUMERIC:
        return is_letter || (category >= UTF8PROC_CATEGORY_ND && category <= UTF8PROC_CATEGORY_NO);
    default:
        return code_point == ' ' ||
               (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS);
    }
}

struct str jinja_strip_space(struct str text, enum jinja_side sides)
{
    for (struct str rest = text; sides & JINJA_LEFT && rest.length > 0; text = rest) {
        if (!jinja_is_in_class(jinja_pop_first(&rest), JINJA_SPACE))
            break;
    }
    for (struct str rest = text; sides & JINJA_RIGHT && rest.length > 0; text = rest) {
        if (!jinja_is_in_class(jinja_pop_last(&rest), JINJA_SPACE))
            break;
    }
    return text;
}

size_t jinja_find(struct jinja_run *run, struct str text, struct str part)
{
    size_t offset = str_find(text, part);
    jinja_spend_bytes(run, offset == STR_NOT_FOUND ? text.length : offset + part.length);
    return offset;
}

static bool is_upper(int32_t code_point)
{
    utf8proc_category_t category = utf8proc_category(code_point);
    return category == UTF8PROC_CATEGORY_LU ||
           (category != UTF8PROC_CATEGORY_LT && utf8proc_tolower(code_point) != code_point);
}

static bool is_lower(int32_t code_point)
{
    utf8proc_category_t category = utf8proc_category(code_point);
    return category == UTF8PROC_CATEGORY_LL ||
           (category != UTF8PROC_CATEGORY_LT && utf8proc_toupper(code_point) != code_point);
}

static bool is_cased(int32_t code_point)
{
    return is_lower(code_point) || is_upper(code_point) ||
           utf8proc_category(code_point) == UTF8PROC_CATEGORY_LT;
}

/* Whether the nearest letter at that side, past accents and apostrophes, is cased. */
static bool meets_cased(struct jinja_run *run, struct str text, enum jinja_side side)
{
    while (text.length > 0) {
        jinja_spend(run, 1);
        int32_t next = side == JINJA_LEFT ? jinja_pop_first(&text) : jinja_pop_last(&text);
        utf8proc_category_t category = utf8proc_category(next);
        if (category != UTF8PROC_CATEGORY_MN && category != UTF8PROC_CATEGORY_ME &&
            category != UTF8PROC_CATEGORY_CF && category != UTF8PROC_CATEGORY_LM &&
            category != UTF8PROC_CATEGORY_SK && next != '\'' && next != '.' && next != ':' &&
            next != 0x2019)
            return is_cased(next);
    }
    return false;
}

static void write_lower(struct jinja_run *run, int32_t code_point, struct str before,
                        struct str after)
{
    if (code_point == CAPITAL_I_WITH_DOT)
        jinja_write(run, STR("i\u0307"));
    else if (code_point == CAPITAL_SIGMA && meets_cased(run, before, JINJA_RIGHT) &&
             !meets_cased(run, after, JINJA_LEFT))
        jinja_write_character(run, FINAL_SIGMA);
    else
        jinja_write_character(run, utf8proc_tolower(code_point));
}

/* utf8proc maps one character to one. Those that become several, as ß does, fold to several. */
static void write_upper(struct jinja_run *run, int32_t code_point, bool is_title)
{
    int32_t folded[4];
    int boundary = 0;
    utf8proc_ssize_t count =
        utf8proc_decompose_char(code_point, folded, COUNT_OF(folded), UTF8PROC_CASEFOLD, &boundary);
    if (count < 2 || is_upper(code_point)) {
        count = 1;
        folded[0] = code_point;
    }
    bool has_capital = false;
    for (utf8proc_ssize_t i = 0; i < count; i++) {
        if (!is_title)
            jinja_write_character(run, utf8proc_toupper(folded[i]));
        else
            jinja_write_character(run, has_capital ? folded[i] : utf8proc_totitle(folded[i]));
        has_capital |= is_cased(folded[i]);
    }
}

static bool wants_capital(enum jinja_case wanted, struct str before)
{
    if (wanted == JINJA_LOWER || wanted == JINJA_UPPER)
        return wanted == JINJA_UPPER;
    if (before.length == 0 || wanted == JINJA_CAPITALIZE)
        return before.length == 0;
    int32_t previous = jinja_pop_last(&before);
    if (wanted == JINJA_TITLE)
        return !is_cased(previous);
    return jinja_is_in_class(previous, JINJA_SPACE) ||
           (previous > 0 && previous < 0x80 && strchr("-({[<", previous));
}

struct jinja_value jinja_change_case(struct jinja_run *run, struct jinja_value string,
                                     enum jinja_case wanted)
{
    struct str text = string.text;
    size_t start = run->text.length;
    for (struct str rest = text; rest.length > 0;) {
        struct str before = str_take(text, text.length - rest.length);
        enum text_trust trust = jinja_trust_of(string, str_take(rest, 1));
        size_t written = run->text.length;
        int32_t code_point = jinja_pop_first(&rest);
        if (wants_capital(wanted, before))
            write_upper(run, code_point, wanted == JINJA_CAPITALIZE || wanted == JINJA_TITLE);
        else
            write_lower(run, code_point, before, rest);
        jinja_vouch(run, written, trust);
    }
    return jinja_take_string(run, start);
}

bool jinja_has_case(struct jinja_run *run, struct str text, enum jinja_case wanted)
{
    bool found = false;
    while (text.length > 0) {
        jinja_spend(run, 1);
        int32_t code_point = jinja_pop_first(&text);
        if (wanted == JINJA_LOWER ? is_lower(code_point) : is_upper(code_point))
            found = true;
        else if (is_cased(code_point))
            return false;
    }
    return found;
}
