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
    option_list_free(&table->notices);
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

static struct option_match find_name(const struct option_table *table, struct str name)
{
    struct option_entry *entry = find_entry(table, name);
    const struct option_foreign *foreign = entry ? NULL : option_foreign_find(name);
    if (!foreign)
        return (struct option_match){.entry = entry};
    struct option_entry *own = find_entry(table, str_from(foreign->own));
    if (foreign->kind == FOREIGN_SYNONYM || foreign->kind == FOREIGN_ANTONYM)
        return (struct option_match){.entry = own, .negated = foreign->kind == FOREIGN_ANTONYM};
    return (struct option_match){.foreign = own ? foreign : NULL};
}

struct option_match option_table_find(const struct option_table *table, struct str name)
{
    struct option_match match = find_name(table, name);
    if (option_is_known(match))
        return match;
    bool fits;
    if (option_has_prefix(name, STR("no-"))) {
        match = find_name(table, str_skip(name, 3));
        match.negated = !match.negated;
        fits = match.entry ? option_is_switch(match.entry->spec)
                           : match.foreign && match.foreign->kind == FOREIGN_SWITCH;
    } else {
        match = find_name(table, str_split(&name, '.'));
        match.member = name;
        fits = name.length > 0 &&
               (match.entry ? match.entry->spec->kind == OPTION_OBJECT
                            : match.foreign && match.foreign->kind == FOREIGN_VALUE);
    }
    return fits ? match : (struct option_match){0};
}

/* The letters to add, drop, change or swap with a neighbour to turn one name into the other. */
static size_t edit_distance(struct str a, struct str b)
{
    a = str_take(a, MAX_COMPARED_BYTES);
    b = str_take(b, MAX_COMPARED_BYTES);
    uint8_t cost[MAX_COMPARED_BYTES + 1][MAX_COMPARED_BYTES + 1] = {0};
    for (size_t i = 0; i <= a.length; i++) {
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
        }
    }
    return cost[a.length][b.length];
}

static const char *suggest(const struct option_table *table, struct str name)
{
    const char *best = NULL;
    size_t best_distance = SIZE_MAX;
    for (size_t i = 0; i < table->count; i++) {
        const struct option_spec *spec = table->entries[i].spec;
        const char *known;
        for (size_t j = 0; spec->help && (known = spelling(spec, j)); j++) {
            size_t distance = edit_distance(name, str_from(known));
            bool is_close = distance <= MAX_OF(name.length / 4, 1) ||
                            (name.length >= 3 && option_has_prefix(str_from(known), name));
            if (is_close && distance < best_distance) {
                best = known;
                best_distance = distance;
            }
        }
    }
    return best;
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
    const char *meant = suggest(table, shown);
    if (meant)
        error_set(error, "unknown %s %s; did you mean %s%s?", noun, quoted.data,
                  *dashes ? "--" : "", meant);
    else
        error_set(error, "unknown %s %s; --help lists the options", noun, quoted.data);
    buffer_free(&typed);
    buffer_free(&quoted);
    return false;
}
