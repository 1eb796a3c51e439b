#include "worker/text/grammar/schema/keywords.h"

#include <float.h>
#include <math.h>
#include <stdio.h>

#include "common/base/macros.h"
#include "worker/text/grammar/work.h"

#define MAX_REPEAT_WORK 100 /* to tell that an `enum` repeats a `const` */

#define OF(type) (1u << json_type_##type)
#define OF_SCHEMA (OF(object) | OF(boolean))
#define OF_NUMBER (OF(int) | OF(double))

struct shape {
    const char *complaint;
    unsigned types;
    unsigned member_types; /* of an array's elements, or a map's values; 0 for any */
};

static const struct shape anything = {NULL, ~0u, 0};
static const struct shape text = {"must be a string", OF(string), 0};
static const struct shape flag = {"must be true or false", OF(boolean), 0};
static const struct shape number = {"must be a number", OF_NUMBER, 0};
static const struct shape bound = {"must be a number", OF_NUMBER | OF(boolean), 0}; /* draft 4 */
static const struct shape count = {"must be a whole number, 0 or more", OF_NUMBER, 0};
static const struct shape values = {"must be an array", OF(array), 0};
static const struct shape names = {"must be an array of strings", OF(array), OF(string)};
static const struct shape one_schema = {"must be a schema", OF_SCHEMA, 0};
static const struct shape items = {"must be a schema", OF_SCHEMA | OF(array), OF_SCHEMA};
static const struct shape schemas = {"must be an array of schemas", OF(array), OF_SCHEMA};
static const struct shape map = {"must be an object of schemas", OF(object), OF_SCHEMA};
static const struct shape name_map = {"must be an object of arrays of strings", OF(object),
                                      OF(array)};
static const struct shape dependencies = {"must be an object of schemas and arrays of strings",
                                          OF(object), OF_SCHEMA | OF(array)};
static const struct shape types = {
    "must be object, array, string, number, integer, boolean or null, or an array of those",
    OF(string) | OF(array), OF(string)};

static const struct {
    const char *name;
    const struct shape *shape;
    enum draft since;
} keywords[KEYWORD_COUNT] = {
    [KEYWORD_REF] = {"$ref", &text, DRAFT_4},
    [KEYWORD_ALL_OF] = {"allOf", &schemas, DRAFT_4},
    [KEYWORD_ANY_OF] = {"anyOf", &schemas, DRAFT_4},
    [KEYWORD_ONE_OF] = {"oneOf", &schemas, DRAFT_4},
    [KEYWORD_NULLABLE] = {"nullable", &flag, DRAFT_4},
    [KEYWORD_NOT] = {"not", &one_schema, DRAFT_4},
    [KEYWORD_IF] = {"if", &one_schema, DRAFT_7},
    [KEYWORD_THEN] = {"then", &one_schema, DRAFT_7},
    [KEYWORD_ELSE] = {"else", &one_schema, DRAFT_7},
    [KEYWORD_DEPENDENCIES] = {"dependencies", &dependencies, DRAFT_4},
    [KEYWORD_DEPENDENT_REQUIRED] = {"dependentRequired", &name_map, DRAFT_2019},
    [KEYWORD_DEPENDENT_SCHEMAS] = {"dependentSchemas", &map, DRAFT_2019},
    [KEYWORD_TYPE] = {"type", &types, DRAFT_4},
    [KEYWORD_ENUM] = {"enum", &values, DRAFT_4},
    [KEYWORD_CONST] = {"const", &anything, DRAFT_6},
    [KEYWORD_MIN_LENGTH] = {"minLength", &count, DRAFT_4},
    [KEYWORD_MAX_LENGTH] = {"maxLength", &count, DRAFT_4},
    [KEYWORD_PATTERN] = {"pattern", &text, DRAFT_4},
    [KEYWORD_FORMAT] = {"format", &text, DRAFT_4},
    [KEYWORD_MINIMUM] = {"minimum", &number, DRAFT_4},
    [KEYWORD_MAXIMUM] = {"maximum", &number, DRAFT_4},
    [KEYWORD_EXCLUSIVE_MINIMUM] = {"exclusiveMinimum", &bound, DRAFT_4},
    [KEYWORD_EXCLUSIVE_MAXIMUM] = {"exclusiveMaximum", &bound, DRAFT_4},
    [KEYWORD_MULTIPLE_OF] = {"multipleOf", &number, DRAFT_4},
    [KEYWORD_ITEMS] = {"items", &items, DRAFT_4},
    [KEYWORD_PREFIX_ITEMS] = {"prefixItems", &schemas, DRAFT_2020},
    [KEYWORD_ADDITIONAL_ITEMS] = {"additionalItems", &one_schema, DRAFT_4},
    [KEYWORD_MIN_ITEMS] = {"minItems", &count, DRAFT_4},
    [KEYWORD_MAX_ITEMS] = {"maxItems", &count, DRAFT_4},
    [KEYWORD_UNIQUE_ITEMS] = {"uniqueItems", &flag, DRAFT_4},
    [KEYWORD_CONTAINS] = {"contains", &one_schema, DRAFT_6},
    [KEYWORD_PROPERTIES] = {"properties", &map, DRAFT_4},
    [KEYWORD_REQUIRED] = {"required", &names, DRAFT_4},
    [KEYWORD_ADDITIONAL_PROPERTIES] = {"additionalProperties", &one_schema, DRAFT_4},
    [KEYWORD_PATTERN_PROPERTIES] = {"patternProperties", &map, DRAFT_4},
    [KEYWORD_PROPERTY_NAMES] = {"propertyNames", &one_schema, DRAFT_6},
    [KEYWORD_MIN_PROPERTIES] = {"minProperties", &count, DRAFT_4},
    [KEYWORD_MAX_PROPERTIES] = {"maxProperties", &count, DRAFT_4},
};

