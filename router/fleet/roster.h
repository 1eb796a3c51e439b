/* The models that one worker serves. */
#pragma once

#include "common/base/json.h"

/* What a model's entry in /v1/models says beside its name. */
struct router_model_facts {
    uint64_t source;         /* a hash of where its weights are from, and their shape; never 0 */
    uint32_t context_tokens; /* or 0 */
};

struct router_model {
    uint64_t hash;
    char *name;
    char *card; /* its entry in /v1/models, as JSON */
    struct router_model_facts facts;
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
/* Of that model, or else of the first, which answers for any other name. Zeroed if it has none. */
struct router_model_facts router_roster_facts(const struct router_roster *roster, uint64_t model);
struct router_roster router_roster_copy(const struct router_roster *roster);
void router_roster_free(struct router_roster *roster);
