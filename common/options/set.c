/* What becomes of one name and its value, wherever they came from. */
#include <stdlib.h>

#include "common/base/json.h"
#include "common/base/memory.h"
#include "common/options/table.h"

static const char nothing_new[] = "the value asks for nothing new";

/* The value is never quoted, since another server's may be a secret. */
static bool refuse_foreign(const struct option_foreign *flag, struct str label, struct error *error)
{
    if (flag->kind != FOREIGN_VALUE)
        return error_set(error, "%.*s is not supported: %s", STR_ARG(label), flag->reason);
    struct buffer values = {0};
    for (struct str rest = str_from(flag->harmless); rest.length > 0;) {
        struct str value = str_split(&rest, ' ');
        const char *joint = values.length == 0 ? "" : rest.length > 0 ? ", " : " or ";
        buffer_format(&values, "%s%.*s", joint, STR_ARG(value));
    }
    error_format(error, "%.*s may only be %s: %s", STR_ARG(label), values.data, flag->reason);
    buffer_free(&values);
    return false;
}

static bool set_foreign(struct option_table *table, struct option_match match, struct str label,
                        struct str text, struct error *error)
{
    const struct option_foreign *flag = match.foreign;
    text = str_trim(text);
    if (flag->kind == FOREIGN_SWITCH || match.negated) {
        int64_t truth;
        if (!option_parse_switch(text, &truth))
            return error_set(error, "%.*s must be true or false", STR_ARG(label));
        text = truth != match.negated ? STR("true") : STR("false");
    }
    if (option_foreign_is_harmless(flag, match.name, match.member, text)) {
        bool is_any =
            !flag->harmless && flag->kind != FOREIGN_REFUSED && flag->kind != FOREIGN_COPY;
        option_report_unused(&table->report, label, is_any ? flag->reason : nothing_new);
        return true;
    }
    if (flag->kind != FOREIGN_COPY)
        return refuse_foreign(flag, label, error);
    table->copies = memory_resize(table->copies, table->copy_count + 1, sizeof(*table->copies));
    table->copies[table->copy_count++] = (struct option_copy){
        flag, memory_copy(label.data, label.length), memory_copy(text.data, text.length)};
    return true;
}

void option_table_check_copies(struct option_table *table)
{
    for (size_t i = 0; i < table->copy_count; i++) {
        const struct option_copy *copy = &table->copies[i];
        const struct option_entry *own = option_table_find(table, str_from(copy->flag->own)).entry;
        if (str_is(option_entry_text(own), copy->text)) {
            option_report_unused(&table->report, str_from(copy->label), nothing_new);
            continue;
        }
        struct error problem;
        error_format(&problem, "%s may only be the same as --%s: %s", copy->label, own->spec->name,
                     copy->flag->reason);
        option_report_problem(&table->report, &problem);
    }
}

void option_table_check_members(struct option_table *table)
{
    for (const struct option_entry *entry = table->entries; entry < table->entries + table->count;
         entry++) {
        struct error problem;
        if (entry->is_by_member && entry->spec->check && option_entry_text(entry).length > 0 &&
            !entry->spec->check(option_entry_text(entry).data, &problem))
            option_report_problem(&table->report, &problem);
    }
}

static bool refuse_repeat(const struct option_spec *spec, struct str label, struct error *error)
{
    bool is_own_name = str_starts_with(label, STR("--")) && str_is(str_skip(label, 2), spec->name);
    return error_set(error, "--%s is given twice with different values%s%.*s; keep one of the two",
                     spec->name, is_own_name ? "" : ", once as ",
                     STR_ARG(is_own_name ? STR("") : label));
}

/* Returns whether the source's value counts, and drops a weaker one's. */
static bool take_over(struct option_entry *entry, enum option_source source)
{
    if (source > entry->source) {
        option_value_free(entry->spec, entry->values);
        entry->is_by_member = false;
        entry->source = source;
    }
    return source == entry->source;
}

/* As in vLLM, a member's value is JSON if it can be read so, and otherwise text. */
static bool set_member(struct option_match match, enum option_source source, struct str label,
                       struct str text, struct error *error)
{
    struct option_entry *entry = match.entry;
    if (memchr(match.member.data, '.', match.member.length))
        return error_set(error, "%.*s is nested; give the whole of --%s as JSON", STR_ARG(label),
                         entry->spec->name);
    if (source == entry->source && !entry->is_by_member)
        return refuse_repeat(entry->spec, label, error);
    if (!take_over(entry, source))
        return true;

    struct str old = option_entry_text(entry);
    struct buffer object = {0};
    buffer_append(&object, old.length > 0 ? str_take(old, old.length - 1) : STR(""));
    buffer_append_byte(&object, old.length > 0 ? ',' : '{');
    json_write_string(&object, match.member);
    buffer_append_byte(&object, ':');
    if (option_is_json(text))
        buffer_append(&object, text);
    else
        json_write_string(&object, text);
    buffer_append_byte(&object, '}');

    json_object *before = json_parse(old.length > 0 ? old : STR("{}"), error);
    json_object *after = json_parse(buffer_str(&object), error);
    bool is_new =
        before && after && json_object_object_length(after) > json_object_object_length(before);
    bool ok =
        is_new || json_object_equal(before, after) || refuse_repeat(entry->spec, label, error);
    if (is_new)
        option_value_store(entry->spec, entry->values,
                           (struct option_value){.text = buffer_str(&object)});
    entry->is_by_member = true;
    json_object_put(before);
    json_object_put(after);
    buffer_free(&object);
    return ok;
}

static bool is_same(const struct option_spec *spec, struct option_value a, struct option_value b)
{
    return spec->kind == OPTION_NUMBER ? a.number == b.number
                                       : a.integer == b.integer && str_equal(a.text, b.text);
}

static bool passes_check(const struct option_spec *spec, struct str text, struct error *error)
{
    char *copy = memory_copy(text.data, text.length);
    bool ok = spec->check(copy, error);
    free(copy);
    return ok;
}

bool option_table_set(struct option_table *table, struct option_match match,
                      enum option_source source, struct str label, struct str text,
                      struct error *error)
{
    if (match.foreign)
        return set_foreign(table, match, label, text, error);
    if (match.member.length > 0)
        return set_member(match, source, label, text, error);
    struct option_entry *entry = match.entry;
    const struct option_spec *spec = entry->spec;
    struct option_value value;
    if (!option_value_parse(spec, text, &value, error))
        return error_set(error, "%.*s %s", STR_ARG(label), error->message);
    if (spec->check && !passes_check(spec, value.text, error))
        return false;
    if (match.negated)
        value.integer = !value.integer;
    if (source == entry->source && spec->kind != OPTION_LIST) {
        if (source != OPTION_FROM_FLAG || entry->is_by_member)
            return refuse_repeat(spec, label, error);
        if (is_same(spec, value, entry->flag_value))
            return true;
        if (!table->last_flag_wins)
            return refuse_repeat(spec, label, error);
        option_list_append(&table->report.replaced, memory_format("%s", spec->name));
    }
    if (!take_over(entry, source))
        return true;
    if (source == OPTION_FROM_FLAG)
        entry->flag_value = value;
    option_value_store(spec, entry->values, value);
    return true;
}
