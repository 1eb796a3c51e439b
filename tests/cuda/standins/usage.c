/* What a process has used so far, and so what the real libraries would have loaded by now. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/memory.h"
#include "tests/cuda/standins/standin.h"

#define NAME_BYTES 96

struct standin_usage standin_usage;

static struct {
    bool is_serving;
    char (*names)[NAME_BYTES];
    size_t count;
    size_t capacity;
} loaded;

bool standin_is_serving(void)
{
    const struct progress_record *progress = standin_progress();
    loaded.is_serving |= progress && progress->phase == PHASE_IDLE;
    return loaded.is_serving;
}

bool standin_load(const char *format, ...)
{
    char name[NAME_BYTES] = {0};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(name, sizeof(name), format, arguments);
    va_end(arguments);
    bool is_late = standin_is_serving();
    for (size_t i = 0; i < loaded.count; i++) {
        if (strcmp(loaded.names[i], name) == 0)
            return true;
    }
    if (is_late) {
        fprintf(stderr, "stand-in: %s is first used while serving\n", name);
        return false;
    }
    loaded.names = memory_grow(loaded.names, &loaded.capacity, loaded.count + 1, sizeof(name));
    memcpy(loaded.names[loaded.count++], name, sizeof(name));
    return true;
}

void standin_unload(void)
{
    free(loaded.names);
    memset(&loaded, 0, sizeof(loaded));
}
