/* llama.cpp's `timings`: its only count of a choice's tokens while they are streamed. */
#pragma once

#include "router/engines/chunk.h"

struct foreign_timings {
    uint32_t prompt_tokens; /* cached or not */
    uint32_t tokens;        /* generated */
    float generation_ms;
};

/* What `json` does not say is 0. */
struct foreign_timings foreign_timings_read(struct str json);
/* Makes one part's timings those of the whole answer. The prefill's speed stays the part's. */
void foreign_timings_repair(struct foreign_splices *splices, struct str json,
                            struct foreign_timings whole);
