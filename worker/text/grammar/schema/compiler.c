#include "worker/text/grammar/schema/compiler.h"

#include <stdlib.h>

#include "common/base/memory.h"
#include "worker/text/grammar/limits.h"

#define TERM_WORK 400

/* Own schemas */

/* Terms are known by the addresses of their members, so equal schemas must be one. */
json_object *schema_own(struct schema_compiler *compiler, json_object *schema)
{
    struct str text = str_from(json_object_to_json_string(schema));
    schema_spend(compiler, TERM_WORK + text.length);
    uint32_t index = intern_add(&compiler->own_schemas, text);
    struct intern_entry *entry = &compiler->own_schemas.entries[index];
    if (entry->pointer)
        json_object_put(schema);
    else
        entry->pointer = schema;
    return entry->pointer;
}

static json_object *new_typed_schema(const char *type)
{
    json_object *schema = json_object_new_object();
    json_object_object_add(schema, "type", json_object_new_string(type));
    return schema;
}

json_object *schema_having(struct schema_compiler *compiler, const char *name, const char *lacking)
{
    json_object *schema = new_typed_schema("object");
    json_object *names = json_object_new_array();
    json_object_array_add(names, json_object_new_string(name));
    json_object_object_add(schema, "required", names);
    if (lacking) {
        json_object *properties = json_object_new_object();
        json_object_object_add(properties, lacking, json_object_new_boolean(false));
        json_object_object_add(schema, "properties", properties);
    }
    return schema_own(compiler, schema);
}

json_object *schema_negation(struct schema_compiler *compiler, json_object *schema)
{
    uintptr_t address = (uintptr_t)schema;
    uint32_t index = intern_add(&compiler->negations, INTERN_KEY(address));
    struct intern_entry *entry = &compiler->negations.entries[index];
    if (!entry->pointer) {
        schema_spend(compiler, TERM_WORK);
        entry->pointer = json_object_new_object();
        json_object_set_userdata(entry->pointer, schema, NULL);
    }
    return entry->pointer;
}

json_object *schema_negated(const json_object *schema)
{
    return json_object_is_type(schema, json_type_object)
               ? json_object_get_userdata((json_object *)schema)
               : NULL;
}

static void free_schemas(struct intern *schemas)
{
    for (uint32_t i = 0; i < schemas->count; i++)
        json_object_put(schemas->entries[i].pointer);
    intern_free(schemas);
}

/* Rules */

void schema_compiler_init(struct schema_compiler *compiler, struct program *program,
                          struct error *error)
{
    *compiler = (struct schema_compiler){
        .program = program,
        .spelling.program = program,
        .work = GRAMMAR_MAX_COMPILE_WORK,
        .error = error,
    };
    compiler->only_null = schema_own(compiler, new_typed_schema("null"));
    compiler->only_object = schema_own(compiler, new_typed_schema("object"));
}

void schema_compiler_free(struct schema_compiler *compiler)
{
    for (uint32_t i = 0; i < compiler->patterns.count; i++) {
        struct dfa *dfa = compiler->patterns.entries[i].pointer;
        if (dfa)
            dfa_free(dfa);
        free(dfa);
    }
    intern_free(&compiler->patterns);
    intern_free(&compiler->scalar_rules);
    intern_free(&compiler->root_rules);
    spelling_free(&compiler->spelling);
    free_schemas(&compiler->own_schemas);
    free_schemas(&compiler->negations);
}

/* Numbers a list of schemas, in the writing in hand. Its key is the list, and then that writing. */
static uint32_t add_key(const struct schema_compiler *compiler, struct intern *keys,
                        const struct schema_list *list)
{
    struct buffer key = {0};
    if (list->count > 0)
        buffer_append(&key, (struct str){(const char *)list->at, list->count * sizeof(*list->at)});
    buffer_append(&key, INTERN_KEY(compiler->writing));
    uint32_t index = intern_add(keys, buffer_str(&key));
    buffer_free(&key);
    return index;
}

/* Takes up the key's writing, and returns its list. The caller frees `at`. */
static struct schema_list take_key(struct schema_compiler *compiler, struct str key)
{
    size_t length = key.length - sizeof(compiler->writing);
    memcpy(&compiler->writing, key.data + length, sizeof(compiler->writing));
    return (struct schema_list){memory_copy(key.data, length),
                                .count = length / sizeof(json_object *)};
}

