/* What a schema asks of a value, of one of its properties or of one of its items. */
#include "worker/text/grammar/schema/compiler.h"

static void add_parts(struct schema_compiler *compiler, json_object *schema,
                      enum schema_reading reading, struct schema_list *parts, uint32_t depth)
{
    if (!schema || !schema_check_depth(compiler, depth) || !schema_spend(compiler, parts->count) ||
        !keyword_is_schema(schema) || keyword_is_true(schema) || schema_list_holds(parts, schema))
        return;
    bool counts = reading == SCHEMA_NARROW || schema_binds(compiler, schema, KEYWORD_TYPE);
    /* All that is left of a schema whose $ref hides the rest is the null that it may invite. */
    if (!counts && keyword_is_true(keyword_get(schema, KEYWORD_NULLABLE))) {
        json_object *nullable = json_object_new_object();
        json_object_object_add(nullable, "nullable", json_object_new_boolean(true));
        schema_list_add(parts, schema_own(compiler, nullable));
    }
    schema_list_add(parts, counts ? schema : NULL);
    add_parts(compiler, schema_follow(compiler, schema), reading, parts, depth + 1);
    const json_object *all = counts ? keyword_get(schema, KEYWORD_ALL_OF) : NULL;
    for (size_t i = 0; i < json_count(all); i++)
        add_parts(compiler, json_object_array_get_idx(all, i), reading, parts, depth + 1);
}

void schema_add_parts(struct schema_compiler *compiler, json_object *schema,
                      enum schema_reading reading, struct schema_list *parts)
{
    add_parts(compiler, schema, reading, parts, 0);
}

static bool lists_any(struct schema_compiler *compiler, const json_object *schema, unsigned types)
{
    size_t count = keyword_listed_count(schema);
    for (size_t i = 0; i < count && schema_spend(compiler, 8); i++) {
        if (keyword_type_of(keyword_listed(schema, i)) & types)
            return true;
    }
    return false;
}

bool schema_negated_parts(struct schema_compiler *compiler, const json_object *member,
                          unsigned types, struct schema_list *parts)
{
    parts->count = 0;
    if (!schema_negated(member))
        return false;
    schema_add_parts(compiler, schema_negated(member), SCHEMA_WIDE, parts);
    for (size_t i = 0; i < parts->count; i++) {
        const json_object *part = parts->at[i];
        if (keyword_is_false(part) ||
            (schema_list_binds(compiler, part) && !lists_any(compiler, part, types)))
            return false;
    }
    return schema_term_types(parts) & types;
}

static bool matches(struct schema_compiler *compiler, const json_object *owner, const char *pattern,
                    struct str name, bool is_sure)
{
    const struct dfa *dfa = schema_pattern(compiler, owner, KEYWORD_PATTERN_PROPERTIES,
                                           str_from(pattern), is_sure ? REGEX_NARROW : REGEX_WIDE);
    return dfa && schema_spend(compiler, name.length + 16) && dfa_matches(dfa, name);
}

void schema_add_for_property(struct schema_compiler *compiler, const json_object *owner,
                             struct str name, enum schema_reading reading,
                             struct schema_list *schemas)
{
    json_object *own = json_member(keyword_get(owner, KEYWORD_PROPERTIES), name.data);
    const json_object *patterns = keyword_get(owner, KEYWORD_PATTERN_PROPERTIES);
    bool is_additional = !own;
    schema_spend(compiler, name.length + 16);
    schema_list_add(schemas, own);
    if (patterns) {
        json_object_object_foreach (patterns, pattern, schema) {
            if (matches(compiler, owner, pattern, name, reading == SCHEMA_WIDE))
                schema_list_add(schemas, schema);
            is_additional &= !matches(compiler, owner, pattern, name, reading == SCHEMA_NARROW);
        }
    }
    if (is_additional)
        schema_list_add(schemas, keyword_get(owner, KEYWORD_ADDITIONAL_PROPERTIES));
}

size_t schema_prefix_length(const json_object *schema)
{
    return MAX_OF(json_count(keyword_get(schema, KEYWORD_PREFIX_ITEMS)),
                  json_count(keyword_get(schema, KEYWORD_ITEMS)));
}

/* Before draft 2020, an array in `items` was the prefix, and `additionalItems` the rest. */
void schema_add_for_item(struct schema_compiler *compiler, const json_object *owner, size_t index,
                         enum schema_reading reading, struct schema_list *schemas)
{
    const json_object *prefix = keyword_get(owner, KEYWORD_PREFIX_ITEMS);
    json_object *items = keyword_get(owner, KEYWORD_ITEMS);
    bool is_in_prefix = index < json_count(prefix);
    bool prefix_binds = schema_draft(compiler, owner) >= DRAFT_2020;
    schema_spend(compiler, 16);
    if (is_in_prefix && (prefix_binds || reading == SCHEMA_NARROW))
        schema_list_add(schemas, json_object_array_get_idx(prefix, index));
    if (is_in_prefix && prefix_binds)
        return;
    if (!json_object_is_type(items, json_type_array))
        schema_list_add(schemas, items);
    else if (index < json_count(items))
        schema_list_add(schemas, json_object_array_get_idx(items, index));
    else
        schema_list_add(schemas, keyword_get(owner, KEYWORD_ADDITIONAL_ITEMS));
}
