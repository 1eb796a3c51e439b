/*
 * A model's safetensors files, single or sharded, and their tensors by name. They are read with
 * pread(), never mapped, so a file that shrinks or a failing disk gives an error and not SIGBUS.
 */
#pragma once

#include <time.h>

#include "common/base/error.h"
#include "kernels/element.h"

/* What a write to a file changes, and renaming or deleting it does not. */
struct model_file_stamp {
    int64_t bytes;
    struct timespec modified;
};

/* Row-major. A tensor of fewer than three dimensions has leading ones of 1. */
struct model_tensor {
    enum element_type type;
    uint32_t slabs;
    uint32_t rows;
    uint32_t columns;
    const char *name;
    const char *path;
    int fd;
    uint64_t offset;               /* of the first element in the file */
    struct model_file_stamp stamp; /* of the file, before its header was read */
};

struct model_weights;

/* Reads and checks the index and every file's header. Release with model_weights_close(). */
struct model_weights *model_weights_open(const char *folder, struct error *error);
void model_weights_close(struct model_weights *weights);
/* Closes one tensor's file ahead of the rest. No tensor in that file can be read afterwards. */
void model_weights_close_file(struct model_weights *weights, const struct model_tensor *tensor);

/* All the tensors, sorted by name. They last until the weights are closed. */
const struct model_tensor *model_weights_list(const struct model_weights *weights, size_t *count);
/* One of those, or NULL. */
const struct model_tensor *model_weights_find(const struct model_weights *weights,
                                              const char *name);
