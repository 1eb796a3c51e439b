/*
 * The model on which doctor compares a GPU with the CPU. It is made from a seed, and has a little
 * of all that real ones have: heads of 128 in groups, biases, norms of heads, and a window.
 */
#pragma once

#include "common/base/error.h"

/* Writes it into a new temporary folder, and returns that folder's path, or NULL. */
char *small_model_write(struct error *error);
/* Removes the folder, and frees the path. */
void small_model_remove(char *folder);
