/*
 * Objects: the named properties in the schema's order, of which optional ones may be left out, and
 * then any others that the schema invites. The counter is of the properties so far.
 *
 * A stage is a place in that order, with the negations that the object has yet to break. Without
 * negations, there is one stage before each name and one after the last.
 */
#include "worker/text/grammar/schema/object.h"

#include <stdlib.h>

#include "common/base/memory.h"

#define STAGE_WORK 40
#define MAX_FREE_BREACHES 3 /* of more than these at one name, not every combination is offered */
#define SKIP UINT32_MAX

/* As a key, a stage is this and then a byte for each negation: whether it is still unbroken. */
struct stage {
    uint32_t name;
    uint32_t count; /* of the properties so far, up to `counted` */
    uint8_t unbroken[];
};

/* From one stage to the next, by a property with a value of `rule`, or by none if that is SKIP. */
struct move {
    uint32_t from;
    uint32_t to;
    uint32_t rule;
};

struct layout {
    struct object *object;
    struct schema_compiler *compiler;
    /* Stages count where a guard could not tell whether there is a way on. */
    uint32_t counted;
    uint32_t required_end; /* one past the last required name */
    uint32_t close;
    bool needs_distinct_names;
    bool may_run_out; /* of other names, short of the minimum */

    struct intern stages; /* in order of name; each one's number is its node */
    size_t stage_bytes;
    struct stage *from;
    struct stage *to;
    struct move *moves; /* in order of `from` */
    size_t move_count;
    size_t move_capacity;
    struct schema_list schemas;
};

/* Finding the stages */

/* Adds `layout->to`, unless it leaves a negation that nothing later can break. */
static void add_move(struct layout *layout, uint32_t from, uint32_t rule)
{
    const struct object *object = layout->object;
    if (rule == PROGRAM_FAIL || !schema_spend(layout->compiler, STAGE_WORK + layout->stage_bytes))
        return;
    for (uint32_t i = 0; i < object->negation_count; i++) {
        if (layout->to->unbroken[i] && object->negations[i].end <= layout->to->name)
            return;
    }
    uint32_t to =
        intern_add(&layout->stages, (struct str){(char *)layout->to, layout->stage_bytes});
    layout->moves = memory_grow(layout->moves, &layout->move_capacity, layout->move_count + 1,
                                sizeof(*layout->moves));
    layout->moves[layout->move_count++] = (struct move){from, to, rule};
}

/* The breaches at the name in hand. */
struct choice {
    const struct object_breach *first;
    const struct object_breach *end;
};

static void start_move(struct layout *layout, struct choice choice, bool is_absent)
{
    memcpy(layout->to, layout->from, layout->stage_bytes);
    layout->to->name++;
    layout->to->count += !is_absent && layout->to->count < layout->counted;
    for (const struct object_breach *at = choice.first; at < choice.end; at++) {
        if (at->is_by_absence == is_absent && !at->schema)
            layout->to->unbroken[at->negation] = false;
    }
}

/* Whether the value may break an unbroken negation in this way. */
static bool is_open(const struct layout *layout, const struct object_breach *breach)
{
    return breach->schema && layout->from->unbroken[breach->negation];
}

/* Whether, with the property written, that negation can be broken in no other way. */
static bool is_forced(const struct layout *layout, struct choice choice,
                      const struct object_breach *breach)
{
    for (const struct object_breach *at = choice.first; at < choice.end; at++) {
        if (at != breach && at->negation == breach->negation && at->schema)
            return false;
    }
    return layout->object->negations[breach->negation].end == breach->name + 1;
}

