/* JSON into values, and back out as Python's json.dumps() writes it. */
#include <inttypes.h>
#include <math.h>

#include "worker/text/jinja/function.h"
#include "worker/text/jinja/unicode.h"

struct writer {
    struct jinja_run *run;
    bool ascii_only;
    bool sort_keys;
    struct str indent; /* data is NULL to keep to one line */
    struct str comma;
    struct str colon;
    int64_t level;
};

static struct jinja_value from_integer(struct jinja_run *run, const json_object *json)
{
    uint64_t size = json_object_get_uint64(json);
    if (size <= INT64_MAX)
        return jinja_integer(json_object_get_int64(json));
    size_t start = run->text.length;
    jinja_write_format(run, "%" PRIu64, size);
    return JINJA_VALUE(JINJA_FLOAT, .number = (double)size, .digits = jinja_take_text(run, start));
}

static struct jinja_value from_double(const json_object *json)
{
    return JINJA_VALUE(JINJA_FLOAT, .number = json_object_get_double(json),
                       .digits = json_is_wide_integer(json) ? json_number_text(json) : STR(""));
}

static struct jinja_value from_array(struct jinja_run *run, const json_object *json,
                                     enum text_trust trust)
{
    size_t count = json_count(json);
    struct jinja_value *items = jinja_alloc(run, count, sizeof(*items));
    for (size_t i = 0; i < count; i++)
        items[i] = jinja_from_json(run, json_object_array_get_idx(json, i), trust);
    return JINJA_VALUE(JINJA_LIST, .items = items, .count = count);
}

static struct jinja_value from_object(struct jinja_run *run, const json_object *json,
                                      enum text_trust trust)
{
    struct jinja_dict *dict = jinja_dict_new(run);
    struct json_object_iter member;
    json_object_object_foreachC (json, member)
        jinja_dict_set(run, dict, jinja_with_trust(jinja_string(str_from(member.key)), trust),
                       jinja_from_json(run, member.val, trust));
    return JINJA_VALUE(JINJA_DICT, .dict = dict);
}

struct jinja_value jinja_from_json(struct jinja_run *run, json_object *json, enum text_trust trust)
{
    switch (json_object_get_type(json)) {
    case json_type_boolean:
        return jinja_boolean(json_object_get_boolean(json));
    case json_type_int:
        return from_integer(run, json);
    case json_type_double:
        return from_double(json);
    case json_type_string:
        if (trust_of_json(json))
            return jinja_traced_string(run, json_to_str(json), trust_of_json(json));
        return jinja_with_trust(jinja_string(json_to_str(json)), trust);
    case json_type_null:
        return JINJA_NONE_VALUE;
    default:
        jinja_enter(run);
        struct jinja_value value = json_object_is_type(json, json_type_array)
                                       ? from_array(run, json, trust)
                                       : from_object(run, json, trust);
        jinja_leave(run);
        return value;
    }
}

static void write_escape(struct jinja_run *run, int32_t code_point)
{
    static const char plain[] = "\"\\\b\f\n\r\t";
    const char *found = code_point < 0x80 ? memchr(plain, code_point, sizeof(plain) - 1) : NULL;
    if (found)
        jinja_write(run, (struct str){(char[]){'\\', "\"\\bfnrt"[found - plain]}, 2});
    else if (code_point <= 0xFFFF)
        jinja_write_format(run, "\\u%04" PRIx32, code_point);
    else
        jinja_write_format(run, "\\u%04" PRIx32 "\\u%04" PRIx32,
                           0xD800 + ((code_point - 0x10000) >> 10), 0xDC00 + (code_point & 0x3FF));
}

static void write_string(const struct writer *writer, struct jinja_value string)
{
    struct str text = string.text;
    uint8_t highest = writer->ascii_only ? '~' : UINT8_MAX;
    jinja_write(writer->run, STR("\""));
    while (text.length > 0) {
        size_t plain = 0;
        for (; plain < text.length; plain++) {
            uint8_t byte = (uint8_t)text.data[plain];
            if (byte < ' ' || byte > highest || byte == '"' || byte == '\\')
                break;
        }
        jinja_write_part(writer->run, string, str_take(text, plain));
        text = str_skip(text, plain);
        if (text.length > 0)
            write_escape(writer->run, jinja_pop_first(&text));
    }
    jinja_write(writer->run, STR("\""));
}

