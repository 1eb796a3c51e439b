#include "worker/text/tokenizer/unicode.h"

#include <stdlib.h>
#include <utf8proc.h>

#include "common/base/memory.h"
#include "common/base/utf8.h"

/* The longest decomposition, that of U+FDFA. Unicode promises that there will be none longer. */
#define MAX_DECOMPOSITION 18
#define HANGUL_TRAILING_BASE 0x11A7

/* Takes a character off the front of a non-empty text. */
static int32_t take_first(struct str *text)
{
    int32_t code_point = (uint8_t)text->data[0];
    *text = str_skip(*text, code_point < 0x80 ? 1 : utf8_decode(*text, &code_point));
    return code_point;
}

static int32_t take_last(struct str *text)
{
    struct str whole = *text;
    do
        text->length--;
    while (((uint8_t)text->data[text->length] & 0xC0) == 0x80);
    struct str last = str_skip(whole, text->length);
    return take_first(&last);
}

size_t tokenizer_unicode_find(struct str text, tokenizer_character_test *test)
{
    for (struct str rest = text; rest.length > 0;) {
        size_t start = text.length - rest.length;
        if (test(take_first(&rest)))
            return start;
    }
    return text.length;
}

bool tokenizer_unicode_is_space(int32_t code_point)
{
    utf8proc_category_t category = utf8proc_category(code_point);
    return (code_point >= '\t' && code_point <= '\r') || code_point == 0x85 ||
           (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

static size_t measure_space(struct str text, int32_t (*take)(struct str *))
{
    size_t length = 0;
    for (struct str rest = text; rest.length > 0 && tokenizer_unicode_is_space(take(&rest));)
        length = text.length - rest.length;
    return length;
}

size_t tokenizer_unicode_leading_space(struct str text)
{
    return measure_space(text, take_first);
}

size_t tokenizer_unicode_trailing_space(struct str text)
{
    return measure_space(text, take_last);
}

static bool is_word(int32_t code_point)
{
    /* The two joiners, and the enclosed Latin letters, which are alphabetic symbols. */
    static const int32_t ranges[][2] = {
        {0x200C, 0x200D},   {0x24B6, 0x24E9},   {0x1F130, 0x1F149},
        {0x1F150, 0x1F169}, {0x1F170, 0x1F189},
    };
    for (size_t i = 0; i < COUNT_OF(ranges); i++) {
        if (code_point >= ranges[i][0] && code_point <= ranges[i][1])
            return true;
    }
    /* Letters, marks, decimal digits and letter numbers are numbered in a row. */
    utf8proc_category_t category = utf8proc_category(code_point);
    return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) ||
           category == UTF8PROC_CATEGORY_PC;
}

bool tokenizer_unicode_starts_with_word(struct str text)
{
    return text.length > 0 && is_word(take_first(&text));
}

bool tokenizer_unicode_ends_with_word(struct str text)
{
    return text.length > 0 && is_word(take_last(&text));
}

struct code_points {
    int32_t *values;
    size_t count;
    size_t capacity;
};

static uint8_t combining_class(int32_t code_point)
{
    return (uint8_t)utf8proc_get_property(code_point)->combining_class;
}

/* A stable counting sort. utf8proc's own sort takes quadratic time over a long run of marks. */
static void sort_marks(int32_t *marks, size_t count)
{
    size_t starts[UINT8_MAX + 2] = {0};
    for (size_t i = 0; i < count; i++)
        starts[combining_class(marks[i]) + 1]++;
    for (size_t i = 1; i < COUNT_OF(starts); i++)
        starts[i] += starts[i - 1];
    int32_t *unsorted = memory_copy(marks, count * sizeof(*marks));
    for (size_t i = 0; i < count; i++)
        marks[starts[combining_class(unsorted[i])]++] = unsorted[i];
    free(unsorted);
}

static void order_marks(struct code_points *points)
{
    size_t start = 0;
    uint8_t previous = 0;
    bool in_order = true;
    for (size_t i = 0; i <= points->count; i++) {
        uint8_t current = i < points->count ? combining_class(points->values[i]) : 0;
        if (current == 0) {
            if (!in_order)
                sort_marks(points->values + start, i - start);
            start = i + 1;
        }
        in_order = current == 0 || (in_order && current >= previous);
        previous = current;
    }
}

static void decompose(struct code_points *points, int32_t code_point, bool compatibility)
{
    points->values = memory_grow(points->values, &points->capacity,
                                 points->count + MAX_DECOMPOSITION, sizeof(code_point));
    utf8proc_option_t options = UTF8PROC_DECOMPOSE | (compatibility ? UTF8PROC_COMPAT : 0);
    points->count += (size_t)utf8proc_decompose_char(code_point, points->values + points->count,
                                                     MAX_DECOMPOSITION, options, NULL);
}

/* Empties `points` into `out`. */
static void finish_run(struct code_points *points, bool composed, struct buffer *out)
{
    order_marks(points);
    if (composed)
        points->count = (size_t)utf8proc_normalize_utf32(
            points->values, (utf8proc_ssize_t)points->count, UTF8PROC_COMPOSE | UTF8PROC_STABLE);
    for (size_t i = 0; i < points->count; i++)
        utf8_append(out, points->values[i]);
    points->count = 0;
}

void tokenizer_unicode_normalize(struct str text, struct tokenizer_form form, struct buffer *out)
{
    struct code_points points = {0};
    while (text.length > 0) {
        /* ASCII never changes, except that its last character may take the marks that follow. */
        size_t ascii = 0;
        while (ascii < text.length && (uint8_t)text.data[ascii] < 0x80)
            ascii++;
        size_t settled = ascii > 0 && ascii < text.length ? ascii - 1 : ascii;
        buffer_append(out, str_take(text, settled));
        text = str_skip(text, settled);
        if (text.length == 0)
            break;

        do {
            int32_t code_point = take_first(&text);
            /* This vowel composes with nothing, but utf8proc lets a Hangul syllable swallow it. */
            if (code_point == HANGUL_TRAILING_BASE)
                finish_run(&points, form.composed, out);
            decompose(&points, code_point, form.compatibility);
        } while (text.length > 0 && (uint8_t)text.data[0] >= 0x80);
        finish_run(&points, form.composed, out);
    }
    free(points.values);
}

void tokenizer_unicode_lowercase(struct str text, struct buffer *out)
{
    while (text.length > 0) {
        int32_t code_point = take_first(&text);
        utf8_append(out, utf8proc_tolower(code_point));
        /* The one capital whose small form is two characters: I with a dot above keeps the dot. */
        if (code_point == 0x130)
            utf8_append(out, 0x307);
    }
}

/* Bytes that print in Latin-1 stand for themselves. The others take U+0100 onwards, in order. */
static int32_t byte_character(uint8_t byte)
{
    if (byte <= ' ')
        return 0x100 + byte;
    if (byte >= 0x7F && byte <= 0xA0)
        return 0x121 + (byte - 0x7F);
    return byte == 0xAD ? 0x143 : byte;
}

void tokenizer_unicode_spell_bytes(struct str bytes, struct buffer *out)
{
    char *next = buffer_extend(out, 2 * bytes.length);
    for (size_t i = 0; i < bytes.length; i++) {
        int32_t character = byte_character((uint8_t)bytes.data[i]);
        if (character < 0x80) {
            *next++ = (char)character;
        } else {
            *next++ = (char)(0xC0 | character >> 6);
            *next++ = (char)(0x80 | (character & 0x3F));
        }
    }
    buffer_truncate(out, (size_t)(next - out->data));
}

bool tokenizer_unicode_unspell_bytes(struct str text, struct buffer *out)
{
    size_t start = out->length;
    while (text.length > 0) {
        int32_t character = take_first(&text);
        uint8_t byte = (uint8_t)(character <= 0x120  ? character
                                 : character < 0x143 ? 0x7F + (character - 0x121)
                                                     : 0xAD);
        if (byte_character(byte) != character) {
            buffer_truncate(out, start);
            return false;
        }
        buffer_append_byte(out, (char)byte);
    }
    return true;
}
