#include "worker/model/hub/preview.h"

#include <endian.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/base/file.h"
#include "worker/model/safetensors.h"

/* The header of some 500 tensors. Most shards have fewer, and so take one request. */
#define FIRST_BYTES (64 * KIB)

static bool collect(void *context, uint64_t offset, struct str bytes, struct error *error)
{
    (void)error;
    struct buffer *start = context;
    buffer_truncate(start, offset);
    buffer_append(start, bytes);
    return true;
}

/* Of a file that is not what it should be, it leaves enough for the loader to say why. */
static bool fetch_header(const struct hub_repository *repository, const struct hub_file *file,
                         struct buffer *start, struct error *error)
{
    struct hub_sink sink = {collect, start};
    uint64_t length;
    if (file->size > 0 &&
        !hub_repository_read(repository, file, 0, MIN_OF(file->size, FIRST_BYTES), sink, error))
        return false;
    if (start->length < sizeof(length))
        return true;
    memcpy(&length, start->data, sizeof(length));
    length = le64toh(length);
    if (length > MODEL_MAX_HEADER_BYTES || sizeof(length) + length > file->size)
        return true;
    uint64_t end = sizeof(length) + length;
    if (end > start->length)
        return hub_repository_read(repository, file, start->length, end, sink, error);
    /* Or one copy of a tied matrix could have its first values, and differ from the other. */
    buffer_truncate(start, end);
    return true;
}

static int hold_in_memory(struct str start, uint64_t size, struct error *error)
{
    int fd = memfd_create("lockstep-preview", MFD_CLOEXEC);
    if (fd >= 0 && file_write_all(fd, start) && ftruncate(fd, (off_t)size) == 0)
        return fd;
    error_set_errno(error, "cannot hold its header in memory");
    if (fd >= 0)
        close(fd);
    return -1;
}

int hub_preview_open(const struct hub_repository *repository, const struct hub_file *file,
                     struct error *error)
{
    struct buffer start = {0};
    int fd = fetch_header(repository, file, &start, error)
                 ? hold_in_memory(buffer_str(&start), file->size, error)
                 : -1;
    buffer_free(&start);
    return fd;
}
