/* What each format's file provides. To add one, add its line to the table in load.c. */
#pragma once

#include "worker/model/fields.h"
#include "worker/model/formats/module.h"

/* What a quantisation's config says. */
struct method_config {
    struct schemes schemes;
    bool zeros_are_less_one; /* GPTQ's first version */
    bool zeros_borrow;       /* its writer took the ones off whole words */
};

struct method {
    const char *name;
    const char *other_names; /* of quant_method, or of vLLM's --quantization, between spaces */
    const char *own_file;    /* which may hold the config, or NULL */
    /* Refuses, through `fields`, whatever the config shows to be unsupported. */
    void (*read)(struct model_fields *fields, struct method_config *config);
    /* Takes the tensors of a module whose `stored` already has the scheme's format and sizes. */
    void (*take)(struct module *module, const struct scheme *scheme,
                 const struct method_config *config);
};

extern const struct method method_awq;
extern const struct method method_compressed_tensors;
extern const struct method method_fp8;
extern const struct method method_gptq;
extern const struct method method_modelopt;
extern const struct method method_mxfp4;

/* These fail through `fields`. */

void method_set_usual(struct model_fields *fields, struct method_config *config,
                      struct scheme scheme);
void method_add_rule(struct model_fields *fields, struct method_config *config,
                     enum scheme_match match, const char *text, struct scheme scheme);
/* A list of strings, borrowed, or NULL if the member is absent or anything else. */
const json_object *method_field_names(struct model_fields *fields, const char *key);
const char *method_name_at(const json_object *names, size_t index);
/* Leaves the modules in such a list plain. */
void method_leave_plain(struct model_fields *fields, struct method_config *config, const char *key);
/* Returns 0 for -1, which means a whole row. */
uint32_t method_field_group_size(struct model_fields *fields, const char *key, double fallback);
/* Reads [rows, columns] into the scheme. False if the member is absent. */
bool method_field_block(struct model_fields *fields, const char *key, struct scheme *scheme);
/* Fails if the member is there, and is not false or empty. */
void method_refuse_field(struct model_fields *fields, const char *key, const char *what);
/* Whether `word` is among those between the spaces of `words`, whatever its case. */
bool method_word_is_in(const char *word, const char *words);
