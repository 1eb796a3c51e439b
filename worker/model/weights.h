/* A model's safetensors files, single or sharded, and their tensors by name. */
#pragma once

#include "worker/model/safetensors.h"

struct model_weights;

/*
 * Reads and checks the index and every file's header. It adds the files to `files`, which it
 * borrows, and which the caller closes whatever the result. Release with model_weights_free().
 * `preview` may be NULL, and so may `spec`, which is for model_index_load() and names any Dense
 * modules.
 */
struct model_weights *model_weights_open(const char *folder, const struct model_preview *preview,
                                         const struct model_spec *spec, struct model_files *files,
                                         struct error *error);
/* Accepts NULL. */
void model_weights_free(struct model_weights *weights);

/* All the tensors, sorted by name. They last until the weights are freed. */
const struct model_tensor *model_weights_list(const struct model_weights *weights, size_t *count);
/* One of those, or NULL. */
struct model_tensor *model_weights_find(struct model_weights *weights, const char *name);
/* Sets whether every byte of the tensor is 0. */
bool model_weights_is_zero(const struct model_weights *weights, const struct model_tensor *tensor,
                           bool *is_zero, struct error *error);
