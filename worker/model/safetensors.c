#include "worker/model/safetensors.h"

#include <endian.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/file.h"
#include "common/base/memory.h"
#include "worker/model/fields.h"

/* A model of MODEL_MAX_LAYERS in one file needs about 0.5 MiB. */
#define MAX_HEADER_BYTES (16 * MIB)

struct span {
    int64_t begin;
    int64_t end;
    const char *name;
};

static bool read_span(const char *name, const json_object *description, struct span *span)
{
    const json_object *offsets = json_member(description, "data_offsets");
    *span = (struct span){.name = name};
    return json_count(offsets) == 2 &&
           json_to_integer(json_object_array_get_idx(offsets, 0), &span->begin) &&
           json_to_integer(json_object_array_get_idx(offsets, 1), &span->end) && 0 <= span->begin &&
           span->begin <= span->end;
}

static int compare_spans(const void *left, const void *right)
{
    const struct span *a = left;
    const struct span *b = right;
    if (a->begin != b->begin)
        return a->begin < b->begin ? -1 : 1;
    return (a->end > b->end) - (a->end < b->end);
}

static bool check_spans(const struct model_safetensors *file, struct span *spans,
                        int64_t data_bytes, struct error *error)
{
    size_t count = 0;
    json_object_object_foreach (file->header, name, description) {
        if (!read_span(name, description, &spans[count++]))
            return error_set(error, "%s: %.100s has invalid data_offsets", file->path, name);
    }
    qsort(spans, count, sizeof(*spans), compare_spans);
    int64_t end = 0;
    for (size_t i = 0; i < count; end = spans[i++].end) {
        if (spans[i].begin != end)
            return error_set(error, "%s: the data_offsets of %.100s %s", file->path, spans[i].name,
                             spans[i].begin < end ? "overlap another tensor's" : "leave a gap");
    }
    int64_t excess = llabs(data_bytes - end);
    if (excess != 0)
        return error_set(error,
                         "%s is %" PRId64 " byte%s %s than its header says; download or "
                         "copy it again",
                         file->path, excess, excess == 1 ? "" : "s",
                         data_bytes < end ? "shorter" : "longer");
    return true;
}

static bool read_header(struct model_safetensors *file, uint64_t file_bytes, struct error *error)
{
    uint64_t length;
    if (!file_read_at(file->fd, file->path, 0, &length, sizeof(length), error))
        return false;
    length = le64toh(length);
    if (length > MAX_HEADER_BYTES)
        return error_set(error, "%s is not a safetensors file, or its header is over %zu MiB",
                         file->path, MAX_HEADER_BYTES / MIB);
    file->data_offset = sizeof(length) + length;
    if (file->data_offset > file_bytes)
        return error_set(error, "%s ends inside its header; download or copy it again", file->path);

    char *text = memory_alloc(length + 1, 1);
    if (file_read_at(file->fd, file->path, sizeof(length), text, length, error)) {
        file->header = json_parse((struct str){text, length}, error);
        if (!file->header)
            error_prefix(error, "%s has a broken header", file->path);
    }
    free(text);
    if (file->header && !json_object_is_type(file->header, json_type_object))
        return error_set(error, "%s has a broken header: expected a JSON object", file->path);
    return file->header != NULL;
}

bool model_safetensors_open(struct model_safetensors *file, const char *folder, const char *name,
                            struct error *error)
{
    *file = (struct model_safetensors){.path = memory_format("%s/%s", folder, name)};
    /* Without O_NONBLOCK, opening a FIFO would wait for ever. */
    file->fd = open(file->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    struct stat status;
    if (file->fd < 0 || fstat(file->fd, &status) != 0)
        return error_set_errno(error, "cannot open %s", file->path);
    if (!S_ISREG(status.st_mode))
        return error_set(error, "%s is not a regular file", file->path);
    file->stamp = (struct model_file_stamp){status.st_size, status.st_mtim};
    char start[32];
    size_t start_bytes = MIN_OF(sizeof(start), (size_t)status.st_size);
    if (!file_read_at(file->fd, file->path, 0, start, start_bytes, error) ||
        !file_refuse_pointer(file->path, (struct str){start, start_bytes}, error) ||
        !read_header(file, (uint64_t)status.st_size, error))
        return false;

    json_object_object_del(file->header, "__metadata__");
    struct span *spans =
        memory_alloc((size_t)json_object_object_length(file->header), sizeof(*spans));
    bool ok = check_spans(file, spans, status.st_size - (int64_t)file->data_offset, error);
    free(spans);
    return ok;
}

void model_safetensors_close(struct model_safetensors *file)
{
    if (file->fd >= 0)
        close(file->fd);
    json_object_put(file->header);
    free(file->path);
}

static bool read_type(struct str name, enum element_type *type)
{
    static const char *const names[] = {
        [ELEMENT_BF16] = "BF16", [ELEMENT_F16] = "F16", [ELEMENT_F32] = "F32"};
    for (*type = 0; *type < COUNT_OF(names); (*type)++) {
        if (str_is(name, names[*type]))
            return true;
    }
    return false;
}

static bool read_shape(const json_object *shape, struct model_tensor *tensor)
{
    size_t count = json_count(shape);
    if (count > 3 || !json_object_is_type(shape, json_type_array))
        return false;
    int64_t extents[3] = {1, 1, 1};
    for (size_t i = 0; i < count; i++) {
        int64_t *extent = &extents[3 - count + i];
        if (!json_to_integer(json_object_array_get_idx(shape, i), extent) || *extent < 1 ||
            *extent > INT32_MAX)
            return false;
    }
    tensor->slabs = (uint32_t)extents[0];
    tensor->rows = (uint32_t)extents[1];
    tensor->columns = (uint32_t)extents[2];
    return extents[0] * extents[1] <= INT32_MAX;
}

bool model_safetensors_tensor(const struct model_safetensors *file, const char *name,
                              struct model_tensor *tensor, struct error *error)
{
    const json_object *description = json_member(file->header, name);
    const json_object *type = json_member(description, "dtype");
    const json_object *shape = json_member(description, "shape");
    struct span span;
    if (!read_span(name, description, &span))
        return error_set(error, "%s lacks %.100s, which the index places there", file->path, name);
    *tensor = (struct model_tensor){.name = name,
                                    .path = file->path,
                                    .fd = file->fd,
                                    .offset = file->data_offset + (uint64_t)span.begin,
                                    .stamp = file->stamp};
    if (!read_type(json_to_str(type), &tensor->type))
        return error_set(error,
                         "%s: %.100s has dtype %.30s; only BF16, F16 and F32 are "
                         "supported, not quantised weights",
                         file->path, name, model_value_text(type));
    if (!read_shape(shape, tensor))
        return error_set(error, "%s: %.100s has shape %.60s, which no part of a model has",
                         file->path, name, model_value_text(shape));
    uint64_t bytes =
        (uint64_t)tensor->slabs * tensor->rows * tensor->columns * element_size(tensor->type);
    if (bytes != (uint64_t)(span.end - span.begin))
        return error_set(error,
                         "%s: %.100s needs %" PRIu64 " bytes, but its data_offsets span %" PRId64,
                         file->path, name, bytes, span.end - span.begin);
    return true;
}
