#include "worker/text/grammar/compose.h"

#include <stdlib.h>

#include "common/base/memory.h"
#include "worker/text/grammar/automata/number.h"
#include "worker/text/grammar/lenient.h"
#include "worker/text/grammar/limits.h"
#include "worker/text/grammar/schema/compiler.h"

#define MAX_MARKER_BYTES 256

struct description {
    struct buffer *out;
    struct intern schemas; /* those met so far, by address */
    size_t source_bytes;
    struct error *error;
};

static bool describe(struct description *description, const struct grammar_part *part)
{
    uintptr_t address = (uintptr_t)part->schema;
    uint32_t known = description->schemas.count;
    uint32_t number = intern_add(&description->schemas, INTERN_KEY(address));
    struct str schema = STR("");
    if (number == known && part->schema)
        schema.data = json_object_to_json_string_length(
            part->schema, JSON_C_TO_STRING_PLAIN | JSON_C_TO_STRING_NOSLASHESCAPE, &schema.length);
    description->source_bytes += schema.length + part->text.length;
    if (!schema.data || description->source_bytes > GRAMMAR_MAX_SOURCE_BYTES)
        return error_set(description->error,
                         "%s: it is too large: a request's schemas may have %zu bytes in all",
                         part->name ? part->name : "the schema", GRAMMAR_MAX_SOURCE_BYTES);

    const size_t head[] = {part->kind,        part->text.length, part->part_count,
                           part->object_only, part->lenient,     number,
                           schema.length};
    buffer_append(description->out, INTERN_KEY(head));
    buffer_append(description->out, part->text);
    buffer_append(description->out, schema);
    for (size_t i = 0; i < part->part_count; i++) {
        if (!describe(description, &part->parts[i]))
            return false;
    }
    return true;
}

bool compose_describe(const struct grammar_part *root, struct buffer *out, struct error *error)
{
    struct description description = {.out = out, .error = error};
    buffer_append(out, INTERN_KEY(root->tenant));
    bool ok = describe(&description, root);
    intern_free(&description.schemas);
    return ok;
}

struct composer {
    struct program *program;
    const struct vocabulary *vocabulary;
    struct schema_compiler schemas;
    const struct lenient *lenient;
    struct grammar_part json; /* the one in hand, less a schema that was given up */
};

static uint32_t json_rule(struct composer *composer, const struct grammar_part *part)
{
    composer->json = *part;
    if (lenient_is_given_up(composer->lenient, part))
        composer->json.schema = NULL;
    return schema_compile(&composer->schemas, &composer->json);
}

static uint32_t special_token(const struct composer *composer, struct str text, uint32_t next)
{
    int32_t token = tokenizer_find(composer->vocabulary->tokenizer, text);
    if (vocabulary_role(composer->vocabulary, token) != VOCABULARY_SPECIAL)
        return PROGRAM_FAIL;
    uint32_t symbol = PROGRAM_FIRST_TOKEN + (uint32_t)token;
    return program_symbols(composer->program, symbol, symbol, next);
}

/* How much of the marker has been spelled, if `byte` follows its first `matched` bytes. */
static size_t match_after(struct str marker, size_t matched, uint32_t byte)
{
    struct str before = str_take(marker, matched);
    size_t length = matched + 1;
    while (length > 0 && !((uint8_t)marker.data[length - 1] == byte &&
                           str_ends_with(before, str_take(marker, length - 1))))
        length--;
    return length;
}

/* Any bytes. The marker leads to `marked`, and before it the text may also go on to `unmarked`. */
static uint32_t free_text(struct composer *composer, struct str marker, uint32_t marked,
                          uint32_t unmarked)
{
    struct program *program = composer->program;
    if (marker.length == 0 || marker.length > MAX_MARKER_BYTES) {
        schema_fail(&composer->schemas, "a marker must have 1 to %d bytes", MAX_MARKER_BYTES);
        return PROGRAM_FAIL;
    }
    uint32_t labels[MAX_MARKER_BYTES + 1];
    for (size_t i = 0; i < marker.length; i++)
        labels[i] = program_label(program);
    labels[marker.length] = marked;
    uint32_t exits = program_fork(program, special_token(composer, marker, marked), unmarked);
    for (size_t i = 0; i < marker.length; i++) {
        uint32_t ways = exits;
        for (uint32_t low = 0, high = 0; low <= UINT8_MAX; low = ++high) {
            size_t matched = match_after(marker, i, low);
            while (high < UINT8_MAX && match_after(marker, i, high + 1) == matched)
                high++;
            ways =
                program_fork(program, ways, program_symbols(program, low, high, labels[matched]));
        }
        program_define(program, labels[i], ways);
    }
    return labels[0];
}

static uint32_t space(struct program *program, uint32_t next)
{
    uint32_t start = next;
    for (int i = 0; i < GRAMMAR_MAX_SPACE; i++) {
        uint32_t line_feed = program_text(program, STR("\n"), start);
        start = program_fork(program, program_text(program, STR(" "), start), line_feed);
        start = program_fork(program, start, next);
    }
    return start;
}

