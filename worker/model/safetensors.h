/*
 * One safetensors file: a little-endian 64-bit length, a JSON header of that length that gives
 * each tensor's dtype, shape and data_offsets, and then the tensors, end to end.
 */
#pragma once

#include "worker/model/files.h"

#define TENSOR_MAX_DIMENSIONS 8
/* Enough for some 400,000 tensors. Quantised experts that are stored one by one have many. */
#define MODEL_MAX_HEADER_BYTES (64 * MIB)

enum tensor_type {
    TENSOR_BF16,
    TENSOR_F16,
    TENSOR_F32,
    TENSOR_F8_E4M3,
    TENSOR_F8_E8M0,
    TENSOR_U8,
    TENSOR_I8,
    TENSOR_I32,
    TENSOR_OTHER, /* which only a tensor that is never read may have */
    TENSOR_TYPE_COUNT,
};

struct model_tensor {
    const char *name;
    const char *dtype; /* as the header spells it */
    enum tensor_type type;
    uint32_t extents[TENSOR_MAX_DIMENSIONS]; /* row-major */
    uint32_t dimension_count;
    uint32_t file;
    uint64_t offset; /* of the first element in the file */
    uint64_t bytes;
    bool is_used; /* for the caller to set */
};

struct model_safetensors {
    char *path;
    uint32_t index;      /* among the model's files */
    json_object *header; /* tensor name to description */
    uint64_t data_offset;
};

/* Neither takes TENSOR_OTHER. */
const char *tensor_type_name(enum tensor_type type);
size_t tensor_type_size(enum tensor_type type);

/*
 * Adds the file to `files`, reads its header, and checks that the tensors exactly fill the rest.
 * Call model_safetensors_free() whatever the result.
 */
bool model_safetensors_open(struct model_safetensors *file, struct model_files *files,
                            const char *folder, const struct model_preview *preview,
                            const char *name, struct error *error);
void model_safetensors_free(struct model_safetensors *file);

/* Describes the tensor `name`. The result borrows from both `file` and `name`. */
bool model_safetensors_tensor(const struct model_safetensors *file, const char *name,
                              struct model_tensor *tensor, struct error *error);
