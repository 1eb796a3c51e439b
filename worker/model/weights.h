/*
 * A model's safetensors files, single or sharded. They are read with pread(), never mapped, so a
 * file that shrinks or a failing disk gives an error and not SIGBUS. Once open, any number of
 * threads may use them.
 */
#pragma once

#include <time.h>

#include "worker/model/config.h"

enum model_part {
    MODEL_EMBEDDING,
    MODEL_OUTPUT_HEAD,
    MODEL_FINAL_NORM,
    /* Each layer has its own of the rest. */
    MODEL_ATTENTION_NORM,
    MODEL_QUERY,
    MODEL_KEY,
    MODEL_VALUE,
    MODEL_QUERY_BIAS,
    MODEL_KEY_BIAS,
    MODEL_VALUE_BIAS,
    MODEL_QUERY_NORM,
    MODEL_KEY_NORM,
    MODEL_ATTENTION_OUTPUT,
    MODEL_ATTENTION_OUTPUT_BIAS,
    MODEL_MLP_NORM,
    MODEL_GATE,
    MODEL_UP,
    MODEL_DOWN,
    MODEL_GATE_BIAS,
    MODEL_UP_BIAS,
    MODEL_DOWN_BIAS,
    MODEL_PART_COUNT,
};

/* Row-major. A matrix has a row per output; a vector is one row. */
struct model_shape {
    uint32_t rows;
    uint32_t columns;
};

/* What a write to a file changes, and renaming or deleting it does not. */
struct model_file_stamp {
    int64_t bytes;
    struct timespec modified;
};

struct model_tensor {
    enum element_type type;
    uint32_t rows;
    uint32_t columns;
    const char *name;
    const char *path;
    int fd;
    uint64_t offset;               /* of the first element in the file */
    struct model_file_stamp stamp; /* of the file, before its header was read */
};

struct model_weights;

/* The shape that `config` gives the part, or 0 by 0 if the model has no such part. */
struct model_shape model_part_shape(const struct model_config *config, enum model_part part);
/* Tied embeddings count once. */
uint64_t model_parameter_count(const struct model_config *config);

/* Reads and checks the index and every file's header. Release with model_weights_close(). */
struct model_weights *model_weights_open(const char *folder, struct error *error);
void model_weights_close(struct model_weights *weights);
/* Closes one tensor's file ahead of the rest. No tensor in that file can be read afterwards. */
void model_weights_close_file(struct model_weights *weights, const struct model_tensor *tensor);

/*
 * Checks that every part is there with its shape, and that no tensor would be left unused. `type`
 * becomes that of the matrices, or ELEMENT_F32, which holds them all, if they differ. Single
 * tensors, vectors above all, may have another.
 */
bool model_weights_check(const struct model_weights *weights, const struct model_config *config,
                         enum element_type *type, struct error *error);

/*
 * Some checkpoints store a tied matrix twice. If the two differ, one would be ignored, and this
 * sets the error that says so. Returns false.
 */
bool model_weights_refuse_tie(struct error *error);

/*
 * The tensor, valid until the weights are closed, or NULL if there is none. `layer` is ignored
 * for the first three parts. With tied embeddings, either of the two parts finds the matrix.
 */
const struct model_tensor *model_weights_find(const struct model_weights *weights,
                                              enum model_part part, uint32_t layer);

/* Reads whole rows, in the tensor's own type. */
bool model_tensor_read(const struct model_tensor *tensor, uint32_t first_row, uint32_t row_count,
                       void *destination, struct error *error);