static uint32_t compose(struct composer *composer, const struct grammar_part *part, uint32_t next);

static uint32_t sequence(struct composer *composer, const struct grammar_part *part, uint32_t next)
{
    for (size_t i = part->part_count; i-- > 0;)
        next = compose(composer, &part->parts[i], next);
    return next;
}

static uint32_t compose(struct composer *composer, const struct grammar_part *part, uint32_t next)
{
    struct program *program = composer->program;
    uint32_t start = PROGRAM_FAIL;
    uint32_t again;
    switch (part->kind) {
    case GRAMMAR_TEXT:
        return program_text(program, part->text, next);
    case GRAMMAR_MARKER:
        start = program_text(program, part->text, next);
        return program_fork(program, start, special_token(composer, part->text, next));
    case GRAMMAR_UNTIL:
        return free_text(composer, part->text, next, PROGRAM_FAIL);
    case GRAMMAR_TRIGGER:
        again = program_label(program);
        start = free_text(composer, part->text, sequence(composer, part, again), next);
        program_define(program, again, start);
        return start;
    case GRAMMAR_SPACE:
        return space(program, next);
    case GRAMMAR_JSON:
        return program_call(program, json_rule(composer, part), next);
    case GRAMMAR_SEQUENCE:
        return sequence(composer, part, next);
    case GRAMMAR_CHOICE:
        for (size_t i = 0; i < part->part_count; i++)
            start = program_fork(program, start, compose(composer, &part->parts[i], next));
        return start;
    case GRAMMAR_OPTIONAL:
        return program_fork(program, sequence(composer, part, next), next);
    case GRAMMAR_REPEAT:
        again = program_label(program);
        start = sequence(composer, part, program_fork(program, again, next));
        program_define(program, again, start);
        return start;
    }
    return PROGRAM_FAIL;
}

/* What may be to blame for a schema with negations that nothing satisfies. */
static const char *negation_hint(enum draft draft)
{
    if (draft <= DRAFT_4)
        return ". Its `$schema` names draft 4, where `const`, and keywords beside a `$ref`, "
               "tell no alternatives apart";
    if (draft <= DRAFT_7)
        return ". Its `$schema` names a draft where keywords beside a `$ref` tell no alternatives "
               "apart";
    return "";
}

/* Names the first schema that nothing satisfies, which is known only after pruning. */
static void refuse_impossible(struct composer *composer, const struct grammar_part *part)
{
    if (part->kind == GRAMMAR_JSON) {
        uint32_t rule = json_rule(composer, part);
        const char *noun = part->object_only ? "object" : "value";
        bool is_impossible = composer->program->nodes[rule].operation == PROGRAM_FAIL;
        if (is_impossible && composer->schemas.has_long_range)
            schema_fail(&composer->schemas,
                        "no %s satisfies it, since a number may have up to %d digits before its "
                        "point, unless `enum` or `const` lists it",
                        noun, NUMBER_MAX_DIGITS);
        else if (is_impossible && composer->schemas.negations.count == 0)
            schema_fail(&composer->schemas, "no %s satisfies it", noun);
        else if (is_impossible)
            schema_fail(&composer->schemas,
                        "no %s satisfies it, as far as its `oneOf`, `not` and conditions can be "
                        "enforced%s",
                        noun, negation_hint(keyword_draft(part->schema)));
    }
    for (size_t i = 0; i < part->part_count; i++)
        refuse_impossible(composer, &part->parts[i]);
}

static bool attempt(struct program *program, const struct vocabulary *vocabulary,
                    const struct grammar_part *root, const struct lenient *lenient,
                    struct error *error)
{
    struct composer composer = {.program = program, .vocabulary = vocabulary, .lenient = lenient};
    program_init(program);
    schema_compiler_init(&composer.schemas, program, error);
    program->start = compose(&composer, root, PROGRAM_ACCEPT);
    /* Such a model starts its answer with a space, which decoding drops. */
    if (tokenizer_strips_leading_space(vocabulary->tokenizer))
        program->start =
            program_fork(program, program->start, program_text(program, STR(" "), program->start));
    if (schema_spend(&composer.schemas, 0)) {
        bool is_possible = program_prune(program);
        refuse_impossible(&composer, root);
        if (!is_possible)
            schema_fail(&composer.schemas, "no text satisfies it");
    }
    schema_compiler_free(&composer.schemas);
    if (composer.schemas.failed)
        program_free(program);
    return !composer.schemas.failed;
}

/* Each attempt, and the trials together, may take GRAMMAR_MAX_COMPILE_WORK. */
bool compose_program(struct program *program, const struct vocabulary *vocabulary,
                     const struct grammar_part *root, struct error *error)
{
    struct lenient lenient = {0};
    bool ok =
        attempt(program, vocabulary, root, &lenient, error) ||
        (lenient_give_up_failing(&lenient, root) &&
         attempt(program, vocabulary, root, &lenient, error)) ||
        (lenient_give_up_rest(&lenient) && attempt(program, vocabulary, root, &lenient, error));
    lenient_free(&lenient);
    return ok;
}
