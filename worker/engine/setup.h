/* Turns settings and a model folder into every size and limit that an engine runs with. */
#pragma once

#include "worker/engine/cache_split.h"
#include "worker/engine/devices.h"
#include "worker/engine/scheduler.h"
#include "worker/group/group.h"

struct engine_setup {
    struct group_config group; /* without its listener */
    struct scheduler_config scheduler;
    struct ladder ladder;
    /* What the settings and the model ask for. The device, or its memory, may allow less. */
    enum element_type asked_type;
    uint32_t asked_positions;
    const char *quantization; /* as model_format_name() gives it */
    uint64_t weight_bytes;    /* of the whole model, as held */
    struct cache_demand demand;
};

/*
 * Checks the folder's config and weights, and that they fit the devices. Starts nothing, but holds
 * the weights' files open. On success, call engine_setup_free() once no group uses the setup.
 * With a `preview`, which may be NULL, the setup is only for looking at.
 */
bool engine_setup_make(const struct engine_settings *settings, const struct devices *devices,
                       const char *folder, const struct model_preview *preview,
                       struct engine_setup *setup, struct error *error);
/* The most tokens of one sequence that the KV cache holds, which may be more than a context. */
uint32_t engine_setup_cache_tokens(const struct engine_setup *setup);
/* Accepts a zeroed setup, and one that could not be made. */
void engine_setup_free(struct engine_setup *setup);
