#include "worker/model/files.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/file.h"
#include "common/base/memory.h"
#include "common/base/process.h"

static bool hold(struct model_files *files, int fd, const char *path, struct error *error)
{
    struct stat status;
    if (fd < 0 || fstat(fd, &status) != 0)
        return error_set_errno(error, "cannot open %s", path);
    if (!S_ISREG(status.st_mode))
        return error_set(error, "%s is not a regular file", path);
    files->stamps[files->count] = (struct model_file_stamp){status.st_size, status.st_mtim};
    files->fds[files->count] = fcntl(fd, F_DUPFD_CLOEXEC, PROCESS_PASSED_FD + 1);
    return files->fds[files->count] >= 0 || error_set_errno(error, "cannot keep %s open", path);
}

bool model_files_add(struct model_files *files, const char *folder,
                     const struct model_preview *preview, const char *name, struct error *error)
{
    char *path = memory_format("%s/%s", folder, name);
    /* Without O_NONBLOCK, opening a FIFO would wait for ever. */
    int fd = preview ? preview->open(preview->context, name, error)
                     : open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    bool ok = (fd >= 0 || !preview) && hold(files, fd, path, error);
    if (ok)
        snprintf(files->names[files->count++], sizeof(*files->names), "%s", name);
    if (fd >= 0)
        close(fd);
    free(path);
    return ok;
}

void model_files_close(struct model_files *files)
{
    while (files->count > 0)
        close(files->fds[--files->count]);
}

bool model_files_read(const struct model_files *files, uint32_t file, uint64_t offset,
                      void *destination, size_t length, struct error *error)
{
    return file_read_at(files->fds[file], files->names[file], offset, destination, length, error);
}

static bool is_modified(int fd, struct model_file_stamp stamp)
{
    struct stat status;
    /* A file server does not keep a file for the machines that have it open. */
    if (fstat(fd, &status) != 0)
        return errno == ESTALE || errno == ENOENT;
    return status.st_size != stamp.bytes || status.st_mtim.tv_sec != stamp.modified.tv_sec ||
           status.st_mtim.tv_nsec != stamp.modified.tv_nsec;
}

const char *model_files_find_modified(const struct model_files *files)
{
    for (uint32_t i = 0; i < files->count; i++) {
        if (is_modified(files->fds[i], files->stamps[i]))
            return files->names[i];
    }
    return NULL;
}
