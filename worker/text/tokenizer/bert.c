#include "worker/text/tokenizer/bert.h"

#include <utf8proc.h>

#include "common/base/utf8.h"
#include "worker/text/tokenizer/unicode.h"

struct range {
    int32_t first;
    int32_t last;
};

/* Where Unicode has added marks, punctuation and format characters since 8.0, and had none. */
static const struct range added_since_8[] = {
    {0x061D, 0x061D},   {0x07FD, 0x07FD},   {0x0890, 0x08E2},   {0x09FD, 0x09FE},
    {0x0A76, 0x0A76},   {0x0AFA, 0x0AFF},   {0x0B55, 0x0B55},   {0x0C04, 0x0C3C},
    {0x0C77, 0x0C77},   {0x0C84, 0x0C84},   {0x0D00, 0x0D00},   {0x0D3B, 0x0D3C},
    {0x0D81, 0x0D81},   {0x0EBA, 0x0EBA},   {0x0ECE, 0x0ECE},   {0x180F, 0x1886},
    {0x1ABF, 0x1ACE},   {0x1B7D, 0x1B7E},   {0x1DF6, 0x1DFB},   {0x2E43, 0x2E5D},
    {0xA82C, 0xA82C},   {0xA8C5, 0xA8C5},   {0xA8FF, 0xA8FF},   {0xA9BD, 0xA9BD},
    {0x10D24, 0x10F89}, {0x11070, 0x11074}, {0x110C2, 0x110CD}, {0x111C9, 0x111C9},
    {0x111CF, 0x111CF}, {0x1123E, 0x11241}, {0x1133B, 0x1133B}, {0x11438, 0x1145E},
    {0x11660, 0x1166C}, {0x116B9, 0x116B9}, {0x1182F, 0x11FFF}, {0x12FF1, 0x13455},
    {0x16E97, 0x16F4F}, {0x16FE2, 0x16FE4}, {0x1CF00, 0x1CF46}, {0x1E000, 0x1E4EF},
    {0x1E944, 0x1E95F},
};

/* Not all of Unicode's: these are the blocks that `tokenizers` lists. */
static const struct range ideographs[] = {
    {0x3400, 0x4DBF},   {0x4E00, 0x9FFF},   {0xF900, 0xFAFF},   {0x20000, 0x2A6DF},
    {0x2A700, 0x2B81F}, {0x2B920, 0x2CEAF}, {0x2F800, 0x2FA1F},
};

static bool is_among(int32_t code_point, const struct range *sorted, size_t count)
{
    for (size_t i = 0; i < count && code_point >= sorted[i].first; i++) {
        if (code_point <= sorted[i].last)
            return true;
    }
    return false;
}

/* Whether Unicode 8.0, whose tables `tokenizers` has, puts it in one of these categories. */
static bool has_category(int32_t code_point, utf8proc_category_t first, utf8proc_category_t last)
{
    /* These three have changed their category. */
    if (code_point == 0x166D || code_point == 0x111C9)
        return first <= UTF8PROC_CATEGORY_PO && last >= UTF8PROC_CATEGORY_PO;
    utf8proc_category_t category =
        code_point == 0x1734 ? UTF8PROC_CATEGORY_MN : utf8proc_category(code_point);
    return category >= first && category <= last &&
           !is_among(code_point, added_since_8, COUNT_OF(added_since_8));
}

bool tokenizer_bert_is_punctuation(int32_t code_point)
{
    static const struct range ascii[] = {{'!', '/'}, {':', '@'}, {'[', '`'}, {'{', '~'}};
    return code_point < 0x80 ? is_among(code_point, ascii, COUNT_OF(ascii))
                             : has_category(code_point, UTF8PROC_CATEGORY_PC, UTF8PROC_CATEGORY_PO);
}

static bool is_mark(int32_t code_point)
{
    return code_point >= 0x80 &&
           has_category(code_point, UTF8PROC_CATEGORY_MN, UTF8PROC_CATEGORY_MN);
}

static bool is_ideograph(int32_t code_point)
{
    return is_among(code_point, ideographs, COUNT_OF(ideographs));
}

static bool is_control(int32_t code_point)
{
    if (code_point == '\t' || code_point == '\n' || code_point == '\r')
        return false;
    return code_point == UTF8_REPLACEMENT ||
           utf8proc_category(code_point) == UTF8PROC_CATEGORY_CO ||
           has_category(code_point, UTF8PROC_CATEGORY_CC, UTF8PROC_CATEGORY_CF);
}

static bool is_unclean(int32_t code_point)
{
    return (code_point < ' ' || code_point > '~') &&
           (is_control(code_point) || tokenizer_unicode_is_space(code_point));
}

/* Copies the text up to the next character that passes the test, and takes that; -1 at the end. */
static int32_t copy_until(struct str *text, tokenizer_character_test *test, struct buffer *out)
{
    size_t start = tokenizer_unicode_find(*text, test);
    buffer_append(out, str_take(*text, start));
    *text = str_skip(*text, start);
    int32_t code_point = -1;
    if (text->length > 0)
        *text = str_skip(*text, utf8_decode(*text, &code_point));
    return code_point;
}

void tokenizer_bert_clean(struct str text, struct buffer *out)
{
    for (int32_t found; (found = copy_until(&text, is_unclean, out)) >= 0;) {
        if (!is_control(found))
            buffer_append_byte(out, ' ');
    }
}

void tokenizer_bert_space_ideographs(struct str text, struct buffer *out)
{
    for (int32_t found; (found = copy_until(&text, is_ideograph, out)) >= 0;) {
        buffer_append_byte(out, ' ');
        utf8_append(out, found);
        buffer_append_byte(out, ' ');
    }
}

void tokenizer_bert_drop_marks(struct str text, struct buffer *out)
{
    while (text.length > 0)
        copy_until(&text, is_mark, out);
}
