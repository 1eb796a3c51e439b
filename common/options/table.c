#include "common/options/table.h"

#include <stdlib.h>

#include "common/base/memory.h"

#define MAX_COMPARED_BYTES 64

void option_table_add(struct option_table *table, const struct option_group *group)
{
    for (const struct option_spec *spec = group->specs; spec->name; spec++) {
        table->entries = memory_resize(table->entries, table->count + 1, sizeof(*table->entries));
        table->entries[table->count++] =
            (struct option_entry){.spec = spec, .values = group->values};
        if (spec->fallback)
            option_value_store(spec, group->values, option_value_fallback(spec));
    }
}

void option_table_free(struct option_table *table)
{
    free(table->entries);
    for (size_t i = 0; i < table->copy_count; i++) {
        free(table->copies[i].label);
        free(table->copies[i].text);
    }
    free(table->copies);
    option_report_free(&table->report);
}

/* The name and then the aliases; NULL after the last. */
static const char *spelling(const struct option_spec *spec, size_t index)
{
    return index == 0                         ? spec->name
           : index <= COUNT_OF(spec->aliases) ? spec->aliases[index - 1]
                                              : NULL;
}

static struct option_entry *find_entry(const struct option_table *table, struct str name)
{
    for (size_t i = 0; i < table->count; i++) {
        const char *known;
        for (size_t j = 0; (known = spelling(table->entries[i].spec, j)); j++) {
            if (option_is_word(name, known))
                return &table->entries[i];
        }
    }
    return NULL;
}

static struct option_match find_name(const struct option_table *table, struct str name,
                                     bool by_pattern)
{
    struct option_entry *entry = find_entry(table, name);
    if (entry)
        return (struct option_match){.entry = entry};
    const struct option_foreign *foreign =
        by_pattern ? option_foreign_find_pattern(name) : option_foreign_find(name);
    struct option_entry *own = foreign ? find_entry(table, str_from(foreign->own)) : NULL;
    if (!own)
        return (struct option_match){0};
    if (foreign->kind == FOREIGN_SYNONYM || foreign->kind == FOREIGN_ANTONYM)
        return (struct option_match){.entry = own, .negated = foreign->kind == FOREIGN_ANTONYM};
    return (struct option_match){.foreign = foreign, .name = name};
}

/* Whether it is an option of the one kind, or another server's flag that may be of the other. */
static bool has_kind(struct option_match match, enum option_kind own,
                     enum option_foreign_kind foreign)
{
    return match.entry ? match.entry->spec->kind == own
                       : match.foreign && (match.foreign->kind == foreign ||
                                           match.foreign->kind == FOREIGN_REFUSED);
}

/* Reads the name as no-SWITCH, or as OBJECT.member. */
static struct option_match find_form(const struct option_table *table, struct str name,
                                     bool by_pattern)
{
    struct option_match match;
    bool fits;
    if (option_has_prefix(name, STR("no-"))) {
        match = find_name(table, str_skip(name, 3), by_pattern);
        match.negated = !match.negated;
        fits = has_kind(match, OPTION_SWITCH, FOREIGN_SWITCH);
    } else {
        match = find_name(table, str_split(&name, '.'), by_pattern);
        match.member = name;
        fits = name.length > 0 && has_kind(match, OPTION_OBJECT, FOREIGN_VALUE);
    }
    return fits ? match : (struct option_match){0};
}

struct option_match option_table_find(const struct option_table *table, struct str name)
{
    struct option_match match = find_name(table, name, false);
    if (!option_is_known(match))
        match = find_form(table, name, false);
    if (!option_is_known(match))
        match = find_form(table, name, true);
    return option_is_known(match) ? match : find_name(table, name, true);
}

/*
 * The letters to add, drop, change or swap with a neighbour to turn one name into the other. Most
 * names are far apart, so this stops with SIZE_MAX once it is plain that they are more than `most`.
 */