static void write_scalar(struct jinja_run *run, struct jinja_value value)
{
    if (value.kind == JINJA_NONE)
        jinja_write(run, STR("null"));
    else if (value.kind == JINJA_BOOLEAN)
        jinja_write(run, value.integer ? STR("true") : STR("false"));
    else if (value.kind == JINJA_FLOAT && isnan(value.number))
        jinja_write(run, STR("NaN"));
    else if (value.kind == JINJA_FLOAT && isinf(value.number) && !jinja_is_wide(value))
        jinja_write(run, value.number < 0 ? STR("-Infinity") : STR("Infinity"));
    else if (jinja_is_number(value))
        jinja_print(run, value);
    else
        jinja_fail_type(run, "write as JSON", value);
}

static void write_key(const struct writer *writer, struct jinja_value key)
{
    if (key.kind == JINJA_STRING) {
        write_string(writer, key);
    } else {
        jinja_write(writer->run, STR("\""));
        write_scalar(writer->run, key);
        jinja_write(writer->run, STR("\""));
    }
    jinja_write(writer->run, writer->colon);
}

static void break_line(const struct writer *writer)
{
    if (!writer->indent.data)
        return;
    jinja_write(writer->run, STR("\n"));
    jinja_write_repeated(writer->run, writer->indent, writer->level);
}

static void write_value(struct writer *writer, struct jinja_value value);

/* `keys` is absent for an array. */
static void write_members(struct writer *writer, struct jinja_value keys, struct jinja_value values)
{
    bool is_object = keys.kind != JINJA_ABSENT;
    jinja_enter(writer->run);
    jinja_write(writer->run, is_object ? STR("{") : STR("["));
    writer->level++;
    for (size_t i = 0; i < values.count; i++) {
        jinja_write(writer->run, i > 0 ? writer->comma : STR(""));
        break_line(writer);
        if (is_object)
            write_key(writer, keys.items[i]);
        write_value(writer, values.items[i]);
    }
    writer->level--;
    if (values.count > 0)
        break_line(writer);
    jinja_write(writer->run, is_object ? STR("}") : STR("]"));
    jinja_leave(writer->run);
}

static void write_value(struct writer *writer, struct jinja_value value)
{
    if (value.kind == JINJA_STRING) {
        write_string(writer, value);
    } else if (jinja_is_list_or_tuple(value)) {
        write_members(writer, (struct jinja_value){0}, value);
    } else if (value.kind == JINJA_DICT) {
        struct jinja_value keys = jinja_sequence(JINJA_LIST, value.dict->keys);
        struct jinja_value values = jinja_sequence(JINJA_LIST, value.dict->values);
        if (writer->sort_keys) {
            values = jinja_sort(writer->run, values, keys, false);
            keys = jinja_sort(writer->run, keys, keys, false);
        }
        write_members(writer, keys, values);
    } else {
        write_scalar(writer->run, value);
    }
}

struct jinja_value jinja_filter_tojson(struct jinja_run *run, const struct jinja_call *call)
{
    struct jinja_value indent = call->argument[1];
    struct writer writer = {.run = run,
                            .ascii_only = jinja_truth(call->argument[0]),
                            .sort_keys = jinja_truth(call->argument[3]),
                            .comma = jinja_is_given(indent) ? STR(",") : STR(", "),
                            .colon = STR(": ")};
    if (jinja_is_given(indent))
        writer.indent = jinja_indentation(run, indent);
    if (jinja_is_given(call->argument[2])) {
        struct jinja_value separators = jinja_to_list(run, call->argument[2]);
        if (separators.count != 2)
            jinja_fail(run, "tojson needs two separators, not %zu", separators.count);
        writer.comma = jinja_need_text(run, separators.items[0]);
        writer.colon = jinja_need_text(run, separators.items[1]);
    }
    size_t start = run->text.length;
    write_value(&writer, call->self);
    return jinja_take_string(run, start);
}
