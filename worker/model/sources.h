/*
 * Where each of a model's tensors lies, in files that are held open. A worker makes this once and
 * every rank that it ever starts reads through it, so it does not matter what becomes of the
 * files' names. It holds no pointers: a process that inherits the descriptors can use a copy.
 */
#pragma once

#include <limits.h>

#include "worker/model/folder.h"
#include "worker/model/weights.h"

struct model_source_file {
    char name[NAME_MAX + 1];
    struct model_file_stamp stamp;
};

struct model_source {
    uint64_t offset;
    uint32_t file;
    enum element_type type;
};

struct model_sources {
    uint32_t file_count;
    int fds[MODEL_MAX_SHARDS]; /* each above PROCESS_PASSED_FD */
    struct model_source_file files[MODEL_MAX_SHARDS];
    struct model_source tensors[MODEL_MAX_LAYERS][MODEL_PART_COUNT];
};

/* Opens the folder's weights, and checks them as model_weights_check() does. */
struct model_sources *model_sources_open(const char *folder, const struct model_config *config,
                                         enum element_type *type, struct error *error);
/* Accepts NULL. */
void model_sources_close(struct model_sources *sources);

/* The model must have the part. The result borrows from `sources`, and has no name. */
struct model_tensor model_sources_tensor(const struct model_sources *sources,
                                         const struct model_config *config, enum model_part part,
                                         uint32_t layer);
/* Whether the embedding and the output head are stored apart, as even tied ones may be. */
bool model_sources_have_own_head(const struct model_sources *sources);
/* The name of a file that has been written to since it was opened, or is gone; or NULL. */
const char *model_sources_find_modified(const struct model_sources *sources);
