/* What the answers of embeddings, reranking and scoring share. */
#pragma once

#include "worker/generation/event.h"
#include "worker/generation/request.h"

/* The most that output_number() writes, and a comma. */
#define OUTPUT_NUMBER_BYTES 16

/* What scales a vector to length 1. One of zeros stays so. */
double output_inverse_length(const float *vector, size_t width);
/* With enough digits to give the same float back. */
void output_number(struct buffer *out, float value);
/* Starts an object with the request's `id` after a prefix, and its `object`, `created` and `model`.
 */
void output_open(struct buffer *out, const struct request *request, const char *id_prefix);
/* Ends it with the usage. */
void output_close(struct buffer *out, const struct usage *usage);