static const char *const unsupported[] = {
    "minContains",   "maxContains",      "$dynamicRef",
    "$recursiveRef", "unevaluatedItems", "unevaluatedProperties",
};

static const char *const only_in_draft_3[] = {"extends", "disallow", "divisibleBy"};

enum draft keyword_draft(const json_object *schema)
{
    static const struct {
        const char *mark;
        enum draft draft;
    } known[] = {
        {"/draft-03/", DRAFT_3}, {"/draft-04/", DRAFT_4},   {"/draft-06/", DRAFT_6},
        {"/draft-07/", DRAFT_7}, {"/2019-09/", DRAFT_2019}, {"/2020-12/", DRAFT_2020},
    };
    const char *uri = json_to_str(json_member(schema, "$schema")).data;
    for (size_t i = 0; uri && i < COUNT_OF(known); i++) {
        if (strstr(uri, known[i].mark))
            return known[i].draft;
    }
    return DRAFT_UNSTATED;
}

bool keyword_binds(const json_object *schema, enum keyword keyword, enum draft draft)
{
    draft = MAX_OF(draft, DRAFT_4);
    if (draft <= DRAFT_7 && keyword != KEYWORD_REF && keyword_get(schema, KEYWORD_REF))
        return false;
    if (keyword == KEYWORD_EXCLUSIVE_MINIMUM || keyword == KEYWORD_EXCLUSIVE_MAXIMUM)
        return json_object_is_type(keyword_get(schema, keyword), json_type_boolean) ==
               (draft == DRAFT_4);
    return keyword == KEYWORD_DEPENDENCIES ? draft <= DRAFT_7 : draft >= keywords[keyword].since;
}

const char *keyword_name(enum keyword keyword)
{
    return keywords[keyword].name;
}

enum keyword keyword_named(const char *name)
{
    enum keyword keyword = 0;
    while (keyword < KEYWORD_COUNT && strcmp(keywords[keyword].name, name) != 0)
        keyword++;
    return keyword;
}

bool keyword_is_schema(const json_object *value)
{
    return OF_SCHEMA >> json_object_get_type(value) & 1;
}

bool keyword_is_true(const json_object *value)
{
    return json_object_is_type(value, json_type_boolean) && json_object_get_boolean(value);
}

bool keyword_is_false(const json_object *value)
{
    return json_object_is_type(value, json_type_boolean) && !json_object_get_boolean(value);
}

bool keyword_number(const json_object *value, long double *result)
{
    if (json_object_is_type(value, json_type_int)) {
        int64_t whole = json_object_get_int64(value);
        *result = whole < 0 ? (long double)whole : (long double)json_object_get_uint64(value);
        return true;
    }
    *result = json_object_is_type(value, json_type_double) ? json_object_get_double(value) : NAN;
    if (isinf(*result) && json_is_wide_integer(value))
        *result = copysignl(LDBL_MAX, *result);
    return isfinite(*result);
}

