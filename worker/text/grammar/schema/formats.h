/* The values of `format`, as patterns. */
#pragma once

#include "worker/text/grammar/automata/regex.h"
#include "worker/text/grammar/schema/keywords.h"

/*
 * The narrow pattern matches only strings of the format, and the wide one all of them. NULL if the
 * format is only an annotation; the wide one also where the draft does not define it.
 */
const char *formats_pattern(struct str name, enum regex_reading reading, enum draft draft);
