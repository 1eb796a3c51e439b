/* Validates one given value, such as a member of an `enum`. */
#include <math.h>
#include <stdlib.h>

#include "common/base/utf8.h"
#include "worker/text/grammar/automata/number.h"
#include "worker/text/grammar/schema/compiler.h"
#include "worker/text/grammar/schema/formats.h"

#define KEYWORD_WORK 40
#define MAX_NESTING 512 /* of schemas, through all the levels of a value */

struct trial {
    struct schema_compiler *compiler;
    const json_object *schema;
    json_object *value;
    uint32_t depth;
};

static enum schema_verdict judge(struct trial trial, const json_object *schema, json_object *value);

static enum schema_verdict valid_if(bool holds)
{
    return holds ? SCHEMA_VALID : SCHEMA_INVALID;
}

static enum schema_verdict opposite(enum schema_verdict verdict)
{
    return SCHEMA_VALID - verdict;
}

static enum schema_verdict both(enum schema_verdict a, enum schema_verdict b)
{
    return MIN_OF(a, b);
}

static enum schema_verdict either(enum schema_verdict a, enum schema_verdict b)
{
    return MAX_OF(a, b);
}

/* From the verdicts under the two readings. */
static enum schema_verdict agreed(enum schema_verdict narrow, enum schema_verdict wide)
{
    return narrow == SCHEMA_VALID ? narrow : wide == SCHEMA_INVALID ? wide : SCHEMA_UNSURE;
}

static enum schema_verdict judge_size(size_t size, const json_object *limit, bool is_minimum)
{
    long double amount;
    keyword_number(limit, &amount);
    return valid_if(is_minimum ? size >= amount : size <= amount);
}

/* Scalars */

static enum schema_verdict judge_pattern(struct trial trial, struct str pattern,
                                         enum regex_reading reading)
{
    struct str text = json_to_str(trial.value);
    if (!pattern.data || !schema_spend(trial.compiler, text.length))
        return SCHEMA_VALID;
    const struct dfa *dfa =
        schema_pattern(trial.compiler, trial.schema, KEYWORD_PATTERN, pattern, reading);
    return valid_if(!dfa || dfa_matches(dfa, text));
}

static enum schema_verdict judge_string(struct trial trial, enum keyword keyword,
                                        const json_object *argument)
{
    struct str text = json_to_str(trial.value);
    if (keyword == KEYWORD_MIN_LENGTH || keyword == KEYWORD_MAX_LENGTH) {
        schema_spend(trial.compiler, text.length);
        return judge_size(utf8_count(text), argument, keyword == KEYWORD_MIN_LENGTH);
    }
    struct str narrow = json_to_str(argument);
    struct str wide = narrow;
    if (keyword == KEYWORD_FORMAT) {
        struct format_patterns format =
            formats_patterns(narrow, schema_draft(trial.compiler, trial.schema));
        narrow = str_from(format.valid);
        wide = str_from(format.wide);
    }
    if (judge_pattern(trial, narrow, REGEX_NARROW) == SCHEMA_VALID)
        return SCHEMA_VALID;
    /* Such a pattern has no wide reading. */
    if (str_starts_with(wide, STR("(?i)")))
        return SCHEMA_UNSURE;
    return agreed(SCHEMA_INVALID, judge_pattern(trial, wide, REGEX_WIDE));
}

static enum schema_verdict judge_multiple(struct trial trial, const json_object *argument)
{
    long double step;
    long double value;
    keyword_number(argument, &step);
    keyword_number(trial.value, &value);
    bool is_whole = step >= 1 && step <= 0x1p53L && step == floorl(step);
    if (is_whole && json_is_wide_integer(trial.value)) {
        struct str digits = json_number_text(trial.value);
        uint64_t residue = 0;
        schema_spend(trial.compiler, digits.length);
        for (size_t i = value < 0; i < digits.length; i++)
            residue = (residue * 10 + (uint64_t)(digits.data[i] - '0')) % (uint64_t)step;
        return valid_if(residue == 0);
    }
    if (is_whole)
        return valid_if(fmodl(value, step) == 0);
    struct number_range range = {0};
    return !json_is_wide_integer(trial.value) && number_set_step(&range, (double)step) &&
                   number_is_multiple(&range, value)
               ? SCHEMA_VALID
               : SCHEMA_UNSURE;
}

