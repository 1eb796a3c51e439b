#include "common/options/foreign.h"

#include <ctype.h>
#include <fnmatch.h>
#include <stdlib.h>

#include "common/base/json.h"
#include "common/base/memory.h"
#include "common/options/value.h"

#define MAX_NAME_BYTES 80

const struct option_foreign *option_foreign_find(struct str name)
{
    if (memchr(name.data, '*', name.length))
        return NULL;
    for (const struct option_foreign *flag = option_foreign_flags; flag->names; flag++) {
        if (option_is_among(name, flag->names))
            return flag;
    }
    return NULL;
}

static bool fits_pattern(const char *name, const char *patterns)
{
    bool fits = false;
    for (struct str rest = str_from(patterns); !fits && rest.length > 0;) {
        struct str word = str_split(&rest, ' ');
        char *pattern = memory_copy(word.data, word.length);
        fits = fnmatch(pattern, name, 0) == 0;
        free(pattern);
    }
    return fits;
}

const struct option_foreign *option_foreign_find_pattern(struct str name)
{
    char folded[MAX_NAME_BYTES + 1] = {0};
    for (size_t i = 0; i < name.length; i++) {
        int letter = option_fold(name.data[i]);
        if (i == MAX_NAME_BYTES || (letter != '-' && !isalnum(letter)))
            return NULL;
        folded[i] = (char)letter;
    }
    for (const struct option_foreign *flag = option_foreign_flags; flag->names; flag++) {
        if (flag->kind == FOREIGN_REFUSED && fits_pattern(folded, flag->names))
            return flag;
    }
    return NULL;
}

/* Whether the value is a JSON object whose members would each pass as `--name.member value`. */
static bool has_harmless_members(struct str name, struct str value)
{
    struct error unused;
    json_object *object = str_starts_with(value, STR("{")) ? json_parse(value, &unused) : NULL;
    if (!object)
        return false;
    bool all_pass = true;
    json_object_object_foreach (object, key, member) {
        char *dotted = memory_format("%.*s.%s", STR_ARG(name), key);
        const struct option_foreign *flag = option_foreign_find(str_from(dotted));
        all_pass = all_pass && flag && flag->harmless &&
                   option_is_among(json_to_str(member), flag->harmless);
        free(dotted);
    }
    json_object_put(object);
    return all_pass;
}

bool option_foreign_is_harmless(const struct option_foreign *flag, struct str name,
                                struct str member, struct str value)
{
    bool is_refused = flag->kind == FOREIGN_REFUSED;
    if (!is_refused && flag->kind != FOREIGN_COPY && !flag->harmless)
        return true;
    if (member.length > 0)
        return false;
    if (value.length == 0 || option_is_among(value, "none null []"))
        return true;
    int64_t truth;
    if (is_refused && option_parse_switch(value, &truth))
        return !truth && !isdigit((unsigned char)value.data[0]);
    return is_refused ? has_harmless_members(name, value)
                      : option_is_among(value, flag->harmless ? flag->harmless : "");
}
