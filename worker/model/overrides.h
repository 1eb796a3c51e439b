/* What flags change in a model's config.json, and in the defaults of its generation_config.json. */
#pragma once

#include "common/base/json.h"
#include "worker/model/spec.h"

/* Each text is a JSON object that has passed its check, or NULL. A zeroed one changes nothing. */
struct model_overrides {
    const char *config;
    const char *rope_scaling; /* the same as that member of `config` */
    const char *sampling;
    bool has_neutral_sampling; /* the file's defaults do not count */
};

/* These refuse any member that Lockstep would not act on. */
bool model_overrides_check_config(const char *text, struct error *error);
bool model_overrides_check_sampling(const char *text, struct error *error);
/* Refuses flags of which one would undo another. */
bool model_overrides_check_together(const struct model_overrides *overrides, struct error *error);

/* The folder's config.json, as the flags leave it. The caller releases it. */
json_object *model_overrides_read_config(const struct model_overrides *overrides,
                                         const char *folder, struct error *error);
/*
 * The list of a token for "no" and one for "yes", whose logits are to make a score; or NULL. The
 * caller releases it.
 */
json_object *model_overrides_score_tokens(const struct model_overrides *overrides);
void model_overrides_apply_sampling(const struct model_overrides *overrides,
                                    struct model_sampling *sampling);