static size_t edit_distance(struct str a, struct str b, size_t most)
{
    a = str_take(a, MAX_COMPARED_BYTES);
    b = str_take(b, MAX_COMPARED_BYTES);
    if (a.length > b.length + most || b.length > a.length + most)
        return SIZE_MAX;
    uint8_t cost[MAX_COMPARED_BYTES + 1][MAX_COMPARED_BYTES + 1] = {0};
    for (size_t i = 0; i <= a.length; i++) {
        size_t least = i;
        for (size_t j = 0; j <= b.length; j++) {
            if (i == 0 || j == 0) {
                cost[i][j] = (uint8_t)(i + j);
                continue;
            }
            int best =
                cost[i - 1][j - 1] + (option_fold(a.data[i - 1]) != option_fold(b.data[j - 1]));
            best = MIN_OF(best, MIN_OF(cost[i - 1][j], cost[i][j - 1]) + 1);
            if (i > 1 && j > 1 && option_fold(a.data[i - 1]) == option_fold(b.data[j - 2]) &&
                option_fold(a.data[i - 2]) == option_fold(b.data[j - 1]))
                best = MIN_OF(best, cost[i - 2][j - 2] + 1);
            cost[i][j] = (uint8_t)best;
            least = MIN_OF(least, (size_t)best);
        }
        if (least > most)
            return SIZE_MAX;
    }
    return cost[a.length][b.length];
}

struct suggestion {
    struct str name;
    size_t distance;
};

static void consider(struct suggestion *best, struct str typed, struct str known)
{
    bool is_start = typed.length >= 3 && option_has_prefix(known, typed);
    size_t most = is_start ? known.length : MAX_OF(typed.length / 4, 1);
    size_t distance = edit_distance(typed, known, MIN_OF(most, best->distance));
    if (distance <= most && distance < best->distance)
        *best = (struct suggestion){known, distance};
}

/* Empty if no name is close. */
static struct str suggest(const struct option_table *table, struct str name)
{
    struct suggestion best = {.distance = SIZE_MAX};
    for (size_t i = 0; i < table->count; i++) {
        const struct option_spec *spec = table->entries[i].spec;
        const char *known;
        for (size_t j = 0; spec->help && (known = spelling(spec, j)); j++)
            consider(&best, name, str_from(known));
    }
    /* Another server's name is offered only for a slip in a long one. */
    struct suggestion foreign = {.distance = MIN_OF(best.distance, 3)};
    for (const struct option_foreign *flag = option_foreign_flags; flag->names; flag++) {
        struct str rest = str_from(find_entry(table, str_from(flag->own)) ? flag->names : "");
        while (rest.length > 0) {
            struct str known = str_split(&rest, ' ');
            if (known.length > 4 && !memchr(known.data, '*', known.length))
                consider(&foreign, name, known);
        }
    }
    return foreign.name.length > 0 ? foreign.name : best.name;
}

/* As much of an unknown name as can be shown: a slip may have joined a secret to it. */
static struct str showable_part(const struct option_table *table, struct str name)
{
    for (size_t i = 0; i < table->count; i++) {
        const struct option_spec *spec = table->entries[i].spec;
        if (option_is_secret(spec) && option_has_prefix(name, str_from(spec->name)))
            return str_take(name, strlen(spec->name));
    }
    size_t length = 0;
    while (length < name.length && !strchr("=: \t\n", name.data[length]))
        length++;
    return str_take(name, length);
}

bool option_table_refuse(const struct option_table *table, const char *noun, const char *dashes,
                         struct str name, struct error *error)
{
    struct str shown = showable_part(table, name);
    struct buffer typed = {0};
    struct buffer quoted = {0};
    buffer_format(&typed, "%s%.*s%s", dashes, STR_ARG(shown),
                  shown.length < name.length ? "..." : "");
    option_value_quote(&quoted, buffer_str(&typed));
    struct str meant = suggest(table, shown);
    if (meant.length > 0)
        error_set(error, "unknown %s %s; did you mean %s%.*s?", noun, quoted.data,
                  *dashes ? "--" : "", STR_ARG(meant));
    else
        error_set(error, "unknown %s %s; --help lists the options", noun, quoted.data);
    buffer_free(&typed);
    buffer_free(&quoted);
    return false;
}
