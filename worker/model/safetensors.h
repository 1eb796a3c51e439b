/*
 * One safetensors file: a little-endian 64-bit length, a JSON header of that length that gives
 * each tensor's dtype, shape and data_offsets, and then the tensors, end to end.
 */
#pragma once

#include "common/base/json.h"
#include "worker/model/weights.h"

struct model_safetensors {
    char *path;
    int fd;
    struct model_file_stamp stamp;
    json_object *header; /* tensor name to description */
    uint64_t data_offset;
};

/*
 * Reads the header and checks that the tensors exactly fill the rest of the file. Call
 * model_safetensors_close() whatever the result.
 */
bool model_safetensors_open(struct model_safetensors *file, const char *folder, const char *name,
                            struct error *error);
void model_safetensors_close(struct model_safetensors *file);

/* Describes the tensor `name`. The result borrows from both `file` and `name`. */
bool model_safetensors_tensor(const struct model_safetensors *file, const char *name,
                              struct model_tensor *tensor, struct error *error);
