/*
 * Reads rotary embeddings from config.json. The attention's head size must already be set.
 * partial_rotary_factor and mrope_section are refused unless the file's defaults list them.
 */
#pragma once

#include "worker/model/fields.h"
#include "worker/model/spec.h"

/* What a family means by a config that has no section on rope. NULL is the default type. */
struct model_rope_preset {
    const char *type;
    const struct model_default *settings;
};

/* Sets the rope of MODEL_FULL_ATTENTION, and lengthens max_positions as the scaling allows. */
void model_rope_configure(struct model_fields *file, struct model_spec *spec,
                          const struct model_rope_preset *preset);
/* For families with a rope for each kind of attention. Their max_positions is already scaled. */
void model_rope_configure_kind(struct model_fields *file, struct model_spec *spec,
                               enum model_mixer kind, const struct model_rope_preset *preset);
