/*
 * A model's weight files, held open. They are read with pread(), never mapped, so a file that
 * shrinks or a failing disk gives an error and not SIGBUS. This holds no pointers: a process that
 * inherits the descriptors can use a copy.
 */
#pragma once

#include <limits.h>
#include <time.h>

#include "worker/model/folder.h"

/* What a write to a file changes, and renaming or deleting it does not. */
struct model_file_stamp {
    int64_t bytes;
    struct timespec modified;
};

struct model_files {
    uint32_t count;
    int fds[MODEL_MAX_SHARDS]; /* each above PROCESS_PASSED_FD */
    char names[MODEL_MAX_SHARDS][NAME_MAX + 1];
    struct model_file_stamp stamps[MODEL_MAX_SHARDS]; /* from before anything was read */
};

/*
 * Weight files that have not been downloaded. Each opens with its real header and size, and with
 * zeros for its tensors. So a check of tensors' values at start-up must pass on zeros.
 */
struct model_preview {
    bool is_sharded;
    int (*open)(void *context, const char *name, struct error *error); /* a descriptor, or -1 */
    void *context;
};

/* Opens a regular file as the last of them. There must be room for it. `preview` may be NULL. */
bool model_files_add(struct model_files *files, const char *folder,
                     const struct model_preview *preview, const char *name, struct error *error);
void model_files_close(struct model_files *files);
bool model_files_read(const struct model_files *files, uint32_t file, uint64_t offset,
                      void *destination, size_t length, struct error *error);
/* The name of a file that has been written to since it was opened, or is gone; or NULL. */
const char *model_files_find_modified(const struct model_files *files);