/* Adds a move for each combination of the negations that the property's value may break. */
static void add_property_moves(struct layout *layout, uint32_t from, struct choice choice)
{
    size_t width = (size_t)(choice.end - choice.first);
    uint32_t free_count = 0;
    for (const struct object_breach *at = choice.first; at < choice.end; at++)
        free_count += is_open(layout, at) && !is_forced(layout, choice, at);
    bool tries_all = free_count <= MAX_FREE_BREACHES;
    /* Otherwise each by itself, then none, and then all. */
    uint32_t combinations = tries_all ? 1u << free_count : free_count + 2;
    struct str name = intern_key(&layout->object->names, layout->from->name);
    for (uint32_t i = 0; i < combinations && schema_spend(layout->compiler, width * width) &&
                         object_value_schemas(layout->object, name, &layout->schemas);
         i++) {
        start_move(layout, choice, false);
        uint32_t rank = 0;
        for (const struct object_breach *at = choice.first; at < choice.end; at++) {
            if (!is_open(layout, at))
                continue;
            bool is_taken = is_forced(layout, choice, at);
            if (!is_taken) {
                is_taken = tries_all ? i >> rank & 1 : i == rank || i > free_count;
                rank++;
            }
            if (is_taken) {
                schema_list_add(&layout->schemas, at->schema);
                layout->to->unbroken[at->negation] = false;
            }
        }
        add_move(layout, from, notation_value_rule(layout->compiler, &name, &layout->schemas));
    }
}

static void load_stage(struct layout *layout, uint32_t index)
{
    memcpy(layout->from, intern_key(&layout->stages, index).data, layout->stage_bytes);
}

static void find_stages(struct layout *layout)
{
    const struct object *object = layout->object;
    memset(layout->from->unbroken, true, object->negation_count);
    intern_add(&layout->stages, (struct str){(char *)layout->from, layout->stage_bytes});
    static const struct object_breach none;
    const struct object_breach *breaches = object->breaches ? object->breaches : &none;
    struct choice choice = {breaches, breaches};
    for (uint32_t i = 0; i < layout->stages.count && !layout->compiler->failed; i++) {
        load_stage(layout, i);
        uint32_t name = layout->from->name;
        if (name == object->names.count)
            break;
        while (choice.end < breaches + object->breach_count && choice.end->name <= name)
            choice.end++;
        while (choice.first < choice.end && choice.first->name < name)
            choice.first++;
        enum object_name standing = object->names.entries[name].number;
        if (standing != OBJECT_REQUIRED) {
            start_move(layout, choice, true);
            add_move(layout, i, SKIP);
        }
        if (standing >= OBJECT_OPTIONAL &&
            (layout->counted == 0 || layout->from->count < object->max))
            add_property_moves(layout, i, choice);
    }
}

/* Spelling */

/* Goes on only if one more property fits, beside `reserved` required ones. */
static uint32_t if_room(const struct layout *layout, uint32_t reserved, uint32_t next)
{
    uint32_t max = layout->object->max;
    if (max == PROGRAM_UNBOUNDED)
        return next;
    if (reserved >= max)
        return PROGRAM_FAIL;
    return program_guard(layout->compiler->program, 0, max - reserved - 1, next);
}

/* What follows a value: a comma and one of `next_keys`, or `close`. */
static uint32_t after_value(const struct layout *layout, uint32_t next_keys, uint32_t close)
{
    struct schema_compiler *compiler = layout->compiler;
    uint32_t max = layout->object->max;
    uint32_t more = if_room(layout, 0, notation_mark(compiler, NOTATION_BETWEEN, next_keys));
    uint32_t rest =
        program_count(compiler->program, max == PROGRAM_UNBOUNDED ? layout->counted : max,
                      program_fork(compiler->program, more, close));
    return notation_mark(compiler, NOTATION_AFTER_VALUE, rest);
}

/* The end of the object, if all the names from a stage on may be left out. */
static uint32_t close_at(const struct layout *layout, uint32_t index)
{
    const struct object *object = layout->object;
    const struct stage *stage = (const struct stage *)intern_key(&layout->stages, index).data;
    for (uint32_t i = 0; i < object->negation_count; i++) {
        if (stage->unbroken[i] && object->negations[i].absence_end <= stage->name)
            return PROGRAM_FAIL;
    }
    bool has_enough = layout->counted == 0 || stage->count >= object->min;
    return has_enough && stage->name >= layout->required_end ? layout->close : PROGRAM_FAIL;
}

