/* Many templates count on members that a tool may leave out. */
#pragma once

#include "common/base/json.h"

/*
 * A copy of a checked list of tools in which those members are present, and empty. The caller
 * releases it. NULL if none was missing, or `list` is NULL.
 */
json_object *fit_tools_complete(json_object *list);
/* The same, with a string as each default of a choice. gpt-oss's template can print no other. */
json_object *fit_tools_spell_defaults(json_object *list);
