#include "worker/model/sources.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/memory.h"
#include "common/base/process.h"
#include "worker/model/names.h"
#include "worker/model/reader.h"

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

/* The tensor that holds a place, and how; or NULL, with the place's usual name. */
static const struct model_tensor *find_stored(const struct model_weights *weights,
                                              const struct model_spec *spec,
                                              struct model_place place, struct model_name *name)
{
    struct model_name names[MODEL_MAX_NAMES];
    size_t count = model_names_of(spec, place, names);
    for (size_t i = 0; i < count; i++) {
        const struct model_tensor *tensor = model_weights_find(weights, names[i].text);
        if (tensor) {
            *name = names[i];
            return tensor;
        }
    }
    *name = names[0];
    return NULL;
}

static bool check_shape(const struct model_spec *spec, struct model_place place,
                        const struct model_name *name, const struct model_tensor *tensor,
                        struct error *error)
{
    uint32_t columns = model_shape_of(spec, place).columns;
    uint32_t wanted[] = {name->stacked ? spec->experts.count : 1,
                         name->transposed ? columns : name->stored_rows,
                         name->transposed ? name->stored_rows : columns};
    uint32_t stored[] = {tensor->slabs, tensor->rows, tensor->columns};
    /* Dimensions of 1 change no element's place. */
    char texts[2][40] = {"1", "1"};
    for (size_t i = 0; i < 2; i++) {
        const uint32_t *extents = i ? wanted : stored;
        for (size_t k = 0, used = 0; k < 3; k++) {
            if (extents[k] > 1)
                used += (size_t)snprintf(texts[i] + used, sizeof(texts[i]) - used, "%s%u",
                                         used ? " by " : "", extents[k]);
        }
    }
    return strcmp(texts[0], texts[1]) == 0 ||
           error_set(error, "%s is %s, but " MODEL_CONFIG_FILE " makes it %s", tensor->name,
                     texts[0], texts[1]);
}

/* Fills in all of `source` but its file. */
static const struct model_tensor *locate(const struct model_weights *weights,
                                         const struct model_spec *spec, struct model_place place,
                                         struct model_source *source, struct error *error)
{
    struct model_name name;
    const struct model_tensor *tensor = find_stored(weights, spec, place, &name);
    if (!tensor && spec->tied_embeddings && place.part <= MODEL_OUTPUT_HEAD) {
        struct model_name unused;
        struct model_place twin = {.part = MODEL_EMBEDDING + MODEL_OUTPUT_HEAD - place.part};
        tensor = find_stored(weights, spec, twin, &unused);
    }
    if (!tensor) {
        error_set(error, "the weights lack %s%s", name.text,
                  place.part == MODEL_OUTPUT_HEAD ? ", and " MODEL_CONFIG_FILE
                                                    " does not set tie_word_embeddings"
                                                  : ", which " MODEL_CONFIG_FILE " calls for");
        return NULL;
    }
    uint64_t slab_bytes = (uint64_t)name.stored_rows * model_shape_of(spec, place).columns *
                          element_size(tensor->type);
    *source = (struct model_source){
        .offset = tensor->offset + (name.stacked ? place.expert * slab_bytes : 0),
        .type = tensor->type,
        .stored_rows = name.stored_rows,
        .first_row = name.first_row,
        .run = name.run,
        .stride = name.stride,
        .transposed = name.transposed,
    };
    return check_shape(spec, place, &name, tensor, error) ? tensor : NULL;
}

static bool hold_tensors(struct model_sources *sources, struct model_weights *weights,
                         const struct model_spec *spec, struct error *error)
{
    size_t count;
    const struct model_tensor *tensors = model_weights_list(weights, &count);
    bool *used = memory_alloc(count, sizeof(*used));
    struct model_place place = {0};
    uint32_t entry = 0;
    bool ok;
    do {
        if (place.expert == 0)
            sources->first_entries[place.layer][place.part] = entry;
        struct model_source *source = &sources->entries[entry++];
        const struct model_tensor *tensor = locate(weights, spec, place, source, error);
        ok = tensor && hold_file(sources, weights, tensor, &source->file, error);
        if (ok)
            used[tensor - tensors] = true;
    } while (ok && model_place_next(spec, &place));
    for (size_t i = 0; ok && i < count; i++) {
        if (!used[i] && !model_name_is_spare(spec, tensors[i].name))
            ok = error_set(error,
                           "the weights hold %.100s, which the %s in " MODEL_CONFIG_FILE
                           " has no use for; without it the answers would be wrong",
                           tensors[i].name, spec->architecture);
    }
    free(used);
    return ok;
}

/* Reading the embedding compares it with a tied copy. This tries a row, and ranks the rest. */
static bool check_tie(const struct model_sources *sources, const struct model_spec *spec,
                      struct error *error)
{
    struct model_reader *reader = model_reader_create(sources, spec);
    struct model_rows rows;
    bool ok = model_reader_rows(reader, (struct model_place){.part = MODEL_EMBEDDING},
                                (struct model_range){0, 1}, &rows, error);
    model_reader_destroy(reader);
    return ok;
}

static enum element_type matrix_type(const struct model_sources *sources,
                                     const struct model_spec *spec)
{
    struct model_place place = {0};
    enum element_type type = model_sources_find(sources, place)->type;
    while (model_place_next(spec, &place)) {
        if (model_part_is_matrix(place.part) && model_sources_find(sources, place)->type != type)
            return ELEMENT_F32;
    }
    return type;
}

struct model_sources *model_sources_open(const char *folder, const struct model_spec *spec,
                                         enum element_type *type, struct error *error)
{
    struct model_weights *weights = model_weights_open(folder, error);
    if (!weights)
        return NULL;
    size_t bytes = sizeof(struct model_sources) + sizeof(struct model_source);
    for (struct model_place place = {0}; model_place_next(spec, &place);)
        bytes += sizeof(struct model_source);
    struct model_sources *sources = memory_alloc(1, bytes);
    sources->bytes = bytes;
    bool ok = hold_tensors(sources, weights, spec, error) && check_tie(sources, spec, error);
    model_weights_close(weights);
    if (!ok) {
        error_prefix(error, "%s", folder);
        model_sources_close(sources);
        return NULL;
    }
    *type = matrix_type(sources, spec);
    return sources;
}

void model_sources_close(struct model_sources *sources)
{
    for (uint32_t i = 0; sources && i < sources->file_count; i++)
        close(sources->fds[i]);
    free(sources);
}

const struct model_source *model_sources_find(const struct model_sources *sources,
                                              struct model_place place)
{
    return &sources->entries[sources->first_entries[place.layer][place.part] + place.expert];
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
