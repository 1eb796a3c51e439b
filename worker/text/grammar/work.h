/* Compiling counts its steps down from a limit, so that every worker accepts the same grammars. */
#pragma once

#include <stdint.h>

#include "common/base/effort.h"

/* For each loop that may be long. Compiling that has to stop unwinds as if it had run out. */
static inline bool work_remains(int64_t *work)
{
    if (*work >= 0 && !effort_check())
        *work = -1;
    return *work >= 0;
}
