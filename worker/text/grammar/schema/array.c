/*
 * Arrays: the items of a prefix one by one, and then a loop that the counter bounds.
 *
 * `contains` asks for a witness, an item of a certain kind, and so does the negation of `items`.
 * Each place in the array has nodes for each set of witnesses that are still to come.
 */
#include <stdlib.h>

#include "worker/text/grammar/limits.h"
#include "worker/text/grammar/schema/compiler.h"

#define WITNESS_BITS 3 /* all witnesses from the last bit's on must be one item */
#define WITNESS_SETS (1u << WITNESS_BITS)

struct array {
    struct schema_compiler *compiler;
    const struct schema_list *term;
    const json_object *unique;    /* the member of the term that asks for it, or NULL */
    struct schema_list contained; /* some item satisfies each */
    struct schema_list broken;    /* some item breaks what each asks of it */
    struct schema_list banned;    /* negations that all items satisfy */
    struct schema_list scratch;
    uint32_t depth; /* the negations that have been seen to */
};

struct length {
    uint32_t min;
    uint32_t max;
};

/* Leaves them in `scratch`. */
static void gather_item_schemas(struct array *array, size_t index)
{
    array->scratch.count = 0;
    for (size_t i = 0; i < array->term->count; i++)
        schema_add_for_item(array->compiler, array->term->at[i], index, SCHEMA_NARROW,
                            &array->scratch);
    schema_list_extend(&array->scratch, &array->banned);
}

/* Adds what makes the item at `index` this witness, or else what keeps it from being that. */
static bool add_witness(struct array *array, size_t witness, size_t index, bool is_wanted)
{
    struct schema_list *schemas = &array->scratch;
    size_t count = schemas->count;
    bool is_contained = witness < array->contained.count;
    if (is_contained)
        schema_list_add(schemas, array->contained.at[witness]);
    else
        schema_add_for_item(array->compiler, array->broken.at[witness - array->contained.count],
                            index, SCHEMA_WIDE, schemas);
    if (schemas->count > count && is_wanted != is_contained)
        schemas->at[count] = schema_negation(array->compiler, schemas->at[count]);
    return schemas->count > count || !is_wanted;
}

/*
 * The rule for an item that is all the witnesses in `met`. In a set it is none of those `left`, as
 * it could otherwise use up their only value in a spelling that does not count.
 */
static uint32_t item_rule(struct array *array, size_t index, unsigned met, unsigned left)
{
    gather_item_schemas(array, index);
    for (size_t i = 0; i < array->contained.count + array->broken.count; i++) {
        unsigned bit = 1u << MIN_OF(i, WITNESS_BITS - 1);
        if (((met & bit) || (array->unique && (left & bit))) &&
            !add_witness(array, i, index, met & bit))
            return PROGRAM_FAIL;
    }
    return schema_value_rule(array->compiler, &array->scratch);
}

/* A comma or the closing bracket. */
static uint32_t spell_mark(const struct array *array, char mark, uint32_t next)
{
    struct program_node node = {array->unique ? PROGRAM_SYMBOL_IF_NEW : PROGRAM_SYMBOL, next,
                                (uint8_t)mark, (uint8_t)mark};
    return program_add(array->compiler->program, node);
}

static uint32_t spell_comma(const struct array *array, uint32_t next)
{
    return spell_mark(array, ',', spelling_space(&array->compiler->spelling, next));
}

/*
 * Fills `ways`, by the witnesses that are wanted, with an item at `index` and then `afters`, by the
 * witnesses that are left. Those must fit into the `room` that the counter leaves.
 */
static void spell_item(struct array *array, size_t index, unsigned sets, const uint32_t *afters,
                       uint32_t room, uint32_t *ways)
{
    struct program *program = array->compiler->program;
    memset(ways, 0, sets * sizeof(*ways));
    for (unsigned met = 0; met < sets && !array->compiler->failed; met++) {
        for (unsigned left = 0; left < sets; left++) {
            uint32_t needed = (uint32_t)__builtin_popcount(left);
            if ((left & met) || needed > room)
                continue;
            uint32_t way = program_call(program, item_rule(array, index, met, left), afters[left]);
            if (needed > 0 && room != PROGRAM_UNBOUNDED)
                way = program_guard(program, 0, room - needed, way);
            ways[left | met] = program_fork(program, ways[left | met], way);
        }
    }
}

