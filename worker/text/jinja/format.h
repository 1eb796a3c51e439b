/* Python's two kinds of string formatting. */
#pragma once

#include "worker/text/jinja/function.h"

/* `string % operand`, where the operand is a tuple of values, a dict or one value. */
struct jinja_value jinja_format_percent(struct jinja_run *run, struct jinja_value string,
                                        struct jinja_value operand);
/* `string.format(arguments)`. */
struct jinja_value jinja_format_braces(struct jinja_run *run, struct jinja_value string,
                                       const struct jinja_arguments *arguments);