static enum schema_verdict judge_number(struct trial trial, enum keyword keyword,
                                        const json_object *argument)
{
    long double amount;
    if (!keyword_number(trial.value, &amount))
        return SCHEMA_UNSURE;
    if (keyword == KEYWORD_MULTIPLE_OF)
        return judge_multiple(trial, argument);
    bool is_lower = keyword == KEYWORD_MINIMUM || keyword == KEYWORD_EXCLUSIVE_MINIMUM;
    if (keyword_is_true(argument))
        argument = keyword_get(trial.schema, is_lower ? KEYWORD_MINIMUM : KEYWORD_MAXIMUM);
    if (!keyword_number(argument, &amount))
        return SCHEMA_VALID;
    schema_spend(trial.compiler, json_number_text(argument).length);
    int order = keyword_compare(trial.value, argument) * (is_lower ? 1 : -1);
    return valid_if(keyword >= KEYWORD_EXCLUSIVE_MINIMUM ? order > 0 : order >= 0);
}

/* Arrays and objects */

/* Frees the list. */
static enum schema_verdict judge_all(struct trial trial, struct schema_list schemas,
                                     json_object *value)
{
    enum schema_verdict verdict = SCHEMA_VALID;
    for (size_t i = 0; i < schemas.count && verdict != SCHEMA_INVALID; i++)
        verdict = both(verdict, judge(trial, schemas.at[i], value));
    free(schemas.at);
    return verdict;
}

/* An item, if `name` is NULL. */
static enum schema_verdict judge_member(struct trial trial, const char *name, size_t index,
                                        json_object *member)
{
    struct schema_list lists[2] = {0};
    for (enum schema_reading reading = SCHEMA_NARROW; reading <= SCHEMA_WIDE; reading++) {
        if (name)
            schema_add_for_property(trial.compiler, trial.schema, str_from(name), reading,
                                    &lists[reading]);
        else
            schema_add_for_item(trial.compiler, trial.schema, index, reading, &lists[reading]);
    }
    bool are_same = lists[0].count == lists[1].count;
    for (size_t i = 0; are_same && i < lists[0].count; i++)
        are_same = lists[0].at[i] == lists[1].at[i];
    enum schema_verdict narrow = judge_all(trial, lists[SCHEMA_NARROW], member);
    if (!are_same)
        return agreed(narrow, judge_all(trial, lists[SCHEMA_WIDE], member));
    free(lists[SCHEMA_WIDE].at);
    return narrow;
}

static enum schema_verdict judge_members(struct trial trial)
{
    enum schema_verdict verdict = SCHEMA_VALID;
    for (size_t i = 0; i < json_count(trial.value) && !trial.compiler->failed; i++)
        verdict =
            both(verdict, judge_member(trial, NULL, i, json_object_array_get_idx(trial.value, i)));
    if (json_object_is_type(trial.value, json_type_object) && !trial.compiler->failed) {
        json_object_object_foreach (trial.value, name, member)
            verdict = both(verdict, judge_member(trial, name, 0, member));
    }
    return verdict;
}

static enum schema_verdict judge_array(struct trial trial, enum keyword keyword,
                                       const json_object *argument)
{
    size_t count = json_count(trial.value);
    if (keyword == KEYWORD_MIN_ITEMS || keyword == KEYWORD_MAX_ITEMS)
        return judge_size(count, argument, keyword == KEYWORD_MIN_ITEMS);
    enum schema_verdict verdict = valid_if(keyword != KEYWORD_CONTAINS);
    for (size_t i = 0; i < count && schema_spend(trial.compiler, 1); i++) {
        json_object *item = json_object_array_get_idx(trial.value, i);
        if (keyword == KEYWORD_CONTAINS)
            verdict = either(verdict, judge(trial, argument, item));
        for (size_t j = 0; keyword == KEYWORD_UNIQUE_ITEMS && j < i; j++) {
            if (keyword_equal(json_object_array_get_idx(trial.value, j), item,
                              &trial.compiler->work))
                return SCHEMA_INVALID;
        }
    }
    return verdict;
}

