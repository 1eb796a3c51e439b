#include "worker/model/sources.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/memory.h"
#include "common/base/process.h"
#include "worker/model/parts.h"

/* Takes the file from `weights`, so that no more than one is ever open twice. */
static bool hold_file(struct model_sources *sources, struct model_weights *weights,
                      const struct model_tensor *tensor, uint32_t *index, struct error *error)
{
    const char *name = strrchr(tensor->path, '/') + 1;
    for (*index = 0; *index < sources->file_count; (*index)++) {
        if (strcmp(sources->files[*index].name, name) == 0)
            return true;
    }
    sources->fds[*index] = fcntl(tensor->fd, F_DUPFD_CLOEXEC, PROCESS_PASSED_FD + 1);
    if (sources->fds[*index] < 0)
        return error_set_errno(error, "cannot keep %s open", tensor->path);
    model_weights_close_file(weights, tensor);
    struct model_source_file *file = &sources->files[sources->file_count++];
    snprintf(file->name, sizeof(file->name), "%s", name);
    file->stamp = tensor->stamp;
    return true;
}

static bool hold_tensors(struct model_sources *sources, struct model_weights *weights,
                         const struct model_config *config, struct error *error)
{
    for (enum model_part part = 0; part < MODEL_PART_COUNT; part++) {
        for (uint32_t layer = 0; layer < model_part_copies(config, part); layer++) {
            const struct model_tensor *tensor = model_weights_find(weights, part, layer);
            if (!tensor)
                continue;
            struct model_source *source = &sources->tensors[layer][part];
            *source = (struct model_source){.offset = tensor->offset, .type = tensor->type};
            if (!hold_file(sources, weights, tensor, &source->file, error))
                return false;
        }
    }
    return true;
}

struct model_sources *model_sources_open(const char *folder, const struct model_config *config,
                                         enum element_type *type, struct error *error)
{
    struct model_sources *sources = memory_alloc(1, sizeof(*sources));
    struct model_weights *weights = model_weights_open(folder, error);
    bool ok = weights && model_weights_check(weights, config, type, error) &&
              hold_tensors(sources, weights, config, error);
    model_weights_close(weights);
    if (ok)
        return sources;
    model_sources_close(sources);
    return NULL;
}

void model_sources_close(struct model_sources *sources)
{
    for (uint32_t i = 0; sources && i < sources->file_count; i++)
        close(sources->fds[i]);
    free(sources);
}

struct model_tensor model_sources_tensor(const struct model_sources *sources,
                                         const struct model_config *config, enum model_part part,
                                         uint32_t layer)
{
    const struct model_source *source = &sources->tensors[layer][part];
    struct model_shape shape = model_part_shape(config, part);
    return (struct model_tensor){
        .type = source->type,
        .rows = shape.rows,
        .columns = shape.columns,
        .path = sources->files[source->file].name,
        .fd = sources->fds[source->file],
        .offset = source->offset,
        .stamp = sources->files[source->file].stamp,
    };
}

bool model_sources_have_own_head(const struct model_sources *sources)
{
    const struct model_source *embedding = &sources->tensors[0][MODEL_EMBEDDING];
    const struct model_source *head = &sources->tensors[0][MODEL_OUTPUT_HEAD];
    return embedding->file != head->file || embedding->offset != head->offset;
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

const char *model_sources_find_modified(const struct model_sources *sources)
{
    for (uint32_t i = 0; i < sources->file_count; i++) {
        if (is_modified(sources->fds[i], sources->files[i].stamp))
            return sources->files[i].name;
    }
    return NULL;
}
