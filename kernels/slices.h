/* The memory of a device that no step writes, cut into slices that are quick to hash. */
#pragma once

#include "common/base/memory.h"

struct slice {
    const void *address; /* on the device */
    size_t bytes;
    bool is_repeatable; /* every load puts the same bytes there, so it holds no addresses */
};

/* A zeroed struct is an empty list. Its owner frees `all`. */
struct slice_list {
    struct slice *all;
    size_t count;
    size_t capacity;
};

static inline void slice_list_add(struct slice_list *list, struct slice whole, size_t slice_bytes)
{
    for (size_t done = 0; done < whole.bytes; done += slice_bytes) {
        list->all = memory_grow(list->all, &list->capacity, list->count + 1, sizeof(*list->all));
        list->all[list->count++] =
            (struct slice){(const char *)whole.address + done,
                           MIN_OF(whole.bytes - done, slice_bytes), whole.is_repeatable};
    }
}