static bool has_all(struct trial trial, const json_object *names)
{
    for (size_t i = 0; i < json_count(names) && schema_spend(trial.compiler, 8); i++) {
        const char *name = json_to_str(json_object_array_get_idx(names, i)).data;
        if (name && !json_object_object_get_ex(trial.value, name, NULL))
            return false;
    }
    return true;
}

static enum schema_verdict judge_object(struct trial trial, enum keyword keyword,
                                        const json_object *argument)
{
    enum schema_verdict verdict = SCHEMA_VALID;
    if (keyword == KEYWORD_REQUIRED)
        return valid_if(has_all(trial, argument));
    if (keyword == KEYWORD_MIN_PROPERTIES || keyword == KEYWORD_MAX_PROPERTIES)
        return judge_size((size_t)json_object_object_length(trial.value), argument,
                          keyword == KEYWORD_MIN_PROPERTIES);
    json_object_object_foreach (trial.value, name, member) {
        (void)member;
        if (!schema_spend(trial.compiler, 8))
            break;
        if (keyword == KEYWORD_PROPERTY_NAMES) {
            json_object *text = json_object_new_string(name);
            verdict = both(verdict, judge(trial, argument, text));
            json_object_put(text);
        } else if (keyword < KEYWORD_TYPE) {
            const json_object *needs = json_member(argument, name);
            verdict = both(verdict, keyword_is_schema(needs) ? judge(trial, needs, trial.value)
                                                             : valid_if(has_all(trial, needs)));
        }
    }
    return verdict;
}

/* Any value */

static enum schema_verdict judge_options(struct trial trial, enum keyword keyword,
                                         const json_object *options)
{
    size_t counts[SCHEMA_VALID + 1] = {0};
    for (size_t i = 0; i < json_count(options) && !trial.compiler->failed; i++)
        counts[judge(trial, json_object_array_get_idx(options, i), trial.value)]++;
    size_t fewest = keyword == KEYWORD_ALL_OF ? json_count(options) : 1;
    size_t most = keyword == KEYWORD_ONE_OF ? 1 : SIZE_MAX;
    size_t sure = counts[SCHEMA_VALID];
    size_t possible = sure + counts[SCHEMA_UNSURE];
    return agreed(valid_if(sure >= fewest && possible <= most),
                  valid_if(possible >= fewest && sure <= most));
}

static enum schema_verdict judge_condition(struct trial trial, const json_object *condition)
{
    enum schema_verdict holds = judge(trial, condition, trial.value);
    enum schema_verdict then = judge(trial, keyword_get(trial.schema, KEYWORD_THEN), trial.value);
    enum schema_verdict other = judge(trial, keyword_get(trial.schema, KEYWORD_ELSE), trial.value);
    return both(either(opposite(holds), then), either(holds, other));
}

static enum schema_verdict judge_type(struct trial trial)
{
    unsigned types = keyword_types(trial.schema);
    if (!(types & keyword_type_of(trial.value)))
        return SCHEMA_INVALID;
    /* For draft 4, 1.0 is no integer. */
    return schema_draft(trial.compiler, trial.schema) <= DRAFT_4 && !(types & TYPE_FRACTION) &&
                   json_object_is_type(trial.value, json_type_double) &&
                   !json_is_wide_integer(trial.value)
               ? SCHEMA_UNSURE
               : SCHEMA_VALID;
}