int keyword_compare(const json_object *a, const json_object *b)
{
    long double one;
    long double other;
    keyword_number(a, &one);
    keyword_number(b, &other);
    if ((double)one != (double)other || !(json_is_wide_integer(a) || json_is_wide_integer(b)))
        return (one > other) - (one < other);
    /* They round to the same whole number, so their digits decide. */
    char plain[DBL_MAX_10_EXP + 3] = "";
    if (!json_is_wide_integer(a) || !json_is_wide_integer(b))
        snprintf(plain, sizeof(plain), "%.0Lf", json_is_wide_integer(a) ? other : one);
    const char *left = json_is_wide_integer(a) ? json_number_text(a).data : plain;
    const char *right = json_is_wide_integer(b) ? json_number_text(b).data : plain;
    int order = (int)strlen(left) - (int)strlen(right);
    order = order != 0 ? order : strcmp(left, right);
    return ((order > 0) - (order < 0)) * (one < 0 ? -1 : 1);
}

bool keyword_equal(const json_object *a, const json_object *b, int64_t *work)
{
    long double amount;
    *work -= 4 + (int64_t)(json_to_str(a).length / 64 + json_number_text(a).length +
                           json_number_text(b).length);
    if (keyword_number(a, &amount))
        return keyword_number(b, &amount) && keyword_compare(a, b) == 0;
    if (!work_remains(work) || json_object_get_type(a) != json_object_get_type(b) ||
        json_count(a) != json_count(b))
        return false;
    if (json_object_is_type(a, json_type_object)) {
        if (json_object_object_length(a) != json_object_object_length(b))
            return false;
        json_object_object_foreach (a, name, ours) {
            json_object *theirs;
            if (!json_object_object_get_ex(b, name, &theirs) || !keyword_equal(ours, theirs, work))
                return false;
        }
        return true;
    }
    for (size_t i = 0; i < json_count(a); i++) {
        if (!keyword_equal(json_object_array_get_idx(a, i), json_object_array_get_idx(b, i), work))
            return false;
    }
    return json_count(a) > 0 || json_object_equal((json_object *)a, (json_object *)b);
}

/* 0 if a name is unknown. */
static unsigned types_named(const json_object *value)
{
    static const struct {
        const char *name;
        unsigned types;
    } known[] = {
        {"null", TYPE_NULL},       {"boolean", TYPE_BOOLEAN},
        {"integer", TYPE_INTEGER}, {"number", TYPE_INTEGER | TYPE_FRACTION},
        {"string", TYPE_STRING},   {"array", TYPE_ARRAY},
        {"object", TYPE_OBJECT},
    };
    for (size_t i = 0; i < COUNT_OF(known); i++) {
        if (str_is(json_to_str(value), known[i].name))
            return known[i].types;
    }
    unsigned all = 0;
    for (size_t i = 0; json_count(value) <= COUNT_OF(known) && i < json_count(value); i++) {
        const json_object *name = json_object_array_get_idx(value, i);
        unsigned one = json_object_is_type(name, json_type_string) ? types_named(name) : 0;
        if (one == 0)
            return 0;
        all |= one;
    }
    return all;
}

static bool is_of(const json_object *value, unsigned wanted)
{
    return wanted >> json_object_get_type(value) & 1;
}

static bool has_shape(const json_object *value, const struct shape *shape)
{
    long double amount = 0;
    if (!is_of(value, shape->types) || (is_of(value, OF_NUMBER) && !keyword_number(value, &amount)))
        return false;
    if (shape == &count)
        return amount >= 0 && amount == floorl(amount);
    return shape != &types || types_named(value) != 0;
}

static bool members_have_shape(const json_object *value, const struct shape *shape)
{
    for (size_t i = 0; shape->member_types && i < json_count(value); i++) {
        if (!is_of(json_object_array_get_idx(value, i), shape->member_types))
            return false;
    }
    if (shape->member_types && shape->types == OF(object)) {
        json_object_object_foreach (value, name, member) {
            (void)name;
            if (!is_of(member, shape->member_types) ||
                (is_of(member, OF(array)) && !members_have_shape(member, &names)))
                return false;
        }
    }
    return true;
}

