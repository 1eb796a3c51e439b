/* From what the user gave as --model to a folder on disk, downloading from the hub if need be. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

#include "common/base/error.h"
#include "worker/model/overrides.h"

#define MODEL_COMMIT_SIZE 41

struct model_preview;

struct model_location {
    char *folder;                        /* the caller frees it */
    char commit[MODEL_COMMIT_SIZE];      /* empty for a plain folder */
    bool lacks_weights;                  /* it is a snapshot, and they were not asked for */
    const struct model_preview *preview; /* only during a request's check() */
};

struct model_request {
    const char *model;    /* a folder, or a hub id such as "Qwen/Qwen3-8B" */
    const char *revision; /* a branch, tag or commit; NULL means "main" */
    bool weights;         /* false fetches all but the weights */
    struct model_overrides overrides;
    /*
     * Optional; runs on the calling thread whenever `file` has moved on, also while another
     * process downloads it. The bytes are those of all the files that were not yet cached; the
     * total grows when the weights' sizes become known.
     */
    void (*progress)(void *context, const char *file, uint64_t done_bytes, uint64_t total_bytes);
    /*
     * Optional; it can rule the model out before any weights are downloaded. It runs on the calling
     * thread if the cache lacks some that the hub has, once all the other files are there.
     */
    bool (*check)(void *context, const struct model_location *location, struct error *error);
    void *context;
    const _Atomic bool *cancel; /* optional; once true, the call fails within about a second */
};

/*
 * An existing folder is used as it is. A hub id is fetched into the Hugging Face cache, which
 * other processes and huggingface_hub may use at the same time; if that fails, a complete
 * cached copy serves, with a warning. Blocks until done. The caller has run curl_global_init().
 */
bool model_locate(const struct model_request *request, struct model_location *location,
                  struct error *error);
