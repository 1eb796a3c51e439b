/* What object.c, which spells an object's properties, shares with names.c and breaches.c. */
#pragma once

#include "worker/text/grammar/schema/compiler.h"

/* What is known of a named property: the number of its entry in `names`. */
enum object_name {
    OBJECT_HIDDEN, /* only a negation speaks of it, and it is not written */
    OBJECT_BARRED, /* the same, and a negation counts on that */
    OBJECT_OPTIONAL,
    OBJECT_REQUIRED,
};

/* One member of a patternProperties. */
struct object_family {
    const json_object *owner;
    const char *pattern;
    json_object *schema;
    const struct dfa *surely; /* the names that match, by the narrow and the wide reading */
    const struct dfa *maybe;
};

/* One term of the propertyNames. */
struct object_naming {
    struct schema_list term;
    struct dfa texts;
};

/* A way to break a negation at a named property. */
struct object_breach {
    uint32_t name;
    uint32_t negation;
    bool is_by_absence;
    json_object *schema; /* what the value must satisfy; NULL if any will do */
};

struct object_negation {
    struct schema_list parts;
    /* One past the last name at which it can be broken: in any way, and by that name's absence. */
    uint32_t end;
    uint32_t absence_end;
};

struct object {
    struct schema_compiler *compiler;
    const struct schema_list *term;
    uint32_t min;
    uint32_t max;

    struct intern names; /* in the order that they are written */
    uint32_t required_count;
    bool invites_any;  /* names that are neither named nor of a family */
    bool takes_others; /* those, or the names of a family, and not only with a value of `false` */
    struct object_family *families;
    size_t family_count;
    struct schema_list naming_terms;
    struct object_naming *namings;
    size_t naming_count;

    struct object_negation *negations;
    uint32_t negation_count;
    struct object_breach *breaches; /* in order of name */
    size_t breach_count;
    size_t breach_capacity;
};

/* names.c */

/* Set the first four members, and zero the rest. */
void object_gather_names(struct object *object);
void object_free_names(struct object *object);
/* Empties `schemas`, and fills it for the value of a name. False if the name is not allowed. */
bool object_value_schemas(struct object *object, struct str name, struct schema_list *schemas);
/* The other names that a naming admits: of one family and no other, or of none if that is NULL. */
struct dfa object_other_names(struct object *object, const struct object_naming *naming,
                              const struct object_family *family);

/* breaches.c */

/* Keeps the negations that the object might not break anyway. May add names. */
void object_gather_breaches(struct object *object);
void object_free_breaches(struct object *object);
/*
 * Narrows the `schemas` of another property's value, or its `names`, so that it breaks the
 * negation. Either may be NULL. False if no such property can break it.
 */
bool object_breach_by_other(struct object *object, const struct object_negation *negation,
                            const struct object_family *family, struct schema_list *schemas,
                            struct dfa *names);