/* The counter is of the items after the prefix, but for the first of them. */
static void spell_loop(struct array *array, struct length length, uint32_t prefix, unsigned sets,
                       uint32_t close, uint32_t *ways)
{
    struct program *program = array->compiler->program;
    uint32_t fewest = length.min > prefix ? length.min - prefix - 1 : 0;
    uint32_t most = length.max == PROGRAM_UNBOUNDED ? length.max : length.max - prefix - 1;
    uint32_t labels[WITNESS_SETS];
    uint32_t afters[WITNESS_SETS] = {PROGRAM_FAIL};
    for (unsigned left = 0; left < sets; left++) {
        labels[left] = program_label(program);
        uint32_t again = most == 0 ? PROGRAM_FAIL : spell_comma(array, labels[left]);
        again = program_count(program, most == PROGRAM_UNBOUNDED ? fewest : most, again);
        afters[left] = program_guard(program, 0, most - (most != PROGRAM_UNBOUNDED), again);
    }
    afters[0] =
        program_fork(program, afters[0], program_guard(program, fewest, PROGRAM_UNBOUNDED, close));
    spell_item(array, prefix, sets, afters, most, ways);
    for (unsigned left = 0; left < sets; left++)
        program_define(program, labels[left], ways[left]);
}

/* False if the distinct items are sure to run out before the array may end. Refuses a doubt. */
static bool check_variety(struct array *array, uint32_t min, uint32_t prefix, unsigned sets)
{
    bool is_plain =
        sets == 1 || (prefix == 0 && array->contained.count + array->broken.count <= WITNESS_BITS);
    enum schema_variety variety = is_plain ? SCHEMA_ENOUGH : SCHEMA_MAYBE_TOO_FEW;
    for (uint32_t index = MIN_OF(prefix, 1);
         variety == SCHEMA_ENOUGH && min > 1 && index <= prefix && index < min; index++) {
        gather_item_schemas(array, index);
        variety =
            schema_variety(array->compiler, &array->scratch, index < prefix ? index + 1 : min);
    }
    if (variety == SCHEMA_TOO_FEW && prefix == 0)
        return false;
    if (variety != SCHEMA_ENOUGH) {
        schema_refuse(array->compiler, array->unique, "uniqueItems",
                      "is supported only if the items plainly have as many distinct values as the "
                      "array needs");
        array->unique = NULL;
    }
    return true;
}

static uint32_t spell_array(struct array *array, struct length length)
{
    struct schema_compiler *compiler = array->compiler;
    struct program *program = compiler->program;
    size_t longest = 0;
    for (size_t i = 0; i < array->term->count; i++)
        longest = MAX_OF(longest, schema_prefix_length(array->term->at[i]));
    for (size_t i = 0; i < array->broken.count; i++)
        longest = MAX_OF(longest, schema_prefix_length(array->broken.at[i]));
    uint32_t prefix = (uint32_t)MIN_OF(longest, length.max);
    unsigned sets = 1u << MIN_OF(array->contained.count + array->broken.count, WITNESS_BITS);
    array->unique = length.max > 1 ? schema_term_find(array->term, KEYWORD_UNIQUE_ITEMS) : NULL;
    if (array->unique && !check_variety(array, length.min, prefix, sets))
        return PROGRAM_FAIL;

    uint32_t close = spelling_space(&compiler->spelling, spell_mark(array, ']', PROGRAM_RETURN));
    uint32_t ways[WITNESS_SETS] = {PROGRAM_FAIL};
    if (length.max > prefix)
        spell_loop(array, length, prefix, sets, close, ways);
    for (uint32_t count = prefix; count > 0 && !compiler->failed; count--) {
        uint32_t afters[WITNESS_SETS] = {PROGRAM_FAIL};
        for (unsigned left = 0; left < sets; left++)
            afters[left] = spell_comma(array, ways[left]);
        afters[0] = program_fork(program, afters[0], count >= length.min ? close : PROGRAM_FAIL);
        spell_item(array, count - 1, sets, afters, PROGRAM_UNBOUNDED, ways);
    }
    uint32_t rest = program_fork(program, spelling_space(&compiler->spelling, ways[sets - 1]),
                                 length.min == 0 && sets == 1 ? close : PROGRAM_FAIL);
    return array->unique ? program_distinct(program, STR("["), rest)
                         : program_text(program, STR("["), rest);
}

