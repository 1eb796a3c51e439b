/* Reads what stored.h describes into the forms that back ends take. It changes no value. */
#pragma once

#include "worker/model/files.h"
#include "worker/model/stored.h"

/* Memory that is reused from call to call. */
struct unpack_room {
    uint8_t *bytes;
    size_t capacity;
};

/* Some lines of an array, one after another even if it is transposed. */
struct unpack_window {
    struct model_array array;
    uint32_t first;
    uint32_t count;
    struct unpack_room room;
};

/* Set `files` and zero the rest. Release with unpacker_free(). */
struct unpacker {
    const struct model_files *files;
    struct unpack_window values, scales, zeros, other;
    struct unpack_room strip, row_values, row_scales, row_zeros, row_factors;
};

void unpacker_free(struct unpacker *unpacker);
/* At least `size` bytes, and a few words to spare. The contents are lost when the room grows. */
void *unpack_room_take(struct unpack_room *room, size_t size);

/* Each result lasts until the next call. `count` is at least 1. */
const void *unpack_plain(struct unpacker *unpacker, const struct model_stored *stored,
                         uint32_t first_row, uint32_t count, struct error *error);
/* Refuses codes, scales and zeros that stand for no finite number, or that break the format. */
bool unpack_quantised(struct unpacker *unpacker, const struct model_stored *stored,
                      uint32_t first_row, uint32_t count, struct weight_rows *rows,
                      struct error *error);
bool unpack_groups(struct unpacker *unpacker, const struct model_stored *stored, uint16_t *group_of,
                   struct error *error);
