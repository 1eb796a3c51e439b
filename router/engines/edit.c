#include "router/engines/edit.h"

#include <assert.h>

#include "router/request/skim.h"

struct buffer *foreign_edit_value(struct foreign_edit *edit, const char *name)
{
    size_t at = 0;
    while (at < edit->count && strcmp(edit->members[at].name, name) != 0)
        at++;
    assert(at < FOREIGN_MAX_EDITS);
    edit->count = MAX_OF(edit->count, at + 1);
    edit->members[at].name = name;
    buffer_truncate(&edit->members[at].value, 0);
    return &edit->members[at].value;
}

void foreign_edit_set(struct foreign_edit *edit, const char *name, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    buffer_format_list(foreign_edit_value(edit, name), format, arguments);
    va_end(arguments);
}

void foreign_edit_drop(struct foreign_edit *edit, const char *name)
{
    foreign_edit_value(edit, name);
}

static bool is_changed(const struct foreign_edit *edit, struct str key)
{
    for (size_t i = 0; i < edit->count; i++)
        if (router_skim_is(key, str_from(edit->members[i].name)))
            return true;
    return false;
}

static void separate(struct buffer *out, size_t first)
{
    if (out->length > first)
        buffer_append_byte(out, ',');
}

struct str foreign_edit_apply(const struct foreign_edit *edit, struct str body,
                              struct buffer *start)
{
    if (edit->count == 0)
        return body;
    buffer_append_byte(start, '{');
    size_t first = start->length;
    for (size_t i = 0; i < edit->count; i++) {
        if (edit->members[i].value.length == 0)
            continue;
        separate(start, first);
        buffer_format(start, "\"%s\":", edit->members[i].name);
        buffer_append(start, buffer_str(&edit->members[i].value));
    }
    /* The members that have been kept since the last one that was changed. */
    const char *run = NULL;
    const char *run_end = NULL;
    struct str rest = router_skim_object(body);
    for (struct str key; (key = router_skim_value(&rest)).length > 0;) {
        router_skim_value(&rest);
        if (!is_changed(edit, key)) {
            run = run ? run : key.data;
            run_end = rest.data;
        } else if (run) {
            separate(start, first);
            buffer_append(start, (struct str){run, (size_t)(run_end - run)});
            run = NULL;
        }
    }
    if (!run)
        return rest;
    separate(start, first);
    return (struct str){run, (size_t)(rest.data - run) + rest.length};
}

void foreign_edit_free(struct foreign_edit *edit)
{
    for (size_t i = 0; i < edit->count; i++)
        buffer_free(&edit->members[i].value);
    edit->count = 0;
}
