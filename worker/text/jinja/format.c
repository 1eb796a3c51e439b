#include "worker/text/jinja/format.h"

#include <inttypes.h>
#include <math.h>

#include "worker/text/jinja/unicode.h"

#define MAX_FIELD_NUMBER 9999

/* How to show one value. */
struct field {
    struct str fill;
    char align; /* '<', '>', '^', or '=' to pad after the sign */
    char sign;  /* what stands before a number that is not negative, or 0 */
    int width;
    int precision; /* or -1 */
    char type;
};

/* Takes the first byte if it is one of `choices`, and returns it; or returns 0. */
static char take_one_of(struct str *text, const char *choices)
{
    if (text->length == 0 || text->data[0] == '\0' || !strchr(choices, text->data[0]))
        return 0;
    return jinja_pop_text(text).data[0];
}

static int take_number(struct jinja_run *run, struct str *text)
{
    int number = 0;
    for (char digit; (digit = take_one_of(text, "0123456789"));) {
        number = number * 10 + (digit - '0');
        if (number > MAX_FIELD_NUMBER)
            jinja_fail(run, "numbers above %d in a format are not supported", MAX_FIELD_NUMBER);
    }
    return number;
}

static void take_sizes(struct jinja_run *run, struct str *text, struct field *field)
{
    field->width = take_number(run, text);
    field->precision = take_one_of(text, ".") ? take_number(run, text) : -1;
}

/* Writes the number without its sign, and returns whether it is negative. */
static bool write_magnitude(struct jinja_run *run, const struct field *field,
                            struct jinja_value value)
{
    if (jinja_is_wide(value) && field->type == 'd' && field->precision < 0) {
        jinja_write(run, str_skip(value.digits, value.number < 0));
        return value.number < 0;
    }
    if (strchr("dxXo", field->type)) {
        int64_t integer = jinja_need_integer(run, value);
        uint64_t size = integer < 0 ? -(uint64_t)integer : (uint64_t)integer;
        jinja_write_format(run,
                           field->type == 'd'   ? "%.*" PRIu64
                           : field->type == 'x' ? "%.*" PRIx64
                           : field->type == 'X' ? "%.*" PRIX64
                                                : "%.*" PRIo64,
                           MAX_OF(field->precision, 1), size);
        return integer < 0;
    }
    double number = jinja_need_number(run, value);
    if (field->type == 'r')
        jinja_print(run, jinja_float(fabs(number)));
    else
        jinja_write_format(run,
                           field->type == 'f'   ? "%.*f"
                           : field->type == 'e' ? "%.*e"
                                                : "%.*g",
                           field->precision, fabs(number));
    return signbit(number) && !isnan(number);
}

static void write_field(struct jinja_run *run, const struct field *field, struct jinja_value value)
{
    struct str sign = STR("");
    if (field->type == 's') {
        value = jinja_to_string(run, value);
        if (field->precision >= 0)
            value = jinja_slice(run, value, JINJA_NONE_VALUE, jinja_integer(field->precision),
                                JINJA_NONE_VALUE);
    } else {
        size_t start = run->text.length;
        bool is_negative = write_magnitude(run, field, value);
        jinja_vouch(run, start, jinja_is_whole(value) ? TRUST_SERVER : TRUST_CLIENT);
        sign = is_negative ? STR("-") : (struct str){&field->sign, field->sign != 0};
        value = jinja_take_string(run, start);
    }
    int64_t padding = field->width - (int64_t)sign.length - value.characters;
    int64_t before = field->align == '>' ? padding : field->align == '^' ? padding / 2 : 0;
    int64_t between = field->align == '=' ? padding : 0;
    jinja_write_repeated(run, field->fill, before);
    jinja_write(run, sign);
    jinja_write_repeated(run, field->fill, between);
    jinja_print(run, value);
    jinja_write_repeated(run, field->fill, padding - before - between);
}

static struct jinja_value to_repr(struct jinja_run *run, struct jinja_value value)
{
    size_t start = run->text.length;
    jinja_print_repr(run, value);
    return jinja_take_string(run, start);
}

static void write_percent_field(struct jinja_run *run, struct str *format, struct jinja_value value)
{
    struct field field = {.fill = STR(" "), .align = '>'};
    bool has_zero = false;
    for (char flag; (flag = take_one_of(format, "-+ 0"));) {
        if (flag == '-')
            field.align = '<';
        else if (flag == '0')
            has_zero = true;
        else if (field.sign != '+')
            field.sign = flag;
    }
    take_sizes(run, format, &field);
    field.type = take_one_of(format, "srdixXofeg");
    if (!field.type)
        jinja_fail(run, "the format '%%%.*s' is not supported", STR_ARG(str_take(*format, 1)));
    if (field.type == 'r') {
        value = to_repr(run, value);
        field.type = 's';
    } else if (field.type == 'd' || field.type == 'i') {
        field.type = 'd';
        if (value.kind == JINJA_FLOAT && !jinja_is_wide(value))
            value = jinja_truncate_float(run, value.number);
    }
    if (has_zero && field.align == '>' && field.type != 's') {
        field.fill = STR("0");
        field.align = '=';
    }
    write_field(run, &field, value);
}

