/* The ways in which a config says that modules are quantised, and which module has which. */
#pragma once

#include "common/base/json.h"
#include "kernels/weight_format.h"

#define SCHEME_MAX_SIZE (1 << 20) /* of a group or a block */
#define SCHEMES_MAX 64
#define SCHEMES_MAX_PATTERNS 4096

/* All zeros is a module that is left plain. */
struct scheme {
    struct weight_format format; /* with the usual type of scale; the tensors have the truth */
    uint32_t group_size;         /* the columns that share a scale, or 0 for all */
    uint32_t block_rows;         /* the rows that share one, or 0 for all */
    bool is_ordered;             /* a g_idx must say which group each column is in */
};

enum scheme_match {
    SCHEME_BY_NAME,
    SCHEME_BY_REGEX, /* as Python's re.match() */
    SCHEME_BY_GLOB,  /* whole components of the name, anywhere in it; * matches anything */
};

struct scheme_choice {
    const struct scheme *scheme; /* NULL if no rule matches */
    /* A glob matched, and not as the module's full name. Tools differ in what that means. */
    bool is_loose;
};

struct scheme_rule;

/* Start from zeros. Release with schemes_free(). */
struct schemes {
    struct scheme distinct[SCHEMES_MAX];
    size_t count;
    const struct scheme *usual; /* of the modules that nothing names, or NULL */
    json_object *by_name;       /* from a full name to the index of its rule */
    struct scheme_rule *rules;
    size_t rule_count;
    size_t rule_capacity;
    uint32_t patterns[SCHEMES_MAX_PATTERNS]; /* the indices of the other rules */
    size_t pattern_count;
};

void schemes_free(struct schemes *schemes);

/* The table's own copy, or NULL if it is full. */
const struct scheme *schemes_add(struct schemes *schemes, struct scheme scheme,
                                 struct error *error);
/* Of two rules that match a module, the earlier counts. */
bool schemes_add_rule(struct schemes *schemes, enum scheme_match match, const char *text,
                      struct scheme scheme, struct error *error);
/* Chooses the first rule that matches. */
bool schemes_find(const struct schemes *schemes, const char *module, struct scheme_choice *choice,
                  struct error *error);
/* Whether any module may have these codes. */
bool schemes_have(const struct schemes *schemes, enum weight_code code);