/* The terms are only labelled here, and built later, so that nesting takes no stack. */
static uint32_t label_terms(struct schema_compiler *compiler, const struct schema_list *schemas)
{
    struct schema_list terms = schema_terms(compiler, schemas);
    struct schema_list term;
    uint32_t ways = PROGRAM_FAIL;
    for (struct schema_list rest = terms;
         schema_next_term(&rest, &term) && schema_spend(compiler, 32);) {
        uint32_t index = add_key(compiler, &compiler->term_rules, &term);
        struct intern_entry *entry = &compiler->term_rules.entries[index];
        if (entry->number == PROGRAM_FAIL)
            entry->number = program_label(compiler->program);
        ways = program_fork(compiler->program, ways, entry->number);
    }
    free(terms.at);
    return ways;
}

/* Many places refer to one definition, and it should be expanded once. */
static json_object *skip_reference(struct schema_compiler *compiler, json_object *schema)
{
    json_object *target = schema_follow(compiler, schema);
    if (!target)
        return schema;
    enum draft draft = schema_draft(compiler, schema);
    json_object_object_foreach (schema, name, value) {
        enum keyword keyword = keyword_named(name);
        if (!schema_spend(compiler, 40) || keyword_problem(name, value, draft) ||
            (keyword != KEYWORD_REF && keyword != KEYWORD_COUNT))
            return schema;
    }
    return target;
}

uint32_t schema_value_rule(struct schema_compiler *compiler, struct schema_list *schemas)
{
    for (size_t i = 0; i < schemas->count; i++)
        schemas->at[i] = skip_reference(compiler, schemas->at[i]);
    struct intern *rules = &compiler->value_rules;
    uint32_t known = rules->count;
    uint32_t index = add_key(compiler, rules, schemas);
    if (index == known)
        rules->entries[index].number = label_terms(compiler, schemas);
    schemas->count = 0;
    return rules->entries[index].number;
}

/* Draft 4 takes 1.0 for no integer, and yet for equal to 1, which is one. */
static uint32_t whole_rule(struct schema_compiler *compiler, const struct schema_list *term,
                           const json_object *lister, const json_object *value)
{
    int64_t whole;
    if (!json_object_is_type(value, json_type_double) || !json_to_integer(value, &whole))
        return PROGRAM_FAIL;
    json_object *integer = json_object_new_int64(whole);
    uint32_t rule = schema_term_admits(compiler, term, lister, integer)
                        ? spelling_value(&compiler->spelling, integer, PROGRAM_RETURN)
                        : PROGRAM_FAIL;
    json_object_put(integer);
    return rule;
}

/* Those of the listed values that are not strings. */
static uint32_t listed_rule(struct schema_compiler *compiler, const struct schema_list *term,
                            const json_object *lister)
{
    uint32_t ways = PROGRAM_FAIL;
    size_t count = keyword_listed_count(lister);
    for (size_t i = 0; i < count && schema_spend(compiler, 16); i++) {
        json_object *value = keyword_listed(lister, i);
        if (!(notation_types(compiler, keyword_type_of(value)) & ~(unsigned)TYPE_STRING))
            continue;
        ways = program_fork(compiler->program, ways,
                            schema_term_admits(compiler, term, lister, value)
                                ? spelling_value(&compiler->spelling, value, PROGRAM_RETURN)
                                : whole_rule(compiler, term, lister, value));
    }
    return ways;
}

/* For null, true or false, which it frees. */
static uint32_t word_rule(struct schema_compiler *compiler, const struct schema_list *term,
                          json_object *value)
{
    bool is_valid =
        !schema_term_has_negation(term) || schema_term_admits(compiler, term, NULL, value);
    uint32_t rule =
        spelling_value(&compiler->spelling, value, is_valid ? PROGRAM_RETURN : PROGRAM_FAIL);
    json_object_put(value);
    return rule;
}

/* Only in JSON can items be kept from repeating. */
static uint32_t array_rule(struct schema_compiler *compiler, const struct schema_list *term)
{
    struct schema_writing writing = compiler->writing;
    if (schema_term_find(term, KEYWORD_UNIQUE_ITEMS))
        compiler->writing.form = WRITING_JSON;
    uint32_t rule = schema_array_rule(compiler, term);
    compiler->writing = writing;
    return rule;
}

