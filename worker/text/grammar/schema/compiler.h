/*
 * JSON Schema to rules of a program.
 *
 * A value must satisfy a list of schemas. With references followed and unions multiplied out, that
 * list becomes a choice of terms: lists of schemas whose own keywords all hold. Each distinct term
 * becomes one rule, which is how recursion ends. Where a schema leaves room, rules take a subset of
 * what it admits; they never take more.
 *
 * A term may also hold negations: schemas that the value must break. Conditions and overlapping
 * alternatives come down to those, and the rule for each type sees to them in its own way. A
 * keyword is read narrowly where the value must keep to it, and widely where the value must break
 * it.
 */
#pragma once

#include "worker/text/grammar.h"
#include "worker/text/grammar/automata/regex.h"
#include "worker/text/grammar/schema/keywords.h"
#include "worker/text/grammar/schema/spelling.h"

/* Of borrowed schemas. A zeroed struct is empty. */
struct schema_list {
    json_object **at;
    size_t count;
    size_t capacity;
};

/* Where a schema's references lead. A zeroed struct is empty. */
struct schema_references {
    struct intern uris;    /* to the schema that each names, or NULL */
    struct intern claims;  /* the number of a URI, to the strength of the claim to it */
    struct intern bases;   /* the address of a schema with a $ref, to the number of its base URI */
    struct intern targets; /* the same address, to where the $ref leads */
};

enum writing_form {
    WRITING_JSON,
    WRITING_GEMMA,
    WRITING_PARAMETERS, /* the outermost object in NOTATION_XML */
    WRITING_PARAMETER,  /* the value of one of its properties */
};

/* How a value is written. A term has a rule for each of these that it comes in. */
struct schema_writing {
    enum writing_form form;
    unsigned json_types; /* of a WRITING_PARAMETER: see struct parameter_types */
};

/* Shared by all the schemas of one grammar. */
struct schema_compiler {
    struct program *program;
    struct spelling spelling;
    int64_t work; /* what is left */
    struct error *error;
    bool failed;
    struct intern patterns;     /* to their automata */
    struct intern scalar_rules; /* by the keywords that they enforce */
    struct intern root_rules;
    struct intern own_schemas; /* those that the compiler wrote itself, by their text */
    struct intern negations;   /* by the address of what they negate */
    bool has_long_range;       /* of numbers that all have too many digits to be written */
    json_object *only_null;
    json_object *only_object;

    /* The schema in hand, since references are relative to it. */
    const struct grammar_part *part;
    enum draft root_draft;
    struct intern other_drafts; /* the address of each object that is in another draft, to that */
    struct schema_references references;
    struct parameter_types parameters; /* in NOTATION_XML */
    struct schema_writing writing;     /* of the value in hand */
    struct intern value_rules;
    struct intern term_rules;
};

/* compiler.c */

void schema_compiler_init(struct schema_compiler *compiler, struct program *program,
                          struct error *error);
void schema_compiler_free(struct schema_compiler *compiler);
/* The rule for a GRAMMAR_JSON. After a failure, rules mean nothing. */
uint32_t schema_compile(struct schema_compiler *compiler, const struct grammar_part *part);
/* Takes a part's schema in hand. Returns all that its value must satisfy; the caller frees `at`. */
struct schema_list schema_enter(struct schema_compiler *compiler, const struct grammar_part *part);
void schema_leave(struct schema_compiler *compiler);

/* The rule for a value that satisfies all of these. Empties the list, for its next use. */
uint32_t schema_value_rule(struct schema_compiler *compiler, struct schema_list *schemas);
/* Takes over a new schema, and returns the compiler's one copy of it. */
json_object *schema_own(struct schema_compiler *compiler, json_object *schema);
/* An own schema of the objects that have `name`, but not `lacking` unless that is NULL. */
json_object *schema_having(struct schema_compiler *compiler, const char *name, const char *lacking);
/* An own schema that stands for all that `schema` does not admit. It has no keywords. */
json_object *schema_negation(struct schema_compiler *compiler, json_object *schema);
/* What it negates; NULL if it is not a negation. */
json_object *schema_negated(const json_object *schema);

/* lists.c */

