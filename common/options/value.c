#include "common/options/value.h"

#include <assert.h>
#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "common/base/json.h"
#include "common/base/memory.h"

#define MAX_QUOTED_BYTES 60

struct unit {
    const char *name;
    int64_t scale;
};

/* The largest first: a value is written in the first unit that divides it. */
static const struct unit duration_units[] = {
    {"h", 3600000}, {"m", 60000}, {"s", 1000}, {"ms", 1}, {"min", 60000}, {"", 1000}, {0},
};
static const struct unit size_units[] = {
    {"TiB", 1024 * GIB},
    {"GiB", GIB},
    {"MiB", MIB},
    {"KiB", KIB},
    {"", 1},
    {"B", 1},
    {"Ti", 1024 * GIB},
    {"Gi", GIB},
    {"Mi", MIB},
    {"Ki", KIB},
    {"TB", 1000000000000},
    {"GB", 1000000000},
    {"MB", 1000000},
    {"kB", 1000},
    {"T", 1000000000000},
    {"G", 1000000000},
    {"M", 1000000},
    {"k", 1000},
    {0},
};
/* As in vLLM and SGLang, case matters in these: 32k is 32000, and 32K is 32768. */
static const struct unit count_units[] = {
    {"", 1}, {"k", 1000}, {"K", KIB}, {"m", 1000000}, {"M", MIB}, {0},
};
static const struct unit no_units[] = {{"", 1}, {0}};

static const struct unit *units_of(const struct option_spec *spec)
{
    return spec->kind == OPTION_DURATION  ? duration_units
           : spec->kind == OPTION_SIZE    ? size_units
           : spec->kind == OPTION_INTEGER ? count_units
                                          : no_units;
}

int option_fold(char letter)
{
    return letter == '_' ? '-' : tolower((unsigned char)letter);
}

bool option_has_prefix(struct str name, struct str prefix)
{
    for (size_t i = 0; i < prefix.length; i++) {
        if (i == name.length || option_fold(name.data[i]) != option_fold(prefix.data[i]))
            return false;
    }
    return true;
}

bool option_is_word(struct str text, const char *word)
{
    return text.length == strlen(word) && option_has_prefix(text, str_from(word));
}

bool option_is_among(struct str text, const char *words)
{
    for (struct str rest = str_from(words); rest.length > 0;) {
        struct str word = str_split(&rest, ' ');
        if (text.length == word.length && option_has_prefix(text, word))
            return true;
    }
    return false;
}

/* NULL if the kind has no such unit. */
static const struct unit *find_unit(const struct option_spec *spec, struct str name)
{
    for (const struct unit *unit = units_of(spec); unit->name; unit++) {
        if (spec->kind == OPTION_INTEGER ? str_is(name, unit->name)
                                         : option_is_word(name, unit->name))
            return unit;
    }
    return NULL;
}

bool option_parse_switch(struct str text, int64_t *truth)
{
    static const char *const words[] = {"false", "true", "no", "yes", "off", "on", "0", "1"};
    for (size_t i = 0; i < COUNT_OF(words); i++) {
        if (option_is_word(text, words[i])) {
            *truth = (int64_t)(i % 2);
            return true;
        }
    }
    return false;
}

static bool parse_choice(const struct option_spec *spec, struct str text, int64_t *index)
{
    for (*index = 0; spec->choices[*index]; ++*index) {
        if (option_is_word(text, spec->choices[*index]))
            return true;
    }
    return false;
}

/* A decimal number, which may have YAML's `_` between digits, and then one of the kind's units. */
static bool parse_quantity(const struct option_spec *spec, struct str text,
                           struct option_value *value)
{
    char digits[64];
    size_t length = 0;
    for (; text.length > 0 && strchr("0123456789+-._eE", text.data[0]); text = str_skip(text, 1)) {
        if (length == sizeof(digits) - 1)
            return false;
        if (text.data[0] != '_' || length == 0)
            digits[length++] = text.data[0];
    }
    digits[length] = '\0';
    const struct unit *unit = find_unit(spec, str_trim(text));
    if (!unit)
        return false;

    char *end;
    value->number = strtod(digits, &end) * (double)unit->scale;
    if (length == 0 || *end || !isfinite(value->number))
        return false;
    if (spec->kind == OPTION_NUMBER)
        return true;
    if (spec->kind != OPTION_INTEGER && value->number < 0)
        return false;

    /* A double cannot hold every integer, and seeds use all 64 bits. */
    errno = 0;
    int64_t whole = strtoll(digits, &end, 10);
    if (!*end)
        return errno == 0 && !__builtin_mul_overflow(whole, unit->scale, &value->integer);
    double rounded = round(value->number);
    /* In doubles, 16.1k is not quite 16100. */
    double slack = unit->scale > 1 ? 1e-6 : 0;
    if (fabs(rounded) > 0x1p53 ||
        (spec->kind == OPTION_INTEGER && fabs(rounded - value->number) > slack))
        return false;
    /* Zero often means "off", so what is merely small does not become zero. */
    value->integer = rounded == 0 && value->number > 0 ? 1 : (int64_t)rounded;
    value->number = (double)value->integer;
    return true;
}

