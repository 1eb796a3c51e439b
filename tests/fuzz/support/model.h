/* For the targets that read requests. It is all here, so that the others need not link a worker. */
#pragma once

#include "tests/fuzz/support/fuzz.h"
#include "worker/generation/served_model.h"

/* The model in fuzz_model_folder(), loaded once. */
static inline struct served_model *fuzz_model(void)
{
    static struct served_model *model;
    if (!model) {
        const struct engine_settings settings = {
            .model = "fuzz", .load_format = LOAD_DUMMY, .rank_count = 1, .local_workers = 1};
        const struct model_location location = {.folder = (char *)fuzz_model_folder()};
        model = served_model_load(&settings, &(struct devices){0}, &location, &(struct error){0});
        assert(model);
    }
    return model;
}