/* Leaves out NULL. */
void schema_list_add(struct schema_list *list, json_object *schema);
/* Adds all of `more`, with the NULLs that end terms. */
void schema_list_extend(struct schema_list *list, const struct schema_list *more);
bool schema_list_holds(const struct schema_list *list, const json_object *schema);
/* Adds a term to a list of terms, with `also` unless that is NULL or in it already. */
void schema_add_term(struct schema_list *terms, const struct schema_list *term, json_object *also);
/* Takes the next term, borrowed, off a list of terms. False if there is none. */
bool schema_next_term(struct schema_list *rest, struct schema_list *term);
size_t schema_count_terms(const struct schema_list *terms);
/* The types that all of a term admits; and those of them that its author can have meant. */
unsigned schema_term_types(const struct schema_list *term);
unsigned schema_term_intended_types(const struct schema_list *term);
/* The greatest of a term's values for a keyword such as minItems, or 0. */
uint32_t schema_term_minimum(const struct schema_list *term, enum keyword keyword);
/* The least for one such as maxItems, or PROGRAM_UNBOUNDED. */
uint32_t schema_term_maximum(const struct schema_list *term, enum keyword keyword);
/* The first of its schemas that has the keyword; that has `enum` or `const`; or NULL. */
json_object *schema_term_find(const struct schema_list *term, enum keyword keyword);
json_object *schema_term_lister(const struct schema_list *term);
bool schema_term_has_negation(const struct schema_list *term);

/* problems.c */

/* Takes from the work that is left. False, from now on, once that or anything else has failed. */
bool schema_spend(struct schema_compiler *compiler, size_t work);
/* Fails, naming the keyword and its place. A lenient schema goes on, as if it were not there. */
void schema_refuse(struct schema_compiler *compiler, const json_object *schema, const char *keyword,
                   const char *format, ...) PRINTF_LIKE(4, 5);
/* Fails, whether the schema is lenient or not. */
void schema_fail(struct schema_compiler *compiler, const char *format, ...) PRINTF_LIKE(2, 3);

/* Refuses what it cannot enforce, and returns whether there is a keyword for the value itself. */
bool schema_check_keywords(struct schema_compiler *compiler, const json_object *schema);
/* Fails if references and unions have led so deep within one value, or the work has run out. */
bool schema_check_depth(struct schema_compiler *compiler, uint32_t depth);

/* drafts.c */

/* Comes before the rest, for each root. */
void schema_find_drafts(struct schema_compiler *compiler, const json_object *root);
/* By the nearest `$schema` in or around it. */
enum draft schema_draft(const struct schema_compiler *compiler, const json_object *schema);
/* keyword_binds() and keyword_list_binds(), in that draft. */
bool schema_binds(const struct schema_compiler *compiler, const json_object *schema,
                  enum keyword keyword);
bool schema_list_binds(const struct schema_compiler *compiler, const json_object *schema);
/* The keyword's value, if it binds. */
json_object *schema_binding(const struct schema_compiler *compiler, const json_object *schema,
                            enum keyword keyword);

/* references.c */

/* What the schema's $ref points to; NULL if it has none, or a bad one. */
json_object *schema_follow(struct schema_compiler *compiler, const json_object *schema);
void schema_references_free(struct schema_references *references);

/* parts.c */

enum schema_reading {
    SCHEMA_NARROW, /* all that might apply: to keep to it is to be valid */
    SCHEMA_WIDE,   /* only what surely applies: to break it is to be invalid */
};

/* Adds the schema, and all that it takes in through $ref and allOf. */
void schema_add_parts(struct schema_compiler *compiler, json_object *schema,
                      enum schema_reading reading, struct schema_list *parts);
/*
 * Empties `parts`, and fills it for a member of a term: a value must break one of their own
 * keywords. False if that asks nothing of these types, or the member is not a negation.
 */
bool schema_negated_parts(struct schema_compiler *compiler, const json_object *member,
                          unsigned types, struct schema_list *parts);
/* These two add what `owner` asks of the value of one property, or of one item. */
void schema_add_for_property(struct schema_compiler *compiler, const json_object *owner,
                             struct str name, enum schema_reading reading,
                             struct schema_list *schemas);
void schema_add_for_item(struct schema_compiler *compiler, const json_object *owner, size_t index,
                         enum schema_reading reading, struct schema_list *schemas);
/* How many items have a schema of their own. */
size_t schema_prefix_length(const json_object *schema);

/* terms.c */

/* The terms of which a value must satisfy one, each ended by NULL. The caller frees `at`. */
struct schema_list schema_terms(struct schema_compiler *compiler,
                                const struct schema_list *schemas);
/* Replaces the terms by those of the values that also satisfy `schema`, which may be NULL. */
void schema_constrain(struct schema_compiler *compiler, struct schema_list *terms,
                      json_object *schema, uint32_t depth);
/* The same, but it adds those to `result`, and leaves `terms` as they are. */
void schema_add_constrained(struct schema_compiler *compiler, const struct schema_list *terms,
                            json_object *schema, uint32_t depth, struct schema_list *result);

/* conditions.c. These replace the terms, as schema_constrain() does. */

/* For the values that do not satisfy `schema`. */
void schema_exclude(struct schema_compiler *compiler, struct schema_list *terms,
                    json_object *schema, uint32_t depth);
/* For those that satisfy exactly one of the alternatives of its oneOf. */
void schema_choose_one(struct schema_compiler *compiler, struct schema_list *terms,
                       json_object *schema, uint32_t depth);