/* Lists, and what is asked of members, are left to judge_keywords(). */
static enum schema_verdict judge_keyword(struct trial trial, enum keyword keyword,
                                         const json_object *argument)
{
    unsigned type = keyword_type_of(trial.value);
    if (keyword == KEYWORD_REF)
        return judge(trial, schema_follow(trial.compiler, trial.schema), trial.value);
    if (keyword <= KEYWORD_ONE_OF)
        return judge_options(trial, keyword, argument);
    if (keyword == KEYWORD_NOT)
        return opposite(judge(trial, argument, trial.value));
    if (keyword == KEYWORD_IF)
        return judge_condition(trial, argument);
    if (keyword == KEYWORD_TYPE)
        return judge_type(trial);
    if (type == TYPE_STRING && keyword >= KEYWORD_MIN_LENGTH && keyword <= KEYWORD_FORMAT)
        return judge_string(trial, keyword, argument);
    if ((type & (TYPE_INTEGER | TYPE_FRACTION)) && keyword >= KEYWORD_MINIMUM &&
        keyword <= KEYWORD_MULTIPLE_OF)
        return judge_number(trial, keyword, argument);
    if (type == TYPE_ARRAY && keyword >= KEYWORD_MIN_ITEMS && keyword <= KEYWORD_CONTAINS)
        return judge_array(trial, keyword, argument);
    if (type == TYPE_OBJECT &&
        (keyword >= KEYWORD_REQUIRED ||
         (keyword >= KEYWORD_DEPENDENCIES && keyword <= KEYWORD_DEPENDENT_SCHEMAS)))
        return judge_object(trial, keyword, argument);
    return SCHEMA_VALID;
}

static enum schema_verdict doubted_unless(bool binds, enum schema_verdict verdict)
{
    return binds ? verdict : either(verdict, SCHEMA_UNSURE);
}

/* Those from `first` on. */
static enum schema_verdict judge_keywords(struct trial trial, enum keyword first, bool is_listed)
{
    const json_object *schema = trial.schema;
    enum draft draft = schema_draft(trial.compiler, schema);
    enum schema_verdict verdict = SCHEMA_VALID;
    if (!is_listed && keyword_has_list(schema))
        verdict =
            doubted_unless(keyword_list_binds(schema, draft),
                           valid_if(keyword_lists(schema, trial.value, &trial.compiler->work)));
    json_object_object_foreach (schema, name, unchecked) {
        (void)unchecked;
        if (verdict == SCHEMA_INVALID || !schema_spend(trial.compiler, KEYWORD_WORK))
            return verdict;
        enum keyword keyword = keyword_named(name);
        const json_object *argument =
            keyword >= first && keyword < KEYWORD_COUNT ? keyword_get(schema, keyword) : NULL;
        if (argument)
            verdict = both(verdict, doubted_unless(keyword_binds(schema, keyword, draft),
                                                   judge_keyword(trial, keyword, argument)));
    }
    return both(verdict,
                doubted_unless(keyword_binds(schema, KEYWORD_ITEMS, draft), judge_members(trial)));
}

static enum schema_verdict judge(struct trial trial, const json_object *schema, json_object *value)
{
    trial = (struct trial){trial.compiler, schema, value, trial.depth + 1};
    if (!json_object_is_type(schema, json_type_object))
        return valid_if(!keyword_is_false(schema));
    if (trial.depth > MAX_NESTING || !schema_spend(trial.compiler, KEYWORD_WORK))
        return SCHEMA_UNSURE;
    if (!value && keyword_is_true(keyword_get(schema, KEYWORD_NULLABLE)))
        return SCHEMA_VALID;
    schema_check_keywords(trial.compiler, schema);
    return judge_keywords(trial, 0, false);
}

enum schema_verdict schema_judge(struct schema_compiler *compiler, const json_object *schema,
                                 json_object *value)
{
    return judge((struct trial){.compiler = compiler}, schema, value);
}

bool schema_term_admits(struct schema_compiler *compiler, const struct schema_list *term,
                        const json_object *lister, json_object *value)
{
    for (size_t i = 0; i < term->count; i++) {
        const json_object *member = term->at[i];
        /* A lone value may be a `const` that an `enum` beside it lacks. */
        bool is_listed = member == lister && keyword_listed_count(lister) > 1;
        enum schema_verdict verdict =
            schema_negated(member) ? opposite(schema_judge(compiler, schema_negated(member), value))
                                   : judge_keywords((struct trial){compiler, member, value, 0},
                                                    KEYWORD_TYPE, is_listed);
        if (verdict != SCHEMA_VALID || compiler->failed)
            return false;
    }
    return true;
}
