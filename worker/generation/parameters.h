/* Readers for the parameters that several APIs share. An absent one keeps its default. */
#pragma once

#include "worker/generation/request.h"

/* `seed`, `temperature`, the filters and penalties, `logit_bias`, `stop_token_ids`, `ignore_eos`.
 */
bool parameters_read_sampling(struct request *request, const struct fields *fields);
/* A string or an array of strings. */
bool parameters_read_stops(struct request *request, const struct fields *fields, const char *name);
/* The most tokens to generate, at least `fewest`. More than the model has room for is no error. */
bool parameters_read_limit(struct request *request, const struct fields *fields, const char *name,
                           int64_t fewest);
/* `cache_salt`, by which a router also keeps tenants apart. */
bool parameters_read_salt(struct request *request, const struct fields *fields);
/* `priority`: lower goes first, as in vLLM. */
bool parameters_read_priority(struct request *request, const struct fields *fields);
