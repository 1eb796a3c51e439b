/* The values of `format`, as patterns. */
#pragma once

#include "worker/text/grammar/schema/keywords.h"

/* Each is NULL for a format that is only an annotation. */
struct format_patterns {
    const char *common; /* the forms that a model may choose freely */
    const char *valid;  /* those and rarer ones, but only strings of the format */
    const char *wide;   /* all of its strings and more; NULL too if the draft does not define it */
};

struct format_patterns formats_patterns(struct str name, enum draft draft);