bool option_is_json(struct str text)
{
    struct error unused;
    char *wrapped = memory_format("[%.*s]", STR_ARG(text));
    json_object *array = json_parse(str_from(wrapped), &unused);
    bool is_one = json_count(array) == 1;
    json_object_put(array);
    free(wrapped);
    return is_one;
}

static bool parse_any(const struct option_spec *spec, struct str text, struct option_value *value)
{
    *value = (struct option_value){0};
    if (text.length == 0 || memchr(text.data, '\0', text.length))
        return false;
    if (spec->kind == OPTION_TEXT || spec->kind == OPTION_LIST) {
        /* A secret that came from a file usually ends in a line break. */
        value->text = option_is_secret(spec) ? str_trim(text) : text;
        return value->text.length > 0;
    }
    if (spec->kind == OPTION_OBJECT) {
        value->text = str_trim(text);
        return str_starts_with(value->text, STR("{")) && option_is_json(value->text);
    }
    if (option_is_switch(spec))
        return option_parse_switch(str_trim(text), &value->integer);
    if (spec->kind == OPTION_CHOICE)
        return parse_choice(spec, str_trim(text), &value->integer);
    return parse_quantity(spec, str_trim(text), value);
}

static bool has_range(const struct option_spec *spec)
{
    return spec->minimum != 0 || spec->maximum != 0;
}

static bool has_maximum(const struct option_spec *spec)
{
    return spec->maximum >= spec->minimum && spec->maximum < 0x1p63;
}

static bool is_in_range(const struct option_spec *spec, double number)
{
    return !has_range(spec) ||
           (number >= spec->minimum && (!has_maximum(spec) || number <= spec->maximum));
}

static void write_whole(struct buffer *out, const struct option_spec *spec, int64_t amount)
{
    const struct unit *unit = amount == 0 ? no_units : units_of(spec);
    while (amount % unit->scale != 0)
        unit++;
    buffer_format(out, "%" PRId64 "%s", amount / unit->scale, unit->name);
}

static void write_bound(struct buffer *out, const struct option_spec *spec, const char *before,
                        double bound)
{
    buffer_append(out, str_from(before));
    if (spec->kind == OPTION_NUMBER || fabs(bound) >= 0x1p63)
        buffer_format(out, "%.15g", bound);
    else
        write_whole(out, spec, (int64_t)bound);
}

static void write_expectation(struct buffer *out, const struct option_spec *spec)
{
    static const char *const nouns[] = {
        [OPTION_SWITCH] = "true or false",
        [OPTION_INTEGER] = "a whole number",
        [OPTION_NUMBER] = "a number",
        [OPTION_DURATION] = "a duration (such as 500ms, 2s or 1m)",
        [OPTION_SIZE] = "a size (such as 4096, 64MiB or 2GB)",
        [OPTION_TEXT] = "text",
        [OPTION_LIST] = "text",
        [OPTION_OBJECT] = "a JSON object (such as {\"name\": false})",
        [OPTION_CHOICE] = "",
    };
    buffer_format(out, "%s%s", spec->takes_auto ? "auto or " : "", nouns[spec->kind]);
    for (size_t i = 0; spec->kind == OPTION_CHOICE && spec->choices[i]; i++) {
        const char *joint = i == 0 ? "" : spec->choices[i + 1] ? ", " : " or ";
        buffer_format(out, "%s%s", joint, spec->choices[i]);
    }
    if (!has_range(spec))
        return;
    write_bound(out, spec, has_maximum(spec) ? " from " : " of at least ", spec->minimum);
    if (has_maximum(spec))
        write_bound(out, spec, " to ", spec->maximum);
}

void option_value_quote(struct buffer *out, struct str text)
{
    buffer_append_byte(out, '"');
    for (size_t i = 0; i < MIN_OF(text.length, MAX_QUOTED_BYTES); i++) {
        uint8_t byte = (uint8_t)text.data[i];
        buffer_format(out, byte < 0x20 || byte == 0x7F ? "\\x%02x" : "%c", byte);
    }
    buffer_format(out, "%s\"", text.length > MAX_QUOTED_BYTES ? "..." : "");
}

bool option_value_parse(const struct option_spec *spec, struct str text, struct option_value *value,
                        struct error *error)
{
    *value = (struct option_value){.integer = OPTION_AUTO};
    if (spec->takes_auto &&
        (option_is_word(str_trim(text), "auto") || str_is(str_trim(text), "-1")))
        return true;
    if (parse_any(spec, text, value) && is_in_range(spec, value->number))
        return true;
    if (str_trim(text).length == 0)
        return error_set(error, "must not be empty");
    struct buffer message = {0};
    write_expectation(&message, spec);
    if (!option_is_secret(spec)) {
        buffer_append(&message, STR(", not "));
        option_value_quote(&message, text);
    }
    error_set(error, "must be %s", message.data);
    buffer_free(&message);
    return false;
}

