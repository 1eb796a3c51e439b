/*
 * Typed, range-checked members of a JSON object. The first failure is kept and later reads give
 * harmless values, so that a caller reads a run of fields and checks once. Null counts as absent.
 */
#pragma once

#include <math.h>

#include "common/base/json.h"

/* As a fallback: the field must be there. */
#define MODEL_FIELD_REQUIRED NAN

/* The value of a number or a flag (0 or 1) that is absent. It beats a reader's own fallback. */
struct model_default {
    const char *key;
    double value;
};

struct model_fields {
    const json_object *object;
    const struct model_default *defaults; /* NULL, or a list that ends with a zeroed entry */
    struct error *error;
    bool failed;
    const char *failed_key; /* borrowed; NULL if no one member is at fault */
};

/* Records a failure unless there already is one. */
void model_fields_fail(struct model_fields *fields, const char *key, const char *format, ...)
    PRINTF_LIKE(3, 4);
/* Puts the file's path, and the line of the member at fault, before the error. Returns false. */
bool model_fields_locate(const struct model_fields *fields, const char *folder, const char *name);
/* The fields of a member, which must be an object if it is there. It has no defaults. */
struct model_fields model_fields_enter(struct model_fields *fields, const char *key);
/* Makes a failure inside that member one of `fields`. */
void model_fields_leave(struct model_fields *fields, const char *key,
                        const struct model_fields *inner);

bool model_field_has_default(const struct model_fields *fields, const char *key);
/* True for a member that is written as null, which transformers tells from an absent one. */
bool model_field_is_null(const struct model_fields *fields, const char *key);

/* Numbers may be quoted. After a failure these two return `low`. */
double model_field_number(struct model_fields *fields, const char *key, double fallback, double low,
                          double high);
uint32_t model_field_count(struct model_fields *fields, const char *key, double fallback,
                           uint32_t low, uint32_t high);
/* From 1 to `high`. It must be there, or have a default. */
uint32_t model_field_size(struct model_fields *fields, const char *key, uint32_t high);
bool model_field_flag(struct model_fields *fields, const char *key, bool fallback);
/* Borrowed from the object. */
const char *model_field_text(struct model_fields *fields, const char *key, const char *fallback);
/* Refuses a text that is neither `only` nor its `synonym`, which may be NULL. */
void model_field_expect(struct model_fields *fields, const char *key, const char *only,
                        const char *synonym);
/* Refuses a flag that is not `only`. */
void model_field_expect_flag(struct model_fields *fields, const char *key, bool only);

/* A finite number, bare or quoted. */
bool model_value_number(const json_object *value, double *number);
/* The value as JSON, for a message; borrowed from it. */
const char *model_value_text(const json_object *value);
