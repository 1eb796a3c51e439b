/* Lists of schemas, terms, and what the members of a term say together. */
#include "common/base/memory.h"
#include "worker/text/grammar/schema/compiler.h"

static void push(struct schema_list *list, json_object *schema)
{
    list->at = memory_grow(list->at, &list->capacity, list->count + 1, sizeof(schema));
    list->at[list->count++] = schema;
}

void schema_list_add(struct schema_list *list, json_object *schema)
{
    if (schema)
        push(list, schema);
}

void schema_list_extend(struct schema_list *list, const struct schema_list *more)
{
    for (size_t i = 0; i < more->count; i++)
        push(list, more->at[i]);
}

bool schema_list_holds(const struct schema_list *list, const json_object *schema)
{
    for (size_t i = 0; i < list->count; i++) {
        if (list->at[i] == schema)
            return true;
    }
    return false;
}

void schema_add_term(struct schema_list *terms, const struct schema_list *term, json_object *also)
{
    schema_list_extend(terms, term);
    schema_list_add(terms, schema_list_holds(term, also) ? NULL : also);
    push(terms, NULL);
}

size_t schema_count_terms(const struct schema_list *terms)
{
    size_t count = 0;
    for (size_t i = 0; i < terms->count; i++)
        count += !terms->at[i];
    return count;
}

bool schema_next_term(struct schema_list *rest, struct schema_list *term)
{
    if (rest->count == 0)
        return false;
    *term = (struct schema_list){.at = rest->at};
    while (term->at[term->count])
        term->count++;
    rest->at += term->count + 1;
    rest->count -= term->count + 1;
    return true;
}

unsigned schema_term_types(const struct schema_list *term)
{
    unsigned types = TYPE_ANY;
    for (size_t i = 0; i < term->count; i++)
        types &= keyword_types(term->at[i]);
    return types;
}

/* Properties with no `type` beside them admit a number too, but nobody who writes them means that.
 */
unsigned schema_term_intended_types(const struct schema_list *term)
{
    unsigned types = schema_term_types(term);
    if (types != TYPE_ANY)
        return types;
    bool is_object =
        schema_term_find(term, KEYWORD_PROPERTIES) || schema_term_find(term, KEYWORD_REQUIRED);
    bool is_array =
        schema_term_find(term, KEYWORD_ITEMS) || schema_term_find(term, KEYWORD_PREFIX_ITEMS);
    return is_object || is_array ? is_object * TYPE_OBJECT | is_array * TYPE_ARRAY : TYPE_ANY;
}

uint32_t schema_term_minimum(const struct schema_list *term, enum keyword keyword)
{
    long double greatest = 0;
    for (size_t i = 0; i < term->count; i++) {
        long double value;
        if (keyword_number(keyword_get(term->at[i], keyword), &value))
            greatest = MAX_OF(greatest, value);
    }
    return (uint32_t)MIN_OF(greatest, PROGRAM_UNBOUNDED - 1);
}

uint32_t schema_term_maximum(const struct schema_list *term, enum keyword keyword)
{
    long double least = PROGRAM_UNBOUNDED;
    for (size_t i = 0; i < term->count; i++) {
        long double value;
        if (keyword_number(keyword_get(term->at[i], keyword), &value))
            least = MIN_OF(least, value);
    }
    return (uint32_t)least;
}

json_object *schema_term_find(const struct schema_list *term, enum keyword keyword)
{
    for (size_t i = 0; i < term->count; i++) {
        if (keyword_get(term->at[i], keyword))
            return term->at[i];
    }
    return NULL;
}

json_object *schema_term_lister(const struct schema_list *term)
{
    for (size_t i = 0; i < term->count; i++) {
        if (keyword_has_list(term->at[i]))
            return term->at[i];
    }
    return NULL;
}

bool schema_term_has_negation(const struct schema_list *term)
{
    for (size_t i = 0; i < term->count; i++) {
        if (schema_negated(term->at[i]))
            return true;
    }
    return false;
}
