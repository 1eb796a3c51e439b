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

/* Opens a regular file as the last of them. There must be room for it. */
bool model_files_add(struct model_files *files, const char *folder, const char *name,
                     struct error *error);
void model_files_close(struct model_files *files);
bool model_files_read(const struct model_files *files, uint32_t file, uint64_t offset,
                      void *destination, size_t length, struct error *error);
/* The name of a file that has been written to since it was opened, or is gone; or NULL. */
const char *model_files_find_modified(const struct model_files *files);
