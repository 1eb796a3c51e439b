/*
 * Token ids as vLLM gives and takes them, for the mock worker.
 *
 * A scripted prompt has a token for every four bytes, and any other a token for each byte. An
 * answer's token tells its position. So the mock can check every id of a continuation.
 */
#pragma once

#include "script.h"

struct vllm_ids {
    bool are_wanted;
    uint32_t position; /* of the first token to generate */
};

/* Returns false if the request continues from ids that are not those of its script. */
bool vllm_ids_read_request(struct vllm_ids *ids, struct str body, const struct script *script);

/* These add to the event that `out` ends with. */
void vllm_ids_add_prompt(struct buffer *out, struct str body, const struct script *script);
void vllm_ids_add_token(struct buffer *out, uint32_t position);

/* The answer to a request for /detokenize. */
void vllm_ids_write_text(struct buffer *out, struct str body);
