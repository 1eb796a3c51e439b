#include <inttypes.h>
#include <time.h>

#include "worker/text/jinja/function.h"
#include "worker/text/jinja/unicode.h"

/* As in Jinja's sandbox. */
#define MAX_RANGE 100000

static struct jinja_value global_range(struct jinja_run *run, const struct jinja_call *call)
{
    const struct jinja_value *bounds = call->argument;
    bool has_start = bounds[1].kind != JINJA_ABSENT;
    struct jinja_range *range = jinja_alloc(run, 1, sizeof(*range));
    range->start = has_start ? jinja_need_integer(run, bounds[0]) : 0;
    range->stop = jinja_need_integer(run, bounds[has_start]);
    range->step = jinja_integer_or(run, bounds[2], 1);
    if (range->step == 0)
        jinja_fail(run, "the step of a range cannot be zero");

    int64_t low = range->step > 0 ? range->start : range->stop;
    int64_t high = range->step > 0 ? range->stop : range->start;
    uint64_t stride = range->step > 0 ? (uint64_t)range->step : -(uint64_t)range->step;
    uint64_t count = low < high ? ((uint64_t)high - (uint64_t)low - 1) / stride + 1 : 0;
    if (count > MAX_RANGE)
        jinja_fail(run, "the range is longer than the limit of %d", MAX_RANGE);
    return JINJA_VALUE(JINJA_RANGE, .count = count, .range = range);
}

static struct jinja_dict *collect_dict(struct jinja_run *run, const struct jinja_call *call)
{
    const struct jinja_list *positional = &call->all->positional;
    struct jinja_dict *dict = jinja_dict_new(run);
    if (positional->count > 1)
        jinja_fail(run, "%s() takes at most one positional argument", call->function->name);
    if (positional->count == 1 && positional->items[0].kind == JINJA_DICT) {
        jinja_dict_update(run, dict, positional->items[0].dict);
    } else if (positional->count == 1) {
        struct jinja_value pairs = jinja_to_list(run, positional->items[0]);
        for (size_t i = 0; i < pairs.count; i++) {
            struct jinja_value pair = jinja_to_list(run, pairs.items[i]);
            if (pair.count != 2)
                jinja_fail(run, "%s() needs pairs of key and value", call->function->name);
            jinja_dict_set(run, dict, pair.items[0], pair.items[1]);
        }
    }
    jinja_dict_update(run, dict, call->all->keywords);
    return dict;
}

static struct jinja_value global_dict(struct jinja_run *run, const struct jinja_call *call)
{
    return JINJA_VALUE(JINJA_DICT, .dict = collect_dict(run, call));
}

static struct jinja_value global_namespace(struct jinja_run *run, const struct jinja_call *call)
{
    return JINJA_VALUE(JINJA_NAMESPACE, .attributes = collect_dict(run, call));
}

static struct jinja_value global_raise(struct jinja_run *run, const struct jinja_call *call)
{
    jinja_raise(run, jinja_to_string(run, call->argument[0]).text);
}

/* Takes one directive, such as "%-d", off the format. */
static void write_time_field(struct jinja_run *run, struct str *format, const struct tm *time)
{
    char directive[8] = "%";
    size_t length = 1;
    *format = str_skip(*format, 1);
    while (format->length > 0 && length < sizeof(directive) - 1 && format->data[0] > 0) {
        directive[length] = (char)jinja_pop_first(format);
        if (!strchr("-_0^#EO", directive[length++]))
            break;
    }
    char field[128];
    switch (directive[length - 1]) {
    case 'z':
    case 'Z':
        break; /* Python's datetime.now() has no time zone. */
    case 'f':
        jinja_write(run, STR("000000"));
        break;
    case 's':
        jinja_write_format(run, "%" PRId64, run->now_s);
        break;
    default:
        jinja_spend(run, 16);
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wformat-nonliteral"
        jinja_write(run, (struct str){field, strftime(field, sizeof(field), directive, time)});
#pragma GCC diagnostic pop
    }
}

static struct jinja_value global_strftime(struct jinja_run *run, const struct jinja_call *call)
{
    struct str format = jinja_need_text(run, call->argument[0]);
    time_t now = run->now_s;
    struct tm time;
    if (!gmtime_r(&now, &time))
        jinja_fail(run, "the time %" PRId64 " is out of range", run->now_s);
    size_t start = run->text.length;
    while (format.length > 0) {
        if (format.data[0] == '%')
            write_time_field(run, &format, &time);
        else
            jinja_write_part(run, call->argument[0], jinja_pop_text(&format));
    }
    return jinja_take_string(run, start);
}

const struct jinja_function jinja_globals[] = {
    {"range", global_range, "start stop? step?", 0},
    {"dict", global_dict, JINJA_ANY_ARGUMENTS, 0},
    {"namespace", global_namespace, JINJA_ANY_ARGUMENTS, 0},
    {"raise_exception", global_raise, "message", 0},
    {"strftime_now", global_strftime, "format", 0},
    {.name = "cycler"},
    {.name = "joiner"},
    {.name = "lipsum"},
    {0},
};