/* Other properties count towards a minimum only if they cannot run out of names. */
static void check_variety(struct layout *layout, const struct object_naming *naming,
                          const struct dfa *names)
{
    struct schema_compiler *compiler = layout->compiler;
    const struct object *object = layout->object;
    if (object->min <= MAX_OF(object->required_count, 1))
        return;
    uint32_t wanted = object->min - object->required_count;
    uint32_t count =
        dfa_count(names, schema_term_minimum(&naming->term, KEYWORD_MIN_LENGTH),
                  schema_term_maximum(&naming->term, KEYWORD_MAX_LENGTH), wanted, &compiler->work);
    layout->needs_distinct_names |= count > 0;
    layout->may_run_out |= count > 0 && count < wanted;
}

/* Another property, of the family or of none, that breaks the `unbroken` unless that is NULL. */
static uint32_t spell_other(struct layout *layout, const struct object_family *family,
                            const uint8_t *unbroken, uint32_t next)
{
    struct schema_compiler *compiler = layout->compiler;
    struct object *object = layout->object;
    layout->schemas.count = 0;
    for (size_t i = 0; i < object->term->count; i++) {
        const json_object *owner = object->term->at[i];
        schema_list_add(&layout->schemas, family && family->owner == owner
                                              ? family->schema
                                              : keyword_get(owner, KEYWORD_ADDITIONAL_PROPERTIES));
    }
    for (uint32_t i = 0; unbroken && i < object->negation_count; i++) {
        if (unbroken[i] &&
            !object_breach_by_other(object, &object->negations[i], family, &layout->schemas, NULL))
            return PROGRAM_FAIL;
    }
    next = program_call(compiler->program, notation_value_rule(compiler, NULL, &layout->schemas),
                        next);
    if (next == PROGRAM_FAIL)
        return PROGRAM_FAIL;

    uint32_t keys = PROGRAM_FAIL;
    for (size_t i = 0; i < object->naming_count && schema_spend(compiler, 64); i++) {
        const struct object_naming *naming = &object->namings[i];
        struct dfa names = object_other_names(object, naming, family);
        for (uint32_t j = 0; unbroken && j < object->negation_count; j++) {
            if (unbroken[j])
                object_breach_by_other(object, &object->negations[j], family, NULL, &names);
        }
        if (!unbroken)
            check_variety(layout, naming, &names);
        keys = program_fork(compiler->program, keys,
                            notation_names_rule(compiler, &naming->term, names));
    }
    return program_call(compiler->program, keys,
                        notation_mark(compiler, NOTATION_AFTER_NAME, next));
}

static uint32_t spell_any_other(struct layout *layout, const uint8_t *unbroken, uint32_t next)
{
    const struct object *object = layout->object;
    uint32_t ways = object->invites_any ? spell_other(layout, NULL, unbroken, next) : PROGRAM_FAIL;
    for (size_t i = 0; i < object->family_count && !layout->compiler->failed; i++)
        ways = program_fork(layout->compiler->program, ways,
                            spell_other(layout, &object->families[i], unbroken, next));
    return ways;
}

/* For the stages after the last name. */
static void spell_others(struct layout *layout)
{
    struct program *program = layout->compiler->program;
    const struct object *object = layout->object;
    uint32_t keys = program_label(program);
    uint32_t close = program_label(program);
    uint32_t after = after_value(layout, keys, close);
    program_define(program, keys, spell_any_other(layout, NULL, after));
    if (layout->may_run_out)
        schema_refuse(layout->compiler, schema_term_find(object->term, KEYWORD_MIN_PROPERTIES),
                      "minProperties", "is supported only if there are plainly so many names");
    uint32_t fewest = layout->counted > 0 && !layout->may_run_out ? object->min : 0;
    program_define(program, close,
                   program_guard(program, fewest, PROGRAM_UNBOUNDED, layout->close));

    for (uint32_t i = layout->stages.count; i-- > 0 && !layout->compiler->failed;) {
        load_stage(layout, i);
        if (layout->from->name < object->names.count)
            break;
        uint32_t *node = &layout->stages.entries[i].number;
        if (layout->counted > 0 && layout->from->count >= object->max)
            continue;
        *node = keys;
        if (!memchr(layout->from->unbroken, true, object->negation_count))
            continue;
        /* A later property of the same name would undo the breach. */
        *node = spell_any_other(layout, layout->from->unbroken, after);
        layout->needs_distinct_names |= *node != PROGRAM_FAIL;
    }
}

