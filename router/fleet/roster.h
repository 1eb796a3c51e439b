/* The models that one worker serves. */
#pragma once

#include "common/base/json.h"

struct router_model {
    uint64_t hash;
    char *name;
    char *card; /* its entry in /v1/models, as JSON */
};

/* Zeroed is that of a worker which has not answered yet. */
struct router_roster {
    bool known; /* with no models, the worker does not say, and may serve any */
    struct router_model *models;
    size_t count;
    uint64_t signature; /* of the names, in any order */
};

/* From the `data` of a /v1/models, or NULL. Entries with no name are passed over. */
struct router_roster router_roster_read(const json_object *cards);
/* From a Lockstep worker's /status. */
struct router_roster router_roster_from_status(const json_object *status);
struct router_roster router_roster_copy(const struct router_roster *roster);
void router_roster_free(struct router_roster *roster);