struct option_value option_value_fallback(const struct option_spec *spec)
{
    struct option_value value = {0};
    bool valid =
        !spec->fallback || !*spec->fallback || parse_any(spec, str_from(spec->fallback), &value);
    assert(valid && "a table's default must be of its option's kind");
    return value;
}

static bool is_text(const struct option_spec *spec)
{
    return spec->kind == OPTION_TEXT || spec->kind == OPTION_OBJECT;
}

/* However it was spaced, the same object makes the same text, and so the same fingerprint. */
static char *copy_object(struct str text)
{
    struct error unused;
    json_object *object = json_parse(text, &unused);
    char *copy =
        memory_format("%s", json_object_to_json_string_ext(object, JSON_C_TO_STRING_NOSLASHESCAPE));
    json_object_put(object);
    return copy;
}

/* No shell expands the ~ in `--model=~/qwen`, or in a file. */
static char *copy_text(const struct option_spec *spec, struct str text)
{
    if (spec->kind == OPTION_OBJECT)
        return copy_object(text);
    const char *home = getenv("HOME");
    if (!option_is_secret(spec) && str_starts_with(text, STR("~/")) && home && home[0] == '/')
        return memory_format("%s%.*s", home, STR_ARG(str_skip(text, 1)));
    return memory_copy(text.data, text.length);
}

void option_value_store(const struct option_spec *spec, void *values, struct option_value value)
{
    void *place = (char *)values + spec->offset;
    char *copy = value.text.data ? copy_text(spec, value.text) : NULL;
    if (is_text(spec)) {
        free(*(char **)place);
        *(char **)place = copy;
    } else if (copy && spec->takes_several && option_list_has(place, str_from(copy))) {
        free(copy);
    } else if (copy) {
        option_list_append(place, copy);
    } else if (spec->kind == OPTION_SWITCH) {
        *(bool *)place = value.integer;
    } else if (spec->kind == OPTION_CHOICE) {
        *(int *)place = (int)value.integer;
    } else if (spec->kind == OPTION_NUMBER) {
        *(double *)place = value.number;
    } else if (spec->kind != OPTION_LIST) {
        *(int64_t *)place = value.integer;
    }
}

void option_value_free(const struct option_spec *spec, void *values)
{
    if (is_text(spec))
        option_value_store(spec, values, (struct option_value){0});
    else if (spec->kind == OPTION_LIST)
        option_list_free((struct option_list *)((char *)values + spec->offset));
}

/* Writes a value that is not a list, and returns whether it differs from the default. */
static bool write_stored(struct buffer *out, const struct option_spec *spec, const void *place)
{
    struct option_value fallback = option_value_fallback(spec);
    switch (spec->kind) {
    case OPTION_SWITCH:
        buffer_append(out, *(const bool *)place ? STR("true") : STR("false"));
        return *(const bool *)place != fallback.integer;
    case OPTION_CHOICE:
        buffer_append(out, str_from(spec->choices[*(const int *)place]));
        return *(const int *)place != fallback.integer;
    case OPTION_NUMBER:
        buffer_format(out, "%.17g", *(const double *)place);
        return *(const double *)place != fallback.number;
    case OPTION_TEXT:
    case OPTION_OBJECT:
        buffer_append(out, str_from(*(char *const *)place));
        return out->length > 0 && !str_equal(buffer_str(out), fallback.text);
    default:
        write_whole(out, spec, *(const int64_t *)place);
        return *(const int64_t *)place != fallback.integer;
    }
}

void options_to_arguments(const struct option_group *group, struct option_list *arguments)
{
    for (const struct option_spec *spec = group->specs; spec->name; spec++) {
        /* Any user of the machine can read a command line. */
        if (option_is_secret(spec))
            continue;
        const void *place = (const char *)group->values + spec->offset;
        if (spec->kind == OPTION_LIST) {
            const struct option_list *list = place;
            for (size_t i = 0; i < list->count; i++)
                option_list_append(arguments, memory_format("--%s=%s", spec->name, list->items[i]));
            continue;
        }
        struct buffer text = {0};
        if (write_stored(&text, spec, place))
            option_list_append(arguments, memory_format("--%s=%s", spec->name, text.data));
        buffer_free(&text);
    }
}

void option_list_append(struct option_list *list, char *item)
{
    list->items = memory_resize(list->items, list->count + 2, sizeof(*list->items));
    list->items[list->count++] = item;
    list->items[list->count] = NULL;
}

bool option_list_has(const struct option_list *list, struct str item)
{
    for (size_t i = 0; i < list->count; i++) {
        if (str_is(item, list->items[i]))
            return true;
    }
    return false;
}

void option_list_free(struct option_list *list)
{
    for (size_t i = 0; i < list->count; i++)
        free(list->items[i]);
    free(list->items);
    *list = (struct option_list){0};
}