static uint32_t build_term(struct schema_compiler *compiler, const struct schema_list *term)
{
    struct program *program = compiler->program;
    const json_object *lister = schema_term_lister(term);
    unsigned types = lister ? schema_term_types(term) : schema_term_intended_types(term);
    types = notation_types(compiler, types);
    uint32_t ways = types & TYPE_STRING ? schema_string_rule(compiler, term) : PROGRAM_FAIL;
    if (lister)
        return program_fork(program, ways, listed_rule(compiler, term, lister));
    if (types & TYPE_NULL)
        ways = program_fork(program, ways, word_rule(compiler, term, NULL));
    for (int truth = 0; (types & TYPE_BOOLEAN) && truth <= 1; truth++)
        ways =
            program_fork(program, ways, word_rule(compiler, term, json_object_new_boolean(truth)));
    if (types & TYPE_INTEGER)
        ways = program_fork(program, ways, schema_number_rule(compiler, term));
    if (compiler->writing.form == WRITING_PARAMETER)
        compiler->writing = (struct schema_writing){WRITING_JSON, 0};
    if (types & TYPE_ARRAY)
        ways = program_fork(program, ways, array_rule(compiler, term));
    if (types & TYPE_OBJECT)
        ways = program_fork(program, ways, schema_object_rule(compiler, term));
    return ways;
}

/* A number's text is read again at each comparison. */
static bool has_long_number(const json_object *value)
{
    for (size_t i = 0; i < json_count(value); i++) {
        if (has_long_number(json_object_array_get_idx(value, i)))
            return true;
    }
    if (!json_object_is_type(value, json_type_object))
        return json_number_text(value).length > GRAMMAR_MAX_NUMBER_BYTES;
    json_object_object_foreach (value, name, member) {
        (void)name;
        if (has_long_number(member))
            return true;
    }
    return false;
}

struct schema_list schema_enter(struct schema_compiler *compiler, const struct grammar_part *part)
{
    struct schema_list schemas = {0};
    compiler->part = part;
    if (part->schema && !json_object_is_type(part->schema, json_type_object) &&
        !json_object_is_type(part->schema, json_type_boolean))
        schema_fail(compiler, "a schema must be an object");
    if (has_long_number(part->schema))
        schema_fail(compiler, "a number may have up to %d characters", GRAMMAR_MAX_NUMBER_BYTES);
    if (compiler->failed)
        return schemas;
    schema_find_drafts(compiler, part->schema);
    schema_list_add(&schemas, part->object_only ? compiler->only_object : NULL);
    schema_list_add(&schemas, part->schema);
    return schemas;
}

void schema_leave(struct schema_compiler *compiler)
{
    schema_references_free(&compiler->references);
    parameter_types_free(&compiler->parameters);
    intern_free(&compiler->other_drafts);
    intern_free(&compiler->value_rules);
    intern_free(&compiler->term_rules);
}

static uint32_t build_root(struct schema_compiler *compiler, const struct grammar_part *part)
{
    static const enum writing_form forms[] = {
        [NOTATION_JSON] = WRITING_JSON,
        [NOTATION_GEMMA] = WRITING_GEMMA,
        [NOTATION_XML] = WRITING_PARAMETERS,
    };
    struct schema_list schemas = schema_enter(compiler, part);
    compiler->writing = (struct schema_writing){forms[part->notation], 0};
    if (part->notation == NOTATION_XML)
        compiler->parameters = parameter_types_find(part->schema);
    uint32_t rule = schema_value_rule(compiler, &schemas);
    free(schemas.at);

    for (uint32_t i = 0; i < compiler->term_rules.count && !compiler->failed; i++) {
        struct schema_list term = take_key(compiler, intern_key(&compiler->term_rules, i));
        schema_spend(compiler, TERM_WORK * (term.count + 1));
        uint32_t start = build_term(compiler, &term);
        program_define(compiler->program, compiler->term_rules.entries[i].number, start);
        free(term.at);
    }
    schema_spend(compiler, 0);
    schema_leave(compiler);
    return rule;
}

uint32_t schema_compile(struct schema_compiler *compiler, const struct grammar_part *part)
{
    compiler->part = part;
    const uintptr_t key[] = {(uintptr_t)part->schema, part->object_only, part->lenient,
                             part->notation};
    uint32_t known = compiler->root_rules.count;
    uint32_t index = intern_add(&compiler->root_rules, INTERN_KEY(key));
    if (index == known && !compiler->failed)
        compiler->root_rules.entries[index].number = build_root(compiler, part);
    return compiler->root_rules.entries[index].number;
}
