#pragma once

#include "worker/model/hub/repository.h"

/*
 * Fetches only the header of a safetensors file. Returns the descriptor of a file in memory that
 * has that header and the real size, with a hole where the tensors would be; or -1.
 */
int hub_preview_open(const struct hub_repository *repository, const struct hub_file *file,
                     struct error *error);