/* Negations */

static uint32_t spell_from(struct array *array, size_t member, struct length length);

static uint32_t spell_with(struct array *array, struct schema_list *list, json_object *schema,
                           size_t member, struct length length)
{
    schema_list_add(list, schema);
    uint32_t ways = spell_from(array, member, length);
    list->count--;
    return ways;
}

static uint32_t break_items(struct array *array, json_object *part, size_t member,
                            struct length length)
{
    json_object *items = keyword_get(part, KEYWORD_ITEMS);
    size_t prefix = schema_prefix_length(part);
    if (!items && prefix == 0)
        return PROGRAM_FAIL;
    for (size_t i = 0; i < array->term->count; i++)
        prefix += schema_prefix_length(array->term->at[i]);
    gather_item_schemas(array, 0);
    if (prefix == 0 && keyword_is_schema(items)) {
        if (schema_rules_out(array->compiler, &array->scratch, items))
            return spell_from(array, member, (struct length){MAX_OF(length.min, 1), length.max});
        if (schema_implies(array->compiler, &array->scratch, items))
            return PROGRAM_FAIL;
    }
    return spell_with(array, &array->broken, part, member, length);
}

/* Each way to break a negation's parts, and then the members of the term from `member` on. */
static uint32_t break_parts(struct array *array, const struct schema_list *parts, size_t member,
                            struct length length)
{
    struct program *program = array->compiler->program;
    uint32_t min = schema_term_minimum(parts, KEYWORD_MIN_ITEMS);
    uint32_t max = schema_term_maximum(parts, KEYWORD_MAX_ITEMS);
    if (length.max < min || length.min > max)
        return spell_from(array, member, length);
    uint32_t ways = PROGRAM_FAIL;
    if (length.min < min)
        ways = spell_from(array, member, (struct length){length.min, min - 1});
    if (length.max > max)
        ways = program_fork(program, ways,
                            spell_from(array, member, (struct length){max + 1, length.max}));
    length = (struct length){MAX_OF(length.min, min), MIN_OF(length.max, max)};
    for (size_t i = 0; i < parts->count; i++) {
        json_object *contained = schema_binding(array->compiler, parts->at[i], KEYWORD_CONTAINS);
        ways = program_fork(program, ways, break_items(array, parts->at[i], member, length));
        if (contained)
            ways = program_fork(program, ways,
                                spell_with(array, &array->banned,
                                           schema_negation(array->compiler, contained), member,
                                           length));
    }
    return ways;
}

static uint32_t spell_from(struct array *array, size_t member, struct length length)
{
    if (length.min > length.max || !schema_spend(array->compiler, 64))
        return PROGRAM_FAIL;
    struct schema_list parts = {0};
    while (member < array->term->count &&
           !schema_negated_parts(array->compiler, array->term->at[member], TYPE_ARRAY, &parts))
        member++;
    uint32_t ways = PROGRAM_FAIL;
    if (member == array->term->count) {
        ways = spell_array(array, length);
    } else if (array->depth == GRAMMAR_MAX_DEPTH) {
        schema_fail(array->compiler,
                    "it is too complex: an array may have to differ from %d others",
                    GRAMMAR_MAX_DEPTH);
    } else {
        array->depth++;
        ways = break_parts(array, &parts, member + 1, length);
        array->depth--;
    }
    free(parts.at);
    return ways;
}

uint32_t schema_array_rule(struct schema_compiler *compiler, const struct schema_list *term)
{
    struct array array = {.compiler = compiler, .term = term};
    for (size_t i = 0; i < term->count; i++)
        schema_list_add(&array.contained, keyword_get(term->at[i], KEYWORD_CONTAINS));
    struct length length = {schema_term_minimum(term, KEYWORD_MIN_ITEMS),
                            schema_term_maximum(term, KEYWORD_MAX_ITEMS)};
    uint32_t ways = spell_from(&array, 0, length);
    free(array.contained.at);
    free(array.broken.at);
    free(array.banned.at);
    free(array.scratch.at);
    return ways;
}
