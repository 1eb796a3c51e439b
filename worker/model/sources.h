/*
 * Where each of a model's tensors lies, in files that are held open. A worker makes this once and
 * every rank that it ever starts reads through it, so it does not matter what becomes of the
 * files' names. It holds no pointers: a process that inherits the descriptors can use a copy.
 */
#pragma once

#include <limits.h>

#include "worker/model/folder.h"
#include "worker/model/parts.h"
#include "worker/model/weights.h"

struct model_source_file {
    char name[NAME_MAX + 1];
    struct model_file_stamp stamp;
};

/* The rows of one place. Row r is the stored row first_row + r / run * stride + r % run. */
struct model_source {
    uint64_t offset; /* of stored row 0 */
    uint32_t file;
    enum element_type type;
    uint32_t stored_rows;
    uint32_t first_row;
    uint32_t run;
    uint32_t stride;
    bool transposed;
};

struct model_sources {
    size_t bytes; /* of this, with its entries */
    uint32_t file_count;
    int fds[MODEL_MAX_SHARDS]; /* each above PROCESS_PASSED_FD */
    struct model_source_file files[MODEL_MAX_SHARDS];
    uint32_t first_entries[MODEL_MAX_LAYERS][MODEL_PART_COUNT];
    struct model_source entries[];
};

/*
 * Opens the folder's weights. It checks that every part is there with its shape, and that no tensor
 * would be left unused. `type` becomes that of the plain matrices, or ELEMENT_F32, which holds them
 * all, if they differ. Other parts may have another.
 */
struct model_sources *model_sources_open(const char *folder, const struct model_spec *spec,
                                         enum element_type *type, struct error *error);
/* Accepts NULL. */
void model_sources_close(struct model_sources *sources);

/* The model must have the place. A tied matrix that is stored once is found as either part. */
const struct model_source *model_sources_find(const struct model_sources *sources,
                                              struct model_place place);
/* The name of a file that has been written to since it was opened, or is gone; or NULL. */
const char *model_sources_find_modified(const struct model_sources *sources);