/* json-c keeps a member's name as a C string, so such a name would pass for its beginning. */
static bool names_a_nul(const json_object *value, const struct shape *shape)
{
    for (size_t i = 0; shape == &names && i < json_count(value); i++) {
        struct str name = json_to_str(json_object_array_get_idx(value, i));
        if (strlen(name.data) < name.length)
            return true;
    }
    if (!value || (shape != &name_map && shape != &dependencies))
        return false;
    json_object_object_foreach (value, name, member) {
        (void)name;
        if (names_a_nul(member, &names))
            return true;
    }
    return false;
}

const char *keyword_problem(const char *name, const json_object *value, enum draft draft)
{
    enum keyword keyword = keyword_named(name);
    if (keyword < KEYWORD_COUNT) {
        const struct shape *shape = keywords[keyword].shape;
        if (value && !(has_shape(value, shape) && members_have_shape(value, shape)))
            return shape == &anything ? "must be finite" : shape->complaint;
        return names_a_nul(value, shape) ? "may not name a property with U+0000 in it" : NULL;
    }
    for (size_t i = 0; i < COUNT_OF(unsupported); i++) {
        if (strcmp(name, unsupported[i]) == 0)
            return "is not supported";
    }
    for (size_t i = 0; draft == DRAFT_3 && i < COUNT_OF(only_in_draft_3); i++) {
        if (strcmp(name, only_in_draft_3[i]) == 0)
            return "is not supported: rewrite the schema in draft 4 or a later one";
    }
    return NULL;
}

json_object *keyword_get(const json_object *schema, enum keyword keyword)
{
    json_object *value = json_member(schema, keywords[keyword].name);
    if (!value || !has_shape(value, keywords[keyword].shape) ||
        (keyword == KEYWORD_UNIQUE_ITEMS && keyword_is_false(value)))
        return NULL;
    return value;
}

unsigned keyword_types(const json_object *schema)
{
    unsigned named = types_named(json_member(schema, "type"));
    return named ? named : TYPE_ANY;
}

unsigned keyword_type_of(const json_object *value)
{
    static const unsigned by_json_type[] = {
        [json_type_null] = TYPE_NULL,     [json_type_boolean] = TYPE_BOOLEAN,
        [json_type_int] = TYPE_INTEGER,   [json_type_double] = TYPE_FRACTION,
        [json_type_string] = TYPE_STRING, [json_type_array] = TYPE_ARRAY,
        [json_type_object] = TYPE_OBJECT,
    };
    long double amount;
    if (keyword_number(value, &amount) && amount == floorl(amount))
        return TYPE_INTEGER;
    return by_json_type[json_object_get_type(value)];
}

static bool has_const(const json_object *schema)
{
    return json_object_object_get_ex(schema, "const", NULL);
}

bool keyword_has_list(const json_object *schema)
{
    return has_const(schema) || keyword_get(schema, KEYWORD_ENUM);
}

size_t keyword_listed_count(const json_object *schema)
{
    return has_const(schema) ? 1 : json_count(keyword_get(schema, KEYWORD_ENUM));
}

json_object *keyword_listed(const json_object *schema, size_t index)
{
    return has_const(schema) ? json_member(schema, "const")
                             : json_object_array_get_idx(keyword_get(schema, KEYWORD_ENUM), index);
}

bool keyword_lists(const json_object *schema, const json_object *value, int64_t *work)
{
    if (has_const(schema) && !keyword_equal(json_member(schema, "const"), value, work))
        return false;
    const json_object *list = keyword_get(schema, KEYWORD_ENUM);
    for (size_t i = 0; i < json_count(list) && work_remains(work); i++) {
        if (keyword_equal(json_object_array_get_idx(list, i), value, work))
            return true;
    }
    return !list;
}

bool keyword_list_binds(const json_object *schema, enum draft draft)
{
    if (!keyword_has_list(schema))
        return false;
    if (keyword_binds(schema, has_const(schema) ? KEYWORD_CONST : KEYWORD_ENUM, draft))
        return true;
    /* For the sake of draft 4, generators repeat a `const` as an `enum`. */
    const json_object *list = keyword_get(schema, KEYWORD_ENUM);
    const json_object *only = json_member(schema, "const");
    return json_count(list) == 1 && keyword_binds(schema, KEYWORD_ENUM, draft) &&
           keyword_equal(only, json_object_array_get_idx(list, 0), &(int64_t){MAX_REPEAT_WORK});
}