static void spell_named(struct layout *layout)
{
    struct schema_compiler *compiler = layout->compiler;
    const struct object *object = layout->object;
    uint32_t name = object->names.count;
    uint32_t required_after = 0;
    for (size_t i = layout->move_count; i-- > 0 && schema_spend(compiler, layout->stage_bytes);) {
        struct move move = layout->moves[i];
        load_stage(layout, move.from);
        while (name > layout->from->name + 1)
            required_after += object->names.entries[--name].number == OBJECT_REQUIRED;
        uint32_t way = layout->stages.entries[move.to].number;
        if (move.rule != SKIP) {
            way = after_value(layout, way, close_at(layout, move.to));
            way = program_call(compiler->program, move.rule, way);
            way = notation_mark(compiler, NOTATION_AFTER_NAME, way);
            way = notation_name(compiler, intern_key(&object->names, name - 1), way);
            if (object->names.entries[name - 1].number != OBJECT_REQUIRED)
                way = if_room(layout, required_after, way);
        }
        uint32_t *node = &layout->stages.entries[move.from].number;
        *node = program_fork(compiler->program, *node, way);
    }
}

static uint32_t spell_object(struct object *object)
{
    struct schema_compiler *compiler = object->compiler;
    struct program *program = compiler->program;
    struct layout layout = {
        .object = object,
        .compiler = compiler,
        .close = notation_mark(compiler, NOTATION_CLOSE, PROGRAM_RETURN),
        .stage_bytes = sizeof(struct stage) + object->negation_count,
    };
    bool has_max = object->max != PROGRAM_UNBOUNDED;
    if (object->min > MAX_OF(object->required_count, 1) || (has_max && object->negation_count > 0))
        layout.counted = has_max ? MAX_OF(object->max, 1) : object->min;
    for (uint32_t i = 0; i < object->names.count; i++) {
        if (object->names.entries[i].number == OBJECT_REQUIRED)
            layout.required_end = i + 1;
    }
    layout.from = memory_alloc(1, layout.stage_bytes);
    layout.to = memory_alloc(1, layout.stage_bytes);
    find_stages(&layout);
    spell_others(&layout);
    spell_named(&layout);

    uint32_t keys = notation_mark(compiler, NOTATION_BEFORE_FIRST, layout.stages.entries[0].number);
    uint32_t rest = program_fork(program, if_room(&layout, 0, keys),
                                 object->min == 0 ? close_at(&layout, 0) : PROGRAM_FAIL);
    intern_free(&layout.stages);
    free(layout.from);
    free(layout.to);
    free(layout.moves);
    free(layout.schemas.at);
    if (!layout.needs_distinct_names)
        return notation_mark(compiler, NOTATION_OPEN, rest);
    if (compiler->writing.form == WRITING_JSON)
        return program_distinct(program, STR("{"), rest);
    /* Only in JSON can names be kept from repeating. */
    compiler->writing.form = WRITING_JSON;
    return spell_object(object);
}

uint32_t schema_object_rule(struct schema_compiler *compiler, const struct schema_list *term)
{
    struct object object = {
        .compiler = compiler,
        .term = term,
        .min = schema_term_minimum(term, KEYWORD_MIN_PROPERTIES),
        .max = schema_term_maximum(term, KEYWORD_MAX_PROPERTIES),
    };
    object_gather_names(&object);
    object_gather_breaches(&object);
    for (uint32_t i = 0; i < object.names.count; i++) {
        if (!notation_takes_name(compiler, intern_key(&object.names, i)))
            compiler->writing.form = WRITING_JSON;
    }
    bool fits = MAX_OF(object.required_count, object.min) <= object.max;
    uint32_t rule = fits ? spell_object(&object) : PROGRAM_FAIL;
    object_free_breaches(&object);
    object_free_names(&object);
    return rule;
}
