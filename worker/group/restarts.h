/* Whether to restart a failed group, and how soon. Pure: the caller gives the time. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* A group that served for this long before failing starts with a whole budget again. */
#define RESTARTS_FORGIVEN_AFTER_MS 60000
#define RESTARTS_FIRST_DELAY_MS 250
#define RESTARTS_MAX_DELAY_MS 8000

struct restarts {
    uint32_t budget;
    uint32_t used;
    bool has_served; /* the caller sets it when a step of no suspect is finished; a refund clears it
                      */
};

/* The present ranks have been ready for so long. */
void restarts_note_service(struct restarts *restarts, int64_t served_ms);
/* Whether under half of the budget is spent. */
bool restarts_are_plenty(const struct restarts *restarts);
/*
 * Accounts for a failure. Returns false if the budget is spent. `by_suspect` says that the step was
 * one suspect's own, which poison.h bounds.
 */
bool restarts_allow(struct restarts *restarts, bool by_suspect, int64_t *delay_ms);
