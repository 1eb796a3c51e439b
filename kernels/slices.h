/* The memory of a device that no step writes, cut into slices that are quick to hash. */
#pragma once

#include "common/base/memory.h"

struct slice {
    const void *address; /* on the device */
    size_t bytes;
};

/* A zeroed struct is an empty list. Its owner frees `all`. */
struct slice_list {
    struct slice *all;
    size_t count;
    size_t capacity;
};

static inline void slice_list_add(struct slice_list *list, const void *address, size_t bytes,
                                  size_t slice_bytes)
{
    for (size_t done = 0; done < bytes; done += slice_bytes) {
        list->all = memory_grow(list->all, &list->capacity, list->count + 1, sizeof(*list->all));
        list->all[list->count++] =
            (struct slice){(const char *)address + done, MIN_OF(bytes - done, slice_bytes)};
    }
}
