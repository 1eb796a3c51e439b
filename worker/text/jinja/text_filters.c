#include "worker/text/jinja/format.h"
#include "worker/text/jinja/unicode.h"

/* Calls the string method of that name on the filtered value's text. */
static struct jinja_value call_method(struct jinja_run *run, struct jinja_call call,
                                      const char *name)
{
    call.function = jinja_find_function(jinja_string_methods, str_from(name));
    call.self = jinja_to_string(run, call.self);
    struct jinja_value result = call.function->run(run, &call);
    result.is_markup = call.self.is_markup;
    return result;
}

static struct jinja_value filter_as_method(struct jinja_run *run, const struct jinja_call *call)
{
    return call_method(run, *call, call->function->name);
}

static struct jinja_value filter_trim(struct jinja_run *run, const struct jinja_call *call)
{
    return call_method(run, *call, "strip");
}

static struct jinja_value filter_replace(struct jinja_run *run, const struct jinja_call *call)
{
    struct jinja_call on_text = *call;
    on_text.self.is_markup = false;
    on_text.argument[0] = jinja_to_string(run, call->argument[0]);
    on_text.argument[1] = jinja_to_string(run, call->argument[1]);
    return call_method(run, on_text, "replace");
}

static struct jinja_value filter_title(struct jinja_run *run, const struct jinja_call *call)
{
    return jinja_change_case(run, jinja_to_string(run, call->self), JINJA_TITLE_WORDS);
}

static struct jinja_value filter_string(struct jinja_run *run, const struct jinja_call *call)
{
    return jinja_to_string(run, call->self);
}

static struct jinja_value filter_safe(struct jinja_run *run, const struct jinja_call *call)
{
    struct jinja_value string = jinja_to_string(run, call->self);
    string.is_markup = true;
    return string;
}

static struct jinja_value filter_escape(struct jinja_run *run, const struct jinja_call *call)
{
    struct jinja_value value = call->self;
    bool is_forced = call->function->variant;
    value.is_markup &= !is_forced;
    return jinja_escape(run, value);
}

static struct jinja_value filter_format(struct jinja_run *run, const struct jinja_call *call)
{
    const struct jinja_arguments *all = call->all;
    if (all->keywords && all->positional.count > 0)
        jinja_fail(run, "format() takes positional or keyword arguments, not both");
    return jinja_format_percent(run, jinja_to_string(run, call->self),
                                all->keywords ? JINJA_VALUE(JINJA_DICT, .dict = all->keywords)
                                              : jinja_sequence(JINJA_TUPLE, all->positional));
}

struct str jinja_indentation(struct jinja_run *run, struct jinja_value width)
{
    if (width.kind == JINJA_STRING)
        return width.text;
    size_t start = run->text.length;
    jinja_write_repeated(run, STR(" "), jinja_integer_or(run, width, 4));
    return jinja_take_text(run, start);
}

static struct jinja_value filter_indent(struct jinja_run *run, const struct jinja_call *call)
{
    jinja_need_text(run, call->self);
    struct str indentation = jinja_indentation(run, call->argument[0]);
    struct jinja_value ended = jinja_concatenate(run, call->self, jinja_string(STR("\n")));
    struct jinja_value lines = jinja_split_lines(run, ended, false);
    size_t start = run->text.length;
    for (size_t i = 0; i < lines.count; i++) {
        struct str line = lines.items[i].text;
        jinja_write(run, i > 0 ? STR("\n") : STR(""));
        if (i == 0 ? jinja_truth(call->argument[1])
                   : line.length > 0 || jinja_truth(call->argument[2]))
            jinja_write(run, indentation);
        jinja_print(run, lines.items[i]);
    }
    struct jinja_value result = jinja_take_string(run, start);
    result.is_markup = call->self.is_markup;
    return result;
}

static struct jinja_value filter_truncate(struct jinja_run *run, const struct jinja_call *call)
{
    int64_t length = jinja_integer_or(run, call->argument[0], 255);
    int64_t leeway = jinja_integer_or(run, call->argument[3], 5);
    struct jinja_value end =
        jinja_is_given(call->argument[2]) ? call->argument[2] : jinja_string(STR("..."));
    jinja_need_text(run, end);
    if (length < end.characters || leeway < 0)
        jinja_fail(run, "truncate() needs a length that holds the end, and a leeway of 0 or more");
    if ((int64_t)jinja_length(run, call->self) - leeway <= length)
        return call->self;
    jinja_need_text(run, call->self);
    struct jinja_value kept = jinja_slice(run, call->self, JINJA_NONE_VALUE,
                                          jinja_integer(length - end.characters), JINJA_NONE_VALUE);
    jinja_spend_bytes(run, kept.text.length);
    const char *space = memrchr(kept.text.data, ' ', kept.text.length);
    if (space && !jinja_truth(call->argument[1]))
        kept = jinja_substring(run, kept, str_take(kept.text, (size_t)(space - kept.text.data)));
    return jinja_calculate(run, JINJA_ADD, kept, end);
}

static struct jinja_value filter_wordcount(struct jinja_run *run, const struct jinja_call *call)
{
    struct str rest = jinja_to_string(run, call->self).text;
    jinja_spend(run, rest.length);
    int64_t count = 0;
    for (bool was_word = false; rest.length > 0;) {
        int32_t next = jinja_pop_first(&rest);
        bool is_word = next == '_' || jinja_is_in_class(next, JINJA_ALPHANUMERIC);
        count += is_word && !was_word;
        was_word = is_word;
    }
    return jinja_integer(count);
}

const struct jinja_function jinja_text_filters[] = {
    {"capitalize", filter_as_method, "", 0},
    {"center", filter_as_method, "width?", 0},
    {"e", filter_escape, "", false},
    {"escape", filter_escape, "", false},
    {"forceescape", filter_escape, "", true},
    {"format", filter_format, JINJA_ANY_ARGUMENTS, 0},
    {"indent", filter_indent, "width? first? blank?", 0},
    {"lower", filter_as_method, "", 0},
    {"replace", filter_replace, "old new count?", 0},
    {"safe", filter_safe, "", 0},
    {"string", filter_string, "", 0},
    {"title", filter_title, "", 0},
    {"trim", filter_trim, "chars?", 0},
    {"truncate", filter_truncate, "length? killwords? end? leeway?", 0},
    {"upper", filter_as_method, "", 0},
    {"wordcount", filter_wordcount, "", 0},
    {0},
};