/* For those that keep to its `not`, its `if` and its dependencies. */
void schema_apply_conditions(struct schema_compiler *compiler, struct schema_list *terms,
                             json_object *schema, uint32_t depth);

/* overlap.c */

/* Whether it can be shown that no answer to one alternative of the oneOf satisfies another. */
bool schema_is_exclusive(struct schema_compiler *compiler, const json_object *schema);
/* The same for an answer to all of `schemas`, or to a term, and for `other`. */
bool schema_rules_out(struct schema_compiler *compiler, const struct schema_list *schemas,
                      const json_object *other);
bool schema_term_rules_out(struct schema_compiler *compiler, const struct schema_list *term,
                           const json_object *other);

/* contradiction.c. These only spare work, so they may miss a contradiction. */

bool schema_term_is_void(struct schema_compiler *compiler, const struct schema_list *term);
/* Whether every value that satisfies all of `schemas` also satisfies `other`. */
bool schema_implies(struct schema_compiler *compiler, const struct schema_list *schemas,
                    json_object *other);

/* verdict.c */

enum schema_verdict {
    SCHEMA_INVALID,
    SCHEMA_UNSURE, /* validators may differ */
    SCHEMA_VALID,
};

enum schema_verdict schema_judge(struct schema_compiler *compiler, const json_object *schema,
                                 json_object *value);
/* Whether the value is surely valid. `lister` is NULL, or the member whose list it comes from. */
bool schema_term_admits(struct schema_compiler *compiler, const struct schema_list *term,
                        const json_object *lister, json_object *value);

/* strings.c */

/* The automaton of a pattern, which the compiler owns; NULL if it was refused. */
const struct dfa *schema_pattern(struct schema_compiler *compiler, const json_object *schema,
                                 enum keyword keyword, struct str pattern,
                                 enum regex_reading reading);
/* The strings that a term admits, but for its own limits on their length. */
struct dfa schema_texts(struct schema_compiler *compiler, const struct schema_list *term);
/* Those of `texts`, which it frees, that have a length that the term admits. */
uint32_t schema_texts_rule(struct schema_compiler *compiler, const struct schema_list *term,
                           struct dfa texts, enum spelling_quotes quotes);
uint32_t schema_string_rule(struct schema_compiler *compiler, const struct schema_list *term);
/* Where the rule for a type is kept, which all terms with the same `first` to `last` share. */
uint32_t *schema_shared_rule(struct schema_compiler *compiler, const struct schema_list *term,
                             unsigned types, enum keyword first, enum keyword last);

/* numbers.c */

/* The spellings of the numbers that a term admits. */
struct dfa schema_numbers(struct schema_compiler *compiler, const struct schema_list *term);
uint32_t schema_number_rule(struct schema_compiler *compiler, const struct schema_list *term);

/* variety.c */

enum schema_variety {
    SCHEMA_TOO_FEW,
    SCHEMA_MAYBE_TOO_FEW,
    SCHEMA_ENOUGH, /* if any value can be written at all */
};

/* Whether `wanted` distinct values can be written for these. */
enum schema_variety schema_variety(struct schema_compiler *compiler,
                                   const struct schema_list *schemas, uint32_t wanted);

/* notations.c. These spell as the value in hand is written. */

/* As schema_texts_rule(), less the strings that cannot be written. */
uint32_t notation_string_rule(struct schema_compiler *compiler, const struct schema_list *term,
                              struct dfa texts);
/* The texts that hold what ends a string, in a notation with no escapes. NULL after a failure. */
const struct dfa *notation_unwritable(struct schema_compiler *compiler, enum notation notation);
/* Those of the types whose values would be read back as what they are. */
unsigned notation_types(const struct schema_compiler *compiler, unsigned types);

/* For the rest, the value in hand is an object. */

enum notation_mark {
    NOTATION_OPEN,
    NOTATION_BEFORE_FIRST,
    NOTATION_AFTER_NAME,
    NOTATION_AFTER_VALUE,
    NOTATION_BETWEEN,
    NOTATION_CLOSE,
};

uint32_t notation_mark(struct schema_compiler *compiler, enum notation_mark mark, uint32_t next);
bool notation_takes_name(struct schema_compiler *compiler, struct str name);
uint32_t notation_name(struct schema_compiler *compiler, struct str name, uint32_t next);
/* As notation_string_rule(), for the names that the schema does not list. */
uint32_t notation_names_rule(struct schema_compiler *compiler, const struct schema_list *term,
                             struct dfa names);
/* As schema_value_rule(), for a property. `name` is NULL for one that the schema does not list. */
uint32_t notation_value_rule(struct schema_compiler *compiler, const struct str *name,
                             struct schema_list *schemas);

/* array.c and object.c */

uint32_t schema_array_rule(struct schema_compiler *compiler, const struct schema_list *term);
uint32_t schema_object_rule(struct schema_compiler *compiler, const struct schema_list *term);
