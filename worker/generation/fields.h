/*
 * Reads the members of a request's JSON. One that is absent or null leaves its value as it was.
 * Each returns false after filling in a 400 that names the member.
 */
#pragma once

#include "common/base/json.h"
#include "common/http/reply.h"

struct served_model;

struct fields {
    json_object *object;
    const char *prefix; /* the path to it, such as "stream_options."; "" at the top */
    struct http_problem *problem;
};

/*
 * json-c takes hundreds of bytes for an object that the text spells in two, so a request is
 * limited by what it would cost as well as by its length: 1 for a value, 16 for a container.
 */
#define FIELDS_MAX_JSON_COST (1 << 21)
size_t fields_json_cost(struct str text);

/* Parses a body that must be an object. The caller releases `object`, whatever the result. */
bool fields_parse(struct fields *fields, struct str body, struct http_problem *problem);

/* A 400 whose message is the member's name followed by this text. Evaluates to false. */
#define fields_refuse(...) error_failed(fields_format_refusal(__VA_ARGS__))
struct error *fields_format_refusal(const struct fields *fields, const char *name,
                                    const char *format, ...) PRINTF_LIKE(3, 4);

bool fields_bool(const struct fields *fields, const char *name, bool *value);
bool fields_integer(const struct fields *fields, const char *name, int64_t minimum, int64_t maximum,
                    int64_t *value);
bool fields_float(const struct fields *fields, const char *name, double minimum, double maximum,
                  float *value);
bool fields_string(const struct fields *fields, const char *name, struct str *value);
/* For an object or an array, which stays the request's. */
bool fields_typed(const struct fields *fields, const char *name, json_type type,
                  json_object **value);
/* Reads an array's elements, all of which must be below `vocab_size`, into `ids`. */
bool fields_token_ids(const struct fields *fields, const char *name, const json_object *array,
                      uint32_t vocab_size, int32_t *ids);
/* A 404 unless the member `model` is absent or is one of the model's names. */
bool fields_check_served_model(const struct fields *fields, const struct served_model *model);

/* If a problem is about the member `from` or a part of it, it now names the member `to`. */
void fields_rename_problem(struct http_problem *problem, const char *from, const char *to);

/* Sets a member of any object to a copy of `text`, which may be the old member's own. */
void fields_set_string(json_object *object, const char *key, struct str text);
