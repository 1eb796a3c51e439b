#include "worker/model/safetensors.h"

#include <endian.h>
#include <inttypes.h>
#include <stdlib.h>

#include "common/base/file.h"
#include "common/base/memory.h"
#include "worker/model/fields.h"

static const struct {
    const char *name;
    size_t size;
} types[TENSOR_OTHER] = {
    [TENSOR_BF16] = {"BF16", 2},       [TENSOR_F16] = {"F16", 2},         [TENSOR_F32] = {"F32", 4},
    [TENSOR_F8_E4M3] = {"F8_E4M3", 1}, [TENSOR_F8_E8M0] = {"F8_E8M0", 1}, [TENSOR_U8] = {"U8", 1},
    [TENSOR_I8] = {"I8", 1},           [TENSOR_I32] = {"I32", 4},
};

struct span {
    int64_t begin;
    int64_t end;
    const char *name;
};

const char *tensor_type_name(enum tensor_type type)
{
    return types[type].name;
}

size_t tensor_type_size(enum tensor_type type)
{
    return types[type].size;
}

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

static bool read_header(struct model_safetensors *file, int fd, uint64_t file_bytes,
                        struct error *error)
{
    uint64_t length;
    if (!file_read_at(fd, file->path, 0, &length, sizeof(length), error))
        return false;
    length = le64toh(length);
    if (length > MODEL_MAX_HEADER_BYTES)
        return error_set(error, "%s is not a safetensors file, or its header is over %zu MiB",
                         file->path, MODEL_MAX_HEADER_BYTES / MIB);
    file->data_offset = sizeof(length) + length;
    if (file->data_offset > file_bytes)
        return error_set(error, "%s ends inside its header; download or copy it again", file->path);

    char *text = memory_alloc(length + 1, 1);
    if (file_read_at(fd, file->path, sizeof(length), text, length, error)) {
        file->header = json_parse((struct str){text, length}, error);
        if (!file->header)
            error_prefix(error, "%s has a broken header", file->path);
    }
    free(text);
    if (file->header && !json_object_is_type(file->header, json_type_object))
        return error_set(error, "%s has a broken header: expected a JSON object", file->path);
    return file->header != NULL;
}

bool model_safetensors_open(struct model_safetensors *file, struct model_files *files,
                            const char *folder, const struct model_preview *preview,
                            const char *name, struct error *error)
{
    *file = (struct model_safetensors){.path = memory_format("%s/%s", folder, name),
                                       .index = files->count};
    if (!model_files_add(files, folder, preview, name, error))
        return false;
    int fd = files->fds[file->index];
    int64_t bytes = files->stamps[file->index].bytes;
    char start[32];
    size_t start_bytes = MIN_OF(sizeof(start), (size_t)bytes);
    if (!file_read_at(fd, file->path, 0, start, start_bytes, error) ||
        !file_refuse_pointer(file->path, (struct str){start, start_bytes}, error) ||
        !read_header(file, fd, (uint64_t)bytes, error))
        return false;

    json_object_object_del(file->header, "__metadata__");
    struct span *spans =
        memory_alloc((size_t)json_object_object_length(file->header), sizeof(*spans));
    bool ok = check_spans(file, spans, bytes - (int64_t)file->data_offset, error);
    free(spans);
    return ok;
}

void model_safetensors_free(struct model_safetensors *file)
{
    json_object_put(file->header);
    free(file->path);
}

static bool read_shape(const json_object *shape, struct model_tensor *tensor, uint64_t *elements)
{
    if (json_count(shape) > TENSOR_MAX_DIMENSIONS || !json_object_is_type(shape, json_type_array))
        return false;
    *elements = 1;
    for (size_t i = 0; i < json_count(shape); i++) {
        int64_t extent;
        if (!json_to_integer(json_object_array_get_idx(shape, i), &extent) || extent < 0 ||
            extent > INT32_MAX || __builtin_mul_overflow(*elements, (uint64_t)extent, elements))
            return false;
        tensor->extents[tensor->dimension_count++] = (uint32_t)extent;
    }
    return *elements <= UINT64_MAX / sizeof(float);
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
                                    .dtype = json_to_str(type).data,
                                    .file = file->index,
                                    .offset = file->data_offset + (uint64_t)span.begin,
                                    .bytes = (uint64_t)(span.end - span.begin)};
    if (!tensor->dtype)
        return error_set(error, "%s: %.100s has no dtype", file->path, name);
    while (tensor->type < TENSOR_OTHER && !str_is(json_to_str(type), types[tensor->type].name))
        tensor->type++;
    uint64_t elements;
    if (!read_shape(shape, tensor, &elements))
        return error_set(error, "%s: %.100s has shape %.60s, which no part of a model has",
                         file->path, name, model_value_text(shape));
    if (tensor->type != TENSOR_OTHER && elements * types[tensor->type].size != tensor->bytes)
        return error_set(error,
                         "%s: %.100s needs %" PRIu64 " bytes, but its data_offsets span %" PRIu64,
                         file->path, name, elements * types[tensor->type].size, tensor->bytes);
    return true;
}