struct jinja_value jinja_format_percent(struct jinja_run *run, struct jinja_value string,
                                        struct jinja_value operand)
{
    struct str format = string.text;
    const struct jinja_value *values = operand.kind == JINJA_TUPLE ? operand.items : &operand;
    size_t count = operand.kind == JINJA_TUPLE ? operand.count : 1;
    size_t used = 0;
    size_t start = run->text.length;
    jinja_spend_bytes(run, format.length);
    for (size_t offset; (offset = str_find(format, STR("%"))) != STR_NOT_FOUND;) {
        jinja_write_part(run, string, str_take(format, offset));
        format = str_skip(format, offset + 1);
        if (take_one_of(&format, "%")) {
            jinja_write(run, STR("%"));
            continue;
        }
        struct jinja_value value = {0};
        if (operand.kind == JINJA_DICT && take_one_of(&format, "("))
            value = jinja_dict_get(run, operand.dict, jinja_string(str_split(&format, ')')));
        else if (used < count)
            value = values[used++];
        if (value.kind == JINJA_ABSENT)
            jinja_fail(run, "a value for the format is missing");
        write_percent_field(run, &format, value);
    }
    /* Python takes whatever can be indexed for a mapping, which need not be used. */
    bool may_be_unused = operand.kind == JINJA_DICT || operand.kind == JINJA_LIST ||
                         operand.kind == JINJA_RANGE || operand.kind == JINJA_UNDEFINED;
    if (used < count && !may_be_unused)
        jinja_fail(run, "the format has fewer fields than values");
    jinja_write_part(run, string, format);
    return jinja_take_string(run, start);
}

static void write_brace_field(struct jinja_run *run, struct str whole, struct jinja_value value)
{
    struct str rest = whole;
    struct field field = {.fill = jinja_pop_text(&rest)};
    field.align = take_one_of(&rest, "<>^=");
    if (!field.align) {
        rest = whole;
        field.fill = STR(" ");
        field.align = take_one_of(&rest, "<>^=");
    }
    bool has_fill = whole.length - rest.length > 1;
    field.sign = take_one_of(&rest, "+ ");
    bool has_zero = take_one_of(&rest, "0");
    take_sizes(run, &rest, &field);
    field.type = take_one_of(&rest, "sdxXofeg");
    if (rest.length > 0 || (!field.type && field.precision >= 0 && jinja_is_number(value)))
        jinja_fail(run, "the format '%.*s' is not supported", STR_ARG(str_take(whole, 100)));
    bool is_integer = jinja_is_whole(value) || jinja_is_wide(value);
    if (!field.type)
        field.type = (char)(is_integer ? 'd' : value.kind == JINJA_FLOAT ? 'r' : 's');
    if (field.type == 's')
        jinja_need_text(run, value);
    if (has_zero && !has_fill)
        field.fill = STR("0");
    if (!field.align)
        field.align = (char)(field.type == 's' ? '<' : has_zero ? '=' : '>');
    write_field(run, &field, value);
}

static struct jinja_value find_argument(struct jinja_run *run, struct str name,
                                        const struct jinja_arguments *arguments, size_t *next)
{
    struct str rest = name;
    size_t index = name.length == 0 ? (*next)++ : (size_t)take_number(run, &rest);
    struct jinja_value value = {0};
    if (rest.length > 0)
        value = jinja_dict_get(run, arguments->keywords, jinja_string(name));
    else if (index < arguments->positional.count)
        value = arguments->positional.items[index];
    if (value.kind == JINJA_ABSENT)
        jinja_fail(run, "no argument is given for the field {%.*s}", STR_ARG(str_take(name, 100)));
    return value;
}

struct jinja_value jinja_format_braces(struct jinja_run *run, struct jinja_value string,
                                       const struct jinja_arguments *arguments)
{
    struct str format = string.text;
    size_t start = run->text.length;
    size_t next = 0;
    jinja_spend_bytes(run, format.length);
    while (format.length > 0) {
        char brace = take_one_of(&format, "{}");
        if (!brace || (format.length > 0 && format.data[0] == brace)) {
            jinja_write_part(run, string, jinja_pop_text(&format));
            continue;
        }
        if (brace == '}' || str_find(format, STR("}")) == STR_NOT_FOUND)
            jinja_fail(run, "the format has a single '%c'", brace);
        struct str layout = str_split(&format, '}');
        struct str conversion = str_split(&layout, ':');
        struct jinja_value value =
            find_argument(run, str_split(&conversion, '!'), arguments, &next);
        if (str_is(conversion, "r"))
            value = to_repr(run, value);
        else if (str_is(conversion, "s"))
            value = jinja_to_string(run, value);
        else if (conversion.length > 0)
            jinja_fail(run, "the conversion !%.*s is not supported",
                       STR_ARG(str_take(conversion, 9)));
        if (layout.length > 0)
            write_brace_field(run, layout, value);
        else
            jinja_print(run, value);
    }
    return jinja_take_string(run, start);
}
